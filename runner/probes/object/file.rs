//! A user's compiled BPF as a file.

use std::path::Path;

use libbpf_rs::{AsRawLibbpf, Btf, MapType, ObjectBuilder, OpenObject, libbpf_sys as sys};
use object::elf::{ELFMAG, EM_BPF};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection};

use crate::probes::bpf::libbpf::capture;
use crate::problem::Problem;

/// What libbpf calls the object. It puts this before the names of the sections `.bss` and `.data` to name their maps.
pub const OBJECT_NAME: &str = "object";
const LARGEST: u64 = 256 << 20;
pub const HOW_TO_COMPILE: &str = "compile it with `clang -target bpf -O2 -g -c my.bpf.c -o my.bpf.o`";

#[derive(PartialEq)]
pub struct File {
    /// As the scenario has it.
    pub name: String,
    bytes: Vec<u8>,
}

impl File {
    pub fn read(path: &Path, name: &str) -> Result<Self, Problem> {
        let unreadable = |error| {
            Problem::of_file(&format!("cannot read {}", path.display()), &error)
                .help("`object` is relative to the file that names it")
        };
        let wrong = |why: &str| Problem::input(format!("{name} {why}")).help(HOW_TO_COMPILE);
        let metadata = path.metadata().map_err(unreadable)?;
        if !metadata.is_file() || metadata.len() > LARGEST {
            return Err(wrong(if metadata.is_file() { "is too large to be BPF" } else { "is not a file" }));
        }
        let bytes = std::fs::read(path).map_err(unreadable)?;
        if !bytes.starts_with(&ELFMAG) {
            return Err(wrong("is not an ELF file"));
        }
        const MACHINE: std::ops::Range<usize> = 18..20;
        if bytes.get(MACHINE) != Some(&EM_BPF.to_ne_bytes()) {
            return Err(wrong("is an ELF file, but holds no BPF for this host"));
        }
        Ok(Self { name: name.to_owned(), bytes })
    }

    pub fn btf(&self) -> Option<Btf<'_>> {
        capture(|| Btf::from_raw("object", &self.bytes)).ok().flatten()
    }

    /// Whether the kernel lets the object call its GPL-only helpers, as its `license_is_gpl_compatible` decides.
    pub fn is_gpl_compatible(&self) -> bool {
        const LICENCES: [&str; 6] =
            ["GPL", "GPL v2", "GPL and additional rights", "Dual BSD/GPL", "Dual MIT/GPL", "Dual MPL/GPL"];
        let section = ElfFile64::<Endianness>::parse(&*self.bytes)
            .ok()
            .and_then(|elf| elf.section_by_name("license")?.data().ok());
        let licence = section.and_then(|bytes| bytes.split(|byte| *byte == 0).next());
        LICENCES.iter().any(|known| Some(known.as_bytes()) == licence)
    }

    /// Parses the object, which does not touch the kernel.
    pub fn open(&self) -> Result<OpenObject, Problem> {
        let name = &self.name;
        let open =
            capture(|| ObjectBuilder::default().name(OBJECT_NAME)?.open_memory(&self.bytes)).map_err(|failure| {
                Problem::input(format!("{name} is not a BPF object that libbpf can read"))
                    .output(&failure.log_tail())
                    .help(HOW_TO_COMPILE)
            })?;
        for map in open.maps() {
            let refusal = |why| Problem::input(format!("the map `{}` of {name} {why}", map.name().display()));
            // SAFETY: the map belongs to an object that is open.
            if !unsafe { sys::bpf_map__pin_path(map.as_libbpf_object().as_ptr()) }.is_null() {
                return Err(refusal("is pinned, so it would mix executions and outlast the run")
                    .help("remove `pinning` from its definition"));
            }
            if map.map_type() == MapType::StructOps {
                return Err(refusal("would replace part of the kernel").help("a probe only observes; remove it"));
            }
        }
        Ok(open)
    }
}
