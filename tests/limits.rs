//! Past a limit the refusal is clear and cheap, and no amount of output costs memory.

use std::fs::File;
use std::process::Command;

use crate::support::{Folder, Outcome, values};

/// The most memory that the runner may take here, in KiB. What it is asked to read would take gigabytes.
const LITTLE: u64 = 100 << 10;

/// Runs one of the folder's commands under GNU time, and asserts that its peak memory stayed small.
#[track_caller]
fn in_little_memory(folder: &Folder, command: &Command) -> Outcome {
    let mut timed = Command::new("time");
    timed.args(["--format=%M", "--quiet", "--output=peak"]).arg(command.get_program()).args(command.get_args());
    let outcome = Outcome::of(timed.current_dir(folder.path("")));
    let peak: u64 = folder.read("peak").trim().parse().unwrap();
    assert!(peak < LITTLE, "{command:?} took {peak} KiB: {}", outcome.stderr);
    outcome
}

#[test]
fn a_scenario_past_a_limit_is_refused() {
    let numbers = |count: usize| (0..count).map(|n| n.to_string()).collect::<Vec<_>>().join(", ");
    let laughs: String = (1..30).map(|n| format!("x-{n}: &a{n} [*a{m}, *a{m}, *a{m}]\n", m = n - 1)).collect();
    let long = "x".repeat(500_000);
    let workload = "workloads: {w: {command: ls}}";
    let square = format!("matrix: {{a: [{0}], b: [{0}]}}", numbers(300));
    for (text, expected) in [
        ("#".repeat(2 << 20), "larger than the limit of 1 MiB"),
        (format!("x-a: {}", "[".repeat(500_000)), "nested more than"),
        (format!("x-a:\n{}a", "- ".repeat(200_000)), "nested more than"),
        (format!("x-0: &a0 [1]\n{laughs}"), "once its aliases are expanded"),
        (format!("x-a: &a {long}\nx-b: [{}]", "*a, ".repeat(100_000)), "once its aliases are expanded"),
        (format!("{workload}\nmatrix: {{a: [{0}], b: [{0}]}}", numbers(1000)), "more than 100000 cases"),
        (format!("workloads: {{a: {{command: ls}}, b: {{command: ls}}}}\n{square}"), "more than 100000 cases"),
        (format!("{workload}\n{square}\nvariants: {{{}}}", numbers(1000)), "variants over all its cases"),
        (
            format!("params: {{a: {long}}}\n{workload}\nname: '{{% for n in range(9999) %}}{{{{ a }}}}{{% endfor %}}'"),
            "cannot fill in",
        ),
    ] {
        let folder = Folder::new();
        in_little_memory(&folder, &folder.run_command(&text, &[])).says(expected).exits(2);
    }
}

#[test]
fn an_endless_scenario_is_refused() {
    let folder = Folder::new();
    in_little_memory(&folder, &folder.command(&["validate", "/dev/zero"])).exits(2).says("limit of 1 MiB");
}

#[test]
fn a_record_past_the_limit_is_refused_unread() {
    let folder = Folder::new();
    folder.write("out/record.json", "{").write("s.yaml", "version: 1\nworkloads: {w: {command: ls}}");
    File::options().write(true).open(folder.path("out/record.json")).unwrap().set_len(5 << 30).unwrap();
    for args in [
        &["report", "out"][..],
        &["compare", "out", "out"],
        &["compare", "out/record.json", "out/record.json"],
        &["run", "s.yaml", "--baseline", "out"],
    ] {
        in_little_memory(&folder, &folder.command(args)).exits(2).says("larger than the limit");
    }
}

#[test]
fn a_workload_that_prints_gigabytes_costs_no_memory() {
    let folder = Folder::new();
    let scenario = r#"workloads:
  w:
    shell: true
    setup: head -c 500M /dev/zero
    command: head -c 500M /dev/zero >&2; head -c 1G /dev/zero; echo; echo '{"last":7}'
    parse: json
run: {rounds: 1, warmup: 0}
reports: []"#;
    in_little_memory(&folder, &folder.run_command(scenario, &[])).exits(0);
    assert_eq!(values(&folder.record(), "default", "last"), [7.0]);
}
