//! Probes on the kernel's own places.

use std::process::Command;

use serde_json::json;

use super::{has_kprobes, hits};
use crate::support::{Background, Folder, has_root, values};

/// The kernel's function behind the call that `asks.c` makes.
pub const GETSID: &str = if cfg!(target_arch = "x86_64") { "__x64_sys_getsid" } else { "__arm64_sys_getsid" };

fn with_asks() -> Folder {
    let folder = Folder::new();
    folder.compile("asks.c", "asks", &["-g"]);
    folder
}

#[test]
fn a_tracepoint_counts_the_workloads_tree_and_no_bystander() {
    if !has_root() {
        return;
    }
    let folder = with_asks();
    let _bystander = Background::start(Command::new(folder.path("asks")).arg("always"));
    let scenario = "workloads: {w: {command: ./asks}}
variants:
  v:
    probes:
      asks: {tracepoint: 'syscalls:sys_enter_getsid'}
      forks: {tracepoint: 'sched:sched_process_fork', action: empty}
      answers: {tracepoint: 'syscalls:sys_exit_getsid', action: printk}
counters: ['syscalls:sys_enter_getsid']";
    folder.run(scenario, &["--rounds", "3"]).exits(0);
    let record = folder.record();
    assert_eq!(hits(&record, "v"), vec![json!({"asks": 11, "forks": 1, "answers": 11}); 3]);
    assert_eq!(values(&record, "v", "asks.calls"), [11.0; 3]);
    assert_eq!(values(&record, "v", "syscalls:sys_enter_getsid"), [11.0; 3], "the probe hides nothing from a counter");
}

#[test]
fn a_wrong_place_in_the_kernel_is_an_error() {
    if !has_root() {
        return;
    }
    for (probe, expected) in [
        ("tracepoint: 'sched:sched_swich'", "did you mean `sched:sched_switch`?"),
        ("tracepoint: sched_switch", "write `SYSTEM:NAME`"),
        ("kprobe: vfs_read, action: latency", "use `count`"),
        ("kprobe: vfs_read, tracepoint: 'a:b'", "exactly one place"),
    ] {
        let scenario = format!("workloads: {{w: {{command: 'true'}}}}\nprobes: {{p: {{{probe}}}}}");
        Folder::new().run(&scenario, &[]).exits(2).says(expected);
    }
}

#[test]
fn a_kprobe_counts_or_is_missing_with_the_reason() {
    if !has_root() {
        return;
    }
    let folder = with_asks();
    let _bystander = Background::start(Command::new(folder.path("asks")).arg("always"));
    let scenario = |keys| {
        let probes = format!("in: {{kprobe: {GETSID}, {keys}}}, out: {{kretprobe: {GETSID}}}");
        format!("workloads: {{w: {{command: ./asks}}}}\nprobes: {{{probes}, main: {{uprobe: './asks:main'}}}}")
    };
    let outcome = folder.run(&scenario(""), &["--rounds", "2"]).exits(0);
    let record = folder.record();
    assert_eq!(values(&record, "default", "main.calls"), [1.0; 2]);
    if has_kprobes() {
        assert_eq!(["in.calls", "out.calls"].map(|metric| values(&record, "default", metric)), [[11.0; 2]; 2]);
        assert!(!outcome.stderr.contains("the probe"), "{}", outcome.stderr);
        folder.run(&scenario("action: printk"), &["--rounds", "1"]).exits(0);
        assert_eq!(hits(&folder.record(), "default"), [json!({"in": 11, "out": 11, "main": 1})]);
        let misspelt = "workloads: {w: {command: touch ran}}\nprobes: {p: {kprobe: vfs_raed}}";
        folder.run(misspelt, &[]).exits(2).says("did you mean `vfs_read`?").says("--> s.yaml:3:");
        assert!(!folder.path("ran").exists());
        return;
    }
    let why = "this kernel has no kprobes";
    assert_eq!(record["samples"][0]["missing"], json!({"in.calls": why, "out.calls": why}));
    outcome.says("the probe `in` is missing");
    folder.run(&scenario("required: true"), &[]).exits(3).says(why);
}

#[test]
fn the_returns_that_a_kretprobe_has_no_room_for_are_warned_of() {
    if !has_root() {
        return;
    }
    // The kernel makes room for ten calls, or two for each CPU that it could have.
    let children = 2 * libbpf_rs::num_possible_cpus().unwrap() + 30;
    let folder = Folder::new();
    folder.compile("crowd.c", "crowd", &[]);
    let function = GETSID.replace("getsid", "flock");
    let scenario = format!(
        "workloads: {{w: {{command: ./crowd {children}}}}}
probes: {{in: {{kprobe: {function}}}, out: {{kretprobe: {function}}}}}"
    );
    let outcome = folder.run(&scenario, &["--rounds", "1"]).exits(0);
    let record = folder.record();
    if !has_kprobes() {
        return assert_eq!(record["samples"][0]["missing"]["out.calls"], "this kernel has no kprobes");
    }
    let [entries, returns] = ["in.calls", "out.calls"].map(|metric| values(&record, "default", metric)[0]);
    assert!(entries == children as f64 + 1.0 && 0.0 < returns && returns < entries, "{returns} of {entries}");
    outcome.says(&format!("`out` saw no return from {} of the calls", entries - returns)).says("`kprobe` counts");
}
