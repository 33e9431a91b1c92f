//! Bisections of repositories whose programs print a known cost, with a little noise.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::revisions::{git, own_cache};
use crate::support::{Background, Folder, Outcome, column, eventually};

const SCENARIO: &str = r#"version: 1
source: {repo: repo, build: "! test -e broken && cat app.sh cost.* > app && chmod +x app"}
workloads: {app: {command: "{{ source_dir }}/app {{ scenario_dir }}", parse: json}}
metrics: {cost: {better: lower}}
main-metric: cost
run: {warmup: 0, settle: 0}"#;

/// `step N SCRIPT` commits what a script does, with the subject and the tag `cN`. Each file `cost.*` adds to the cost.
const START: &str = r#"git init -b main repo; cd repo
step() { eval "$2"; git add -A; git commit --allow-empty -m c$1; git tag c$1; }
steps() { for n in $(seq $1 $2); do step $n "echo '# $n' >> app.sh"; done; }
add() { step $1 "echo 'cost=\$((cost + $2))' > cost.$1"; }
printf '%s\n' '#!/bin/sh' 'echo $0 >> $1/ran; cost=$((10000 + $$ % 7))' > app.sh
echo 'echo "{\"cost\": $cost}"' > cost.z; step 0 :
"#;

fn history(script: &str) -> Folder {
    let folder = Folder::new();
    git(folder.write("s.yaml", SCENARIO), &format!("{START}{script}"));
    folder
}

fn bisect(folder: &Folder, flags: &[&str]) -> Outcome {
    let _ = std::fs::remove_dir_all(folder.path("out"));
    Outcome::of(own_cache(folder, folder.command(&["bisect", "s.yaml", "c0", "main", "--out", "out"]).args(flags)))
}

/// The subjects of the commits under a key in each item of one of the record's lists.
fn named(folder: &Folder, list: &str, key: &str) -> Vec<String> {
    let items = folder.record()["bisect"][list].clone();
    let subject =
        |item: &Value| git(folder, &format!("git -C repo log -1 --format=%s {}", item.get(key).unwrap_or(item)));
    items.as_array().unwrap().iter().map(subject).collect()
}

#[test]
fn a_regression_and_a_speed_up_are_found_past_commits_that_do_not_build_or_run() {
    let folder = history(
        "steps 1 2; add 3 2000; steps 4 5; step 6 'touch broken'; step 7 'rm broken; echo exit 1 > cost.0'
         step 8 'rm cost.0'; add 9 -600; steps 10 12",
    );
    let found = bisect(&folder, &[]).exits(0).says("skipping").says(": different: cost of app");
    assert!(!found.stdout.contains("geomean"));
    found.prints("\"c3\" moved cost of app by +20.0%").prints("\"c9\" moved cost of app by -5.0%").prints("Skipped: ");
    assert_eq!(
        [named(&folder, "culprits", "commit"), named(&folder, "culprits", "parent")],
        [["c3", "c9"], ["c2", "c8"]]
    );
    assert!(named(&folder, "skipped", "").contains(&"c6".to_owned()));
    let record = folder.record();
    assert_eq!(record["bisect"]["ranges"], json!([]));
    let [low, change, high] =
        ["low", "change", "high"].map(|key| record["bisect"]["culprits"][0][key].as_f64().unwrap());
    assert!(0.198 < low && low <= change && change <= high && high < 0.202, "{low} {change} {high}");
    // The samples are those of each culprit and its parent.
    let subjects = |case: &Value| column(&column(&case["variants"], "revision"), "subject");
    assert_eq!(
        Value::from_iter(record["cases"].as_array().unwrap().iter().map(subjects)),
        json!([["c2", "c3"], ["c8", "c9"]])
    );
    for plugin in ["markdown", "html"] {
        folder.runner(&["report", "out", "--plugin", plugin]).exits(0).prints("Culprit: ");
    }
}

#[test]
fn ends_that_differ_by_too_little_are_all_that_is_built() {
    let folder = history("steps 1 2; add 3 100; steps 4 6");
    let outcome = bisect(&folder, &[]).exits(0).prints("differ by less than 2%");
    assert_eq!(outcome.stderr.matches("building").count(), 2);
    assert_eq!(folder.record()["bisect"]["culprits"], json!([]));
    bisect(&folder, &["--min-change", "0.5%"]).exits(0);
    assert_eq!(named(&folder, "culprits", "commit"), ["c3"]);
}

#[test]
fn a_creep_and_a_change_that_no_build_shows_are_ranges() {
    let folder = history("for n in 1 2 3 4 5 6 7 8; do add $n 70; done");
    bisect(&folder, &[]).exits(0).prints("No one commit has enough");
    assert_eq!(folder.record()["bisect"]["culprits"], json!([]));
    assert_eq!([named(&folder, "ranges", "old"), named(&folder, "ranges", "new")], [["c0"], ["c8"]]);

    let folder = history("steps 1 1; step 2 'touch broken'; add 3 900; step 4 'rm broken'; steps 5 5");
    bisect(&folder, &[]).exits(0);
    assert_eq!([named(&folder, "ranges", "old"), named(&folder, "ranges", "new")], [["c1"], ["c4"]]);
    assert_eq!(column(&folder.record()["bisect"]["ranges"], "reason"), json!(["skipped"]));
}

#[test]
fn a_guilty_merge_is_followed_into_its_branch() {
    let folder = history(
        "add 1 1000; git checkout -b topic c0; add 2 1; step 3 'git merge --no-commit main'; add 4 3000; add 5 1
         git checkout main; steps 6 6; step 7 'git merge --no-commit topic'; steps 8 8",
    );
    bisect(&folder, &[]).exits(0).says("is a merge");
    assert_eq!(named(&folder, "culprits", "commit"), ["c1", "c4"]);
}

#[test]
fn builds_with_the_same_code_are_not_run_although_their_debug_information_differs() {
    let folder = Folder::new();
    let program = "#include <stdio.h>\nint main(int n, char **v) { fprintf(fopen(v[1], \"a\"), \"%s\\n\", __FILE__); \
                   printf(\"{\\\"cost\\\": %d}\\n\",\n100\n); }\n";
    let scenario =
        SCENARIO.replace("! test -e broken && cat app.sh cost.* > app && chmod +x app", "cc -g -o app $PWD/app.c");
    folder.write("repo/app.c", program).write("s.yaml", scenario.replace("scenario_dir }}", "scenario_dir }}/ran"));
    git(&folder, &format!("{START}steps 1 4; step 5 'sed -i s/^100/120/ app.c'; steps 6 9"));
    bisect(&folder, &[]).exits(0);
    assert_eq!(named(&folder, "culprits", "commit"), ["c5"]);
    // The ends, the culprit and its parent.
    assert_eq!(std::collections::HashSet::<&str>::from_iter(folder.read("ran").lines()).len(), 4);
}

#[test]
fn each_case_and_each_benchmark_has_its_own_culprit_and_all_steps_read_a_pipe() {
    let folder = history(
        "step 1 'echo 1 > a; echo 1 > b'; step 2 'echo 2 > a'; steps 3 3; step 4 'echo 3 > b'; git tag -f c0 c1",
    );
    let scenario = r#"version: 1
source: {repo: repo}
workloads:
  go: {cwd: "{{ source_dir }}", shell: true, parse: gobench, stdin: /dev/stdin,
       command: 'read zeros; for name in a b; do echo Benchmark_$name 1 $(cat $name)$zeros ns/op; done; test $zeros'}"#;
    let mut piped = folder.write("s.yaml", scenario).shell("echo 00 | $0 bisect s.yaml c0 main --out out --rounds 7");
    Outcome::of(own_cache(&folder, &mut piped)).exits(0);
    assert_eq!(named(&folder, "culprits", "commit"), ["c2", "c4"]);
    let changes = column(&folder.record()["bisect"]["culprits"], "change");
    assert!([0, 1].iter().all(|at| (changes[at].as_f64().unwrap() - (at + 1) as f64).abs() < 1e-6), "{changes}");
}

#[test]
fn a_signal_keeps_the_range_that_was_reached() {
    let folder = history("steps 1 4; step 5 'touch slow'; step 6 'rm slow'; add 7 1000; steps 8 8");
    let wait = "if test -e slow || git tag --points-at HEAD | grep c6; then touch {{ scenario_dir }}/waiting; sleep 600; fi; ! test";
    let mut command =
        folder.write("s.yaml", SCENARIO.replace("! test", wait)).command(&["bisect", "s.yaml", "c0", "main"]);
    let mut runner = Background::start(own_cache(&folder, command.args(["--out", "out"])));
    eventually("the second step is being built", || folder.path("waiting").exists());
    runner.signal(Signal::INT);
    assert_eq!(runner.0.wait().unwrap().code(), Some(130));
    assert_eq!(folder.record()["status"], "interrupted");
    assert_eq!([named(&folder, "ranges", "old"), named(&folder, "ranges", "new")], [["c4"], ["c8"]]);
    assert_eq!(column(&folder.record()["bisect"]["ranges"], "reason"), json!(["unfinished"]));
}

#[test]
fn what_was_found_before_a_signal_is_only_a_suspect() {
    let folder = history("add 1 3000; steps 2 5; step 6 'touch slow'; step 7 'rm slow'; add 8 1000");
    let wait = "if test -e slow; then touch {{ scenario_dir }}/waiting; sleep 600; fi; ! test";
    let mut command =
        folder.write("s.yaml", SCENARIO.replace("! test", wait)).command(&["bisect", "s.yaml", "c0", "main"]);
    let mut runner = Background::start(own_cache(&folder, command.args(["--out", "out"])));
    eventually("the second culprit is being looked for", || folder.path("waiting").exists());
    runner.signal(Signal::INT);
    assert_eq!(runner.0.wait().unwrap().code(), Some(130));
    assert_eq!(named(&folder, "culprits", "commit"), ["c1"]);
    let report = folder.runner(&["report", "out"]).exits(0).prints("Suspect, not yet measured afresh: ");
    assert!(!report.stdout.contains("Culprit"));
}

#[test]
fn a_step_waits_only_for_its_own_benchmark_and_a_commit_is_skipped_only_where_it_fails() {
    let folder =
        history("step 1 'echo 1 > a; echo 1 > b'; step 2 'echo 2 > b; rm a'; step 3 'echo 2 > a'; git tag -f c0 c1");
    // `noisy` is the same at both ends, and never settles between others.
    let scenario = r#"version: 1
source: {repo: repo}
workloads:
  go: {cwd: "{{ source_dir }}", shell: true, parse: gobench,
       command: 'test -e a && echo Benchmark_a 1 $(cat a) ns/op; echo Benchmark_b 1 $(cat b) ns/op
                 ; n=100; test -e a || n=$((10 + $$ * $$ % 181)); echo Benchmark_noisy 1 $n ns/op'}
run: {warmup: 0, settle: 0, max-rounds: 60}"#;
    let found = bisect(folder.write("s.yaml", scenario), &[]).exits(0);
    assert_eq!([named(&folder, "culprits", "commit"), named(&folder, "ranges", "new")], [["c2"], ["c3"]]);
    assert!(!found.stderr.contains("60 rounds"), "{}", found.stderr);
}

#[test]
fn the_command_that_history_prints_finds_the_commit_and_its_record_is_no_input() {
    let folder = history("steps 1 2; add 3 150; steps 4 4");
    let scenario = SCENARIO.replace("{{ source_dir }}/app", "{{ source_dir }}/{{ program }}");
    let variants = "params: {program: {required: true}}\nvariants: {a: , b: {env: {B: b}}}";
    folder.write("s.yaml", format!("{scenario}\n{variants}\n"));
    let nights = "for n in c0 c1 c2 c4 c4 main; do git -C repo checkout -q $n
                  $0 run s.yaml --set program=app --rounds 1 --out results/$((i += 1)) >&2 || exit; done";
    Outcome::of(own_cache(&folder, &mut folder.shell(nights))).exits(0);
    let shifts = || folder.runner(&["history", "results", "--metric", "cost", "--plugin", "json"]).exits(0);
    let before = shifts().json()["analysis"]["shifts"].clone();
    let command = before[1]["bisect"].as_str().unwrap().replacen("runner", "$0", 1);
    assert!(command.contains("--metric cost --variant b --set program=app --min-change 0.7"), "{command}");
    Outcome::of(own_cache(&folder, &mut folder.shell(&command))).exits(0).prints("\"c3\" moved cost of app by +1.5%");
    assert_eq!(shifts().says("it is the record of a bisection").json()["analysis"]["shifts"], before);
}

#[test]
fn what_the_fresh_measurement_refutes_is_no_finding() {
    // The cost of `c3` shows in all runs but the last. The first finds no file `over`, and the last no record.
    let passing = r#"step 3 "echo 'test -e \$1/over -a ! -e \$1/out/record.json || cost=\$((cost + 900))' > cost.3""#;
    let scenario = SCENARIO.replace("parse: json", "parse: json, cleanup: touch over");
    for (first, culprits, ranges) in [("add 1 1000", &["c1"][..], &[][..]), ("steps 1 1", &[], &["c4"])] {
        let folder = history(&format!("{first}; steps 2 2; {passing}; steps 4 4"));
        bisect(folder.write("s.yaml", &scenario), &[]).exits(0);
        assert_eq!([named(&folder, "culprits", "commit"), named(&folder, "ranges", "new")], [culprits, ranges]);
    }
}

#[test]
fn mistakes_and_broken_ends_are_errors() {
    let folder = history("steps 1 1");
    folder.runner(&["bisect", "s.yaml", "main", "c0"]).exits(2).says("name the older one first");
    folder.runner(&["bisect", "s.yaml", "main", "c1"]).exits(2).says("are the same commit");
    bisect(&folder, &["--min-change", "0%"]).exits(2).says("more than 0%");
    bisect(&folder, &["--against", "main"]).exits(2);
    bisect(&folder, &["--metric", "cots", "--rounds", "1"]).exits(2).says("did you mean `cost`?");
    git(&folder, "cd repo; touch broken; git add .; git commit -m broken");
    bisect(&folder, &[]).exits(3).says("cannot build");
}

#[test]
fn the_flags_that_a_bisection_decides_for_itself_are_refused_by_name() {
    for flag in ["--strict", "--against=main", "--baseline=out"] {
        Folder::new().runner(&["bisect", "s.yaml", "a", "b", flag]).exits(2).says("leave out `--against`");
    }
}
