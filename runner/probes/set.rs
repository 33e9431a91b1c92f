//! The probes of one execution, as a collector.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Context, Result};
use rustix::process::Pid;

use super::Prober;
use super::bpf::events::{Counting, Events};
use super::bpf::latency::Totals;
use super::bpf::libbpf::capture;
use super::bpf::link::{self, LinkKind, Links, UprobeOptions};
use super::bpf::program::{LATENCY_SLOTS, Program, SLOTS};
use super::errors::{BESIDE_RETURN, replaced};
use super::health::{self, Health};
use super::object::ObjectProbe;
use super::place::{KernelPlace, Place, Returns, Role};
use crate::format::{self, Sample, Warning};
use crate::instrument::{Attached, Collector, Execution, Target};
use crate::plan::Probe;
use crate::problem::Problem;
use crate::scenario::Action;

pub struct ProbeSet<'p> {
    prober: &'p Prober,
    process: Target,
    /// The `latency` probes come first, since a probe's position is its slot and they have fewer.
    probes: Vec<Probe>,
    /// Whether they are part of the timed execution.
    is_timed: bool,
    objects: Vec<ObjectProbe<'p>>,
    events: Events,
    /// One for each probe. They are made again when a hook rebuilds a binary.
    prepared: RefCell<Vec<Prepared>>,
    health: RefCell<Vec<Health>>,
}

enum AttachPoint {
    User(Box<Place>),
    Kernel(KernelPlace),
}

struct Prepared {
    target: AttachPoint,
    program: Rc<Program>,
    floor: Option<f64>,
    /// Its links are filtered by pid, and miss children.
    is_pid_filtered: bool,
}

impl<'p> ProbeSet<'p> {
    pub fn new(prober: &'p Prober, probes: &[&Probe], process: Target, is_timed: bool) -> Result<Self, Problem> {
        let object = |probe: &&Probe| Some(ObjectProbe::new(prober, probe, probe.object.as_ref()?, &process));
        let objects = probes.iter().filter_map(object).collect::<Result<_, _>>()?;
        let mut probes: Vec<Probe> = probes.iter().copied().filter(|probe| probe.object.is_none()).cloned().collect();
        probes.sort_by_key(|probe| probe.action != Action::Latency);
        if let Some(probe) = probes.get(SLOTS) {
            return Err(probe.origin.problem(format!("one execution can have at most {SLOTS} probes")));
        }
        if let Some(probe) = probes.get(LATENCY_SLOTS).filter(|probe| probe.action == Action::Latency) {
            return Err(probe
                .origin
                .problem(format!("one execution can have at most {LATENCY_SLOTS} `latency` probes")));
        }
        let health = RefCell::new(probes.iter().map(|_| Health::default()).collect());
        let set = Self {
            prober,
            process,
            is_timed,
            events: Events::new(&probes)?,
            probes,
            objects,
            prepared: RefCell::default(),
            health,
        };
        set.prepare()?;
        Ok(set)
    }

    /// A probe whose file has been rebuilt.
    fn stale(&self) -> Option<&Probe> {
        let position = self.prepared.borrow().iter().position(|it| it.target.place().is_some_and(Place::is_stale));
        self.probes.get(position?)
    }

    fn prepare(&self) -> Result<(), Problem> {
        let (mut prepared, mut health) = (Vec::new(), self.health.borrow_mut());
        for ((probe, target), health) in self.probes.iter().zip(self.targets()?).zip(health.iter_mut()) {
            let (program, mut floor) = (self.program(probe, &target, health)?, None);
            health.is_of_service = self.process.service.is_some();
            health.caveats = target.place().map(|place| place.caveats.clone()).unwrap_or_default();
            if let (AttachPoint::User(place), Action::Latency) = (&target, probe.action) {
                health.has_unresolved_jump = matches!(place.returns, Returns::Exits { has_unresolved_jump: true, .. });
                floor = self.prober.floor(&program, place)?;
            }
            let is_pid_filtered = health.limit.is_some() || self.process.builtin.is_some();
            prepared.push(Prepared { target, program, floor, is_pid_filtered });
        }
        self.prepared.replace(prepared);
        Ok(())
    }

    /// Filters by pid every probe that shares an instruction with a return probe that is so filtered. On kernels that
    /// need the filter, the return probe rewrites the return address of any process that meets the breakpoint.
    fn filter_by_pid(&self) {
        let (mut prepared, mut health) = (self.prepared.borrow_mut(), self.health.borrow_mut());
        let own = self.probes.iter().zip(prepared.iter()).filter(|(probe, it)| probe.on_return() && it.is_pid_filtered);
        let own = own.filter_map(|(_, it)| it.target.place().cloned());
        let returns = Vec::from_iter(own.chain(self.objects.iter().flat_map(ObjectProbe::pid_filtered_returns)));
        let is_shared = |place: &Place| returns.iter().any(|it| it.shares_an_instruction(place));
        for (prepared, health) in prepared.iter_mut().zip(health.iter_mut()) {
            if !prepared.is_pid_filtered && prepared.target.place().is_some_and(is_shared) {
                (prepared.is_pid_filtered, health.limit) = (true, Some(BESIDE_RETURN));
            }
        }
        self.objects.iter().for_each(|object| object.filter_by_pid(is_shared));
    }

    fn program(&self, probe: &Probe, target: &AttachPoint, health: &mut Health) -> Result<Rc<Program>, Problem> {
        match target {
            AttachPoint::Kernel(place) => self.prober.program_in_kernel(probe, place, self.process.service),
            AttachPoint::User(place) => {
                let (program, limit) =
                    self.prober.program_for(probe, place, &self.process, self.events.read_by(probe))?;
                health.limit = limit;
                Ok(program)
            }
        }
    }

    /// Finds each probe's place, such that no return probe hides the returns that a `latency` probe needs.
    fn targets(&self) -> Result<Vec<AttachPoint>, Problem> {
        let find = |probe: &Probe| match probe.is_in_kernel() {
            true => KernelPlace::find(probe).map(AttachPoint::Kernel),
            false => Place::find(probe, &self.process, self.prober.may_use_uretprobe(probe))
                .map(|place| AttachPoint::User(place.into())),
        };
        let mut targets: Vec<AttachPoint> = self.probes.iter().map(find).collect::<Result<_, _>>()?;
        let disturbs = |place: &Place, all: &[AttachPoint]| {
            all.iter().filter_map(AttachPoint::place).any(|it| it.is_disturbed_by(place))
        };
        let hides_returns = |probe: &Probe| {
            let problem = format!("the return probe `{}` would hide returns from a `latency` probe", probe.name);
            probe.origin.problem(problem).help("remove it: `latency` counts the calls that return")
        };
        while let Some(at) = targets.iter().position(|it| it.place().is_some_and(|place| disturbs(place, &targets))) {
            let probe = &self.probes[at];
            if probe.on_return() {
                return Err(hides_returns(probe));
            }
            targets[at] = AttachPoint::User(Place::find(probe, &self.process, false)?.into());
        }
        let hider = self.objects.iter().flat_map(ObjectProbe::places).find(|(_, place)| disturbs(place, &targets));
        hider.map_or(Ok(targets), |(probe, _)| Err(hides_returns(&probe)))
    }
}

impl AttachPoint {
    fn place(&self) -> Option<&Place> {
        if let Self::User(place) = self { Some(place) } else { None }
    }
}

impl Collector for ProbeSet<'_> {
    fn describe(&self, variant: &mut format::Variant) {
        let describe = |(probe, Prepared { target, program, .. }): (&Probe, &Prepared)| {
            let place = target.place();
            let returns = if program.config.link == LinkKind::Session { "return-probe" } else { "exits" };
            let described = format::Probe {
                kind: probe.kind.name().to_owned(),
                place: probe.place.clone(),
                action: probe.action.name().to_owned(),
                binary: place.map(|place| place.binary.clone()),
                link: program.config.link.name().to_owned(),
                returns: (probe.action == Action::Latency && probe.region.is_none()).then(|| returns.to_owned()),
                matches: place.map(|place| place.matches.clone()).unwrap_or_default(),
                addresses: place.map(|place| place.addresses.clone()).unwrap_or_default(),
                ..format::Probe::default()
            };
            (probe.name.clone(), described)
        };
        let listed = if self.is_timed { &mut variant.probes } else { &mut variant.observers };
        listed.extend(self.probes.iter().zip(self.prepared.borrow().iter()).map(describe));
        listed.extend(self.objects.iter().map(ObjectProbe::describe));
    }

    fn warnings(&self, label: &str) -> Vec<Warning> {
        let health = self.health.borrow();
        self.probes
            .iter()
            .zip(health.iter())
            .flat_map(|(probe, health)| health.warnings(probe, &self.events, label))
            .chain(health::slowed_by_others(&self.probes, &health, label))
            .chain(self.objects.iter().flat_map(|object| object.warnings(label)))
            .collect()
    }

    fn follow(&self, service: Pid) -> Result<()> {
        if self.stale().is_some() {
            self.prepare()?;
        }
        for Prepared { program, .. } in self.prepared.borrow().iter().filter(|it| it.program.config.follow_tree) {
            program.follow(service).context("cannot follow the service's tasks")?;
        }
        self.objects.iter().try_for_each(|object| object.follow(service))
    }

    fn attach(&self, pid: Pid) -> Result<Box<dyn Attached + '_>> {
        match self.stale() {
            Some(probe) if self.process.service.is_some() => return Err(replaced(probe).into()),
            Some(_) => self.prepare()?,
            None => {}
        }
        if self.process.service.is_none() {
            self.objects.iter().try_for_each(ObjectProbe::refresh)?;
        }
        self.filter_by_pid();
        let _counting = self.events.start(self.prepared.borrow().iter().map(|prepared| &prepared.program))?;
        let mut probing = Probing { set: self, links: self.prober.links(), _counting, objects: Vec::new() };
        for ((slot, probe), prepared) in (0..).zip(&self.probes).zip(self.prepared.borrow().iter()) {
            capture(|| probing.add(probe, prepared, pid, slot)).map_err(|failure| {
                let help = match prepared.target {
                    AttachPoint::User(_) => {
                        "the kernel cannot probe some instructions, such as a trap or one with a lock prefix"
                    }
                    AttachPoint::Kernel(_) => {
                        "the kernel refuses functions that it has inlined, and places that probes rely on"
                    }
                };
                let problem =
                    failure.problem(&format!("cannot attach the probe `{}` to `{}`", probe.name, probe.place));
                problem.at(probe.origin.location()).help(help)
            })?;
        }
        probing.objects = self.objects.iter().map(|object| object.attach(pid)).collect::<Result<_>>()?;
        Ok(Box::new(probing))
    }
}

struct Probing<'a> {
    set: &'a ProbeSet<'a>,
    links: Links<'a>,
    _counting: Counting,
    objects: Vec<Box<dyn Attached + 'a>>,
}

impl Probing<'_> {
    fn add(&mut self, probe: &Probe, prepared: &Prepared, pid: Pid, slot: u32) -> libbpf_rs::Result<()> {
        prepared.program.begin(pid, slot)?;
        let (program, kind, on_return) = (prepared.program.main(), prepared.program.config.link, probe.on_return());
        match &prepared.target {
            AttachPoint::User(place) => {
                let options =
                    UprobeOptions { kind, on_return, pid: prepared.is_pid_filtered.then_some(pid), slot: Some(slot) };
                self.links.add_uprobes(&program, place, options)?;
            }
            AttachPoint::Kernel(place) => {
                let attach =
                    |on_return, role: Role| link::in_kernel(&program, probe, place, on_return, role.cookie(slot));
                self.links.others.push(attach(on_return, Role::ENTRY)?);
                // The kernel awaits only a few returns of a function at once, and skips the others without a word.
                if on_return && probe.action == Action::Count {
                    self.links.others.push(attach(false, Role::AWAITS_RETURN)?);
                }
            }
        }
        Ok(())
    }
}

impl Attached for Probing<'_> {
    fn finish(mut self: Box<Self>, execution: &Execution, sample: &mut Sample) -> Result<()> {
        // A service goes on, and must not change the figures while they are read.
        self.links.close();
        let earlier = sample.hits.len();
        self.objects.drain(..).try_for_each(|object| object.finish(execution, sample))?;
        let (prepared, mut health) = (self.set.prepared.borrow(), self.set.health.borrow_mut());
        for (((slot, probe), prepared), health) in
            (0..).zip(&self.set.probes).zip(prepared.iter()).zip(health.iter_mut())
        {
            let unreadable = || format!("cannot read the probe `{}`", probe.name);
            let hits = if probe.action == Action::Latency {
                let totals = Totals::read(&prepared.program, slot).with_context(unreadable)?;
                health.note_totals(&totals, prepared.floor, execution.wall_time);
                totals.add_to(sample, probe, &self.set.events, prepared.floor);
                totals.hits
            } else {
                let counts = prepared.program.counts(slot).with_context(unreadable)?;
                health.note_counts(counts.hits, counts.entries);
                sample.metrics.extend(probe.metrics().map(|(name, _)| (name, counts.calls() as f64)));
                counts.hits
            };
            sample.hits.insert(probe.name.clone(), hits);
        }
        let probes = || self.set.probes.iter().zip(prepared.iter());
        let floor_of = |name: &str| probes().find(|(probe, _)| probe.name == name)?.1.floor;
        for ((probe, prepared), health) in probes().zip(health.iter_mut()) {
            let Some(floor) = prepared.floor.filter(|_| sample.hits[&probe.name] > 0) else {
                continue;
            };
            // What a hit costs is known only of a probe that times calls. The others' are taken to cost the same.
            let others = sample.hits.iter().skip(earlier).filter(|(name, _)| **name != probe.name);
            let costs = others.map(|(name, hits)| (name.as_str(), *hits as f64 * floor_of(name).unwrap_or(floor)));
            health.note_neighbours(&Vec::from_iter(costs), execution.wall_time);
        }
        Ok(())
    }
}
