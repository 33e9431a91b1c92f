//! `--against` and `--revisions`, and the steps from a plan to its built trees.

use anyhow::{Context, Result};

use super::{Exit, console};
use crate::builds::{self, Builder, Cache, Entry};
use crate::exec::Interrupt;
use crate::format::Map;
use crate::format::words::{count, line};
use crate::git::{Commit, Repository};
use crate::plan::{self, Lineup, Overrides, Plan};
use crate::problem::Problem;
use crate::scenario::Document;

/// Each is built and kept for the whole run, and takes a turn in every round.
const MOST_REVISIONS: usize = 100;

#[derive(clap::Args)]
pub struct RevisionArgs {
    /// Compare the working tree, `change`, with `base`, its merge base with this git revision
    #[arg(long, value_name = "REV")]
    pub against: Option<String>,
    /// Have a variant for each git revision; A..B is A and each first-parent commit up to B
    #[arg(long, value_name = "A,B|A..B", value_delimiter = ',', conflicts_with = "against")]
    pub revisions: Vec<String>,
}

/// A plan's repository, and the commit of each of its trees, or `None` for the working tree.
pub struct Resolved {
    pub repository: Repository,
    pub commits: Vec<Option<Commit>>,
}

impl RevisionArgs {
    pub fn is_empty(&self) -> bool {
        self.against.is_none() && self.revisions.is_empty()
    }

    /// Plans a scenario with the variants that the flags ask for. It builds nothing.
    pub fn plan<'s>(&self, document: &'s Document, mut overrides: Overrides) -> Result<(Plan<'s>, Option<Resolved>)> {
        let named = (!self.is_empty()).then(|| repository(document, &overrides)).transpose()?;
        if let Some(repository) = &named {
            overrides.lineups.push(Lineup { variants: self.variants(repository)?, ..Lineup::default() });
        }
        let plan = super::scenario::plan(document, &overrides)?;
        if plan.trees.is_empty() {
            return Ok((plan, None));
        }
        let repository = named.map_or_else(|| repository(document, &overrides), Ok)?;
        let commits = builds::resolve(&plan, &repository)?;
        Ok((plan, Some(Resolved { repository, commits })))
    }

    fn variants(&self, repository: &Repository) -> Result<Map<Option<String>>, Problem> {
        if let Some(name) = &self.against {
            return Ok(
                [("base".to_owned(), Some(repository.merge_base(name)?.hash)), ("change".to_owned(), None)].into()
            );
        }
        let mut named = Vec::new();
        for item in self.revisions.iter().map(|item| item.trim()) {
            let Some((old, new)) = item.split_once("..") else {
                named.push((item.to_owned(), repository.resolve(item)?));
                continue;
            };
            let [old, new] = [old, new].map(|end| if end.is_empty() { "HEAD" } else { end });
            named.extend(repository.line(old, new)?.into_iter().map(|commit| (commit.short.clone(), commit)));
        }
        if named.len() > MOST_REVISIONS {
            let message = format!("`--revisions` names {} commits, and the limit is {MOST_REVISIONS}", named.len());
            return Err(Problem::input(message).help("name fewer, or let `runner bisect` find the ones that matter"));
        }
        let mut variants = Map::new();
        for (name, commit) in named {
            // One that is given twice, to see the noise, gets a number.
            let mut names = [name.clone()].into_iter().chain((2..).map(|number| format!("{name} ({number})")));
            let free = names.find(|name| !variants.contains_key(name));
            variants.extend(free.map(|name| (name, Some(commit.hash))));
        }
        Ok(variants)
    }
}

pub fn repository(document: &Document, overrides: &Overrides) -> Result<Repository> {
    let current = std::env::current_dir().context("cannot tell the working folder")?;
    Ok(Repository::find(&plan::repository_folder(document, overrides, &super::scenario::environment(), current)?)?)
}

impl Resolved {
    /// Builds the plan's trees, which stay for as long as the entries do.
    pub fn build(&self, plan: &mut Plan<'_>, cache: Cache) -> Result<Vec<Entry>> {
        let Self { repository, commits } = self;
        let head = repository.head()?;
        plan.warnings.extend(head.as_ref().and_then(|head| builds::warning(commits, head)));
        let interrupt = Interrupt::catch(Exit::Interrupted as i32).context("cannot catch signals")?;
        let builder = Builder { repository, cache, interrupt: &interrupt, say: &console::note };
        let entries = builder.place(plan, commits, head.as_ref())?;
        if let Some((commit, changes @ 1..)) = head.as_ref().filter(|_| commits.iter().any(Option::is_none)) {
            console::note(&format!(
                "the working tree is {} with uncommitted changes to {}",
                commit.short,
                count(*changes, "file")
            ));
        }
        Ok(entries)
    }

    /// Tells the plan which commit each tree holds, and builds none.
    pub fn name_commits(&self, plan: &mut Plan<'_>) -> Result<()> {
        let head = self.repository.head()?.map(|(commit, changes)| commit.revision(changes > 0));
        let revision = |commit: &Option<Commit>| commit.as_ref().map(|it| it.revision(false)).or_else(|| head.clone());
        plan.place_trees(&Vec::from_iter(self.commits.iter().map(|it| (plan::NO_SOURCE.to_owned(), revision(it)))));
        Ok(())
    }

    /// What a tree holds, in words.
    pub fn describe(&self, tree: usize) -> String {
        match &self.commits[tree] {
            Some(Commit { short, subject, .. }) => format!("{short} {}", line(subject)),
            None => "the working tree, which is built where it is".to_owned(),
        }
    }
}
