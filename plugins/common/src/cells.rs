//! Writes one summary or one comparison as cells.

use runner_sdk::{Comparison, Geomean, Method, Summary, Verdict, WarningKind, figure};

use crate::names::line;
use crate::table::{Cell, Notes, Tone};
use crate::view::View;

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
    let mut text = figure::quantity_beside(median, unit, neighbour.unwrap_or(median));
    if !matches!(unit, "s" | "B" | "B/s" | "") {
        text = line(&text);
    } else if density == Density::Tight {
        text.retain(|c| c != ' ');
        // The metric's name says it already.
        if summary.metric == unit {
            text.truncate(text.len() - unit.len());
        }
    }
    let suffix = spread(summary, median, unit, density).unwrap_or_default();
    Cell { text, suffix, ..Cell::default() }.noted(&summary.notes, notes).noted(gaps(summary), notes)
}

/// One variant's mean, in the scale of the least of `all`.
pub fn geomean(geomean: &Geomean, all: &[&Geomean], unit: &str, density: Density, notes: &mut Notes) -> Cell {
    let mut summary = Summary::default();
    (summary.metric, summary.median) = (geomean.metric.clone(), geomean.value);
    let cell = match geomean.value {
        Some(_) => median(Some(&summary), unit, least(all.iter().filter_map(|it| it.value)), density, notes),
        None => Cell::new("–", Tone::Quiet),
    };
    cell.noted(&geomean.notes, notes)
}

/// It is not tested for significance, so it gets no colour. Beside no mean, it would only mislead.
pub fn geomean_change(geomean: &Geomean) -> Cell {
    let change = geomean.value.and(geomean.change).map(|change| figure::change(change, 2));
    Cell::new(change.unwrap_or_default(), Tone::Plain)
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

/// A value to so many digits, with its unit scaled to suit.
pub fn scaled(value: f64, unit: &str, digits: usize) -> String {
    let (size, suffix) = figure::scale(value, unit);
    line(&(if value == 0.0 { "0".to_owned() } else { figure::digits(value / size, digits) } + &suffix.concat()))
}

/// Like [`scaled`], but a whole count needs no decimals.
pub fn rounded(value: f64, unit: &str, digits: usize) -> String {
    let is_whole = unit != "s" && figure::scale(value, unit).0 == 1.0 && value.fract() == 0.0;
    scaled(value, unit, if is_whole { 1 } else { digits })
}

/// ` ± 9%`: the larger side of the median's interval.
pub fn spread(summary: &Summary, median: f64, unit: &str, density: Density) -> Option<String> {
    let side = (summary.high? - median).max(median - summary.low?);
    let percent = if side == 0.0 { 0.0 } else { 100.0 * side / median.abs() };
    let mut text = side.is_finite().then(|| match percent {
        ..0.95 if side != 0.0 && density == Density::Roomy => figure::fixed(percent.max(0.1), 1) + "%",
        ..1000.0 => figure::fixed(percent, 0) + "%",
        _ => scaled(side, unit, 2),
    })?;
    text.insert_str(0, if density == Density::Roomy { " ± " } else { " ±" });
    Some(text)
}

/// A comparison's change or an end of its interval, with the decimals that the interval leaves a meaning, up to `most`.
/// If one of the three is a factor, so are the others. A factor is 1 + the change, which is the ratio of the two sides
/// only if the baseline is positive.
pub fn write_change(comparison: &Comparison, fraction: f64, most: usize) -> String {
    let Comparison { change, low, high, .. } = *comparison;
    if [change, low, high].into_iter().flatten().any(|it| it >= figure::LEAST_FACTOR - 1.0) {
        return figure::digits(1.0 + fraction, 3) + "×";
    }
    figure::change(fraction, figure::known_decimals(fraction, low.zip(high), most))
}

/// `-17.20%`, or `~` for what may be noise. Its caveats are footnotes.
pub fn change(view: &View, comparison: &Comparison, unit: &str, notes: &mut Notes) -> Cell {
    let cell = match (comparison.change, comparison.delta) {
        (None, None) if comparison.notes.is_empty() => return Cell::missing("the two cannot be compared", notes),
        (None, None) => return Cell::new("–", Tone::Quiet).noted(&comparison.notes, notes),
        // The change is what the harness itself would print. All that it lacks is a test.
        (Some(change), _) if comparison.withheld.as_ref().is_some_and(|kind| *kind == WarningKind::OneProcess) => {
            Cell::new(figure::change(change, 2) + "?", Tone::Quiet)
        }
        _ if comparison.withheld.is_some() => Cell::new("withheld", Tone::Strong),
        (Some(0.0), _) if comparison.method == Method::Exact => Cell::new(figure::change(0.0, 2), Tone::Quiet),
        _ if !comparison.significant => Cell::new("~", Tone::Quiet),
        (Some(change), _) => Cell::new(write_change(comparison, change, 2), tone(comparison)),
        // A change from zero has no ratio.
        (None, Some(delta)) => Cell::new(signed(delta, unit), tone(comparison)),
    };
    Cell { size: size(comparison), ..cell }.noted(footnotes(view, comparison), notes)
}

/// How large a change is, to rank it by: the logarithm of its ratio, without the sign.
pub fn size(comparison: &Comparison) -> f64 {
    comparison.change.map_or(f64::INFINITY, |change| (1.0 + change).max(0.0).ln().abs())
}

/// A comparison's notes, which give the reason if it is withheld, and its other caveats.
pub fn footnotes(view: &View, comparison: &Comparison) -> Vec<String> {
    // The notes on the medians say already that there are too few samples.
    let is_new = |kind: &&String| comparison.withheld.as_ref() != Some(kind) && **kind != WarningKind::FewSamples;
    let caveats = comparison.caveats.iter().filter(is_new);
    comparison.notes.iter().cloned().chain(caveats.map(|kind| view.caveat(kind))).collect()
}

/// Whether a comparison has an interval and a p-value that can be shown. Those of a withheld one would mislead.
pub fn is_tested(comparison: &Comparison) -> bool {
    comparison.p.is_some() && comparison.withheld.is_none()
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
    let text = ends(comparison, unit).filter(|_| is_tested(comparison)).map(|[low, high]| match density {
        Density::Roomy => ["[", &low, ", ", &high, "]"].concat(),
        Density::Tight if high.ends_with('%') => [low.trim_end_matches('%'), "…", &high].concat(),
        Density::Tight => [&low, "…", &high].concat(),
    });
    Cell::new(text.unwrap_or_default(), Tone::Quiet)
}

/// The ends of a comparison's interval: as changes if it has those, and else in the metric's unit.
pub fn ends(comparison: &Comparison, unit: &str) -> Option<[String; 2]> {
    let write = |end: f64| Some(write_change(comparison, end, 1)).filter(|it| it != "0.0%").unwrap_or("0%".into());
    let relative = comparison.low.zip(comparison.high).map(|(low, high)| [low, high].map(write));
    relative.or_else(|| Some([comparison.delta_low?, comparison.delta_high?].map(|end| signed(end, unit))))
}

/// Changes that are read together. If `write` makes a factor of one, all become factors.
pub fn alike<const N: usize>(changes: [f64; N], write: impl Fn(f64) -> String) -> [String; N] {
    let texts = changes.map(write);
    if texts.iter().any(|text| text.ends_with('×')) {
        changes.map(|change| figure::digits(1.0 + change, 3) + "×")
    } else {
        texts
    }
}

pub fn p_value(comparison: &Comparison, density: Density) -> Cell {
    let text = comparison.p.filter(|_| is_tested(comparison)).map(|p| match density {
        Density::Roomy if p < 0.0005 => "<0.001".to_owned(),
        Density::Tight if p < 0.0005 => "<.001".to_owned(),
        _ => figure::fixed(p, 3),
    });
    Cell::new(text.unwrap_or_default(), Tone::Quiet)
}

/// `10`, or `9+10` where the two sides differ.
pub fn sizes(comparison: &Comparison) -> String {
    let Comparison { n, baseline_n, .. } = comparison;
    if n == baseline_n { n.to_string() } else { format!("{baseline_n}+{n}") }
}

/// The number of samples, if it is the same wherever there are any.
pub fn common_n(sizes: impl Iterator<Item = usize>) -> Option<usize> {
    let mut sizes = sizes.filter(|n| *n > 0);
    sizes.next().filter(|first| sizes.all(|n| n == *first))
}

/// A table's title, with its [`common_n`].
pub fn titled(title: String, n: Option<usize>) -> String {
    title + &n.map_or(String::new(), |n| format!(" (n={n})"))
}

/// A share that the scenario gave, as it was typed: `0.5%`.
pub fn as_typed(share: f64) -> String {
    format!("{}%", (share * 1e8).round() / 1e6)
}

pub fn signed(delta: f64, unit: &str) -> String {
    format!("{}{}", if delta > 0.0 { "+" } else { "" }, line(&figure::quantity(delta, unit)))
}
