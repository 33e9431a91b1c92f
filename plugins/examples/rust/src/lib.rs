//! A report plugin for `runner`: the comparisons that changed by at least `threshold` percent.

use runner_sdk::{Request, Response, Result};
use serde::Serialize;

runner_sdk::plugin!(report);

/// The variables of `template.j2`.
#[derive(Serialize)]
struct Data {
    rows: Vec<Row>,
    compared: usize,
}

#[derive(Serialize)]
struct Row {
    case: String,
    variant: String,
    metric: String,
    change: Option<f64>,
}

fn report(request: Request) -> Result<Response<Data>> {
    let threshold = request.option::<f64>("threshold")?.unwrap_or(0.0);
    let compared = request.analysis.comparisons.len();
    let mut rows = Vec::new();
    for comparison in request.analysis.comparisons {
        // A rise from zero has no percentage.
        let change = comparison.change;
        let is_large = change.is_none_or(|it| it.abs() * 100.0 >= threshold);
        if comparison.significant && is_large {
            rows.push(Row { case: comparison.case, variant: comparison.variant, metric: comparison.metric, change });
        }
    }
    let template = include_str!("../template.j2");
    Ok(Response::new(Data { rows, compared }).template(template))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_threshold_leaves_small_changes_out() -> Result<()> {
        let json = std::fs::read_to_string("request.json")?;
        let mut request: Request = runner_sdk::serde_json::from_str(&json)?;
        assert_eq!(report(request.clone())?.data.rows.len(), 2);

        request.options.insert("threshold".into(), 10.into());
        assert_eq!(report(request)?.data.rows.len(), 1);
        Ok(())
    }
}
