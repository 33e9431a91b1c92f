//! Measures `runner` beside its peers, in the same run, and prints each ratio with its target.
//!
//! `./dev bench [NAME]` runs it. It needs a quiet machine, and exits 1 if a target is missed.

mod bias;
mod bisect;
mod explain;
mod harness;
mod history;
mod merge;
mod probes;
mod profile;
mod report;
mod scale;
mod sensitivity;
mod shards;
mod support;
mod symbols;
mod verdicts;
mod waits;

use std::process::ExitCode;

use support::Bench;

type Group = (&'static str, fn(&mut Bench));

const GROUPS: &[Group] = &[
    ("harness", harness::time_and_memory),
    ("repeat", harness::many_runs),
    ("uprobe", harness::first_report),
    ("probes", probes::cost_and_start),
    ("profile", profile::time_and_memory),
    ("waits", waits::many_switches),
    ("merge", merge::hundred_profiles),
    ("shards", shards::thousand_shards),
    ("verdicts", verdicts::false_alarms_and_power),
    ("bias", bias::identical_bytes),
    ("sensitivity", sensitivity::small_changes),
    ("explain", explain::planted_regressions),
    ("hunt", bisect::planted_commits),
    ("compare", verdicts::large_files),
    ("hunt-shifts", history::shifts),
    ("hunt-records", history::many_records),
    ("report", report::warm_and_cold),
    ("go-symbols", symbols::go_table),
    ("kallsyms", symbols::kallsyms),
    ("bpf-map", symbols::map_fill),
    ("many-samples", scale::samples),
    ("many-cases", scale::cases),
    ("many-hits", scale::probe_hits),
    ("large-binary", scale::large_binary),
    ("long-profile", scale::long_profile),
];

fn main() -> ExitCode {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with("--")).collect();
    // `hunt` selects `hunt-shifts` too.
    let selects = |it: &String, name: &str| name == it || name.starts_with(&format!("{it}-"));
    if let Some(unknown) = wanted.iter().find(|it| !GROUPS.iter().any(|(name, _)| selects(it, name))) {
        eprintln!("there is no `{unknown}`; choose from {:?}", GROUPS.iter().map(|(name, _)| name).collect::<Vec<_>>());
        return ExitCode::from(2);
    }
    let mut missed = 0;
    for (name, group) in
        GROUPS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|it| selects(it, name)))
    {
        println!("{name}");
        let mut bench = Bench::new();
        group(&mut bench);
        missed += bench.missed;
    }
    if missed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
