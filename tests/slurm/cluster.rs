//! A real Slurm on loopback, with two nodes and no accounting. All of it lives in a scratch folder.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Background, Folder, Outcome, eventually, has_root, skip};

const NODES: [&str; 2] = ["node1", "node2"];

pub struct Cluster {
    /// Each node's, then the controller, then munge.
    daemons: Vec<Background>,
    folder: Folder,
}

impl Cluster {
    pub fn start() -> Option<Self> {
        Self::start_after("true")
    }

    /// Each node has mounts of its own, and first runs `script`.
    pub fn start_after(script: &str) -> Option<Self> {
        let is_installed = || Command::new("slurmd").arg("-V").output().is_ok() || skip("Slurm is not installed");
        if !has_root() || !is_installed() {
            return None;
        }
        let mut cluster = Self { daemons: Vec::new(), folder: Folder::new() };
        let (folder, home) = (&cluster.folder, cluster.folder.path("").display().to_string());
        folder.write("key", fastrand::u128(..).to_string().repeat(4)).write("cgroup.conf", "CgroupPlugin=cgroup/v1\n");
        for (name, mode) in [("", 0o755), ("key", 0o600)] {
            std::fs::set_permissions(folder.path(name), std::fs::Permissions::from_mode(mode)).unwrap();
        }
        folder.write("slurm.conf", configuration(&home));
        let files = ["key-file=key", "socket=munge", "pid-file=munge.pid", "seed-file=seed"];
        let files = files.map(|it| format!("--{}", it.replace('=', &format!("={home}"))));
        let munge = Background::start(Command::new("munged").args(["--foreground", "--force"]).args(files));
        eventually("munge listens", || folder.path("munge").exists());
        let controller = Background::start(cluster.command("slurmctld").arg("-D"));
        let node = |name| {
            let script = format!("{script} && exec slurmd -D -N {name}");
            Background::start(cluster.command("unshare").args(["--mount", "sh", "-c", &script]))
        };
        cluster.daemons = NODES.map(node).into_iter().chain([controller, munge]).collect();
        eventually("both nodes are idle", || cluster.ask("sinfo -h -p all -o %D:%T") == "2:idle");
        Some(cluster)
    }

    /// Has a command use this cluster, and no other.
    pub fn for_command<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        command.env("SLURM_CONF", self.folder.path("slurm.conf")).env_remove("SLURM_CLUSTERS")
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        self.for_command(&mut command).current_dir(self.folder.path(""));
        command
    }

    /// What a line of Slurm's commands prints.
    pub fn ask(&self, script: &str) -> String {
        Outcome::of(self.command("sh").args(["-c", script])).stdout.trim().to_owned()
    }

    /// Kills a node's daemon, and a job's processes from `workload` up to its `slurmstepd`, as a loss of power would.
    pub fn kill_node(&self, name: &str, workload: i32) {
        self.daemons[NODES.iter().position(|node| *node == name).unwrap()].signal(Signal::KILL);
        let mut line = vec![workload];
        let field = |pid: i32, name: &str| {
            let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
            status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().to_owned()
        };
        while field(line[0], "Name:") != "slurmstepd" {
            line.insert(0, field(line[0], "PPid:").parse().unwrap());
        }
        line.into_iter().for_each(|pid| _ = kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL));
        // The controller would do this itself, after `SlurmdTimeout`.
        self.ask(&format!("scontrol update nodename={name} state=down reason=killed"));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if !self.daemons.is_empty() {
            self.ask("timeout 10 sh -c 'scancel --me; while squeue -h -t R,CG | grep -q .; do sleep 0.1; done'");
        }
        if std::thread::panicking() {
            eprintln!("{}", self.ask("tail -n 12 *.log"));
        }
    }
}

/// Jobs of the partition `urgent` preempt the others.
fn configuration(home: &str) -> String {
    let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [controller, first, second] = listeners.each_ref().map(|it| it.local_addr().unwrap().port());
    let system = rustix::system::uname();
    let host = system.nodename().to_str().unwrap().split('.').next().unwrap();
    format!(
        "ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller}
SlurmUser=root
AuthInfo=socket={home}munge
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
StateSaveLocation={home}state
SlurmctldPidFile={home}controller.pid
SlurmctldLogFile={home}controller.log
SlurmdSpoolDir={home}%n
SlurmdPidFile={home}%n.pid
SlurmdLogFile={home}%n.log
NodeName=node1 NodeHostname=node1 NodeAddr=127.0.0.1 Port={first} CPUs=2
NodeName=node2 NodeHostname=node2 NodeAddr=127.0.0.1 Port={second} CPUs=2
PartitionName=all Nodes=ALL Default=YES
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"
    )
}
