//! What the built-in plugins share. It is built on the SDK alone, as any plugin is.

pub mod cells;
pub mod details;
pub mod drawn;
pub mod flames;
pub mod histograms;
pub mod hot;
pub mod layout;
pub mod names;
pub mod options;
pub mod page;
pub mod probes;
pub mod profiles;
pub mod request;
pub mod table;
pub mod verdict;
pub mod view;

/// Template macros that draw a page's parts for a terminal. A plugin puts its own template after them.
pub const TERMINAL_MACROS: &str = include_str!("../terminal.j2");
