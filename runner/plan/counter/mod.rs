//! Counters as perf spells them.

mod derived;
pub mod generic;
mod spelling;

pub use derived::Derived;

use super::metrics::cost;
use super::scope::Scope;
use crate::format::{Map, Metric, SIMULATED_INSTRUCTIONS};
use crate::problem::Problem;
use crate::scenario::{Counter, Origin, Short, Text};

/// Events that are scheduled as one. A lone counter is a group of one.
#[derive(Clone, Debug)]
pub struct CounterGroup {
    pub events: Vec<Event>,
    pub required: bool,
}

#[derive(Clone, Debug)]
pub struct Event {
    /// The name as written, or what `name=` says. It is also the metric's.
    pub name: String,
    pub kind: EventKind,
    pub code: Code,
    pub mode: Mode,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Hardware,
    Software,
    /// Nanoseconds on a CPU, which the kernel counts in both modes whatever it is asked.
    Clock,
    /// An event that happens only in kernel mode, so that counting user mode gives a false 0.
    Scheduler,
    /// A tracepoint fires in kernel mode, so counting user mode gives a false 0.
    Tracepoint,
    /// Counted by Valgrind, and not by the kernel.
    Simulated,
}

/// Which event is meant, as far as that can be said without a host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Code {
    /// The `type` and `config` of `perf_event_attr`, which are the same on every host.
    Fixed(u32, u64),
    /// `pmu/term,term=value/`.
    Terms {
        pmu: String,
        terms: Vec<Term>,
    },
    /// A bare name, which some PMU of the host may define.
    Alias(String),
    Tracepoint {
        system: String,
        name: String,
    },
}

/// A field of a PMU's encoding. One with no value is a flag, or the name of one of the PMU's events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term {
    pub name: String,
    pub value: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Both modes where that is allowed, else user mode.
    Widest,
    Both,
    User,
    Kernel,
}

/// Only the workload's own counters `may_simulate`.
pub fn groups(counters: &[Counter], may_simulate: bool, scope: &Scope<'_>) -> Result<Vec<CounterGroup>, Problem> {
    let mut groups = Vec::new();
    for counter in counters {
        let (names, required): (&[Text], _) = match counter {
            Short::Scalar(name) => (std::slice::from_ref(name), None),
            Short::Long(long, origin) => match (&long.event, &long.group) {
                (Some(name), None) => (std::slice::from_ref(name), scope.optional(&long.required)?),
                (None, Some(names)) if !names.is_empty() => (names, scope.optional(&long.required)?),
                _ => {
                    let problem = origin.problem("a counter needs either `event` or `group`");
                    return Err(problem.help("write `{event: cycles}` or `{group: [cycles, instructions]}`"));
                }
            },
        };
        let event = |name: &Text| {
            let text = scope.get(name)?;
            if text == SIMULATED_INSTRUCTIONS && may_simulate && names.len() == 1 {
                let (kind, code, origin) = (EventKind::Simulated, Code::Alias(text.clone()), name.origin.clone());
                return Ok(Event { name: text, kind, code, mode: Mode::User, origin });
            }
            Event::new(&text, &name.origin)
        };
        let events = names.iter().map(event).collect::<Result<_, _>>()?;
        groups.push(CounterGroup { events, required: required.unwrap_or(false) });
    }
    let mut seen = std::collections::HashSet::new();
    match groups.iter().flat_map(|group| &group.events).find(|event| !seen.insert(&event.name)) {
        Some(event) => Err(event.origin.problem(format!("`{}` is counted twice", event.name)).help("remove one")),
        None => Ok(groups),
    }
}

/// The name of a metric of a service's counters.
pub fn service_metric(service: &str, counter: &str) -> String {
    format!("{service}.{counter}")
}

/// The metrics of the workload's counters and of the services', on a host that can count them all.
pub fn counter_metrics(counters: &[CounterGroup], of_services: &Map<Vec<CounterGroup>>) -> Map<Metric> {
    let of = |groups: &[CounterGroup]| -> Map<Metric> {
        let events = groups.iter().flat_map(|group| &group.events);
        let derived = Derived::all(events.clone()).into_iter().map(|figure| (figure.name.clone(), figure.metric()));
        events.map(|event| (event.name.clone(), event.metric())).chain(derived).collect()
    };
    let mut metrics = of(counters);
    for (service, groups) in of_services {
        metrics.extend(of(groups).into_iter().map(|(name, metric)| (service_metric(service, &name), metric)));
    }
    metrics
}

impl CounterGroup {
    pub fn is_simulated(&self) -> bool {
        self.events.iter().any(|event| event.kind == EventKind::Simulated)
    }
}

impl Event {
    pub fn new(name: &str, origin: &Origin) -> Result<Self, Problem> {
        let event = spelling::parse(name).map_err(|problem| problem.at(origin.location()))?;
        Ok(Self { origin: origin.clone(), ..event })
    }

    /// A PMU may give its event another unit, which only the host knows.
    pub fn metric(&self) -> Metric {
        cost(if self.kind == EventKind::Clock { "s" } else { "count" })
    }

    /// The name of a counter's metric where only user mode may be counted.
    pub fn user_mode_of(name: &str) -> String {
        name.to_owned() + if name.ends_with('/') { "u" } else { ":u" }
    }
}

impl Term {
    /// Reads `name` or `name=value`, with the value in decimal or hex.
    pub fn parse(text: &str) -> Option<Self> {
        let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.trim())));
        let number = |text: &str| match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None => text.parse().ok(),
        };
        let value = match value {
            Some(text) => Some(number(text)?),
            None => None,
        };
        spelling::is_word(name.trim()).then(|| Self { name: name.trim().to_owned(), value })
    }
}
