//! The tables that explain a result: probes, their histograms, the functions of profiles, and system calls.

use runner_sdk::Result;

use crate::names::{Names, count};
use crate::options::Options;
use crate::probes::Probes;
use crate::table::Table;
use crate::view::View;
use crate::{hot, syscalls};

/// The rows for each profile, unless an option says otherwise.
const FUNCTIONS: usize = 5;
/// The histograms to draw, unless an option says otherwise.
const HISTOGRAMS: usize = 3;

pub struct Details {
    pub probes: Vec<Table>,
    pub histograms: Vec<Table>,
    pub functions: Vec<Table>,
    pub syscalls: Vec<Table>,
    /// A line that says how to see the other histograms.
    pub fact: Option<String>,
}

impl Details {
    /// Reads the options `metrics`, `sort-probes`, `histograms`, `functions` and `syscalls`.
    pub fn new(view: &View, options: &Options, width: usize) -> Result<Self> {
        let (names, shows_all) = (Names::new(view), options.list("metrics")?.is_empty());
        let probes = Probes::new(view, options.text("sort-probes")?.as_deref())?;
        let groups = probes.histograms(view);
        let most = options.count("histograms")?.unwrap_or(if shows_all { HISTOGRAMS } else { 0 });
        let fact = (1..groups.len()).contains(&most).then(|| {
            let (all, more) = (groups.len(), count(groups.len() - most, "more histogram"));
            format!("not shown without the option histograms={all}: {more}")
        });
        Ok(Self {
            probes: if shows_all { probes.tables(view, &names, width) } else { Vec::new() },
            histograms: groups.iter().take(most).flat_map(|group| group.tables(view, &names, width)).collect(),
            functions: hot::tables(view.request, &names, options.count("functions")?.unwrap_or(FUNCTIONS), width),
            syscalls: syscalls::tables(
                view.request,
                &names,
                options.count("syscalls")?.unwrap_or(syscalls::ROWS),
                width,
            ),
            fact,
        })
    }
}
