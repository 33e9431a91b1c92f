//! Counts events over a workload's threads and children, from exec to exit.

mod catalog;
mod counting;
mod encoding;
mod group;
mod inventory;
mod open;
mod pmu;
mod running;
mod service;
#[cfg(test)]
mod tests;
mod tracefs;
mod workload;

use perf_event::Counter;

use group::Member;
pub use inventory::{Listed, Section, inventory};
pub use open::{builder, check, field_offset, how_to_allow, is_unscaled, online_cpus};
use service::ServiceCounters;
pub use tracefs::Tracefs;
pub use workload::RING_SIZE;
use workload::WorkloadCounters;

use crate::format::{Map, Metric, Warning, WarningKind};
use crate::instrument::{Binding, Bound, Collector, Instrument, Instruments, Pass, Vetting};
use crate::plan::{CounterGroup, Derived, Event, EventKind, Job, Plan, cost, service_metric};
use crate::problem::Problem;

/// The counters of the workload or of one service: those that this host and user can have, and those that they cannot.
#[derive(Default)]
struct Counters {
    /// The service that they count, if not the workload.
    service: Option<String>,
    groups: Vec<Vec<Member>>,
    derived: Vec<Derived>,
    missing: Vec<(Event, Problem)>,
    /// The metrics of the events that this user may count only in user mode.
    narrowed: Vec<String>,
    /// The first software counter on a host takes 15 ms to open, and the last of a tracepoint 60 ms to close. While
    /// another is open, each takes microseconds.
    held: Vec<Counter>,
}

pub fn instruments<'p>(plan: &'p Plan<'p>, vetting: &mut Vetting) -> Instruments<'p> {
    let of_services = plan.service_counters.iter().map(|(name, groups)| (Some(name.clone()), groups));
    let vetted = |(service, groups): (Option<String>, &Vec<CounterGroup>)| {
        let counters = Counters { service, ..Counters::new(groups, vetting) };
        counters.host_warnings().into_iter().for_each(|warning| vetting.go_without(warning));
        for planned in &plan.checks {
            if let Some(metric) = planned.check.metric.as_ref().filter(|name| plan.metrics.is_measured(name)) {
                vetting.need(counters.vet_check(metric).map_err(|problem| problem.at(planned.origin.location())));
            }
        }
        Box::new(counters) as _
    };
    [(None, &plan.counters)].into_iter().chain(of_services).map(vetted).collect()
}

impl Counters {
    /// Tries each event and each group. One that is required and cannot be counted refuses the run.
    fn new(groups: &[CounterGroup], vetting: &mut Vetting) -> Self {
        let mut counters = Self::default();
        let grouped = || groups.iter().filter(|group| group.events.len() > 1).flat_map(|group| &group.events);
        let becomes = |event: &Event, name: &str| {
            event.name == name
                || Event::user_mode_of(&event.name) == name && check(event).is_ok_and(|(mode, _)| mode != event.mode)
        };
        let is_grouped = |name: &str| grouped().any(|event| becomes(event, name));
        let mut covered = Vec::new();
        for group in groups.iter().filter(|group| !group.is_simulated()) {
            let mut members = Vec::new();
            for event in &group.events {
                match counters.admit(event) {
                    // Narrowing can give two events one name. A group keeps its member, and the other goes.
                    Ok(member) if covered.contains(&member.event.name) => {}
                    Ok(member) if group.events.len() == 1 && is_grouped(&member.event.name) => {}
                    Ok(member) => {
                        covered.push(member.event.name.clone());
                        members.push(member);
                    }
                    Err(why) => {
                        vetting.lacks_privileges |= group.required && open::is_forbidden(event);
                        vetting.need(counters.go_without(event, why, group.required));
                    }
                }
            }
            vetting.need(counters.add(members, group.required));
        }
        let missing = counters.missing.iter().map(|(event, _)| event);
        // Of two spellings of one event, a figure takes the one that shares a group with others.
        let (grouped, lone): (Vec<_>, Vec<_>) = counters.groups.iter().partition(|group| group.len() > 1);
        counters.derived =
            Derived::all(grouped.into_iter().chain(lone).flatten().map(|member| &member.event).chain(missing));
        counters
    }

    /// The metric for an event or a derived figure.
    fn named(&self, name: &str) -> String {
        self.service.as_ref().map_or_else(|| name.to_owned(), |service| service_metric(service, name))
    }

    fn admit(&mut self, event: &Event) -> Result<Member, Problem> {
        let encoded = open::encode(event)?;
        let (mode, counter) = open::try_out(event, &encoded)?;
        self.held.extend((event.kind != EventKind::Hardware).then_some(counter));
        let mut name = event.name.clone();
        if mode != event.mode && event.kind != EventKind::Clock {
            name = Event::user_mode_of(&event.name);
            self.narrowed.push(name.clone());
        }
        Ok(Member { event: Event { name, mode, ..event.clone() }, encoded })
    }

    fn add(&mut self, members: Vec<Member>, required: bool) -> Result<(), Problem> {
        match group::check(&members) {
            Ok(()) => self.groups.push(members),
            Err(why) => members.iter().try_for_each(|member| self.go_without(&member.event, why.clone(), required))?,
        }
        Ok(())
    }

    fn go_without(&mut self, event: &Event, why: Problem, required: bool) -> Result<(), Problem> {
        if required {
            return Err(why.prefixed(&format!("`{}` is required, but", event.name)).at(event.origin.location()));
        }
        self.missing.push((event.clone(), why));
        Ok(())
    }

    /// Whether there is an event to count. Missing ones need no attaching.
    fn is_active(&self) -> bool {
        self.groups.iter().any(|group| !group.is_empty())
    }

    /// The names of the counters that samples will have, and of the derived figures.
    fn names(&self) -> impl Iterator<Item = String> {
        let counted = self.groups.iter().flatten().map(|member| member.event.name.as_str());
        counted.chain(self.derived.iter().map(|figure| figure.name.as_str())).map(|name| self.named(name))
    }

    /// Fails for a check on a metric that this user gets in user mode alone. A limit that was set for both modes would
    /// let too much pass.
    fn vet_check(&self, metric: &str) -> Result<(), Problem> {
        let narrowed = Event::user_mode_of(metric);
        let has = |wanted: &str| self.names().any(|name| name == wanted);
        if self.narrowed.is_empty() || has(metric) || !has(&narrowed) {
            return Ok(());
        }
        let message = format!("the check on `{metric}` cannot fail: this user may count only user mode");
        Err(Problem::input(message).help(format!("count and check `{narrowed}`; or {}", how_to_allow(1))))
    }

    /// The reason for each counter and derived figure that no sample will have.
    fn missing(&self) -> impl Iterator<Item = (String, String)> {
        let counters = self.missing.iter().map(|(event, why)| (self.named(&event.name), why.message.clone()));
        counters.chain(self.derived.iter().filter_map(|figure| {
            let (_, why) = self.missing.iter().find(|(event, _)| figure.parts.contains(&event.name))?;
            Some((self.named(&figure.name), why.message.clone()))
        }))
    }

    fn host_warnings(&self) -> Vec<Warning> {
        let quoted = |name: &String| format!("`{}`", self.named(name));
        let mut by_reason: Map<(Vec<String>, &Problem)> = Map::new();
        for (event, why) in &self.missing {
            by_reason.entry(why.message.clone()).or_insert((Vec::new(), why)).0.push(quoted(&event.name));
        }
        let missing = by_reason.into_values().map(|(names, why)| Warning {
            advice: why.help.clone(),
            ..Warning::new(WarningKind::MissingCounter, format!("cannot count {}: {}", names.join(", "), why.message))
        });
        let narrowed = (!self.narrowed.is_empty()).then(|| {
            Warning::new(
                WarningKind::UserModeOnly,
                format!(
                    "this user may count only user mode, so the record has {}",
                    Vec::from_iter(self.narrowed.iter().map(quoted)).join(", ")
                ),
            )
            .advice(how_to_allow(1))
        });
        missing.chain(narrowed).collect()
    }
}

impl Instrument for Counters {
    fn metrics(&self, _: &Job) -> Map<Metric> {
        let members = self.groups.iter().flatten();
        let counted = members.filter_map(|it| Some((&it.event.name, cost(&it.encoded.parts.first()?.unit))));
        let derived = self.derived.iter().map(|figure| (&figure.name, figure.metric()));
        counted.chain(derived).map(|(name, metric)| (self.named(name), metric)).collect()
    }

    fn missing(&self, _: &Job) -> Map<String> {
        self.missing().collect()
    }

    fn bind<'a>(&'a self, binding: &Binding<'a, '_>) -> Result<Vec<Bound<'a>>, Problem> {
        let collector: Box<dyn Collector> = match binding.service {
            service if service != self.service.as_deref() || !self.is_active() => return Ok(Vec::new()),
            Some(_) => Box::new(ServiceCounters::new(self)),
            None => Box::new(WorkloadCounters::new(self)),
        };
        Ok(vec![Bound { collector, pass: Pass::Every, rank: binding.rank() }])
    }
}
