//! Which warnings bear on which comparisons, and which of them could reverse a result.

use std::collections::{HashMap, HashSet};

use super::grid::{Column, Grid, Row};
use super::{hosts, metrics, sequence};
use crate::format::{
    Agreement, Analysis, BASELINE_SUFFIX, Better, CPU_TIME, Comparison, Method, Statistic, Verdict, WALL_TIME, Warning,
    WarningKind,
};

/// The kinds that slow whatever runs. Where one met only one side of an unpaired comparison, it passes for a change.
pub const SLOWING: [WarningKind; 3] = [WarningKind::BusyHost, WarningKind::CpuThrottled, WarningKind::ThermalThrottled];
/// The kinds that tell how a run differs from that of `--baseline`, and so say nothing of two of its own variants.
const BETWEEN_RUNS: [WarningKind; 2] = [WarningKind::InputsDiffer, WarningKind::HostsDiffer];

/// The metrics that a kind of warning bears on. A warning that names a metric bears on that one alone.
#[derive(Clone, Copy)]
enum Reach {
    /// Every metric, unless the warning names one.
    All,
    /// The case's main metric.
    MainMetric,
    /// Those that vary between samples. What disturbs a run has not touched a metric that stayed constant.
    Varying,
    /// The times and rates that go by the clock on the wall, if they vary.
    WallClock,
    /// Those that the kernel sums only over children that were waited for.
    WaitedChildren,
    /// The metrics of probes.
    Probes,
}

/// What a warning does to the results that it bears on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// It is shown beside the figure.
    Note,
    /// It shifts a change by up to a known amount, so a result stands only if it is further than that from being reversed.
    Shifts,
    /// The change differs from host to host: a verdict or a pass stands only if it would on each of them.
    Varies,
    /// A difference may be larger than it reads: no check passes, and only a significant difference gets a verdict.
    HidesDifference,
    /// The variant may be better than it reads: no check fails, and the only verdict is `better`.
    HidesImprovement,
    /// The variant may be worse than it reads: no check passes, and the only verdict is `worse`.
    HidesWorsening,
    /// There is no verdict, and every check is inconclusive.
    Withholds,
}

/// The reach and the effect of each kind of warning, and what it means for a figure. The other kinds bear on none.
#[rustfmt::skip]
fn rule(kind: &WarningKind) -> Option<(Reach, Effect, &'static str)> {
    use {Effect::*, Reach::*, WarningKind::*};
    Some(match kind {
        BinaryChanged => (All, Withholds, "a program changed during the run"),
        CarryOver => (Varying, Withholds, "a sample depends on which variant ran before it"),
        UnwaitedChildren => (WaitedChildren, Withholds, "the metric leaves out processes that were not waited for"),
        UnsteadyCount => (All, Withholds, "the count differs between executions"),
        OneProcess => (All, Withholds, "one process cannot tell a change from noise"),
        MissingSamples => (All, Withholds, "the samples that failed or timed out are missing"),
        SlowTail => (Varying, HidesWorsening, "one side has slow runs that its median does not show"),
        CpuThrottled => (WallClock, HidesDifference, "a CPU quota paused the workload, which distorts times"),
        PageCache => (Varying, Shifts, "the variants' files lie differently in the page cache"),
        HostsDisagree => (All, Varies, "the hosts disagree on the change"),
        BetweenRuns => (All, Shifts, "separate runs differ by more than the samples within them suggest"),

        BusyHost => (WallClock, Note, "other work took much of the CPU during the run"),
        MemoryPressure => (Varying, Note, "tasks waited for memory during the run"),
        ThermalThrottled => (Varying, Note, "heat slowed the processor during the run"),
        CpusChanged => (Varying, Note, "the CPUs that the workload could use changed during the run"),
        NoSpareCpu => (WallClock, Note, "the runner shared the workload's CPUs"),
        Paused => (WallClock, Note, "the run was suspended for a while"),
        LockstepUnfit => (MainMetric, Note, "lockstep does not fit, so this is from ordinary rounds"),
        Sequential => (Varying, Note, "the variants ran one after the other"),
        HostsDiffer => (Varying, Note, "the two sides were measured on hosts that differ"),
        ForcedGc => (Varying, Note, "garbage was collected before timed executions"),
        LeftoverProcesses => (Varying, Note, "the workload left processes running, which were killed"),
        ServiceNotRestarted => (Varying, Note, "one process of a service served every sample"),
        SetupBeforeRestart => (All, Note, "a service was restarted after `setup` had talked to it"),
        BuildsDiffer => (All, Note, "the shards ran different builds of a program"),
        FailedEarlier => (All, Note, "the run failed once, and was resumed"),
        InputsDiffer => (All, Note, "the two sides were measured with different inputs"),
        ConfigDiffers => (All, Note, "the two sides differ in their configuration"),
        GomaxprocsDiffers => (All, Note, "the two sides differ in GOMAXPROCS"),
        SameCommand => (All, Note, "two variants may have run the same program"),
        SameRevision => (All, Note, "both sides are one commit, so the cause is not in its code"),
        Unexpanded => (All, Note, "a command has shell syntax that no shell expanded"),
        TruncatedStdin => (All, Note, "the workload got only the start of its standard input"),
        FailedRuns => (All, Note, "some of the runs that were timed had failed"),
        MissingMainMetric => (All, Note, "this stands in for a main metric that the case lacks"),
        UngatedRegression => (All, Note, "no check covers this regression"),
        FewSamples => (All, Note, "a side has too few samples for an interval"),
        SlowFirstRun => (All, Note, "a first run was far slower than the others"),
        Outliers => (All, Note, "a few samples are far above the others"),
        Drift => (All, Note, "the samples rose or fell during the run"),
        Precision => (All, Note, "the interval is wider than was asked for"),

        OpenBenchtime => (Probes, Note, "the probes' sums cover unequal work"),
        ProbeCoarsePercentiles => (Probes, Note, "a probe's percentiles are known only roughly"),
        ProbeDropsCalls | ProbeMapFull | ProbeMissesCalls | ProbeMissesChildren | ProbeMissesInlined | ProbeMissesReturns =>
            (Probes, Note, "a probe missed some calls"),
        ProbeCountsInlined | ProbeInVectorizedLoop | ProbeOnChangedCopy | ProbeSeesHost | ProbeSharesCode =>
            (Probes, Note, "a probe's hits may not be the calls that were meant"),
        ProbeOnCoroutine => (Probes, Note, "a probe sees only parts of a coroutine's calls"),
        ProbeNearFloor | ProbeSlowedByOthers | ProbeSlowsCalls => (Probes, Note, "a probe's times include the cost of probing"),
        _ => return None,
    })
}

/// What a kind of warning means for a figure.
pub fn meaning(kind: &WarningKind) -> &'static str {
    rule(kind).map_or("", |(.., meaning)| meaning)
}

/// Whether a warning of this kind can change a verdict, so that it must follow its samples into another record.
pub fn can_withhold(kind: &WarningKind) -> bool {
    SLOWING.contains(kind) || rule(kind).is_some_and(|(_, effect, _)| effect != Effect::Note)
}

/// A kind of warning as it bears on one figure.
pub struct Caveat<'a> {
    pub kind: &'a WarningKind,
    pub effect: Effect,
    pub meaning: &'static str,
    /// The most that [`Effect::Shifts`] may shift a change by, as a fraction.
    pub shift: f64,
    /// For [`Effect::Varies`], the lowest and the highest change on any host.
    pub range: Option<[f64; 2]>,
    /// It slowed one side of an unpaired comparison, and not the other.
    is_one_sided: bool,
}

/// A case and a variant. Where one is `None`, a warning concerns them all. The variant `@baseline` is the whole of that run.
type Place<'a> = (Option<&'a str>, Option<&'a str>);

pub struct Caveats<'a> {
    grid: &'a Grid<'a>,
    warnings: HashMap<Place<'a>, Vec<&'a Warning>>,
    /// By case and metric, where a warning says that it matters.
    noise_between_runs: HashMap<(&'a str, &'a str), f64>,
    /// By case, metric and variant, where hosts disagree.
    ranges: HashMap<[String; 3], [f64; 2]>,
}

impl<'a> Caveats<'a> {
    pub fn new(grid: &'a Grid<'a>, all: impl IntoIterator<Item = &'a Warning>) -> Self {
        let mut warnings = HashMap::<_, Vec<&Warning>>::new();
        for warning in all.into_iter().filter(|warning| rule(&warning.kind).is_some()) {
            let known = warnings.entry((warning.case.as_deref(), warning.variant.as_deref())).or_default();
            if !known.iter().any(|it| (&it.kind, &it.metric) == (&warning.kind, &warning.metric)) {
                known.push(warning);
            }
        }
        let noise = |warning: &&'a Warning| {
            let (case, metric) = (warning.case.as_deref()?, warning.metric.as_deref()?);
            Some(((case, metric), sequence::noise_between_runs(grid.row(case)?, metric)?))
        };
        let of_kind = warnings.values().flatten().filter(|it| it.kind == WarningKind::BetweenRuns);
        let noise_between_runs = of_kind.filter_map(noise).collect();
        Self { grid, warnings, noise_between_runs, ranges: HashMap::new() }
    }

    pub fn with_agreements(self, agreements: &[Agreement]) -> Self {
        let range = |it: &Agreement| {
            Some((
                [&it.case, &it.metric, &it.variant].map(String::clone),
                hosts::extremes(it)?.map(|(_, change)| change),
            ))
        };
        Self { ranges: agreements.iter().filter_map(range).collect(), ..self }
    }

    /// The caveats of a variant's figure, or of its comparison with a baseline. The gravest is first.
    pub fn on(
        &self,
        row: &Row,
        metric: &str,
        baseline: Option<&Column>,
        variant: &Column,
        of: Statistic,
    ) -> Vec<Caveat<'a>> {
        let sides = || baseline.into_iter().chain([variant]);
        let whole_runs = [None].into_iter().chain(baseline.filter(|it| it.earlier).map(|_| Some(BASELINE_SUFFIX)));
        let cases = [None, Some(row.name)].into_iter().chain(row.parent.map(|parent| Some(&*parent.name)));
        let places = cases.flat_map(|case| {
            sides().map(|side| Some(&*side.name)).chain(whole_runs.clone()).map(move |name| (case, name))
        });
        let varies = || sides().filter_map(|side| side.measured(metric)).any(|series| !series.is_constant());
        let warnings: &HashMap<Place, Vec<&'a Warning>> = &self.warnings;
        let is_within_run = self.grid.record.baseline.is_some() && baseline.is_none_or(|it| !it.earlier);
        let mut found = Vec::from_iter(places.filter_map(|place| warnings.get(&place)).flatten().copied());
        found.retain(|warning| !(is_within_run && BETWEEN_RUNS.contains(&warning.kind)));
        let unpaired = baseline.filter(|it| self.grid.method(metric, it, variant) == Method::Unpaired);
        let mut caveats = Vec::new();
        for &warning in &found {
            let Some((reach, effect, meaning)) = rule(&warning.kind) else { continue };
            let is_reached = match (&warning.metric, reach) {
                (Some(named), _) => named == metric,
                (None, Reach::All) => true,
                (None, Reach::MainMetric) => metric == row.main_metric(),
                (None, Reach::Varying) => varies(),
                (None, Reach::WallClock) => varies() && self.is_wall_clock(metric),
                (None, Reach::WaitedChildren) => metrics::OF_WAITED_CHILDREN.contains(&metric),
                (None, Reach::Probes) => metrics::is_of_probe(row, metric),
            };
            let is_of_variant = warning.variant.as_ref().is_none_or(|name| *name == variant.name);
            let is_harmless = match warning.kind {
                // This is a run's own note that it has settled the case. What is found in the samples names its variants.
                WarningKind::CarryOver => {
                    warning.variant.is_none() && self.grid.record.inputs.is_empty() && row.is_settled()
                }
                // With enough values to show that, it is tested as any noisy metric is.
                WarningKind::UnsteadyCount => !sides()
                    .any(|side| side.is_exact(metric) && warning.variant.as_ref().is_none_or(|it| *it == side.name)),
                WarningKind::OneProcess => self.grid.metric(metric).exact,
                WarningKind::SlowTail => of != Statistic::Median || baseline.is_none() || !is_of_variant,
                _ => false,
            };
            let one_sided = unpaired
                .filter(|_| SLOWING.contains(&warning.kind) && self.is_wall_clock(metric))
                .and_then(|baseline| one_sided_effect(&warning.kind, &found, row, [baseline, variant]));
            let effect = match [baseline, Some(variant)].map(|side| side.is_some_and(|it| it.failures.has_lost())) {
                [false, true] if warning.kind == WarningKind::MissingSamples => Effect::HidesWorsening,
                [true, false] if warning.kind == WarningKind::MissingSamples => Effect::HidesImprovement,
                _ if is_harmless => Effect::Note,
                _ => one_sided.unwrap_or(effect),
            };
            caveats.extend(
                is_reached.then_some(Caveat {
                    kind: &warning.kind,
                    effect,
                    meaning,
                    shift: match warning.kind {
                        WarningKind::BetweenRuns => {
                            self.noise_between_runs.get(&(row.name, metric)).map_or(0.0, |it| *it)
                        }
                        _ => page_cache_shift(variant),
                    },
                    range: (effect == Effect::Varies)
                        .then(|| self.ranges.get(&[row.name, metric, &variant.name].map(str::to_owned)).copied())
                        .flatten(),
                    is_one_sided: one_sided.is_some(),
                }),
            );
        }
        caveats.sort_by_key(|caveat| std::cmp::Reverse(caveat.effect));
        let mut seen = HashSet::new();
        caveats.retain(|caveat| seen.insert(caveat.kind));
        caveats
    }

    /// A metric that the workload prints is taken to go by the clock if it is a time, or if more of it is better.
    fn is_wall_clock(&self, name: &str) -> bool {
        let metric = self.grid.metric(name);
        let is_rate = metric.unit.ends_with("/s") || metric.better == Some(Better::Higher);
        (metric.unit == "s" || is_rate) && !metrics::is_cpu_time(name) && !metrics::is_counter(self.grid, name)
    }

    /// Adds the caveats to every comparison, and withholds the verdicts that they could reverse.
    pub fn apply(&self, analysis: &mut Analysis) {
        if self.warnings.is_empty() {
            return;
        }
        for comparison in analysis.comparisons.iter_mut().chain(&mut analysis.steps) {
            let Some((row, [baseline, variant])) = self.grid.sides(comparison) else { continue };
            for caveat in self.on(row, &comparison.metric, Some(baseline), variant, Statistic::Median) {
                analysis.caveats.entry(caveat.kind.to_string()).or_insert_with(|| caveat.meaning.to_owned());
                comparison.caveats.push(caveat.kind.clone());
                if comparison.withheld.is_none() && comparison.delta.is_some() && caveat.could_reverse(comparison) {
                    // Reports that know of no caveats go by these three fields.
                    comparison.significant = false;
                    comparison.verdict = comparison.verdict.map(|_| Verdict::Unclear);
                    comparison.notes = vec![caveat.reason()];
                    comparison.withheld = Some(caveat.kind.clone());
                    comparison.notable = false;
                    comparison.p.take_if(|_| *caveat.kind == WarningKind::OneProcess);
                }
            }
        }
    }
}

/// The effect of a slowing kind, if the warnings of a comparison show that it met only one of the two sides.
fn one_sided_effect(kind: &WarningKind, warnings: &[&Warning], row: &Row, sides: [&Column; 2]) -> Option<Effect> {
    let met = |side: &Column| {
        warnings.iter().filter(|it| it.kind == *kind).any(|it| match it.variant.as_deref() {
            None => !side.earlier,
            Some(BASELINE_SUFFIX) => side.earlier,
            Some(name) => name == side.name,
        })
    };
    let (slowed, other, effect) = match (sides.map(met), sides) {
        ([true, false], [baseline, variant]) => (baseline, variant, Effect::HidesWorsening),
        ([false, true], [baseline, variant]) => (variant, baseline, Effect::HidesImprovement),
        _ => return None,
    };
    (*kind != WarningKind::BusyHost || !sleeps_far_longer(row, slowed, other)).then_some(effect)
}

/// Whether a side needs next to no CPU, and still takes so much longer than the other that waiting for one is not why.
fn sleeps_far_longer(row: &Row, side: &Column, other: &Column) -> bool {
    const MOST_CPU_TIME: f64 = 0.01;
    const MOST_CPU_SHARE: f64 = 0.05;
    const LEAST_FACTOR: f64 = 3.0;
    let (Some(cpu), Some(wall), Some(other)) = (side.median(CPU_TIME), side.median(WALL_TIME), other.median(WALL_TIME))
    else {
        return false;
    };
    !metrics::has_services(row) && cpu < MOST_CPU_TIME.min(MOST_CPU_SHARE * wall) && wall > LEAST_FACTOR * other
}

/// Identical programs that entered the page cache in different ways have differed by a quarter. The cost is that of mapping
/// their files, so it does not grow with the length of a run.
fn page_cache_shift(variant: &Column) -> f64 {
    const LARGEST_SHARE: f64 = 0.3;
    const LONGEST_TIME: f64 = 0.02;
    variant.median(WALL_TIME).map_or(LARGEST_SHARE, |time| (LONGEST_TIME / time).min(LARGEST_SHARE))
}

impl Caveat<'_> {
    fn could_reverse(&self, comparison: &Comparison) -> bool {
        match self.effect {
            Effect::Note => false,
            Effect::Shifts => comparison.significant && comparison.change.is_some_and(|it| it.abs() < self.shift),
            Effect::Varies => self.range.is_some_and(|[low, high]| low <= 0.0 && high >= 0.0),
            Effect::HidesDifference => !comparison.significant,
            Effect::HidesImprovement => comparison.verdict != Some(Verdict::Better),
            Effect::HidesWorsening => comparison.verdict != Some(Verdict::Worse),
            Effect::Withholds => true,
        }
    }

    pub fn reason(&self) -> String {
        let side = if self.is_one_sided { ", on one side only" } else { "" };
        format!("withheld, since {}{side} ({})", self.meaning, self.kind)
    }
}
