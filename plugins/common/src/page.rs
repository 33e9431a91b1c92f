//! What surrounds the tables: what was run and where, how it ended, and its checks.

use runner_sdk::{CheckStatus, Input, Map, Record, Status, Warning};
use serde::Serialize;

use crate::names::{count, line, quoted};
use crate::view::{View, distinct};
use crate::{history, hosts};

#[derive(Serialize)]
pub struct Page {
    /// The option `title` if there is one, else the scenario's name or the inputs' labels.
    pub title: String,
    /// The scenario's description.
    pub description: Option<String>,
    /// Lines about the host, the inputs, the baseline and what is not shown.
    pub facts: Vec<String>,
    /// Why the record is not complete, or its checks are not applied.
    pub notice: Option<String>,
    /// Failures come first. More than 10 passes are one entry, and with a `notice` there are none.
    pub checks: Vec<Check>,
    /// What to try next, a sentence each.
    pub hints: Vec<String>,
    /// What a bisection found, or whether the hosts of a run agree. With neither, the key is absent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<String>,
}

/// The outcome of a check.
#[derive(Serialize)]
pub struct Check {
    /// Whether it passed.
    pub status: CheckStatus,
    /// The check and the reason.
    pub text: String,
}

impl Page {
    pub fn new(view: &View) -> Self {
        let record = &view.request.record;
        let hidden = view.request.analysis.cases.len() - view.cases.len();
        let mut facts =
            vec![host(record), config(record).iter().map(|(k, v)| format!("{k}: {v}")).collect::<Vec<_>>().join(", ")];
        facts.extend(hosts::fact(record));
        facts.extend(record.baseline.iter().map(|baseline| format!("baseline: {}", baseline.path)));
        facts.extend(lockstep(view));
        if hidden > 0 {
            facts.push(format!(
                "not shown without the option harness=true: {} that ran benchmarks",
                count(hidden, "case")
            ));
        }
        facts.extend(extent(view));
        Self {
            title: title(view),
            description: record.scenario.description.as_deref().map(|text| line(text.trim())),
            facts: facts.iter().filter(|fact| !fact.is_empty()).map(|fact| line(fact)).collect(),
            notice: notice(record).or_else(|| {
                let error = view.request.analysis.checks_error.as_ref()?;
                Some(format!("No check is applied, since {}.", sentence(view, error)))
            }),
            checks: checks(view),
            findings: crate::bisect::findings(record).into_iter().chain(hosts::finding(view)).collect(),
            hints: view.request.analysis.hints.iter().map(|hint| sentence(view, hint)).collect(),
        }
    }
}

fn title(view: &View) -> String {
    let record = &view.request.record;
    let labels = || record.inputs.iter().map(|input| quoted(&input.label));
    match record.inputs.len() {
        _ if history::is_history(view) => line(&record.scenario.name),
        0 | 1 => line(&record.scenario.name),
        _ if !view.request.analysis.ordered => Vec::from_iter(labels()).join(" vs "),
        inputs => format!(
            "{inputs} inputs, from {}",
            [labels().next(), labels().next_back()].map(Option::unwrap_or_default).join(" to ")
        ),
    }
}

/// The ends of a history, or of a run of many revisions.
fn extent(view: &View) -> Option<String> {
    let record = &view.request.record;
    if history::is_history(view) {
        let [first, last] = [0, record.inputs.len().checked_sub(1)?].map(|position| history::brief(view, position));
        return Some(format!("{}, from {first} to {last}", count(record.inputs.len(), "input")));
    }
    let variants = &record.cases.first().filter(|_| view.request.analysis.ordered)?.variants;
    let revisions = Vec::from_iter(variants.iter().filter_map(|variant| variant.revision.as_ref()));
    let [first, last] = [revisions.first()?, revisions.last()?].map(|revision| history::commit(revision));
    record.inputs.is_empty().then(|| format!("{}, from {first} to {last}", count(revisions.len(), "revision")))
}

pub fn notice(record: &Record) -> Option<String> {
    let ending = match (record.status, &record.error) {
        (Status::Complete, _) => return None,
        (Status::Interrupted, _) => "The run was interrupted".to_owned(),
        (Status::Failed, None) => "The run failed".to_owned(),
        (Status::Failed, Some(error)) => format!("The run failed ({})", line(error.trim())),
    };
    Some(format!("{ending}, so these results are incomplete."))
}

/// Every warning, with its advice.
pub fn warnings(view: &View) -> Vec<String> {
    let warnings = view.request.record.warnings.iter().chain(&view.request.analysis.warnings);
    let write = |warning: &Warning| {
        let advice = warning.advice.as_ref().map_or(String::new(), |advice| format!(" ({advice})"));
        sentence(view, &format!("{}{advice}", warning.message))
    };
    Map::from_iter(warnings.map(|warning| (write(warning), ()))).into_keys().collect()
}

/// A sentence of the runner's, without the backticks around its names, unless some could be part of a name.
pub fn sentence(view: &View, text: &str) -> String {
    let are_quotes = !view.has_backticks && text.matches('`').count().is_multiple_of(2);
    if are_quotes { line(&text.replace('`', "")) } else { line(text) }
}

/// The configuration lines that hold for every input of `runner compare`.
pub fn config(record: &Record) -> Vec<(&String, &String)> {
    let holds = |input: &Input, key: &String, value: &String| input.config.get(key) == Some(value);
    let first = record.inputs.first().into_iter().flat_map(|input| &input.config);
    first.filter(|(key, value)| record.inputs.iter().all(|input| holds(input, key, value))).collect()
}

/// Which metrics are those of lockstep rounds.
fn lockstep(view: &View) -> Option<String> {
    let summaries = view.request.analysis.summaries.iter().filter(|summary| summary.lockstep);
    let metrics = distinct(summaries.map(|summary| &*summary.metric)).join(", ");
    (!metrics.is_empty()).then(|| format!("in lockstep, at once on one CPU: {metrics}"))
}

fn host(record: &Record) -> String {
    let host = &record.host;
    let kernel = host.kernel.as_ref().map(|kernel| format!("Linux {kernel}"));
    let cpus = host.cpu_count.map(|cpus| count(cpus as usize, "CPU"));
    [host.cpu.clone(), cpus, kernel].into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn checks(view: &View) -> Vec<Check> {
    /// More passes than this are counted and not listed.
    const MOST_PASSES: usize = 10;
    let request = view.request;
    if !view.applies_checks() {
        return Vec::new();
    }
    let mut checks = Vec::new();
    for status in [CheckStatus::Fail, CheckStatus::Inconclusive, CheckStatus::Pass] {
        let results: Vec<_> = request.analysis.checks.iter().filter(|check| check.status == status).collect();
        if status == CheckStatus::Pass && results.len() > MOST_PASSES {
            checks.push(Check { status, text: format!("{} are inside their limits", count(results.len(), "check")) });
            continue;
        }
        checks.extend(results.iter().map(|check| {
            let (variant, case) = (quoted(&check.variant), quoted(&check.case));
            Check {
                status,
                text: line(&format!("{} of {variant} in {case}: {}", check.metric, sentence(view, &check.reason))),
            }
        }));
    }
    checks
}
