//! Collects the executions of one variant, and makes an observation of them that is small enough for the record.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};

use super::path::Spent;
use super::site::Site;
use crate::format::{CauseKind, Observation, ObservedFunction, ObservedStack};

const MOST_STACKS: usize = 500;
/// A function with less than this share of the time is left out of the stacks, and its time goes to its caller. The
/// share doubles until they are few enough.
const LEAST_SHARE: f64 = 0.001;

#[derive(Default)]
pub struct Observed {
    pub notes: IndexSet<String>,
    totals: Vec<f64>,
    waits: Vec<f64>,
    functions: IndexSet<ObservedFunction>,
    stacks: IndexMap<Key, Times>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    kind: CauseKind,
    frames: Vec<usize>,
    via: Option<String>,
    activity: Option<String>,
}

#[derive(Default)]
struct Times {
    /// Seconds, up to the last execution that had any.
    of_executions: Vec<f64>,
    /// By the function and its line.
    of_lines: HashMap<(usize, u32), f64>,
}

impl Observed {
    /// Adds an execution that took `total` seconds.
    pub fn add(&mut self, spent: &Spent, sites: &[Site], total: f64) {
        let execution = self.totals.len();
        self.totals.push(rounded(total - spent.displaced / 1e9));
        self.waits.push(rounded(spent.waiting / 1e9));
        for (&(kind, site, waiter), nanoseconds) in &spent.at {
            let (site, seconds) = (&sites[site as usize], nanoseconds / 1e9);
            let whole = [(ObservedFunction { name: site.binary.clone(), file: None }, 0)];
            // The waiter's own call, such as `system`, says more than where in a library the time ends up.
            let shown = waiter.map_or(site, |waiter| &sites[waiter as usize]);
            let frames = if shown.frames.is_empty() { &whole[..] } else { &shown.frames };
            let frames =
                Vec::from_iter(frames.iter().map(|(it, line)| (self.functions.insert_full(it.clone()).0, *line)));
            let (via, activity) = (shown.via.clone().or_else(|| site.via.clone()), site.activity.clone());
            let key = Key { kind, frames: frames.iter().map(|(function, _)| *function).collect(), via, activity };
            let times = self.stacks.entry(key).or_default();
            times.add(execution, seconds);
            frames.into_iter().for_each(|frame| *times.of_lines.entry(frame).or_default() += seconds);
        }
    }

    pub fn fill_in(&self, observation: &mut Observation) {
        let total: f64 = self.stacks.values().map(Times::total).sum();
        let mut shares = std::iter::successors(Some(LEAST_SHARE), |share| Some(share * 2.0)).take_while(|it| *it < 4.0);
        let few = shares.find_map(|share| Some(self.pruned(share * total)).filter(|it| it.len() <= MOST_STACKS));
        let mut used = IndexSet::new();
        let stack = |(key, times): (Key, Times)| {
            let line_of = |function: &usize| {
                let lines = times.of_lines.iter().filter(|((own, _), _)| own == function);
                lines.max_by(|a, b| a.1.total_cmp(b.1).then(a.0.cmp(b.0))).map_or(0, |((_, line), _)| *line)
            };
            let value = |at| rounded(times.of_executions.get(at).copied().unwrap_or(0.0));
            ObservedStack {
                kind: key.kind,
                lines: key.frames.iter().map(line_of).collect(),
                frames: key.frames.iter().map(|function| used.insert_full(*function).0).collect(),
                via: key.via,
                activity: key.activity,
                values: (0..self.totals.len()).map(value).collect(),
            }
        };
        observation.stacks = few.into_iter().flatten().map(stack).collect();
        observation.functions = used.iter().map(|at| self.functions[*at].clone()).collect();
        (observation.totals, observation.waits) = (self.totals.clone(), self.waits.clone());
        observation.notes.extend(self.notes.iter().cloned());
    }

    /// The stacks without the functions, vias and activities that have less than so many seconds.
    fn pruned(&self, least: f64) -> IndexMap<Key, Times> {
        let (mut of_functions, mut of_names) = (vec![0.0; self.functions.len()], HashMap::<&str, f64>::new());
        for (key, times) in &self.stacks {
            let total = times.total();
            key.frames.iter().for_each(|function| of_functions[*function] += total);
            key.via.iter().chain(&key.activity).for_each(|name| *of_names.entry(name).or_default() += total);
        }
        let mut pruned = IndexMap::<Key, Times>::new();
        for (key, times) in &self.stacks {
            let frames = key.frames.iter().copied().filter(|function| of_functions[*function] >= least).collect();
            let [via, activity] =
                [&key.via, &key.activity].map(|it| it.clone().filter(|name| of_names[&**name] >= least));
            let sum = pruned.entry(Key { kind: key.kind, frames, via, activity }).or_default();
            times.of_executions.iter().enumerate().for_each(|(execution, seconds)| sum.add(execution, *seconds));
            times.of_lines.iter().for_each(|(line, seconds)| *sum.of_lines.entry(*line).or_default() += seconds);
        }
        pruned
    }
}

impl Times {
    fn add(&mut self, execution: usize, seconds: f64) {
        self.of_executions.resize(self.of_executions.len().max(execution + 1), 0.0);
        self.of_executions[execution] += seconds;
    }

    fn total(&self) -> f64 {
        self.of_executions.iter().sum()
    }
}

/// To microseconds, which keeps the record short.
fn rounded(seconds: f64) -> f64 {
    (seconds * 1e6).round() / 1e6
}
