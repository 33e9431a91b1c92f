//! The probes of one execution, as a collector.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Context, Result};
use libbpf_rs::Link;
use rustix::process::Pid;

use super::choice::Returns;
use super::doubts::{self, Doubts};
use super::events::{Counting, Events};
use super::kernel::LinkKind;
use super::kernel_place::KernelPlace;
use super::object::ObjectProbe;
use super::place::{Place, Subject};
use super::program::{LATENCY_SLOTS, Links, Program, SLOTS};
use super::{BESIDE_RETURN, Prober, replaced};
use crate::collector::{Attached, Collector};
use crate::format::{self, Sample, WALL_TIME, Warning};
use crate::plan::Probe;
use crate::problem::Problem;
use crate::scenario::Action;

pub struct ProbeSet<'p> {
    prober: &'p Prober,
    subject: Subject,
    /// The `latency` probes come first, since a probe's position is its slot and they have fewer.
    probes: Vec<Probe>,
    objects: Vec<ObjectProbe<'p>>,
    events: Events,
    /// For each probe. A hook that rebuilds a binary can change them all.
    ready: RefCell<Vec<Ready>>,
    doubts: RefCell<Vec<Doubts>>,
}

enum Target {
    User(Box<Place>),
    Kernel(KernelPlace),
}

struct Ready {
    target: Target,
    program: Rc<Program>,
    floor: Option<f64>,
    /// Its links are filtered by pid, and miss children.
    is_narrow: bool,
}

impl<'p> ProbeSet<'p> {
    pub fn new(prober: &'p Prober, probes: &[&Probe], subject: Subject) -> Result<Self, Problem> {
        let object = |probe: &&Probe| Some(ObjectProbe::new(prober, probe, probe.object.as_ref()?, &subject));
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
        let doubts = RefCell::new(probes.iter().map(|_| Doubts::default()).collect());
        let set =
            Self { prober, subject, events: Events::new(&probes)?, probes, objects, ready: RefCell::default(), doubts };
        set.prepare()?;
        Ok(set)
    }

    /// The probes as the record keeps them.
    pub fn describe(&self) -> Vec<(String, format::Probe)> {
        let describe = |(probe, Ready { target, program, .. }): (&Probe, &Ready)| {
            let place = target.place();
            let returns = if program.flavor.link == LinkKind::Session { "return-probe" } else { "exits" };
            let described = format::Probe {
                kind: probe.kind.name().to_owned(),
                place: probe.place.clone(),
                action: probe.action.name().to_owned(),
                binary: place.map(|place| place.binary.clone()),
                link: program.flavor.link.name().to_owned(),
                returns: (probe.action == Action::Latency && probe.region.is_none()).then(|| returns.to_owned()),
                matches: place.map(|place| place.matches.clone()).unwrap_or_default(),
                addresses: place.map(|place| place.addresses.clone()).unwrap_or_default(),
                ..format::Probe::default()
            };
            (probe.name.clone(), described)
        };
        self.probes
            .iter()
            .zip(self.ready.borrow().iter())
            .map(describe)
            .chain(self.objects.iter().map(ObjectProbe::describe))
            .collect()
    }

    /// What the executions so far give cause to doubt. `subject` says whose they were.
    pub fn warnings(&self, subject: &str) -> Vec<Warning> {
        let doubts = self.doubts.borrow();
        self.probes
            .iter()
            .zip(doubts.iter())
            .flat_map(|(probe, doubts)| doubts.warnings(probe, &self.events, subject))
            .chain(doubts::of_neighbours(&self.probes, &doubts, subject))
            .chain(self.objects.iter().flat_map(|object| object.warnings(subject)))
            .collect()
    }

    /// A probe whose file has been rebuilt.
    fn stale(&self) -> Option<&Probe> {
        let position = self.ready.borrow().iter().position(|ready| ready.target.place().is_some_and(Place::is_stale));
        self.probes.get(position?)
    }

    fn prepare(&self) -> Result<(), Problem> {
        let (mut ready, mut doubts) = (Vec::new(), self.doubts.borrow_mut());
        for ((probe, target), doubts) in self.probes.iter().zip(self.targets()?).zip(doubts.iter_mut()) {
            let (program, mut floor) = (self.program(probe, &target, doubts)?, None);
            doubts.is_of_service = self.subject.service.is_some();
            doubts.caveats = target.place().map(|place| place.caveats.clone()).unwrap_or_default();
            if let (Target::User(place), Action::Latency) = (&target, probe.action) {
                doubts.has_blind_jump = matches!(place.returns, Returns::Exits { has_blind_jump: true, .. });
                floor = self.prober.floor(&program, place)?;
            }
            let is_narrow = doubts.limit.is_some() || self.subject.builtin.is_some();
            ready.push(Ready { target, program, floor, is_narrow });
        }
        self.ready.replace(ready);
        Ok(())
    }

    /// A return probe that is filtered by pid still rewrites the return address of any process that meets its
    /// breakpoint, on the kernels that need such a filter. So no other probe may put that breakpoint in all processes.
    fn narrow(&self) {
        let (mut ready, mut doubts) = (self.ready.borrow_mut(), self.doubts.borrow_mut());
        let own = self.probes.iter().zip(ready.iter()).filter(|(probe, it)| probe.on_return() && it.is_narrow);
        let own = own.filter_map(|(_, it)| it.target.place().cloned());
        let returns = Vec::from_iter(own.chain(self.objects.iter().flat_map(ObjectProbe::narrow_returns)));
        let must = |place: &Place| returns.iter().any(|it| it.shares_an_instruction(place));
        for (ready, doubts) in ready.iter_mut().zip(doubts.iter_mut()) {
            if !ready.is_narrow && ready.target.place().is_some_and(must) {
                (ready.is_narrow, doubts.limit) = (true, Some(BESIDE_RETURN));
            }
        }
        self.objects.iter().for_each(|object| object.narrow(must));
    }

    fn program(&self, probe: &Probe, target: &Target, doubts: &mut Doubts) -> Result<Rc<Program>, Problem> {
        match target {
            Target::Kernel(place) => self.prober.program_in_kernel(probe, place, self.subject.service),
            Target::User(place) => {
                let (program, limit) =
                    self.prober.program_for(probe, place, &self.subject, self.events.read_by(probe))?;
                doubts.limit = limit;
                Ok(program)
            }
        }
    }

    /// Places that do not get in each other's way.
    fn targets(&self) -> Result<Vec<Target>, Problem> {
        let find = |probe: &Probe| match probe.is_in_kernel() {
            true => KernelPlace::find(probe).map(Target::Kernel),
            false => Place::find(probe, &self.subject, self.prober.may_rewrite_for(probe))
                .map(|place| Target::User(place.into())),
        };
        let mut targets: Vec<Target> = self.probes.iter().map(find).collect::<Result<_, _>>()?;
        let misleads =
            |place: &Place, all: &[Target]| all.iter().filter_map(Target::place).any(|it| it.is_misled_by(place));
        let hides_returns = |probe: &Probe| {
            let problem = format!("the return probe `{}` would hide returns from a `latency` probe", probe.name);
            probe.origin.problem(problem).help("remove it: `latency` counts the calls that return")
        };
        while let Some(at) = targets.iter().position(|it| it.place().is_some_and(|place| misleads(place, &targets))) {
            let probe = &self.probes[at];
            if probe.on_return() {
                return Err(hides_returns(probe));
            }
            targets[at] = Target::User(Place::find(probe, &self.subject, false)?.into());
        }
        let hider = self.objects.iter().flat_map(ObjectProbe::places).find(|(_, place)| misleads(place, &targets));
        hider.map_or(Ok(targets), |(probe, _)| Err(hides_returns(&probe)))
    }
}

impl Target {
    fn place(&self) -> Option<&Place> {
        if let Self::User(place) = self { Some(place) } else { None }
    }
}

impl Collector for ProbeSet<'_> {
    fn follow(&self, service: Pid) -> Result<()> {
        if self.stale().is_some() {
            self.prepare()?;
        }
        for Ready { program, .. } in self.ready.borrow().iter().filter(|ready| ready.program.flavor.follow_tree) {
            program.follow(service).context("cannot follow the service's tasks")?;
        }
        self.objects.iter().try_for_each(|object| object.follow(service))
    }

    fn attach(&self, pid: Pid) -> Result<Box<dyn Attached + '_>> {
        match self.stale() {
            Some(probe) if self.subject.service.is_some() => return Err(replaced(probe).into()),
            Some(_) => self.prepare()?,
            None => {}
        }
        if self.subject.service.is_none() {
            self.objects.iter().try_for_each(ObjectProbe::refresh)?;
        }
        self.narrow();
        let mut readers: Vec<Rc<Program>> = Vec::new();
        for Ready { program, .. } in self.ready.borrow().iter().filter(|ready| ready.program.flavor.counters > 0) {
            if !readers.iter().any(|reader| Rc::ptr_eq(reader, program)) {
                readers.push(Rc::clone(program));
            }
        }
        let mut probing = Probing {
            set: self,
            _counting: self.events.start(readers)?,
            links: Vec::new(),
            kernel_links: Vec::new(),
            objects: Vec::new(),
        };
        for ((slot, probe), ready) in (0..).zip(&self.probes).zip(self.ready.borrow().iter()) {
            probing.add(probe, ready, pid, slot).map_err(|error| {
                let help = match ready.target {
                    Target::User(_) => {
                        "the kernel cannot probe some instructions, such as a trap or one with a lock prefix"
                    }
                    Target::Kernel(_) => {
                        "the kernel refuses functions that it has inlined, and places that probes rely on"
                    }
                };
                Problem::run(format!("cannot attach the probe `{}` to `{}`: {error:#}", probe.name, probe.place))
                    .at(probe.origin.location())
                    .help(help)
            })?;
        }
        probing.objects = self.objects.iter().map(|object| object.attach(pid)).collect::<Result<_>>()?;
        Ok(Box::new(probing))
    }
}

struct Probing<'a> {
    set: &'a ProbeSet<'a>,
    _counting: Counting,
    links: Links,
    /// Closed on the spot. Nothing shows when one has stopped firing, and until then it would count the next execution.
    kernel_links: Vec<Link>,
    objects: Vec<Box<dyn Attached + 'a>>,
}

impl Probing<'_> {
    fn close_links(&mut self) {
        self.set.prober.closer.borrow_mut().close(std::mem::take(&mut self.links));
    }

    fn add(
        &mut self,
        probe: &Probe,
        Ready { target, program, is_narrow, .. }: &Ready,
        pid: Pid,
        slot: u32,
    ) -> Result<()> {
        program.begin(pid, slot)?;
        let only = is_narrow.then_some(pid);
        match target {
            Target::User(place) => program.attach(place, probe.on_return(), only, slot, &mut self.links)?,
            Target::Kernel(place) => self.kernel_links.extend(place.attach(probe, &program.main(), slot)?),
        }
        Ok(())
    }
}

impl Attached for Probing<'_> {
    fn finish(mut self: Box<Self>, sample: &mut Sample) -> Result<()> {
        // A service goes on, and must not change the figures while they are read.
        self.close_links();
        let earlier = sample.hits.len();
        self.objects.drain(..).try_for_each(|object| object.finish(sample))?;
        let (ready, mut doubts) = (self.set.ready.borrow(), self.set.doubts.borrow_mut());
        let wall_time = sample.metrics.get(WALL_TIME).copied();
        for (((slot, probe), ready), doubts) in (0..).zip(&self.set.probes).zip(ready.iter()).zip(doubts.iter_mut()) {
            let unreadable = || format!("cannot read the probe `{}`", probe.name);
            let hits = if probe.action == Action::Latency {
                let totals = ready.program.totals(slot).with_context(unreadable)?;
                doubts.note_totals(&totals, ready.floor, wall_time);
                totals.add_to(sample, probe, &self.set.events, ready.floor);
                totals.hits
            } else {
                let counts = ready.program.counts(slot).with_context(unreadable)?;
                doubts.note_counts(counts.hits, counts.entries);
                sample.metrics.extend(probe.metrics().map(|(name, _)| (name, counts.calls() as f64)));
                counts.hits
            };
            sample.hits.insert(probe.name.clone(), hits);
        }
        let probes = || self.set.probes.iter().zip(ready.iter());
        let floor_of = |name: &str| probes().find(|(probe, _)| probe.name == name)?.1.floor;
        for ((probe, ready), doubts) in probes().zip(doubts.iter_mut()) {
            let Some((floor, wall_time)) = ready.floor.zip(wall_time).filter(|_| sample.hits[&probe.name] > 0) else {
                continue;
            };
            // What a hit costs is known only of a probe that times calls. The others' are taken to cost the same.
            let others = sample.hits.iter().skip(earlier).filter(|(name, _)| **name != probe.name);
            let costs = others.map(|(name, hits)| (name.as_str(), *hits as f64 * floor_of(name).unwrap_or(floor)));
            doubts.note_neighbours(&Vec::from_iter(costs), wall_time);
        }
        Ok(())
    }
}

impl Drop for Probing<'_> {
    fn drop(&mut self) {
        self.close_links();
    }
}
