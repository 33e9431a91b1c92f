//! Collects each diagnostic of a run into one file for each case and variant, and reads those files for reports.

mod align;
mod combine;
mod fetch;
mod gather;
mod load;
mod native;
mod output_files;
mod parts;
mod perf;
mod sum;

pub use align::align;
pub use combine::combine;
use gather::Gatherer;
pub use load::profiles;
use native::{Means, Native};
use perf::Perf;

use crate::format::{Artifact, Map, Metric, Warning, WarningKind};
use crate::instrument::{Binding, Bound, Collector, Effect, Instrument, Instruments, Pass, Rank, Vetting};
use crate::plan::{Diagnostic, Job, Plan, Producer, TRACE_BYTES};
use crate::problem::Problem;
use crate::profile::runtimes::Runtimes;
use crate::profile::{HiddenAddresses, Recorder, Sampler};
use crate::scenario::{DiagnosticType, Observe};
use crate::{heap, host, probes, syscalls};

/// One diagnostic as an instrument.
struct Vetted<'p> {
    plan: &'p Plan<'p>,
    diagnostic: &'p Diagnostic,
    /// The error is the reason that it cannot be collected.
    tool: Result<Tool, Problem>,
}

/// What collects a diagnostic.
enum Tool {
    Sampler(Box<Sampler>),
    Syscalls(syscalls::Counter),
    Preload,
    AnotherProgram,
}

pub fn instruments<'p>(plan: &'p Plan<'p>, vetting: &mut Vetting) -> Instruments<'p> {
    let vetted = |diagnostic| Box::new(Vetted { plan, diagnostic, tool: vet(plan, diagnostic, vetting) }) as _;
    plan.diagnostics.iter().map(vetted).collect()
}

fn vet(plan: &Plan<'_>, diagnostic: &Diagnostic, vetting: &mut Vetting) -> Result<Tool, Problem> {
    let Diagnostic { name, flags, timeout, .. } = diagnostic;
    let tool = match diagnostic.producer {
        Producer::Sampler => {
            let is_beside = |it: &&Diagnostic| plan.schedule.observe == Observe::Together || it.name == *name;
            let together = plan.diagnostics.iter().filter(|it| it.producer == Producer::Sampler).filter(is_beside);
            Sampler::new(diagnostic, &Vec::from_iter(together)).map(Box::new).map(Tool::Sampler)
        }
        Producer::Bpf => syscalls::Counter::new().map(Tool::Syscalls),
        Producer::Preload => heap::check().map(|()| Tool::Preload),
        // With flags, perf can be made to run anything.
        Producer::Perf => {
            Perf::check(if vetting.is_trusted { flags } else { &[] }, *timeout).map(|()| Tool::AnotherProgram)
        }
        Producer::Server | Producer::Workload => Ok(Tool::AnotherProgram),
    };
    vetting.lacks_privileges |= diagnostic.producer == Producer::Bpf && tool.is_err() && !host::user::is_root();
    match &tool {
        Ok(Tool::Sampler(sampler)) => sampler.warnings(diagnostic).into_iter().for_each(|it| vetting.go_without(it)),
        Ok(_) => {}
        Err(why) if diagnostic.required => {
            let problem = why.clone().prefixed(&format!("the diagnostic `{name}` is required, but"));
            vetting.note(Effect::Refused, problem.at(diagnostic.origin.location()));
        }
        Err(why) => vetting.go_without(Warning {
            advice: why.help.clone(),
            ..Warning::new(WarningKind::MissingDiagnostic, format!("the diagnostic `{name}` is missing: {why}"))
        }),
    }
    tool
}

impl Vetted<'_> {
    /// A preloaded library would change the timed execution, and add to its system calls.
    fn is_apart(&self) -> bool {
        self.plan.schedule.observe == Observe::Apart || self.diagnostic.producer == Producer::Preload
    }

    /// Whether it asks runtimes for their names in the timed execution. The first CPU profile of a workload does, if
    /// that execution is the only one and so is compared with nothing.
    fn asks_in_timed(&self, binding: &Binding<'_, '_>) -> Result<bool, Problem> {
        let is_own =
            |it: &&Diagnostic| (it.kind, it.producer, &it.target) == (DiagnosticType::Cpu, Producer::Sampler, &None);
        let is_first = self.plan.diagnostics.iter().find(is_own).is_some_and(|it| it.name == self.diagnostic.name);
        let case = self.plan.cases.iter().filter(|_| is_first && !self.is_apart()).find(|it| it.name == binding.case);
        case.map_or(Ok(false), |case| self.plan.is_one_execution(case))
    }
}

impl Instrument for Vetted<'_> {
    fn vet(&mut self, job: &Job, _: &mut Vetting) {
        let (false, Ok(Tool::Sampler(sampler))) = (self.is_apart(), &mut self.tool) else { return };
        sampler.asks_build_ids = self.plan.diagnostics.iter().all(|other| other.producer != Producer::Perf);
        if sampler.hidden.is_none() && job.probes.iter().chain(&job.observers).any(|probe| !probe.is_in_kernel()) {
            let loaded = probes::capture(HiddenAddresses::load);
            let loaded =
                loaded.inspect_err(|failure| log::debug!("return probes will cut stacks: {:#}", failure.error));
            sampler.hidden = loaded.ok().map(Into::into);
        }
    }

    fn metrics(&self, _: &Job) -> Map<Metric> {
        let name = (self.diagnostic.kind == DiagnosticType::Trace).then_some(TRACE_BYTES);
        let of_trace = name.map(|name| (name.to_owned(), self.plan.metrics.describe(name)));
        self.diagnostic.heap_metrics().chain(of_trace).collect()
    }

    fn missing(&self, _: &Job) -> Map<String> {
        let Err(why) = &self.tool else { return Map::new() };
        let names = self.diagnostic.heap_metrics().map(|(name, _)| name).chain([self.diagnostic.name.clone()]);
        names.map(|name| (name, why.message.clone())).collect()
    }

    fn executions(&self, _: &Job, rounds: u64) -> u64 {
        let is_apart = self.tool.is_ok() && self.is_apart();
        u64::from(is_apart) * if self.diagnostic.kind.merges() { rounds } else { 1 }
    }

    fn bind<'a>(&'a self, binding: &Binding<'a, '_>) -> Result<Vec<Bound<'a>>, Problem> {
        let Diagnostic { name, kind, .. } = self.diagnostic;
        let is_aimed = binding.job.target_of(self.diagnostic).map(|service| &*service.name) == binding.service;
        let [case, variant] = [binding.case, binding.variant].map(str::to_owned);
        let target = binding.service.map(str::to_owned);
        let artifact =
            Artifact { case, variant, name: name.clone(), kind: kind.name().into(), target, ..Artifact::default() };
        let asks_in_timed = self.asks_in_timed(binding)?;
        let collector: Box<dyn Collector> = match &self.tool {
            Ok(Tool::Sampler(sampler)) if is_aimed => {
                let runtimes =
                    if self.is_apart() || asks_in_timed { Runtimes::new(binding) } else { Runtimes::default() };
                Box::new(Recorder::new(sampler, artifact, binding, runtimes))
            }
            Ok(Tool::Syscalls(counter)) if is_aimed => {
                Box::new(Native::new(self.diagnostic, Means::Syscalls(counter), artifact, binding))
            }
            Ok(Tool::Preload) if is_aimed => {
                let tracker = heap::Tracker::new(binding.target, true).map(Box::new);
                Box::new(Native::new(self.diagnostic, Means::Heap(tracker), artifact, binding))
            }
            Ok(Tool::AnotherProgram) if is_aimed => Box::new(Gatherer::new(self.diagnostic, artifact, binding)),
            _ => return Ok(Vec::new()),
        };
        let pass = if self.is_apart() { Pass::Own(format!("for the diagnostic `{name}`")) } else { Pass::Timed };
        let rank = if *kind == DiagnosticType::Heap { Rank::Snapshot } else { Rank::Recording };
        // It removes the runtimes' perf maps, so it must finish after the other profiles.
        Ok(vec![Bound { collector, pass, rank: if asks_in_timed { Rank::Workload } else { rank } }])
    }
}
