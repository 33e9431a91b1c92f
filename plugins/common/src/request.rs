//! Reads no more of a request than most reports need.

use runner_sdk::serde_json::Value;
use runner_sdk::{
    Analysis, CaseLayout, CheckResult, Comparison, Geomean, Map, PooledHistogram, Profile, Record, Request, Summary,
    Terminal, Warning,
};
use serde::Deserialize;

/// A request without its `steps`, which are a third of a large one.
#[derive(Deserialize)]
pub struct WithoutSteps {
    version: u32,
    #[serde(default)]
    options: Map<Value>,
    #[serde(default)]
    terminal: Terminal,
    record: Record,
    analysis: Findings,
    #[serde(default)]
    profiles: Vec<Profile>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Findings {
    cases: Vec<CaseLayout>,
    summaries: Vec<Summary>,
    comparisons: Vec<Comparison>,
    geomeans: Vec<Geomean>,
    histograms: Vec<PooledHistogram>,
    checks: Vec<CheckResult>,
    checks_error: Option<String>,
    warnings: Vec<Warning>,
}

impl WithoutSteps {
    /// The request, for as long as the plugin runs: its end frees it far sooner than dropping would.
    pub fn keep(self) -> &'static Request {
        let (found, mut it) = (self.analysis, Analysis::default());
        (it.cases, it.summaries, it.comparisons) = (found.cases, found.summaries, found.comparisons);
        (it.geomeans, it.histograms, it.warnings) = (found.geomeans, found.histograms, found.warnings);
        (it.checks, it.checks_error) = (found.checks, found.checks_error);
        let mut request = Request::default();
        (request.version, request.options, request.terminal) = (self.version, self.options, self.terminal);
        (request.record, request.analysis, request.profiles) = (self.record, it, self.profiles);
        Box::leak(Box::new(request))
    }
}

#[cfg(test)]
mod tests {
    use runner_sdk::serde_json::{from_value, json, to_value};

    use super::*;

    /// A part that the analysis gains fails here until it is read.
    #[test]
    fn every_other_part_of_the_analysis_is_kept() {
        let mut whole = to_value(Request::default()).unwrap();
        let check = json!({"case": "", "variant": "", "metric": "", "status": "pass", "kind": "max", "limit": 1});
        for part in whole["analysis"].as_object_mut().unwrap().values_mut() {
            *part = if part.is_array() { json!([check]) } else { json!("text") };
        }
        let mut expected: Request = from_value(whole.clone()).unwrap();
        assert!(expected.analysis.steps.pop().is_some());
        assert_eq!(*from_value::<WithoutSteps>(whole).unwrap().keep(), expected);
    }
}
