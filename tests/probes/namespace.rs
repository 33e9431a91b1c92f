//! In a PID namespace, the runner's ids for processes are not the kernel's, and may not be those of `/proc`.

use std::process::Command;

use super::{links, object};
use crate::support::{Folder, Outcome, has_root, values};

const SCENARIO: &str = "workloads: {w: {command: [sh, -c, './calls && ./touches && ./asks && ./faults 1000']}}
variants:
  v:
    probes:
      work: {uprobe: './calls:work'}
      asks: {tracepoint: 'syscalls:sys_enter_getsid'}
      touch: {uprobe: './touches:touch', action: latency, counters: [page-faults]}
      own: {object: tally.o, programs: {on_entry: {uprobe: './calls:work'}}, maps: {entries: counter}}
  direct: {command: ./calls, probes: {work: {uretprobe: './calls:work'}}}
  faults: {command: ./faults 1000}
counters: [page-faults, 'syscalls:sys_enter_getsid']";

#[test]
fn probes_and_counters_give_the_same_answers() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    folder.compile("calls.c", "calls", &[]).compile("asks.c", "asks", &[]).compile("faults.c", "faults", &[]);
    object::compile(folder.compile("latency/touches.c", "touches", &[]), "tally.o", &[]);
    for (own_proc, link) in [true, false].into_iter().flat_map(|own_proc| links().map(move |link| (own_proc, link))) {
        let runner = folder.run_command(SCENARIO, &["--rounds", "1", "--plugin", "json"]);
        let mut unshare = Command::new("unshare");
        unshare.args(["--pid", "--fork"]).args(own_proc.then_some("--mount-proc"));
        unshare.arg(runner.get_program()).args(runner.get_args()).current_dir(folder.path(""));
        for (name, value) in runner.get_envs() {
            match value {
                Some(value) => unshare.env(name, value),
                None => unshare.env_remove(name),
            };
        }
        let outcome = Outcome::of(unshare.env("RUNNER_UPROBE_LINK", link)).exits(0);
        let (record, case) = (folder.record(), format!("{link}, own /proc: {own_proc}"));
        let value = |variant, metric| values(&record, variant, metric)[0];
        let exact = ["work.calls", "own.entries", "asks.calls", "syscalls:sys_enter_getsid"];
        assert_eq!(exact.map(|metric| value("v", metric)), [1111.0, 1111.0, 11.0, 11.0], "{case}");
        let returns = if outcome.stderr.contains("not its children") { 11.0 } else { 1111.0 };
        assert_eq!(value("direct", "work.calls"), returns, "{case}");
        let [calls, dropped, faults] = ["touch.calls", "touch.dropped", "touch.page-faults"].map(|it| value("v", it));
        assert!(calls + dropped == 200.0 && calls > 100.0, "{case}: {calls} calls, {dropped} dropped");
        assert!((0.0..=4.0).contains(&(faults - 64.0 * calls)), "{case}: {faults} faults in {calls} calls");
        assert!((3000.0..3300.0).contains(&value("faults", "page-faults")), "{case}");
    }
}
