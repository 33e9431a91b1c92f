//! Collects a diagnostic whose files another program makes: a server, the workload, or perf.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;

use anyhow::Result;
use rustix::process::Pid;

use super::fetch::{Client, Server};
use super::output_files::OutputFiles;
use super::parts::{Collected, Finish, Parts};
use super::perf::Perf;
use super::sum::Part;
use crate::format::{Artifact, Sample, Warning};
use crate::host::tasks;
use crate::http::Error;
use crate::instrument::{Additions, Attached, Binding, Collector, Execution};
use crate::plan::{Diagnostic, DiagnosticSource};
use crate::problem::Problem;
use crate::profile::pprof::{Merger, Profile};
use crate::record::{Journal, PendingFile};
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

    fn begin(&self, pid: Pid) -> Result<Finish<'_>, Error> {
        match &self.source {
            Some(DiagnosticSource::Http(url)) => {
                let client = Client { url, timeout: self.diagnostic.timeout, cancel: self.cancel };
                match self.diagnostic.kind {
                    DiagnosticType::Cpu => self.server.start_cpu(client),
                    DiagnosticType::Heap => self.server.start_heap(client),
                    _ => client.start_trace(self.result_folder),
                }
            }
            Some(DiagnosticSource::Workload { file, .. }) => {
                let written = OutputFiles::at(file, self.user)?;
                let unusable = |why: Problem| why.prefixed("the workload's file cannot be used, since");
                Ok(Box::new(move || Ok(self.take(written.files()).map_err(unusable)?)))
            }
            None => {
                let perf = self.begin_perf(pid)?;
                Ok(Box::new(move || Ok(self.take(perf.finish(self.cancel)?.into_iter().map(Ok))?)))
            }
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

    /// Takes what one execution's processes wrote. The error's message is a reason.
    fn take(&self, files: impl Iterator<Item = Result<File, Problem>>) -> Result<Collected, Problem> {
        let (kind, mut files) = (self.diagnostic.kind, files.peekable());
        files.peek().ok_or_else(|| Problem::run("it is empty, or was not written"))?;
        if !kind.merges() {
            let copy = |mut file| {
                let pending = PendingFile::new(self.result_folder)?;
                io::copy(&mut file, &mut pending.file()).map(|_| pending)
            };
            let copies = files.map(|file| copy(file?).map_err(|error| Problem::io("it cannot be copied", &error)));
            return Ok(Collected::Files { files: copies.collect::<Result<_, _>>()?, is_cut_off: false });
        }
        let (mut merger, mut count) = (Merger::default(), 0);
        for file in files {
            Profile::read(file?).and_then(|profile| merger.add(profile)).map_err(Problem::run)?;
            count += 1;
        }
        let part = Part { profile: merger.finish(), processes: (kind == DiagnosticType::Heap).then_some(count) };
        Ok(Collected::Profile(part.into(), None))
    }
}

impl Collector for Gatherer<'_> {
    fn follow(&self, _service: Pid) -> Result<()> {
        self.server.note_restart();
        Ok(())
    }

    fn attach(&self, pid: Pid) -> Result<Box<dyn Attached + '_>> {
        // A failure to begin does not stop the execution, which may be the timed one.
        let begun = self.begin(pid);
        Ok(Box::new(move |_: &Execution, sample: &mut Sample| {
            self.parts.borrow_mut().add(begun.and_then(|finish| finish()), sample);
            Ok(())
        }))
    }

    fn is_due(&self, sample: &mut Sample) -> bool {
        self.parts.borrow().is_due(sample)
    }

    fn works_once(&self) -> bool {
        !self.diagnostic.kind.merges()
    }

    fn additions(&self) -> Option<Additions<'_>> {
        let Some(DiagnosticSource::Workload { args, env, .. }) = &self.source else { return None };
        Some(Additions { args, env, wrapper: None })
    }

    fn commit(&self, journal: &mut Journal) -> Result<()> {
        self.parts.borrow_mut().commit(journal)
    }

    fn reset(&self) {
        self.parts.borrow_mut().reset();
    }

    fn conclude(&self, journal: &mut Journal, label: &str, warnings: &mut Vec<Warning>) -> Result<()> {
        self.parts.borrow_mut().conclude(journal, label, warnings)
    }
}
