//! Resolves addresses in a binary, as the profiler does.

use std::path::Path;

use super::{Totals, allocator, timed};
use crate::format::SEC_PER_OP;
use crate::problem::Problem;
use crate::symbols::{Elf, Function, Image, Resolved};

const MOST_ADDRESSES: u64 = 1024;
/// A prime, so that one lookup is far from the next and the addresses come from all over the binary.
const STRIDE: usize = 7919;

pub fn run(binary: &Path, lookups: u64, reuse: bool) -> Result<Totals, Problem> {
    let name = binary.to_string_lossy();
    let open = || Elf::open(binary, &name).map(Image::new);
    let image = open()?;
    let answers = checked_answers(&image, &name, lookups.min(MOST_ADDRESSES) as usize)?;
    let look_up = |(address, expected): &(u64, Resolved<'_>)| {
        let agrees = |image: &Image| image.resolve(*address).as_deref() == expected.as_deref();
        let is_same = if reuse { agrees(&image) } else { agrees(&open()?) };
        if is_same {
            return Ok(());
        }
        Err(Problem::run(format!("{address:#x} in {name} resolved differently a second time"))
            .help("the binary must not change while it is measured"))
    };
    let ((result, time), allocated) =
        allocator::count(|| timed(|| answers.iter().cycle().take(lookups as usize).try_for_each(look_up)));
    result?;
    Ok(vec![(SEC_PER_OP, time.as_secs_f64()), ("B/op", allocated.bytes as f64), ("allocs/op", allocated.count as f64)])
}

/// Addresses in the middle of functions, each with an answer that a walk through the list of functions confirms.
fn checked_answers<'a>(image: &'a Image, binary: &str, count: usize) -> Result<Vec<(u64, Resolved<'a>)>, Problem> {
    let mut functions = image.functions();
    functions.retain(|function| function.size > 0);
    if functions.is_empty() {
        return Err(Problem::input(format!("{binary} names no function to look up"))
            .help("choose a binary that has symbols or a debug file; Go's need neither"));
    }
    let check = |number: usize| {
        let chosen = functions[number * STRIDE % functions.len()];
        let address = chosen.address.saturating_add(chosen.size / 2);
        let answer = image.resolve(address);
        let name = match &answer {
            Ok(frames) => frames.last().map_or_else(String::new, |frame| frame.function.to_string()),
            Err(reason) => format!("nothing ({reason})"),
        };
        // Several names may stand for the same code.
        let confirms = |function: &Function<'_>| function.contains(address) && function.demangled() == name;
        if confirms(&chosen) || functions.iter().any(confirms) {
            return Ok((address, answer));
        }
        Err(Problem::run(format!("{address:#x} in {binary} is in {}, but resolved to {name}", chosen.demangled())))
    };
    (0..count).map(check).collect()
}
