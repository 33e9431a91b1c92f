//! Chooses the instructions at which a thread enters a region, reaches its end, or leaves it early.

mod lines;

use std::collections::BTreeSet;

use super::breakpoints::{self, Breakpoints, Returns};
use super::flow::{FlowGraph, Nodes};
use super::passes::{Passes, can_probe_predecessors};
use super::role::{Role, Roles};
use super::{Place, folded, hex, merged, starts, x86};
use crate::format::{Addresses, Warning, WarningKind};
use crate::plan::{Bounds, Probe, Region};
use crate::problem::Problem;
use crate::scenario::Action;
use crate::symbols::{Code, Wanted};

/// One copy of a region. A function has one for each time that the region's own function was inlined into it.
#[derive(Default)]
struct RegionCopy {
    from: Nodes,
    to: Nodes,
    /// The code of its lines.
    within: Nodes,
    /// What runs only after the region has been left, such as the test of a loop around it.
    beyond: Nodes,
    /// What belongs to no line.
    merged: Nodes,
}

pub fn place(code: &Code, probe: &Probe, region: &Region) -> Result<Place, Problem> {
    if !code.is_x86_64() {
        return Err(Problem::input("a `region` works only on x86-64").help("use `uprobe` with the action `count`"));
    }
    let functions = match &region.bounds {
        Bounds::Lines { file, from, to } => lines::find(code, region, file, *from..*to)?,
        Bounds::Addresses { from, to } => vec![between(code, region, *from, *to)?],
    };
    let all_copies = || functions.iter().flat_map(|(_, copies)| copies);
    let (all, unseen) = (all_copies().count(), all_copies().filter(|copy| copy.from.is_empty()).count());
    let mut caveats = Vec::new();
    if unseen > 0 {
        let what =
            format!("does not see {unseen} of the {all} copies of its region, which have no code for its first line");
        let advice = "start it at a line that calls a function or starts a loop";
        caveats.push(Warning::new(WarningKind::ProbeMissesInlined, what).advice(advice));
    }
    if functions.iter().any(|(flow, all)| all.iter().any(|copy| flow.is_vectorized(&copy.within))) {
        let what = "is in a loop that computes on vectors, where one pass may stand for several turns";
        let advice = "start the region at the loop's own line, and end it after the loop";
        caveats.push(Warning::new(WarningKind::ProbeInVectorizedLoop, what).advice(advice));
    }
    let around = BTreeSet::from_iter(functions.iter().map(|(flow, _)| flow.address(flow.entry)));
    caveats.extend(folded::region_caveat(code, &around));
    caveats.extend(merged::caveat(code, "", &Wanted::new("", false, []), &around));
    if unseen == all {
        return Err(region.from.problem("the optimizer left no code between the ends of the region").help("widen it"));
    }
    let (mut roles, mut entries) = (Roles::new(), BTreeSet::new());
    for (flow, copies) in &functions {
        breakpoints::check_go(code, flow.address(flow.entry), probe)?;
        entries.extend(code.elf.offset_of(flow.address(flow.entry)));
        let all_from = Nodes::from_iter(copies.iter().flat_map(|copy| &copy.from).copied());
        for copy in copies {
            for (address, role) in copy.roles(code, flow, &all_from) {
                *roles.entry(address).or_default() |= role;
            }
        }
    }
    let ends = hex(roles.iter().filter(|(_, role)| role.has(Role::EXIT)).map(|(address, _)| *address));
    if ends.is_empty() {
        return Err(region.to.problem("no path leads from the region's start to its end").help(
            "`to` must follow `from` in one function, and a region that starts in a loop's body must end in that body",
        ));
    }
    let returns = if probe.action == Action::Latency {
        for (address, role) in &mut roles {
            *role = in_frame(code, *address, *role)?;
        }
        Returns::Exits { functions: entries, has_unresolved_jump: false }
    } else {
        roles.retain(|_, role| role.has(Role::ENTRY) || role.has(Role::LOOP));
        Returns::Unseen
    };
    let addresses = Addresses { from: starts(&roles), to: ends, ..Addresses::default() };
    Ok(Place { addresses, caveats, ..Place::new(code, Breakpoints { roles, returns })? })
}

impl RegionCopy {
    /// `all_from` has the starts of the function's other copies too.
    fn roles(&self, code: &Code, flow: &FlowGraph, all_from: &Nodes) -> Roles {
        let ends = &(&self.to | &self.beyond) - &self.from;
        let barriers = &ends | &(all_from - &self.from);
        // The optimizer can put some of the first line's code after the end, where it starts nothing.
        let can_end = flow.before(self.to.iter().copied(), &(&barriers - &self.to));
        let come_first = flow.after([flow.entry], &(&self.from | &self.to));
        let sites = &self.from & &(&can_end | &come_first);
        let Passes { mut roles, inside } = Passes::find(code, flow, &sites, &barriers, &self.merged);

        let mut add = |node: usize, role| *roles.entry(flow.address(node)).or_default() |= role;
        for &end in (&self.to & &inside).difference(&sites) {
            let is_arrival = |node: &usize| inside.contains(node) && !barriers.contains(node);
            let (arrivals, others): (Vec<usize>, Vec<usize>) = flow.previous[end].iter().copied().partition(is_arrival);
            if !others.is_empty()
                && can_probe_predecessors(flow, &arrivals, end)
                && !arrivals.iter().any(|it| sites.contains(it))
            {
                arrivals.into_iter().for_each(|arrival| add(arrival, Role::EXIT));
            } else {
                add(flow.probeable(code, end), Role::EXIT);
            }
        }
        for early in (&(&ends | &flow.exits) & &inside).difference(&self.to) {
            add(*early, Role::ABANDON);
        }
        roles
    }
}

/// Adds the return address's position in the frame, which tells apart the passes of different calls.
fn in_frame(code: &Code, address: u64, mut role: Role) -> Result<Role, Problem> {
    let slot = code.return_address_slot(address).ok_or_else(|| {
        Problem::input(format!("no unwind table says where the stack frame is at {address:#x}"))
            .help("build with `-fasynchronous-unwind-tables`, or use `count`")
    })?;
    role |= Role::REGION;
    if slot.is_from_frame_pointer {
        role |= Role::FRAME_POINTER;
    }
    if code.go_source(address).is_some() {
        role |= Role::GO;
    }
    role.amount = slot.distance;
    Ok(role)
}

fn between(code: &Code, region: &Region, from: u64, to: u64) -> Result<(FlowGraph, Vec<RegionCopy>), Problem> {
    for (address, origin) in [(from, &region.from), (to, &region.to)] {
        let unknown = || {
            Problem::input(format!("no function of {} is known to hold {address:#x}", region.binary))
                .help("take an address from `objdump -d`")
        };
        let checked = x86::check_start(code, address, &region.binary).unwrap_or_else(|| Err(unknown()));
        checked.map_err(|problem| problem.at(origin.location()))?;
    }
    let flow = flow_of(code, from)?;
    let Some((from, to)) = flow.at(from).zip(flow.at(to)) else {
        return Err(region.to.problem("the ends of the region are in different functions").help(ONE_FUNCTION));
    };
    Ok((flow, vec![RegionCopy { from: [from].into(), to: [to].into(), ..RegionCopy::default() }]))
}

const ONE_FUNCTION: &str = "put both in one function, if need be around its calls of the others";

fn flow_of(code: &Code, address: u64) -> Result<FlowGraph, Problem> {
    FlowGraph::of(code, address)
        .map_err(|why| Problem::input(format!("cannot read the function at {address:#x}: {why}")))
}
