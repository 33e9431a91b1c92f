//! How far `user-time` and `system-time` can be compared.
//!
//! The kernel knows their sum, and splits it by where its timer's ticks fell. A process that meets no tick is all user
//! time, and one that meets one is all of one kind. That bias depends on the process's length, so no number of rounds
//! averages it out.

use crate::analysis::estimate::{Difference, Estimate};
use crate::format::figure::digits;
use crate::format::{CPU_TIME, Record, SYSTEM_TIME, USER_TIME};

/// The tick of a kernel at 100 Hz, the lowest usual rate. It is assumed where a record gives none.
const LONGEST_TICK: f64 = 0.01;
/// From this many ticks on, the split is noisy but fair.
const ENOUGH: f64 = 5.0;
/// Each side can be off by a tick.
const LEAST_GAP: f64 = 2.0;

/// The difference that `find` computes, less the figures that ticks make meaningless at these medians. The error says
/// why no comparison is possible.
pub fn allow_for(
    record: &Record,
    metric: &str,
    [old, new]: [f64; 2],
    find: impl FnOnce() -> Difference,
) -> Result<Difference, String> {
    if ![USER_TIME, SYSTEM_TIME].contains(&metric) {
        return Ok(find());
    }
    let tick = longest_tick(record);
    if old.min(new) < ENOUGH * tick && (new - old).abs() <= LEAST_GAP * tick {
        let tick = digits(tick * 1e3, 1);
        let sum = if record.metrics.contains_key(CPU_TIME) { CPU_TIME } else { "the counter task-clock" };
        return Err(format!(
            "too short to compare, since the kernel tells user from system time by ticks of {tick} ms; {sum} has their sum"
        ));
    }
    // Less than a tick is no base for a ratio.
    Ok(if old < tick { Difference { change: Estimate::default(), ..find() } } else { find() })
}

fn longest_tick(record: &Record) -> f64 {
    let of_inputs = record.inputs.iter().map(|input| input.host.as_ref().and_then(|host| host.tick));
    let own = record.inputs.is_empty().then_some(record.host.tick);
    let ticks = of_inputs.chain(own).chain(record.baseline.iter().map(|baseline| baseline.host.tick));
    ticks.map(|tick| tick.filter(|tick| *tick > 0.0).unwrap_or(LONGEST_TICK)).fold(0.0, f64::max)
}
