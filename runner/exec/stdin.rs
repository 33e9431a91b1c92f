//! Copies a standard input that can be read only once into a file, so that every execution gets all of it.

use std::cell::RefCell;
use std::fs::{File, Metadata, Permissions};
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::thread::{Gid, Uid, set_thread_gid, set_thread_groups, set_thread_uid};

use super::interrupt::Interrupt;
use crate::format::{Warning, WarningKind};
use crate::host::Scratch;
use crate::host::user::User;
use crate::plan::Job;
use crate::problem::Problem;

const MOST_BYTES: u64 = 1 << 30;
/// How long a stream may take before the user is told what the runner waits for.
const QUIET_WAIT: Duration = Duration::from_secs(1);

/// The streams that have been read. Dropping it removes their copies.
#[derive(Default)]
pub struct Spools(RefCell<Vec<Spool>>);

struct Spool {
    source: PathBuf,
    /// The stream's device and inode, since one may have several names.
    identity: (u64, u64),
    input: Input,
    _folder: Scratch,
}

/// What an execution opens as its standard input.
#[derive(Clone)]
pub struct Input {
    pub path: PathBuf,
    is_truncated: bool,
}

impl Spools {
    /// The input of a job that has a `stdin`. `on_wait` is called once if a stream is slow to end.
    /// It `may_be_fed` if its `prepare` has left a process running, as one that writes to a FIFO must.
    pub fn input(
        &self,
        job: &Job,
        may_be_fed: bool,
        user: Option<&User>,
        interrupt: &Interrupt,
        on_wait: &dyn Fn(&Path),
    ) -> Result<Option<Input>> {
        let Some(source) = &job.stdin else { return Ok(None) };
        let direct = |path: PathBuf| Ok(Some(Input { path, is_truncated: false }));
        // The launch explains a file that is not there.
        let Ok(metadata) = source.metadata() else { return direct(source.clone()) };
        // In the workload, these names would mean its own descriptors.
        let is_descriptor = source == Path::new("/dev/stdin")
            || ["/dev/fd", "/proc/self/fd"].iter().any(|folder| source.parent() == Some(Path::new(folder)));
        let is_own_stdin = is_descriptor && is_stdin(&metadata);
        let is_stream = metadata.file_type().is_fifo() || is_own_stdin && io::stdin().is_terminal();
        if is_descriptor && !is_stream {
            // A socket has no path, and nor has a here-document, which is a deleted file.
            if let Ok(path) = source.canonicalize() {
                return direct(path);
            }
        } else if !is_stream || !is_descriptor && (may_be_fed || is_fed_by_prepare(job, source)) {
            return direct(source.clone());
        }

        let (mut spools, identity) = (self.0.borrow_mut(), (metadata.dev(), metadata.ino()));
        // A FIFO in a scratch folder goes with its case, and the next one may get its inode.
        spools.retain(|spool| spool.source.exists());
        if let Some(spool) = spools.iter().find(|spool| spool.identity == identity) {
            return Ok(Some(spool.input.clone()));
        }
        let stream = match is_own_stdin {
            true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
            false => open_as(source, user.filter(|_| !is_descriptor)),
        };
        // Commands may run as any user, so all may read the copy. None may list its folder, or guess its name.
        let folder = Scratch::new()?;
        std::fs::set_permissions(folder.path(), Permissions::from_mode(0o711))?;
        let (file, path) = tempfile::Builder::new().rand_bytes(12).tempfile_in(folder.path())?.keep()?;
        file.set_permissions(Permissions::from_mode(0o444))?;
        let copied = stream
            .map_err(Into::into)
            .and_then(|stream| copy(&stream, &file, MOST_BYTES, job.timeout, interrupt, &|| on_wait(source)));
        let is_truncated = copied.with_context(|| format!("cannot read {} as standard input", source.display()))?;
        // Else the kernel would write the copy to the disk during the first samples.
        file.sync_all()?;
        log::debug!("copied the stream {} to {}", source.display(), path.display());
        let input = Input { path, is_truncated };
        spools.push(Spool { source: source.clone(), identity, input: input.clone(), _folder: folder });
        Ok(Some(input))
    }
}

impl Input {
    /// The size of a regular file.
    pub fn size(&self) -> Option<u64> {
        self.path.metadata().ok().filter(Metadata::is_file).map(|file| file.len())
    }

    /// Warns that the variant named `label` gets only the start of its stream, if that was cut.
    pub fn warning(&self, label: &str) -> Option<Warning> {
        let message =
            format!("{label} gets only the first {} GiB of the stream on its standard input", MOST_BYTES >> 30);
        let warning = Warning::new(WarningKind::TruncatedStdin, message);
        self.is_truncated.then(|| warning.advice("save the stream in a file, and give that as `stdin`"))
    }
}

/// Opens a stream with the rights of `user`, so that sudo gives a scenario no stream that its workload could not read.
fn open_as(stream: &Path, user: Option<&User>) -> io::Result<File> {
    let open = || {
        if let Some(user) = user {
            set_thread_groups(&Vec::from_iter(user.groups.iter().copied().map(Gid::from_raw)))?;
            set_thread_gid(Gid::from_raw(user.gid))?;
            set_thread_uid(Uid::from_raw(user.uid))?;
        }
        // A plain open of a FIFO would wait for a writer, where no signal or timeout is seen.
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(stream)
    };
    // The change of user ends with this thread.
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, open)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn is_stdin(file: &Metadata) -> bool {
    rustix::fs::fstat(io::stdin()).is_ok_and(|own| (own.st_dev, own.st_ino) == (file.dev(), file.ino()))
}

/// A FIFO that `prepare` names gets new data for each execution.
fn is_fed_by_prepare(job: &Job, fifo: &Path) -> bool {
    let name = fifo.file_name().unwrap_or_default().to_string_lossy();
    let words = job.hooks.prepare.iter().flat_map(|command| &command.words);
    words.flat_map(|word| word.split(|c: char| c.is_whitespace() || "/<>&;'\"=()".contains(c))).any(|part| part == name)
}

/// Copies up to `limit` bytes, and tells whether the stream had more.
fn copy(
    mut stream: &File,
    mut to: &File,
    limit: u64,
    timeout: Option<Duration>,
    interrupt: &Interrupt,
    on_wait: &dyn Fn(),
) -> Result<bool> {
    let (started, mut on_wait) = (Instant::now(), Some(on_wait));
    let (mut chunk, mut room) = (vec![0; 64 << 10], limit);
    loop {
        interrupt.check()?;
        on_wait.take_if(|_| started.elapsed() >= QUIET_WAIT).inspect(|tell| tell());
        if let Some(timeout) = timeout.filter(|timeout| started.elapsed() >= *timeout) {
            let problem = Problem::run(format!("it did not end within the timeout of {timeout:?}"));
            return Err(problem.help("check that something writes to it and then closes it").into());
        }
        let mut events = [PollFd::new(&stream, PollFlags::IN), PollFd::new(interrupt, PollFlags::IN)];
        match poll(&mut events, Timespec::try_from(QUIET_WAIT / 10).ok().as_ref()) {
            Err(rustix::io::Errno::INTR) => continue,
            polled => polled?,
        };
        if events[0].revents().is_empty() {
            continue;
        }
        let length = match stream.read(&mut chunk) {
            Ok(0) => return Ok(false),
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => continue,
            read => read? as u64,
        };
        to.write_all(&chunk[..length.min(room) as usize]).context("cannot write its copy")?;
        let Some(left) = room.checked_sub(length) else { return Ok(true) };
        room = left;
    }
}
