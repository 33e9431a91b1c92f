//! The request that a plugin or a template is given.

use std::mem::take;

use serde_json::Value;

use crate::format::{self, Analysis, Map, Profile, Record, Request, Terminal, VERSION};
use crate::host::release_free_memory;

/// What every report of one record is about. A large record is most of the runner's memory, so it is lent to each
/// request and never copied.
pub struct Results<'a> {
    pub record: &'a mut Record,
    pub analysis: &'a mut Analysis,
    pub profiles: &'a mut Vec<Profile>,
    /// Nothing needs them after the next request, which then leaves them empty, to make room for its plugin.
    pub is_last_use: bool,
}

/// The parts of a request that a plugin declines.
#[derive(Clone, Copy, Default)]
pub struct Unwanted {
    pub samples: bool,
    pub sample_histograms: bool,
    pub steps: bool,
}

impl Results<'_> {
    pub(super) fn with_request<T>(
        &mut self,
        (options, terminal): (&Map<Value>, Terminal),
        unwanted: Unwanted,
        write: impl FnOnce(&Request) -> T,
    ) -> T {
        let Self { record, analysis, profiles, is_last_use } = self;
        if !unwanted.samples {
            format::unpack(&mut record.samples);
        }
        // The analysis has made its explanations of the observations, which can be most of a record.
        let observations = take(&mut record.observations);
        let steps = Vec::from_iter(unwanted.steps.then(|| take(&mut analysis.steps)));
        let samples = Vec::from_iter(lists_of_samples(record).filter(|_| unwanted.samples).map(take));
        let with_histograms = lists_of_samples(record).flatten().filter(|_| unwanted.sample_histograms);
        let histograms = Vec::from_iter(with_histograms.map(|sample| take(&mut sample.histograms)));

        let mut set_aside = (observations, steps, samples, histograms);
        if *is_last_use {
            discard(take(&mut set_aside));
        }
        let request = Request {
            version: VERSION,
            options: options.clone(),
            terminal,
            record: take(record),
            analysis: take(analysis),
            profiles: take(profiles),
        };
        let written = write(&request);
        if *is_last_use {
            discard(request);
            return written;
        }
        (**record, **analysis, **profiles) = (request.record, request.analysis, request.profiles);

        let (observations, steps, samples, histograms) = set_aside;
        lists_of_samples(record).flatten().zip(histograms).for_each(|(sample, own)| sample.histograms = own);
        lists_of_samples(record).zip(samples).for_each(|(list, own)| *list = own);
        steps.into_iter().for_each(|own| analysis.steps = own);
        record.observations = observations;
        written
    }
}

/// Freeing a large record takes a tenth of a report's time, so another thread does that.
fn discard(value: impl Send + 'static) {
    rayon::spawn(|| {
        drop(value);
        release_free_memory();
    });
}

fn lists_of_samples(record: &mut Record) -> impl Iterator<Item = &mut Vec<format::Sample>> {
    record.baseline.iter_mut().map(|baseline| &mut baseline.samples).chain([&mut record.samples])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{Comparison, Observation, Sample};

    #[test]
    fn what_one_request_goes_without_is_there_for_the_next() {
        let sample = Sample { histograms: [("h".to_owned(), Default::default())].into(), ..Sample::default() };
        let whole = Record { samples: vec![sample], observations: vec![Observation::default()], ..Record::default() };
        let (mut record, mut analysis) =
            (whole.clone(), Analysis { steps: vec![Comparison::default()], ..Analysis::default() });
        let mut results =
            Results { record: &mut record, analysis: &mut analysis, profiles: &mut Vec::new(), is_last_use: false };
        let mut sizes = |unwanted| {
            results.with_request(
                (&Map::new(), Terminal::default()),
                unwanted,
                |Request { record, analysis, .. }| {
                    let histograms = record.samples.iter().map(|sample| sample.histograms.len()).sum();
                    [record.samples.len(), histograms, analysis.steps.len(), record.observations.len()]
                },
            )
        };
        assert_eq!(sizes(Unwanted { samples: true, steps: true, ..Unwanted::default() }), [0, 0, 0, 0]);
        assert_eq!(sizes(Unwanted { sample_histograms: true, ..Unwanted::default() }), [1, 0, 1, 0]);
        assert_eq!(sizes(Unwanted::default()), [1, 1, 1, 0]);
        assert_eq!(record, whole);
    }
}
