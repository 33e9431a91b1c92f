//! Links a WASI command, and runs it with nothing but its three standard streams.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use wasmtime::{InstancePre, Linker, ResourceLimiter, Store, Trap};
use wasmtime_wasi::p1::{self, WasiP1Ctx};
use wasmtime_wasi::p2::OutputStream;
use wasmtime_wasi::p2::pipe::{MemoryInputPipe, MemoryOutputPipe};
use wasmtime_wasi::{I32Exit, WasiCtxBuilder};

use super::compile::{self, HOW_TO_BUILD};
use super::{Limits, size};
use crate::problem::Problem;

/// How often a running plugin's time and output are checked.
const CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// How much of the end of its standard error a message shows.
const STDERR_SHOWN: usize = 4096;

/// A compiled and linked command.
pub struct Program(InstancePre<Guest>);

/// The exit code and the output of a program that ran to its end.
pub struct Exited {
    pub code: i32,
    pub stdout: Vec<u8>,
    /// The end of its standard error.
    pub stderr: String,
}

struct Guest {
    wasi: WasiP1Ctx,
    budget: Budget,
}

impl Program {
    /// `digest` is the SHA-256 of `wasm`.
    pub fn compile(name: &str, wasm: &[u8], digest: &str, limits: Limits) -> Result<Self> {
        let unfit = |what: &str| Problem::input(format!("plugin `{name}` {what}")).help(HOW_TO_BUILD);
        match wasm {
            [0, b'a', b's', b'm', _, _, 1, 0, ..] => return Err(unfit("is a component, not a core module").into()),
            [0, b'a', b's', b'm', ..] => {}
            _ => return Err(unfit("is not a WASM file").into()),
        }
        let engine = compile::engine()?;
        let module = compile::module(&engine, name, wasm, digest, limits)?;
        let start = module.get_export("_start");
        let start = start.as_ref().and_then(|start| start.func());
        if start.is_none_or(|start| start.params().len() + start.results().len() > 0) {
            return Err(unfit("exports no `_start` function").into());
        }
        let mut linker = Linker::new(&engine);
        p1::add_to_linker_async(&mut linker, |guest: &mut Guest| &mut guest.wasi)?;
        let linked = linker.instantiate_pre(&module).map_err(|error| unfit(&format!("cannot be linked: {error:#}")))?;
        // WASI's calls pass their arguments through it.
        let has_memory = module.get_export("memory").is_some_and(|memory| memory.memory().is_some());
        if module.imports().len() > 0 && !has_memory {
            return Err(unfit("exports no `memory`").into());
        }
        Ok(Self(linked))
    }

    pub fn exports(&self, name: &str) -> bool {
        self.0.module().get_export(name).is_some()
    }

    pub fn run(&self, name: &str, input: Vec<u8>, limits: Limits) -> Result<Exited> {
        /// Longer waits overflow the clocks.
        const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);
        let time = limits.time.min(FOREVER);
        let stdin = MemoryInputPipe::new(input);
        // Each pipe has room for one byte more than the limit, so that a full one has passed it.
        let [stdout, stderr] = [(); 2].map(|()| MemoryOutputPipe::new(limits.output.saturating_add(1)));
        let has_overflowed = || stdout.clone().check_write().is_err() || stderr.clone().check_write().is_err();
        let wasi =
            WasiCtxBuilder::new().arg("plugin").stdin(stdin).stdout(stdout.clone()).stderr(stderr.clone()).build_p1();
        let engine = self.0.module().engine();
        let mut store = Store::new(engine, Guest { wasi, budget: Budget(limits.memory) });
        store.limiter(|guest| &mut guest.budget);
        store.set_epoch_deadline(1);

        // The epoch stops a guest that computes or keeps writing to a full pipe, and the timeout one that sleeps.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let start = Instant::now();
        let outcome = thread::scope(|scope| {
            let (_running, ended) = mpsc::channel::<()>();
            thread::Builder::new().spawn_scoped(scope, move || {
                while ended.recv_timeout(CHECK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    if start.elapsed() >= time || has_overflowed() {
                        engine.increment_epoch();
                    }
                }
            })?;
            io::Result::Ok(runtime.block_on(async { tokio::time::timeout(time, self.start(store)).await }))
        })
        .with_context(|| format!("cannot start a thread for plugin `{name}`"))?;

        let is_too_large = has_overflowed();
        let [stdout, stderr] = [stdout, stderr].map(|pipe| pipe.try_into_inner().expect("the store has been dropped"));
        let stderr = String::from_utf8_lossy(&stderr[stderr.len().saturating_sub(STDERR_SHOWN)..]).into_owned();
        if is_too_large {
            let message = format!("plugin `{name}` ran past its output limit of {}", size(limits.output as u64));
            return Err(Problem::run(message).output(&stderr).into());
        }
        let code = match outcome.unwrap_or_else(|_| Err(Trap::Interrupt.into())) {
            Ok(()) => 0,
            Err(error) => match error.downcast_ref() {
                Some(I32Exit(code)) => *code,
                None => return Err(explain(name, &error, limits).output(&stderr).into()),
            },
        };
        Ok(Exited { code, stdout: stdout.into(), stderr })
    }

    async fn start(&self, mut store: Store<Guest>) -> wasmtime::Result<()> {
        let instance = self.0.instantiate_async(&mut store).await?;
        // A library built for wasm32-wasip1 sets its libc up here.
        if let Ok(initialize) = instance.get_typed_func::<(), ()>(&mut store, "_initialize") {
            initialize.call_async(&mut store, ()).await?;
        }
        instance.get_typed_func::<(), ()>(&mut store, "_start")?.call_async(&mut store, ()).await
    }
}

fn explain(name: &str, error: &wasmtime::Error, limits: Limits) -> Problem {
    let failed = |what: String| Problem::run(format!("plugin `{name}` {what}"));
    match error.downcast_ref() {
        Some(Trap::Interrupt) => failed(format!("ran past its time limit of {:?}", limits.time))
            .help("if it needs longer, raise --plugin-timeout"),
        Some(Trap::AllocationTooLarge) => failed(format!("ran past its memory limit of {}", size(limits.memory)))
            .help("if it needs more, raise --plugin-memory"),
        Some(_) => failed(format!("crashed: {}", error.root_cause())),
        None => failed(format!("failed: {}", error.root_cause())),
    }
}

/// The bytes that are left for all of a guest's memories and tables together.
struct Budget(u64);

impl Budget {
    fn spend(&mut self, current: usize, desired: usize, most: Option<usize>, each: u64) -> wasmtime::Result<bool> {
        if most.is_some_and(|most| desired > most) {
            return Ok(false);
        }
        let bytes = (desired.saturating_sub(current) as u64).saturating_mul(each);
        // A trap, since a guest that is only refused reports something less clear, or tries again.
        self.0 = self.0.checked_sub(bytes).ok_or(Trap::AllocationTooLarge)?;
        Ok(true)
    }
}

impl ResourceLimiter for Budget {
    fn memory_growing(&mut self, current: usize, desired: usize, most: Option<usize>) -> wasmtime::Result<bool> {
        self.spend(current, desired, most, 1)
    }

    fn table_growing(&mut self, current: usize, desired: usize, most: Option<usize>) -> wasmtime::Result<bool> {
        self.spend(current, desired, most, size_of::<usize>() as u64)
    }
}
