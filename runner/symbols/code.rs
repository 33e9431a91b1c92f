//! A binary's machine code, and where its functions begin and end.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, RegisterRule, UnwindContext, UnwindSection};
use object::elf::R_X86_64_RELATIVE;
use object::{Architecture, Object, ObjectKind, ObjectSection, ObjectSymbol, RelocationFlags};

use super::elf::Elf;
use super::frame::Frames;
use super::functions::{self, Function};
use super::glob::Glob;
use super::{clones, debug_file, demangle, go, names, plt};
use crate::problem::Problem;

/// Addresses are link-time ones.
pub struct Code {
    pub elf: Elf,
    debug_file: Option<Elf>,
    go: Option<go::Header>,
    /// The functions that state their size, by their start.
    ends: OnceCell<BTreeMap<u64, u64>>,
    slots: OnceCell<HashMap<u64, u64>>,
    cold_parts: OnceCell<BTreeSet<u64>>,
    stubs: plt::Stubs,
    is_x86_64: bool,
}

/// Where the return address is while some instruction runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ReturnSlot {
    /// Whether `distance` counts from the frame pointer, and not from the stack pointer.
    pub is_from_frame_pointer: bool,
    pub distance: i32,
}

/// The call frame information for an address.
pub(super) struct Unwinding {
    pub function: Range<u64>,
    return_slot: Option<ReturnSlot>,
}

impl Code {
    pub fn new(elf: Elf) -> Self {
        Self {
            debug_file: debug_file::for_symbols(&elf),
            is_x86_64: elf.file().is_some_and(|file| file.architecture() == Architecture::X86_64),
            go: go::usable_header(&elf),
            elf,
            ends: OnceCell::new(),
            slots: OnceCell::new(),
            cold_parts: OnceCell::new(),
            stubs: plt::Stubs::default(),
        }
    }

    /// Where the function of this name starts.
    pub fn address(&self, function: &str) -> Result<u64, Problem> {
        let address = self.elf.address_of(self.elf.function_offset(function)?);
        address.ok_or_else(|| Problem::input(format!("{} does not load `{function}`", self.elf.name)))
    }

    /// Whether any function with code of its own has this name.
    pub fn has_function(&self, name: &str) -> bool {
        !names::select(&Vec::from_iter(self.functions()), name, None).is_empty()
    }

    /// The code that picks an implementation at load time, if that is what a name stands for.
    pub fn resolver(&self, name: &str) -> Option<u64> {
        let named = names::select(&Vec::from_iter(self.functions()), name, None);
        let mut resolvers = BTreeSet::from_iter(named.iter().filter(|it| it.is_indirect).map(|it| it.address));
        // The function's own symbol may be that of its default version, or be gone.
        let picks =
            |function: &str| names::is_spelled(function, name) && named.iter().all(|it| it.name.contains(function));
        resolvers.extend(self.multiversioned().filter(|(_, function)| picks(function)).map(|(address, _)| address));
        resolvers.first().copied().filter(|_| resolvers.len() == 1)
    }

    /// All the code that picks an implementation at load time, under each of its names.
    pub fn resolvers(&self) -> impl Iterator<Item = (u64, &str)> {
        let indirect = self.functions().filter(|it| it.is_indirect && !it.is_old_version);
        indirect.map(|it| (it.address, it.name)).chain(self.multiversioned())
    }

    fn multiversioned(&self) -> impl Iterator<Item = (u64, &str)> {
        let is_go = self.elf.is_go();
        self.functions().filter(move |_| !is_go).filter_map(|it| Some((it.address, clones::multiversioned(it.name)?)))
    }

    /// The functions whose names match a glob, with their whole copies but not the parts that were split off them.
    pub fn matching(&self, glob: &str) -> BTreeMap<u64, String> {
        let glob = Glob::new(glob);
        let is_go = self.elf.is_go();
        let is_whole = |it: &Function<'_>| {
            let is_other_code = clones::is_part(it.name) || clones::multiversioned(it.name).is_some();
            !it.is_indirect && (is_go || !is_other_code) && self.elf.offset_of(it.address).is_some()
        };
        let if_match = |Function { name: symbol, address, .. }: Function<'_>| {
            let original = if is_go { symbol } else { clones::original(symbol) };
            let shown = || {
                let name = demangle::short(original).unwrap_or_else(|| original.to_owned());
                name + &symbol[original.len()..]
            };
            (glob.matches(original) || original != symbol && glob.matches(&shown())).then(|| (address, shown()))
        };
        self.functions().filter(is_whole).filter_map(if_match).collect()
    }

    /// The whole copies that the optimizer made of any function with these symbols, such as `parse.constprop.0`.
    pub fn copies_of(&self, symbols: &[&str]) -> BTreeMap<u64, String> {
        self.copies(|original| symbols.contains(&original))
    }

    /// The clones of a named function, by address, if the function itself is gone.
    pub fn orphaned_copies(&self, name: &str) -> BTreeMap<u64, String> {
        let word = names::plain_word(name).unwrap_or_default();
        let copies = self.copies(|original| original.contains(word) && names::is_spelled(original, name));
        if !copies.is_empty() && self.has_function(name) { BTreeMap::new() } else { copies }
    }

    fn copies(&self, is_wanted: impl Fn(&str) -> bool) -> BTreeMap<u64, String> {
        if self.elf.is_go() {
            return BTreeMap::new();
        }
        let is_copy = |function: &Function<'_>| {
            let original = clones::unnumbered(function.name);
            original != function.name && !clones::is_part(function.name) && is_wanted(original)
        };
        self.functions().filter(is_copy).map(|function| (function.address, function.name.to_owned())).collect()
    }

    /// The symbols of the functions that start at some addresses.
    pub fn names_among<'a>(&'a self, addresses: &BTreeSet<u64>) -> impl Iterator<Item = (u64, &'a str)> {
        self.functions().filter(|it| addresses.contains(&it.address)).map(|it| (it.address, it.name))
    }

    /// Whether these are all functions that a library exports, and that other files can therefore only call.
    pub fn are_exported(&self, addresses: &BTreeSet<u64>) -> bool {
        !self.is_program() && addresses.is_subset(&self.exports())
    }

    /// The entries of the functions that it exports, if it is a library.
    pub fn exports(&self) -> BTreeSet<u64> {
        if self.is_program() {
            return BTreeSet::new();
        }
        self.functions().filter(|it| !it.is_local).map(|it| it.address).collect()
    }

    /// Whether a part starts here that the optimizer moved out of a function, which jumps to it.
    pub fn is_cold(&self, address: u64) -> bool {
        let all = || self.functions().filter(|it| clones::is_cold(it.name)).map(|it| it.address).collect();
        self.cold_parts.get_or_init(|| if self.elf.is_go() { BTreeSet::new() } else { all() }).contains(&address)
    }

    /// The function of a library that the stub at an address leads to.
    pub fn import_at(&self, address: u64) -> Option<String> {
        self.stubs.import_at(&self.elf, address)
    }

    /// The function that the loader puts in a slot of the global offset table.
    pub fn import_in(&self, slot: u64) -> Option<String> {
        self.stubs.import_in(&self.elf, slot)
    }

    /// The function, or the part split off one, that holds an address.
    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        let ends = self.ends.get_or_init(|| {
            let sized = self.functions().filter(|function| function.size > 0);
            sized.map(|function| (function.address, function.address.saturating_add(function.size))).collect()
        });
        let stated = ends.range(..=address).next_back().map(|(start, end)| *start..*end);
        stated.filter(|extent| extent.contains(&address)).or_else(|| Some(self.elf.unwinding(address)?.function))
    }

    /// The file's bytes from an address to the end of its segment.
    pub fn bytes(&self, address: u64) -> &[u8] {
        self.elf.bytes_at(address).unwrap_or_default()
    }

    pub fn is_x86_64(&self) -> bool {
        self.is_x86_64
    }

    /// Whether the file can only be a process's main program.
    pub fn is_program(&self) -> bool {
        // The C library can be run too.
        let is_named_as_library = self.elf.path.file_name().is_some_and(|it| it.to_string_lossy().contains(".so"));
        self.has_fixed_addresses() || self.elf.interpreter().is_some() && !is_named_as_library
    }

    /// Whether the binary is always loaded at its link-time addresses.
    pub fn has_fixed_addresses(&self) -> bool {
        self.elf.file().is_some_and(|file| file.kind() == ObjectKind::Executable)
    }

    /// False where x86-64 code is known to have something other than its return address on top of the stack.
    pub fn may_be_called(&self, address: u64) -> bool {
        let on_top = ReturnSlot { is_from_frame_pointer: false, distance: 0 };
        !self.is_x86_64() || self.elf.unwinding(address).is_none_or(|it| it.return_slot == Some(on_top))
    }

    /// Where the return address is kept while the x86-64 code at `address` runs.
    pub fn return_address_slot(&self, address: u64) -> Option<ReturnSlot> {
        match self.go_table().and_then(|table| table.frame_size(address)) {
            Some(distance) => Some(ReturnSlot { is_from_frame_pointer: false, distance }),
            None => self.elf.unwinding(address)?.return_slot,
        }
    }

    /// How many inlined calls Go's own table has of the functions whose names are wanted.
    pub fn go_inlined_calls(&self, is_wanted: impl Fn(&str) -> bool) -> usize {
        self.go_table().into_iter().flat_map(go::Table::inlined_names).filter(|name| is_wanted(name)).count()
    }

    /// The function of this same file that a slot of the global offset table always points to.
    pub fn slot_target(&self, slot: u64) -> Option<u64> {
        let read = || {
            let file = self.elf.file()?;
            let table = file.section_by_name(".got")?;
            let relative = file.dynamic_relocations()?.filter(|(at, relocation)| {
                at.wrapping_sub(table.address()) < table.size()
                    && relocation.flags() == RelocationFlags::Elf { r_type: R_X86_64_RELATIVE }
            });
            Some(relative.map(|(at, relocation)| (at, relocation.addend() as u64)).collect())
        };
        self.slots.get_or_init(|| read().unwrap_or_default()).get(&slot).copied()
    }

    /// The source file of the Go function at an address. `None` for any other code.
    pub fn go_source(&self, address: u64) -> Option<String> {
        Some(self.go_frames(address).last()?.file.as_deref().unwrap_or_default().to_owned())
    }

    /// The frames of Go code at an address, innermost first. Empty for any other code.
    pub fn go_frames(&self, address: u64) -> Frames<'_> {
        let mut frames = Frames::new();
        if self.go_table().is_some_and(|table| table.covers(address) && table.frames(address, &mut frames).is_err()) {
            frames.clear();
        }
        frames
    }

    /// Whether Go keeps the current goroutine in a register. `None` if no table of Go functions can be read.
    pub fn has_goroutine_register(&self) -> Option<bool> {
        self.go.as_ref().map(go::Header::has_goroutine_register)
    }

    /// Each symbol without its version, and whether another file defines it.
    pub fn symbols(&self) -> Vec<(&str, bool)> {
        let files: Vec<_> = [&self.elf].into_iter().chain(&self.debug_file).filter_map(Elf::file).collect();
        let symbols = files.iter().flat_map(|file| file.symbols().chain(file.dynamic_symbols()));
        symbols.filter_map(|symbol| Some((symbol.name().ok()?.split('@').next()?, symbol.is_undefined()))).collect()
    }

    /// How many C files the symbol table names, less the compiler's own.
    pub fn c_files(&self) -> usize {
        let names = self.symbols().into_iter().map(|(name, _)| name);
        names.filter(|name| name.ends_with(".c") && *name != "crtstuff.c").count()
    }

    /// Whether the binary has code to run during unwinding, and no symbols to say in which language.
    pub fn has_unnamed_handlers(&self) -> bool {
        self.elf.has_section(".gcc_except_table") && !self.elf.has_section(".symtab") && self.debug_file.is_none()
    }

    pub(super) fn functions(&self) -> impl Iterator<Item = Function<'_>> {
        let native = [&self.elf].into_iter().chain(&self.debug_file).flat_map(functions::list);
        native.chain(self.go_table().into_iter().flat_map(go::Table::functions))
    }

    pub(super) fn go_table(&self) -> Option<go::Table<'_>> {
        Some(go::Table::new(&self.elf, self.go.as_ref()?))
    }
}

impl Elf {
    pub(super) fn unwinding(&self, address: u64) -> Option<Unwinding> {
        let file = self.file()?;
        let section = file.section_by_name(".eh_frame")?;
        let frames = EhFrame::new(section.data().ok()?, NativeEndian);
        let mut bases = BaseAddresses::default().set_eh_frame(section.address());
        let entry = match file.section_by_name(".eh_frame_hdr") {
            Some(index) => {
                bases = bases.set_eh_frame_hdr(index.address());
                let index = EhFrameHdr::new(index.data().ok()?, NativeEndian).parse(&bases, 8).ok()?;
                index.table()?.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset).ok()?
            }
            None => frames.fde_for_address(&bases, address, EhFrame::cie_from_offset).ok()?,
        };
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(&frames, &bases, &mut context, address).ok()?;
        let return_slot = match (row.cfa(), row.register(gimli::X86_64::RA)) {
            (&CfaRule::RegisterAndOffset { register, offset }, Some(RegisterRule::Offset(-8)))
                if [gimli::X86_64::RSP, gimli::X86_64::RBP].contains(&register) =>
            {
                let is_from_frame_pointer = register == gimli::X86_64::RBP;
                i32::try_from(offset.saturating_sub(8))
                    .ok()
                    .map(|distance| ReturnSlot { is_from_frame_pointer, distance })
            }
            _ => None,
        };
        Some(Unwinding { function: entry.initial_address()..entry.end_address(), return_slot })
    }
}
