//! A gate that could not fail is an error: it would pass every regression while looking like protection.

use indexmap::{IndexMap, IndexSet};

use super::gates::{self, Gate};
use super::globs::matcher;
use super::grid::{Column, Grid, Row};
use super::paired::Pairs;
use super::words::{self, count};
use super::{design, main_metric};
use crate::format::{Case, Check, CheckKind, InputFormat, Method, Record};
use crate::problem::Problem;

/// More rounds than any number of comparisons needs.
pub const PLENTY: usize = 40;

/// Refuses the checks of a complete record if one of them could not have failed.
pub fn validate_checks(record: &Record) -> Result<(), Problem> {
    validate(&Grid::new(record), &record.scenario.checks)
}

/// Validates checks before a run, against a placeholder record. `repeats` gives the number of real samples that each of
/// its samples stands for, by case and by whether the sample is of the baseline run.
pub fn check_validator(
    record: &Record,
    repeats: impl Fn(&str, bool) -> usize,
) -> impl Fn(&[Check]) -> Result<(), Problem> {
    let grid = Grid::new(record);
    move |checks| validate_repeated(&grid, checks, &repeats)
}

pub fn validate(grid: &Grid, checks: &[Check]) -> Result<(), Problem> {
    validate_repeated(grid, checks, &|_, _| 1)
}

fn validate_repeated(grid: &Grid, checks: &[Check], repeats: &dyn Fn(&str, bool) -> usize) -> Result<(), Problem> {
    if checks.iter().any(|check| check.metric.is_none()) {
        main_metric::validate(grid)?;
    }
    let mut tested = IndexMap::new();
    for check in checks {
        // A gate that has lost samples cannot pass, and says why itself.
        let has_lost = |gate: &Gate| gate.baseline().into_iter().chain([gate.column]).any(|it| it.failures.has_lost());
        let (spoiled, gates): (Vec<Gate>, Vec<Gate>) = gates::of(grid, check).into_iter().partition(has_lost);
        for gate in &gates {
            validate_gate(grid, gate)?;
        }
        let mut effective = !spoiled.is_empty();
        for gate in gates {
            if gate.kind != CheckKind::MaxRegression {
                effective = true;
            } else if let Some(sizes) = Sizes::of(grid, &gate, repeats) {
                effective = true;
                if sizes.method != Method::Exact {
                    tested.insert(gate.test_key(), sizes);
                }
            }
        }
        if !effective {
            return Err(why_no_match(grid, check));
        }
    }
    let too_small = |sizes: &Sizes| !design::can_fail(tested.len(), sizes.method, sizes.baseline_n, sizes.n);
    match tested.iter().find(|(_, sizes)| too_small(sizes)) {
        Some((((case, metric, _), _), sizes)) => Err(too_few(grid.record, case, metric, sizes, tested.len())),
        None => Ok(()),
    }
}

/// The sample sizes of a comparison.
struct Sizes {
    method: Method,
    baseline_n: usize,
    n: usize,
}

impl Sizes {
    fn of(grid: &Grid, gate: &Gate, repeats: &dyn Fn(&str, bool) -> usize) -> Option<Self> {
        let baseline = gate.baseline()?;
        let (old, new) = (baseline.measured(gate.metric)?, gate.column.measured(gate.metric)?);
        let method = grid.method(gate.metric, baseline, gate.column);
        let rounds = (method == Method::Paired).then(|| Pairs::new(old, new).variant.len());
        let size = |values: &[f64], is_earlier| rounds.unwrap_or(values.len()) * repeats(gate.row.name, is_earlier);
        // A case that ended early would have gone on, had a check needed that.
        let size = |values, is_earlier: bool| {
            if grid.record.run.until.is_some() && !is_earlier { PLENTY } else { size(values, is_earlier) }
        };
        Some(Self { method, baseline_n: size(&old.values, baseline.earlier), n: size(&new.values, false) })
    }
}

fn validate_gate(grid: &Grid, gate: &Gate) -> Result<(), Problem> {
    let (metric, relative) = (gate.metric, gate.kind == CheckKind::MaxRegression);
    let sides = || [Some(gate.column), gate.baseline().filter(|_| relative)].into_iter().flatten();
    // A benchmark that failed or was skipped makes its own check inconclusive, and the rest of its suite is still gated.
    let has_nothing = |side: &Column| side.samples > 0 && gate.row.metrics.iter().all(|it| side.measured(it).is_none());
    let is_parsed = |case: &Case| {
        case.parent.is_some()
            || case.format.is_some()
            || grid.record.inputs.iter().any(|input| input.format.is_parsed())
    };
    if sides().any(has_nothing) && gate.row.listed.is_some_and(is_parsed) {
        return Ok(());
    }
    for column in sides() {
        if let Some(reason) = column.series(metric).filter(|series| series.values.is_empty()).and_then(|s| s.missing) {
            let place = words::place(gate.row.name, &column.name);
            return Err(Problem::input(format!("the check on `{metric}` cannot fail: {place} lacks it ({reason})"))
                .help("measure on a host that provides the metric, or check another one"));
        }
    }
    if gate.column.samples > 0 && gate.column.series(metric).is_none() {
        let place = words::place(gate.row.name, &gate.column.name);
        return Err(Problem::input(format!("the check on `{metric}` cannot fail: {place} lacks it"))
            .help("make that variant report the metric, or narrow the check with `case` or `variant`"));
    }
    if relative && grid.metric(metric).better.is_none() {
        let help = if grid.record.inputs.iter().any(|input| input.format == InputFormat::Gobench) {
            format!("add the line `Unit {metric} better=lower`, or `better=higher`, to an input")
        } else {
            format!("say which way is better in the scenario: `metrics: {{{metric}: {{better: lower}}}}`, or `higher`")
        };
        return Err(Problem::input(format!("`{metric}` has no direction, so it cannot regress")).help(help));
    }
    Ok(())
}

/// Explains a check that applies to nothing, by the first of its filters that left no match.
fn why_no_match(grid: &Grid, check: &Check) -> Problem {
    if gates::limits(check).next().is_none() {
        return Problem::input("a check has no limit").help("give it `max-regression`, `max` or `min`");
    }
    let mut rows: Vec<&Row> = gates::matching_rows(grid, check).collect();
    if rows.is_empty() {
        return match &check.case {
            Some(glob) if !grid.rows.is_empty() => {
                Problem::input(format!("the check's `case: {glob}` matches no case"))
                    .suggest(glob, grid.rows.iter().map(|row| row.name))
            }
            _ => Problem::input("there are no samples to check").help("measure at least one case"),
        };
    }
    if let Some(metric) = &check.metric {
        let known: IndexSet<&str> = rows.iter().flat_map(|row| &row.metrics).copied().collect();
        rows.retain(|row| row.metrics.contains(metric.as_str()));
        if rows.is_empty() {
            let cases =
                check.case.as_ref().map_or("no case".to_owned(), |glob| format!("no case that matches `{glob}`"));
            return Problem::input(format!("the check on `{metric}` cannot fail: {cases} has that metric"))
                .suggest(metric, known);
        }
    }
    if !rows.iter().any(|row| gates::applies_to(row, check)) {
        let name = rows[0].name;
        return Problem::input(format!("the check matches only `{name}`, the process that runs the benchmarks"))
            .help(format!("write `case: {name}/*` for its benchmarks, or `case: {name}` for the process itself"));
    }
    let variants: IndexSet<&str> = rows.iter().flat_map(|row| row.own_columns()).map(|column| &*column.name).collect();
    if let Some(glob) = &check.variant
        && !variants.iter().copied().any(matcher(Some(glob)))
    {
        return Problem::input(format!("the check's `variant: {glob}` matches no variant")).suggest(glob, variants);
    }
    let metric = check.metric.as_deref().unwrap_or(rows[0].main_metric());
    if check.max_regression.is_none() {
        return Problem::input(format!(
            "the check on `{metric}` cannot fail: no variant that it matches has that metric"
        ))
        .help("widen its `variant`, or check another metric");
    }
    let help = if grid.record.baseline.is_some() {
        "the baseline must have a case and variant of the same names, with this metric"
    } else if !grid.record.inputs.is_empty() {
        "give two inputs that share a case with this metric, or split one with `--by`"
    } else if check.variant.is_some() && variants.len() > 1 {
        "the first variant is the baseline: let the check's `variant` match a later one"
    } else {
        "add a second variant, pass `--baseline DIR`, or set an absolute limit with `max` or `min`"
    };
    Problem::input(format!("`max-regression` on `{metric}` has nothing to compare against")).help(help)
}

fn too_few(record: &Record, case: &str, metric: &str, sizes: &Sizes, gated: usize) -> Problem {
    let needed = design::rounds_needed(gated, sizes.method);
    let (have, need) = match sizes.method {
        Method::Paired => (count(sizes.n, "round"), format!("{needed} rounds")),
        _ => (format!("{} and {}", sizes.baseline_n, count(sizes.n, "sample")), format!("{needed} samples a side")),
    };
    let among = if gated > 1 { format!(" among {gated} gated comparisons") } else { String::new() };
    let mut help = words::measure_more(record, Some(needed));
    if record.baseline.is_some() && sizes.baseline_n < needed as usize {
        help += ", for the baseline too";
    }
    Problem::input(format!(
        "the check on `{metric}` cannot fail: `{case}` has too few samples ({have}), and significance{among} takes {need}"
    ))
    .help(help)
}
