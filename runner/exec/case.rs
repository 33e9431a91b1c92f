//! Runs the rounds of one case.

use std::collections::HashSet;

use anyhow::{Context, Result};

use super::explain::Explaining;
use super::files::{self, Leveller, is_installed};
use super::parse::Parsed;
use super::provisional::Provisional;
use super::retakes::{Decision, Retakes};
use super::rounds::{Gates, Rounds};
use super::same_output::Printed;
use super::spawn::Spawner;
use super::variant::{self, Spawners, Variant};
use super::{Executor, Progress, Stage, labels, prepared, process_metrics};
use crate::analysis::{self, RoundKind};
use crate::format::{self, CPU_TIME, GOBENCH, Map, Metric, Order, Sample, Warning, WarningKind};
use crate::host::open_files;
use crate::plan::{Case, CaseVariant, cost};
use crate::problem::Problem;
use crate::record::{Entry, Journal};
use crate::scenario::Restart;

/// The open files that it takes to start a hook. `cleanup` must find them even if a run fails for want of more.
const HOOK_FILES: usize = 8;

/// What lasts from one case to the next.
pub struct RunState<'r> {
    journal: &'r mut Journal,
    spawners: Spawners<'r>,
    gates: Gates,
    random: fastrand::Rng,
    /// Those of the planned cases, and of the suites' benchmarks so far.
    case_names: HashSet<String>,
    /// No variant so far has a `cpu-time` of its own. A name has one meaning in a record, so one that has ends this.
    has_builtin_cpu_time: bool,
    /// The unit of each parsed metric's first value.
    units: Map<String>,
}

struct CaseRun<'a, 'r> {
    executor: &'a Executor<'a>,
    index: usize,
    case: &'a Case<'a>,
    run: &'a mut RunState<'r>,
    rounds: Rounds,
    retakes: Retakes,
    provisional: Provisional,
    /// The cases and variants that the journal has been told of.
    announced: HashSet<(String, String)>,
    /// What the baseline printed, with `same-output`.
    expected_output: Option<Printed>,
}

impl<'r> RunState<'r> {
    pub fn new(executor: &Executor<'r>, journal: &'r mut Journal, mut gates: Gates, seed: u64) -> Self {
        gates.recall(journal.record());
        // Shards and resumed runs that share a seed must not all start with the same order.
        let parts = [executor.plan.shard.map_or(0, |shard| shard.index.into()), journal.record().samples.len() as u64];
        let seed = seed.wrapping_add(parts[0] << 32).wrapping_add(parts[1]);
        Self {
            spawners: Spawners {
                workloads: Spawner::new(executor.interrupt),
                hooks: Spawner::new(executor.interrupt),
                lockstep: Vec::new(),
            },
            gates,
            random: fastrand::Rng::with_seed(seed),
            case_names: executor.plan.cases.iter().map(|case| case.name.clone()).collect(),
            has_builtin_cpu_time: true,
            units: Map::new(),
            journal,
        }
    }
}

/// `index` counts the cases that remain.
pub fn run(executor: &Executor<'_>, index: usize, run: &mut RunState<'_>) -> Result<()> {
    let (plan, position) = (executor.plan, executor.remaining.cases[index]);
    let (case, begun) = (&plan.cases[position], executor.remaining.first_sample.filter(|_| index == 0));
    let mut variants: Vec<_> =
        case.variants.iter().map(|it| Variant::new(executor, case, it)).collect::<Result<_>>()?;
    let described = variants.iter().map(|variant| variant.described.clone()).collect();
    let listed = format::Case {
        name: case.name.clone(),
        matrix: case.matrix.clone(),
        main_metric: plan.main_metrics.of_cases.get(&case.name).cloned(),
        variants: described,
        ..Default::default()
    };
    if begun.is_none() {
        run.journal.add(Entry::Case(listed))?;
    }

    files::introduce(&mut variants, &plan.schedule);
    executor.monitor.start_case();
    let together = if plan.schedule.order == Order::Sequential { 1 } else { variants.len() };
    let record = run.journal.record();
    let mut rounds = Rounds::new(executor, position, variants.len() / together, begun.unwrap_or(record.samples.len()))?;
    let is_unfit = |it: &Warning| it.kind == WarningKind::LockstepUnfit && it.case.as_ref() == Some(&case.name);
    let was_unfit = begun.is_some() && record.warnings.iter().any(is_unfit);
    if let Some(listed) = record.cases.iter().rfind(|it| it.name == case.name).filter(|_| begun.is_some()) {
        rounds.settling.executions =
            listed.variants.iter().map(|it| it.settle).fold(rounds.settling.executions, u32::max);
    }
    if plan.schedule.order == Order::Lockstep && !was_unfit {
        match plan.lockstep_misfit(case, run.journal.record().baseline.is_some())? {
            Some(why) => run.journal.add(Entry::Warning(analysis::lockstep_unfit(&case.name, why)))?,
            None => drop(rounds.set_lockstep(true)),
        }
    }
    let mut case_run = CaseRun {
        executor,
        index,
        case,
        run,
        rounds,
        retakes: Retakes::default(),
        provisional: Provisional::default(),
        announced: HashSet::new(),
        expected_output: None,
    };
    variants.chunks_mut(together).try_for_each(|block| case_run.block(block))
}

impl CaseRun<'_, '_> {
    /// Runs variants whose rounds are interleaved. Each one whose `setup` has begun gets its `cleanup`.
    fn block(&mut self, variants: &mut [Variant<'_>]) -> Result<()> {
        self.show(Stage::Setup);
        let for_cleanup = open_files::reserve(HOOK_FILES).context("cannot open enough files")?;
        let mut begun = 0;
        let set_up = variants.iter_mut().try_for_each(|variant| {
            begun += 1;
            variant.set_up(&mut self.run.spawners)
        });
        let mut result = set_up.and_then(|()| self.check_output(variants)).and_then(|()| self.measure(variants));
        let paused = std::mem::take(&mut self.retakes).warning(&self.case.name);
        result = result.and(self.warn(paused.into_iter().chain(self.rounds.settling.warning())));
        let alone =
            variants.first().filter(|_| variants.len() < self.case.variants.len()).map(|it| &*it.described.name);
        result = result.and(self.executor.monitor.end_rounds(&self.case.name, alone, self.run.journal));
        result = result.and(self.warn_provisionally(variants));
        for variant in variants.iter() {
            result = result.and(self.conclude(variant));
        }
        result = result.and_then(|()| self.explain(variants));

        self.show(Stage::Cleanup);
        drop(for_cleanup);
        // A signal that came just now must end the run, and not the first `cleanup`.
        result = result.and(self.executor.interrupt.check().map_err(Into::into));
        for variant in &mut variants[..begun] {
            let cleaned = variant.clean_up(&mut self.run.spawners);
            let saved = variant.services.save_logs(&self.case.name, &variant.described.name, self.run.journal);
            match cleaned.and(saved) {
                Err(error) if result.is_ok() => result = Err(error.context(variant.label.clone())),
                failure => variant.cleanup_failure = failure.err(),
            }
        }
        // The old helper takes with it whatever the hooks left running.
        self.run.spawners.hooks = Spawner::new(self.run.spawners.hooks.interrupt());
        let names = Vec::from_iter(variants[..begun].iter().map(|variant| &*variant.described.name));
        let of_variant = |position: usize, label: &str| variants[position].warnings(label);
        let warned = self.warn(labels::joined(&self.case.name, &names, self.case.variants.len(), of_variant));
        result.and(warned.and_then(|()| self.provisional.clear(self.run.journal)))
    }

    /// With `same-output`, fails unless each variant prints what the baseline does. The baseline comes first of all.
    fn check_output(&mut self, variants: &mut [Variant<'_>]) -> Result<()> {
        if !self.executor.plan.compares_output(self.case)? {
            return Ok(());
        }
        for variant in variants {
            let (printed, interrupt) = (variant.output(&mut self.run.spawners)?, self.executor.interrupt);
            if let Some(expected) = &self.expected_output {
                expected.check_same(&printed, interrupt).with_context(|| variant.label.clone())?;
                continue;
            }
            let again = variant.output(&mut self.run.spawners)?;
            printed.check_repeats(&again, interrupt).with_context(|| variant.label.clone())?;
            self.warn(printed.emptiness(&self.case.name))?;
            self.expected_output = Some(printed);
        }
        Ok(())
    }

    fn explain(&mut self, variants: &mut [Variant<'_>]) -> Result<()> {
        let Some(max_time) = self.executor.plan.explain.filter(|_| self.rounds.is_leading()) else { return Ok(()) };
        let (case_index, case, RunState { journal, spawners, random, .. }) =
            (self.index, &*self.case.name, &mut *self.run);
        let show = &|round| (self.executor.show)(Progress { case_index, case, stage: Stage::Explaining(round) });
        let Rounds { first_sample, warmup, .. } = self.rounds;
        Explaining { case, first_sample, warmup, journal, spawners, random, show }.run(variants, max_time)
    }

    /// Has each collector store what it has, even after another has failed to.
    fn conclude(&mut self, variant: &Variant<'_>) -> Result<()> {
        let (mut result, mut warnings) = (Ok(()), Vec::new());
        for collector in variant.collectors.iter() {
            result = result.and(collector.conclude(self.run.journal, &variant.label, &mut warnings));
        }
        let (case, variant) = (Some(self.case.name.clone()), Some(variant.described.name.clone()));
        result.and(self.warn(warnings.into_iter().map(|it| Warning {
            case: case.clone(),
            variant: variant.clone(),
            ..it
        })))
    }

    fn warn(&mut self, warnings: impl IntoIterator<Item = Warning>) -> Result<()> {
        warnings.into_iter().try_for_each(|warning| self.run.journal.add(Entry::Warning(warning)))
    }

    fn warn_provisionally(&mut self, variants: &[Variant<'_>]) -> Result<()> {
        let (total, monitor) = (self.case.variants.len(), &self.executor.monitor);
        self.provisional.update(&self.case.name, variants, total, monitor, self.run.journal)
    }

    fn measure(&mut self, variants: &mut [Variant<'_>]) -> Result<()> {
        let mut leveller = Leveller::default();
        for _ in 0..self.rounds.warmup {
            self.show(Stage::Warmup);
            self.seed_hashes(variants);
            leveller.before_round(variants);
            // A service's fresh process has a warm-up of its own.
            let mut warmed_once = variants.iter_mut().filter(|variant| !variant.services.has(Restart::Round));
            warmed_once.try_for_each(|variant| {
                self.retakes.start_round();
                loop {
                    let result = variant.warm_up(&mut self.run.spawners);
                    if result.is_ok()
                        || self.retakes.decide(&result, !variant.services.has_failed()) != Decision::Retake
                    {
                        return result;
                    }
                }
            })?;
        }
        let artifacts = self.run.journal.record().artifacts.len();
        while !self.take_rounds(variants, &mut leveller)? {
            self.run.journal.add(Entry::Discard(self.rounds.first_sample))?;
            self.forget_collected(variants, artifacts)?;
            self.announced.retain(|(_, variant)| variant.is_empty());
        }
        files::compare_levels(variants);
        Ok(())
    }

    /// In a lockstep run, gives all variants one new hash seed. Seeds of one length keep the environment's size the same.
    fn seed_hashes(&mut self, variants: &mut [Variant<'_>]) {
        if self.executor.plan.schedule.order == Order::Lockstep {
            let seed = self.run.random.u32(1_000_000_000..);
            variants.iter_mut().for_each(|variant| variant.seed_hashes(seed));
        }
    }

    /// Gives up lockstep if one variant's `prepare` undoes another's.
    fn vet_prepared(&mut self, variants: &[Variant<'_>]) -> Result<()> {
        let written = Vec::from_iter(variants.iter().filter_map(|variant| variant.prepared.as_ref()));
        let Some(file) = prepared::clash(&written).filter(|_| self.rounds.set_lockstep(false)) else { return Ok(()) };
        let name = file.file_name().unwrap_or_default().display();
        let why =
            format!("each variant's `prepare` rewrites `{name}`, and in lockstep they would all get the last one's");
        self.warn([analysis::lockstep_unfit(&self.case.name, &why)])
    }

    /// Has the collectors start afresh. Their artifacts are those from position `first` on.
    fn forget_collected(&mut self, variants: &[Variant<'_>], first: usize) -> Result<()> {
        variants.iter().flat_map(|variant| variant.collectors.iter()).for_each(|collector| collector.reset());
        self.run.journal.discard_artifacts(first)
    }

    /// Tells whether the samples stand. They do not if they show carry-over, which more settling is then to remove.
    fn take_rounds(&mut self, variants: &mut [Variant<'_>], leveller: &mut Leveller) -> Result<bool> {
        let (mut order, cases) = (Vec::from_iter(0..variants.len()), self.executor.plan.cases.len());
        variants.iter_mut().for_each(|variant| variant.described.settle = self.rounds.settling.executions);
        self.rounds.start_block(self.run.journal.record());
        let mut is_first = true;
        self.executor.monitor.start_rounds(variants.iter().flat_map(|it| it.services.observed()).collect());
        while let Some((round, kind)) = self.rounds.next(self.run.journal.record(), &mut self.run.gates) {
            leveller.before_round(variants);
            self.run.random.shuffle(&mut order);
            self.seed_hashes(variants);
            let take = if kind == RoundKind::Lockstep { Self::lockstep_round } else { Self::round };
            self.retakes.start_round();
            let record = self.run.journal.record();
            let (first_sample, first_artifact) = (record.samples.len(), record.artifacts.len());
            while take(self, variants, &order, round)? == Decision::Retake {
                self.run.journal.add(Entry::Discard(first_sample))?;
                // What the spoiled round has added to a profile stays, with its own warnings.
                if is_first && variants.iter().flat_map(|it| it.collectors.iter()).any(|it| it.works_once()) {
                    self.forget_collected(variants, first_artifact)?;
                }
            }
            if std::mem::take(&mut is_first) {
                self.vet_prepared(variants)?;
            }
            if (round + 1).is_power_of_two() {
                files::compare_levels(variants);
            }
            self.warn_provisionally(variants)?;
            if self.rounds.must_settle(self.run.journal.record(), cases, false) {
                return Ok(false);
            }
        }
        let stands = !self.rounds.must_settle(self.run.journal.record(), cases, true);
        if stands {
            self.rounds.end_block();
        }
        Ok(stands)
    }

    /// Takes a sample of each variant, unless a pause spoils the round.
    fn round(&mut self, variants: &mut [Variant<'_>], order: &[usize], round: u32) -> Result<Decision> {
        for (done, index) in order.iter().enumerate() {
            self.show(self.rounds.stage(done as f64 / order.len() as f64));
            let variant = &mut variants[*index];
            let name = variant.described.name.clone();
            let mut sample = Sample { case: self.case.name.clone(), variant: name, round, ..Sample::default() };
            let mut measured = variant.measure(&mut sample, self.rounds.warmup, &mut self.run.spawners);
            let decision = self.retakes.decide(&measured, !variant.services.has_failed());
            if let (Decision::Withhold, Ok(parsed)) = (&decision, &mut measured) {
                self.retakes.withhold(&mut sample, parsed, variant.names_cpu_time);
            }
            if decision != Decision::Retake {
                self.keep(variant, sample, measured?)?;
            }
            let committed = variant.collectors.iter().try_for_each(|it| it.commit(self.run.journal));
            committed.with_context(|| variant.label.clone())?;
            if decision == Decision::Retake {
                return Ok(decision);
            }
        }
        Ok(Decision::Keep)
    }

    /// Runs the variants at once, on a CPU that chance picks. A pause does not show in CPU time, but may cause an error.
    fn lockstep_round(&mut self, variants: &mut [Variant<'_>], order: &[usize], round: u32) -> Result<Decision> {
        self.show(self.rounds.stage(0.0));
        let mut ordered = Vec::from_iter(variants.iter_mut().zip(order));
        ordered.sort_by_key(|(_, place)| **place);
        let mut variants = Vec::from_iter(ordered.into_iter().map(|(variant, _)| variant));
        let sample = |variant: &&mut Variant<'_>| {
            let (case, variant) = (self.case.name.clone(), variant.described.name.clone());
            Sample { case, variant, round, lockstep: true, ..Sample::default() }
        };
        let mut samples = Vec::from_iter(variants.iter().map(sample));
        let cpu = *self.run.random.choice(self.executor.workload_cpus()).context("there is no CPU to run on")?;
        let result = variant::measure_together(&mut variants, cpu, &mut samples, &mut self.run.spawners);
        if self.retakes.decide(&result, true) == Decision::Retake {
            return Ok(Decision::Retake);
        }
        result?;
        variants.iter().zip(samples).try_for_each(|(variant, sample)| self.keep(variant, sample, Parsed::default()))?;
        Ok(Decision::Keep)
    }

    /// Journals an execution's sample, and one for each benchmark that it ran.
    fn keep(&mut self, variant: &Variant<'_>, mut sample: Sample, mut parsed: Parsed) -> Result<()> {
        let metrics = &self.executor.plan.metrics;
        if self.announced.insert((sample.case.clone(), sample.variant.clone())) {
            self.warn(self.rebuilt(variant))?;
            let variants = vec![variant.described.clone()];
            self.run.journal.add(Entry::Case(format::Case {
                name: sample.case.clone(),
                variants,
                ..Default::default()
            }))?;
        }
        let (parent, round) = (sample.case.clone(), sample.round);
        if variant.names_cpu_time && std::mem::take(&mut self.run.has_builtin_cpu_time) {
            self.run.journal.add(Entry::Withdraw(CPU_TIME.to_owned()))?;
        } else if !variant.names_cpu_time && !self.run.has_builtin_cpu_time {
            process_metrics::remove_cpu_time(&mut sample);
        }
        self.hold_units(&sample, &parsed).with_context(|| variant.label.clone())?;
        self.add(sample, |name| match variant.metrics.get(name).or(metrics.measured().get(name)) {
            None if name == CPU_TIME && !variant.names_cpu_time => cost("s"),
            None => parsed.meaning(name, metrics).unwrap_or_else(|| metrics.describe(name)),
            Some(measured) => measured.clone(),
        })?;

        for (name, benchmark) in std::mem::take(&mut parsed.benchmarks) {
            let case = format!("{parent}/{name}");
            if self.announced.insert((case.clone(), String::new())) {
                if !self.run.case_names.insert(case.clone()) {
                    let message =
                        format!("the benchmark `{name}` of `{parent}` has the name of another case, `{case}`");
                    return Err(Problem::run(message).help("rename one of the two workloads").into());
                }
                let named = |it: &CaseVariant<'_>| format::Variant { name: it.name.clone(), ..Default::default() };
                self.run.journal.add(Entry::Case(format::Case {
                    name: case.clone(),
                    parent: Some(parent.clone()),
                    format: parsed.format.clone(),
                    package: benchmark.package,
                    matrix: self.case.matrix.clone(),
                    main_metric: None,
                    variants: self.case.variants.iter().map(named).collect(),
                }))?;
            }
            let variant = variant.described.name.clone();
            let sample = Sample {
                case,
                variant,
                round,
                metrics: benchmark.metrics,
                missing: benchmark.missing,
                ..Sample::default()
            };
            self.add(sample, |name| parsed.meaning(name, metrics).unwrap_or_default())?;
        }
        if let Some(line) = parsed.malformed.first().filter(|_| round == 0) {
            self.run.journal.add(Entry::Warning(Warning::new(
                WarningKind::MalformedLine,
                format!("{} printed a result that cannot be used, at {line}", variant.label),
            )))?;
        }
        for message in &parsed.warnings {
            let warning = Warning::new(WarningKind::Parser, format!("case `{parent}`: {message}"));
            if round == 0 && !self.run.journal.record().warnings.contains(&warning) {
                self.warn([warning])?;
            }
        }
        Ok(())
    }

    /// Warns if a resumed case's `setup` has built another program than the one that its earlier samples are of.
    fn rebuilt(&self, Variant { described, label, .. }: &Variant<'_>) -> Option<Warning> {
        self.executor.remaining.first_sample.filter(|_| self.index == 0)?;
        let case = self.run.journal.record().cases.iter().rfind(|it| it.name == self.case.name)?;
        let then = case.variants.iter().find(|it| it.name == described.name)?.binary.as_ref()?;
        let now =
            described.binary.as_ref().filter(|now| now.is_other_build_of(then) && !is_installed(now.path.as_ref()))?;
        let message = format!("{} changed before {label} was resumed, so its samples are of two versions", now.path);
        let (case, variant) = (Some(case.name.clone()), Some(described.name.clone()));
        Some(Warning { case, variant, ..Warning::new(WarningKind::BinaryChanged, message).advice("start a new run") })
    }

    /// Gives each parsed metric the unit of its first value, and holds the later ones to it. In Go a name is its unit.
    fn hold_units(&mut self, sample: &Sample, parsed: &Parsed) -> Result<()> {
        let (planned, is_go) = (&self.executor.plan.metrics, parsed.format.as_deref() == Some(GOBENCH));
        let values = || parsed.benchmarks.values().map(|it| &it.metrics).chain([&sample.metrics]);
        let has_value = |name: &str| values().any(|values| values.contains_key(name));
        for (name, Metric { unit, .. }) in parsed.meanings.iter().filter(|(name, _)| !is_go && has_value(name)) {
            let recorded = self.run.journal.record().metrics.get(name);
            let known = recorded.or(planned.measured().get(name)).map(|it| &it.unit);
            let known = known.filter(|known| !known.is_empty() && !unit.is_empty());
            let first = self.run.units.entry(name.clone()).or_insert_with(|| known.unwrap_or(unit).clone());
            if first != unit {
                let [first, now] = [&*first, unit].map(|it| if it.is_empty() { "no unit" } else { it });
                let problem = Problem::run(format!("`{name}` changed its unit, from {first} to {now}"));
                let help =
                    "say under `metrics` what `unit` its plain numbers are in; another quantity needs another name";
                return Err(problem.help(help).into());
            }
            // It was missing until now.
            if recorded.is_some_and(|it| it.unit.is_empty() && !unit.is_empty()) {
                self.run.journal.add(Entry::Metric(name.clone(), parsed.meaning(name, planned).unwrap_or_default()))?;
            }
        }
        Ok(())
    }

    fn add(&mut self, sample: Sample, describe: impl Fn(&str) -> Metric) -> Result<()> {
        for name in sample.metrics.keys().chain(sample.missing.keys()) {
            if !self.run.journal.record().metrics.contains_key(name) {
                self.run.journal.add(Entry::Metric(name.clone(), describe(name)))?;
            }
        }
        self.run.journal.add(Entry::Sample(sample))
    }

    fn show(&self, stage: Stage<'_>) {
        (self.executor.show)(Progress { case_index: self.index, case: &self.case.name, stage });
    }
}
