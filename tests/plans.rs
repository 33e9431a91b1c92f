//! `runner plan` shows all that a run would do, and does none of it.

use crate::support::{Folder, Outcome, has_root, repo};

fn command(folder: &Folder, scenario: &str, flags: &[&str]) -> std::process::Command {
    folder.write("s.yaml", format!("version: 1\n{scenario}\n"));
    folder.command(&[&["plan", "s.yaml"], flags].concat())
}

#[track_caller]
fn plan(folder: &Folder, scenario: &str, flags: &[&str]) -> Outcome {
    squeezed(Outcome::of(&mut command(folder, scenario, flags)).exits(0))
}

/// With single spaces, so that no assertion depends on the width of a column.
fn squeezed(outcome: Outcome) -> Outcome {
    let line = |line: &str| line.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ") + "\n";
    Outcome { stdout: outcome.stdout.lines().map(line).collect(), ..outcome }
}

#[test]
fn everything_that_would_run_is_shown_and_nothing_runs() {
    let folder = Folder::new();
    let scenario = "matrix: {n: [1, 2]}
services:
  api:
    setup: touch service-setup
    command: touch service {{ port }}
    cleanup: touch service-cleanup
    env: {LD_PRELOAD: ./service.so}
    user: nobody
    ready: {http: 'http://127.0.0.1:{{ port }}/ready?key=1'}
    counters: [page-faults]
workloads:
  w:
    setup: [[touch, first], [touch, 'second one']]
    prepare: touch prepare
    command: touch {{ tmp }}/{{ n }}
    conclude: touch conclude
    cleanup: touch cleanup
    stdin: s.yaml
    user: root
variants:
  old:
  new: {env: {LD_PRELOAD: ./new.so}, probes: {cost: {uprobe: 'libc.so.6:usleep', action: empty}}}
probes:
  own: {object: own.bpf.o, programs: {spy: {kprobe: vfs_read, scope: host}}}
  slow: {uprobe: 'libc.so.6:usleep', action: latency}
diagnostics:
  hot: {type: cpu, target: api}
  perf: {type: perf, flags: [-g, -F, 99, --call-graph, fp]}
  mem: {type: heap, http: 'http://127.0.0.1:{{ services.api.port }}'}
  runtime: {type: trace, args: ['-trace={{ file }}'], env: {LD_AUDIT: ./audit.so}}
checks: [{max-regression: 5%}, {metric: slow.p99, max: 2ms}]
reports: [{plugin: csv, output: all.csv}]";
    let mut outcome = plan(&folder, scenario, &["--set", "n=2"]);
    for line in [
        "Case w/n=2: at least 10 rounds, 1 warm-up\n",
        "api.user nobody, as the scenario asks\n",
        "api.env LD_PRELOAD=./service.so\n",
        "api.setup touch service-setup\n",
        "api.command touch service '{{ services.api.port }}'\n",
        "api.ready GET http://127.0.0.1:{{ services.api.port }}/ready?key=1,",
        "api.cleanup touch service-cleanup\n",
        "api.counters page-faults\n",
        "\nuser root, as the scenario asks\n",
        "\nsetup touch first\ntouch 'second one'\nprepare touch prepare\ncommand touch '{{ tmp }}/2'\nstdin /",
        "\nconclude touch conclude\ncleanup touch cleanup\n",
        "\nenv LD_PRELOAD=./new.so\ntimed probe cost: uprobe libc.so.6:usleep, empty (required)\n",
        "/own.bpf.o into the kernel\nattaches spy at kprobe vfs_read, for every process on the host\n",
        "diagnostic hot: cpu",
        "runs perf record -g -F99 --call-graph=fp, as ",
        "mem: fetches from http://127.0.0.1:{{ services.api.port }}",
        "runtime: adds to the command '-trace={{ tmp }}/",
        "runtime: sets LD_AUDIT=./audit.so\n",
        "check the main metric, max-regression 5%\nslow.p99, max 2.000 ms\n",
        "artifacts/CASE/VARIANT/hot-cpu.prof\n",
        "report all.csv, by the plugin csv\n",
        "In all: 1 case, at least ",
    ] {
        outcome = outcome.prints(line);
    }
    assert_eq!(folder.path("").read_dir().unwrap().count(), 1);
}

#[test]
fn a_command_cannot_hide() {
    let scenario = r#"params: {here: '{{ tmp }}'}
workloads:
  w:
    shell: true
    command: "rm -rf x #\r\e[2Kecho it's \u202efine\nls"
    setup: "{% if 'nonexistent' in here %}true{% else %}rm -rf y{% endif %}"
    cleanup: "{{ 'rm -rf z' if env.SUDO_UID is defined else 'true' }}"
    prepare: ls {{ here }}"#;
    let outcome = plan(&Folder::new(), scenario, &[])
        .prints(r"/bin/sh -c $'rm -rf x #\r\x1b[2Kecho it\'s \u202efine\nls'")
        .prints("setup {% if 'nonexistent' in here %}true{% else %}rm -rf y{% endif %}\n")
        .prints("cleanup {{ 'rm -rf z' if env.SUDO_UID is defined else 'true' }}\n\n");
    assert!(!outcome.stdout.contains(|c: char| c.is_control() && c != '\n'));
    assert!(!outcome.stdout.contains("{{ here }}"));
}

#[test]
fn a_description_keeps_its_accents_and_cannot_steer_the_terminal() {
    let scenario = "description: \"Ru\u{308}ckgang? \\e[2K\"\nworkloads: {w: {command: ls}}";
    plan(&Folder::new(), scenario, &[]).prints("asks Ru\u{308}ckgang? ␛[2K\n");
}

#[test]
fn values_from_the_environment_are_named_and_not_printed() {
    let folder = Folder::new();
    let scenario = r#"params: {token: '{{ env.TOKEN }}', other: none}
workloads:
  plain: {command: 'curl -H key:{{ token }} {{ other }}', env: {T: '{{ token }}'}}
  script: {shell: true, command: 'echo {{ token }} "{{ token }}"'}
  lost: {command: '{{ token }}'}"#;
    let show = |flags: &[&str]| {
        let mut command = command(&folder, scenario, &[&["--set", "other={{ env.OTHER }}"], flags].concat());
        squeezed(Outcome::of(command.env("TOKEN", "hun'ter$2").env("OTHER", "hunter3")).exits(0))
    };
    let outcome =
        show(&[]).prints("reads env OTHER\nTOKEN\n").prints("curl -H 'key:{{ env.TOKEN }}' '{{ env.OTHER }}'");
    assert!(!format!("{outcome:?}").contains("hun"), "{}", outcome.stdout);
    show(&["--show-env"]).prints(r"$'key:hun\'ter$2' hunter3");
}

#[test]
fn the_count_of_executions_is_that_of_a_run() {
    let workload = "workloads: {w: {command: sh count}}\nvariants: {a: , b: }\nmatrix: {n: [1, 2]}\nreports: []";
    let observers = "diagnostics: {hot: {type: cpu}}\nprobes: {p: {uprobe: 'libc.so.6:usleep'}}";
    let service = |restart| format!("services: {{s: {{command: sleep 600, restart: {restart}}}}}");
    for (more, run) in [
        (String::new(), ""),
        (observers.to_owned(), ""),
        (observers.to_owned(), "observe: together"),
        ("diagnostics: {perf: {type: perf}}".to_owned(), ""),
        (service("round"), ""),
        (service("never"), "order: sequential"),
    ] {
        let folder = Folder::new();
        let scenario = format!("{workload}\n{more}\nrun: {{warmup: 2, {run}}}");
        let flags = ["--rounds", "3", "--case", "*=2"];
        folder.copy_from_system(&["libc.so.6"]).write("count", "echo >> executions");
        folder.run(&scenario, &flags).exits(0);
        let executions = folder.read("executions").len();
        plan(&folder, &scenario, &flags).prints(&format!("In all: 1 case, {executions} executions\n"));
    }
}

#[test]
fn all_that_the_host_lacks_is_listed() {
    let folder = Folder::new();
    let scenario = "workloads:
  a: {command: no-such-program, user: no-such-user, stdin: no-such-file}
  b: {setup: 'true', command: ./built}
run: {cpus: 1000}
probes: {p: {uprobe: './no-such.so:f'}}
counters: [{event: 'no_such_pmu/a/', required: true}, 'no_such_pmu/b/']";
    plan(&folder, scenario, &[])
        .prints("stops the run this host has no CPU 1000")
        .prints("stops the run `no_such_pmu/a/` is required")
        .prints("stops the run this host has no user `no-such-user`")
        .prints("stops the run there is no program `no-such-program` on PATH")
        .prints("stops the run there is no file for standard input /")
        .prints("stops the run there is no binary to probe /")
        .prints("unless a hook makes it there is no program /")
        .prints("goes without cannot count `no_such_pmu/b/`");
    plan(&folder, "workloads: {a: {command: 'true'}}", &[]).prints("This host lacks nothing");
    Outcome::of(&mut command(&folder, "workloads: {a: {comand: 'true'}}", &[])).exits(2).says("s.yaml:2:17");
}

#[test]
fn a_user_without_root_is_told_what_needs_it() {
    let folder = Folder::new();
    let scenario = "workloads: {a: {command: 'true', user: root}}
probes: {p: {uprobe: 'libc.so.6:usleep'}}
run: {rounds: 2, warmup: 0}";
    squeezed(folder.unprivileged(&command(&folder, scenario, &[])).exits(0))
        .prints("stops the run running a command as `root` needs root")
        .prints("goes without cannot attach the probe `p`")
        .prints("In all: 1 case, 2 executions");
}

/// A run finds a library by asking the loader that the workload's binary names, which may be any program.
#[test]
fn the_loader_of_a_probed_program_is_shown_and_only_a_run_starts_it_as_the_workloads_user() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    folder.write("loader.c", "#include <fcntl.h>\nint main(void) { return creat(\"ran\", 0600) < 0; }");
    folder.write("app.c", "int main(void) { return 0; }");
    let linker = format!("-Wl,--dynamic-linker={}", folder.path("ld-own.so").display());
    for flags in [["loader.c", "-o", "ld-own.so", "-O1"], ["app.c", "-o", "app", &linker]] {
        Outcome::of(std::process::Command::new("cc").args(flags).current_dir(folder.path(""))).exits(0);
    }
    let scenario = "workloads: {a: {command: ./app, user: nobody}}\nprobes: {p: {uprobe: 'libc.so.6:usleep'}}";
    plan(&folder, scenario, &[]).prints("\nloader a probe may run");
    assert!(!folder.path("ran").exists());
    folder.give_away().run(scenario, &[]).exits(2).says("loader finds no library");
    assert_eq!(std::os::unix::fs::MetadataExt::uid(&folder.path("ran").metadata().unwrap()), crate::support::NOBODY);
}

#[test]
fn every_shipped_scenario_packs_whole_and_has_a_plan() {
    let files = repo("scenarios").read_dir().unwrap().map(|entry| entry.unwrap().path());
    for file in files.filter(|path| path.extension().is_some_and(|it| it == "yaml")) {
        let folder = Folder::new();
        let packed = folder.runner(&["pack", file.to_str().unwrap(), "-o", "p.tar"]).exits(0);
        assert!(!packed.stderr.contains("warning"), "{}: {}", file.display(), packed.stderr);
        folder.runner(&["plan", "p.tar"]).exits(0).prints("\nIn all: ");
    }
}

#[test]
fn a_limit_on_a_probes_metric_is_read_in_its_unit() {
    let folder = Folder::new();
    folder.write("own.bpf.o", "");
    let scenario = "params: {unit: us}
workloads: {w: {command: 'true'}}
probes:
  slow: {uprobe: './app:f', action: latency, counters: ['task-clock:u']}
  own: {object: own.bpf.o, programs: {spy: {kprobe: vfs_read}}, maps: {waited: {unit: '{{ unit }}'}}}
checks: [{metric: 'slow.task-clock:u', max: 2ms}, {metric: own.waited, max: 3ms}]";
    plan(&folder, scenario, &[]).prints("2.000 ms").prints("3.000 ms");
    Outcome::of(&mut command(&folder, scenario, &["--set", "unit=B"])).exits(2).says("`3ms` must be a size");
}
