//! The built-in workloads that verify their own work.

use crate::support::{Folder, Outcome, has_root, values};

const ONCE: &[&str] = &["--rounds", "1"];

#[test]
fn every_way_to_fill_a_map_passes_its_verification() {
    if !has_root() {
        return;
    }
    // The rows fill no whole page, and the last batch is short.
    let scenario = "workloads: {w: {builtin: bpf-map-fill, with: {entries: 1001}}}
variants:
  each: {with: {method: each}}
  whole: {}
  parts: {with: {batch: 300, mmapable: true}}
  larger: {with: {batch: 5000}}
  mmap: {with: {method: mmap}}";
    let folder = Folder::new();
    folder.run(scenario, ONCE).exits(0);
    let record = folder.record();
    for variant in ["each", "whole", "parts", "larger", "mmap"] {
        let (fill, process) = (values(&record, variant, "sec/op")[0], values(&record, variant, "wall-time")[0]);
        assert!(0.0 < fill && fill < process, "{variant}: {fill} of {process}");
    }
}

#[test]
fn a_builtin_that_needs_root_says_so_before_anything_runs() {
    let setting =
        |name| std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap().trim().parse::<i32>().unwrap();
    let hides_addresses = setting("kptr_restrict") > 0 || setting("perf_event_paranoid") > 1;
    for (builtin, is_refused) in
        [("bpf-map-fill", setting("unprivileged_bpf_disabled") > 0), ("kallsyms", hides_addresses)]
    {
        let folder = Folder::new();
        let scenario = format!("workloads: {{first: {{command: touch ran}}, second: {{builtin: {builtin}}}}}");
        folder.unprivileged(&folder.run_command(&scenario, &["--needs-root"])).prints(if is_refused {
            "yes"
        } else {
            "no"
        });
        let outcome = folder.unprivileged(&folder.run_command(&scenario, ONCE));
        assert_eq!(folder.path("ran").exists(), !is_refused);
        if is_refused {
            outcome.exits(3).says(builtin).says("run `sudo ");
        }
    }
}

#[test]
fn kallsyms_tells_parsing_from_reading() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    folder.run("workloads: {w: {builtin: kallsyms}}", ONCE).exits(0);
    let record = folder.record();
    let (parsing, whole) = (values(&record, "default", "parse-sec/op")[0], values(&record, "default", "sec/op")[0]);
    assert!(0.0 < parsing && parsing < whole);
    assert_eq!(record["metrics"]["parse-sec/op"]["unit"], "s");
}

#[test]
fn symbolize_counts_what_one_lookup_allocates() {
    let folder = Folder::new();
    folder.compile("library.c", "library.so", &["-shared", "-fPIC", "-nostdlib"]);
    let scenario = "workloads: {w: {builtin: symbolize, with: {binary: library.so, lookups: 600}}}
variants: {open: {}, reuse: {with: {reuse: true}}}";
    folder.run(scenario, ONCE).exits(0);
    let record = folder.record();
    // Without DWARF an answer takes only its name from the heap.
    assert_eq!(values(&record, "reuse", "allocs/op"), [1.0]);
    assert!((4.0..20.0).contains(&values(&record, "reuse", "B/op")[0]));
    assert!(values(&record, "open", "allocs/op")[0] > 5.0);
}

#[test]
fn symbolize_fails_with_the_reason_when_it_has_nothing_to_look_up() {
    let folder = Folder::new();
    folder.compile("faults.c", "stripped", &["-s"]);
    for (binary, message) in
        [("absent", "cannot read absent"), ("s.yaml", "not a 64-bit ELF"), ("stripped", "names no function")]
    {
        let scenario = format!("workloads: {{w: {{builtin: symbolize, with: {{binary: {binary}}}}}}}");
        let outcome = folder.run(&scenario, ONCE).exits(3).says("the built-in workload failed").says(message);
        assert!(!outcome.stderr.contains("exit-codes"));
    }
}

#[test]
fn wrong_settings_are_placed_in_the_file() {
    let folder = Folder::new();
    for (workload, message) in [
        ("builtin: symbolize", "add `with: {binary: ./app}`"),
        ("builtin: symbolize, with: {bianry: x}", "did you mean `binary`?"),
        ("builtin: symbolize, with: {binary: x, lookups: 0}", "not a whole number from 1"),
        ("builtin: kallsyms, with: {calls: 1}", "it takes no `with`"),
        ("builtin: bpf-map-fill, with: {method: mmap, mmapable: false}", "needs a map that is mmapable"),
        ("builtin: bpf-map-fill, with: {method: nmap}", "did you mean `mmap`?"),
        ("builtin: bpf-map-fill, with: {entries: 4294967296}", "not a whole number from 1"),
        ("builtin: bpf-map-fill, with: {batch: 0}", "not a whole number from 1"),
    ] {
        folder.write("s.yaml", format!("version: 1\nworkloads: {{w: {{{workload}}}}}\n"));
        Outcome::of(&mut folder.command(&["validate", "s.yaml"])).exits(2).says(message).says("s.yaml:2:");
    }
}
