//! `runner compare`. The samples of each side lie evenly about a round number, so each change is their plain ratio.

use serde_json::{Value, json};

use crate::support::{Folder, Outcome, column};

const SPREAD: [f64; 7] = [1.0, 1.003, 0.998, 1.001, 0.997, 1.002, 0.999];

fn go(name: &str, nanoseconds: f64) -> String {
    SPREAD.map(|factor| format!("Benchmark{name} \t    1000\t {} ns/op\t 64 B/op\n", nanoseconds * factor)).concat()
}

fn record(variants: &[(&str, f64)]) -> Value {
    let round = |(round, factor): (usize, f64)| {
        let sample = move |(variant, time): &(&str, f64)| json!({"case": "zip", "variant": variant, "round": round, "metrics": {"wall-time": time * factor}});
        variants.iter().map(sample)
    };
    let samples: Vec<Value> = SPREAD.into_iter().enumerate().flat_map(round).collect();
    json!({"version": 1, "status": "complete", "metrics": {"wall-time": {"unit": "s", "better": "lower"}}, "samples": samples})
}

fn hyperfine_1(commands: &[(&str, f64)]) -> String {
    let result =
        |(command, time): &(&str, f64)| json!({"command": command, "times": SPREAD.map(|factor| time * factor)});
    json!({"results": commands.iter().map(result).collect::<Vec<_>>()}).to_string()
}

fn hyperfine_2(command: &str, time: f64, unit: &str, exit_code: i32) -> String {
    let run = |factor| json!({"time_wall_clock": {"value": time * factor, "unit": unit}, "exit_code": exit_code});
    json!({"schema_version": 2, "results": [{"command": command, "measurements": SPREAD.map(run)}]}).to_string()
}

fn compare(folder: &Folder, args: &str) -> Outcome {
    folder.runner(&["compare", "--plugin", "json"].into_iter().chain(args.split(' ')).collect::<Vec<_>>())
}

fn two_files(old: impl AsRef<[u8]>, new: impl AsRef<[u8]>) -> Folder {
    let folder = Folder::new();
    folder.write("a", old).write("b", new);
    folder
}

/// The comparisons of the main metrics, one line each.
#[track_caller]
fn changes(outcome: Outcome) -> Vec<String> {
    let request = outcome.exits(0).json();
    let all = request["analysis"]["comparisons"].as_array().unwrap().iter();
    let line = |found: &Value| {
        let [case, baseline, variant, method] =
            ["case", "baseline", "variant", "method"].map(|key| found[key].as_str().unwrap());
        format!("{case}: {baseline} > {variant} {:+.0}% {method}", 100.0 * found["change"].as_f64().unwrap())
    };
    all.filter(|found| found["metric"] != "B/op").map(line).collect()
}

#[test]
fn go_results_are_the_same_samples_whether_their_lines_follow_each_other_or_not() {
    let line = |name: &str, time: u32| match time {
        3 => format!("Benchmark{name} 1 {time} ns/op\n"),
        _ => format!("Benchmark{name} 1 {time} ns/op {}0 B/op\n", time),
    };
    let together = String::from_iter(["A", "B"].iter().flat_map(|name| (1..=7).map(|time| line(name, time))));
    let in_turns = String::from_iter((1..=7).flat_map(|time| ["A", "B"].map(|name| line(name, time))));
    let folder = Folder::new();
    folder.write("old.txt", together).write("new.txt", in_turns);
    let read =
        |flags: &[&str]| folder.runner(&[&["compare", "old.txt", "new.txt", "--plugin=json"], flags].concat()).json();
    let (all, bytes) = (read(&[]), read(&["--metric=B/op"]));
    assert_eq!(column(&all["analysis"]["summaries"], "n"), json!([7, 7, 6, 6, 7, 7, 6, 6]));
    assert_eq!(column(&bytes["analysis"]["summaries"], "median"), json!(vec![45.0; 4]));
    let of_each =
        [(0, 10), (1, 20), (3, 40), (4, 50), (5, 60), (6, 70)].map(|(round, bytes)| json!([round, f64::from(bytes)]));
    let samples = bytes["record"]["samples"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(samples.map(|it| json!([it["round"], it["metrics"]["B/op"]]))),
        vec![of_each; 4].concat()
    );
}

#[test]
fn go_files_are_columns_named_by_path_or_label() {
    let folder = two_files(go("Sort-8", 100.0), go("Sort-8", 120.0));
    let plain = compare(&folder, "a b");
    assert_eq!(plain.stderr, "");
    assert_eq!(changes(plain), ["Sort-8: a > b +20% unpaired"]);
    assert_eq!(changes(compare(&folder, "old=a new=b")), ["Sort-8: old > new +20% unpaired"]);
    assert_eq!(changes(compare(&folder, "a a")), ["Sort-8: a (1) > a (2) +0% unpaired"]);
    folder.write("x=b#1", go("Sort-8", 50.0));
    assert_eq!(changes(compare(&folder, "a x=b#1")), ["Sort-8: a > x=b#1 -50% unpaired"]);
    let piped = Outcome::of(
        folder.command(&["compare", "--plugin=json", "a", "-"]).stdin(std::fs::File::open(folder.path("b")).unwrap()),
    );
    assert_eq!(changes(piped), ["Sort-8: a > stdin +20% unpaired"]);

    let alone = &compare(&folder, "a").exits(0).json()["analysis"];
    assert_eq!((&alone["summaries"][0]["median"], &alone["comparisons"]), (&json!(100.0 * 1e-9), &json!([])));
}

#[test]
fn every_way_to_save_go_text_gives_the_same_analysis() {
    let clean = format!("goos: linux\n{}", go("Sort-8", 120.0));
    let analysis = |new: Vec<u8>| compare(&two_files(&clean, new), "a b").exits(0).json()["analysis"].take();
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let events =
        clean.split_inclusive(['\t', '\n']).map(|text| format!("{}\n", json!({"Action": "output", "Output": text})));
    let saved = [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
        clean.replace("Benchmark", "\x1b[32mBenchmark").into_bytes(),
        format!("{{printed}}\n{clean}").into_bytes(),
        events.collect::<String>().into_bytes(),
    ];
    let expected = analysis(clean.clone().into_bytes());
    for bytes in saved {
        assert_eq!(analysis(bytes), expected);
    }
}

#[test]
fn malformed_lines_are_named_up_to_a_limit() {
    let folder = two_files(go("Sort", 100.0), go("Sort", 120.0) + &"BenchmarkSort 10 x ns/op\n".repeat(30));
    let outcome = compare(&folder, "a b").says("b:8: `x` is not a number").says("and 25 more");
    assert_eq!(changes(outcome), ["Sort: a > b +20% unpaired"]);
}

#[test]
fn a_differing_configuration_warns_and_still_compares() {
    let folder = two_files(format!("cpu: A\n{}", go("Sort", 100.0)), format!("cpu: B\n{}", go("Sort", 120.0)));
    assert_eq!(changes(compare(&folder, "a b").says("cpu `A` against `B`")), ["Sort: a > b +20% unpaired"]);
    assert_eq!(compare(&folder, "a b --ignore cpu").exits(0).stderr, "");
}

#[test]
fn suffixes_are_dropped_only_where_they_keep_files_apart() {
    let across =
        |old, new| changes(compare(&two_files(go(old, 100.0), go(new, 120.0)), "a b").says("GOMAXPROCS differs"));
    assert_eq!(across("Sort-8", "Sort-16"), ["Sort: a > b +20% unpaired"]);
    assert_eq!(across("Sort/size-10", "Sort/size-10-8"), ["Sort/size-10: a > b +20% unpaired"]);
    let folder = two_files(go("Sort", 100.0) + &go("Sort-8", 20.0), go("Sort", 120.0) + &go("Sort-16", 10.0));
    assert_eq!(changes(compare(&folder, "a b").says("b lacks 1 case (`Sort-8`)")), ["Sort: a > b +20% unpaired"]);
    assert_eq!(changes(compare(&folder, "a --by /gomaxprocs")), ["Sort: 1 > 8 -80% unpaired"]);
}

#[test]
fn one_name_in_two_packages_stays_apart() {
    let file = |x, y| format!("pkg: x\n{}{}pkg: y\n{}", go("Sort", x), go("Find", 1.0), go("Sort", y));
    let folder = two_files(file(100.0, 1000.0), file(120.0, 500.0));
    let expected = ["Sort/pkg=x: a > b +20% unpaired", "Find: a > b +0% unpaired", "Sort/pkg=y: a > b -50% unpaired"];
    assert_eq!(changes(compare(&folder, "a b")), expected);
    assert_eq!(compare(&folder, "a b").json()["record"]["cases"][2]["package"], "y");

    let folder = two_files(format!("pkg: x\n{}", go("Sort", 100.0)), format!("pkg: y\n{}", go("Sort", 120.0)));
    assert_eq!(changes(compare(&folder, "a b").says("--ignore pkg")), [""; 0]);
    assert_eq!(changes(compare(&folder, "a b --ignore pkg")), ["Sort: a > b +20% unpaired"]);
}

#[test]
fn one_file_splits_by_a_configuration_key_or_a_name_key() {
    let notes = format!("note: before\n{}note: after\n{}", go("Sort", 100.0), go("Sort", 120.0));
    let names = go("Sum/poly=a/size=9-8", 100.0) + &go("Sum/poly=b/size=9-8", 50.0) + &go("Other-8", 1.0);
    let folder = two_files(notes, names);
    assert_eq!(changes(compare(&folder, "a --by note")), ["Sort: before > after +20% unpaired"]);
    assert_eq!(changes(compare(&folder, "a#after a#before --by note")), ["Sort: after > before -17% unpaired"]);
    assert_eq!(changes(compare(&folder, "b --by /poly").says("`Other-8`")), ["Sum/size=9-8: a > b -50% unpaired"]);
    compare(&folder, "b --by poly").exits(2).says("did you mean `/poly`?");

    let apart = compare(&folder, "a").exits(0).says("`--by note` compares them").json();
    assert_eq!(apart["analysis"]["cases"][1]["case"], "Sort/note=after");
    assert_eq!(compare(&folder, "a --ignore note").json()["analysis"]["summaries"][0]["n"], 14);
}

#[test]
fn the_first_input_is_the_baseline_of_every_row() {
    let folder = two_files(go("Sort", 100.0), go("Sort", 120.0) + &go("Find", 1.0));
    folder.write("c", go("Find", 2.0) + &go("Sort", 50.0));
    let outcome = compare(&folder, "a b c").says("a lacks 1 case (`Find`)");
    assert_eq!(changes(outcome), ["Sort: a > b +20% unpaired", "Sort: a > c -50% unpaired"]);
}

#[test]
fn one_record_stays_paired_and_two_meet_by_variant() {
    let folder = Folder::new();
    let (mut first, mut second) = (record(&[("old", 1.0), ("new", 2.0)]), record(&[("old", 1.1), ("new", 3.0)]));
    (first["host"], second["host"]) = (json!({"cpu": "A"}), json!({"cpu": "B"}));
    folder.write("r/record.json", first.to_string()).write("s/record.json", second.to_string());
    assert_eq!(changes(compare(&folder, "r")), ["zip: old > new +100% paired"]);
    assert_eq!(changes(compare(&folder, "r#new r/record.json#old")), ["zip: new > old -50% paired"]);
    let namesakes = ["zip/old: r > s +10% unpaired", "zip/new: r > s +50% unpaired"];
    assert_eq!(changes(compare(&folder, "r s").says("cpu `A` against `B`")), namesakes);
    assert_eq!(changes(compare(&folder, "r#old x=s#new")), ["zip: r#old > x +200% unpaired"]);
    compare(&folder, "r#nev s").exits(2).says("did you mean `new`?");
    compare(&folder, "r --by note").exits(2).says("splits Go benchmark text");

    second["metrics"]["wall-time"]["unit"] = json!("ms");
    folder.write("s/record.json", second.to_string());
    compare(&folder, "r s").exits(2).says("is in `ms` in s, but in `s`");
}

#[test]
fn an_interrupted_record_warns_and_is_still_gated() {
    let mut cut = record(&[("default", 2.0)]);
    cut["status"] = json!("interrupted");
    let folder = two_files(record(&[("default", 1.0)]).to_string(), cut.to_string());
    compare(&folder, "a b --max-regression 5%").exits(1).says("b: the run was interrupted");
}

#[test]
fn hyperfine_commands_are_variants() {
    let folder = two_files(hyperfine_1(&[("gzip", 1.0), ("zstd", 0.5)]), hyperfine_1(&[("zstd", 0.6), ("gzip", 1.0)]));
    assert_eq!(changes(compare(&folder, "a")), ["command: gzip > zstd -50% unpaired"]);
    assert_eq!(changes(compare(&folder, "a b")), ["gzip: a > b +0% unpaired", "zstd: a > b +20% unpaired"]);

    folder.write("one", hyperfine_1(&[("./old", 1.0)])).write("two", hyperfine_2("./new", 1.2, "second", 1));
    assert_eq!(
        changes(compare(&folder, "one two").says("failed in 7 of its 7 runs")),
        ["command: one > two +20% unpaired"]
    );
    assert_eq!(
        changes(compare(&folder, "one a")),
        ["command: one > a#gzip +0% unpaired", "command: one > a#zstd -50% unpaired"]
    );
    folder.write("r", record(&[("default", 2.0)]).to_string()).write("same", hyperfine_1(&[("ls", 1.0), ("ls", 1.1)]));
    assert_eq!(changes(compare(&folder, "one r")), ["zip: one > r +100% unpaired"]);
    assert_eq!(changes(compare(&folder, "same")), ["command: ls (1) > ls (2) +10% unpaired"]);
}

#[test]
fn max_regression_sets_the_exit_code() {
    let folder = two_files(go("Sort", 100.0), go("Sort", 120.0));
    compare(&folder, "a b --max-regression 5%").exits(1).says("20% worse than `a`, past the limit of 5%");
    compare(&folder, "a b --max-regression 25% --strict").exits(0);
    compare(&folder, "b a --max-regression 0%").exits(0);
    compare(&folder, "a b --max-regression 5% --metric B/op").exits(0);
    compare(&folder, "a b --max-regression 5% --metric B/op --metric ns/op").exits(1);
    compare(&folder, "a b --max-regression 20.1%").exits(0).says("inconclusive");
    compare(&folder, "a b --max-regression 20.1% --strict").exits(1);
    compare(&folder, "a --max-regression 5%").exits(2).says("nothing to compare against");
    folder.write("short", "BenchmarkSort 1 900 ns/op\n");
    compare(&folder, "a short --max-regression 5%").exits(2).says("go test -count 4");
}

#[test]
fn a_benchmark_that_vanished_is_inconclusive_and_a_new_one_is_not_gated() {
    let folder = two_files(go("Sort", 100.0) + &go("Find", 1.0), go("Sort", 100.0));
    compare(&folder, "a b --max-regression 5% --strict").exits(1).says("`b` has no samples of this case");
    compare(&folder, "b a --max-regression 5% --strict").exits(0);
}

#[test]
fn metric_narrows_what_is_shown() {
    let folder = two_files(go("Sort", 100.0), go("Sort", 120.0));
    assert_eq!(compare(&folder, "a b --metric B/op").json()["analysis"]["cases"][0]["metrics"], json!(["B/op"]));
    compare(&folder, "a b --metric secs/op").exits(2).says("did you mean `sec/op`?");
}

#[test]
fn an_input_with_no_results_exits_2_and_says_why() {
    let truncated = record(&[("default", 1.0)]).to_string()[..100].to_owned();
    let bad = [
        (String::new(), "b has no benchmark results"),
        ("goos: linux\nPASS\n".to_owned(), "-bench ."),
        ("BenchmarkSort 1 x ns/op\n".to_owned(), "b:1: `x` is not a number"),
        (truncated, "b is not valid JSON"),
        (r#"{"name": "x"}"#.to_owned(), "holds no results"),
        (r#"{"results": []}"#.to_owned(), "it has no results"),
        (r#"{"results": [{"command": "ls", "mean": 1}]}"#.to_owned(), "`ls` has no `times`"),
        (r#"{"schema_version": 3, "results": []}"#.to_owned(), "upgrade runner"),
        (r#"{"version": 2}"#.to_owned(), "upgrade runner"),
        (record(&[]).to_string(), "b has no samples"),
        (hyperfine_2("ls", 1.0, "millisecond", 0), "in the unit `millisecond`"),
    ];
    for (content, message) in bad {
        compare(&two_files(go("Sort", 100.0), content), "a b").exits(2).says(message);
    }
    let folder = two_files(go("Sort", 100.0), "");
    compare(&folder, "a new=absent#x").exits(2).says("cannot read absent:");
    compare(&folder, "x=a x=a").exits(2).says("two inputs have the label `x`");
}

#[test]
fn a_gate_on_inputs_whose_variants_do_not_pair_up_is_refused() {
    let folder = two_files(hyperfine_1(&[("x", 1.0), ("y", 0.1)]), hyperfine_1(&[("x2", 1.0), ("y2", 0.5)]));
    compare(&folder, "a b --max-regression 5%").exits(2).says("pick one of each");
    compare(&folder, "a#y b#y2 --max-regression 5%").exits(1);
    let folder = two_files(go("A/p=a", 100.0) + &go("A/p=b", 10.0), go("A/p=a", 100.0) + &go("A/p=b", 50.0));
    compare(&folder, "a b --by /p --max-regression 5%").exits(2).says("leave out `--by`");
    compare(&folder, "a b --max-regression 5%").exits(1);
}

#[test]
fn inputs_that_disagree_on_a_direction_are_refused() {
    let side = |better| format!("Unit hits better={better}\nBenchmarkA 1 5 hits\n");
    compare(&two_files(side("lower"), side("higher")), "a b").exits(2).says("which way is better for `hits`");
}

#[test]
fn a_warning_that_holds_for_many_cases_is_one_line() {
    let warning = |case: &str, what: &str| json!({"kind": "k", "case": case, "message": format!("case `{case}` {what}"), "advice": "mend it"});
    let mut record = record(&[("default", 1.0)]);
    record["warnings"] = (0..30).map(|at| warning(&format!("c{at}"), "leaks")).chain([warning("c1", "hums")]).collect();
    let folder = two_files(record.to_string(), "");
    let expected = "warning: case `c0` leaks; likewise in `c1`, `c2`, `c3` and 26 more\n\
                    warning: case `c1` hums\nhelp: mend it\n";
    assert_eq!(folder.runner(&["report", "a"]).exits(0).stderr, expected);
}
