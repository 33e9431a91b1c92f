//! Notices the vector versions that a compiler makes of a function, each call of which stands for several.

use std::collections::BTreeSet;

use crate::format::{Warning, WarningKind};
use crate::problem::listed;
use crate::symbols::{Code, clones, thunks};

pub fn caveat(code: &Code, addresses: &BTreeSet<u64>) -> Option<Warning> {
    let own = BTreeSet::from_iter(code.names_among(addresses).map(|(_, symbol)| clones::original(symbol)));
    let scalars = code.symbols().into_iter().filter_map(|(symbol, _)| clones::scalar(symbol));
    let names = scalars.filter(|it| own.contains(it)).map(|it| format!("`{}`", thunks::short_source_name(it)));
    let names = Some(BTreeSet::from_iter(names)).filter(|names| !names.is_empty())?;
    let what = format!("misses the calls that go to the vector versions of {}", listed(names.into_iter()));
    Some(Warning::new(WarningKind::ProbeMissesCalls, what).advice("build without `declare simd` on it"))
}
