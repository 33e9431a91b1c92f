//! `runner history`: where many results moved to a new level.

use anyhow::Result;

use super::Exit;
use super::compare::ParserArgs;
use super::report::{RenderArgs, Setting, render};
use crate::compare::{Options, history};
use crate::parser::Parsers;
use crate::units;

#[derive(clap::Args)]
pub struct Args {
    /// `[label=]path[#variant]`: what `compare` takes, or a folder of such inputs
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<String>,
    /// Follow and gate only this metric; may be repeated
    #[arg(long = "metric", value_name = "METRIC")]
    metrics: Vec<String>,
    /// Leave out shifts and drift that are smaller than this [default: 1%]
    #[arg(long, value_name = "X%", value_parser = units::parse_share)]
    min_change: Option<f64>,
    /// Exit with 1 while the latest level of the main metric, or of each --metric, is this much worse than the one before
    #[arg(long, value_name = "X%", value_parser = units::parse_share)]
    max_regression: Option<f64>,
    /// Have --max-regression go by this metric
    #[arg(long, value_name = "METRIC", conflicts_with = "metrics")]
    main_metric: Option<String>,
    /// Fail a check that is inconclusive too
    #[arg(long, requires = "max_regression")]
    strict: bool,
    /// Split Go benchmark text into inputs by a configuration key (commit), or into series by a name key (/size)
    #[arg(long, value_name = "KEY")]
    by: Option<String>,
    /// Disregard a fact that tells hosts apart, such as kernel, or a configuration key; may be repeated
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    ignore: Vec<String>,
    #[command(flatten)]
    parser: ParserArgs,
    #[command(flatten)]
    render: RenderArgs,
}

pub fn run(args: Args) -> Result<Exit> {
    let Args { inputs, metrics, min_change, max_regression, main_metric, strict, by, ignore, .. } = args;
    let reports = args.render.load()?;
    let (parser, parsers) = (args.parser.spec()?, Parsers::new(args.render.limits()));
    let options =
        Options { metrics, max_regression, main_metric, strict, by, ignore, parser, parsers, ..Options::default() };
    let (record, analysis) = &mut history::load(&inputs, &options, min_change)?;
    render(&reports, record, analysis, &mut Vec::new(), Setting::default()).show()
}
