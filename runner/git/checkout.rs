//! Writes a commit's files into a new folder, with those of its submodules.
//!
//! The folder becomes a repository of its own that borrows the objects, so that a build can run `git describe`, and the
//! user's repository gains no worktree. The user's repository writes the files: only it has the filters for them, and in
//! a partial clone the means to fetch them.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use super::{Repository, bytes, git, text};
use crate::host::user::hand_over;
use crate::problem::Problem;

/// The settings of the user's own checkout that must not apply to this one.
const PLAIN_CHECKOUT: [&str; 3] = ["core.sparseCheckout=false", "core.splitIndex=false", "submodule.recurse=false"];
const SHA_256_DIGITS: usize = 64;

impl Repository {
    /// `tree` is an absolute path, at which there is nothing or an empty folder.
    pub fn check_out(&self, hash: &str, tree: &Path) -> Result<(), Problem> {
        let mut init = git(Path::new("/"));
        init.env("GIT_DEFAULT_HASH", if hash.len() == SHA_256_DIGITS { "sha256" } else { "sha1" });
        bytes(init.env("GIT_DEFAULT_REF_FORMAT", "files").args(["init", "--template="]).arg(tree), "init")?;
        let tags = ["for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"];
        let files = [
            ("HEAD", format!("{hash}\n").into_bytes()),
            ("objects/info/alternates", [self.common_dir.join("objects").as_os_str().as_bytes(), b"\n"].concat()),
            ("packed-refs", bytes(self.git_for(tree).args(tags), "for-each-ref")?),
            ("shallow", fs::read(self.common_dir.join("shallow")).unwrap_or_default()),
        ];
        for (name, content) in files.into_iter().filter(|(_, content)| !content.is_empty()) {
            let path = tree.join(".git").join(name);
            fs::write(&path, content)
                .map_err(|error| Problem::of_file(&format!("cannot write {}", path.display()), &error))?;
            hand_over(&path);
        }
        let mut read_tree = self.git_for(tree);
        read_tree.env("GIT_INDEX_FILE", tree.join(".git/index"));
        read_tree.args(PLAIN_CHECKOUT.into_iter().flat_map(|setting| ["-c", setting]));
        bytes(read_tree.args(["read-tree", "--reset", "-u", hash]), "read-tree")?;
        self.check_out_submodules(tree)
    }

    fn check_out_submodules(&self, tree: &Path) -> Result<(), Problem> {
        // It fails if there are none.
        let paths = ["config", "--file=.gitmodules", "-z", "--get-regexp", r"^submodule\..*\.path$"];
        let Ok(listed) = text(git(tree).args(paths), "config") else { return Ok(()) };
        let staged = text(git(tree).args(["ls-files", "--stage", "-z"]), "ls-files")?;
        for (pinned, path) in staged.split('\0').filter_map(|entry| entry.strip_prefix("160000 ")?.split_once(" 0\t")) {
            let key = listed.split('\0').find_map(|entry| entry.strip_suffix(path)?.strip_suffix(".path\n"));
            let Some(name) = key.and_then(|key| key.strip_prefix("submodule.")) else { continue };
            match self.submodule(name, path, pinned, tree) {
                Some(submodule) => submodule.check_out(pinned, &tree.join(path))?,
                None => self.fetch_submodule(path, tree)?,
            }
        }
        Ok(())
    }

    /// The user's own clone of a submodule, if it has the commit.
    fn submodule(&self, name: &str, path: &str, pinned: &str, tree: &Path) -> Option<Self> {
        let top = self.top.join(path);
        let kept = [&self.git_dir, &self.common_dir].map(|folder| folder.join("modules").join(name));
        let folders = kept.into_iter().chain([top.join(".git")]).filter(|folder| folder.is_dir());
        let mut clones =
            folders.map(|it| Self { top: top.clone(), is_bare: false, git_dir: it.clone(), common_dir: it });
        clones.find(|clone| bytes(clone.git_for(tree).args(["cat-file", "-e", pinned]), "cat-file").is_ok())
    }

    fn fetch_submodule(&self, path: &str, tree: &Path) -> Result<(), Problem> {
        // A relative URL starts from that of the repository above.
        let origin = bytes(self.git_for(tree).args(["config", "remote.origin.url"]), "config");
        let origin = origin.as_ref().map_or(self.top.as_os_str(), |url| OsStr::from_bytes(url.trim_ascii_end()));
        bytes(git(tree).args(["config", "remote.origin.url"]).arg(origin), "config")?;
        let update = ["--literal-pathspecs", "submodule", "update", "--init", "--recursive", "--", path];
        bytes(git(tree).args(update), "submodule update").map(drop).map_err(|problem| {
            let help = format!("fetch it into {} first, with `git submodule update --init`", self.top.display());
            problem.prefixed(&format!("cannot get the submodule `{path}`:")).help(help)
        })
    }

    /// A git that has this repository's objects and settings, and `tree` for its working tree.
    fn git_for(&self, tree: &Path) -> Command {
        let mut command = git(tree);
        command.env("GIT_DIR", &self.git_dir).env("GIT_WORK_TREE", tree);
        command
    }
}
