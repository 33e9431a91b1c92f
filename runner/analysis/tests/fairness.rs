//! Carry-over, slow tails and notable changes: each is found where it is planted, and seldom where it is not.

use std::time::Duration;

use super::machine::{ALL_NOISE, Execution, Machine, Noise, rate};
use super::{add, around, empty, max_regression, two};
use crate::analysis::{CaseSoFar, StoppingRule, analyze, carry_over, record_carry_over};
use crate::format::WarningKind::{self, CarryOver, SlowTail, UngatedRegression};
use crate::format::{
    Baseline, Better, Check, CheckStatus, Metric, Order, Record, Statistic, Verdict, WALL_TIME, Warning,
};

fn warns(record: &Record, kind: WarningKind) -> bool {
    analyze(record).warnings.iter().any(|warning| warning.kind == kind)
}

fn gated(mut record: Record, check: Check) -> Record {
    record.scenario.checks = vec![check];
    record
}

/// `new` throws away a cache that all use, so that whatever runs next takes three times as long.
fn spoils_a_cache(it: Execution) -> f64 {
    if it.previous == 1 { 3.0 } else { 1.0 }
}

/// `new` takes ten times as long in one run of five.
fn stalls(it: Execution) -> f64 {
    if it.variant == 1 && it.round % 5 == 4 { 10.0 } else { 1.0 }
}

#[test]
fn carry_over_withholds_a_verdict_that_is_the_wrong_way_round() {
    let mut record = gated(Machine::new(Noise::Quiet).run(2, 60, spoils_a_cache), max_regression(0.1));
    let analysis = analyze(&record);
    let found = &analysis.comparisons[0];
    assert!(found.high < Some(-0.1), "the figures call the spoiler faster: {found:?}");
    assert_eq!((found.verdict, found.significant, &found.withheld), (Some(Verdict::Unclear), false, &Some(CarryOver)));
    assert_eq!((analysis.checks[0].status, &analysis.checks[0].caveats[0]), (CheckStatus::Inconclusive, &CarryOver));
    let [only] = &analysis.warnings[..] else { panic!("{:?}", analysis.warnings) };
    assert!(only.message.ends_with("higher right after `new`"), "{only:?}");

    record.cases[0].variants.iter_mut().for_each(|variant| variant.settle = 1);
    assert_eq!(analyze(&record).comparisons[0].withheld, Some(CarryOver), "it has outlasted the settling");
}

#[test]
fn a_runs_note_that_it_has_settled_a_case_withholds_nothing() {
    let mut record = Machine::new(Noise::Quiet).run(2, 20, |it| [1.0, 2.0][it.variant]);
    record.cases[0].variants.iter_mut().for_each(|variant| variant.settle = 1);
    record.warnings = vec![Warning { case: Some("case".into()), ..Warning::new(CarryOver, "") }];
    let found = analyze(&record).comparisons.remove(0);
    assert_eq!((found.verdict, found.caveats), (Some(Verdict::Worse), vec![CarryOver]));
    record_carry_over(&mut record, &[]);
    assert_eq!(record.warnings, []);
}

#[test]
fn carry_over_in_the_baseline_run_withholds_even_a_settled_comparison() {
    let mut machine = Machine::new(Noise::Quiet);
    let mut record = machine.run(2, 60, |_| 1.0);
    record.cases[0].variants.iter_mut().for_each(|variant| variant.settle = 1);
    record.baseline = Some(Baseline { samples: machine.run(2, 60, spoils_a_cache).samples, ..Baseline::default() });
    assert!(analyze(&record).comparisons.iter().all(|found| found.withheld == Some(CarryOver)));
}

#[test]
fn each_kind_of_carry_over_is_found() {
    type Cost = fn(Execution) -> f64;
    let kinds: [(&str, usize, u32, Cost); 6] = [
        ("a shared cache", 2, 30, spoils_a_cache),
        ("one of three spoils it", 3, 30, spoils_a_cache),
        ("only the other pays", 2, 60, |it| if (it.previous, it.variant) == (1, 0) { 1.6 } else { 1.0 }),
        ("one warms it", 2, 60, |it| if it.previous == 0 { 0.6 } else { 1.0 }),
        ("each evicts the other", 2, 60, |it| if it.previous == it.variant { 1.0 } else { 2.0 }),
        ("one suffers more", 2, 400, |it| if it.previous == it.variant { 1.0 } else { [1.1, 1.25][it.variant] }),
    ];
    for (name, variants, rounds, cost) in kinds {
        for noise in [Noise::Quiet, Noise::Drift, Noise::Correlated, Noise::Spikes] {
            let mut machine = Machine::new(noise);
            let power = rate(50, || warns(&machine.run(variants, rounds, cost), CarryOver));
            assert!(power >= 0.75, "{name}, {noise:?}: {power}");
        }
    }
}

#[test]
fn carry_over_that_cannot_matter_is_let_be() {
    let mut machine = Machine::new(Noise::Quiet);
    let warm_caches = |it: Execution| if it.previous == it.variant { 0.92 } else { 1.0 };
    let beside_a_difference = |it: Execution| [1.0, 2.0][it.variant] * [1.0, 1.1][it.previous];
    assert!(rate(20, || warns(&machine.run(2, 1000, warm_caches), CarryOver)) <= 0.05);
    assert!(!warns(&machine.run(2, 1000, beside_a_difference), CarryOver));
    assert!(!warns(&machine.run(2, 3000, |it| [1.0, 1.01][it.previous]), CarryOver));
    assert!(warns(&machine.run(2, 1000, |it| [1.0, 1.1][it.previous]), CarryOver));
}

#[test]
fn a_running_case_is_looked_at_as_its_rounds_double_and_at_its_end() {
    for (rounds, is_done, is_found) in [(31, false, false), (32, false, true), (33, false, false), (33, true, true)] {
        let record = Machine::new(Noise::Quiet).run(2, rounds, spoils_a_cache);
        let found = carry_over(&CaseSoFar::new(&record, "case", 0), 1, is_done);
        assert_eq!(found.is_some(), is_found, "{rounds}");
    }
}

/// A slow workload has used up its time after the least rounds.
#[test]
fn a_slow_case_goes_on_while_it_hints_at_carry_over() {
    let rule = StoppingRule { least: 10, most: 1000, max_time: Duration::from_secs(3), goal: None };
    let run = |machine: &mut Machine, cost: fn(Execution) -> f64| {
        // Spikes in so short a time are no hint of a slow tail, which would add rounds too.
        let whole = machine.run(2, 32, |it| cost(it) * 1e-9);
        let ending = (10..=32).find_map(|rounds| {
            let record = Record { samples: whole.samples[..2 * rounds as usize].to_vec(), ..whole.clone() };
            let case = &CaseSoFar::new(&record, "case", 0);
            rule.is_met(rounds, Duration::MAX, case).then(|| (rounds, carry_over(case, 1, true).is_some()))
        });
        ending.unwrap()
    };
    for noise in [Noise::Quiet, Noise::Drift, Noise::Correlated, Noise::Spikes] {
        let mut machine = Machine::new(noise);
        let power = rate(100, || run(&mut machine, spoils_a_cache).1);
        let (longer, alarms) =
            (rate(200, || run(&mut machine, |_| 1.0).0 > 12), rate(200, || run(&mut machine, |_| 1.0).1));
        assert!(power >= 0.85 && longer <= 0.1 && alarms <= 0.02, "{noise:?}: {power}, {longer}, {alarms}");
    }
}

#[test]
fn a_few_fixed_rounds_seldom_call_the_spoiler_faster() {
    let mut machine = Machine::new(Noise::Quiet);
    for rounds in [10, 15, 20] {
        let wrong = rate(200, || {
            analyze(&machine.run(2, rounds, spoils_a_cache)).comparisons[0].verdict == Some(Verdict::Better)
        });
        assert!(wrong <= 0.08, "{rounds}: {wrong}");
    }
}

#[test]
fn fair_comparisons_seldom_get_a_warning() {
    for noise in ALL_NOISE {
        for (variants, rounds, factor) in
            [(2, 10, 1.0), (2, 12, 2.0), (2, 30, 1.0), (2, 200, 1.0), (2, 100, 1.1), (4, 40, 1.0)]
        {
            let mut machine = Machine::new(noise);
            let kinds = Vec::from_iter((0..400).map(|_| {
                let warnings =
                    analyze(&machine.run(variants, rounds, |it| if it.variant == 1 { factor } else { 1.0 })).warnings;
                [CarryOver, SlowTail].map(|kind| warnings.iter().any(|warning| warning.kind == kind))
            }));
            let [carried, tails] = [0, 1].map(|at| kinds.iter().filter(|found| found[at]).count());
            // 1% of 400, with three standard errors of slack.
            assert!(carried.max(tails) <= 10, "{noise:?}, {variants} variants, {rounds} rounds: {carried}, {tails}");
        }
    }
}

#[test]
fn many_cases_and_metrics_together_seldom_get_a_warning() {
    let mut machine = Machine::new(Noise::Spikes);
    let alarms = rate(200, || {
        let mut record = gated(empty(), max_regression(0.05));
        (0..20).for_each(|case| machine.add_case(&mut record, &case.to_string(), 2, 20, |_| 1.0));
        for metric in ["p50", "p99", "errors"] {
            record
                .metrics
                .insert(metric.into(), Metric { unit: "s".into(), better: Some(Better::Lower), exact: false });
            for sample in &mut record.samples {
                sample.metrics.insert(metric.into(), machine.factor(0) * (0.2 + machine.random.f64()));
            }
        }
        let analysis = analyze(&record);
        analysis.warnings.iter().any(|warning| [CarryOver, SlowTail, UngatedRegression].contains(&warning.kind))
            || analysis.comparisons.iter().any(|found| found.notable)
    });
    assert!(alarms <= 0.05, "{alarms}");
}

#[test]
fn a_slow_tail_is_named_and_passes_no_check_of_the_median() {
    let mut machine = Machine::new(Noise::Spikes);
    let mut record = empty();
    for case in ["a", "b", "c", "d", "e", "f"] {
        machine.add_case(&mut record, case, 2, 100, |it| if case == "c" { stalls(it) } else { 1.0 });
    }
    let statuses = |of| {
        let checks = analyze(&gated(record.clone(), Check { of, ..max_regression(0.5) })).checks;
        [checks[0].status, checks[2].status]
    };
    assert_eq!(statuses(Statistic::Median), [CheckStatus::Pass, CheckStatus::Inconclusive]);
    assert_eq!(statuses(Statistic::Percentile(50.0)), [CheckStatus::Pass; 2]);
    let analysis = analyze(&record);
    let tails = Vec::from_iter(analysis.warnings.iter().filter(|warning| warning.kind == SlowTail));
    assert!(matches!(tails[..], [only] if only.message.starts_with("`c` (new) has a slow tail")), "{tails:?}");
    let with_caveat = analysis.comparisons.iter().filter(|it| it.caveats.contains(&SlowTail));
    assert_eq!(Vec::from_iter(with_caveat.map(|it| &it.case)), ["c"]);
}

#[test]
fn the_mean_and_a_percentile_fail_on_a_slow_tail() {
    let record = Machine::new(Noise::Quiet).run(2, 100, stalls);
    assert!(!warns(&record, WarningKind::Outliers), "the machine is not to blame");
    for (of, change) in [(Statistic::Mean, 1.8), (Statistic::Percentile(90.0), 8.75)] {
        let check = analyze(&gated(record.clone(), Check { of, ..max_regression(0.5) })).checks.remove(0);
        assert_eq!(check.status, CheckStatus::Fail, "{check:?}");
        assert!((check.value.unwrap() / change - 1.0).abs() < 0.05, "{check:?}");
    }
}

#[test]
fn a_slow_tail_withholds_only_what_it_could_reverse() {
    let outcome = |cost: fn(Execution) -> f64| {
        let found = analyze(&Machine::new(Noise::Quiet).run(2, 200, cost)).comparisons.remove(0);
        (found.verdict.unwrap(), found.caveats.contains(&SlowTail), found.withheld.is_some())
    };
    assert_eq!(outcome(|it| [1.0, 0.8][it.variant] * stalls(it)), (Verdict::Unclear, true, true));
    assert_eq!(outcome(|it| [1.0, 1.2][it.variant] * stalls(it)), (Verdict::Worse, true, false));
    assert_eq!(outcome(|it| [1.0, 0.05][it.variant] * stalls(it)), (Verdict::Better, false, false));
    let of_baseline = |it: Execution| [1.0, 0.8][it.variant] * stalls(Execution { variant: 1 - it.variant, ..it });
    assert_eq!(outcome(of_baseline), (Verdict::Better, true, false));
}

#[test]
fn a_tail_is_found_in_a_rate_and_between_separate_runs() {
    let steady = around(1.0, 100);
    let with_tail = |slow: f64| Vec::from_iter((0..100).map(|at| steady[at] * if at % 5 == 4 { slow } else { 1.0 }));
    assert!(warns(&two(Order::Interleaved, "rate", &steady, &with_tail(0.1)), SlowTail));
    assert!(!warns(&two(Order::Interleaved, "rate", &steady, &with_tail(1.2)), SlowTail));
    assert!(warns(&two(Order::Sequential, WALL_TIME, &steady, &with_tail(10.0)), SlowTail));
    let one_spell = Vec::from_iter((0..100).map(|at| steady[at] * if (40..60).contains(&at) { 10.0 } else { 1.0 }));
    assert!(!warns(&two(Order::Sequential, WALL_TIME, &steady, &one_spell), SlowTail));
}

/// Ten rounds of a fixed time, in which `metric` goes from 100 to `level`.
fn fixed_duration(metric: &str, level: f64) -> Record {
    let mut record = gated(empty(), max_regression(0.1));
    add(&mut record, "case", metric, &around(100.0, 10), &around(level, 10));
    record.samples.iter_mut().for_each(|sample| sample.metrics.extend([(WALL_TIME.to_owned(), 1.0)]));
    record
}

#[test]
fn a_large_change_in_a_parsed_metric_is_notable_and_a_gate_says_that_it_leaves_it_out() {
    let outcome =
        |record: &Record| (analyze(record).comparisons.iter().any(|it| it.notable), warns(record, UngatedRegression));
    let mut record = fixed_duration("rate", 16.0);
    assert_eq!(outcome(&record), (true, true));
    assert_eq!(analyze(&record).comparisons[1].caveats, [UngatedRegression]);
    assert_eq!(outcome(&fixed_duration("rate", 200.0)), (true, false));
    assert_eq!(outcome(&fixed_duration("rate", 95.0)), (false, false));
    assert_eq!(outcome(&fixed_duration("max-rss", 200.0)), (false, false));

    record.scenario.checks.push(Check { metric: Some("rate".into()), min: Some(1.0), ..Check::default() });
    assert_eq!(outcome(&record), (true, false));
    record.scenario.checks.clear();
    assert_eq!(outcome(&record), (true, false));
    record.scenario.counters = Some(vec!["rate".into()]);
    assert_eq!(outcome(&record), (false, false));
}

#[test]
fn a_named_main_metric_decides_the_checks_and_must_exist() {
    let mut record = fixed_duration("rate", 16.0);
    record.scenario.main_metric = Some("rate".into());
    let analysis = analyze(&record);
    assert_eq!((&*analysis.cases[0].main_metric, analysis.checks[0].status), ("rate", CheckStatus::Fail));
    assert_eq!(analysis.warnings, []);

    add(&mut record, "other", WALL_TIME, &[1.0; 10], &[1.0; 10]);
    assert!(warns(&record, WarningKind::MissingMainMetric) && analyze(&record).checks_error.is_none());
    record.scenario.main_metric = Some("rte".into());
    assert_eq!(analyze(&record).checks_error.unwrap(), "no case has the main metric `rte`");
}
