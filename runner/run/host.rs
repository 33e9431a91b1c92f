//! Vets this host for a plan, and makes the plan's instruments.

use std::path::Path;

use crate::format::{Map, Warning, WarningKind};
use crate::host::Surroundings;
use crate::host::cpus::StepAside;
use crate::instrument::{Effect, Instruments, RunningProcess, Vetting, account, find_program};
use crate::plan::{Command, Job, Pace, PidSource, Plan, Running, ServiceProcess, Work};
use crate::problem::{Fault, Problem};
use crate::scenario::{Origin, Restart};
use crate::{counters, diagnostics, explain, probes, valgrind, workloads};

/// Every kind of instrument. Within one rank, collectors finish in this order.
const INSTRUMENTS: &[for<'p> fn(&'p Plan<'p>, &mut Vetting) -> Instruments<'p>] = &[
    counters::instruments,
    probes::instruments,
    diagnostics::instruments,
    valgrind::instruments,
    explain::instruments,
];

pub struct Host<'p> {
    pub instruments: Instruments<'p>,
    pub vetting: Vetting,
    /// `None` if the host lacks one of the plan's CPUs.
    pub cpus: Option<StepAside>,
}

impl<'p> Host<'p> {
    /// For a plan that `is_trusted`, it stops at the first job that is refused. For any other it finds all lacks, and
    /// starts no program that the scenario chooses.
    pub fn vet(plan: &'p Plan<'p>, is_trusted: bool) -> Result<Self, Problem> {
        crate::host::root::note_mounts();
        let mut vetting = Vetting { is_trusted, ..Vetting::default() };
        let cpus = vetting.need(step_aside(&plan.schedule.cpus, &plan.schedule.cpus_origin));
        let mut instruments = Vec::from_iter(INSTRUMENTS.iter().flat_map(|make| make(plan, &mut vetting)));
        for (index, job) in plan.previews().enumerate() {
            if is_trusted && vetting.refusal.is_some() {
                break;
            }
            let job = job?;
            let is_first =
                job.services.is_empty() && plan.cases.first().is_some_and(|case| index < case.variants.len());
            JobVetting { vetting: &mut vetting, is_first }.job(&job);
            instruments.iter_mut().for_each(|instrument| instrument.vet(&job, &mut vetting));
        }
        vetting.warnings.extend(cpus.as_ref().filter(|cpus| cpus.is_sharing).map(|_| {
            Warning::new(WarningKind::NoSpareCpu, "`cpus` leaves no CPU for the runner, which shares the workload's")
                .advice("leave one CPU out of `cpus`")
        }));
        Ok(Self { instruments, vetting, cpus })
    }

    /// How often a job's workload would run in so many rounds.
    pub fn executions(&self, job: &Job, rounds: u32, pace: Pace) -> u64 {
        let [rounds, warmup, settle] = [rounds, pace.warmup, pace.settle.unwrap_or(0)].map(u64::from);
        let is_fresh = job.services.iter().any(|service| service.restart == Restart::Round);
        let untimed: u64 = self.instruments.iter().map(|instrument| instrument.executions(job, rounds)).sum();
        rounds * (1 + settle) + warmup * if is_fresh { rounds } else { 1 } + untimed
    }
}

/// Looks for a job's users, CPUs, programs and files.
struct JobVetting<'v> {
    vetting: &'v mut Vetting,
    /// No other case and no service runs before it, and so none can make its program.
    is_first: bool,
}

impl JobVetting<'_> {
    fn job(&mut self, job: &Job) {
        self.privilege(account(&job.user));
        for service in &job.services {
            self.vetting.need(step_aside(&service.cpus, &service.cpus_origin));
            self.privilege(account(&service.user));
            self.hooks(&service.setup, &service.cwd, &service.env, true);
        }
        for service in &job.services {
            match &service.process {
                ServiceProcess::Started(command) => self.program(command, &service.cwd, &service.env, true),
                ServiceProcess::Running(running) => self.running(running),
            }
            self.hooks(&service.cleanup, &service.cwd, &service.env, false);
        }
        self.hooks(job.hooks.setup.iter().chain(&job.hooks.prepare), &job.cwd, &job.env, true);
        match &job.work {
            Work::Command(command) => self.program(command, &job.cwd, &job.env, true),
            Work::Builtin(builtin) => self.privilege(workloads::check(builtin)),
        }
        self.hooks(job.hooks.conclude.iter().chain(&job.hooks.cleanup), &job.cwd, &job.env, false);
        job.stdin.iter().for_each(|file| self.vetting.file("file for standard input", file));
    }

    fn running(&mut self, running: &Running) {
        let Err(why) = RunningProcess::find(running) else { return };
        let is_awaited = self.vetting.files_may_change && matches!(running.source, PidSource::File(_));
        self.vetting.lacks_privileges |= why.fault == Fault::Run;
        self.vetting.note(if is_awaited { Effect::UnlessMade } else { Effect::Refused }, why);
    }

    fn privilege<T>(&mut self, result: Result<T, Problem>) {
        self.vetting.lacks_privileges |= self.vetting.need(result).is_none();
    }

    fn hooks<'c>(&mut self, all: impl IntoIterator<Item = &'c Command>, cwd: &Path, env: &Map<String>, builds: bool) {
        self.vetting.file("folder", cwd);
        for command in all {
            self.program(command, cwd, env, false);
            self.vetting.files_may_change |= builds;
        }
    }

    fn program(&mut self, command: &Command, cwd: &Path, env: &Map<String>, is_measured: bool) {
        match (find_program(command, &Surroundings::new(cwd, env, None)), self.vetting.of_a_missing_file()) {
            // A mistyped command should cost neither the wait for it nor a result folder.
            (Ok(program), Effect::Fails) if is_measured && self.is_first && self.vetting.lacks(&program) => {
                let problem = Problem::run(format!("cannot run `{}`: No such file or directory", command.program()));
                let help = format!("it was looked for in {}; a scenario's `setup` can build it", cwd.display());
                self.vetting.note(Effect::Refused, problem.at(command.origin.location()).help(help));
            }
            (Ok(program), _) => self.vetting.file("program", &program),
            (Err(why), Effect::Fails) if is_measured => self.vetting.note(Effect::Refused, why),
            (Err(why), effect) => self.vetting.note(effect, why),
        }
    }
}

fn step_aside(cpus: &[usize], origin: &Origin) -> Result<StepAside, Problem> {
    StepAside::from(cpus).map_err(|cpu| {
        let problem = origin.problem(format!("this host has no CPU {cpu} to run on"));
        problem.help("`taskset -cp $$` lists the CPUs that you can use")
    })
}
