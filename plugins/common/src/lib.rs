//! What the built-in plugins share. It is built on the SDK alone, as any plugin is.

pub mod bisect;
pub mod cells;
pub mod details;
pub mod drawn;
pub mod flames;
pub mod histograms;
pub mod history;
mod hosts;
pub mod hot;
pub mod layout;
pub mod names;
pub mod options;
pub mod page;
pub mod probes;
pub mod profiles;
pub mod syscalls;
pub mod table;
pub mod verdict;
pub mod view;
pub mod why;

/// The request, for as long as the plugin runs. A response can then borrow from it, and the plugin's end frees it far
/// sooner than dropping would.
pub fn keep(request: runner_sdk::Request) -> &'static runner_sdk::Request {
    Box::leak(Box::new(request))
}

/// Template macros that draw a page's parts for a terminal. A plugin puts its own template after them.
pub const TERMINAL_MACROS: &str = include_str!("../terminal.j2");
