//! Reads the records that the kernel writes for a sampler's events. perf_event_open(2) gives their layout.
//!
//! The parser of `perf_event` will not do: it drops the time of all but samples, and misreads a sample with no registers.
//! Nor will `linux-perf-event-reader`: it drops the ABI of the registers, by which a 32-bit process is known.

use std::collections::HashMap;
use std::ffi::{CStr, OsStr};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use perf_event_open_sys::bindings as sys;

use super::machine::{Registers, SAMPLED_REGISTERS};

/// What an event's samples are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// What a thread is doing, so many times a second.
    Periodic,
    /// The top of the stack with which a thread leaves its CPU.
    Switch,
    /// The whole of that stack. These have a ring of their own, which keeps only as many as it has room for.
    Stack,
    /// One thread, or an interrupt, makes another runnable. Those of other programs' threads are ignored.
    Wake,
}

pub enum Record {
    Sample(Role, Sample),
    Mapped(Mapped),
    Exec {
        pid: u32,
    },
    /// A new process, or a new thread if `pid` is `parent`.
    Fork {
        pid: u32,
        parent: u32,
        thread: u32,
        parent_thread: u32,
    },
    /// A thread that was there before the sampling began.
    Found {
        pid: u32,
        thread: u32,
        /// Where it is blocked, if it is. The registers are missing if they could not be read.
        blocked: Option<Sample>,
    },
    SwitchOut {
        pid: u32,
        thread: u32,
        is_preempted: bool,
    },
    SwitchIn {
        pid: u32,
        thread: u32,
    },
    /// The reader has found a thread in the wait that began at `since`.
    StillBlocked {
        thread: u32,
        since: u64,
        /// A copy of its stack, if the kernel took none.
        whole: Option<Sample>,
    },
    Exit {
        pid: u32,
        thread: u32,
    },
    Lost(u64),
    Throttled,
}

impl Record {
    /// About the bytes that it takes up.
    pub fn size(&self) -> usize {
        match self {
            Self::Sample(_, sample)
            | Self::Found { blocked: Some(sample), .. }
            | Self::StillBlocked { whole: Some(sample), .. } => size_of::<Self>() + sample.stack.len(),
            _ => size_of::<Self>(),
        }
    }
}

#[derive(Clone, Default)]
pub struct Sample {
    pub pid: u32,
    pub thread: u32,
    /// The events since the previous sample.
    pub period: u64,
    /// Innermost first.
    pub kernel_chain: Vec<u64>,
    /// What the kernel found by following frame pointers, which is right only for code that keeps them.
    pub user_chain: Vec<u64>,
    /// A tracepoint's fields.
    pub raw: Vec<u8>,
    /// A thread that has left user mode for good has none.
    pub registers: Option<Registers>,
    /// The memory from the stack pointer up. A 32-bit process's is left out, since nothing here can read it.
    pub stack: Vec<u8>,
    pub extent: Extent,
}

/// Why a copy of a stack ends where it does.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Extent {
    /// It has the size that was asked for.
    #[default]
    Full,
    /// The stack ends there, or its next page is not in memory.
    Short,
    Of32Bit,
}

/// What the kernel tells of a mapped file beside its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    BuildId(Vec<u8>),
    Inode(u64),
    Unknown,
}

/// Memory that became executable.
pub struct Mapped {
    pub pid: u32,
    pub addresses: Range<u64>,
    pub offset: u64,
    pub identity: Identity,
    pub path: PathBuf,
}

/// A record and its time. Other kinds than ours give `None`. `roles` are by the events' ids.
pub fn parse(kind: u32, misc: u32, body: &[u8], roles: &HashMap<u64, Role>) -> Option<(u64, Record)> {
    let mut fields = Fields(body);
    let record = match kind {
        sys::PERF_RECORD_SAMPLE => return sample(*roles.get(&fields.u64()?)?, fields),
        sys::PERF_RECORD_MMAP2 => {
            let (pid, _thread, start, length, offset) =
                (fields.u32()?, fields.u32()?, fields.u64()?, fields.u64()?, fields.u64()?);
            let (file, _access) = (fields.bytes(24)?, fields.u64()?);
            Record::Mapped(Mapped {
                pid,
                addresses: start..start.checked_add(length)?,
                offset,
                identity: match misc & sys::PERF_RECORD_MISC_MMAP_BUILD_ID {
                    0 => Identity::Inode(Fields(&file[8..]).u64()?),
                    _ => file[4..].get(..file[0].into()).map_or(Identity::Unknown, |id| Identity::BuildId(id.to_vec())),
                },
                path: OsStr::from_bytes(CStr::from_bytes_until_nul(fields.0).ok()?.to_bytes()).into(),
            })
        }
        sys::PERF_RECORD_COMM if misc & sys::PERF_RECORD_MISC_COMM_EXEC != 0 => Record::Exec { pid: fields.u32()? },
        sys::PERF_RECORD_FORK => Record::Fork {
            pid: fields.u32()?,
            parent: fields.u32()?,
            thread: fields.u32()?,
            parent_thread: fields.u32()?,
        },
        sys::PERF_RECORD_SWITCH if misc & sys::PERF_RECORD_MISC_SWITCH_OUT != 0 => {
            let is_preempted = misc & sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0;
            Record::SwitchOut { pid: fields.u32()?, thread: fields.u32()?, is_preempted }
        }
        sys::PERF_RECORD_SWITCH => Record::SwitchIn { pid: fields.u32()?, thread: fields.u32()? },
        sys::PERF_RECORD_EXIT => {
            let (pid, _parent, thread) = (fields.u32()?, fields.u32()?, fields.u32()?);
            Record::Exit { pid, thread }
        }
        sys::PERF_RECORD_LOST => Record::Lost(fields.u64().and_then(|_id| fields.u64())?),
        sys::PERF_RECORD_THROTTLE => Record::Throttled,
        _ => return None,
    };
    // The time comes last but for the event's id.
    Some((Fields(body.last_chunk::<16>()?).u64()?, record))
}

fn sample(role: Role, mut fields: Fields<'_>) -> Option<(u64, Record)> {
    let (pid, thread, time, period) = (fields.u32()?, fields.u32()?, fields.u64()?, fields.u64()?);
    let mut sample = Sample { pid, thread, period, ..Sample::default() };
    let mut context = 0;
    for _ in 0..fields.u64()? {
        match (fields.u64()?, context) {
            // A marker says whose addresses follow.
            (marker @ sys::PERF_CONTEXT_MAX.., _) => context = marker,
            (address, sys::PERF_CONTEXT_KERNEL) => sample.kernel_chain.push(address),
            (address, sys::PERF_CONTEXT_USER) => sample.user_chain.push(address),
            _ => {}
        }
    }
    if matches!(role, Role::Switch | Role::Wake) {
        let length = fields.u32()?;
        sample.raw = fields.bytes(length.into())?.to_vec();
    }
    let abi = u32::try_from(fields.u64()?).ok()?;
    if abi != sys::PERF_SAMPLE_REGS_ABI_NONE {
        let mut registers = Fields(fields.bytes(u64::from(SAMPLED_REGISTERS.count_ones()) * 8)?);
        sample.registers = Registers::from_sampled(|| registers.u64());
    }
    let room = fields.u64()?;
    if room > 0 && abi == sys::PERF_SAMPLE_REGS_ABI_64 {
        let (stack, used) = (fields.bytes(room)?, fields.u64()?);
        sample.stack = stack.get(..usize::try_from(used).ok()?)?.to_vec();
        sample.extent = if used < room { Extent::Short } else { Extent::Full };
    } else if abi == sys::PERF_SAMPLE_REGS_ABI_32 {
        sample.extent = Extent::Of32Bit;
    }
    Some((time, Record::Sample(role, sample)))
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    fn u32(&mut self) -> Option<u32> {
        Some(u32::from_ne_bytes(self.bytes(4)?.try_into().ok()?))
    }

    fn u64(&mut self) -> Option<u64> {
        Some(u64::from_ne_bytes(self.bytes(8)?.try_into().ok()?))
    }
}
