//! Names and addresses in programs, libraries and the kernel, in both directions.
//!
//! An address is named only by a function that is known to contain it. Otherwise it is [`Unresolved`], with the reason.

pub mod clones;
mod code;
mod debug_file;
pub mod debuginfod;
mod demangle;
mod direct_call;
mod dwarf;
mod elf;
mod frame;
mod functions;
mod glob;
mod go;
mod image;
mod jit;
mod kallsyms;
mod kernel;
mod listing;
mod loader;
mod names;
mod plt;
mod recent;
pub mod rust;
mod section;
mod sections;
mod source;
mod symbolizer;
#[cfg(test)]
mod tests;
pub mod thunks;
mod unsized_code;
mod usdt;
mod variants;
mod vdso;

pub use code::Code;
pub use elf::{Elf, Stamp, hex};
pub use frame::{Frame, Frames, Resolved, Unresolved};
pub use functions::Function;
pub use glob::Glob;
pub use go::{StackFrame, Wrappers, names as go_names};
pub use image::Image;
pub use jit::JitMap;
pub use kallsyms::Kallsyms;
pub use kernel::how_to_unhide;
pub use listing::Named;
pub use loader::{find_library, is_library_named, linked_libraries};
pub use recent::Recent;
pub use sections::{Sections, debug_frame};
pub use source::{Body, DebugInfo, Declaration, Position, Wanted, without_dots};
pub use symbolizer::Symbolizer;
pub use usdt::Marker;
pub use vdso::vdso_image;
