//! A variant's executions for an explanation.

use anyhow::{Context, Result, ensure};

use super::{Spawners, Variant};
use crate::exec::collectors::Purpose;
use crate::exec::parse::Parsed;
use crate::format::{self, SEC_PER_OP, Sample};
use crate::instrument::Step;
use crate::parser::Filter;
use crate::plan::Work;

impl Variant<'_> {
    pub fn can_observe(&self, sample: &mut Sample) -> bool {
        !self.collectors.due(Purpose::Explain(Step::Stacks, &[]), sample).is_empty()
    }

    /// What makes its harness run the benchmark of this name alone. Its own case needs nothing.
    pub fn filter_for(&self, case: &str, cases: &[format::Case]) -> Result<Filter> {
        let benchmark = cases.iter().rfind(|it| it.name == case && it.parent.is_some());
        let (Some(benchmark), Work::Command(command)) = (benchmark, &self.job.work) else {
            return Ok(Filter::default());
        };
        let siblings = cases.iter().filter(|it| it.parent == benchmark.parent).count();
        let filter = Filter::new(benchmark, cases, &command.words).filter(|_| siblings > 1);
        ensure!(
            filter.is_some() || siblings == 1,
            "its harness cannot be made to run it alone; give it a workload of its own"
        );
        Ok(filter.unwrap_or_default())
    }

    /// One observed execution, after the same unrecorded ones as a sample has.
    pub fn observe(&mut self, step: Step, filter: &Filter, warmup: u32, spawners: &mut Spawners<'_>) -> Result<Parsed> {
        self.with_services(spawners, |this, spawners| {
            this.settle(warmup, spawners)?;
            let mut whole = None;
            if let (Some(at), Work::Command(command)) = (filter.replaced, &mut this.job.work) {
                whole = Some(Work::Command(command.clone()));
                command.words.remove(at);
            }
            let parsed = this.execute(Purpose::Explain(step, &filter.arguments), &mut Sample::default(), spawners);
            whole.into_iter().for_each(|work| this.job.work = work);
            parsed
        })
    }
}

impl Parsed {
    /// The `sec/op` of the one benchmark that has run.
    pub fn lone_result(&self, name: &str) -> Result<f64> {
        let results =
            Vec::from_iter(self.benchmarks.iter().filter_map(|(name, it)| Some((name, *it.metrics.get(SEC_PER_OP)?))));
        ensure!(
            results.len() <= 1,
            "its harness ran others with it; remove the command's own filter, or give it a workload of its own"
        );
        results
            .iter()
            .find(|(own, _)| *own == name)
            .map(|(_, result)| *result)
            .context("its harness did not run it alone")
    }
}
