//! The counter `simulated-instructions`: Valgrind runs the workload in executions of its own, and counts.

mod callgrind;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use rustix::process::Pid;

use self::callgrind::Callgrind;
use crate::analysis::repeats;
use crate::format::{self, Map, Metric, SIMULATED_INSTRUCTIONS, Sample, Simulation, Warning, WarningKind, figure};
use crate::host::Surroundings;
use crate::instrument::{
    Additions, Attached, Binding, Bound, Collector, Execution, Instrument, Instruments, Pass, Rank, Vetting, Wrapper,
};
use crate::plan::{Job, Plan, Work, cost};
use crate::problem::Problem;

/// The samples of a variant that get a count, if it repeats. The first is counted twice, so that one round can tell.
const SAMPLES_IF_STEADY: usize = 2;
/// The same, if the count of any variant of the case varies. That is enough for a test among a thousand gated ones.
/// A run that goes on until it reaches a goal has no such limit.
const SAMPLES_IF_UNSTEADY: usize = 20;

struct Simulator {
    valgrind: Result<PathBuf, Problem>,
    samples_if_unsteady: usize,
    /// The cases in which a count has not repeated.
    unsteady: RefCell<HashSet<String>>,
}

/// What the two collectors of a variant share.
struct Counting<'s> {
    simulator: &'s Simulator,
    case: String,
    callgrind: Callgrind,
    wrapper: Wrapper,
    env: Map<String>,
    /// The size of the environment. Each execution fills in its own number of programs.
    simulation: Simulation,
    /// One for each execution.
    counts: RefCell<Vec<f64>>,
    /// Why an execution had no count. The next would have none either.
    failure: RefCell<Option<String>>,
}

struct Counter<'s> {
    counting: Rc<Counting<'s>>,
    /// It only repeats the first execution, and adds nothing to a sample.
    is_repeat: bool,
    executions: Cell<usize>,
}

pub fn instruments<'p>(plan: &'p Plan<'p>, vetting: &mut Vetting) -> Instruments<'p> {
    let Some(group) = plan.counters.iter().find(|group| group.is_simulated()) else { return Vec::new() };
    let valgrind = find();
    match &valgrind {
        Err(why) if group.required => {
            let why = why.clone().prefixed(&format!("`{SIMULATED_INSTRUCTIONS}` is required, but"));
            vetting.need::<()>(Err(why.at(group.events[0].origin.location())));
        }
        Err(why) => vetting.go_without(Warning { advice: why.help.clone(), ..cannot_count("", &why.message) }),
        Ok(_) => {}
    }
    let samples_if_unsteady = if plan.schedule.has_goal() { usize::MAX } else { SAMPLES_IF_UNSTEADY };
    vec![Box::new(Simulator { valgrind, samples_if_unsteady, unsteady: RefCell::default() })]
}

/// Valgrind's program, on the runner's own PATH.
pub fn find() -> Result<PathBuf, Problem> {
    let here = std::env::current_dir().unwrap_or_default();
    Surroundings::new(Path::new(&here), &Map::new(), None).find_program("valgrind").ok_or_else(|| {
        Problem::run("there is no `valgrind` on PATH").help("install Valgrind, as with `apt install valgrind`")
    })
}

fn cannot_count(place: &str, why: &str) -> Warning {
    Warning::new(WarningKind::MissingCounter, format!("cannot count `{SIMULATED_INSTRUCTIONS}`{place}: {why}"))
}

impl Simulator {
    fn program_for(&self, job: &Job) -> Result<&Path, &str> {
        match (&self.valgrind, &job.work) {
            (Err(why), _) => Err(&why.message),
            (_, Work::Builtin(_)) => Err("a built-in workload does not run under Valgrind"),
            (Ok(program), Work::Command(_)) => Ok(program),
        }
    }
}

impl Instrument for Simulator {
    fn metrics(&self, job: &Job) -> Map<Metric> {
        self.program_for(job).iter().map(|_| (SIMULATED_INSTRUCTIONS.to_owned(), cost("count"))).collect()
    }

    fn missing(&self, job: &Job) -> Map<String> {
        self.program_for(job).err().iter().map(|why| (SIMULATED_INSTRUCTIONS.to_owned(), (*why).to_owned())).collect()
    }

    fn executions(&self, job: &Job, rounds: u64) -> u64 {
        self.program_for(job).map_or(0, |_| 1 + rounds.min(SAMPLES_IF_STEADY as u64))
    }

    fn bind<'a>(&'a self, binding: &Binding<'a, '_>) -> Result<Vec<Bound<'a>>, Problem> {
        let (Ok(program), None) = (self.program_for(binding.job), binding.service) else { return Ok(Vec::new()) };
        let around = &binding.target.surroundings;
        let callgrind = Callgrind::new(around.user.as_ref())?;
        let environment_size = around.env.iter().map(|(name, value)| (name.len() + value.len()) as u64).sum();
        let counting = Rc::new(Counting {
            simulator: self,
            case: binding.case.to_owned(),
            wrapper: callgrind.wrapper(program),
            env: callgrind::environment(around),
            simulation: Simulation { programs: 0, variables: around.env.len() as u64, environment_size },
            callgrind,
            counts: RefCell::default(),
            failure: RefCell::default(),
        });
        let bound = |(title, is_repeat): (&str, bool)| Bound {
            collector: Box::new(Counter { counting: Rc::clone(&counting), is_repeat, executions: Cell::new(0) }),
            pass: Pass::Own(title.to_owned()),
            rank: Rank::Workload,
        };
        Ok([("under Valgrind", false), ("under Valgrind again", true)].map(bound).into())
    }
}

impl Collector for Counter<'_> {
    fn is_due(&self, sample: &mut Sample) -> bool {
        let Counting { simulator, case, failure, .. } = &*self.counting;
        if let Some(why) = &*failure.borrow() {
            sample.missing.insert(SIMULATED_INSTRUCTIONS.to_owned(), why.clone());
            return false;
        }
        let samples =
            if simulator.unsteady.borrow().contains(case) { simulator.samples_if_unsteady } else { SAMPLES_IF_STEADY };
        self.executions.get() < if self.is_repeat { 1 } else { samples }
    }

    fn works_once(&self) -> bool {
        self.is_repeat
    }

    fn additions(&self) -> Option<Additions<'_>> {
        Some(Additions { args: &[], env: &self.counting.env, wrapper: Some(&self.counting.wrapper) })
    }

    fn attach(&self, _: Pid) -> Result<Box<dyn Attached + '_>> {
        let Counting { simulator, case, callgrind, counts, failure, .. } = &*self.counting;
        let reading = callgrind.listen().context("cannot read what Valgrind writes")?;
        Ok(Box::new(move |_: &Execution, sample: &mut Sample| {
            self.executions.set(self.executions.get() + 1);
            match reading.total() {
                Ok((count, programs)) => {
                    sample.simulation = Some(Simulation { programs, ..self.counting.simulation });
                    counts.borrow_mut().push(count as f64);
                    sample.metrics.entry(SIMULATED_INSTRUCTIONS.to_owned()).or_insert(count as f64);
                }
                Err(why) => {
                    sample.metrics.shift_remove(SIMULATED_INSTRUCTIONS);
                    sample.missing.insert(SIMULATED_INSTRUCTIONS.to_owned(), why.to_owned());
                    failure.replace(Some(why.to_owned()));
                }
            }
            if !repeats(&counts.borrow()) {
                simulator.unsteady.borrow_mut().insert(case.clone());
            }
            Ok(())
        }))
    }

    fn describe(&self, variant: &mut format::Variant) {
        variant
            .settings
            .extend(callgrind::version(&self.counting.wrapper.program).map(|it| ("valgrind".to_owned(), it)));
    }

    fn reset(&self) {
        self.executions.set(0);
    }

    fn warnings(&self, label: &str) -> Vec<Warning> {
        let (counts, failure) = (self.counting.counts.borrow(), self.counting.failure.borrow());
        let missing = failure.as_ref().map(|why| cannot_count(&format!(" in {label}"), why));
        let unsteady = (!repeats(&counts)).then(|| {
            let spread = counts.iter().copied().fold(0.0, f64::max) / counts.iter().copied().fold(f64::MAX, f64::min);
            let spread = figure::change(spread - 1.0, 2);
            let message = format!(
                "`{SIMULATED_INSTRUCTIONS}` of {label} varies by {} between executions, so it is tested as a time is",
                spread.trim_start_matches('+')
            );
            let advice =
                "threads, clocks and random seeds do that: without them, fewer executions give a sharper answer";
            Warning {
                metric: Some(SIMULATED_INSTRUCTIONS.to_owned()),
                ..Warning::new(WarningKind::UnsteadyCount, message).advice(advice)
            }
        });
        missing.into_iter().chain(unsteady).filter(|_| !self.is_repeat).collect()
    }
}
