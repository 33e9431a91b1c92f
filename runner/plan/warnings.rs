//! Finds what a scenario may do but probably does not mean, before anything runs.

use std::collections::{BTreeSet, HashMap};

use super::cases::Case;
use super::command::Command;
use super::diagnostic::{Diagnostic, Producer};
use super::job::{Hooks, Job, Parse, Work};
use super::schedule::Schedule;
use super::scope::{NO_SCRATCH, Templates};
use super::service::Service;
use crate::format::{Map, Order, Warning, WarningKind};
use crate::problem::closest;
use crate::scenario::{DiagnosticType, Document, Name, Observe, Restart};

/// The warnings of one case. `jobs` are the previews of its variants.
pub fn of_case(case: &Case<'_>, jobs: &[Job], schedule: &Schedule, diagnostics: &[Diagnostic]) -> Vec<Warning> {
    let mut warnings = Vec::from_iter(jobs.iter().flat_map(restarts));
    warnings.extend(running_rivals(jobs));
    warnings.extend(jobs.iter().filter_map(|job| open_benchtime(job, !diagnostics.is_empty())));
    warnings.extend(jobs.iter().flat_map(|job| forced_gc(job, schedule.observe, diagnostics)));
    for (variant, job) in case.variants.iter().zip(jobs) {
        warnings.extend(unexpanded(&case.name, job).map(|it| Warning { variant: Some(variant.name.clone()), ..it }));
    }
    if schedule.order != Order::Sequential {
        warnings.extend(same_command(case, jobs));
    }
    warnings
}

/// Finds params of variants and axes that no template reads: a mistyped name would otherwise compare a thing with itself.
pub fn unused_params(document: &Document, templates: &Templates) -> Vec<Warning> {
    let scenario = &document.scenario;
    let workloads = || scenario.workloads.values();
    let variants = scenario.variants.values().chain(workloads().flat_map(|workload| workload.variants.values()));
    let axes = scenario.matrix.keys().chain(workloads().flat_map(|workload| workload.matrix.keys()));
    let differing: indexmap::IndexSet<&Name> = variants.flatten().flat_map(|it| it.params.keys()).chain(axes).collect();
    if differing.is_empty() {
        return Vec::new();
    }
    let read: BTreeSet<String> = document.templates.iter().flat_map(|(_, it)| templates.names(&it.text)).collect();
    let warning = |name: &&Name| Warning {
        advice: closest(&name.text, read.iter().map(String::as_str)).map(|meant| format!("did you mean `{meant}`?")),
        ..Warning::new(
            WarningKind::UnusedParam,
            format!("no `{{{{ }}}}` reads the param `{}`, so it changes nothing", name.text),
        )
    };
    differing.iter().filter(|name| !read.contains(name.text.as_str())).map(warning).collect()
}

/// Adds a warning, or else widens the one with the same message to its case and variant.
pub fn add(warnings: &mut Map<Warning>, new: Warning) {
    let known = warnings.entry(new.message.clone()).or_insert_with(|| new.clone());
    known.case.take_if(|case| new.case.as_ref() != Some(case));
    known.variant.take_if(|variant| new.variant.as_ref() != Some(variant));
}

pub fn lone_same_output(case: &Case<'_>) -> Warning {
    let message = format!("`same-output` checks nothing in `{}`, which runs only one variant", case.workload_name.text);
    Warning { case: Some(case.name.clone()), ..Warning::new(WarningKind::CheckSkipped, message) }
}

/// Warns of each command that holds what only a shell would expand.
fn unexpanded(case: &str, job: &Job) -> impl Iterator<Item = Warning> {
    let Hooks { setup, prepare, conclude, cleanup } = &job.hooks;
    let own = if let Work::Command(command) = &job.work { Some(command) } else { None };
    let of_services = job.services.iter().flat_map(|it| it.setup.iter().chain(it.command()).chain(&it.cleanup));
    let commands = [setup, prepare, conclude, cleanup].into_iter().flatten().chain(own).chain(of_services);
    commands.filter_map(|command| command.unexpanded.as_ref()).map(move |what| {
        let message = format!("in case `{case}`, no shell runs, so {what} is not expanded");
        Warning { case: Some(case.to_owned()), ..Warning::new(WarningKind::Unexpanded, message) }.advice(
            "write it out, or set `shell: true` (for `runner bench`, `--shell`); if it is meant as text, put it in single \
             quotes",
        )
    })
}

/// Warns of a service whose `restart` distorts the samples.
fn restarts(job: &Job) -> impl Iterator<Item = Warning> {
    job.services.iter().filter(|it| it.command().is_some()).filter_map(|Service { name, port, restart, .. }| {
        if *restart == Restart::Never {
            let message = format!(
                "the service `{name}` has `restart: never`, so one process's luck is in every sample, and a comparison \
                 can show a difference that is not there"
            );
            let warning = Warning::new(WarningKind::ServiceNotRestarted, message);
            return Some(warning.advice("confirm a difference with `restart: round`"));
        }
        job.hooks.setup.iter().flat_map(|command| &command.words).find(|word| word.contains(&port.to_string()))?;
        let message = format!(
            "`setup` talks to the service `{name}`, but each sample gets a fresh process, which has only what the \
             first one saved"
        );
        Some(Warning::new(WarningKind::SetupBeforeRestart, message).advice("load what it keeps in memory in `prepare`"))
    })
}

/// Warns of each service that is one running process in one variant, and another in the next.
fn running_rivals(jobs: &[Job]) -> impl Iterator<Item = Warning> {
    let source = |service: &Service| service.running().map(|running| running.source.clone());
    let differs = move |at: usize, first: &Service| {
        jobs[1..].iter().any(|job| !first.setup.is_empty() || source(&job.services[at]) != source(first))
    };
    let services = jobs.iter().take(1).flat_map(|job| job.services.iter().enumerate());
    services.filter(move |(at, it)| it.running().is_some() && differs(*at, it)).map(|(_, Service { name, .. })| {
        let message = format!(
            "the service `{name}` already runs, so one process's luck is in every sample, and a comparison can show a \
             difference that is not there"
        );
        Warning::new(WarningKind::ServiceNotRestarted, message).advice("confirm a difference after restarting both")
    })
}

/// Warns of each heap profile that forces a garbage collection in a process that is timed afterwards.
fn forced_gc(job: &Job, observe: Observe, diagnostics: &[Diagnostic]) -> impl Iterator<Item = Warning> {
    let is_timed_afterwards = move |heap: &&Diagnostic| {
        observe == Observe::Together || job.target_of(heap).is_none_or(|service| service.restart == Restart::Never)
    };
    let heaps = diagnostics.iter().filter(|it| it.kind == DiagnosticType::Heap && it.producer == Producer::Server);
    heaps.filter(is_timed_afterwards).map(|Diagnostic { name, .. }| {
        let message = format!(
            "the diagnostic `{name}` has the server collect its garbage before timed executions, so the times can lack \
             much of what that costs"
        );
        Warning::new(WarningKind::ForcedGc, message)
            .advice("take the times from a run without it, or use a service with `restart: round` and `observe: apart`")
    })
}

/// Go fills its time unless it is given a count, so the faster variant makes more calls and its profile is as long.
fn open_benchtime(job: &Job, has_diagnostics: bool) -> Option<Warning> {
    let (Work::Command(command), Some(Parse::Gobench)) = (&job.work, &job.parse) else { return None };
    let words = command.words.iter().chain(job.env.values()).flat_map(|text| text.split([' ', '=', '\n']));
    let words = Vec::from_iter(words.map(|word| word.trim_matches(['\'', '"'])));
    let is_flag = |word: &str, name: &str| {
        word.starts_with('-') && word.trim_start_matches('-').trim_start_matches("test.") == name
    };
    let has_count = words.windows(2).any(|pair| is_flag(pair[0], "benchtime") && pair[1].ends_with('x'));
    let is_observed = has_diagnostics || !job.observers.is_empty();
    (is_observed && !has_count && words.iter().any(|word| is_flag(word, "bench"))).then(|| {
        Warning::new(
            WarningKind::OpenBenchtime,
            "Go runs a faster benchmark more often, so the sums of probes and profiles cover unequal work",
        )
        .advice("give it a count, as with `-test.benchtime=1000x`")
    })
}

/// Every `setup` of an interleaved case runs before its first round. If two variants differ in nothing else, and
/// neither uses its own scratch folder, both measure what the last `setup` left.
fn same_command(case: &Case<'_>, jobs: &[Job]) -> Option<Warning> {
    let mut firsts = HashMap::new();
    let with_duplicate = |(index, job): (usize, &Job)| {
        let first = *firsts.entry(execution(job)?).or_insert(index);
        (setups(&jobs[first]) != setups(job)).then_some([first, index])
    };
    let [first, second] = jobs.iter().enumerate().find_map(with_duplicate)?.map(|index| &case.variants[index].name);
    let message = format!(
        "in case `{}`, the variants `{first}` and `{second}` differ only in `setup`, so both measure what the last one \
         left",
        case.name
    );
    let warning = Warning { case: Some(case.name.clone()), ..Warning::new(WarningKind::SameCommand, message) };
    Some(warning.advice("let `setup` build into `{{ tmp }}`, which each variant has to itself"))
}

/// All that sets one execution apart, unless it has probes or a folder of its own.
fn execution(job: &Job) -> Option<String> {
    let Work::Command(command) = &job.work else { return None };
    let services = Vec::from_iter(
        job.services
            .iter()
            .map(|it| (it.command().map(|it| &it.words), it.running().map(|it| &it.source), &it.env, &it.cwd)),
    );
    let traits = format!(
        "{:?}",
        (&command.words, &job.env, &job.cwd, &job.stdin, &job.stdout, words(&job.hooks.prepare), services)
    );
    (job.probes.is_empty() && !traits.contains(NO_SCRATCH)).then_some(traits)
}

fn setups(job: &Job) -> Vec<Vec<&[String]>> {
    job.services.iter().map(|service| &service.setup).chain([&job.hooks.setup]).map(|setup| words(setup)).collect()
}

fn words(commands: &[Command]) -> Vec<&[String]> {
    commands.iter().map(|command| command.words.as_slice()).collect()
}
