//! What a build depends on besides its commit.
//!
//! A cached build is compared with a fresh one. If a compiler, a flag in the environment or a driver beside the scenario
//! had changed in between, that would pass for the commit's doing.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use wildmatch::WildMatch;

use crate::exec::used_files;
use crate::host::Surroundings;
use crate::plan::Command;

/// The digits in an entry's name. All have as many, since the length of a path can sway a program.
pub const NAME_LENGTH: usize = 16;
/// Programs that a build may run without naming them.
const COMPILERS: [&str; 11] = ["cc", "c++", "gcc", "g++", "clang", "clang++", "ld", "rustc", "go", "javac", "zig"];
/// The variables that compilers and build tools go by.
#[rustfmt::skip]
const VARIABLES: [&str; 19] = [
    "CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "LDLIBS", "CMAKE_BUILD_TYPE", "PKG_CONFIG_PATH", "JAVA_HOME",
    "RUSTFLAGS", "RUSTUP_TOOLCHAIN", "CARGO_PROFILE_*", "CARGO_*_RUSTFLAGS", "GOFLAGS", "GOAMD64", "GOEXPERIMENT", "GOTOOLCHAIN", "CGO_*",
];
/// A larger file is known by its size and time, and not by its bytes.
const LARGEST_HASHED: u64 = 1 << 20;

/// The files outside its tree that a build read, each with what tells whether it has changed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Inputs(BTreeMap<String, Option<String>>);

impl Inputs {
    /// The compilers, and the files that the commands name. It is called before there is a tree, so none is of that.
    pub fn of(commands: &[Command], around: &Surroundings) -> Self {
        let named = commands.iter().flat_map(|command| used_files(command, around));
        let files = named.chain(if commands.is_empty() { Vec::new() } else { compilers(around) });
        Self(files.filter_map(|path| Some((path.to_str()?.to_owned(), stamp(&path)))).collect())
    }

    /// Leaves out those that have changed since. After a build, they are its outputs.
    pub fn unchanged(mut self) -> Self {
        self.0.retain(|path, known| stamp(Path::new(path)) == *known);
        self
    }

    pub fn are_current(&self) -> bool {
        let changed = self.0.iter().find(|(path, known)| stamp(Path::new(path)) != **known);
        changed.inspect(|(path, _)| log::debug!("a cached build is out of date, since {path} has changed")).is_none()
    }
}

/// The name in the cache of a commit as some commands build it.
pub fn entry_name(commit: &str, commands: &[Command], around: &Surroundings) -> String {
    let is_expanded = |name: &str| commands.iter().flat_map(|it| &it.words).any(|word| expands(word, name));
    let is_read = |name: &str| VARIABLES.iter().any(|glob| WildMatch::new(glob).matches(name)) || is_expanded(name);
    let variables = Vec::from_iter(around.env.iter().filter(|(name, _)| name.to_str().is_some_and(is_read)));
    let words = Vec::from_iter(commands.iter().map(|command| &command.words));
    name_for(&format!("{:?}", (commit, words, variables, compilers(around))))
}

/// Whether a script has `$name` or `${name}`.
fn expands(script: &str, name: &str) -> bool {
    let ends_name = |it: char| !it.is_ascii_alphanumeric() && it != '_';
    script.split('$').skip(1).any(|rest| rest.trim_start_matches('{').split(ends_name).next() == Some(name))
}

pub fn name_for(key: &str) -> String {
    format!("{:x}", Sha256::digest(key))[..NAME_LENGTH].to_owned()
}

fn compilers(around: &Surroundings) -> Vec<PathBuf> {
    let mut found = Vec::from_iter(COMPILERS.iter().filter_map(|name| around.find_program(name)));
    // rustup's `rustc` is a proxy, which an update of the compiler leaves as it is.
    let variable = |name: &str| around.env.get(std::ffi::OsStr::new(name)).map(PathBuf::from);
    if let Some(rustup) = variable("RUSTUP_HOME").or_else(|| Some(variable("HOME")?.join(".rustup"))) {
        let toolchains = rustup.join("toolchains").read_dir().into_iter().flatten().flatten();
        found.extend(
            toolchains.map(|toolchain| toolchain.path().join("bin/rustc")).chain([rustup.join("settings.toml")]),
        );
    }
    found.sort();
    found
}

fn stamp(path: &Path) -> Option<String> {
    let file = path.metadata().ok()?;
    if file.len() > LARGEST_HASHED {
        return Some(format!("{} {}.{}", file.len(), file.mtime(), file.mtime_nsec()));
    }
    Some(format!("{:x}", Sha256::digest(std::fs::read(path).ok()?)))
}

#[cfg(test)]
mod tests {
    use super::expands;

    #[test]
    fn a_build_depends_on_the_variables_that_its_script_expands() {
        for script in ["make OPT=$LEVEL", "make $OTHER \"${LEVEL}\"", "make ${LEVEL:-2}x"] {
            assert!(expands(script, "LEVEL"), "{script}");
        }
        for script in ["LEVEL=2 make", "make $LEVELS", "make $LEVEL_2 $"] {
            assert!(!expands(script, "LEVEL"), "{script}");
        }
    }
}
