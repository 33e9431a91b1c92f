//! Turns WASM into native code, within limits. A small file can take the compiler minutes and gigabytes.

use std::io::Write;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rayon::ThreadPoolBuilder;
use serde::{Deserialize, Serialize};
use wasmtime::{Config, Engine, Module, OptLevel};

use super::cache::Entry;
use super::{Limits, size};
use crate::host::isolate::{self, Outcome, Task};
use crate::problem::Problem;

pub const HOW_TO_BUILD: &str =
    "a plugin is a WASI preview 1 command: build it for wasm32-wasip1, GOOS=wasip1 or wasm32-wasi";

/// Tight limits are meant for running. On compiling they would make the outcome depend on what is cached.
const LEAST_TIME: Duration = Duration::from_secs(60);
const LEAST_MEMORY: u64 = 1 << 30;
/// The allocator reserves 64 MiB of addresses for each thread, which count against the limit.
const MOST_THREADS: usize = 8;

/// Compiles a module's WASM. Its output is the native code.
#[derive(Serialize, Deserialize)]
pub struct CompilePlugin<'a>(&'a [u8]);

#[derive(Serialize, Deserialize)]
pub enum Failure {
    Invalid(String),
    Host(String),
}

pub fn engine() -> wasmtime::Result<Engine> {
    let mut config = Config::new();
    // A plugin's own compiler has optimized it. Doing so again makes the first report take a third longer, and
    // barely shortens the later ones.
    config.cranelift_opt_level(OptLevel::None).epoch_interruption(true).wasm_backtrace_max_frames(None);
    Engine::new(&config)
}

/// Takes the module from the cache, or else compiles it. `digest` is the SHA-256 of `wasm`.
pub fn module(engine: &Engine, name: &str, wasm: &[u8], digest: &str, limits: Limits) -> Result<Module> {
    let entry = Entry::find(engine, digest);
    if let Some(module) = entry.as_ref().and_then(|entry| entry.load(engine)) {
        return Ok(module);
    }
    let (time, memory) = (limits.time.max(LEAST_TIME), limits.memory.max(LEAST_MEMORY));
    let code = isolated(name, wasm, Limits { time, memory, output: usize::MAX })?;
    // SAFETY: the code is all that `precompile_module` gave in a child that runs the runner's own binary.
    let module = unsafe { Module::deserialize(engine, &code) }
        .map_err(|error| Problem::run(format!("cannot load the code of plugin `{name}`: {error:#}")))?;
    if let Some(entry) = entry {
        entry.store(&code);
    }
    Ok(module)
}

fn isolated(name: &str, wasm: &[u8], limits: Limits) -> Result<Vec<u8>> {
    let outcome = isolate::run(&CompilePlugin(wasm), limits)
        .with_context(|| format!("cannot start a process to compile plugin `{name}`"))?;
    let too_much = |what: String, flag: &str| {
        Problem::input(format!("compiling plugin `{name}` {what}"))
            .help(format!("build it in release mode; if you trust it, raise {flag}"))
    };
    let problem = match outcome {
        Outcome::Finished(code, Ok(())) => return Ok(code),
        Outcome::Finished(_, Err(Failure::Invalid(why))) => {
            Problem::input(format!("plugin `{name}` is not valid WASM: {why}")).help(HOW_TO_BUILD)
        }
        Outcome::Finished(_, Err(Failure::Host(why))) => Problem::run(format!("cannot compile plugin `{name}`: {why}")),
        Outcome::OutOfTime => too_much(format!("ran past its time limit of {:?}", limits.time), "--plugin-timeout"),
        Outcome::Died | Outcome::TooMuchOutput => {
            too_much(format!("ran past its memory limit of {}, or crashed", size(limits.memory)), "--plugin-memory")
        }
    };
    Err(problem.into())
}

impl Task for CompilePlugin<'_> {
    const ARGUMENT: &'static str = "__compile-plugin";
    type Reply = Result<(), Failure>;

    fn perform(self, code: &mut dyn Write) -> Self::Reply {
        let engine = engine().map_err(|error| Failure::Host(error.to_string()))?;
        let threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        let pool = ThreadPoolBuilder::new().num_threads(threads).build();
        let pool = pool.map_err(|error| Failure::Host(format!("cannot start a thread: {error}")))?;
        let compiled = pool.install(|| engine.precompile_module(self.0));
        let compiled = compiled.map_err(|error| Failure::Invalid(error.root_cause().to_string()))?;
        code.write_all(&compiled).map_err(|error| Failure::Host(error.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The child is the test binary, which compiles nothing. `tests/plugins` covers what needs a reply.
    #[test]
    fn compiling_ends_at_the_time_limit() {
        let limits = Limits { time: Duration::ZERO, ..Limits::default() };
        let error = isolated("p", b"\0asm\x01\0\0\0", limits).unwrap_err();
        assert_eq!(error.to_string(), "compiling plugin `p` ran past its time limit of 0ns");
    }
}
