//! Who runs what, and who owns the results: under sudo, and with no root at all. `nobody` is the second user.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use crate::support::{Folder, NOBODY, Outcome, column, has_root, values};

/// The command as it arrives from `nobody`'s sudo.
fn under_sudo(command: &mut Command) -> Outcome {
    Outcome::of(command.env("SUDO_UID", NOBODY.to_string()).env("SUDO_GID", NOBODY.to_string()))
}

#[track_caller]
fn assert_all_belongs_to_nobody(path: &Path) -> usize {
    let file = path.symlink_metadata().unwrap();
    assert_eq!((file.uid(), file.gid()), (NOBODY, NOBODY), "{}", path.display());
    1 + path.read_dir().into_iter().flatten().map(|it| assert_all_belongs_to_nobody(&it.unwrap().path())).sum::<usize>()
}

#[test]
fn under_sudo_every_command_is_the_users_unless_it_says_root() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    folder.write("who", "echo $1 $(id -u) $(id -G) $USER $(grep CapEff /proc/self/status) >> $2; echo > /dev/stderr");
    let steps = |log: &str| {
        ["setup", "prepare", "command", "conclude", "cleanup"]
            .map(|key| format!("{key}: sh who {key} {log}"))
            .join(", ")
    };
    let scenario = format!(
        "workloads:
  plain: {{{}}}
  root: {{user: root, {}}}
  scratch: {{command: 'touch {{{{ tmp }}}}/mine'}}
counters: [page-faults]
run: {{rounds: 1, warmup: 0}}",
        steps("plain"),
        steps("root")
    );
    under_sudo(&mut folder.give_away().run_command(&scenario, &[])).exits(0);
    let identities = |log| Vec::from_iter(folder.read(log).lines().map(|it| it.split_once(' ').unwrap().1.to_owned()));
    assert_eq!(identities("plain"), ["65534 65534 nobody CapEff: 0000000000000000"; 5]);
    assert_eq!(identities("root").iter().filter(|identity| identity.starts_with("0 ")).count(), 5);
    assert!(values(&folder.record(), "default", "page-faults").iter().all(|faults| *faults > 0.0));
}

#[test]
fn under_sudo_all_results_are_the_users_who_can_then_report_them_without_root() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    let scenario = "workloads: {w: {command: seq 3000000}}
probes: {exit: {uprobe: libc.so.6:exit}}
diagnostics: {hot: {type: cpu}}
reports: [{plugin: csv, output: sub/r.csv}, {plugin: flamegraph, output: hot.svg}]";
    folder.copy_from_system(&["libc.so.6"]).write("s.yaml", format!("version: 1\n{scenario}"));
    under_sudo(&mut folder.give_away().command(&["run", "s.yaml", "--rounds", "1"])).exits(0);
    assert!(assert_all_belongs_to_nobody(&folder.path("results")) >= 11);

    let out = folder.path("results").read_dir().unwrap().next().unwrap().unwrap().path();
    folder.unprivileged(&folder.command(&["report", out.to_str().unwrap()])).exits(0).prints("exit");
}

#[test]
fn under_sudo_a_workload_reaches_nothing_that_its_user_could_not() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    folder.give_away().write("private/secret", "hunter2");
    std::fs::set_permissions(folder.path("private"), PermissionsExt::from_mode(0o700)).unwrap();
    for workload in ["command: cat, stdin: private/secret", "command: ls, cwd: private", "command: cat private/secret"]
    {
        let refused = under_sudo(&mut folder.run_command(&format!("workloads: {{w: {{{workload}}}}}"), &[]));
        assert!(!refused.exits(3).says("ermission denied").stderr.contains("hunter2"));
    }
    // The result folder is the user's, so the workload can put links where the runner will write.
    let scenario = "workloads:
  w: {command: 'true', cleanup: [[ln, -s, ../private/secret, out/record.json], [ln, -s, ../private/secret, out/r.csv]]}
reports: [{plugin: csv, output: r.csv}]";
    under_sudo(&mut folder.run_command(scenario, &["--rounds", "1"])).exits(0);
    assert_eq!(folder.read("private/secret"), "hunter2");
    assert_eq!(folder.path("private/secret").metadata().unwrap().uid(), 0);
    assert_eq!(folder.record()["status"], "complete");
}

#[test]
fn a_user_who_cannot_become_another_is_told_what_to_run() {
    let folder = Folder::new();
    let command = folder.run_command("workloads: {w: {command: 'true', user: root}}", &[]);
    folder.unprivileged(&command).exits(3).says("needs root").says("/runner run s.yaml --out out`");
    folder.run("workloads: {w: {command: 'true', user: no-such-user}}", &[]).exits(2).says("no user `no-such-user`");
}

#[test]
fn a_user_without_root_gets_times_counters_reports_and_a_list_of_what_is_missing() {
    let folder = Folder::new();
    let scenario = "workloads: {w: {command: 'true'}}
counters: [page-faults:u, syscalls:sys_enter_write]
probes: {exit: {uprobe: libc.so.6:exit}}
reports: [{plugin: table}, {plugin: csv, output: r.csv}]";
    let outcome = folder.unprivileged(&folder.run_command(scenario, &["--rounds", "2"])).exits(0);
    outcome.prints("wall-time").prints("exit.calls").prints("syscalls:sys_enter_write").says("sudo ");
    let record = folder.record();
    for metric in ["wall-time", "max-rss", "page-faults:u"] {
        assert_eq!(values(&record, "default", metric).iter().filter(|value| **value > 0.0).count(), 2, "{metric}");
    }
    for missing in column(&record["samples"], "missing").as_array().unwrap() {
        assert_eq!(Vec::from_iter(missing.as_object().unwrap().keys()), ["syscalls:sys_enter_write", "exit.calls"]);
    }
    assert!(folder.read("out/r.csv").contains("page-faults:u"));
}

#[test]
fn a_saved_scenario_and_record_choose_no_plugin_or_template() {
    let folder = Folder::new();
    let scenario = "workloads: {w: {command: 'true'}}\nreports: [{template: mine.j2}]";
    folder.write("mine.j2", "my template").run(scenario, &["--rounds", "1"]).exits(0).prints("my template");
    folder.write("out/mine.j2", "my template");
    assert!(!folder.runner(&["report", "out"]).exits(0).prints("wall-time").stdout.contains("my template"));
}
