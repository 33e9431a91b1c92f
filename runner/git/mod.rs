//! Asks the `git` program about a repository, as the user who ran the runner. Nothing here changes the repository.

mod checkout;
mod heads;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{ErrorKind, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use heads::Heads;

use crate::format::{Map, Revision};
use crate::host::{Surroundings, user};
use crate::problem::{Problem, closest};

/// git sets these for its hooks. They would lead any git command to the hook's repository, wherever it runs.
const LOCATING_VARIABLES: [&str; 6] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX"];
const DEEPEN: &str = "this clone is shallow; run `git fetch --unshallow`, or in GitHub Actions set `fetch-depth: 0`";

pub struct Repository {
    /// The top of the working tree, or the folder of a bare repository.
    pub top: PathBuf,
    pub is_bare: bool,
    git_dir: PathBuf,
    /// What all its worktrees share, such as the objects.
    common_dir: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Commit {
    pub hash: String,
    /// As much of the hash as tells it from the others.
    pub short: String,
    pub parents: Vec<String>,
    pub subject: String,
    pub date: String,
}

impl Commit {
    pub fn revision(&self, dirty: bool) -> Revision {
        Revision { commit: self.hash.clone(), subject: self.subject.clone(), date: self.date.clone(), dirty }
    }

    fn parse(line: &str) -> Option<Self> {
        let [hash, short, parents, time, subject] = Vec::from_iter(line.splitn(5, '\0'))[..] else { return None };
        let date = time.parse().ok().and_then(|seconds| jiff::Timestamp::from_second(seconds).ok());
        Some(Self {
            hash: hash.to_owned(),
            short: short.to_owned(),
            parents: parents.split_whitespace().map(str::to_owned).collect(),
            subject: subject.to_owned(),
            date: date.map(|date| date.to_string()).unwrap_or_default(),
        })
    }
}

impl Repository {
    /// The one that holds a folder.
    pub fn find(folder: &Path) -> Result<Self, Problem> {
        let lacking = |said: &str| {
            let problem = Problem::input(format!("cannot open a git repository in {}", folder.display()));
            problem.output(said).help("work inside one, or name its folder as `source.repo`")
        };
        if !folder.is_dir() {
            return Err(lacking("there is no such folder"));
        }
        let ask = |flag| answer(query(folder).args(["rev-parse", flag]))?.map_err(|said| lacking(&said));
        let path = |flag| ask(flag).map(|text| folder.join(OsStr::from_bytes(text.trim_ascii_end())));
        let (git_dir, common_dir) = (path("--absolute-git-dir")?, path("--git-common-dir")?);
        let top = path("--show-toplevel").ok();
        Ok(Self { is_bare: top.is_none(), top: top.unwrap_or_else(|| git_dir.clone()), git_dir, common_dir })
    }

    /// The commit that a user's name for it leads to.
    pub fn resolve(&self, name: &str) -> Result<Commit, Problem> {
        let found = match name.starts_with(['-', '^']) || name.is_empty() {
            true => None,
            false => self.ask(&["rev-parse", "--verify", "--quiet", &format!("{name}^{{commit}}")]).ok(),
        };
        let commit = found.map(|hash| self.commits(&["--no-walk", hash.trim()])).transpose()?;
        commit.and_then(|mut commits| commits.pop()).ok_or_else(|| self.unknown(name))
    }

    /// The latest commit that `HEAD` shares with a revision.
    pub fn merge_base(&self, name: &str) -> Result<Commit, Problem> {
        let hashes = [self.resolve(name)?.hash, self.resolve("HEAD")?.hash];
        let base = self.ask(&["merge-base", &hashes[0], &hashes[1]]).map_err(|_| {
            let problem = Problem::input(format!("`{name}` and `HEAD` have no commit in common"));
            problem.help(self.or_deepen("to compare them as they are, pass both to `--revisions`"))
        })?;
        self.resolve(base.trim())
    }

    /// The commits from `old` to `new`, each a child of the one before. It follows first parents, as far as they lead
    /// to `old`.
    pub fn line(&self, old: &str, new: &str) -> Result<Vec<Commit>, Problem> {
        let (first, last) = (self.resolve(old)?, self.resolve(new)?);
        let between = self.commits(&["--ancestry-path", &format!("{}..{}", first.hash, last.hash)])?;
        let mut between: HashMap<_, _> =
            between.into_iter().chain([first.clone()]).map(|it| (it.hash.clone(), it)).collect();
        let mut line = Vec::from_iter(between.remove(&last.hash));
        while let Some(parent) = line.last().and_then(|it| it.parents.iter().find_map(|hash| between.remove(hash))) {
            line.push(parent);
        }
        if line.last().is_none_or(|reached| reached.hash != first.hash) {
            let is_swapped = self.ask(&["merge-base", "--is-ancestor", &last.hash, &first.hash]).is_ok();
            let help = if is_swapped {
                "name the older one first"
            } else {
                self.or_deepen("start from their `git merge-base`")
            };
            return Err(Problem::input(format!("`{old}` is not an ancestor of `{new}`")).help(help));
        }
        line.reverse();
        Ok(line)
    }

    /// For each parent of a merge that has commits which none of `mainline` has: those commits by first parents, the
    /// oldest first, after the one that they start from.
    pub fn branches(&self, merge: &Commit, mainline: &[&Commit]) -> Result<Vec<Vec<Commit>>, Problem> {
        let mut branches = Vec::new();
        for parent in &merge.parents {
            let selection = ["--first-parent", parent, "--not"].into_iter().chain(mainline.iter().map(|it| &*it.hash));
            let mut branch = self.commits(&Vec::from_iter(selection))?;
            let Some(oldest) = branch.last() else { continue };
            let start = oldest.parents.first().map(|hash| self.resolve(hash)).transpose()?;
            branch.extend(start);
            branch.reverse();
            branches.push(branch);
        }
        Ok(branches)
    }

    /// The commit that is checked out, and the number of tracked files that differ from it. A new repository has none,
    /// nor has a bare one.
    pub fn head(&self) -> Result<Option<(Commit, usize)>, Problem> {
        let Some(commit) = self.resolve("HEAD").ok().filter(|_| !self.is_bare) else { return Ok(None) };
        let changes = self.ask(&["status", "--porcelain", "--untracked-files=no"])?;
        Ok(Some((commit, changes.lines().count())))
    }

    /// The hashes of some commits and of their ancestors back to `since`, each before its parents. It fails unless the
    /// repository has them all.
    pub fn newest_first(&self, hashes: &[&str], since: Option<jiff::Timestamp>) -> anyhow::Result<Vec<String>> {
        let mut list = tempfile::tempfile()?;
        list.write_all((hashes.join("\n") + "\n").as_bytes())?;
        list.rewind()?;
        let mut command = query(&self.top);
        command.args(["rev-list", "--date-order", "--stdin"]).stdin(list);
        command.args(since.map(|date| format!("--max-age={}", date.as_second())));
        Ok(text(&mut command, "rev-list")?.lines().map(str::to_owned).collect())
    }

    /// What `git rev-list` lists, the newest first.
    fn commits(&self, selection: &[&str]) -> Result<Vec<Commit>, Problem> {
        let start = ["rev-list", "--encoding=UTF-8", "--format=%H%x00%h%x00%P%x00%ct%x00%s"];
        Ok(self.ask(&[&start[..], selection, &["--"]].concat())?.lines().filter_map(Commit::parse).collect())
    }

    fn unknown(&self, name: &str) -> Problem {
        let problem = Problem::input(format!("there is no revision `{name}` in {}", self.top.display()));
        let names = self.ask(&["for-each-ref", "--format=%(refname:short)"]).unwrap_or_default();
        let remote = names.lines().find(|known| known.split_once('/').is_some_and(|(_, branch)| branch == name));
        let advice = if name.contains(['~', '^']) {
            "check its name, and that the history goes back so far"
        } else {
            "check its name, or `git fetch` it"
        };
        let problem = problem.help(self.or_deepen(advice));
        problem.did_you_mean(remote.or_else(|| closest(name, names.lines()).filter(|_| !self.is_shallow())))
    }

    fn is_shallow(&self) -> bool {
        self.common_dir.join("shallow").exists()
    }

    /// In a shallow clone, missing history is the likelier cause of whatever `help` is for.
    fn or_deepen(&self, help: &'static str) -> &'static str {
        if self.is_shallow() { DEEPEN } else { help }
    }

    fn ask(&self, args: &[&str]) -> Result<String, Problem> {
        text(query(&self.top).args(args), args[0])
    }
}

/// The surroundings of git, and of a build, which may run git.
pub fn surroundings(folder: &Path) -> Surroundings {
    let mut around = Surroundings::new(folder, &Map::new(), user::invoking());
    around.env.retain(|name, _| LOCATING_VARIABLES.iter().all(|locating| name != locating));
    around
}

fn git(folder: &Path) -> Command {
    let mut command = surroundings(folder).command(Path::new("git"));
    // Without the first, `git status` writes the index.
    command.env("GIT_OPTIONAL_LOCKS", "0").env("GIT_TERMINAL_PROMPT", "0");
    command.args(["-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"]);
    command
}

/// A git that fetches nothing, as it otherwise would in a partial clone.
fn query(folder: &Path) -> Command {
    let mut command = git(folder);
    command.env("GIT_ALLOW_PROTOCOL", "none");
    command
}

/// What git printed, or the complaint with which it failed.
fn answer(command: &mut Command) -> Result<Result<Vec<u8>, String>, Problem> {
    log::debug!("git {:?}", Vec::from_iter(command.get_args()));
    let output = command.output().map_err(|error| match error.kind() {
        ErrorKind::NotFound => Problem::run("there is no program `git` on PATH").help("install it"),
        _ => Problem::io("cannot run git", &error),
    })?;
    Ok(if output.status.success() { Ok(output.stdout) } else { Err(String::from_utf8_lossy(&output.stderr).into()) })
}

/// What a git command printed. `name` is its subcommand.
fn bytes(command: &mut Command, name: &str) -> Result<Vec<u8>, Problem> {
    answer(command)?.map_err(|said| Problem::run(format!("`git {name}` failed")).output(&said))
}

fn text(command: &mut Command, name: &str) -> Result<String, Problem> {
    Ok(String::from_utf8_lossy(&bytes(command, name)?).into_owned())
}
