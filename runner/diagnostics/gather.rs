//! Collects a diagnostic whose files another program makes: a server, the workload, or perf.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;

use anyhow::Result;
use rustix::process::Pid;

use super::fetch::{self, Client, Server};
use super::outbox::Outbox;
use super::parts::{Collected, Parts};
use super::perf::Perf;
use super::sum::Part;
use crate::format::{Artifact, Map, Sample, Warning};
use crate::host::tasks;
use crate::http::{Error, Url};
use crate::instrument::{Attached, Binding, Collector, Execution};
use crate::plan::{Diagnostic, DiagnosticSource};
use crate::profile::pprof::{Merger, Profile};
use crate::record::{Draft, Journal};
use crate::scenario::DiagnosticType;

pub struct Gatherer<'d> {
    diagnostic: &'d Diagnostic,
    /// With none, the runner runs perf.
    source: Option<DiagnosticSource>,
    result_folder: &'d Path,
    /// Readable once the run is to end.
    cancel: BorrowedFd<'d>,
    /// The target's user, if it is not the runner's.
    user: Option<u32>,
    server: Server,
    parts: RefCell<Parts<'d>>,
}

/// What has begun for one execution.
enum Begun<'a> {
    Cpu(Client<'a>, fetch::Cpu),
    /// With the snapshot from before it.
    Heap(Client<'a>, Box<Profile>),
    Trace(Client<'a>, fetch::Trace, Draft),
    Written(Outbox),
    Perf(Perf),
}

/// A failure to begin does not stop the execution, which may be the timed one.
struct Gathering<'a, 'd>(&'a Gatherer<'d>, Result<Begun<'a>, Error>);

impl<'d> Gatherer<'d> {
    pub fn new(diagnostic: &'d Diagnostic, artifact: Artifact, binding: &Binding<'d, '_>) -> Self {
        Self {
            diagnostic,
            source: binding.job.sources.get(&diagnostic.name).cloned(),
            result_folder: binding.result_folder,
            cancel: binding.cancel,
            user: binding.target.surroundings.user.as_ref().map(|user| user.uid),
            server: Server::default(),
            parts: RefCell::new(Parts::new(diagnostic, artifact, binding.result_folder)),
        }
    }

    fn begin(&self, pid: Pid) -> Result<Begun<'_>, Error> {
        match &self.source {
            Some(DiagnosticSource::Http(url)) => self.begin_fetching(url),
            Some(DiagnosticSource::Workload { file, .. }) => {
                Outbox::at(file, self.user).map(Begun::Written).map_err(Error::Failed)
            }
            None => self.begin_perf(pid).map(Begun::Perf),
        }
    }

    fn begin_perf(&self, pid: Pid) -> Result<Perf, Error> {
        let Diagnostic { flags, timeout, target, .. } = self.diagnostic;
        let list = || if target.is_some() { tasks::of_service(pid) } else { vec![pid] };
        let mut pids = list();
        loop {
            let started = Perf::start(flags, &pids, *timeout, self.cancel);
            let Err(Error::Failed(_)) = started else { return started };
            // perf refuses them all if one has ended while it started. Newer ones could do the same to each try.
            let (count, alive) = (pids.len(), list());
            pids.retain(|pid| alive.contains(pid));
            if pids.len() == count || pids.is_empty() {
                return started;
            }
        }
    }

    fn begin_fetching<'a>(&'a self, url: &'a Url) -> Result<Begun<'a>, Error> {
        let client = Client { url, timeout: self.diagnostic.timeout, cancel: self.cancel };
        Ok(match self.diagnostic.kind {
            DiagnosticType::Cpu => Begun::Cpu(client, self.server.start_cpu(client)?),
            DiagnosticType::Heap => Begun::Heap(client, client.heap()?.into()),
            DiagnosticType::Trace | DiagnosticType::Perf => {
                let draft = Draft::new(self.result_folder)?;
                Begun::Trace(client, fetch::Trace::start(client, draft.file().try_clone()?)?, draft)
            }
        })
    }

    fn collect(&self, begun: Begun<'_>) -> Result<Collected, Error> {
        Ok(match begun {
            Begun::Cpu(client, cpu) => {
                let (profile, coverage) = cpu.finish(client)?;
                Collected::Profile { part: Part { profile, processes: None }.into(), coverage }
            }
            Begun::Heap(client, before) => {
                Collected::Profile { part: self.server.finish_heap(client, *before)?.into(), coverage: None }
            }
            Begun::Trace(client, trace, draft) => {
                Collected::Files { is_cut_off: trace.finish(client, draft.file())?, drafts: vec![draft] }
            }
            Begun::Written(outbox) => self
                .take(outbox.files())
                .map_err(|why| Error::Failed(format!("the workload's file cannot be used, since {why}")))?,
            Begun::Perf(perf) => self.take(perf.finish(self.cancel)?.into_iter().map(Ok)).map_err(Error::Failed)?,
        })
    }

    /// Takes what one execution's processes wrote. The error is a reason.
    fn take(&self, files: impl Iterator<Item = Result<File, String>>) -> Result<Collected, String> {
        let (kind, mut files) = (self.diagnostic.kind, files.peekable());
        files.peek().ok_or("it is empty, or was not written")?;
        if !kind.merges() {
            let copy = |mut file| {
                let draft = Draft::new(self.result_folder)?;
                io::copy(&mut file, &mut draft.file()).map(|_| draft)
            };
            let drafts = files.map(|file| copy(file?).map_err(|error| format!("it cannot be copied: {error}")));
            return Ok(Collected::Files { drafts: drafts.collect::<Result<_, _>>()?, is_cut_off: false });
        }
        let (mut merger, mut count) = (Merger::default(), 0);
        for file in files {
            merger.add(Profile::read(file?)?)?;
            count += 1;
        }
        let part = Part { profile: merger.finish(), processes: (kind == DiagnosticType::Heap).then_some(count) };
        Ok(Collected::Profile { part: part.into(), coverage: None })
    }
}

impl Collector for Gatherer<'_> {
    fn follow(&self, _service: Pid) -> Result<()> {
        self.server.note_restart();
        Ok(())
    }

    fn attach(&self, pid: Pid) -> Result<Box<dyn Attached + '_>> {
        Ok(Box::new(Gathering(self, self.begin(pid))))
    }

    fn is_due(&self, sample: &mut Sample) -> bool {
        self.parts.borrow().is_due(sample)
    }

    fn additions(&self) -> Option<(&[String], &Map<String>)> {
        if let Some(DiagnosticSource::Workload { args, env, .. }) = &self.source { Some((args, env)) } else { None }
    }

    fn commit(&self, journal: &mut Journal) -> Result<()> {
        self.parts.borrow_mut().commit(journal)
    }

    fn reset(&self) {
        self.parts.borrow_mut().reset();
    }

    fn conclude(&self, journal: &mut Journal, label: &str, warnings: &mut Vec<Warning>) -> Result<()> {
        let (mut parts, name) = (self.parts.borrow_mut(), &self.diagnostic.name);
        let committed = parts.commit(journal);
        warnings.extend(parts.warnings(&format!("the diagnostic `{name}` of {label}")));
        committed.and(parts.merge(&format!("the profile `{name}` of {label}"), journal).map(|it| warnings.extend(it)))
    }
}

impl Attached for Gathering<'_, '_> {
    fn finish(self: Box<Self>, _: &Execution, sample: &mut Sample) -> Result<()> {
        let Gathering(gatherer, begun) = *self;
        let collected = begun.and_then(|begun| gatherer.collect(begun));
        gatherer.parts.borrow_mut().add(collected, sample);
        Ok(())
    }
}
