//! The functions in code that runtimes have generated, and the processes that hold a runtime.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;

use super::jit_names;
use crate::host::root::Root;
use crate::host::tasks;
use crate::symbols::{Frame, JitMap};

/// A process that holds several counts as the last of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Runtime {
    Python,
    Node,
    Jvm,
}

/// A function, whatever its process, address and tier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionId(u32);

#[derive(Default)]
pub struct Generated {
    functions: IndexSet<Frame<'static>>,
    /// By the name in a perf map.
    listed: HashMap<String, FunctionId>,
    /// The processes of this execution that have mapped a runtime or generated code.
    pub processes: HashMap<u32, Option<Runtime>>,
    /// Of the processes of this execution that may have one.
    pub perf_maps: HashMap<u32, PerfMap>,
}

/// Where a process writes its perf map: in its own `/tmp`, and by its id in its own PID namespace.
pub struct PerfMap {
    pub path: PathBuf,
    /// What keeps the path valid.
    _root: Option<Arc<Root>>,
}

impl PerfMap {
    pub fn of(pid: u32, root: Option<Arc<Root>>) -> Self {
        let own = JitMap::path(tasks::innermost_id(pid).unwrap_or(pid));
        let inside = root.as_ref().and_then(|root| Some(root.tmp()?.join(own.file_name()?)));
        Self { path: inside.unwrap_or(own), _root: root }
    }
}

impl Runtime {
    /// The runtime that a program or library is, by its name.
    pub fn of(binary: &Path) -> Option<Self> {
        let name = binary.file_name()?.to_str()?;
        let name = name.strip_prefix("lib").unwrap_or(name);
        let stem = name.split(|it: char| it == '.' || it.is_ascii_digit()).next()?;
        match stem {
            "python" => Some(Self::Python),
            "node" | "nodejs" => Some(Self::Node),
            "jvm" => Some(Self::Jvm),
            _ => None,
        }
    }
}

impl Generated {
    pub fn note(&mut self, pid: u32, runtime: Option<Runtime>) {
        self.processes.entry(pid).and_modify(|known| *known = runtime.max(*known)).or_insert(runtime);
    }

    pub fn add(&mut self, frame: Frame<'static>) -> FunctionId {
        FunctionId(self.functions.insert_full(frame).0 as u32)
    }

    /// The function that a perf map calls `name`.
    pub fn add_listed(&mut self, name: &str) -> FunctionId {
        self.listed.get(name).copied().unwrap_or_else(|| {
            let id = self.add(jit_names::listed(name));
            self.listed.insert(name.to_owned(), id);
            id
        })
    }

    pub fn frame(&self, id: FunctionId) -> &Frame<'static> {
        &self.functions[id.0 as usize]
    }
}
