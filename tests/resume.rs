//! `run --resume` of a run on this machine.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::shards::{COST, SCENARIO, outline, with_scenario};
use crate::support::{Background, Folder, Outcome, column, eventually, has_root, values};

/// Each execution is logged, and the one whose number is `$STALL` does not end.
pub fn stalling(scenario: &str) -> Folder {
    let folder = with_scenario(scenario);
    let (log, stalled) = (folder.path("log"), folder.path("stalled"));
    let [log, stalled] = [log.display(), stalled.display()];
    let stall = format!("echo $$ $SLURMD_NODENAME > {stalled}.new; mv {stalled}.new {stalled}; exec sleep 600");
    let number = format!("$(exec 9>> {log}; flock 9; echo $2 >&9; wc -l < {log})");
    folder.write("cost.sh", format!("if [ {number} = \"$STALL\" ]; then {stall}; fi\n{COST}"));
    folder
}

/// Starts a run, and sends it a signal in its execution of this number. It gives the samples that were kept.
fn cut_short(folder: &Folder, flags: &[&str], execution: usize, signal: Signal) -> Vec<Value> {
    let _ = std::fs::remove_file(folder.path("stalled"));
    let mut run = Background::start(folder.command(&["run", "s.yaml"]).args(flags).env("STALL", execution.to_string()));
    eventually("the workload has stalled", || folder.path("stalled").exists());
    resume(folder, &[]).exits(2).says("the run in out is still going");
    run.signal(signal);
    run.0.wait().unwrap();
    folder.runner(&["report", "out", "--plugin=json"]).json()["record"]["samples"].as_array().unwrap().clone()
}

fn resume(folder: &Folder, flags: &[&str]) -> Outcome {
    Outcome::of(folder.command(&["run", "s.yaml", "--resume", "out"]).args(flags))
}

pub fn executions(folder: &Folder) -> usize {
    folder.read("log").lines().count()
}

#[test]
fn a_run_goes_on_from_its_last_whole_round_with_the_flags_that_it_had() {
    for signal in [Signal::INT, Signal::KILL] {
        let folder = stalling(SCENARIO);
        // The first case has 16 executions. The second has had three rounds and a half.
        let before = cut_short(&folder, &["--out=out", "--set=rounds=8"], 24, signal);
        assert_eq!(before.len(), 23);
        let later = cut_short(&folder, &["--resume=out"], 24 + 13, signal);
        assert_eq!((later.len(), &later[..22]), (34, &before[..22]));
        resume(&folder, &["--set=rounds=8"]).exits(0).says("after 34 samples with --set=rounds=8").prints("pass: ");
        assert_eq!(executions(&folder), 37 + 14);
        assert_eq!(folder.record()["samples"].as_array().unwrap()[..34], later);
        assert!(!folder.path("out/journal.jsonl").exists() && folder.record()["hosts"].is_null());

        resume(&folder, &[]).exits(0).says("has finished already").prints("pass: ");
        assert_eq!(executions(&folder), 51);
        folder.runner(&["run", "s.yaml", "--out=whole", "--set=rounds=8"]).exits(0);
        assert_eq!(outline(&folder, "out"), outline(&folder, "whole"));
    }
}

#[test]
fn another_scenario_or_other_flags_are_refused_and_nothing_is_lost() {
    let folder = stalling(SCENARIO);
    resume(&folder, &[]).exits(2).says("out holds no run to resume");
    cut_short(&folder, &["--out=out"], 5, Signal::TERM);
    let (record, scenario) = (folder.record(), folder.read("s.yaml"));
    resume(&folder, &["--rounds=20"]).exits(2).says("did not have `--rounds=20`");
    resume(&folder, &["--out=other"]).exits(2).says("cannot be used with");
    resume(folder.write("s.yaml", scenario.replace("rounds: 10", "rounds: 12")), &[])
        .exits(2)
        .says("the param `rounds`");
    resume(folder.write("s.yaml", scenario.replace("sh cost", "bash cost")), &[])
        .exits(2)
        .says("put the scenario back");
    assert_eq!(folder.record(), record);
}

#[test]
fn a_case_whose_program_has_changed_starts_again_and_keeps_its_place() {
    let scenario =
        "workloads: {a: {command: sh a.sh, parse: json}, b: {command: sh b.sh, parse: json}, c: {command: sh c.sh}}
run: {rounds: 3, warmup: 0}";
    let folder = with_scenario(scenario);
    let print = |name: &str, figure: u32| folder.write(name, format!("echo '{{\"figure\": {figure}}}'"));
    print("a.sh", 1);
    print("b.sh", 2).write("c.sh", "exit 1");
    folder.runner(&["run", "s.yaml", "--out=out"]).exits(3);
    let kept = folder.record()["samples"].as_array().unwrap()[3..].to_vec();
    std::thread::sleep(std::time::Duration::from_millis(20));
    print("a.sh", 5).write("c.sh", "");
    resume(&folder, &[]).exits(0).says("`a` starts again, since a.sh has changed").says("this run failed: case `c`");
    let record = folder.record();
    assert_eq!(values(&record, "default", "figure"), [2.0, 2.0, 2.0, 5.0, 5.0, 5.0]);
    assert_eq!(record["samples"].as_array().unwrap()[..3], kept);
    assert_eq!((column(&record["cases"], "name"), &record["error"]), (json!(["a", "b", "c"]), &Value::Null));
}

#[test]
fn a_program_that_was_swapped_is_noticed_however_old_its_file_is() {
    let scenario =
        "workloads: {a: {command: ./app, parse: json}, b: {command: test -e ready}}\nrun: {rounds: 2, warmup: 0}";
    let folder = with_scenario(scenario);
    folder.write("a.c", r#"int puts(const char *); int main(void) { puts("{\"figure\": " N "}"); }"#);
    let shell = |script: &str| Outcome::of(&mut folder.shell(&format!("sleep 0.02; {script}"))).exits(0);
    shell(r#"for n in 1 2 3; do cc -Wl,--build-id -DN=\"$n\" a.c -o $n; done; mv 1 app"#);
    folder.runner(&["run", "s.yaml", "--out=out"]).exits(3);
    shell("mv 2 app; touch ready");
    resume(&folder, &[]).exits(0).says("`a` starts again, since app has changed");
    assert_eq!(values(&folder.record(), "default", "figure"), [2.0, 2.0]);
    shell("cp app same; mv same app");
    resume(&folder, &[]).exits(0).says("has finished already");
    shell("ln -sf 3 app");
    resume(&folder, &[]).exits(2).says("has finished, but app has changed since");
}

#[test]
fn a_finished_run_passes_no_later_commit() {
    let folder = with_scenario("workloads: {w: {command: 'sh {{ source_dir }}/w.sh'}}\nrun: {rounds: 2, warmup: 0}");
    let commit = |text: &str| {
        let script = "git init -q; git add w.sh; git -c user.name=n -c user.email=n@example.org commit -qm step";
        Outcome::of(&mut folder.write("w.sh", text).shell(script)).exits(0);
    };
    commit(": 1");
    Outcome::of(&mut folder.shell("git tag start")).exits(0);
    commit(": 2");
    folder.runner(&["run", "s.yaml", "--against=start", "--out=out"]).exits(0);
    resume(&folder, &[]).exits(0).says("has finished already");
    resume(folder.write("w.sh", ": 3"), &[]).exits(2).says("uncommitted changes");
    commit(": 3");
    resume(&folder, &[]).exits(2).says("their revisions differ");
}

#[test]
fn variants_that_run_one_after_the_other_start_again_and_lockstep_goes_on() {
    let flags = ["--out=out", "--set=size=1"];
    let folder = stalling(SCENARIO);
    cut_short(&folder, &[&flags[..], &["--order=sequential"]].concat(), 14, Signal::INT);
    resume(&folder, &[]).exits(0).says("must run right after each other");
    assert_eq!((executions(&folder), values(&folder.record(), "old", "cost").len()), (34, 10));

    let folder = stalling(&SCENARIO.replace(", parse: json", "").replace("main-metric: cost\n", ""));
    let before = cut_short(&folder, &[&flags[..], &["--order=lockstep"]].concat(), 9, Signal::INT);
    resume(&folder, &[]);
    let samples = folder.record()["samples"].as_array().unwrap().clone();
    assert_eq!((&folder.record()["status"], &samples[..8]), (&json!("complete"), &before[..8]));
    assert!(samples.chunks(2).zip(0..).all(|(round, number)| round.iter().all(|it| it["round"] == number)));
    assert!(
        [true, false].iter().all(|kind| samples.iter().filter(|it| (it["lockstep"] == true) == *kind).count() <= 20)
    );
}

#[test]
fn samples_from_another_host_keep_its_name() {
    let folder = stalling(SCENARIO);
    cut_short(&folder, &["--out=out", "--set=size=1"], 9, Signal::INT);
    let first = folder.record()["host"]["name"].clone();
    let mut elsewhere = folder.command(&["run", "s.yaml", "--resume=out"]);
    Outcome::of(elsewhere.env("SLURMD_NODENAME", "other")).exits(0).prints("The hosts agree");
    assert_eq!(column(&folder.record()["samples"], "host"), json!([vec![first; 8], vec![json!("other"); 12]].concat()));
}

#[test]
fn a_profile_holds_the_executions_from_before_and_after() {
    if has_root() {
        let folder = stalling(&format!("{SCENARIO}\ndiagnostics: {{calls: {{type: syscalls}}, hot: {{type: cpu}}}}"));
        let flags = ["--out=out", "--set=size=1", "--variant=new", "--rounds=4"];
        folder.write("s.yaml", folder.read("s.yaml").replace("checks: [{max-regression: 5%}]", ""));
        // A round is the timed execution, and one for each diagnostic.
        cut_short(&folder, &flags, 7, Signal::INT);
        let profiles = resume(&folder, &["--plugin=json"]).exits(0).json()["profiles"].take();
        assert_eq!(column(&profiles, "executions"), json!([4, 4]), "{}", folder.record()["artifacts"]);

        // A killed run has stored only the profiles that are committed round by round.
        std::fs::remove_dir_all(folder.path("out")).unwrap();
        cut_short(&folder, &flags, executions(&folder) + 7, Signal::KILL);
        let profiles = resume(&folder, &["--plugin=json"]).exits(0).json()["profiles"].take();
        assert_eq!(column(&profiles, "executions"), json!([4, 2]), "{}", folder.record()["artifacts"]);
    }
}
