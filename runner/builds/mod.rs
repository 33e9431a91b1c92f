//! Checks out and builds the trees of a plan, one at a time and before anything is measured.

mod cache;
mod inputs;

use std::path::Path;

use anyhow::{Context, Result};

pub use self::cache::{Cache, Entry};
use self::inputs::Inputs;
use crate::exec::spawn::Spawner;
use crate::exec::{Interrupt, run_hook};
use crate::format::words::count;
use crate::format::{Map, Warning, WarningKind};
use crate::git::{self, Commit, Repository};
use crate::host::user::hand_over;
use crate::plan::{Command, NO_SOURCE, Plan, Tree};
use crate::problem::Problem;

pub struct Builder<'a> {
    pub repository: &'a Repository,
    pub cache: Cache,
    pub interrupt: &'a Interrupt,
    /// It is told what is being done, in a line for the user.
    pub say: &'a dyn Fn(&str),
}

/// The commit of each of a plan's trees, or `None` for the working tree.
pub fn resolve(plan: &Plan<'_>, repository: &Repository) -> Result<Vec<Option<Commit>>, Problem> {
    match plan.trees.iter().filter(|tree| tree.revision.is_none()).count() {
        1.. if repository.is_bare => {
            let problem = Problem::input(format!("{} has no working tree to measure", repository.top.display()));
            return Err(problem.help("give every variant a `revision`, or pass `--revisions`"));
        }
        2.. => {
            let problem =
                Problem::input("the working tree would be built in two ways, and the second would undo the first");
            return Err(problem.help("give the variants `revision: HEAD`, so that each way has a tree of its own"));
        }
        _ => {}
    }
    let commit = |tree: &Tree| {
        let name = tree.revision.as_ref()?;
        Some(repository.resolve(&name.text).map_err(|problem| problem.at(name.origin.location())))
    };
    plan.trees.iter().map(|tree| commit(tree).transpose()).collect()
}

/// What a user may have overlooked about the working tree. `commits` are those of the plan's trees.
pub fn warning(commits: &[Option<Commit>], (head, changes): &(Commit, usize)) -> Option<Warning> {
    let has_head = commits.iter().flatten().any(|commit| commit.hash == head.hash);
    match (commits.iter().any(Option::is_none), *changes) {
        (false, 1..) if has_head => {
            let message = format!(
                "{} is measured as it was committed, without your changes to {}",
                head.short,
                count(*changes, "file")
            );
            let advice = "commit them, or measure the working tree, as `--against` does";
            Some(Warning::new(WarningKind::UncommittedChanges, message).advice(advice))
        }
        (true, 0) if has_head && commits.len() == 2 => {
            let message = format!("the working tree has no changes, so {} is compared with itself", head.short);
            Some(
                Warning::new(WarningKind::SameRevision, message).advice("for the last commit, pass `--against HEAD~1`"),
            )
        }
        _ => None,
    }
}

impl Builder<'_> {
    /// Builds a plan's trees, and tells the plan where they are. They stay for as long as the entries do. `head` is the
    /// working tree's commit, with the number of its changed files.
    pub fn place(
        &self,
        plan: &mut Plan<'_>,
        commits: &[Option<Commit>],
        head: Option<&(Commit, usize)>,
    ) -> Result<Vec<Entry>> {
        let (mut entries, mut places) = (Map::<Entry>::new(), Vec::new());
        for (tree, commit) in plan.trees.iter().zip(commits) {
            let (name, revision) = match commit {
                Some(commit) => {
                    let around = git::surroundings(Path::new(NO_SOURCE));
                    (
                        inputs::entry_name(&commit.hash, &plan.build(tree, NO_SOURCE)?, &around),
                        Some(commit.revision(false)),
                    )
                }
                None => (
                    inputs::name_for(&format!("{:?}", self.repository.top)),
                    head.map(|(commit, changes)| commit.revision(*changes > 0)),
                ),
            };
            if !entries.contains_key(&name) {
                let entry = match commit {
                    Some(commit) => self.of_commit(&name, commit, &|folder| plan.build(tree, folder))?,
                    None => self.of_working_tree(&name, &|folder| plan.build(tree, folder))?,
                };
                entries.insert(name.clone(), entry);
            }
            places.push((entries[&name].tree.clone(), revision));
        }
        plan.place_trees(&places);
        Ok(entries.into_values().collect())
    }

    fn of_commit(&self, name: &str, commit: &Commit, commands: &Recipe<'_>) -> Result<Entry> {
        let Commit { hash, short, subject, .. } = commit;
        let waiting = || (self.say)(&format!("waiting for another runner, which is building or using {short}"));
        self.cache.entry(name, self.interrupt, &waiting, |tree| {
            let commands = commands(tree)?;
            (self.say)(&format!("{} {short} {subject}", if commands.is_empty() { "checking out" } else { "building" }));
            let inputs = Inputs::of(&commands, &git::surroundings(Path::new(tree)));
            let checked_out = self.repository.check_out(hash, Path::new(tree));
            self.interrupt.check()?;
            checked_out.with_context(|| format!("cannot check out {short}"))?;
            let help = format!("its tree is in {tree}; files that git does not track are not there");
            self.run(&commands, tree, &help).with_context(|| format!("cannot build {short}"))?;
            Ok(inputs.unchanged())
        })
    }

    /// It is built where it is, every time. Its entry is a link, so that its path is as long as the others.
    fn of_working_tree(&self, name: &str, commands: &Recipe<'_>) -> Result<Entry> {
        let top = self.repository.top.to_str().ok_or_else(|| Problem::input("the repository's path is not UTF-8"))?;
        let commands = commands(top)?;
        if !commands.is_empty() {
            (self.say)("building the working tree");
        }
        self.run(&commands, top, &format!("it ran in {top}")).context("cannot build the working tree")?;
        self.cache.entry(name, self.interrupt, &|| (), |link| {
            std::os::unix::fs::symlink(top, link).with_context(|| format!("cannot create {link}"))?;
            hand_over(Path::new(link));
            Ok(Inputs::default())
        })
    }

    /// What a build leaves running, such as a compiler's daemon, ends with it.
    fn run(&self, commands: &[Command], tree: &str, help: &str) -> Result<()> {
        let around = git::surroundings(Path::new(tree));
        let result = run_hook("build", commands, &around, &[], &[], &mut Spawner::new(self.interrupt));
        result.map_err(|error| match error.downcast::<Problem>() {
            Ok(problem) if problem.help.is_none() => problem.help(help).into(),
            Ok(problem) => problem.into(),
            Err(other) => other,
        })
    }
}

/// Gives the commands that build a tree in a folder.
type Recipe<'r> = dyn Fn(&str) -> Result<Vec<Command>, Problem> + 'r;
