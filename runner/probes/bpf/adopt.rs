//! Fills a map of tasks with the threads and descendants of a process that already runs.

use std::io::Read;
use std::os::fd::AsFd;

use anyhow::{Context, Result, bail};
use libbpf_rs::{Iter, Map, ObjectBuilder};

use super::libbpf::capture;
use crate::host::Aligned;

/// A pass adds at least one generation, and meets a task in the midst of its birth only by chance.
const MOST_PASSES: usize = 1000;

static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/adopt.bpf.o")));

/// `tree` is the map of `tree.h`, with the process in it. Its programs must be attached, so that no task is missed: one
/// that starts meanwhile either has a parent in the map, or is there for the next pass to find.
pub fn adopt_tasks(tree: &Map<'_>) -> Result<()> {
    const FAILED: &str = "cannot follow the tasks of a process that already runs";
    let loaded = capture(|| {
        let mut open = ObjectBuilder::default().name("runner")?.open_memory(&OBJECT.0)?;
        open.maps_mut().filter(|map| map.name() == "tree").try_for_each(|mut map| map.reuse_fd(tree.as_fd()))?;
        let object = open.load()?;
        let link = object.progs_mut().next().expect("it is in the C source").attach()?;
        Ok((link, object))
    });
    let (link, _object) = loaded.map_err(|failure| failure.problem(FAILED).output(&failure.log_tail()))?;
    for _ in 0..MOST_PASSES {
        if Iter::new(&link).context(FAILED)?.read_to_end(&mut Vec::new()).context(FAILED)? == 0 {
            return Ok(());
        }
    }
    bail!("{FAILED}: the kernel does not keep a note of each")
}
