//! `runner plugin`: for those who write one.

use std::path::PathBuf;

use anyhow::Result;

use super::{Exit, console};
use crate::report::scaffold::{self, Kind, Language};
use crate::shell::quote;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a folder with a plugin that builds as it is, and a sample to try it on
    New {
        /// The plugin's name, such as `my-report`, or the path of a new folder that ends in it
        name: PathBuf,
        /// What the plugin does
        #[arg(long, default_value = "report")]
        kind: Kind,
        /// The language to write it in
        #[arg(long)]
        lang: Language,
    },
}

pub fn run(args: &Args) -> Result<Exit> {
    let Command::New { name, kind, lang } = &args.command;
    let commands = format!("cd {}\n{}", quote(&name.to_string_lossy()), scaffold::create(name, *kind, *lang)?);
    let commands: Vec<_> = commands.lines().collect();
    let folder = name.display();
    console::note(&format!("made {folder}; its README.md says what it needs. Try it:\n\n  {}", commands.join("\n  ")));
    Ok(Exit::Done)
}
