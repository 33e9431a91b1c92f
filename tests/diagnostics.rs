//! Diagnostics that a server, the workload or perf makes, held against Go's own tools and `perf report`.

mod endings;
mod faults;
mod fetched;
mod written;

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::{Folder, Outcome, repo};

const ARTIFACTS: &str = "out/artifacts/w/default";
const MIB: f64 = 1_048_576.0;

/// A folder with `./profiled`, which this Go has built.
fn with_fixture(go: impl AsRef<Path>) -> Folder {
    let folder = Folder::new();
    let mut build = Command::new(go.as_ref());
    build.args(["build", "-buildvcs=false", "-o"]).arg(folder.path("profiled")).env("CGO_ENABLED", "0");
    Outcome::of(build.current_dir(repo("tests/fixtures/profiled"))).exits(0);
    folder
}

/// A scenario in which `$API` is the address of `profiled serve`. `service` is more keys of that.
fn served(service: &str, command: &str, diagnostics: &str) -> String {
    let scenario = format!(
        "services:
  api:
    command: [sh, -c, 'echo $$ >api.pid; exec ./profiled serve 127.0.0.1:{{{{ port }}}}']
    ready: {{tcp: '127.0.0.1:{{{{ port }}}}'}}
    {service}
workloads: {{w: {{shell: true, command: \"{command}\"}}}}
run: {{rounds: 3, warmup: 0}}
diagnostics: {{{diagnostics}}}"
    );
    scenario.replace("$API", "http://127.0.0.1:{{ services.api.port }}")
}

/// Runs one of Go's tools in the folder of the artifacts.
#[track_caller]
fn go_tool(folder: &Folder, go: impl AsRef<Path>, args: &[&str]) -> Outcome {
    Outcome::of(Command::new(go.as_ref()).arg("tool").args(args).current_dir(folder.path(ARTIFACTS))).exits(0)
}

/// The events of `all-runtime.trace`, as the Go on `PATH` prints them.
#[track_caller]
fn trace_events(folder: &Folder) -> Outcome {
    // `-d` takes the name of a mode since Go 1.24, and before that a number or a boolean.
    let tags = Outcome::of(Command::new("go").args(["list", "-f", "{{context.ReleaseTags}}", "runtime"])).exits(0);
    let mode = if tags.stdout.contains("go1.24") { "-d=parsed" } else { "-d=1" };
    go_tool(folder, "go", &["trace", mode, "all-runtime.trace"])
}

/// What `go tool pprof` finds in a function and its callees, in seconds or bytes.
#[track_caller]
fn total(folder: &Folder, file: &str, column: &str, function: &str) -> f64 {
    let (unit, index) = (if column == "cpu" { "-unit=s" } else { "-unit=B" }, format!("-sample_index={column}"));
    let top =
        go_tool(folder, "go", &["pprof", "-top", "-nodefraction=0", "-symbolize=none", unit, &index, file]).stdout;
    let rows = top.lines().map(|row| Vec::from_iter(row.split_whitespace()));
    let found = rows.into_iter().find(|row| row.get(5) == Some(&function));
    found.map_or(0.0, |row| row[3].trim_end_matches(['s', 'B']).parse().unwrap())
}

/// What a plugin is told of a function and its callees, for one execution.
fn shown(profile: &Value, function: &str) -> f64 {
    let position = profile["functions"].as_array().unwrap().iter().position(|it| it["name"] == function).unwrap();
    let stacks = profile["stacks"].as_array().unwrap().iter();
    let through = stacks.filter(|stack| stack["frames"].as_array().unwrap().contains(&position.into()));
    through.map(|stack| stack["value"].as_f64().unwrap()).sum()
}

/// Go samples each 10 ms, so short stretches of work are counted roughly. On a crowded host it also misses some.
#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((0.6..=1.25).contains(&(found / expected)), "{found} is not about {expected}");
}

/// The names in a folder, sorted.
fn files(folder: &Folder, path: &str) -> Vec<String> {
    let entries = folder.path(path).read_dir().into_iter().flatten();
    let mut names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

#[test]
fn keys_that_do_not_fit_the_source_are_refused() {
    let folder = Folder::new();
    for (diagnostic, message) in [
        ("type: heap, target: api", "needs a source"),
        ("type: syscalls, http: 'http://localhost'", "counts system calls itself"),
        ("type: trace, target: api", "needs a source"),
        ("type: perf, http: 'http://localhost'", "does not come over HTTP"),
        ("type: cpu, http: 'http://localhost', args: '{{ file }}'", "two sources"),
        ("type: cpu, http: 'localhost:80'", "does not start with `http://`"),
        ("type: cpu, http: 'http://localhost', frequency: 99", "`frequency` is only for"),
        ("type: cpu, flags: [-g]", "`flags` is only for"),
        ("type: cpu, timeout: 1s", "`timeout` is only for"),
        ("type: cpu, args: [-cpuprofile]", "which file to write"),
        ("type: cpu, target: api, env: {P: '{{ file }}'}", "a service cannot"),
        ("type: perf, flags: -g -o here", "the runner sets `-o`"),
        ("type: perf, flags: -gohere", "the runner sets `-o`"),
        ("type: perf, flags: --outp=here", "the runner sets `--outp`"),
        ("type: perf, flags: --no-output", "the runner sets `--no-output`"),
        ("type: perf, flags: [touch, x]", "`touch` is neither a flag"),
        ("type: perf, flags: -e cpu-clock -g touch", "`touch` is neither a flag"),
        ("type: perf, flags: -z touch", "`touch` is neither a flag"),
        ("type: perf, flags: -ag", "the runner chooses the processes"),
        ("type: perf, flags: -g -F", "needs a value"),
        ("type: perf, flags: --clang-path ./cc", "compiling or loading"),
        ("type: perf, flags: -ge /tmp/own.c", "compiling or loading"),
        ("type: perf, flags: --event /tmp/own.o", "compiling or loading"),
    ] {
        folder.run(&served("", "true", &format!("d: {{{diagnostic}}}")), &[]).exits(2).says(message);
    }
    let written = "diagnostics: {d: {type: cpu, args: ['{{ file }}']}}";
    folder.run(&format!("workloads: {{w: {{builtin: usleep}}}}\n{written}"), &[]).exits(2).says("a built-in");
    let hiding = format!("params: {{file: a}}\nworkloads: {{w: {{command: 'true'}}}}\n{written}");
    folder.run(&hiding, &[]).exits(2).says("defines `file` itself");
}
