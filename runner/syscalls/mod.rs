//! Counts the system calls of a process tree in the kernel, with the programs of `bpf/syscalls.bpf.c`.

mod table;

use std::cell::Cell;
use std::collections::HashSet;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use libbpf_rs::libbpf_sys::{bpf_prog_get_info_by_fd, bpf_prog_info};
use libbpf_rs::{ErrorKind, Link, MapCore, MapFlags, Object, ObjectBuilder};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use self::skeleton::types::{member, slot, state, totals};
pub use self::table::{from_pprof, to_pprof};
use crate::format::Syscall;
use crate::host::Aligned;
use crate::probes::{capture, refused, sum};
use crate::problem::Problem;

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/syscalls.skel.rs"));
}

const NAMES: &[(u32, &str)] = include!(concat!(env!("OUT_DIR"), "/syscalls.rs"));
static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/syscalls.bpf.o")));

/// The loaded programs, which serve one execution at a time. Having one proves that this host and user can count.
pub struct Counter {
    object: Object,
    executions: Cell<u64>,
}

/// One execution. Every system call of the host is a little slower until it is dropped.
pub struct Counting<'c> {
    counter: &'c Counter,
    _links: Vec<Link>,
    missed_before: u64,
}

impl Counter {
    /// The error's message is a reason, such as "counting system calls needs root".
    pub fn new() -> Result<Self, Problem> {
        if !Path::new("/sys/kernel/btf/vmlinux").exists() {
            return Err(Problem::run("counting system calls needs a kernel with BTF")
                .help("boot a kernel built with CONFIG_DEBUG_INFO_BTF"));
        }
        let loaded = capture(|| ObjectBuilder::default().name("runner")?.open_memory(&OBJECT.0)?.load());
        Ok(Self { object: loaded.map_err(refused("counting system calls"))?, executions: Cell::new(0) })
    }

    /// Counts a process that waits to exec, from that exec on, with all its threads and children.
    pub fn attach(&self, held: Pid) -> Result<Counting<'_>, Problem> {
        let counting = self.begin()?;
        self.add(held, state::BEFORE_EXEC).map(|()| counting)
    }

    /// Counts the running processes that `list` gives, with all their threads and later children.
    pub fn attach_running(&self, list: impl Fn() -> Vec<Pid>) -> Result<Counting<'_>, Problem> {
        /// The second finds the children that were forked while the first was added, and so on.
        const LISTINGS: usize = 3;
        let (counting, mut added) = (self.begin()?, HashSet::new());
        for _ in 0..LISTINGS {
            list().into_iter().filter(|pid| added.insert(*pid)).try_for_each(|pid| self.add(pid, state::NEW))?;
        }
        Ok(counting)
    }

    fn begin(&self) -> Result<Counting<'_>, Problem> {
        self.executions.set(self.executions.get() + 1);
        step(|| {
            self.clear_below(slot::SLOTS)?;
            let links = self.object.progs_mut().map(|program| program.attach()).collect::<Result<_, _>>()?;
            self.set_execution(self.executions.get())?;
            Ok(Counting { counter: self, _links: links, missed_before: self.missed()? })
        })
    }

    fn clear_below(&self, end: slot) -> libbpf_rs::Result<()> {
        let (sums, zeros) = (self.map("sums"), vec![vec![0; size_of::<totals>()]; libbpf_rs::num_possible_cpus()?]);
        // The usual calls have low numbers, and come last.
        (0..end.0).rev().try_for_each(|at| sums.update_percpu(&at.to_ne_bytes(), &zeros, MapFlags::ANY))
    }

    /// Puts a process in the tree, unless it has ended.
    fn add(&self, pid: Pid, first: state) -> Result<(), Problem> {
        // A pidfd names the task whatever PID namespace the runner is in.
        let task = match pidfd_open(pid, PidfdFlags::empty()) {
            Err(Errno::SRCH) => return Ok(()),
            opened => opened.map_err(|errno| Problem::io("a process cannot be followed", &errno.into()))?,
        };
        let mut value = [0; size_of::<member>()];
        for (offset, field) in
            [(offset_of!(member, execution), self.executions.get()), (offset_of!(member, state), first.0.into())]
        {
            value[offset..][..size_of::<u64>()].copy_from_slice(&field.to_ne_bytes());
        }
        step(|| match self.map("members").update(&task.as_raw_fd().to_ne_bytes(), &value, MapFlags::ANY) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            updated => updated,
        })
    }

    fn set_execution(&self, number: u64) -> libbpf_rs::Result<()> {
        self.map("execution").update(&0_u32.to_ne_bytes(), &number.to_ne_bytes(), MapFlags::ANY)
    }

    /// How often the kernel has skipped a program, because it was already running on that CPU.
    fn missed(&self) -> libbpf_rs::Result<u64> {
        let of_program = |program: libbpf_rs::Program<'_>| {
            let (mut info, mut size) = (bpf_prog_info::default(), size_of::<bpf_prog_info>() as u32);
            // SAFETY: the kernel writes at most `size` bytes, and the struct points to nothing more to fill.
            match unsafe { bpf_prog_get_info_by_fd(program.as_fd().as_raw_fd(), &mut info, &mut size) } {
                0 => Ok(info.recursion_misses),
                negated => Err(libbpf_rs::Error::from_raw_os_error(-negated)),
            }
        };
        self.object.progs().map(of_program).sum()
    }

    fn map(&self, name: &str) -> libbpf_rs::Map<'_> {
        self.object.maps().find(|map| map.name() == name).expect("it is in the C source")
    }
}

impl Counting<'_> {
    /// Forgets the calls so far.
    pub fn restart(&self) -> Result<(), Problem> {
        step(|| self.counter.clear_below(slot::LOST))
    }

    /// Counts no further calls.
    pub fn stop(&self) -> Result<(), Problem> {
        step(|| self.counter.set_execution(0))
    }

    /// Each call that has returned at least once. The error's message is a reason.
    pub fn finish(self) -> Result<Vec<Syscall>, Problem> {
        let (counter, sums, mut calls) = (self.counter, self.counter.map("sums"), Vec::new());
        self.stop()?;
        let mut lost = step(|| counter.missed())? - self.missed_before;
        for number in 0..slot::SLOTS.0 {
            let cpus = step(|| sums.lookup_percpu(&number.to_ne_bytes(), MapFlags::ANY))?.unwrap_or_default();
            match sum(&cpus, offset_of!(totals, calls)) {
                0 => {}
                tasks if number == slot::LOST.0 => lost += tasks,
                count => calls.push(Syscall {
                    name: name(number),
                    calls: count as f64,
                    errors: sum(&cpus, offset_of!(totals, errors)) as f64,
                    time: sum(&cpus, offset_of!(totals, nanoseconds)) as f64 / 1e9,
                }),
            }
        }
        if lost > 0 {
            Err(Problem::run("the kernel dropped some events, so the counts may be short"))
        } else {
            Ok(calls)
        }
    }
}

fn step<T>(call: impl FnOnce() -> libbpf_rs::Result<T>) -> Result<T, Problem> {
    capture(call).map_err(refused("counting system calls"))
}

fn name(number: u32) -> String {
    match NAMES.iter().find(|(known, _)| *known == number) {
        Some((_, name)) => (*name).to_owned(),
        None if number == slot::COMPAT.0 => "[32-bit]".to_owned(),
        None if number == slot::INVALID.0 => "[invalid]".to_owned(),
        None => format!("syscall_{number}"),
    }
}
