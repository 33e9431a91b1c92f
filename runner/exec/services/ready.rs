//! Waits until a service can serve.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustix::event::{PollFlags, epoll};

use super::log::Copier;
use crate::exec::{Interrupt, pause};
use crate::http::{self, Request, WaitLimit};
use crate::plan::{Ready, ReadyTest};
use crate::problem::Problem;

/// The delay between tries is a twentieth of the wait so far, within these.
const DELAYS: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(100)];
/// A port that is free refuses at once. Only a filter or a full queue takes long.
const VACANCY_TIMEOUT: Duration = Duration::from_secs(2);

/// Fails if the test would reach a server that is there before the service `name` has started.
pub fn check_vacant(name: &str, ready: &Ready, interrupt: &Interrupt) -> Result<()> {
    let wait_limit = WaitLimit::new(VACANCY_TIMEOUT, interrupt.as_fd());
    let taken = match &ready.test {
        ReadyTest::Http(url) => Request::send(url, wait_limit).is_ok().then(|| url.to_string()),
        ReadyTest::Tcp(address) => http::connect(address, wait_limit).is_ok().then(|| address.clone()),
        ReadyTest::Log(_) => None,
    };
    if let Some(address) = taken {
        let problem = Problem::run(format!("something listens on {address} before the service `{name}` has started"));
        let help = "end it (`ss -ltnp` names it), or give the service `{{ port }}`, which is free";
        return Err(problem.at(ready.origin.location()).help(help).into());
    }
    Ok(interrupt.check()?)
}

/// Gives up at once when `ended` is readable.
pub fn wait(
    name: &str,
    ready: &Ready,
    output: Option<&Copier>,
    ended: BorrowedFd<'_>,
    interrupt: &Interrupt,
) -> Result<()> {
    let either = || {
        let set = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let add = |file| epoll::add(&set, file, epoll::EventData::new_u64(0), epoll::EventFlags::IN);
        [ended, interrupt.as_fd()].into_iter().try_for_each(add).map(|()| set)
    };
    let (cancel, started) = (either().context("cannot wait for a service")?, pause::now());
    let mut last_answer = None;
    loop {
        let wait_limit = WaitLimit::new(ready.timeout.saturating_sub(pause::elapsed(started)), cancel.as_fd());
        match attempt(&ready.test, output, wait_limit) {
            Ok(()) => return Ok(()),
            // A try that the deadline cut short says less than the one before it.
            Err(http::Error::TimedOut | http::Error::Cancelled) if last_answer.is_some() => {}
            Err(error) => last_answer = Some(error),
        }
        let delay = WaitLimit::new((pause::elapsed(started) / 20).clamp(DELAYS[0], DELAYS[1]), interrupt.as_fd());
        let has_ended = delay.wait(ended, PollFlags::IN).is_ok();
        interrupt.check()?;
        if has_ended {
            return Err(anyhow!("the service `{name}` ended"));
        }
        if let Some(why) = last_answer.as_ref().filter(|_| pause::elapsed(started) >= ready.timeout) {
            let help = match ready.test {
                ReadyTest::Log(_) => "raise `ready.timeout` if it needs longer; it must flush its output, a pipe",
                _ => "raise `ready.timeout` if it needs longer, and check that it listens there",
            };
            let problem =
                why.problem().prefixed(&format!("the service `{name}` was not ready after {:?}:", ready.timeout));
            return Err(problem.at(ready.origin.location()).help(help).into());
        }
    }
}

fn attempt(test: &ReadyTest, output: Option<&Copier>, wait_limit: WaitLimit<'_>) -> Result<(), http::Error> {
    match test {
        ReadyTest::Http(url) => {
            let request = Request::send(url, wait_limit)?;
            let response = request.response(wait_limit)?;
            if !(200..400).contains(&response.status) {
                return Err(http::Error::failed(format!("{url} answers with the status {}", response.status)));
            }
            // To hang up with the body unread would reset the connection, which some servers do not survive.
            let _ = response.copy_to(&mut std::io::sink(), 1 << 20);
            Ok(())
        }
        ReadyTest::Tcp(address) => http::connect(address, wait_limit).map(drop),
        ReadyTest::Log(_) if output.is_some_and(Copier::has_matched) => Ok(()),
        ReadyTest::Log(_) => Err(http::Error::failed("no line of its output matches")),
    }
}
