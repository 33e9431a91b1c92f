//! A case's warnings are written when its rounds end. Those that could withhold a verdict go into the journal sooner, so
//! that the samples of a run that is killed are not judged without them.

use anyhow::Result;

use super::labels;
use super::monitor::Monitor;
use super::variant::Variant;
use crate::analysis::can_withhold;
use crate::format::{Warning, WarningKind};
use crate::record::{Entry, Journal};

/// The kind, the variant and the metric of each warning that the journal has.
#[derive(Default)]
pub struct Provisional(Vec<(WarningKind, Option<String>, Option<String>)>);

impl Provisional {
    /// `total` is the number of the case's variants, of which `variants` take turns.
    pub fn update(
        &mut self,
        case: &str,
        variants: &[Variant<'_>],
        total: usize,
        monitor: &Monitor,
        journal: &mut Journal,
    ) -> Result<()> {
        let names = Vec::from_iter(variants.iter().map(|variant| &*variant.described.name));
        let mut warnings = labels::joined(case, &names, total, |position, label| variants[position].warnings(label));
        warnings.retain(|warning| can_withhold(&warning.kind));
        warnings.extend(monitor.throttling(case, names.first().copied().filter(|_| names.len() < total)));
        self.replace(warnings, journal)
    }

    /// Call it once the journal has the warnings for good.
    pub fn clear(&mut self, journal: &mut Journal) -> Result<()> {
        self.replace(Vec::new(), journal)
    }

    fn replace(&mut self, warnings: Vec<Warning>, journal: &mut Journal) -> Result<()> {
        let subjects =
            Vec::from_iter(warnings.iter().map(|it| (it.kind.clone(), it.variant.clone(), it.metric.clone())));
        if subjects == self.0 {
            return Ok(());
        }
        self.0 = subjects;
        journal.add(Entry::Provisional(warnings))
    }
}
