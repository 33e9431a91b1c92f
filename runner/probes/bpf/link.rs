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
use crate::instrument::Target;
use crate::plan::Probe;
use crate::probes::place::{KernelPlace, Place, Role, Site};
use crate::scenario::Action;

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

/// Where a program is attached, and how.
pub enum AttachPoint {
    User(Uprobes),
    /// libbpf attaches it, to tell the program where the arguments are at each site.
    Usdt(Place),
    Kernel(KernelPlace),
    /// libbpf attaches it where the name of its section says.
    Section,
}

/// The uprobes on the sites of a place.
pub struct Uprobes {
    pub place: Place,
    pub kind: LinkKind,
    pub on_return: bool,
    /// Why the links are filtered by pid, and so miss children. With none, they are for all processes.
    pub pid_filter: Option<&'static str>,
}

impl AttachPoint {
    pub fn place(&self) -> Option<&Place> {
        if let Self::User(Uprobes { place, .. }) | Self::Usdt(place) = self { Some(place) } else { None }
    }

    /// Why the program does not see children of `target`, if that can have any.
    pub fn misses_children(&self, target: &Target) -> Option<&'static str> {
        if let (Self::User(uprobes), None) = (self, &target.builtin) { uprobes.pid_filter } else { None }
    }
}

/// The links of one execution. Dropping it closes them.
pub struct Links<'c> {
    closer: &'c RefCell<LinkCloser>,
    uprobes: Vec<(Link, BreakpointView)>,
    /// Closed in place: nothing shows when such a link has stopped firing, and it must not see the next execution.
    others: Vec<Link>,
}

impl<'c> Links<'c> {
    pub fn new(closer: &'c RefCell<LinkCloser>) -> Self {
        Self { closer, uprobes: Vec::new(), others: Vec::new() }
    }

    /// Attaches the program of `probe`. The runner's own programs have a `slot`, which goes in their cookies.
    pub fn add(
        &mut self,
        program: &ProgramMut<'_>,
        probe: &Probe,
        point: &AttachPoint,
        pid: Pid,
        slot: Option<u32>,
    ) -> Result<()> {
        match point {
            AttachPoint::User(uprobes) => self.add_uprobes(program, uprobes, pid, slot)?,
            AttachPoint::Usdt(place) => {
                let (provider, name) = probe.parts().1.split_once(':').unwrap_or_default();
                self.others.push(program.attach_usdt(-1, &place.path, provider, name)?);
            }
            AttachPoint::Kernel(place) => {
                let cookie = |role: Role| slot.map_or(0, |slot| role.cookie(slot));
                self.others.push(in_kernel(program, probe, place, probe.on_return(), cookie(Role::ENTRY))?);
                // The kernel awaits only a few returns of a function at once, and skips the others without a word.
                if probe.on_return() && probe.action == Action::Count && slot.is_some() {
                    self.others.push(in_kernel(program, probe, place, false, cookie(Role::AWAITS_RETURN))?);
                }
            }
            AttachPoint::Section => self.others.push(program.attach()?),
        }
        Ok(())
    }

    pub fn add_uprobes(&mut self, program: &ProgramMut<'_>, at: &Uprobes, pid: Pid, slot: Option<u32>) -> Result<()> {
        let &Uprobes { ref place, kind, on_return, pid_filter } = at;
        let (pid, session) = (pid_filter.map_or(-1, |_| pid.as_raw_pid()), kind == LinkKind::Session);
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
}

impl Drop for Links<'_> {
    fn drop(&mut self) {
        self.closer.borrow_mut().close(std::mem::take(&mut self.uprobes));
    }
}

/// Attaches a program to a tracepoint, or to the kernel function that `probe` names.
fn in_kernel(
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
