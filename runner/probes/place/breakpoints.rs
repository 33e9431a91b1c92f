//! Chooses how to probe functions so that the program runs as it would have, or refuses to.

use std::collections::BTreeSet;

use super::exits::Exits;
use super::flow::FlowGraph;
use super::function::Function;
use super::hazards::Hazards;
use super::role::{Role, Roles};
use super::x86;
use crate::instrument::Target;
use crate::plan::Probe;
use crate::problem::Problem;
use crate::scenario::Action;
use crate::symbols::Code;

/// The instructions that a probe replaces, and how it sees calls end.
pub struct Breakpoints {
    pub roles: Roles,
    pub returns: Returns,
}

/// How a probe sees calls end.
#[derive(Clone, Debug)]
pub enum Returns {
    Unseen,
    /// By a return probe, which is the cheaper way.
    ReturnProbe,
    /// By probes on the return instructions of the functions at these offsets.
    Exits {
        functions: BTreeSet<u64>,
        has_unresolved_jump: bool,
    },
}

impl Breakpoints {
    /// Adds the breakpoints that turn hits into calls: those of inlined copies, and those that subtract the iterations
    /// of a loop that starts at an entry.
    pub fn count_calls(&mut self, code: &Code, function: &Function) {
        let entries = BTreeSet::from_iter(self.roles.keys().copied());
        for address in &function.addresses {
            let Some(extent) = code.extent(*address).filter(|extent| extent.start == *address) else { continue };
            let is_sibling =
                |to: &u64| function.implementations.iter().any(|all| all.contains(address) && all.contains(to));
            let is_entry = |to: &u64| entries.contains(to) && (extent.contains(to) || is_sibling(to));
            for jump in x86::function_at(code, *address).unwrap_or_default().iter().filter(|it| !it.is_call_near()) {
                if let Some(role) =
                    Some(jump.near_branch_target()).filter(is_entry).and_then(|to| Role::looping(jump, to))
                {
                    *self.roles.entry(jump.ip()).or_default() |= role;
                }
            }
        }
        for (address, role) in &function.inlined {
            self.roles.entry(*address).or_default().add_call(*role);
        }
    }

    pub fn choose(
        code: &Code,
        addresses: &BTreeSet<u64>,
        probe: &Probe,
        process: &Target,
        may_use_uretprobe: bool,
    ) -> Result<Self, Problem> {
        let is_timed = probe.action == Action::Latency;
        let mut roles = addresses.iter().map(|address| entry(code, *address, probe)).collect::<Result<_, _>>()?;
        if !is_timed && !probe.on_return() {
            return Ok(Self { roles, returns: Returns::Unseen });
        }
        let place = &probe.place;
        if is_timed && !code.is_x86_64() {
            return Err(Problem::input("`latency` works only on x86-64").help("use `count`, or a `cpu` diagnostic"));
        }
        let is_inside = |address: u64| code.extent(address).is_some_and(|extent| extent.start != address);
        if let Some(address) = addresses.iter().find(|at| is_inside(**at) || !code.may_be_called(**at)) {
            return Err(Problem::input(format!("`{place}` has no return: no call leads to {address:#x}"))
                .help("name a whole function, or use `uprobe` with the action `count`"));
        }

        if probe.on_return() || may_use_uretprobe {
            let hazards = Hazards::of(code, process);
            let looks_at_caller = || addresses.iter().any(|address| x86::reads_return_address(code, *address));
            match hazards.forbids_return_probe(code, addresses) {
                Some(why) if probe.on_return() => {
                    return Err(Problem::input(format!("a return probe on `{place}` could crash the workload: {why}"))
                        .help("use `uprobe` with `action: latency`, whose `.calls` counts the calls that return"));
                }
                None if probe.on_return() || !(hazards.has_long_jumps || looks_at_caller()) => {
                    return Ok(Self { roles, returns: Returns::ReturnProbe });
                }
                _ => {}
            }
        }

        let exits = Exits::find(code, &roles.keys().copied().collect()).map_err(|why| {
            Problem::input(format!("cannot find where `{place}` returns: {why}")).help("time a caller, or use `count`")
        })?;
        if exits.misses_all_returns() {
            return Err(Problem::input(format!("`{place}` ends by jumping to a library or through a pointer"))
                .help("time a caller or what it jumps to, or build with `-fno-optimize-sibling-calls`"));
        }
        // Breakpoints on tail calls lengthen a call, so only a program that can skip returns gets them.
        let tail_calls =
            Some(exits.tail_calls).filter(|it| !it.is_empty() && Hazards::of(code, process).can_skip_returns());
        for (address, role) in exits.roles.into_iter().chain(tail_calls.into_iter().flatten()) {
            *roles.entry(address).or_default() |= role;
        }
        for (_, role) in roles.iter_mut().filter(|(address, _)| code.go_source(**address).is_some()) {
            *role |= Role::GO;
        }
        let functions = exits.functions.iter().filter_map(|address| code.elf.offset_of(*address)).collect();
        Ok(Self { roles, returns: Returns::Exits { functions, has_unresolved_jump: exits.has_unresolved_jump } })
    }
}

/// The instruction that runs once for each call of the function at `address`.
fn entry(code: &Code, address: u64, probe: &Probe) -> Result<(u64, Role), Problem> {
    let is_start = || code.extent(address).is_some_and(|extent| extent.start == address);
    let is_go = !probe.on_return() && check_go(code, address, probe)?;
    if code.is_x86_64() && !x86::can_be_probed(code, address) && is_start() {
        let flow = FlowGraph::of(code, address).ok().filter(|flow| flow.previous[flow.entry].is_empty());
        return Ok((flow.map_or(address, |flow| flow.address(flow.probeable(code, flow.entry))), Role::ENTRY));
    }
    if !is_go {
        return Ok((address, Role::ENTRY));
    }
    let function = x86::function_at(code, address).map_err(|why| not_as_go(probe, why))?;
    Ok((x86::after_stack_check(code, &function).filter(|_| is_start()).unwrap_or(address), Role::ENTRY))
}

/// Whether the probe measures Go code at an address. Fails if it cannot do so there.
pub fn check_go(code: &Code, address: u64, probe: &Probe) -> Result<bool, Problem> {
    if !matches!(probe.action, Action::Count | Action::Latency) || !code.elf.is_go() {
        return Ok(false);
    }
    let refusal = |why: &str| not_as_go(probe, why);
    let has_register = code.has_goroutine_register().ok_or_else(|| refusal("its table of functions cannot be read"))?;
    let Some(source) = code.go_source(address) else { return Ok(false) };
    if !probe.counters.is_empty() {
        return Err(refusal("`counters` count for a thread, and goroutines share threads").help("remove `counters`"));
    }
    if probe.action == Action::Latency && !has_register {
        return Err(refusal("`latency` needs Go 1.18 or later").help("build it with a newer Go, or use `count`"));
    }
    if probe.action == Action::Latency && source.ends_with(".s") {
        return Err(refusal(&format!("the function at {address:#x} is assembly, which may hide its goroutine"))
            .help("time a caller, or use `count`"));
    }
    Ok(true)
}

fn not_as_go(probe: &Probe, why: &str) -> Problem {
    Problem::input(format!("cannot probe `{}` as Go code: {why}", probe.place))
}
