//! A variant's executions for an explanation.

use anyhow::{Context, Result, ensure};

use super::{Spawners, Variant};
use crate::exec::collectors::Purpose;
use crate::exec::parse::Parsed;
use crate::format::{self, SEC_PER_OP, Sample};
use crate::instrument::Step;
use crate::parser::filter_arguments;
use crate::plan::Work;
use crate::scenario::Restart;

impl Variant<'_> {
    pub fn can_observe(&self, sample: &mut Sample) -> bool {
        !self.collectors.due(Purpose::Explain(Step::Stacks, &[]), sample).is_empty()
    }

    /// The words that make its harness run the benchmark of this name alone. There are none for its own case.
    pub fn filter_for(&self, case: &str, cases: &[format::Case]) -> Result<Vec<String>> {
        let benchmark = cases.iter().rfind(|it| it.name == case && it.parent.is_some());
        let (Some(benchmark), Work::Command(command)) = (benchmark, &self.job.work) else { return Ok(Vec::new()) };
        let siblings = cases.iter().filter(|it| it.parent == benchmark.parent).count();
        let filter = filter_arguments(benchmark, cases, &command.words).filter(|_| siblings > 1);
        ensure!(
            filter.is_some() || siblings == 1,
            "its harness cannot be made to run it alone; give it a workload of its own"
        );
        Ok(filter.unwrap_or_default())
    }

    /// One observed execution, after the same unrecorded ones as a sample has. `filter` is added to the command.
    pub fn observe(
        &mut self,
        step: Step,
        filter: &[String],
        warmup: u32,
        spawners: &mut Spawners<'_>,
    ) -> Result<Parsed> {
        self.with_services(spawners, |this, spawners| {
            for _ in 0..this.described.settle + if this.services.has(Restart::Round) { warmup } else { 0 } {
                this.execute_unrecorded(spawners)?;
            }
            this.execute(Purpose::Explain(step, filter), &mut Sample::default(), spawners)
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
