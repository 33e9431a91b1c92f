//! `runner` tells whether a change made a program faster or slower. `docs/architecture.md` maps the code.

mod analysis;
mod bisect;
mod builds;
mod cli;
mod compare;
mod counters;
mod diagnostics;
mod doctor;
mod exec;
mod explain;
mod format;
mod git;
mod gobench;
mod heap;
mod host;
mod http;
mod instrument;
mod pack;
mod parser;
mod plan;
mod probes;
mod problem;
mod profile;
mod record;
mod report;
mod run;
mod scenario;
mod shards;
mod shell;
#[cfg(test)]
mod skip;
mod slurm;
mod symbols;
mod syscalls;
mod text;
mod units;
mod valgrind;
mod workloads;

fn main() -> std::process::ExitCode {
    cli::main()
}
