//! Whatever befalls a run, its finished samples can be reported, none of its processes survives, and, short of
//! SIGKILL, `cleanup` has run.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal};
use serde_json::Value;

use crate::spawning::refuse;
use crate::support::{Background, Folder, Outcome, eventually, has_root, values};

/// Logs its step. At the step and visit that `HOLD` names, it starts a daemon and waits for the file `go`, and both
/// ignore every signal that they can.
const STEP: &str = r#"echo $1 >> log
if [ "$1 $(grep -c "^$1\$" log)" = "$HOLD" ]; then
  trap '' INT TERM HUP
  echo $$ > held
  (setsid sh -c 'echo $$ > pid; mv pid daemon; exec sleep 600' &)
  until [ -e go ]; do sleep 0.01; done
fi
touch $1.done"#;

/// After the warm-up, each round has an execution that is timed and one that is profiled.
const STEPS: &str = "workloads:
  w:
    setup: sh step setup
    prepare: sh step prepare
    command: sh step command
    conclude: sh step conclude
    cleanup: sh step cleanup
diagnostics: {hot: {type: cpu}}
run: {rounds: 3}
reports: []";

/// Where to hold the run, and how many samples have finished by then.
const STAGES: [(&str, usize); 7] = [
    ("setup 1", 0),
    ("command 1", 0),
    ("prepare 4", 1),
    ("command 6", 2),
    ("command 7", 2),
    ("conclude 6", 2),
    ("cleanup 1", 3),
];

fn held_at(stage: &str) -> (Folder, Background) {
    let folder = Folder::new();
    let mut command = folder.write("step", STEP).write("tmp/keep", "").run_command(STEPS, &[]);
    let runner = Background::start(command.env("HOLD", stage).env("TMPDIR", folder.path("tmp")).process_group(0));
    eventually(stage, || folder.path("daemon").exists());
    (folder, runner)
}

/// The record as `runner report` gives it.
#[track_caller]
fn reported(folder: &Folder, out: &str) -> Value {
    folder.runner(&["report", out, "--plugin", "json"]).exits(0).json()["record"].take()
}

#[track_caller]
fn assert_keeps(folder: &Folder, status: &str, samples: usize, when: &str) {
    let record = reported(folder, "out");
    assert_eq!((&record["status"], values(&record, "default", "wall-time").len()), (&status.into(), samples), "{when}");
}

#[test]
fn a_signal_at_any_stage_ends_the_run_in_order() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        for (stage, samples) in STAGES {
            let when = format!("{signal:?} at {stage}");
            let (folder, mut runner) = held_at(stage);
            // To the whole group, as a terminal sends it.
            rustix::process::kill_process_group(Pid::from_child(&runner.0), signal).unwrap();
            if stage.starts_with("conclude") || stage.starts_with("cleanup") {
                folder.write("go", "");
            }
            assert_eq!(runner.0.wait().unwrap().code(), Some(130), "{when}");
            assert!(!folder.is_alive("daemon") && !folder.is_alive("held"), "{when}");
            assert!(folder.path("cleanup.done").exists(), "{when}");
            assert_eq!(folder.path("tmp").read_dir().unwrap().count(), 1, "{when}");
            assert_keeps(&folder, "interrupted", samples, &when);
        }
    }
}

#[test]
fn a_second_signal_ends_a_cleanup_that_hangs() {
    let (folder, mut runner) = held_at("cleanup 1");
    eventually("the runner has ended", || {
        runner.signal(Signal::INT);
        runner.0.try_wait().unwrap().is_some()
    });
    assert!(!folder.is_alive("daemon") && !folder.is_alive("held") && !folder.path("cleanup.done").exists());
    assert_keeps(&folder, "interrupted", 3, "two signals");
}

#[test]
fn sigkill_at_any_stage_leaves_the_samples_and_no_process() {
    for (stage, samples) in STAGES {
        let (folder, mut runner) = held_at(stage);
        rustix::process::kill_process_group(Pid::from_child(&runner.0), Signal::KILL).unwrap();
        runner.0.wait().unwrap();
        eventually(stage, || !folder.is_alive("daemon") && !folder.is_alive("held"));
        assert_keeps(&folder, "interrupted", samples, stage);
    }
}

#[test]
fn a_run_that_is_killed_keeps_the_warnings_that_withhold_its_verdict() {
    let scenario = r#"workloads: {w: {shell: true, command: "./{{ name }}; echo >>executions"}}
variants: {old: {params: {name: old}}, new: {params: {name: new}}}
run: {rounds: 100000}"#;
    for (new, is_rebuilt, kind) in
        [("(while :; do :; done) &", false, "unwaited-children"), ("", true, "binary-changed")]
    {
        let folder = Folder::new();
        folder.write("old", "#!/bin/sh\nsleep 0.01").write("new", format!("#!/bin/sh\n{new}"));
        Outcome::of(&mut folder.shell("chmod +x old new; touch executions")).exits(0);
        let mut runner = Background::start(&mut folder.run_command(scenario, &[]));
        let wait_for_rounds = || {
            let earlier = folder.read("executions").len();
            eventually("more rounds have run", || folder.read("executions").len() > earlier + 20);
        };
        wait_for_rounds();
        if is_rebuilt {
            Outcome::of(&mut folder.shell("cp old next; mv next new")).exits(0);
            wait_for_rounds();
        }
        runner.signal(Signal::KILL);
        runner.0.wait().unwrap();
        let request = folder.runner(&["report", "out", "--plugin", "json"]).exits(0).json();
        assert_eq!(request["analysis"]["comparisons"][0]["withheld"], kind);
    }
}

#[test]
fn a_signal_during_the_reports_leaves_the_record_whole() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::KILL] {
        let folder = Folder::new();
        // It never ends, and the runner takes its time limit as given.
        folder.write("spin.wasm", wat::parse_str(r#"(module (func (export "_start") (loop (br 0))))"#).unwrap());
        let scenario = "workloads: {w: {command: 'true', cleanup: touch cleaned}}
reports: [{plugin: csv, output: first.csv}, {plugin: spin.wasm}]";
        let mut command = folder.run_command(scenario, &["--rounds", "2", "--plugin-timeout", "10m"]);
        let mut runner = Background::start(&mut command);
        eventually("the first report is written", || folder.path("out/first.csv").exists());
        runner.signal(signal);
        assert_eq!(runner.0.wait().unwrap().code(), (signal != Signal::KILL).then_some(130));
        assert!(folder.path("cleaned").exists());
        assert_keeps(&folder, "complete", 2, "in a report");
    }
}

#[test]
fn a_workload_that_kills_its_parent_is_ended_with_all_that_it_started() {
    let folder = Folder::new();
    let scenario = r#"workloads:
  w:
    shell: true
    command: |
      (setsid sh -c 'echo $$ > pid; mv pid daemon; exec sleep 600' &)
      until [ -e daemon ]; do sleep 0.01; done
      kill -9 $PPID; sleep 600
    cleanup: touch cleaned"#;
    folder.run(scenario, &[]).exits(3).says("lost the helper process");
    assert!(!folder.is_alive("daemon") && folder.path("cleaned").exists());
}

#[test]
fn a_workload_that_forks_without_end_is_ended() {
    let folder = Folder::new();
    // Each link holds the pipe, starts the next and exits, so that no list of processes stays true.
    folder.write("chain", "[ -e chain ] && { sh chain & }; touch started");
    let scenario =
        "workloads: {w: {shell: true, command: 'sh chain 9> pipe; until [ -e started ]; do :; done; sleep 0.1'}}";
    rustix::fs::mkfifoat(rustix::fs::CWD, folder.path("pipe"), 0o600.into()).unwrap();
    let pipe = rustix::fs::open(folder.path("pipe"), rustix::fs::OFlags::NONBLOCK, 0.into()).unwrap();
    folder.run(scenario, &["--rounds", "2"]).exits(0).says("left processes running");
    assert_eq!(rustix::io::read(&pipe, &mut [0; 1]), Ok(0), "a process still holds the pipe");
}

/// Runs `s.yaml` into a small disk of its own, after `first`, and copies what is there in the end to `kept`.
fn on_a_small_disk(folder: &Folder, first: &str) -> Outcome {
    let script = format!(
        "mkdir -p disk && mount -t tmpfs -o size=256k none disk || exit 99
         {first}
         \"$0\" run s.yaml --out disk/out; code=$?; rm -rf kept; cp -r disk/out kept; exit $code"
    );
    Outcome::of(folder.shell(r#"unshare --mount sh -c "$1" "$0""#).arg(script))
}

#[test]
fn a_disk_that_fills_up_ends_the_run_and_keeps_what_was_written() {
    if !has_root() {
        return;
    }
    for cleanup in ["touch cleaned", "touch cleaned; rm disk/fill"] {
        let folder = Folder::new();
        let scenario = format!(
            "version: 1
workloads:
  w:
    shell: true
    command: sleep 600 & echo $! > pid; echo >> count; [ $(wc -l < count) != 4 ] || cat /dev/zero > disk/fill || true
    cleanup: {cleanup}
run: {{rounds: 500, warmup: 0}}"
        );
        on_a_small_disk(folder.write("s.yaml", scenario), "").exits(3).says("No space left").says("help: free some");
        assert!(folder.path("cleaned").exists() && !folder.is_alive("pid"));
        let kept = values(&reported(&folder, "kept"), "default", "wall-time").len();
        assert!(kept >= 3 && kept + 1 >= folder.read("count").len(), "{kept} samples");
        let names = folder.path("kept").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
        assert_eq!(names.count(), 2, "the scenario, and the record or else the journal");
    }
}

#[test]
fn a_disk_that_is_full_from_the_start_is_left_as_it_was() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    folder.write("s.yaml", "version: 1\nworkloads: {w: {command: touch ran}}");
    on_a_small_disk(&folder, "cat /dev/zero > disk/fill 2> /dev/null").exits(3).says("No space left");
    assert!(!folder.path("ran").exists());
    assert_eq!(folder.path("kept").read_dir().unwrap().count(), 0);
}

#[test]
fn output_that_nobody_takes_loses_nothing() {
    let scenario = "workloads: {w: {shell: true, command: 'sleep 600 &', cleanup: touch cleaned}}
reports: [{plugin: table}, {plugin: csv, output: last.csv}]";
    let closed_pipe = || Stdio::from(std::io::pipe().unwrap().1);
    let full_device = || Stdio::from(std::fs::File::options().write(true).open("/dev/full").unwrap());
    for (stream, code) in [(&closed_pipe as &dyn Fn() -> Stdio, 0), (&full_device, 3)] {
        let folder = Folder::new();
        let status = folder.run_command(scenario, &["--rounds", "2"]).stdout(stream()).stderr(stream()).status();
        assert_eq!(status.unwrap().code(), Some(code));
        assert!(folder.path("cleaned").exists() && folder.read("out/last.csv").contains("wall-time"));
        assert_keeps(&folder, "complete", 2, "with no reader");
    }
    let folder = Folder::new();
    folder.run_command(scenario, &[]);
    Outcome::of(&mut folder.shell("\"$0\" run s.yaml --out out --rounds 2 <&- >&- 2>&-")).exits(0);
    assert_keeps(&folder, "complete", 2, "with no streams");
}

#[test]
fn two_runs_at_once_count_apart_and_never_share_a_folder() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    // Each execution waits for the other run's, so that both probes are attached while both programs run.
    let scenario = "version: 1
params: {me: a, other: b, calls: 1}
workloads:
  w:
    shell: true
    command: >
      meet() { echo >> {{ me }}; until [ $(wc -l < {{ other }}) -ge $(wc -l < {{ me }}) ]; do sleep 0.01; done; };
      meet; for n in $(seq {{ calls }}); do ./app; done; meet
probes: {main: {uprobe: ./app:main}}
run: {rounds: 3}";
    folder.write("s.yaml", scenario).write("a", "").write("b", "").write("app.c", "int main(void) { return 0; }");
    let script = r#"cc -o app app.c
        "$0" run s.yaml & first=$!
        "$0" run s.yaml --set me=b --set other=a --set calls=5 && wait $first"#;
    Outcome::of(&mut folder.shell(script)).exits(0);
    let results = folder.path("results").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut calls: Vec<_> =
        results.map(|path| values(&reported(&folder, path.to_str().unwrap()), "default", "main.calls")).collect();
    calls.sort_by(|a, b| a[0].total_cmp(&b[0]));
    assert_eq!(calls, [[1.0; 3], [5.0; 3]]);

    let (folder, _first) = held_at("command 6");
    folder.runner(&["run", "s.yaml", "--out", "out"]).exits(2).says("already holds a record");
    assert_keeps(&folder, "interrupted", 2, "while it runs");
}

#[test]
fn too_few_open_files_give_an_error_or_the_right_numbers() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    let scenario = "version: 1
workloads:
  w:
    command: [sh, -c, './app; ./app']
    env: {LD_LIBRARY_PATH: '{{ scenario_dir }}'}
    setup: touch set-up
    cleanup: touch cleaned
counters: [page-faults]
probes: {main: {uprobe: ./app:main, action: latency, counters: [page-faults]}, exit: {uprobe: 'libc.so.6:exit'}}
diagnostics: {hot: {type: cpu}}
run: {rounds: 2, warmup: 0}
reports: []";
    folder.write("s.yaml", scenario).write("app.c", "int main(void) { return 0; }");
    Outcome::of(&mut folder.shell("cc -o app app.c && cp \"$(cc -print-file-name=libc.so.6)\" .")).exits(0);
    // Until there are enough, which depends on the number of CPUs.
    let is_whole = |limit: u32| {
        let script = format!("rm -rf out set-up cleaned; ulimit -n {limit}; exec \"$0\" run s.yaml --out out");
        let outcome = Outcome::of(&mut folder.shell(&script));
        assert!(matches!(outcome.code, Some(0 | 3)), "{limit}: {outcome:?}");
        assert!(!folder.path("set-up").exists() || folder.path("cleaned").exists(), "{limit}: {outcome:?}");
        let record = if folder.path("out/scenario.yaml").exists() { reported(&folder, "out") } else { Value::Null };
        let measured = |metric| record["samples"].as_array().map_or(vec![], |_| values(&record, "default", metric));
        assert!(measured("main.calls").iter().all(|calls| *calls == 2.0), "{limit}: {record}");
        assert!(measured("page-faults").iter().all(|faults| *faults > 0.0), "{limit}: {record}");
        let is_whole = outcome.code == Some(0)
            && ["page-faults", "main.page-faults"].iter().all(|metric| measured(metric).len() == 2)
            && record["artifacts"][0].is_object();
        assert!(is_whole || outcome.stderr.contains("open files"), "{limit}: {outcome:?}");
        is_whole
    };
    assert!(!is_whole(4));
    assert!(std::iter::successors(Some(5), |limit| Some(limit + 1 + limit / 20)).take(100).any(is_whole));
}

#[test]
fn a_low_soft_limit_on_open_files_binds_only_the_workload() {
    let folder = Folder::new();
    let scenario = "workloads: {w: {shell: true, command: ulimit -n > limit}}
counters: [{group: [task-clock, page-faults, minor-faults, major-faults, cpu-clock]}]";
    folder.run_command(scenario, &[]);
    Outcome::of(&mut folder.shell("ulimit -Sn 16; exec \"$0\" run s.yaml --out out --rounds 1")).exits(0);
    assert_eq!(folder.read("limit"), "16\n");
    assert_eq!(folder.record()["samples"][0]["metrics"].as_object().unwrap().len(), 10);
}

/// Linux before 6.4 lacks `PR_GET_AUXV`, and libraries then take other paths to such facts as the size of a page.
#[test]
fn a_report_needs_no_recent_prctl() {
    const GET_AUXV: u32 = 0x4155_5856;
    let folder = Folder::new();
    let mut command = folder.command(&["bench", "true", "--rounds", "6"]);
    Outcome::of(refuse(&mut command, libc::SYS_prctl, Some(GET_AUXV), libc::EINVAL)).exits(0).prints("wall-time");
}
