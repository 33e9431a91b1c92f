//! Explanations of made-up observations.

use indexmap::IndexSet;

use super::{analyze, around, normal, two};
use crate::format::{CauseKind, Explanation, Observation, ObservedFunction, ObservedStack, Order, Record, WALL_TIME};

const PAIRS: usize = 20;

/// Each stack is its functions, perhaps `>` and a via, and its milliseconds. An execution's speed varies by `noise`.
fn observed(variant: &str, stacks: &[(&str, f64)], noise: f64, random: &mut fastrand::Rng) -> Observation {
    let speeds = Vec::from_iter((0..PAIRS).map(|_| 1.0 + noise * normal(random)));
    let mut names = IndexSet::new();
    let stack = |&(text, milliseconds): &(&str, f64)| {
        let (frames, via) = text.split_once('>').map_or((text, None), |(frames, via)| (frames, Some(via.to_owned())));
        ObservedStack {
            kind: if via.as_deref() == Some("sleep") { CauseKind::Wait } else { CauseKind::Cpu },
            frames: frames.split(' ').map(|name| names.insert_full(name.to_owned()).0).collect(),
            values: speeds.iter().map(|speed| milliseconds / 1e3 * (speed + 0.02 * normal(random))).collect(),
            via,
            ..ObservedStack::default()
        }
    };
    let stacks = Vec::from_iter(stacks.iter().map(stack));
    let sum =
        |pair, kinds: &[CauseKind]| stacks.iter().filter(|it| kinds.contains(&it.kind)).map(|it| it.values[pair]).sum();
    Observation {
        case: "case".to_owned(),
        variant: variant.to_owned(),
        metric: WALL_TIME.to_owned(),
        totals: (0..PAIRS).map(|pair| sum(pair, &[CauseKind::Cpu, CauseKind::Wait])).collect(),
        waits: (0..PAIRS).map(|pair| sum(pair, &[CauseKind::Wait])).collect(),
        functions: names.into_iter().map(|name| ObservedFunction { name, file: None }).collect(),
        stacks,
        ..Observation::default()
    }
}

fn record(old: &[(&str, f64)], new: &[(&str, f64)], noise: f64, seed: u64) -> Record {
    let [before, after] = [old, new].map(|stacks| around(stacks.iter().map(|(_, it)| it / 1e3).sum(), 10));
    let (mut record, random) =
        (two(Order::Interleaved, WALL_TIME, &before, &after), &mut fastrand::Rng::with_seed(seed));
    record.observations = vec![observed("old", old, noise, random), observed("new", new, noise, random)];
    record
}

fn explained(record: &Record) -> Explanation {
    analyze(record).explanations.remove(0)
}

/// Each cause with its size to the nearest 5 ms.
fn causes(old: &[(&str, f64)], new: &[(&str, f64)]) -> String {
    let causes = explained(&record(old, new, 0.02, 1)).causes.into_iter().map(|cause| {
        let via = cause.via.map(|via| format!(">{via}")).unwrap_or_default();
        format!("{}{via} {:+}", cause.function, (cause.delta * 200.0).round() * 5.0)
    });
    Vec::from_iter(causes).join(", ")
}

#[test]
fn the_cause_is_the_deepest_function_that_holds_the_change() {
    let with = |number| [("main parse", 100.0), ("main print", 10.0), ("main print number>sprintf", number)];
    assert_eq!(causes(&with(20.0), &with(60.0)), "number>sprintf +40");
    assert_eq!(causes(&with(60.0), &with(20.0)), "number>sprintf -40");
}

#[test]
fn a_function_that_makes_all_its_callees_do_more_is_the_cause() {
    let with = |times: f64| [("main load", 100.0), ("main sort less", 10.0 * times), ("main sort swap", 10.0 * times)];
    assert_eq!(causes(&with(1.0), &with(3.0)), "sort +40");
}

#[test]
fn a_function_with_many_callers_is_one_cause() {
    let with =
        |copy| [("main a", 30.0), ("main a copy", copy), ("main b", 30.0), ("main b copy", copy), ("main copy", copy)];
    assert_eq!(causes(&with(5.0), &with(15.0)), "copy +30");
}

#[test]
fn separate_changes_are_separate_causes_and_add_up() {
    let old = [("main a", 30.0), ("main b", 20.0), ("main c", 100.0), ("main d>sleep", 5.0), ("main e", 30.0)];
    let new = [("main a", 70.0), ("main b", 40.0), ("main c", 100.0), ("main d>sleep", 35.0), ("main e", 20.0)];
    assert_eq!(causes(&old, &new), "a +40, d>sleep +30, b +20, e -10");
    let found = explained(&record(&old, &new, 0.02, 1));
    assert!(found.unexplained.abs() < 0.003 && (found.waiting.unwrap() - 0.03).abs() < 0.002, "{found:#?}");
}

#[test]
fn a_rename_is_no_cause_and_a_renamed_function_can_be_one() {
    let old = [("main load", 100.0), ("main load hash", 50.0), ("main save", 10.0)];
    let renamed = |own, save| [("main read", own), ("main read hash", 50.0), ("main save", save)];
    assert_eq!(causes(&old, &renamed(100.0, 30.0)), "save +20");
    assert_eq!(causes(&old, &renamed(160.0, 10.0)), "read +60");
}

#[test]
fn inlining_that_differs_is_no_cause() {
    let apart = |save| [("main step", 20.0), ("main step force", 100.0), ("main save", save)];
    let inlined = |step, save| [("main step", step), ("main save", save)];
    assert_eq!(causes(&apart(10.0), &inlined(120.0, 30.0)), "save +20");
    assert_eq!(causes(&inlined(120.0, 10.0), &apart(30.0)), "save +20");
    assert_eq!(causes(&apart(10.0), &inlined(160.0, 10.0)), "step +40");
}

#[test]
fn a_new_function_is_a_cause() {
    assert_eq!(causes(&[("main a", 50.0)], &[("main a", 50.0), ("main a check", 20.0)]), "check +20");
}

#[test]
fn work_that_has_only_moved_is_no_cause() {
    for moved in ["", " sort", ">qsort"] {
        let [from, to] = ["a", "b"].map(|caller| format!("main {caller}{moved}"));
        let with = |holder, other| [("main a", 10.0), ("main b", 10.0), (holder, 100.0), ("main c", other)];
        assert_eq!(causes(&with(&from, 10.0), &with(&to, 30.0)), "c +20", "{moved}");
    }
}

#[test]
fn the_observers_slowdown_is_taken_out() {
    let with = |hot| [("main a", 100.0), ("main hot", hot)];
    let mut slowed = record(&with(20.0), &with(60.0), 0.02, 1);
    let [old, new] = [20.0, 60.0].map(|hot| with(hot).map(|(stack, time)| (stack, time * 1.5)));
    slowed.observations = record(&old, &new, 0.02, 1).observations;
    assert!((explained(&slowed).causes[0].delta - 0.04).abs() < 0.002);
}

#[test]
fn noise_is_seldom_a_cause_and_seldom_hides_one() {
    let with =
        |hot| [("main a", 80.0), ("main a x", 30.0), ("main b", 40.0), ("main b y>sleep", 10.0), ("main hot", hot)];
    let (mut false_causes, mut found) = (0, 0);
    for seed in 0..200 {
        let mut record = record(&with(40.0), &with(60.0), 0.15, seed);
        found += usize::from(explained(&record).causes.first().is_some_and(|cause| cause.function == "hot"));
        record.observations = self::record(&with(40.0), &with(40.0), 0.15, seed).observations;
        false_causes += usize::from(!explained(&record).causes.is_empty());
    }
    assert!(false_causes <= 10 && found >= 190, "{false_causes} false, {found} found");
}

#[test]
fn a_damaged_observation_gives_only_finite_figures() {
    let damages: [fn(&mut Observation); 6] = [
        |it| it.stacks[0].frames = vec![9, 0, 0, usize::MAX],
        |it| it.stacks[1].values.truncate(3),
        |it| it.stacks[1].values.fill(f64::MAX),
        |it| it.totals.fill(-f64::MAX),
        |it| it.totals.clear(),
        |it| it.results = vec![0.0; 5],
    ];
    for damage in damages {
        let mut record = record(&[("main", 9.0), ("main a", 9.0)], &[("main", 9.0), ("main a", 30.0)], 0.02, 1);
        damage(&mut record.observations[1]);
        let found = explained(&record);
        let figures = found.causes.iter().flat_map(|it| [it.delta, it.low, it.high]).chain(found.waiting);
        assert!(figures.chain([found.unexplained]).all(f64::is_finite), "{found:#?}");
    }
}
