//! Places, colours and describes the frames of one variant.

use std::collections::HashSet;

use runner_sdk::{Function, WAITING_FOR_CPU};
use serde::Serialize;

use super::label::{label, shortened, unqualified};
use super::tree::{Node, Tree};
use crate::names::{count, line, quoted};
use crate::profiles::{self, Summed};

// In pixels, as in the script.
const CHARACTER: f64 = 7.3;
const NARROWEST: f64 = 0.5;
/// A row with no frame this wide looks blank.
const NARROW: f64 = 3.0;
/// C++ and Rust have names that would fill the screen.
const LONGEST_NAME: usize = 600;

/// The flame graph of one variant.
#[derive(Serialize)]
pub struct Panel {
    /// The variant's name.
    variant: String,
    /// Its value in one execution, as text.
    total: String,
    /// The line above it.
    caption: String,
    /// Its width in pixels.
    width: usize,
    /// The rows of frames that it shows before a zoom.
    pub rows: usize,
    /// Its frames, each before its callees.
    frames: Vec<Frame>,
}

/// A function in a flame graph.
#[derive(Serialize)]
struct Frame {
    /// Its number, which is the same in each panel of a graph.
    id: usize,
    /// The first number after those of its callees, which follow its own.
    end: usize,
    /// Its row, from 0.
    depth: usize,
    /// Its left edge, in percent of the panel's width.
    x: f64,
    /// Its width, in percent too.
    width: f64,
    /// Whether it shows only after a zoom, being too narrow or below the last row.
    hidden: bool,
    /// The CSS class of its colour.
    class: String,
    /// Such as `▲ +20%`, or nothing.
    mark: String,
    /// Its name where there is little room.
    short: String,
    /// What fits in it.
    label: String,
    /// Lines, of which the first is its name.
    tooltip: Vec<String>,
}

/// What the panels of one graph share.
pub struct Panels<'a> {
    tree: &'a Tree<'a>,
    group: &'a [Summed<'a>],
    /// The value that fills the width.
    scale: f64,
    /// Frames up to this value are left out.
    pub least: f64,
    /// For each variant after the first, which nodes have changed. Empty for a plain graph.
    changes: Vec<Vec<bool>>,
}

impl<'a> Panels<'a> {
    pub fn new(tree: &'a Tree<'a>, group: &'a [Summed<'a>], differential: bool, most_frames: usize) -> Self {
        let largest = |node: &Node| node.sides.iter().map(|side| side.total.value).fold(0.0, f64::max);
        let mut values: Vec<f64> = tree.0.iter().map(largest).collect();
        values.sort_unstable_by(|a, b| b.total_cmp(a));
        let changed_in = |side: usize, other: usize| {
            let calls: HashSet<_> = group[side].against(&group[other]).into_iter().flat_map(|it| &it.calls).collect();
            let is_listed =
                move |node: &Node| node.sides[side].first_stack.is_some_and(|at| calls.contains(&(at, node.depth)));
            tree.0.iter().map(is_listed)
        };
        let changes = |at: usize| changed_in(0, at).zip(changed_in(at, 0)).map(|(old, new)| old || new).collect();
        Self {
            tree,
            group,
            scale: values[0],
            least: values.get(most_frames).copied().unwrap_or(0.0),
            changes: if differential { (1..group.len()).map(changes).collect() } else { Vec::new() },
        }
    }

    pub fn panel(&self, side: usize, width: usize) -> Panel {
        let nodes = self.tree.0.iter().enumerate().filter(|(_, node)| node.sides[side].total.value > self.least);
        let mut frames: Vec<Frame> = nodes.map(|(id, node)| self.frame(id, node, side, width as f64)).collect();
        let earns_row =
            |frame: &&Frame| !frame.hidden && (frame.depth == 0 || frame.width / 100.0 * width as f64 >= NARROW);
        let rows = frames.iter().filter(earns_row).map(|frame| frame.depth + 1).max().unwrap_or(0);
        frames.iter_mut().for_each(|frame| frame.hidden |= frame.depth >= rows);

        let summed @ Summed { profile, total, .. } = &self.group[side];
        let executions = count(profile.executions as usize, "execution");
        let mut facts = vec![format!("{} in {executions}", count(total.samples as usize, "sample"))];
        if profile.is_of_waits() {
            let runnable = summed.waiting_for_cpu();
            let [blocked, runnable] = [(total.value - runnable).max(0.0), runnable].map(|value| summed.write(value));
            facts.insert(0, format!("{blocked} blocked, {runnable} waiting for a CPU"));
        }
        if let Some(sampling) = &profile.sampling {
            let rate = if sampling.frequency > 0 { format!(" at {} Hz", sampling.frequency) } else { String::new() };
            facts.extend((!profile.is_of_waits()).then(|| format!("{}{rate}", sampling.event)));
            facts.extend((sampling.lost > 0).then(|| format!("⚠ {} lost", sampling.lost)));
            facts.extend((sampling.throttled > 0).then(|| "⚠ throttled".to_owned()));
        }
        let (variant, caption) = (line(&shortened(&profile.variant, 32)), line(&facts.join("  ·  ")));
        Panel { variant, total: summed.write(total.value), caption, width, rows, frames }
    }

    fn frame(&self, id: usize, node: &Node, side: usize, panel_width: f64) -> Frame {
        let name = node.function.map_or_else(|| "all".to_owned(), |it| line(&shortened(&it.label(), LONGEST_NAME)));
        let percent = |value: f64| (value / self.scale * 1e8).round() / 1e6;
        let (x, width) = (percent(node.sides[side].start), percent(node.sides[side].total.value));
        // Beside one other variant the baseline is coloured too, since only it can show what has gone.
        let other = if side == 0 && self.changes.len() == 1 { 1 } else { side };
        let (class, mark) = match self.change(id, other) {
            _ if self.changes.is_empty() => (plain_class(node.function), String::new()),
            None => ("same".to_owned(), String::new()),
            Some((before, after)) => {
                let level = [1.2, 2.0].iter().filter(|ratio| before.max(after) >= before.min(after) * **ratio).count();
                let (way, arrow) = if after > before { ("more", '▲') } else { ("less", '▼') };
                let size = profiles::ratio(before, after);
                (format!("{way}-{}", level + 1), format!("{arrow} {size}"))
            }
        };
        let pixels = width / 100.0 * panel_width;
        let short = unqualified(&name);
        let label = label(&name, &short, &mark, ((pixels - 6.0) / CHARACTER) as usize);
        let (hidden, tooltip) = (pixels < NARROWEST, self.tooltip(name, id, node));
        Frame { id, end: node.end, depth: node.depth, x, width, hidden, class, mark, short, label, tooltip }
    }

    /// The baseline's value and this variant's, if they differ by more than noise.
    fn change(&self, id: usize, side: usize) -> Option<(f64, f64)> {
        let sides = &self.tree.0[id].sides;
        self.changes.get(side.checked_sub(1)?)?[id].then(|| (sides[0].total.value, sides[side].total.value))
    }

    fn tooltip(&self, name: String, id: usize, node: &Node) -> Vec<String> {
        let mut lines = vec![name];
        let places = node.function.into_iter().flat_map(|function| [&function.file, &function.binary]).flatten();
        let places: Vec<&str> = places.map(|path| path.rsplit('/').next().unwrap_or(path)).collect();
        lines.extend((!places.is_empty()).then(|| line(&shortened(&places.join(" in "), LONGEST_NAME))));
        for (at, (summed, side)) in self.group.iter().zip(&node.sides).enumerate() {
            let (variant, value) = (shortened(&quoted(&summed.profile.variant), 40), side.total.value);
            let mut text = if value > 0.0 {
                let (share, samples) =
                    (100.0 * value / summed.total.value, count(side.total.samples as usize, "sample"));
                format!("{variant}: {} ({share:.1}%), own {}, {samples}", summed.write(value), summed.write(side.own))
            } else {
                format!("{variant}: no samples")
            };
            text += &match self.change(id, at) {
                Some((before, after)) => {
                    let (mark, sign) = if after > before { ("▲", "+") } else { ("▼", "") };
                    format!("  {mark} {sign}{} ({})", summed.write(after - before), profiles::ratio(before, after))
                }
                None if at > 0 && !self.changes.is_empty() => "  ~ within noise".to_owned(),
                None => String::new(),
            };
            lines.push(line(&text));
        }
        lines
    }
}

/// A function has the same shade wherever it appears.
fn plain_class(function: Option<&Function>) -> String {
    if function.is_some_and(|function| function.name == WAITING_FOR_CPU) {
        return "runnable".into();
    }
    let Some(function) = function.filter(|function| !function.name.starts_with('[')) else { return "unnamed".into() };
    let hash = function.name.bytes().fold(0u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    format!("{}-{}", if function.kernel { "kernel" } else { "user" }, hash % 5)
}
