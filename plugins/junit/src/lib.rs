//! `junit`: the checks as test cases, for the test page of a CI system. A test is red only if the run's exit code is
//! not 0, or the record is a shard, whose checks cannot be applied.

mod figures;

use std::collections::HashMap;

use plugin_common::cells::as_typed;
use plugin_common::drawn::draw_why;
use plugin_common::names::{Names, line, quoted};
use plugin_common::options::Options;
use plugin_common::page::{self, Page};
use plugin_common::verdict::verdict;
use plugin_common::view::View;
use plugin_common::why::Why;
use runner_sdk::{
    CPU_TIME, CheckKind, CheckResult, CheckStatus, Request, Response, Result, SEC_PER_OP, SYSTEM_TIME, Statistic,
    Status, USER_TIME, WALL_TIME, figure,
};
use serde::Serialize;

runner_sdk::plugin!(report, without_samples, without_steps, dry_run);

#[derive(Serialize)]
struct Data {
    /// The suite's name, and each test's `classname`.
    title: String,
    /// When the run started.
    started: Option<String>,
    /// The seconds that it took, or if that is unknown the sum of the tests' times.
    duration: f64,
    /// Lines about the scenario and the host.
    facts: Vec<String>,
    /// One for each check, case and variant, or with no checks for each case and variant. No two have one name.
    tests: Vec<Test>,
    /// The verdict, in one sentence.
    verdict: String,
    /// The warnings, as sentences.
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Test {
    /// Its name. That holds no measured figure, since CI systems follow a test from run to run by it.
    name: String,
    /// The median `wall-time` in seconds, rounded to a millisecond, or 0.
    time: f64,
    /// What is wrong. A test that passed has `null`.
    problem: Option<Problem>,
    /// Its figures, after the reason if a check passed. A failed check of a time ends in its explanation, if any.
    lines: Vec<String>,
}

#[derive(Serialize)]
struct Problem {
    /// `failure` for a check that fails the run, `error` for a run that could not be gated, and else `skipped`.
    element: &'static str,
    /// `fail` or `inconclusive` for a check. `failed` or `interrupted` in a further test `the run completes`.
    /// `unusable-check` in a further test `the checks can be applied`. `not-applied` in every other test, after such an
    /// error. `missing` where the main metric was not measured.
    #[serde(rename = "type")]
    kind: &'static str,
    /// The reason.
    message: String,
}

fn report(request: Request) -> Result<Response<Data>> {
    let request = plugin_common::keep(request);
    let options = Options::new(&request.options, &["title", "harness"])?;
    let view = View::new(request, options.flag("harness")?);
    let (record, page) = (&request.record, Page::new(&view));
    let mut tests = Vec::from_iter(page.notice.map(|notice| match record.status {
        Status::Complete => whole("the checks can be applied", problem("error", "unusable-check", &notice)),
        Status::Interrupted => whole("the run completes", problem("error", "interrupted", &notice)),
        Status::Failed => whole("the run completes", problem("error", "failed", &notice)),
    }));
    let is_void = !tests.is_empty();
    if record.scenario.checks.is_empty() {
        tests.extend(measurements(&view, is_void));
    }
    tests.extend(request.analysis.checks.iter().map(|result| check(&view, result, is_void)));
    // Jenkins fails a build whose report has no test.
    if tests.is_empty() {
        tests.push(whole("the run completes", problem("skipped", "missing", "nothing was measured")));
    }
    number_twins(&mut tests);

    let title = line(&options.text("title")?.unwrap_or_else(|| record.scenario.name.clone()));
    let data = Data {
        title: if title.trim().is_empty() { "runner".to_owned() } else { title },
        started: record.run.started.as_deref().map(line),
        duration: seconds(record.run.duration.unwrap_or_else(|| tests.iter().map(|test| test.time).sum())),
        facts: page.description.into_iter().chain(page.facts).collect(),
        tests,
        verdict: verdict(&view, None),
        warnings: page::warnings(&view),
    };
    Ok(Response::new(data).template(include_str!("../template.j2")))
}

/// With `is_void`, the runner applied no check.
fn check(view: &View, check: &CheckResult, is_void: bool) -> Test {
    let CheckResult { case, variant, metric, .. } = check;
    let bound = figure::quantity(check.limit, view.unit(metric));
    let limit = match check.kind {
        CheckKind::Max => format!("max {bound}"),
        CheckKind::Min => format!("min {bound}"),
        _ => format!("max-regression {}", as_typed(check.limit)),
    };
    let limit = if check.of == Statistic::Median { limit } else { format!("{limit} of {}", check.of) };
    let reason = page::sentence(view, &check.reason);
    let problem = match check.status {
        _ if is_void => problem("skipped", "not-applied", "no check was applied"),
        CheckStatus::Pass => None,
        CheckStatus::Fail => problem("failure", "fail", &reason),
        CheckStatus::Inconclusive if view.request.record.run.strict => {
            problem("failure", "inconclusive", &format!("inconclusive, which --strict counts as a failure: {reason}"))
        }
        CheckStatus::Inconclusive => problem("skipped", "inconclusive", &format!("inconclusive: {reason}")),
    };
    let baseline = view.comparison(case, metric, variant).map(|comparison| &comparison.baseline);
    let figures = baseline.into_iter().chain([variant]).filter_map(|it| figures::describe(view, case, metric, it));
    let has_failed = problem.as_ref().is_some_and(|problem| problem.element == "failure");
    let why = has_failed.then(|| why(view, check)).flatten().unwrap_or_default();
    Test {
        name: line(&format!("{case}: {metric} of {}, {limit}", quoted(variant))),
        time: time(view, case, variant),
        lines: problem
            .is_none()
            .then_some(reason)
            .into_iter()
            .chain(figures)
            .chain(why.lines().map(str::to_owned))
            .collect(),
        problem,
    }
}

/// What makes the variant slower, if the check is of a time.
fn why(view: &View, check: &CheckResult) -> Option<String> {
    let is_time = [WALL_TIME, CPU_TIME, USER_TIME, SYSTEM_TIME, SEC_PER_OP].contains(&&*check.metric);
    let mut explanations = view.request.analysis.explanations.iter().filter(|it| is_time && it.delta > 0.0);
    let explanation = explanations.find(|it| it.case == check.case && it.variant == check.variant)?;
    let drawn = draw_why(&Why::new(view, &Names::new(view), explanation), false, usize::MAX);
    Some(drawn.spans.into_iter().map(|span| span.text).collect())
}

/// With no checks, a test for each case and variant. It passes if it was measured, whatever the figures say.
fn measurements(view: &View, is_void: bool) -> Vec<Test> {
    let mut tests = Vec::new();
    for layout in &view.cases {
        let (case, main) = (&layout.case, &layout.main_metric);
        for variant in layout.variants.iter().filter(|name| !name.ends_with(runner_sdk::BASELINE_SUFFIX)) {
            let summary = view.summary(case, main, variant);
            let problem = match summary.and_then(|summary| summary.median) {
                _ if is_void => problem("skipped", "not-applied", "the run did not complete"),
                Some(_) => None,
                None => {
                    let reason = summary.and_then(|summary| summary.missing.as_deref()).unwrap_or("no samples");
                    problem("skipped", "missing", &format!("{main} was not measured: {reason}"))
                }
            };
            let lines = layout.metrics.iter().filter_map(|metric| figures::describe(view, case, metric, variant));
            let name = line(&format!("{case}: {}", quoted(variant)));
            tests.push(Test { name, time: time(view, case, variant), problem, lines: lines.collect() });
        }
    }
    tests
}

/// A test of the run as a whole.
fn whole(name: &str, problem: Option<Problem>) -> Test {
    Test { name: name.to_owned(), time: 0.0, problem, lines: Vec::new() }
}

fn problem(element: &'static str, kind: &'static str, message: &str) -> Option<Problem> {
    Some(Problem { element, kind, message: line(message) })
}

/// That of one execution, which CI systems can plot.
fn time(view: &View, case: &str, variant: &str) -> f64 {
    seconds(view.summary(case, WALL_TIME, variant).and_then(|summary| summary.median).unwrap_or(0.0))
}

/// Some readers take no sign, and no more than three decimals.
fn seconds(time: f64) -> f64 {
    (time.clamp(0.0, 1e9) * 1e3).round() / 1e3
}

/// GitLab shows only one of the tests that share a name.
fn number_twins(tests: &mut [Test]) {
    let mut seen = HashMap::<String, usize>::new();
    for test in tests {
        while let Some(twins) = seen.get_mut(&test.name) {
            *twins += 1;
            test.name += &format!(" ({twins})");
        }
        seen.insert(test.name.clone(), 1);
    }
}
