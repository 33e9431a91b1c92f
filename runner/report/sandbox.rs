//! Links a WASI command, and runs it with nothing but its three standard streams.

use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use wasmtime::{InstancePre, Linker, Store, Trap};
use wasmtime_wasi::p1::{self, WasiP1Ctx};
use wasmtime_wasi::{I32Exit, WasiCtxBuilder};

use super::compile::{self, HOW_TO_BUILD};
use super::limits::{Budget, Exceeded};
use super::pipe::Pipe;
use super::{Limits, feed, size};
use crate::problem::Problem;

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

    /// `write` writes the standard input, on a thread of its own.
    pub fn run(
        &self,
        name: &str,
        write: impl FnOnce(&mut feed::Writer) -> io::Result<()> + Send,
        limits: Limits,
    ) -> Result<Exited> {
        /// Longer waits overflow the clocks.
        const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);
        let time = limits.time.min(FOREVER);
        let (mut writer, stdin) = feed::new();
        let (stdout, stderr) = (Pipe::whole(limits.output), Pipe::tail(limits.output));
        let wasi =
            WasiCtxBuilder::new().arg("plugin").stdin(stdin).stdout(stdout.clone()).stderr(stderr.clone()).build_p1();
        let engine = self.0.module().engine();
        let mut store = Store::new(engine, Guest { wasi, budget: Budget(limits.memory) });
        store.limiter(|guest| &mut guest.budget);
        store.set_epoch_deadline(1);

        // The epoch stops a guest that computes, and the timeout one that sleeps in a host call.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let outcome = thread::scope(|scope| {
            let (_running, ended) = mpsc::channel::<()>();
            thread::Builder::new().spawn_scoped(scope, move || {
                if ended.recv_timeout(time) == Err(RecvTimeoutError::Timeout) {
                    engine.increment_epoch();
                }
            })?;
            // Writing fails only once the store is gone, when the guest has no more use for the rest.
            thread::Builder::new().spawn_scoped(scope, move || write(&mut writer).and_then(|()| writer.flush()))?;
            io::Result::Ok(runtime.block_on(async { tokio::time::timeout(time, self.start(store)).await }))
        })
        .with_context(|| format!("cannot start a thread for plugin `{name}`"))?;

        let stderr = String::from_utf8_lossy(&stderr.take()).into_owned();
        let code = match outcome.unwrap_or_else(|_| Err(Exceeded::Time.into())) {
            Ok(()) => 0,
            Err(error) => match error.downcast_ref() {
                Some(I32Exit(code)) => *code,
                None => return Err(explain(name, &error, limits).output(&stderr).into()),
            },
        };
        Ok(Exited { code, stdout: stdout.take(), stderr })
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
    let trap = error.downcast_ref::<Trap>();
    match error.downcast_ref().or((trap == Some(&Trap::Interrupt)).then_some(&Exceeded::Time)) {
        Some(Exceeded::Time) => failed(format!("ran past its time limit of {:?}", limits.time))
            .help("if it needs longer, raise --plugin-timeout"),
        Some(Exceeded::Memory) => failed(format!("ran past its memory limit of {}", size(limits.memory)))
            .help("if it needs more, raise --plugin-memory"),
        Some(Exceeded::Output) => failed(format!("ran past its output limit of {}", size(limits.output as u64))),
        None if trap.is_some() => failed(format!("crashed: {}", error.root_cause())),
        None => failed(format!("failed: {}", error.root_cause())),
    }
}
