//! The flags that decide what a run does, and the words in which a record keeps them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::cli::report::RenderArgs;
use crate::cli::revisions::{Resolved, RevisionArgs};
use crate::cli::scenario;
use crate::compare::Earlier;
use crate::format::{Sample, Split};
use crate::gobench::lineage;
use crate::plan::{Case, MOST_SHARDS, Overrides, Plan, Shard};
use crate::problem::Problem;
use crate::report::Report;
use crate::scenario::{Document, MOST_ROUNDS};

/// What `run` and `bench` share.
#[derive(clap::Args)]
pub struct Flags {
    /// The result folder, which must hold no record yet [default: results/NAME-TIME]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub selection: Selection,
    /// Compare each variant with its namesake in this earlier result
    #[arg(long, value_name = "DIR")]
    pub baseline: Option<PathBuf>,
    /// Fail when a check is inconclusive
    #[arg(long)]
    pub strict: bool,
    #[command(flatten)]
    pub render: RenderArgs,
}

/// The flags that decide what runs, which `plan` takes too.
#[derive(clap::Args)]
pub struct Selection {
    /// Replace a param's default or narrow a matrix axis; VARIANT.K=V sets one variant's param
    #[arg(long, value_name = "K=V")]
    pub set: Vec<String>,
    /// Take exactly this many samples of each variant, whatever `precision` or `until` asks for
    #[arg(short, long, visible_alias = "runs", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MOST_ROUNDS as i64))]
    pub rounds: Option<u32>,
    /// How the variants take turns; lockstep runs them at once on one CPU [default: interleaved]
    #[arg(long, value_name = "interleaved|sequential|lockstep")]
    pub order: Option<String>,
    /// Add rounds until every check passes or fails, or with no check until the verdict is clear
    #[arg(long, value_name = "decided", conflicts_with = "rounds")]
    pub until: Option<String>,
    /// After a failure or a timeout: end the run, record the sample as missing, or time a failure anyway [default: stop]
    #[arg(long, value_name = "stop|missing|ignore")]
    pub on_failure: Option<String>,
    /// Have the verdict, `precision` and checks with no metric go by this metric
    #[arg(long, value_name = "METRIC")]
    pub main_metric: Option<String>,
    /// Name the functions behind each change, from further executions after the timed ones
    #[arg(long)]
    pub explain: bool,
    #[command(flatten)]
    pub revisions: RevisionArgs,
    /// Run only the cases that match, or all of a workload with this name; may be repeated
    #[arg(long = "case", value_name = "GLOB")]
    cases: Vec<String>,
    /// Run only the variants that match, with the first of them as the baseline; may be repeated
    #[arg(long = "variant", value_name = "GLOB")]
    variants: Vec<String>,
}

/// How `run` is spread over machines.
#[derive(clap::Args)]
#[command(next_help_heading = "Many machines")]
pub struct Spread {
    /// Run only the I-th of N parts, from 1; `runner merge` joins them
    #[arg(long, value_name = "I/N", group = "spread")]
    shard: Option<Shard>,
    /// Give each shard whole cases, or a share of every case's rounds [default: cases]
    #[arg(long, requires = "spread", value_parser = PossibleValuesParser::new(["cases", "rounds"]).map(split))]
    split: Option<Split>,
    /// Run the shards as a job array of this scheduler, and merge them
    #[arg(long, value_name = "SCHEDULER", value_parser = ["slurm"], group = "spread", requires = "shards")]
    on: Option<String>,
    /// The number of shards for `--on`
    #[arg(long, value_name = "N", requires = "on", value_parser = clap::value_parser!(u32).range(1..=i64::from(MOST_SHARDS)))]
    pub shards: Option<u32>,
    /// An argument for sbatch, such as --partition=bench; may be repeated
    #[arg(long = "slurm-arg", value_name = "ARG", allow_hyphen_values = true)]
    pub slurm_arguments: Vec<String>,
}

fn split(word: String) -> Split {
    if word == "rounds" { Split::Rounds } else { Split::Cases }
}

/// Reads flags that do not come from the command line.
pub fn parse<T: clap::Args + clap::FromArgMatches>(words: &[String]) -> Result<T, clap::Error> {
    let command = T::augment_args(clap::Command::new("runner").no_binary_name(true).disable_help_flag(true));
    T::from_arg_matches(&command.try_get_matches_from(words)?)
}

/// `--NAME=VALUE` for each value.
fn words<T: ToString>(name: &str, values: impl IntoIterator<Item = T>) -> Vec<String> {
    values.into_iter().map(|value| format!("--{name}={}", value.to_string())).collect()
}

impl Spread {
    pub fn split(&self) -> Split {
        self.split.unwrap_or_default()
    }

    pub fn shard(&self) -> Option<Shard> {
        self.shard.map(|shard| Shard { split: self.split(), ..shard })
    }

    pub fn words(&self) -> Vec<String> {
        let shard = words("shard", self.shard.map(|Shard { index, count, .. }| format!("{index}/{count}")));
        let split = words("split", (self.split() == Split::Rounds).then_some("rounds"));
        [shard, split, words("on", &self.on), words("shards", self.shards)].concat()
    }
}

impl Flags {
    /// The report that the flags describe, or else those of the scenario.
    pub fn reports(&self, plan: &Plan<'_>) -> Result<Vec<Report>> {
        let reports =
            if self.render.is_empty() { scenario::reports(plan, self.render.limits()) } else { self.render.load() }?;
        if reports.iter().any(Report::needs_profile) && !plan.diagnostics.iter().any(|it| it.kind.merges()) {
            let help = "add `diagnostics: {hot: {type: cpu}}` to the scenario, or `--profile` to `runner bench`";
            return Err(Problem::input("`flamegraph` would have no profile to draw").help(help).into());
        }
        Ok(reports)
    }

    /// For a command that has no other flags of a run.
    pub fn for_output(out: Option<PathBuf>, render: RenderArgs) -> Result<Self> {
        Ok(Self { out, render, ..parse(&[])? })
    }

    /// The run that `--baseline` names, as it is at `path`.
    pub fn earlier(&self, plan: &Plan<'_>, path: Option<&Path>) -> Result<Option<Earlier>> {
        let load = |named| Earlier::load(path.unwrap_or(named), named, self.selection.selector(plan));
        self.baseline.as_deref().map(load).transpose()
    }

    /// All but where the result and its reports go.
    pub fn words(&self) -> Vec<String> {
        let Selection { set, rounds, order, until, on_failure, main_metric, explain, revisions, cases, variants } =
            &self.selection;
        let switches = [("--explain", *explain), ("--strict", self.strict)].into_iter().filter(|(_, is_on)| *is_on);
        [
            words("set", set),
            words("rounds", rounds),
            words("order", order),
            words("until", until),
            words("on-failure", on_failure),
            words("main-metric", main_metric),
            words("against", &revisions.against),
            words("revisions", &revisions.revisions),
            words("case", cases),
            words("variant", variants),
            words("baseline", self.baseline.as_deref().map(Path::display)),
            switches.map(|(name, _)| name.to_owned()).collect(),
        ]
        .concat()
    }
}

impl Selection {
    /// Whether an earlier run's sample is of something that this run was not told to leave out.
    fn selector(&self, plan: &Plan<'_>) -> impl Fn(&Sample) -> bool {
        let cases: HashMap<&str, &Case<'_>> = plan.cases.iter().map(|case| (&*case.name, case)).collect();
        move |sample| {
            let has_variant =
                |case: &&Case<'_>| self.variants.is_empty() || case.variants.iter().any(|it| it.name == sample.variant);
            !plan.is_narrowed || lineage(&sample.case).filter_map(|name| cases.get(name)).any(has_variant)
        }
    }

    /// The plan of a scenario with these flags, and its commits if it has any.
    pub fn plan<'s>(&self, document: &'s Document) -> Result<(Plan<'s>, Option<Resolved>)> {
        self.revisions.plan(document, self.overrides())
    }

    pub fn overrides(&self) -> Overrides {
        Overrides {
            set: self.set.clone(),
            rounds: self.rounds,
            order: self.order.clone(),
            until: self.until.clone(),
            on_failure: self.on_failure.clone(),
            main_metric: self.main_metric.clone(),
            explain: self.explain,
            cases: self.cases.clone(),
            variants: self.variants.clone(),
            lineups: Vec::new(),
        }
    }
}
