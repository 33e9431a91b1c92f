//! What one job runs and attaches, as labelled lines.
//!
//! Each struct is taken apart with no `..`, so that a field which is added to one cannot be left out of a plan unseen.

use std::path::Path;

use super::shown::{Shown, escaped};
use crate::format::Map;
use crate::host::user;
use crate::http::Url;
use crate::plan::{
    Builtin, Command, CounterGroup, Diagnostic, DiagnosticSource, Hooks, Job, MapFill, Object, ObjectProgram, Parse,
    ParserSpec, PidSource, Probe, ProbeKind, Producer, Ready, ReadyTest, Running, Service, ServiceProcess, Stop, Work,
};
use crate::scenario::{OnFailure, Origin, ProgramScope, Restart, Stderr, Stdout};

/// The lines under each label, in the order in which things happen.
pub type Rows = Map<Vec<String>>;

pub fn of_job(job: &Job, shown: &Shown) -> Rows {
    let Job {
        work,
        env,
        cwd,
        stdin,
        stdout,
        stderr,
        user,
        hooks,
        exit_codes: _,
        timeout,
        on_failure,
        ops: _,
        parse,
        results_file,
        probes,
        observers,
        services,
        sources,
        shell: _,
    } = job;
    let Hooks { setup, prepare, conclude, cleanup } = hooks;
    let mut rows = Rows::new();
    for it in services {
        rows.extend(service(it, shown).into_iter().map(|(label, lines)| (format!("{}.{label}", it.name), lines)));
    }
    let own = match work {
        Work::Command(command) => ("command", vec![shown.words(&command.words)]),
        Work::Builtin(it) => ("built-in", vec![format!("{}, as {}", builtin(it, shown), own_user())]),
    };
    let stdout = match stdout {
        Stdout::File(file) => Some(format!("replaces {}", shown.path(file))),
        Stdout::Discard => None,
        _ if parse.is_some() && results_file.is_none() || matches!(work, Work::Builtin(_)) => None,
        mode => Some(mode.name().to_owned()),
    };
    let on_failure = match on_failure {
        OnFailure::Stop => None,
        OnFailure::Missing => Some("the sample is missing, and the run goes on"),
        OnFailure::Ignore => Some("it is timed anyway, and the run goes on"),
    };
    let labelled = surroundings(user, cwd, env, shown).into_iter().chain([
        ("setup", commands(setup, shown)),
        ("prepare", commands(prepare, shown)),
        own,
        ("stdin", stdin.iter().map(|file| shown.path(file)).collect()),
        ("stdout", Vec::from_iter(stdout)),
        ("stderr", Vec::from_iter((*stderr == Stderr::Inherit).then(|| "inherit".to_owned()))),
        ("parse", Vec::from_iter(parser(parse.as_ref(), results_file.as_deref(), shown))),
        ("timeout", timeout.iter().map(|timeout| format!("{timeout:?}")).collect()),
        ("on failure", Vec::from_iter(on_failure.map(str::to_owned))),
        ("timed probe", probes.iter().flat_map(|it| probe(it, shown)).collect()),
        ("probe", observers.iter().flat_map(|it| probe(it, shown)).collect()),
        ("loader", loader(probes.iter().chain(observers))),
        ("diagnostic", sources.iter().flat_map(|(name, it)| source(name, it, shown)).collect()),
        ("conclude", commands(conclude, shown)),
        ("cleanup", commands(cleanup, shown)),
    ]);
    rows.extend(labelled.map(|(label, lines)| (label.to_owned(), lines)));
    rows
}

/// Nothing for a format that the runner itself reads from standard output.
fn parser(parse: Option<&Parse>, file: Option<&Path>, shown: &Shown) -> Option<String> {
    let source = file.map_or("standard output".to_owned(), |file| shown.path(file));
    let Parse::Plugin(spec) = parse? else { return file.map(|_| source) };
    let ParserSpec { plugin, base, sha256: _, options: _, location: _ } = spec;
    Some(match plugin {
        Some(plugin) => format!("{source}, by the plugin {}", shown.path(&base.join(plugin))),
        None => format!("{source}, as {}", spec.format()?),
    })
}

pub fn counters(groups: &[CounterGroup], shown: &Shown) -> Vec<String> {
    let group = |CounterGroup { events, required }: &CounterGroup| {
        let names = events.iter().map(|event| shown.text(&event.name)).collect::<Vec<_>>().join(", ");
        let names = if events.len() > 1 { format!("{{{names}}}") } else { names };
        if *required { names + " (required)" } else { names }
    };
    Vec::from_iter((!groups.is_empty()).then(|| groups.iter().map(group).collect::<Vec<_>>().join(", ")))
}

pub fn diagnostic(diagnostic: &Diagnostic, shown: &Shown) -> String {
    let Diagnostic {
        name,
        kind,
        producer,
        sample_type: _,
        flags,
        timeout: _,
        event,
        frequency,
        stack_size: _,
        target,
        required,
        origin: _,
    } = diagnostic;
    let how = match producer {
        Producer::Sampler if *kind == crate::scenario::DiagnosticType::Wait => {
            "timed at each context switch".to_owned()
        }
        Producer::Sampler => {
            let event = event.as_ref().map_or(String::new(), |event| format!(" by {}", shown.text(&event.name)));
            format!("sampled{event} at {frequency} Hz")
        }
        Producer::Perf => {
            let words = [&["perf", "record"].map(str::to_owned), &flags[..]].concat();
            format!("runs {}, as {}", shown.words(&words), own_user())
        }
        Producer::Preload => "counted by a preloaded library".to_owned(),
        Producer::Bpf => "counted in the kernel, with BPF".to_owned(),
        Producer::Server => "fetched from a server".to_owned(),
        Producer::Workload => "written by the workload".to_owned(),
    };
    let when = if kind.merges() { "" } else { ", in the first round" };
    format!("{}: {}{when}, {how}{}", escaped(name), kind.name(), aim(target, *required))
}

fn source(name: &str, source: &DiagnosticSource, shown: &Shown) -> Vec<String> {
    let name = escaped(name);
    match source {
        DiagnosticSource::Http(url) => vec![format!("{name}: fetches from {}", address(url, shown))],
        DiagnosticSource::Workload { args, env, file: _ } => {
            let args = (!args.is_empty()).then(|| format!("{name}: adds to the command {}", shown.words(args)));
            args.into_iter().chain(variables(env, shown).map(|variable| format!("{name}: sets {variable}"))).collect()
        }
    }
}

pub fn cpus(cpus: &[usize]) -> Vec<String> {
    Vec::from_iter((!cpus.is_empty()).then(|| cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(",")))
}

fn service(service: &Service, shown: &Shown) -> Vec<(&'static str, Vec<String>)> {
    let Service {
        name: _,
        process,
        port: _,
        env,
        cwd,
        user,
        cpus: pinned,
        cpus_origin: _,
        setup,
        cleanup,
        ready,
        stop: Stop { signal, timeout },
        restart,
        described: _,
    } = service;
    let ready = ready.iter().map(|Ready { test, timeout, origin: _ }| match test {
        ReadyTest::Http(url) => format!("GET {}, for up to {timeout:?}", address(url, shown)),
        ReadyTest::Tcp(address) => format!("connects to {}, for up to {timeout:?}", shown.text(address)),
        ReadyTest::Log(pattern) => {
            format!("waits for {} in its log, for up to {timeout:?}", shown.word(pattern.as_str()))
        }
    });
    let signal = signal_hook::low_level::signal_name(*signal).map_or_else(|| format!("signal {signal}"), str::to_owned);
    let when = match restart {
        Restart::Round => "after each sample",
        Restart::Never => "after the last round",
    };
    let (own, stop) = match process {
        ServiceProcess::Started(command) => {
            (("command", vec![shown.words(&command.words)]), format!("{signal} {when}, and SIGKILL {timeout:?} later"))
        }
        ServiceProcess::Running(Running { source, origin: _ }) => {
            let which = match source {
                PidSource::Number(pid) => format!("the running process {pid}"),
                PidSource::File(path) => format!("the running process whose id is in {}", shown.path(path)),
            };
            let observes = vec![format!("{which}, with its threads and children")];
            (("observes", observes), "never, and it gets no signal".to_owned())
        }
    };
    let runs_nothing = service.command().is_none() && setup.is_empty() && cleanup.is_empty();
    let own = [
        ("cpus", cpus(pinned)),
        ("setup", commands(setup, shown)),
        own,
        ("ready", ready.collect()),
        ("stop", vec![stop]),
        ("cleanup", commands(cleanup, shown)),
    ];
    surroundings(user, cwd, env, shown).into_iter().filter(|_| !runs_nothing).chain(own).collect()
}

fn surroundings(
    user: &Option<(String, Origin)>,
    cwd: &Path,
    env: &Map<String>,
    shown: &Shown,
) -> [(&'static str, Vec<String>); 3] {
    let user = match user {
        Some((name, _)) => {
            let found = user::find(name).map(|user| user.name.to_string_lossy().into_owned());
            format!("{}, as the scenario asks", found.map_or_else(|| shown.text(name), |name| escaped(&name)))
        }
        None => user::invoking().map_or_else(own_user, |user| user.name.to_string_lossy().into_owned()),
    };
    [("user", vec![user]), ("cwd", vec![shown.path(cwd)]), ("env", variables(env, shown).collect())]
}

fn variables(env: &Map<String>, shown: &Shown) -> impl Iterator<Item = String> {
    env.iter().map(|(name, value)| format!("{}={}", shown.word(name), shown.word(value)))
}

fn own_user() -> String {
    let uid = rustix::process::geteuid().as_raw().to_string();
    user::find(&uid).map_or(uid, |user| user.name.to_string_lossy().into_owned())
}

fn commands(commands: &[Command], shown: &Shown) -> Vec<String> {
    commands.iter().map(|Command { words, origin: _, unexpanded: _ }| shown.words(words)).collect()
}

fn builtin(builtin: &Builtin, shown: &Shown) -> String {
    let word = |value: &dyn std::fmt::Debug| format!("{value:?}").to_lowercase();
    match builtin {
        Builtin::Usleep { calls, micros } => format!("usleep calls={calls} micros={micros}"),
        Builtin::Call { calls, instruction } => format!("call calls={calls} instruction={}", word(instruction)),
        Builtin::BpfMapFill(MapFill { entries, method, batch, mmapable }) => {
            format!("bpf-map-fill entries={entries} method={} batch={batch} mmapable={mmapable}", word(method))
        }
        Builtin::Kallsyms => "kallsyms".to_owned(),
        Builtin::Idle { duration } => duration.map_or("idle".to_owned(), |it| format!("idle duration={it:?}")),
        Builtin::Symbolize { binary, lookups, reuse } => {
            format!("symbolize binary={} lookups={lookups} reuse={reuse}", shown.path(binary))
        }
    }
}

fn probe(probe: &Probe, shown: &Shown) -> Vec<String> {
    let Probe { name, kind: _, place: _, action, counters, region: _, object, target, required, origin: _ } = probe;
    let (name, aim) = (escaped(name), aim(target, *required));
    let Some(Object { path, programs, maps }) = object else {
        let action = action.name();
        let counters: String = counters.iter().map(|event| format!(", {}", shown.text(&event.name))).collect();
        return vec![format!("{name}: {}, {action}{counters}{aim}", place(probe, shown))];
    };
    let mut lines = vec![format!("{name}: loads the BPF object {} into the kernel{aim}", shown.path(path))];
    if programs.is_empty() {
        lines.push("  attaches each of its programs where its section says".to_owned());
    }
    for ObjectProgram { name, place: at, scope } in programs {
        let at =
            at.as_ref().map_or_else(|| "where its section says".to_owned(), |it| format!("at {}", place(it, shown)));
        let scope = match scope {
            ProgramScope::Workload => "",
            ProgramScope::Host => ", for every process on the host",
        };
        lines.push(format!("  attaches {} {at}{scope}", shown.word(&name.text)));
    }
    lines.extend(maps.iter().map(|map| format!("  reads {}", shown.word(&map.source))));
    lines
}

/// The loader is whatever program a binary names as one.
fn loader<'a>(mut probes: impl Iterator<Item = &'a Probe>) -> Vec<String> {
    let is_in_a_binary = |probe: &Probe| {
        matches!(
            probe.kind,
            ProbeKind::Uprobe | ProbeKind::Uretprobe | ProbeKind::Region | ProbeKind::Usdt | ProbeKind::Object
        )
    };
    let line = "a probe may run a binary's own dynamic loader with `--list`, as the user of what it observes";
    Vec::from_iter(probes.any(is_in_a_binary).then(|| line.to_owned()))
}

/// With the query, which messages leave out.
fn address(url: &Url, shown: &Shown) -> String {
    shown.text(&format!("{url}{}", url.path.find('?').map_or("", |query| &url.path[query..])))
}

fn place(probe: &Probe, shown: &Shown) -> String {
    format!("{} {}", probe.kind.name(), shown.word(&probe.place))
}

fn aim(target: &Option<String>, required: bool) -> String {
    let target = target.as_ref().map_or(String::new(), |service| format!(", on the service {service}"));
    if required { target + " (required)" } else { target }
}
