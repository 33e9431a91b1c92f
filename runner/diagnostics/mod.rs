//! Collects each diagnostic of a run into one file for each case and variant, and reads those files for reports.

mod align;
mod fetch;
mod gather;
mod load;
mod output_files;
mod parts;
mod perf;
mod sum;

pub use align::align;
use gather::Gatherer;
pub use load::profiles;
use perf::Perf;

use crate::format::{Artifact, Map, Metric, Warning, WarningKind};
use crate::instrument::{Binding, Bound, Collector, Effect, Instrument, Instruments, Pass, Rank, Vetting};
use crate::plan::{Diagnostic, Job, Plan, Producer, TRACE_BYTES};
use crate::problem::Problem;
use crate::profile::{Recorder, Sampler};
use crate::scenario::{DiagnosticType, Observe};

/// One diagnostic as an instrument.
struct Vetted<'p> {
    plan: &'p Plan<'p>,
    diagnostic: &'p Diagnostic,
    /// The runner's sampler if it needs one, or the reason that it cannot be collected.
    sampler: Result<Option<Sampler>, Problem>,
}

pub fn instruments<'p>(plan: &'p Plan<'p>, vetting: &mut Vetting) -> Instruments<'p> {
    let vetted = |diagnostic| Box::new(Vetted { plan, diagnostic, sampler: vet(diagnostic, vetting) }) as _;
    plan.diagnostics.iter().map(vetted).collect()
}

fn vet(diagnostic: &Diagnostic, vetting: &mut Vetting) -> Result<Option<Sampler>, Problem> {
    let Diagnostic { name, flags, timeout, .. } = diagnostic;
    let sampler = match diagnostic.producer {
        Producer::Sampler => Sampler::new(diagnostic).map(Some),
        // With flags, perf can be made to run anything.
        Producer::Perf => Perf::check(if vetting.is_trusted { flags } else { &[] }, *timeout).map(|()| None),
        Producer::Server | Producer::Workload => Ok(None),
    };
    match &sampler {
        Ok(sampler) => sampler.iter().flat_map(|it| it.warnings(diagnostic)).for_each(|it| vetting.go_without(it)),
        Err(why) if diagnostic.required => {
            let problem = why.clone().prefixed(&format!("the diagnostic `{name}` is required, but"));
            vetting.note(Effect::Refused, problem.at(diagnostic.origin.location()));
        }
        Err(why) => vetting.go_without(Warning {
            advice: why.help.clone(),
            ..Warning::new(WarningKind::MissingDiagnostic, format!("the diagnostic `{name}` is missing: {why}"))
        }),
    }
    sampler
}

impl Instrument for Vetted<'_> {
    fn metrics(&self, _: &Job) -> Map<Metric> {
        let name = (self.diagnostic.kind == DiagnosticType::Trace).then_some(TRACE_BYTES);
        name.into_iter().map(|name| (name.to_owned(), self.plan.metrics.describe(name))).collect()
    }

    fn missing(&self, _: &Job) -> Map<String> {
        self.sampler.as_ref().err().map(|why| (self.diagnostic.name.clone(), why.message.clone())).into_iter().collect()
    }

    fn executions(&self, _: &Job, rounds: u64) -> u64 {
        let is_apart = self.sampler.is_ok() && self.plan.schedule.observe == Observe::Apart;
        u64::from(is_apart) * if self.diagnostic.kind.merges() { rounds } else { 1 }
    }

    fn bind<'a>(&'a self, binding: &Binding<'a, '_>) -> Result<Vec<Bound<'a>>, Problem> {
        let Diagnostic { name, kind, .. } = self.diagnostic;
        let is_aimed = binding.job.target_of(self.diagnostic).map(|service| &*service.name) == binding.service;
        let [case, variant] = [binding.case, binding.variant].map(str::to_owned);
        let artifact = Artifact { case, variant, name: name.clone(), kind: kind.name().into(), ..Artifact::default() };
        let collector: Box<dyn Collector> = match &self.sampler {
            Ok(Some(sampler)) if is_aimed => Box::new(Recorder::new(sampler, artifact, binding)),
            Ok(None) if is_aimed => Box::new(Gatherer::new(self.diagnostic, artifact, binding)),
            _ => return Ok(Vec::new()),
        };
        let pass = match self.plan.schedule.observe {
            Observe::Together => Pass::Timed,
            Observe::Apart => Pass::Own(format!("for the diagnostic `{name}`")),
        };
        let rank = if *kind == DiagnosticType::Heap { Rank::Snapshot } else { Rank::Recording };
        Ok(vec![Bound { collector, pass, rank }])
    }
}
