//! The diagnostic `heap` with no source, held against Valgrind and against programs whose allocations are known.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::support::{Folder, Outcome, has_root, repo, values};

/// What the C library adds to a thread's table for the preloaded library's thread-local variables.
const BYTES_PER_THREAD: f64 = 16.0;

fn with_app() -> Folder {
    let folder = Folder::new();
    folder.compile("heap/app.c", "app", &["-g", "-O2", "-fomit-frame-pointer", "-fno-optimize-sibling-calls"]);
    folder
}

fn rustc(folder: &Folder, output: &str, flags: &str) {
    let source = repo("tests/fixtures/heap/app.rs");
    Outcome::of(&mut folder.shell(&format!("rustc -O {flags} -o {output} '{}'", source.display()))).exits(0);
}

fn scenario(command: &str) -> String {
    format!("workloads: {{w: {{command: \"{command}\"}}}}\ndiagnostics: {{mem: {{type: heap}}}}\nrun: {{warmup: 0}}")
}

/// What a plugin is given.
#[track_caller]
fn run(folder: &Folder, command: &str, rounds: u32) -> Value {
    folder.run(&scenario(command), &["--rounds", &rounds.to_string(), "--plugin", "json"]).exits(0).json()
}

#[track_caller]
fn totals(request: &Value) -> [f64; 2] {
    let sample = &request["record"]["samples"][0];
    ["mem.allocs", "mem.bytes"].map(|name| sample["metrics"][name].as_f64().unwrap_or_else(|| panic!("{sample}")))
}

fn valgrind(folder: &Folder, command: &str) -> [f64; 2] {
    let said = Outcome::of(&mut folder.shell(&format!("valgrind --undef-value-errors=no {command}"))).exits(0).stderr;
    let usage = said.split_once("total heap usage:").unwrap().1.replace(',', "");
    [0, 4].map(|at| usage.split_whitespace().nth(at).unwrap().parse().unwrap())
}

/// The bytes of the stacks that `is_it` accepts, each written as `outer;inner`.
fn bytes(request: &Value, is_it: impl Fn(&str) -> bool) -> f64 {
    let profile = &request["profiles"][0];
    let name = |at: &Value| profile["functions"][at.as_u64().unwrap() as usize]["name"].as_str().unwrap();
    let folded = |stack: &Value| Vec::from_iter(stack["frames"].as_array().unwrap().iter().map(name)).join(";");
    let stacks = profile["stacks"].as_array().unwrap().iter().filter(|stack| is_it(&folded(stack)));
    stacks.map(|stack| stack["value"].as_f64().unwrap()).sum()
}

#[track_caller]
fn assert_unseen(folder: &Folder, command: &str, reason: &str) {
    let request = run(folder, command, 1);
    let sample = &request["record"]["samples"][0];
    for name in ["mem", "mem.allocs", "mem.bytes"] {
        assert!(sample["metrics"][name].is_null(), "{command}: {sample}");
        assert!(sample["missing"][name].as_str().unwrap().contains(reason), "{command}: {sample}");
    }
    let mut warnings = request["record"]["warnings"].as_array().unwrap().iter();
    assert!(warnings.any(|it| it["kind"] == "missing-diagnostic" && it["advice"].is_string()), "{command}");
}

#[test]
fn totals_of_c_equal_valgrinds() {
    let folder = with_app();
    let [count, bytes] = valgrind(&folder, "./app kinds threads");
    assert!(count > 4010.0);
    assert_eq!(totals(&run(&folder, "./app kinds threads", 1)), [count, bytes + 4.0 * BYTES_PER_THREAD]);
}

#[test]
fn totals_of_cpp_equal_valgrinds_and_stacks_end_before_new() {
    let folder = Folder::new();
    let request = run(folder.compile("heap/app.cc", "app", &["-std=c++17"]), "./app", 1);
    assert_eq!(totals(&request), valgrind(&folder, "./app"));
    assert_eq!(bytes(&request, |stack| stack.ends_with(";main;large()")), f64::from(1 << 20));
}

#[test]
fn totals_of_rust_equal_valgrinds_and_its_own_allocator_is_noticed() {
    let folder = Folder::new();
    rustc(&folder, "app", "");
    let request = run(&folder, "./app", 1);
    assert_eq!(totals(&request), valgrind(&folder, "./app"));
    assert_eq!(bytes(&request, |stack| stack.contains(";app::main;app::large")), f64::from(1 << 20));
    rustc(&folder, "own", "--cfg own");
    Outcome::of(&mut folder.shell("strip app && strip own -o stripped")).exits(0);
    assert_eq!(totals(&run(&folder, "./app", 1)), totals(&request));
    for program in ["./own", "./stripped"] {
        assert_unseen(&folder, program, "`#[global_allocator]`");
    }
}

#[test]
fn every_process_counts_however_it_ends() {
    let folder = with_app();
    assert_eq!(totals(&run(&folder, "./app", 1)), [0.0; 2]);
    let request = run(&folder, "./app some fork crash spawn exec", 1);
    assert_eq!(totals(&request), [5000.0, 500_000.0]);
    let share = bytes(&request, |stack| stack.starts_with("_start;") && stack.ends_with(";main;some")) / 500_000.0;
    assert!((0.8..1.2).contains(&share), "{share}");
}

#[test]
fn a_million_allocations_are_sampled_without_bias() {
    let request = run(&with_app(), "./app mixed", 4);
    let expected = [("tiny", 4096.0 * 257.0 * 16.0), ("medium", 4096.0 * 4080.0), ("huge", f64::from(16 << 20))];
    assert_eq!(totals(&request), [4096.0 * 258.0 + 16.0, expected.iter().map(|(_, bytes)| bytes).sum()]);
    for (function, expected) in expected {
        // The standard deviation is under 2%.
        let share = bytes(&request, |stack| stack.ends_with(&format!(";main;mixed;{function}"))) / expected;
        assert!((0.9..1.1).contains(&share), "{function}: {share}");
    }
    assert_eq!(bytes(&request, |stack| !stack.starts_with("_start;")), 0.0);
    assert!(request["profiles"][0]["sampling"]["samples"].as_u64().unwrap() < 4 * 10_000);
}

#[test]
fn stacks_are_whole_in_threads_and_in_a_library_that_is_loaded_late() {
    let folder = with_app();
    let request = run(folder.compile("heap/app.c", "library.so", &["-shared", "-fPIC"]), "./app some load threads", 2);
    let share = bytes(&request, |stack| stack.ends_with(";some")) / 600_000.0;
    assert!((0.8..1.2).contains(&share), "{share}");
    assert_eq!(bytes(&request, |stack| stack.contains("[truncated]") || stack.contains("[unknown]")), 0.0);
}

#[test]
fn an_allocator_that_cannot_be_seen_is_missing_and_not_zero() {
    let folder = with_app();
    folder.compile("heap/app.c", "static", &["-static"]);
    folder.compile("heap/app.c", "shared", &["-ljemalloc"]);
    folder.compile("heap/app.c", "linked", &["-s", "-l:libjemalloc_pic.a", "-lm", "-lstdc++"]);
    folder.compile("heap/app.c", "checked", &["-fsanitize=address"]);
    std::fs::copy(folder.path("app"), folder.path("setuid")).unwrap();
    std::fs::set_permissions(folder.path("setuid"), PermissionsExt::from_mode(0o4700)).unwrap();
    for (command, reason) in [
        ("./static some", "`static` is linked statically"),
        ("sh -c './app some; ./static some; ./app some'", "`static` is linked statically"),
        ("./app launch ./static launch ./app", "`static` is linked statically"),
        ("./shared some", "libjemalloc.so.2` replaces"),
        ("./app launch ./linked some", "`linked` allocates with jemalloc"),
        ("./checked", "AddressSanitizer"),
        ("./setuid some", "setuid"),
        ("gofmt", "is a Go program"),
        ("node --version", "is Node"),
        ("java -version", "is a JVM"),
        ("env -i ./app some", "`./app` did not load"),
        ("./app spawn-bare", "`./app` did not load"),
        ("./app system-bare", "`/bin/sh` did not load"),
    ] {
        assert_unseen(&folder, command, reason);
    }
    let required = scenario("./static").replace("type: heap", "type: heap, required: true");
    folder.run(&required, &[]).exits(3).says("is required, but `static` is linked statically");
}

#[test]
fn pythons_objects_are_counted_only_if_it_takes_them_from_malloc() {
    let folder = Folder::new();
    let python = Outcome::of(&mut folder.shell("python3 -c 'import sys; print(sys.executable)'")).exits(0).stdout;
    let command = format!("{} -S -c 'list(map(str, range(100000)))'", python.trim());
    assert_unseen(&folder, &command, "is Python");
    let scenario = scenario(&command).replace("command:", "env: {PYTHONMALLOC: malloc}, command:");
    assert!(totals(&folder.run(&scenario, &["--rounds", "1", "--plugin", "json"]).exits(0).json())[0] > 100_000.0);
    let isolated =
        folder.run(&scenario.replace(" -S ", " -IS "), &["--rounds", "1", "--plugin", "json"]).exits(0).json();
    assert!(
        isolated["record"]["samples"][0]["missing"]["mem.allocs"].as_str().unwrap().contains("under `-E` and `-I`")
    );
}

#[test]
fn a_check_gates_the_count_with_no_privileges() {
    let folder = with_app();
    let scenario = "workloads: {w: {command: './app some {{ more }}'}}
variants: {old: {params: {more: ''}}, new: {params: {more: some}}}
diagnostics: {mem: {type: heap}}
checks: [{metric: mem.allocs, max-regression: 1%}]
run: {rounds: 8, warmup: 0}";
    folder
        .unprivileged(&folder.run_command(scenario, &[]))
        .exits(1)
        .prints("fail: mem.allocs")
        .prints("allocations in w");
    assert_eq!(values(&folder.record(), "new", "mem.allocs"), [2000.0; 8]);
}

#[test]
fn another_user_is_counted_and_their_preload_is_kept() {
    if !has_root() {
        return;
    }
    let folder = with_app();
    folder.give_away().compile("heap/app.c", "library.so", &["-shared", "-fPIC"]);
    let scenario = scenario("grep -q library.so /proc/self/maps")
        .replace("command:", "user: nobody, env: {LD_PRELOAD: ./library.so}, command:");
    let request = folder.run(&scenario, &["--rounds", "1", "--plugin", "json"]).exits(0).json();
    assert!(totals(&request)[0] > 0.0 && bytes(&request, |_| true) > 0.0);
}
