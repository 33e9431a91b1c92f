//! Takes profiles and traces from a server's `/debug/pprof/`, for just as long as an execution lasts.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use super::parts::{Collected, Finish};
use super::sum::{self, Part};
use crate::host::worker::Worker;
use crate::http::{Error, Request, Url, WaitLimit};
use crate::profile::pprof::{Merger, Profile, SIZE_LIMIT};
use crate::record::PendingFile;

/// Longer than any execution. Go also stops when the connection closes.
const LONG: Duration = Duration::from_secs(24 * 60 * 60);
/// The shortest CPU profile that Go can be asked for.
const SLICE: Duration = Duration::from_secs(1);
/// A profile of this length that comes back sooner was stopped early.
const TRIAL: Duration = Duration::from_secs(2);
/// How long a request has to itself before a second one tests whether it is at work. So a trace, or a first slice,
/// begins at least this long before the load.
const HEAD_START: Duration = Duration::from_millis(50);
const TRACE_LIMIT: u64 = 4 << 30;

/// What is known of one variant's server from earlier executions.
#[derive(Default)]
pub struct Server {
    /// Whether a half-close ends a CPU profile. `None` until one has been taken.
    stops_early: Cell<Option<bool>>,
    last_heap: RefCell<Option<Profile>>,
}

#[derive(Clone, Copy)]
pub struct Client<'a> {
    pub url: &'a Url,
    /// How long the server may take beyond the time that it was asked to record.
    pub timeout: Duration,
    pub cancel: BorrowedFd<'a>,
}

impl Server {
    pub fn start_cpu<'a>(&self, client: Client<'a>) -> Result<Finish<'a>, Error> {
        if self.stops_early.get().map_or_else(|| client.try_stopping(), Ok)? {
            // The trial has shown that it answers only at the end. A head start would put idle time into the profile.
            match client.begin("profile", LONG, [Duration::ZERO, TRIAL]) {
                Ok((request, false)) => {
                    self.stops_early.set(Some(true));
                    return Ok(Box::new(move || {
                        request.half_close();
                        Ok(cpu_profile(client.profile(&request, Duration::ZERO)?, None))
                    }));
                }
                // Older Go refuses a profile that is longer than the server's write timeout.
                Ok(_) | Err(Error::Failed(_)) => {}
                Err(error) => return Err(error),
            }
        }
        log::debug!("taking the profile of {} in slices, since a long one cannot be stopped early", client.url);
        let first = (Instant::now(), client.begin("profile", SLICE, [HEAD_START, SLICE / 2])?.0);
        self.stops_early.set(self.stops_early.get().or(Some(false)));
        let (url, timeout, end) = (client.url.clone(), client.timeout, Arc::new(OnceLock::new()));
        let shared = Arc::clone(&end);
        let worker =
            Worker::start("fetch", move |cancel| Client { url: &url, timeout, cancel }.slices(first, &shared))?;
        Ok(Box::new(move || {
            end.get_or_init(Instant::now);
            // The thread keeps its own deadlines, and its result says if it was cancelled.
            let _ = WaitLimit { deadline: None, cancel: client.cancel }.wait(worker.socket.as_fd(), PollFlags::IN);
            worker.finish()
        }))
    }

    /// Notes that the server is a new process. Otherwise only a total that has shrunk shows that.
    pub fn note_restart(&self) {
        self.last_heap.take();
    }

    /// Collects what an execution adds to the heap, between two snapshots.
    pub fn start_heap<'a>(&'a self, client: Client<'a>) -> Result<Finish<'a>, Error> {
        let before = client.heap()?;
        Ok(Box::new(move || {
            let after = client.heap()?;
            let shrank =
                || Error::failed("its totals shrank in an execution: the server restarted, or is several processes");
            let profile = sum::growth(before.clone(), after.clone()).map_err(unusable)?.ok_or_else(shrank)?;
            let is_same = self
                .last_heap
                .replace(Some(after))
                .is_some_and(|last| matches!(sum::growth(last, before), Ok(Some(_))));
            let part = Part { profile: without_own_requests(profile), processes: Some((!is_same).into()) };
            Ok(Collected::Profile(part.into(), None))
        }))
    }
}

impl<'a> Client<'a> {
    /// Copies a trace into the result folder as it comes. It is cut off if the server goes on after the execution.
    pub fn start_trace(self, result_folder: &Path) -> Result<Finish<'a>, Error> {
        let pending = PendingFile::new(result_folder)?;
        let request = Arc::new(self.begin("trace", LONG, [HEAD_START, TRIAL])?.0);
        let (shared, mut file) = (Arc::clone(&request), pending.file().try_clone()?);
        let read =
            move |cancel: BorrowedFd<'_>| body(&shared, WaitLimit { deadline: None, cancel }, &mut file, TRACE_LIMIT);
        let worker = Worker::start("fetch", read)?;
        Ok(Box::new(move || {
            request.half_close();
            let waited = self.wait_limit(Duration::ZERO).wait(worker.socket.as_fd(), PollFlags::IN);
            let (read, file, mut start) = (worker.finish(), pending.file(), [0; 16]);
            let length = file.read_at(&mut start, 0)?;
            let is_cut_off = match (waited, read) {
                (_, Ok(())) => false,
                (Err(Error::TimedOut), Err(Error::Cancelled)) if file.metadata()?.len() > start.len() as u64 => true,
                (Err(why), Err(Error::Cancelled)) | (_, Err(why)) => return Err(why),
            };
            // A server's handler for all unknown paths answers 200 too.
            if !start.starts_with(b"go 1.") || !start[..length].windows(6).any(|word| word == b" trace") {
                return Err(unusable("it is not a Go execution trace".to_owned()));
            }
            Ok(Collected::Files { files: vec![pending], is_cut_off })
        }))
    }

    /// A snapshot holds only what a garbage collection has seen, so one is asked for.
    fn heap(self) -> Result<Profile, Error> {
        self.profile(&self.send("heap", "gc=1")?, Duration::ZERO)
    }

    /// Whether a half-close brings a whole profile before its time. A proxy may pass it on as an abort, or not at all.
    fn try_stopping(self) -> Result<bool, Error> {
        let (sent, request) = (Instant::now(), self.record("profile", TRIAL)?);
        request.half_close();
        match self.profile(&request, TRIAL) {
            Ok(_) => Ok(sent.elapsed() < TRIAL),
            Err(Error::Failed(_) | Error::Dropped) => WaitLimit::new(HEAD_START, self.cancel).sleep().map(|()| false),
            Err(error) => Err(error),
        }
    }

    /// Has the server record for `length`, and returns once it does, with whether it has begun to answer.
    ///
    /// Go sends nothing for now, but records only one of a kind at a time. So of two requests it refuses one, and
    /// that proves that it is at work on the other. A server that refuses neither is taken to be. `waits` are how long
    /// an answer is awaited after each request.
    fn begin(self, endpoint: &str, length: Duration, waits: [Duration; 2]) -> Result<(Request, bool), Error> {
        let mut requests = Vec::new();
        for wait in waits {
            requests.push(self.record(endpoint, length)?);
            match Request::first_answered(&Vec::from_iter(&requests), WaitLimit::new(wait, self.cancel)) {
                Err(Error::TimedOut) => {}
                Err(error) => return Err(error),
                Ok((answered, 200)) => return Ok((requests.swap_remove(answered), true)),
                Ok((answered, 409 | 429 | 500 | 503)) if requests.len() == 2 => {
                    return Ok((requests.swap_remove(1 - answered), false));
                }
                Ok((answered, _)) => {
                    let read =
                        body(&requests[answered], self.wait_limit(Duration::ZERO), &mut std::io::sink(), SIZE_LIMIT);
                    return Err(read.err().unwrap_or(Error::Dropped));
                }
            }
        }
        Ok((requests.swap_remove(0), false))
    }

    /// Takes one slice after another, up to the one in which the execution ends.
    fn slices(self, (mut sent, mut request): (Instant, Request), end: &OnceLock<Instant>) -> Result<Collected, Error> {
        let (mut merger, mut gaps, began) = (Merger::default(), Duration::ZERO, Instant::now());
        loop {
            merger.add(self.profile(&request, SLICE)?).map_err(unusable)?;
            // A server that answers at once must not be asked without pause.
            if end.get().is_none() && sent.elapsed() < SLICE / 4 {
                WaitLimit { deadline: Some(sent + SLICE), cancel: self.cancel }.sleep()?;
            }
            let (stopped, end) = ((sent + SLICE).max(began), end.get().copied());
            gaps += end.unwrap_or_else(Instant::now).saturating_duration_since(stopped);
            if let Some(end) = end {
                let missed = gaps.div_duration_f64(end.saturating_duration_since(began));
                // `max` passes over the 0 / 0 of an execution that ended before this thread began.
                return Ok(cpu_profile(merger.finish(), Some(1.0 - missed.max(0.0))));
            }
            (sent, request) = (Instant::now(), self.record("profile", SLICE)?);
        }
    }

    fn profile(self, request: &Request, length: Duration) -> Result<Profile, Error> {
        let (mut bytes, mut merger) = (Vec::new(), Merger::default());
        body(request, self.wait_limit(length), &mut bytes, SIZE_LIMIT)?;
        Profile::read(bytes.as_slice()).and_then(|profile| merger.add(profile)).map_err(unusable)?;
        Ok(merger.finish())
    }

    fn record(self, endpoint: &str, length: Duration) -> Result<Request, Error> {
        self.send(endpoint, &format!("seconds={}", length.as_secs()))
    }

    fn send(self, endpoint: &str, query: &str) -> Result<Request, Error> {
        Request::send(&self.url.with_path(path(&self.url.path, endpoint, query)), self.wait_limit(Duration::ZERO))
    }

    fn wait_limit(&self, length: Duration) -> WaitLimit<'_> {
        WaitLimit::new(length.saturating_add(self.timeout), self.cancel.as_fd())
    }
}

fn cpu_profile(profile: Profile, coverage: Option<f64>) -> Collected {
    Collected::Profile(Part { profile, processes: None }.into(), coverage)
}

/// Leaves out what Go's handlers allocated for the runner. A snapshot takes over a megabyte, more than many a load.
fn without_own_requests(mut heap: Profile) -> Profile {
    let handlers =
        heap.functions.iter().filter(|it| heap.text(it.name).is_ok_and(|it| it.starts_with("net/http/pprof.")));
    let handlers: HashSet<u64> = handlers.map(|function| function.id).collect();
    let inside = heap.locations.iter().filter(|it| it.lines.iter().any(|line| handlers.contains(&line.function_id)));
    let inside: HashSet<u64> = inside.map(|location| location.id).collect();
    heap.samples.retain(|sample| !sample.location_ids.iter().any(|id| inside.contains(id)));
    heap
}

/// `given` may be a prefix of `/debug/pprof/`, or name the folder `pprof` itself. Its query is passed on.
fn path(given: &str, endpoint: &str, query: &str) -> String {
    let (path, own) = given.split_once('?').map_or((given, String::new()), |(path, own)| (path, format!("&{own}")));
    let path = format!("{}/", path.trim_end_matches('/'));
    match path.rsplit_once("/pprof/") {
        Some((parent, _)) => format!("{parent}/pprof/{endpoint}?{query}{own}"),
        None => format!("{path}debug/pprof/{endpoint}?{query}{own}"),
    }
}

/// Copies the body of a success. Any other answer is an error that quotes it.
fn body(request: &Request, wait_limit: WaitLimit<'_>, to: &mut dyn Write, limit: u64) -> Result<(), Error> {
    let response = request.response(wait_limit)?;
    let status = response.status;
    if status == 200 {
        return response.copy_to(to, limit);
    }
    let mut text = [0; 160];
    let _ = response.copy_to(&mut text.as_mut_slice(), limit);
    let text = String::from_utf8_lossy(&text);
    Err(Error::failed(match text.split(char::is_control).next().unwrap_or_default().trim() {
        _ if (300..400).contains(&status) => format!("the server answered {status}, and no redirect is followed"),
        "" => format!("the server answered {status}"),
        line => format!("the server answered {status}: {line}"),
    }))
}

fn unusable(why: String) -> Error {
    Error::failed(format!("what the server sent cannot be used, since {why}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn endpoints_are_found_from_any_way_to_write_the_address() {
        for (given, path) in [
            ("/", "/debug/pprof/heap?gc=1"),
            ("/admin", "/admin/debug/pprof/heap?gc=1"),
            ("/debug/pprof", "/debug/pprof/heap?gc=1"),
            ("/ops/pprof/profile?token=1", "/ops/pprof/heap?gc=1&token=1"),
        ] {
            assert_eq!(super::path(given, "heap", "gc=1"), path);
        }
    }
}
