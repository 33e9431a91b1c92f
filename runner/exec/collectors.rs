//! The collectors of one variant, and which of them attach to each execution.

use indexmap::IndexSet;

use crate::format::Sample;
use crate::instrument::{Binding, Bound, Collector, Instruments, Pass, Rank, Step};
use crate::problem::Problem;

/// What an execution is for.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    Warmup,
    Timed,
    /// The collectors whose own pass has this title.
    Own(&'a str),
    /// An explanation, with words to add to the command.
    Explain(Step, &'a [String]),
    /// `same-output`, with no collector. This is given each piece of standard output.
    Output(&'a dyn Fn(&[u8])),
}

/// In the order of their instruments.
#[derive(Default)]
pub struct Collectors<'e>(Vec<Entry<'e>>);

struct Entry<'e> {
    instrument: usize,
    /// The service that it is aimed at, if not the workload.
    service: Option<String>,
    bound: Bound<'e>,
}

impl<'e> Collectors<'e> {
    pub fn bind(&mut self, instruments: &'e Instruments<'e>, binding: &Binding<'e, '_>) -> Result<(), Problem> {
        let mut added = Vec::new();
        for (instrument, it) in instruments.iter().enumerate() {
            let entry = |bound| Entry { instrument, service: binding.service.map(str::to_owned), bound };
            added.extend(it.bind(binding)?.into_iter().map(entry));
        }
        self.0.append(&mut added);
        self.0.sort_by_key(|entry| entry.instrument);
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = &(dyn Collector + 'e)> {
        self.0.iter().map(|entry| &*entry.bound.collector)
    }

    /// Those that are aimed at a service, or with none at the workload.
    pub fn of(&self, service: Option<&str>) -> impl Iterator<Item = &(dyn Collector + 'e)> {
        self.0.iter().filter(move |entry| entry.service.as_deref() == service).map(|entry| &*entry.bound.collector)
    }

    /// The titles of the untimed executions that a sample needs.
    pub fn own_passes(&self, sample: &mut Sample) -> IndexSet<String> {
        let mut all = Vec::from_iter(self.0.iter().map(|entry| &entry.bound));
        // A snapshot collects a server's garbage, which would spare the next execution that work.
        all.sort_by_key(|bound| bound.rank == Rank::Snapshot);
        let title = |bound: &Bound<'_>| match &bound.pass {
            Pass::Own(title) if bound.collector.is_due(sample) => Some(title.clone()),
            _ => None,
        };
        all.into_iter().filter_map(title).collect()
    }

    /// After an execution has failed, tells whether any of its collectors has given up additions that may be to blame.
    pub fn withdraw_additions(&self, purpose: Purpose<'_>) -> bool {
        let due = self.due(purpose, &mut Sample::default());
        due.into_iter().filter(|(collector, _)| collector.withdraw_additions()).count() > 0
    }

    /// Those of one execution, each with its service, in the order in which they attach.
    pub fn due(&self, purpose: Purpose<'_>, sample: &mut Sample) -> Vec<(&(dyn Collector + 'e), Option<&str>)> {
        let is_for_it = |entry: &&Entry<'_>| match &entry.bound.pass {
            Pass::Every => matches!(purpose, Purpose::Warmup | Purpose::Timed),
            Pass::Timed => matches!(purpose, Purpose::Timed),
            Pass::Own(title) => matches!(purpose, Purpose::Own(own) if own == title),
            Pass::Explain(step) => matches!(purpose, Purpose::Explain(own, _) if own == *step),
        };
        let mut due =
            Vec::from_iter(self.0.iter().rev().filter(is_for_it).filter(|it| it.bound.collector.is_due(sample)));
        due.sort_by_key(|entry| entry.bound.rank);
        due.into_iter().map(|entry| (&*entry.bound.collector, entry.service.as_deref())).collect()
    }
}
