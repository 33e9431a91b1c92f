//! Writes the JSON request that a plugin or a template reads.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::Value;

use crate::format::{
    Analysis, Baseline, CaseLayout, CheckResult, Comparison, Geomean, Map, PooledHistogram, Profile, Record, Sample,
    Summary, Terminal, VERSION, Warning,
};

/// What every report of one record is about.
pub struct Results<'a> {
    pub record: &'a Record,
    pub analysis: &'a Analysis,
    pub profiles: &'a [Profile],
}

/// The parts of the request that a plugin has asked not to get.
#[derive(Clone, Copy, Default)]
pub(super) struct Omitted {
    pub samples: bool,
    pub sample_histograms: bool,
    pub steps: bool,
}

/// [`crate::format::Request`], over borrowed parts.
pub(super) struct Request<'a> {
    pub results: &'a Results<'a>,
    pub options: &'a Map<Value>,
    pub terminal: Terminal,
}

#[derive(Serialize)]
struct Written<'a> {
    version: u32,
    options: &'a Map<Value>,
    terminal: Terminal,
    record: &'a Record,
    analysis: WrittenAnalysis<'a>,
    profiles: &'a [Profile],
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct WrittenAnalysis<'a> {
    cases: &'a [CaseLayout],
    summaries: &'a [Summary],
    comparisons: &'a [Comparison],
    steps: &'a [Comparison],
    geomeans: &'a [Geomean],
    histograms: &'a [PooledHistogram],
    checks: &'a [CheckResult],
    checks_error: &'a Option<String>,
    warnings: &'a [Warning],
    caveats: &'a Map<String>,
}

impl Request<'_> {
    pub fn write(&self, omitted: Omitted, json: impl Write) -> io::Result<()> {
        let Self { results: &Results { record, analysis, profiles }, options, terminal } = *self;
        let mut samples = record.samples.iter().chain(record.baseline.iter().flat_map(|baseline| &baseline.samples));
        let record = if omitted.samples {
            &with_samples(record, |_| Vec::new())
        } else if omitted.sample_histograms && samples.any(|sample| !sample.histograms.is_empty()) {
            &with_samples(record, |samples| samples.iter().map(without_histograms).collect())
        } else {
            record
        };
        let Analysis {
            cases,
            summaries,
            comparisons,
            steps,
            geomeans,
            histograms,
            checks,
            checks_error,
            warnings,
            caveats,
        } = analysis;
        let steps = if omitted.steps { &[] } else { &steps[..] };
        let analysis = WrittenAnalysis {
            cases,
            summaries,
            comparisons,
            steps,
            geomeans,
            histograms,
            checks,
            checks_error,
            warnings,
            caveats,
        };
        Ok(serde_json::to_writer(json, &Written { version: VERSION, options, terminal, record, analysis, profiles })?)
    }

    /// The whole request as JSON.
    pub fn text(&self) -> anyhow::Result<String> {
        let mut json = Vec::new();
        self.write(Omitted::default(), &mut json)?;
        Ok(String::from_utf8(json)?)
    }
}

/// Goes field by field, since cloning the whole record would copy the samples first.
fn with_samples(record: &Record, keep: fn(&[Sample]) -> Vec<Sample>) -> Record {
    Record {
        version: record.version,
        status: record.status,
        error: record.error.clone(),
        scenario: record.scenario.clone(),
        run: record.run.clone(),
        host: record.host.clone(),
        metrics: record.metrics.clone(),
        cases: record.cases.clone(),
        samples: keep(&record.samples),
        artifacts: record.artifacts.clone(),
        conditions: record.conditions.clone(),
        warnings: record.warnings.clone(),
        inputs: record.inputs.clone(),
        baseline: record.baseline.as_ref().map(|baseline| Baseline {
            path: baseline.path.clone(),
            started: baseline.started.clone(),
            host: baseline.host.clone(),
            samples: keep(&baseline.samples),
        }),
    }
}

fn without_histograms(sample: &Sample) -> Sample {
    Sample {
        case: sample.case.clone(),
        variant: sample.variant.clone(),
        round: sample.round,
        metrics: sample.metrics.clone(),
        missing: sample.missing.clone(),
        running: sample.running.clone(),
        hits: sample.hits.clone(),
        histograms: Map::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_request_is_the_documented_type() {
        let typed = crate::format::Request { version: VERSION, ..Default::default() };
        let results = Results { record: &typed.record, analysis: &typed.analysis, profiles: &typed.profiles };
        let written = Request { results: &results, options: &typed.options, terminal: typed.terminal }.text().unwrap();
        assert_eq!(written, serde_json::to_string(&typed).unwrap());
    }
}
