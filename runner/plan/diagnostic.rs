//! Diagnostics as the scenario asks for them.

use super::counter::Event;
use super::metrics::Metrics;
use super::scope::Scope;
use crate::problem::Problem;
use crate::scenario::{self, DiagnosticType, Name, Named, Origin, Text};
use crate::units;

/// Just off 1 kHz, so that samples do not fall in step with the kernel's tick or the workload's timers.
const DEFAULT_FREQUENCY: u64 = 999;
/// A sample, with its stack, must fit in 64 KiB.
pub const LARGEST_STACK_SIZE: u32 = 62 << 10;

#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub name: String,
    pub kind: DiagnosticType,
    /// With none, the best that the host has.
    pub event: Option<Event>,
    pub frequency: u64,
    /// The bytes that each sample copies from the top of the stack. With none, as many as there is room for.
    pub stack_size: Option<u32>,
    /// The service that it observes, if not the workload.
    pub target: Option<String>,
    pub required: bool,
    pub origin: Origin,
}

impl Diagnostic {
    pub fn all(all: &Named<scenario::Diagnostic>, metrics: &Metrics, scope: &Scope<'_>) -> Result<Vec<Self>, Problem> {
        let one = |(name, diagnostic): (&Name, &scenario::Diagnostic)| {
            // A sample lists a missing diagnostic among its missing metrics.
            if metrics.is_measured(&name.text) {
                let problem = name.origin.problem(format!("a metric is also named `{}`", name.text));
                return Err(problem.help("give the diagnostic another name"));
            }
            let event = |field: &Text| Event::new(&scope.get(field)?, &field.origin);
            Ok(Self {
                name: name.text.clone(),
                kind: scope.get(&diagnostic.kind)?,
                event: diagnostic.event.as_ref().map(event).transpose()?,
                frequency: scope.optional(&diagnostic.frequency)?.map_or(DEFAULT_FREQUENCY, |count| count.0),
                stack_size: diagnostic.stack_size.as_ref().map(|field| stack_size(field, scope)).transpose()?,
                target: scope.target(&diagnostic.target)?,
                required: scope.optional(&diagnostic.required)?.unwrap_or(false),
                origin: name.origin.clone(),
            })
        };
        all.iter().map(one).collect()
    }
}

impl DiagnosticType {
    /// As the scenario and the record write it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
        }
    }

    /// What the name of its artifact ends in.
    pub fn file(self) -> &'static str {
        match self {
            Self::Cpu => "cpu.prof",
        }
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
