//! A scratch folder to run the binary in, and assertions on what it did.

#[path = "../runner/skip.rs"]
mod skipping;

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub use skipping::{say_skipped, skip};

pub const RUNNER: &str = env!("CARGO_BIN_EXE_runner");

/// A file of this repository.
pub fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Where all tests keep compiled plugins. A virtual machine has a folder of its own for that.
fn shared_cache() -> PathBuf {
    std::env::var_os("RUNNER_TEST_CACHE").map_or(Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"), PathBuf::from)
}

/// Where `./dev test` puts a release of a program, if it can.
pub fn installed(program: &str, version: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name(program).join(version).join("bin").join(program)
}

/// A release of Go. If it is missing, this says that the test is skipped.
pub fn installed_go(version: &str) -> Option<PathBuf> {
    let go = installed("go", version);
    (go.exists() || skip(&format!("it needs Go {version}, which `./dev test` installs if it can"))).then_some(go)
}

/// The id of the user `nobody`, and of its group.
pub const NOBODY: u32 = 65534;

/// Whether a test that needs root can run. If not it says so, and in CI that is a failure.
pub fn has_root() -> bool {
    rustix::process::geteuid().is_root() || skip("it needs root")
}

/// How many times longer a fixture works under emulation, where one processor stands still while the other runs.
pub fn slowdown() -> f64 {
    std::env::var("RUNNER_TEST_SLOWDOWN").map_or(1.0, |times| times.parse().unwrap())
}

/// Waits for something that must come to pass. The limit only keeps a broken test from hanging.
#[track_caller]
pub fn eventually(what: &str, mut has_happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !has_happened() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The values of a metric in a record's samples of one variant, in the order in which they ran.
#[track_caller]
pub fn values(record: &Value, variant: &str, metric: &str) -> Vec<f64> {
    let samples = record["samples"].as_array().unwrap().iter().filter(|sample| sample["variant"] == variant);
    samples.filter_map(|sample| sample["metrics"][metric].as_f64()).collect()
}

/// One field of each item of a list.
#[track_caller]
pub fn column(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}

/// A process that the test started, which ends with it.
pub struct Background(pub Child);

impl Background {
    pub fn start(command: &mut Command) -> Self {
        Self(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Where in a folder `copy_from_system` puts its copies.
const COPIES: &str = "copies";

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    #[track_caller]
    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// The binary in this folder, with a cache of compiled plugins that all tests share.
    pub fn command(&self, args: &[&str]) -> Command {
        self.program(RUNNER, args)
    }

    /// A script in the same surroundings, to which the binary is `$0`.
    pub fn shell(&self, script: &str) -> Command {
        self.program("sh", &["-c", script, RUNNER])
    }

    fn program(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.0.path()).stdin(Stdio::null());
        command.env("XDG_CACHE_HOME", shared_cache());
        let copies = self.path(COPIES);
        if copies.exists() {
            command.env("PATH", format!("{}:{}", copies.display(), std::env::var("PATH").unwrap()));
            command.env("LD_LIBRARY_PATH", copies);
        }
        for name in ["SUDO_UID", "SUDO_GID", "SUDO_USER", "NO_COLOR", "CLICOLOR_FORCE", "DEBUGINFOD_URLS"] {
            command.env_remove(name);
        }
        command
    }

    pub fn runner(&self, args: &[&str]) -> Outcome {
        Outcome::of(&mut self.command(args))
    }

    /// Writes `s.yaml` from what follows `version: 1`, and gives the command that runs it into `out`.
    pub fn run_command(&self, scenario: &str, flags: &[&str]) -> Command {
        self.write("s.yaml", format!("version: 1\n{scenario}\n"));
        let _ = fs::remove_dir_all(self.path("out"));
        self.command(&[&["run", "s.yaml", "--out", "out"], flags].concat())
    }

    pub fn run(&self, scenario: &str, flags: &[&str]) -> Outcome {
        Outcome::of(&mut self.run_command(scenario, flags))
    }

    /// The record of the last `run`.
    #[track_caller]
    pub fn record(&self) -> Value {
        self.json("out/record.json")
    }

    /// Compiles a C or C++ file of `tests/fixtures` to `output`.
    pub fn compile(&self, fixture: &str, output: &str, flags: &[&str]) -> &Self {
        let mut compiler = Command::new(if fixture.ends_with(".cc") { "c++" } else { "cc" });
        compiler.current_dir(self.0.path()).arg(repo("tests/fixtures").join(fixture));
        Outcome::of(compiler.args(["-O1", "-Wall", "-Werror", "-pthread", "-o", output]).args(flags)).exits(0);
        self
    }

    /// Has this folder's commands use copies of some libraries and programs, so that no other process meets a probe.
    pub fn copy_from_system(&self, names: &[&str]) -> &Self {
        let script = format!(
            "mkdir -p {COPIES}; for it; do cp \"$(command -v $it || cc -print-file-name=$it)\" {COPIES}/ || exit; done"
        );
        Outcome::of(Command::new("sh").args(["-c", &script, "sh"]).args(names).current_dir(self.0.path())).exits(0);
        self
    }

    /// Gives the folder to `nobody`, for a test that runs as root.
    pub fn give_away(&self) -> &Self {
        std::os::unix::fs::chown(self.0.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        self
    }

    /// Runs one of this folder's commands with no privileges: as `nobody`, if the tests run as root.
    pub fn unprivileged(&self, command: &Command) -> Outcome {
        // A copy, since that user may have no way into the checkout.
        Outcome::of(Command::new("cp").arg(RUNNER).arg(self.path("runner"))).exits(0);
        let mut copy = Command::new(self.path("runner"));
        copy.args(command.get_args()).current_dir(self.0.path()).env("XDG_CACHE_HOME", self.path("cache"));
        copy.env_remove("DEBUGINFOD_URLS");
        // This only saves time, so it may fail, as when another test renames a file there.
        Outcome::of(Command::new("cp").arg("-RnT").arg(shared_cache()).arg(self.path("cache")));
        if rustix::process::geteuid().is_root() {
            Outcome::of(Command::new("chown").args(["-R", &NOBODY.to_string()]).arg(self.path("cache")));
            self.give_away();
            copy.uid(NOBODY).gid(NOBODY);
        }
        Outcome::of(&mut copy)
    }

    /// Whether the process whose id is in this file is still there.
    #[track_caller]
    pub fn is_alive(&self, pid_file: &str) -> bool {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.read(pid_file).trim().parse::<u32>().unwrap()));
        stat.is_ok_and(|stat| !stat.contains(") Z "))
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n--- stdout\n{}\n--- stderr\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that standard output holds `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in standard output:\n{}", self.stdout);
        self
    }

    /// Asserts that standard error holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in standard error:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}:\n{}", self.stdout))
    }
}
