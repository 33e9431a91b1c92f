//! Watches the host while a case runs, for what spoils its times: a CPU quota, other work, a lack of memory, and heat.
//! What a warning does to a verdict is for `analysis` to decide.

mod warnings;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::Pid;

use crate::format::{Conditions, Warning};
use crate::host::cgroup::{Cgroups, throttled_seconds};
use crate::host::cpus;
use crate::host::usage::{TreeUsage, Usage, share};
use crate::plan::Plan;
use crate::record::{Entry, Journal};

/// The kernel counts CPU time in hundredths of a second, so the shares of a shorter span would be noise.
const SHORTEST_SPAN: Duration = Duration::from_millis(500);
/// A reading scans all the host's processes, so cases that start within this time share one.
const READING_LIFE: Duration = Duration::from_millis(100);

pub struct Monitor {
    cgroups: Cgroups,
    /// The CPUs that the workload may use.
    cpus: Vec<usize>,
    span: RefCell<Span>,
}

/// The rounds of the variants that take turns.
#[derive(Default)]
struct Span {
    reading: Option<(Instant, Usage)>,
    /// The services that the runner did not start. Their work is no other work.
    observed: Vec<Pid>,
    throttle_counters: Vec<PathBuf>,
    /// The runner's own CPUs when the case began. A change to its cpuset, or a CPU that goes offline, alters them.
    affinity: Vec<usize>,
    started: Option<Instant>,
    totals: Totals,
}

/// Sums over executions, in seconds.
#[derive(Default)]
struct Totals {
    /// The CPU time of children that nobody waited for.
    unwaited: f64,
    /// The wall time of the timed executions, and how much of that a quota took.
    timed: f64,
    throttled: f64,
}

/// The throttle counters before an execution.
pub struct Mark(Vec<Option<f64>>);

impl Monitor {
    /// `all` is every CPU that the runner was given.
    pub fn new(plan: &Plan<'_>, all: &[usize]) -> Self {
        let cpus = if plan.schedule.cpus.is_empty() { all } else { &plan.schedule.cpus };
        Self { cgroups: Cgroups::find(Path::new("/")), cpus: cpus.to_vec(), span: RefCell::default() }
    }

    pub fn start_case(&self) {
        self.span.borrow_mut().affinity = cpus::current();
    }

    pub fn start_rounds(&self, observed: Vec<Pid>) {
        let mut span = self.span.borrow_mut();
        if span.observed != observed || span.reading.as_ref().is_none_or(|(taken, _)| taken.elapsed() > READING_LIFE) {
            (span.reading, span.throttle_counters) = (Some(self.read(&observed)), self.cgroups.throttle_counters());
            span.observed = observed;
        }
        (span.started, span.totals) = (Some(Instant::now()), Totals::default());
    }

    /// A quota is watched around each execution, since one that stops only the hooks spoils nothing.
    pub fn mark(&self) -> Mark {
        Mark(self.span.borrow().throttle_counters.iter().map(|file| throttled_seconds(file)).collect())
    }

    /// `timed` is the wall time, if the execution gave a sample.
    pub fn add_execution(&self, before: Mark, timed: Option<f64>, unwaited: f64) {
        let growth = self.mark().0.into_iter().zip(before.0).filter_map(|(end, start)| Some(end? - start?));
        let throttled = growth.fold(0.0, f64::max);
        let totals = &mut self.span.borrow_mut().totals;
        totals.unwaited += unwaited.max(0.0);
        if let Some(wall_time) = timed {
            totals.timed += wall_time;
            // The counters sum over CPUs.
            totals.throttled += throttled.min(wall_time);
        }
    }

    /// The warning of a CPU quota, if the rounds so far deserve it and have not ended.
    pub fn throttling(&self, case: &str, variant: Option<&str>) -> Vec<Warning> {
        let Span { started, totals: Totals { timed, throttled, .. }, .. } = *self.span.borrow();
        if started.is_none() || throttled <= 0.0 {
            return Vec::new();
        }
        let (case, variant, cpu_throttled) =
            (case.to_owned(), variant.map(str::to_owned), Some(share(throttled / timed)));
        let conditions = Conditions { case, variant, cpu_throttled, ..Conditions::default() };
        warnings::of(&conditions, self.cgroups.quota(), Default::default())
    }

    /// Records the conditions of the rounds, and warns of bad ones. `variant` is given if it has run by itself.
    pub fn end_rounds(&self, case: &str, variant: Option<&str>, journal: &mut Journal) -> Result<()> {
        let span = &mut *self.span.borrow_mut();
        let (Some(started), Some((taken, start))) = (span.started.take(), &span.reading) else { return Ok(()) };
        let (mut conditions, duration) = (Conditions::default(), started.elapsed());
        if duration >= SHORTEST_SPAN {
            let (now, end) = self.read(&span.observed);
            conditions = end.since(start, (now - *taken).as_secs_f64(), &self.cpus, span.totals.unwaited);
        }
        let Totals { timed, throttled, .. } = span.totals;
        conditions.cpu_throttled =
            (!span.throttle_counters.is_empty() && timed > 0.0).then(|| share(throttled / timed));
        let is_measured = conditions != Conditions::default();
        (conditions.case, conditions.variant) = (case.to_owned(), variant.map(str::to_owned));
        conditions.duration = duration.as_secs_f64();

        let quota = conditions.cpu_throttled.and_then(|_| self.cgroups.quota());
        let affinity = [std::mem::replace(&mut span.affinity, cpus::current()), span.affinity.clone()];
        let warnings = warnings::of(&conditions, quota, affinity).into_iter().map(Entry::Warning);
        warnings.chain(is_measured.then_some(Entry::Conditions(conditions))).try_for_each(|entry| journal.add(entry))
    }

    fn read(&self, observed: &[Pid]) -> (Instant, Usage) {
        let (own, memory_pressure) = (TreeUsage::own(observed), self.cgroups.memory_pressure());
        (Instant::now(), Usage::read(Path::new("/"), &self.cpus, memory_pressure.as_deref(), own))
    }
}
