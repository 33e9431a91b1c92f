//! The files that a scenario names, as far as they are known with no `--set` and no environment.

use std::path::{Path, PathBuf};

use super::cases;
use super::overrides::Settings;
use super::scope::{NO_SCRATCH, Params, Site, Templates};
use crate::format::Map;
use crate::problem::Problem;
use crate::scenario::{Document, Named, NamedFile, Param, Scenario, Short, Text, is_template};

/// Stands for `{{ scenario_dir }}`, to tell a path that moves with the scenario from one that is absolute.
const NO_FOLDER: &str = "/nonexistent/scenario";
/// Stands for a required param, and fails if it is used.
const NO_VALUE: &str = "{{ a_required_param }}";

/// Fills in the templates of paths.
pub struct Paths<'s> {
    scenario: &'s Scenario,
    templates: Templates,
    settings: Settings,
}

/// Where a path leads.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum FilePath {
    /// From the folder of the file that names it.
    Beside(PathBuf),
    /// From the scenario's folder.
    FromScenario(PathBuf),
    Absolute(PathBuf),
}

impl<'s> Paths<'s> {
    pub fn new(document: &'s Document) -> Self {
        let scenario = &document.scenario;
        let workloads = || scenario.workloads.values();
        let is_axis = |name: &str| {
            scenario.matrix.contains_key(name) || workloads().any(|workload| workload.matrix.contains_key(name))
        };
        let mut settings = Settings::default();
        let shared = required(&scenario.params).chain(workloads().flat_map(|workload| required(&workload.params)));
        settings.plain.extend(shared.filter(|name| !is_axis(name)).map(|name| (name, vec![NO_VALUE.to_owned()])));
        for (name, variant) in scenario.variants.iter().chain(workloads().flat_map(|workload| &workload.variants)) {
            let own = variant.iter().flat_map(|variant| required(&variant.params));
            settings.by_variant.entry(name.text.clone()).or_default().extend(own.map(|key| (key, NO_VALUE.into())));
        }
        Self { scenario, templates: Templates::new(Path::new(NO_FOLDER), &Map::new(), Vec::new()), settings }
    }

    /// Whether the scenario has a param that only `--set` can give.
    pub fn need_settings(&self) -> bool {
        !self.settings.plain.is_empty() || self.settings.by_variant.values().any(|own| !own.is_empty())
    }

    /// A value that sees the top-level params.
    pub fn top_level(&self, field: &Text) -> Result<FilePath, Problem> {
        let params = cases::top_level_params(self.scenario, &self.settings)?;
        Ok(FilePath::new(self.templates.scope(&params, None).get(field)?))
    }

    /// The files that a value names in any case and variant, other than built-ins and those under `{{ tmp }}`.
    pub fn of(&self, named: &NamedFile) -> Vec<Result<FilePath, Problem>> {
        let site = Site { tmp: Path::new(NO_SCRATCH), ports: &[] };
        let fill = |params: &Params| self.templates.scope(params, Some(site)).get(&named.path);
        let is_under = |wanted: &Option<String>, name: &str| wanted.as_ref().is_none_or(|wanted| wanted == name);
        let texts = if !named.kind.sees_variants() || !is_template(&named.path.text) {
            vec![cases::top_level_params(self.scenario, &self.settings).and_then(|params| fill(&params))]
        } else {
            match cases::expand(self.scenario, &self.settings, &self.templates) {
                Err(problem) => vec![Err(problem)],
                Ok(cases) => cases
                    .iter()
                    .filter(|case| match &named.workload {
                        Some(workload) => *workload == case.workload_name.text,
                        None => named.variant.is_none() || case.workload.variants.is_empty(),
                    })
                    .flat_map(|case| &case.variants)
                    .filter(|variant| is_under(&named.variant, &variant.name))
                    .map(|variant| fill(&variant.params))
                    .collect(),
            }
        };
        let is_a_file = |text: &String| named.kind.is_a_path(text) && !Path::new(text).starts_with(NO_SCRATCH);
        texts.into_iter().filter(|text| text.as_ref().map_or(true, is_a_file)).map(|it| it.map(FilePath::new)).collect()
    }
}

impl FilePath {
    fn new(text: String) -> Self {
        let path = PathBuf::from(text);
        match path.strip_prefix(NO_FOLDER) {
            Ok(rest) => Self::FromScenario(rest.to_owned()),
            Err(_) if path.is_absolute() => Self::Absolute(path),
            Err(_) => Self::Beside(path),
        }
    }
}

fn required(params: &Named<Param>) -> impl Iterator<Item = String> {
    params.iter().filter(|(_, param)| matches!(param, Short::Long(..))).map(|(name, _)| name.text.clone())
}
