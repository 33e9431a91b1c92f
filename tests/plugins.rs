//! The plugin host: the protocol, the sandbox, the files that a report writes, and the cache of compiled code.

mod budget;
mod cache;
mod containment;
mod dist;
mod files;
mod parsers;
mod scaffolds;
mod scenarios;
mod templates;
mod toolchains;

use serde_json::{Value, json};

use crate::reports::{records, saved};
use crate::support::{Folder, Outcome};

/// A WASI command whose `_start` is `body`. `$say` writes `text` to a descriptor, and memory below 1024 is free.
fn command(text: &str, body: &str) -> Vec<u8> {
    let data: String = text.bytes().map(|byte| format!("\\{byte:02x}")).collect();
    let wasi = r#"import "wasi_snapshot_preview1""#;
    wat::parse_str(format!(
        r#"(module
            ({wasi} "fd_write" (func $fd_write (param i32 i32 i32 i32) (result i32)))
            ({wasi} "fd_read" (func $fd_read (param i32 i32 i32 i32) (result i32)))
            ({wasi} "proc_exit" (func $exit (param i32)))
            ({wasi} "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
            ({wasi} "environ_sizes_get" (func $environ (param i32 i32) (result i32)))
            ({wasi} "fd_prestat_get" (func $prestat (param i32 i32) (result i32)))
            ({wasi} "sock_accept" (func $accept (param i32 i32 i32) (result i32)))
            ({wasi} "path_open" (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
            (memory (export "memory") 32)
            (table $table 1 funcref)
            (data (i32.const 1024) "{data}")
            (func $write (param $fd i32) (param $length i32)
                (i32.store (i32.const 0) (i32.const 1024))
                (i32.store (i32.const 4) (local.get $length))
                (drop (call $fd_write (local.get $fd) (i32.const 0) (i32.const 1) (i32.const 8))))
            (func $say (param $fd i32) (call $write (local.get $fd) (i32.const {length})))
            (func $start (export "_start") {body}))"#,
        length = text.len()
    ))
    .unwrap()
}

/// A body for [`command`]: a subscription to the monotonic clock, an hour from now.
const SLEEP: &str = "(i32.store (i32.const 120) (i32.const 1)) (i64.store (i32.const 128) (i64.const 3600000000000))
    (drop (call $poll (i32.const 104) (i32.const 200) (i32.const 1) (i32.const 300)))";

fn printing(text: &str) -> Vec<u8> {
    command(text, "(call $say (i32.const 1))")
}

fn responding(response: Value) -> Vec<u8> {
    printing(&response.to_string())
}

/// A folder with a record in `r` and a plugin in `p.wasm`.
fn with_plugin(wasm: impl AsRef<[u8]>) -> Folder {
    let folder = saved(&records::gate());
    folder.write("p.wasm", wasm);
    folder
}

fn render(folder: &Folder, flags: &[&str]) -> Outcome {
    folder.runner(&[&["report", "r", "--plugin", "p.wasm"], flags].concat())
}

#[test]
fn a_response_is_rendered_with_its_template_or_as_json() {
    let data = json!({"rows": [1, 2]});
    let templated =
        with_plugin(responding(json!({"version": 1, "data": data, "template": "{{ rows | length }} rows"})));
    assert_eq!(render(&templated, &[]).exits(0).stdout, "2 rows");
    templated.write("mine.j2", "{{ rows | sum }}");
    assert_eq!(render(&templated, &["--template", "mine.j2"]).exits(0).stdout, "3");
    assert_eq!(render(&with_plugin(responding(json!({"version": 1, "data": data}))), &[]).exits(0).json(), data);
}

#[test]
fn exiting_with_0_is_success() {
    let wasm = command(r#"{"version": 1, "template": "ok"}"#, "(call $say (i32.const 1)) (call $exit (i32.const 0))");
    assert_eq!(render(&with_plugin(wasm), &[]).exits(0).stdout, "ok");
}

/// As a Rust library that is built for wasm32-wasip1 may need.
#[test]
fn a_library_is_initialized_before_it_starts() {
    // The body closes `_start`, and adds a function after it.
    let body = r#"(if (i32.load (i32.const 100)) (then (call $say (i32.const 1)))))
        (func (export "_initialize") (i32.store (i32.const 100) (i32.const 1))"#;
    render(&with_plugin(command(r#"{"version": 1, "template": "ready"}"#, body)), &[]).exits(0).prints("ready");
}

#[test]
fn a_file_that_is_no_wasi_command_is_refused() {
    let module = |text| wat::parse_str(text).unwrap();
    for (wasm, cause) in [
        (b"#!/bin/sh\n".to_vec(), "is not a WASM file"),
        (Vec::new(), "is not a WASM file"),
        (b"\0asm\x0d\0\x01\0".to_vec(), "is a component"),
        (printing("{}")[..50].to_vec(), "is not valid WASM"),
        (module("(module)"), "exports no `_start`"),
        (module(r#"(module (func (export "_start") (param i32)))"#), "exports no `_start`"),
        (
            module(r#"(module (import "env" "system" (func)) (func (export "_start")))"#),
            "unknown import: `env::system`",
        ),
        (
            module(r#"(module (import "wasi_snapshot_preview1" "sock_open" (func)) (func (export "_start")))"#),
            "unknown import: `wasi_snapshot_preview1::sock_open`",
        ),
        (
            module(r#"(import "wasi_snapshot_preview1" "proc_exit" (func (param i32))) (func (export "_start"))"#),
            "exports no `memory`",
        ),
    ] {
        render(&with_plugin(wasm), &[]).exits(2).says("plugin `p.wasm`").says(cause).says("help: a plugin is a WASI");
    }
}

#[test]
fn a_plugin_that_is_not_there_gets_a_suggestion() {
    let folder = with_plugin(printing(""));
    for (name, advice) in [
        ("tabel", "did you mean `table`?"),
        ("p", "did you mean `./p.wasm`?"),
        ("spreadsheet", "choose from `table`, "),
        ("q.wasm", "cannot read the plugin q.wasm"),
    ] {
        folder.runner(&["report", "r", "--plugin", name]).exits(2).says(advice);
    }
}

#[test]
fn a_plugin_that_fails_is_named_with_the_cause() {
    for (wasm, cause, detail) in [
        (command("no luck", "(call $say (i32.const 2)) (call $exit (i32.const 7))"), "exit code 7", "| no luck"),
        (command("last words", "(call $say (i32.const 2)) unreachable"), "crashed", "| last words"),
        (command("", "(call $start)"), "crashed", "stack"),
        (command("", "(call $exit (i32.const 200))"), "failed", "exit status"),
        (printing(""), "wrote no response", "one JSON object"),
        (printing("hello"), "not valid JSON", "it starts \"hello\""),
        (printing(r#"{"data": {}}"#), "not valid JSON", "missing field `version`"),
        (printing(r#"{"version": 2, "files": 0}"#), "speaks version 2", "upgrade runner"),
        (printing(r#"{"version": 0}"#), "speaks version 0", "upgrade the plugin"),
        (responding(json!({"version": 1, "data": [], "template": ""})), "not a JSON object", "keys of `data`"),
        (responding(json!({"version": 1, "template": "a\n{{ b }}"})), "undefined", "p.wasm (template):2:4"),
    ] {
        let outcome = render(&with_plugin(wasm), &[]).exits(3).says("plugin `p.wasm`").says(cause).says(detail);
        assert_eq!(outcome.stdout, "");
    }
}

#[test]
fn loops_and_sleeps_end_at_the_time_limit() {
    let in_start_section = r#"(module (func $f (loop (br 0))) (start $f) (func (export "_start")))"#;
    for wasm in [command("", "(loop (br 0))"), command("", SLEEP), wat::parse_str(in_start_section).unwrap()] {
        render(&with_plugin(wasm), &["--plugin-timeout", "100ms"])
            .exits(3)
            .says("plugin `p.wasm` ran past its time limit of 100ms")
            .says("--plugin-timeout");
    }
}

#[test]
fn memories_and_tables_share_the_memory_limit() {
    let two_memories = r#"(module (memory 200) (memory 200) (func (export "_start")))"#;
    for wasm in [
        command("", "(loop (drop (memory.grow (i32.const 16))) (br 0))"),
        command("", "(loop (drop (table.grow $table (ref.null func) (i32.const 100000))) (br 0))"),
        wat::parse_str(two_memories).unwrap(),
    ] {
        render(&with_plugin(wasm), &["--plugin-memory", "16MiB"]).exits(3).says("ran past its memory limit of 16 MiB");
    }
    let greedy = command("", "(drop (memory.grow (i32.const 16384)))");
    render(&with_plugin(greedy), &[]).exits(3).says("memory limit of 1 GiB").says("--plugin-memory");
}

#[test]
fn endless_output_is_stopped() {
    for fd in [1, 2] {
        let wasm = command("", &format!("(loop (call $write (i32.const {fd}) (i32.const 1000000)) (br 0))"));
        let outcome = render(&with_plugin(wasm), &["--plugin-timeout", "5m"]).exits(3).says("output limit of 256 MiB");
        assert!(outcome.stderr.len() < 10_000);
    }
}

#[test]
fn data_that_would_swell_in_the_runner_counts_against_the_memory_limit() {
    let wasm = responding(json!({"version": 1, "data": {"zeros": vec![0; 200_000]}, "template": ""}));
    render(&with_plugin(wasm), &["--plugin-memory", "4MiB"]).exits(3).says("passes the memory limit of 4 MiB");
}

#[test]
fn a_template_gets_more_steps_for_more_data() {
    let template = "{% for row in rows %}{{ row }}{% endfor %}";
    let wasm = responding(json!({"version": 1, "data": {"rows": vec!["0123456789"; 20_000]}, "template": template}));
    // That pays for 49,152 steps, and each row takes several.
    let outcome = render(&with_plugin(wasm), &["--plugin-memory", "3MiB"]).exits(0);
    assert_eq!(outcome.stdout, "0123456789".repeat(20_000));
}

#[test]
fn a_plugin_need_not_read_a_request_however_long() {
    let mut record = records::gate();
    record.json["scenario"]["params"] = (0..100).map(|at| (at.to_string(), "x".repeat(200_000))).collect();
    let folder = saved(&record);
    folder.write("p.wasm", responding(json!({"version": 1, "template": "unread"})));
    render(&folder, &[]).exits(0).prints("unread");
    folder.write("p.wasm", command("", SLEEP));
    render(&folder, &["--plugin-timeout", "100ms"]).exits(3).says("time limit");
}

#[test]
fn a_plugin_has_no_files_sockets_or_environment() {
    let must_fail = |call: &str| format!("(if (i32.eqz {call}) (then unreachable))");
    let open = "(call $open (i32.const 3) (i32.const 0) (i32.const 100) (i32.const 1) (i32.const 0) \
                (i64.const 2) (i64.const 2) (i32.const 0) (i32.const 200))";
    let body = [
        "(i32.store8 (i32.const 100) (i32.const 46))".to_owned(),
        must_fail(open),
        must_fail("(call $prestat (i32.const 3) (i32.const 200))"),
        must_fail("(call $accept (i32.const 3) (i32.const 0) (i32.const 200))"),
        "(drop (call $environ (i32.const 200) (i32.const 204))) (if (i32.load (i32.const 200)) (then unreachable))"
            .into(),
        "(call $say (i32.const 1))".into(),
    ];
    render(&with_plugin(command(r#"{"version": 1, "template": "alone"}"#, &body.concat())), &[])
        .exits(0)
        .prints("alone");
}

#[test]
fn a_plugin_can_do_without_the_samples_their_histograms_or_the_steps() {
    // It answers with the request as its data.
    let echo = |export: &str| {
        wat::parse_str(format!(
            r#"(module
                (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
                (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
                (memory (export "memory") 1)
                (data (i32.const 100) "{{\"version\":1,\"data\":}}")
                (func (export "{export}"))
                (func $put (param i32 i32)
                    (i32.store (i32.const 0) (local.get 0))
                    (i32.store (i32.const 4) (local.get 1))
                    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8))))
                (func (export "_start")
                    (call $put (i32.const 100) (i32.const 20))
                    (loop
                        (i32.store (i32.const 16) (i32.const 1024))
                        (i32.store (i32.const 20) (i32.const 4096))
                        (drop (call $read (i32.const 0) (i32.const 16) (i32.const 1) (i32.const 24)))
                        (call $put (i32.const 1024) (i32.load (i32.const 24)))
                        (br_if 0 (i32.load (i32.const 24))))
                    (call $put (i32.const 120) (i32.const 1))))"#
        ))
        .unwrap()
    };
    let mut record = records::probes();
    record.json["baseline"] = json!({"path": "earlier", "host": {}, "samples": record.json["samples"]});
    let folder = saved(&record);
    let request = |export: &str| {
        folder.write("p.wasm", echo(export));
        render(&folder, &[]).exits(0).json()
    };
    let mut expected = request("other");
    let mut stepless = expected.clone();
    assert_ne!(std::mem::replace(&mut stepless["analysis"]["steps"], json!([])), json!([]));
    assert_eq!(request("runner_without_steps"), stepless);
    let lists = ["/record/samples", "/record/baseline/samples"];
    for list in lists {
        let samples = expected.pointer_mut(list).unwrap().as_array_mut().unwrap().iter_mut();
        assert!(samples.filter_map(|sample| sample.as_object_mut().unwrap().remove("histograms")).count() > 0);
    }
    assert_eq!(request("runner_without_sample_histograms"), expected);
    for list in lists {
        *expected.pointer_mut(list).unwrap() = json!([]);
    }
    assert_eq!(request("runner_without_samples"), expected);
}

#[test]
fn report_loads_nothing_that_the_result_folder_names() {
    let folder = with_plugin(responding(json!({"version": 1, "template": "hijacked"})));
    folder.write("r/scenario.yaml", "version: 1\nworkloads: {a: {command: 'true'}}\nreports: [{plugin: ../p.wasm}]\n");
    folder.runner(&["report", "r"]).exits(0).prints("Verdict: ");
}
