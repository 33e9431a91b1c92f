//! One service of one case and variant, and the processes that it has one after another.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::net::SocketType;
use rustix::process::Pid;

use super::log::{Copier, Log};
use super::observed::Observed;
use super::{port, ready};
use crate::exec::process::{Process, last_lines};
use crate::exec::spawn::{Background, End, Stopped};
use crate::exec::{Interrupt, Interrupted};
use crate::format::{Warning, WarningKind};
use crate::host::Surroundings;
use crate::instrument::{Target, account};
use crate::plan::{self, ReadyTest, ServiceProcess};
use crate::problem::Problem;

pub struct Service {
    pub planned: plan::Service,
    pub surroundings: Surroundings,
    pub log: Arc<Log>,
    /// No other service of the case has it.
    number: usize,
    running: Option<Running>,
    /// In place of `running`, for a process that the runner does not start.
    pub(super) observed: Option<Observed>,
    had_to_kill: bool,
}

struct Running {
    /// Before the output, so that the processes are gone when the last of it is taken.
    background: Background,
    output: Copier,
    process: Process,
    is_ready: bool,
    /// The connections of an earlier process were still holding the port when this one started.
    found_port_in_use: bool,
}

impl Service {
    pub fn new(planned: &plan::Service, number: usize, result_folder: &Path) -> Result<Self> {
        let log = Log::new(result_folder).context("cannot create a file for a service's log")?;
        Ok(Self {
            surroundings: Surroundings::new(&planned.cwd, &planned.env, account(&planned.user)?),
            planned: planned.clone(),
            log: Arc::new(log),
            number,
            running: None,
            observed: None,
            had_to_kill: false,
        })
    }

    pub fn target(&self) -> Result<Target, Problem> {
        match &self.observed {
            Some(observed) => Ok(Target::running(&observed.process, self.surroundings.clone(), Some(self.number))),
            None => Target::service(&self.planned, Some(self.number)),
        }
    }

    pub fn pid(&self) -> Option<Pid> {
        let observed = self.observed.as_ref().map(|observed| observed.process.pid);
        self.running.as_ref().map(|running| running.background.pid).or(observed)
    }

    /// Readable once the process has ended.
    pub fn end(&self) -> Option<BorrowedFd<'_>> {
        let observed = self.observed.as_ref().map(|observed| observed.process.as_fd());
        self.running.as_ref().map(|running| running.background.as_fd()).or(observed)
    }

    /// Returns when it is ready. `follow` is given the process before its exec, or once found if it already runs.
    /// After an error none is running that the runner started.
    pub fn start(&mut self, interrupt: &Interrupt, follow: &mut dyn FnMut(&Self, Pid) -> Result<()>) -> Result<()> {
        let plan::Service { name, ready, port, .. } = &self.planned;
        interrupt.check()?;
        let command = match &self.planned.process {
            ServiceProcess::Started(command) => command,
            ServiceProcess::Running(running) => {
                let pid = self.observed.insert(Observed::find(&self.planned, running, interrupt)?).process.pid;
                return follow(self, pid);
            }
        };
        ready.iter().try_for_each(|ready| ready::check_vacant(name, ready, interrupt))?;
        let process = Process::service(&self.planned, command, &self.target()?)?;
        let pattern = ready.as_ref().and_then(|it| if let ReadyTest::Log(it) = &it.test { Some(it) } else { None });
        let (output, pipe) =
            self.log.open(self.surroundings.user.as_ref(), pattern.cloned()).context("cannot create a pipe")?;
        let found_port_in_use = port::is_in_use(*port, SocketType::STREAM);
        let background = Background::fork(&process.launch, pipe.as_fd())?.map_err(|end| process.explain(&end))?;
        drop(pipe);
        follow(self, background.pid)?;
        background.release()?;

        let waited =
            ready.iter().try_for_each(|ready| ready::wait(name, ready, Some(&output), background.as_fd(), interrupt));
        self.running = Some(Running { background, output, process, is_ready: waited.is_ok(), found_port_in_use });
        let Err(mut error) = waited else { return Ok(()) };
        if error.is::<Interrupted>() {
            return self.stop(interrupt).and(Err(error));
        }
        self.check(Duration::ZERO)?;
        self.running = None;
        if let Some(problem) = error.downcast_mut::<Problem>() {
            *problem = problem.clone().output(last_lines(&self.log.tail()));
        }
        Err(error)
    }

    /// Fails if the process has ended, or does within `grace`.
    pub fn check(&mut self, grace: Duration) -> Result<()> {
        self.observed.iter().try_for_each(|observed| observed.check(&self.planned.name, grace))?;
        let Some(running) = self.running.take() else { return Ok(()) };
        let Some(end) = running.background.ended(grace)? else {
            self.running = Some(running);
            return Ok(());
        };
        let Running { background, output, process, is_ready, found_port_in_use } = running;
        drop((background, output));
        let mut problem = self.died(&process, &end);
        if !is_ready && matches!(end, End::Ended(_)) {
            problem.message += " before it was ready";
            if found_port_in_use && problem.help.is_none() {
                problem = problem.help("closed connections still hold its port; to restart it must set SO_REUSEADDR");
            }
        }
        Err(problem.into())
    }

    /// Fails if the process has ended by itself.
    pub fn stop(&mut self, interrupt: &Interrupt) -> Result<()> {
        let Some(Running { background, output, process, .. }) = self.running.take() else { return Ok(()) };
        let stopped = background.stop(interrupt)?;
        drop(output);
        match stopped {
            Stopped::InOrder => {}
            Stopped::Killed => self.had_to_kill = true,
            Stopped::Crashed(end) => {
                let mut problem = self.died(&process, &end);
                problem.message += " while it was being stopped";
                return Err(problem.help("if only its shutdown is at fault, skip that: `stop: {signal: KILL}`").into());
            }
            Stopped::Died(end) => return Err(self.died(&process, &end).into()),
        }
        Ok(())
    }

    pub fn warning(&self, label: &str) -> Option<Warning> {
        let plan::Service { name, stop, .. } = &self.planned;
        if let Some(observed) = &self.observed {
            return observed.warning(name);
        }
        let signal = signal_hook::low_level::signal_name(stop.signal).unwrap_or("its signal");
        self.had_to_kill.then(|| {
            Warning::new(
                WarningKind::ServiceKilled,
                format!(
                    "the service `{name}` of {label} had not ended {:?} after {signal}, and was killed",
                    stop.timeout
                ),
            )
            .advice("set `stop.signal` to one that it obeys, or raise `stop.timeout`")
        })
    }

    fn died(&self, process: &Process, end: &End) -> Problem {
        let problem = process.explain(end).output(last_lines(&self.log.tail()));
        match end {
            End::Ended(ended) if ended.status == 0 && ended.leftovers > 0 => problem
                .help("it left a daemon, which was killed; make it stay in the foreground, as with `--daemonize no`"),
            End::Ended(ended) if ended.status == 0 => problem.help("a service must run until it is stopped"),
            _ => problem,
        }
    }
}
