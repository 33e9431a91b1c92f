//! Finds all that this host lacks for a plan, where a run stops at the first.
//!
//! It starts no program that the scenario chooses. So it does not look for a probe's function: finding a library
//! runs the loader that the workload's binary names.

use std::collections::HashSet;
use std::path::Path;

use indexmap::IndexMap;

use super::{account, cannot_attach, check_builtin, process, step_aside};
use crate::counters::Counters;
use crate::diagnostics::Diagnostics;
use crate::format::{Map, Warning};
use crate::host::Surroundings;
use crate::plan::{Command, CounterGroup, Diagnostic, Job, NO_SCRATCH, Plan, Probe, Work};
use crate::probes::Prober;
use crate::problem::Problem;
use crate::scenario::{Observe, Restart};

#[derive(Default)]
pub struct Survey {
    /// By its message, each lack's effect and remedy.
    pub lacks: IndexMap<String, (Effect, Option<String>)>,
    /// The top-level probes and the diagnostics that will get no execution.
    lost_probes: HashSet<String>,
    lost_diagnostics: HashSet<String>,
    /// A hook that has run by this point of the plan may have made any file.
    files_may_change: bool,
    prober: Option<Result<Prober, Problem>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// The run would fail.
    Fatal,
    /// The run would fail, unless a hook provides it.
    UnlessMade,
    /// The run would go on with less.
    Missing,
}

impl Survey {
    pub fn of(plan: &Plan<'_>) -> Result<Self, Problem> {
        let mut survey = Self::default();
        survey.need(step_aside(&plan.schedule.cpus, &plan.schedule.cpus_origin));
        survey.counters(&plan.counters, Counters::new);
        for (service, groups) in &plan.service_counters {
            survey.counters(groups, |groups| Counters::of_service(service, groups));
        }
        for diagnostic in &plan.diagnostics {
            survey.diagnostic(diagnostic);
        }
        for job in plan.previews() {
            survey.job(&job?);
        }
        survey.lacks.sort_by_key(|_, (effect, _)| *effect);
        Ok(survey)
    }

    /// How often a job's workload would run in so many rounds.
    pub fn executions(&self, plan: &Plan<'_>, job: &Job, rounds: u32, warmup: u32) -> u64 {
        let (rounds, warmup) = (u64::from(rounds), u64::from(warmup));
        let is_fresh = job.services.iter().any(|service| service.restart == Restart::Round);
        let timed = rounds + warmup * if is_fresh { rounds } else { 1 };
        if plan.schedule.observe == Observe::Together {
            return timed;
        }
        let is_probed = job.observers.iter().any(|probe| !self.lost_probes.contains(&probe.name));
        let diagnostics = plan.diagnostics.iter().filter(|it| !self.lost_diagnostics.contains(&it.name));
        timed
            + rounds * u64::from(is_probed)
            + diagnostics.map(|it| if it.kind.merges() { rounds } else { 1 }).sum::<u64>()
    }

    fn note(&mut self, effect: Effect, message: String, help: Option<String>) {
        let known = self.lacks.entry(message).or_insert((effect, help));
        known.0 = known.0.min(effect);
    }

    fn need<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|why| self.note(Effect::Fatal, why.message, why.help)).ok()
    }

    fn go_without(&mut self, warnings: Vec<Warning>) {
        warnings.into_iter().for_each(|warning| self.note(Effect::Missing, warning.message, warning.advice));
    }

    fn counters(&mut self, groups: &[CounterGroup], open: impl Fn(&[CounterGroup]) -> Result<Counters, Problem>) {
        let is_possible = |group: &&CounterGroup| !group.required || self.need(open(&[(*group).clone()])).is_some();
        let possible: Vec<CounterGroup> = groups.iter().filter(is_possible).cloned().collect();
        if let Some(counters) = self.need(open(&possible)) {
            self.go_without(counters.warnings());
        }
    }

    fn diagnostic(&mut self, diagnostic: &Diagnostic) {
        // Trying it out runs perf, and with flags perf can be made to run anything.
        let harmless = [Diagnostic { flags: Vec::new(), ..diagnostic.clone() }];
        if let Some(tried) = self.need(Diagnostics::new(&harmless)) {
            self.lost_diagnostics.extend(tried.missing().map(|(name, _)| name));
            self.go_without(tried.warnings());
        }
    }

    fn job(&mut self, job: &Job) {
        for service in &job.services {
            self.need(step_aside(&service.cpus, &service.cpus_origin));
            self.need(account(&service.user));
            self.commands(&service.setup, &service.cwd, &service.env, true);
            self.commands([&service.command].into_iter().chain(&service.cleanup), &service.cwd, &service.env, false);
        }
        self.need(account(&job.user));
        self.need(check_builtin(job));
        self.commands(job.hooks.setup.iter().chain(&job.hooks.prepare), &job.cwd, &job.env, true);
        let own = if let Work::Command(command) = &job.work { Some(command) } else { None };
        self.commands(own.into_iter().chain(&job.hooks.conclude).chain(&job.hooks.cleanup), &job.cwd, &job.env, false);
        job.stdin.iter().for_each(|file| self.file("file for standard input", file));
        job.probes.iter().chain(&job.observers).for_each(|probe| self.probe(probe, job));
    }

    fn commands<'c>(
        &mut self,
        all: impl IntoIterator<Item = &'c Command>,
        cwd: &Path,
        env: &Map<String>,
        builds: bool,
    ) {
        self.file("folder", cwd);
        let surroundings = Surroundings::new(cwd, env, None);
        for command in all {
            match process::subject_of(command, surroundings.clone()) {
                Ok(subject) => self.file("program", &subject.program),
                Err(why) => self.note(self.of_a_lost_file(), why.message, why.help),
            }
            self.files_may_change |= builds;
        }
    }

    fn file(&mut self, what: &str, path: &Path) {
        let is_to_be_made = path.starts_with(NO_SCRATCH) && (self.files_may_change || path == Path::new(NO_SCRATCH));
        if !path.exists() && !is_to_be_made {
            let path: std::path::PathBuf = path.components().collect();
            self.note(self.of_a_lost_file(), format!("there is no {what} {}", path.display()), None);
        }
    }

    fn of_a_lost_file(&self) -> Effect {
        if self.files_may_change { Effect::UnlessMade } else { Effect::Fatal }
    }

    fn probe(&mut self, probe: &Probe, job: &Job) {
        let target = job.services.iter().find(|service| Some(&service.name) == probe.target.as_ref());
        // A bare name is for PATH or the loader to find.
        let (binary, _) = probe.parts();
        if binary.contains('/') && probe.object.is_none() {
            self.file("binary to probe", &target.map_or(&job.cwd, |service| &service.cwd).join(binary));
        }
        probe.object.iter().for_each(|object| self.file("BPF object", &object.path));
        let lack = match self.prober.get_or_insert_with(Prober::new) {
            Ok(prober) => prober.lack(probe),
            Err(why) => Ok(Some(why.clone())),
        };
        let Some(why) = self.need(lack).flatten() else { return };
        let problem = cannot_attach(probe, &why);
        self.note(if probe.required { Effect::Fatal } else { Effect::Missing }, problem.message, problem.help);
        self.lost_probes.extend((!probe.required).then(|| probe.name.clone()));
    }
}
