//! Probes whose programs are the user's own compiled BPF.
//!
//! The object is loaded anew for each execution, so that nothing in its maps comes from another.

mod file;
mod guard;
mod layout;
mod load;
mod programs;
mod values;

use std::cell::{RefCell, RefMut};
use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::rc::Rc;

use anyhow::{Context, Result};
use libbpf_rs::OpenObject;
use rustix::process::Pid;

use file::File;
use layout::Layout;
use load::{Loaded, TASKS_MAP};
use programs::SelectedProgram;
use values::Values;

use super::Prober;
use super::bpf::libbpf::capture;
use super::bpf::link::{AttachPoint, LinkKind, Links, Uprobes};
use super::bpf::program::Program;
use super::errors::{NO_CHILDREN, ON_RETURN, check_perf_events};
use super::place::{KernelPlace, Place};
use crate::format::{self, Map, Sample, Warning, WarningKind};
use crate::instrument::{Attached, Collector, Execution, Target};
use crate::plan::{Object, Probe, ProbeKind};
use crate::problem::{Fault, Problem};
use crate::scenario::{Action, Buckets, ProgramScope};
use crate::symbols::clones;

pub struct ObjectProbe<'p> {
    prober: &'p Prober,
    probe: Probe,
    object: Object,
    process: Target,
    /// One of our own programs, for its map of the workload's tasks.
    tree: Rc<Program>,
    /// A hook may rebuild the object, or a binary that it probes.
    prepared: RefCell<Prepared>,
    /// How often each program has run, in all the executions that have finished.
    hits: RefCell<Map<u64>>,
    /// The maps that an execution has filled.
    full: RefCell<BTreeSet<String>>,
}

struct Prepared {
    file: File,
    attachments: Vec<Attachment>,
    /// One for each of the object's `maps`.
    layouts: Vec<Layout>,
    unfiltered: Vec<String>,
}

pub struct Attachment {
    pub selected: SelectedProgram,
    pub point: AttachPoint,
}

/// Why this host cannot have the probe, as far as can be told before `setup`.
pub fn lack(prober: &Prober, probe: &Probe, object: &Object) -> Option<Problem> {
    let open = File::read(&object.path, &probe.place).and_then(|file| file.open());
    let places: Vec<Probe> = match open.and_then(|open| programs::choose(&open, probe, &object.programs)) {
        Ok(selected) if selected.iter().any(SelectedProgram::needs_kprobes) && KernelPlace::function().is_err() => {
            return KernelPlace::function().err();
        }
        Ok(selected) => selected.into_iter().filter_map(|it| it.place).collect(),
        Err(error) => {
            log::debug!("checking only the listed places of `{}`, which `setup` may yet build: {error}", probe.name);
            object.programs.iter().filter_map(|it| it.place.clone()).collect()
        }
    };
    let in_kernel = places.iter().filter(|place| place.is_in_kernel());
    // Only the host's faults count, since a mistake may be in an old build of the file.
    let mut lacks =
        in_kernel.filter_map(|place| KernelPlace::find_before_setup(place).err()).filter(|it| it.fault == Fault::Run);
    let of_events = || places.iter().any(Probe::is_in_kernel).then(check_perf_events)?.err();
    tree(prober, None).err().or_else(|| lacks.next()).or_else(of_events)
}

fn tree(prober: &Prober, service: Option<usize>) -> Result<Rc<Program>, Problem> {
    prober.program_with_tree(prober.link, Action::Count, service)
}

impl<'p> ObjectProbe<'p> {
    /// Fails for anything that is wrong with the object, down to what the verifier finds.
    pub fn new(prober: &'p Prober, probe: &Probe, object: &Object, process: &Target) -> Result<Self, Problem> {
        let tree = tree(prober, process.service)?;
        let prepared = RefCell::new(Prepared::new(prober, probe, object, process, &tree)?);
        let (probe, object, process) = (probe.clone(), object.clone(), process.clone());
        Ok(Self { prober, probe, object, process, tree, prepared, hits: RefCell::default(), full: RefCell::default() })
    }

    pub fn attachments(&self) -> RefMut<'_, Vec<Attachment>> {
        RefMut::map(self.prepared.borrow_mut(), |prepared| &mut prepared.attachments)
    }

    /// The probe, if its object or a binary that it probes has been rebuilt.
    pub fn stale(&self) -> Option<&Probe> {
        let Prepared { file, attachments, .. } = &*self.prepared.borrow();
        let is_stale = !File::read(&self.object.path, &file.name).is_ok_and(|now| now == *file)
            || attachments.iter().filter_map(|it| it.point.place()).any(Place::is_stale);
        is_stale.then_some(&self.probe)
    }

    /// Reads the files again if a hook has rebuilt one.
    pub fn refresh(&self) -> Result<(), Problem> {
        if self.stale().is_some() {
            self.prepared.replace(Prepared::new(self.prober, &self.probe, &self.object, &self.process, &self.tree)?);
        }
        Ok(())
    }

    /// The probe as the record keeps it.
    pub fn describe(&self) -> (String, format::Probe) {
        let describe = |Attachment { selected, point }: &Attachment| {
            let (kind, place) = selected.kind_and_place();
            let scope = if selected.scope == ProgramScope::Host { "host" } else { "workload" };
            let [kind, place, scope] = [kind, place, scope].map(str::to_owned);
            let binary = point.place().map(|place| place.binary.clone());
            (selected.name.clone(), format::ObjectProgram { kind, place, scope, binary })
        };
        let described = format::Probe {
            kind: self.probe.kind.name().to_owned(),
            place: self.probe.place.clone(),
            programs: self.prepared.borrow().attachments.iter().map(describe).collect(),
            ..format::Probe::default()
        };
        (self.probe.name.clone(), described)
    }

    /// `label` names the case and variant in the messages.
    pub fn warnings(&self, label: &str) -> Vec<Warning> {
        let (prepared, hits, mut warnings) = (self.prepared.borrow(), self.hits.borrow(), Vec::new());
        let mut warn = |kind: WarningKind, what: String, advice: Option<String>| {
            let message = format!("the probe `{}` {what}", self.probe.name);
            warnings.push(Warning { advice, ..Warning::new(kind, message) });
        };
        for Attachment { selected, point } in &prepared.attachments {
            let (name, (_, place)) = (&selected.name, selected.kind_and_place());
            if hits.get(name) == Some(&0) {
                warn(WarningKind::ProbeNeverHit, format!("never ran `{name}`, on `{place}`, in {label}"), None);
            }
            if let Some(why) = point.misses_children(&self.process) {
                let what = format!("runs `{name}` in the workload's threads but not its children: {why}");
                warn(WarningKind::ProbeMissesChildren, what, None);
            }
            for caveat in point.place().iter().flat_map(|place| &place.caveats) {
                warn(caveat.kind.clone(), format!("in `{name}` {}", caveat.message), caveat.advice.clone());
            }
            let is_copy = |function: &&String| clones::is_changed(function) && !clones::is_part(function);
            if let Some(copy) = point.place().and_then(|place| place.matches.iter().find(is_copy)) {
                let what =
                    format!("runs `{name}` on `{copy}` too, which may take other arguments than the source says");
                let advice = "if the program reads them, build with the function marked `noipa`, or probe its address";
                warn(WarningKind::ProbeOnChangedCopy, what, Some(advice.to_owned()));
            }
            if prepared.unfiltered.contains(name) {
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
            let what = format!("filled its map `{map}` in {label}, and may have had no room for further keys");
            warn(WarningKind::ProbeMapFull, what, Some("raise the map's `max_entries`".to_owned()));
        }
        warnings
    }
}

impl Prepared {
    fn new(prober: &Prober, probe: &Probe, object: &Object, process: &Target, tree: &Program) -> Result<Self, Problem> {
        let placed = |problem: Problem| problem.at(probe.origin.location());
        let file = File::read(&object.path, &probe.place).map_err(placed)?;
        let open = file.open().map_err(placed)?;
        let attach = |selected| Attachment::new(prober, selected, process, &open);
        let selected = programs::choose(&open, probe, &object.programs)?;
        let attachments: Vec<_> = selected.into_iter().map(attach).collect::<Result<_, Problem>>()?;
        let layouts = object.maps.iter().map(|map| Layout::find(&open, &file, map)).collect::<Result<_, _>>()?;
        let unfiltered = Loaded::new(&file, &attachments, tree.map("tree").as_fd()).map_err(placed)?.unfiltered;
        Ok(Self { file, attachments, layouts, unfiltered })
    }
}

impl Attachment {
    fn new(prober: &Prober, selected: SelectedProgram, process: &Target, open: &OpenObject) -> Result<Self, Problem> {
        let point = match &selected.place {
            None if selected.needs_kprobes() => KernelPlace::function().map(|_| AttachPoint::Section)?,
            None => AttachPoint::Section,
            Some(probe) if probe.is_in_kernel() => AttachPoint::Kernel(KernelPlace::find(probe)?),
            Some(probe) if probe.kind == ProbeKind::Usdt && open.maps().any(|map| map.name() == "__bpf_usdt_specs") => {
                AttachPoint::Usdt(prober.finder.entries(probe, process)?)
            }
            Some(probe) => {
                let (place, on_return) = (prober.finder.entries(probe, process)?, probe.on_return());
                // Of the links for all processes, only a session can leave the return addresses of outsiders as they are.
                let (kind, pid_filter) = match (&process.builtin, on_return) {
                    (Some(_), _) => (prober.link, Some(NO_CHILDREN)),
                    (None, false) => (prober.link, None),
                    (None, true) if prober.has_sessions() => (LinkKind::Session, None),
                    (None, true) => (prober.link, Some(ON_RETURN)),
                };
                AttachPoint::User(Uprobes { place, kind, on_return, pid_filter })
            }
        };
        Ok(Self { selected, point })
    }
}

impl Collector for ObjectProbe<'_> {
    fn follow(&self, pid: Pid) -> Result<()> {
        self.tree.follow(pid)
    }

    fn attach(&self, pid: Pid) -> Result<Box<dyn Attached + '_>> {
        self.tree.enter(pid)?;
        let prepared = self.prepared.borrow();
        let loaded = Loaded::new(&prepared.file, &prepared.attachments, self.tree.map("tree").as_fd())?;
        let mut links = self.prober.links();
        for Attachment { selected, point } in &prepared.attachments {
            let (name, probe) = (selected.name.as_str(), selected.place.as_ref().unwrap_or(&self.probe));
            let program = loaded.object.progs_mut().find(|it| it.name() == name).context("a program is gone")?;
            capture(|| links.add(&program, probe, point, pid, None)).map_err(|failure| {
                let (probe, (_, place)) = (&self.probe.name, selected.kind_and_place());
                let problem = failure.problem(&format!("cannot attach `{name}` of the probe `{probe}` to `{place}`"));
                problem.at(selected.origin.location()).help(match point {
                    AttachPoint::Section => "check that this kernel has the place that the section names",
                    _ => "check that the program reads only what that place gives it, and that the place can be probed",
                })
            })?;
        }
        Ok(Box::new(Running { probe: self, links, loaded }))
    }
}

struct Running<'a> {
    probe: &'a ObjectProbe<'a>,
    /// Before `loaded`, so that they are closed before their object.
    links: Links<'a>,
    loaded: Loaded,
}

impl Attached for Running<'_> {
    fn finish(self: Box<Self>, _: &Execution, sample: &mut Sample) -> Result<()> {
        // A program on a service, or with `scope: host`, would go on writing.
        drop(self.links);
        let ObjectProbe { probe, object, prepared, hits, full, .. } = self.probe;
        let prepared = prepared.borrow();
        for (position, attachment) in prepared.attachments.iter().enumerate() {
            let runs = self.loaded.hits(position).with_context(|| format!("cannot read the probe `{}`", probe.name))?;
            *hits.borrow_mut().entry(attachment.selected.name.clone()).or_default() += runs;
            *sample.hits.entry(probe.name.clone()).or_default() += runs;
        }
        for (metric, layout) in object.maps.iter().zip(&prepared.layouts) {
            let values = Values::read(&self.loaded.object, layout, metric);
            let values = values.with_context(|| format!("cannot read the metric `{}`", metric.name))?;
            values.add_to(sample, metric);
            full.borrow_mut().extend(values.is_full.then(|| metric.source.clone()));
        }
        Ok(())
    }
}
