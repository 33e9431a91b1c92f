//! `run --on slurm`, on a real Slurm.

mod cluster;

use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::json;

use self::cluster::Cluster;
use crate::resume::{executions, stalling};
use crate::revisions;
use crate::shards::{SCENARIO, outline};
use crate::support::{Background, Folder, Outcome, column, eventually, values};

const ON_SLURM: [&str; 2] = ["--on=slurm", "--shards=2"];

fn run(cluster: &Cluster, folder: &Folder, flags: &[&str]) -> Command {
    let mut command = folder.command(&[&["run", "s.yaml"], flags].concat());
    cluster.for_command(&mut command).env("NEW", "110");
    command
}

/// A run into `out` that has stalled in one shard, with the process and the node that it has stalled in.
struct Stalled {
    run: Background,
    workload: i32,
    node: String,
}

impl Stalled {
    fn start(cluster: &Cluster, folder: &Folder, flags: &[&str], execution: usize) -> Self {
        let mut command = run(cluster, folder, &[&ON_SLURM, flags, &["--out=out"]].concat());
        command.env("STALL", execution.to_string()).stdout(Stdio::null());
        let run = Background(command.stderr(std::fs::File::create(folder.path("said")).unwrap()).spawn().unwrap());
        eventually("a shard has stalled", || folder.path("stalled").exists());
        let (workload, node) =
            folder.read("stalled").trim().split_once(' ').map(|(a, b)| (a.parse(), b.into())).unwrap();
        folder.write("pid", format!("{}", workload.clone().unwrap()));
        Self { run, workload: workload.unwrap(), node }
    }

    fn end(mut self, folder: &Folder) -> Outcome {
        eventually("the run has ended", || self.run.0.try_wait().unwrap().is_some());
        Outcome { code: self.run.0.wait().unwrap().code(), stdout: String::new(), stderr: folder.read("said") }
    }
}

#[track_caller]
fn assert_like_a_local_run(folder: &Folder, result: &str) {
    Outcome::of(folder.command(&["run", "s.yaml", "--out=local"]).env("NEW", "110")).exits(1);
    assert_eq!(outline(folder, result), outline(folder, "local"));
    std::fs::remove_dir_all(folder.path("local")).unwrap();
}

#[test]
fn a_run_on_two_nodes_has_the_cases_the_samples_and_the_gate_of_a_local_one() {
    let Some(cluster) = Cluster::start() else { return };
    let name = "name: \"x\\n#SBATCH --hold\\n$(touch hacked)\"";
    let folder =
        stalling(&format!("{name}\n{SCENARIO}\nreports: [{{plugin: table}}, {{plugin: junit, output: junit.xml}}]"));
    for (split, out) in [("--split=cases", "out"), ("--split=rounds", "100%j '$(touch hacked)'")] {
        let comment = "--slurm-arg=--comment=a b;`touch hacked`";
        let mut command = run(&cluster, &folder, &[&ON_SLURM[..], &[split, comment, "--out", out]].concat());
        let outcome = Outcome::of(command.env("SQUEUE_PARTITION", "urgent")).exits(1).says("check failed");
        outcome.says("shards: 2 queued").says("0 running, 2 finished").prints("measured on node");
        assert_like_a_local_run(&folder, out);
        assert!(folder.read(&format!("{out}/junit.xml")).contains("<failure"));
        let left = Vec::from_iter(folder.path(out).join("slurm").read_dir().unwrap().map(|it| it.unwrap().path()));
        assert!(left.len() == 2 && left.iter().all(|path| path.extension().unwrap() == "log"), "{left:?}");
    }
    let jobs = cluster.ask("squeue -h -t all -o '%T %h %k'");
    assert_eq!(jobs, ["COMPLETED NO a b;`touch hacked`"; 4].join("\n"));
    assert_eq!(Outcome::of(&mut folder.shell("find . -name hacked")).stdout, "");

    let mut refused =
        run(&cluster, &folder, &[&ON_SLURM[..], &["--slurm-arg", "-p", "--slurm-arg=absent", "--out=no"]].concat());
    Outcome::of(&mut refused).exits(3).says("`sbatch` failed").says("invalid partition");
    assert!(!folder.path("no").exists());
}

#[test]
fn the_nodes_get_the_files_that_no_command_names_or_the_run_says_so() {
    let Some(cluster) = Cluster::start() else { return };
    let folder = crate::shards::with_scenario("workloads: {w: {command: sh count.sh, parse: json}}\nrun: {rounds: 1}");
    std::fs::create_dir(folder.path("data")).unwrap();
    folder.write("data/a", "").write("data/b", "b").write("count.sh", r#"echo "{\"n\": $(ls data | wc -l)}""#);
    let on_slurm = |out: &str| Outcome::of(&mut run(&cluster, &folder, &["--on=slurm", "--shards=1", out])).exits(0);
    on_slurm("--out=out");
    assert_eq!(crate::support::values(&folder.record(), "default", "n"), [2.0]);
    std::fs::File::create(folder.path("large")).unwrap().set_len(300 << 20).unwrap();
    on_slurm("--out=other").says("not the scenario's whole folder, since it holds more than 256 MiB");
}

#[test]
fn a_shard_whose_node_is_killed_goes_on_on_the_other() {
    let Some(cluster) = Cluster::start() else { return };
    let folder = stalling(SCENARIO);
    let stalled = Stalled::start(&cluster, &folder, &["--split=rounds"], 45);
    cluster.kill_node(&stalled.node, stalled.workload);
    let reason = format!("runs again, since {} failed", stalled.node);
    stalled.end(&folder).exits(1).says(&reason);
    assert!((61..=62).contains(&executions(&folder)), "{}", executions(&folder));
    assert_like_a_local_run(&folder, "out");
    assert_eq!(folder.record()["hosts"].as_object().unwrap().len(), 2);
}

#[test]
fn a_shard_that_is_preempted_runs_again_but_only_twice() {
    let Some(cluster) = Cluster::start() else { return };
    let folder = stalling(&SCENARIO.replace("[1, 2, 3]", "[1]"));
    folder.write("cost.sh", folder.read("cost.sh").replace(" = \"$STALL\"", " -le \"${STALL:-0}\""));
    let stalled = Stalled::start(&cluster, &folder, &[], 3);
    for time in 1..=3 {
        eventually("the shard has stalled", || executions(&folder) == time);
        cluster.ask("sbatch -p urgent -N 2 --exclusive -o /dev/null --wrap true");
    }
    let outcome = stalled.end(&folder).exits(3).says("1 case can fill only 1 shard").says("was lost 3 times");
    assert_eq!(outcome.stderr.matches("runs again, since it was preempted").count(), 2, "{outcome:?}");
    Outcome::of(&mut run(&cluster, &folder, &["--resume=out"])).exits(1);
    assert_like_a_local_run(&folder, "out");
}

#[test]
fn a_workloads_own_failure_does_not_run_again() {
    let Some(cluster) = Cluster::start() else { return };
    let folder = stalling(SCENARIO);
    folder.write("cost.sh", format!("{}\nif [ $2 = 1 ]; then echo broken >&2; exit 7; fi", folder.read("cost.sh")));
    let outcome = Outcome::of(&mut run(&cluster, &folder, &[&ON_SLURM[..], &["--out=out"]].concat())).exits(3);
    outcome.says("shard 1 failed on node").says("exited with code 7").says("broken").says("`--resume out`");
    assert_eq!((executions(&folder), cluster.ask("squeue -h -t all -r | wc -l")), (41, "2".to_owned()));
    assert_eq!((&folder.record()["status"], values(&folder.record(), "new", "cost").len()), (&json!("failed"), 20));
}

#[test]
fn an_interrupt_leaves_no_job_and_no_process_and_keeps_what_has_finished() {
    let Some(cluster) = Cluster::start() else { return };
    let folder = stalling(SCENARIO);
    let stalled = Stalled::start(&cluster, &folder, &[], 55);
    stalled.run.signal(Signal::INT);
    stalled.end(&folder).exits(130).says("cancelling the jobs").says("finished samples are kept");
    assert_eq!(cluster.ask("squeue -h"), "");
    let is_ours = |process: &std::fs::DirEntry| {
        process.path().join("exe").read_link().is_ok_and(|it| it.starts_with(folder.path("")))
    };
    assert!(!folder.is_alive("pid") && !std::fs::read_dir("/proc").unwrap().flatten().any(|it| is_ours(&it)));
    let kept = folder.record()["samples"].as_array().unwrap().len();
    assert!(folder.record()["status"] == "interrupted" && (52..60).contains(&kept), "{kept}");

    Outcome::of(&mut run(&cluster, &folder, &["--resume=out"])).exits(1);
    assert!(executions(&folder) <= 64, "{}", executions(&folder));
    assert_like_a_local_run(&folder, "out");
}

#[test]
fn the_jobs_outlive_a_submitter_that_is_killed_and_are_picked_up_again() {
    let Some(cluster) = Cluster::start() else { return };
    let folder = stalling(SCENARIO);
    let wait = format!("until [ -e {} ]; do sleep 0.05; done", folder.path("go").display());
    folder.write("cost.sh", folder.read("cost.sh").replace("exec sleep 600", &wait));
    let stalled = Stalled::start(&cluster, &folder, &[], 30);
    Outcome::of(&mut run(&cluster, &folder, &["--resume=out"])).exits(2).says("is still going");
    stalled.run.signal(Signal::KILL);
    stalled.end(&folder);

    let mut resumed = run(&cluster, &folder, &[&ON_SLURM[..], &["--resume=out"]].concat());
    let mut resumed = Background(
        resumed.stdout(Stdio::null()).stderr(std::fs::File::create(folder.path("said")).unwrap()).spawn().unwrap(),
    );
    eventually("the running job is seen", || folder.read("said").contains("1 running"));
    folder.write("go", "");
    assert_eq!(resumed.0.wait().unwrap().code(), Some(1));
    assert_eq!((executions(&folder), cluster.ask("squeue -h -t all -r | wc -l")), (60, "2".to_owned()));
    assert_like_a_local_run(&folder, "out");
}

#[test]
fn a_result_folder_that_the_nodes_lack_is_named_and_revisions_need_no_other() {
    let (folder, hidden) = (revisions::repository(), Folder::new());
    let hide = |path: std::path::PathBuf| format!("mount -t tmpfs none {}", path.display());
    let Some(cluster) = Cluster::start_after(&[hide(hidden.path("")), hide(folder.path("repo"))].join(" && ")) else {
        return;
    };
    folder.write("s.yaml", format!("version: 1\n{}", revisions::SCENARIO));
    let on_slurm = |flags: &[&str]| Outcome::of(&mut run(&cluster, &folder, &[&ON_SLURM[..], flags].concat()));

    on_slurm(&["--revisions=v1,v4", "--split=rounds", "--rounds=4", "--out=out"]).exits(0);
    let record = folder.record();
    assert_eq!([values(&record, "v1", "cost"), values(&record, "v4", "cost")], [[1.0; 4], [4.0; 4]]);
    assert_eq!(column(&column(&record["cases"][0]["variants"], "revision"), "subject"), json!(["Cost 1", "Cost 4"]));
    assert_eq!(folder.read("builds").lines().count(), 2);

    let out = hidden.path("out").display().to_string();
    on_slurm(&["--revisions=v1,v4", "--out", &out]).exits(3).says("the nodes seem not to share that folder");
    on_slurm(&["--against=main", "--out=tree"]).exits(3).says("does not share the working tree");
    assert_eq!(cluster.ask("squeue -h"), "");
}
