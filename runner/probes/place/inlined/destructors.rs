//! Tells an inlined destructor from an inlined variant of it that only calls another, as the one for `delete` does.
//!
//! gcc's debug information describes all the variants as one function.

use std::collections::{BTreeMap, BTreeSet};

use iced_x86::FlowControl;

use crate::probes::place::flow::FlowGraph;
use crate::probes::place::x86;
use crate::symbols::{Body, Code, Declaration, thunks};

/// The names of the destructors that have code of their own, by their entries.
pub struct Destructors(BTreeMap<u64, String>);

impl Destructors {
    pub fn among(code: &Code, addresses: &BTreeSet<u64>) -> Self {
        let all = code.names_among(addresses).filter(|(_, symbol)| thunks::destructor(symbol).is_some());
        Self(all.map(|(address, symbol)| (address, thunks::short_source_name(symbol))).collect())
    }

    /// Whether a copy of a destructor always calls the same destructor. One that recurses has a branch to stop at.
    pub fn passes_on(
        &self,
        code: &Code,
        body: &Body,
        scope: usize,
        function: &Declaration,
        is_same: impl Fn(usize) -> bool,
    ) -> bool {
        let flow = function.identifier.starts_with('~').then(|| FlowGraph::of(code, body.entry).ok()).flatten();
        let Some(flow) = flow else { return false };
        let children = Vec::from_iter((0..body.scopes.len()).filter(|it| body.scopes[*it].parent == Some(scope)));
        let is_own = |at| body.scopes[scope].holds(at) && !children.iter().any(|it| body.scopes[*it].holds(at));
        let own = || flow.instructions.iter().filter(|it| is_own(it.ip()));
        let calls_entry = own().any(|it| x86::target(code, it).and_then(|to| self.0.get(&to)) == Some(&function.name));
        (calls_entry || children.iter().copied().any(is_same))
            && own().all(|it| it.flow_control() != FlowControl::ConditionalBranch)
    }
}
