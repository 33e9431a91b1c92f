//! Checks a probe before anything runs.

use super::Prober;
use super::object::{self, ObjectProbe};
use super::place::{KernelPlace, Place};
use crate::instrument::Target;
use crate::plan::Probe;
use crate::problem::{Fault, Problem};

impl Prober {
    /// Why this host cannot have a probe, though it has uprobes. Fails if a place in the kernel is wrong.
    pub fn lack(&self, probe: &Probe) -> Result<Option<Problem>, Problem> {
        if !probe.is_in_kernel() {
            return Ok(probe.object.as_ref().and_then(|object| object::lack(self, probe, object)));
        }
        match KernelPlace::find_before_setup(probe).and_then(|place| self.program_in_kernel(probe, &place, None)) {
            Err(problem) if problem.fault == Fault::Input => Err(problem),
            found => Ok(found.err()),
        }
    }

    /// Fails if the place of a probe on a program is wrong, or cannot be probed safely.
    pub fn check(&self, probe: &Probe, process: &Target) -> Result<(), Problem> {
        match &probe.object {
            // The dynamic loader is run in that folder, which may be made later, as `{{ tmp }}` is.
            _ if !process.surroundings.cwd.is_dir() => Ok(()),
            Some(object) => ObjectProbe::new(self, probe, object, process).map(drop),
            None if probe.is_in_kernel() => KernelPlace::find(probe).map(drop),
            None => Place::find(probe, process, self.may_use_uretprobe(probe)).map(drop),
        }
    }
}
