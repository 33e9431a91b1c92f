//! One variant of one case, from its `setup` to its `cleanup`.

mod explain;
mod failures;
mod idle;
mod lockstep;
mod scouting;
mod warnings;

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};

pub use self::lockstep::measure_together;
use super::collectors::{Collectors, Purpose};
use super::files::Files;
use super::parse::Parsed;
use super::prepared::{Listing, Written};
use super::process::{self, Process};
use super::process_metrics::{self, Audits};
use super::results::Reader;
use super::same_output::Printed;
use super::services::{Port, Services};
use super::spawn::{End, Spawner, Stdout};
use super::stdin::Input;
use super::{Executor, Interrupted, Progress, Stage, labels};
use crate::format::{self, CPU_TIME, Map, Metric, Order, SEC_PER_OP, STDIN_SIZE_SETTING, Sample};
use crate::host::{Scratch, Surroundings};
use crate::instrument::{Additions, Binding, Target, account};
use crate::plan::{Builtin, Case, CaseVariant, Command, Job, Parse, Site, Work};
use crate::problem::Problem;
use crate::scenario::Restart;

/// The bytes on standard error from which writing them can show in a time.
const MUCH_STDERR: usize = 256 << 10;

pub struct Variant<'e> {
    executor: &'e Executor<'e>,
    case: &'e str,
    job: Job,
    /// The variant as the record keeps it.
    pub described: format::Variant,
    /// Such as "case `a`, variant `b`".
    pub label: String,
    /// Those of a service are bound when it first starts.
    pub collectors: Collectors<'e>,
    /// What the instruments add to its samples.
    pub metrics: Map<Metric>,
    /// What they cannot add on this host, and why.
    missing: Map<String>,
    pub services: Services,
    /// A failure of `cleanup` that an earlier error hid.
    pub cleanup_failure: Option<anyhow::Error>,
    hook_surroundings: Surroundings,
    files: Files,
    /// Its own `setup` has begun, which comes after that of its services.
    needs_cleanup: bool,
    /// Bound after the first `prepare`, when all that the hooks build exists.
    workload: Option<(Target, Process)>,
    stdin: Option<Input>,
    /// In a lockstep run, the variables that give every variant of the round the same hash seeds.
    hash_seeds: Map<String>,
    /// In a lockstep run, what its first timed `prepare` has written in its folder.
    pub prepared: Option<Written>,
    /// The metrics that its first execution printed, which every later one owes.
    printed: Vec<String>,
    results: Reader,
    /// The scenario or the workload's output has a `cpu-time`, which takes the place of the built-in one.
    pub names_cpu_time: bool,
    /// Its case has one execution, of which a part is worth keeping.
    is_one_execution: bool,
    audits: Audits,
    /// How its last timed execution ended, as `wait` gives it.
    status: i32,
    /// How the first warm-up or settling execution ended that `on-failure` would have left out.
    failed_warmup: Option<String>,
    had_leftovers: bool,
    had_much_stderr: bool,
    _scratch: Scratch,
}

/// The helpers: what a hook leaves running must survive the end of each execution.
pub struct Spawners<'i> {
    pub workloads: Spawner<'i>,
    pub hooks: Spawner<'i>,
    /// One for each variant of a lockstep round.
    pub lockstep: Vec<Spawner<'i>>,
}

impl<'e> Variant<'e> {
    pub fn new(executor: &'e Executor<'e>, case: &'e Case<'_>, variant: &CaseVariant<'_>) -> Result<Self> {
        let Executor { plan, instruments, result_folder, .. } = executor;
        let scratch = Scratch::new()?;
        let ports: Vec<Port> =
            plan.document.scenario.services.keys().map(|_| Port::find()).collect::<Result<_, _>>()?;
        let numbers = Vec::from_iter(ports.iter().map(|port| port.number));
        let job = plan.bind(case, variant, Site { tmp: scratch.path(), ports: &numbers })?;
        let position = case.variants.iter().take_while(|other| other.name != variant.name).count();
        let (user, services) = (account(&job.user)?, Services::new(&job.services, position, ports, result_folder)?);
        let users = user.iter().chain(services.iter().flat_map(|service| &service.surroundings.user));
        scratch.open_to(users).context("cannot give the scratch folder to the workload's user")?;
        let hook_surroundings = Surroundings::new(&job.cwd, &job.env, user);
        Ok(Self {
            executor,
            case: &case.name,
            described: plan.describe_variant(case, variant, &job),
            label: labels::label(&case.name, &variant.name),
            collectors: Collectors::default(),
            metrics: instruments.iter().flat_map(|instrument| instrument.metrics(&job)).collect(),
            missing: instruments.iter().flat_map(|instrument| instrument.missing(&job)).collect(),
            files: Files::new(&job, &hook_surroundings, &services),
            hook_surroundings,
            job,
            services,
            cleanup_failure: None,
            needs_cleanup: false,
            workload: None,
            stdin: None,
            hash_seeds: Map::new(),
            prepared: None,
            printed: Vec::new(),
            results: Reader::default(),
            names_cpu_time: plan.metrics.known(CPU_TIME).is_some()
                || plan.diagnostics.iter().any(|it| it.name == CPU_TIME),
            is_one_execution: plan.is_one_execution(case)?,
            audits: Audits::default(),
            status: 0,
            failed_warmup: None,
            had_leftovers: false,
            had_much_stderr: false,
            _scratch: scratch,
        })
    }

    pub fn set_up(&mut self, spawners: &mut Spawners<'_>) -> Result<()> {
        self.services.set_up(self.executor.cpus, &mut spawners.hooks).with_context(|| self.label.clone())?;
        self.files.level_services();
        if self.job.hooks.setup.is_empty() && !self.services.has(Restart::Never) {
            self.needs_cleanup = true;
            return Ok(());
        }
        self.with_services(spawners, |this, spawners| {
            this.needs_cleanup = true;
            this.hook("setup", &this.job.hooks.setup, &this.services.ends(), spawners)
        })
    }

    /// The workload's `cleanup` finds the services running, unless one has failed. An error lacks the label.
    pub fn clean_up(&mut self, spawners: &mut Spawners<'_>) -> Result<()> {
        let mut result = Ok(());
        if self.needs_cleanup && !self.job.hooks.cleanup.is_empty() {
            if !self.services.has_failed() {
                result = self.services.start(spawners.hooks.interrupt(), &mut |_, _| Ok(()));
            }
            result = result.and(self.undo("cleanup", &self.job.hooks.cleanup, spawners));
        }
        let cleaned = self.services.clean_up(self.executor.cpus, &mut spawners.hooks);
        result.and(cleaned)
    }

    pub fn warm_up(&mut self, spawners: &mut Spawners<'_>) -> Result<()> {
        self.with_services(spawners, Self::execute_unrecorded)
    }

    /// The unrecorded executions right before a sample: its settling, and `warmup` more if a service is fresh.
    fn settle(&mut self, warmup: u32, spawners: &mut Spawners<'_>) -> Result<()> {
        let executions = self.described.settle + if self.services.has(Restart::Round) { warmup } else { 0 };
        (0..executions).try_for_each(|_| self.execute_unrecorded(spawners))
    }

    fn execute_unrecorded(&mut self, spawners: &mut Spawners<'_>) -> Result<()> {
        let mut sample = Sample::default();
        self.execute(Purpose::Warmup, &mut sample, spawners)?;
        if sample.is_lost() && self.failed_warmup.is_none() {
            self.failed_warmup = sample.failure;
        }
        Ok(())
    }

    pub fn seed_hashes(&mut self, seed: u32) {
        self.hash_seeds = self.hook_surroundings.hash_seeds(seed);
    }

    /// What it prints in an untimed execution.
    pub fn output(&mut self, spawners: &mut Spawners<'_>) -> Result<Printed> {
        Printed::capture(self.described.name.clone(), |take| {
            self.with_services(spawners, |this, spawners| {
                this.execute(Purpose::Output(take), &mut Sample::default(), spawners).map(drop)
            })
        })
    }

    /// Settles, and measures one sample. Returns the benchmarks and whatever else was parsed from its output.
    pub fn measure(&mut self, sample: &mut Sample, warmup: u32, spawners: &mut Spawners<'_>) -> Result<Parsed> {
        let parsed = self.with_services(spawners, |this, spawners| {
            this.settle(warmup, spawners)?;
            let parsed = this.execute(Purpose::Timed, sample, spawners)?;
            for title in this.collectors.own_passes(sample) {
                if sample.is_lost() {
                    break;
                }
                this.execute(Purpose::Own(&title), sample, spawners)
                    .with_context(|| format!("in the execution {title}"))?;
            }
            Ok(if sample.is_lost() { Parsed::default() } else { parsed })
        })?;
        self.list_lost_metrics(sample);
        sample.missing.extend(self.missing.clone());
        Ok(parsed)
    }

    /// Does some work while every service runs. It fails if one does not live until the work has ended.
    fn with_services<T>(
        &mut self,
        spawners: &mut Spawners<'_>,
        work: impl FnOnce(&mut Self, &mut Spawners<'_>) -> Result<T>,
    ) -> Result<T> {
        let interrupt = spawners.hooks.interrupt();
        let Self { executor, case, job, collectors, described, services, files, .. } = self;
        let started = services.start(interrupt, &mut |service, pid| {
            let name = service.planned.name.as_str();
            if described.services[name].binary.is_none() {
                let target = service.target()?;
                bind(executor, case, job, &target, Some(name), collectors, described)?;
                described.services[name].binary = Some(files.binary(Some(name), &target.program));
            }
            if service.planned.running().is_some() {
                described.services[name].pid = Some(pid.as_raw_pid().cast_unsigned());
                return Ok(());
            }
            collectors.of(Some(name)).try_for_each(|collector| collector.follow(pid))
        });
        let result = started.and_then(|()| work(self, spawners));
        let result = self.services.check_alive(result);
        let stopped = self.services.end_round(interrupt);
        result.and_then(|value| stopped.map(|()| value)).with_context(|| self.label.clone())
    }

    fn hook(
        &self,
        key: &str,
        commands: &[Command],
        services: &[BorrowedFd<'_>],
        spawners: &mut Spawners<'_>,
    ) -> Result<()> {
        process::run_hook(key, commands, &self.hook_surroundings, self.executor.cpus, services, &mut spawners.hooks)
    }

    /// Runs a hook that only a second signal cuts short.
    fn undo(&self, key: &str, commands: &[Command], spawners: &mut Spawners<'_>) -> Result<()> {
        spawners.hooks.interrupt().deferring(|| self.hook(key, commands, &[], spawners))
    }

    fn execute(&mut self, purpose: Purpose<'_>, sample: &mut Sample, spawners: &mut Spawners<'_>) -> Result<Parsed> {
        let earlier = self.workload.is_none().then(|| spawners.hooks.left_running());
        let listing = self.watches_prepare(purpose).then(|| Listing::of(&self.job.cwd));
        self.hook("prepare", &self.job.hooks.prepare, &self.services.ends(), spawners)?;
        if let Some(listing) = listing {
            self.prepared = Some(Listing::of(&self.job.cwd).written_since(&listing));
        }
        let may_be_fed = earlier.is_some_and(|it| spawners.hooks.left_running().iter().any(|pid| !it.contains(pid)));
        self.results.before_execution(&self.job)?;
        if matches!(purpose, Purpose::Timed) {
            self.files.before_sample();
        }
        let result = match self.job.work {
            Work::Builtin(Builtin::Idle { duration }) => {
                self.idle(duration, purpose, sample).map(|()| Parsed::default())
            }
            _ => self.workload.take().map_or_else(|| self.bind(may_be_fed, spawners), Ok).and_then(|mut workload| {
                let result = self.launch(&mut workload, purpose, sample, &mut spawners.workloads);
                self.workload = Some(workload);
                result
            }),
        };
        // It may undo what `prepare` did, so it runs after a failure too.
        let concluded = self.undo("conclude", &self.job.hooks.conclude, spawners);
        let may_repeat = !self.is_one_execution && result.as_ref().is_err_and(|error| !error.is::<Interrupted>());
        if may_repeat && concluded.is_ok() && self.collectors.withdraw_additions(purpose) {
            self.executor.interrupt.check()?;
            return self.execute(purpose, sample, spawners);
        }
        result.and_then(|parsed| concluded.map(|()| parsed))
    }

    fn show(&self, stage: Stage<'_>) {
        let Executor { plan, remaining, show, .. } = self.executor;
        let case_index = remaining.cases.iter().take_while(|at| plan.cases[**at].name != self.case).count();
        show(Progress { case_index, case: self.case, stage });
    }

    /// Has the job read a copy of its standard input, if that can be read only once.
    fn spool_stdin(&mut self, may_be_fed: bool) -> Result<()> {
        let Executor { spools, interrupt, .. } = self.executor;
        let (user, waiting) = (self.hook_surroundings.user.as_ref(), |it: &Path| self.show(Stage::Stdin(it)));
        self.stdin = spools.input(&self.job, may_be_fed, user, interrupt, &waiting)?;
        self.job.stdin = self.stdin.as_ref().map(|stdin| stdin.path.clone());
        let size = self.stdin.as_ref().and_then(Input::size);
        self.described.settings.extend(size.map(|size| (STDIN_SIZE_SETTING.to_owned(), size.to_string())));
        Ok(())
    }

    fn bind(&mut self, may_be_fed: bool, spawners: &mut Spawners<'_>) -> Result<(Target, Process)> {
        self.spool_stdin(may_be_fed)?;
        let mut target = Target::workload(&self.job)?;
        target.located = self.scout(&target, spawners)?;
        let Self { executor, case, job, collectors, described, files, .. } = self;
        bind(executor, case, job, &target, None, collectors, described)?;
        let binary = described.binary.insert(files.binary(None, &target.program));
        if described.revision.is_none() && target.builtin.is_none() {
            described.revision = executor.heads.of(binary.path.as_ref(), &job.cwd);
        }
        let process = Process::workload(job, &target, &[], &executor.plan.schedule.cpus)?;
        Ok((target, process))
    }

    fn launch(
        &mut self,
        (target, process): &mut (Target, Process),
        purpose: Purpose<'_>,
        sample: &mut Sample,
        spawner: &mut Spawner<'_>,
    ) -> Result<Parsed> {
        let is_timed = matches!(purpose, Purpose::Warmup | Purpose::Timed);
        let collectors = self.collectors.due(purpose, sample);
        let format = match self.job.work {
            _ if !is_timed && !matches!(purpose, Purpose::Explain(..)) => None,
            Work::Builtin(_) => Some(&Parse::Json),
            Work::Command(_) => self.job.parse.as_ref(),
        };

        let args = if let Purpose::Explain(_, filter) = purpose { filter } else { &[] };
        let own = (!self.hash_seeds.is_empty() || !args.is_empty()).then_some(Additions {
            args,
            env: &self.hash_seeds,
            wrapper: None,
        });
        let additions = Vec::from_iter(own.into_iter().chain(collectors.iter().filter_map(|(it, _)| it.additions())));
        let wrapper = additions.iter().find_map(|it| it.wrapper);
        let timeout = self.job.timeout.map(|it| it.saturating_mul(wrapper.map_or(1, |wrapper| wrapper.slowdown)));
        let process = match additions.is_empty() {
            true => process,
            false => &mut Process::workload(&self.job, target, &additions, &self.executor.plan.schedule.cpus)?,
        };
        let lists_mappings = matches!(purpose, Purpose::Warmup) && self.files.wants_mappings();
        process.launch.suspend = lists_mappings || !collectors.is_empty();
        (process.launch.audit, process.launch.survey) = (self.audits.is_due(), self.audits.is_first());
        process.launch.watch_leftovers = is_timed && self.audits.is_first();
        process.launch.wants_run_delay = self.executor.plan.schedule.order == Order::Lockstep;
        let mut attached = Vec::new();
        let stdout = match purpose {
            Purpose::Output(_) => Stdout::Pipe,
            _ if format.is_some() && self.job.results_file.is_none() => Stdout::Keep,
            _ => process::stdout(&self.job.stdout)?,
        };
        let mark = self.executor.monitor.mark();
        let mut started = spawner.start(&process.launch, &stdout)?;
        if let Purpose::Output(take) = purpose {
            started.on_stdout = take;
        }
        if let Some(workload) = started.held_pid() {
            for (collector, service) in &collectors {
                let service = service.and_then(|name| self.services.get(name)?.pid());
                attached.push(collector.attach(service.unwrap_or(workload))?);
            }
        }
        let followed = started.held_pid().filter(|_| lists_mappings);
        let mappings = followed.and_then(|workload| self.files.follow(workload, self.executor.cpus));
        attached.iter_mut().try_for_each(|collector| collector.start())?;
        let released = Instant::now();
        let finished = match started.wait(timeout, &self.services.ends()) {
            Err(error) if error.is::<Interrupted>() => return Err(self.salvage(attached, released, error)),
            finished => finished?,
        };
        attached.iter_mut().for_each(|collector| collector.stop());
        mappings.into_iter().for_each(|mappings| self.files.add_mapped(mappings));
        let judged = match wrapper {
            Some(wrapper) => process.judge_wrapped(&finished, self.status, wrapper),
            None => process.judge(&finished),
        };
        let policy = failures::policy(self.job.on_failure, purpose, &finished.end, wrapper.is_some());
        let ended = match failures::excuse(judged, &finished.end, policy, sample) {
            Ok(Some(ended)) => ended,
            Ok(None) => return Ok(Parsed::default()),
            Err(problem) if !matches!(finished.end, End::Ended(_) | End::TimedOut(_)) => return Err(problem.into()),
            Err(problem) => return Err(self.salvage(attached, released, problem.into())),
        };

        let execution = process_metrics::execution(ended);
        if is_timed {
            self.status = ended.status;
            self.audits.note(ended);
            sample.blocked = process.launch.wants_run_delay.then(|| process_metrics::blocked(ended));
            self.audits.add_metrics(ended, !self.names_cpu_time, sample);
            if let (Work::Command(_), Some(ops)) = (&self.job.work, self.job.ops) {
                sample.metrics.insert(SEC_PER_OP.to_owned(), execution.wall_time / ops as f64);
            }
        }
        let timed = matches!(purpose, Purpose::Timed).then_some(execution.wall_time);
        self.executor.monitor.add_execution(mark, timed, process_metrics::unwaited(ended));
        attached.into_iter().rev().try_for_each(|collector| collector.finish(&execution, sample))?;
        self.had_leftovers |= ended.leftovers > 0;
        self.had_much_stderr |= finished.stderr.total > MUCH_STDERR;
        let Some(format) = format else { return Ok(Parsed::default()) };
        let mut parsed = self.results.read(format, &finished.stdout, &self.job, self.executor)?;
        let is_printed = parsed.metrics.contains_key(CPU_TIME) || parsed.missing.contains_key(CPU_TIME);
        if !self.names_cpu_time && (is_printed || parsed.meanings.contains_key(CPU_TIME)) {
            self.names_cpu_time = true;
            process_metrics::remove_cpu_time(sample);
        }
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
        for (name, value) in printed {
            if self.metrics.contains_key(&name) || metrics.is_measured(&name) || sample.metrics.contains_key(&name) {
                return Err(Problem::run(format!("`parse` found a metric `{name}`, which the runner measures itself"))
                    .help("give the parsed metric another name"));
            }
            sample.metrics.insert(name, value);
        }
        Ok(())
    }
}

impl AsMut<Files> for Variant<'_> {
    fn as_mut(&mut self) -> &mut Files {
        &mut self.files
    }
}

/// Binds the instruments to the workload or to a `service`.
fn bind<'e>(
    executor: &'e Executor<'e>,
    case: &str,
    job: &Job,
    target: &Target,
    service: Option<&str>,
    collectors: &mut Collectors<'e>,
    described: &mut format::Variant,
) -> Result<(), Problem> {
    let (variant, result_folder, cancel) = (&described.name, executor.result_folder, executor.interrupt.as_fd());
    collectors.bind(executor.instruments, &Binding { case, variant, job, target, service, result_folder, cancel })?;
    collectors.of(service).for_each(|collector| collector.describe(described));
    Ok(())
}
