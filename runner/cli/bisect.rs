//! `runner bisect`: from two revisions to the commits at which a metric moved.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use super::progress::Bar;
use super::run::{Flags, conclude};
use super::{Exit, console, revisions};
use crate::bisect::{Bisection, Runs, Watcher};
use crate::builds::{self, Builder, Cache};
use crate::exec::Interrupt;
use crate::format::RangeReason;
use crate::format::words::count;
use crate::plan::Overrides;
use crate::problem::Problem;
use crate::{pack, units};

/// The flags of `run` that a bisection decides for itself.
const FOREIGN_FLAGS: [&str; 5] = ["against", "revisions", "baseline", "strict", "until"];

#[derive(clap::Args)]
#[command(mut_args(|arg| if FOREIGN_FLAGS.contains(&arg.get_id().as_str()) { arg.hide(true) } else { arg }))]
pub struct Args {
    /// The scenario or the pack
    file: PathBuf,
    /// The older git revision
    old: String,
    /// The newer one, which descends from it
    new: String,
    /// The metric to follow [default: each case's main metric]
    #[arg(long, value_name = "METRIC", conflicts_with = "main_metric")]
    metric: Option<String>,
    /// The smallest change that counts
    #[arg(long, value_name = "X%", default_value = "2%", value_parser = min_change)]
    min_change: f64,
    /// Add no rounds to a step after this long [default: the scenario's, or 60s]
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration, conflicts_with = "rounds")]
    max_time: Option<Duration>,
    #[command(flatten)]
    flags: Flags,
}

pub fn run(args: &Args) -> Result<Exit> {
    let flags = &args.flags;
    if flags.baseline.is_some() || flags.strict || !flags.selection.revisions.is_empty() {
        let problem = Problem::input("`bisect` chooses the commits to compare, and applies no checks");
        return Err(problem.help("leave out `--against`, `--revisions`, `--baseline` and `--strict`").into());
    }
    let (document, given) = (pack::open(&args.file)?, args.flags.selection.overrides());
    let main_metric = args.metric.clone().or(given.main_metric.clone());
    let overrides = Overrides { main_metric, until: Some("decided".to_owned()), ..given };
    let repository = revisions::repository(&document, &overrides)?;
    let line = repository.line(&args.old, &args.new)?;
    if line.len() < 2 {
        let problem = Problem::input(format!("`{}` and `{}` are the same commit", args.old, args.new));
        return Err(problem.help("name a revision from before the change, and one from after it").into());
    }
    let uncommitted = repository.head()?.and_then(|head| builds::warning(&[line.last().cloned()], &head));

    let interrupt = Interrupt::catch(Exit::Interrupted as i32).context("cannot catch signals")?;
    let builder =
        Builder { repository: &repository, cache: Cache::of_user()?, interrupt: &interrupt, say: &console::note };
    let watch = |cases| -> Watcher {
        let bar = Bar::new(cases);
        Box::new(move |at| bar.show(at))
    };
    let (env, spools) = (super::scenario::environment(), Default::default());
    let (max_time, limits, is_watched) = (args.max_time, args.flags.render.limits(), Bar::new(0).is_shown());
    let runs =
        Runs { document: &document, overrides, env, builder, max_time, limits, spools, watch: &watch, is_watched };
    let bisection = Bisection { runs, line, min_change: args.min_change };
    let plan = bisection.plan()?;
    let reports = args.flags.reports(&plan)?;
    uncommitted.iter().for_each(console::warn);
    console::note(&format!("bisecting {}", count(bisection.line.len() - 1, "commit")));
    let outcome = bisection.run(plan, args.flags.out.as_deref())?;
    drop(bisection);
    drop(interrupt);

    let ranges = outcome.record.bisect.iter().flat_map(|bisect| &bisect.ranges);
    let unfinished = ranges.filter(|range| range.reason == RangeReason::Unfinished);
    let unfinished =
        indexmap::IndexSet::<_>::from_iter(unfinished.map(|range| format!("{:.12} {:.12}", range.old, range.new)));
    let exit = conclude(outcome, reports, &[], &|_| Ok(()));
    unfinished
        .iter()
        .for_each(|ends| console::note(&format!("to go on, bisect again between {ends}; the builds are kept")));
    Ok(exit)
}

fn min_change(text: &str) -> Result<f64, String> {
    Some(units::parse_share(text)?).filter(|share| *share > 0.0).ok_or_else(|| "it must be more than 0%".to_owned())
}
