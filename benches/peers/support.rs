//! A scratch folder to run things in, and the way that results are printed.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::Value;
use tempfile::TempDir;

pub const RUNNER: &str = env!("CARGO_BIN_EXE_runner");

pub struct Bench {
    folder: TempDir,
    pub missed: usize,
}

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

pub fn repo(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// The built-in plugins that can report on any record.
pub fn built_ins() -> Vec<String> {
    let builds = std::fs::read_dir(repo("plugins/dist")).expect("the built-in plugins").flatten();
    let names = builds.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".wasm")?.to_owned()));
    let mut names: Vec<String> = names.collect();
    // The flame graph needs a profile, and `harnesses` is a parser.
    names.retain(|name| name != "flamegraph" && name != "harnesses");
    names.sort();
    names
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

impl Bench {
    pub fn new() -> Self {
        Self { folder: TempDir::new().expect("a scratch folder"), missed: 0 }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs a command that must succeed, in the scratch folder, and gives its standard output.
    pub fn run(&self, words: &[&str]) -> String {
        let mut command = Command::new(words[0]);
        // Cargo points the loader at its own folders, which would slow the start of every program.
        command.args(&words[1..]).current_dir(&self.folder).stdin(Stdio::null()).env_remove("LD_LIBRARY_PATH");
        let output = command.output().unwrap_or_else(|error| panic!("cannot run {}: {error}", words[0]));
        assert!(output.status.success(), "{words:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    pub fn json(&self, words: &[&str]) -> Value {
        serde_json::from_str(&self.run(words)).expect("JSON on standard output")
    }

    /// Runs a command that must succeed, and gives its peak memory in MiB.
    pub fn peak(&self, words: &[&str]) -> f64 {
        self.run(&[&["time", "--format=%M", "--output=peak"], words].concat());
        let kibibytes = std::fs::read_to_string(self.path("peak")).expect("GNU time's file");
        kibibytes.trim().parse::<f64>().expect("KiB") / 1024.0
    }

    /// The median seconds of each command, over turns in which each runs once. One turn before them warms up.
    pub fn race<const N: usize>(&self, turns: usize, commands: [&[&str]; N]) -> [f64; N] {
        let mut times = [const { Vec::new() }; N];
        for turn in 0..=turns {
            for (words, times) in commands.iter().zip(&mut times) {
                let start = Instant::now();
                self.run(words);
                times.extend((turn > 0).then(|| start.elapsed().as_secs_f64()));
            }
        }
        times.map(median)
    }

    /// Prints a figure beside its target. `detail` gives the measurements behind it.
    pub fn report(&mut self, what: &str, figure: f64, target: Target, detail: &str) {
        let (is_met, sign, limit) = match target {
            Target::AtMost(limit) => (figure <= limit, '≤', limit),
            Target::AtLeast(limit) => (figure >= limit, '≥', limit),
        };
        self.missed += usize::from(!is_met);
        let figure = if figure.fract() == 0.0 { format!("{figure}") } else { format!("{figure:.2}") };
        let target = format!("{sign} {limit}");
        println!("  {:<6} {what:<52} {figure:>7} {target:<7} {detail}", if is_met { "met" } else { "MISSED" });
    }

    /// Prints a figure that has no target.
    pub fn note(&self, what: &str, figure: f64, detail: &str) {
        println!("  {:<6} {what:<52} {figure:>7.2} {:<7} {detail}", "", "");
    }

    pub fn skip(&self, why: &str) {
        println!("  skipped: {why}");
    }
}
