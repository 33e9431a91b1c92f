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
    let services = Vec::from_iter((0..1001).map(|n| format!("s{n}: {{command: ls}}")));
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
            "too much time or memory",
        ),
        (format!("x-a: &a 1.{}\nx-b: [{}]", "1".repeat(500_000), "*a, ".repeat(100_000)), "aliases are expanded"),
        (
            format!("params: {{a: {long}}}\nworkloads: {{w: {{command: [{}]}}}}", "'{{ a }}', ".repeat(20_000)),
            "grow past 16 MiB",
        ),
        (format!("params: {{long: {long}}}\n{workload}\n{square}"), "params take more than 1 GiB"),
        (format!("{workload}\nrun: {{cpus: '{}0'}}", "0-65535,".repeat(10_000)), "not a list of CPUs"),
        (format!("{workload}\nservices: {{{}}}", services.join(", ")), "more than 1000 services"),
    ] {
        let folder = Folder::new();
        in_little_memory(&folder, &folder.run_command(&text, &[])).says(expected).exits(2);
    }
}

#[test]
fn a_gate_on_many_cases_is_checked_in_little_memory() {
    let (a, b) = (Vec::from_iter(0..100), Vec::from_iter(0..50));
    let scenario = format!(
        "version: 1\nworkloads: {{w: {{command: ls}}}}\nmatrix: {{a: {a:?}, b: {b:?}}}
checks: [{{max-regression: 5%}}, {{metric: max-rss, max-regression: 5%}}]"
    );
    let folder = Folder::new();
    // With one variant the baseline is a run like this one, which for so many comparisons has more than ten rounds.
    for more in ["", "variants: {old: , new: }"] {
        folder.write("s.yaml", format!("{scenario}\n{more}"));
        in_little_memory(&folder, &folder.command(&["validate", "s.yaml"])).exits(0).prints("5000 cases");
    }
}

#[test]
fn no_template_takes_much_memory_or_runs_for_ever() {
    let doubled = |start: &str, step: &str, end: &str| {
        let step = format!("{{% for _ in range(60) %}}{{% set n.it = {step} %}}{{% endfor %}}");
        format!("{{% set n = namespace(it={start}) %}}{step}{{{{ {end} }}}}")
    };
    let scenario = |template: &str| format!("version: 1\nworkloads: {{w: {{command: [ls, '{template}']}}}}");
    let folder = Folder::new();
    for template in [
        doubled(r#""x""#, "n.it ~ n.it", "n.it"),
        doubled("[1]", "[n.it, n.it]", "n.it"),
        "{{ dict(a=dict(a=range(9999) * 999) | items | list * 9999) }}".to_owned(),
        format!("{{{{ 1{} }}}}", "+1".repeat(200_000)),
    ] {
        folder.write("s.yaml", scenario(&template));
        in_little_memory(&folder, &folder.command(&["validate", "s.yaml"])).exits(2).says("too much time or memory");
    }
    in_little_memory(&folder, &folder.command(&["pack", "s.yaml", "-o", "p.tar"])).exits(2).says("s.yaml:2:");
    folder.write("s.yaml", scenario(r#"{{ [1, 2, 3] | map("string") | join("-") }}"#));
    folder.runner(&["plan", "s.yaml"]).exits(0).prints("ls 1-2-3\n");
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

#[test]
fn a_string_that_the_kernel_would_refuse_is_refused_by_validate() {
    let (folder, limit) = (Folder::new(), 32 * rustix::param::page_size());
    for (length, code) in [(limit - 1, 0), (limit, 2)] {
        let [word, value] = [length, length - 2].map(|length| "x".repeat(length));
        for keys in [format!("command: ['true', {word}]"), format!("command: 'true', env: {{A: {value}}}")] {
            folder.run(&format!("workloads: {{w: {{{keys}}}}}"), &["--rounds", "1"]).exits(code);
            folder.runner(&["validate", "s.yaml"]).exits(code);
        }
    }
}
