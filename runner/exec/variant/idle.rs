//! An execution of the built-in `idle`: no process is started, and the services are observed for a while.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Variant;
use crate::exec::Stage;
use crate::exec::collectors::Purpose;
use crate::format::{Sample, WALL_TIME};
use crate::instrument::Execution;

impl Variant<'_> {
    /// With no `duration`, it lasts until a signal or the exit of a service.
    pub(super) fn idle(&mut self, duration: Option<Duration>, purpose: Purpose<'_>, sample: &mut Sample) -> Result<()> {
        self.executor.interrupt.check()?;
        let (mark, mut attached) = (self.executor.monitor.mark(), Vec::new());
        for (collector, service) in self.collectors.due(purpose, sample) {
            let pid = service.and_then(|name| self.services.get(name)?.pid());
            attached.push(collector.attach(pid.context("a service has ended")?)?);
        }
        attached.iter_mut().try_for_each(|collector| collector.start())?;
        if self.is_one_execution {
            self.show(Stage::Observing(duration));
        }
        let started = Instant::now();
        let waited = self.wait(duration.map(|duration| started + duration));
        let execution = Execution { wall_time: started.elapsed().as_secs_f64(), cpu_time: 0.0 };
        waited?;
        attached.iter_mut().for_each(|collector| collector.stop());
        if matches!(purpose, Purpose::Warmup | Purpose::Timed) {
            sample.metrics.insert(WALL_TIME.to_owned(), execution.wall_time);
        }
        let timed = matches!(purpose, Purpose::Timed).then_some(execution.wall_time);
        self.executor.monitor.add_execution(mark, timed, 0.0);
        attached.into_iter().rev().try_for_each(|collector| collector.finish(&execution, sample))?;
        if self.is_one_execution {
            self.services.excuse_exits();
        }
        Ok(())
    }

    /// An early end is an error, unless this is the only execution. A signal then ends the run a little later.
    fn wait(&self, deadline: Option<Instant>) -> Result<()> {
        let interrupt = self.executor.interrupt;
        let files = [interrupt.as_fd()].into_iter().chain(self.services.ends());
        let mut events = Vec::from_iter(files.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN)));
        let left = || deadline.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
        let ready = rustix::io::retry_on_intr(|| poll(&mut events, left().as_ref())).context("cannot wait")?;
        if self.is_one_execution {
            return Ok(interrupt.deferring(|| interrupt.check())?);
        }
        interrupt.check()?;
        if ready > 0 {
            bail!("a service has ended");
        }
        Ok(())
    }
}
