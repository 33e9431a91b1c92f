//! Writes one summary or one comparison as cells.

use runner_sdk::{Comparison, Method, Summary, Verdict, figure};

use crate::names::line;
use crate::table::{Cell, Notes, Tone};

/// How much room the figures may take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Density {
    Roomy,
    /// With no spaces or brackets.
    Tight,
}

/// `46.55 ns ± 9%`, in the scale of `neighbour` where that suits.
pub fn median(
    summary: Option<&Summary>,
    unit: &str,
    neighbour: Option<f64>,
    density: Density,
    notes: &mut Notes,
) -> Cell {
    let Some(summary) = summary else { return Cell::missing("this variant has no samples of it", notes) };
    let Some(median) = summary.median else {
        return Cell::missing(summary.missing.as_deref().unwrap_or("it was not measured"), notes);
    };
    let mut text = line(&figure::quantity_beside(median, unit, neighbour.unwrap_or(median)));
    if density == Density::Tight && matches!(unit, "s" | "B" | "B/s") {
        text.retain(|c| c != ' ');
        // The metric's name says it already.
        if summary.metric == unit {
            text.truncate(text.len() - unit.len());
        }
    }
    let suffix = spread(summary, median, unit, density).map_or(String::new(), |spread| match density {
        Density::Roomy => format!(" ± {spread}"),
        Density::Tight => format!(" ±{spread}"),
    });
    Cell { text, suffix, ..Cell::default() }.noted(caveats(summary), notes)
}

/// The median whose scale the others share.
pub fn least(medians: impl Iterator<Item = f64>) -> Option<f64> {
    medians.map(f64::abs).filter(|median| *median > 0.0).reduce(f64::min)
}

/// `12.10 ms … 13.52 ms`: the smallest value and the largest, of two or more.
pub fn range(summary: &Summary, unit: &str) -> Option<String> {
    let (min, max) = summary.min.zip(summary.max).filter(|_| summary.n > 1)?;
    let end = |value| line(&figure::quantity_beside(value, unit, min));
    Some(format!("{} … {}", end(min), end(max)))
}

/// The footnotes to a median.
pub fn caveats(summary: &Summary) -> Vec<String> {
    summary.notes.iter().cloned().chain(gaps(summary)).collect()
}

/// The footnotes on what was not seen: samples that lack the metric, and time for which a counter did not run.
pub fn gaps(summary: &Summary) -> impl Iterator<Item = String> {
    let partial = summary.missing.iter().map(|reason| format!("some samples lack it: {reason}"));
    let multiplexed = summary.running.filter(|share| *share < 1.0).map(|share| {
        let percent =
            if share < 0.01 { "under 1".to_owned() } else { format!("as little as {:.0}", (share * 100.0).floor()) };
        format!("multiplexed: scaled up from a count over {percent}% of the time")
    });
    partial.chain(multiplexed)
}

/// A value to so many digits, with its unit scaled to suit. A whole count needs no decimals.
pub fn rounded(value: f64, unit: &str, digits: usize) -> String {
    let (size, suffix) = figure::scale(value, unit);
    let is_whole = value == 0.0 || unit != "s" && size == 1.0 && value.fract() == 0.0;
    line(&(if is_whole { format!("{:.0}", value + 0.0) } else { figure::digits(value / size, digits) } + &suffix))
}

/// The larger side of the median's interval.
pub fn spread(summary: &Summary, median: f64, unit: &str, density: Density) -> Option<String> {
    let side = (summary.high? - median).max(median - summary.low?);
    let percent = 100.0 * side / median.abs();
    side.is_finite().then(|| match percent {
        _ if side == 0.0 => "0%".to_owned(),
        ..0.95 if density == Density::Roomy => format!("{:.1}%", percent.max(0.1)),
        ..1000.0 => format!("{percent:.0}%"),
        _ => {
            let (size, suffix) = figure::scale(side, unit);
            line(&(figure::digits(side / size, 2) + &suffix))
        }
    })
}

/// `-17.20%`, or `~` for what may be noise.
pub fn change(comparison: &Comparison, unit: &str, notes: &mut Notes) -> Cell {
    let cell = match (comparison.change, comparison.delta) {
        (None, None) if comparison.notes.is_empty() => return Cell::missing("the two cannot be compared", notes),
        (None, None) => Cell::new("–", Tone::Quiet),
        (Some(0.0), _) if comparison.method == Method::Exact => Cell::new(figure::change(0.0, 2), Tone::Quiet),
        _ if !comparison.significant => Cell::new("~", Tone::Quiet),
        (Some(change), _) => Cell::new(figure::change(change, 2), tone(comparison)),
        // A change from zero has no ratio.
        (None, Some(delta)) => Cell::new(signed(delta, unit), tone(comparison)),
    };
    let size = comparison.change.map_or(f64::INFINITY, |change| (1.0 + change).max(0.0).ln().abs());
    Cell { size, ..cell }.noted(&comparison.notes, notes)
}

pub fn tone(comparison: &Comparison) -> Tone {
    match comparison.verdict {
        Some(Verdict::Better) => Tone::Better,
        Some(Verdict::Worse) => Tone::Worse,
        _ => Tone::Strong,
    }
}

/// `[-18.0%, -16.2%]`. An exact metric has none, and nor has a comparison of too few samples.
pub fn interval(comparison: &Comparison, unit: &str, density: Density) -> Cell {
    let end = |end: f64| match density {
        _ if end == 0.0 => "0%".to_owned(),
        Density::Roomy => figure::change(end, 1 + usize::from(end.abs() < 0.001)),
        Density::Tight => figure::change(end, usize::from(end.abs() < 0.9995)),
    };
    let relative = comparison.low.zip(comparison.high).map(|(low, high)| (end(low), end(high)));
    let absolute = || Some((signed(comparison.delta_low?, unit), signed(comparison.delta_high?, unit)));
    let ends = relative.or_else(absolute).filter(|_| comparison.p.is_some());
    let text = ends.map(|(low, high)| match density {
        Density::Roomy => format!("[{low}, {high}]"),
        Density::Tight if high.ends_with('%') => format!("{}…{high}", low.trim_end_matches('%')),
        Density::Tight => format!("{low}…{high}"),
    });
    Cell::new(text.unwrap_or_default(), Tone::Quiet)
}

pub fn p_value(comparison: &Comparison, density: Density) -> Cell {
    let text = comparison.p.map(|p| match density {
        Density::Roomy if p < 0.0005 => "<0.001".to_owned(),
        Density::Tight if p < 0.0005 => "<.001".to_owned(),
        _ => format!("{p:.3}"),
    });
    Cell::new(text.unwrap_or_default(), Tone::Quiet)
}

/// `10`, or `9+10` where the two sides differ.
pub fn sizes(comparison: &Comparison) -> String {
    let Comparison { n, baseline_n, .. } = comparison;
    if n == baseline_n { n.to_string() } else { format!("{baseline_n}+{n}") }
}

pub fn signed(delta: f64, unit: &str) -> String {
    format!("{}{}", if delta > 0.0 { "+" } else { "" }, line(&figure::quantity(delta, unit)))
}
