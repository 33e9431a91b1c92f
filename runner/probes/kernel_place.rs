//! Tracepoints and kprobes. They fire for every task, so their programs always follow the workload's tree.

use std::os::fd::{AsRawFd, IntoRawFd};
use std::path::Path;

use anyhow::Result;
use libbpf_rs::{KprobeOpts, Link, PerfEventOpts, ProgramMut};
use perf_event::Builder;
use perf_event::events::Tracepoint;

use super::kernel::LinkKind;
use super::program::Flavor;
use crate::counters::Tracefs;
use crate::plan::{Probe, ProbeKind};
use crate::problem::{Fault, Problem};

pub enum KernelPlace {
    Tracepoint { id: u64 },
    Function,
}

impl KernelPlace {
    /// A [`Fault::Run`] means that this host has no places of that kind, and a [`Fault::Input`] that this one is wrong.
    pub fn find(probe: &Probe) -> Result<Self, Problem> {
        if probe.kind != ProbeKind::Tracepoint {
            return Self::function();
        }
        let (system, name) = probe.parts();
        let id = Tracefs::open(Path::new("/"))?.id(system, name);
        let id = id.map_err(|problem| Problem { fault: Fault::Input, ..problem }.at(probe.origin.location()))?;
        Ok(Self::Tracepoint { id })
    }

    pub fn function() -> Result<Self, Problem> {
        if !Path::new("/sys/bus/event_source/devices/kprobe").exists() {
            return Err(Problem::run("this kernel has no kprobes")
                .help("use a `tracepoint`, or a kernel with CONFIG_KPROBE_EVENTS"));
        }
        Ok(Self::Function)
    }

    pub fn flavor(&self, probe: &Probe) -> Flavor {
        let link = if matches!(self, Self::Function) { LinkKind::PerfEvent } else { LinkKind::Tracepoint };
        Flavor::new(link, true, probe.action)
    }

    pub fn attach(&self, probe: &Probe, program: &ProgramMut<'_>, slot: u32) -> Result<Link> {
        let cookie = slot.into();
        let &Self::Tracepoint { id } = self else {
            let options = KprobeOpts { cookie, ..KprobeOpts::default() };
            return Ok(program.attach_kprobe_with_opts(probe.on_return(), &probe.place, options)?);
        };
        // The program runs on the tracepoint itself, whichever task the event is for.
        let event = Builder::new(Tracepoint::with_id(id)).exclude_kernel(false).build()?;
        let options = PerfEventOpts { cookie, ..PerfEventOpts::default() };
        let link = program.attach_perf_event_with_opts(event.as_raw_fd(), options)?;
        // The link has taken it over.
        let _ = event.into_raw_fd();
        Ok(link)
    }
}
