//! Finds variants that would measure the same thing although they are meant to differ.

use std::collections::HashMap;

use super::NO_SCRATCH;
use super::cases::Case;
use super::command::Command;
use super::job::{Job, Work};
use crate::format::{Warning, WarningKind};

/// Every `setup` of an interleaved case runs before its first round. If two variants differ in nothing else, and
/// neither uses its own scratch folder, both measure what the last `setup` left.
pub fn warning(case: &Case<'_>, jobs: &[Job]) -> Option<Warning> {
    let mut firsts = HashMap::new();
    let with_twin = |(index, job): (usize, &Job)| {
        let first = *firsts.entry(execution(job)?).or_insert(index);
        (setups(&jobs[first]) != setups(job)).then_some([first, index])
    };
    let [first, twin] = jobs.iter().enumerate().find_map(with_twin)?.map(|index| &case.variants[index].name);
    Some(Warning { case: Some(case.name.clone()), ..Warning::new(WarningKind::SameCommand, format!(
            "in case `{}`, the variants `{first}` and `{twin}` differ only in `setup`, so both measure what the last one left",
            case.name
        )).advice("let `setup` build into `{{ tmp }}`, which each variant has to itself") })
}

/// All that sets one execution apart, unless it has probes or a folder of its own.
fn execution(job: &Job) -> Option<String> {
    let Work::Command(command) = &job.work else { return None };
    let services = Vec::from_iter(job.services.iter().map(|it| (&it.command.words, &it.env, &it.cwd)));
    let traits = format!("{:?}", (&command.words, &job.env, &job.cwd, &job.stdin, words(&job.hooks.prepare), services));
    (job.probes.is_empty() && !traits.contains(NO_SCRATCH)).then_some(traits)
}

fn setups(job: &Job) -> Vec<Vec<&[String]>> {
    job.services.iter().map(|service| &service.setup).chain([&job.hooks.setup]).map(|setup| words(setup)).collect()
}

fn words(commands: &[Command]) -> Vec<&[String]> {
    commands.iter().map(|command| command.words.as_slice()).collect()
}
