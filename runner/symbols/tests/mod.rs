//! What the command line cannot show: offsets, caches, made-up kernels and corrupt files.

mod corrupt;
mod kernel;
mod names;
mod symbolizer;

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

const NATIVE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/symbols/native.cc");
const GO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/symbols/go/main.go");

struct Scratch(TempDir);

impl Scratch {
    /// With the files that a shell script makes there, given `$NATIVE` and `$GO`.
    #[track_caller]
    fn with(script: &str) -> Self {
        let scratch = Self(TempDir::new().unwrap());
        scratch.run(script);
        scratch
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        let output =
            shell.args(["-ec", script]).current_dir(&self.0).env("NATIVE", NATIVE).env("GO", GO).output().unwrap();
        assert!(output.status.success(), "{script}:\n{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// Where `objdump` says that a symbol's code is in the file.
    #[track_caller]
    fn offset(&self, binary: &str, symbol: &str) -> u64 {
        let listing = self.run(&format!("objdump --file-offsets '--disassemble={symbol}' {binary}"));
        let (_, rest) = listing.split_once(&format!("<{symbol}> (File Offset: 0x")).unwrap();
        u64::from_str_radix(rest.split_once(')').unwrap().0, 16).unwrap()
    }
}

/// The innermost function, or the reason that there is none.
fn name(resolved: super::Resolved<'_>) -> String {
    resolved.map_or_else(|reason| format!("?? {reason}"), |mut frames| frames.remove(0).function.into_owned())
}
