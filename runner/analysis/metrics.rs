//! Tells from a record where a metric comes from.

use super::grid::{Grid, Row};
use crate::format::{CPU_TIME, SEC_PER_OP, SYSTEM_TIME, USER_TIME, Variant, WALL_TIME};

/// What the kernel reports of a process and of the children that it has waited for.
pub const OF_WAITED_CHILDREN: [&str; 3] = [USER_TIME, SYSTEM_TIME, "max-rss"];

/// Whether the workload printed the metric, or a service gave it. Such a metric is a result in its own right, where the
/// runner's own metrics of the workload explain its time.
pub fn is_parsed_or_of_service(grid: &Grid, row: &Row, metric: &str) -> bool {
    let is_own = [WALL_TIME, CPU_TIME, "trace-bytes"].contains(&metric) || OF_WAITED_CHILDREN.contains(&metric);
    let is_of_service = variants(row).any(|variant| variant.services.keys().any(|name| belongs_to(metric, name)));
    !is_own && !is_of_probe(row, metric) && (is_of_service || !is_counter(grid, metric))
}

pub fn is_of_probe(row: &Row, metric: &str) -> bool {
    variants(row).flat_map(|it| it.probes.keys().chain(it.observers.keys())).any(|name| belongs_to(metric, name))
}

/// Whether the metric is one of the workload's counters. A record that does not list them is judged by names and units.
pub fn is_counter(grid: &Grid, metric: &str) -> bool {
    match &grid.record.scenario.counters {
        // A host may count only in user mode, and adds that to the name.
        Some(counters) => counters.iter().any(|name| name == metric || Some(&**name) == metric.strip_suffix(":u")),
        None => is_cpu_time(metric) || grid.metric(metric).unit == "count" && !metric.ends_with("/op"),
    }
}

/// Whether the metric is time on a CPU: the workload's, a service's or a probe's, in any mode.
pub fn is_cpu_time(metric: &str) -> bool {
    let event = metric.rsplit('.').next().and_then(|own| own.split(':').next()).unwrap_or(metric);
    [CPU_TIME, USER_TIME, SYSTEM_TIME, "task-clock", "cpu-clock"].contains(&event)
}

/// Whether the metric is the wall time, or that divided by `ops`.
pub fn is_from_wall_time(row: &Row, metric: &str) -> bool {
    metric == WALL_TIME || metric == SEC_PER_OP && variants(row).any(|variant| variant.ops.is_some())
}

pub fn has_services(row: &Row) -> bool {
    variants(row).any(|variant| !variant.services.is_empty())
}

fn variants<'a>(row: &Row<'a>) -> impl Iterator<Item = &'a Variant> + use<'a> {
    row.listed.into_iter().flat_map(|case| &case.variants)
}

fn belongs_to(metric: &str, owner: &str) -> bool {
    metric.strip_prefix(owner).is_some_and(|rest| rest.starts_with(['.', ':']))
}
