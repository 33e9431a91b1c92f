//! All of a binary's DWARF, wherever its parts are: in a debug file, in the file that `dwz` shares between binaries,
//! and in the `.dwo` files or the `.dwp` package of split DWARF.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use gimli::{AttributeValue, DwarfPackage, DwoId, SectionId, UnitHeader, UnitType, constants as dw};

use super::debug_file;
use super::elf::Elf;
use super::section::{self, FileSections, Reader};

pub struct Sections {
    binary: Elf,
    main: FileSections,
    /// The error is the name of a file that is missing.
    supplement: Result<Option<FileSections>, PathBuf>,
    packages: Vec<FileSections>,
    /// The `.dwo` file of each unit that has one. It is read when it is first needed.
    split: HashMap<DwoId, OnceLock<Option<FileSections>>>,
    /// The first `.dwo` file that was needed and not found.
    missing: OnceLock<PathBuf>,
}

impl Sections {
    /// `None` if the binary has no DWARF. An error says why not all that it has can be read.
    pub fn of(binary: &Elf) -> Result<Option<Self>, String> {
        let debug_file = if section::has_dwarf(binary) { None } else { debug_file::find(binary) };
        let Some(sections) = Self::read(binary, debug_file.as_ref())? else { return Ok(None) };
        if !sections.split.is_empty() {
            let dwarf = sections.dwarf();
            for skeleton in units(&dwarf).filter_map(|header| dwarf.unit(header).ok()) {
                sections.split_half_of(&dwarf, &skeleton);
            }
        }
        sections.gap().map_or(Ok(Some(sections)), Err)
    }

    /// As [`Self::of`], but a part that is missing is only a [`Self::gap`].
    pub(super) fn read(binary: &Elf, debug_file: Option<&Elf>) -> Result<Option<Self>, String> {
        let Some(elf) = debug_file.or(Some(binary)).filter(|elf| section::has_dwarf(elf)) else {
            let stale = debug_file::stale(binary);
            return stale.map_or(Ok(None), |file| Err(format!("its debug file {} is from another build", file.name)));
        };
        let main = FileSections::plain(elf.clone())?;
        let split = HashMap::from_iter(skeletons(&main.dwarf()).into_iter().map(|id| (id, OnceLock::new())));
        let packages = if split.is_empty() { Vec::new() } else { debug_file::packages(binary, elf) };
        Ok(Some(Self {
            binary: binary.clone(),
            main,
            supplement: match debug_file::supplement(elf) {
                Ok(found) => Ok(found.map(FileSections::plain).transpose()?),
                Err(name) => Err(name),
            },
            packages: packages.into_iter().map(FileSections::package).collect::<Result<_, _>>()?,
            split,
            missing: OnceLock::new(),
        }))
    }

    /// Which of the parts that have been needed so far is missing.
    pub(super) fn gap(&self) -> Option<String> {
        let (why, file) = match (&self.supplement, self.missing.get()) {
            (Err(file), _) => ("`dwz` has moved part of it to", file),
            (_, Some(file)) => ("`-gsplit-dwarf` has put part of it in", file),
            _ => return None,
        };
        Some(format!("{why} {}, which is missing or from another build", file.display()))
    }

    /// The files that are mapped.
    pub(super) fn files(&self) -> impl Iterator<Item = &Elf> {
        [&self.main].into_iter().chain(self.supplement.iter().flatten()).chain(&self.packages).flat_map(|it| &it.elf)
    }

    pub(super) fn dwarf(&self) -> gimli::Dwarf<Reader<'_>> {
        let sup = self.supplement.iter().flatten().next().map(|sections| Arc::new(sections.dwarf()));
        gimli::Dwarf { sup, ..self.main.dwarf() }
    }

    /// The DWARF that holds a unit's entries and nothing else, if the unit is a skeleton and they can be found.
    pub(super) fn split_half_of<'a>(
        &'a self,
        parent: &gimli::Dwarf<Reader<'a>>,
        skeleton: &gimli::Unit<Reader<'a>>,
    ) -> Option<gimli::Dwarf<Reader<'a>>> {
        let id = skeleton.dwo_id?;
        let name = skeleton.dwo_name().ok().flatten().and_then(|name| parent.attr_string(skeleton, name).ok());
        self.split_half(parent, id, skeleton.comp_dir, name)
    }

    /// The same, for the unit that was compiled in `folder` and whose `.dwo` file was called `name`.
    pub(super) fn split_half<'a>(
        &'a self,
        parent: &gimli::Dwarf<Reader<'a>>,
        id: DwoId,
        folder: Option<Reader<'a>>,
        name: Option<Reader<'a>>,
    ) -> Option<gimli::Dwarf<Reader<'a>>> {
        // clang refers to its precompiled modules in the same way, and they hold no code.
        let file = self.split.get(&id)?;
        let [folder, name] = [folder, name].map(|it| Path::new(OsStr::from_bytes(it.map_or(&[], |it| it.slice()))));
        let in_package = |sections: &'a FileSections| {
            let package = DwarfPackage::load(|id: SectionId| gimli::Result::Ok(sections.get(id)), Reader::default());
            only_unit(package.ok()?.find_cu(id, parent).ok()??, id)
        };
        let in_own_file = || {
            let is_it = |sections: &FileSections| only_unit(sections.dwarf(), id).is_some();
            let found = debug_file::split_units(&self.binary, folder, name);
            let sections = file.get_or_init(|| found.filter_map(|elf| FileSections::split(elf).ok()).find(is_it));
            let mut dwarf = only_unit(sections.as_ref()?.dwarf(), id)?;
            dwarf.make_dwo(parent);
            Some(dwarf)
        };
        let found = self.packages.iter().find_map(in_package).or_else(in_own_file);
        if found.is_none() {
            self.missing.get_or_init(|| folder.join(name));
        }
        found
    }
}

/// The call frame information that a binary built with `-g` and without unwind tables has, or that its debug file has.
pub fn debug_frame(binary: &Elf) -> Option<Vec<u8>> {
    let name = SectionId::DebugFrame.name();
    section::copy(binary, name).or_else(|| section::copy(&debug_file::at_hand(binary)?, name))
}

fn units<'a>(dwarf: &gimli::Dwarf<Reader<'a>>) -> impl Iterator<Item = UnitHeader<Reader<'a>>> + use<'a> {
    let mut headers = dwarf.units();
    std::iter::from_fn(move || headers.next().ok()?)
}

/// The ids of the units whose entries are in another file. Such units need `.debug_addr`.
fn skeletons(dwarf: &gimli::Dwarf<Reader<'_>>) -> Vec<DwoId> {
    let may_be_split = !gimli::Section::reader(&dwarf.debug_addr).is_empty();
    units(dwarf).take_while(|_| may_be_split).filter_map(|header| dwo_id(dwarf, &header)).collect()
}

fn dwo_id<'a>(dwarf: &gimli::Dwarf<Reader<'a>>, header: &UnitHeader<Reader<'a>>) -> Option<DwoId> {
    match header.type_() {
        UnitType::Skeleton(id) | UnitType::SplitCompilation(id) => Some(id),
        UnitType::Compilation if header.version() < 5 => {
            let root = header.entry(&*dwarf.abbreviations(header).ok()?, header.root_offset()).ok()?;
            let AttributeValue::DwoId(id) = root.attr_value(dw::DW_AT_GNU_dwo_id)? else { return None };
            Some(id)
        }
        _ => None,
    }
}

/// Narrows split DWARF to the unit with this id, which may come after units of types.
fn only_unit(mut dwarf: gimli::Dwarf<Reader<'_>>, id: DwoId) -> Option<gimli::Dwarf<Reader<'_>>> {
    let header = units(&dwarf).find(|header| dwo_id(&dwarf, header) == Some(id))?;
    let start = header.offset().0;
    let unit = gimli::Section::reader(&dwarf.debug_info).slice().get(start..start + header.length_including_self())?;
    dwarf.debug_info = gimli::DebugInfo::new(unit, gimli::NativeEndian);
    Some(dwarf)
}
