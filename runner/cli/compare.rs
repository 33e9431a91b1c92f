//! `runner compare`: results that were measured apart, or by other tools.

use anyhow::Result;
use serde_json::Value;

use super::Exit;
use super::report::{RenderArgs, Setting, option, publish};
use crate::compare::{self, Options};
use crate::format::Statistic;
use crate::parser::Parsers;
use crate::plan::ParserSpec;
use crate::problem::Problem;
use crate::scenario::{FileKind, FromText, OutputFormat};
use crate::units;

#[derive(clap::Args)]
pub struct Args {
    /// `[label=]path[#variant]`: a result folder, or the results of a benchmark harness or of hyperfine. The first is the baseline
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
    /// Disregard a configuration key, such as cpu; may be repeated
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    ignore: Vec<String>,
    #[command(flatten)]
    parser: ParserArgs,
    #[command(flatten)]
    render: RenderArgs,
}

#[derive(clap::Args)]
pub struct ParserArgs {
    /// Read the inputs with this .wasm file, or only in this format, such as criterion
    #[arg(long, value_name = "PLUGIN")]
    parser: Option<String>,
    /// An option for the parser; may be repeated
    #[arg(long = "parser-option", value_name = "K=V", value_parser = option, requires = "parser")]
    parser_options: Vec<(String, Value)>,
}

impl ParserArgs {
    /// With none, each input's content tells its format.
    pub fn spec(self) -> Result<Option<ParserSpec>, Problem> {
        let Some(name) = self.parser else { return Ok(None) };
        let options = self.parser_options.into_iter().collect();
        if FileKind::Plugin.is_a_path(&name) {
            return Ok(Some(ParserSpec { plugin: Some(name), options, ..ParserSpec::default() }));
        }
        match OutputFormat::from_text(&name) {
            _ if !options.is_empty() => {
                Err(Problem::input("`--parser-option` is for a .wasm file").help("leave it out"))
            }
            Ok(OutputFormat::Gobench | OutputFormat::Harness(crate::plan::AUTO)) => Ok(None),
            Ok(OutputFormat::Harness(format)) => Ok(Some(ParserSpec::built_in(format))),
            Ok(OutputFormat::Json) | Err(_) => Err(Problem::input(format!("there is no built-in parser `{name}`"))
                .help("name a .wasm file, or leave out `--parser`, so that the content decides")),
        }
    }
}

pub fn run(
    Args { inputs, metrics, max_regression, of, main_metric, strict, by, ignore, parser, render }: Args,
) -> Result<Exit> {
    let of = of.as_deref().map(Statistic::from_text).transpose()?.unwrap_or_default();
    let (parser, parsers) = (parser.spec()?, Parsers::new(render.limits()));
    let options = Options { metrics, max_regression, of, main_metric, strict, by, ignore, parser, parsers };
    let (loaded, reports) = rayon::join(|| compare::load(&inputs, &options), || render.load());
    let (record, profiles) = &mut loaded?;
    publish(&reports?, record, profiles, Setting::default()).show()
}
