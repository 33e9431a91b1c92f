//! Finds out what this kernel supports, and loads the program that suits each probe.

use std::cell::RefCell;
use std::rc::Rc;

use super::bpf::LinkCloser;
use super::bpf::latency::Totals;
use super::bpf::libbpf::{Failure, capture};
use super::bpf::link::{LinkKind, Links, Uprobes};
use super::bpf::program::{Program, ProgramConfig};
use super::errors::{NO_CHILDREN, ON_RETURN, check_perf_events, check_spare_files, refused};
use super::place::{Finder, Place, Returns, Role};
use crate::instrument::Target;
use crate::plan::{Probe, ProbeKind};
use crate::problem::Problem;
use crate::scenario::{Action, Instruction};
use crate::workloads;

/// Set to `perf-event`, it makes the runner attach as it would on a kernel older than 6.6.
const LINK_VARIABLE: &str = "RUNNER_UPROBE_LINK";

const LOADING: &str = "loading a BPF program";

/// The programs of a run. Having one proves that this host and user can attach uprobes.
pub struct Prober {
    /// First, so that links are closed before their programs.
    closer: RefCell<LinkCloser>,
    programs: RefCell<Vec<Rc<Program>>>,
    pub(super) link: LinkKind,
    pub(super) finder: Finder,
    floors: RefCell<Vec<(FloorKey, Option<f64>)>>,
}

/// A program, and whether the entry that it is attached to is single-stepped.
type FloorKey = (ProgramConfig, bool);

impl Prober {
    /// The error's message is a reason, such as "loading a BPF program needs root".
    pub fn new() -> Result<Self, Problem> {
        let mut prober = Self {
            closer: RefCell::default(),
            programs: RefCell::default(),
            link: LinkKind::Multi,
            finder: Finder::default(),
            floors: RefCell::default(),
        };
        let forced = std::env::var(LINK_VARIABLE).is_ok_and(|kind| kind == LinkKind::PerfEvent.name());
        if !forced && prober.attachable(ProgramConfig::new(LinkKind::Multi, false, Action::Count)).is_some() {
            // `attachable` makes no real link, which would cost a grace period to close and delay the next.
            return Ok(prober);
        }
        log::debug!("attaching uprobes as perf events");
        prober.link = LinkKind::PerfEvent;
        let program =
            prober.program(ProgramConfig::new(prober.link, false, Action::Count)).map_err(refused(LOADING))?;
        // The trial goes on a function of our own that is not called meanwhile.
        let place = Place::own(workloads::target(Instruction::Nop), Returns::Unseen)?;
        capture(|| prober.attach_to_self(&program, place)).map_err(refused("attaching a uprobe"))?;
        Ok(prober)
    }

    /// The kind of link that entry probes get.
    pub fn link_name(&self) -> &'static str {
        self.link.name()
    }

    pub(super) fn links(&self) -> Links<'_> {
        Links::new(&self.closer)
    }

    /// The program for a tracepoint or a kprobe. Those fire for every task, so it always follows the tree.
    pub(super) fn program_in_kernel(&self, probe: &Probe, service: Option<usize>) -> Result<Rc<Program>, Problem> {
        let link = if probe.kind == ProbeKind::Tracepoint { LinkKind::Tracepoint } else { LinkKind::PerfEvent };
        check_perf_events()?;
        self.program_with_tree(link, probe.action, service)
    }

    pub(super) fn program_with_tree(
        &self,
        link: LinkKind,
        action: Action,
        service: Option<usize>,
    ) -> Result<Rc<Program>, Problem> {
        let what = "loading a BPF program that follows the workload's tasks, which takes a kernel with BTF,";
        self.program(ProgramConfig { service, ..ProgramConfig::new(link, true, action) }).map_err(refused(what))
    }

    /// Whether `probe` is a `latency` probe that could use a return probe. That takes a uprobe session, which alone can
    /// leave inner calls and other processes as they are.
    pub(super) fn may_use_uretprobe(&self, probe: &Probe) -> bool {
        probe.action == Action::Latency && cfg!(target_arch = "x86_64") && self.has_sessions()
    }

    pub(super) fn has_sessions(&self) -> bool {
        self.link == LinkKind::Multi
            && self.attachable(ProgramConfig::new(LinkKind::Session, false, Action::Count)).is_some()
    }

    /// The median time that a `latency` program reads for an empty function that is probed like `like`. No execution
    /// may be under way.
    pub(super) fn floor(&self, program: &Program, like: &Place) -> Result<Option<f64>, Problem> {
        const CALLS: usize = 300;
        // The counters are read outside the time, and are not open now.
        let config = ProgramConfig { counters: 0, ..program.config };
        let key = (ProgramConfig { service: None, ..config }, like.is_stepped);
        if let Some((_, floor)) = self.floors.borrow().iter().find(|(known, _)| *known == key) {
            return Ok(*floor);
        }
        let program = self.program(config).map_err(refused(LOADING))?;
        let function = if like.is_stepped { workloads::STEPPED_TARGET } else { workloads::target(Instruction::Push) };
        let mut place = Place::own(function, like.returns.clone())?;
        place.sites.iter_mut().for_each(|site| site.role |= Role::OWN);
        let measured = capture(|| {
            program.clear(0)?;
            let _links = self.attach_to_self(&program, place)?;
            (0..CALLS).for_each(|_| std::hint::black_box(function)());
            Totals::read(&program, 0)
        });
        let floor = measured.map_err(|failure| failure.problem("cannot measure a probe's own time"))?.percentile(50);
        self.floors.borrow_mut().push((key, floor));
        Ok(floor)
    }

    /// The program for a probe, and why its links must be filtered by pid if they must.
    pub(super) fn program_for(
        &self,
        probe: &Probe,
        place: &Place,
        process: &Target,
        counters: usize,
    ) -> Result<(Rc<Program>, Option<&'static str>), Problem> {
        let link = if matches!(place.returns, Returns::ReturnProbe) { LinkKind::Session } else { self.link };
        let by_pid = ProgramConfig::new(if probe.on_return() { self.link } else { link }, false, probe.action);
        let by_pid = ProgramConfig { counters, service: process.service, ..by_pid };
        let mut pid_filter = NO_CHILDREN;
        if process.builtin.is_none() {
            if (link == self.link || self.link == LinkKind::Multi)
                && let Some(program) = self.attachable(ProgramConfig { link, follow_tree: true, ..by_pid })
            {
                return Ok((program, None));
            }
            check_spare_files(LOADING)?;
            log::debug!("filtering the probe `{}` by pid, since no link can follow the process tree", probe.name);
            pid_filter = if probe.on_return() { ON_RETURN } else { "following them needs a kernel with BTF" };
        }
        // Before Linux 6.13, such a link's filter lets through the returns of any process that another tracer probes.
        if probe.on_return()
            && self.link == LinkKind::PerfEvent
            && let Some(program) = self.attachable(ProgramConfig { follow_tree: true, ..by_pid })
        {
            return Ok((program, Some(pid_filter)));
        }
        Ok((self.program(by_pid).map_err(refused(LOADING))?, Some(pid_filter)))
    }

    fn attach_to_self(&self, program: &Program, place: Place) -> libbpf_rs::Result<Links<'_>> {
        let uprobes = Uprobes { place, kind: program.config.link, on_return: false, pid_filter: Some(NO_CHILDREN) };
        let mut links = self.links();
        links.add_uprobes(&program.main(), &uprobes, rustix::process::getpid(), Some(0)).map(|()| links)
    }

    /// The program, if this kernel both loads it and has its kind of link.
    fn attachable(&self, config: ProgramConfig) -> Option<Rc<Program>> {
        self.program(config).ok().filter(|program| program.can_attach())
    }

    fn program(&self, config: ProgramConfig) -> Result<Rc<Program>, Failure> {
        let mut programs = self.programs.borrow_mut();
        if let Some(program) = programs.iter().find(|program| program.config == config) {
            return Ok(Rc::clone(program));
        }
        let loaded = capture(|| Program::load(config));
        let program = Rc::new(loaded.inspect_err(|it| log::debug!("cannot load {config:?}: {:#}", it.error))?);
        programs.push(Rc::clone(&program));
        Ok(program)
    }
}
