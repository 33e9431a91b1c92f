//! The instrument behind `explain`: it observes where a variant's time goes, for the analysis to compare.
//!
//! A trace of each process gives its threads' timelines. `path` finds the time in them that delays the end, `site` and
//! `code` reduce each stack to the user's own functions, and `observed` sums the executions.

mod code;
mod counts;
mod harness;
mod names;
mod observed;
mod observer;
mod path;
mod site;

use std::cell::RefCell;
use std::rc::Rc;

use self::counts::Counts;
use self::observer::{Observer, Part};
use crate::format::{Map, Metric};
use crate::instrument::{Binding, Bound, Instrument, Instruments, Pass, Rank, Step, Vetting};
use crate::plan::{Job, Plan};
use crate::problem::Problem;
use crate::profile::Sampler;

struct Explainer {
    sampler: Option<Sampler>,
    /// What this host and user keep it from seeing.
    note: Option<String>,
    /// What the services' observers have found in the current execution, until the workload's takes it.
    parts: Rc<RefCell<Vec<Part>>>,
}

pub fn instruments<'p>(plan: &'p Plan<'p>, vetting: &mut Vetting) -> Instruments<'p> {
    if plan.explain.is_none() {
        return Vec::new();
    }
    let (sampler, lack) = match Sampler::of_timelines(1 + plan.document.scenario.services.len()) {
        Ok((sampler, Some(why))) => (Some(sampler), Some(("waits and the kernel's work have no stacks", why))),
        Ok((sampler, None)) => {
            let lack = sampler.wakee_offset.clone().err().map(|why| ("it is not seen which thread wakes another", why));
            (Some(sampler), lack)
        }
        Err(why) => (None, Some(("no function can be named", why))),
    };
    vetting.lacks_privileges |= lack.is_some();
    let note =
        lack.map(|(what, why)| format!("{what}, since {why}; {}", why.help.as_deref().unwrap_or("run under sudo")));
    vec![Box::new(Explainer { sampler, note, parts: Rc::default() })]
}

impl Instrument for Explainer {
    fn metrics(&self, _: &Job) -> Map<Metric> {
        Map::new()
    }

    fn bind<'a>(&'a self, binding: &Binding<'a, '_>) -> Result<Vec<Bound<'a>>, Problem> {
        let observer = Observer::new(self.sampler.clone(), self.note.clone(), Rc::clone(&self.parts), binding);
        let rank = if binding.service.is_some() { Rank::Recording } else { Rank::Workload };
        let bound = |collector, step| Bound { collector, pass: Pass::Explain(step), rank };
        let counts = binding.service.is_none().then(|| bound(Box::new(Counts::new(binding.target)), Step::Counts));
        Ok([bound(Box::new(observer), Step::Stacks)].into_iter().chain(counts).collect())
    }
}
