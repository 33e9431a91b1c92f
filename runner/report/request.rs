//! Writes the request.

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use crate::format::{Analysis, Baseline, Map, Profile, Record, Sample, Terminal, VERSION};

/// What every report of one record is about.
pub struct Subject<'a> {
    pub record: &'a Record,
    pub analysis: &'a Analysis,
    pub profiles: &'a [Profile],
}

/// How much of the samples a request holds.
#[derive(Clone, Copy)]
pub(super) enum Samples {
    Whole,
    WithoutHistograms,
    None,
}

/// [`crate::format::Request`], over borrowed parts.
#[derive(Serialize)]
struct Request<'a> {
    version: u32,
    options: &'a Map<Value>,
    terminal: Terminal,
    record: &'a Record,
    analysis: &'a Analysis,
    profiles: &'a [Profile],
}

impl Subject<'_> {
    pub(super) fn request(&self, options: &Map<Value>, terminal: Terminal, samples: Samples) -> Result<String> {
        let Self { record, analysis, profiles } = *self;
        let earlier = record.baseline.iter().flat_map(|baseline| &baseline.samples);
        let record = match samples {
            Samples::None => &with_samples(record, |_| Vec::new()),
            Samples::WithoutHistograms if record.samples.iter().chain(earlier).any(|it| !it.histograms.is_empty()) => {
                &with_samples(record, |samples| samples.iter().map(without_histograms).collect())
            }
            _ => record,
        };
        Ok(serde_json::to_string(&Request { version: VERSION, options, terminal, record, analysis, profiles })?)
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
        let subject = Subject { record: &typed.record, analysis: &typed.analysis, profiles: &typed.profiles };
        let written = subject.request(&typed.options, typed.terminal, Samples::Whole).unwrap();
        assert_eq!(written, serde_json::to_string(&typed).unwrap());
    }
}
