//! Builds a table of some subjects and variants, with the variants across it or down it.

use std::ops::Range;

use runner_sdk::{BASELINE_SUFFIX, Comparison, Geomean, Summary};

use crate::cells::{self, Density};
use crate::names::{Names, line, width};
use crate::table::{Cell, Notes, Row, Table, Tone};
use crate::view::View;

pub struct Grid<'a> {
    pub view: &'a View<'a>,
    pub names: &'a Names,
    pub title: String,
    pub subjects: Vec<Subject<'a>>,
    pub variants: &'a [String],
    /// Those that end the table.
    pub geomeans: &'a [&'a Geomean],
}

/// One metric of one case.
pub struct Subject<'a> {
    pub label: String,
    pub metric: &'a str,
    unit: &'a str,
    /// For each of the grid's variants.
    figures: Vec<Figures<'a>>,
}

/// The median, and the changes from the baseline and from the variant before.
type Figures<'a> = (Option<&'a Summary>, Option<&'a Comparison>, Option<&'a Comparison>);

impl<'a> Subject<'a> {
    pub fn new(view: &View<'a>, label: &str, case: &str, metric: &'a str, variants: &[String]) -> Self {
        let figures = |it: &String| {
            (view.summary(case, metric, it), view.comparison(case, metric, it), view.step(case, metric, it))
        };
        Self { label: line(label), metric, unit: view.unit(metric), figures: variants.iter().map(figures).collect() }
    }

    /// The median whose scale the others share.
    fn least(&self) -> Option<f64> {
        cells::least(self.figures.iter().filter_map(|(summary, ..)| summary.as_ref()?.median))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// The median and the change.
    Brief,
    /// Also the change's interval, p and n.
    Full,
    /// Also the smallest and the largest value.
    WithRange,
}

/// The cells of one subject and variant: median, range, change, interval, p, n and step. Empty columns are dropped later.
type Block = [Cell; 7];

struct Style {
    detail: Detail,
    density: Density,
    /// The number of samples, if it is the same everywhere and so goes in the title.
    n: Option<usize>,
}

impl Grid<'_> {
    /// A row for each subject, and a block of columns for each variant in `part`.
    pub fn across(&self, part: Range<usize>, detail: Detail, density: Density) -> Table {
        let style = Style { detail, density, n: self.common_n() };
        let mut notes = Notes::default();
        let (variants, mut rows) = (&self.variants[part.clone()], Vec::new());
        for subject in &self.subjects {
            let (least, figures) = (subject.least(), &subject.figures[part.clone()]);
            let blocks = figures.iter().map(|figures| self.block(subject, *figures, least, &style, &mut notes));
            rows.push(Row { label: subject.label.clone(), cells: Vec::from_iter(blocks).into_flattened() });
        }
        if !self.geomeans.is_empty() {
            let cells = variants.iter().flat_map(|variant| self.geomean_block(variant, density, &mut notes));
            rows.push(Row { label: "geomean".into(), cells: cells.collect() });
        }
        let headings = variants.iter().flat_map(|variant| self.headings(self.names.heading(variant), &style));
        Table::new(cells::titled(self.title.clone(), style.n), headings.collect(), rows, notes)
    }

    /// A row for each variant, under a heading for each subject.
    pub fn down(&self, detail: Detail, density: Density) -> Table {
        let style = Style { detail, density, n: self.common_n() };
        let mut notes = Notes::default();
        let mut rows = Vec::new();
        let headed =
            self.subjects.len() > 1 || self.subjects.iter().any(|subject| subject.label != line(subject.metric));
        let label =
            |variant| if headed { format!("  {}", self.names.heading(variant)) } else { self.names.label(variant) };
        for subject in &self.subjects {
            rows.extend(headed.then(|| Row::heading(subject.label.clone())));
            let least = subject.least();
            for (variant, figures) in self.variants.iter().zip(&subject.figures) {
                rows.push(Row {
                    label: label(variant),
                    cells: self.block(subject, *figures, least, &style, &mut notes).into(),
                });
            }
        }
        if !self.geomeans.is_empty() {
            rows.push(Row::heading("geomean".into()));
            for variant in self.variants {
                rows.push(Row {
                    label: label(variant),
                    cells: self.geomean_block(variant, density, &mut notes).into(),
                });
            }
        }
        Table::new(
            cells::titled(self.title.clone(), style.n),
            self.headings("median".into(), &style).into(),
            rows,
            notes,
        )
    }

    fn block(
        &self,
        subject: &Subject,
        figures: Figures,
        least: Option<f64>,
        style: &Style,
        notes: &mut Notes,
    ) -> Block {
        let (unit, (summary, comparison, step)) = (subject.unit, figures);
        let [mut range, mut change, mut interval, mut p, mut n] = <[Cell; 5]>::default();
        let median = cells::median(summary, unit, least, style.density, notes);
        if let Some(comparison) = comparison {
            change = cells::change(self.view, comparison, unit, notes).noted(self.unusual_baseline(comparison), notes);
        }
        if style.detail != Detail::Brief {
            if let Some(comparison) = comparison {
                interval = cells::interval(comparison, unit, style.density);
                p = cells::p_value(comparison, style.density);
            }
            if style.n.is_none() {
                let own = summary.filter(|summary| summary.n > 0).map(|summary| summary.n.to_string());
                n = Cell::new(comparison.map(cells::sizes).or(own).unwrap_or_default(), Tone::Quiet);
            }
        }
        if let (Detail::WithRange, Some(summary)) = (style.detail, summary) {
            range = Cell::new(cells::range(summary, unit).unwrap_or_default(), Tone::Quiet);
        }
        let step = step.filter(|_| style.detail != Detail::Brief).map(|it| cells::change(self.view, it, unit, notes));
        [median, range, change, interval, p, n, Cell { repeats: true, ..step.unwrap_or_default() }]
    }

    fn geomean_block(&self, variant: &str, density: Density, notes: &mut Notes) -> Block {
        let mut block = Block::default();
        if let Some(geomean) = self.geomeans.iter().find(|geomean| geomean.variant == variant) {
            block[0] = cells::geomean(geomean, self.geomeans, self.view.unit(&geomean.metric), density, notes);
            block[2] = cells::geomean_change(geomean);
        }
        block
    }

    fn headings(&self, median: String, style: &Style) -> [String; 7] {
        const WIDEST_BASELINE: usize = 12;
        let baseline = self.variants.first().map(|variant| self.names.heading(variant));
        let change = match baseline {
            _ if self.view.request.record.baseline.is_some() => "vs baseline".into(),
            Some(name) if width(&name) <= if style.density == Density::Roomy { WIDEST_BASELINE } else { 4 } => {
                format!("vs {name}")
            }
            _ if self.view.request.analysis.ordered => "vs first".into(),
            _ => "change".into(),
        };
        let interval = if style.density == Density::Roomy { "95% interval" } else { "interval" };
        [median, "min … max".into(), change, interval.into(), "p".into(), "n".into(), "vs previous".into()]
    }

    /// A footnote for a comparison whose baseline is not the one that the heading suggests.
    fn unusual_baseline(&self, comparison: &Comparison) -> Option<String> {
        let usual =
            self.variants.first() == Some(&comparison.baseline) || comparison.baseline.ends_with(BASELINE_SUFFIX);
        (!usual).then(|| format!("against {}", self.names.mention(&comparison.baseline)))
    }

    fn common_n(&self) -> Option<usize> {
        let sizes = |(summary, comparison, _): &Figures| [summary.map(|it| it.n), comparison.map(|it| it.n)];
        cells::common_n(self.subjects.iter().flat_map(|subject| &subject.figures).flat_map(sizes).flatten())
    }
}
