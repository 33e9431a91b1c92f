//! Collects each diagnostic of a run into one file for each case and variant, and reads those files for reports.

mod align;
mod fetch;
mod gather;
mod load;
mod names;
mod outbox;
mod parts;
mod perf;
mod store;
mod sum;
mod worker;

use anyhow::Result;

pub use align::align;
pub use gather::Desk;
use gather::Gatherer;
pub use load::profiles;
use perf::Perf;
pub use store::Store;

use crate::collector::Collector;
use crate::format::{Artifact, Warning, WarningKind};
use crate::plan::{Diagnostic, Job, Maker, Source};
use crate::problem::Problem;
use crate::profile::{Recorder, Sampler};
use crate::record::{Entry, Journal};
use crate::scenario::DiagnosticType;

/// The diagnostics of a run, each with the runner's sampler if it needs one, or the reason that it cannot be collected.
pub struct Diagnostics<'p>(Vec<(&'p Diagnostic, Result<Option<Sampler>, Problem>)>);

/// One diagnostic of one case and variant, while its rounds run.
pub struct Collection<'d> {
    diagnostic: &'d Diagnostic,
    target: Option<String>,
    /// What all its artifacts have in common.
    artifact: Artifact,
    means: Means<'d>,
}

enum Means<'d> {
    Sampled(Box<Recorder<'d>>),
    Gathered(Box<Gatherer<'d>>),
}

impl<'p> Diagnostics<'p> {
    /// Tries each. One that is required and cannot be collected is an error.
    pub fn new(planned: &'p [Diagnostic]) -> Result<Self, Problem> {
        let tried = |diagnostic: &'p Diagnostic| match prepare(diagnostic) {
            Err(why) if diagnostic.required => {
                let message = format!("the diagnostic `{}` is required, but {why}", diagnostic.name);
                Err(Problem { message, ..why }.at(diagnostic.origin.location()))
            }
            sampler => Ok((diagnostic, sampler)),
        };
        planned.iter().map(tried).collect::<Result<_, _>>().map(Self)
    }

    /// Starts on a case and variant.
    pub fn collections<'d>(&'d self, [case, variant]: [&str; 2], job: &Job, desk: Desk<'d>) -> Vec<Collection<'d>> {
        let start = |(diagnostic, sampler): &'d (&'p Diagnostic, Result<Option<Sampler>, Problem>)| {
            let Diagnostic { name, kind, .. } = diagnostic;
            let (source, target) = (job.sources.get(name), job.target_of(diagnostic).map(|it| it.name.clone()));
            let means = match sampler.as_ref().ok()? {
                Some(sampler) => Means::Sampled(Recorder::new(sampler).into()),
                None => Means::Gathered(Gatherer::new(diagnostic, source.cloned(), desk).into()),
            };
            let [case, variant, name, kind] = [case, variant, name, kind.name()].map(str::to_owned);
            Some(Collection {
                diagnostic,
                target,
                artifact: Artifact { case, variant, name, kind, ..Artifact::default() },
                means,
            })
        };
        self.0.iter().filter_map(start).collect()
    }

    /// The reason for each diagnostic that no variant will have.
    pub fn missing(&self) -> impl Iterator<Item = (String, String)> {
        self.0.iter().filter_map(|(it, sampler)| Some((it.name.clone(), sampler.as_ref().err()?.message.clone())))
    }

    pub fn warnings(&self) -> Vec<Warning> {
        let of_one = |(diagnostic, sampler): &(&Diagnostic, Result<Option<Sampler>, Problem>)| match sampler {
            Ok(sampler) => sampler.iter().flat_map(|sampler| sampler.warnings(diagnostic)).collect(),
            Err(why) => vec![Warning {
                advice: why.help.clone(),
                ..Warning::new(
                    WarningKind::MissingDiagnostic,
                    format!("the diagnostic `{}` is missing: {why}", diagnostic.name),
                )
            }],
        };
        self.0.iter().flat_map(of_one).collect()
    }
}

fn prepare(diagnostic: &Diagnostic) -> Result<Option<Sampler>, Problem> {
    match diagnostic.maker {
        Maker::Sampler => Sampler::new(diagnostic).map(Some),
        Maker::Perf => Perf::check(&diagnostic.flags, diagnostic.timeout).map(|()| None),
        Maker::Server | Maker::Workload => Ok(None),
    }
}

impl<'d> Collection<'d> {
    pub fn collector(&self) -> &dyn Collector {
        match &self.means {
            Means::Sampled(recorder) => &**recorder,
            Means::Gathered(gatherer) => &**gatherer,
        }
    }

    pub fn name(&self) -> &'d str {
        &self.diagnostic.name
    }

    /// The service that it observes, if not the workload.
    pub fn target(&self) -> Option<&str> {
        self.target.as_deref()
    }

    pub fn source(&self) -> Option<&Source> {
        self.gatherer()?.source.as_ref()
    }

    /// Taking a snapshot is work, which no other diagnostic of the same execution should see.
    pub fn is_snapshot(&self) -> bool {
        self.diagnostic.kind == DiagnosticType::Heap
    }

    /// Whether the next sample is to have it.
    pub fn is_due(&self) -> bool {
        self.gatherer().is_none_or(|gatherer| gatherer.parts.borrow().is_due())
    }

    /// Its name and the reason, if it has failed too often to be tried again.
    pub fn given_up(&self) -> Option<(String, String)> {
        Some((self.diagnostic.name.clone(), self.gatherer()?.parts.borrow().given_up()?.to_owned()))
    }

    /// Commits the files of the executions so far.
    pub fn commit(&self, store: &mut Store, journal: &mut Journal) -> Result<()> {
        self.gatherer().map_or(Ok(()), |gatherer| gatherer.parts.borrow_mut().commit(&self.artifact, store, journal))
    }

    /// Writes the executions that finished as one artifact, and lists it in the record.
    pub fn save(self, store: &mut Store, journal: &mut Journal) -> Result<()> {
        let committed = self.commit(store, journal);
        let Artifact { case, variant, name, .. } = self.artifact.clone();
        let title = |what: &str| format!("the {what} `{name}` of case `{case}`, variant `{variant}`");
        let (warnings, saved) = match self.means {
            Means::Gathered(gatherer) => {
                let parts = gatherer.parts.into_inner();
                let (mut warnings, title) = (parts.warnings(&title("diagnostic")), title("profile"));
                let merged = parts.merge(self.artifact, &title, store, journal).map(|it| warnings.extend(it));
                (warnings, merged)
            }
            Means::Sampled(recorder) => {
                let Some(recorded) = recorder.finish(&title("profile")) else { return Ok(()) };
                let ending = self.diagnostic.kind.file();
                let path = store.put([&case, &variant, &name], ending, |file| recorded.profile.write(file))?;
                let (executions, sampling) = (Some(recorded.executions), Some(recorded.sampling));
                (
                    recorded.warnings,
                    journal.add(Entry::Artifact(Artifact { path, executions, sampling, ..self.artifact })),
                )
            }
        };
        let named = |warning| Warning { case: Some(case.clone()), variant: Some(variant.clone()), ..warning };
        let warned = warnings.into_iter().try_for_each(|warning| journal.add(Entry::Warning(named(warning))));
        committed.and(saved).and(warned)
    }

    fn gatherer(&self) -> Option<&Gatherer<'d>> {
        if let Means::Gathered(gatherer) = &self.means { Some(gatherer) } else { None }
    }
}
