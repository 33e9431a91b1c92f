//! What a reader needs to trust a run or to repeat it: its warnings, files, hosts and scenario.

use std::collections::HashSet;

use plugin_common::cells::as_typed;
use plugin_common::history::is_history;
use plugin_common::names::{count, line};
use plugin_common::page::sentence;
use runner_sdk::{Binary, Check, Host, Map, Order, Record, Statistic, Variant, figure};
use serde::Serialize;

use crate::Source;

/// The columns of the table of hosts.
const MOST_HOSTS: usize = 6;

#[derive(Serialize)]
pub struct About {
    /// The warnings.
    warnings: Vec<Warnings>,
    /// The files of diagnostics and the logs of services.
    artifacts: Vec<Artifact>,
    /// The names of up to six inputs or hosts, or else `this run`, and then `baseline` if there is one.
    hosts: Vec<String>,
    /// A row for each fact of those machines.
    host: Vec<HostFact>,
    /// Facts about the run.
    run: Vec<Fact>,
    /// The top-level params.
    params: Vec<Fact>,
    /// The scenario's checks, in words.
    limits: Vec<String>,
    /// How each variant ran.
    variants: Vec<Setup>,
}

/// The warnings of one kind that share their advice.
#[derive(Default, Serialize)]
struct Warnings {
    /// Their kind.
    kind: String,
    /// What happened.
    messages: Vec<String>,
    /// What to do about it.
    advice: Option<String>,
}

#[derive(Serialize)]
struct Artifact {
    /// The case's name.
    case: String,
    /// The variant's name.
    variant: String,
    /// The name of the diagnostic or the service.
    name: String,
    /// Its type.
    #[serde(rename = "type")]
    kind: String,
    /// The file, relative to the result folder.
    path: String,
    /// A relative URL. There is none if the path leaves the result folder, or the record is that of `runner compare`.
    link: Option<String>,
}

#[derive(Serialize)]
struct HostFact {
    /// What the fact is.
    name: &'static str,
    /// Its value on each host.
    values: Vec<Option<String>>,
}

#[derive(Serialize)]
struct Fact {
    /// What the fact is.
    name: String,
    /// Its value.
    value: String,
}

/// How a variant ran, in the cases where it ran alike.
#[derive(Serialize)]
struct Setup {
    /// The variant's name.
    variant: String,
    /// The names of those cases.
    cases: Vec<String>,
    /// Its command, params, build id and the like.
    facts: Vec<Fact>,
}

impl About {
    pub fn new(source: &Source) -> Self {
        let (request, record) = (source.view.request, &source.view.request.record);
        let mut warnings = Map::<Warnings>::new();
        for warning in record.warnings.iter().chain(&request.analysis.warnings) {
            let advice = warning.advice.as_ref().map(|advice| sentence(source.view, advice));
            let key = format!("{}\0{}", warning.kind, advice.as_deref().unwrap_or_default());
            let alike = warnings.entry(key).or_insert(Warnings { kind: line(&warning.kind), advice, messages: vec![] });
            alike.messages.push(sentence(source.view, &warning.message));
        }
        let artifacts = record.artifacts.iter().map(|artifact| Artifact {
            case: line(&artifact.case),
            variant: source.names.heading(&artifact.variant),
            name: line(&artifact.name),
            kind: line(&artifact.kind),
            path: line(&artifact.path),
            // The files of `runner compare` are in its inputs' folders.
            link: link(&artifact.path).filter(|_| record.inputs.is_empty()),
        });
        let (hosts, host) = hosts(record);
        Self {
            warnings: warnings.into_values().collect(),
            artifacts: artifacts.collect(),
            hosts,
            host,
            run: if is_history(source.view) { Vec::new() } else { run(record) },
            params: record.scenario.params.iter().map(|(name, value)| fact(name, value)).collect(),
            limits: record.scenario.checks.iter().map(|check| limit(record, check)).collect(),
            variants: setups(source),
        }
    }
}

/// Every byte that could make the path a scheme, a host or a query is escaped.
fn link(path: &str) -> Option<String> {
    let escaped = path.bytes().map(|byte| match byte {
        b'/' | b'.' | b'-' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    });
    path.split('/').all(|part| !matches!(part, "" | "..")).then(|| escaped.collect())
}

fn hosts(record: &Record) -> (Vec<String>, Vec<HostFact>) {
    let mut hosts = Vec::from_iter(record.inputs.iter().filter_map(|it| Some((line(&it.label), it.host.as_ref()?))));
    hosts.extend(record.hosts.iter().map(|(name, host)| (line(name), host)));
    if hosts.len() > MOST_HOSTS {
        // The first of each kind of host stands for the others.
        let mut seen = HashSet::new();
        let is_own = |(name, _): &(&str, _)| ["name", "memory", "load before the run"].contains(name);
        hosts.retain(|(_, host)| seen.insert(Vec::from_iter(host_facts(host).into_iter().filter(|it| !is_own(it)))));
        hosts.truncate(MOST_HOSTS);
    }
    if hosts.is_empty() {
        hosts.push(("this run".to_owned(), &record.host));
    }
    hosts.extend(record.baseline.iter().map(|baseline| ("baseline".to_owned(), &baseline.host)));
    let facts: Vec<_> = hosts.iter().map(|(_, host)| host_facts(host)).collect();
    let rows = facts[0].iter().enumerate().map(|(at, (name, _))| HostFact {
        name,
        values: facts.iter().map(|facts| facts[at].1.as_deref().map(line)).collect(),
    });
    let rows = rows.filter(|row| row.values.iter().any(Option::is_some)).collect();
    (hosts.into_iter().map(|(name, _)| name).collect(), rows)
}

fn host_facts(host: &Host) -> Vec<(&'static str, Option<String>)> {
    let flag = |flag: Option<bool>| flag.map(|flag| if flag { "yes" } else { "no" }.to_owned());
    vec![
        ("name", host.name.clone()),
        ("processor", host.cpu.clone()),
        ("CPUs", host.cpu_count.map(|cpus| cpus.to_string())),
        ("CPU quota", host.cpu_quota.map(|cpus| format!("{cpus} CPUs"))),
        ("memory", host.memory.map(|bytes| figure::quantity(bytes as f64, "B"))),
        ("architecture", host.arch.clone()),
        ("system", host.os.clone()),
        ("kernel", host.kernel.clone()),
        ("virtualization", host.virtualization.clone()),
        ("load before the run", host.load.map(|load| format!("{load:.2}"))),
        ("governor", host.governor.clone()),
        ("turbo", flag(host.turbo)),
        ("SMT", flag(host.smt)),
        ("root", flag(host.root)),
        ("perf_event_paranoid", host.perf_event_paranoid.map(|level| level.to_string())),
        ("hardware counters", flag(host.hardware_counters)),
        ("BPF", flag(host.bpf)),
        ("BTF", flag(host.btf)),
        ("uprobes", flag(host.uprobes)),
    ]
}

fn run(record: &Record) -> Vec<Fact> {
    let run = &record.run;
    let order = match run.order {
        Order::Interleaved => "interleaved: variants are compared round against round",
        Order::Lockstep => "lockstep: variants run at once on one CPU, and ordinary rounds check that",
        _ => "sequential: drift can pose as a difference",
    };
    let earlier = record.baseline.as_ref().map(|baseline| match &baseline.started {
        Some(started) => format!("{}, started {started}", baseline.path),
        None => baseline.path.clone(),
    });
    let cpus = Vec::from_iter(run.cpus.iter().map(usize::to_string)).join(", ");
    let facts = [
        ("started", run.started.clone()),
        ("took", run.duration.map(|seconds| figure::quantity(seconds, "s"))),
        ("samples", Some(record.samples.len().to_string())),
        ("order", Some(order.to_owned())),
        ("warm-up", run.warmup.map(|rounds| count(rounds as usize, "round"))),
        ("precision", run.precision.map(|share| format!("±{}", as_typed(share)))),
        ("until", run.until.map(|_| "decided: intervals allow for the early stop".to_owned())),
        ("pinned to CPUs", Some(cpus).filter(|cpus| !cpus.is_empty())),
        ("strict", run.strict.then(|| "an inconclusive check fails the run".to_owned())),
        ("seed", run.seed.map(|seed| seed.to_string())),
        ("baseline", earlier),
        ("runner", run.runner_version.clone()),
    ];
    let inputs = record.inputs.iter().map(|input| {
        let config = input.config.iter().map(|(key, value)| format!(", {key}: {value}"));
        fact(&input.label, &format!("{} ({}{})", input.path, input.format, String::from_iter(config)))
    });
    inputs.chain(facts.into_iter().filter_map(|(name, value)| Some(fact(name, &value?)))).collect()
}

fn limit(record: &Record, check: &Check) -> String {
    let name = check.metric.as_ref().or(record.scenario.main_metric.as_ref());
    let metric = name.and_then(|metric| record.metrics.get(metric));
    // Both main metrics are times.
    let unit = metric.map_or(if name.is_none() { "s" } else { "" }, |metric| &metric.unit);
    let parts = [
        (check.of != Statistic::Median).then(|| format!("the {} of", check.of)),
        Some(check.metric.clone().unwrap_or_else(|| "the main metric".to_owned())),
        check.variant.as_ref().map(|glob| format!("of {glob}")),
        check.case.as_ref().map(|glob| format!("in {glob}")),
        check.max_regression.map(|share| format!("may get at most {} worse", as_typed(share))),
        check.max.map(|most| format!("may be at most {}", figure::quantity(most, unit))),
        check.min.map(|least| format!("must be at least {}", figure::quantity(least, unit))),
    ];
    line(&Vec::from_iter(parts.into_iter().flatten()).join(" "))
}

fn setups(source: &Source) -> Vec<Setup> {
    let mut setups = Map::<Setup>::new();
    for case in &source.view.request.record.cases {
        for variant in &case.variants {
            let facts = variant_facts(variant, &case.matrix);
            let key = facts.iter().fold(variant.name.clone(), |key, it| format!("{key}\0{}\0{}", it.name, it.value));
            if !facts.is_empty() {
                let setup = Setup { variant: source.names.label(&variant.name), cases: Vec::new(), facts };
                setups.entry(key).or_insert(setup).cases.push(line(&case.name));
            }
        }
    }
    setups.into_values().collect()
}

/// The values of the matrix are left to the case's name.
fn variant_facts(variant: &Variant, matrix: &Map<String>) -> Vec<Fact> {
    let file = |binary: &Binary| match &binary.build_id {
        Some(id) => format!("{} (build id {id})", binary.path),
        None => binary.path.clone(),
    };
    let mut facts = Vec::from_iter(variant.command.iter().map(|command| fact("command", command)));
    let params = variant.params.iter().filter(|(name, value)| matrix.get(*name) != Some(value));
    facts.extend(params.map(|(name, value)| fact(&format!("param {name}"), value)));
    facts.extend(variant.revision.iter().map(|it| {
        let changes = if it.dirty { ", with uncommitted changes" } else { "" };
        fact("revision", &format!("{} ({}){changes}", it.commit, it.subject))
    }));
    facts.extend(variant.ops.map(|ops| fact("ops", &ops.to_string())));
    facts.extend(variant.binary.iter().map(|binary| fact("program", &file(binary))));
    for (name, service) in &variant.services {
        let started = || format!("{} (restart: {})", service.command, service.restart);
        let what = service.pid.map_or_else(started, |pid| format!("process {pid}, which was already running"));
        facts.push(fact(&format!("service {name}"), &what));
        facts.extend(service.binary.iter().map(|binary| fact(&format!("program of {name}"), &file(binary))));
    }
    for (probes, when) in [(&variant.probes, ", while it was timed"), (&variant.observers, "")] {
        for (name, probe) in probes {
            let programs = probe.programs.iter().map(|(name, it)| format!("{name} at {} {}", it.kind, it.place));
            let action = if probe.programs.is_empty() { &probe.action } else { &Vec::from_iter(programs).join(", ") };
            facts.push(fact(&format!("probe {name}"), &format!("{} {} ({action}{when})", probe.kind, probe.place)));
        }
    }
    facts
}

fn fact(name: &str, value: &str) -> Fact {
    Fact { name: line(name), value: line(value) }
}
