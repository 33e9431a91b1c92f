//! However a run ends, nothing of its BPF stays in the kernel.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use libbpf_rs::libbpf_sys as sys;
use rustix::process::Signal;

use super::object;
use crate::support::{Background, Folder, eventually, has_root};

/// Other programs on the host have BPF too, so each execution notes the ids behind the runner's own descriptors.
const SCENARIO: &str = r#"params: {last: , limit: 600s}
workloads:
  w:
    shell: true
    command: |
      ./weighs
      until [ -s runner.pid ]; do sleep 0.01; done
      cat /proc/$(cat runner.pid)/fdinfo/* >> descriptors
      touch seen
      {{ last | safe }}
variants:
  v:
    probes:
      count: {uprobe: "./weighs:main"}
      time: {uprobe: "./weighs:weigh", action: latency, counters: [page-faults]}
      kernel: {tracepoint: "syscalls:sys_enter_getsid"}
      own: {object: tally.o, programs: {on_weigh: {}, on_ask: {}, on_fork: {}}, maps: {logs: histogram}}
run: {rounds: 2, warmup: 0, timeout: "{{ limit }}"}"#;

const KINDS: [&str; 3] = ["prog_id", "map_id", "link_id"];

/// It takes no descriptor, which would itself keep the thing loaded.
fn is_loaded(kind: &str, id: u32) -> bool {
    let next_after = match kind {
        "prog_id" => sys::bpf_prog_get_next_id,
        "map_id" => sys::bpf_map_get_next_id,
        _ => sys::bpf_link_get_next_id,
    };
    let mut next = 0;
    // SAFETY: the call writes one number, which outlives it.
    unsafe { next_after(id - 1, &raw mut next) == 0 && next == id }
}

#[test]
fn no_program_map_or_link_outlasts_a_run() {
    if !has_root() {
        return;
    }
    // The workload must get to its end before a timeout, so that is no shorter than a whole run took to get there.
    let mut enough = Duration::from_secs(3);
    for (last, times_out, signal, code) in [
        ("exit 0", false, None, Some(0)),
        ("exit 7", false, None, Some(3)),
        ("sleep 600", true, None, Some(3)),
        ("sleep 600", false, Some(Signal::INT), Some(130)),
        ("sleep 600", false, Some(Signal::KILL), None),
    ] {
        let folder = Folder::new();
        object::compile(folder.compile("object/weighs.c", "weighs", &[]), "tally.o", &[]);
        let limit = if times_out { enough.as_millis() } else { 600_000 };
        let (last, limit) = (format!("last={last}"), format!("limit={limit}ms"));
        let start = Instant::now();
        let mut runner = Background::start(&mut folder.run_command(SCENARIO, &["--set", &last, "--set", &limit]));
        folder.write("runner.pid", runner.0.id().to_string());
        eventually("the workload has run", || folder.path("seen").exists());
        enough = enough.max(start.elapsed());
        let ids = || -> BTreeSet<(&str, u32)> {
            let id = |line: &str| {
                let (key, value) = line.split_once(':')?;
                Some((KINDS.into_iter().find(|kind| *kind == key)?, value.trim().parse().ok()?))
            };
            folder.read("descriptors").lines().filter_map(id).collect()
        };
        if let Some(signal) = signal {
            for kind in KINDS {
                let loaded = ids().into_iter().filter(|it| it.0 == kind && is_loaded(kind, it.1)).count();
                assert!(loaded >= 6, "only {loaded} of the kind {kind} show while the probes are attached");
            }
            runner.signal(signal);
        }
        assert_eq!(runner.0.wait().unwrap().code(), code, "{last}, {signal:?}");
        let ids = ids();
        assert!(ids.len() >= 18, "{ids:?}");
        // The kernel frees them after a grace period.
        for (kind, id) in ids {
            eventually(&format!("{kind} {id} is gone after {last}, {signal:?}"), || !is_loaded(kind, id));
        }
    }
}
