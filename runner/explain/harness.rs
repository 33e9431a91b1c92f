//! Tells a benchmark's operations from the work of the harness that times them, and of the tools that start it.

use std::collections::HashMap;

use super::code::Code;
use crate::format::ObservedFunction;
use crate::profile::timeline::Thread;

/// They are installed in the user's own folders, and so pass for the user's programs.
const TOOLS: [&str; 5] = ["/cargo", "/cargo-criterion", "/rustc", "/rustup", "/rustup-init"];
/// The names of harnesses' functions, which are built into the user's program.
const BUILT_IN: [&str; 8] = [
    "criterion::",
    "org.openjdk.jmh.",
    "test::bench::",
    "test::console::",
    "test::run_test",
    "test::stats::",
    "test::test_main",
    "testing.",
];
const GOOGLE_BENCHMARK: &str = "benchmark::";
/// Parts of the names of the harnesses' functions that run while their clock does.
const TIMED: [&str; 11] = [
    "Bencher",
    "::routine::",
    "test::bench::",
    "black_box",
    "benchmark::State",
    "DoNotOptimize",
    "ClobberMemory",
    ".jmh.infra.",
    "(*B).Loop",
    "(*B).RunParallel",
    "(*PB).Next",
];
/// Part of the name of the loop that JMH writes around a benchmark.
const JMH_LOOP: &str = ".jmh_generated.";

/// Counts a harness's code as a library's.
pub fn as_library(code: Code, binary: &str) -> Code {
    match code {
        Code::Own(name) if is_built_in(&name) || TOOLS.iter().any(|tool| binary.ends_with(tool)) => Code::Library(name),
        code => code,
    }
}

/// Whether the calls below the last of the user's functions are the harness's own work, such as its statistics.
pub fn is_overhead(callees: &[&Code]) -> bool {
    let names = || callees.iter().filter_map(|code| if let Code::Library(name) = code { Some(name) } else { None });
    names().any(|name| is_built_in(name) || name.starts_with(GOOGLE_BENCHMARK))
        && !names().any(|name| TIMED.iter().any(|part| name.contains(part)))
}

/// The thread that runs a benchmark of JMH. No other waits for it: they sleep until its time is up.
pub fn worker<'a>(
    threads: &HashMap<u32, Thread>,
    stacks: impl Iterator<Item = &'a [(ObservedFunction, u32)]>,
) -> Option<u32> {
    let is_in_loop = Vec::from_iter(stacks.map(|frames| frames.iter().any(|(it, _)| it.name.contains(JMH_LOOP))));
    let sightings = |thread: &Thread| {
        let stacks = thread.ticks.iter().map(|tick| tick.stack).chain(thread.waits.iter().filter_map(|it| it.stack));
        stacks.filter(|stack| is_in_loop[*stack as usize]).count()
    };
    let busiest = threads.iter().map(|(id, thread)| (sightings(thread), *id)).max();
    busiest.filter(|(sightings, _)| *sightings > 0).map(|(_, id)| id)
}

fn is_built_in(name: &str) -> bool {
    BUILT_IN.iter().any(|prefix| name.trim_start_matches('<').starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::timeline::Tick;

    #[test]
    fn only_the_users_own_functions_stay_theirs() {
        for (name, binary, is_own) in [
            ("anstream::strip::write_fmt", "/home/a/.rustup/toolchains/stable/bin/cargo", false),
            ("<criterion::Criterion as core::default::Default>::default", "/app/suite", false),
            ("org.openjdk.jmh.runner.Runner.doFork", "[jit]", false),
            ("benchmark::sort", "/app/benchmark", true),
            ("test::sort", "/app/test", true),
        ] {
            assert_eq!(matches!(as_library(Code::Own(name.to_owned()), binary), Code::Own(_)), is_own, "{name}");
        }
    }

    #[test]
    fn a_benchmark_that_is_inlined_into_the_harnesss_loop_is_no_overhead() {
        for (names, expected) in [
            (&["criterion::Criterion<M>::bench_function", "criterion::analysis::common"][..], true),
            (&["criterion::Criterion<M>::bench_function", "criterion::bencher::Bencher<M>::iter"], false),
            (&["benchmark::RunSpecifiedBenchmarks", "write"], true),
            (&["testing.(*M).Run", "runtime.GC"], true),
            (&["testing.(*B).RunParallel", "sync.(*WaitGroup).Wait"], false),
            (&["malloc"], false),
        ] {
            let callees = Vec::from_iter(names.iter().map(|name| Code::Library((*name).to_owned())));
            assert_eq!(is_overhead(&Vec::from_iter(&callees)), expected, "{names:?}");
        }
    }

    #[test]
    fn jmhs_worker_is_the_thread_in_its_loop() {
        let stack = |name: &str| [(ObservedFunction { name: name.to_owned(), file: None }, 0)];
        let thread = |stack| Thread { ticks: vec![Tick { time: 0, period: 1, cpu: 0, stack }], ..Thread::default() };
        let threads = HashMap::from([(7, thread(1)), (8, thread(0))]);
        let found = |name| worker(&threads, [&stack("main")[..], &stack(name)].into_iter());
        assert_eq!([found("a.jmh_generated.B_jmhTest.stub"), found("sort")], [Some(7), None]);
    }
}
