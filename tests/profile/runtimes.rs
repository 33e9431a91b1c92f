//! The names and stacks of Python, Node and the JVM, with no flags from the user.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Stacks;
use crate::support::{Background, Folder, Outcome, eventually, has_root, installed, repo, skip};

/// With a second execution, since the only one of a case is asked for names even if it is timed.
const TOGETHER: &str = "observe: together, settle: 1";

fn with_fixture(name: &str) -> Folder {
    let folder = Folder::new();
    folder.write(name, std::fs::read(repo("tests/fixtures/runtimes").join(name)).unwrap());
    folder
}

/// One round. `workload` and `run` are keys of those sections.
fn run(folder: &Folder, workload: &str, run: &str) -> Outcome {
    let diagnostics = "diagnostics: {hot: {type: cpu, stack-size: 32KiB}}";
    let scenario = format!("workloads: {{w: {{{workload}}}}}\nrun: {{rounds: 1, warmup: 0, {run}}}\n{diagnostics}");
    folder.run(&scenario, &["--plugin", "json"])
}

fn python(version: &str) -> Option<String> {
    let path = installed("python", version);
    (path.exists() || skip(&format!("Python {version} is not installed"))).then(|| path.display().to_string())
}

/// Removes the perf maps of the processes that the file `pids` lists, and tells how many there were.
fn take_maps(folder: &Folder) -> usize {
    let pids = folder.read("pids");
    assert!(!pids.is_empty());
    pids.lines().filter(|pid| std::fs::remove_file(format!("/tmp/perf-{pid}.map")).is_ok()).count()
}

fn logs(folder: &Path) -> usize {
    folder.read_dir().unwrap().filter(|it| it.as_ref().unwrap().path().extension() == Some("log".as_ref())).count()
}

fn function(profile: &Value, name: &str) -> Value {
    profile["functions"].as_array().unwrap().iter().find(|it| it["name"] == name).cloned().unwrap_or_default()
}

/// Asserts that nearly all stacks that match `part` match `whole`, and that they are a fair share of all.
#[track_caller]
fn assert_whole(stacks: &Stacks, part: &str, whole: &str) {
    let is_whole = stacks.value(whole) > 0.9 * stacks.value(part);
    assert!(is_whole && stacks.share(whole) > 0.05, "{part} is not under {whole}: {stacks:#?}");
}

#[test]
fn python_has_whole_stacks_from_a_shebang_and_in_a_forked_child() {
    for (version, mode) in [("3.12", "plain"), ("3.12", "fork"), ("3.14", "fork")] {
        let (Some(python), folder) = (python(version), with_fixture("split.py")) else { return };
        folder.write("start", format!("#!/bin/sh\n{python} -S split.py {mode}\n"));
        Outcome::of(&mut folder.shell("chmod +x start")).exits(0);
        let outcome = run(&folder, "command: ./start", "").exits(0);
        let stacks = Stacks::of(&outcome);
        let under = |method| stacks.value(&format!(";py::<module>.*;py::caller;.*;py::Work.{method};.*;py::spin;"));
        assert_whole(&stacks, ";py::spin;", "^;_start;.*;py::<module>.*;py::caller;.*;py::spin;");
        assert!((2.3..4.0).contains(&(under("heavy") / under("light"))), "{stacks:#?}");
        assert!(function(&outcome.json()["profiles"][0], "py::spin")["file"].as_str().unwrap().ends_with("/split.py"));
        assert!(!stacks.warnings.contains("lacks the names"), "{}", stacks.warnings);
        assert_eq!(take_maps(&folder), 0);
    }
}

#[test]
fn a_python_that_gives_no_names_gets_advice() {
    let (Some(old), Some(new), folder) = (python("3.11"), python("3.12"), with_fixture("split.py")) else { return };
    let lack = "lacks the names of Python functions";
    run(&folder, &format!("command: {old} -S split.py"), "").exits(0).says(lack).says("Python 3.12 or later");
    run(&folder, &format!("command: {new} -S split.py"), TOGETHER).exits(0).says(lack).says("PERFSUPPORT=1");
}

#[test]
fn runner_profile_names_python_in_both_profiles_and_runs_it_once() {
    let (Some(python), folder) = (python("3.12"), Folder::new()) else { return };
    let script = "import os, sys, time
def nap(): time.sleep(0.05)
def spin(): sum(i for i in range(1000000))
print(os.getpid(), file=open('pids', 'a')); nap(); spin(); sys.exit(int(sys.argv[1]))";
    let profile = |code| folder.runner(&["profile", "--plugin", "json", "--", &python, "-S", "-c", script, code]);
    let request = profile("0").exits(0).json();
    for (profile, name) in request["profiles"].as_array().unwrap().iter().zip(["py::spin", "py::nap"]) {
        assert!(function(profile, name).is_object(), "{} lacks {name}", profile["name"]);
    }
    profile("7").exits(3);
    assert_eq!((folder.read("pids").lines().count(), take_maps(&folder)), (2, 0));
}

#[test]
fn only_the_observed_execution_is_asked_and_the_users_options_stay() {
    let folder = Folder::new();
    folder.write("show", "echo \"$PYTHONPERFSUPPORT|$NODE_OPTIONS|$JAVA_TOOL_OPTIONS\" >>seen");
    let workload = "command: sh show, env: {PYTHONPERFSUPPORT: '', NODE_OPTIONS: --title=x, JAVA_TOOL_OPTIONS: -Dx}";
    run(&folder, workload, "").exits(0);
    run(&folder, workload, TOGETHER).exits(0);
    let seen = folder.read("seen");
    let [timed, observed, _, together] = Vec::from_iter(seen.lines())[..] else { panic!("{seen}") };
    assert_eq!([timed, together], ["|--title=x|-Dx"; 2]);
    let pattern = regex::Regex::new(r"^1\|--perf-basic-prof .* --require (\S+) --title=x\|-XX:.* -Dx$").unwrap();
    let preload = &pattern.captures(observed).expect(observed)[1];
    assert!(!Path::new(preload).exists());
}

#[test]
fn a_workload_that_fails_when_asked_for_names_is_profiled_without() {
    let folder = with_fixture("split.js");
    let workload = "shell: true, command: 'node split.js && test -z \"$NODE_OPTIONS\"', env: {NODE_OPTIONS: ''}";
    let outcome = run(&folder, workload, "").exits(0).says("failed when its runtime was asked");
    assert!(Stacks::of(&outcome).value("") > 0.0 && !outcome.stderr.contains("start Node with"));
    assert_eq!((folder.read("pids").lines().count(), take_maps(&folder)), (3, 0));
}

#[test]
fn node_has_whole_stacks_through_builtins_and_leaves_no_file_where_it_ran() {
    let folder = with_fixture("split.js");
    folder.write("sub/own.log", "");
    let workload = "shell: true, command: cd sub && node ../split.js, env: {PIDS: ../pids}";
    let stacks = Stacks::of(&run(&folder, workload, "").exits(0));
    assert_whole(&stacks, ";crunch;", "^;_start;.*;caller;(.*;)?crunch;");
    assert_whole(&stacks, ";order;", "^;_start;.*;caller;order;");
    // `caller` does next to nothing itself, unless what it calls was inlined or lost.
    assert!(stacks.value(";caller;$") < 0.1 * stacks.value(";caller;"), "{stacks:#?}");
    assert!(stacks.share(r"^;\[truncated\]") < 0.05, "{stacks:#?}");
    assert_eq!((take_maps(&folder), logs(&folder.path("sub"))), (0, 1));
}

#[test]
fn a_function_is_one_in_every_folder_and_tier_and_the_users_own_maps_stay() {
    let (folder, script) = (Folder::new(), with_fixture("split.js").read("split.js"));
    folder.write("old/a.js", &script).write("new/a.js", format!("\n{script}"));
    let scenario = "workloads: {w: {command: 'node --perf-basic-prof {{ dir }}/a.js'}}\n\
                    variants: {old: {params: {dir: old}}, new: {params: {dir: new}}}\n\
                    run: {rounds: 1, warmup: 0}\ndiagnostics: {hot: {type: cpu}}";
    let report = folder.run(scenario, &["--plugin", "json"]).exits(0).json();
    assert_eq!(take_maps(&folder), 4);
    for (profile, variant) in [0, 1].map(|at| &report["profiles"][at]).map(|it| (it, it["variant"].as_str().unwrap())) {
        let names = profile["functions"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
        assert_eq!(Vec::from_iter(names.filter(|name| name.contains("crunch"))), ["crunch"]);
        assert!(function(profile, "crunch")["file"].as_str().unwrap().ends_with(&format!("/{variant}/a.js")));
    }
}

#[test]
fn an_execution_that_is_interrupted_leaves_no_map() {
    let folder = Folder::new();
    let stop = "require('fs').appendFileSync('pids', process.pid + '\\n');\n\
                if (process.env.NODE_OPTIONS) setInterval(() => require('fs').writeFileSync('observed', ''), 5);";
    folder.write("a.js", stop);
    let scenario = "workloads: {w: {command: node a.js, env: {NODE_OPTIONS: ''}}}\ndiagnostics: {hot: {type: cpu}}";
    let mut runner = Background::start(&mut folder.run_command(scenario, &[]));
    eventually("the observed execution runs", || folder.path("observed").exists());
    let map = format!("/tmp/perf-{}.map", folder.read("pids").lines().last().unwrap());
    assert!(Path::new(&map).exists());
    runner.signal(rustix::process::Signal::INT);
    runner.0.wait().unwrap();
    assert_eq!((take_maps(&folder), logs(&folder.path(""))), (0, 0));
}

#[test]
fn a_wait_has_the_users_function_in_each_runtime() {
    let Some(python) = python("3.12").filter(|_| has_root()) else { return };
    let folder = Folder::new();
    folder.write("a.py", "import time\ndef nap(): time.sleep(0.2)\nnap()\n");
    let nap = "Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 200)";
    folder.write("a.js", format!("function nap() {{ {nap}; }}\nnap();\n"));
    Outcome::of(folder.shell("javac -d . \"$1\"").arg(repo("tests/fixtures/runtimes/Convoy.java"))).exits(0);
    for (command, waits) in [
        (&*format!("{python} -S a.py"), &["^;_start;.*;py::nap;.*k:[^;]*nanosleep;"][..]),
        ("node a.js", &["^;_start;.*;nap;.*k:[^;]*futex"]),
        (
            "java -cp . Convoy",
            &[";Convoy.main;Convoy.nap;java.lang.Thread.sleep;", ";java.lang.Thread.run;.*;Convoy.enter;"],
        ),
    ] {
        let scenario = format!(
            "workloads: {{w: {{command: {command}}}}}\nrun: {{rounds: 1, warmup: 0}}\ndiagnostics: {{off: {{type: wait}}}}"
        );
        let stacks = Stacks::of(&folder.run(&scenario, &["--plugin", "json"]).exits(0));
        assert!(waits.iter().all(|wait| stacks.value(wait) > 0.15), "{command}: {stacks:#?}");
    }
}

/// Each JVM that is installed.
fn jvms() -> BTreeSet<PathBuf> {
    let homes = Path::new("/usr/lib/jvm").read_dir().unwrap().flatten();
    homes.filter_map(|home| home.path().join("bin/java").canonicalize().ok()).collect()
}

#[test]
fn the_jvm_names_interpreted_and_inlined_methods() {
    let folder = with_fixture("Split.java");
    Outcome::of(&mut folder.shell("javac --release 11 -d . Split.java")).exits(0);
    let jvms = jvms();
    let together = jvms.first().map(|java| (java, TOGETHER)).expect("a JVM is installed");
    for (java, observe) in jvms.iter().map(|java| (java, "")).chain([together]) {
        let outcome = run(&folder, &format!("command: {} -cp . app.Split", java.display()), observe).exits(0);
        let stacks = Stacks::of(&outcome);
        let main = r"^;(\[libc|[^\[]).*;app.Split.main";
        // With no flags the JVM notes what it has inlined only at safepoints.
        let inlined = if observe.is_empty() { "app.Split.crunch;" } else { "" };
        assert_whole(&stacks, ";app.Split.caller;", &format!("{main};app.Split.caller;{inlined}"));
        let read =
            format!("{main};app.Split.readZeros;java.io.FileInputStream.read;java.io.FileInputStream.readBytes;");
        assert_whole(&stacks, ";Java_java_io_FileInputStream_readBytes;", &read);
        assert_eq!(function(&outcome.json()["profiles"][0], "app.Split.caller")["file"], "Split.java");
    }
    assert_eq!(take_maps(&folder), 0);
}
