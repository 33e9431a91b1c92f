//! One loaded BPF program, with its maps.

use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd};

use libbpf_rs::{
    ErrorKind, Link, Map, MapCore, MapFlags, Object, ObjectBuilder, ProgramMut, Result, UprobeMultiOpts, UprobeOpts,
};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::detach::Witness;
use super::kernel::LinkKind;
use super::latency::Totals;
use super::place::{Place, Site};
use crate::plan::MOST_COUNTERS;
use crate::scenario::Action;

/// The size of the map `hits`: the most probes in one execution.
pub const SLOTS: usize = 1024;
/// The size of the map `latency_totals`: the most of those that may be `latency` probes.
pub const LATENCY_SLOTS: usize = 64;
const SWITCH_PROGRAM: &str = "runner_switch";

#[repr(C, align(8))]
struct Aligned<T: ?Sized>(T);

static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/probes.bpf.o")));

/// What is fixed when a program is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flavor {
    pub link: LinkKind,
    /// Count only a process and its descendants. Otherwise the link must be filtered by pid.
    pub follow_tree: bool,
    pub action: Action,
    /// How many counters `latency` reads.
    pub counters: usize,
    /// As in `Subject`. A service outlives executions, so it needs a tree of its own, and a tree is part of a program.
    pub service: Option<usize>,
}

/// `struct counts` of the C source.
pub struct Counts {
    pub hits: u64,
    pub entries: u64,
    correction: u64,
}

impl Counts {
    /// A thread that is killed between taking a call back and making it again leaves one too few.
    pub fn calls(&self) -> u64 {
        self.hits.saturating_add_signed(self.correction.cast_signed())
    }
}

/// Links, each with the means to see its breakpoints go.
pub type Links = Vec<(Link, Witness)>;

pub struct Program {
    pub flavor: Flavor,
    /// The tracepoints that pass membership of the tree on to children.
    _tree_links: Vec<Link>,
    object: Object,
}

impl Program {
    pub fn load(flavor: Flavor) -> Result<Self> {
        libbpf_rs::set_print(None);
        let mut open = ObjectBuilder::default().name("runner")?.open_memory(&OBJECT.0)?;
        let follows_tree = |name: &OsStr| name == "runner_fork" || name == "runner_exec";
        // Only one action's program is loaded, because loading one that prints turns a trace event on.
        for mut program in open.progs_mut() {
            if program.name() != flavor.program() {
                let is_needed = flavor.counters > 0 && program.name() == SWITCH_PROGRAM;
                program.set_autoload(is_needed || flavor.follow_tree && follows_tree(program.name()));
                continue;
            }
            flavor.link.prepare(&mut program);
        }
        let config = [flavor.follow_tree.into(), (flavor.link == LinkKind::Session).into(), flavor.counters as u32]
            .map(u32::to_ne_bytes);
        for mut map in open.maps_mut() {
            if map.name() == ".rodata.config" {
                map.set_initial_value(config.as_flattened())?;
            } else if map.name().as_encoded_bytes().starts_with(b"latency_") {
                map.set_autocreate(flavor.action == Action::Latency)?;
            }
            if map.name() == "latency_events" {
                map.set_max_entries((libbpf_rs::num_possible_cpus()? * MOST_COUNTERS) as u32)?;
            }
        }
        let object = open.load()?;
        let tracepoints = object.progs_mut().filter(|program| program.autoload() && follows_tree(program.name()));
        let tree_links = tracepoints.map(|program| program.attach()).collect::<Result<_>>()?;
        Ok(Self { flavor, _tree_links: tree_links, object })
    }

    pub fn can_attach(&self) -> bool {
        self.flavor.link.works(self.main().as_fd())
    }

    /// Makes ready to measure the process `pid` in `slot`, from zero.
    pub fn begin(&self, pid: Pid, slot: u32) -> Result<()> {
        self.clear(slot)?;
        if !self.flavor.follow_tree {
            return Ok(());
        }
        match self.flavor.service {
            None => self.follow(pid)?,
            // A call may have begun just as the last execution's link was closed.
            Some(_) if self.flavor.action == Action::Latency => drop(self.forget_open_calls(slot)?),
            Some(_) => {}
        }
        Ok(())
    }

    /// Makes a process that is yet to exec the root of the tree.
    pub fn follow(&self, pid: Pid) -> Result<()> {
        // A pidfd names the task whatever PID namespace the runner is in.
        let task = pidfd_open(pid, PidfdFlags::empty()).map_err(std::io::Error::from)?;
        self.map("tree").update(&task.as_raw_fd().to_ne_bytes(), &0_u64.to_ne_bytes(), MapFlags::ANY)
    }

    pub fn clear(&self, slot: u32) -> Result<()> {
        let (map, size) = match self.flavor.action {
            Action::Latency => ("latency_totals", Totals::SIZE),
            _ => ("hits", size_of::<Counts>()),
        };
        if self.flavor.action == Action::Latency {
            self.map("latency_kept").update(&0_u32.to_ne_bytes(), &0_u64.to_ne_bytes(), MapFlags::ANY)?;
        }
        let zeros = vec![vec![0; size]; libbpf_rs::num_possible_cpus()?];
        self.map(map).update_percpu(&slot.to_ne_bytes(), &zeros, MapFlags::ANY)
    }

    /// Adds the links as it makes them, so that after a failure too the caller closes them.
    pub fn attach(
        &self,
        place: &Place,
        on_return: bool,
        only: Option<Pid>,
        slot: u32,
        links: &mut Links,
    ) -> Result<()> {
        link(&self.main(), self.flavor.link, place, on_return, only, |site| site.role.cookie(slot), links)
    }

    /// Keeps each thread's counters up to date. It runs at every switch of the host, so only for one execution.
    pub fn follow_switches(&self) -> Result<Link> {
        self.object.progs_mut().find(|it| it.name() == SWITCH_PROGRAM).expect("it is in the C source").attach()
    }

    pub fn counts(&self, slot: u32) -> Result<Counts> {
        let cpus = self.map("hits").lookup_percpu(&slot.to_ne_bytes(), MapFlags::ANY)?.unwrap_or_default();
        let sum = |field| cpus.iter().filter_map(|cpu| word(cpu, field)).fold(0, u64::wrapping_add);
        Ok(Counts { hits: sum(0), entries: sum(1), correction: sum(2) })
    }

    /// For when the links are closed. The calls that are still open are dropped, and forgotten.
    pub fn totals(&self, slot: u32) -> Result<Totals> {
        let cpus = self.map("latency_totals").lookup_percpu(&slot.to_ne_bytes(), MapFlags::ANY)?.unwrap_or_default();
        let mut totals = Totals::new(|field| cpus.iter().filter_map(move |cpu| word(cpu, field)));
        totals.dropped += self.forget_open_calls(slot)?;
        Ok(totals)
    }

    /// Tells how many there were.
    fn forget_open_calls(&self, slot: u32) -> Result<u64> {
        let (calls, mut count) = (self.map("latency_calls"), 0);
        for caller in Vec::from_iter(calls.keys().filter(|caller| word(caller, 0) == Some(slot.into()))) {
            // A thread of a service may still be in the program, and end its call first.
            let Some(call) = calls.lookup(&caller, MapFlags::ANY)? else { continue };
            let [is_running, doubtful] = [0, 1].map(|field| word(&call, field).unwrap_or(0));
            match calls.delete(&caller) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                deleted => count += deleted.map(|()| is_running * (1 + doubtful))?,
            }
        }
        Ok(count)
    }

    pub fn main(&self) -> ProgramMut<'_> {
        self.object.progs_mut().find(|program| program.name() == self.flavor.program()).expect("it is in the C source")
    }

    pub fn map(&self, name: &str) -> Map<'_> {
        self.object.maps().find(|map| map.name() == name).expect("it is in the C source")
    }
}

impl Flavor {
    pub fn new(link: LinkKind, follow_tree: bool, action: Action) -> Self {
        // The two share a program.
        Self {
            link,
            follow_tree,
            action: if action == Action::Empty { Action::Count } else { action },
            counters: 0,
            service: None,
        }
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

/// Attaches any program that was loaded for this kind of link, as [`Program::attach`] does.
pub fn link(
    program: &ProgramMut<'_>,
    kind: LinkKind,
    place: &Place,
    on_return: bool,
    only: Option<Pid>,
    cookie: impl Fn(&Site) -> u64,
    links: &mut Links,
) -> Result<()> {
    let filter = only.map_or(-1, Pid::as_raw_pid);
    let semaphore = |site: &Site| site.semaphore.unwrap_or(0) as usize;
    if kind == LinkKind::PerfEvent {
        for site in &place.sites {
            let witness = Witness::new(&place.path, &[site.offset])?;
            let options = UprobeOpts {
                ref_ctr_offset: semaphore(site),
                cookie: cookie(site),
                retprobe: on_return,
                ..UprobeOpts::default()
            };
            let link = program.attach_uprobe_with_opts(filter, &place.path, site.offset as usize, options)?;
            links.push((link, witness));
        }
        return Ok(());
    }
    let offsets = Vec::from_iter(place.sites.iter().map(|site| site.offset));
    let witness = Witness::new(&place.path, &offsets)?;
    let session = kind == LinkKind::Session;
    let options = UprobeMultiOpts {
        offsets: offsets.iter().map(|offset| *offset as usize).collect(),
        ref_ctr_offsets: place.sites.iter().map(semaphore).collect(),
        cookies: place.sites.iter().map(cookie).collect(),
        retprobe: on_return && !session,
        session,
        ..UprobeMultiOpts::default()
    };
    links.push((program.attach_uprobe_multi_with_opts(filter, &place.path, "", options)?, witness));
    Ok(())
}

/// A field of a C struct that has only 64-bit ones.
fn word(bytes: &[u8], position: usize) -> Option<u64> {
    bytes.as_chunks().0.get(position).copied().map(u64::from_ne_bytes)
}
