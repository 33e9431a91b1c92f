//! A service whose process already runs. The runner waits for it and notices its exit, and does nothing else to it.

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;

use super::ready;
use crate::exec::{Interrupt, pause};
use crate::format::{Warning, WarningKind};
use crate::host::tasks;
use crate::instrument::RunningProcess;
use crate::plan::{self, Running};
use crate::problem::{Fault, Problem};

/// How long a daemon that `setup` has started may take to write its pidfile, unless `ready` has a `timeout`.
const PIDFILE_TIMEOUT: Duration = Duration::from_secs(5);
const PIDFILE_RETRY: Duration = Duration::from_millis(10);

pub struct Observed {
    pub process: RunningProcess,
    /// Its exit has ended the only execution, and is no failure.
    is_excused: bool,
}

impl Observed {
    /// Returns when it is ready.
    pub fn find(service: &plan::Service, running: &Running, interrupt: &Interrupt) -> Result<Self> {
        let timeout = service.ready.as_ref().map_or(PIDFILE_TIMEOUT, |ready| ready.timeout);
        let started = pause::now();
        let process = loop {
            match RunningProcess::find(running) {
                Ok(process) => break process,
                Err(_) if !service.setup.is_empty() && pause::elapsed(started) < timeout => {}
                Err(why) => return Err(Problem { fault: Fault::Run, ..why }.into()),
            }
            interrupt.sleep(PIDFILE_RETRY)?;
        };
        let wait = |ready| ready::wait(&service.name, ready, None, process.as_fd(), interrupt);
        service.ready.iter().try_for_each(wait)?;
        Ok(Self { process, is_excused: false })
    }

    /// Fails if the process has exited, or does within `grace`.
    pub fn check(&self, name: &str, grace: Duration) -> Result<(), Problem> {
        if self.is_excused || !self.has_exited(grace) {
            return Ok(());
        }
        let problem = Problem::run(format!("the service `{name}`, process {}, has exited", self.process.pid));
        Err(problem.help("the runner sent it no signal; its own log may say why"))
    }

    pub fn excuse_exit(&mut self) {
        self.is_excused = self.has_exited(Duration::ZERO);
    }

    pub fn warning(&self, name: &str) -> Option<Warning> {
        let message = format!("`{name}`, process {}, has exited, so it was observed only until then", self.process.pid);
        self.is_excused.then(|| Warning::new(WarningKind::ProcessExited, message))
    }

    fn has_exited(&self, grace: Duration) -> bool {
        self.process.has_exited(tasks::exit_timeout(self.process.pid, grace))
    }
}
