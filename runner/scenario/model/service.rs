//! The keys of a service.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Command, Counter, Hook, Named, OneOrMore};
use crate::scenario::field::{Count, Cpus, Field, Placed, Text, keywords};

/// A server that the workload drives. It gets the params of the case and the variant, the variant's `env`, and the
/// workload's `{{ tmp }}`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Service {
    /// A list of words, or a line. It must stay in the foreground: one that starts a daemon and exits counts as dead.
    /// `{{ port }}` is a free port for it, the same throughout a case and variant. To listen there after a restart it
    /// must set `SO_REUSEADDR`, as nearly all servers do.
    pub command: Option<Command>,
    /// In place of `command`: the id of a process that already runs. It is never started, stopped or signalled, so
    /// `restart`, `stop`, `cpus` and `ready.log` are refused. So are a thread's id, a kernel thread, and the runner or
    /// its ancestors.
    pub pid: Option<Field<Count<1, { i32::MAX as u64 }>>>,
    /// In place of `command`: a file that starts with such an id, from `cwd`. It is read for each case and variant. If
    /// `setup` starts the daemon, the runner waits for the file for `ready.timeout`, or else 5s. A process that is
    /// younger than its pidfile is refused, since the id has been reused.
    pub pidfile: Option<Text>,
    /// Run the command and the hooks with `/bin/sh`. Params are quoted, and a probe's `self` is the shell.
    pub shell: Option<Field<bool>>,
    /// How to tell that it can serve. With none, it is taken to be ready at once.
    pub ready: Option<Placed<Ready>>,
    /// `round`, the default, gives each sample a fresh process with its own `warmup`, and runs one variant's at a time.
    /// `never` keeps one for each variant, all side by side, for a server that is slow to start.
    pub restart: Option<Field<Restart>>,
    /// How to end it.
    #[serde(default)]
    pub stop: Stop,
    /// Events to count over its threads and children during each execution. Each adds the metric `<service>.<event>`.
    /// They see only the top-level params.
    #[serde(default)]
    pub counters: Vec<Counter>,
    /// Runs once for each case and variant, before it first starts. A list of lists is several commands.
    pub setup: Option<Hook>,
    /// Runs once for each case and variant, after it last stops, however the run ends.
    pub cleanup: Option<Hook>,
    /// Environment variables to add. The variant's go on top, and the workload's do not apply.
    #[serde(default)]
    pub env: Named<Text>,
    /// The folder to run in. By default, the scenario's.
    pub cwd: Option<Text>,
    /// The CPUs to pin it to. By default, those that `run.cpus` leaves, which the runner uses too.
    pub cpus: Option<OneOrMore<Field<Cpus>>>,
    /// The user to run as. By default, the one who ran `runner` or `sudo runner`.
    pub user: Option<Text>,
}

/// One test, which is repeated until it passes. If something listens at the address of `http` or `tcp` before the
/// service starts, the run fails, since the load would reach that instead.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ready {
    /// A URL that answers `GET` with a status from 200 to 399. There is no TLS, proxy or redirect.
    pub http: Option<Text>,
    /// `HOST:PORT`, or a port of 127.0.0.1, that accepts a connection.
    pub tcp: Option<Text>,
    /// A regular expression that matches in a line of its standard output or standard error. Both are a pipe, so the
    /// server must flush.
    pub log: Option<Text>,
    /// The longest to wait. By default, 30s.
    pub timeout: Option<Field<Duration>>,
}

/// How to end a service. Any exit code will then do, but a crash fails the run.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stop {
    /// The signal for its process group, and for each descendant outside the group once its parent has gone. By
    /// default, `TERM`.
    pub signal: Option<Field<StopSignal>>,
    /// How long all its processes have to end before they are killed. By default, 10s.
    pub timeout: Option<Field<Duration>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restart {
    Round,
    Never,
}

/// A signal's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StopSignal(pub i32);

keywords!(Restart, "a time to restart", {"round" => Self::Round, "never" => Self::Never});
keywords!(StopSignal, "a signal to stop with", {
    "TERM" => Self(libc::SIGTERM), "SIGTERM" => Self(libc::SIGTERM),
    "INT" => Self(libc::SIGINT), "SIGINT" => Self(libc::SIGINT),
    "QUIT" => Self(libc::SIGQUIT), "SIGQUIT" => Self(libc::SIGQUIT),
    "HUP" => Self(libc::SIGHUP), "SIGHUP" => Self(libc::SIGHUP),
    "USR1" => Self(libc::SIGUSR1), "SIGUSR1" => Self(libc::SIGUSR1),
    "USR2" => Self(libc::SIGUSR2), "SIGUSR2" => Self(libc::SIGUSR2),
    "WINCH" => Self(libc::SIGWINCH), "SIGWINCH" => Self(libc::SIGWINCH),
    "KILL" => Self(libc::SIGKILL), "SIGKILL" => Self(libc::SIGKILL),
});
