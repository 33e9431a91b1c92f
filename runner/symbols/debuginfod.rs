//! Downloads debug files from the servers of `DEBUGINFOD_URLS`, through elfutils' client and into its cache.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::format::Map;
use crate::host::{Surroundings, user};

const CLIENT: &str = "debuginfod-find";
const SERVERS: &str = "DEBUGINFOD_URLS";
/// After a request that takes this long to fail, no more are made: each file of each profile would wait again.
const PATIENCE: Duration = Duration::from_secs(5);

struct Requests {
    /// By build id.
    answers: BTreeMap<String, Option<PathBuf>>,
    /// Why a request has failed, other than that no server has the file.
    failure: Option<String>,
    has_given_up: bool,
}

fn requests() -> MutexGuard<'static, Requests> {
    static ALL: Mutex<Requests> = Mutex::new(Requests { answers: BTreeMap::new(), failure: None, has_given_up: false });
    ALL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The debug file of a build. The servers are asked for each only once.
pub fn download(build_id: &str) -> Option<PathBuf> {
    let is_due = !{
        let requests = requests();
        requests.has_given_up || requests.answers.contains_key(build_id)
    };
    if is_due && std::env::var(SERVERS).is_ok_and(|servers| !servers.trim().is_empty()) {
        let start = Instant::now();
        let answer = ask(build_id);
        log::debug!("{CLIENT} for {build_id}: {answer:?}");
        let mut requests = requests();
        requests.has_given_up |= answer.is_err() && start.elapsed() >= PATIENCE;
        let path = answer.map_err(|why| requests.failure = Some(why)).ok().flatten();
        requests.answers.insert(build_id.to_owned(), path);
    }
    downloaded(build_id)
}

/// The debug file of a build, if it has been asked for already.
pub fn downloaded(build_id: &str) -> Option<PathBuf> {
    requests().answers.get(build_id)?.clone()
}

/// Why debug files may be missing that the servers have.
pub fn failure() -> Option<String> {
    requests().failure.clone()
}

/// Under sudo the client runs as the user, whose cache it fills.
fn ask(build_id: &str) -> Result<Option<PathBuf>, String> {
    let around = Surroundings::new(Path::new("."), &Map::new(), user::invoking());
    let output = around.command(Path::new(CLIENT)).args(["debuginfo", build_id]).env("LC_ALL", "C").output();
    let output = output.map_err(|error| match error.kind() {
        ErrorKind::NotFound => format!("{SERVERS} is set, but its client `{CLIENT}` is not installed"),
        _ => format!("`{CLIENT}` cannot be run: {error}"),
    })?;
    let [path, complaint] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    match complaint.lines().last().unwrap_or_default() {
        _ if output.status.success() => Ok(Some(path.trim_end().into())),
        why if why.ends_with("No such file or directory") => Ok(None),
        why => Err(format!("`{CLIENT}` failed: {why}")),
    }
}
