//! Files that the workload or perf writes.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use serde_json::json;

use super::{ARTIFACTS, MIB, assert_near, files, go_tool, shown, total, trace_events, with_fixture};
use crate::support::{Folder, NOBODY, Outcome, column, has_root, values};

/// The workload is a script that finds `{{ file }}` in `$F`. It does nothing in an execution that is timed.
fn script(kind: &str, script: &str) -> String {
    format!(
        "workloads: {{w: {{shell: true, command: '[ -z \"$F\" ] || {{ {script}; }}'}}}}
run: {{rounds: 2, warmup: 0}}
diagnostics: {{d: {{type: {kind}, env: {{F: '{{{{ file }}}}'}}}}}}"
    )
}

/// What `perf report` finds in a function.
#[track_caller]
pub fn perf_samples(folder: &Folder, function: &str) -> f64 {
    let mut report = Command::new("perf");
    report.args(["report", "--stdio", "--no-children", "-g", "none", "--fields", "sample,symbol", "-i"]);
    let report =
        Outcome::of(report.arg(folder.path(ARTIFACTS).join("deep-perf.data"))).exits(0).prints(function).stdout;
    let row = report.lines().find(|row| row.split_whitespace().any(|word| word == function)).unwrap();
    row.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn the_workload_writes_each_type_apart_or_together() {
    let folder = with_fixture("go");
    folder.write("work.sh", "echo $# >>log; exec ./profiled \"$@\" 100");
    for (observe, shell, log) in [("apart", false, "0 2 0 1 0 2 1"), ("together", true, "3 3")] {
        let scenario = format!(
            "workloads: {{w: {{shell: {shell}, command: sh work.sh}}}}
run: {{rounds: 2, warmup: 0, observe: {observe}}}
diagnostics:
  hot: {{type: cpu, args: '-cpu {{{{ file }}}}'}}
  mem: {{type: heap, args: ['-heap={{{{ file }}}}']}}
  all: {{type: trace, env: {{TRACE: '{{{{ file }}}}'}}}}"
        );
        let request = folder.write("log", "").run(&scenario, &["--plugin", "json"]).exits(0).json();
        assert_eq!(folder.read("log").trim().replace('\n', " "), log);
        assert_near(total(&folder, "hot-cpu.prof", "cpu", "main.spin"), 2.0 * 0.1);
        assert_eq!(total(&folder, "mem-mem.prof", "inuse_space", "main.keep"), 2.0 * 2.0 * MIB);
        assert_eq!(shown(&request["profiles"][1], "main.drop"), 10.0 * MIB);
        trace_events(&folder).prints("ended");
        assert_eq!(values(&request["record"], "default", "trace-bytes").len(), 1);
    }
}

#[test]
fn the_merge_agrees_with_go_tool_pprof() {
    let folder = with_fixture("go");
    let make = "for n in 1 2 3; do ./profiled -cpu cpu.$n -heap heap.$n ${n}0 || exit; done";
    Outcome::of(Command::new("sh").args(["-c", make]).current_dir(folder.path(""))).exits(0);
    for (kind, file) in [("cpu", "d-cpu.prof"), ("heap", "d-mem.prof")] {
        folder.run(&script(kind, &format!("for n in 1 2 3; do cp {kind}.$n $F.$n; done")), &[]).exits(0);
        let parts = [1, 2, 3, 1, 2, 3].map(|n| format!("../../../../{kind}.{n}"));
        let merge = ["pprof", "-proto", "-symbolize=none", "-output=theirs"];
        go_tool(&folder, "go", &[&merge[..], &parts.each_ref().map(String::as_str)].concat());
        for view in ["-functions", "-addresses"] {
            for column in 0..if kind == "cpu" { 2 } else { 4 } {
                let index = format!("-sample_index={column}");
                let flags = ["pprof", "-top", "-symbolize=none", "-nodefraction=0", "-unit=B", view, &index];
                let [ours, theirs] =
                    [file, "theirs"].map(|file| go_tool(&folder, "go", &[&flags[..], &[file]].concat()));
                assert_eq!(ours.prints("main.work").stdout, theirs.stdout);
            }
        }
    }
}

#[test]
fn a_file_that_cannot_be_used_is_missing_and_the_times_stay() {
    let folder = with_fixture("go");
    Outcome::of(Command::new("./profiled").args(["-cpu=cpu", "-heap=heap", "0"]).current_dir(folder.path(""))).exits(0);
    for (write, reason) in [
        ("true", "was not written"),
        ("touch $F", "is empty"),
        ("echo text >$F", "not a pprof profile"),
        ("head -c 100 cpu >$F", "not a whole gzip file"),
        ("head -c 70000000 /dev/zero | gzip -1 >$F", "limit of 64 MiB after decompression"),
        ("mkfifo $F", "not a regular file"),
        ("ln -s $PWD/cpu $F", "symbolic link"),
        ("cp cpu $F.1; cp heap $F.2", "but an earlier one samples/count and cpu/nanoseconds"),
    ] {
        folder.run(&script("cpu", write), &["--rounds", "1"]).exits(0).says(reason);
        let record = folder.record();
        assert!(record["samples"][0]["missing"]["d"].as_str().unwrap().contains(reason));
        assert_eq!((values(&record, "default", "wall-time").len(), files(&folder, "out").len()), (1, 2));
    }

    // The first round's file must not stand in for the second's.
    folder
        .run(&script("cpu", "[ -e once ] || cp cpu $F; touch once"), &[])
        .exits(0)
        .says("missing in 1 of 2 executions");
    assert_eq!(folder.record()["artifacts"][0]["executions"], 1);

    let required = script("cpu", "true").replace("type:", "required: true, type:");
    folder.run(&required, &[]).exits(3).says("is required, but the workload's file cannot be used");
    assert_eq!(values(&folder.record(), "default", "wall-time").len(), 1);
}

#[test]
fn two_traces_are_an_error_that_loses_neither() {
    let folder = Folder::new();
    folder.run(&script("trace", "echo a >$F.1; echo b >$F.2"), &[]).exits(3).says("cannot be merged");
    let kept = ["d-runtime.trace", "d~2-runtime.trace"].map(|name| format!("artifacts/w/default/{name}"));
    assert_eq!(column(&folder.record()["artifacts"], "path"), json!(kept));
    assert_eq!(kept.map(|path| folder.read(&format!("out/{path}"))), ["a\n", "b\n"]);
}

#[test]
fn a_check_can_limit_the_size_of_a_trace() {
    let folder = Folder::new();
    let gated = |check| format!("{}\nchecks: [{{metric: trace-bytes, {check}}}]", script("trace", "echo four >$F"));
    folder.run(&gated("max: 5"), &[]).exits(0);
    folder.run(&gated("max: 4"), &[]).exits(1);
    folder.run(&gated("max-regression: 5%"), &[]).exits(2);
}

#[test]
fn under_sudo_only_that_users_own_files_are_taken() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    // Anybody may write it, so that no setting of the kernel's forbids a hard link.
    folder.give_away().write("roots", "not theirs");
    std::fs::set_permissions(folder.path("roots"), PermissionsExt::from_mode(0o666)).unwrap();
    let sudo = |write| {
        let mut command = folder.run_command(&script("trace", write), &[]);
        command.env("XDG_CACHE_HOME", folder.path("cache"));
        Outcome::of(command.env("SUDO_UID", NOBODY.to_string()).env("SUDO_GID", NOBODY.to_string())).exits(0)
    };
    for (write, reason) in [("ln -s $PWD/roots $F", "symbolic link"), ("ln roots $F", "belongs to another user")] {
        sudo(write).says(reason);
        assert!(files(&folder, ARTIFACTS).is_empty());
    }
    sudo("echo own >$F");
    assert_eq!(folder.path(ARTIFACTS).join("d-runtime.trace").metadata().unwrap().uid(), NOBODY);
}

#[test]
fn perf_records_the_first_round_with_the_users_flags() {
    let folder = with_fixture("go");
    let scenario = |keys: &str| {
        let workloads = "workloads: {w: {shell: true, command: 'echo >>log; ./profiled 200; true'}}";
        format!("{workloads}\nrun: {{rounds: 2, warmup: 0}}\ndiagnostics: {{deep: {{type: perf, {keys}}}}}")
    };
    folder.run(&scenario("flags: [-e, cpu-clock, -F, 499, -g, -N, --no-bpf-event]"), &[]).exits(0);
    assert_near(perf_samples(&folder, "main.spin"), 100.0);
    assert_eq!(folder.read("log").len(), 3);

    folder.run(&scenario("flags: --nonsense"), &["--rounds", "1"]).exits(0).says("unknown option `nonsense'");
    let mut without = folder.write("log", "").run_command(&scenario("required: true"), &[]);
    Outcome::of(without.env("PATH", folder.path(""))).exits(3).says("is required, but there is no program `perf`");
    assert_eq!(folder.read("log"), "");
}

/// A profile of one sample in `busy`: 3 s of `cpu`, 1 s of `wall` and no `lock_time`.
fn three_clocks() -> Vec<u8> {
    let message = |field: u8, bytes: &[u8]| [&[field << 3 | 2, bytes.len() as u8], bytes].concat();
    let types = [1, 3, 4].map(|name| message(1, &[8, name, 16, 2]));
    let strings = ["", "cpu", "seconds", "wall", "lock_time", "busy"].map(|text| message(6, text.as_bytes()));
    let sample = message(2, &[8, 1, 16, 3, 16, 1, 16, 0]);
    let (location, function) = (message(4, &[8, 1, 34, 2, 8, 1]), message(5, &[8, 1, 16, 5]));
    [types.concat(), sample, location, function, strings.concat()].concat()
}

#[test]
fn a_profile_is_shown_by_the_sample_type_that_fits_or_is_named() {
    let folder = Folder::new();
    folder.write("p.pb", three_clocks());
    for (keys, event, seconds) in [("cpu", "cpu", 3.0), ("cpu, sample-type: wall", "wall", 1.0)] {
        let request = folder.run(&script(keys, "cp p.pb $F"), &["--plugin", "json"]).exits(0).json();
        assert_eq!(shown(&request["profiles"][0], "busy"), seconds);
        assert_eq!(request["record"]["artifacts"][0]["sampling"]["event"], event);
    }
    let outcome = folder.run(&script("cpu, sample-type: wal", "cp p.pb $F"), &[]).exits(0);
    outcome.says("no sample type `wal`, only `cpu`, `wall`, `lock_time`");
    folder.run(&script("trace, sample-type: cpu", "true"), &[]).exits(2).says("`sample-type` is only for");
}
