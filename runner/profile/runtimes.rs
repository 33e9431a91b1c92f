//! Asks Python, Node and the JVM to name the code that they generate, and removes the files that this leaves.
//!
//! It asks through the environment, which reaches a runtime however it is started, and means nothing to other programs.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};
use tempfile::NamedTempFile;

use super::binaries::Binaries;
use super::generated::Runtime;
pub use super::jit_names::{ANONYMOUS, PYTHON_TAG, is_library};
use super::nameless::{self, NODE_FLAGS, Nameless, PYTHON_VARIABLE};
use crate::format::{Map, Warning};
use crate::host::keeper::Kept;
use crate::instrument::{Additions, Binding};
use crate::plan::Work;
use crate::symbols::JitMap;

/// The first flag is for releases before 16, which have no perf map. `DebugNonSafepoints` keeps the record of what was
/// inlined at every instruction.
const JVM_FLAGS: &str = "-XX:+IgnoreUnrecognizedVMOptions -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints \
                         -XX:+PreserveFramePointer -XX:+DumpPerfMapAtExit";

/// What a command or an environment holds if the user wants a runtime's perf map, which is then theirs to remove.
const OWN_REQUESTS: [(Runtime, &[&str]); 3] = [
    (Runtime::Python, &["PYTHONPERFSUPPORT=", "-X perf", "-Xperf"]),
    (Runtime::Node, &["--perf-basic-prof", "--perf_basic_prof"]),
    (Runtime::Jvm, &["+DumpPerfMapAtExit"]),
];

/// What the runtimes need in the observed executions of one variant. The default asks for nothing.
#[derive(Default)]
pub struct Runtimes {
    env: Map<String>,
    /// Those whose perf maps only the runner wants.
    asked: Vec<Runtime>,
    cwd: PathBuf,
    /// The script that `NODE_OPTIONS` names.
    _preload: Option<(NamedTempFile, Kept)>,
    executions: Cell<u32>,
    has_met_runtime: Cell<bool>,
    is_withdrawn: Cell<bool>,
}

/// Dropping it removes the files that the runtimes wrote for the runner in one execution.
pub struct Cleanup<'a> {
    runtimes: &'a Runtimes,
    binaries: Arc<Mutex<Binaries>>,
    start: SystemTime,
}

impl Runtimes {
    /// For a collector whose executions are not timed. It asks nothing of a service, whose process always is.
    pub fn new(binding: &Binding<'_, '_>) -> Self {
        let (Work::Command(command), None) = (&binding.job.work, binding.service) else { return Self::default() };
        let around = &binding.target.surroundings;
        let own = |name: &str| around.env.get(OsStr::new(name)).filter(|value| !value.is_empty());
        let preload = preload().inspect_err(|error| log::debug!("cannot write the script for Node: {error}")).ok();
        let require = preload.as_ref().map(|file| format!(" --require {}", file.path().display())).unwrap_or_default();

        let mut env = Map::new();
        if own(PYTHON_VARIABLE).is_none() {
            env.insert(PYTHON_VARIABLE.to_owned(), "1".to_owned());
        }
        for (name, flags) in
            [("NODE_OPTIONS", format!("{NODE_FLAGS}{require}")), ("JAVA_TOOL_OPTIONS", JVM_FLAGS.into())]
        {
            // The user's flags come last, and so win.
            let value = own(name).map_or(Some(flags.clone()), |own| Some(format!("{flags} {}", own.to_str()?)));
            env.extend(value.map(|value| (name.to_owned(), value)));
        }

        let variables = around.env.iter().map(|(name, value)| format!("{}={}", name.display(), value.display()));
        let given = Vec::from_iter(command.words.iter().cloned().chain(variables)).join(" ");
        let asked = OWN_REQUESTS.into_iter().filter(|(_, requests)| !requests.iter().any(|it| given.contains(it)));
        Self {
            env,
            asked: asked.map(|(runtime, _)| runtime).collect(),
            cwd: around.cwd.clone(),
            _preload: preload.map(|file| (Kept::new(file.path()), file)).map(|(kept, file)| (file, kept)),
            ..Self::default()
        }
    }

    pub fn additions(&self) -> Additions<'_> {
        static NOTHING: LazyLock<Map<String>> = LazyLock::new(Map::new);
        Additions { args: &[], env: if self.is_withdrawn.get() { &NOTHING } else { &self.env }, wrapper: None }
    }

    /// Asks for nothing from now on, if that may be why the first execution has just failed. Tells whether it may.
    pub fn withdraw(&self) -> bool {
        let is_suspect = self.executions.get() == 1 && self.has_met_runtime.get();
        is_suspect && !self.is_withdrawn.replace(true)
    }

    /// After `withdraw`, gives the true reason in the `warnings` of the profile `title`.
    pub fn amend(&self, title: &str, warnings: &mut Vec<Warning>) {
        if self.is_withdrawn.get() {
            nameless::blame_failure(title, warnings);
        }
    }

    /// A sentence for each reason that an explanation lacks the functions of a runtime.
    pub(super) fn advice(&self, nameless: &Nameless) -> Vec<String> {
        const TITLE: &str = "the explanation";
        let mut warnings = Vec::from_iter(nameless.warnings(TITLE, 0));
        self.amend(TITLE, &mut warnings);
        warnings.into_iter().map(|it| format!("{}; {}", it.message, it.advice.unwrap_or_default())).collect()
    }

    /// Call it before an execution whose mappings go to `binaries`. Drop the result once the execution's frames have
    /// their names and `binaries` is unlocked.
    pub fn cleanup(&self, binaries: Arc<Mutex<Binaries>>) -> Cleanup<'_> {
        self.executions.set(self.executions.get().saturating_add(1));
        // Files get their times from the coarse clock, which is behind the other.
        let now = Duration::try_from(clock_gettime(ClockId::RealtimeCoarse)).unwrap_or_default();
        Cleanup { runtimes: self, binaries, start: SystemTime::UNIX_EPOCH + now }
    }
}

/// It is where the perf maps are, since that path needs no quoting and every user can reach it.
fn preload() -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix("runner-").suffix(".cjs").tempfile_in("/tmp")?;
    file.write_all(include_bytes!("runtimes/preload.cjs"))?;
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    Ok(file)
}

fn is_pythons(path: &Path) -> bool {
    let mut map = JitMap::default();
    map.catch_up(path).is_ok() && map.names().any(|name| name.starts_with(PYTHON_TAG))
}

impl Cleanup<'_> {
    fn remove_if_new(&self, path: &Path) {
        let made = path.symlink_metadata().and_then(|file| file.created().or_else(|_| file.modified()));
        if made.is_ok_and(|made| made >= self.start) {
            fs::remove_file(path).unwrap_or_else(|error| log::debug!("cannot remove {}: {error}", path.display()));
        }
    }

    /// The preloaded script removes V8's log, unless the process ended before that could run.
    fn remove_empty_logs(&self, pids: &[u32]) {
        for entry in self.runtimes.cwd.read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name();
            let middle = name.to_str().and_then(|name| name.strip_prefix("isolate-")?.strip_suffix("-v8.log"));
            let pid = middle.and_then(|middle| middle.rsplit('-').next()?.parse().ok());
            // With nothing to log, V8 writes only two lines on its version.
            if pid.is_some_and(|pid| pids.contains(&pid)) && entry.metadata().is_ok_and(|file| file.len() < 128) {
                self.remove_if_new(&entry.path());
            }
        }
    }
}

impl Drop for Cleanup<'_> {
    fn drop(&mut self) {
        let mut binaries = self.binaries.lock().unwrap_or_else(PoisonError::into_inner);
        let mut nodes = Vec::new();
        let perf_maps = std::mem::take(&mut binaries.generated.perf_maps);
        for (pid, runtime) in std::mem::take(&mut binaries.generated.processes) {
            let path = perf_maps.get(&pid).map_or_else(|| JitMap::path(pid), |map| map.path.clone());
            // A process that Python forks maps no file of its own, and one that embeds it can have any name.
            let runtime =
                runtime.filter(|it| *it != Runtime::Python).or_else(|| is_pythons(&path).then_some(Runtime::Python));
            if runtime.is_some_and(|runtime| self.runtimes.asked.contains(&runtime)) {
                self.remove_if_new(&path);
                nodes.extend((runtime == Some(Runtime::Node)).then_some(pid));
                self.runtimes.has_met_runtime.set(true);
            }
        }
        if !nodes.is_empty() {
            self.remove_empty_logs(&nodes);
        }
    }
}
