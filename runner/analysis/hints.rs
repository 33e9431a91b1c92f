//! What to try next, where a result leaves a question open.

use super::grid::{Column, Grid};
use super::lockstep::PARALLEL;
use super::metrics;
use super::series::Series;
use crate::format::{CPU_TIME, Comparison, Method, Order, Status, WALL_TIME};

/// A workload that is on a CPU for this share of its time is bound by it.
const CPU_BOUND: f64 = 0.8;

pub fn collect(grid: &Grid, comparisons: &[Comparison]) -> Vec<String> {
    let record = grid.record;
    let could_change_order =
        record.run.order == Order::Interleaved && record.status == Status::Complete && record.inputs.is_empty();
    let offers_lockstep = could_change_order && comparisons.iter().any(|found| lockstep_would_help(grid, found));
    let lockstep =
        "`--order lockstep` finds far smaller changes in CPU-bound work, if the commands can safely run at once";
    Vec::from_iter(offers_lockstep.then(|| lockstep.to_owned()))
}

/// Whether an unclear verdict on a time is about work on one CPU.
fn lockstep_would_help(grid: &Grid, found: &Comparison) -> bool {
    let is_open = found.method == Method::Paired && !found.significant && found.withheld.is_none();
    let is_time = |row| metrics::is_from_wall_time(row, &found.metric) || found.metric == CPU_TIME;
    is_open
        && grid.sides(found).is_some_and(|(row, sides)| {
            let is_probed = row.listed.iter().flat_map(|case| &case.variants).any(|it| !it.probes.is_empty());
            let can_run = !metrics::has_services(row) && !is_probed && !row.is_harness();
            found.metric == row.main_metric() && is_time(row) && can_run && sides.into_iter().all(is_bound_by_one_cpu)
        })
}

/// It goes by the busiest sample, since other work on the host holds up the others.
fn is_bound_by_one_cpu(column: &Column) -> bool {
    let of = |cpu: &Series, wall: &Series| {
        cpu.values.iter().zip(&wall.values).map(|(cpu, wall)| cpu / wall).reduce(f64::max)
    };
    let busiest = column.measured(CPU_TIME).zip(column.measured(WALL_TIME)).and_then(|(cpu, wall)| of(cpu, wall));
    busiest.is_some_and(|cpus| (CPU_BOUND..PARALLEL).contains(&cpus))
}
