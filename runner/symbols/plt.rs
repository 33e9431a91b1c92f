//! Names the stubs through which x86-64 code calls a library. They have no symbols.

use std::cell::OnceCell;
use std::collections::HashMap;

use object::read::elf::SectionHeader;
use object::{Architecture, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget, SymbolIndex};

use super::demangle;
use super::elf::Elf;

const USUAL_SIZE: u64 = 16;

/// The symbol that the loader puts in each slot of one file, read when a stub is first asked about.
#[derive(Default)]
pub struct Stubs(OnceCell<HashMap<u64, SymbolIndex>>);

impl Stubs {
    /// The function that the stub at an address leads to. It jumps through a slot that the loader fills.
    pub fn import_at(&self, elf: &Elf, address: u64) -> Option<String> {
        let file = elf.file().filter(|file| file.architecture() == Architecture::X86_64)?;
        let mut sections = [".plt", ".plt.sec", ".plt.got"].into_iter().filter_map(|name| file.section_by_name(name));
        let section = sections.find(|it| address.checked_sub(it.address()).is_some_and(|at| at < it.size()))?;
        let size = Some(section.elf_section_header().sh_entsize(file.endian())).filter(|size| *size != 0);
        let size = size.unwrap_or(USUAL_SIZE);
        let start = address - (address - section.address()) % size;
        let stub = elf.bytes_at(start)?.get(..size as usize)?;

        // `endbr64` and `bnd` may come before the `jmp *slot(%rip)`.
        let jump = stub.strip_prefix(b"\xf3\x0f\x1e\xfa").unwrap_or(stub);
        let (distance, rest) =
            jump.strip_prefix(b"\xf2").unwrap_or(jump).strip_prefix(b"\xff\x25")?.split_first_chunk()?;
        let slot = (start + size - rest.len() as u64).checked_add_signed(i32::from_le_bytes(*distance).into())?;
        self.import_in(elf, slot)
    }

    /// The symbol that the loader puts in a slot.
    pub fn import_in(&self, elf: &Elf, slot: u64) -> Option<String> {
        let file = elf.file()?;
        let slots = self.0.get_or_init(|| {
            let of_symbol = |(slot, relocation): (u64, object::Relocation)| match relocation.target() {
                RelocationTarget::Symbol(index) => Some((slot, index)),
                _ => None,
            };
            file.dynamic_relocations().into_iter().flatten().filter_map(of_symbol).collect()
        });
        Some(demangle::full(file.dynamic_symbol_table()?.symbol_by_index(*slots.get(&slot)?).ok()?.name().ok()?))
    }
}
