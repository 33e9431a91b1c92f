//! What to try next, where a result leaves a question open.

use std::collections::{HashMap, HashSet};

use super::grid::{Column, Grid, Row};
use super::lockstep::PARALLEL;
use super::metrics;
use super::series::Series;
use crate::format::{CPU_TIME, Comparison, Method, Order, SEC_PER_OP, Status, WALL_TIME, WarningKind};

/// A workload that is on a CPU for this share of its time is bound by it.
const CPU_BOUND: f64 = 0.8;
/// CPU time has moved with a change if it could be this share of it.
const MUCH_OF_A_CHANGE: f64 = 0.5;

pub fn collect(grid: &Grid, comparisons: &[Comparison]) -> Vec<String> {
    let record = grid.record;
    let could_change_order =
        record.run.order == Order::Interleaved && record.status == Status::Complete && record.inputs.is_empty();
    let offers_lockstep = could_change_order && comparisons.iter().any(|found| lockstep_would_help(grid, found));
    let lockstep =
        "`--order lockstep` finds far smaller changes in CPU-bound work, if the commands can safely run at once";
    offer_to_explain(grid, comparisons).into_iter().chain(offers_lockstep.then(|| lockstep.to_owned())).collect()
}

/// What CPU time did while a time changed.
#[derive(Clone, Copy, PartialEq)]
enum CpuTime {
    Moved,
    MovedLittle,
    DidNotMove,
    Unclear,
}

fn offer_to_explain(grid: &Grid, comparisons: &[Comparison]) -> Option<String> {
    let record = grid.record;
    // The variants of another run, or of another tool, cannot be executed again.
    if record.status != Status::Complete || !record.inputs.is_empty() || record.baseline.is_some() {
        return None;
    }
    let refused = record.warnings.iter().filter(|it| it.kind == WarningKind::NotExplained);
    let refused = refused.filter_map(|it| it.case.as_deref());
    let tried: HashSet<&str> = record.observations.iter().map(|it| &*it.case).chain(refused).collect();
    let is_unexplained = |found: &&Comparison| {
        let is_its_time = |row: &&Row| found.metric == row.main_metric() && can_be_explained(row, &found.metric);
        found.significant && !tried.contains(&*found.case) && grid.row(&found.case).filter(is_its_time).is_some()
    };
    let times = comparisons.iter().filter(|it| [WALL_TIME, CPU_TIME].contains(&&*it.metric));
    let times: HashMap<_, _> = times.map(|it| ((&*it.case, &*it.metric, &*it.variant), it)).collect();
    let of_change = |found: &Comparison| {
        let [wall, cpu] = [WALL_TIME, CPU_TIME].map(|it| times.get(&(&*found.case, it, &*found.variant)).copied());
        if found.metric == CPU_TIME { Some(CpuTime::Moved) } else { cpu_time(wall?, cpu?) }
    };
    let changes = Vec::from_iter(comparisons.iter().filter(is_unexplained).map(of_change));
    let moved = changes.iter().filter(|it| **it == Some(CpuTime::Moved)).count();
    let finding = match changes[..] {
        [] => return None,
        [Some(CpuTime::Moved)] => "CPU time moved with the change".to_owned(),
        [Some(CpuTime::MovedLittle)] => "CPU time moved by less than half of the change".to_owned(),
        [Some(CpuTime::DidNotMove)] => "CPU time did not move with the change".to_owned(),
        [Some(CpuTime::Unclear)] => "CPU time did not clearly move with the change".to_owned(),
        _ if changes.contains(&None) => return Some("`--explain` finds the functions behind a change".to_owned()),
        _ => format!("CPU time clearly moved with {moved} of the {} changes", changes.len()),
    };
    Some(format!(
        "{finding}; `--explain` finds the functions behind {}",
        if changes.len() == 1 { "it" } else { "them" }
    ))
}

fn cpu_time(wall: &Comparison, cpu: &Comparison) -> Option<CpuTime> {
    let change = wall.delta.filter(|_| cpu.withheld.is_none())?;
    let (delta, ends) = (cpu.delta?, cpu.delta_low.zip(cpu.delta_high)?);
    let could_be_much = (ends.0 / change).max(ends.1 / change) >= MUCH_OF_A_CHANGE;
    Some(match (cpu.significant && delta / change > 0.0, could_be_much) {
        (true, true) => CpuTime::Moved,
        (true, false) => CpuTime::MovedLittle,
        (false, true) => CpuTime::Unclear,
        (false, false) => CpuTime::DidNotMove,
    })
}

/// A harness's benchmarks can be, but not its process.
fn can_be_explained(row: &Row, metric: &str) -> bool {
    !row.is_harness() && (is_time(row, metric) || metric == SEC_PER_OP && row.parent.is_some())
}

fn is_time(row: &Row, metric: &str) -> bool {
    metrics::is_from_wall_time(row, metric) || metric == CPU_TIME
}

/// Whether an unclear verdict on a time is about work on one CPU.
fn lockstep_would_help(grid: &Grid, found: &Comparison) -> bool {
    let is_open = found.method == Method::Paired && !found.significant && found.withheld.is_none();
    is_open
        && grid.sides(found).is_some_and(|(row, sides)| {
            let is_probed = row.listed.iter().flat_map(|case| &case.variants).any(|it| !it.probes.is_empty());
            let can_run = !metrics::has_services(row) && !is_probed && !row.is_harness();
            found.metric == row.main_metric()
                && is_time(row, &found.metric)
                && can_run
                && sides.into_iter().all(is_bound_by_one_cpu)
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
