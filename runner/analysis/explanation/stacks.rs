//! The observations of a baseline and a variant as one list of stacks, with one number for each function.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use crate::analysis::math;
use crate::format::{CauseKind, Map, Observation, ObservedFunction};

/// The runner writes fewer of each, so these only bound the work on a record from elsewhere.
const MOST_STACKS: usize = 1000;
const MOST_FRAMES: usize = 200;
const MOST_PAIRS: usize = 200;
/// A pair whose difference is this many standard deviations from the median's was disturbed.
const OUTLIER: f64 = 3.0;
const FEWEST_WITH_OUTLIERS: usize = 6;

/// Each array has the baseline's first.
pub struct Stacks<'a> {
    pub all: Vec<Stack<'a>>,
    /// As each side knows a function, if it has it.
    pub functions: Vec<[Option<&'a ObservedFunction>; 2]>,
    pub totals: [Vec<f64>; 2],
    pub waits: [Vec<f64>; 2],
    pub counts: [&'a Map<f64>; 2],
}

pub struct Stack<'a> {
    /// 0 for the baseline, and 1 for the variant.
    pub side: usize,
    pub kind: CauseKind,
    /// Positions in `functions`, outermost first, each with its line. None comes twice.
    pub frames: Vec<(usize, u32)>,
    pub via: Option<&'a str>,
    pub activity: Option<&'a str>,
    /// One for each pair of executions.
    pub values: Vec<f64>,
    pub mean: f64,
}

impl<'a> Stacks<'a> {
    /// Each side's times are multiplied by its factor.
    pub fn new(observations: [&'a Observation; 2], factors: [f64; 2]) -> Self {
        let scaled = |side: usize, values: &[f64], pair: usize| {
            let Observation { results, totals, .. } = observations[side];
            let factor =
                results.get(pair).zip(totals.get(pair)).map_or(factors[side], |(result, total)| result / total);
            math::finite(values.get(pair)? * factor)
        };
        // A stack that lacked a value would seem to have lost its time.
        let total = |side: usize, pair| {
            let mut stacks = observations[side].stacks.iter().take(MOST_STACKS);
            let is_whole = stacks.all(|stack| scaled(side, &stack.values, pair).is_some());
            scaled(side, &observations[side].totals, pair).filter(|_| is_whole)
        };
        let pairs =
            undisturbed((0..MOST_PAIRS).filter_map(|pair| Some((pair, total(1, pair)? - total(0, pair)?))).collect());
        let kept = |side, values: &[f64]| Vec::from_iter(pairs.iter().filter_map(|pair| scaled(side, values, *pair)));
        let namesakes: HashSet<&str> = observations.into_iter().flat_map(namesakes).collect();
        let (mut functions, mut all) = (IndexMap::<_, [Option<&ObservedFunction>; 2]>::new(), Vec::new());
        for (side, observation) in observations.into_iter().enumerate() {
            for stack in observation.stacks.iter().take(MOST_STACKS) {
                let mut frames = Vec::<(usize, u32)>::new();
                for (depth, position) in stack.frames.iter().enumerate().take(MOST_FRAMES) {
                    let Some(function) = observation.functions.get(*position) else { continue };
                    let entry = functions
                        .entry((&*function.name, base_name(function).filter(|_| namesakes.contains(&*function.name))));
                    let id = entry.index();
                    let known = &mut entry.or_default()[side];
                    *known = known.filter(|known| known.file.is_some()).or(Some(function));
                    frames.truncate(frames.iter().position(|(own, _)| *own == id).unwrap_or(usize::MAX));
                    frames.push((id, stack.lines.get(depth).copied().unwrap_or(0)));
                }
                let (via, activity, values) =
                    (stack.via.as_deref(), stack.activity.as_deref(), kept(side, &stack.values));
                if let Some(mean) = math::mean(&values) {
                    all.push(Stack { side, kind: stack.kind, frames, via, activity, values, mean });
                }
            }
        }
        Self {
            all,
            functions: functions.into_values().collect(),
            totals: [0, 1].map(|side| kept(side, &observations[side].totals)),
            waits: [0, 1].map(|side| kept(side, &observations[side].waits)),
            counts: observations.map(|observation| &observation.counts),
        }
    }

    pub fn pairs(&self) -> usize {
        self.totals[0].len()
    }

    /// The time on a CPU in the timed rounds, which took so long, as a multiple of that in the observed ones.
    pub fn speed(&self, timed: [f64; 2]) -> f64 {
        let [totals, waits] =
            [&self.totals, &self.waits].map(|it| it.iter().filter_map(|it| math::mean(it)).sum::<f64>());
        let speed = math::finite((timed[0] + timed[1] - waits) / (totals - waits));
        // The noise of long waits would swamp it.
        speed.filter(|speed| *speed > 0.0 && waits < totals / 2.0).unwrap_or(1.0)
    }

    /// The variant's name for it, if it has it.
    pub fn name(&self, function: usize) -> &'a str {
        let [old, new] = self.functions[function];
        new.or(old).map_or("", |function| &function.name)
    }
}

impl Stack<'_> {
    pub fn depth_of(&self, function: usize) -> Option<usize> {
        self.frames.iter().position(|(own, _)| *own == function)
    }

    /// What it adds to the variant's time less the baseline's.
    pub fn signed_mean(&self) -> f64 {
        if self.side == 0 { -self.mean } else { self.mean }
    }
}

/// The pairs of executions to go by, given the difference of each one's totals. The same ones serve every function, so that causes add up.
fn undisturbed((pairs, differences): (Vec<usize>, Vec<f64>)) -> Vec<usize> {
    let middle = math::median(&differences).unwrap_or(0.0);
    let distances = Vec::from_iter(differences.iter().map(|difference| (difference - middle).abs()));
    let limit = math::median(&distances)
        .filter(|_| distances.len() >= FEWEST_WITH_OUTLIERS)
        .map(|it| it * math::MADS_PER_DEVIATION * OUTLIER);
    pairs
        .into_iter()
        .zip(distances)
        .filter(|(_, it)| limit.is_none_or(|limit| *it <= limit))
        .map(|(pair, _)| pair)
        .collect()
}

/// The names that functions of different source files have.
fn namesakes(observation: &Observation) -> Vec<&str> {
    let mut files = HashMap::new();
    let with_files = observation.functions.iter().filter_map(|function| Some((&*function.name, base_name(function)?)));
    with_files.filter(|(name, file)| files.entry(*name).or_insert(*file) != file).map(|(name, _)| name).collect()
}

fn base_name(function: &ObservedFunction) -> Option<&str> {
    function.file.as_deref()?.rsplit('/').next()
}
