//! From an address to its file, line and inlined calls, by DWARF.

use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult};
use gimli::{AbbreviationsCacheStrategy, DW_AT_low_pc, UnitOffset};

use super::frame::{Frame, Frames};
use super::section::Reader;
use super::sections::Sections;
use super::{clones, demangle};

self_cell::self_cell!(
    pub struct Dwarf {
        owner: Sections,
        #[not_covariant]
        dependent: Index,
    }
);

struct Index<'a> {
    context: Context<Reader<'a>>,
    sections: &'a Sections,
}

impl Dwarf {
    /// An error says why it cannot be read.
    pub fn open(sections: Sections) -> Result<Self, String> {
        Self::try_new(sections, |sections| Index::new(sections)).map_err(|error| format!("it is corrupt: {error}"))
    }

    pub fn sections(&self) -> &Sections {
        self.borrow_owner()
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
    fn new(sections: &'a Sections) -> gimli::Result<Self> {
        let mut dwarf = sections.dwarf();
        dwarf.populate_abbreviations_cache(AbbreviationsCacheStrategy::Duplicates);
        Ok(Self { context: Context::from_dwarf(dwarf)?, sections })
    }

    fn frames<'f>(&self, address: u64, symbol: Option<&str>) -> gimli::Result<Frames<'f>> {
        let (mut found, mut inlined) = (self.complete(self.context.find_frames(address))?, Vec::new());
        while let Some(frame) = found.next()? {
            inlined.push(frame);
        }
        let Some(outermost) = inlined.pop() else { return Ok(Frames::new()) };
        let is_misleading = match outermost.dw_die_offset {
            Some(function) => self.is_discarded(address, function)?,
            None => self.lacks_split_half(address),
        };
        if is_misleading {
            return Ok(Frames::new());
        }
        let name = |frame: &addr2line::Frame<'_, Reader<'a>>| {
            frame.function.as_ref().map(|function| function.name.to_string_lossy()).unwrap_or_default()
        };
        let own_name = name(&outermost);
        let symbol = symbol.unwrap_or(&own_name);
        let inlined = inlined.iter().map(|call| match name(call) {
            // gcc inlines part of a function into the rest. DWARF may know both by an alias, such as `__GI___libc_write`.
            name if name == own_name && !name.is_empty() => frame(clones::original(symbol), &call.location),
            name => frame(&name, &call.location),
        });
        Ok(inlined.chain([frame(symbol, &outermost.location)]).collect())
    }

    /// A function that the linker discarded stays in DWARF at address zero, where a large one covers real code.
    fn is_discarded(&self, address: u64, function: UnitOffset) -> gimli::Result<bool> {
        let Some(unit) = self.complete(self.context.find_dwarf_and_unit(address)) else { return Ok(false) };
        let Some(start) = unit.entry(function)?.attr_value(DW_AT_low_pc) else { return Ok(false) };
        Ok(unit.attr_address(start)? == Some(0))
    }

    /// Without its other half, split DWARF gives lines of inlined code under the name of the function around it.
    fn lacks_split_half(&self, address: u64) -> bool {
        let unit = self.complete(self.context.find_dwarf_and_unit(address));
        unit.is_some_and(|unit| unit.dwo_id.is_some() && unit.dwarf.file_type == gimli::DwarfFileType::Main)
    }

    /// Gives a lookup each split unit that it asks for.
    fn complete<L: LookupContinuation<Buf = Reader<'a>>>(&self, mut lookup: LookupResult<L>) -> L::Output {
        loop {
            lookup = match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    let half = self.sections.split_half(&load.parent, load.dwo_id, load.comp_dir, load.path);
                    continuation.resume(half.map(Arc::new))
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
