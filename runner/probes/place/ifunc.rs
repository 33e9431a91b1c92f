//! IFUNC symbols such as `strlen`, whose code only picks an implementation when the file is loaded.
//!
//! The pick depends on the processor and on each process's environment, and learning it would mean running the file's
//! code. So every implementation that the code names is probed, and a call meets the one that its process picked.

use std::collections::{BTreeMap, BTreeSet};

use iced_x86::{Instruction, Mnemonic, OpKind};

use super::x86;
use crate::format::{Warning, WarningKind};
use crate::problem::Problem;
use crate::symbols::Code;

/// The implementations, with their names. `resolver` is the symbol's address.
pub fn implementations(code: &Code, resolver: u64, function: &str) -> Result<BTreeMap<u64, String>, Problem> {
    let found = candidates(code, resolver).map_err(|why| {
        Problem::input(format!("`{function}` only picks an implementation at load time, and {why}"))
            .help("probe the implementation, or a caller")
    })?;
    let mut named: BTreeMap<u64, String> = found.iter().map(|address| (*address, format!("{address:#x}"))).collect();
    named.extend(code.names_among(&found).map(|(address, name)| (address, name.to_owned())));
    Ok(named)
}

/// Names the other symbols whose calls go to the same implementations, as those of `memmove` do for `memcpy`.
pub fn shared_code_caveat(code: &Code, resolvers: &BTreeSet<u64>, own: &BTreeSet<u64>) -> Option<Warning> {
    let shares = |other: u64| {
        !own.is_empty() && !resolvers.contains(&other) && candidates(code, other).is_ok_and(|it| !it.is_disjoint(own))
    };
    let others = code.resolvers().filter(|(address, name)| !name.starts_with('_') && shares(*address));
    let others = Vec::from_iter(BTreeSet::from_iter(others.map(|(_, name)| format!("`{name}`"))));
    let what = format!("also sees the calls of {}, which run the same code", others.join(", "));
    let caveat = Warning::new(WarningKind::ProbeSharesCode, what).advice("probe a caller to tell them apart");
    (!others.is_empty()).then_some(caveat)
}

fn candidates(code: &Code, resolver: u64) -> Result<BTreeSet<u64>, &'static str> {
    let instructions = x86::function_at(code, resolver).map_err(|_| "the code that picks cannot be read")?;
    let constants = BTreeSet::from_iter(instructions.iter().filter_map(|it| constant(code, it)));
    if constants.iter().any(|at| [&b"__vdso_"[..], b"LINUX_2."].iter().any(|name| code.bytes(*at).starts_with(name))) {
        return Err("that is in the kernel's vDSO, where no probe can go");
    }
    let is_function = |address: &u64| code.extent(*address).is_some_and(|extent| extent.start == *address);
    let found: BTreeSet<u64> = constants.into_iter().filter(is_function).collect();
    if found.is_empty() { Err("its code does not show which ones there are") } else { Ok(found) }
}

/// The address that an instruction puts in a register, in any of the ways that compilers have.
fn constant(code: &Code, it: &Instruction) -> Option<u64> {
    match it.mnemonic() {
        Mnemonic::Lea if it.is_ip_rel_memory_operand() => Some(it.ip_rel_memory_address()),
        _ if it.op1_kind() == OpKind::Memory && it.is_ip_rel_memory_operand() => {
            code.slot_target(it.ip_rel_memory_address())
        }
        Mnemonic::Mov if code.has_fixed_addresses() => it.try_immediate(1).ok(),
        _ => None,
    }
}
