//! The runs of a bisection: a scenario with pairs of commits for its variants.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;

use crate::analysis::{self, bisect::Resolution};
use crate::builds::{self, Builder, Entry};
use crate::exec::{Progress, Spools};
use crate::format::{Comparison, Map, Record, WarningKind};
use crate::git::Commit;
use crate::plan::{Lineup, Overrides, Plan};
use crate::report::Limits;
use crate::run::{Outcome, Run};
use crate::scenario::Document;

/// The rounds after which the last run may end. Its figures are the ones that are reported.
const LEAST_FINAL_ROUNDS: u32 = 18;

/// What all the runs share.
pub struct Runs<'a> {
    pub document: &'a Document,
    pub overrides: Overrides,
    /// What `{{ env.NAME }}` sees.
    pub env: Map<String>,
    pub builder: Builder<'a>,
    /// It replaces the scenario's `max-time`.
    pub max_time: Option<Duration>,
    /// Those of the parsers.
    pub limits: Limits,
    pub spools: Rc<Spools>,
    /// Shows the progress of a run of so many cases, for as long as what it gives is kept.
    pub watch: &'a dyn Fn(usize) -> Watcher,
    /// Whether anybody sees that progress.
    pub is_watched: bool,
}

pub type Watcher = Box<dyn Fn(Progress<'_>)>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The two ends. If they are the same, this is the record of the bisection.
    Ends,
    /// Its record is thrown away.
    Step,
    /// What was found, afresh.
    Final,
}

/// A lineup of some commits, by their short hashes.
pub fn lineup(case: Option<&str>, commits: &[&Commit]) -> Lineup {
    let variants = commits.iter().map(|commit| (commit.short.clone(), Some(commit.hash.clone()))).collect();
    Lineup { case: case.map(str::to_owned), label: None, variants }
}

impl<'a> Runs<'a> {
    /// `threshold` is the shift that the rounds are to tell from none.
    pub fn plan(&self, lineups: Vec<Lineup>, threshold: f64, purpose: Purpose) -> Result<Plan<'a>> {
        let mut plan = Plan::new(self.document, &Overrides { lineups, ..self.overrides.clone() }, &self.env)?;
        plan.checks.clear();
        plan.warnings.retain(|warning| warning.kind != WarningKind::CheckSkipped);
        plan.explain.take_if(|_| purpose != Purpose::Final);
        let named = Vec::from_iter(plan.cases.iter().filter_map(|case| plan.main_metrics.of(&case.name)));
        if purpose == Purpose::Step
            && !plan.diagnostics.iter().any(|it| named.iter().any(|name| name.starts_with(&it.name)))
        {
            plan.diagnostics.clear();
        }
        let earliest = if purpose == Purpose::Final { LEAST_FINAL_ROUNDS } else { 0 };
        plan.schedule.resolution = Some(Resolution { threshold, earliest });
        plan.schedule.precision = None;
        plan.schedule.max_time = self.max_time.unwrap_or(plan.schedule.max_time);
        Ok(plan)
    }

    /// Builds a plan's trees, which stay for as long as the entries do.
    pub fn build(&self, plan: &mut Plan<'_>) -> Result<Vec<Entry>> {
        let commits = builds::resolve(plan, self.builder.repository)?;
        self.builder.place(plan, &commits, None)
    }

    /// Measures a plan that has been built.
    pub fn measure(&self, plan: &Plan<'_>, out: Option<&Path>) -> Result<Outcome> {
        let run = Run::new(plan, None, false, self.limits)?.sharing(Rc::clone(&self.spools));
        run.measure(out, self.builder.interrupt, &*(self.watch)(plan.cases.len()), self.is_watched)
    }
}

/// The comparison in each case's main metric, by case. A case that lacks the metric which was named for it has none.
pub fn main_comparisons(record: &Record) -> Map<Comparison> {
    let analysis = analysis::analyze(record);
    let main: Map<&str> =
        analysis.cases.iter().filter(|it| !it.harness).map(|it| (it.case.clone(), &*it.main_metric)).collect();
    let is_main = |it: &Comparison| {
        main.get(&it.case) == Some(&&*it.metric) && !it.caveats.contains(&WarningKind::MissingMainMetric)
    };
    analysis.comparisons.iter().filter(|it| is_main(it)).map(|it| (it.case.clone(), it.clone())).collect()
}
