//! Probes as the scenario asks for them. Finding them in a binary waits until `setup` has run.

pub mod object;
pub mod region;

use std::collections::{HashMap, HashSet};

use object::{MapMetric, Object};
use region::Region;

use super::cases::Case;
use super::counter::Event;
use super::metrics::cost;
use super::scope::Scope;
use crate::format::{Map, Metric};
use crate::problem::Problem;
use crate::scenario::{self, Action, Named, Observe, Origin};

/// The most events that the probes of one case and variant can count between them, as in `counters.h`.
pub const MOST_COUNTERS: usize = 4;
/// The most probes that one execution can have on one process, and the most `latency` probes among them.
pub const MOST_PROBES: usize = 1024;
pub const MOST_LATENCY_PROBES: usize = 64;

#[derive(Clone, Debug)]
pub struct Probe {
    pub name: String,
    pub kind: ProbeKind,
    /// As it was written.
    pub place: String,
    pub action: Action,
    /// What `latency` counts during each call.
    pub counters: Vec<Event>,
    pub region: Option<Region>,
    /// The user's own programs, which run in place of an action.
    pub object: Option<Object>,
    /// The service that it observes, if not the workload.
    pub target: Option<String>,
    pub required: bool,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeKind {
    Uprobe,
    Uretprobe,
    Region,
    Usdt,
    Tracepoint,
    Kprobe,
    Kretprobe,
    Object,
}

impl Probe {
    pub fn all(probes: &Named<scenario::Probe>, scope: &Scope<'_>) -> Result<Vec<Self>, Problem> {
        probes.iter().map(|(name, probe)| Self::new(name, probe, scope)).collect()
    }

    fn new(name: &scenario::Name, probe: &scenario::Probe, scope: &Scope<'_>) -> Result<Self, Problem> {
        use ProbeKind::{Kprobe, Kretprobe, Tracepoint, Uprobe, Uretprobe};
        let fields = [
            (Uprobe, probe.uprobe.as_ref()),
            (Uretprobe, probe.uretprobe.as_ref()),
            (ProbeKind::Region, probe.region.as_ref().map(|region| &region.binary)),
            (ProbeKind::Usdt, probe.usdt.as_ref()),
            (Tracepoint, probe.tracepoint.as_ref()),
            (Kprobe, probe.kprobe.as_ref()),
            (Kretprobe, probe.kretprobe.as_ref()),
            (ProbeKind::Object, probe.object.as_ref()),
        ];
        let given = Vec::from_iter(fields.into_iter().filter_map(|(kind, field)| Some((kind, field?))));
        let [(kind, field)] = given[..] else {
            let problem = name.origin.problem(format!("the probe `{}` needs exactly one place", name.text));
            let kinds = fields.map(|(kind, _)| format!("`{}`", kind.name()));
            return Err(problem.help(format!("give it one of {}", kinds.join(", "))));
        };
        let mut planned = Self::at(&name.text, kind, &scope.get(field)?, &field.origin)?;
        if let Some(keys) = &probe.region {
            let region = Region::new(planned.place, &keys.from, &keys.to, scope)?;
            (planned.place, planned.region) = (region.place(), Some(region));
        }
        planned.object = Object::of(name, probe, scope)?;
        let usual = if planned.object.is_some() { Action::Empty } else { Action::Count };
        let action = scope.optional(&probe.action)?.unwrap_or(usual);
        if action == Action::Latency && !matches!(kind, Uprobe | ProbeKind::Region) {
            let help = if kind == Uretprobe { "write `uprobe` in place of `uretprobe`" } else { "use `count`" };
            return Err(field
                .origin
                .problem("`latency` times a region, or a program's function from its entry")
                .help(help));
        }
        planned.action = action;
        planned.target = scope.target(&probe.target)?;
        planned.required = scope.optional(&probe.required)?.unwrap_or(false);
        for field in &probe.counters {
            if action != Action::Latency {
                return Err(field.origin.problem("only `latency` has `counters`").help("add `action: latency`"));
            }
            let event = Event::new(&scope.get(field)?, &field.origin)?;
            let metric = planned.metric(&event.name);
            if planned.metrics().any(|(name, _)| name == metric) {
                return Err(field.origin.problem(format!("the probe already has a metric `{metric}`")));
            }
            planned.counters.push(event);
        }
        Ok(planned)
    }

    /// A probe that counts at a place.
    pub fn at(name: &str, kind: ProbeKind, place: &str, origin: &Origin) -> Result<Self, Problem> {
        use ProbeKind::{Kprobe, Kretprobe, Tracepoint, Uprobe, Uretprobe};
        let is_word =
            |text: &str| !text.is_empty() && text.chars().all(|it| it.is_alphanumeric() || "_-.".contains(it));
        let (first, second) = place.split_once(':').unwrap_or_default();
        let (is_place, form) = match kind {
            Uprobe | Uretprobe => (
                !first.is_empty() && !second.is_empty(),
                "`BINARY:FUNCTION`, as in `libc.so.6:usleep` or `./app:parse`",
            ),
            ProbeKind::Region => (!place.is_empty() && !place.contains(':'), "a program or library, as in `./app`"),
            ProbeKind::Usdt => (
                !first.is_empty()
                    && second.split_once(':').is_some_and(|(provider, name)| is_word(provider) && is_word(name)),
                "`BINARY:PROVIDER:NAME`, as in `./app:http:request`",
            ),
            Tracepoint => (is_word(first) && is_word(second), "`SYSTEM:NAME`, as in `sched:sched_switch`"),
            Kprobe | Kretprobe => (is_word(place), "a function of the kernel, as in `vfs_read`"),
            ProbeKind::Object => (!place.is_empty(), "the path of a file, as in `my.bpf.o`"),
        };
        if !is_place {
            return Err(origin.problem(format!("`{place}` is not a place")).help(format!("write {form}")));
        }
        let (name, place, origin) = (name.to_owned(), place.to_owned(), origin.clone());
        Ok(Self {
            name,
            kind,
            place,
            action: Action::Count,
            counters: Vec::new(),
            region: None,
            object: None,
            target: None,
            required: false,
            origin,
        })
    }

    /// Fails if a variant's `own` probes and the top-level ones are more than their executions can have.
    pub fn check_limits(own: &[Self], observers: &[Self], observe: Observe) -> Result<(), Problem> {
        let mut counts: HashMap<_, (usize, usize)> = HashMap::new();
        let all = own
            .iter()
            .map(|probe| (probe, true))
            .chain(observers.iter().map(|probe| (probe, observe == Observe::Together)));
        for (probe, is_timed) in all.filter(|(probe, _)| probe.object.is_none()) {
            let (probes, latency_probes) = counts.entry((&probe.target, is_timed)).or_default();
            *probes += 1;
            *latency_probes += usize::from(probe.action == Action::Latency);
            let limit = match (*probes > MOST_PROBES, *latency_probes > MOST_LATENCY_PROBES) {
                (true, _) => format!("{MOST_PROBES} probes"),
                (_, true) => format!("{MOST_LATENCY_PROBES} `latency` probes"),
                _ => continue,
            };
            let problem = probe.origin.problem(format!("one execution can have at most {limit}"));
            return Err(
                problem.help("take several functions as one with a glob, or divide the probes between scenarios")
            );
        }
        Self::check_counters(own.iter().chain(observers))
    }

    /// Fails if probes that may share an execution count too many events.
    fn check_counters<'p>(probes: impl Iterator<Item = &'p Self>) -> Result<(), Problem> {
        let mut seen = HashSet::new();
        let mut distinct = probes.flat_map(|probe| &probe.counters).filter(|event| seen.insert(&event.name));
        distinct.nth(MOST_COUNTERS).map_or(Ok(()), |event| {
            Err(event.origin.problem(format!("probes can count at most {MOST_COUNTERS} events between them")))
        })
    }

    /// A binary and the place in it, or a tracepoint's system and name.
    pub fn parts(&self) -> (&str, &str) {
        self.place.split_once(':').unwrap_or(("", &self.place))
    }

    pub fn on_return(&self) -> bool {
        matches!(self.kind, ProbeKind::Uretprobe | ProbeKind::Kretprobe)
    }

    pub fn is_in_kernel(&self) -> bool {
        matches!(self.kind, ProbeKind::Tracepoint | ProbeKind::Kprobe | ProbeKind::Kretprobe)
    }

    /// The name of one of its metrics.
    pub fn metric(&self, figure: &str) -> String {
        format!("{}.{figure}", self.name)
    }

    /// The metrics that it adds.
    pub fn metrics(&self) -> impl Iterator<Item = (String, Metric)> {
        let counted = self.counters.iter().map(|event| (self.metric(&event.name), event.metric()));
        let maps = self.object.iter().flat_map(|object| &object.maps).flat_map(MapMetric::metrics);
        metrics(&self.name, self.action).chain(counted).chain(maps)
    }
}

impl ProbeKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Uprobe => "uprobe",
            Self::Uretprobe => "uretprobe",
            Self::Region => "region",
            Self::Usdt => "usdt",
            Self::Tracepoint => "tracepoint",
            Self::Kprobe => "kprobe",
            Self::Kretprobe => "kretprobe",
            Self::Object => "object",
        }
    }
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Latency => "latency",
            Self::Empty => "empty",
            Self::Printk => "printk",
        }
    }
}

/// The metrics that the scenario's probes have with any action. An action is not known until a variant is bound.
pub fn possible_metrics(scenario: &scenario::Scenario, cases: &[Case<'_>], scope: &Scope<'_>) -> Map<Metric> {
    let variants = cases.iter().flat_map(|case| &case.variants).filter_map(|variant| variant.variant);
    let probes = scenario.probes.iter().chain(variants.flat_map(|variant| &variant.probes));
    let clocks =
        ["task-clock", "cpu-clock"].map(|clock| ["", ":u", ":k"].map(|mode| format!("{clock}{mode}"))).concat();
    let of_probe = |(name, probe): (&scenario::Name, _)| {
        let clocks = clocks.iter().map(|clock| (format!("{}.{clock}", name.text), cost("s")));
        let maps = Object::possible_metrics(name, probe, scope);
        Vec::from_iter(metrics(&name.text, Action::Latency).chain(clocks).chain(maps))
    };
    probes.flat_map(of_probe).collect()
}

fn metrics(probe: &str, action: Action) -> impl Iterator<Item = (String, Metric)> {
    let figures: &[&str] = match action {
        Action::Count => &["calls"],
        Action::Latency => &["calls", "time", "p50", "p90", "p99", "max", "dropped"],
        Action::Empty | Action::Printk => &[],
    };
    let unit = |figure| if matches!(figure, "calls" | "dropped") { "count" } else { "s" };
    figures.iter().map(move |figure| (format!("{probe}.{figure}"), cost(unit(*figure))))
}
