//! Finds the functions that hold a change. Each cause takes its stacks with it, so causes do not overlap.

use indexmap::IndexMap;

use super::stacks::{Stack, Stacks};
use crate::analysis::{ALPHA, math, mean};
use crate::format::{Cause, CauseKind, Evidence, figure};

const MOST_CAUSES: usize = 8;
/// A callee with this share of a function's change holds it.
const HOLDS: f64 = 0.8;
/// A part with less than this share of a change is a side effect of it.
const MINOR: f64 = 0.2;
/// Callees whose growth differs by less than this factor have grown alike, so it is their caller that does more.
const ALIKE: f64 = 2.0;
/// Opposite changes that differ by less than this share of the larger may be work that has moved.
const MOVED: f64 = 0.3;
/// A count is evidence if it has changed by this factor.
const COUNT_CHANGED: f64 = 1.1;

pub struct Found {
    pub causes: Vec<Cause>,
    pub notes: Vec<String>,
}

/// Some stacks that have one function.
#[derive(Clone)]
struct Part<'s> {
    function: usize,
    stacks: Vec<&'s Stack<'s>>,
    change: Change,
}

/// The variant's time in some stacks less the baseline's.
#[derive(Clone, Copy)]
struct Change {
    mean: f64,
    /// The standard error of `mean`.
    error: f64,
    /// How many standard errors the logarithm of the ratio is from 0. Noise grows with a time, so this is the surer test.
    score: f64,
    /// The smaller side's time.
    base: f64,
}

struct Search<'s> {
    stacks: &'s Stacks<'s>,
    least: f64,
    /// How many standard errors a 95% interval reaches, and how many a change must be from 0 to be one of all those tested.
    reach: f64,
    critical: f64,
}

/// A cause has at least `least` seconds.
pub fn causes(stacks: &Stacks, least: f64) -> Found {
    let (mut search, freedom) = (Search { stacks, least, reach: 0.0, critical: 0.0 }, stacks.pairs() as f64 - 1.0);
    if freedom < 1.0 {
        return Found { causes: Vec::new(), notes: Vec::new() };
    }
    let kinds =
        [CauseKind::Cpu, CauseKind::Wait].map(|kind| Vec::from_iter(stacks.all.iter().filter(|it| it.kind == kind)));
    let is_tested = |part: &Part| part.change.base + part.change.mean.abs() >= least;
    let tested = kinds.iter().flat_map(|stacks| search.parts(stacks, None)).filter(is_tested).count();
    search.reach = math::t_critical(freedom, ALPHA);
    search.critical = math::t_critical(freedom, ALPHA / tested.max(1) as f64);

    let (mut parts, mut notes) = (Vec::new(), Vec::new());
    for stacks in kinds {
        let mut found = search.joined(search.all(stacks), |_, _| true);
        notes.extend(std::iter::from_fn(|| search.take_moved(&mut found)));
        parts.append(&mut found);
    }
    // A call such as `fsync` both computes and waits.
    let mut parts = search.joined(parts, |a, b| via(a).is_some() && via(a) == via(b));
    parts.sort_by(|a, b| b.change.mean.abs().total_cmp(&a.change.mean.abs()));
    Found { causes: parts.iter().take(MOST_CAUSES).map(|part| search.cause(part)).collect(), notes }
}

impl<'s> Search<'s> {
    fn all(&self, mut left: Vec<&'s Stack<'s>>) -> Vec<Part<'s>> {
        let mut found = Vec::new();
        while let Some(outer) = self.surest(self.parts(&left, None)).filter(|_| found.len() < 4 * MOST_CAUSES) {
            let part = self.deepest(outer);
            left = without(&left, &part.stacks);
            found.push(part);
        }
        found
    }

    /// Walks down from a function for as long as one of its callees is the better answer.
    fn deepest(&self, outer: Part<'s>) -> Part<'s> {
        let share = |change: Change| change.mean / outer.change.mean;
        let inner = self.parts(&outer.stacks, Some(outer.function)).into_iter().filter(|it| share(it.change) > 0.0);
        let Some(inner) = self.surest(inner.collect()) else { return outer };
        let rest = self.change(&without(&outer.stacks, &inner.stacks));
        let own = outer.stacks.iter().copied().filter(|it| it.depth_of(outer.function) == Some(it.frames.len() - 1));
        let own = self.change(&Vec::from_iter(own));

        let is_real = |change: Change| share(change) >= MINOR && self.differs(change);
        let growth = |change: Change| change.mean.abs() / change.base;
        let have_grown_alike = (1.0 / ALIKE..ALIKE).contains(&(growth(inner.change) / growth(rest)));
        let is_whole = is_real(own) || is_real(rest) && have_grown_alike || share(inner.change) < MINOR;
        if share(inner.change) < HOLDS && is_whole { outer } else { self.deepest(inner) }
    }

    /// The significant part whose change is certainly the largest. A caller's other work only adds noise.
    fn surest(&self, parts: Vec<Part<'s>>) -> Option<Part<'s>> {
        let certain = |part: &Part| part.change.mean.abs() - self.reach * part.change.error;
        let significant = parts.into_iter().filter(|part| self.is_significant(part.change));
        // Of equals, the outermost comes first.
        significant.rev().max_by(|a, b| certain(a).total_cmp(&certain(b)))
    }

    /// A part for each function of these stacks, or for each that is below `caller`.
    fn parts(&self, stacks: &[&'s Stack<'s>], caller: Option<usize>) -> Vec<Part<'s>> {
        let mut by_function = IndexMap::<usize, Vec<&Stack>>::new();
        for stack in stacks {
            let first = caller.and_then(|caller| stack.depth_of(caller)).map_or(0, |depth| depth + 1);
            stack.frames[first..]
                .iter()
                .for_each(|(function, _)| by_function.entry(*function).or_default().push(stack));
        }
        by_function
            .into_iter()
            .map(|(function, stacks)| Part { function, change: self.change(&stacks), stacks })
            .collect()
    }

    /// Joins the parts of one function that `belong` together. What only moved between its callers cancels out.
    fn joined(&self, parts: Vec<Part<'s>>, belong: impl Fn(&Part, &Part) -> bool) -> Vec<Part<'s>> {
        let mut joined = Vec::<Part>::new();
        for part in parts {
            match joined.iter_mut().find(|it| it.function == part.function && belong(it, &part)) {
                Some(known) => {
                    known.stacks.extend(part.stacks);
                    known.change = self.change(&known.stacks);
                }
                None => joined.push(part),
            }
        }
        joined.retain(|part| part.change.mean.abs() >= self.least && self.differs(part.change));
        joined
    }

    /// Takes out two parts that cancel each other, and says so.
    fn take_moved(&self, parts: &mut Vec<Part<'s>>) -> Option<String> {
        let with_sign = |sign: f64| parts.iter().enumerate().filter(move |(_, part)| part.change.mean * sign > 0.0);
        let pairs = with_sign(-1.0).flat_map(|from| with_sign(1.0).map(move |to| (from, to)));
        let moves = pairs.filter_map(|((before, from), (after, to))| {
            let net = self.change(&[&from.stacks[..], &to.stacks].concat());
            let left = net.mean.abs() / to.change.mean.max(-from.change.mean);
            // The same call of a library says more than two functions' own code does.
            let most = if via(to).is_some() || !self.differs(net) { MOVED } else { MOVED / 2.0 };
            (via(from) == via(to) && left < most).then_some((left, before, after))
        });
        let (_, from, to) = moves.min_by(|a, b| a.0.total_cmp(&b.0))?;
        let [giver, taker] = [from, to].map(|at| self.stacks.name(parts[at].function));
        let time = figure::quantity(parts[to].change.mean, "s");
        parts.remove(from.max(to));
        parts.remove(from.min(to));
        Some(format!("`{taker}` gained the {time} that `{giver}` lost, so that work may only have moved"))
    }

    fn cause(&self, part: &Part<'s>) -> Cause {
        let Change { mean, error, .. } = part.change;
        let (via, [old, new]) = (via(part), self.stacks.functions[part.function]);
        // The line must be of the file that is named.
        let own = part.stacks.iter().filter(|stack| stack.side == usize::from(new.is_some()));
        let weight = |stack: &Stack| if stack.via == via { stack.mean + mean.abs() } else { stack.mean };
        let lines = own.filter_map(|stack| Some((stack.frames[stack.depth_of(part.function)?].1, weight(stack))));
        Cause {
            kind: largest(shares(part, |stack| Some(stack.kind))).unwrap_or_default(),
            function: self.stacks.name(part.function).to_owned(),
            file: new.or(old).and_then(|function| function.file.clone()),
            line: largest(lines).filter(|line| *line > 0),
            via: via.map(str::to_owned),
            delta: mean,
            low: mean - self.reach * error,
            high: mean + self.reach * error,
            evidence: self.evidence(part),
        }
    }

    fn evidence(&self, part: &Part<'s>) -> Vec<Evidence> {
        let mut activities = shares(part, |stack| stack.activity);
        activities.sort_by(|_, a, _, b| b.total_cmp(a));
        let counted = |(what, _): (&str, f64)| {
            let [before, after] = self.stacks.counts.map(|counts| counts.get(what).copied());
            // A system call that was never made has no count, in an observation that counts them.
            let counts_calls = |side: usize| self.stacks.counts[side].keys().any(|it| it.ends_with(" calls"));
            let or_none =
                |count: Option<f64>, side| count.or((what.ends_with(" calls") && counts_calls(side)).then_some(0.0));
            let (before, after) = (or_none(before, 0)?, or_none(after, 1)?);
            let (smaller, larger) = if part.change.mean > 0.0 { (before, after) } else { (after, before) };
            (larger > smaller * COUNT_CHANGED).then(|| Evidence { what: what.to_owned(), before, after })
        };
        activities.into_iter().filter(|(_, share)| *share >= MINOR).filter_map(counted).collect()
    }

    fn is_significant(&self, change: Change) -> bool {
        change.mean.abs() >= self.least && change.score > self.critical
    }

    /// At the level of a single test.
    fn differs(&self, change: Change) -> bool {
        change.score > self.reach
    }

    fn change(&self, stacks: &[&Stack]) -> Change {
        let mut sums = [(); 2].map(|()| vec![0.0; self.stacks.pairs()]);
        for stack in stacks {
            sums[stack.side].iter_mut().zip(&stack.values).for_each(|(sum, value)| *sum += value);
        }
        // The offset keeps a time that is sometimes 0 from being all the noise.
        let logarithms =
            sums.each_ref().map(|it| Vec::from_iter(it.iter().map(|time| (time.max(0.0) + self.least).ln())));
        let [(mean, error), (ratio, of_ratio)] = [&sums, &logarithms].map(|[old, new]| {
            let mean = math::mean(new).zip(math::mean(old)).map_or(0.0, |(new, old)| new - old);
            (mean, mean::standard_error(old, new, true).0)
        });
        let base = sums.iter().filter_map(|times| math::mean(times)).fold(f64::INFINITY, f64::min);
        Change { mean, error, score: ratio * mean.signum() / of_ratio, base }
    }
}

/// Where most of a part's change ends up, if half of it is in libraries and the kernel.
fn via<'s>(part: &Part<'s>) -> Option<&'s str> {
    let shares = shares(part, |stack| stack.via);
    let is_elsewhere = shares.values().sum::<f64>() >= 0.5;
    largest(shares.into_iter().filter(|(_, share)| is_elsewhere && *share >= MINOR))
}

/// The share of a part's change that the stacks with each key have.
fn shares<'s, K: std::hash::Hash + Eq>(part: &Part<'s>, key: impl Fn(&Stack<'s>) -> Option<K>) -> IndexMap<K, f64> {
    let mut shares = IndexMap::new();
    for (key, stack) in part.stacks.iter().filter_map(|stack| Some((key(stack)?, stack))) {
        *shares.entry(key).or_default() += stack.signed_mean() / part.change.mean;
    }
    shares
}

fn largest<K>(values: impl IntoIterator<Item = (K, f64)>) -> Option<K> {
    values.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(key, _)| key)
}

fn without<'s>(all: &[&'s Stack<'s>], some: &[&Stack]) -> Vec<&'s Stack<'s>> {
    all.iter().copied().filter(|stack| !some.iter().any(|other| std::ptr::eq(*stack, *other))).collect()
}
