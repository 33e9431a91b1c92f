//! `runner cache`: the builds of revisions that are kept.

use anyhow::Result;

use super::{Exit, console};
use crate::builds::Cache;
use crate::format::figure::quantity;
use crate::format::words::count;

#[derive(clap::Args)]
pub struct Args {
    /// Remove every build that no run is using
    #[arg(long)]
    clear: bool,
}

pub fn run(args: &Args) -> Result<Exit> {
    let cache = Cache::of_user()?;
    if args.clear {
        cache.remove_oldest(0);
    }
    let entries = cache.list();
    let [size, limit] = [entries.iter().map(|entry| entry.size).sum(), cache.limit].map(|it| quantity(it as f64, "B"));
    let line = format!("{}: {}, {size} of at most {limit}", cache.folder.display(), count(entries.len(), "tree"));
    console::print(&(console::printable(&line) + "\n"))?;
    Ok(Exit::Done)
}
