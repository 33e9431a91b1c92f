//! Writes one metric of one variant as a line.

use plugin_common::cells::{self, Density::Roomy};
use plugin_common::names::{line, quoted};
use plugin_common::table::Notes;
use plugin_common::view::View;

/// `wall-time of new: 10.11 ms ± 2%, n=12; vs old: -18.06% [-19.5%, -16.8%], p <0.001`.
pub fn describe(view: &View, case: &str, metric: &str, variant: &str) -> Option<String> {
    let (summary, unit) = (view.summary(case, metric, variant)?, view.unit(metric));
    let mut notes = Notes::default();
    let median = cells::median(Some(summary), unit, None, Roomy, &mut notes);
    let mut text = format!("{metric} of {}: {}{}, n={}", quoted(variant), median.text, median.suffix, summary.n);
    if let Some(comparison) = view.comparison(case, metric, variant) {
        let change = cells::change(view, comparison, unit, &mut notes);
        let amount = if change.text == "~" { "no clear change" } else { &change.text };
        text += &format!("; vs {}: {amount}{}", quoted(&comparison.baseline), change.suffix);
        let (interval, p) = (cells::interval(comparison, unit, Roomy), cells::p_value(comparison, Roomy));
        for (before, cell) in [(" ", interval), (", p ", p)].into_iter().filter(|(_, cell)| !cell.text.is_empty()) {
            text.extend([before, &cell.text]);
        }
    }
    text.extend(notes.into_list().iter().map(|note| format!("; {} {}", note.mark, note.text)));
    Some(line(&text))
}
