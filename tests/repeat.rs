//! Several runs in one process, and the log of what a run tries.

use rustix::process::Signal;

use crate::support::{Background, Folder, Outcome, column, eventually, has_root};

#[test]
fn a_run_leaves_no_file_thread_or_child_in_its_process() {
    let folder = Folder::new();
    folder.compile("calls.c", "calls", &[]);
    let probes = if has_root() { "probes: {p: {uprobe: './calls:work'}}" } else { "" };
    // The first hook of each run takes stock, before that run has any instrument attached.
    let scenario = format!(
        "version: 1
workloads:
  w:
    shell: true
    command: ./calls
    setup: cd /proc/$RUNNER_PID; echo $(ls fd | wc -l) $(cat task/*/children | wc -w) $(ls task | wc -l) >> $OLDPWD/held
counters: [page-faults]
diagnostics: {{hot: {{type: cpu}}}}
{probes}
run: {{rounds: 2}}"
    );
    folder.write("s.yaml", scenario);
    Outcome::of(&mut folder.shell("RUNNER_PID=$$ exec \"$0\" run s.yaml --repeat 8")).exits(0);

    let held = folder.read("held");
    let rows =
        Vec::from_iter(held.lines().map(|row| Vec::from_iter(row.split(' ').map(|it| it.parse::<u32>().unwrap()))));
    assert_eq!(rows.len(), 8);
    // The first report starts a pool of threads, and a hook may see a pipe or a link that is about to be closed.
    for kind in 0..3 {
        let least = |rows: &[Vec<u32>]| rows.iter().map(|row| row[kind]).min();
        assert!(least(&rows[5..]) <= least(&rows[1..4]), "{held}");
    }
    let folders = Vec::from_iter(folder.path("results").read_dir().unwrap().map(Result::unwrap));
    assert_eq!(folders.len(), 8);
    for result in folders {
        let record = folder.json(result.path().join("record.json").to_str().unwrap());
        assert_eq!(column(&record["samples"], "round"), serde_json::json!([0, 1]));
        assert_eq!(record["artifacts"][0]["executions"], 2);
    }
}

#[test]
fn a_signal_ends_a_later_run_in_order() {
    let folder = Folder::new();
    let scenario = "version: 1
workloads:
  w: {shell: true, command: 'if [ -e cleaned ]; then touch waiting; sleep 60; fi', cleanup: echo >> cleaned}
run: {rounds: 1, warmup: 0}";
    folder.write("s.yaml", scenario);
    let mut runner = Background::start(&mut folder.command(&["run", "s.yaml", "--repeat", "3"]));
    eventually("the second run has begun", || folder.path("waiting").exists());
    runner.signal(Signal::INT);
    assert_eq!(runner.0.wait().unwrap().code(), Some(130));
    assert_eq!(folder.read("cleaned"), "\n\n");
}

#[test]
fn the_log_shows_what_was_tried_only_when_asked() {
    let folder = Folder::new();
    let scenario = "workloads: {w: {command: 'true'}}\ncounters: [no_such_pmu/a/]\nrun: {rounds: 1}";
    let log = |flags: &[&str], filter: &str| {
        let outcome = Outcome::of(folder.run_command(scenario, flags).env("RUNNER_LOG", filter)).exits(0);
        outcome.stderr.lines().filter(|line| line.starts_with('[')).collect::<Vec<_>>().join("\n")
    };
    assert_eq!(log(&[], ""), "");
    let verbose = log(&["--verbose"], "");
    assert!(verbose.contains("no PMU `no_such_pmu`") && verbose.contains("runner::run] measuring into"), "{verbose}");
    let narrow = log(&[], "runner::instrument=debug");
    assert!(narrow.contains("no PMU `no_such_pmu`") && !narrow.contains("measuring into"), "{narrow}");
}

#[test]
fn the_log_has_libbpfs() {
    if has_root() {
        Folder::new().runner(&["--verbose", "doctor"]).exits(0).says(" libbpf] ");
    }
}
