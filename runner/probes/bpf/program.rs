//! One loaded BPF program, with its maps.

use std::cell::Cell;
use std::ffi::OsStr;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::Context;
use libbpf_rs::{ErrorKind, Link, Map, MapCore, MapFlags, Object, ObjectBuilder, ProgramMut, Result};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::adopt::adopt_tasks;
use super::link::LinkKind;
use crate::host::Aligned;
use crate::plan::MOST_COUNTERS;
use crate::probes::abi::{self, field, sum};
use crate::scenario::Action;

const SWITCH_PROGRAM: &str = "runner_switch";

static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/probes.bpf.o")));

/// What is fixed when a program is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProgramConfig {
    pub link: LinkKind,
    /// Count only a process and its descendants. Otherwise the link must be filtered by pid.
    pub follow_tree: bool,
    pub action: Action,
    /// How many counters `latency` reads.
    pub counters: usize,
    /// The service's number. A service outlives executions, so it needs its own map of tasks, and so its own program.
    pub service: Option<usize>,
}

/// What a counting program has seen, over all CPUs.
pub struct Counts {
    pub hits: u64,
    pub entries: u64,
    /// The hits, corrected for inlined copies and loops. A thread that is killed in a loop can leave this one short.
    pub calls: u64,
}

pub struct Program {
    pub config: ProgramConfig,
    /// The tracepoints that pass membership of the tree on to children.
    _tree_links: Vec<Link>,
    /// Whether a process has been made the root of the tree.
    has_root: Cell<bool>,
    object: Object,
}

impl Program {
    pub fn load(config: ProgramConfig) -> Result<Self> {
        let mut open = ObjectBuilder::default().name("runner")?.open_memory(&OBJECT.0)?;
        let follows_tree = |name: &OsStr| name == "runner_fork" || name == "runner_exec";
        // Only one action's program is loaded, because loading one that prints turns a trace event on.
        for mut program in open.progs_mut() {
            if program.name() != config.program() {
                let is_needed = config.counters > 0 && program.name() == SWITCH_PROGRAM;
                program.set_autoload(is_needed || config.follow_tree && follows_tree(program.name()));
                continue;
            }
            config.link.prepare(&mut program);
        }
        let mut settings = [0; size_of::<abi::config>()];
        for (offset, value) in [
            (offset_of!(abi::config, follow_tree), config.follow_tree.into()),
            (offset_of!(abi::config, session), (config.link == LinkKind::Session).into()),
            (offset_of!(abi::config, counters), config.counters as u32),
        ] {
            settings[offset..][..size_of::<u32>()].copy_from_slice(&u32::to_ne_bytes(value));
        }
        for mut map in open.maps_mut() {
            if map.name() == ".rodata.config" {
                map.set_initial_value(&settings)?;
            } else if map.name().as_encoded_bytes().starts_with(b"latency_") {
                map.set_autocreate(config.action == Action::Latency)?;
            }
            if map.name() == "latency_events" {
                map.set_max_entries((libbpf_rs::num_possible_cpus()? * MOST_COUNTERS) as u32)?;
            }
        }
        let object = open.load()?;
        let tracepoints = object.progs_mut().filter(|program| program.autoload() && follows_tree(program.name()));
        let tree_links = tracepoints.map(|program| program.attach()).collect::<Result<_>>()?;
        Ok(Self { config, _tree_links: tree_links, has_root: Cell::new(false), object })
    }

    pub fn can_attach(&self) -> bool {
        self.config.link.works(self.main().as_fd())
    }

    /// Resets `slot`, to measure the process `pid` in it.
    pub fn begin(&self, pid: Pid, slot: u32) -> anyhow::Result<()> {
        self.clear(slot)?;
        if !self.config.follow_tree {
            return Ok(());
        }
        // A call may have begun just as the last execution's link was closed.
        if self.config.service.is_some() && self.config.action == Action::Latency {
            self.forget_open_calls(slot)?;
        }
        self.enter(pid)
    }

    /// Sees to it that the tree holds the process of an execution. A service that was not followed already runs.
    pub fn enter(&self, pid: Pid) -> anyhow::Result<()> {
        match self.config.service {
            None => self.follow(pid),
            Some(_) if self.has_root.get() => Ok(()),
            Some(_) => self.set_root(pid, 1).and_then(|()| adopt_tasks(&self.map("tree"))),
        }
    }

    /// Makes a process that is yet to exec the root of the tree.
    pub fn follow(&self, pid: Pid) -> anyhow::Result<()> {
        self.set_root(pid, 0)
    }

    /// `image` is its value in the map.
    fn set_root(&self, pid: Pid, image: u64) -> anyhow::Result<()> {
        const FAILED: &str = "cannot follow the tasks of the probed process";
        // A pidfd names the task whatever PID namespace the runner is in.
        let task = pidfd_open(pid, PidfdFlags::empty()).map_err(std::io::Error::from).context(FAILED)?;
        self.has_root.set(true);
        self.map("tree").update(&task.as_raw_fd().to_ne_bytes(), &image.to_ne_bytes(), MapFlags::ANY).context(FAILED)
    }

    pub fn clear(&self, slot: u32) -> Result<()> {
        if self.config.action == Action::Latency {
            self.map("latency_kept").update(&0_u32.to_ne_bytes(), &0_u64.to_ne_bytes(), MapFlags::ANY)?;
        }
        let zeros = vec![vec![0; self.results().value_size() as usize]; libbpf_rs::num_possible_cpus()?];
        self.results().update_percpu(&slot.to_ne_bytes(), &zeros, MapFlags::ANY)
    }

    /// Attaches the program that keeps threads' counters. It runs at every context switch of the host, so keep it brief.
    pub fn follow_switches(&self) -> Result<Link> {
        self.object.progs_mut().find(|it| it.name() == SWITCH_PROGRAM).expect("it is in the C source").attach()
    }

    /// Each CPU's results for a slot: a `totals` for the action `latency`, and else a `counts`.
    pub fn read(&self, slot: u32) -> Result<Vec<Vec<u8>>> {
        Ok(self.results().lookup_percpu(&slot.to_ne_bytes(), MapFlags::ANY)?.unwrap_or_default())
    }

    pub fn counts(&self, slot: u32) -> Result<Counts> {
        let cpus = self.read(slot)?;
        let (hits, correction) =
            (sum(&cpus, offset_of!(abi::counts, hits)), sum(&cpus, offset_of!(abi::counts, correction)));
        let calls = hits.saturating_add_signed(correction.cast_signed());
        Ok(Counts { hits, entries: sum(&cpus, offset_of!(abi::counts, entries)), calls })
    }

    /// Deletes a slot's calls that have begun and not ended, and returns their number.
    pub fn forget_open_calls(&self, slot: u32) -> Result<u64> {
        let (calls, mut count) = (self.map("latency_calls"), 0);
        for caller in
            Vec::from_iter(calls.keys().filter(|it| field(it, offset_of!(abi::caller, slot)) == u64::from(slot)))
        {
            // A thread of a service may still be in the program, and end its call first.
            let Some(call) = calls.lookup(&caller, MapFlags::ANY)? else { continue };
            let open =
                field(&call, offset_of!(abi::call, is_running)) * (1 + field(&call, offset_of!(abi::call, doubtful)));
            match calls.delete(&caller) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                deleted => count += deleted.map(|()| open)?,
            }
        }
        Ok(count)
    }

    fn results(&self) -> Map<'_> {
        self.map(if self.config.action == Action::Latency { "latency_totals" } else { "hits" })
    }

    pub fn main(&self) -> ProgramMut<'_> {
        self.object.progs_mut().find(|program| program.name() == self.config.program()).expect("it is in the C source")
    }

    pub fn map(&self, name: &str) -> Map<'_> {
        self.object.maps().find(|map| map.name() == name).expect("it is in the C source")
    }
}

impl ProgramConfig {
    pub fn new(link: LinkKind, follow_tree: bool, action: Action) -> Self {
        // `empty` and `count` share a program.
        let action = if action == Action::Empty { Action::Count } else { action };
        Self { link, follow_tree, action, counters: 0, service: None }
    }

    fn program(self) -> &'static str {
        match self.action {
            Action::Printk if self.link == LinkKind::Tracepoint => "runner_tp_printk",
            _ if self.link == LinkKind::Tracepoint => "runner_tp_empty",
            Action::Count | Action::Empty => "runner_empty",
            Action::Printk => "runner_printk",
            Action::Latency => "runner_latency",
        }
    }
}
