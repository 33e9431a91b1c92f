//! Finds params that are meant to make a difference and cannot, since no template reads them.

use std::collections::BTreeSet;

use super::scope::Templates;
use crate::format::{Warning, WarningKind};
use crate::problem::closest;
use crate::scenario::{Document, Name};

/// A mistyped name in a variant or the matrix would otherwise compare a thing with itself.
pub fn warnings(document: &Document, templates: &Templates) -> Vec<Warning> {
    let scenario = &document.scenario;
    let workloads = || scenario.workloads.values();
    let variants = scenario.variants.values().chain(workloads().flat_map(|workload| workload.variants.values()));
    let axes = scenario.matrix.keys().chain(workloads().flat_map(|workload| workload.matrix.keys()));
    let differing: indexmap::IndexSet<&Name> = variants.flatten().flat_map(|it| it.params.keys()).chain(axes).collect();
    if differing.is_empty() {
        return Vec::new();
    }
    let read: BTreeSet<String> = document.templates.iter().flat_map(|(_, it)| templates.names(&it.text)).collect();
    let warning = |name: &&Name| Warning {
        advice: closest(&name.text, read.iter().map(String::as_str)).map(|meant| format!("did you mean `{meant}`?")),
        ..Warning::new(
            WarningKind::UnusedParam,
            format!("no `{{{{ }}}}` reads the param `{}`, so it changes nothing", name.text),
        )
    };
    differing.iter().filter(|name| !read.contains(name.text.as_str())).map(warning).collect()
}
