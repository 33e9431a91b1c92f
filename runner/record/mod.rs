//! The result folder: the journal while a run lasts, and `record.json` once it has ended.

mod folder;
mod journal;
mod names;
mod read;
mod store;

pub use folder::create;
pub use journal::{Entry, Journal, remove, replace};
pub use read::{is_folder, load, parse};
pub use store::PendingFile;

pub const RECORD_FILE: &str = "record.json";
pub const JOURNAL_FILE: &str = "journal.jsonl";
pub const SCENARIO_FILE: &str = "scenario.yaml";
pub const ARTIFACTS_FOLDER: &str = "artifacts";
