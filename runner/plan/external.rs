//! What a scenario's templates take from outside it, and so may differ between one look at it and a run.

use std::collections::{BTreeSet, HashMap, HashSet};

use regex::Regex;

use super::scope::variables;
use crate::scenario::{Document, Text, is_template};

/// The names whose values a preview has only stand-ins for, or that sudo changes.
const VARYING: [&str; 6] = ["tmp", "port", "services", "file", "env", "source_dir"];

pub struct ExternalInputs {
    /// The names of the environment variables that are read.
    pub variables: BTreeSet<String>,
    /// A template takes `env` whole, so any variable may be read.
    pub reads_any_variable: bool,
    /// The values that compute with something that varies, each with its key. A preview may show another result than
    /// the run will get. A value that only inserts such a thing is not among them.
    pub computed: Vec<(String, Text)>,
}

impl ExternalInputs {
    /// `set` is the `--set` flags, whose values may be templates too.
    pub fn of(document: &Document, set: &[String]) -> Self {
        let setting = |flag: &String| {
            let (path, value) = flag.split_once('=')?;
            Some((path.rsplit('.').next()?.to_owned(), Text::new(value)))
        };
        let values: Vec<(String, Text)> =
            document.templates.iter().cloned().chain(set.iter().filter_map(setting)).collect();
        let mut external = Self { variables: BTreeSet::new(), reads_any_variable: false, computed: Vec::new() };
        let mut readers: HashMap<String, Vec<usize>> = HashMap::new();
        for (index, (_, value)) in values.iter().enumerate() {
            for path in variables(&value.text).unwrap_or_default() {
                let mut parts = path.split('.');
                let name = parts.next().unwrap_or_default();
                match parts.next() {
                    _ if name != "env" => {}
                    Some(variable) => drop(external.variables.insert(variable.to_owned())),
                    None => external.reads_any_variable = true,
                }
                readers.entry(name.to_owned()).or_default().push(index);
            }
        }

        // A pack is unpacked in another folder each time.
        let mut names: Vec<&str> = VARYING.into_iter().chain(document.pack.as_ref().map(|_| "scenario_dir")).collect();
        let mut varying = HashSet::new();
        while let Some(name) = names.pop() {
            for index in readers.remove(name).unwrap_or_default() {
                // Its key may be the name of a param.
                names.push(&values[index].0);
                varying.insert(index);
            }
        }
        let insertion = Regex::new(r"\{\{\s*[A-Za-z_]\w*(\.[A-Za-z_]\w*)*\s*\}\}").expect("the pattern is valid");
        let computes = |text: &str| is_template(&insertion.replace_all(text, "_"));
        let computed = values.iter().enumerate().filter(|(at, (_, it))| varying.contains(at) && computes(&it.text));
        external.computed = computed.map(|(_, value)| value.clone()).collect();
        external
    }

    pub fn reads_the_environment(&self) -> bool {
        self.reads_any_variable || !self.variables.is_empty()
    }
}
