//! Which rounds decide a lockstep case, on simulated programs whose true change is known.

use std::time::Duration;

use fastrand::Rng;

use super::machine::rate;
use super::{empty, max_regression, normal};
use crate::analysis::{CaseSoFar, Mix, RoundKind, StoppingRule, analyze};
use crate::format::{Analysis, CPU_TIME, Case, Check, CheckStatus, Order, Record, Sample, Variant, Verdict};
use crate::format::{WALL_TIME, WarningKind};

const NAMES: [&str; 2] = ["old", "new"];
/// Time for 20 rounds.
const RULE: StoppingRule = StoppingRule { least: 10, most: 1000, max_time: Duration::from_millis(20), goal: None };

#[derive(Clone, Copy)]
struct Program {
    /// Its CPU time alone, and on a shared CPU.
    alone: f64,
    together: f64,
    cpus: f64,
    /// How long it sleeps in a round.
    sleep: fn(u32) -> f64,
}

const OLD: Program = Program { alone: 1.0, together: 1.0, cpus: 1.0, sleep: |_| 0.0 };

fn working(time: f64) -> Program {
    Program { alone: time, together: time, ..OLD }
}

/// The machine's speed varies by 6% from one moment to the next, and by 0.5% between programs that share a CPU.
fn run(random: &mut Rng, programs: [Program; 2], rule: StoppingRule, checks: &[Check]) -> Record {
    let mut record = empty();
    (record.run.order, record.scenario.checks) = (Order::Lockstep, checks.to_vec());
    record.metrics.insert(CPU_TIME.into(), record.metrics[WALL_TIME].clone());
    let variants = NAMES.map(|name| Variant { name: name.into(), ..Variant::default() }).into();
    record.cases.push(Case { name: "case".into(), variants, ..Case::default() });
    let (mut mix, mut round) = (Mix::default(), 0);
    let so_far = |mix: &mut Mix, record: &Record, round: u32| {
        mix.next(rule, Duration::from_millis(round.into()), &CaseSoFar::new(record, "case", 0))
    };
    while let Some(kind) = so_far(&mut mix, &record, round) {
        let (lockstep, shared) = (kind == RoundKind::Lockstep, 0.06 * normal(random));
        for at in if random.bool() { [0, 1] } else { [1, 0] } {
            let Program { alone, together, cpus, sleep } = programs[at];
            let (draw, sleep) = (normal(random), sleep(round) + 0.001 * random.f64());
            let cpu = if lockstep { together * (shared + 0.005 * draw).exp() } else { alone * (0.06 * draw).exp() };
            let wall = if lockstep { cpu } else { cpu / cpus } + sleep;
            let metrics = [(CPU_TIME, cpu), (WALL_TIME, wall)].map(|(name, value)| (name.to_owned(), value));
            let metrics = metrics.into_iter().take(if lockstep { 1 } else { 2 }).collect();
            let (case, variant, blocked) = ("case".into(), NAMES[at].into(), Some(wall - cpu));
            record.samples.push(Sample { case, variant, round, lockstep, blocked, metrics, ..Sample::default() });
        }
        round += 1;
    }
    record
}

fn is_unfit(analysis: &Analysis) -> bool {
    analysis.warnings.iter().any(|warning| warning.kind == WarningKind::LockstepUnfit)
}

/// The share of trials whose analysis is as it should be.
fn share(programs: [Program; 2], checks: &[Check], is_right: impl Fn(&Analysis) -> bool) -> f64 {
    let mut random = Rng::with_seed(1);
    rate(300, || is_right(&analyze(&run(&mut random, programs, RULE, checks))))
}

fn rounds(record: &Record) -> [usize; 2] {
    [true, false].map(|lockstep| record.samples.iter().filter(|it| it.lockstep == lockstep).count() / 2)
}

#[test]
fn one_percent_is_found_and_identical_programs_stay_alike() {
    let found = share([OLD, working(1.01)], &[], |it| {
        let main = &it.comparisons[0];
        (&*main.metric, main.lockstep, main.verdict) == (CPU_TIME, true, Some(Verdict::Worse))
    });
    let (alarms, unfit) = (share([OLD; 2], &[], |it| it.comparisons[0].significant), share([OLD; 2], &[], is_unfit));
    assert!(found >= 0.93 && alarms <= 0.07 && unfit <= 0.02, "{found}, {alarms}, {unfit}");
}

#[test]
fn each_metric_comes_from_one_kind_of_round() {
    let record = run(&mut Rng::with_seed(1), [OLD; 2], RULE, &[]);
    assert_eq!(rounds(&record), [14, 6]);
    let sources = Vec::from_iter(analyze(&record).comparisons.into_iter().map(|it| (it.metric, it.lockstep, it.n)));
    assert_eq!(sources, [(CPU_TIME.into(), true, 14), (WALL_TIME.into(), false, 6)]);
}

#[test]
fn fixed_rounds_are_those_in_lockstep_and_a_gate_on_the_wall_time_gets_as_many_ordinary_ones() {
    let on_wall_time = [Check { metric: Some(WALL_TIME.into()), ..max_regression(0.5) }];
    let taken = |n, checks: &[Check]| {
        rounds(&run(&mut Rng::with_seed(1), [OLD; 2], StoppingRule { least: n, most: n, ..RULE }, checks))
    };
    assert_eq!(
        [taken(1, &[]), taken(8, &[]), taken(40, &[]), taken(15, &on_wall_time)],
        [[1, 1], [8, 6], [40, 10], [15, 15]]
    );
}

#[test]
fn a_change_that_sharing_the_cpu_understates_is_measured_by_ordinary_rounds() {
    for (alone, together) in [(3.2, 1.41), (1.6, 1.35), (1.25, 1.0)] {
        let right = share([OLD, Program { alone, together, ..OLD }], &[max_regression(0.05)], |it| {
            let is_close = (it.comparisons[0].change.unwrap() / (alone - 1.0) - 1.0).abs() <= 0.25;
            is_unfit(it)
                && it.comparisons[0].metric == WALL_TIME
                && is_close
                && it.checks[0].status == CheckStatus::Fail
        });
        assert!(right >= 0.9, "{alone}: {right}");
    }
}

#[test]
fn no_gate_passes_a_change_in_waiting_or_in_parallelism() {
    let changes = [
        [OLD, Program { sleep: |_| 0.04, ..OLD }],
        [Program { cpus: 2.0, ..OLD }, OLD],
        [Program { cpus: 1.1, ..OLD }, OLD],
        [OLD, Program { sleep: |round| if round % 5 == 3 { 10.0 } else { 0.0 }, ..OLD }],
    ];
    for (at, programs) in changes.into_iter().enumerate() {
        assert_eq!(share(programs, &[max_regression(0.02)], is_unfit), 1.0, "{at}");
        let passes = share(programs, &[max_regression(0.02)], |it| it.checks[0].status == CheckStatus::Pass);
        assert!(passes <= 0.02, "{at}: {passes}");
    }
}

#[test]
fn no_gate_passes_short_waits_in_some_runs() {
    let sleeps: [fn(u32) -> f64; 2] =
        [|round| f64::from(round % 3 != 1) * 0.3, |round| f64::from(round % 4 == 3) * 0.7];
    for sleep in sleeps {
        assert_eq!(share([OLD, Program { sleep, ..OLD }], &[max_regression(0.05)], is_unfit), 1.0);
    }
}

#[test]
fn an_absolute_limit_with_no_metric_stays_on_the_wall_time() {
    let limit = [Check { max: Some(1.2), ..Check::default() }];
    let analysis = analyze(&run(&mut Rng::with_seed(1), [Program { sleep: |_| 0.5, ..OLD }; 2], RULE, &limit));
    assert_eq!(analysis.cases[0].main_metric, CPU_TIME);
    assert_eq!((&*analysis.checks[0].metric, analysis.checks[0].status), (WALL_TIME, CheckStatus::Fail));
}

#[test]
fn no_gate_passes_what_the_ordinary_rounds_would_fail() {
    let mut random = Rng::with_seed(1);
    for _ in 0..300 {
        let mut record = run(&mut random, [OLD, Program { alone: 1.08, ..OLD }], RULE, &[max_regression(0.05)]);
        let status = analyze(&record).checks[0].status;
        record.samples.retain(|sample| !sample.lockstep);
        assert_ne!([status, analyze(&record).checks[0].status], [CheckStatus::Pass, CheckStatus::Fail]);
    }
}

#[test]
fn a_workload_that_mostly_waits_or_runs_for_a_fixed_time_spends_its_time_on_ordinary_rounds() {
    for program in [Program { sleep: |_| 2.0, ..OLD }, Program { together: 0.5, ..OLD }] {
        let record = run(&mut Rng::with_seed(1), [program; 2], RULE, &[]);
        assert_eq!((rounds(&record), is_unfit(&analyze(&record))), ([3, 17], true));
    }
}

#[test]
fn one_lockstep_round_in_a_fast_spell_does_not_end_lockstep() {
    let mut record = run(&mut Rng::with_seed(1), [OLD; 2], RULE, &[]);
    let all = std::mem::take(&mut record.samples);
    let mut mix = Mix::default();
    for round in all.chunks(2).take(12) {
        let kind = mix.next(RULE, Duration::ZERO, &CaseSoFar::new(&record, "case", 0));
        assert_eq!(kind == Some(RoundKind::Lockstep), round[0].lockstep, "round {}", round[0].round);
        record.samples.extend_from_slice(round);
        if let [_, _, old, new] = &mut record.samples[..] {
            [old, new].into_iter().for_each(|sample| sample.metrics[CPU_TIME] *= 0.5);
        }
    }
    assert!(!is_unfit(&analyze(&record)));
}
