//! `runner compare`: results that were measured apart, or by other tools.

use anyhow::Result;

use super::Exit;
use super::report::{RenderArgs, publish};
use crate::compare::{self, Options};
use crate::format::Statistic;
use crate::scenario::FromText;
use crate::units;

#[derive(clap::Args)]
pub struct Args {
    /// `[label=]path[#variant]`: a result folder, Go benchmark text or hyperfine's JSON. The first is the baseline
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<String>,
    /// Show and gate only this metric; may be repeated
    #[arg(long = "metric", value_name = "METRIC")]
    metrics: Vec<String>,
    /// Exit with 1 if the main metric, or each --metric, got worse by more than this, such as 5%
    #[arg(long, value_name = "X%", value_parser = units::parse_share)]
    max_regression: Option<f64>,
    /// What --max-regression goes by: median (the default), mean, or a percentile such as p90
    #[arg(long, value_name = "FIGURE", requires = "max_regression")]
    of: Option<String>,
    /// Have the verdict and --max-regression go by this metric
    #[arg(long, value_name = "METRIC")]
    main_metric: Option<String>,
    /// Fail a check that is inconclusive too
    #[arg(long, requires = "max_regression")]
    strict: bool,
    /// Split Go benchmark text into variants by a configuration key (note) or a name key (/size)
    #[arg(long, value_name = "KEY")]
    by: Option<String>,
    /// Disregard a configuration key of Go benchmark text; may be repeated
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    ignore: Vec<String>,
    #[command(flatten)]
    render: RenderArgs,
}

pub fn run(
    Args { inputs, metrics, max_regression, of, main_metric, strict, by, ignore, render }: Args,
) -> Result<Exit> {
    let of = of.as_deref().map(Statistic::from_text).transpose()?.unwrap_or_default();
    let options = Options { metrics, max_regression, of, main_metric, strict, by, ignore };
    // The process is about to end, and freeing the samples of large inputs one by one would take a third of its time.
    let (record, profiles) = &compare::load(&inputs, &options)?;
    publish(&render.load()?, record, profiles, None, &[])
}
