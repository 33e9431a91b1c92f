//! From an address in one binary to its frames.

use std::cell::OnceCell;

use super::dwarf::Dwarf;
use super::elf::Elf;
use super::frame::{Frame, Frames, Resolved, Unresolved};
use super::functions::{self, ByAddress, Function};
use super::sections::Sections;
use super::{debug_file, demangle, direct_call, go, plt, section, unsized_code};

/// A program or library, with whatever names its code.
pub struct Image {
    elf: Elf,
    go: Result<Option<go::Header>, Unresolved>,
    /// Built on first use, which for an address in Go code is never.
    native: OnceCell<Native>,
}

struct Native {
    functions: ByAddress,
    dwarf: Result<Option<Dwarf>, String>,
    debug_file: Option<Elf>,
    stubs: plt::Stubs,
    is_stripped: bool,
}

impl Image {
    pub fn new(elf: Elf) -> Self {
        Self { go: go::locate(&elf), elf, native: OnceCell::new() }
    }

    /// `address` is a link-time one, as `nm` prints it.
    pub fn resolve(&self, address: u64) -> Resolved<'_> {
        let go = self.go_table().filter(|table| table.covers(address));
        let mut frames = Frames::new();
        if let Some(table) = &go {
            table.frames(address, &mut frames)?;
        }
        if frames.is_empty() { self.resolve_natively(address, go) } else { Ok(frames) }
    }

    /// `go` is Go's table, if that covers the address and has no frames for it.
    #[inline(never)]
    fn resolve_natively(&self, address: u64, go: Option<go::Table<'_>>) -> Resolved<'_> {
        let native = self.native();
        let symbol = native.functions.find(address);
        let dwarf = native.dwarf.as_ref().ok().and_then(Option::as_ref);
        let frames = dwarf.and_then(|dwarf| dwarf.frames(address, symbol));
        let stub = || Some(native.stubs.import_at(&self.elf, address)? + "@plt");
        frames.or_else(|| symbol.map(demangle::full).or_else(stub).map(Frame::alone)).ok_or_else(|| {
            let is_go_padding = go.is_some_and(|table| table.is_padding(address));
            if !native.is_stripped || is_go_padding || !self.elf.is_code(address) {
                return Unresolved::Outside;
            }
            self.go.clone().err().unwrap_or(Unresolved::Stripped)
        })
    }

    pub fn resolve_offset(&self, offset: u64) -> Resolved<'_> {
        self.resolve(self.elf.address_of(offset).ok_or(Unresolved::Outside)?)
    }

    /// The offset of the function that is called directly by the instruction whose last byte is at `offset`. Go has no
    /// tail calls to look for.
    pub fn callee(&self, offset: u64) -> Option<u64> {
        let address = self.elf.address_of(offset)?;
        let is_go = self.go_table().is_some_and(|table| table.covers(address));
        let target = direct_call::target(&self.elf, address.checked_add(1)?).filter(|_| !is_go)?;
        self.elf.offset_of(target).filter(|_| self.native().functions.has_start(target))
    }

    /// A Go binary's Go functions, or any other's symbols.
    pub fn functions(&self) -> Vec<Function<'_>> {
        match self.go_table() {
            Some(table) => table.functions().collect(),
            None => all_functions(&self.elf, self.native().debug_file.as_ref()),
        }
    }

    /// The stack frame in each stretch of Go code, by address. Empty for any other binary.
    pub fn go_stack_frames(&self) -> Vec<go::StackFrame> {
        self.go_table().into_iter().flat_map(go::Table::stack_frames).collect()
    }

    /// Why the answers so far lack files, lines or inlined calls that the binary has.
    pub fn dwarf_error(&self) -> Option<String> {
        match &self.native.get()?.dwarf {
            Ok(dwarf) => dwarf.as_ref()?.sections().gap(),
            Err(why) => Some(why.clone()),
        }
    }

    /// Whether its file or one of its debug files has changed. What is mapped of them may then be gone, and must not be read.
    pub fn is_stale(&self) -> bool {
        let debug_files = self.native.get().into_iter().flat_map(|native| {
            native.debug_file.iter().chain(native.dwarf.iter().flatten().flat_map(|dwarf| dwarf.sections().files()))
        });
        [&self.elf].into_iter().chain(debug_files).any(Elf::is_stale)
    }

    /// Whether it keeps the root of another process in use.
    pub(super) fn holds_root(&self) -> bool {
        self.elf.root.is_some()
    }

    fn native(&self) -> &Native {
        self.native.get_or_init(|| Native::load(&self.elf))
    }

    fn go_table(&self) -> Option<go::Table<'_>> {
        Some(go::Table::new(&self.elf, self.go.as_ref().ok()?.as_ref()?))
    }
}

impl Native {
    fn load(elf: &Elf) -> Self {
        let debug_file = if section::has_dwarf(elf) { None } else { debug_file::find(elf) };
        Self {
            functions: ByAddress::new(all_functions(elf, debug_file.as_ref())),
            dwarf: Sections::read(elf, debug_file.as_ref()).and_then(|found| found.map(Dwarf::open).transpose()),
            is_stripped: !elf.has_section(".symtab")
                && !debug_file.as_ref().is_some_and(|it| it.has_section(".symtab")),
            debug_file,
            stubs: plt::Stubs::default(),
        }
    }
}

fn all_functions<'a>(elf: &'a Elf, debug_file: Option<&'a Elf>) -> Vec<Function<'a>> {
    let mut functions: Vec<_> = [elf].into_iter().chain(debug_file).flat_map(functions::list).collect();
    unsized_code::measure(elf, &mut functions);
    let is_vdso = elf.stamp.is_none();
    if is_vdso {
        functions.extend(unsized_code::jump_targets(elf, &functions));
    }
    functions
}
