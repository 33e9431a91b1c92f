//! Finds the sites of a static probe.

use std::collections::{BTreeMap, BTreeSet};

use super::x86;
use crate::problem::Problem;
use crate::symbols::{Code, Marker};

/// Each site's address, and where in the file its semaphore is. The kernel raises that for as long as it is probed.
pub fn sites(code: &Code, binary: &str, name: &str) -> Result<BTreeMap<u64, Option<u64>>, Problem> {
    let markers = code.elf.markers();
    let sites = markers.iter().filter(|marker| marker.name == name).map(|marker| {
        if code.is_x86_64() && !x86::is_nop(code, marker.address) {
            let message =
                format!("the note for `{name}` in {binary} points at {:#x}, which is no site", marker.address);
            return Err(Problem::input(message).help("the code was changed after it was linked; build it again"));
        }
        Ok((marker.address, marker.semaphore.map(|address| semaphore(code, address, name)).transpose()?))
    });
    let sites: BTreeMap<_, _> = sites.collect::<Result<_, _>>()?;
    if sites.is_empty() { Err(unknown(&markers, binary, name)) } else { Ok(sites) }
}

fn semaphore(code: &Code, address: u64, name: &str) -> Result<u64, Problem> {
    let refusal = |why: &str| Problem::input(format!("the kernel cannot raise the semaphore of `{name}`: {why}"));
    // The kernel would write to the first mapping of that page, and the program reads the second.
    if code.elf.shares_page_with_earlier_data(address) {
        return Err(refusal("its page of the file is mapped twice, as lld has it")
            .help("link with `-Wl,-z,separate-loadable-segments`, or with GNU ld"));
    }
    code.elf.offset_of(address).filter(|offset| offset.is_multiple_of(2)).ok_or_else(|| {
        refusal("it is not in the file's data")
            .help("define it as an `unsigned short` with `__attribute__((section(\".probes\")))`")
    })
}

fn unknown(markers: &[Marker], binary: &str, name: &str) -> Problem {
    let names = BTreeSet::from_iter(markers.iter().map(|marker| marker.name.as_str()));
    // DTrace spells two underscores as a dash, and the provider is easily mistaken.
    let last = |name: &str| name.rsplit(':').next().unwrap_or_default().replace('-', "__");
    Problem::input(format!("{binary} has no static probe `{name}`"))
        .help("it has none at all; they may be in a library, or need a build option")
        .suggest(name, &names)
        .did_you_mean(names.iter().copied().find(|known| last(known) == last(name)))
}
