//! Flame graphs: the variants of one profile on one scale, and what a page needs to draw them.

mod label;
mod panel;
mod tree;

use runner_sdk::Profile;
use serde::Serialize;

pub use self::panel::Panel;
use self::panel::Panels;
use self::tree::Tree;
use crate::names::{line, quoted};
use crate::profiles::{self, Summed};

/// The height of a frame, in pixels.
pub const ROW: usize = 18;
/// Template macros that draw frames. A plugin puts its own template after them.
pub const MACROS: &str = include_str!("../../flames/macros.j2");
pub const STYLE: &str = include_str!("../../flames/style.css");
/// Defines `flames`, which has panels zoom and search.
pub const SCRIPT: &str = include_str!("../../flames/script.js");

/// One diagnostic of one case.
#[derive(Serialize)]
pub struct Graph {
    /// The case and the diagnostic.
    pub title: String,
    /// Whether the colours show changes.
    pub differential: bool,
    /// What the colours mean.
    pub legend: Vec<Key>,
    /// Why the variants are not compared, and how large the frames are that are left out. It may be empty.
    pub note: String,
    /// One for each variant.
    pub panels: Vec<Panel>,
}

/// An entry of a legend.
#[derive(Serialize)]
pub struct Key {
    /// The CSS class of its colour.
    pub class: &'static str,
    /// What that colour means.
    pub text: String,
}

impl Graph {
    /// Each panel gets at most `most_frames`, with labels that fit `width` pixels.
    pub fn new(group: &[Summed], is_plain: bool, most_frames: usize, width: usize) -> Self {
        let (first, tree) = (&group[0], Tree::new(group));
        let obstacle = group[1..].iter().find_map(|other| profiles::obstacle(first, other));
        let differential = group.len() > 1 && !is_plain && obstacle.is_none();
        let panels = Panels::new(&tree, group, differential, most_frames);
        let notes = [
            obstacle.filter(|_| !is_plain).map(|why| format!("not compared: {why}")),
            (panels.least > 0.0).then(|| format!("frames of up to {} are left out", first.write(panels.least))),
        ];
        let Profile { case, name, target, .. } = first.profile;
        let service = target.iter().filter(|it| *it != case).map(|it| format!(" of the service {it}"));
        Self {
            title: line(&format!("{case}  ·  {name}: {}{} per execution", first.measure(), String::from_iter(service))),
            differential,
            legend: legend(group, differential),
            note: notes.into_iter().flatten().collect::<Vec<_>>().join("; "),
            panels: (0..group.len()).map(|side| panels.panel(side, width)).collect(),
        }
    }
}

fn legend(group: &[Summed], differential: bool) -> Vec<Key> {
    let variant = |at: usize| label::shortened(&quoted(&group[at].profile.variant), 24);
    let keys = if differential {
        let within = if group.len() == 2 { format!(" in {}", variant(1)) } else { String::new() };
        let than = |word| line(&format!("{word}{within} than in {}", variant(0)));
        [("more-2", than("▲ more")), ("less-2", than("▼ less")), ("same", "within noise".to_owned())]
    } else {
        [("user-1", "user code"), ("kernel-1", "kernel"), ("unnamed", "no name")].map(|(class, it)| (class, it.into()))
    };
    let runnable = (!differential && group[0].profile.is_of_waits()).then(|| ("runnable", "waiting for a CPU".into()));
    keys.into_iter().chain(runnable).map(|(class, text)| Key { class, text }).collect()
}
