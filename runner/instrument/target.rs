//! The program that a workload or a service runs, and as whom.

use std::path::PathBuf;

use rustix::process::Pid;

use super::RunningProcess;
use crate::host::scout::Located;
use crate::host::user::{self, User};
use crate::host::{OWN_EXECUTABLE, Surroundings};
use crate::plan::{Builtin, Command, Job, Service, ServiceProcess, Work};
use crate::problem::Problem;
use crate::scenario::Origin;

/// What instruments need to know of a process before they are given its pid.
#[derive(Clone)]
pub struct Target {
    pub program: PathBuf,
    /// The words of its command, if the runner starts it.
    pub words: Vec<String>,
    pub builtin: Option<Builtin>,
    pub surroundings: Surroundings,
    /// For a service, a number that no other one which runs at the same time has.
    pub service: Option<usize>,
    /// The process, if it already runs. Nothing of `surroundings` is then its own.
    pub running: Option<Pid>,
    /// The files of probes that it has in a root of its own, by the names that the probes give them.
    pub located: Located,
}

impl Target {
    pub fn workload(job: &Job) -> Result<Self, Problem> {
        let around = |user| Surroundings::new(&job.cwd, &job.env, user);
        let (program, words, builtin, surroundings) = match &job.work {
            Work::Builtin(builtin) => (OWN_EXECUTABLE.into(), Vec::new(), Some(builtin.clone()), around(None)),
            Work::Command(command) => {
                let surroundings = around(account(&job.user)?);
                (find_program(command, &surroundings)?, command.words.clone(), None, surroundings)
            }
        };
        Ok(Self { program, words, builtin, surroundings, service: None, running: None, located: Located::new() })
    }

    /// `number` is `None` for a service that is only being vetted.
    pub fn service(service: &Service, number: Option<usize>) -> Result<Self, Problem> {
        let surroundings = Surroundings::new(&service.cwd, &service.env, account(&service.user)?);
        match &service.process {
            ServiceProcess::Started(command) => {
                let program = find_program(command, &surroundings)?;
                Ok(Self {
                    program,
                    words: command.words.clone(),
                    builtin: None,
                    surroundings,
                    service: number,
                    running: None,
                    located: Located::new(),
                })
            }
            ServiceProcess::Running(running) => {
                Ok(Self::running(&RunningProcess::find(running)?, surroundings, number))
            }
        }
    }

    pub fn running(process: &RunningProcess, surroundings: Surroundings, number: Option<usize>) -> Self {
        // It outlives its case, so the number must differ from that of a later case's service too.
        let service = number.map(|number| (process.pid.as_raw_pid() as usize) << 32 | number);
        Self {
            program: process.program.clone(),
            words: Vec::new(),
            builtin: None,
            surroundings,
            service,
            running: Some(process.pid),
            located: Located::new(),
        }
    }
}

/// The account that commands change to, if it is not the runner's own.
pub fn account(user: &Option<(String, Origin)>) -> Result<Option<User>, Problem> {
    let Some((name, origin)) = user else { return Ok(user::invoking()) };
    let found = user::find(name).ok_or_else(|| {
        origin.problem(format!("this host has no user `{name}`")).help("name an account from `getent passwd`")
    })?;
    if found.uid == rustix::process::geteuid().as_raw() {
        return Ok(None);
    }
    if !user::is_root() {
        let problem = Problem::run(format!("running a command as `{name}` needs root")).at(origin.location());
        return Err(problem.help(format!("run `{}`", user::sudo_command())));
    }
    Ok(Some(found))
}

pub fn find_program(command: &Command, surroundings: &Surroundings) -> Result<PathBuf, Problem> {
    let name = command.program();
    surroundings.find_program(name).ok_or_else(|| {
        let help = if name.contains(' ') {
            "each item of a list is one word; for several commands in a hook, write a list of lists".to_owned()
        } else if name.contains('=') {
            "set variables under `env`, or start the command with `env`".to_owned()
        } else if surroundings.cwd.join(name).is_file() {
            format!("for the file in the workload's folder, write `./{name}`")
        } else if user::invoking().is_some() {
            "install it, or give its path; sudo may have replaced PATH".to_owned()
        } else {
            "install it, or give its path; a shell's own command needs `shell: true`".to_owned()
        };
        Problem::run(format!("there is no program `{name}` on PATH")).at(command.origin.location()).help(help)
    })
}
