//! Opens events that are scheduled as one, and finds out beforehand whether they can be.

use std::io;
use std::time::Duration;

use perf_event::Counter;
use rustix::process::Pid;

use super::encoding::{Encoded, Encoding};
use super::open::settings;
use crate::host::cpus;
use crate::plan::Event;
use crate::problem::Problem;

/// An event that this host and user can count.
pub struct Member {
    /// It has the name and the mode that it is really counted with.
    pub event: Event,
    pub encoded: Encoded,
}

/// One part of a member, opened.
pub struct Opened<'a> {
    pub member: &'a Member,
    pub part: &'a Encoding,
    pub counter: Counter,
    pub is_leader: bool,
}

/// Opens a group that starts at the exec of `pid`, or with none a stopped one on this thread.
///
/// The kernel's groups cannot span kinds of core, so each kind gets its own, and so do the events that need no kind.
pub fn open(members: &[Member], pid: Option<Pid>) -> Result<Vec<Opened<'_>>, (&Event, io::Error)> {
    let mut opened: Vec<Opened<'_>> = Vec::new();
    for member in members {
        for part in &member.encoded.parts {
            let mut builder = settings(part, member.event.mode);
            let leader = opened.iter_mut().find(|earlier| earlier.part.cores == part.cores);
            let is_leader = leader.is_none();
            // The others wait for their leader. Were they stopped too, the kernel would not check that they fit.
            builder.enabled(!is_leader);
            if let Some(pid) = pid {
                builder.observe_pid(pid.as_raw_pid()).inherit(true).enable_on_exec(is_leader);
            }
            let counter = match leader {
                Some(leader) => builder.build_with_group(&mut leader.counter),
                None => builder.build(),
            };
            opened.push(Opened { member, part, counter: counter.map_err(|error| (&member.event, error))?, is_leader });
        }
    }
    Ok(opened)
}

/// Runs a group on this thread. The kernel accepts one that would fit an idle PMU, even if it can never have its turn.
pub fn check(members: &[Member]) -> Result<(), Problem> {
    if members.len() < 2 {
        return Ok(());
    }
    let mut opened = open(members, None).map_err(|(event, error)| {
        Problem::io(&format!("its group cannot be scheduled: the kernel refused to add `{}`", event.name), &error)
            .help("split the group; it must fit the counters of one PMU")
    })?;
    if opened.iter_mut().filter(|it| it.is_leader).any(is_starved) {
        return Err(Problem::run("its group cannot be scheduled: too few counters are free")
            .help("split the group, or free the watchdog's counter with `sudo sysctl kernel.nmi_watchdog=0`"));
    }
    Ok(())
}

/// False where this thread cannot tell, as when it may not visit that kind of core.
fn is_starved(leader: &mut Opened<'_>) -> bool {
    /// Time on a CPU for several turns, which by default last a tick each.
    const LONGEST_WAIT: Duration = Duration::from_millis(50);
    /// Ends the wait under a kernel whose times stand still.
    const MOST_READS: usize = 1_000_000;
    let home = cpus::current();
    if leader.part.cores.as_ref().is_some_and(|cores| cpus::pin(&cores.cpus).is_err()) {
        return false;
    }
    let mut wait = || {
        leader.counter.enable().ok()?;
        for _ in 0..MOST_READS {
            let data = leader.counter.read_full().ok()?;
            let has_run = !data.time_running()?.is_zero();
            if has_run || data.time_enabled()? > LONGEST_WAIT {
                return Some(!has_run);
            }
        }
        None
    };
    let is_starved = wait().unwrap_or(false);
    let _ = leader.counter.disable();
    if leader.part.cores.is_some() {
        let _ = cpus::pin(&home);
    }
    is_starved
}
