//! A main metric that the user named: sets it in a record, and finds the cases that lack it.

use indexmap::IndexSet;

use super::grid::{Grid, Row};
use super::words::some_of;
use crate::format::{Record, SIMULATED_INSTRUCTIONS, Warning, WarningKind};
use crate::problem::Problem;

/// Makes a metric the main one of every case that has it, whatever the scenario chose.
pub fn set_main_metric(record: &mut Record, name: &str) -> Result<(), Problem> {
    let former = Grid::new(record).rows.iter().find(|row| !row.is_harness()).map(|row| row.limited_metric().to_owned());
    // An absolute limit was written in the unit of the former main metric, and says nothing of another.
    let bounds = record.scenario.checks.iter_mut().filter(|check| check.max_regression.is_none());
    for check in bounds.filter(|check| check.metric.is_none()) {
        check.metric.clone_from(&former);
    }
    record.cases.iter_mut().for_each(|case| case.main_metric = None);
    record.scenario.main_metric = Some(name.to_owned());
    validate_main_metrics(record)
}

/// Refuses a workload's main metric if one of its cases lacks it, and the scenario's if every case does.
pub fn validate_main_metrics(record: &Record) -> Result<(), Problem> {
    validate(&Grid::new(record))
}

pub fn validate(grid: &Grid) -> Result<(), Problem> {
    let (of_workloads, of_scenario): (Vec<&Row>, Vec<&Row>) =
        named(grid).partition(|row| row.workload_main_metric().is_some());
    let families = of_workloads.chunk_by(|a, b| a.parent.zip(b.parent).is_some_and(|(a, b)| a.name == b.name));
    for rows in families.chain([&of_scenario[..]]).filter(|rows| rows.iter().all(|row| lacks_it(row))) {
        let Some((first, name)) = rows.first().and_then(|first| Some((first, first.named_main_metric?))) else {
            continue;
        };
        let message = match first.workload_main_metric() {
            Some(_) => format!("`{}` does not have its main metric, `{name}`", first.name),
            None => format!("no case has the main metric `{name}`"),
        };
        let known: IndexSet<&str> = rows.iter().flat_map(|row| &row.metrics).copied().collect();
        let problem = Problem::input(message);
        let to_count = "list it under `counters`, or for `runner bench` give it to `-e`";
        return Err(if name == SIMULATED_INSTRUCTIONS { problem.help(to_count) } else { problem.suggest(name, known) });
    }
    Ok(())
}

/// The cases that go by another metric than the one that was named for them.
pub fn lacking<'a>(grid: &'a Grid<'a>) -> Vec<&'a Row<'a>> {
    named(grid).filter(|row| lacks_it(row)).collect()
}

pub fn warning(lacking: &[&Row]) -> Option<Warning> {
    let (first, cases) = (lacking.first()?, some_of(lacking.iter().map(|row| row.name)));
    let (wanted, used) = (first.named_main_metric?, first.main_metric());
    let message = format!("the main metric `{wanted}` is missing from {cases}, so `{used}` stands in for it");
    let advice = "check its name and that the workload prints it, or give that workload a `main-metric` of its own";
    Some(Warning::new(WarningKind::MissingMainMetric, message).advice(advice))
}

fn named<'a>(grid: &'a Grid<'a>) -> impl Iterator<Item = &'a Row<'a>> {
    let has_samples = |row: &Row| row.own_columns().any(|column| column.samples > column.failures.lost_alone);
    grid.rows.iter().filter(move |row| row.named_main_metric.is_some() && !row.is_harness() && has_samples(row))
}

fn lacks_it(row: &Row) -> bool {
    row.named_main_metric != Some(row.main_metric())
}
