//! `run.settle`, and what a run does when a sample depends on the variant that ran before it.
//!
//! The workload prints its own cost, so that the machine's noise plays no part.

use serde_json::Value;

use crate::support::{Folder, values};

/// `new` empties a cache, which takes `recovery` executions to fill. Alone, `old` costs 1 and `new` costs 4.
fn shared_cache(recovery: u32, rest: &str) -> String {
    format!(
        r#"main-metric: cost
metrics: {{cost: {{better: lower}}}}
workloads:
  w:
    shell: true
    parse: json
    command: |
      cold=0; [ -e cold ] && read cold < cold
      echo "{{\"cost\": $((cold > 0 ? 4 : 1))}}"
      if [ $SPOILS = yes ]; then echo {recovery} > cold; else echo $((cold - 1)) > cold; fi
variants: {{old: {{env: {{SPOILS: no}}}}, new: {{env: {{SPOILS: yes}}}}}}
checks: [{{max-regression: 10%}}]
{rest}"#
    )
}

fn comparison(folder: &Folder) -> Value {
    let all = folder.runner(&["report", "out", "--plugin", "json"]).json()["analysis"]["comparisons"].take();
    all.as_array().unwrap().iter().find(|it| it["metric"] == "cost").unwrap().clone()
}

fn assert_is_true_answer(folder: &Folder, settle: u32) {
    let (record, found) = (folder.record(), comparison(folder));
    assert_eq!(record["cases"][0]["variants"][0]["settle"], settle);
    assert!(values(&record, "old", "cost").iter().all(|cost| *cost == 1.0), "a spoiled sample was kept: {record}");
    assert!(values(&record, "new", "cost").iter().all(|cost| *cost == 4.0), "a spoiled sample was kept: {record}");
    assert_eq!(record["samples"][0]["round"], 0);
    assert_eq!((&found["verdict"], &found["change"]), (&"worse".into(), &3.0.into()), "{found}");
}

#[test]
fn each_sample_follows_unrecorded_executions_of_its_own_variant() {
    let folder = Folder::new();
    let scenario = "workloads: {w: {shell: true, command: 'printf $V >> ran', prepare: 'printf . >> ran'}}
variants: {a: {env: {V: a}}, b: {env: {V: b}}}
run: {rounds: 3, warmup: 0, settle: 2}";
    folder.run(scenario, &[]).exits(0);
    let record = folder.record();
    let samples = record["samples"].as_array().unwrap();
    let expected =
        String::from_iter(samples.iter().map(|it| format!(".{}", it["variant"].as_str().unwrap()).repeat(3)));
    assert_eq!((samples.len(), folder.read("ran")), (6, expected));
    folder.runner(&["plan", "s.yaml"]).prints("2 settling executions before each sample").prints("18 executions");

    folder.runner(&["bench", "--shell", "printf x >> benched", "--rounds=2", "--warmup=0", "--settle=1"]).exits(0);
    assert_eq!(folder.read("benched"), "xxxx");
}

#[test]
fn carry_over_starts_the_case_again_and_gives_the_true_answer() {
    let folder = Folder::new();
    folder.run(&shared_cache(1, "run: {seed: 1, max-time: 2s}"), &[]).exits(1).says("started again, with 1 unrecorded");
    assert_is_true_answer(&folder, 1);
}

#[test]
fn settling_grows_for_a_cache_that_is_slow_to_fill() {
    let folder = Folder::new();
    folder.run(&shared_cache(2, "run: {seed: 1, max-time: 2s}"), &[]).exits(1).says("with 4 unrecorded executions");
    assert_is_true_answer(&folder, 4);
}

#[test]
fn with_fixed_rounds_or_a_fixed_settle_the_verdict_is_withheld() {
    for run in ["run: {seed: 1, rounds: 40}", "run: {seed: 1, settle: 0, rounds: 40, precision: 1%, max-time: 1s}"] {
        let folder = Folder::new();
        folder.run(&shared_cache(1, run), &["--strict"]).exits(1).says("check inconclusive").says("run.settle: 1");
        assert_eq!(comparison(&folder)["withheld"], "carry-over");
        assert!(folder.record()["cases"][0]["variants"][0]["settle"].is_null());
    }
}

#[test]
fn a_case_that_starts_again_drops_its_profiles_and_traces_too() {
    let folder = Folder::new();
    let rest = "run: {seed: 1, max-time: 2s, observe: together}
diagnostics: {hot: {type: cpu}, steps: {type: trace, env: {TRACE: '{{ file }}'}}}";
    let scenario = shared_cache(1, rest).replace("cold=0;", "[ -z \"$TRACE\" ] || echo step > $TRACE; cold=0;");
    folder.run(&scenario, &[]).exits(1).says("started again");
    let record = folder.record();
    let of_old = Vec::from_iter(record["artifacts"].as_array().unwrap().iter().filter(|it| it["variant"] == "old"));
    let executions =
        |name: &str| Vec::from_iter(of_old.iter().filter(|it| it["name"] == name).map(|it| &it["executions"]));
    assert_eq!(executions("hot"), [values(&record, "old", "cost").len()]);
    assert_eq!(executions("steps"), [1]);
    assert_eq!(values(&record, "old", "trace-bytes"), [5.0]);
    assert_eq!(folder.read("out/artifacts/w/old/steps-runtime.trace"), "step\n");
}
