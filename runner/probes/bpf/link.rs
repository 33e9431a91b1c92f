//! The kinds of BPF link, and attaching a program to a place with one.

use std::cell::RefCell;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd};

use libbpf_rs::{
    AsRawLibbpf, KprobeOpts, Link, OpenProgramMut, PerfEventOpts, ProgramMut, Result, UprobeMultiOpts, UprobeOpts,
    libbpf_sys as sys,
};
use nix::errno::Errno;
use perf_event::events::Tracepoint;
use rustix::process::Pid;

use super::detach::{BreakpointView, LinkCloser};
use crate::plan::Probe;
use crate::probes::place::{KernelPlace, Place, Site};

/// How a program is attached. A program is loaded for one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkKind {
    /// For a uprobe or a kprobe.
    PerfEvent,
    /// A perf event too, but with a program of another type.
    Tracepoint,
    /// Since Linux 6.6.
    Multi,
    /// Since Linux 6.13: one program for entry and return, which can decline the return.
    Session,
}

impl LinkKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::PerfEvent | Self::Tracepoint => "perf-event",
            Self::Multi => "uprobe-multi",
            Self::Session => "uprobe-session",
        }
    }

    /// Sets the attach type that a program is loaded with. libbpf-rs has no name for a session's attach type.
    pub fn prepare(self, program: &mut OpenProgramMut<'_>) {
        if let Some(attach_type) = self.attach_type() {
            // SAFETY: the program is valid, not yet loaded, and borrowed mutably.
            unsafe { sys::bpf_program__set_expected_attach_type(program.as_libbpf_object().as_ptr(), attach_type) };
        }
    }

    fn attach_type(self) -> Option<sys::bpf_attach_type> {
        match self {
            Self::PerfEvent | Self::Tracepoint => None,
            Self::Multi => Some(sys::BPF_TRACE_UPROBE_MULTI),
            Self::Session => Some(sys::BPF_TRACE_UPROBE_SESSION),
        }
    }

    /// Whether the kernel takes links of this kind for `program`. Nothing is attached.
    pub fn works(self, program: BorrowedFd<'_>) -> bool {
        let Some(attach_type) = self.attach_type() else { return true };
        let refusal = |pid: u32| {
            let offset = 0;
            let mut options =
                sys::bpf_link_create_opts { sz: size_of::<sys::bpf_link_create_opts>() as _, ..Default::default() };
            options.__bindgen_anon_1.uprobe_multi.path = c"/".as_ptr();
            options.__bindgen_anon_1.uprobe_multi.offsets = &raw const offset;
            options.__bindgen_anon_1.uprobe_multi.cnt = 1;
            options.__bindgen_anon_1.uprobe_multi.pid = pid;
            // SAFETY: the options and what they point to outlive the call. A folder cannot be probed, so no link results.
            -unsafe { sys::bpf_link_create(program.as_raw_fd(), 0, attach_type, &options) }
        };
        // A kernel that knows the kind gets as far as finding that `/` is no file. The first ones to know it filtered
        // by thread, not process; the change that mended this also began to refuse a negative pid before that.
        let errnos = [refusal(0), refusal(u32::MAX)];
        log::debug!("{} links work if a trial gives EBADF and EINVAL: {:?}", self.name(), errnos.map(Errno::from_raw));
        errnos == [libc::EBADF, libc::EINVAL]
    }
}

/// How to attach a program to the sites of a place.
pub struct UprobeOptions {
    pub kind: LinkKind,
    pub on_return: bool,
    /// With none, the link is for all processes.
    pub pid: Option<Pid>,
    /// Given for the runner's own programs, whose cookies hold the slot and the site's role.
    pub slot: Option<u32>,
}

/// The links of one execution. Dropping it closes them.
pub struct Links<'c> {
    closer: &'c RefCell<LinkCloser>,
    uprobes: Vec<(Link, BreakpointView)>,
    /// Closed in place: nothing shows when such a link has stopped firing, and it must not see the next execution.
    pub others: Vec<Link>,
}

impl<'c> Links<'c> {
    pub fn new(closer: &'c RefCell<LinkCloser>) -> Self {
        Self { closer, uprobes: Vec::new(), others: Vec::new() }
    }

    pub fn add_uprobes(&mut self, program: &ProgramMut<'_>, place: &Place, options: UprobeOptions) -> Result<()> {
        let UprobeOptions { kind, on_return, pid, slot } = options;
        let (pid, session) = (pid.map_or(-1, Pid::as_raw_pid), kind == LinkKind::Session);
        let retprobe = on_return && !session;
        let semaphore = |site: &Site| site.semaphore.unwrap_or(0) as usize;
        let cookie = |site: &Site| slot.map_or(0, |slot| site.role.cookie(slot));
        if kind == LinkKind::PerfEvent {
            for site in &place.sites {
                let view = BreakpointView::new(&place.path, &[site.offset])?;
                let (ref_ctr_offset, cookie) = (semaphore(site), cookie(site));
                let options = UprobeOpts { ref_ctr_offset, cookie, retprobe, ..UprobeOpts::default() };
                let link = program.attach_uprobe_with_opts(pid, &place.path, site.offset as usize, options)?;
                self.uprobes.push((link, view));
            }
            return Ok(());
        }
        let offsets = Vec::from_iter(place.sites.iter().map(|site| site.offset));
        let view = BreakpointView::new(&place.path, &offsets)?;
        let options = UprobeMultiOpts {
            offsets: offsets.iter().map(|offset| *offset as usize).collect(),
            ref_ctr_offsets: place.sites.iter().map(semaphore).collect(),
            cookies: place.sites.iter().map(cookie).collect(),
            retprobe,
            session,
            ..UprobeMultiOpts::default()
        };
        self.uprobes.push((program.attach_uprobe_multi_with_opts(pid, &place.path, "", options)?, view));
        Ok(())
    }

    pub fn close(&mut self) {
        self.closer.borrow_mut().close(std::mem::take(&mut self.uprobes));
        self.others.clear();
    }
}

impl Drop for Links<'_> {
    fn drop(&mut self) {
        self.close();
    }
}

/// Attaches a program to a tracepoint, or to the kernel function that `probe` names.
pub fn in_kernel(
    program: &ProgramMut<'_>,
    probe: &Probe,
    place: &KernelPlace,
    on_return: bool,
    cookie: u64,
) -> Result<Link> {
    let &KernelPlace::Tracepoint { id } = place else {
        return program.attach_kprobe_with_opts(on_return, &probe.place, KprobeOpts { cookie, ..Default::default() });
    };
    // The program runs on the tracepoint itself, whichever task the event is for.
    let event = perf_event::Builder::new(Tracepoint::with_id(id)).exclude_kernel(false).build()?;
    let link =
        program.attach_perf_event_with_opts(event.as_raw_fd(), PerfEventOpts { cookie, ..Default::default() })?;
    // The link owns the event's descriptor.
    let _ = event.into_raw_fd();
    Ok(link)
}
