//! Bisections of made-up histories, with seeded noise, and the tests and looks of a real run.

use std::collections::HashMap;

use anyhow::{Result, bail};

use crate::analysis::bisect::{Commits, Finding, Shift, search};
use crate::analysis::{looks, paired};
use crate::format::{Comparison, RangeReason};

const COMMITS: usize = 200;
const MOST_ROUNDS: u32 = 310;

struct History {
    /// The logarithm of each commit's time.
    levels: Vec<f64>,
    broken: Vec<usize>,
    /// Commits with the same number here have the same bytes.
    bytes: Vec<usize>,
    branches: HashMap<usize, Vec<Vec<usize>>>,
    /// The standard deviation of one round's log ratio.
    noise: f64,
    random: fastrand::Rng,
    measured: Vec<(usize, usize)>,
    rounds: u32,
    /// It is interrupted after this many measurements.
    patience: usize,
}

impl History {
    /// Each of `changes` is a commit, and the fraction by which it changes the time.
    fn new(changes: &[(usize, f64)], seed: u64) -> Self {
        let level = |commit| changes.iter().filter(|(at, _)| *at <= commit).map(|(_, by)| by.ln_1p()).sum();
        Self {
            levels: (0..=COMMITS).map(level).collect(),
            broken: Vec::new(),
            bytes: (0..2 * COMMITS).collect(),
            branches: HashMap::new(),
            noise: 0.04,
            random: fastrand::Rng::with_seed(seed),
            measured: Vec::new(),
            rounds: 0,
            patience: usize::MAX,
        }
    }

    fn quiet(changes: &[(usize, f64)]) -> Self {
        Self { noise: 0.002, ..Self::new(changes, 1) }
    }

    fn search(&mut self) -> Vec<Finding> {
        search(self, &Vec::from_iter(0..=COMMITS), 0.02_f64.ln_1p(), &[]).0
    }

    fn culprits(&mut self) -> Vec<usize> {
        self.search().iter().filter(|it| it.reason.is_none()).map(|it| it.new).collect()
    }

    fn found(&mut self) -> Vec<(usize, usize, Option<RangeReason>)> {
        self.search().iter().map(|it| (it.old, it.new, it.reason)).collect()
    }
}

impl Commits for History {
    fn build(&mut self, commit: usize) -> Result<bool> {
        Ok(!self.broken.contains(&commit))
    }

    fn are_identical(&self, old: usize, new: usize) -> bool {
        self.bytes[old] == self.bytes[new]
    }

    fn measure(&mut self, old: usize, new: usize, threshold: f64) -> Result<Option<Shift>> {
        assert!(!self.broken.contains(&old) && !self.broken.contains(&new));
        if self.measured.len() == self.patience {
            bail!("interrupted");
        }
        self.measured.push((old, new));
        let mut ratios = Vec::new();
        loop {
            let normal = (0..12).map(|_| self.random.f64()).sum::<f64>() - 6.0;
            // One round in thirty is disturbed.
            let spread = self.noise * if self.random.u32(..30) == 0 { 8.0 } else { 1.0 };
            ratios.push((self.levels[new] - self.levels[old] + normal * spread).exp());
            let rounds = ratios.len() as u32;
            if looks::number(rounds).is_some() || rounds == MOST_ROUNDS {
                let change = paired::difference(&vec![1.0; ratios.len()], &ratios, looks::alpha(rounds)).change;
                let shift = Shift::of(&Comparison {
                    change: change.value,
                    low: change.low,
                    high: change.high,
                    ..Comparison::default()
                });
                if shift.is_settled(threshold) || rounds == MOST_ROUNDS {
                    self.rounds += rounds;
                    return Ok(Some(shift));
                }
            }
        }
    }

    fn branches(&mut self, commit: usize, _: &[usize]) -> Result<Option<Vec<Vec<usize>>>> {
        Ok(self.branches.get(&commit).cloned())
    }
}

/// In how many of 100 trials exactly the planted commits are named, with a tenth of the others broken. Also the mean rounds.
fn trials(sizes: &[f64]) -> (usize, u32) {
    let (mut right, mut rounds) = (0, 0);
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(1000 + seed);
        let mut planted = random.choose_multiple(1..=COMMITS, sizes.len());
        planted.sort_unstable();
        let mut history = History::new(&Vec::from_iter(planted.iter().copied().zip(sizes.iter().copied())), seed);
        let is_needed = |commit: usize| planted.contains(&commit) || planted.contains(&(commit + 1));
        history.broken = (1..COMMITS).filter(|commit| random.u32(..10) == 0 && !is_needed(*commit)).collect();
        right += usize::from(history.culprits() == planted);
        rounds += history.rounds;
    }
    (right, rounds / 100)
}

#[test]
fn planted_changes_are_found_at_their_commits_and_no_others_are() {
    for (sizes, most_rounds) in [(&[][..], 70), (&[0.05], 600), (&[0.05, 0.05], 1100), (&[0.3, -0.05, 0.1], 1100)] {
        let (right, rounds) = trials(sizes);
        println!("{sizes:?}: {right} right, in {rounds} rounds");
        assert!(right >= 97 && rounds <= most_rounds, "{sizes:?}: {right} right, in {rounds} rounds");
    }
}

#[test]
fn a_creep_is_a_range_and_no_commit_is_blamed() {
    let creep = Vec::from_iter((51..=150).map(|commit| (commit, 0.001)));
    let found = History::quiet(&creep).found();
    assert!(matches!(found[..], [(..=55, 145.., Some(RangeReason::Creep))]), "{found:?}");
    for seed in 0..20 {
        let mut history = History::new(&creep, seed);
        let found = history.search();
        assert!(found.iter().any(|it| it.reason == Some(RangeReason::Creep)), "{found:?}");
        // Among so many steps one may mislead, which is what the fresh measurement is for.
        for suspect in found.iter().filter(|it| it.reason.is_none()) {
            let fresh = history.measure(suspect.old, suspect.new, 0.02).unwrap().unwrap();
            assert!(!fresh.confirms(suspect.shift, 0.02), "{found:?}");
        }
    }
    assert_eq!(History::quiet(&[&creep[..], &[(100, 0.1)]].concat()).culprits(), [100]);
}

#[test]
fn a_change_among_commits_that_do_not_build_is_their_range() {
    let mut history = History { broken: (95..110).collect(), ..History::quiet(&[(100, 0.1)]) };
    assert_eq!(history.found(), [(94, 110, Some(RangeReason::Skipped))]);
}

#[test]
fn noise_that_hides_the_answer_is_not_taken_for_sameness() {
    let mut history = History { noise: 1.0, ..History::new(&[(100, 0.03)], 1) };
    assert_eq!(history.found(), [(0, COMMITS, Some(RangeReason::Noise))]);
}

#[test]
fn identical_builds_get_no_rounds_unless_they_turn_out_to_differ() {
    let bytes = Vec::from_iter((0..=COMMITS).map(|commit| usize::from(commit >= 77)));
    let mut history = History { bytes: bytes.clone(), ..History::quiet(&[(77, 0.1)]) };
    assert_eq!((history.culprits(), history.measured), (vec![77], vec![(0, COMMITS), (76, 77)]));
    // These changes are in files that are not compared.
    for (changes, culprits) in [(&[(30, 0.1)][..], &[30][..]), (&[(77, 0.1), (150, 0.1)], &[77, 150])] {
        assert_eq!(History { bytes: bytes.clone(), ..History::quiet(changes) }.culprits(), culprits);
    }
}

#[test]
fn a_guilty_merge_gives_way_to_the_commit_in_its_branch() {
    // Commit 50 merges a branch from 40, whose commits are 201 to 204.
    let merged = |levels: [f64; 4], merge_of_mainline: Option<usize>| {
        let mut history = History::quiet(&[(50, 0.1)]);
        history.levels.extend(levels);
        history.branches.insert(50, vec![vec![40, 201, 202, 203, 204]]);
        history.branches.extend(merge_of_mainline.map(|commit| (commit, Vec::new())));
        history.culprits()
    };
    assert_eq!(merged([0.0, 0.0, 0.1, 0.1], None), [203]);
    assert_eq!(merged([0.0; 4], None), [50]);
    assert_eq!(merged([0.0, 0.0, 0.1, 0.1], Some(203)), [50]);

    let mut history = History { broken: vec![40, 204], ..History::quiet(&[(50, 0.1)]) };
    history.levels.extend([0.0, 0.0, 0.1, 0.1]);
    history.branches.insert(50, vec![vec![40, 201, 202, 203, 204]]);
    assert_eq!(history.culprits(), [203]);
}

#[test]
fn an_interrupted_search_tells_how_far_it_came() {
    let mut history = History { patience: 4, ..History::quiet(&[(60, 0.1)]) };
    assert_eq!(history.found(), [(50, 75, Some(RangeReason::Unfinished))]);
}

#[test]
fn a_suspect_saves_the_halving() {
    let mut history = History::quiet(&[(77, 0.1)]);
    let (found, result) = search(&mut history, &Vec::from_iter(0..=COMMITS), 0.02, &[76, 77]);
    assert!(result.is_ok() && found.len() == 1 && found[0].new == 77, "{found:?}");
    assert_eq!(history.measured, [(0, COMMITS), (0, 76), (76, 77), (77, COMMITS)]);
}
