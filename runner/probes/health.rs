//! Gathers what went wrong in a probe's executions, and words it as warnings.

use indexmap::IndexSet;

use super::bpf::events::Events;
use super::bpf::latency::Totals;
use super::bpf::link::AttachPoint;
use super::place::Returns;
use crate::format::{Warning, WarningKind};
use crate::instrument::Target;
use crate::plan::{Probe, ProbeKind};

/// The share of a time that may be the probe's own before it is warned of.
const MOST_OWN_SHARE: f64 = 0.2;

#[derive(Default)]
pub struct Health {
    /// `None` until an execution has finished.
    was_hit: Option<bool>,
    /// An execution has put another file at the probed one's path.
    pub was_replaced: bool,
    /// The most calls in one execution whose return was not seen.
    unreturned: u64,
    dropped: u64,
    has_counter_gaps: bool,
    /// The least median time of any execution, and the time that an empty function reads.
    shortest: Option<(f64, f64)>,
    /// The largest share of an execution's time that probes within its calls took.
    inner_share: f64,
    /// The probe whose hits took most, if those of all others took much of the workload's time.
    busy_neighbour: Option<String>,
}

impl Health {
    pub fn note_counts(&mut self, hits: u64, entries: u64) {
        self.was_hit = Some(hits > 0 || self.was_hit == Some(true));
        self.unreturned = self.unreturned.max(entries.saturating_sub(hits));
    }

    pub fn note_totals(&mut self, totals: &Totals, floor: Option<f64>, wall_time: f64) {
        self.note_counts(totals.calls() + totals.dropped, 0);
        self.dropped = self.dropped.max(totals.dropped);
        self.has_counter_gaps |= totals.uncounted > 0;
        let Some((median, floor)) = totals.percentile(50).zip(floor) else { return };
        self.shortest = self.shortest.filter(|(least, _)| *least < median).or(Some((median, floor)));
        // Calls that wait for a CPU side by side add up to far more than the workload's time, and would hide the cost.
        let time = totals.time().min(wall_time);
        self.inner_share = self.inner_share.max(totals.inner_hits as f64 * floor / time);
    }

    /// Notes whether other probes slowed this one's calls. `costs` has about the time that each one's hits took.
    pub fn note_neighbours(&mut self, costs: &[(&str, f64)], wall_time: f64) {
        if costs.iter().map(|(_, cost)| cost).sum::<f64>() > MOST_OWN_SHARE * wall_time {
            self.busy_neighbour = costs.iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(name, _)| (*name).to_owned());
        }
    }

    /// `label` names the case and variant in the messages.
    pub fn warnings(
        &self,
        probe: &Probe,
        point: &AttachPoint,
        target: &Target,
        events: &Events,
        label: &str,
    ) -> Vec<Warning> {
        let mut warnings = Vec::new();
        let mut warn = |kind: WarningKind, what: String, advice: Option<&str>| {
            let message = format!("the probe `{}` {what}", probe.name);
            warnings.push(Warning { advice: advice.map(Into::into), ..Warning::new(kind, message) });
        };
        for caveat in point.place().iter().flat_map(|place| &place.caveats) {
            warn(caveat.kind.clone(), caveat.message.clone(), caveat.advice.as_deref());
        }
        let (file, _) = probe.parts();
        let location = target.located.get(file);
        if self.was_replaced || location.is_some_and(|it| it.has_namesake) {
            let what = format!("sees only one of the files that `{file}` stands for within an execution of {label}");
            let advice = "give each file a path of its own, and make it in `setup` or `prepare`";
            warn(WarningKind::ProbeMissesCalls, what, Some(advice));
        }
        let is_region = probe.kind == ProbeKind::Region;
        if let Some(why) = point.misses_children(target) {
            let what = format!("sees the workload's threads but not its children: {why}");
            warn(WarningKind::ProbeMissesChildren, what, None);
        }
        for (name, why) in probe.counters.iter().filter_map(|event| events.missing.get_key_value(&event.name)) {
            warn(WarningKind::MissingCounter, format!("cannot count `{name}`: {}", why.message), why.help.as_deref());
        }
        if self.was_hit == Some(false) {
            let advice = match probe.kind {
                ProbeKind::Tracepoint | ProbeKind::Kprobe | ProbeKind::Kretprobe => None,
                _ if location.is_some() => Some(
                    "if each execution makes a new copy of that file in its root, make it once in `setup`, and bind it there",
                ),
                ProbeKind::Region | ProbeKind::Usdt => Some("check that the workload runs that code, from that file"),
                _ => Some("check that the workload calls that function; inlined calls are seen only with `-g`"),
            };
            warn(WarningKind::ProbeNeverHit, format!("on `{}` was never hit in {label}", probe.place), advice);
        }
        if self.unreturned > 0 {
            let what = format!("saw no return from {} of the calls in {label}", self.unreturned);
            let advice = if probe.is_in_kernel() {
                "they never returned, or too many of the host's tasks were in that function at once; `kprobe` counts entries"
            } else {
                "they never returned, or were nested more than 64 deep; `uprobe` counts entries"
            };
            warn(WarningKind::ProbeMissesReturns, what, Some(advice));
        }
        if self.dropped > 0 {
            let what = format!("dropped {} of the calls in {label}, and its times leave them out", self.dropped);
            let advice = if self.has_counter_gaps {
                "some had a gap in their counters; if that is most of them, count fewer hardware events"
            } else if target.service.is_some() {
                "the service was still in them when the workload ended, or they did not end where the probe looks"
            } else if is_region {
                "they left the region before its end, as by `return`, `continue` or an exception"
            } else if let Some(Returns::Exits { has_unresolved_jump: true, .. }) = point.place().map(|it| &it.returns) {
                "they never returned, or ended by jumping to a library or through a pointer, which \
                 `-fno-optimize-sibling-calls` prevents"
            } else {
                "an exception, a panic, `longjmp` or the end of the program kept them from returning"
            };
            warn(WarningKind::ProbeDropsCalls, what, Some(advice));
        }
        if let Some((median, floor)) = self.shortest.filter(|(median, floor)| *floor > median * MOST_OWN_SHARE) {
            let [median, floor] = [median, floor].map(|time| time * 1e6);
            let timed = if is_region { "region" } else { "function" };
            let what = format!(
                "times a {timed} that is too short for it in {label}: {median:.1} µs a call, where an empty one \
                 reads {floor:.1} µs"
            );
            let more = if is_region { "a wider region" } else { "a caller that does more" };
            warn(WarningKind::ProbeNearFloor, what, Some(&format!("time {more}, or use a `cpu` diagnostic")));
        }
        if self.inner_share > MOST_OWN_SHARE {
            let what = format!("is hit so often within each call in {label} that much of the time is its own");
            warn(
                WarningKind::ProbeSlowsCalls,
                what,
                Some("time a caller that neither recurses nor starts with a loop"),
            );
        }
        warnings
    }
}

/// One warning for all the probes of an execution that others may have slowed.
pub fn slowed_by_others(probes: &[Probe], health: &[Health], label: &str) -> Option<Warning> {
    let slowed = probes.iter().zip(health).filter_map(|(probe, it)| Some((&probe.name, it.busy_neighbour.as_ref()?)));
    let (timed, busy): (IndexSet<_>, IndexSet<_>) = slowed.unzip();
    let list = |names: &IndexSet<&String>| Vec::from_iter(names.iter().map(|name| format!("`{name}`"))).join(", ");
    (!timed.is_empty()).then(|| {
        Warning::new(
            WarningKind::ProbeSlowedByOthers,
            format!("in {label}, the many hits of {} may lengthen the calls timed by {}", list(&busy), list(&timed)),
        )
        .advice("if those hits fall within those calls, time each in a run of its own")
    })
}
