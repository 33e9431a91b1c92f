//! A command made ready to start, and what to tell the user when it goes wrong.

use std::ffi::{CString, OsStr};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::LazyLock;

use super::spawn::{End, Ended, Finished, Launch, OomKill, Spawner, Stdout, Step};
use crate::host::{OWN_EXECUTABLE, Surroundings};
use crate::instrument::{Additions, Target, Wrapper, find_program};
use crate::plan::{Command, Job, Service, Work};
use crate::problem::Problem;
use crate::scenario::{self, Origin};
use crate::workloads;

/// Whether the kernel starts each program's stack at a random offset.
static IS_RANDOMIZED: LazyLock<bool> = LazyLock::new(|| {
    let flags = |file| i32::from_str_radix(std::fs::read_to_string(file).ok()?.trim(), 16).ok();
    flags("/proc/sys/kernel/randomize_va_space") != Some(0)
        && flags("/proc/self/personality").is_none_or(|flags| flags & libc::ADDR_NO_RANDOMIZE == 0)
});

pub struct Process {
    pub launch: Launch,
    /// Such as "the workload" or "the `setup` hook".
    role: String,
    /// The program as the scenario names it.
    name: String,
    origin: Origin,
    exit_codes: Vec<i32>,
    /// Empty unless a workload's `stdout` is a file.
    stdout_file: PathBuf,
}

/// Runs the commands of a hook. It is given up when one of `services` is readable.
pub fn run_hook(
    key: &str,
    commands: &[Command],
    surroundings: &Surroundings,
    cpus: &[usize],
    services: &[BorrowedFd<'_>],
    spawner: &mut Spawner<'_>,
) -> anyhow::Result<()> {
    for command in commands {
        let mut process =
            Process::new(format!("`{key}`"), command, &find_program(command, surroundings)?, surroundings, cpus)?;
        process.launch.is_hook = true;
        process.judge(&spawner.start(&process.launch, &Stdout::WithStderr)?.wait(None, services)?)?;
    }
    Ok(())
}

impl Process {
    /// Of two `additions` that set a variable, the later one wins.
    pub fn workload(job: &Job, target: &Target, additions: &[Additions<'_>], cpus: &[usize]) -> Result<Self, Problem> {
        let mut command = match &job.work {
            Work::Command(command) => command.clone(),
            Work::Builtin(builtin) => {
                let settings = serde_json::to_string(builtin).map_err(|error| Problem::run(error.to_string()))?;
                Command {
                    words: vec!["runner".into(), workloads::ARGUMENT.into(), settings],
                    origin: Origin::default(),
                    unexpanded: None,
                }
            }
        };
        let mut surroundings = target.surroundings.clone();
        let mut program = &target.program;
        for Additions { args, env, wrapper } in additions {
            command.append(args, job.shell);
            surroundings.env.extend(env.iter().map(|(name, value)| (name.into(), value.into())));
            if let Some(wrapper) = wrapper {
                program = &wrapper.program;
                command
                    .words
                    .splice(..0, [program.display().to_string()].into_iter().chain(wrapper.args.iter().cloned()));
            }
        }
        let mut process = Self::new("the workload".to_owned(), &command, program, &surroundings, cpus)?;
        if let Some(stdin) = &job.stdin {
            process.launch.stdin = c_string(stdin)?;
        }
        if let scenario::Stdout::File(path) = &job.stdout {
            process.stdout_file.clone_from(path);
        }
        process.launch.inherits_stderr = job.stderr == scenario::Stderr::Inherit;
        process.exit_codes.clone_from(&job.exit_codes);
        Ok(process)
    }

    pub fn service(service: &Service, command: &Command, target: &Target) -> Result<Self, Problem> {
        let role = format!("the service `{}`", service.name);
        let mut process = Self::new(role, command, &target.program, &target.surroundings, &service.cpus)?;
        (process.launch.suspend, process.launch.stop) = (true, Some(service.stop));
        Ok(process)
    }

    fn new(
        role: String,
        command: &Command,
        program: &Path,
        around: &Surroundings,
        cpus: &[usize],
    ) -> Result<Self, Problem> {
        let variable = |(name, value): (&_, &_)| c_string([name, OsStr::new("="), value].join(OsStr::new("")));
        let mut launch = Launch {
            program: c_string(program)?,
            args: command.words.iter().map(c_string).collect::<Result<_, _>>()?,
            env: around
                .env
                .iter()
                .map(|(name, value)| (name.as_os_str(), value.as_os_str()))
                .map(variable)
                .collect::<Result<_, _>>()?,
            cwd: c_string(&around.cwd)?,
            stdin: c"/dev/null".into(),
            stdout: None,
            inherits_stderr: false,
            user: around.user.clone(),
            cpus: cpus.to_vec(),
            suspend: false,
            is_hook: false,
            audit: false,
            survey: false,
            watch_leftovers: false,
            wants_run_delay: false,
            stop: None,
        };
        if !*IS_RANDOMIZED {
            launch.env.push(c_string(padding(&launch))?);
        }
        Ok(Self {
            launch,
            role,
            name: command.program().to_owned(),
            origin: command.origin.clone(),
            exit_codes: vec![0],
            stdout_file: PathBuf::new(),
        })
    }

    /// Passes an execution that succeeded.
    pub fn judge<'f>(&self, finished: &'f Finished) -> Result<&'f Ended, Problem> {
        let is_success = |status| ExitStatus::from_raw(status).code().is_some_and(|it| self.exit_codes.contains(&it));
        match &finished.end {
            End::Ended(ended) if is_success(ended.status) => Ok(ended),
            end => Err(self.explain(end).output(last_lines(&finished.stderr.text))),
        }
    }

    /// Passes an execution under a wrapper that ended with the `usual` status. Any other has done different work.
    pub fn judge_wrapped<'f>(
        &self,
        finished: &'f Finished,
        usual: i32,
        wrapper: &Wrapper,
    ) -> Result<&'f Ended, Problem> {
        match &finished.end {
            End::Ended(ended) if ended.status == usual => Ok(ended),
            end => Err(self.explain(end).help(wrapper.advice).output(last_lines(&finished.stderr.text))),
        }
    }

    /// What to say of an end that should not have come.
    pub fn explain(&self, end: &End) -> Problem {
        let role = &self.role;
        let problem = match end {
            End::Ended(ended) => {
                let status = ExitStatus::from_raw(ended.status);
                blame_memory(self.failed(status), status, ended.oom_kill)
            }
            End::Stalled => {
                Problem::run(format!("{role} was stopped by a signal, and was killed since nothing continued it"))
                    .help("it, or a process that it started, got SIGSTOP or a signal of job control, such as SIGTSTP")
            }
            End::NotStarted(step, error) => self.not_started(*step, error),
            End::TimedOut(timeout) => Problem::run(format!("{role} timed out after {timeout:?}, and was killed"))
                .help("raise `timeout` if it needs longer; `--on-failure missing` goes on without the sample"),
            End::WantedTerminal => Problem::run(format!("{role} tried to use the terminal, and was killed")).help(
                "commands cannot ask questions; in place of sudo, write `user: root` and run the runner under sudo",
            ),
        };
        problem.at(self.origin.location())
    }

    fn failed(&self, status: ExitStatus) -> Problem {
        let role = &self.role;
        match (status.code(), status.signal().and_then(signal_hook::low_level::signal_name)) {
            (Some(_), _) if self.launch.program.to_bytes() == OWN_EXECUTABLE.as_bytes() => {
                Problem::run("the built-in workload failed")
            }
            (Some(code), _) if self.launch.is_hook || self.launch.stop.is_some() => {
                Problem::run(format!("{role} exited with code {code}"))
            }
            (Some(code), _) => Problem::run(format!("{role} exited with code {code}")).help(format!(
                "if that is a success, add {code} to `exit-codes` (on the command line, `--exit-codes`)"
            )),
            (None, Some(signal)) => Problem::run(format!("{role} was killed by {signal}")),
            (None, None) => Problem::run(format!("{role} was ended by {status}")),
        }
    }

    fn not_started(&self, step: Step, error: &std::io::Error) -> Problem {
        let Launch { cwd, stdin, program, .. } = &self.launch;
        let what = match step {
            Step::Fork | Step::Terminal => format!("cannot start a process for {}", self.role),
            Step::Cpus => format!("cannot pin {} to its CPUs", self.role),
            Step::User => format!("cannot change the user for {}", self.role),
            Step::Cwd => format!("cannot enter the folder {}", cwd.to_string_lossy()),
            Step::Stdin => format!("cannot open {} as standard input", stdin.to_string_lossy()),
            Step::Stdout => {
                let path = self.stdout_file.display();
                format!("cannot create the file {path} for the standard output of {}", self.role)
            }
            Step::Exec => format!("cannot run `{}`", self.name),
        };
        let program = Path::new(OsStr::from_bytes(program.to_bytes()));
        let help = match (step, error.raw_os_error().unwrap_or_default(), &self.launch.user) {
            (Step::Exec, libc::ENOENT, _) if program.exists() => {
                "its `#!` line or its loader names a missing file".into()
            }
            (Step::Exec, libc::ENOENT, _) => {
                format!("it was looked for in {}; `setup` can build it", cwd.to_string_lossy())
            }
            (Step::Exec, libc::ENOEXEC, _) => "a script needs a first line such as `#!/bin/sh`".into(),
            (_, libc::EACCES, Some(user)) => {
                format!("commands run as {}; give that user access, or write `user: root`", user.name.display())
            }
            (Step::Exec, libc::EACCES, None) => format!("try `chmod +x {}`", self.name),
            (Step::Cwd, ..) => {
                "`cwd` starts from the scenario's folder, and must exist before `setup` runs in it".into()
            }
            (Step::Stdout, ..) => {
                "its path starts from the workload's folder, and must lead to a folder that exists".into()
            }
            (Step::Stdin, ..) => "`stdin` is the path of a file, from the workload's folder".into(),
            _ => "check this user's limits with `ulimit -a`".to_owned(),
        };
        Problem::io(&what, error).help(help)
    }
}

/// Adds the OOM killer to a failure that it is likely to have caused.
fn blame_memory(mut problem: Problem, status: ExitStatus, oom_kill: Option<OomKill>) -> Problem {
    let is_killed = status.signal() == Some(libc::SIGKILL);
    problem.message += match oom_kill {
        Some(OomKill::InCgroup) if is_killed => " from the OOM killer",
        Some(OomKill::InCgroup) => " after the OOM killer ended a process in its cgroup",
        Some(OomKill::OnHost) if is_killed => ", probably from the OOM killer",
        // A shell's code for a command that SIGKILL has ended.
        Some(OomKill::OnHost) if status.code() == Some(128 + libc::SIGKILL) => " after the OOM killer ended a process",
        _ => return problem,
    };
    problem
        .help("the host or a cgroup ran out of memory, and `dmesg` says which; give it more, or make the work smaller")
}

/// A variable that makes what the exec puts on the stack a whole number of pages. The stack's offset can change a
/// program's speed, so without randomization it must not depend on the lengths of a variant's words and variables.
fn padding(launch: &Launch) -> String {
    const PREFIX: &str = "RUNNER_PADDING=";
    let strings = launch.args.size() + launch.env.size() + launch.program.count_bytes() + 1;
    let size = strings + PREFIX.len() + 1 + size_of::<usize>();
    PREFIX.to_owned() + &"x".repeat(size.next_multiple_of(rustix::param::page_size()) - size)
}

pub fn stdout(planned: &scenario::Stdout) -> Result<Stdout, Problem> {
    Ok(match planned {
        scenario::Stdout::Discard => Stdout::Discard,
        scenario::Stdout::DevNull => Stdout::DevNull,
        scenario::Stdout::Pipe => Stdout::Pipe,
        scenario::Stdout::Inherit => Stdout::Inherit,
        scenario::Stdout::File(path) => Stdout::File(c_string(path)?),
    })
}

fn c_string(text: impl AsRef<OsStr>) -> Result<CString, Problem> {
    CString::new(text.as_ref().as_bytes()).map_err(|_| Problem::input("a command cannot hold a NUL character"))
}

pub fn last_lines(text: &str) -> &str {
    const LINES: usize = 20;
    const BYTES: usize = 4 << 10;
    let text = text.trim_end();
    let text = &text[text.ceil_char_boundary(text.len().saturating_sub(BYTES))..];
    text.rmatch_indices('\n').nth(LINES - 1).map_or(text, |(at, _)| &text[at + 1..])
}
