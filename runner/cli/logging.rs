//! The log of what the runner tries, which `--verbose` and `RUNNER_LOG` turn on.

use std::io::Write;
use std::time::Instant;

use super::console;

/// A filter such as `debug` or `runner::probes=debug,libbpf=debug`. It overrides `--verbose` where both name a part.
const VARIABLE: &str = "RUNNER_LOG";

pub fn start(is_verbose: bool) {
    let started = Instant::now();
    let mut logger = env_logger::Builder::new();
    logger.parse_filters(if is_verbose { "runner=debug,libbpf=debug" } else { "off" }).parse_env(VARIABLE);
    logger.format(move |out, entry| {
        let text = entry.args().to_string();
        let seconds = started.elapsed().as_secs_f64();
        writeln!(out, "[{seconds:.3} {}] {}", entry.target(), console::message(text.trim_end()))
    });
    logger.init();
}
