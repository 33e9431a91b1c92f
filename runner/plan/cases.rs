//! Expands workloads, the matrix and variants into cases, each with the params of its variants.

use std::collections::HashSet;

use super::overrides::{Overrides, Settings, selects};
use super::range::range;
use super::scope::{Params, RESERVED, Scope, Templates};
use crate::format::Map;
use crate::problem::Problem;
use crate::scenario::{Axis, Hook, MapOr, Name, Named, Param, Scenario, Short, Text, Variant, Workload, is_template};

const MOST_CASES: usize = 100_000;
/// The variants of all cases together.
const MOST_JOBS: usize = 1_000_000;
/// Each case and each of its variants has its own copy of the params.
const MOST_PARAM_BYTES: usize = 1 << 30;
const DEFAULT_VARIANT: &str = "default";

/// A workload with one combination of the matrix.
#[derive(Clone)]
pub struct Case<'s> {
    pub name: String,
    pub workload_name: &'s Name,
    pub workload: &'s Workload,
    pub matrix: Map<String>,
    /// The params before any variant's.
    pub params: Params,
    pub variants: Vec<CaseVariant<'s>>,
}

#[derive(Clone)]
pub struct CaseVariant<'s> {
    pub name: String,
    pub variant: Option<&'s Variant>,
    pub params: Params,
    /// The revision that it names, still as a template.
    pub revision: Option<Text>,
    /// Its place among the plan's trees.
    pub tree: Option<usize>,
}

impl<'s> Case<'s> {
    /// A variant's `setup`, `prepare`, `conclude` and `cleanup`: its own, or else the workload's.
    pub(super) fn hooks(&self, variant: &CaseVariant<'s>) -> [&'s Option<Hook>; 4] {
        let Workload { setup, prepare, conclude, cleanup, .. } = self.workload;
        let shared = [setup, prepare, conclude, cleanup];
        let Some(Variant { setup, prepare, conclude, cleanup, .. }) = variant.variant else { return shared };
        let own = [setup, prepare, conclude, cleanup];
        std::array::from_fn(|at| if own[at].is_some() { own[at] } else { shared[at] })
    }
}

/// Params as each level of the scenario overrides the one before. One that is required and has no value yet keeps only its name.
#[derive(Clone, Default)]
struct Layers<'s> {
    params: Params,
    required: Map<&'s Name>,
}

impl<'s> Layers<'s> {
    fn add(mut self, params: &'s Named<Param>, settings: Option<&Settings>) -> Result<Self, Problem> {
        for (name, param) in params {
            check_name(name)?;
            match (settings.and_then(|settings| settings.plain.get(&name.text)?.last()), param) {
                (Some(value), _) => self.set(&name.text, Text::new(value)),
                (None, Short::Scalar(text)) => self.set(&name.text, text.clone()),
                (None, Short::Long(long, _)) if long.required.text == "true" => {
                    self.params.shift_remove(&name.text);
                    self.required.insert(name.text.clone(), name);
                }
                (None, Short::Long(long, _)) => {
                    let problem = long.required.origin.problem("`required` can only be `true`");
                    return Err(problem.help(format!("for a default, write `{}: VALUE`", name.text)));
                }
            }
        }
        Ok(self)
    }

    fn set(&mut self, name: &str, value: Text) {
        self.required.shift_remove(name);
        self.params.insert(name.to_owned(), value);
    }
}

/// The params that fields outside any workload see.
pub fn top_level_params(scenario: &Scenario, settings: &Settings) -> Result<Params, Problem> {
    Ok(Layers::default().add(&scenario.params, Some(settings))?.params)
}

/// The memory that a param takes, with a value of this length.
fn size(name: &str, length: usize) -> usize {
    size_of::<(String, Text)>() + name.len() + length
}

/// The memory that the params of these variants take.
fn own_size(variants: &Named<Option<Variant>>) -> usize {
    let params = variants.values().flatten().flat_map(|variant| &variant.params);
    params.map(|(name, param)| size(&name.text, if let Short::Scalar(it) = param { it.text.len() } else { 0 })).sum()
}

pub fn expand<'s>(
    scenario: &'s Scenario,
    settings: &Settings,
    templates: &Templates,
) -> Result<Vec<Case<'s>>, Problem> {
    let top = Layers::default().add(&scenario.params, Some(settings))?;
    // All are counted before any is made, so that a refusal costs nothing.
    let (mut counted, mut all_cases, mut all_jobs, mut all_bytes) = (Vec::new(), 0_usize, 0_usize, 0_usize);
    for (workload_name, workload) in &scenario.workloads {
        let shared = top.clone().add(&workload.params, Some(settings))?;
        let axes = axes(scenario, workload, &shared, settings, templates)?;
        let listed = if workload.variants.is_empty() { &scenario.variants } else { &workload.variants };
        let count = axes.values().fold(1_usize, |count, values| count.saturating_mul(values.len()));
        all_cases = all_cases.saturating_add(count);
        all_jobs = all_jobs.saturating_add(count.saturating_mul(listed.len().max(1)));
        let limits = [(all_cases, MOST_CASES, "cases"), (all_jobs, MOST_JOBS, "variants over all its cases")];
        if let Some((_, most, what)) = limits.into_iter().find(|(all, most, _)| all > most) {
            let problem = workload_name.origin.problem(format!("the scenario has more than {most} {what}"));
            return Err(problem.help("take values out of the matrix, or narrow an axis with `--set`"));
        }
        let shared_bytes = shared.params.iter().map(|(name, value)| size(name, value.text.len()));
        let longest = |values: &Vec<String>| values.iter().map(String::len).max().unwrap_or(0);
        let each: usize = shared_bytes.chain(axes.iter().map(|(axis, values)| size(axis, longest(values)))).sum();
        all_bytes += count * (each * (1 + listed.len().max(1)) + own_size(listed));
        if all_bytes > MOST_PARAM_BYTES {
            let problem = workload_name.origin.problem("over all cases and variants, the params take more than 1 GiB");
            return Err(problem.help("put long values in files, or take values out of the matrix"));
        }
        counted.push((workload_name, workload, shared, axes, listed));
    }
    let mut cases = Vec::new();
    let mut names = HashSet::new();
    for (workload_name, workload, shared, axes, listed) in counted {
        for matrix in combinations(&axes) {
            let parts = matrix.iter().map(|(axis, value)| format!("/{axis}={value}"));
            let name = workload_name.text.clone() + &parts.collect::<String>();
            if !names.insert(name.clone()) {
                let problem = workload_name.origin.problem(format!("two cases are named `{name}`"));
                return Err(problem.help("remove the value that the matrix repeats, or rename a workload"));
            }
            let mut layers = shared.clone();
            for (axis, value) in &matrix {
                layers.set(axis, Text::new(verbatim(value)));
            }
            let variants = variants(listed, &layers, settings)?;
            cases.push(Case { name, workload_name, workload, matrix, params: layers.params, variants });
        }
    }
    if cases.is_empty() {
        return Err(
            Problem::input("the scenario has no workloads").help("add one, as in `workloads: {ls: {command: ls}}`")
        );
    }
    Ok(cases)
}

/// Keeps what `--case` and `--variant` select.
pub fn narrow(cases: &mut Vec<Case<'_>>, overrides: &Overrides) -> Result<(), Problem> {
    let case_selected = |glob: &String, case: &Case<'_>| selects(glob, &case.name, Some(&case.workload_name.text));
    if let Some(glob) = overrides.cases.iter().find(|glob| !cases.iter().any(|case| case_selected(glob, case))) {
        let problem = Problem::input(format!("`--case {glob}` matches no case"));
        return Err(problem.suggest(glob, cases.iter().map(|case| &case.name)));
    }
    cases.retain(|case| overrides.cases.is_empty() || overrides.cases.iter().any(|glob| case_selected(glob, case)));

    let names: indexmap::IndexSet<&String> = cases.iter().flat_map(|case| &case.variants).map(|it| &it.name).collect();
    if let Some(glob) = overrides.variants.iter().find(|glob| !names.iter().any(|name| selects(glob, name, None))) {
        return Err(Problem::input(format!("`--variant {glob}` matches no variant")).suggest(glob, names));
    }
    if !overrides.variants.is_empty() {
        for case in cases.iter_mut() {
            case.variants.retain(|variant| overrides.variants.iter().any(|glob| selects(glob, &variant.name, None)));
        }
        cases.retain(|case| !case.variants.is_empty());
    }
    Ok(())
}

/// Escapes text, so that filling it in as a template gives it back.
pub fn verbatim(text: &str) -> String {
    if !is_template(text) {
        return text.to_owned();
    }
    // Only `endraw` could end the block early, so it goes in two halves.
    let text = text.replace("endraw", "end{% endraw %}{% raw %}raw");
    format!("{{% raw %}}{text}{{% endraw %}}")
}

fn axes(
    scenario: &Scenario,
    workload: &Workload,
    layers: &Layers<'_>,
    settings: &Settings,
    templates: &Templates,
) -> Result<Map<Vec<String>>, Problem> {
    let scope = templates.scope(&layers.params, None);
    let (mut axes, mut count) = (Map::new(), 1_usize);
    for (name, axis) in
        Named::from_iter(scenario.matrix.iter().chain(&workload.matrix).map(|(name, it)| (name.clone(), it)))
    {
        check_name(&name)?;
        let mut values = values_of(axis, &scope)?;
        if let Some(given) = settings.plain.get(&name.text) {
            // A comma separates values, unless the axis has a value with that very comma.
            let parts = |given: &String| -> Vec<String> {
                if values.contains(given) { vec![given.clone()] } else { given.split(',').map(str::to_owned).collect() }
            };
            values = given.iter().flat_map(parts).collect::<indexmap::IndexSet<_>>().into_iter().collect();
        }
        if values.is_empty() {
            return Err(name
                .origin
                .problem(format!("the axis `{}` has no values", name.text))
                .help("list at least one"));
        }
        if values.iter().any(|value| value.contains(char::is_control)) {
            return Err(name.origin.problem("a value of the matrix names a case, so it must be one line of text"));
        }
        count = count.saturating_mul(values.len());
        axes.insert(name.text, values);
        // The caller refuses this many, and further ranges could fill the memory.
        if count > MOST_CASES {
            break;
        }
    }
    Ok(axes)
}

fn values_of(axis: &Axis, scope: &Scope<'_>) -> Result<Vec<String>, Problem> {
    match axis {
        MapOr::Other(listed) => listed.items().iter().map(|value| scope.get(value)).collect(),
        MapOr::Map(ends, origin) => {
            let (from, to, step) = (scope.get(&ends.from)?, scope.get(&ends.to)?, scope.optional(&ends.step)?);
            range(&from, &to, step.as_deref(), MOST_CASES).map_err(|problem| problem.at(origin.location()))
        }
    }
}

/// Every combination, with the last axis changing fastest.
fn combinations(axes: &Map<Vec<String>>) -> Vec<Map<String>> {
    axes.iter().fold(vec![Map::new()], |partial, (axis, values)| {
        let extend = |start: &Map<String>, value: &String| {
            start.clone().into_iter().chain([(axis.clone(), value.clone())]).collect()
        };
        partial.iter().flat_map(|start| values.iter().map(move |value| extend(start, value))).collect()
    })
}

fn variants<'s>(
    listed: &'s Named<Option<Variant>>,
    layers: &Layers<'s>,
    settings: &Settings,
) -> Result<Vec<CaseVariant<'s>>, Problem> {
    let one = |name: &str, variant: Option<&'s Variant>| {
        let mut layers = layers.clone();
        if let Some(variant) = variant {
            layers = layers.add(&variant.params, None)?;
        }
        for (key, value) in settings.by_variant.get(name).into_iter().flatten() {
            layers.set(key, Text::new(value));
        }
        if let Some((key, declared)) = layers.required.first() {
            let own = variant.is_some_and(|variant| variant.params.contains_key(key.as_str()));
            let path = if own { format!("{name}.{key}") } else { key.clone() };
            let problem = declared.origin.problem(format!("the param `{key}` is required"));
            return Err(problem.help(format!("pass `--set {path}=VALUE`")));
        }
        let revision = variant.and_then(|variant| variant.revision.clone());
        Ok(CaseVariant { name: name.to_owned(), variant, params: layers.params, revision, tree: None })
    };
    if listed.is_empty() {
        return Ok(vec![one(DEFAULT_VARIANT, None)?]);
    }
    listed.iter().map(|(name, variant)| one(&name.text, variant.as_ref())).collect()
}

fn check_name(Name { text, origin }: &Name) -> Result<(), Problem> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    if !text.chars().all(is_word) || text.starts_with(|c: char| c.is_ascii_digit()) {
        let mended: String = text.chars().map(|c| if is_word(c) { c } else { '_' }).collect();
        let mended = mended.trim_start_matches(|c: char| c.is_ascii_digit());
        return Err(origin
            .problem(format!("`{text}` cannot be used inside `{{{{ }}}}`"))
            .help(format!("a param's name has letters, digits and `_`, and starts with no digit, as in `{mended}`")));
    }
    if RESERVED.contains(&text.as_str()) {
        return Err(origin.problem(format!("the runner defines `{text}` itself")).help("choose another name"));
    }
    Ok(())
}
