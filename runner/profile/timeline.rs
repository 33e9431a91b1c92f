//! What each thread of one execution did, and when. Times are nanoseconds of the monotonic clock.

use std::collections::HashMap;

#[derive(Default)]
pub struct Timeline {
    /// By the thread's id.
    pub threads: HashMap<u32, Thread>,
    /// It had too many waits to keep, so the later ones are lacking.
    pub is_cut: bool,
}

#[derive(Default)]
pub struct Thread {
    pub pid: u32,
    /// The thread that made it, if that was seen.
    pub parent: Option<u32>,
    pub start: u64,
    /// `None` if it outlived the execution.
    pub end: Option<u64>,
    /// In their order, as are the waits.
    pub ticks: Vec<Tick>,
    pub waits: Vec<Wait>,
}

/// A sample of a running thread.
#[derive(Clone, Copy)]
pub struct Tick {
    pub time: u64,
    /// The time on a CPU that it stands for.
    pub period: u64,
    pub cpu: u32,
    pub stack: u32,
}

/// A stretch off the CPU. The thread is blocked until it is woken, and then waits for a CPU.
#[derive(Clone, Copy)]
pub struct Wait {
    pub start: u64,
    /// `start` if it was never blocked, and `end` if the wakeup was not seen.
    pub woken: u64,
    pub end: u64,
    pub waker: Waker,
    /// The CPU on which it went on.
    pub cpu: u32,
    pub stack: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waker {
    /// The thread was preempted, or is new.
    Needless,
    Unseen,
    /// A timer or a device.
    Interrupt,
    Thread(u32),
    /// A soft interrupt ran in this thread. It is the sender if the wait was for a socket on loopback.
    SoftInterrupt(u32),
}
