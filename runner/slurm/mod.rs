//! Runs the shards of a plan as a Slurm job array, waits for them, and submits again those that Slurm lost.

mod array;
mod commands;
mod standing;
mod workspace;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;

use self::array::{Array, Task};
pub use self::commands::check_arguments;
pub use self::standing::Standing;
pub use self::workspace::{ARGUMENT, Order, Workspace};
use crate::exec::{Interrupt, Interrupted};
use crate::problem::Problem;

/// How often a shard runs again after Slurm has lost it.
const MOST_RETRIES: u32 = 2;
/// Slurm's controller serves a whole cluster, so it is asked less often the longer a run has lasted.
const PAUSE: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(30));
const PAUSES_IN_ELAPSED: u32 = 20;
/// A controller may restart, or hand over to its backup.
const LONGEST_SILENCE: Duration = Duration::from_secs(600);
/// Slurm kills a cancelled job after `KillWait`, which is 30 s by default.
const LONGEST_CANCEL: Duration = Duration::from_secs(60);
/// How long a job may outlast its finished record before it is cancelled.
const LONGEST_EXIT: Duration = Duration::from_secs(5);

pub struct Supervisor<'a> {
    pub workspace: &'a Workspace,
    /// The scenario's name.
    pub name: &'a str,
    pub order: &'a Order,
    pub interrupt: &'a Interrupt,
    /// It is given how each shard stands, from the first on.
    pub show: &'a dyn Fn(&[Standing]),
    /// It is told what is being done, in a line for the user.
    pub say: &'a dyn Fn(&str),
}

impl Supervisor<'_> {
    /// Submits each shard that is neither finished nor in the queue, and waits for all. It gives why those that have
    /// not finished have not. However it ends, it leaves no job, unless Slurm does not answer.
    pub fn run(&self) -> Result<Vec<Problem>> {
        let mut arrays = self.workspace.arrays()?;
        let watched = self.watch(&mut arrays);
        match &watched {
            Ok(_) => self.clear(&arrays, LONGEST_EXIT),
            Err(_) => self.clear(&arrays, Duration::ZERO),
        }
        watched
    }

    fn watch(&self, arrays: &mut Vec<Array>) -> Result<Vec<Problem>> {
        let (started, count) = (Instant::now(), self.order.shards);
        let (mut standings, mut retries) = (vec![Standing::Unsent; count as usize], HashMap::new());
        for look in 0_u64.. {
            let tasks = self.tasks(arrays)?;
            let latest: HashMap<u32, &Array> =
                arrays.iter().flat_map(|array| array.shards.iter().map(move |shard| (*shard, array))).collect();
            let mut due = Vec::new();
            for (shard, standing) in (1..).zip(&mut standings).filter(|(_, it)| !it.is_final()) {
                *standing = latest.get(&shard).map_or(Standing::Unsent, |array| {
                    Standing::of(tasks.get(&(array.id, shard)), &self.workspace.traces(array, shard))
                });
                let retried = retries.entry(shard).or_insert(0);
                match standing.clone() {
                    Standing::Finished | Standing::Queued(_) | Standing::Running => continue,
                    // Whatever ended it before a resumed run, it gets a new start.
                    _ if look == 0 => {}
                    Standing::Unshared(node) => return Err(self.unshared(&node).into()),
                    Standing::Lost(why) if *retried < MOST_RETRIES => {
                        *retried += 1;
                        (self.say)(&format!("shard {shard} runs again, since {why}"));
                    }
                    Standing::Lost(why) => {
                        let problem = Problem::run(format!("was lost {} times, last since {why}", MOST_RETRIES + 1));
                        *standing = Standing::Failed(problem);
                        continue;
                    }
                    Standing::Failed(_) | Standing::Unsent => continue,
                }
                *standing = Standing::Queued(None);
                due.push(shard);
            }
            if !due.is_empty() {
                self.interrupt.check()?;
                arrays.push(commands::submit(self.workspace, self.name, due, &self.order.arguments)?);
                self.workspace.save_arrays(arrays)?;
                (self.say)(&format!("submitted {}", arrays[arrays.len() - 1]));
            }
            (self.show)(&standings);
            if standings.iter().all(Standing::is_final) {
                break;
            }
            self.interrupt.sleep((started.elapsed() / PAUSES_IN_ELAPSED).clamp(PAUSE.0, PAUSE.1))?;
        }
        let failure = |(shard, standing): (u32, Standing)| match standing {
            Standing::Failed(why) => Some(why.prefixed(&format!("shard {shard}"))),
            _ => None,
        };
        Ok((1..).zip(standings).filter_map(failure).collect())
    }

    /// What Slurm knows of the arrays' jobs, by array and shard.
    fn tasks(&self, arrays: &[Array]) -> Result<HashMap<(u64, u32), Task>> {
        let started = Instant::now();
        let mut is_first = true;
        loop {
            let silence = match commands::list(arrays) {
                Ok(tasks) => return Ok(tasks),
                Err(silence) if started.elapsed() > LONGEST_SILENCE || !commands::is_installed() => {
                    return Err(silence.into());
                }
                Err(silence) => silence,
            };
            if std::mem::take(&mut is_first) {
                (self.say)(&format!("{silence}: {}; trying again", silence.output.as_deref().unwrap_or_default()));
            }
            self.interrupt.sleep(started.elapsed().clamp(PAUSE.0, PAUSE.1))?;
        }
    }

    /// Cancels the jobs that are left after `patience`, and waits for them to store what they have. A signal ends that.
    fn clear(&self, arrays: &[Array], patience: Duration) {
        let (started, mut is_cancelled) = (Instant::now(), false);
        let mut wait = || loop {
            let tasks = commands::list(arrays)?;
            let is_left = |array: &&Array| tasks.iter().any(|((id, _), task)| *id == array.id && !task.has_ended());
            let left = Vec::from_iter(arrays.iter().filter(is_left));
            if left.is_empty() {
                return Ok(());
            }
            if started.elapsed() >= patience && !std::mem::replace(&mut is_cancelled, true) {
                (self.say)("cancelling the jobs");
                left.into_iter().try_for_each(commands::cancel)?;
            }
            if started.elapsed() > patience + LONGEST_CANCEL {
                return Err(Problem::run("they have not ended yet"));
            }
            let pause = (started.elapsed() / PAUSES_IN_ELAPSED).max(PAUSE.0);
            self.interrupt.sleep(pause).map_err(|Interrupted| Problem::run("the wait for them was interrupted"))?;
        };
        if let Err(why) = wait() {
            let ids = Vec::from_iter(arrays.iter().map(|array| array.id.to_string())).join(" ");
            (self.say)(&format!("jobs may be left, since {why}; `scancel {ids}` ends them"));
        }
    }

    fn unshared(&self, node: &str) -> Problem {
        let folder = self.workspace.result_folder().display();
        Problem::run(format!(
            "a job failed on {node} and wrote no log in {folder}, so the nodes seem not to share that folder"
        ))
        .help("pass `--out DIR` with a folder that every node can write under the same path, as on NFS or Lustre")
    }
}
