//! `runner schema`: JSON Schemas, generated from the types.

use anyhow::Result;
use schemars::schema_for;

use super::{Exit, console};
use crate::format::{Record, Request, Response};
use crate::scenario::Scenario;

#[derive(clap::Args)]
pub struct Args {
    /// The document to describe
    name: Name,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Name {
    Scenario,
    Record,
    PluginRequest,
    PluginResponse,
}

pub fn run(args: &Args) -> Result<Exit> {
    console::print(&text(args.name))?;
    Ok(Exit::Done)
}

pub fn text(name: Name) -> String {
    let schema = match name {
        Name::Scenario => schema_for!(Scenario),
        Name::Record => schema_for!(Record),
        Name::PluginRequest => schema_for!(Request),
        Name::PluginResponse => schema_for!(Response),
    };
    format!("{:#}\n", schema.as_value())
}
