//! Says what a probe sees of a C++ coroutine or a Rust `async fn`.
//!
//! Each is compiled as a function that makes its state, which is called once, and a body that returns whenever it
//! suspends. So counting the first is exact, and neither shows how long a call takes.

use std::collections::BTreeSet;

use super::{same_name, x86};
use crate::format::{Warning, WarningKind};
use crate::plan::Probe;
use crate::scenario::Action;
use crate::symbols::{Code, DebugInfo, Declaration, Sections, Wanted, clones, rust, thunks};

const CLOSURE: &str = "::{closure}";

/// `inlined` are the probed functions that have inlined copies.
pub fn caveat(code: &Code, probe: &Probe, addresses: &BTreeSet<u64>, inlined: &[Declaration]) -> Option<Warning> {
    let symbols = Vec::from_iter(code.names_among(addresses));
    let in_rust =
        Vec::from_iter(symbols.iter().filter_map(|(at, symbol)| Some((*at, rust::spellings(symbol)?.pop()?))));
    let warning = |what: String, advice: String| Some(Warning::new(WarningKind::ProbeOnCoroutine, what).advice(advice));

    let closures = in_rust.iter().filter(|(_, name)| name.ends_with(CLOSURE)).map(|(address, _)| *address).collect();
    let body = async_bodies(code, closures, "{async_").into_iter().next();
    let body = symbols.iter().find(|(at, symbol)| Some(*at) == body || clones::is_resumed(symbol));
    let inlined = || inlined.iter().find(|it| it.identifier.starts_with("{async_")).map(|it| it.name.clone());
    if let Some(body) = body.map(|(_, symbol)| thunks::short_source_name(symbol)).or_else(inlined) {
        let what =
            format!("takes each time that `{body}` is polled or resumed for a call, which ends when it suspends");
        return warning(what, "to count calls, probe the `async fn` or the coroutine by its own name".to_owned());
    }
    if probe.action != Action::Latency {
        return None;
    }
    let ramps = code.coroutines();
    if let Some((_, ramp)) = symbols.iter().find(|(_, symbol)| ramps.iter().any(|it| is_part_of(it, symbol))) {
        let what = format!("times the coroutine `{}` only until it first suspends", thunks::short_source_name(ramp));
        return warning(what, "time the function that waits for it".to_owned());
    }
    let name = async_function(code, &Vec::from_iter(in_rust.into_iter().map(|(_, name)| name + CLOSURE)))?;
    let what = format!("times only how long the `async fn` `{}` takes to make its future", name.strip_suffix(CLOSURE)?);
    warning(what, format!("time the function that waits for it, or each poll as `{name}`"))
}

/// gcc names the body after its parameter, which is a pointer to the ramp's frame.
fn is_part_of(body: &str, ramp: &str) -> bool {
    let ramp = clones::original(ramp);
    clones::original(body).trim_end_matches(".resume") == ramp || body.contains(&format!("{ramp}.Frame"))
}

/// The first of some closures that is the body of an `async fn`, whether it has code of its own or was inlined.
fn async_function(code: &Code, closures: &[String]) -> Option<String> {
    if closures.is_empty() {
        return None;
    }
    let sought = |symbol: &str| rust::spellings(symbol)?.pop().filter(|name| closures.contains(name));
    let all = code.matching(&format!("*{CLOSURE}")).into_keys().collect();
    let own = code.names_among(&all).filter(|(_, symbol)| sought(symbol).is_some()).map(|(at, _)| at).collect();
    if let Some((_, symbol)) = code.names_among(&async_bodies(code, own, "{async_fn")).next() {
        return sought(symbol);
    }
    let sections = Sections::of(&code.elf).ok()??;
    let glob = if let [only] = closures { only.clone() } else { format!("*{CLOSURE}") };
    let inlined = DebugInfo::new(&sections).ok()?.inlined(&Wanted::new(&glob, closures.len() > 1, [])).ok()?;
    inlined
        .values()
        .filter(|(it, _)| it.identifier.starts_with("{async_fn"))
        .find_map(|(it, _)| sought(it.symbol.as_ref()?))
}

/// Those of some Rust closures whose name in the debug information starts with `kind`. Without that, those that can
/// panic because a finished future was polled.
fn async_bodies(code: &Code, mut closures: BTreeSet<u64>, kind: &str) -> BTreeSet<u64> {
    if closures.is_empty() {
        return closures;
    }
    let declared = same_name::declarations(code, closures.clone());
    let panics = code.matching("core::panicking::*::panic_const_async_fn_resumed");
    closures.retain(|closure| match declared.get(closure) {
        Some(declaration) => declaration.identifier.starts_with(kind),
        None => {
            let all = x86::function_at(code, *closure).unwrap_or_default();
            all.iter().filter_map(|it| x86::target(code, it)).any(|target| panics.contains_key(&target))
        }
    });
    closures
}
