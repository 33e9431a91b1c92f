//! `runner schema`: JSON Schemas, generated from the types.

use anyhow::Result;
use schemars::transform::{RecursiveTransform, Transform, transform_subschemas};
use schemars::{Schema, schema_for};

use super::{Exit, console};
use crate::format::{ParserRequest, ParserResponse, Record, Request, Response};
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
    ParserRequest,
    ParserResponse,
}

pub fn run(args: &Args) -> Result<Exit> {
    console::print(&text(args.name))?;
    Ok(Exit::Done)
}

pub fn text(name: Name) -> String {
    let schema = match name {
        Name::Scenario => {
            let mut schema = schema_for!(Scenario);
            transform_subschemas(&mut RecursiveTransform(allow_nothing), &mut schema);
            // A file may be a base or extend one, so only the merged whole must have any key.
            RecursiveTransform(|schema: &mut Schema| drop(schema.remove("required"))).transform(&mut schema);
            schema
        }
        Name::Record => schema_for!(Record),
        Name::PluginRequest => schema_for!(Request),
        Name::PluginResponse => schema_for!(Response),
        Name::ParserRequest => schema_for!(ParserRequest),
        Name::ParserResponse => schema_for!(ParserResponse),
    };
    format!("{:#}\n", schema.as_value())
}

/// In a scenario a key with no value is an empty mapping or list, or deletes what `extends` brought.
fn allow_nothing(schema: &mut Schema) {
    if let Some(kind) = schema.get_mut("type").filter(|kind| **kind == "object" || **kind == "array") {
        *kind = serde_json::json!([kind, "null"]);
    }
}
