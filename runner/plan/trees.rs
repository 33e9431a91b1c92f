//! The source trees that variants run: one for each revision and build command.
//!
//! A plan starts with a stand-in for the path of each, and is told the real one once the tree has been built.

use std::collections::HashMap;
use std::path::PathBuf;

use super::Plan;
use super::cases::{self, Case, CaseVariant, verbatim};
use super::command::Command;
use super::job::Job;
use super::overrides::{Overrides, Settings};
use super::scope::{Params, Templates};
use crate::format::{Map, Revision, Warning, WarningKind};
use crate::problem::{Problem, listed};
use crate::scenario::{Document, Scenario, Text, Variant};

pub const SOURCE_DIR: &str = "source_dir";
/// Starts what stands for `{{ source_dir }}` until a tree is built.
pub const NO_SOURCE: &str = "/nonexistent/source";

pub struct Tree {
    /// `None` is the working tree.
    pub revision: Option<Text>,
    /// The commit that it holds, once it is built.
    pub built: Option<Revision>,
    /// Where it is, once it is built.
    pub folder: String,
    /// Those of the first variant that runs it.
    params: Params,
}

/// A folder of the scenario's repository. A pack is in none, so it goes by `current`.
pub fn repository_folder(
    document: &Document,
    overrides: &Overrides,
    env: &Map<String>,
    current: PathBuf,
) -> Result<PathBuf, Problem> {
    let scenario = &document.scenario;
    let start = if document.pack.is_some() { current } else { document.folder.clone() };
    let Some(repo) = scenario.source.as_ref().and_then(|source| source.repo.as_ref()) else { return Ok(start) };
    let params = cases::top_level_params(scenario, &Settings::new(&overrides.set, scenario)?)?;
    Ok(start.join(Templates::new(&document.folder, env, Vec::new()).scope(&params, None).get(repo)?))
}

/// Gives the cases the variants of the lineups, if there are any. Each is a copy of the one that `--variant` leaves.
pub(super) fn line_up<'s>(
    cases: Vec<Case<'s>>,
    overrides: &Overrides,
    settings: &Settings,
) -> Result<Vec<Case<'s>>, Problem> {
    if overrides.lineups.is_empty() {
        return Ok(cases);
    }
    let mut lined_up = Vec::new();
    for mut case in cases {
        let is_plain = |it: &CaseVariant<'_>| {
            it.variant.is_none_or(Variant::sets_only_a_revision) && !settings.by_variant.contains_key(&it.name)
        };
        if case.variants.len() > 1 && !case.variants.iter().all(is_plain) {
            let names = listed(case.variants.iter().map(|it| format!("`{}`", it.name)));
            let message = format!(
                "revisions take the place of the variants, but those of `{}` differ in more than that",
                case.name
            );
            return Err(
                Problem::input(message).help(format!("pass `--variant` with the one to run at each revision: {names}"))
            );
        }
        let model = std::mem::take(&mut case.variants).swap_remove(0);
        for lineup in overrides.lineups.iter().filter(|it| it.case.as_ref().is_none_or(|name| *name == case.name)) {
            let copy = |(name, revision): (&String, &Option<String>)| CaseVariant {
                name: name.clone(),
                revision: revision.as_deref().map(|revision| Text::new(verbatim(revision))),
                ..model.clone()
            };
            let mut case = Case { variants: lineup.variants.iter().map(copy).collect(), ..case.clone() };
            if let Some(label) = &lineup.label {
                case.name = labelled(&case.name, label);
                case.matrix.insert("commit".to_owned(), label.clone());
            }
            lined_up.push(case);
        }
    }
    Ok(lined_up)
}

/// The name of a case in a lineup that has a label.
pub fn labelled(case: &str, label: &str) -> String {
    format!("{case}/commit={label}")
}

/// Lists the trees, and gives each variant its `source_dir`. A scenario that has no use for them gets none.
pub(super) fn assign(
    document: &Document,
    cases: &mut [Case<'_>],
    overrides: &Overrides,
    templates: &Templates,
) -> Result<Vec<Tree>, Problem> {
    let scenario = &document.scenario;
    let variants = || cases.iter().flat_map(|case| &case.variants);
    let is_asked_for =
        scenario.source.is_some() || !overrides.lineups.is_empty() || variants().any(|it| it.revision.is_some());
    if let Some(param) = variants().find_map(|variant| variant.params.get(SOURCE_DIR)) {
        let problem = param.origin.problem("with `source` or revisions, the runner defines `source_dir` itself");
        return if is_asked_for { Err(problem.help("give the param another name")) } else { Ok(Vec::new()) };
    }
    if !is_asked_for {
        return Ok(Vec::new());
    }
    let (mut trees, mut numbers) = (Vec::new(), HashMap::new());
    for variant in cases.iter_mut().flat_map(|case| &mut case.variants) {
        let name = templates.scope(&variant.params, None).optional(&variant.revision)?;
        let revision = variant.revision.clone().zip(name.clone()).map(|(mut field, name)| {
            field.text = name;
            field
        });
        let tree = Tree { revision, built: None, folder: String::new(), params: variant.params.clone() };
        let build = Vec::from_iter(tree.build(scenario, templates, NO_SOURCE)?.into_iter().map(|it| it.words));
        let number = *numbers.entry((name, build)).or_insert_with(|| {
            trees.push(tree);
            trees.len() - 1
        });
        variant.tree = Some(number);
        set_folder(&mut variant.params, &stand_in(number));
    }
    Ok(trees)
}

/// What stands for the path of a tree until it is built.
pub fn stand_in(number: usize) -> String {
    format!("{NO_SOURCE}/{number:07}")
}

fn set_folder(params: &mut Params, folder: &str) {
    params.insert(SOURCE_DIR.to_owned(), Text::new(verbatim(folder)));
}

/// Warns of a case whose variants have different trees, and use none. `jobs` are their previews.
pub(super) fn unused(case: &Case<'_>, jobs: &[Job]) -> Option<Warning> {
    let differ = case.variants.iter().any(|variant| variant.tree != case.variants[0].tree);
    (differ && !jobs.iter().any(|job| format!("{job:?}").contains(NO_SOURCE))).then(|| {
        let message =
            format!("`{}` does not use `{{{{ source_dir }}}}`, so it runs the same thing at every revision", case.name);
        let advice = "write it into the command, as in `\"{{ source_dir }}/app\"`, or make it the `cwd`, \
                      and build each tree with `source: {build: COMMAND}`";
        Warning { case: Some(case.name.clone()), ..Warning::new(WarningKind::SameCommand, message).advice(advice) }
    })
}

/// Refuses revisions that no case uses. `unused` has the warning of each case that does not.
pub(super) fn vet_use(unused: Vec<Warning>, cases: usize) -> Result<Vec<Warning>, Problem> {
    match unused.first().filter(|_| unused.len() == cases) {
        Some(first) => Err(Problem { help: first.advice.clone(), ..Problem::input(&first.message) }),
        None => Ok(unused),
    }
}

impl Tree {
    fn build(&self, scenario: &Scenario, templates: &Templates, folder: &str) -> Result<Vec<Command>, Problem> {
        let Some(source) = &scenario.source else { return Ok(Vec::new()) };
        let mut params = self.params.clone();
        set_folder(&mut params, folder);
        Command::of_hook(&source.build, true, &templates.scope(&params, None))
    }
}

impl Plan<'_> {
    /// The commands that build a tree which lies in `folder`.
    pub fn build(&self, tree: &Tree, folder: &str) -> Result<Vec<Command>, Problem> {
        tree.build(&self.document.scenario, &self.templates, folder)
    }

    /// Tells the plan where each of its trees is, and the commit that it holds.
    pub fn place_trees(&mut self, places: &[(String, Option<Revision>)]) {
        self.trees.iter_mut().zip(places).for_each(|(tree, place)| (tree.folder, tree.built) = place.clone());
        for variant in self.cases.iter_mut().flat_map(|case| &mut case.variants) {
            if let Some((folder, _)) = variant.tree.and_then(|number| places.get(number)) {
                set_folder(&mut variant.params, folder);
            }
        }
    }
}
