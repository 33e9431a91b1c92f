//! What the executions of one variant gave for one diagnostic, on its way into the store.
//!
//! Each execution's profile is committed as a part, and listed in the journal, so that a report can use it even after
//! SIGKILL. At the end their sum takes their place. A file that cannot merge gets its final name at once.

use std::path::Path;

use anyhow::Result;

use super::sum::{Part, Sum, Summed};
use crate::format::{Artifact, Map, Sample, Warning, WarningKind};
use crate::http::Error;
use crate::plan::{Diagnostic, Producer, TRACE_BYTES};
use crate::problem::Problem;
use crate::profile::sparse_warning;
use crate::profile::stacks::Budget;
use crate::record::{Entry, Journal, PendingFile};
use crate::scenario::DiagnosticType;

/// After this many failures in a row no more executions are spent on a diagnostic, nor waits for a stalled server.
const MOST_FAILURES: u32 = 3;

/// What one execution gave.
pub enum Collected {
    /// If it came in slices, it is with the share of the time that they cover.
    Profile(Box<Part>, Option<f64>),
    Files {
        files: Vec<PendingFile>,
        is_cut_off: bool,
    },
}

/// Ends the collecting that has begun for one execution.
pub type Finish<'a> = Box<dyn FnOnce() -> Result<Collected, Error> + 'a>;

pub struct Parts<'d> {
    diagnostic: &'d Diagnostic,
    /// What all its artifacts have in common.
    artifact: Artifact,
    folder: &'d Path,
    sum: Sum,
    /// Whole, and still to be committed. Each has the `processes` of its part.
    files: Vec<(PendingFile, Option<u32>)>,
    committed: Vec<String>,
    executions: u32,
    /// How often each reason came up, and its own advice.
    failures: Map<(u32, Option<String>)>,
    /// The latest reason, and how many executions in a row have failed.
    failing: Option<(Problem, u32)>,
    coverages: Vec<f64>,
    is_cut_off: bool,
}

impl<'d> Parts<'d> {
    pub fn new(diagnostic: &'d Diagnostic, artifact: Artifact, folder: &'d Path) -> Self {
        Self {
            diagnostic,
            artifact,
            folder,
            sum: Sum::default(),
            files: Vec::new(),
            committed: Vec::new(),
            executions: 0,
            failures: Map::new(),
            failing: None,
            coverages: Vec::new(),
            is_cut_off: false,
        }
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.diagnostic, self.artifact.clone(), self.folder);
    }

    /// Whether to collect for this sample. A diagnostic that cannot merge is collected once.
    pub fn is_due(&self, sample: &mut Sample) -> bool {
        let given_up = self.failing.as_ref().filter(|(_, count)| *count >= MOST_FAILURES);
        sample.missing.extend(given_up.map(|(why, _)| (self.diagnostic.name.clone(), why.to_string())));
        given_up.is_none() && (self.diagnostic.kind.merges() || self.executions == 0)
    }

    pub fn add(&mut self, collected: Result<Collected, Error>, sample: &mut Sample) {
        let Diagnostic { name, kind, .. } = self.diagnostic;
        let size = collected.and_then(|collected| self.keep(collected));
        if *kind == DiagnosticType::Trace {
            let cut_off = || Error::failed("the server did not end the trace, so it runs past the execution");
            add_trace_bytes(
                size.clone().and_then(|size| if self.is_cut_off { Err(cut_off()) } else { Ok(size) }),
                sample,
            );
        }
        sample.missing.extend(size.as_ref().err().map(|why| (name.clone(), why.to_string())));
        match size {
            Err(Error::Cancelled) => return,
            Err(why) => {
                self.failures.entry(why.to_string()).or_insert((0, why.problem().help)).0 += 1;
                self.failing = Some((why.problem(), self.failing.as_ref().map_or(1, |(_, count)| count + 1)));
            }
            Ok(_) => self.failing = None,
        }
        self.executions += 1;
    }

    /// Holds what was collected until it is committed. Returns its size in bytes, or 0 for a profile that merges.
    fn keep(&mut self, collected: Collected) -> Result<u64, Error> {
        match collected {
            Collected::Profile(mut part, coverage) => {
                match &self.diagnostic.sample_type {
                    Some(name) => {
                        let unusable = |why| Error::failed(format!("the profile cannot be used, since {why}"));
                        part.profile.show(name).map_err(unusable)?;
                    }
                    None => part.profile.show_best_for(self.diagnostic.kind.name()),
                }
                let (pending, processes) = (PendingFile::new(self.folder)?, part.processes);
                part.profile.write(pending.file())?;
                self.sum
                    .add(*part, &mut Budget::default())
                    .map_err(|why| Error::failed(format!("the profile cannot be merged, since {why}")))?;
                self.files.push((pending, processes));
                self.coverages.extend(coverage);
                Ok(0)
            }
            Collected::Files { files, is_cut_off } => {
                let size =
                    files.iter().map(|pending| Ok(pending.file().metadata()?.len())).sum::<Result<_, Error>>()?;
                self.files.extend(files.into_iter().map(|pending| (pending, None)));
                self.is_cut_off = is_cut_off;
                Ok(size)
            }
        }
    }

    /// Commits the files as artifacts. It fails if they can never be one file, or a required diagnostic is missing.
    pub fn commit(&mut self, journal: &mut Journal) -> Result<()> {
        let Diagnostic { name, kind, required, origin, .. } = self.diagnostic;
        let (artifact, files) = (&self.artifact, std::mem::take(&mut self.files));
        let count = files.len();
        for (pending, processes) in files {
            let part = kind.merges().then_some(self.committed.len() + 1);
            let path = journal.store.commit(pending, [&artifact.case, &artifact.variant, name], kind.file(), part)?;
            self.committed.push(path.clone());
            journal.add(Entry::Artifact(Artifact { path, executions: Some(1), processes, ..artifact.clone() }))?;
        }
        let problem = match &self.failing {
            _ if count > 1 && !kind.merges() => {
                let message = format!(
                    "the diagnostic `{name}` gave {count} files, and those of a {} cannot be merged",
                    kind.name()
                );
                Problem::run(message)
                    .help(format!("have it write only one; all are kept: {}", self.committed.join(", ")))
            }
            Some((why, _)) if *required => why.clone().prefixed(&format!("the diagnostic `{name}` is required, but")),
            _ => return Ok(()),
        };
        Err(problem.at(origin.location()).into())
    }

    /// Commits what is left, and merges. The `warnings` call the variant `label`.
    pub fn conclude(&mut self, journal: &mut Journal, label: &str, warnings: &mut Vec<Warning>) -> Result<()> {
        let (name, committed) = (&self.diagnostic.name, self.commit(journal));
        warnings.extend(self.warnings(&format!("the diagnostic `{name}` of {label}")));
        committed.and(self.merge(&format!("the profile `{name}` of {label}"), journal).map(|it| warnings.extend(it)))
    }

    /// Replaces the parts with their sum, which a warning calls `title`. If that fails they stay, and reports merge them.
    fn merge(&mut self, title: &str, journal: &mut Journal) -> Result<Option<Warning>> {
        let Diagnostic { name, kind, .. } = self.diagnostic;
        if !kind.merges() || self.committed.is_empty() {
            return Ok(None);
        }
        let (artifact, coverage, sum) = (self.artifact.clone(), self.coverage(), std::mem::take(&mut self.sum));
        let Summed { profile, executions, processes, sampling } = sum.finish(coverage).map_err(Problem::run)?;
        let path =
            journal.store.put([&artifact.case, &artifact.variant, name], kind.file(), |file| profile.write(file))?;
        // Some producers do not count their samples.
        let count = sampling.as_ref().map(|it| it.samples).filter(|count| *count > 0 || profile.samples.is_empty());
        journal.add(Entry::Merged(Artifact { path, executions: Some(executions), processes, sampling, ..artifact }))?;
        self.committed.iter().for_each(|part| journal.store.remove(part));
        let advice = "raise `rounds`, or give the workload more to do";
        Ok(count.filter(|_| *kind == DiagnosticType::Cpu).and_then(|count| sparse_warning(title, count, advice)))
    }

    /// `title` names the diagnostic in the messages.
    fn warnings(&self, title: &str) -> Vec<Warning> {
        let warning = |kind: WarningKind, message: String, advice: &str| Warning::new(kind, message).advice(advice);
        let missing = self.failures.iter().map(|(why, (count, help))| {
            let when = match self.executions {
                _ if self.committed.is_empty() => String::new(),
                all => format!(" in {count} of {all} executions"),
            };
            let advice = self.advice().map(str::to_owned).or_else(|| help.clone());
            Warning {
                advice,
                ..Warning::new(WarningKind::MissingDiagnostic, format!("{title} is missing{when}: {why}"))
            }
        });
        let sliced = (!self.coverages.is_empty()).then(|| {
            let message = format!(
                "{title} was taken in slices of a second, since the server cannot be stopped early; they cover about \
                 {:.0}% of the time, and the last runs past the execution",
                self.coverage() * 100.0
            );
            warning(WarningKind::SlicedProfile, message, "fetch it from a port with no proxy and no write timeout")
        });
        let cut_off = self.is_cut_off.then(|| {
            let message = format!("{title} is cut off, since the server did not end it when the execution had ended");
            warning(WarningKind::CutOffTrace, message, "fetch it from a port with no proxy")
        });
        missing.chain(sliced).chain(cut_off).collect()
    }

    fn coverage(&self) -> f64 {
        let whole = f64::from(self.sum.executions()) - self.coverages.len() as f64;
        (whole + self.coverages.iter().sum::<f64>()) / f64::from(self.sum.executions().max(1))
    }

    fn advice(&self) -> Option<&'static str> {
        Some(match self.diagnostic.producer {
            Producer::Server => {
                "`http` must name a server with net/http/pprof that nothing else profiles; see `timeout` too"
            }
            Producer::Workload => "the workload must have written all of `{{ file }}` when it exits",
            Producer::Perf | Producer::Sampler => "try `perf record` with these `flags`",
            Producer::Preload | Producer::Bpf => return None,
        })
    }
}

/// Several traces add up, and one that is missing leaves no sum.
fn add_trace_bytes(size: Result<u64, Error>, sample: &mut Sample) {
    match size {
        Ok(_) if sample.missing.contains_key(TRACE_BYTES) => {}
        Ok(size) => *sample.metrics.entry(TRACE_BYTES.to_owned()).or_default() += size as f64,
        Err(why) => {
            sample.metrics.shift_remove(TRACE_BYTES);
            sample.missing.insert(TRACE_BYTES.to_owned(), why.to_string());
        }
    }
}
