//! Finds the extent of code whose symbol does not state it, from the tables that unwinders use.

use object::{Architecture, Object};

use super::elf::Elf;
use super::functions::Function;

/// Gives each function without a size that of the unwind entry which starts where it does.
pub fn measure(elf: &Elf, functions: &mut [Function<'_>]) {
    for function in functions.iter_mut().filter(|function| function.size == 0) {
        function.size = size_at(elf, function.address).unwrap_or(0);
    }
}

/// The unnamed code that exported functions consist of, each under the name of the one that only jumps to it.
///
/// The vDSO has no other symbols, and that is where nearly all of `clock_gettime` is.
pub fn jump_targets<'a>(elf: &Elf, functions: &[Function<'a>]) -> Vec<Function<'a>> {
    let target = |stub: &Function<'_>| {
        let code = elf.bytes_at(stub.address)?.get(..usize::try_from(stub.size).ok()?)?;
        let end = stub.address + stub.size;
        match (elf.file()?.architecture(), code.strip_prefix(b"\xf3\x0f\x1e\xfa").unwrap_or(code)) {
            (Architecture::X86_64, &[0xe9, a, b, c, d]) => {
                end.checked_add_signed(i32::from_le_bytes([a, b, c, d]).into())
            }
            (Architecture::X86_64, &[0xeb, distance]) => end.checked_add_signed((distance as i8).into()),
            _ => None,
        }
    };
    let jumps: Vec<(u64, &Function<'a>)> = functions.iter().filter_map(|stub| Some((target(stub)?, stub))).collect();
    let is_named = |address| functions.iter().any(|function| function.address == address);
    let is_shared = |address, from| jumps.iter().any(|(to, stub)| *to == address && stub.address != from);
    jumps
        .iter()
        .filter(|(address, stub)| !is_named(*address) && !is_shared(*address, stub.address))
        .filter_map(|&(address, stub)| Some(Function { address, size: size_at(elf, address)?, ..*stub }))
        .collect()
}

fn size_at(elf: &Elf, address: u64) -> Option<u64> {
    // Without the index, each function would take a search of the whole table.
    let function = elf.has_section(".eh_frame_hdr").then(|| elf.unwinding(address))??.function;
    (function.start == address).then(|| function.end.wrapping_sub(address))
}
