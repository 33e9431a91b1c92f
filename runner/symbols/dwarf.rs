//! Files, lines and inlined calls from DWARF, through blazesym.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::{CodeInfo, FindSymOpts, Symbolize};
use object::{Object, ObjectSection};

use super::elf::{Elf, Stamp};
use super::frame::{Frame, Frames};
use super::{clones, debug_file, demangle};

pub struct Dwarf(ElfResolver);

impl Dwarf {
    /// `None` if the file has no DWARF. An error says why what it has cannot be read.
    pub fn open(elf: &Elf) -> Result<Option<Self>, String> {
        if !elf.has_section(".debug_info") {
            return Ok(None);
        }
        if overstates_a_section(elf) {
            return Err("a compressed section is corrupt".to_owned());
        }
        if is_split(elf) && !elf.path.with_added_extension("dwp").exists() {
            return Err("it is split into .dwo files; pack them beside the binary with `llvm-dwp -e`".to_owned());
        }
        let opened = without_panic(|| ElfResolver::open_with_debug_dirs(&elf.path, debug_file::folders()));
        let resolver = opened.ok_or("it is corrupt")?.map_err(|error| format!("{error:#}"))?;
        // blazesym opens the path again.
        if Stamp::at(&elf.path) != elf.stamp {
            return Err("the file changed while it was read".to_owned());
        }
        Ok(Some(Self(resolver)))
    }

    /// `symbol` is the function that the symbol table says contains the address. It names the outermost frame, since
    /// DWARF may omit its scope, and calls each copy that the optimizer made by the original's name.
    pub fn frames<'a>(&self, address: u64, symbol: Option<&str>) -> Option<Frames<'a>> {
        let found = without_panic(|| self.0.find_sym(address, &FindSymOpts::CodeInfoAndInlined))?.ok()?.ok()?;
        // A function that the linker discarded stays in DWARF at address zero, where a large one covers real code.
        if found.addr == 0 && found.size.is_some() {
            return None;
        }
        // Without a size, blazesym has guessed the nearest symbol before the address.
        let outermost = symbol.or((found.size.is_some() && found.code_info.is_some()).then_some(found.name))?;
        let inlined = found.inlined.iter().rev().map(|call| {
            // gcc inlines part of a function into the rest. DWARF may know both by an alias, such as `__GI___libc_write`.
            let name = if call.name == found.name { clones::original(outermost) } else { &call.name };
            frame(name, call.code_info.as_ref())
        });
        let frames: Frames<'_> = inlined.chain([frame(outermost, found.code_info.as_deref())]).collect();
        frames.iter().all(|frame| !frame.function.is_empty()).then_some(frames)
    }
}

fn frame<'a>(symbol: &str, source: Option<&CodeInfo<'_>>) -> Frame<'a> {
    Frame {
        function: demangle::full(symbol).into(),
        file: source.map(|source| source.to_path().to_string_lossy().into_owned().into()),
        // Zero marks code that belongs to no line.
        line: source.and_then(|source| source.line).filter(|line| *line != 0),
    }
}

/// Without its other half, split DWARF gives lines of inlined code under the name of the function around it.
pub(super) fn is_split(elf: &Elf) -> bool {
    let strings = elf.file().and_then(|file| file.section_by_name(".debug_str")?.data().ok());
    elf.has_section(".debug_addr") && strings.is_some_and(|strings| memchr::memmem::find(strings, b".dwo\0").is_some())
}

/// blazesym reserves whatever size a compressed section claims, and a failed allocation ends the process.
fn overstates_a_section(elf: &Elf) -> bool {
    /// Deflate cannot do better.
    const BEST_RATIO: u64 = 1032;
    let Some(file) = elf.file() else { return true };
    let mut ranges = file.sections().map(|section| section.compressed_file_range());
    ranges.any(|range| !range.is_ok_and(|range| range.uncompressed_size / BEST_RATIO <= range.compressed_size))
}

/// Runs blazesym, which trusts some of what it reads. `None` if it panicked, which then prints nothing.
fn without_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static IS_GUARDED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_GUARDED.get() {
                usual(panic);
            }
        }));
    });
    IS_GUARDED.set(true);
    // Its only state is caches that are filled whole or not at all.
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_GUARDED.set(false);
    result.ok()
}
