//! Calls `sbatch`, `squeue` and `scancel`. None of it needs Slurm's accounting.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::array::{Array, Task};
use super::workspace::Workspace;
use crate::host::Surroundings;
use crate::problem::Problem;

/// The options of `sbatch` that the runner sets itself, or that would keep it from seeing the jobs.
const RESERVED: [(&str, Option<char>); 5] =
    [("array", Some('a')), ("quiet", Some('Q')), ("test-only", None), ("wait", Some('W')), ("wrap", None)];

pub fn is_installed() -> bool {
    Surroundings::new(Path::new("."), &Default::default(), None).find_program("squeue").is_some()
}

/// Refuses the user's own arguments of `sbatch` if one of them is reserved.
pub fn check_arguments(arguments: &[String]) -> Result<(), Problem> {
    let is_reserved = |argument: &&String| RESERVED.iter().any(|(long, short)| is_option(argument, long, *short));
    arguments.iter().find(is_reserved).map_or(Ok(()), |argument| {
        Err(Problem::input(format!("`--slurm-arg {argument}` would keep the runner from following its jobs"))
            .help("leave it out"))
    })
}

/// A long option may be cut short.
fn is_option(argument: &str, long: &str, short: Option<char>) -> bool {
    match argument.strip_prefix("--") {
        Some(rest) => rest.split('=').next().is_some_and(|name| name.len() > 1 && long.starts_with(name)),
        None => short.is_some_and(|letter| argument.strip_prefix('-').is_some_and(|rest| rest.starts_with(letter))),
    }
}

pub fn submit(workspace: &Workspace, name: &str, shards: Vec<u32>, arguments: &[String]) -> Result<Array, Problem> {
    let is_shared = arguments.iter().any(|it| is_option(it, "oversubscribe", Some('s')));
    let mut sbatch = command("sbatch");
    // The runner submits a lost shard again itself, so that there is a limit to that.
    sbatch.args(["--parsable", "--nodes=1", "--no-requeue"]).args((!is_shared).then_some("--exclusive"));
    sbatch.arg(format!("--job-name=runner-{name:.60}")).arg(format!("--array={}", ranges(&shards)));
    // The script opens its log itself, since Slurm would take a `%` in the folder's name for a pattern.
    sbatch.args(["--chdir=/", "--output=/dev/null"]).args(arguments).arg(workspace.script()).arg(workspace.folder());
    let printed = output(&mut sbatch).map_err(|problem| match problem.output {
        Some(_) => Problem { help: Some("`--slurm-arg` passes a partition, an account or a time".into()), ..problem },
        None => problem,
    })?;
    // A site's own wrapper may print more before it.
    let last = printed.lines().next_back().unwrap_or_default();
    let (id, cluster) = last.split_once(';').map_or((last, None), |(id, cluster)| (id, Some(cluster.to_owned())));
    let id = id.trim().parse().map_err(|_| Problem::run("`sbatch` printed no job id").output(&printed))?;
    Ok(Array { id, cluster, shards })
}

/// Such as `1-3,7`, for numbers in their order.
fn ranges(numbers: &[u32]) -> String {
    let range = |run: &[u32]| if let [first, .., last] = run { format!("{first}-{last}") } else { run[0].to_string() };
    Vec::from_iter(numbers.chunk_by(|a, b| a + 1 == *b).map(range)).join(",")
}

/// The jobs that the controller still knows, by array and shard. It forgets one some minutes after its end, and asking
/// for that one by its id would be an error.
pub fn list(arrays: &[Array]) -> Result<HashMap<(u64, u32), Task>, Problem> {
    let mut tasks = HashMap::new();
    for cluster in HashSet::<_>::from_iter(arrays.iter().map(|array| &array.cluster)) {
        let mut squeue = command("squeue");
        squeue.args(["--noheader", "--all", "--array", "--states=all", "--format=%F|%K|%T|%N|%r"]);
        squeue.arg(format!("--user={}", rustix::process::getuid().as_raw())).args(clusters(cluster));
        let task = |line: &str| {
            let [id, shard, state, node, reason] = Vec::from_iter(line.trim().splitn(5, '|')).try_into().ok()?;
            let task = Task { state: state.to_owned(), node: node.to_owned(), reason: reason.to_owned() };
            Some(((id.parse().ok()?, shard.parse().ok()?), task))
        };
        let is_ours =
            |((id, _), _): &((u64, u32), Task)| arrays.iter().any(|it| (it.id, &it.cluster) == (*id, cluster));
        tasks.extend(output(&mut squeue)?.lines().filter_map(task).filter(is_ours));
    }
    Ok(tasks)
}

pub fn cancel(array: &Array) -> Result<(), Problem> {
    output(command("scancel").arg("--quiet").args(clusters(&array.cluster)).arg(array.id.to_string())).map(drop)
}

fn clusters(cluster: &Option<String>) -> Option<String> {
    cluster.as_ref().map(|name| format!("--clusters={name}"))
}

/// Ctrl-C at the terminal does not reach it, so that no job is submitted and its id then lost.
fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    // These would hide jobs, or have the command wait.
    let is_in_the_way =
        |name: &str| ["SQUEUE_", "SCANCEL_"].iter().any(|it| name.starts_with(it)) || name == "SBATCH_WAIT";
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_in_the_way)) {
        command.env_remove(name);
    }
    command.process_group(0);
    command
}

fn output(command: &mut Command) -> Result<String, Problem> {
    log::debug!("running {command:?}");
    let program = command.get_program().display().to_string();
    match command.output() {
        Ok(ended) if ended.status.success() => Ok(String::from_utf8_lossy(&ended.stdout).into_owned()),
        Ok(ended) => Err(Problem::run(format!("`{program}` failed")).output(&String::from_utf8_lossy(&ended.stderr))),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(Problem::run(format!("there is no `{program}` on PATH"))
                .help("run this on a host that submits jobs to Slurm; for another scheduler, use `--shard`"))
        }
        Err(error) => Err(Problem::io(&format!("cannot run `{program}`"), &error)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_that_follow_each_other_are_one_range() {
        assert_eq!(ranges(&[1, 2, 3, 7, 9, 10]), "1-3,7,9-10");
    }

    #[test]
    fn a_reserved_option_is_known_in_each_spelling() {
        let is_refused = |argument: &str| check_arguments(&[argument.to_owned()]).is_err();
        assert!(["--array=1-9", "--arr", "-a1", "--wait", "-W"].into_iter().all(is_refused));
        assert!(
            !["--wait-all-nodes=1", "--account=a", "-A", "--time=5", "array", "-p", "--output=x"]
                .into_iter()
                .any(is_refused)
        );
    }
}
