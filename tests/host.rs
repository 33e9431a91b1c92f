//! What the runner notices of the host during a case, in real cgroups and beside real load.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::{Background, Folder, Outcome, column, has_root, say_skipped, skip};

/// A cgroup that the test has made, with a child `inner`. Both go with it.
struct Cgroup {
    path: PathBuf,
    is_unified: bool,
}

impl Cgroup {
    /// `None` if the test must skip.
    fn new(controller: &str) -> Option<Self> {
        if !has_root() {
            return None;
        }
        let (top, memberships) = (Path::new("/sys/fs/cgroup"), fs::read_to_string("/proc/self/cgroup").unwrap());
        let mut lines = memberships.lines().map(|line| Vec::from_iter(line.splitn(3, ':')));
        let own = lines.find(|parts| parts[1].split(',').any(|name| name == controller)).map(|parts| parts[2]);
        // In version 2, a cgroup with processes cannot give its children a controller.
        let parent = own.map_or(top.to_owned(), |own| top.join(controller).join(&own[1..]));
        Self::make(&parent, own.is_none(), Some(controller).filter(|_| own.is_none()))
    }

    /// `enabled` is a controller that version 2 is to give the child.
    fn make(parent: &Path, is_unified: bool, enabled: Option<&str>) -> Option<Self> {
        let cgroup = Self { path: parent.join(format!("runner-test-{}", fastrand::u64(..))), is_unified };
        let made = fs::create_dir(&cgroup.path).and_then(|()| fs::create_dir(cgroup.path.join("inner")));
        let enable = |name| fs::write(cgroup.path.join("cgroup.subtree_control"), format!("+{name}"));
        let made = made.and_then(|()| enabled.map_or(Ok(()), enable));
        made.inspect_err(|error| say_skipped(&format!("it cannot make a cgroup in {}: {error}", parent.display())))
            .ok()?;
        Some(cgroup)
    }

    /// Writes the file that version 1 or version 2 has for a setting.
    fn set(&self, files: [&str; 2], value: &str) {
        fs::write(self.path.join(files[usize::from(self.is_unified)]), value).unwrap();
    }

    fn with_quota(microseconds: &str) -> Option<Self> {
        let cgroup = Self::new("cpu")?;
        cgroup.set(["cpu.cfs_quota_us", "cpu.max"], microseconds);
        // On a busy host, only a large weight gets it enough CPU to reach the quota.
        cgroup.set(["cpu.shares", "cpu.weight"], "10000");
        Some(cgroup)
    }

    /// Runs a script in `inner`, where the binary is `$0`.
    fn shell(&self, folder: &Folder, script: &str) -> Outcome {
        Outcome::of(&mut folder.shell(&format!("echo $$ >{}/inner/cgroup.procs && {script}", self.path.display())))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(self.path.join("inner"));
        let _ = fs::remove_dir(&self.path);
    }
}

const RUN: &str = "\"$0\" run s.yaml --out out --plugin json";

/// A folder with `./burn` and `s.yaml`. The plugin is compiled here, outside any cgroup's limits.
fn with_scenario(scenario: &str) -> Folder {
    let folder = Folder::new();
    folder.runner(&["bench", "true", "--rounds", "1", "--out", "warm", "--plugin", "json"]).exits(0);
    folder.compile("host/burn.c", "burn", &[]).write("s.yaml", format!("version: 1\n{scenario}\n"));
    folder
}

fn warns_of(record: &Value, kind: &str) -> bool {
    column(&record["warnings"], "kind").as_array().unwrap().iter().any(|it| it == kind)
}

#[track_caller]
fn condition(record: &Value, name: &str) -> f64 {
    record["conditions"][0][name].as_f64().unwrap_or_else(|| panic!("no `{name}` in {}", record["conditions"]))
}

fn allowed_cpus() -> Vec<usize> {
    let set = rustix::thread::sched_getaffinity(None).unwrap();
    (0..rustix::thread::CpuSet::MAX_CPU).filter(|cpu| set.is_set(*cpu)).collect()
}

#[test]
fn an_ancestors_quota_is_named_and_a_check_on_wall_time_does_not_pass() {
    let Some(cgroup) = Cgroup::with_quota("10000") else { return };
    let folder = with_scenario(
        "workloads: {w: {command: ./burn 12}}\nvariants: {old: {}, new: {}}\nrun: {rounds: 10}
checks: [{max-regression: 900%}]",
    );
    let outcome = cgroup.shell(&folder, RUN).says("CPU quota of 0.1 CPUs (10 ms in every 100 ms)");
    let Value::Object(request) = outcome.json() else { panic!("{outcome:?}") };
    assert_eq!(request["record"]["host"]["cpu-quota"], 0.1);
    assert!(condition(&request["record"], "cpu-throttled") > 0.02);
    assert_eq!(request["analysis"]["checks"][0]["status"], "inconclusive");
    assert!(request["analysis"]["comparisons"][0]["caveats"].as_array().unwrap().contains(&"cpu-throttled".into()));
    cgroup.shell(&folder, "\"$0\" doctor").exits(0).prints("limited to 0.1 CPUs");
}

#[test]
fn a_quota_that_stops_only_a_hook_is_recorded_and_not_warned_of() {
    let Some(cgroup) = Cgroup::with_quota("30000") else { return };
    // The pause lets a new period begin, with all its quota.
    let folder = with_scenario(
        "workloads: {w: {shell: true, prepare: './burn 100; sleep 0.25', command: 'true'}}\nrun: {rounds: 2, warmup: 0}",
    );
    cgroup.shell(&folder, RUN).exits(0);
    let record = folder.record();
    assert_eq!((condition(&record, "cpu-throttled"), warns_of(&record, "cpu-throttled")), (0.0, false));
    assert!(!fs::read_to_string(cgroup.path.join("cpu.stat")).unwrap().contains("nr_throttled 0\n"));
}

#[test]
fn throttling_is_noticed_inside_a_cgroup_namespace() {
    let Some(cgroup) = Cgroup::with_quota("10000") else { return };
    let folder = with_scenario("workloads: {w: {command: ./burn 25}}\nrun: {rounds: 3, warmup: 0}");
    cgroup.shell(&folder, &format!("unshare --cgroup {RUN}")).exits(0).says("CPU quota of 0.1 CPUs");
    if !cgroup.path.join("cpu.stat.local").exists() {
        return say_skipped("only Linux 6.6 or later shows the cost of a hidden quota");
    }
    // As in a container, the only mount shows `inner` as the root.
    let hide = format!("mkdir cg && mount --bind {}/inner cg && umount -l /sys/fs/cgroup", cgroup.path.display());
    let script = format!("rm -r out; unshare --cgroup --mount sh -c '{hide} && {RUN}' \"$0\"");
    cgroup.shell(&folder, &script).exits(0).says("CPU quota of a cgroup that is hidden");
    assert!(folder.record()["host"]["cpu-quota"].is_null());
}

#[test]
fn other_work_on_the_workloads_cpu_is_a_caveat_that_leaves_the_verdict() {
    let cpu = allowed_cpus()[0];
    let folder = with_scenario(&format!(
        "workloads: {{w: {{command: './burn {{{{ ms }}}}'}}}}\nparams: {{ms: 3}}
variants: {{old: {{}}, new: {{params: {{ms: 40}}}}}}\nrun: {{rounds: 12, cpus: [{cpu}]}}"
    ));
    // Each has a session of its own, as the workload may, since the scheduler can share a CPU by session.
    let hog = || {
        let mut command = Command::new("setsid");
        Background::start(command.args(["taskset", "-c", &cpu.to_string()]).arg(folder.path("burn")).arg("60000"))
    };
    let _hogs = [hog(), hog(), hog()];
    let request = Outcome::of(&mut folder.shell(RUN)).exits(0).says("other work took").json();
    assert!(condition(&request["record"], "other-work") > 0.4 && condition(&request["record"], "idle") < 0.1);
    let comparison = &request["analysis"]["comparisons"][0];
    assert_eq!(comparison["verdict"], "worse");
    assert!(comparison["caveats"].as_array().unwrap().contains(&"busy-host".into()), "{comparison}");
}

/// Other tests are other work, so the known answer is a bound: no CPU time is both the runner's and another's.
#[test]
fn hooks_services_and_unwaited_children_are_not_other_work() {
    let service = "services: {s: {shell: true, restart: round, ready: {log: up},
  command: './burn 350; echo up; exec sleep 600'}}";
    for scenario in [
        "workloads: {w: {command: ./burn 350}}",
        "workloads: {w: {command: 'true', prepare: ./burn 350}}",
        "workloads: {w: {command: ./burn 350 ignored}}",
        "workloads: {w: {shell: true, command: '(./burn 350 &) | cat'}}",
        &format!("workloads: {{w: {{command: 'true'}}}}\n{service}"),
    ] {
        let folder = with_scenario(&format!("{scenario}\nrun: {{rounds: 2, warmup: 0}}"));
        Outcome::of(&mut folder.shell(&format!("taskset -c {} {RUN}", allowed_cpus()[0]))).exits(0);
        let record = folder.record();
        let (own, other) = (0.7 / condition(&record, "duration"), condition(&record, "other-work"));
        assert!(own + other < 1.15, "{scenario}: {}", record["conditions"]);
    }
}

#[test]
fn thrashing_under_a_memory_limit_is_warned_of() {
    let Some(cgroup) = Cgroup::new("memory") else { return };
    // The pages of a temporary folder may be in memory alone, where they cannot be dropped.
    let data = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    if fs::read("/proc/pressure/memory").is_err() {
        return say_skipped("this kernel does not account for pressure");
    }
    data.as_file().set_len(512 << 20).unwrap();
    cgroup.set(["memory.limit_in_bytes", "memory.max"], "96M");
    let folder = with_scenario(&format!(
        "workloads: {{w: {{command: ./burn 1500 {}}}}}\nrun: {{rounds: 1, warmup: 1}}",
        data.path().display()
    ));
    // Only version 2 has a cgroup's own pressure. The host's is an average over all CPUs that other tests keep busy.
    let beside = if cgroup.is_unified { None } else { Cgroup::make(Path::new("/sys/fs/cgroup/unified"), true, None) };
    if !cgroup.is_unified && beside.is_none() {
        return;
    }
    let join = beside.as_ref().map_or(String::new(), |it| format!("echo $$ >{}/inner/cgroup.procs", it.path.display()));
    cgroup.shell(&folder, &format!("{{ {join}\n{RUN}; }}")).exits(0);
    assert!(warns_of(&folder.record(), "memory-pressure"), "{}", folder.record()["conditions"]);
}

#[test]
fn a_cpuset_that_shrinks_during_a_case_is_warned_of() {
    let cpus = allowed_cpus();
    if cpus.len() < 2 && !skip("it needs two CPUs") {
        return;
    }
    let Some(cgroup) = Cgroup::new("cpuset") else { return };
    for folder in [cgroup.path.clone(), cgroup.path.join("inner")] {
        fs::write(folder.join("cpuset.cpus"), format!("{},{}", cpus[0], cpus[1])).unwrap();
        fs::write(folder.join("cpuset.mems"), "0").unwrap();
    }
    let shrink = format!("echo {} >{}/inner/cpuset.cpus", cpus[0], cgroup.path.display());
    let folder = with_scenario(&format!(
        "workloads: {{a: {{command: 'true'}}, b: {{shell: true, command: '{shrink}'}}, c: {{command: 'true'}}}}
run: {{rounds: 2}}"
    ));
    let outcome = cgroup.shell(&folder, RUN).exits(0).says("changed during case `b`: it had 2, then 1");
    assert_eq!(outcome.stderr.matches("changed during").count(), 1, "{}", outcome.stderr);
}
