//! Opens counters on a process that already runs, so that each of its tasks is counted exactly once.
//!
//! A task that starts while they are opened may or may not inherit them, and nothing tells which. Closing a counter
//! takes it from its heirs too, so a process is simply done again until it starts no task in the meantime.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use super::Counters;
use super::counting::Counting;
use crate::host::tasks;
use crate::problem::Problem;

/// How long one process is tried for, and how often at least.
const PATIENCE: (Duration, u32) = (Duration::from_secs(2), 20);
/// The kernel can refuse a member of a group because its task has just forked, so one refusal proves nothing.
const MOST_REFUSALS: u32 = 3;

/// Counters that run, for each thread of `root` and of its descendants. Later tasks inherit them.
pub fn count(counters: &Counters, root: Pid) -> Result<Vec<Counting<'_>>, Problem> {
    let (mut all, mut pending, mut seen) = (Vec::new(), vec![root], HashSet::new());
    while let Some(process) = pending.pop() {
        // An orphan can move to another parent in the tree.
        if seen.insert(process) {
            let (own, children) = count_process(counters, process)?;
            all.extend(own);
            pending.extend(children);
        }
    }
    Ok(all)
}

/// The counters of a process's threads, and its children from before those were opened.
fn count_process(counters: &Counters, process: Pid) -> Result<(Vec<Counting<'_>>, HashSet<Pid>), Problem> {
    let list = |what: fn(Pid) -> Vec<Pid>| HashSet::<Pid>::from_iter(what(process));
    let (started, mut refusals) = (Instant::now(), 0);
    for _ in (0..).take_while(|tries| *tries < PATIENCE.1 || started.elapsed() < PATIENCE.0) {
        let (children, threads) = (list(tasks::children), list(tasks::thread_ids));
        let open = |thread: &Pid| match Counting::start_now(&counters.groups, &counters.derived, *thread) {
            Err(_) if tasks::is_leaving(*thread) => None,
            opened => Some(opened),
        };
        let opened: Result<Vec<_>, _> = threads.iter().filter_map(open).collect();
        if !list(tasks::thread_ids).is_subset(&threads) || !list(tasks::children).is_subset(&children) {
            continue;
        }
        match opened {
            Err(_) if refusals < MOST_REFUSALS => refusals += 1,
            opened => return Ok((opened?, children)),
        }
    }
    Err(Problem::run(format!("process {process} starts tasks too fast for each to get its counters exactly once")))
}
