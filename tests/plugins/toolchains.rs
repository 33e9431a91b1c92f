//! The compilers that build plugins, and a shell that has them and the runner on its path.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Folder, Outcome, RUNNER, skip};

/// A compiler that can build for WASM.
pub struct Toolchain(Option<PathBuf>);

impl Toolchain {
    /// The one that `./dev test` has installed for a language, else the system's. Without either, the test is skipped.
    pub fn of(language: &str) -> Option<Self> {
        let (installed, check) = match language {
            "rust" => (Some("wasm-toolchain"), "test -d $(rustc --print sysroot)/lib/rustlib/wasm32-unknown-unknown"),
            "go" => (Some("go/1.26"), "go tool dist list | grep wasip1"),
            _ => (None, "echo 'int main() {}' | clang --target=wasm32-wasi -include stdio.h -x c -"),
        };
        let installed = installed.map(|name| Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name(name).join("bin"));
        let toolchain = Self(installed.filter(|folder| folder.exists()));
        let works = toolchain.shell(&Folder::new(), check).code == Some(0);
        (works || skip(&format!("it needs a {language} compiler for WASM, which `./dev test` installs")))
            .then_some(toolchain)
    }

    /// Runs a script, which ends at its first failure.
    pub fn shell(&self, folder: &Folder, script: &str) -> Outcome {
        let mut shell = Command::new("bash");
        shell.args(["-euo", "pipefail", "-c", script]).current_dir(folder.path(""));
        for (name, value) in folder.command(&[]).get_envs() {
            match value {
                Some(value) => shell.env(name, value),
                None => shell.env_remove(name),
            };
        }
        let ours = self.0.iter().cloned().chain([Path::new(RUNNER).with_file_name("")]);
        shell.env("PATH", env::join_paths(ours.chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap());
        // Dependencies are compiled once for all plugins, and each result is still where its README says.
        let shared = Path::new(env!("CARGO_TARGET_TMPDIR"));
        shell.env("CARGO_BUILD_BUILD_DIR", shared.join("plugin-builds")).env_remove("CARGO_TARGET_DIR");
        shell.env("GOCACHE", shared.join("plugin-builds-go")).env_remove("MAKEFLAGS");
        Outcome::of(&mut shell)
    }
}

/// The fenced blocks of a page: each one's language and text.
pub fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
}
