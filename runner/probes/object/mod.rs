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
use libbpf_rs::OpenObject;
use rustix::process::Pid;

use file::File;
use layout::Layout;
use load::{Loaded, TASKS_MAP};
use programs::SelectedProgram;
use values::Values;

use super::Prober;
use super::bpf::libbpf::capture;
use super::bpf::link::{self, LinkKind, Links, UprobeOptions};
use super::bpf::program::Program;
use super::errors::{BESIDE_RETURN, ON_RETURN, replaced};
use super::place::{KernelPlace, Place};
use crate::format::{self, Map, Sample, Warning, WarningKind};
use crate::instrument::{Attached, Collector, Execution, Target};
use crate::plan::{Object, Probe, ProbeKind};
use crate::problem::{Fault, Problem};
use crate::scenario::{Action, Buckets, ProgramScope};
use crate::symbols::clones;

const UNFIT_PLACE: &str =
    "check that the program reads only what that place gives it, and that the place can be probed";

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

struct Attachment {
    selected: SelectedProgram,
    target: AttachPoint,
}

enum AttachPoint {
    /// Unless it `is_system_wide`, the link is filtered by pid, and misses children.
    User {
        place: Place,
        link: LinkKind,
        is_system_wide: bool,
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
    tree(prober, None).err().or_else(|| lacks.next())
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

    /// The object's places in user space.
    pub fn places(&self) -> Vec<(Probe, Place)> {
        let of =
            |Attachment { selected, target }: &Attachment| Some((selected.place.clone()?, target.place()?.clone()));
        self.prepared.borrow().attachments.iter().filter_map(of).collect()
    }

    /// The places of the return probes whose links are filtered by pid.
    pub fn pid_filtered_returns(&self) -> Vec<Place> {
        let of = |Attachment { selected, target }: &Attachment| match target {
            AttachPoint::User { place, is_system_wide: false, .. } if selected.place.as_ref()?.on_return() => {
                Some(place.clone())
            }
            _ => None,
        };
        self.prepared.borrow().attachments.iter().filter_map(of).collect()
    }

    /// Filters by pid the links at the places that `is_shared` selects.
    pub fn filter_by_pid(&self, is_shared: impl Fn(&Place) -> bool) {
        for attachment in &mut self.prepared.borrow_mut().attachments {
            if let AttachPoint::User { place, is_system_wide, .. } = &mut attachment.target {
                *is_system_wide &= !is_shared(place);
            }
        }
    }

    /// Reads the files again if a hook has rebuilt one.
    pub fn refresh(&self) -> Result<(), Problem> {
        if self.prepared.borrow().is_stale(&self.object) {
            self.prepared.replace(Prepared::new(self.prober, &self.probe, &self.object, &self.process, &self.tree)?);
        }
        Ok(())
    }

    /// The probe as the record keeps it.
    pub fn describe(&self) -> (String, format::Probe) {
        let describe = |Attachment { selected, target }: &Attachment| {
            let (kind, place) = selected.kind_and_place();
            let scope = if selected.scope == ProgramScope::Host { "host" } else { "workload" };
            let [kind, place, scope] = [kind, place, scope].map(str::to_owned);
            let binary = target.place().map(|place| place.binary.clone());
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
        for Attachment { selected, target } in &prepared.attachments {
            let (name, (_, place)) = (&selected.name, selected.kind_and_place());
            if hits.get(name) == Some(&0) {
                warn(WarningKind::ProbeNeverHit, format!("never ran `{name}`, on `{place}`, in {label}"), None);
            }
            if matches!(target, AttachPoint::User { is_system_wide: false, .. }) && self.process.builtin.is_none() {
                let why = if selected.place.as_ref().is_some_and(Probe::on_return) { ON_RETURN } else { BESIDE_RETURN };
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
        let attach = |selected: SelectedProgram| {
            Ok(Attachment { target: AttachPoint::find(prober, &selected, process, &open)?, selected })
        };
        let selected = programs::choose(&open, probe, &object.programs)?;
        let attachments: Vec<_> = selected.into_iter().map(attach).collect::<Result<_, Problem>>()?;
        let layouts = object.maps.iter().map(|map| Layout::find(&open, &file, map)).collect::<Result<_, _>>()?;
        let unfiltered = Loaded::new(&file, &attachments, tree.map("tree").as_fd()).map_err(placed)?.unfiltered;
        Ok(Self { file, attachments, layouts, unfiltered })
    }

    fn is_stale(&self, object: &Object) -> bool {
        !File::read(&object.path, &self.file.name).is_ok_and(|file| file == self.file)
            || self.attachments.iter().filter_map(|it| it.target.place()).any(Place::is_stale)
    }
}

impl AttachPoint {
    fn find(prober: &Prober, selected: &SelectedProgram, process: &Target, open: &OpenObject) -> Result<Self, Problem> {
        if selected.needs_kprobes() {
            KernelPlace::function()?;
        }
        let Some(probe) = &selected.place else { return Ok(Self::Section) };
        if probe.is_in_kernel() {
            return KernelPlace::find(probe).map(Self::Kernel);
        }
        let place = Place::entries(probe, process)?;
        if probe.kind == ProbeKind::Usdt && open.maps().any(|map| map.name() == "__bpf_usdt_specs") {
            return Ok(Self::Usdt(place));
        }
        // Of the links for all processes, only a session can leave the return addresses of outsiders as they are.
        let (link, is_system_wide) = match (&process.builtin, probe.on_return()) {
            (None, false) => (prober.link, true),
            (None, true) if prober.has_sessions() => (LinkKind::Session, true),
            _ => (prober.link, false),
        };
        Ok(Self::User { place, link, is_system_wide })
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
        if self.process.service.is_none() {
            self.tree.follow(pid)?;
        } else if self.prepared.borrow().is_stale(&self.object) {
            return Err(replaced(&self.probe).into());
        }
        let prepared = self.prepared.borrow();
        let loaded = Loaded::new(&prepared.file, &prepared.attachments, self.tree.map("tree").as_fd())?;
        let mut running = Running { probe: self, links: self.prober.links(), loaded };
        for attachment in &prepared.attachments {
            capture(|| running.add(attachment, pid)).map_err(|failure| {
                let (name, (_, place)) = (&attachment.selected.name, attachment.selected.kind_and_place());
                failure
                    .problem(&format!("cannot attach `{name}` of the probe `{}` to `{place}`", self.probe.name))
                    .at(attachment.selected.origin.location())
                    .help(match attachment.target {
                        AttachPoint::Section => "check that this kernel has the place that the section names",
                        _ => UNFIT_PLACE,
                    })
            })?;
        }
        Ok(Box::new(running))
    }
}

struct Running<'a> {
    probe: &'a ObjectProbe<'a>,
    /// Before `loaded`, so that they are closed before their object.
    links: Links<'a>,
    loaded: Loaded,
}

impl Running<'_> {
    fn add(&mut self, Attachment { selected, target }: &Attachment, pid: Pid) -> libbpf_rs::Result<()> {
        let program = self.loaded.object.progs_mut().find(|program| program.name() == selected.name.as_str());
        let program = program.expect("it was selected from this object");
        match (target, &selected.place) {
            (AttachPoint::User { place, link, is_system_wide }, Some(probe)) => {
                let pid = (!is_system_wide).then_some(pid);
                let options = UprobeOptions { kind: *link, on_return: probe.on_return(), pid, slot: None };
                self.links.add_uprobes(&program, place, options)?;
            }
            (AttachPoint::Usdt(place), Some(probe)) => {
                let (provider, name) = probe.parts().1.split_once(':').unwrap_or_default();
                self.links.others.push(program.attach_usdt(-1, &place.path, provider, name)?);
            }
            (AttachPoint::Kernel(place), Some(probe)) => {
                self.links.others.push(link::in_kernel(&program, probe, place, probe.on_return(), 0)?)
            }
            _ => self.links.others.push(program.attach()?),
        }
        Ok(())
    }
}

impl Attached for Running<'_> {
    fn finish(mut self: Box<Self>, _: &Execution, sample: &mut Sample) -> Result<()> {
        // A program on a service, or with `scope: host`, would go on writing.
        self.links.close();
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
