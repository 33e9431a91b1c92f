//! The one interface between the executor and whatever watches a process.

use anyhow::Result;
use rustix::process::Pid;

use crate::format::Sample;

/// Something that measures or alters one execution.
pub trait Collector {
    /// For a collector that is aimed at a service: takes hold of each of its processes, which has been forked and waits
    /// to exec. That is the only time to arrange for what its threads and children must inherit. It must not slow the
    /// service, since executions that it is not attached to are timed meanwhile.
    fn follow(&self, _service: Pid) -> Result<()> {
        Ok(())
    }

    /// Attaches for one execution: to the workload, which has been forked and waits to exec, or to the running service.
    fn attach(&self, pid: Pid) -> Result<Box<dyn Attached + '_>>;
}

/// A collector at work. Dropping it lets go of the process.
pub trait Attached {
    /// Adds what was measured to the sample, once the workload's whole process tree has ended.
    fn finish(self: Box<Self>, sample: &mut Sample) -> Result<()>;
}
