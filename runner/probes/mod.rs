//! Attaches BPF programs to the places of one execution at a time.

mod choice;
mod detach;
mod doubts;
mod events;
mod exits;
mod floor;
mod flow;
mod function;
mod hazards;
mod indirect;
mod inlined;
mod kernel;
mod kernel_place;
mod latency;
mod namesakes;
mod object;
mod passes;
mod place;
mod program;
mod region;
mod role;
mod set;
mod usdt;
mod x86;

use std::cell::RefCell;
use std::rc::Rc;

use libbpf_rs::ErrorKind;

use choice::Returns;
use detach::Closer;
use kernel::LinkKind;
use kernel_place::KernelPlace;
use object::ObjectProbe;
use place::Place;
pub use place::Subject;
use program::{Flavor, Program};
pub use set::ProbeSet;

use crate::host;
use crate::plan::Probe;
use crate::problem::{Fault, Problem};
use crate::scenario::{Action, Instruction};
use crate::workloads;

/// Set to `perf-event`, it makes the runner attach as it would on a kernel older than 6.6.
const LINK_VARIABLE: &str = "RUNNER_UPROBE_LINK";

// Why a probe sees no children.
const ON_RETURN: &str = "a return probe follows them only on Linux 6.13 or later with BTF";
const BESIDE_RETURN: &str =
    "it shares an instruction with a return probe, which follows them only on Linux 6.13 or later";

/// The programs of a run. Having one proves that this host and user can attach uprobes.
pub struct Prober {
    /// First, so that links are closed before their programs.
    closer: RefCell<Closer>,
    programs: RefCell<Vec<Rc<Program>>>,
    link: LinkKind,
    floors: RefCell<Vec<(FloorKey, Option<f64>)>>,
}

/// A program, and whether the entry that it is attached to is single-stepped.
type FloorKey = (Flavor, bool);

impl Prober {
    /// The error's message is a reason, such as "loading a BPF program needs root".
    pub fn new() -> Result<Self, Problem> {
        let mut prober = Self {
            closer: RefCell::default(),
            programs: RefCell::default(),
            link: LinkKind::Multi,
            floors: RefCell::default(),
        };
        let plain = |link| Flavor::new(link, false, Action::Count);
        let forced = std::env::var(LINK_VARIABLE).is_ok_and(|kind| kind == LinkKind::PerfEvent.name());
        if forced || !prober.program(plain(LinkKind::Multi)).is_ok_and(|program| program.can_attach()) {
            prober.link = LinkKind::PerfEvent;
        }
        let program = prober.program(plain(prober.link)).map_err(|error| refused("loading a BPF program", &error))?;
        // That kind has been tried already. A link costs a grace period to close, and the next would wait behind it.
        if prober.link == LinkKind::Multi {
            return Ok(prober);
        }
        // A function of our own that this process never calls.
        let place = Place::own(workloads::target(Instruction::Nop), Returns::Unseen)?;
        let mut links = Vec::new();
        let attached = program.attach(&place, false, Some(rustix::process::getpid()), 0, &mut links);
        attached.map_err(|error| refused("attaching a uprobe", &error))?;
        prober.closer.get_mut().close(links);
        Ok(prober)
    }

    /// The kind of link that entry probes get.
    pub fn link_name(&self) -> &'static str {
        self.link.name()
    }

    /// Why this host cannot have a probe, though it has uprobes. Fails if a place in the kernel is wrong.
    pub fn lack(&self, probe: &Probe) -> Result<Option<Problem>, Problem> {
        if let Some(object) = &probe.object {
            return Ok(object::lack(self, probe, object));
        }
        if !probe.is_in_kernel() {
            return Ok(None);
        }
        match KernelPlace::foresee(probe).and_then(|place| self.program_in_kernel(probe, &place, None)) {
            Err(problem) if problem.fault == Fault::Input => Err(problem),
            found => Ok(found.err()),
        }
    }

    fn program_in_kernel(
        &self,
        probe: &Probe,
        place: &KernelPlace,
        service: Option<usize>,
    ) -> Result<Rc<Program>, Problem> {
        self.program_with_tree(Flavor { service, ..place.flavor(probe) })
    }

    fn program_with_tree(&self, flavor: Flavor) -> Result<Rc<Program>, Problem> {
        let what = "loading a BPF program that follows the workload's tasks, which takes a kernel with BTF,";
        self.program(flavor).map_err(|error| refused(what, &error))
    }

    /// Fails if the place of a probe on a program is wrong, or cannot be probed safely.
    pub fn check(&self, probe: &Probe, subject: &Subject) -> Result<(), Problem> {
        // The loader is asked in that folder, which may be one that is made later, as `{{ tmp }}` is.
        if !subject.surroundings.cwd.is_dir() {
            return Ok(());
        }
        match &probe.object {
            Some(object) => ObjectProbe::new(self, probe, object, subject).map(drop),
            None if probe.is_in_kernel() => KernelPlace::find(probe).map(drop),
            None => Place::find(probe, subject, self.may_rewrite_for(probe)).map(drop),
        }
    }

    /// Whether it is a `latency` probe that could use a return probe. That takes a session, which alone can leave
    /// inner calls and other processes as they are.
    fn may_rewrite_for(&self, probe: &Probe) -> bool {
        probe.action == Action::Latency && cfg!(target_arch = "x86_64") && self.has_sessions()
    }

    fn has_sessions(&self) -> bool {
        let session = Flavor::new(LinkKind::Session, false, Action::Count);
        self.link == LinkKind::Multi && self.program(session).is_ok_and(|program| program.can_attach())
    }

    /// What a `latency` program reads for an empty function that is probed like `place`.
    fn floor(&self, program: &Program, place: &Place) -> Result<Option<f64>, Problem> {
        // The counters are read outside the time, and are not open now.
        let flavor = Flavor { counters: 0, ..program.flavor };
        let key = (Flavor { service: None, ..flavor }, place.is_stepped);
        if let Some((_, floor)) = self.floors.borrow().iter().find(|(known, _)| *known == key) {
            return Ok(*floor);
        }
        let program = self.program(flavor).map_err(|error| refused("loading a BPF program", &error))?;
        let mut links = Vec::new();
        let floor = floor::measure(&program, place, &mut links);
        self.closer.borrow_mut().close(links);
        let floor = floor.map_err(|error| Problem::run(format!("cannot measure a probe's own time: {error:#}")))?;
        self.floors.borrow_mut().push((key, floor));
        Ok(floor)
    }

    /// The program for a probe, and why it cannot see the workload's children if it cannot.
    fn program_for(
        &self,
        probe: &Probe,
        place: &Place,
        subject: &Subject,
        counters: usize,
    ) -> Result<(Rc<Program>, Option<&'static str>), Problem> {
        let link = if matches!(place.returns, Returns::Rewritten) { LinkKind::Session } else { self.link };
        let alone = Flavor {
            counters,
            service: subject.service,
            ..Flavor::new(if probe.on_return() { self.link } else { link }, false, probe.action)
        };
        let mut limit = None;
        // A built-in has no children, so its link can leave every other process untouched.
        if subject.builtin.is_none() {
            let has_link = link == self.link || self.link == LinkKind::Multi;
            match has_link.then(|| self.program(Flavor { link, follow_tree: true, ..alone })) {
                Some(Ok(program)) if program.can_attach() => return Ok((program, None)),
                _ if probe.on_return() => limit = Some(ON_RETURN),
                _ => limit = Some("following them needs a kernel with BTF"),
            }
            has_spare_files("loading a BPF program")?;
        }
        // Before Linux 6.13, such a link's filter lets through the returns of any process that another tracer probes.
        if probe.on_return()
            && self.link == LinkKind::PerfEvent
            && let Ok(program) = self.program(Flavor { follow_tree: true, ..alone })
        {
            return Ok((program, limit));
        }
        let program = self.program(alone).map_err(|error| refused("loading a BPF program", &error))?;
        Ok((program, limit))
    }

    fn program(&self, flavor: Flavor) -> libbpf_rs::Result<Rc<Program>> {
        let mut programs = self.programs.borrow_mut();
        if let Some(program) = programs.iter().find(|program| program.flavor == flavor) {
            return Ok(Rc::clone(program));
        }
        let program = Rc::new(Program::load(flavor)?);
        programs.push(Rc::clone(&program));
        Ok(program)
    }
}

/// The error for a file that a hook has rebuilt under a running service, which still has the old one.
fn replaced(probe: &Probe) -> Problem {
    Problem::run(format!("the file of the probe `{}` has changed since its service started", probe.name))
        .at(probe.origin.location())
        .help("build it in the service's `setup`, into `{{ tmp }}`")
}

/// For after a failure. When files run out, libbpf takes the kernel for one that lacks every feature.
fn has_spare_files(what: &str) -> Result<(), Problem> {
    /// More than any step takes.
    const ENOUGH: usize = 64;
    host::open_files::reserve(ENOUGH).map(drop).map_err(|shortage| Problem::run(format!("{what} failed: {shortage}")))
}

fn refused(what: &str, error: &libbpf_rs::Error) -> Problem {
    if let Err(shortage) = has_spare_files(what) {
        return shortage;
    }
    match error.kind() {
        ErrorKind::PermissionDenied if !host::user::is_root() => {
            Problem::run(format!("{what} needs root")).help(format!("run `{}`", host::user::sudo_command()))
        }
        // A want of privileges is EPERM.
        ErrorKind::PermissionDenied if format!("{error:#}").contains(&format!("os error {}", libc::EACCES)) => {
            Problem::run(format!("{what} was refused by this kernel's verifier, or by a security module"))
                .help("if `runner doctor` finds that BPF works, the fault is the runner's: report it with that output")
        }
        ErrorKind::PermissionDenied => Problem::run(format!("{what} is forbidden here, even to root"))
            .help("in a container, add the capabilities BPF and PERFMON, or make it privileged"),
        _ => Problem::run(format!("{what} failed: {error:#}"))
            .help("probes need Linux 5.15 or later, with CONFIG_BPF_SYSCALL and CONFIG_UPROBE_EVENTS"),
    }
}
