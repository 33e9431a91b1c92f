//! The JSON that leaves the runner: the record, its analysis, and a plugin's request and response.
//!
//! The plugin SDK compiles these same files, so they import nothing from the rest of the runner.
//! Every name here is public for good, but for those that are `#[doc(hidden)]`. A new field needs a default, so that
//! older files still open.

mod analysis;
mod artifact;
mod binary;
mod bisect;
mod check;
mod conditions;
mod explanation;
pub mod figure;
mod history;
mod host;
mod parser;
mod plugin;
mod probe;
mod profile;
mod record;
mod revision;
mod sample;
mod shard;
mod verdict;
mod warning;
#[doc(hidden)]
pub mod words;

pub use analysis::*;
pub use artifact::*;
pub use binary::*;
pub use bisect::*;
pub use check::*;
pub use conditions::*;
pub use explanation::*;
pub use history::*;
pub use host::*;
pub use parser::*;
pub use plugin::*;
pub use probe::*;
pub use profile::*;
pub use record::*;
pub use revision::*;
pub use sample::*;
pub use shard::*;
pub use verdict::*;
pub use warning::*;

/// The version of the record and of the plugin protocol.
pub const VERSION: u32 = 1;

/// A JSON object that keeps the order of its keys.
pub type Map<V> = indexmap::IndexMap<String, V>;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
