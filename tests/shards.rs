//! `run --shard` and `merge`, with workloads that print known figures.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::{Folder, Outcome, column, has_root, values};

/// `new` costs `$NEW` percent of `old`, on a host that takes `$SLOW` percent of the usual time. Each execution adds up
/// to 0.4% of noise.
pub const COST: &str = r#"[ $1 = new ] && share=${NEW:-100} || share=100
echo "{\"cost\": $(( $2 * share * ${SLOW:-100} * (1000 + $$ % 5) ))}""#;
pub const SCENARIO: &str = "params: {rounds: 10}
matrix: {size: [1, 2, 3]}
workloads: {w: {command: 'sh cost.sh {{ which }} {{ size }}', parse: json}}
variants: {old: {params: {which: old}}, new: {params: {which: new}}}
metrics: {cost: {better: lower}}
main-metric: cost
run: {rounds: '{{ rounds }}', warmup: 0}
checks: [{max-regression: 5%}]";

pub fn with_scenario(scenario: &str) -> Folder {
    let folder = Folder::new();
    folder.write("cost.sh", COST).write("s.yaml", format!("version: 1\n{scenario}\n"));
    folder
}

/// Runs a shard into a folder that has its number for a name.
fn shard(folder: &Folder, part: &str, flags: &[&str], env: &[(&str, &str)]) -> Outcome {
    let (out, _) = part.split_once('/').unwrap();
    let _ = std::fs::remove_dir_all(folder.path(out));
    Outcome::of(folder.command(&["run", "s.yaml", "--shard", part, "--out", out]).args(flags).envs(env.iter().copied()))
}

fn both(folder: &Folder, flags: &[&str], env: &[(&str, &str)]) {
    for part in ["1/2", "2/2"] {
        shard(folder, part, flags, env).exits(0);
    }
}

fn merge(folder: &Folder, args: &[&str]) -> Outcome {
    let _ = std::fs::remove_dir_all(folder.path("out"));
    folder.runner(&[&["merge", "--out", "out"], args].concat())
}

pub fn analysis(folder: &Folder, result: &str) -> Value {
    folder.runner(&["report", result, "--plugin", "json"]).exits(0).json()["analysis"].take()
}

/// The cases in their order, the rounds of each case and variant, and what each check came to.
pub fn outline(folder: &Folder, result: &str) -> (Value, BTreeMap<String, Vec<u64>>, Value) {
    let (record, mut rounds) = (folder.json(&format!("{result}/record.json")), BTreeMap::<_, Vec<_>>::new());
    for sample in record["samples"].as_array().unwrap() {
        let key = format!("{} {}", sample["case"], sample["variant"]);
        rounds.entry(key).or_default().push(sample["round"].as_u64().unwrap());
    }
    (column(&record["cases"], "name"), rounds, column(&analysis(folder, result)["checks"], "status"))
}

#[test]
fn merged_shards_have_the_cases_the_rounds_and_the_gate_of_one_run() {
    let folder = with_scenario(SCENARIO);
    for (new, code) in [("110", 1), ("100", 0)] {
        let whole = format!("whole-{new}");
        Outcome::of(folder.command(&["run", "s.yaml", "--out", &whole]).env("NEW", new)).exits(code);
        for split in ["cases", "rounds"] {
            for part in ["1/4", "2/4", "3/4", "4/4"] {
                let outcome = shard(&folder, part, &["--split", split], &[("NEW", new)]).exits(0);
                outcome.says("`runner merge` joins them");
            }
            folder.runner(&["report", "1"]).exits(0).prints("No check is applied, since this is shard 1 of 4");
            merge(&folder, &["3", "1", "4", "2/record.json"])
                .exits(code)
                .prints(&format!("4 shards, split by {split}"));
            assert_eq!(outline(&folder, "out"), outline(&folder, &whole), "{split}");
            assert_eq!(column(&analysis(&folder, "out")["checks"], "status")[0], ["pass", "fail"][code as usize]);
        }
    }
}

#[test]
fn a_shard_takes_the_rounds_that_the_checks_of_all_cases_need() {
    let scenario = SCENARIO.replace("[1, 2, 3]", &format!("{:?}", Vec::from_iter(1..=60)));
    let folder = with_scenario(&scenario.replace("rounds: '{{ rounds }}'", "max-time: 1ms"));
    // Sixty gated comparisons take 12 rounds, and one alone 10.
    shard(&folder, "7/60", &[], &[]).exits(0);
    assert_eq!(values(&folder.json("7/record.json"), "new", "cost").len(), 12);
    shard(&folder, "2/12", &["--split", "rounds"], &[]).exits(0);
    assert_eq!(values(&folder.json("2/record.json"), "new", "cost").len(), 60);
}

#[test]
fn a_suites_benchmarks_stay_with_their_case_and_their_rounds() {
    let scenario = "matrix: {n: [1, 2]}
workloads: {w: {command: \"printf 'BenchmarkA 1 {{ n }}0 ns/op\\\\nBenchmarkB 1 7 ns/op\\\\n'\", parse: gobench}}
variants: {old: , new: {env: {A: b}}}
run: {rounds: 5, warmup: 0}";
    let folder = with_scenario(scenario);
    folder.runner(&["run", "s.yaml", "--out", "whole"]).exits(0);
    for split in ["cases", "rounds"] {
        both(&folder, &["--split", split], &[]);
        merge(&folder, &["2", "1"]).exits(0);
        assert_eq!(outline(&folder, "out"), outline(&folder, "whole"), "{split}");
        assert_eq!(folder.record()["cases"].as_array().unwrap().len(), 6);
    }
}

#[test]
fn hosts_of_unequal_speed_agree_unless_the_change_itself_differs() {
    let folder = with_scenario(SCENARIO);
    let on = |news: [&str; 2]| {
        let flags = ["--split=rounds", "--set=size=1", "--rounds=20"];
        shard(&folder, "1/2", &flags, &[("SLURMD_NODENAME", "quick"), ("NEW", news[0])]).exits(0);
        shard(&folder, "2/2", &flags, &[("SLURMD_NODENAME", "slow"), ("NEW", news[1]), ("SLOW", "300")]).exits(0);
        merge(&folder, &["1", "2"])
    };
    on(["103", "103"]).exits(0).prints("measured on quick, slow").prints("The hosts agree on the change");
    let (record, found) = (folder.record(), analysis(&folder, "out"));
    assert!((found["comparisons"][0]["change"].as_f64().unwrap() - 0.03).abs() < 0.004, "{found}");
    assert!(!column(&found["warnings"], "kind").as_array().unwrap().contains(&json!("drift")), "{found}");
    for sample in record["samples"].as_array().unwrap() {
        let is_slow = sample["metrics"]["cost"].as_f64().unwrap() > 2e7;
        assert_eq!(
            (sample["host"].as_str(), is_slow),
            (Some(["quick", "slow"][usize::from(is_slow)]), sample["shard"] == 2)
        );
    }
    assert_eq!((&record["hosts"]["slow"]["name"], &record["host"]["name"]), (&json!("slow"), &Value::Null));
    folder.runner(&["report", "out", "--plugin=csv", "--option=rows=samples"]).prints(",false,slow");

    // All rounds together are within the limit, and one host is past it.
    on(["80", "106"]).exits(0).prints("The hosts disagree on the change").says("on `quick`, but +");
    let found = analysis(&folder, "out");
    assert_eq!(
        [&found["comparisons"][0]["withheld"], &found["checks"][0]["status"]],
        ["hosts-disagree", "inconclusive"]
    );

    on(["110", "200"]).exits(1).says("the hosts disagree");
    let found = analysis(&folder, "out")["comparisons"][0].take();
    assert_eq!([&found["verdict"], &found["caveats"][0]], ["worse", "hosts-disagree"]);
}

#[test]
fn hosts_are_compared_where_the_rounds_are_not_paired() {
    let folder = with_scenario(SCENARIO);
    folder.runner(&["run", "s.yaml", "--set=size=1", "--out=before"]).exits(0);
    for flag in ["--baseline=before", "--order=sequential"] {
        let flags = ["--split=rounds", "--set=size=1", "--rounds=30", flag];
        for (part, host, new) in [("1/3", "a", "200"), ("2/3", "b", "100"), ("3/3", "c", "100")] {
            shard(&folder, part, &flags, &[("SLURMD_NODENAME", host), ("NEW", new)]).exits(0);
        }
        merge(&folder, &["1", "2", "3", "--strict"]).exits(1).prints("The hosts disagree");
    }
}

#[test]
fn shards_of_different_builds_get_a_warning_and_a_history_counts_no_shard() {
    let folder = with_scenario("workloads: {w: {command: ./app}}\nrun: {rounds: 4}");
    for part in ["1/2", "2/2"] {
        folder.write("a.c", format!("const char *part = \"{part}\"; int main(void) {{}}"));
        Outcome::of(&mut folder.shell("cc -Wl,--build-id a.c -o app")).exits(0);
        shard(&folder, part, &["--split=rounds"], &[]).exits(0);
    }
    merge(&folder, &["1", "2"]).exits(0).says("shards 1 and 2 ran different builds of");
    folder.runner(&["history", "1", "out"]).says("1 is skipped: it is one shard of a run");

    let mut emptied = folder.json("2/record.json");
    emptied["samples"] = json!([]);
    merge(folder.write("2/record.json", emptied.to_string()), &["1", "2"]).exits(2).says("has no sample of `w`");
}

#[test]
fn parts_that_are_not_of_one_run_are_refused() {
    let folder = with_scenario(SCENARIO);
    shard(&folder, "1/3", &[], &[]).exits(0);
    let refuses = |why: &str| {
        merge(&folder, &["1", "2"]).exits(2).says("1 and 2 are not of one run").says(why);
        assert!(!folder.path("out").exists());
    };
    for (part, flags, why) in [
        ("2/3", "--set=rounds=9", "the param `rounds` is `10` in one, and `9` in the other"),
        ("2/3", "--rounds=9", "one has no flags, and the other `--rounds=9`"),
        ("2/3", "--split=rounds", "in 3 by cases, and the other in 3 by rounds"),
        ("2/4", "--split=cases", "in 3 by cases, and the other in 4 by cases"),
    ] {
        shard(&folder, part, &[flags], &[]).exits(0);
        refuses(why);
    }
    let text = folder.read("s.yaml");
    shard(folder.write("s.yaml", text.replace("sh cost", "bash cost")), "2/3", &[], &[]).exits(0);
    refuses("their scenarios or their revisions differ");

    // Another system's checkout of the same file.
    shard(folder.write("s.yaml", format!("\u{feff}{}", text.replace('\n', "\r\n"))), "2/3", &[], &[]).exits(0);
    merge(&folder, &["1", "2", "./1"]).exits(2).says("shard 1 of 3 is given twice");
    merge(&folder, &["1", "2"]).exits(3);
    folder.runner(&["merge", "out"]).exits(2).says("out is merged already");
    folder.runner(&["run", "s.yaml", "--case=*1", "--out=whole"]).exits(0);
    merge(&folder, &["1", "whole"]).exits(2).says("whole is a whole run");
}

#[test]
fn no_check_passes_while_a_part_is_missing_or_has_failed() {
    let folder = with_scenario(&format!("{SCENARIO}\nreports: [{{plugin: junit, output: junit.xml}}]"));
    shard(&folder, "1/3", &[], &[]).exits(0);
    merge(&folder, &["1"]).exits(3).says("shards 2, 3 of 3 are missing");
    shard(&folder, "3/3", &[], &[]).exits(0);
    merge(&folder, &["1", "3"]).exits(3).says("shard 2 of 3 is missing");
    assert_eq!(column(&analysis(&folder, "out")["checks"], "status"), json!(["inconclusive", "inconclusive"]));
    assert!(folder.read("out/junit.xml").contains("<error"));

    shard(&folder, "2/3", &[], &[("SLOW", "(")]).exits(3);
    merge(&folder, &["1", "2", "3"]).exits(3).says("shard 2 failed: case `w/size=2`");
    assert_eq!(folder.record()["shards"], json!({"count": 3, "split": "cases", "incomplete": [2]}));
    folder.runner(&["run", "s.yaml", "--resume", "2"]).exits(0);
    merge(&folder, &["1", "2", "3"]).exits(0);
}

#[test]
fn merging_writes_the_scenarios_reports_with_no_checkout_and_from_no_other_file() {
    let reports =
        "reports: [{template: mine.j2, output: a/mine.txt, options: {word: '{{ rounds }}'}}, {plugin: markdown}]";
    let folder = with_scenario(&format!("{SCENARIO}\n{reports}"));
    folder.write("mine.j2", "{{ options.word }}: {{ record.samples | length }}");
    both(&folder, &[], &[]);
    assert!(!folder.path("1/a").exists());
    ["mine.j2", "s.yaml"].into_iter().for_each(|file| std::fs::remove_file(folder.path(file)).unwrap());
    merge(&folder, &["1", "2"]).exits(0).prints("**Verdict:**");
    assert_eq!(folder.read("out/a/mine.txt").trim(), "10: 60");
    assert_eq!(folder.read("out/scenario.yaml"), folder.read("1/scenario.yaml"));

    let list = folder.read("1/shard-reports/reports.json");
    folder.write("1/shard-reports/reports.json", list.replace("0-mine.j2", "../../cost.sh"));
    merge(&folder, &["1", "2"]).exits(2).says("which is not beside it");
    merge(&folder, &["1", "2", "--plugin=table"]).exits(0).prints("Verdict:");
}

#[test]
fn each_shard_is_held_against_its_part_of_a_baseline() {
    let folder = with_scenario(SCENARIO);
    folder.runner(&["run", "s.yaml", "--out", "before"]).exits(0);
    let folder = folder.write("s.yaml", folder.read("s.yaml").replace("[1, 2, 3]", "[1, 2]"));
    Outcome::of(folder.command(&["run", "s.yaml", "--baseline=before", "--out=whole"]).env("NEW", "120")).exits(1);
    for split in ["--split=cases", "--split=rounds"] {
        both(folder, &["--baseline=before", split], &[("NEW", "120")]);
        merge(folder, &["1", "2"]).exits(1).says("this run lacks 1 case");
        assert_eq!(outline(folder, "out"), outline(folder, "whole"));
        assert_eq!(folder.record()["baseline"]["samples"].as_array().unwrap().len(), 60);
    }
    shard(folder, "2/2", &["--split=rounds"], &[]).exits(0);
    merge(folder, &["1", "2"]).exits(2).says("differ in their `--baseline`");
}

#[test]
fn the_profiles_of_shards_are_summed_and_one_shard_observes_for_an_explanation() {
    if !has_root() {
        return;
    }
    let scenario = "workloads: {w: {command: './split plain {{ time }}'}}
variants: {old: {params: {time: 20}}, new: {params: {time: 60}}}
run: {rounds: 7, warmup: 0}
explain: {max-time: 1s}
diagnostics: {hot: {type: cpu, event: cpu-clock}, calls: {type: syscalls}, memory: {type: heap}}";
    let folder = with_scenario(scenario);
    folder.compile("split.c", "split", &["-g", "-fno-inline", "-fno-optimize-sibling-calls"]);
    both(&folder, &["--split=rounds"], &[]);
    merge(&folder, &["1", "2"]).exits(0);
    let [first, second, all] = ["1", "2", "out"].map(|it| folder.runner(&["report", it, "--plugin=json"]).json());
    assert_eq!(column(&all["profiles"], "name"), column(&first["profiles"], "name"));
    assert_eq!(all["record"]["artifacts"].as_array().unwrap().len(), 6);
    for at in 0..6 {
        let executions = |it: &Value| it["profiles"][at]["executions"].as_f64().unwrap();
        let sum = |it: &Value| {
            let stacks = it["profiles"][at]["stacks"].as_array().unwrap();
            stacks.iter().map(|stack| stack["value"].as_f64().unwrap()).sum::<f64>() * executions(it)
        };
        assert_eq!(executions(&all), executions(&first) + executions(&second));
        assert!((sum(&all) - sum(&first) - sum(&second)).abs() < 1e-6, "{}", all["profiles"][at]["name"]);
    }
    assert!(folder.json("2/record.json")["observations"].is_null());
    assert_eq!(column(&folder.record()["observations"], "variant").as_array().unwrap().len(), 2);
}

#[test]
fn a_wrong_way_to_split_is_refused() {
    let folder = with_scenario(SCENARIO);
    for (flags, why) in [
        ("--shard=0/2", "numbered from 1 to 2"),
        ("--shard=3/2", "numbered from 1 to 2"),
        ("--shard=1/0", "1 to 10000 shards"),
        ("--shard=1", "write it as I/N"),
        ("--split=rounds", "--shard"),
        ("--shard=1/2 --split=rounds --until=decided", "split by cases, or pass `--rounds N`"),
        ("--shard=1/2 --on=slurm --shards=2", "cannot be used with"),
        ("--on=slurm", "--shards"),
        ("--slurm-arg=-p", "add `--on slurm --shards N`"),
        ("--on=slurm --shards=2 --slurm-arg --array=1-9", "would keep the runner from following its jobs"),
    ] {
        Outcome::of(folder.command(&["run", "s.yaml"]).args(flags.split(' '))).exits(2).says(why);
    }
    let mut without_slurm = folder.command(&["run", "s.yaml", "--on=slurm", "--shards=2", "--out=out"]);
    Outcome::of(without_slurm.env("PATH", "/absent")).exits(3).says("there is no `sbatch` on PATH");
    assert!(!folder.path("results").exists() && !folder.path("out").exists());
}
