//! Measures the time that a `latency` probe gives a function that does nothing.

use std::hint::black_box;

use anyhow::Result;

use super::place::Place;
use super::program::{Links, Program};
use super::role::Role;
use crate::scenario::Instruction;
use crate::workloads;

const CALLS: usize = 300;

/// Probes an empty function of the runner's own just as `like` is probed. No execution may be under way.
pub fn measure(program: &Program, like: &Place, links: &mut Links) -> Result<Option<f64>> {
    let function = if like.is_stepped { workloads::STEPPED_TARGET } else { workloads::target(Instruction::Push) };
    let mut place = Place::own(function, like.returns.clone())?;
    place.sites.iter_mut().for_each(|site| site.role |= Role::OWN);
    program.clear(0)?;
    program.attach(&place, false, Some(rustix::process::getpid()), 0, links)?;
    for _ in 0..CALLS {
        black_box(function)();
    }
    Ok(program.totals(0)?.percentile(50))
}
