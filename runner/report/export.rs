//! A record in the formats that hyperfine 1 exports, for the scripts and pages that read those.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::filters::{csv_text, markdown};
use crate::analysis::{self, Moments};
use crate::format::{Record, SYSTEM_TIME, Sample, USER_TIME, WALL_TIME, words};
use crate::units;

/// A variant of a case, and what hyperfine would call it.
pub struct Exported {
    pub case: String,
    pub variant: String,
    pub name: String,
    /// With the parameters that the name does not show.
    pub full_name: String,
    pub parameters: BTreeMap<String, String>,
}

pub struct Export<'a> {
    record: &'a Record,
    results: Vec<Row<'a>>,
    /// The commands that have lost samples. Their other times alone would flatter them.
    pub left_out: Vec<&'a str>,
}

/// hyperfine's fields, in its order.
#[derive(Serialize)]
struct Row<'a> {
    #[serde(skip)]
    of: &'a Exported,
    #[serde(skip)]
    wall: Moments,
    command: &'a str,
    mean: f64,
    stddev: Option<f64>,
    median: f64,
    user: Option<f64>,
    system: Option<f64>,
    min: f64,
    max: f64,
    times: Vec<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory_usage_byte: Option<Vec<u64>>,
    exit_codes: Vec<i32>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    parameters: BTreeMap<String, String>,
}

impl<'a> Export<'a> {
    pub fn new(record: &'a Record, commands: &[&'a Exported]) -> Self {
        let mut by_command = HashMap::<_, Vec<&Sample>>::new();
        for sample in &record.samples {
            by_command.entry((&sample.case, &sample.variant)).or_default().push(sample);
        }
        let mut export = Self { record, results: Vec::new(), left_out: Vec::new() };
        for command in commands {
            let samples = by_command.remove(&(&command.case, &command.variant)).unwrap_or_default();
            if samples.iter().any(|sample| sample.is_lost()) {
                export.left_out.push(&command.full_name);
            } else {
                export.results.extend(Row::new(command, samples));
            }
        }
        export
    }

    pub fn json(&self) -> String {
        format!("{:#}\n", serde_json::json!({"results": self.results}))
    }

    pub fn csv(&self) -> String {
        let mut header = ["command", "mean", "stddev", "median", "user", "system", "min", "max"].map(csv_text).to_vec();
        let parameters = self.results.first().into_iter().flat_map(|row| row.parameters.keys());
        header.extend(parameters.map(|name| csv_text(&format!("parameter_{name}"))));
        let line = |row: &Row<'_>| {
            let Row { mean, stddev, median, user, system, min, max, .. } = *row;
            let figures = [Some(mean), stddev.or(Some(0.0)), Some(median), user, system, Some(min), Some(max)];
            let figures = figures.map(|figure| figure.map(|it| it.to_string()).unwrap_or_default());
            let value = |text: &String| units::number(text).map_or_else(|| csv_text(text), |_| text.trim().to_owned());
            Vec::from_iter([csv_text(row.command)].into_iter().chain(figures).chain(row.parameters.values().map(value)))
        };
        [header].into_iter().chain(self.results.iter().map(line)).map(|fields| fields.join(",") + "\n").collect()
    }

    /// The first command decides the unit, and `Relative` goes by the fastest.
    pub fn markdown(&self) -> String {
        let (unit, scale, decimals) = match self.results.first().map_or(1.0, |row| row.mean) {
            ..0.001 => ("µs", 1e6, 1),
            ..1.0 => ("ms", 1e3, 1),
            _ => ("s", 1.0, 3),
        };
        let time = |seconds: f64| format!("{:.decimals$}", seconds * scale);
        let mut text = format!("| Command | Mean [{unit}] | Min [{unit}] | Max [{unit}] | Relative |\n");
        text += "|:---|---:|---:|---:|---:|\n";
        let Some(fastest) = self.results.iter().min_by(|a, b| a.mean.total_cmp(&b.mean)) else { return text };
        for row in &self.results {
            let (ratio, deviation) = row.wall.relative_to(&fastest.wall);
            let deviation = deviation.filter(|_| !std::ptr::eq(row, fastest));
            let cells = [
                code(&row.of.full_name),
                time(row.mean) + &row.stddev.map_or(String::new(), |it| format!(" ± {}", time(it))),
                time(row.min),
                time(row.max),
                format!("{ratio:.2}{}", deviation.map_or(String::new(), |it| format!(" ± {it:.2}"))),
            ];
            text += &format!("| {} |\n", cells.join(" | "));
        }
        text + &self.caveats()
    }

    /// A paragraph for each command whose verdict is withheld, or that is left out.
    fn caveats(&self) -> String {
        let comparisons = analysis::analyze(self.record).comparisons.into_iter();
        let withheld = comparisons.filter(|it| it.metric == WALL_TIME && it.withheld.is_some()).filter_map(|found| {
            let row = self.results.iter().find(|row| row.of.case == found.case && row.of.variant == found.variant)?;
            Some(format!("\nThe verdict on {} is {}.\n", code(&row.of.full_name), found.notes.first()?))
        });
        let left_out =
            self.left_out.iter().map(|name| format!("\n{} failed or timed out, and is left out.\n", code(name)));
        withheld.chain(left_out).collect()
    }
}

impl<'a> Row<'a> {
    /// Lockstep rounds have no wall time, and so no part in it.
    fn new(of: &'a Exported, mut samples: Vec<&Sample>) -> Option<Self> {
        samples.retain(|sample| sample.metrics.contains_key(WALL_TIME));
        let all = |metric: &str| samples.iter().map(|it| it.metrics.get(metric).copied()).collect::<Option<Vec<f64>>>();
        let [user, system] = [USER_TIME, SYSTEM_TIME].map(|metric| Some(Moments::of(&all(metric)?)?.mean));
        let times = all(WALL_TIME)?;
        let wall = Moments::of(&times)?;
        Some(Self {
            of,
            wall,
            command: &of.name,
            mean: wall.mean,
            stddev: wall.deviation,
            median: analysis::median(&times)?,
            user,
            system,
            min: times.iter().copied().reduce(f64::min)?,
            max: times.iter().copied().reduce(f64::max)?,
            times,
            memory_usage_byte: all("max-rss").map(|sizes| sizes.into_iter().map(|size| size as u64).collect()),
            exit_codes: samples.iter().map(|sample| sample.exit_code).collect(),
            parameters: of.parameters.clone(),
        })
    }
}

/// As a code span, unless it holds what could end one or the table's cell.
fn code(name: &str) -> String {
    let name = words::line(name);
    if name.contains('`') || name.contains("\\|") {
        markdown::escape(&name)
    } else {
        format!("`{}`", name.replace('|', "\\|"))
    }
}
