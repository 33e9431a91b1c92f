//! What the command line changes in a scenario.

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::format::Map;
use crate::problem::Problem;
use crate::scenario::{Named, Scenario, Variant};

#[derive(Clone, Debug, Default)]
pub struct Overrides {
    /// Each `K=V` or `VARIANT.K=V`.
    pub set: Vec<String>,
    pub rounds: Option<u32>,
    pub order: Option<String>,
    pub until: Option<String>,
    pub on_failure: Option<String>,
    pub main_metric: Option<String>,
    pub explain: bool,
    pub cases: Vec<String>,
    pub variants: Vec<String>,
    pub lineups: Vec<Lineup>,
}

/// Variants that the command line puts in place of the scenario's own.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lineup {
    /// The one case that is to have them. By default all are.
    pub case: Option<String>,
    /// Tells the case from its copies in other lineups, as a value of the axis `commit`.
    pub label: Option<String>,
    /// The revision of each, by its name. `None` is the working tree.
    pub variants: Map<Option<String>>,
}

/// The `--set` flags, checked against the scenario.
#[derive(Default)]
pub struct Settings {
    /// Every value given for each key. An axis takes them all, and a param the last.
    pub plain: Map<Vec<String>>,
    pub by_variant: Map<Map<String>>,
}

impl Settings {
    pub fn new(flags: &[String], scenario: &Scenario) -> Result<Self, Problem> {
        let workloads = || scenario.workloads.values();
        let variants: Vec<(&str, Option<&Variant>)> = workloads()
            .flat_map(|workload| if workload.variants.is_empty() { &scenario.variants } else { &workload.variants })
            .map(|(name, variant)| (name.text.as_str(), variant.as_ref()))
            .collect();
        let mut keys: indexmap::IndexSet<&str> = names(&scenario.params).chain(names(&scenario.matrix)).collect();
        keys.extend(workloads().flat_map(|workload| names(&workload.params).chain(names(&workload.matrix))));
        keys.extend(variants.iter().flat_map(|(_, variant)| *variant).flat_map(|variant| names(&variant.params)));

        let mut settings = Self::default();
        for flag in flags {
            let wrong = |why: String| Problem::input(format!("`--set {flag}`: {why}"));
            let (path, value) =
                flag.split_once('=').ok_or_else(|| wrong("there is no `=`".into()).help("write `--set NAME=VALUE`"))?;
            let (variant, key) = path.rsplit_once('.').map_or((None, path), |(variant, key)| (Some(variant), key));
            if !keys.contains(key) && variant.is_some_and(|name| variants.iter().all(|(known, _)| *known != name)) {
                let help =
                    format!("write `\"{{{{ NAME }}}}\"` as the value of `{path}`, and declare NAME under `params`");
                return Err(wrong("it sets only params, and no other key".into()).help(help));
            }
            if !keys.contains(key) {
                let problem = wrong(format!("the scenario has no param `{key}`"));
                return Err(problem.help("declare it under `params`").suggest(key, &keys));
            }
            if let Some(variant) = variant {
                let known: indexmap::IndexSet<&str> = variants.iter().map(|(name, _)| *name).collect();
                if !known.contains(variant) {
                    return Err(wrong(format!("the scenario has no variant `{variant}`")).suggest(variant, known));
                }
                settings.by_variant.entry(variant.to_owned()).or_default().insert(key.to_owned(), value.to_owned());
                continue;
            }
            let sets_it = |variant: &Option<&Variant>| variant.is_some_and(|variant| variant.params.contains_key(key));
            if let Some((name, _)) = variants.iter().rfind(|(_, variant)| sets_it(variant)) {
                return Err(wrong(format!("variants set `{key}`, so this would compare a thing with itself"))
                    .help(format!("set it for one variant, as in `--set {name}.{flag}`")));
            }
            settings.plain.entry(key.to_owned()).or_default().push(value.to_owned());
        }
        Ok(settings)
    }
}

fn names<T>(named: &Named<T>) -> impl Iterator<Item = &str> {
    named.keys().map(|name| name.text.as_str())
}

/// Whether a `--case` or `--variant` glob selects a name. A workload's name selects all its cases.
pub fn selects(glob: &str, name: &str, workload: Option<&str>) -> bool {
    WildMatch::new(glob).matches(name) || workload == Some(glob)
}
