//! The probes of one execution, as a collector.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Context, Result};
use rustix::process::Pid;

use super::Prober;
use super::bpf::events::Events;
use super::bpf::latency::Totals;
use super::bpf::libbpf::capture;
use super::bpf::link::{AttachPoint, LinkKind, Uprobes};
use super::bpf::program::Program;
use super::errors::{BESIDE_RETURN, forbidden};
use super::health::{self, Health};
use super::object::ObjectProbe;
use super::place::{KernelPlace, Place};
use crate::format::{self, Sample, Warning};
use crate::instrument::{Attached, Collector, Execution, Target, deferred};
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

struct Prepared {
    point: AttachPoint,
    program: Rc<Program>,
    /// For `latency`, the time that an empty function reads.
    floor: Option<f64>,
}

impl<'p> ProbeSet<'p> {
    pub fn new(prober: &'p Prober, probes: &[&Probe], process: Target, is_timed: bool) -> Result<Self, Problem> {
        let object = |probe: &&Probe| Some(ObjectProbe::new(prober, probe, probe.object.as_ref()?, &process));
        let objects = probes.iter().filter_map(object).collect::<Result<_, _>>()?;
        let mut probes: Vec<Probe> = probes.iter().copied().filter(|probe| probe.object.is_none()).cloned().collect();
        probes.sort_by_key(|probe| probe.action != Action::Latency);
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
        if let Some(pid) = set.process.running {
            // This takes a while, for which the other collectors of an execution should not be attached.
            let prepared = set.prepared.borrow();
            let mut programs = prepared.iter().map(|it| &it.program).filter(|it| it.config.follow_tree);
            programs.try_for_each(|program| program.enter(pid)).map_err(|error| Problem::of(&error))?;
        }
        Ok(set)
    }

    /// A probe whose file has been rebuilt.
    fn stale(&self) -> Option<&Probe> {
        let position = self.prepared.borrow().iter().position(|it| it.point.place().is_some_and(Place::is_stale));
        position.map(|at| &self.probes[at]).or_else(|| self.objects.iter().find_map(ObjectProbe::stale))
    }

    fn prepare(&self) -> Result<(), Problem> {
        self.objects.iter().try_for_each(ObjectProbe::refresh)?;
        let prepare = |(probe, place): (&Probe, Option<Place>)| {
            let Some(place) = place else {
                let place = KernelPlace::find(probe)?;
                let program = self.prober.program_in_kernel(probe, self.process.service)?;
                return Ok(Prepared { point: AttachPoint::Kernel(place), program, floor: None });
            };
            let (program, pid_filter) =
                self.prober.program_for(probe, &place, &self.process, self.events.read_by(probe))?;
            let floor = if probe.action == Action::Latency { self.prober.floor(&program, &place)? } else { None };
            let uprobes = Uprobes { place, kind: program.config.link, on_return: probe.on_return(), pid_filter };
            Ok(Prepared { point: AttachPoint::User(uprobes), program, floor })
        };
        self.prepared.replace(self.probes.iter().zip(self.places()?).map(prepare).collect::<Result<_, Problem>>()?);
        Ok(())
    }

    /// Filters by pid every probe that shares an instruction with a return probe that is so filtered. On kernels that
    /// need the filter, the return probe rewrites the return address of any process that meets the breakpoint.
    fn filter_by_pid(&self) {
        let mut own = self.prepared.borrow_mut();
        let mut objects = Vec::from_iter(self.objects.iter().map(ObjectProbe::attachments));
        let of_objects = objects.iter_mut().flat_map(|attachments| attachments.iter_mut()).map(|it| &mut it.point);
        let points = own.iter_mut().map(|it| &mut it.point).chain(of_objects);
        let all = points.filter_map(|point| if let AttachPoint::User(uprobes) = point { Some(uprobes) } else { None });
        let (filtered, others): (Vec<_>, Vec<_>) = all.partition(|uprobes| uprobes.pid_filter.is_some());
        for uprobes in others {
            if filtered.iter().any(|it| it.on_return && it.place.shares_an_instruction(&uprobes.place)) {
                uprobes.pid_filter = Some(BESIDE_RETURN);
            }
        }
    }

    /// Finds each place that is in user space, such that no return probe hides the returns that a `latency` probe needs.
    fn places(&self) -> Result<Vec<Option<Place>>, Problem> {
        let find = |probe: &Probe| self.prober.finder.find(probe, &self.process, self.prober.may_use_uretprobe(probe));
        let places = self.probes.iter().map(|probe| (!probe.is_in_kernel()).then(|| find(probe)).transpose());
        let mut places: Vec<Option<Place>> = places.collect::<Result<_, _>>()?;
        let disturbs = |place: Option<&Place>, all: &[Option<Place>]| {
            place.is_some_and(|place| all.iter().flatten().any(|it| it.is_disturbed_by(place)))
        };
        let hides_returns = |probe: &Probe| {
            let problem = format!("the return probe `{}` would hide returns from a `latency` probe", probe.name);
            probe.origin.problem(problem).help("remove it: `latency` counts the calls that return")
        };
        while let Some(at) = places.iter().position(|place| disturbs(place.as_ref(), &places)) {
            let probe = &self.probes[at];
            if probe.on_return() {
                return Err(hides_returns(probe));
            }
            places[at] = Some(self.prober.finder.find(probe, &self.process, false)?);
        }
        for attachments in self.objects.iter().map(ObjectProbe::attachments) {
            let hider = attachments.iter().find(|it| disturbs(it.point.place(), &places));
            if let Some(probe) = hider.and_then(|it| it.selected.place.as_ref()) {
                return Err(hides_returns(probe));
            }
        }
        Ok(places)
    }

    /// Adds the figures of the runner's own programs. The sample's hits from `first_hit` on are of this execution.
    fn read(&self, first_hit: usize, execution: &Execution, sample: &mut Sample) -> Result<()> {
        let (prepared, mut health) = (self.prepared.borrow(), self.health.borrow_mut());
        let probes = || self.probes.iter().zip(prepared.iter());
        for ((slot, (probe, prepared)), health) in (0..).zip(probes()).zip(health.iter_mut()) {
            let unreadable = || format!("cannot read the probe `{}`", probe.name);
            let hits = if probe.action == Action::Latency {
                let totals = Totals::read(&prepared.program, slot).with_context(unreadable)?;
                health.note_totals(&totals, prepared.floor, execution.wall_time);
                totals.add_to(sample, probe, &self.events, prepared.floor);
                totals.hits
            } else {
                let counts = prepared.program.counts(slot).with_context(unreadable)?;
                health.note_counts(counts.hits, counts.entries);
                sample.metrics.extend(probe.metrics().map(|(name, _)| (name, counts.calls as f64)));
                counts.hits
            };
            health.was_replaced |= prepared.point.place().is_some_and(Place::is_replaced);
            sample.hits.insert(probe.name.clone(), hits);
        }
        let floor_of = |name: &str| probes().find(|(probe, _)| probe.name == name)?.1.floor;
        for ((probe, prepared), health) in probes().zip(health.iter_mut()) {
            let Some(floor) = prepared.floor.filter(|_| sample.hits[&probe.name] > 0) else {
                continue;
            };
            // What a hit costs is known only of a probe that times calls. The others' are taken to cost the same.
            let others = sample.hits.iter().skip(first_hit).filter(|(name, _)| **name != probe.name);
            let costs = others.map(|(name, hits)| (name.as_str(), *hits as f64 * floor_of(name).unwrap_or(floor)));
            health.note_neighbours(&Vec::from_iter(costs), execution.wall_time);
        }
        Ok(())
    }
}

impl Collector for ProbeSet<'_> {
    fn describe(&self, variant: &mut format::Variant) {
        let describe = |(probe, Prepared { point, program, .. }): (&Probe, &Prepared)| {
            let place = point.place();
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
        let (prepared, health) = (self.prepared.borrow(), self.health.borrow());
        let own = self.probes.iter().zip(prepared.iter()).zip(health.iter());
        own.flat_map(|((probe, it), health)| health.warnings(probe, &it.point, &self.process, &self.events, label))
            .chain(health::slowed_by_others(&self.probes, &health, label))
            .chain(self.objects.iter().flat_map(|object| object.warnings(label)))
            .collect()
    }

    fn follow(&self, service: Pid) -> Result<()> {
        if self.stale().is_some() {
            self.prepare()?;
        }
        for prepared in self.prepared.borrow().iter().filter(|it| it.program.config.follow_tree) {
            prepared.program.follow(service)?;
        }
        self.objects.iter().try_for_each(|object| object.follow(service))
    }

    fn attach(&self, pid: Pid) -> Result<Box<dyn Attached + '_>> {
        match self.stale() {
            // The running service still has the old file.
            Some(Probe { name, origin, .. }) if self.process.service.is_some() => {
                let problem =
                    Problem::run(format!("the file of the probe `{name}` has changed since its service started"));
                return Err(problem
                    .at(origin.location())
                    .help("build it in the service's `setup`, into `{{ tmp }}`")
                    .into());
            }
            Some(_) => self.prepare()?,
            None => {}
        }
        self.filter_by_pid();
        let counting = self.events.start(self.prepared.borrow().iter().map(|prepared| &prepared.program))?;
        let mut links = self.prober.links();
        for ((slot, probe), Prepared { point, program, .. }) in (0..).zip(&self.probes).zip(&*self.prepared.borrow()) {
            program.begin(pid, slot)?;
            capture(|| links.add(&program.main(), probe, point, pid, Some(slot))).map_err(|failure| {
                let help = match probe.is_in_kernel() {
                    true => "the kernel refuses functions that it has inlined, and places that probes rely on",
                    false => "the kernel cannot probe some instructions, such as a trap or one with a lock prefix",
                };
                let what = format!("cannot attach the probe `{}` to `{}`", probe.name, probe.place);
                let problem = forbidden(&format!("{what}: that"), &failure);
                problem.unwrap_or_else(|| failure.problem(&what).help(help)).at(probe.origin.location())
            })?;
        }
        let objects: Vec<_> = self.objects.iter().map(|object| object.attach(pid)).collect::<Result<_>>()?;
        let finish = Box::new(move |execution: &Execution, sample: &mut Sample| {
            // A service goes on, and must not change the figures while they are read.
            drop((links, counting));
            let first_hit = sample.hits.len();
            objects.into_iter().try_for_each(|object| object.finish(execution, sample))?;
            self.read(first_hit, execution, sample)
        });
        if self.process.service.is_none() {
            return Ok(finish);
        }
        Ok(deferred(move || {
            (0..).zip(&*self.prepared.borrow()).try_for_each(|(slot, prepared)| prepared.program.clear(slot))?;
            Ok(finish)
        }))
    }
}
