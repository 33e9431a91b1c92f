//! What people type for hyperfine and `perf stat`, held against the real hyperfine.

use serde_json::{Value, json};

use crate::support::{Folder, Outcome, column, values};

fn bench(folder: &Folder, flags: &str) -> Outcome {
    Outcome::of(&mut folder.shell(&format!("rm -rf out; exec \"$0\" bench --out out {flags}")))
}

/// The folders in which hyperfine and the runner have been given the same flags.
fn both(flags: &str) -> [Folder; 2] {
    let flags = format!("-N -w 0 {flags} --export-json e.json --export-csv e.csv --export-markdown e.md");
    let [theirs, ours] = [Folder::new(), Folder::new()];
    for folder in [&theirs, &ours] {
        folder.write("say", "echo \"$#:$*\" >>log");
    }
    Outcome::of(&mut theirs.shell(&format!("hyperfine {flags}"))).exits(0);
    bench(&ours, &flags).exits(0);
    [theirs, ours]
}

fn sorted_log(folder: &Folder) -> Vec<String> {
    let mut lines = Vec::from_iter(folder.read("log").lines().map(str::to_owned));
    lines.sort();
    lines
}

#[test]
fn the_same_flags_run_the_same_commands_as_in_hyperfine() {
    for flags in [
        r"-r 2 -L a '-x y,b\,c,{b},' -L b 1,2 'sh say {a} {b} {c}'",
        "--runs 1 -P n 0.1 0.5 -D 0.2 'sh say old {n}' 'sh say new {n}' -p 'sh say prepare {n}'",
        "-M 3 -P n -1 1 -n 'size {n}' 'sh say {n}' -c 'sh say cleanup {n}'",
        "-m 2 -M 2 -p 'sh say p1' -p 'sh say p2' --command-name one 'sh say 1' 'sh say 2' -s 'sh say setup'",
        r#"-r 2 -i 'sh -c "exit 3"' 'sh -c "kill -9 $$"' 'sh say'"#,
    ] {
        let folders = both(flags);
        let [theirs, ours] = folders.each_ref().map(|folder| {
            let results = &folder.json("e.json")["results"];
            let fields = ["command", "parameters", "exit_codes"].map(|key| column(results, key));
            (sorted_log(folder), fields, folder.read("e.csv").lines().next().map(str::to_owned))
        });
        assert_eq!(ours, theirs, "{flags}");
    }
}

#[test]
fn a_setup_with_a_parameter_is_not_undone_by_the_next() {
    let flags = "-r 2 -L v a,b -s 'ln -sf {v} app' -p 'touch a b' 'sh -c \"readlink app >>log\"'";
    assert_eq!(both(flags).map(|folder| folder.read("log")), ["a\na\nb\nb\n"; 2]);
    bench(&Folder::new(), "-L v a,b -s 'echo {v}' true --precision 1%").exits(2).says("`--order interleaved`");
}

#[test]
fn each_command_follows_its_own_prepare_and_the_saved_scenario_does_too() {
    let folder = Folder::new();
    bench(&folder, "-r 3 --shell -p 'echo a >f' -p 'echo b >f' 'grep a f' 'grep b f'").exits(0);
    folder.runner(&["run", "out/scenario.yaml"]).exits(0);
}

#[test]
fn one_commands_values_are_compared_and_several_commands_are_compared_at_each_value() {
    let folder = Folder::new();
    let layout = |flags: &str| {
        bench(&folder, flags).exits(0);
        let cases = folder.record()["cases"].as_array().unwrap().clone();
        Value::from_iter(cases.iter().map(|case| (case["name"].as_str().unwrap(), column(&case["variants"], "name"))))
    };
    assert_eq!(layout("-r 1 -L n 1,2 'echo {n}'"), json!({"bench": ["echo 1", "echo 2"]}));
    assert_eq!(layout("-r 1 -L n 1,2 true"), json!({"bench": ["true (n = 1)", "true (n = 2)"]}));
    let each = json!(["old", "new"]);
    assert_eq!(layout("-r 1 -P n 1 2 -n old -n new 'echo {n}' true"), json!({"bench/n=1": each, "bench/n=2": each}));
}

#[test]
fn the_exports_hold_the_records_times_and_compare_reads_them() {
    let [theirs, ours] = both("-r 7 'sleep 0.002' 'sleep 0.004'");
    let (export, record) = (ours.json("e.json"), ours.record());
    let keys = |result: &Value| {
        Vec::from_iter(result.as_object().unwrap().keys().filter(|it| *it != "memory_usage_byte").cloned())
    };
    assert_eq!(keys(&export["results"][0]), keys(&theirs.json("e.json")["results"][0]));
    assert_eq!(export["results"][1]["times"], json!(values(&record, "sleep 0.004", "wall-time")));
    let check = r#"
import csv, json, math, statistics as s
results, table = json.load(open("e.json"))["results"], open("e.md", encoding="utf-8").read().splitlines()
assert len(results) == 2 and table[:2] == ["| Command | Mean [ms] | Min [ms] | Max [ms] | Relative |", "|:---|---:|---:|---:|---:|"]
for result, row, line in zip(results, csv.DictReader(open("e.csv")), table[2:]):
    for key, f in dict(mean=s.mean, stddev=s.stdev, median=s.median, min=min, max=max).items():
        assert math.isclose(result[key], f(result["times"])) and float(row[key]) == result[key], key
    ms = [1000 * result[key] for key in ("mean", "stddev", "min", "max")]
    ratio = result["mean"] / min(it["mean"] for it in results)
    assert line.startswith("| `%s` | %.1f \xb1 %.1f | %.1f | %.1f | %.2f" % (result["command"], *ms, ratio)), line
"#;
    Outcome::of(&mut ours.write("check.py", check).shell("/usr/bin/python3 check.py")).exits(0);
    let compared = ours.runner(&["compare", "e.json", "--plugin", "json"]).exits(0).json();
    assert_eq!(values(&compared["record"], "sleep 0.002", "wall-time"), values(&record, "sleep 0.002", "wall-time"));
}

#[test]
fn text_stays_text_in_an_export_and_no_export_flatters_a_command() {
    let folder = Folder::new();
    let flags = "-r 1 -L v -1,=1+1 -n '=A1|`x`' 'true {v}' --export-csv e.csv --export-markdown e.md";
    bench(&folder, flags).exits(0);
    let csv = folder.read("e.csv");
    assert!(csv.contains("\n'=A1|`x`,") && csv.contains(",-1\n") && csv.ends_with(",'=1+1\n"), "{csv}");
    assert!(folder.read("e.md").contains(r"| =A1\|&#96;x&#96; (v = -1) |"), "{}", folder.read("e.md"));

    let flags = "-r 2 -w 0 --on-failure missing true 'mkdir once' --export-json - --output report";
    let export = bench(&folder, flags).exits(0).says("`mkdir once` is left out of the exports").json();
    assert_eq!(column(&export["results"], "command"), json!(["true"]));
}

#[test]
fn the_bounds_on_rounds_hold_against_the_clock_and_leave_a_check_what_it_needs() {
    let folder = Folder::new();
    for (flags, rounds) in [
        ("-m 2 --max-time 1ns", 2),
        ("--min-runs 13 --max-time 1ns", 13),
        ("-M 12 --max-time 1h", 12),
        ("-M 12 --precision 0.000001%", 12),
        ("-m 2 --max-time 1ns --max-regression 100000%", 6),
    ] {
        bench(&folder, &format!("true true --settle 0 {flags}")).exits(0);
        assert_eq!(values(&folder.record(), "true", "wall-time").len(), rounds, "{flags}");
    }
}

#[test]
fn input_output_and_exit_codes() {
    let folder = Folder::new();
    folder.write("in", "text\n");
    let flags = "-r 1 --input in --show-output --shell 'cat; echo oops | tr o O >&2; exit 2' --ignore-failure=1,2";
    bench(&folder, flags).exits(0).prints("text\n").says("OOps\n");
    bench(&folder, "-r 1 --input null --shell=none cat").exits(0);
    bench(&folder, "-r 1 --ignore-failure=2 false").exits(3);
}

#[test]
fn a_flag_that_means_nothing_or_something_else_here_gets_advice() {
    for (flags, code, expected) in [
        ("true --reference ls", 2, "the first is the baseline"),
        ("true --time-unit=second", 2, "which hyperfine has"),
        ("-S bash true", 2, "bash -c"),
        ("--shell=bash true", 2, "bash -c"),
        ("-ddd true", 2, "-e cycles,"),
        ("-x, true", 2, "`--plugin csv`"),
        ("ls -l", 2, "inside its quotes"),
        ("true --warmups 1", 2, "did you mean `--warmup`?"),
        ("-r 1 -- ls /usr", 3, "runner bench 'ls /usr'"),
        ("-r 1 --shell sh true", 0, "`sh` is timed as a command"),
        ("-r 1 -C 0-1 true", 3, "`--cpus LIST`"),
        ("-r 1 true --output null", 0, "`--stdout dev-null`"),
        ("-p a -p b true", 2, "given 2 times for 1 command"),
        ("-m 3 -M 2 true", 2, "more than the maximum"),
        ("-M 5 true true --max-regression 5% --until decided", 2, "cannot fail"),
        ("-P n 1 1001 true", 2, "the limit is 1000"),
        ("-P n 1 3 -D -1 true", 2, "must be more than zero"),
        ("-L n 1 -L n 2 true", 2, "given twice"),
        ("true --export-csv .", 2, "it is a folder"),
    ] {
        let outcome = bench(&Folder::new(), flags).exits(code).says(expected);
        assert!(!outcome.stderr.contains("use '--"), "{}", outcome.stderr);
    }
}

#[test]
fn with_revisions_each_value_is_a_case_and_the_export_names_the_revisions() {
    let folder = Folder::new();
    let commit = "git init -q && git add f && git -c user.name=t -c user.email=t@localhost commit -qm first";
    Outcome::of(&mut folder.write("f", "").shell(commit)).exits(0);
    bench(&folder, "-r 1 --against HEAD -L n 1,2 'echo {n}' --export-json e.json").exits(0);
    let results = &folder.json("e.json")["results"];
    assert_eq!(column(results, "command"), json!(["base", "change", "base", "change"]));
    assert_eq!(results[2]["parameters"], json!({"n": "2"}));
}
