//! Notices that the runner was suspended, and keeps a clock that stands still meanwhile.
//!
//! A stop signal, a cgroup's freezer and a system suspend all make `epoll_wait` fail with EINTR, even in a thread that
//! blocks every signal. A busy host does not. So one thread waits there, and wakes now and then to note the time.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{Timespec, epoll};
use rustix::time::{ClockId, clock_gettime};

/// How often the thread notes the time. A pause is taken for longer than it was by at most this much.
const HEARTBEAT: Duration = Duration::from_millis(100);
/// A gap this long is a pause even with no EINTR, as when it began while the thread was awake.
const LONGEST_GAP: Duration = Duration::from_secs(2);

static STATE: Mutex<State> = Mutex::new(State { paused: Duration::ZERO, skipped: Duration::ZERO, last_beat: None });
static BEAT: Condvar = Condvar::new();

struct State {
    paused: Duration,
    /// The part of `paused` that the monotonic clock has counted, which leaves out a system suspend by itself.
    skipped: Duration,
    /// By the boot clock. `None` while nothing watches.
    last_beat: Option<Duration>,
}

/// Pauses are noticed until this is dropped.
pub struct Watch(Option<(io::PipeWriter, JoinHandle<()>)>);

impl Watch {
    pub fn start() -> io::Result<Self> {
        let (dropped, alive) = io::pipe()?;
        let set = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&set, &dropped, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        let thread = std::thread::Builder::new().name("pauses".into()).spawn(move || {
            watch(&set);
            drop(dropped);
        })?;
        Ok(Self(Some((alive, thread))))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.0.take() {
            drop(alive);
            let _ = thread.join();
        }
    }
}

/// For how long this process has been paused. It grows with every pause, however short.
pub fn total() -> Duration {
    current().paused
}

/// The time by a clock that stands still during a pause. It can go back by a heartbeat when a short one is noticed.
pub fn now() -> Instant {
    let state = current();
    Instant::now() - state.skipped
}

/// The time since an earlier [`now`].
pub fn elapsed(since: Instant) -> Duration {
    now().saturating_duration_since(since)
}

/// The state, once the thread has accounted for a pause that may just have ended.
fn current() -> MutexGuard<'static, State> {
    let is_overdue = |state: &mut State| state.last_beat.is_some_and(|at| boot_time() > at + HEARTBEAT * 3 / 2);
    BEAT.wait_while(lock(), is_overdue).unwrap_or_else(PoisonError::into_inner)
}

fn watch(set: &OwnedFd) {
    // SAFETY: the set is initialized before it is used, and the mask is this thread's alone.
    unsafe {
        let mut all = MaybeUninit::uninit();
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), std::ptr::null_mut());
    }
    let mut last = (boot_time(), Instant::now());
    lock().last_beat = Some(last.0);
    loop {
        let mut events = [MaybeUninit::uninit()];
        let woken = epoll::wait(set, &mut events, Timespec::try_from(HEARTBEAT).ok().as_ref());
        let woken = woken.map(|(events, _)| events.len());
        let mut state = lock();
        let (boot, monotonic) = std::mem::replace(&mut last, (boot_time(), Instant::now()));
        let is_interrupted = woken == Err(rustix::io::Errno::INTR);
        if is_interrupted || last.0 - boot > LONGEST_GAP {
            state.paused += last.0 - boot;
            state.skipped += last.1 - monotonic;
        }
        state.last_beat = (is_interrupted || woken == Ok(0)).then_some(last.0);
        BEAT.notify_all();
        if state.last_beat.is_none() {
            return;
        }
    }
}

fn lock() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn boot_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default()
}
