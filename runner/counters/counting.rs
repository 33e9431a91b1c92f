//! The counters of one execution, and what their readings add up to.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use perf_event::Counter;
use perf_event::events::Software;
use rustix::process::Pid;

use super::encoding::{Cores, Encoding};
use super::group::{self, Member, Opened};
use super::open::settings;
use crate::format::Sample;
use crate::instrument::{Attached, Execution};
use crate::plan::{Derived, Mode, generic};
use crate::problem::Problem;

/// The times of different events are taken a moment apart, so together they may fall this short of the whole.
const NEARLY_ALL: f64 = 0.999;

pub struct Counting<'a> {
    groups: Vec<Vec<Opened<'a>>>,
    /// An idle event that runs all along. An event that is waiting when a child exits may never be credited with that
    /// wait, as on Linux 7.3, and by its own times it would then pass for one that ran throughout.
    lifetime: Option<Counter>,
    /// For each kind of core that an event is limited to, an idle event on each of its CPUs. They run for as long as
    /// the workload is there, which tells time on other cores from time without a free counter.
    clocks: Vec<(&'a Cores, Vec<Counter>)>,
    derived: &'a [Derived],
}

/// What the counters of a [`Counting`] stand at.
pub struct Readings {
    lifetime: Duration,
    /// For each of its `clocks`.
    stays: Vec<Duration>,
    /// For each part of each member of each group.
    parts: Vec<Reading>,
}

struct Reading {
    value: f64,
    enabled: Duration,
    running: Duration,
}

impl<'a> Counting<'a> {
    pub fn start(groups: &'a [Vec<Member>], derived: &'a [Derived], pid: Pid) -> Result<Self, Problem> {
        let failed = |name: &str, error: io::Error| Problem::io(&format!("cannot count `{name}`"), &error);
        let mut counting = Self { groups: Vec::new(), lifetime: None, clocks: Vec::new(), derived };
        for members in groups {
            counting.groups.push(group::open(members, Some(pid)).map_err(|(event, error)| failed(&event.name, error))?);
        }
        if let Some(member) = groups.iter().flatten().find(|member| may_wait(member)).filter(|_| has_one_clock()) {
            counting.lifetime = Some(clock(None, pid).map_err(|error| failed(&member.event.name, error))?);
        }
        for member in groups.iter().flatten() {
            if let Some(cores) = limit(member).filter(|cores| counting.clocks.iter().all(|(known, _)| known != cores)) {
                let clocks: io::Result<_> = cores.cpus.iter().map(|cpu| clock(Some(*cpu), pid)).collect();
                counting.clocks.push((cores, clocks.map_err(|error| failed(&member.event.name, error))?));
            }
        }
        Ok(counting)
    }

    /// For a thread that already runs, and the tasks that it starts from now on.
    pub fn start_now(groups: &'a [Vec<Member>], derived: &'a [Derived], thread: Pid) -> Result<Self, Problem> {
        let mut counting = Self::start(groups, derived, thread)?;
        let leaders = counting.groups.iter_mut().flatten().filter(|it| it.is_leader).map(|it| &mut it.counter);
        let clocks = counting.clocks.iter_mut().flat_map(|(_, clocks)| clocks).chain(&mut counting.lifetime);
        let enabled = leaders.chain(clocks).try_for_each(|counter| counter.enable());
        enabled.map(|()| counting).map_err(|error| Problem::io("cannot start the counters", &error))
    }

    pub fn read(&mut self) -> Result<Readings> {
        let lifetime = self.lifetime.as_mut().map(|clock| read(clock, 1.0)).transpose();
        let lifetime = lifetime.context("cannot read the workload's time")?.map_or(Duration::ZERO, |it| it.enabled);
        let mut stays = Vec::new();
        for (cores, clocks) in &mut self.clocks {
            let stay: io::Result<Duration> = clocks.iter_mut().map(|clock| Ok(read(clock, 1.0)?.running)).sum();
            stays.push(stay.with_context(|| format!("cannot read the time on `{}`", cores.pmu))?);
        }
        let parts = self.groups.iter_mut().flatten().map(|Opened { member, part, counter, .. }| {
            read(counter, part.scale).with_context(|| format!("cannot read the counter `{}`", member.event.name))
        });
        Ok(Readings { lifetime, stays, parts: parts.collect::<Result<_>>()? })
    }

    /// `was_attached` tells whether a counter that was enabled for this long can have seen all the work.
    pub fn add_to(&self, sample: &mut Sample, readings: &Readings, was_attached: impl Fn(f64) -> bool) {
        let mut rest = readings.parts.as_slice();
        for group in &self.groups {
            let is_alone = group.iter().all(|it| std::ptr::eq(it.member, group[0].member));
            for parts in group.chunk_by(|a, b| std::ptr::eq(a.member, b.member)) {
                let (member, own) = (parts[0].member, rest.split_off(..parts.len()).unwrap_or_default());
                let name = &member.event.name;
                let kind = self.clocks.iter().position(|(cores, _)| limit(member) == Some(*cores));
                let enabled = own.iter().map(|part| part.enabled).fold(readings.lifetime, Duration::max);
                let counted = match was_attached(enabled.as_secs_f64()) {
                    false => Err("the kernel stops counting at a setuid or unreadable program"),
                    // A service that slept throughout.
                    true if enabled.is_zero() => Ok((0.0, 1.0)),
                    true => total(own, enabled, kind.map(|kind| readings.stays[kind]), is_alone),
                };
                match counted {
                    Ok((value, share)) => {
                        sample.metrics.insert(name.clone(), value);
                        sample.running.extend((share < 1.0).then(|| (name.clone(), share)));
                    }
                    Err(why) => drop(sample.missing.insert(name.clone(), why.to_owned())),
                }
            }
        }
        self.derived.iter().for_each(|figure| figure.add_to(sample));
    }
}

impl Attached for Counting<'_> {
    fn finish(mut self: Box<Self>, execution: &Execution, sample: &mut Sample) -> Result<()> {
        let readings = self.read()?;
        self.add_to(sample, &readings, |covered| covers(covered, execution.cpu_time));
        Ok(())
    }
}

impl Readings {
    /// Adds those of the same events on another task, as the kernel adds those of a child.
    pub fn plus(mut self, other: Self) -> Self {
        self.lifetime += other.lifetime;
        self.stays.iter_mut().zip(other.stays).for_each(|(stay, other)| *stay += other);
        for (part, other) in self.parts.iter_mut().zip(other.parts) {
            part.value += other.value;
            part.enabled += other.enabled;
            part.running += other.running;
        }
        self
    }

    pub fn since(mut self, earlier: &Self) -> Self {
        self.lifetime = self.lifetime.saturating_sub(earlier.lifetime);
        self.stays.iter_mut().zip(&earlier.stays).for_each(|(stay, earlier)| *stay = stay.saturating_sub(*earlier));
        for (part, earlier) in self.parts.iter_mut().zip(&earlier.parts) {
            part.value = (part.value - earlier.value).max(0.0);
            part.enabled = part.enabled.saturating_sub(earlier.enabled);
            part.running = part.running.saturating_sub(earlier.running);
        }
        self
    }
}

/// At the exec of a program that its user may not inspect, the kernel drops the counters without a word. That shows
/// as CPU time which they did not cover. Some always is: the start of the exec, and the end of the exit.
pub fn covers(covered: f64, cpu_time: f64) -> bool {
    const ALWAYS_UNCOVERED: f64 = 250e-6;
    covered > 0.0 && (covered >= cpu_time / 10.0 || cpu_time - covered <= ALWAYS_UNCOVERED)
}

/// An event's value, and the share of its time for which it ran. `stay` is the workload's time on the only kind of
/// core that the event counts on.
///
/// Each part is enabled all along but runs only on its own kind of core. So it is the parts together that must cover
/// the time, and scaling each alone would count the workload once for each kind.
fn total(
    parts: &[Reading],
    enabled: Duration,
    stay: Option<Duration>,
    is_alone: bool,
) -> Result<(f64, f64), &'static str> {
    let running: Duration = parts.iter().map(|part| part.running).sum();
    if running.is_zero() {
        return Err(match stay {
            Some(Duration::ZERO) => "the workload never ran on that kind of core",
            _ if is_alone => "it never ran: no counter was free for it",
            _ => "its group never ran: too few counters were free",
        });
    }
    let share = running.div_duration_f64(stay.map_or(enabled, |stay| stay.min(enabled)));
    let share = if share < NEARLY_ALL { share } else { 1.0 };
    Ok((parts.iter().map(|part| part.value).sum::<f64>() / share, share))
}

/// The one kind of core that a member counts on, if there are others.
fn limit(member: &Member) -> Option<&Cores> {
    member.encoded.parts.first().filter(|_| member.encoded.is_partial)?.cores.as_ref()
}

fn may_wait(member: &Member) -> bool {
    let is_always_on = |part: &Encoding| matches!(part.type_id, generic::SOFTWARE | generic::TRACEPOINT);
    member.encoded.parts.iter().any(|part| !is_always_on(part) || part.cpu.is_some())
}

/// Before Linux 6.2, a task's hardware and software events were timed apart, and drifted at each context switch.
fn has_one_clock() -> bool {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse::<u32>().ok());
    (numbers.next().flatten(), numbers.next().flatten()) >= (Some(6), Some(2))
}

fn clock(cpu: Option<usize>, pid: Pid) -> io::Result<Counter> {
    let idle = Encoding { cpu, ..Encoding::new(generic::SOFTWARE, Software::DUMMY.into()) };
    settings(&idle, Mode::User).observe_pid(pid.as_raw_pid()).inherit(true).enable_on_exec(true).build()
}

fn read(counter: &mut Counter, scale: f64) -> io::Result<Reading> {
    let data = counter.read_full()?;
    let [enabled, running] = [data.time_enabled(), data.time_running()].map(Option::unwrap_or_default);
    Ok(Reading { value: data.count() as f64 * scale, enabled, running })
}
