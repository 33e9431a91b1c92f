//! Carries out a plan, and writes each sample to the journal as it finishes.

mod case;
mod interrupt;
mod parse;
mod precision;
mod process;
mod repeats;
mod rounds;
mod services;
pub mod spawn;
mod survey;
mod variant;
mod watchers;

use anyhow::Result;

pub use interrupt::{Interrupt, Interrupted};
pub use rounds::Gates;
pub use survey::{Effect, Survey};

use crate::counters::{self, Counters};
use crate::diagnostics::Diagnostics;
use crate::format::{Map, Warning, WarningKind};
use crate::host::Surroundings;
use crate::host::cpus::StepAside;
use crate::host::user::{self, User};
use crate::plan::{Job, Plan, Probe, Service, Work};
use crate::probes::Prober;
use crate::problem::Problem;
use crate::record::{Entry, Journal};
use crate::scenario::Origin;
use crate::workloads;

/// A plan and the parts of the host that it needs. Making one runs nothing of the scenario.
pub struct Executor<'p> {
    plan: &'p Plan<'p>,
    counters: Counters,
    /// By service. Each has an entry.
    service_counters: Map<Counters>,
    diagnostics: Diagnostics<'p>,
    /// `None` when the plan has no probes. With an error, only probes that may be missing.
    prober: Option<Result<Prober, Problem>>,
    /// The top-level probes of a kind that this host lacks, by name.
    lacking: Map<Problem>,
    cpus: StepAside,
}

/// Where a run is, for whoever shows it.
pub struct Progress<'a> {
    /// From 0.
    pub case_index: usize,
    pub case: &'a str,
    pub stage: Stage,
}

#[derive(Clone, Copy)]
pub enum Stage {
    Setup,
    Warmup,
    /// The share of the case that is done, and the time that is left, are estimates.
    Round {
        number: u32,
        estimate: Option<(f64, std::time::Duration)>,
    },
    Cleanup,
}

/// What one run changes as it goes.
pub struct Run<'a> {
    pub journal: &'a mut Journal,
    pub interrupt: &'a Interrupt,
    pub gates: Gates,
    pub random: fastrand::Rng,
    pub show: &'a mut dyn FnMut(Progress<'_>),
}

impl<'p> Executor<'p> {
    /// Fails if the host lacks something that the plan cannot do without, or a probe's place is already known to be wrong.
    pub fn new(plan: &'p Plan<'p>) -> Result<Self, Problem> {
        let cpus = step_aside(&plan.schedule.cpus, &plan.schedule.cpus_origin)?;
        let of_service = |(name, groups): (&String, &Vec<_>)| Ok((name.clone(), Counters::of_service(name, groups)?));
        let diagnostics = Diagnostics::new(&plan.diagnostics)?;
        let mut executor = Self {
            plan,
            counters: Counters::new(&plan.counters)?,
            service_counters: plan.service_counters.iter().map(of_service).collect::<Result<_, Problem>>()?,
            diagnostics,
            prober: None,
            lacking: Map::new(),
            cpus,
        };
        for planned in &plan.checks {
            let Some(metric) = planned.check.metric.as_ref().filter(|name| plan.metrics.is_measured(name)) else {
                continue;
            };
            let vetted = executor.all_counters().try_for_each(|counters| counters.vet_check(metric));
            vetted.map_err(|problem| problem.at(planned.origin.location()))?;
        }
        let mut files_may_change = false;
        for (index, job) in plan.previews().enumerate() {
            let job = job?;
            let user = account(&job.user)?;
            check_builtin(&job)?;
            files_may_change |= job.services.iter().any(|service| !service.setup.is_empty());
            for service in &job.services {
                step_aside(&service.cpus, &service.cpus_origin)?;
                let surroundings = service_surroundings(service)?;
                if index > 0 && !files_may_change {
                    process::subject_of(&service.command, surroundings)?;
                }
            }
            files_may_change |= !job.hooks.setup.is_empty() || !job.hooks.prepare.is_empty();
            // The first job will tell at once. A later one's missing program should not cost the wait for it.
            if index > 0 && !files_may_change {
                process::subject(&job, user.clone())?;
            }
            for probe in job.probes.iter().chain(&job.observers) {
                let subject = || match job.services.iter().find(|it| Some(&it.name) == probe.target.as_ref()) {
                    Some(service) => process::subject_of(&service.command, service_surroundings(service)?),
                    None => process::subject(&job, user.clone()),
                };
                match executor.prober.get_or_insert_with(Prober::new) {
                    Err(why) if probe.required => return Err(cannot_attach(probe, why)),
                    Err(_) => {}
                    Ok(prober) => match prober.lack(probe)? {
                        Some(why) if probe.required => return Err(cannot_attach(probe, &why)),
                        Some(why) => drop(executor.lacking.insert(probe.name.clone(), why)),
                        None if files_may_change => {}
                        None => prober.check(probe, &subject()?)?,
                    },
                }
            }
        }
        Ok(executor)
    }

    /// The workload's counters, and those of each service.
    pub fn all_counters(&self) -> impl Iterator<Item = &Counters> {
        [&self.counters].into_iter().chain(self.service_counters.values())
    }

    /// Why the top-level probes will be missing.
    fn probes_missing(&self) -> Option<&Problem> {
        self.prober.as_ref()?.as_ref().err()
    }

    /// Why a top-level probe will be missing.
    fn probe_missing(&self, probe: &Probe) -> Option<&Problem> {
        self.probes_missing().or_else(|| self.lacking.get(&probe.name))
    }

    pub fn run(&self, run: Run<'_>) -> Result<()> {
        let orphans = spawn::Orphans::adopt()?;
        self.run_cases(run).inspect_err(|_| orphans.kill())
    }

    fn run_cases(&self, mut run: Run<'_>) -> Result<()> {
        for warning in self.warnings() {
            run.journal.add(Entry::Warning(warning))?;
        }
        let mut shared = case::Shared::new(self.plan, &run);
        for (index, case) in self.plan.cases.iter().enumerate() {
            case::run(self, index, case, &mut shared, &mut run)?;
        }
        Ok(run.interrupt.check()?)
    }

    /// How many CPUs a workload can run on.
    fn workload_cpus(&self) -> usize {
        if self.plan.schedule.cpus.is_empty() { self.cpus.original.len() } else { self.plan.schedule.cpus.len() }
    }

    /// The metrics and diagnostics that no sample will have, with the reason.
    pub fn missing(&self, job: &Job) -> Map<String> {
        let lost = job.observers.iter().filter_map(|probe| Some((probe, self.probe_missing(probe)?)));
        let probes = lost.flat_map(|(probe, why)| probe.metrics().map(|(name, _)| (name, why.message.clone())));
        self.all_counters().flat_map(Counters::missing).chain(probes).chain(self.diagnostics.missing()).collect()
    }

    fn warnings(&self) -> Vec<Warning> {
        let of_counters = self.all_counters().flat_map(Counters::warnings).collect();
        let mut warnings = [self.plan.warnings.clone(), of_counters, self.diagnostics.warnings()].concat();
        warnings.extend(self.probes_missing().map(|why| Warning {
            advice: why.help.clone(),
            ..Warning::new(WarningKind::MissingProbe, format!("the probes are missing: {}", why.message))
        }));
        warnings.extend(self.lacking.iter().map(|(name, why)| Warning {
            advice: why.help.clone(),
            ..Warning::new(WarningKind::MissingProbe, format!("the probe `{name}` is missing: {}", why.message))
        }));
        warnings.extend(self.cpus.is_sharing.then(|| {
            Warning::new(WarningKind::NoSpareCpu, "`cpus` leaves no CPU for the runner, which shares the workload's")
                .advice("leave one CPU out of `cpus`")
        }));
        warnings
    }
}

/// Whether root could do something in this plan that this user cannot.
pub fn needs_root(plan: &Plan<'_>) -> bool {
    let jobs: Vec<Job> = plan.previews().flatten().collect();
    let has_probes = jobs.iter().any(|job| !job.probes.is_empty() || !job.observers.is_empty());
    let users = |job: &Job| Vec::from_iter(job.services.iter().map(|it| &it.user).chain([&job.user]).map(account));
    !user::is_root()
        && (jobs.iter().any(|job| users(job).iter().any(Result::is_err) || check_builtin(job).is_err())
            || plan.service_counters.values().chain([&plan.counters]).any(|groups| counters::need_root(groups))
            || has_probes && Prober::new().is_err())
}

fn step_aside(cpus: &[usize], origin: &Origin) -> Result<StepAside, Problem> {
    StepAside::from(cpus).map_err(|cpu| {
        let problem = origin.problem(format!("this host has no CPU {cpu} to run on"));
        problem.help("`taskset -cp $$` lists the CPUs that you can use")
    })
}

fn service_surroundings(service: &Service) -> Result<Surroundings, Problem> {
    Ok(Surroundings::new(&service.cwd, &service.env, account(&service.user)?))
}

fn check_builtin(job: &Job) -> Result<(), Problem> {
    if let Work::Builtin(builtin) = &job.work { workloads::check(builtin) } else { Ok(()) }
}

/// The account that commands change to, if it is not the runner's own.
fn account(user: &Option<(String, Origin)>) -> Result<Option<User>, Problem> {
    let Some((name, origin)) = user else { return Ok(user::invoking()) };
    let found = user::find(name).ok_or_else(|| {
        origin.problem(format!("this host has no user `{name}`")).help("name an account from `getent passwd`")
    })?;
    if found.uid == rustix::process::geteuid().as_raw() {
        return Ok(None);
    }
    if !user::is_root() {
        let problem = Problem::run(format!("running a command as `{name}` needs root")).at(origin.location());
        return Err(problem.help(format!("run `{}`", user::sudo_command())));
    }
    Ok(Some(found))
}

fn cannot_attach(probe: &Probe, why: &Problem) -> Problem {
    let message = format!("cannot attach the probe `{}`: {}", probe.name, why.message);
    Problem { message, ..why.clone() }.at(probe.origin.location())
}
