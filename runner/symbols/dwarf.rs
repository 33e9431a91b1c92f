//! From an address to its file, line and inlined calls, by DWARF.

use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult};
use gimli::{AbbreviationsCacheStrategy, DW_AT_low_pc, DwarfPackage, SectionId, UnitOffset};

use super::elf::Elf;
use super::frame::{Frame, Frames};
use super::sections::{self, Reader, Sections};
use super::{clones, debug_file, demangle};

self_cell::self_cell!(
    pub struct Dwarf {
        owner: Files,
        #[not_covariant]
        dependent: Index,
    }
);

struct Files {
    main: Sections,
    /// What `dwz` has moved to a file that several binaries share.
    supplement: Option<Sections>,
    /// The `.dwp` file of split DWARF.
    package: Option<Sections>,
}

struct Index<'a> {
    context: Context<Reader<'a>>,
    package: Option<DwarfPackage<Reader<'a>>>,
}

impl Dwarf {
    /// `None` if the file has no DWARF. An error says why what it has cannot be read.
    pub fn open(elf: &Elf) -> Result<Option<Self>, String> {
        if !sections::has_dwarf(elf) {
            return Ok(None);
        }
        let package = debug_file::package(elf);
        if package.is_none() && sections::is_split(elf) {
            return Err("it is split into .dwo files; pack them beside the binary with `llvm-dwp -e`".to_owned());
        }
        let files = Files {
            main: Sections::read(elf.clone())?,
            supplement: debug_file::supplement(elf).map(Sections::read).transpose()?,
            package: package.map(Sections::read).transpose()?,
        };
        Self::try_new(files, |files| Index::new(files)).map(Some).map_err(|error| format!("it is corrupt: {error}"))
    }

    /// The files that are mapped beside the one that was opened.
    pub fn other_files(&self) -> impl Iterator<Item = &Elf> {
        let Files { supplement, package, .. } = self.borrow_owner();
        supplement.iter().chain(package).map(|sections| &sections.elf)
    }

    /// `symbol` is the function that the symbol table says contains the address. It names the outermost frame, since
    /// DWARF may omit its scope, and calls each copy that the optimizer made by the original's name.
    pub fn frames<'a>(&self, address: u64, symbol: Option<&str>) -> Option<Frames<'a>> {
        let frames = self.with_dependent(|_, index| index.frames(address, symbol));
        let frames = frames.inspect_err(|error| log::debug!("cannot read the DWARF of {address:#x}: {error}")).ok()?;
        (!frames.is_empty() && frames.iter().all(|frame| !frame.function.is_empty())).then_some(frames)
    }
}

impl<'a> Index<'a> {
    fn new(files: &'a Files) -> gimli::Result<Self> {
        let mut dwarf = files.main.dwarf();
        dwarf.sup = files.supplement.as_ref().map(|sections| Arc::new(sections.dwarf()));
        dwarf.populate_abbreviations_cache(AbbreviationsCacheStrategy::Duplicates);
        let load = |sections: &'a Sections| {
            DwarfPackage::load(|id: SectionId| gimli::Result::Ok(sections.get(id)), Reader::default())
        };
        Ok(Self { context: Context::from_dwarf(dwarf)?, package: files.package.as_ref().map(load).transpose()? })
    }

    fn frames<'f>(&self, address: u64, symbol: Option<&str>) -> gimli::Result<Frames<'f>> {
        let (mut found, mut inlined) = (self.complete(self.context.find_frames(address))??, Vec::new());
        while let Some(frame) = found.next()? {
            inlined.push(frame);
        }
        let Some(outermost) = inlined.pop() else { return Ok(Frames::new()) };
        if outermost.dw_die_offset.map_or(Ok(false), |function| self.is_discarded(address, function))? {
            return Ok(Frames::new());
        }
        let name = |frame: &addr2line::Frame<'_, Reader<'a>>| {
            frame.function.as_ref().map(|function| function.name.to_string_lossy()).unwrap_or_default()
        };
        let own_name = name(&outermost);
        let symbol = symbol.unwrap_or(&own_name);
        let inlined = inlined.iter().map(|call| match name(call) {
            // gcc inlines part of a function into the rest. DWARF may know both by an alias, such as `__GI___libc_write`.
            name if name == own_name => frame(clones::original(symbol), &call.location),
            name => frame(&name, &call.location),
        });
        Ok(inlined.chain([frame(symbol, &outermost.location)]).collect())
    }

    /// A function that the linker discarded stays in DWARF at address zero, where a large one covers real code.
    fn is_discarded(&self, address: u64, function: UnitOffset) -> gimli::Result<bool> {
        let Some(unit) = self.complete(self.context.find_dwarf_and_unit(address))? else { return Ok(false) };
        let Some(start) = unit.entry(function)?.attr_value(DW_AT_low_pc) else { return Ok(false) };
        Ok(unit.attr_address(start)? == Some(0))
    }

    /// Gives a lookup each split unit that it asks for.
    fn complete<L: LookupContinuation<Buf = Reader<'a>>>(
        &self,
        mut lookup: LookupResult<L>,
    ) -> gimli::Result<L::Output> {
        loop {
            lookup = match lookup {
                LookupResult::Output(output) => return Ok(output),
                LookupResult::Load { load, continuation } => {
                    let unit = self.package.as_ref().map_or(Ok(None), |it| it.find_cu(load.dwo_id, &load.parent))?;
                    continuation.resume(unit.map(Arc::new))
                }
            };
        }
    }
}

fn frame<'a>(symbol: &str, location: &Option<addr2line::Location<'_>>) -> Frame<'a> {
    Frame {
        function: demangle::full(symbol).into(),
        file: location.as_ref().and_then(|location| Some(location.file?.to_owned().into())),
        line: location.as_ref().and_then(|location| location.line),
    }
}
