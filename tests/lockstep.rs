//! `order: lockstep`. How small a change it finds is a matter for `./dev bench sensitivity`.

use std::collections::HashSet;

use serde_json::Value;

use crate::support::{Folder, Outcome, column, values};

fn with_fixture() -> Folder {
    let folder = Folder::new();
    folder.compile("works.c", "works", &[]);
    folder
}

/// Gates the second command on the first, and gives the analysis.
fn gate(folder: &Folder, [old, new]: [&str; 2], code: i32) -> Value {
    let flags = ["--order", "lockstep", "--rounds", "12", "--max-regression", "10%", "--plugin", "json"];
    let commands = [old, new].map(|work| format!("./works {work}"));
    folder.runner(&[&["bench", &commands[0], &commands[1]], &flags[..]].concat()).exits(code).json()["analysis"].take()
}

fn unfit(analysis: &Value) -> Option<&str> {
    analysis["warnings"].as_array().unwrap().iter().find(|it| it["kind"] == "lockstep-unfit")?["message"].as_str()
}

fn samples(record: &Value, lockstep: bool) -> Vec<&Value> {
    Vec::from_iter(record["samples"].as_array().unwrap().iter().filter(|it| (it["lockstep"] == true) == lockstep))
}

/// Each execution logs its variant, CPUs and seeds. The workload sleeps, so lockstep is unfit after its first round.
const LOGS: &str = r#"workloads:
  w:
    shell: true
    prepare: echo prepare >> steps
    conclude: echo conclude >> steps
    command: |
      echo start >> steps
      echo "$V $(grep Cpus_allowed_list /proc/self/status | cut -f2) $PYTHONHASHSEED $PERL_HASH_SEED" >> log
      sleep 0.5; echo end >> steps
variants: {a: {env: {V: a}}, b: {env: {V: b}}, c: {env: {V: c, PERL_HASH_SEED: 7}}}
run: {order: lockstep, rounds: 1, warmup: 0}"#;

#[test]
fn all_variants_run_at_once_on_one_cpu_with_the_same_seeds_between_their_hooks() {
    let folder = Folder::new();
    Outcome::of(folder.run_command(LOGS, &[]).env_remove("PYTHONHASHSEED").env_remove("PERL_HASH_SEED")).exits(0);
    let in_turn = ["prepare", "start", "end", "conclude"];
    let expected = [in_turn.repeat(3), in_turn.iter().flat_map(|step| [*step; 3]).collect()].concat();
    assert_eq!(Vec::from_iter(folder.read("steps").lines()), expected);

    let log = folder.read("log");
    let lines = Vec::from_iter(log.lines().map(|line| Vec::from_iter(line.split(' '))));
    let distinct =
        |lines: &[Vec<&str>], at: usize| HashSet::<String>::from_iter(lines.iter().map(|it| it[at].to_owned())).len();
    assert!(distinct(&lines[3..], 1) == 1 && lines[3][1].parse::<u32>().is_ok(), "{log}");
    assert_eq!([distinct(&lines[..3], 2), distinct(&lines[3..], 2), distinct(&lines, 2)], [1, 1, 2], "{log}");
    assert!(lines.iter().all(|line| line[3] == if line[0] == "c" { "7" } else { line[2] }), "{log}");
}

#[test]
fn more_work_is_judged_by_cpu_time_and_nothing_that_goes_by_the_clock_comes_from_a_shared_cpu() {
    let folder = with_fixture();
    let scenario = r#"workloads: {w: {shell: true, parse: json, ops: 10, command: 'echo "{\"took\": 1}"; exec ./works spin $N'}}
variants: {old: {env: {N: 20}}, new: {env: {N: 21}}}
counters: [page-faults, context-switches]
run: {order: lockstep, rounds: 16}"#;
    let report = folder.run(scenario, &["--plugin", "json"]).exits(0).json();
    let (record, analysis) = (&report["record"], &report["analysis"]);
    assert_eq!(record["run"]["order"], "lockstep");
    let kept = ["context-switches", "cpu-time", "max-rss", "page-faults", "system-time", "user-time"];
    for sample in samples(record, true) {
        let mut names = Vec::from_iter(sample["metrics"].as_object().unwrap().keys());
        names.sort();
        assert_eq!(names, kept);
    }
    assert_eq!(values(record, "new", "took").len(), samples(record, false).len() / 2);
    // A host that is busy enough can make any workload unfit.
    if unfit(analysis).is_some() {
        return assert_eq!(analysis["cases"][0]["main-metric"], "sec/op");
    }
    let main = &analysis["comparisons"][0];
    assert_eq!((&main["metric"], &main["lockstep"], &main["n"]), (&"cpu-time".into(), &true.into(), &16.into()));
    assert!((0.02..0.08).contains(&main["change"].as_f64().unwrap()), "{main}");
    let first = HashSet::<&Value>::from_iter(samples(record, true).into_iter().step_by(2).map(|it| &it["variant"]));
    assert_eq!(first.len(), 2, "the same variant always started first");

    folder.runner(&["report", "out"]).exits(0).prints("in lockstep, at once on one CPU: cpu-time");
    let go = folder.runner(&["report", "out", "--plugin", "gobench", "--option", "variant=new"]).exits(0).stdout;
    assert_eq!(go.lines().filter(|line| line.starts_with("Benchmark") && line.contains(" cpu-time")).count(), 16);
    let apart = folder.runner(&["compare", "out#old", "again=./out#new", "--plugin", "json"]).exits(0).json();
    let found = apart["analysis"]["comparisons"].as_array().unwrap();
    assert!(found.iter().all(|it| it["lockstep"] != true || it["method"] == "paired"), "{found:?}");
}

#[test]
fn a_change_that_is_only_in_waiting_fails_the_gate() {
    let analysis = gate(&with_fixture(), ["spin 30 sleep 0", "spin 30 sleep 150"], 1);
    assert!(unfit(&analysis).unwrap().contains("waits"), "{analysis}");
    let main = &analysis["comparisons"][0];
    assert_eq!((&main["metric"], &main["verdict"], &main["n"]), (&"wall-time".into(), &"worse".into(), &12.into()));
    assert!(main["caveats"].as_array().unwrap().contains(&"lockstep-unfit".into()));
}

#[test]
fn variants_that_collide_get_an_error_that_names_lockstep() {
    let folder = Folder::new();
    let scenario = |hooks: &str| {
        format!("workloads: {{w: {{shell: true, {hooks}}}}}\nvariants: {{a: {{}}, b: {{}}}}\nrun: {{order: lockstep}}")
    };
    for hooks in ["command: 'mkdir lock && sleep 0.5 && rmdir lock'", "command: touch made, conclude: rm made"] {
        folder.run(&scenario(hooks), &[]).exits(3).says("lockstep is the likely cause");
    }
    let outcome = folder.run(&scenario("command: 'false'"), &[]).exits(3);
    assert!(!outcome.stderr.contains("likely cause"), "{}", outcome.stderr);
    folder.run(&scenario("command: 'true', stdout: {file: o}"), &[]).exits(2).says("two variants write");
    folder.run(&scenario("command: 'true', stdout: {file: '{{ tmp }}/o'}"), &["--rounds", "1"]).exits(0);
}

#[test]
fn a_prepare_that_switches_a_shared_file_gets_only_ordinary_rounds() {
    let folder = Folder::new();
    for (prepare, clashes) in
        [("echo $V > conf", true), ("ln -sf $V app", true), ("echo $V >> log; echo 1 > same", false)]
    {
        let workloads = format!("workloads: {{w: {{shell: true, command: 'true', prepare: '{prepare}'}}}}");
        let scenario = format!("{workloads}\nvariants: {{a: {{env: {{V: a}}}}, b: {{env: {{V: ab}}}}}}");
        let outcome = folder.run(&scenario, &["--order", "lockstep", "--rounds", "2"]).exits(0);
        let found = [outcome.stderr.contains("`prepare` rewrites"), samples(&folder.record(), true).is_empty()];
        assert_eq!(found, [clashes; 2], "{prepare}");
    }
}

#[test]
fn much_output_and_a_hang_do_not_hold_up_a_round() {
    let folder = Folder::new();
    let scenario = |command: &str| {
        format!(
            "workloads: {{w: {{shell: true, stdout: pipe, command: '{command}'}}}}\nvariants: {{a: {{}}, b: {{}}}}\nrun: {{order: lockstep, rounds: 1, warmup: 0, timeout: 3s}}"
        )
    };
    folder.run(&scenario("head -c 5000000 /dev/zero; head -c 5000000 /dev/zero >&2"), &[]).exits(0);
    let hangs_in_lockstep = "echo >> n; [ $(wc -l < n) -le 2 ] || { echo $$ > pid; exec sleep 600; }";
    folder.run(&scenario(hangs_in_lockstep), &[]).exits(3).says("timed out after 6s").says("lockstep");
    assert!(!folder.is_alive("pid"));
}

#[test]
fn what_cannot_run_in_lockstep_is_refused_or_gets_ordinary_rounds() {
    let folder = Folder::new();
    let two = "workloads: {w: {command: 'true'}}\nvariants: {a: {}, b: {}}";
    let served =
        format!("{two}\nservices: {{db: {{command: sleep 60, ready: {{log: up}}}}}}\nrun: {{order: lockstep}}");
    folder.run(&served, &[]).exits(2).says("cannot measure services").says("--> s.yaml:5");
    folder.run(two, &["--order", "lockstop"]).exits(2).says("`--order`").says("lockstep");

    let flags = ["--order", "lockstep", "--rounds", "6"];
    folder.run("workloads: {w: {command: 'true'}}", &flags).exits(0).says("it has only one variant");
    folder.run(two, &flags).exits(0);
    std::fs::rename(folder.path("out"), folder.path("earlier")).unwrap();
    let report =
        folder.run(two, &[&flags[..], &["--baseline", "earlier", "--plugin", "json"]].concat()).exits(0).json();
    assert_eq!(column(&report["record"]["warnings"], "kind").to_string().matches("lockstep-unfit").count(), 1);
    assert!(samples(&report["record"], true).is_empty());
    let found = report["analysis"]["comparisons"].as_array().unwrap().iter().find(|it| it["metric"] == "cpu-time");
    assert_eq!(found.unwrap()["baseline-n"], 6);
}

#[test]
fn an_unclear_verdict_offers_lockstep_only_for_work_on_one_cpu() {
    let folder = with_fixture();
    // Five rounds are too few for a clear verdict.
    let report = |work: &str, flags: &[&str]| {
        let command = format!("./works {work}");
        folder.runner(&[&["bench", &command, &command, "--rounds", "5"], flags].concat()).exits(0).stdout
    };
    // Other tests may take the CPU from every sample of one try.
    assert!((0..20).any(|_| report("spin 1", &[]).matches("Hint: --order lockstep").count() == 1));
    assert!(!report("sleep 20", &[]).contains("Hint: --order"));
    assert!(!report("spin 1", &["--order", "lockstep"]).contains("Hint: --order"));
}

#[test]
fn a_plan_names_the_cases_that_get_only_ordinary_rounds() {
    let scenario = "version: 1\nworkloads: {one: {command: ls}, two: {command: ls, variants: {a: , b: }}}";
    let plan =
        Folder::new().write("s.yaml", scenario).runner(&["plan", "s.yaml", "--order", "lockstep"]).exits(0).stdout;
    let (one, two) = plan.split_once("Case two").unwrap();
    assert!(
        one.contains("only ordinary rounds, since it has only one variant") && !two.contains("only ordinary"),
        "{plan}"
    );
}
