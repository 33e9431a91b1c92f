//! Works out what a scenario asks for, with no files or clock, and finds its mistakes before anything runs.

mod builtin;
mod cases;
mod checks;
mod command;
mod counter;
mod diagnostic;
mod explain;
mod external;
mod fields;
mod files;
mod idle;
mod job;
mod lockstep;
mod main_metric;
mod metrics;
mod overrides;
mod parser;
mod probe;
mod range;
mod schedule;
mod scope;
mod service;
mod settings;
mod shard;
mod source;
mod trees;
mod warnings;

use std::path::Path;
use std::time::Duration;

pub use builtin::{Builtin, MapFill, PARSE_SEC_PER_OP};
pub use cases::{Case, CaseVariant, verbatim};
pub use checks::PlannedCheck;
pub use command::{Command, SHELL};
pub use counter::{
    Code, CounterGroup, Derived, Event, EventKind, Mode, Term, counter_metrics, generic, service_metric,
};
pub use diagnostic::{Diagnostic, LARGEST_STACK_SIZE, Producer, TRACE_BYTES};
pub use external::ExternalInputs;
pub use files::{FilePath, Paths};
pub use job::{Hooks, Job, Parse, Work};
use main_metric::MainMetrics;
pub use metrics::{MAX_RSS, Metrics, PROCESS_METRICS, cost, usual};
pub use overrides::{Lineup, Overrides};
pub use parser::{AUTO, ParserSpec};
pub use probe::object::{MapMetric, Object, ObjectProgram, PERCENTILES};
pub use probe::region::{Bounds, Region};
pub use probe::{MOST_COUNTERS, MOST_LATENCY_PROBES, MOST_PROBES, Probe, ProbeKind};
pub use range::range;
pub use schedule::{Pace, Schedule};
pub use scope::{NO_SCRATCH, ParseValue, RenderValue, Scope, Site};
use scope::{Params, Templates};
pub use service::{PidSource, Ready, ReadyTest, Running, Service, ServiceProcess, Stop};
pub use shard::{MOST_SHARDS, Shard};
pub use source::DiagnosticSource;
pub use trees::{NO_SOURCE, Tree, labelled, repository_folder, stand_in as stand_in_tree};

use crate::format::{self, Map, Warning};
use crate::problem::Problem;
use crate::scenario::Document;

/// A scenario that is known to be right, as far as that can be known without running it.
pub struct Plan<'s> {
    pub document: &'s Document,
    pub name: String,
    pub description: Option<String>,
    pub cases: Vec<Case<'s>>,
    /// Flags have left out some of the scenario's cases or variants.
    pub is_narrowed: bool,
    /// The part of it that this run is to carry out.
    pub shard: Option<Shard>,
    /// The source trees that its variants run.
    pub trees: Vec<Tree>,
    pub schedule: Schedule,
    /// The time that each case's explanation may take, if there is to be one.
    pub explain: Option<Duration>,
    pub counters: Vec<CounterGroup>,
    /// The counters of every service, by its name.
    pub service_counters: Map<Vec<CounterGroup>>,
    pub diagnostics: Vec<Diagnostic>,
    pub metrics: Metrics,
    pub main_metrics: MainMetrics,
    pub checks: Vec<PlannedCheck>,
    pub warnings: Vec<Warning>,
    overrides: Overrides,
    stand_in_ports: Vec<u16>,
    params: Params,
    templates: Templates,
}

impl<'s> Plan<'s> {
    /// `env` is what `{{ env.NAME }}` sees.
    pub fn new(document: &'s Document, overrides: &Overrides, env: &Map<String>) -> Result<Self, Problem> {
        let scenario = &document.scenario;
        let templates =
            Templates::new(&document.folder, env, scenario.services.keys().map(|name| name.text.clone()).collect());
        let settings = overrides::Settings::new(&overrides.set, scenario)?;
        let params = cases::top_level_params(scenario, &settings)?;
        let mut cases = cases::expand(scenario, &settings, &templates)?;

        let scope = templates.scope(&params, None);
        let counters = counter::groups(&scenario.counters, true, &scope)?;
        service::check_keys(document)?;
        let service_counters = service::counters(scenario, &scope)?;
        let mut metrics = Metrics::new(&scenario.metrics, counter_metrics(&counters, &service_counters), &scope)?;
        let diagnostics = Diagnostic::all(&scenario.diagnostics, &mut metrics, &scope)?;
        let of_probes = probe::possible_metrics(scenario, &cases, &scope);
        let mut main_metrics = MainMetrics::new(scenario, &cases, overrides, &templates, &scope)?;
        let mut checks = checks::all(&scenario.checks, &metrics, &of_probes, (&main_metrics, &cases), &scope)?;
        let in_reach = checks::in_reach(&checks, &cases);
        cases::narrow(&mut cases, overrides)?;
        let mut cases = trees::line_up(cases, overrides, &settings)?;
        if overrides.lineups.iter().any(|lineup| lineup.label.is_some()) {
            main_metrics = MainMetrics::new(scenario, &cases, overrides, &templates, &scope)?;
        }
        let trees = trees::assign(document, &mut cases, overrides, &templates)?;
        let warnings =
            [warnings::unused_params(document, &templates), checks::drop_narrowed_away(&mut checks, &in_reach, &cases)]
                .concat();
        let sets_an_axis =
            cases.iter().flat_map(|case| case.matrix.keys()).any(|axis| settings.plain.contains_key(axis));

        let schedule = Schedule::new(&scenario.run, overrides, &scope)?;
        let mut plan = Self {
            document,
            name: scope.optional(&scenario.name)?.unwrap_or_else(|| document.stem.clone()),
            description: scope.optional(&scenario.description)?,
            explain: explain::max_time(scenario, overrides, &schedule, &scope)?,
            schedule,
            overrides: overrides.clone(),
            stand_in_ports: service::stand_in_ports(scenario)?,
            diagnostics,
            is_narrowed: sets_an_axis || !overrides.cases.is_empty() || !overrides.variants.is_empty(),
            cases,
            shard: None,
            trees,
            counters,
            service_counters,
            metrics,
            main_metrics,
            checks,
            warnings,
            params,
            templates,
        };
        let (mut of_cases, mut unused_trees) = (Map::new(), Vec::new());
        for case in &plan.cases {
            plan.pace(case)?;
            let jobs: Vec<Job> = case.variants.iter().map(|it| plan.preview(case, it)).collect::<Result<_, _>>()?;
            plan.vet_lockstep(&jobs)?;
            unused_trees.extend(trees::unused(case, &jobs));
            plan.vet_idle(case, &jobs)?;
            let is_lone = plan.wants_same_output(case)? && case.variants.len() == 1;
            let found = warnings::of_case(case, &jobs, &plan.schedule, &plan.diagnostics);
            for warning in found.into_iter().chain(is_lone.then(|| warnings::lone_same_output(case))) {
                warnings::add(&mut of_cases, warning);
            }
        }
        plan.warnings.extend(of_cases.into_values());
        plan.warnings.extend(trees::vet_use(unused_trees, plan.cases.len())?);
        Ok(plan)
    }

    /// The variants that the command line has put in place of the scenario's.
    pub fn lineups(&self) -> &[Lineup] {
        &self.overrides.lineups
    }

    /// The names that fields outside any workload see.
    pub fn scope(&self) -> Scope<'_> {
        self.templates.scope(&self.params, None)
    }

    /// A variant's job before it has a scratch folder: right in all but its ports and the paths through `tmp`.
    pub fn preview(&self, case: &Case<'_>, variant: &CaseVariant<'_>) -> Result<Job, Problem> {
        self.bind(case, variant, self.stand_in_site())
    }

    /// The ports that a preview gives the services, in their order.
    pub fn stand_in_ports(&self) -> &[u16] {
        &self.stand_in_ports
    }

    fn stand_in_site(&self) -> Site<'_> {
        Site { tmp: Path::new(NO_SCRATCH), ports: &self.stand_in_ports }
    }

    /// The previews of all cases and variants, in order.
    pub fn previews(&self) -> impl Iterator<Item = Result<Job, Problem>> {
        self.cases.iter().flat_map(|case| case.variants.iter().map(|variant| self.preview(case, variant)))
    }

    /// The scenario as the record keeps it. Params stay templates, so that no secret is filled in.
    pub fn describe(&self) -> format::ScenarioInfo {
        format::ScenarioInfo {
            name: self.name.clone(),
            file: self.document.shown_path().map(str::to_owned),
            description: self.description.clone(),
            params: self.params.iter().map(|(name, value)| (name.clone(), value.text.clone())).collect(),
            set: self.overrides.set.clone(),
            variant_globs: self.overrides.variants.clone(),
            checks: self.checks.iter().map(|planned| planned.check.clone()).collect(),
            main_metric: self.main_metrics.of_scenario.clone(),
            counters: Some(counter_metrics(&self.counters, &Map::new()).into_keys().collect()),
        }
    }

    /// A variant as the record keeps it, before anything is known of its binaries.
    pub fn describe_variant(&self, case: &Case<'_>, variant: &CaseVariant<'_>, job: &Job) -> format::Variant {
        let command = variant.variant.and_then(|variant| variant.command.as_ref()).or(case.workload.command.as_ref());
        let is_own = |name: &String, text: &String| {
            let is_tree = variant.tree.is_some() && name == trees::SOURCE_DIR;
            self.params.get(name).is_none_or(|top| top.text != *text) && case.matrix.get(name) != Some(text) && !is_tree
        };
        let params = variant.params.iter().map(|(name, value)| (name.clone(), value.text.clone()));
        format::Variant {
            name: variant.name.clone(),
            command: command.map(command::written).or_else(|| Some(case.workload.builtin.as_ref()?.text.clone())),
            params: params.filter(|(name, text)| is_own(name, text)).collect(),
            ops: job.ops,
            revision: variant.tree.and_then(|tree| self.trees[tree].built.clone()),
            settings: settings::describe(&self.document.scenario, case, variant, job),
            services: job.services.iter().map(|service| (service.name.clone(), service.described.clone())).collect(),
            ..format::Variant::default()
        }
    }
}
