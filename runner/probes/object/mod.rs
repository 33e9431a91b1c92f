//! Probes whose programs are the user's own compiled BPF.
//!
//! The object is loaded anew for each execution, so that nothing in its maps comes from another.

mod file;
mod guard;
mod layout;
mod load;
mod programs;
mod values;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::rc::Rc;

use anyhow::{Context, Result};
use libbpf_rs::{Link, OpenObject};
use rustix::process::Pid;

use file::File;
use layout::Layout;
use load::{Loaded, TASKS_MAP};
use programs::Chosen;
use values::Values;

use super::kernel::LinkKind;
use super::kernel_place::KernelPlace;
use super::place::{Place, Subject};
use super::program::{self, Flavor, Links, Program};
use super::{BESIDE_RETURN, ON_RETURN, Prober, replaced};
use crate::collector::{Attached, Collector};
use crate::format::{self, Map, Sample, Warning, WarningKind};
use crate::plan::{Object, Probe, ProbeKind};
use crate::problem::{Fault, Problem};
use crate::scenario::{Action, Buckets, ProgramScope};
use crate::symbols::clones;

pub struct ObjectProbe<'p> {
    prober: &'p Prober,
    probe: Probe,
    object: Object,
    subject: Subject,
    /// One of our own programs, for its map of the workload's tasks.
    tree: Rc<Program>,
    /// A hook may rebuild the object, or a binary that it probes.
    ready: RefCell<Ready>,
    /// How often each program has run, in all the executions that have finished.
    hits: RefCell<Map<u64>>,
    /// The maps that an execution has filled.
    full: RefCell<BTreeSet<String>>,
}

struct Ready {
    file: File,
    attachments: Vec<Attachment>,
    /// For each of `maps`.
    layouts: Vec<Layout>,
    unfiltered: Vec<String>,
}

struct Attachment {
    chosen: Chosen,
    target: Target,
}

enum Target {
    /// Unless it `is_for_all`, the link is filtered by pid, and misses children.
    User {
        place: Place,
        link: LinkKind,
        is_for_all: bool,
    },
    /// libbpf attaches it, to tell the program where the arguments are at each site.
    Usdt(Place),
    Kernel(KernelPlace),
    Section,
}

/// Why this host cannot have the probe, as far as can be told before `setup`.
pub fn lack(prober: &Prober, probe: &Probe, object: &Object) -> Option<Problem> {
    let open = File::read(&object.path, &probe.place).and_then(|file| file.open());
    let places: Vec<Probe> = match open.and_then(|open| programs::choose(&open, probe, &object.programs)) {
        Ok(chosen) if chosen.iter().any(Chosen::needs_kprobes) && KernelPlace::function().is_err() => {
            return KernelPlace::function().err();
        }
        Ok(chosen) => chosen.into_iter().filter_map(|it| it.place).collect(),
        Err(_) => object.programs.iter().filter_map(|it| it.place.clone()).collect(),
    };
    let in_kernel = places.iter().filter(|place| place.is_in_kernel());
    // A mistake may be one of an old build of the file.
    let mut lacks = in_kernel.filter_map(|place| KernelPlace::foresee(place).err()).filter(|it| it.fault == Fault::Run);
    tree(prober, None).err().or_else(|| lacks.next())
}

fn tree(prober: &Prober, service: Option<usize>) -> Result<Rc<Program>, Problem> {
    prober.program_with_tree(Flavor { service, ..Flavor::new(prober.link, true, Action::Count) })
}

impl<'p> ObjectProbe<'p> {
    /// Fails for anything that is wrong with the object, down to what the verifier finds.
    pub fn new(prober: &'p Prober, probe: &Probe, object: &Object, subject: &Subject) -> Result<Self, Problem> {
        let tree = tree(prober, subject.service)?;
        let ready = RefCell::new(Ready::new(prober, probe, object, subject, &tree)?);
        let (probe, object, subject) = (probe.clone(), object.clone(), subject.clone());
        Ok(Self { prober, probe, object, subject, tree, ready, hits: RefCell::default(), full: RefCell::default() })
    }

    /// Its places in programs.
    pub fn places(&self) -> Vec<(Probe, Place)> {
        let of = |Attachment { chosen, target }: &Attachment| Some((chosen.place.clone()?, target.place()?.clone()));
        self.ready.borrow().attachments.iter().filter_map(of).collect()
    }

    /// Its return probes whose links are filtered by pid.
    pub fn narrow_returns(&self) -> Vec<Place> {
        let of = |Attachment { chosen, target }: &Attachment| match target {
            Target::User { place, is_for_all: false, .. } if chosen.place.as_ref()?.on_return() => Some(place.clone()),
            _ => None,
        };
        self.ready.borrow().attachments.iter().filter_map(of).collect()
    }

    /// Has the links at some places filtered by pid.
    pub fn narrow(&self, must: impl Fn(&Place) -> bool) {
        for attachment in &mut self.ready.borrow_mut().attachments {
            if let Target::User { place, is_for_all, .. } = &mut attachment.target {
                *is_for_all &= !must(place);
            }
        }
    }

    /// Reads the files again if a hook has rebuilt one.
    pub fn refresh(&self) -> Result<(), Problem> {
        if self.ready.borrow().is_stale(&self.object) {
            self.ready.replace(Ready::new(self.prober, &self.probe, &self.object, &self.subject, &self.tree)?);
        }
        Ok(())
    }

    /// The probe as the record keeps it.
    pub fn describe(&self) -> (String, format::Probe) {
        let describe = |Attachment { chosen, target }: &Attachment| {
            let (kind, place) = chosen.whereabouts();
            let scope = if chosen.scope == ProgramScope::Host { "host" } else { "workload" };
            let [kind, place, scope] = [kind, place, scope].map(str::to_owned);
            let binary = target.place().map(|place| place.binary.clone());
            (chosen.name.clone(), format::ObjectProgram { kind, place, scope, binary })
        };
        let described = format::Probe {
            kind: self.probe.kind.name().to_owned(),
            place: self.probe.place.clone(),
            programs: self.ready.borrow().attachments.iter().map(describe).collect(),
            ..format::Probe::default()
        };
        (self.probe.name.clone(), described)
    }

    /// `subject` says whose the executions were.
    pub fn warnings(&self, subject: &str) -> Vec<Warning> {
        let (ready, hits, mut warnings) = (self.ready.borrow(), self.hits.borrow(), Vec::new());
        let mut warn = |kind: WarningKind, what: String, advice: Option<String>| {
            let message = format!("the probe `{}` {what}", self.probe.name);
            warnings.push(Warning { advice, ..Warning::new(kind, message) });
        };
        for Attachment { chosen, target } in &ready.attachments {
            let (name, (_, place)) = (&chosen.name, chosen.whereabouts());
            if hits.get(name) == Some(&0) {
                warn(WarningKind::ProbeNeverHit, format!("never ran `{name}`, on `{place}`, in {subject}"), None);
            }
            if matches!(target, Target::User { is_for_all: false, .. }) && self.subject.builtin.is_none() {
                let why = if chosen.place.as_ref().is_some_and(Probe::on_return) { ON_RETURN } else { BESIDE_RETURN };
                let what = format!("runs `{name}` in the workload's threads but not its children: {why}");
                warn(WarningKind::ProbeMissesChildren, what, None);
            }
            for caveat in target.place().iter().flat_map(|place| &place.caveats) {
                warn(caveat.kind.clone(), format!("in `{name}` {}", caveat.what), Some(caveat.advice.to_owned()));
            }
            let is_copy = |function: &&String| clones::is_changed(function) && !clones::is_part(function);
            if let Some(copy) = target.place().and_then(|place| place.matches.iter().find(is_copy)) {
                let what =
                    format!("runs `{name}` on `{copy}` too, which may take other arguments than the source says");
                let advice = "if the program reads them, build with the function marked `noipa`, or probe its address";
                warn(WarningKind::ProbeOnChangedCopy, what, Some(advice.to_owned()));
            }
            if ready.unfiltered.contains(name) {
                let what = format!("runs `{name}` in every task of the host, so its metrics may not be the workload's");
                let advice = format!("look the task up in the map `{TASKS_MAP}`, or remove `scope: host`");
                warn(WarningKind::ProbeSeesHost, what, Some(advice));
            }
        }
        for map in self.object.maps.iter().filter(|map| map.buckets == Some(Buckets::Log2)) {
            let what = format!("knows the percentiles of `{}` only to within a factor of two", map.name);
            let advice =
                "each is the middle of a `log2` bucket; to compare them, have the program use buckets of one width";
            warn(WarningKind::ProbeCoarsePercentiles, what, Some(advice.to_owned()));
        }
        for map in self.full.borrow().iter() {
            let what = format!("filled its map `{map}` in {subject}, and may have had no room for further keys");
            warn(WarningKind::ProbeMapFull, what, Some("raise the map's `max_entries`".to_owned()));
        }
        warnings
    }
}

impl Ready {
    fn new(
        prober: &Prober,
        probe: &Probe,
        object: &Object,
        subject: &Subject,
        tree: &Program,
    ) -> Result<Self, Problem> {
        let placed = |problem: Problem| problem.at(probe.origin.location());
        let file = File::read(&object.path, &probe.place).map_err(placed)?;
        let open = file.open().map_err(placed)?;
        let attach = |chosen: Chosen| Ok(Attachment { target: Target::find(prober, &chosen, subject, &open)?, chosen });
        let chosen = programs::choose(&open, probe, &object.programs)?;
        let attachments: Vec<_> = chosen.into_iter().map(attach).collect::<Result<_, Problem>>()?;
        let layouts = object.maps.iter().map(|map| Layout::find(&open, &file.name, map)).collect::<Result<_, _>>()?;
        let unfiltered = Loaded::new(&file, &attachments, tree.map("tree").as_fd()).map_err(placed)?.unfiltered;
        Ok(Self { file, attachments, layouts, unfiltered })
    }

    fn is_stale(&self, object: &Object) -> bool {
        !File::read(&object.path, "").is_ok_and(|file| file.is_same(&self.file))
            || self.attachments.iter().filter_map(|it| it.target.place()).any(Place::is_stale)
    }
}

impl Target {
    fn find(prober: &Prober, chosen: &Chosen, subject: &Subject, open: &OpenObject) -> Result<Self, Problem> {
        if chosen.needs_kprobes() {
            KernelPlace::function()?;
        }
        let Some(probe) = &chosen.place else { return Ok(Self::Section) };
        if probe.is_in_kernel() {
            return KernelPlace::find(probe).map(Self::Kernel);
        }
        let place = Place::entries(probe, subject)?;
        if probe.kind == ProbeKind::Usdt && open.maps().any(|map| map.name() == "__bpf_usdt_specs") {
            return Ok(Self::Usdt(place));
        }
        // Of the links for all processes, only a session can leave the return addresses of outsiders as they are.
        let (link, is_for_all) = match (&subject.builtin, probe.on_return()) {
            (None, false) => (prober.link, true),
            (None, true) if prober.has_sessions() => (LinkKind::Session, true),
            _ => (prober.link, false),
        };
        Ok(Self::User { place, link, is_for_all })
    }

    fn place(&self) -> Option<&Place> {
        if let Self::User { place, .. } | Self::Usdt(place) = self { Some(place) } else { None }
    }
}

impl Collector for ObjectProbe<'_> {
    fn follow(&self, pid: Pid) -> Result<()> {
        self.refresh()?;
        Ok(self.tree.follow(pid)?)
    }

    fn attach(&self, pid: Pid) -> Result<Box<dyn Attached + '_>> {
        if self.subject.service.is_none() {
            self.tree.follow(pid)?;
        } else if self.ready.borrow().is_stale(&self.object) {
            return Err(replaced(&self.probe).into());
        }
        let ready = self.ready.borrow();
        let loaded = Loaded::new(&ready.file, &ready.attachments, self.tree.map("tree").as_fd())?;
        let mut running = Running { probe: self, links: Vec::new(), other_links: Vec::new(), loaded };
        for attachment in &ready.attachments {
            running.add(attachment, pid).map_err(|error| {
                let (name, (_, place)) = (&attachment.chosen.name, attachment.chosen.whereabouts());
                let probe = &self.probe.name;
                Problem::run(format!("cannot attach `{name}` of the probe `{probe}` to `{place}`: {error:#}"))
                    .at(attachment.chosen.origin.location())
                    .help(match attachment.target {
                        Target::Section => "check that this kernel has the place that the section names",
                        _ => "check that the program reads only what that place gives it, and that the place can be probed",
                    })
            })?;
        }
        Ok(Box::new(running))
    }
}

struct Running<'a> {
    probe: &'a ObjectProbe<'a>,
    links: Links,
    /// Closed on the spot, since until then they would slow the next execution, and before their object.
    other_links: Vec<Link>,
    loaded: Loaded,
}

impl Running<'_> {
    fn add(&mut self, Attachment { chosen, target }: &Attachment, pid: Pid) -> Result<()> {
        let program = self.loaded.object.progs_mut().find(|program| program.name() == chosen.name.as_str());
        let program = program.context("it is not in the object")?;
        match (target, &chosen.place) {
            (Target::User { place, link, is_for_all }, Some(probe)) => {
                let only = (!is_for_all).then_some(pid);
                program::link(&program, *link, place, probe.on_return(), only, |_| 0, &mut self.links)?;
            }
            (Target::Usdt(place), Some(probe)) => {
                let (provider, name) = probe.parts().1.split_once(':').unwrap_or_default();
                self.other_links.push(program.attach_usdt(-1, &place.path, provider, name)?);
            }
            (Target::Kernel(place), Some(probe)) => {
                self.other_links.push(place.link(probe, probe.on_return(), &program, 0)?)
            }
            _ => self.other_links.push(program.attach()?),
        }
        Ok(())
    }
}

impl Attached for Running<'_> {
    fn finish(mut self: Box<Self>, sample: &mut Sample) -> Result<()> {
        // A program on a service, or with `scope: host`, would go on writing.
        self.probe.prober.closer.borrow_mut().close(std::mem::take(&mut self.links));
        self.other_links.clear();
        let ObjectProbe { probe, object, ready, hits, full, .. } = self.probe;
        let ready = ready.borrow();
        for (position, attachment) in ready.attachments.iter().enumerate() {
            let runs = self.loaded.hits(position).with_context(|| format!("cannot read the probe `{}`", probe.name))?;
            *hits.borrow_mut().entry(attachment.chosen.name.clone()).or_default() += runs;
            *sample.hits.entry(probe.name.clone()).or_default() += runs;
        }
        for (metric, layout) in object.maps.iter().zip(&ready.layouts) {
            let values = Values::read(&self.loaded.object, layout, metric);
            let values = values.with_context(|| format!("cannot read the metric `{}`", metric.name))?;
            values.add_to(sample, metric);
            full.borrow_mut().extend(values.is_full.then(|| metric.source.clone()));
        }
        Ok(())
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.probe.prober.closer.borrow_mut().close(std::mem::take(&mut self.links));
    }
}
