//! Services: when they start and stop, what they are given, and what is kept of them.

mod endings;
mod observers;

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::support::{Folder, NOBODY, Outcome, column, has_root, values};

/// The keys of a service that runs `server.c`.
const SERVER: &str = "command: './server serve {{ port }}', ready: {log: listening}";

fn with_server() -> Folder {
    let folder = Folder::new();
    folder.compile("server.c", "server", &["-g"]);
    folder
}

/// A workload that asks the service `api` for a path.
fn asking(path: &str) -> String {
    format!("workloads: {{w: {{command: './server ask {{{{ services.api.port }}}} {path}', parse: json}}}}")
}

fn warnings(record: &Value) -> Vec<&str> {
    record["warnings"].as_array().unwrap().iter().map(|warning| warning["kind"].as_str().unwrap()).collect()
}

/// Each step appends to `steps`.
fn steps(folder: &Folder, restart: &str, rest: &str) -> String {
    let service = |name: &str| {
        format!(
            "
  {name}:
    shell: true
    setup: echo {name}-setup-$V >> steps
    command: trap 'echo {name}-stop-$V >> steps; exit' TERM; echo {name}-start-$V >> steps; echo up; sleep 60 & wait
    cleanup: echo {name}-cleanup-$V >> steps
    ready: {{log: ^up$}}
    restart: {restart}"
        )
    };
    let services = if rest.contains("variants") { service("a") } else { service("a") + &service("b") };
    folder.write("steps", "").run(&format!("services:{services}\n{rest}"), &[]).exits(0);
    folder.read("steps").replace("-\n", " ").replace('\n', " ").trim().to_owned()
}

#[test]
fn the_steps_come_in_order() {
    let hooks = ["setup", "prepare", "command", "conclude", "cleanup"].map(|key| format!("{key}: echo {key} >> steps"));
    let rest = format!("workloads: {{w: {{shell: true, {}}}}}\nrun: {{rounds: 2}}", hooks.join(", "));
    let (folder, once) = (Folder::new(), "prepare command conclude");
    let all = |middle: String| format!("a-setup b-setup {middle} b-cleanup a-cleanup");
    let served = |work: &str| format!("a-start b-start {work} b-stop a-stop");

    assert_eq!(steps(&folder, "never", &rest), all(served(&format!("setup {once} {once} {once} cleanup"))));
    let sample = format!("{once} {once}");
    assert_eq!(steps(&folder, "round", &rest), all(["setup", &sample, &sample, "cleanup"].map(served).join(" ")));
}

#[test]
fn only_one_variants_services_run_at_a_time() {
    let rest = "variants: {x: {env: {V: x}}, y: {env: {V: y}}}
workloads: {w: {shell: true, command: echo run-$V >> steps}}
run: {rounds: 3, warmup: 0}";
    let folder = Folder::new();
    let steps = steps(&folder, "round", rest);
    let order = column(&folder.record()["samples"], "variant");
    let order = order.as_array().unwrap().iter().map(|variant| variant.as_str().unwrap());
    let samples: String = order.map(|v| format!("a-start-{v} run-{v} a-stop-{v} ")).collect();
    assert_eq!(steps, format!("a-setup-x a-setup-y {samples}a-cleanup-x a-cleanup-y"));
}

#[test]
fn each_sample_has_a_fresh_warm_process_unless_it_never_restarts() {
    let folder = with_server();
    let run = |restart: &str| {
        let rest = format!("{}\nvariants: {{x: , y: }}\nrun: {{rounds: 3, warmup: 2}}", asking("/"));
        let outcome = folder.run(&format!("services: {{api: {{{SERVER}, restart: {restart}}}}}\n{rest}"), &[]).exits(0);
        let record = folder.record();
        let pids: HashSet<u32> =
            ["x", "y"].iter().flat_map(|it| values(&record, it, "pid")).map(|it| it as u32).collect();
        assert_eq!(record["cases"][0]["variants"][1]["services"]["api"]["restart"], restart);
        (pids.len(), values(&record, "y", "request"), (outcome.stdout + &outcome.stderr).contains("one process's luck"))
    };
    assert_eq!(run("round"), (6, vec![3.0, 3.0, 3.0], false));
    assert_eq!(run("never"), (2, vec![3.0, 4.0, 5.0], true));
}

#[test]
fn each_test_of_readiness_waits_for_a_slow_start() {
    let folder = with_server();
    for (ready, checks) in [
        ("http: 'http://127.0.0.1:{{ port }}/healthz'", 3.0),
        ("tcp: '127.0.0.1:{{ port }}'", 0.0),
        ("tcp: '{{ port }}'", 0.0),
        ("log: '^listening on {{ port }}$'", 0.0),
    ] {
        let service =
            format!("command: './server serve {{{{ port }}}}', env: {{START_MILLIS: 50}}, ready: {{{ready}}}");
        folder.run(&format!("services: {{api: {{{service}}}}}\n{}", asking("/")), &["--rounds", "1"]).exits(0);
        assert_eq!(values(&folder.record(), "default", "checks"), [checks], "{ready}");
    }
}

#[test]
fn a_service_gets_its_surroundings_and_the_variants() {
    let folder = Folder::new();
    folder.write("sub/.keep", "");
    let scenario = "params: {word: top, peer: '{{ services[\"my-db\"].port }}'}
variants: {v: {params: {word: own}, env: {B: variant}}}
services:
  my-db: {shell: true, command: 'echo {{ port }}; sleep 60', ready: {log: '\\d'}}
  api:
    shell: true
    command: echo {{ word }} $A $B $C. ${PWD##*/} $(grep Cpus_allowed_list /proc/self/status) {{ peer }} {{ port }}; sleep 60
    ready: {log: own}
    env: {A: service, B: service}
    cwd: sub
    cpus: 0
workloads: {w: {command: 'true', env: {C: workload}}}";
    folder.run(scenario, &["--rounds", "1"]).exits(0);
    let (peer, line) =
        (folder.read("out/artifacts/w/v/my-db-service.log"), folder.read("out/artifacts/w/v/api-service.log"));
    let peer = peer.lines().next().unwrap();
    let own = line.strip_prefix(&format!("own service variant . sub Cpus_allowed_list: 0 {peer} ")).expect(&line);
    assert_ne!(own.lines().next().unwrap().parse::<u16>().unwrap(), peer.parse::<u16>().unwrap());
    assert!(!folder.read("out/record.json").contains(&format!("{peer} ")));
}

#[test]
fn under_sudo_a_service_is_the_invoking_users_and_may_use_tmp() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    folder.give_away();
    let service = "shell: true, command: 'touch {{ tmp }}/$$ && id -u > /dev/stdout; sleep 60', ready: {log: '^\\d'}";
    let scenario = format!(
        "services: {{a: {{{service}}}, b: {{{service}, user: root}}, c: {{{service}, user: daemon}}}}
workloads: {{w: {{command: 'touch {{{{ tmp }}}}/w'}}}}"
    );
    let mut command = folder.run_command(&scenario, &["--rounds", "1"]);
    Outcome::of(command.envs(["SUDO_UID", "SUDO_GID"].map(|name| (name, NOBODY.to_string())))).exits(0);
    let log = |name: &str| format!("out/artifacts/w/default/{name}-service.log");
    assert_eq!(["a", "b", "c"].map(|name| folder.read(&log(name))), ["65534\n", "0\n", "1\n"]);
    assert_eq!(std::os::unix::fs::MetadataExt::uid(&folder.path(&log("b")).metadata().unwrap()), NOBODY);

    folder.unprivileged(&folder.run_command(&scenario, &["--needs-root"])).prints("yes");
    folder.unprivileged(&folder.run_command(&scenario, &[])).exits(3).says("as `root` needs root");
}

#[test]
fn a_log_keeps_its_start_and_its_end() {
    let folder = Folder::new();
    let scenario = "services:
  api: {shell: true, command: 'seq 2000000; echo up >&2; exec sleep 60', ready: {log: up}}
  mute: {command: sleep 60}
workloads: {w: {command: 'true'}}";
    folder.run(scenario, &["--rounds", "2"]).exits(0);
    let path = "artifacts/w/default/api-service.log";
    let expected = json!([{"case": "w", "variant": "default", "name": "api", "type": "log", "path": path}]);
    assert_eq!(folder.record()["artifacts"], expected);

    let once = (1..=2_000_000).map(|number| format!("{number}\n")).collect::<String>() + "up\n";
    let (whole, kept) = (format!("{once}--- runner: the service starts again ---\n{once}"), 4 << 20);
    let gap = format!("\n--- runner: {} bytes are left out ---\n", whole.len() - 2 * kept);
    assert!(folder.read(&format!("out/{path}")) == [&whole[..kept], &gap, &whole[whole.len() - kept..]].concat());
}

#[test]
fn a_setup_that_fills_a_process_which_is_then_replaced_is_warned_of() {
    let folder = Folder::new();
    let validate = |restart: &str, hook: &str| {
        let workload = format!("command: x, {hook}: 'fill {{{{ services.api.port }}}}'");
        let scenario = format!(
            "version: 1\nservices: {{api: {{{SERVER}, restart: {restart}}}}}\nworkloads: {{w: {{{workload}}}}}"
        );
        folder
            .write("s.yaml", scenario)
            .runner(&["validate", "s.yaml"])
            .exits(0)
            .stderr
            .contains("talks to the service")
    };
    assert_eq!(
        [validate("round", "setup"), validate("round", "prepare"), validate("never", "setup")],
        [true, false, false]
    );
}

#[test]
fn mistakes_are_found_with_their_place() {
    let folder = Folder::new();
    for (keys, rest, message) in [
        ("ready: {timeout: 1s}", "", "needs exactly one test"),
        ("ready: {tcp: 1, log: a}", "", "needs exactly one test"),
        ("ready: {tcp: localhost}", "", "`localhost` is not an address"),
        ("ready: {http: 'localhost:80'}", "", "does not start with `http://`"),
        ("ready: {log: '('}", "", "not a regular expression"),
        ("ready: {log: 'a*'}", "", "matches any line"),
        ("restart: rounds", "", "did you mean `round`?"),
        ("stop: {signal: TREM}", "", "did you mean `TERM`?"),
        ("counters: [task-clock, task-clock]", "", "counted twice"),
        ("cwd: '{{ services.apo.port }}'", "", "did you mean `api`?"),
        ("cwd: '{{ services.api.pid }}'", "", "a service has no `pid`"),
        ("", "variants: {v: {env: {P: '{{ port }}'}}}", "write `services.api.port`"),
        ("", "params: {port: 80}", "the runner defines `port` itself"),
        ("", "diagnostics: {hot: {type: cpu, target: apl}}", "did you mean `api`?"),
        ("counters: [task-clock]", "metrics: {api.task-clock: {}}", "measures `api.task-clock` itself"),
        ("counters: [task-clock]", "checks: [{metric: api.task-clok, max: 1}]", "api.task-clock"),
    ] {
        let scenario =
            format!("version: 1\nservices: {{api: {{command: x, {keys}}}}}\nworkloads: {{w: {{command: x}}}}\n{rest}");
        folder.write("s.yaml", scenario).runner(&["validate", "s.yaml"]).exits(2).says(message).says("--> s.yaml:");
    }
}
