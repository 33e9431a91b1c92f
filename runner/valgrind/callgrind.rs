//! Has Callgrind count a process tree, and adds up what it reports.
//!
//! Under Valgrind a forked child starts with its parent's counts, and an exec loses all so far. Callgrind can write its
//! counts out and clear them as a function is entered, so it does that before each of the two. A program that is executed
//! would overwrite the files of the one before it, so all processes write into the same two FIFOs.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::JoinHandle;

use rustix::fs::{CWD, Mode};

use crate::format::Map;
use crate::host::user::User;
use crate::host::{Scratch, Surroundings};
use crate::instrument::Wrapper;
use crate::problem::Problem;

const DUMPS: &str = "dumps";
const LOG: &str = "log";
/// Valgrind adds a symbol's version to its name where there are several.
const FORKS: [&str; 7] = ["fork", "_Fork", "vfork", "posix_spawn", "posix_spawn@*", "posix_spawnp", "posix_spawnp@*"];
const EXECS: [&str; 4] = ["execve", "execveat", "fexecve", "syscall.Exec"];
/// Callgrind runs code up to 100 times slower, and takes a moment to start each program.
const SLOWDOWN: u32 = 200;
const ADVICE: &str = "it worked without Valgrind, which lacks some instructions and system calls, and runs no setuid program: \
                      run it under `valgrind --tool=none` to see why, or remove `simulated-instructions`";
const HASH_SEED: u32 = 1;

/// The FIFOs of one variant.
pub struct Callgrind(Scratch);

/// One execution's output, as it is being read.
pub struct Reading {
    dumps: Drain<Dumps>,
    log: Drain<Log>,
}

#[derive(Default)]
struct Dumps {
    count: u64,
    instructions: u64,
}

/// By process id.
type Log = HashMap<u32, Events>;

#[derive(Default)]
struct Events {
    programs: u64,
    dumps: u64,
    forks: u64,
    execs: u64,
    /// It wrote a dump before it ran a program of its own, so that dump holds whatever its parent had not written.
    is_forked: bool,
    /// The C library's `fork` goes on to call `_Fork`.
    is_in_fork: bool,
    has_ended: bool,
}

/// A thread that reads the lines of a FIFO. It meets the end once this writer and the workload's are all closed.
struct Drain<T> {
    writer: File,
    thread: JoinHandle<T>,
}

impl Callgrind {
    pub fn new(user: Option<&User>) -> Result<Self, Problem> {
        let scratch = Scratch::new()?;
        let make = |name| -> io::Result<()> {
            let path = scratch.path().join(name);
            rustix::fs::mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR)?;
            std::os::unix::fs::chown(path, user.map(|it| it.uid), user.map(|it| it.gid))
        };
        let made = [DUMPS, LOG].into_iter().try_for_each(make).and_then(|()| scratch.open_to(user));
        made.map_err(|error| Problem::io("cannot create a FIFO for Valgrind", &error))?;
        Ok(Self(scratch))
    }

    pub fn wrapper(&self, valgrind: &Path) -> Wrapper {
        let path = |name| self.0.path().join(name).display().to_string().replace('%', "%%");
        let flags = "--command-line-only=yes --tool=callgrind --verbose --vgdb=no --trace-children=yes --combine-dumps=yes \
                     --dump-line=no";
        let args = (flags.split(' ').map(str::to_owned))
            .chain(FORKS.iter().chain(&EXECS).map(|function| format!("--dump-before={function}")))
            .chain([
                format!("--callgrind-out-file={}", path(DUMPS)),
                format!("--log-file={}", path(LOG)),
                "--".to_owned(),
            ]);
        Wrapper { program: valgrind.to_owned(), args: args.collect(), slowdown: SLOWDOWN, advice: ADVICE }
    }

    pub fn listen(&self) -> io::Result<Reading> {
        let path = |name| self.0.path().join(name);
        Ok(Reading { dumps: Drain::start(&path(DUMPS), add_dump)?, log: Drain::start(&path(LOG), add_event)? })
    }
}

/// The variables that make a count repeat, and that let Go run at all: Callgrind aborts on the signals with which it preempts.
pub fn environment(around: &Surroundings) -> Map<String> {
    let go_debug = around.env.get(OsStr::new("GODEBUG")).map_or(String::new(), |own| format!("{},", own.display()));
    let mut env = around.hash_seeds(HASH_SEED);
    env.insert("GODEBUG".to_owned(), go_debug + "asyncpreemptoff=1");
    env
}

/// Such as `3.19.0`. Another release may offer the program other processor features, and so other code.
pub fn version(valgrind: &Path) -> Option<String> {
    let output = Command::new(valgrind).arg("--version").stdin(Stdio::null()).output().ok()?;
    Some(String::from_utf8_lossy(&output.stdout).trim().strip_prefix("valgrind-")?.to_owned())
}

impl Reading {
    /// The instructions and the programs of the whole tree, which has ended, or why the sum would be wrong.
    pub fn total(self) -> Result<(u64, u64), &'static str> {
        let (dumps, log) = (self.dumps.finish(), self.log.finish());
        let sum = |count: fn(&Events) -> u64| log.values().map(count).sum::<u64>();
        let (forks, children) = (sum(|it| it.forks), sum(|it| it.is_forked.into()));
        if children < forks || log.values().any(|it| !it.has_ended) {
            Err("one of its processes was killed, or was left running, before Valgrind could report it")
        } else if children > forks || log.values().any(|it| it.programs > it.execs + 1) {
            Err(
                "it forks or execs by a bare system call or in code with no symbols, so work would count twice or not at all",
            )
        } else if dumps.count == 0 || dumps.count != sum(|it| it.dumps) {
            Err("what Valgrind wrote could not be read")
        } else {
            Ok((dumps.instructions, sum(|it| it.programs)))
        }
    }
}

fn add_dump(dumps: &mut Dumps, line: &str) -> Option<()> {
    dumps.instructions = dumps.instructions.checked_add(line.strip_prefix("summary: ")?.parse().ok()?)?;
    dumps.count += 1;
    Some(())
}

/// Reads `==7== Command: ls` and `--7-- Start dumping at BB 30863 (--dump-before=fork)...`.
fn add_event(log: &mut Log, line: &str) -> Option<()> {
    let (marked, message) = line.split_once(' ')?;
    let pid = marked.trim_matches(['=', '-']).parse().ok()?;
    if message.starts_with("Command: ") {
        log.entry(pid).or_default().programs += 1;
        return Some(());
    }
    let (_, trigger) = message.strip_prefix("Start dumping at BB ")?.strip_suffix(")...")?.split_once(" (")?;
    let events = log.entry(pid).or_default();
    events.dumps += 1;
    events.is_forked |= events.programs == 0;
    let function = trigger.strip_prefix("--dump-before=");
    let was_in_fork = std::mem::replace(&mut events.is_in_fork, function == Some("fork"));
    match function {
        Some(function) if EXECS.contains(&function) => events.execs += 1,
        Some("_Fork") if was_in_fork => {}
        Some(_) => events.forks += 1,
        None => events.has_ended |= trigger == "Prg.Term.",
    }
    Some(())
}

impl<T: Default + Send + 'static> Drain<T> {
    fn start(fifo: &Path, add: fn(&mut T, &str) -> Option<()>) -> io::Result<Self> {
        // Opening one end alone would wait for the other.
        let writer = File::options().read(true).write(true).open(fifo)?;
        let lines = BufReader::new(File::open(fifo)?).split(b'\n').map_while(Result::ok);
        let read = move || {
            let mut found = T::default();
            for line in lines {
                add(&mut found, &String::from_utf8_lossy(&line));
            }
            found
        };
        Ok(Self { writer, thread: std::thread::Builder::new().spawn(read)? })
    }

    fn finish(self) -> T {
        drop(self.writer);
        self.thread.join().unwrap_or_default()
    }
}
