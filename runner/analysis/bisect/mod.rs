//! Decides which commits a bisection compares, and what their differences amount to. `docs/bisect.md` gives the method.
//!
//! Halving asks only which half holds most of a known change, which takes few rounds. No finding rests on those answers:
//! each is measured against the smallest change that counts, and so are the commits before and after it. A wrong turn
//! therefore costs time, and a second culprit is found in what is left.

mod step;

use std::collections::{HashMap, HashSet, VecDeque};

use anyhow::Result;

pub use self::step::{Outcome, Resolution, Shift};
use crate::format::RangeReason;

/// A history, with one metric of one case. Commits are known by numbers.
pub trait Commits {
    /// Makes a commit ready to be measured, and tells whether that worked.
    fn build(&mut self, commit: usize) -> Result<bool>;

    /// Whether two built commits have the same bytes in all the files that they are known to run and read.
    fn are_identical(&self, old: usize, new: usize) -> bool;

    /// Takes rounds until the shift [is settled](Shift::is_settled) or time is up. `None` if they did not run.
    fn measure(&mut self, old: usize, new: usize, threshold: f64) -> Result<Option<Shift>>;

    /// For a merge, the lines of commits that it brings in and that none of `mainline` has, each with the commit that it
    /// starts from. `None` for any other commit.
    fn branches(&mut self, commit: usize, mainline: &[usize]) -> Result<Option<Vec<Vec<usize>>>>;
}

/// A culprit, or a range that could not be narrowed to one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Finding {
    pub old: usize,
    pub new: usize,
    /// Those after `old`, up to `new`.
    pub commits: usize,
    pub shift: Shift,
    /// `None` for a culprit.
    pub reason: Option<RangeReason>,
}

/// Looks for every shift of at least `threshold` along a line of commits whose ends are built. `suspects` are tried first.
/// The findings are the oldest first, and after an error they tell how far it came.
pub fn search(
    commits: &mut dyn Commits,
    line: &[usize],
    threshold: f64,
    suspects: &[usize],
) -> (Vec<Finding>, Result<()>) {
    let mut search = Search {
        commits,
        threshold,
        suspects,
        measured: HashMap::new(),
        broken: HashSet::new(),
        trusts_bytes: true,
        current: (0, 0),
    };
    let mut findings = Vec::new();
    let result = search.line(line, &[], &mut findings);
    (findings, result)
}

/// Two positions in a line.
type Span = (usize, usize);

#[derive(Clone, Copy)]
struct Part {
    span: Span,
    shift: Shift,
    reason: Option<RangeReason>,
}

struct Search<'a> {
    commits: &'a mut dyn Commits,
    threshold: f64,
    suspects: &'a [usize],
    /// The shift between two commits, and the threshold that it was measured for.
    measured: HashMap<(usize, usize), (Shift, f64)>,
    broken: HashSet<usize>,
    /// Nothing so far shows that the metric depends on a file that is not compared.
    trusts_bytes: bool,
    /// The span that is being looked into.
    current: Span,
}

impl Search<'_> {
    /// `mainline` has the parents of the merges that led to this line.
    fn line(&mut self, line: &[usize], mainline: &[usize], findings: &mut Vec<Finding>) -> Result<()> {
        let (mut parts, mut pending) = (Vec::new(), vec![(0, line.len() - 1)]);
        let mut result = self.divide(line, &mut pending, &mut parts);
        if result.is_err() {
            let unfinished = |span| Part { span, shift: Shift::UNKNOWN, reason: Some(RangeReason::Unfinished) };
            parts.extend(pending.into_iter().chain([self.current]).map(unfinished));
        }
        for Part { span: (start, end), shift, reason } in join_creep(parts, self.threshold) {
            let finding = Finding { old: line[start], new: line[end], commits: end - start, shift, reason };
            let mut stands = Ok(true);
            if reason.is_none() && result.is_ok() {
                stands = self.descend(finding, mainline, findings);
            }
            findings.extend((!matches!(stands, Ok(false))).then_some(finding));
            result = result.and(stands.map(drop));
        }
        result
    }

    /// Takes a finding out of each pending span that differs, and looks again at what lies before and after it.
    fn divide(&mut self, line: &[usize], pending: &mut Vec<Span>, parts: &mut Vec<Part>) -> Result<()> {
        let (mut total, mut identical) = (None, Vec::new());
        while let Some(span) = pending.pop() {
            self.current = span;
            if total.is_some() && self.are_identical(line, span) {
                identical.push(span);
            } else {
                let shift = self.measure(line, span, self.threshold)?.unwrap_or(Shift::UNKNOWN);
                total.get_or_insert(shift);
                let mut part = Part { span, shift, reason: Some(RangeReason::Noise) };
                match shift.outcome(self.threshold) {
                    Outcome::Different => part = self.narrow(line, span, shift.cautious())?.unwrap_or(part),
                    // It is too little by itself, but may continue a creep beside it.
                    Outcome::Same => part.reason = Some(RangeReason::Creep),
                    Outcome::Unknown => {}
                }
                pending.extend([(part.span.1, span.1), (span.0, part.span.0)].into_iter().filter(|(a, b)| a < b));
                parts.push(part);
            }
            // Identical builds get rounds only if the rest does not add up to the whole.
            let sum = parts.iter().fold(Shift::NONE, |sum, part| sum + part.shift);
            let is_short = total.is_some_and(|total| sum.high < total.low || total.high < sum.low);
            if pending.is_empty() && !identical.is_empty() && (is_short || !self.trusts_bytes) {
                self.trusts_bytes = false;
                pending.append(&mut identical);
            }
        }
        Ok(())
    }

    /// The smallest part of a span that differs, if any does. `guess` is the span's shift.
    fn narrow(&mut self, line: &[usize], span: Span, guess: f64) -> Result<Option<Part>> {
        self.current = span;
        let halves = self.halve(line, span, guess)?;
        if let Some([(half, guess), _]) = halves
            && guess.abs() >= self.threshold / 2.0
            && let Some(part) = self.narrow(line, half, guess)?
        {
            return Ok(Some(part));
        }
        self.current = span;
        let shift = self.measure(line, span, self.threshold)?.unwrap_or(Shift::UNKNOWN);
        if shift.outcome(self.threshold) != Outcome::Different {
            return Ok(None);
        }
        let Some(halves) = halves else {
            return Ok(Some(Part { span, shift, reason: (span.1 - span.0 > 1).then_some(RangeReason::Skipped) }));
        };
        let mut reason = RangeReason::Creep;
        for (half, _) in halves {
            let shift = self.measure(line, half, self.threshold)?.unwrap_or(Shift::UNKNOWN);
            match shift.outcome(self.threshold) {
                Outcome::Different => return self.narrow(line, half, shift.cautious()),
                Outcome::Unknown => reason = RangeReason::Noise,
                Outcome::Same => {}
            }
        }
        Ok(Some(Part { span, shift, reason: Some(reason) }))
    }

    /// Splits a span at a commit that works, if there is one. Each half has a guess at its shift, the larger first.
    fn halve(&mut self, line: &[usize], span: Span, guess: f64) -> Result<Option<[(Span, f64); 2]>> {
        let suspects = self.suspects;
        let suspected = (span.0 + 1..span.1).filter(|at| suspects.contains(&line[*at]));
        for middle in suspected.chain(middles(span)) {
            let (before, after) = ((span.0, middle), (middle, span.1));
            if self.broken.contains(&line[middle]) || !self.commits.build(line[middle])? {
                self.broken.insert(line[middle]);
                continue;
            }
            let threshold = self.threshold.max(guess.abs() / 2.0);
            let first = if self.are_identical(line, before) {
                0.0
            } else if self.are_identical(line, after) {
                guess
            } else {
                match self.measure(line, before, threshold)? {
                    // Taking noise off the guess at every step would wear it away.
                    Some(shift) if shift.outcome(threshold) == Outcome::Same && !shift.is_significant() => 0.0,
                    Some(shift) => shift.value,
                    None => {
                        self.broken.insert(line[middle]);
                        continue;
                    }
                }
            };
            let at_most_guess = |value: f64| value.abs().min(guess.abs()).copysign(value);
            let mut halves = [(before, first), (after, guess - first)];
            halves.sort_by(|a, b| b.1.abs().total_cmp(&a.1.abs()));
            return Ok(Some(halves.map(|(half, value)| (half, at_most_guess(value)))));
        }
        Ok(None)
    }

    /// If a culprit is a merge, adds the findings in its branches. Tells whether it stands as a culprit itself.
    fn descend(&mut self, culprit: Finding, outer: &[usize], findings: &mut Vec<Finding>) -> Result<bool> {
        let mainline = [outer, &[culprit.old]].concat();
        let Some(branches) = self.commits.branches(culprit.new, &mainline)? else { return Ok(true) };
        // A branch that merges the mainline into itself takes in changes that are not the branch's doing.
        if branches.is_empty() {
            return Ok(outer.is_empty());
        }
        let first = findings.len();
        for branch in &branches {
            let branch = self.between_builds(branch)?;
            if branch.len() > 1 && self.measure(branch, (0, branch.len() - 1), self.threshold)?.is_some() {
                self.line(branch, &mainline, findings)?;
            }
        }
        let inside: f64 =
            findings[first..].iter().filter(|it| it.shift.is_significant()).map(|it| it.shift.value).sum();
        Ok(inside / culprit.shift.value < 0.5)
    }

    /// A line without the commits at its ends that do not build.
    fn between_builds<'l>(&mut self, mut line: &'l [usize]) -> Result<&'l [usize]> {
        while let [first, .., last] = line {
            line = match self.commits.build(*first)? {
                false => &line[1..],
                true if !self.commits.build(*last)? => &line[..line.len() - 1],
                true => break,
            };
        }
        Ok(line)
    }

    fn are_identical(&self, line: &[usize], (start, end): Span) -> bool {
        self.trusts_bytes && self.commits.are_identical(line[start], line[end])
    }

    fn measure(&mut self, line: &[usize], span: Span, threshold: f64) -> Result<Option<Shift>> {
        let pair = (line[span.0], line[span.1]);
        if let Some((shift, _)) =
            self.measured.get(&pair).filter(|(it, asked)| *asked <= threshold || it.is_settled(threshold))
        {
            return Ok(Some(*shift));
        }
        let Some(shift) = self.commits.measure(pair.0, pair.1, threshold)? else { return Ok(None) };
        self.trusts_bytes &= shift.outcome(threshold) != Outcome::Different || !self.are_identical(line, span);
        self.measured.insert(pair, (shift, threshold));
        Ok(Some(shift))
    }
}

/// The positions inside a span: its middle, then those of its halves, and so on. Commits that do not build come in runs.
fn middles(span: Span) -> impl Iterator<Item = usize> {
    let mut spans = VecDeque::from([span]);
    std::iter::from_fn(move || {
        let (start, end) = std::iter::from_fn(|| spans.pop_front()).find(|(start, end)| end - start > 1)?;
        let middle = start.midpoint(end);
        spans.extend([(start, middle), (middle, end)]);
        Some(middle)
    })
}

/// Sorts the parts, joins those that creep on in one direction, and drops the creep that does not reach the threshold.
fn join_creep(mut parts: Vec<Part>, threshold: f64) -> Vec<Part> {
    let creeps = |part: &Part| part.reason == Some(RangeReason::Creep);
    parts.retain(|part| !creeps(part) || part.shift.is_significant());
    parts.sort_by_key(|part| part.span);
    parts.dedup_by(|next, part| {
        let goes_on =
            creeps(part) && creeps(next) && part.span.1 == next.span.0 && part.shift.value * next.shift.value > 0.0;
        if goes_on {
            (part.span.1, part.shift) = (next.span.1, part.shift + next.shift);
        }
        goes_on
    });
    parts.retain(|part| !creeps(part) || part.shift.value.abs() >= threshold);
    parts
}
