//! The result folder: the journal while a run lasts, and `record.json` once it has ended.
//! It does not know what the numbers mean.

mod folder;
mod journal;
mod names;
mod read;
mod store;

pub use folder::{Claim, create, make_folders};
pub use journal::{Entry, Journal, remove, replace};
pub use read::{folder_of, is_folder, load, parse, scenario_text, written};
pub use store::{PendingFile, Store};

pub const RECORD_FILE: &str = "record.json";
pub const JOURNAL_FILE: &str = "journal.jsonl";
pub const SCENARIO_FILE: &str = "scenario.yaml";
pub const ARTIFACTS_FOLDER: &str = "artifacts";
