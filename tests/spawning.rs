//! How a process is started and accounted for.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO};
use serde_json::{Value, json};

use crate::support::{Folder, Outcome, RUNNER, has_root, skip, values};

const MIB: f64 = (1 << 20) as f64;

/// Has the kernel refuse a system call, with one first argument or any, to the command and all that it starts.
pub fn refuse(command: &mut Command, call: libc::c_long, argument: Option<u32>, errno: i32) -> &mut Command {
    let step = |code: u32, k: u32, skip: u8| libc::sock_filter { code: code as u16, jt: 0, jf: skip, k };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, std::mem::offset_of!(libc::seccomp_data, nr) as u32, 0),
        step(BPF_JMP | BPF_JEQ, call as u32, 3),
        step(BPF_LD | BPF_W | BPF_ABS, std::mem::offset_of!(libc::seccomp_data, args) as u32, 0),
        step(BPF_JMP | if argument.is_some() { BPF_JEQ } else { BPF_JGE }, argument.unwrap_or(0), 1),
        step(BPF_RET, SECCOMP_RET_ERRNO | errno as u32, 0),
        step(BPF_RET, SECCOMP_RET_ALLOW, 0),
    ];
    let install = move || {
        rustix::thread::set_no_new_privs(true)?;
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        // SAFETY: the program and its steps outlive the call.
        let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &program) };
        if result == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
    };
    // SAFETY: the child only makes two system calls.
    unsafe { command.pre_exec(install) }
}

/// A cgroup below the test's own, which goes with it.
pub struct Cgroup(pub PathBuf);

impl Cgroup {
    /// One that has a `file`: in the hierarchy of a version 1 `controller`, or with "" in that of version 2.
    pub fn with(controller: &str, file: &str) -> Option<Self> {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = own.lines().find_map(|line| line.split_once(&format!(":{controller}:/")))?.1;
        let mounts = [controller, if controller.is_empty() { "unified" } else { controller }];
        let parents = mounts.map(|mount| PathBuf::from("/sys/fs/cgroup").join(mount).join(own));
        let parent = parents.iter().find(|parent| parent.join("cgroup.procs").exists())?;
        let cgroup = Self(tempfile::Builder::new().prefix("runner-test-").tempdir_in(parent).ok()?.keep());
        cgroup.0.join(file).exists().then_some(cgroup)
    }

    /// A shell's command that moves it there.
    pub fn enter(&self) -> String {
        format!("echo $$ > {}/cgroup.procs", self.0.display())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn where_the_launchers_clone_is_refused_a_plain_fork_gives_true_figures_or_none() {
    let folder = Folder::new();
    folder.compile("faults.c", "faults", &[]).compile("exits.c", "exits", &["-static"]);
    let scenario = r#"workloads: {w: {parse: json, setup: touch built}}
variants:
  large: {command: [sh, -c, './faults 8192; echo "{\"answer\": 42}"']}
  tiny: {command: ./exits}
counters: [page-faults]"#;
    folder.run(scenario, &["--rounds", "1"]).exits(0);
    let true_peak = values(&folder.record(), "tiny", "max-rss")[0];
    // The first starts the launcher, and the second each of its children.
    for flags in [0, libc::CLONE_VM | libc::CLONE_PARENT] {
        let mut command = folder.run_command(scenario, &["--rounds", "2"]);
        Outcome::of(refuse(&mut command, libc::SYS_clone, Some(flags as u32), libc::EPERM)).exits(0);
        let record = folder.record();
        let pages = 8192.0 * rustix::param::page_size() as f64;
        assert_eq!(values(&record, "large", "answer"), [42.0; 2]);
        assert!(values(&record, "large", "page-faults")[1] > 3.0 * 8192.0);
        assert!((pages - MIB..pages + 4.0 * MIB).contains(&values(&record, "large", "max-rss")[1]));
        // Whether the fork's own size hides so small a peak depends on the build.
        let tiny = values(&record, "tiny", "max-rss");
        assert!(tiny.iter().all(|peak| (peak - true_peak).abs() <= MIB / 4.0), "{tiny:?}, and not {true_peak}");
        assert_eq!(
            tiny.len() < 2,
            record["samples"].to_string().contains("only a plain fork"),
            "{}",
            record["samples"]
        );
    }
    let mut command = folder.run_command("workloads: {w: {command: ./absent}}", &[]);
    Outcome::of(refuse(&mut command, libc::SYS_clone, Some(0), libc::ENOSYS)).exits(3).says("cannot run `./absent`");
}

const UNWAITED: &str = "workloads: {w: {command: './unwaited {{ fate }}'}}
params: {fate: waited}
variants:
  waited: {}
  orphaned: {params: {fate: orphaned}}
  left: {params: {fate: left}}
  ignored: {params: {fate: ignored}}
  nocldwait: {params: {fate: nocldwait}}
run: {rounds: 2, warmup: 0}";

/// Why each sample of a variant lacks a metric.
fn reasons<'r>(record: &'r Value, variant: &str, metric: &str) -> Vec<&'r str> {
    let samples = record["samples"].as_array().unwrap().iter().filter(|sample| sample["variant"] == variant);
    samples.filter_map(|sample| sample["missing"][metric].as_str()).collect()
}

#[test]
fn cpu_time_covers_every_process_and_the_others_do_too_or_are_missing() {
    let paranoid = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    if paranoid.trim().parse::<i32>().unwrap() > 2 && !skip("this kernel gives a user no counters") {
        return;
    }
    let folder = Folder::new();
    folder.compile("unwaited.c", "unwaited", &[]);
    folder.unprivileged(&folder.run_command(UNWAITED, &[])).exits(0);
    let record = folder.record();
    assert_eq!(record["metrics"]["cpu-time"], json!({"unit": "s", "better": "lower"}));
    for variant in ["waited", "orphaned", "left", "ignored", "nocldwait"] {
        let [cpu, wall] = ["cpu-time", "wall-time"].map(|metric| values(&record, variant, metric));
        assert!((0..2).all(|round| (0.1..wall[round] + 0.1).contains(&cpu[round])), "{variant}: {cpu:?} in {wall:?}");
    }
    for variant in ["waited", "orphaned", "left"] {
        let [cpu, user, system, rss] =
            ["cpu-time", "user-time", "system-time", "max-rss"].map(|metric| values(&record, variant, metric)[1]);
        assert!((user + system - cpu).abs() < 1e-8, "{variant}: {user} + {system} is not {cpu}");
        assert!((31.0..36.0).contains(&(rss / MIB)), "{variant}: {rss}");
    }
    for (variant, metric) in
        ["ignored", "nocldwait"].into_iter().flat_map(|it| [(it, "user-time"), (it, "system-time"), (it, "max-rss")])
    {
        assert!(values(&record, variant, metric).is_empty());
        assert!(reasons(&record, variant, metric)[1].contains("SIGCHLD"));
    }
}

#[test]
fn children_that_only_later_executions_fail_to_wait_for_withhold_the_verdict() {
    let folder = Folder::new();
    folder.compile("unwaited.c", "unwaited", &[]);
    // However slowly the first executions run, their many page faults make them too costly to audit.
    folder.compile("faults.c", "faults", &[]);
    let script = "echo >> executions; [ $(wc -l < executions) -gt 8 ] && exec ./unwaited ignored; ./faults 20000";
    let scenario = format!(
        "workloads: {{w: {{command: 'true', shell: true}}}}\nvariants: {{old: {{}}, new: {{command: '{script}'}}}}"
    );
    let request = folder.run(&scenario, &["--rounds", "9", "--plugin", "json"]).exits(0).json();
    let comparisons = request["analysis"]["comparisons"].as_array().unwrap();
    let verdict = |metric: &str| &comparisons.iter().find(|it| it["metric"] == metric).unwrap()["verdict"];
    assert_eq!(["wall-time", "cpu-time", "max-rss"].map(verdict), ["worse", "unclear", "unclear"]);
}

#[test]
fn with_no_counters_a_parent_that_ignores_sigchld_has_no_cpu_time() {
    let folder = Folder::new();
    folder.compile("unwaited.c", "unwaited", &[]);
    let mut command = folder.run_command(UNWAITED, &[]);
    Outcome::of(refuse(&mut command, libc::SYS_perf_event_open, None, libc::EACCES)).exits(0);
    let record = folder.record();
    assert!(values(&record, "orphaned", "cpu-time")[1] >= 0.1);
    assert_eq!((values(&record, "ignored", "cpu-time"), reasons(&record, "ignored", "cpu-time").len()), (vec![], 2));
}

#[test]
fn with_no_counters_a_parent_below_the_first_process_is_found_too() {
    let folder = Folder::new();
    folder.compile("unwaited.c", "unwaited", &[]);
    let nested = UNWAITED.replace("'./unwaited {{ fate }}'", "'./unwaited {{ fate }}; true', shell: true");
    let mut command = folder.run_command(&nested, &[]);
    Outcome::of(refuse(&mut command, libc::SYS_perf_event_open, None, libc::EACCES)).exits(0);
    let record = folder.record();
    assert!(values(&record, "waited", "cpu-time")[1] >= 0.1);
    assert_eq!((values(&record, "ignored", "cpu-time"), reasons(&record, "ignored", "cpu-time").len()), (vec![], 2));
}

#[test]
fn work_that_is_left_in_the_background_withholds_the_verdict_and_an_idle_daemon_does_not() {
    let folder = Folder::new();
    let busy = "sh -c 'while :; do :; done'";
    let commands = [&format!("({busy} &)"), &format!("setsid -f {busy}"), "sleep 100 & sleep 0.2"];
    for warmup in ["--warmup=1", "--warmup=0"] {
        let flags = ["bench", "--shell", "--rounds=6", "--plugin=json", warmup, "sleep 0.1"];
        let report = folder.runner(&[&flags[..], &commands].concat()).exits(0).json();
        for metric in ["wall-time", "cpu-time"] {
            let comparisons = report["analysis"]["comparisons"].as_array().unwrap().iter();
            let of_metric = comparisons.filter(|it| it["metric"] == metric);
            let withheld = Vec::from_iter(of_metric.map(|it| it["withheld"] == "unwaited-children"));
            assert_eq!(withheld, [true, true, false], "{metric} with {warmup}");
        }
    }
}

#[test]
fn a_users_own_cpu_time_takes_the_name_for_the_whole_run() {
    let folder = Folder::new();
    let flags = ["--rounds", "2"];
    for (workload, more, meaning) in [
        (r#"{command: [echo, '{"cpu-time": 7}'], parse: json}"#, "", json!(null)),
        (r"{command: echo 7, parse: {regex: {cpu-time: '(\d)'}}}", "", json!(null)),
        (r"{command: echo 7000, parse: {regex: {cpu-time: '(\d+)'}}}", "metrics: {cpu-time: {unit: ms}}", json!("s")),
        ("{command: echo BenchmarkA 1 7 cpu-time, parse: gobench}", "", json!("cpu-time")),
    ] {
        let scenario = format!("workloads: {{a: {{command: 'true'}}, b: {workload}, c: {{command: 'true'}}}}\n{more}");
        folder.run(&scenario, &flags).exits(0);
        let record = folder.record();
        assert_eq!(values(&record, "default", "cpu-time"), [7.0; 2], "{workload}");
        assert_eq!(record["metrics"]["cpu-time"]["unit"].as_str().filter(|it| !it.is_empty()), meaning.as_str());
    }
    folder.run("workloads: {w: {command: 'true'}}\ncounters: ['software/config=2,name=cpu-time/']", &flags).exits(0);
    assert!(values(&folder.record(), "default", "cpu-time")[1] > 10.0);
}

#[test]
fn a_check_can_gate_cpu_time() {
    let folder = Folder::new();
    folder.compile("unwaited.c", "unwaited", &[]);
    for (limit, code) in [("50ms", 1), ("100s", 0)] {
        let scenario =
            format!("workloads: {{w: {{command: ./unwaited orphaned}}}}\nchecks: [{{metric: cpu-time, max: {limit}}}]");
        folder.run(&scenario, &["--rounds", "6"]).exits(code);
    }
}

#[test]
fn a_long_command_or_environment_adds_nothing_to_the_memory_of_others() {
    let folder = Folder::new();
    folder.compile("exits.c", "exits", &["-static"]);
    let variables = String::from_iter((0..12).map(|at| format!("V{at}: \"{{{{ 'x' * 100000 }}}}\", ")));
    let scenario = format!(
        r#"workloads: {{w: {{command: ./exits}}}}
variants:
  short: {{}}
  words: {{command: "./exits {{{{ ('a ' * 150000) | safe }}}}"}}
  variables: {{env: {{{variables}}}}}"#
    );
    folder.run(&scenario, &["--rounds", "4"]).exits(0);
    let record = folder.record();
    folder.run("workloads: {w: {command: ./exits}}", &["--rounds", "4"]).exits(0);
    let most = |record: &Value, variant| values(record, variant, "max-rss").into_iter().fold(0.0, f64::max) / MIB;
    let alone = most(&folder.record(), "default");
    assert!(most(&record, "short") < alone + 0.3, "{} against {alone}", most(&record, "short"));
    // Each has its strings on its stack, once.
    for (variant, strings) in [("words", 1.5e6 / MIB), ("variables", 1.2e6 / MIB)] {
        assert!((strings - 0.3..strings + alone + 0.3).contains(&most(&record, variant)), "{}", most(&record, variant));
    }
}

#[test]
fn discarded_output_does_not_go_to_dev_null() {
    let script = "echo some && echo more > /dev/stdout && test -c /dev/stdout && ! test /dev/stdout -ef /dev/null";
    Folder::new().run(&format!("workloads: {{w: {{shell: true, command: '{script}'}}}}"), &["--rounds", "1"]).exits(0);
}

#[test]
fn what_one_execution_does_to_standard_error_does_not_reach_the_next() {
    let folder = Folder::new();
    let scenario = "workloads:
  w:
    shell: true
    command: |
      grep flags /proc/self/fdinfo/2 >> flags
      echo execution $(wc -l < flags) | dd oflag=nonblock status=none >&2
      [ $(wc -l < flags) -lt 3 ]";
    let outcome = folder.run(scenario, &[]).exits(3).says("execution 3");
    assert!(!outcome.stderr.contains("execution 2"), "{}", outcome.stderr);
    let flags = folder.read("flags");
    assert_eq!(flags, flags.split_inclusive('\n').next().unwrap().repeat(3));
}

#[test]
fn without_address_randomization_each_variants_stack_starts_at_the_same_offset() {
    let folder = Folder::new();
    folder.compile("stack.c", "stack", &[]).compile("stack.c", "a-longer-name", &[]);
    let scenario = "workloads: {w: {command: ./stack, parse: json}}
variants: {plain: {}, env: {env: {SOME: variable-of-some-length}}, words: {command: ./a-longer-name x y}}";
    folder.run_command(scenario, &[]);
    Outcome::of(&mut folder.shell("setarch -R \"$0\" run s.yaml --out out --rounds 1")).exits(0);
    let offsets = ["plain", "env", "words"].map(|variant| values(&folder.record(), variant, "offset")[0]);
    assert_eq!(offsets, [offsets[0]; 3]);
}

/// Runs a scenario with a controlling terminal. Standard error is in standard output.
fn on_a_terminal(folder: &Folder, scenario: &str) -> Outcome {
    folder.run_command(scenario, &[]);
    let script = format!("script -qec \"'{RUNNER}' run s.yaml --out out --rounds 1\" /dev/null");
    Outcome::of(folder.shell(&script).env("SHELL", "/bin/sh"))
}

#[test]
fn a_workload_has_no_terminal_and_a_hook_cannot_hang_on_one() {
    let folder = Folder::new();
    let shell = "[bash, --norc, -i, -c, exit]";
    let scenario = format!("workloads: {{w: {{command: {shell}, setup: [{shell}, [sh, -c, ': < /dev/tty']]}}}}");
    on_a_terminal(&folder, &scenario).exits(0);
    on_a_terminal(&folder, "workloads: {w: {command: head -c1 /dev/tty}}").exits(3).prints("No such device or address");
    let scenario = "workloads: {w: {command: 'true', setup: head -c1 /dev/tty}}";
    on_a_terminal(&folder, scenario).exits(3).prints("tried to use the terminal");
}

#[test]
fn a_process_that_stops_for_good_ends_the_run_with_the_reason() {
    let folder = Folder::new();
    for (workload, role) in [
        ("command: 'kill -TTIN $$'", "the workload"),
        (r#"command: 'sh -c "echo \$\$ > pid; kill -STOP \$\$"; true'"#, "the workload"),
        ("command: 'true', prepare: 'kill -STOP $$'", "`prepare`"),
    ] {
        let scenario = format!("workloads: {{w: {{shell: true, {workload}}}}}");
        folder.run(&scenario, &[]).exits(3).says(&format!("{role} was stopped by a signal"));
    }
    assert!(!folder.is_alive("pid"));
    let scenario = "workloads: {w: {shell: true, command: '(sleep 13; kill -CONT $$) & kill -STOP $$; wait'}}";
    folder.run(&format!("{scenario}\nrun: {{rounds: 1, warmup: 0}}"), &[]).exits(0);
}

#[test]
fn an_oom_kill_is_named_and_another_sigkill_is_not() {
    if !has_root() {
        return;
    }
    let limited =
        [("memory", "memory.limit_in_bytes"), ("", "memory.max")].into_iter().find_map(|(controller, file)| {
            Cgroup::with(controller, file).inspect(|cgroup| fs::write(cgroup.0.join(file), "200M").unwrap())
        });
    let Some(cgroup) = limited else {
        skip("it needs a memory cgroup");
        return;
    };
    for no_swap in ["memory.swappiness", "memory.swap.max"] {
        let _ = fs::write(cgroup.0.join(no_swap), "0");
    }
    let folder = Folder::new();
    folder.compile("faults.c", "faults", &[]);
    let run = |scenario: &str, first: &str| {
        folder.run_command(scenario, &[]);
        Outcome::of(&mut folder.shell(&format!("{first}; exec \"$0\" run s.yaml --out out"))).exits(3)
    };
    let (hog, enter) = ("./faults 100000", cgroup.enter());
    for (scenario, said) in [
        (format!("workloads: {{w: {{command: {hog}}}}}"), "the workload was killed by SIGKILL from the OOM killer"),
        (format!("workloads: {{w: {{command: 'true', setup: {hog}}}}}"), "`setup` was killed by SIGKILL from the OOM"),
        (format!("workloads: {{w: {{shell: true, command: '{hog} || exit 2'}}}}"), "code 2 after the OOM killer"),
        (
            format!("services: {{db: {{command: {hog}}}}}\nworkloads: {{w: {{command: sleep 100}}}}"),
            "the service `db` was killed by SIGKILL from the OOM killer",
        ),
    ] {
        run(&scenario, &enter).says(said).says("out of memory");
    }
    // Only the host's count tells of a workload that has moved to another cgroup.
    run(&format!("workloads: {{w: {{shell: true, command: '{enter}; exec {hog}'}}}}"), ":").says("the OOM killer");

    let scenario = format!("workloads: {{w: {{shell: true, setup: '{hog}; true', command: 'kill -KILL $$'}}}}");
    let plain = run(&scenario, &enter).says("the workload was killed by SIGKILL");
    assert!(!plain.stderr.contains("OOM"), "{}", plain.stderr);
}
