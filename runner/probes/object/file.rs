//! A user's compiled BPF as a file, and what libbpf has to say of it.

use std::cell::RefCell;
use std::path::Path;

use libbpf_rs::{AsRawLibbpf, MapType, ObjectBuilder, OpenObject, PrintLevel, libbpf_sys as sys};
use object::elf::{ELFMAG, EM_BPF};

use crate::problem::Problem;

const LARGEST: u64 = 256 << 20;
const LOG_LINES: usize = 15;
pub const HOW_TO_COMPILE: &str = "compile it with `clang -target bpf -O2 -g -c my.bpf.c -o my.bpf.o`";

thread_local! {
    static LOG: RefCell<String> = const { RefCell::new(String::new()) };
}

pub struct File {
    /// As the scenario has it.
    pub name: String,
    bytes: Vec<u8>,
}

/// A call of libbpf that failed.
pub struct Failure {
    pub error: libbpf_rs::Error,
    log: String,
}

impl File {
    pub fn read(path: &Path, name: &str) -> Result<Self, Problem> {
        let unreadable = |error| {
            Problem::input(format!("cannot read {}: {error}", path.display()))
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

    pub fn is_same(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }

    /// Parses it, which does not touch the kernel.
    pub fn open(&self) -> Result<OpenObject, Problem> {
        let name = &self.name;
        let open = logged(|| ObjectBuilder::default().name("object")?.open_memory(&self.bytes)).map_err(|failure| {
            Problem::input(format!("{name} is not a BPF object that libbpf can read"))
                .output(&failure.end())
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

/// Keeps libbpf's warnings, which hold the verifier's log, for a failure.
pub fn logged<T>(call: impl FnOnce() -> libbpf_rs::Result<T>) -> Result<T, Failure> {
    libbpf_rs::set_print(Some((PrintLevel::Warn, |_, text| LOG.with_borrow_mut(|log| log.push_str(&text)))));
    let result = call();
    libbpf_rs::set_print(None);
    let log = LOG.take();
    result.map_err(|error| Failure { error, log })
}

impl Failure {
    /// The program that the verifier refused, if that is what happened.
    pub fn refused_program(&self) -> Option<&str> {
        let (before, _) = self.log.split_once("': -- BEGIN PROG LOAD LOG --")?;
        Some(before.rsplit_once('\'')?.1)
    }

    /// The tracepoint or function that a section names, if the kernel's BTF lacks it.
    pub fn unknown_place(&self) -> Option<&str> {
        Some(self.log.split_once("failed to find kernel BTF type ID of '")?.1.split_once('\'')?.0)
    }

    /// The last lines of the verifier's log, or else of libbpf's.
    pub fn end(&self) -> String {
        let log = self.log.split_once("-- BEGIN PROG LOAD LOG --\n").map_or(&*self.log, |(_, log)| log);
        let log = log.split("-- END PROG LOAD LOG --").next().unwrap_or_default();
        let lines = Vec::from_iter(log.lines().filter(|line| !line.starts_with("processed ")));
        lines[lines.len().saturating_sub(LOG_LINES)..].join("\n")
    }
}
