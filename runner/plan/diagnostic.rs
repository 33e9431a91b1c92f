//! Diagnostics as the scenario asks for them.

mod perf_flags;

use std::time::Duration;

use super::counter::Event;
use super::fields;
use super::metrics::{Metrics, cost};
use super::scope::Scope;
use crate::format::Metric;
use crate::problem::Problem;
use crate::scenario::{self, DiagnosticType, Name, Named, Origin, Text};
use crate::units;

/// Just off 1 kHz, so that samples do not fall in step with the kernel's tick or the workload's timers.
const DEFAULT_FREQUENCY: u64 = 999;
/// A sample, with its stack, must fit in 64 KiB.
pub const LARGEST_STACK_SIZE: u32 = 62 << 10;
/// The metric that a trace adds.
pub const TRACE_BYTES: &str = "trace-bytes";
const SERVER_TIMEOUT: Duration = Duration::from_secs(30);
/// At its end perf reads all that it has written.
const PERF_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub name: String,
    pub kind: DiagnosticType,
    pub producer: Producer,
    /// The values of a source's profile that reports are to show. With none, those that fit `kind`.
    pub sample_type: Option<String>,
    /// The flags of `perf record`.
    pub flags: Vec<String>,
    /// The longest wait for a server or for perf.
    pub timeout: Duration,
    /// The event to sample by. With none, the best that the host has.
    pub event: Option<Event>,
    pub frequency: u64,
    /// The bytes that each sample copies from the top of the stack. With none, as many as there is room for.
    pub stack_size: Option<u32>,
    /// The service that it observes, if not the workload.
    pub target: Option<String>,
    pub required: bool,
    pub origin: Origin,
}

/// What makes a diagnostic's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Producer {
    Sampler,
    /// The library that the runner preloads.
    Preload,
    Bpf,
    Perf,
    Server,
    Workload,
}

impl Diagnostic {
    /// Plans the diagnostics, and adds their metrics to `metrics`.
    pub fn all(
        all: &Named<scenario::Diagnostic>,
        metrics: &mut Metrics,
        scope: &Scope<'_>,
    ) -> Result<Vec<Self>, Problem> {
        if all.values().any(|diagnostic| matches!(scope.get(&diagnostic.kind), Ok(DiagnosticType::Trace))) {
            metrics.add_measured(TRACE_BYTES, Metric { unit: "B".to_owned(), ..Metric::default() });
        }
        let one = |(name, diagnostic): (&Name, &scenario::Diagnostic)| {
            // A sample lists a missing diagnostic among its missing metrics.
            if metrics.is_measured(&name.text) {
                let problem = name.origin.problem(format!("a metric is also named `{}`", name.text));
                return Err(problem.help("give the diagnostic another name"));
            }
            let event = |field: &Text| Event::new(&scope.get(field)?, &field.origin);
            let kind = scope.get(&diagnostic.kind)?;
            let producer = producer(kind, diagnostic, &name.origin)?;
            let timeout = if producer == Producer::Perf { PERF_TIMEOUT } else { SERVER_TIMEOUT };
            Ok(Self {
                name: name.text.clone(),
                kind,
                producer,
                sample_type: scope.optional(&diagnostic.sample_type)?,
                flags: perf_flags::validate(fields::words(&diagnostic.flags, scope)?)
                    .map_err(|problem| problem.at(name.origin.location()))?,
                timeout: scope.optional(&diagnostic.timeout)?.unwrap_or(timeout),
                event: diagnostic.event.as_ref().map(event).transpose()?,
                frequency: scope.optional(&diagnostic.frequency)?.map_or(DEFAULT_FREQUENCY, |count| count.0),
                stack_size: diagnostic.stack_size.as_ref().map(|field| stack_size(field, scope)).transpose()?,
                target: scope.target(&diagnostic.target)?,
                required: scope.optional(&diagnostic.required)?.unwrap_or(false),
                origin: name.origin.clone(),
            })
        };
        let planned: Vec<Self> = all.iter().map(one).collect::<Result<_, _>>()?;
        for diagnostic in &planned {
            for (name, metric) in diagnostic.heap_metrics() {
                if metrics.known(&name).is_some() || planned.iter().any(|other| other.name == name) {
                    let problem = diagnostic.origin.problem(format!("the name of its metric `{name}` is taken"));
                    return Err(problem.help("give the diagnostic another name"));
                }
                metrics.add_measured(&name, metric);
            }
        }
        Ok(planned)
    }

    /// The allocations and their bytes, if it is a heap that the runner counts.
    pub fn heap_metrics(&self) -> impl Iterator<Item = (String, Metric)> {
        let figures = [("allocs", "count"), ("bytes", "B")].into_iter().filter(|_| self.producer == Producer::Preload);
        figures.map(|(figure, unit)| (format!("{}.{figure}", self.name), cost(unit)))
    }
}

impl DiagnosticType {
    /// As the scenario and the record write it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Wait => "wait",
            Self::Heap => "heap",
            Self::Syscalls => "syscalls",
            Self::Trace => "trace",
            Self::Perf => "perf",
        }
    }

    /// What the name of its artifact ends in.
    pub fn file(self) -> &'static str {
        match self {
            Self::Cpu => "cpu.prof",
            Self::Wait => "wait.prof",
            Self::Heap => "mem.prof",
            Self::Syscalls => "syscalls.prof",
            Self::Trace => "runtime.trace",
            Self::Perf => "perf.data",
        }
    }

    /// Whether it is a pprof profile, which is collected in every round and summed.
    pub fn merges(self) -> bool {
        matches!(self, Self::Cpu | Self::Wait | Self::Heap | Self::Syscalls)
    }
}

/// Refuses keys that the producer would ignore.
fn producer(kind: DiagnosticType, keys: &scenario::Diagnostic, origin: &Origin) -> Result<Producer, Problem> {
    let wrong = |message: &str, help: &str| Err(origin.problem(message).help(help));
    let producer = match (kind, keys.http.is_some(), keys.args.is_some() || !keys.env.is_empty()) {
        (DiagnosticType::Syscalls, false, false) => Producer::Bpf,
        (DiagnosticType::Syscalls, ..) => {
            return wrong("the runner counts system calls itself", "remove the source; `target` names a service");
        }
        (_, true, true) => return wrong("the diagnostic has two sources", "keep `http`, or keep `args` and `env`"),
        (DiagnosticType::Perf, true, _) => {
            return wrong("a file of perf does not come over HTTP", "name a service with `target`");
        }
        (DiagnosticType::Wait, true, _) => {
            return wrong("a profile of waits does not come over HTTP", "name a service with `target`");
        }
        (_, true, _) => Producer::Server,
        (_, _, true) if keys.target.is_some() => {
            let message = "a service cannot write a diagnostic, since its file would not be of one execution";
            return wrong(message, "fetch it with `http`, or remove `target` to have the workload write it");
        }
        (_, _, true) => Producer::Workload,
        (DiagnosticType::Cpu | DiagnosticType::Wait, ..) => Producer::Sampler,
        (DiagnosticType::Perf, ..) => Producer::Perf,
        (DiagnosticType::Heap, ..) if keys.target.is_none() => Producer::Preload,
        (DiagnosticType::Heap, ..) => {
            let help = "fetch it with `http`, or remove `target` to count the workload's allocations";
            return wrong("the heap of a service needs a source, since counting would slow its timed executions", help);
        }
        (DiagnosticType::Trace, ..) => {
            let help = "fetch it with `http`, or have the workload write `{{ file }}` with `args` or `env`";
            return wrong(&format!("a diagnostic of the type `{}` needs a source", kind.name()), help);
        }
    };
    let (own, is_own) = ("the type `cpu` with no source", producer == Producer::Sampler && kind == DiagnosticType::Cpu);
    let uses = [
        ("event", keys.event.is_some() && !is_own, own),
        ("frequency", keys.frequency.is_some() && !is_own, own),
        (
            "stack-size",
            keys.stack_size.is_some() && producer != Producer::Sampler,
            "the types `cpu` and `wait` with no source",
        ),
        (
            "sample-type",
            keys.sample_type.is_some() && !(kind.merges() && matches!(producer, Producer::Server | Producer::Workload)),
            "a pprof profile from `http`, `args` or `env`",
        ),
        ("flags", keys.flags.is_some() && producer != Producer::Perf, "the type `perf` with no source"),
        (
            "timeout",
            keys.timeout.is_some() && !matches!(producer, Producer::Server | Producer::Perf),
            "`http` and `perf record`",
        ),
    ];
    match uses.into_iter().find(|(_, is_misplaced, _)| *is_misplaced) {
        Some((key, _, place)) => wrong(&format!("`{key}` is only for {place}"), &format!("remove `{key}`")),
        None => Ok(producer),
    }
}

fn stack_size(field: &Text, scope: &Scope<'_>) -> Result<u32, Problem> {
    let text = scope.get(field)?;
    let size = units::parse_size(&text).map_err(|why| field.origin.problem(why))?;
    // The kernel copies whole words.
    let size = u32::try_from(size).ok().filter(|size| (1 << 10..=LARGEST_STACK_SIZE).contains(size));
    size.map(|size| size.next_multiple_of(8)).ok_or_else(|| {
        let problem = field.origin.problem(format!("a sample cannot hold {text} of the stack"));
        problem.help(format!("write a size from 1KiB to {}KiB", LARGEST_STACK_SIZE >> 10))
    })
}
