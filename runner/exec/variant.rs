//! One variant of one case, from its `setup` to its `cleanup`.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::parse::{self, Parsed};
use super::process::{self, Process};
use super::spawn::{Spawner, Stdout};
use super::{Executor, account};
use crate::collector::Collector;
use crate::diagnostics::Collection;
use crate::format::{self, Map, SEC_PER_OP, Sample, Warning};
use crate::host::Surroundings;
use crate::plan::{Case, CaseVariant, Command, Job, PROCESS_METRICS, Parse, Probe, Work};
use crate::probes::ProbeSet;
use crate::problem::Problem;
use crate::scenario::Observe;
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
    hook_surroundings: Surroundings,
    /// Bound after the first `prepare`, when all that the hooks build exists.
    bound: Option<Bound<'e>>,
    had_leftovers: bool,
    was_talkative: bool,
    _scratch: Scratch,
}

struct Bound<'e> {
    process: Process,
    timed_probes: Option<ProbeSet<'e>>,
    /// The probes that get an execution of their own.
    observers: Option<ProbeSet<'e>>,
}

/// The two helpers: what a hook leaves running must survive the end of each execution.
pub struct Spawners<'a, 'i> {
    pub workloads: &'a mut Spawner<'i>,
    pub hooks: Spawner<'i>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    Warmup,
    Timed,
    Observed,
    /// For the diagnostic at this position.
    Diagnosed(usize),
}

impl<'e> Variant<'e> {
    pub fn new(executor: &'e Executor<'e>, case: &Case<'_>, variant: &CaseVariant<'_>) -> Result<Self> {
        let scratch = Scratch::new()?;
        let job = executor.plan.bind(case, variant, scratch.0.path())?;
        let user = account(&job)?;
        if let Some(user) = &user {
            std::os::unix::fs::chown(scratch.0.path(), Some(user.uid), Some(user.gid))
                .context("cannot give the scratch folder to the workload's user")?;
        }
        Ok(Self {
            executor,
            described: executor.plan.describe_variant(case, variant, &job),
            label: format!("case `{}`, variant `{}`", case.name, variant.name),
            diagnostics: executor.diagnostics.collections(),
            hook_surroundings: Surroundings::new(&job.cwd, &job.env, user),
            job,
            bound: None,
            had_leftovers: false,
            was_talkative: false,
            _scratch: scratch,
        })
    }

    pub fn set_up(&self, spawners: &mut Spawners<'_, '_>) -> Result<()> {
        self.hook("setup", &self.job.hooks.setup, spawners).with_context(|| self.label.clone())
    }

    pub fn clean_up(&self, spawners: &mut Spawners<'_, '_>) -> Result<()> {
        self.undo("cleanup", &self.job.hooks.cleanup, spawners).with_context(|| self.label.clone())
    }

    pub fn warm_up(&mut self, spawners: &mut Spawners<'_, '_>) -> Result<()> {
        self.execute(Pass::Warmup, &mut Sample::default(), spawners).with_context(|| self.label.clone()).map(drop)
    }

    /// Measures one sample. What its output holds besides comes with it.
    pub fn measure(&mut self, sample: &mut Sample, spawners: &mut Spawners<'_, '_>) -> Result<Parsed> {
        let mut passes = || {
            let parsed = self.execute(Pass::Timed, sample, spawners)?;
            if self.bound.as_ref().is_some_and(|bound| bound.observers.is_some()) {
                self.execute(Pass::Observed, sample, spawners).context("in the execution with the probes")?;
            }
            if self.executor.plan.schedule.observe == Observe::Apart {
                for position in 0..self.diagnostics.len() {
                    self.execute(Pass::Diagnosed(position), sample, spawners)?;
                }
            }
            anyhow::Ok(parsed)
        };
        let parsed = passes().with_context(|| self.label.clone())?;
        sample.missing.extend(self.executor.missing(&self.job));
        Ok(parsed)
    }

    pub fn warnings(&self) -> Vec<Warning> {
        let sets = self.bound.iter().flat_map(|bound| bound.timed_probes.iter().chain(&bound.observers));
        let leftovers = self.had_leftovers.then(|| Warning {
            kind: "leftover-processes".to_owned(),
            message: format!("{} left processes running; they were killed, and are not in its times", self.label),
            advice: Some("make the workload wait for what it starts, or start that in `setup`".to_owned()),
            ..Warning::default()
        });
        let talk = self.was_talkative.then(|| Warning {
            kind: "much-stderr".to_owned(),
            message: format!("{} prints much on standard error, a pipe, and that is part of its time", self.label),
            advice: Some("make it quiet, or with `shell: true` add `2>/dev/null`".to_owned()),
            ..Warning::default()
        });
        sets.flat_map(|set| set.warnings(&self.label)).chain(leftovers).chain(talk).collect()
    }

    fn hook(&self, key: &str, commands: &[Command], spawners: &mut Spawners<'_, '_>) -> Result<()> {
        for command in commands {
            // A build in `setup` may use every CPU.
            let process = Process::hook(key, command, &self.hook_surroundings, &self.executor.cpus.original)?;
            process.judge(&spawners.hooks.run(&process.launch, Stdout::WithStderr, None, &mut |_| Ok(()))?)?;
        }
        Ok(())
    }

    /// Runs a hook that only a second signal cuts short.
    fn undo(&self, key: &str, commands: &[Command], spawners: &mut Spawners<'_, '_>) -> Result<()> {
        spawners.hooks.interrupt().patiently(|| self.hook(key, commands, spawners))
    }

    fn execute(&mut self, pass: Pass, sample: &mut Sample, spawners: &mut Spawners<'_, '_>) -> Result<Parsed> {
        self.hook("prepare", &self.job.hooks.prepare, spawners)?;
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
        let Executor { plan, prober, .. } = self.executor;
        let subject = process::subject(&self.job, self.hook_surroundings.user.clone())?;
        let (mut timed, mut apart) = (Vec::from_iter(&self.job.probes), Vec::from_iter(&self.job.observers));
        apart.retain(|probe| self.executor.probe_missing(probe).is_none());
        if plan.schedule.observe == Observe::Together {
            timed.append(&mut apart);
        }
        let set = |probes: &[&Probe]| match prober {
            Some(Ok(prober)) if !probes.is_empty() => ProbeSet::new(prober, probes, subject.clone()).map(Some),
            _ => Ok(None),
        };
        let (timed_probes, observers) = (set(&timed)?, set(&apart)?);
        self.described.probes = timed_probes.iter().flat_map(ProbeSet::describe).collect();
        self.described.observers = observers.iter().flat_map(ProbeSet::describe).collect();
        self.described.binary = Some(Elf::open(&subject.program, "").map_or_else(
            |_| format::Binary { path: subject.program.to_string_lossy().into_owned(), build_id: None },
            |elf| elf.describe(),
        ));
        Ok(Bound { process: Process::workload(&self.job, &subject, &plan.schedule.cpus)?, timed_probes, observers })
    }

    fn launch(
        &mut self,
        bound: &mut Bound<'_>,
        pass: Pass,
        sample: &mut Sample,
        spawner: &mut Spawner<'_>,
    ) -> Result<Parsed> {
        let is_timed = matches!(pass, Pass::Warmup | Pass::Timed);
        let counters = Some(&self.executor.counters).filter(|counters| is_timed && counters.is_active());
        let (probes, diagnostics) = match pass {
            Pass::Timed if self.executor.plan.schedule.observe == Observe::Together => {
                (&bound.timed_probes, &self.diagnostics[..])
            }
            Pass::Warmup | Pass::Timed => (&bound.timed_probes, &[][..]),
            Pass::Observed => (&bound.observers, &[][..]),
            Pass::Diagnosed(position) => (&None, &self.diagnostics[position..=position]),
        };
        let mut collectors: Vec<&dyn Collector> =
            probes.iter().map(|set| set as _).chain(counters.map(|counters| counters as _)).collect();
        collectors.extend(diagnostics.iter().map(Collection::collector));
        let format = match self.job.work {
            _ if !is_timed => None,
            Work::Builtin(_) => Some(&Parse::Json),
            Work::Command(_) => self.job.parse.as_ref(),
        };

        bound.process.launch.suspend = !collectors.is_empty();
        let mut attached = Vec::new();
        let stdout = if format.is_some() { Stdout::Keep } else { Stdout::Discard };
        let finished = spawner.run(&bound.process.launch, stdout, self.job.timeout, &mut |pid| {
            collectors.iter().try_for_each(|collector| collector.attach(pid).map(|at_work| attached.push(at_work)))
        })?;
        let ended = bound.process.judge(&finished)?;
        self.had_leftovers |= ended.leftovers > 0;
        self.was_talkative |= finished.stderr.total > TALKATIVE;

        if is_timed {
            let [wall, user, system] =
                [ended.wall_time, ended.user_time, ended.system_time].map(|time| time.as_secs_f64());
            let values = [wall, user, system, ended.max_rss as f64];
            sample.metrics.extend(PROCESS_METRICS.iter().zip(values).map(|((name, _), value)| ((*name).into(), value)));
            if let (Work::Command(_), Some(ops)) = (&self.job.work, self.job.ops) {
                sample.metrics.insert(SEC_PER_OP.to_owned(), wall / ops as f64);
            }
        }
        attached.into_iter().try_for_each(|at_work| at_work.finish(sample))?;
        let Some(format) = format else { return Ok(Parsed::default()) };
        let mut parsed = parse::parse(format, &finished.stdout, &self.job, self.executor.workload_cpus())?;
        self.adopt(std::mem::take(&mut parsed.metrics), sample)?;
        sample.missing.append(&mut parsed.missing);
        Ok(parsed)
    }

    fn adopt(&self, printed: Map<f64>, sample: &mut Sample) -> Result<(), Problem> {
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

/// The folder behind `{{ tmp }}`. All have names of one length, since the size of its arguments can sway a program.
struct Scratch(TempDir);

impl Scratch {
    fn new() -> Result<Self, Problem> {
        let folder = tempfile::Builder::new().prefix("runner-").permissions(Permissions::from_mode(0o700)).tempdir();
        folder.map(Self).map_err(|error| {
            Problem::run(format!("cannot create a scratch folder: {error}"))
                .help("set TMPDIR to a folder that you can write")
        })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        /// Go's module cache, for one, is made of folders that their owner may not write.
        fn unlock(folder: &Path) {
            let _ = std::fs::set_permissions(folder, Permissions::from_mode(0o700));
            let entries = folder.read_dir().into_iter().flatten().flatten();
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .for_each(|entry| unlock(&entry.path()));
        }

        // Root needs no permission, and must not be led elsewhere by a link that the workload's user swaps in.
        if !crate::host::user::is_root() {
            unlock(self.0.path());
        }
    }
}
