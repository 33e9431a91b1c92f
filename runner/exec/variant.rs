//! One variant of one case, from its `setup` to its `cleanup`.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::process::Pid;

use super::parse::{self, Parsed};
use super::process::{self, Process};
use super::services::{Port, Services};
use super::spawn::{RSS_HIDDEN, Spawner, Stdout};
use super::watchers::{Pass, Watchers};
use super::{Executor, Interrupt, account, repeats};
use crate::collector::Collector;
use crate::diagnostics::{Collection, Desk};
use crate::format::{self, Map, SEC_PER_OP, Sample, Warning, WarningKind};
use crate::host::{Scratch, Surroundings};
use crate::plan::{Case, CaseVariant, Command, Job, PROCESS_METRICS, Parse, Site, Work};
use crate::probes::Subject;
use crate::problem::Problem;
use crate::scenario::{Observe, Restart};
use crate::symbols::Elf;

/// The bytes on standard error from which writing them can show in a time.
const TALKATIVE: usize = 256 << 10;

pub struct Variant<'e> {
    executor: &'e Executor<'e>,
    pub job: Job,
    /// The variant as the record keeps it.
    pub described: format::Variant,
    /// Such as "case `a`, variant `b`".
    pub label: String,
    pub diagnostics: Vec<Collection<'e>>,
    pub services: Services,
    /// By service. Each is bound when its service first starts.
    service_watchers: Map<Watchers<'e>>,
    hook_surroundings: Surroundings,
    /// Its own `setup` has begun, which comes after that of its services.
    owes_cleanup: bool,
    /// Bound after the first `prepare`, when all that the hooks build exists.
    bound: Option<Bound<'e>>,
    /// The metrics that its first execution printed, which every later one owes.
    printed: Vec<String>,
    had_leftovers: bool,
    was_talkative: bool,
    _scratch: Scratch,
}

struct Bound<'e> {
    subject: Subject,
    process: Process,
    watchers: Watchers<'e>,
}

/// The two helpers: what a hook leaves running must survive the end of each execution.
pub struct Spawners<'a, 'i> {
    pub workloads: &'a mut Spawner<'i>,
    pub hooks: Spawner<'i>,
}

impl<'e> Variant<'e> {
    pub fn new(
        executor: &'e Executor<'e>,
        case: &Case<'_>,
        variant: &CaseVariant<'_>,
        result_folder: &'e Path,
        interrupt: &'e Interrupt,
    ) -> Result<Self> {
        let scratch = Scratch::new()?;
        let ports: Vec<Port> = executor.service_counters.keys().map(|_| Port::find()).collect::<Result<_, _>>()?;
        let numbers = Vec::from_iter(ports.iter().map(|port| port.number));
        let job = executor.plan.bind(case, variant, Site { tmp: scratch.path(), ports: &numbers })?;
        let position = case.variants.iter().take_while(|other| other.name != variant.name).count();
        let (user, services) = (account(&job.user)?, Services::new(&job.services, position, ports, result_folder)?);
        let users = user.iter().chain(services.iter().flat_map(|service| &service.surroundings.user));
        scratch.open_to(users).context("cannot give the scratch folder to the workload's user")?;
        let desk = Desk { folder: result_folder, cancel: interrupt.as_fd(), user: user.as_ref().map(|user| user.uid) };
        Ok(Self {
            executor,
            described: executor.plan.describe_variant(case, variant, &job),
            label: repeats::label(&case.name, &variant.name),
            diagnostics: executor.diagnostics.collections([&case.name, &variant.name], &job, desk),
            hook_surroundings: Surroundings::new(&job.cwd, &job.env, user),
            job,
            services,
            service_watchers: Map::new(),
            owes_cleanup: false,
            bound: None,
            printed: Vec::new(),
            had_leftovers: false,
            was_talkative: false,
            _scratch: scratch,
        })
    }

    pub fn set_up(&mut self, spawners: &mut Spawners<'_, '_>) -> Result<()> {
        self.services.set_up(&self.executor.cpus.original, &mut spawners.hooks).with_context(|| self.label.clone())?;
        if self.job.hooks.setup.is_empty() && !self.services.has(Restart::Never) {
            self.owes_cleanup = true;
            return Ok(());
        }
        self.with_services(spawners, |this, spawners| {
            this.owes_cleanup = true;
            this.hook("setup", &this.job.hooks.setup, &this.services.ends(), spawners)
        })
    }

    /// The workload's `cleanup` finds the services running, unless one has failed.
    pub fn clean_up(&mut self, spawners: &mut Spawners<'_, '_>) -> Result<()> {
        let mut result = Ok(());
        if self.owes_cleanup && !self.job.hooks.cleanup.is_empty() {
            if !self.services.has_failed() {
                result = self.services.start(spawners.hooks.interrupt(), &mut |_, _| Ok(()));
            }
            result = result.and(self.undo("cleanup", &self.job.hooks.cleanup, spawners));
        }
        let cleaned = self.services.clean_up(&self.executor.cpus.original, &mut spawners.hooks);
        result.and(cleaned).with_context(|| self.label.clone())
    }

    pub fn warm_up(&mut self, spawners: &mut Spawners<'_, '_>) -> Result<()> {
        self.with_services(spawners, |this, spawners| this.execute(Pass::Warmup, &mut Sample::default(), spawners))
            .map(drop)
    }

    /// Measures one sample, after `warmup` executions if a service is fresh. What its output holds besides comes with it.
    pub fn measure(&mut self, sample: &mut Sample, warmup: u32, spawners: &mut Spawners<'_, '_>) -> Result<Parsed> {
        sample.missing.extend(self.diagnostics.iter().filter_map(Collection::given_up));
        let parsed = self.with_services(spawners, |this, spawners| {
            for _ in 0..if this.services.has(Restart::Round) { warmup } else { 0 } {
                this.execute(Pass::Warmup, &mut Sample::default(), spawners)?;
            }
            let parsed = this.execute(Pass::Timed, sample, spawners)?;
            if this.watchers().any(|watchers| !watchers.of(Pass::Observed).is_empty()) {
                this.execute(Pass::Observed, sample, spawners).context("in the execution with the probes")?;
            }
            if this.executor.plan.schedule.observe == Observe::Apart {
                let mut due = Vec::from_iter((0..this.diagnostics.len()).filter(|at| this.diagnostics[*at].is_due()));
                // A snapshot collects a server's garbage, which would spare the next execution that work.
                due.sort_by_key(|at| this.diagnostics[*at].is_snapshot());
                for position in due {
                    let name = this.diagnostics[position].name();
                    let which = || format!("in the execution for the diagnostic `{name}`");
                    this.execute(Pass::Diagnosed(position), sample, spawners).with_context(which)?;
                }
            }
            Ok(parsed)
        })?;
        sample.missing.extend(self.executor.missing(&self.job));
        Ok(parsed)
    }

    pub fn warnings(&self) -> Vec<Warning> {
        let leftovers = self.had_leftovers.then(|| {
            Warning::new(
                WarningKind::LeftoverProcesses,
                format!("{} left processes running; they were killed, and are not in its times", self.label),
            )
            .advice("make the workload wait for what it starts, or start that in `setup`")
        });
        let talk = self.was_talkative.then(|| {
            Warning::new(
                WarningKind::MuchStderr,
                format!("{} prints much on standard error, a pipe, and that is part of its time", self.label),
            )
            .advice("make it quiet, or with `shell: true` add `2>/dev/null`")
        });
        let of_watchers = self.watchers().flat_map(|watchers| watchers.warnings(&self.label));
        of_watchers.chain(leftovers).chain(talk).chain(self.services.warnings(&self.label)).collect()
    }

    fn watchers(&self) -> impl Iterator<Item = &Watchers<'e>> {
        self.bound.iter().map(|bound| &bound.watchers).chain(self.service_watchers.values())
    }

    /// Does some work while every service runs. It fails if one does not live until the work has ended.
    fn with_services<T>(
        &mut self,
        spawners: &mut Spawners<'_, '_>,
        work: impl FnOnce(&mut Self, &mut Spawners<'_, '_>) -> Result<T>,
    ) -> Result<T> {
        let interrupt = spawners.hooks.interrupt();
        let started = self.services.start(interrupt, &mut |service, pid| {
            let name = service.planned.name.as_str();
            if !self.service_watchers.contains_key(name) {
                let subject = service.subject()?;
                let watchers = Watchers::new(self.executor, &self.job, Some(name), &subject)?;
                watchers.describe(&mut self.described);
                self.described.services[name].binary = Some(binary(&subject.program));
                self.service_watchers.insert(name.to_owned(), watchers);
            }
            let watchers = [Pass::Timed, Pass::Observed].map(|pass| self.service_watchers[name].of(pass)).concat();
            let diagnostics = self.diagnostics.iter().filter(|it| it.target() == Some(name)).map(Collection::collector);
            watchers.into_iter().chain(diagnostics).try_for_each(|collector| collector.follow(pid))
        });
        let result = started.and_then(|()| work(self, spawners));
        let result = self.services.vouch(result);
        let stopped = self.services.end_round(interrupt);
        result.and_then(|value| stopped.map(|()| value)).with_context(|| self.label.clone())
    }

    fn hook(
        &self,
        key: &str,
        commands: &[Command],
        services: &[BorrowedFd<'_>],
        spawners: &mut Spawners<'_, '_>,
    ) -> Result<()> {
        // A build in `setup` may use every CPU.
        let cpus = &self.executor.cpus.original;
        process::run_hook(key, commands, &self.hook_surroundings, cpus, services, &mut spawners.hooks)
    }

    /// Runs a hook that only a second signal cuts short.
    fn undo(&self, key: &str, commands: &[Command], spawners: &mut Spawners<'_, '_>) -> Result<()> {
        spawners.hooks.interrupt().patiently(|| self.hook(key, commands, &[], spawners))
    }

    fn execute(&mut self, pass: Pass, sample: &mut Sample, spawners: &mut Spawners<'_, '_>) -> Result<Parsed> {
        self.hook("prepare", &self.job.hooks.prepare, &self.services.ends(), spawners)?;
        let result = self.bound.take().map_or_else(|| self.bind(), Ok).and_then(|mut bound| {
            let result = self.launch(&mut bound, pass, sample, spawners.workloads);
            self.bound = Some(bound);
            result
        });
        // It may undo what `prepare` did, so it runs after a failure too.
        let concluded = self.undo("conclude", &self.job.hooks.conclude, spawners);
        result.and_then(|parsed| concluded.map(|()| parsed))
    }

    fn bind(&mut self) -> Result<Bound<'e>> {
        let subject = process::subject(&self.job, self.hook_surroundings.user.clone())?;
        let watchers = Watchers::new(self.executor, &self.job, None, &subject)?;
        watchers.describe(&mut self.described);
        self.described.binary = Some(binary(&subject.program));
        let process = Process::workload(&self.job, &subject, &[], &self.executor.plan.schedule.cpus)?;
        Ok(Bound { subject, process, watchers })
    }

    /// In the order in which they attach. They finish in the reverse.
    fn diagnostics_of(&self, pass: Pass) -> Vec<&Collection<'e>> {
        let diagnostics = match pass {
            Pass::Timed if self.executor.plan.schedule.observe == Observe::Together => &self.diagnostics[..],
            Pass::Diagnosed(position) => &self.diagnostics[position..=position],
            _ => &[],
        };
        let mut due = Vec::from_iter(diagnostics.iter().filter(|it| it.is_due()));
        due.sort_by_key(|it| !it.is_snapshot());
        due
    }

    /// The collectors of an execution, each with the service that it is aimed at if it is not at the workload.
    fn collectors<'a>(&'a self, own: &'a Watchers<'_>, pass: Pass) -> Vec<(&'a dyn Collector, Option<Pid>)> {
        let pid = |name: &str| self.services.get(name)?.pid();
        let mut collectors = Vec::from_iter(own.of(pass).into_iter().map(|collector| (collector, None)));
        collectors.extend(self.diagnostics_of(pass).into_iter().map(|it| (it.collector(), it.target().and_then(pid))));
        for (name, watchers) in &self.service_watchers {
            collectors.extend(watchers.of(pass).into_iter().map(|collector| (collector, pid(name))));
        }
        collectors
    }

    fn launch(
        &mut self,
        bound: &mut Bound<'_>,
        pass: Pass,
        sample: &mut Sample,
        spawner: &mut Spawner<'_>,
    ) -> Result<Parsed> {
        let is_timed = matches!(pass, Pass::Warmup | Pass::Timed);
        let collectors = self.collectors(&bound.watchers, pass);
        let format = match self.job.work {
            _ if !is_timed => None,
            Work::Builtin(_) => Some(&Parse::Json),
            Work::Command(_) => self.job.parse.as_ref(),
        };

        let sources = Vec::from_iter(self.diagnostics_of(pass).into_iter().filter_map(Collection::source));
        let process = match sources.is_empty() {
            true => &mut bound.process,
            false => &mut Process::workload(&self.job, &bound.subject, &sources, &self.executor.plan.schedule.cpus)?,
        };
        process.launch.suspend = !collectors.is_empty();
        let mut attached = Vec::new();
        let stdout = if format.is_some() { Stdout::Keep } else { Stdout::Discard };
        let started = spawner.start(&process.launch, stdout)?;
        if let Some(workload) = started.held_pid() {
            for (collector, service) in &collectors {
                attached.push(collector.attach(service.unwrap_or(workload))?);
            }
        }
        let finished = started.wait(self.job.timeout, &self.services.ends())?;
        let ended = process.judge(&finished)?;

        if is_timed {
            let [wall, user, system] =
                [ended.wall_time, ended.user_time, ended.system_time].map(|time| time.as_secs_f64());
            let values = [wall, user, system].into_iter().chain(ended.max_rss.map(|bytes| bytes as f64));
            sample.missing.extend(ended.max_rss.is_none().then(|| ("max-rss".to_owned(), RSS_HIDDEN.to_owned())));
            sample.metrics.extend(PROCESS_METRICS.iter().zip(values).map(|((name, _), value)| ((*name).into(), value)));
            if let (Work::Command(_), Some(ops)) = (&self.job.work, self.job.ops) {
                sample.metrics.insert(SEC_PER_OP.to_owned(), wall / ops as f64);
            }
        }
        attached.into_iter().rev().try_for_each(|at_work| at_work.finish(sample))?;
        self.had_leftovers |= ended.leftovers > 0;
        self.was_talkative |= finished.stderr.total > TALKATIVE;
        let Some(format) = format else { return Ok(Parsed::default()) };
        let mut parsed = parse::parse(format, &finished.stdout, &self.job, self.executor.workload_cpus())?;
        self.adopt(std::mem::take(&mut parsed.metrics), sample)?;
        sample.missing.append(&mut parsed.missing);
        Ok(parsed)
    }

    fn adopt(&mut self, printed: Map<f64>, sample: &mut Sample) -> Result<(), Problem> {
        if self.printed.is_empty() {
            self.printed.extend(printed.keys().cloned());
        }
        let absent = self.printed.iter().filter(|name| !printed.contains_key(*name));
        sample.missing.extend(absent.map(|name| (name.clone(), "the workload printed no number for it".to_owned())));
        let metrics = &self.executor.plan.metrics;
        let of_probes = self.job.probe_metrics();
        for (name, value) in printed {
            if of_probes.contains_key(&name) || metrics.is_measured(&name) || sample.metrics.contains_key(&name) {
                return Err(Problem::run(format!("`parse` found a metric `{name}`, which the runner measures itself"))
                    .help("give the parsed metric another name"));
            }
            let is_builtin = matches!(self.job.work, Work::Builtin(_));
            let value = if is_builtin { value } else { metrics.normalize(&name, value) };
            sample.metrics.insert(name, value);
        }
        Ok(())
    }
}

fn binary(program: &Path) -> format::Binary {
    Elf::open(program, "").map_or_else(
        |_| format::Binary { path: program.to_string_lossy().into_owned(), build_id: None },
        |elf| elf.describe(),
    )
}
