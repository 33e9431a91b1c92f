//! A lockstep round: every variant runs at the same time, on one CPU.

use std::time::Duration;

use anyhow::{Context, Result};

use super::{Spawners, Variant, failures};
use crate::exec::collectors::Purpose;
use crate::exec::process::{self, Process};
use crate::exec::process_metrics;
use crate::exec::slices::{self, Ticker};
use crate::exec::spawn::{Ended, Spawner, Started, Stdout};
use crate::format::{Order, Sample, WALL_TIME};
use crate::instrument::Additions;
use crate::problem::Problem;

const COLLISION: &str = "lockstep is the likely cause, since this worked alone: its variants run at once, and may collide \
                         on a file or a port. Give each its own, as under `{{ tmp }}`, or leave `order` out";

/// Takes a sample of each variant, and starts them in their order. Each has had an ordinary round by now.
pub fn measure_together(
    variants: &mut [&mut Variant<'_>],
    cpu: usize,
    samples: &mut [Sample],
    spawners: &mut Spawners<'_>,
) -> Result<()> {
    let mut prepared = 0;
    let mut result = variants.iter_mut().try_for_each(|variant| {
        variant.hook("prepare", &variant.job.hooks.prepare, &[], spawners).with_context(|| variant.label.clone())?;
        variant.files.before_sample();
        prepared += 1;
        Ok(())
    });
    result = result.and_then(|()| run(variants, cpu, samples, spawners));
    for variant in &variants[..prepared] {
        let concluded = variant.undo("conclude", &variant.job.hooks.conclude, spawners);
        result = result.and(concluded.with_context(|| variant.label.clone()));
    }
    if let Some(problem) = result.as_mut().err().and_then(|error: &mut anyhow::Error| error.downcast_mut::<Problem>()) {
        problem.message += " in a lockstep round";
        problem.help = Some(COLLISION.to_owned());
    }
    result
}

fn run(
    variants: &mut [&mut Variant<'_>],
    cpu: usize,
    samples: &mut [Sample],
    spawners: &mut Spawners<'_>,
) -> Result<()> {
    let interrupt = spawners.hooks.interrupt();
    spawners.lockstep.resize_with(variants.len(), || Spawner::new(interrupt));
    let processes: Vec<Process> = variants.iter().map(|variant| variant.held_on(cpu)).collect::<Result<_>>()?;
    let (mut attached, mut started) = (Vec::new(), Vec::new());
    for (at, spawner) in spawners.lockstep.iter_mut().enumerate() {
        let held = spawner.start(&processes[at].launch, &variants[at].unread_stdout()?)?;
        let collectors = variants[at].collectors.due(Purpose::Timed, &mut samples[at]);
        let own = held.held_pid().into_iter().flat_map(|pid| collectors.iter().map(move |(it, _)| it.attach(pid)));
        attached.push(own.collect::<Result<Vec<_>>>()?);
        held.held_pid().inspect(|pid| slices::shorten(Some(*pid)));
        started.push(held);
    }
    // Each may have to wait until the others are done.
    let timeout = variants.iter().try_fold(Duration::ZERO, |sum, variant| sum.checked_add(variant.job.timeout?));
    let ticker = Ticker::start(cpu).context("cannot start a thread")?;
    let finished = Started::wait_all(started, timeout)?;
    drop(ticker);

    let mut all_ended = Vec::new();
    for (at, (attached, sample)) in attached.into_iter().zip(&mut *samples).enumerate() {
        let (judged, policy) = (processes[at].judge(&finished[at]), variants[at].job.on_failure);
        let ended = failures::excuse(judged, &finished[at].end, policy, sample);
        let ended = ended.with_context(|| variants[at].label.clone())?;
        if let Some(own) = ended.map(process_metrics::execution) {
            attached.into_iter().rev().try_for_each(|collector| collector.finish(&own, sample))?;
        }
        all_ended.push(ended);
    }
    for ((variant, ended), sample) in variants.iter_mut().zip(all_ended).zip(samples) {
        match ended {
            Some(ended) => variant.add_lockstep_metrics(ended, sample),
            None => variant.list_lost_metrics(sample),
        }
    }
    Ok(())
}

impl Variant<'_> {
    pub(super) fn watches_prepare(&self, purpose: Purpose<'_>) -> bool {
        let is_first = matches!(purpose, Purpose::Timed) && self.prepared.is_none();
        is_first && self.executor.plan.schedule.order == Order::Lockstep && !self.job.hooks.prepare.is_empty()
    }

    /// Its workload, pinned to a CPU and held before its exec.
    fn held_on(&self, cpu: usize) -> Result<Process> {
        let (target, _) = self.workload.as_ref().context("a lockstep round came before the first ordinary one")?;
        let seeds = Additions { args: &[], env: &self.hash_seeds, wrapper: None };
        let mut process = Process::workload(&self.job, target, &[seeds], &[cpu])?;
        let launch = &mut process.launch;
        (launch.suspend, launch.wants_run_delay, launch.audit) = (true, true, self.audits.is_due());
        launch.watch_leftovers = self.audits.is_first();
        Ok(process)
    }

    /// Nothing is parsed, since a number that the workload prints may go by the clock. It still writes to a pipe.
    fn unread_stdout(&self) -> Result<Stdout> {
        Ok(process::stdout(&self.job.stdout)?)
    }

    fn add_lockstep_metrics(&mut self, ended: &Ended, sample: &mut Sample) {
        self.audits.note(ended);
        self.audits.add_metrics(ended, !self.names_cpu_time, sample);
        sample.metrics.shift_remove(WALL_TIME);
        self.had_leftovers |= ended.leftovers > 0;
        sample.blocked = Some(process_metrics::blocked(ended));
        self.executor.monitor.add_execution(self.executor.monitor.mark(), None, process_metrics::unwaited(ended));
    }
}
