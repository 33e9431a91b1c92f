//! Collects each diagnostic of a run into one file for each case and variant, and reads those files for reports.

mod align;
mod load;
mod names;
mod store;

use anyhow::Result;

pub use align::align;
pub use load::profiles;
pub use store::Store;

use crate::collector::Collector;
use crate::format::{Artifact, Warning};
use crate::plan::Diagnostic;
use crate::problem::Problem;
use crate::profile::{Recorder, Sampler};
use crate::record::{Entry, Journal};

/// The diagnostics of a run, each with the means to collect it or the reason that there are none.
pub struct Diagnostics<'p>(Vec<(&'p Diagnostic, Result<Sampler, Problem>)>);

/// One diagnostic of one case and variant, while its rounds run.
pub struct Collection<'d> {
    diagnostic: &'d Diagnostic,
    recorder: Recorder<'d>,
}

impl<'p> Diagnostics<'p> {
    /// Tries each. One that is required and cannot be collected is an error.
    pub fn new(planned: &'p [Diagnostic]) -> Result<Self, Problem> {
        let tried = |diagnostic: &'p Diagnostic| match Sampler::new(diagnostic) {
            Err(why) if diagnostic.required => {
                let message = format!("the diagnostic `{}` is required, but {why}", diagnostic.name);
                Err(Problem { message, ..why }.at(diagnostic.origin.location()))
            }
            sampler => Ok((diagnostic, sampler)),
        };
        planned.iter().map(tried).collect::<Result<_, _>>().map(Self)
    }

    /// Starts on a case and variant.
    pub fn collections(&self) -> Vec<Collection<'_>> {
        let usable = self.0.iter().filter_map(|(diagnostic, sampler)| Some((*diagnostic, sampler.as_ref().ok()?)));
        usable.map(|(diagnostic, sampler)| Collection { diagnostic, recorder: Recorder::new(sampler) }).collect()
    }

    /// The reason for each diagnostic that no variant will have.
    pub fn missing(&self) -> impl Iterator<Item = (String, String)> {
        self.0.iter().filter_map(|(it, sampler)| Some((it.name.clone(), sampler.as_ref().err()?.message.clone())))
    }

    pub fn warnings(&self) -> Vec<Warning> {
        let of_one = |(diagnostic, sampler): &(&Diagnostic, Result<Sampler, Problem>)| match sampler {
            Ok(sampler) => sampler.warnings(diagnostic),
            Err(why) => vec![Warning {
                kind: "missing-diagnostic".to_owned(),
                message: format!("the diagnostic `{}` is missing: {why}", diagnostic.name),
                advice: why.help.clone(),
                ..Warning::default()
            }],
        };
        self.0.iter().flat_map(of_one).collect()
    }
}

impl Collection<'_> {
    pub fn collector(&self) -> &dyn Collector {
        &self.recorder
    }

    /// The service that it observes, if not the workload.
    pub fn target(&self) -> Option<&str> {
        self.diagnostic.target.as_deref()
    }

    /// Writes the executions that finished as one artifact, and lists it in the record.
    pub fn save(self, case: &str, variant: &str, store: &mut Store, journal: &mut Journal) -> Result<()> {
        let Diagnostic { name, kind, .. } = self.diagnostic;
        let title = format!("the profile `{name}` of case `{case}`, variant `{variant}`");
        let Some(recorded) = self.recorder.finish(&title) else { return Ok(()) };
        let path = store.put([case, variant, name], kind.file(), |file| recorded.profile.write(file))?;
        journal.add(Entry::Artifact(Artifact {
            case: case.to_owned(),
            variant: variant.to_owned(),
            name: name.clone(),
            kind: kind.name().to_owned(),
            path,
            executions: Some(recorded.executions),
            sampling: Some(recorded.sampling),
        }))?;
        let named = |warning| Warning { case: Some(case.to_owned()), variant: Some(variant.to_owned()), ..warning };
        recorded.warnings.into_iter().try_for_each(|warning| journal.add(Entry::Warning(named(warning))))
    }
}
