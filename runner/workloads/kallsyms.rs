//! Reads and parses the kernel's symbol table, as the profiler does.

use std::fs;
use std::path::Path;

use super::{Totals, timed};
use crate::format::SEC_PER_OP;
use crate::plan::PARSE_SEC_PER_OP;
use crate::problem::Problem;
use crate::symbols::{Kallsyms, Unresolved, how_to_unhide};

const PATH: &str = "/proc/kallsyms";

pub fn run() -> Result<Totals, Problem> {
    let (text, reading) = timed(|| Kallsyms::text(Path::new(PATH)));
    let (table, parsing) = timed(|| Kallsyms::parse(text?));
    let plain = fs::read_to_string(PATH).map_err(|error| Problem::io(&format!("cannot read {PATH}"), &error))?;
    verify(&table.map_err(problem)?, &plain)?;
    Ok(vec![(SEC_PER_OP, (reading + parsing).as_secs_f64()), (PARSE_SEC_PER_OP, parsing.as_secs_f64())])
}

pub fn check() -> Result<(), Problem> {
    Kallsyms::text(Path::new(PATH)).and_then(Kallsyms::parse).map(drop).map_err(problem)
}

/// Compares the kernel's own symbols, which cannot change between two readings, with the plainest parse of `text`.
fn verify(table: &Kallsyms, text: &str) -> Result<(), Problem> {
    let plain = text.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [address, _, name] => Some((u64::from_str_radix(address, 16).ok()?, name.as_bytes())),
        _ => None,
    });
    let mut expected: Vec<_> = plain.collect();
    expected.sort_by_key(|(address, _)| *address);
    let parsed = table.symbols().filter(|symbol| symbol.owner.is_none()).map(|symbol| (symbol.address, symbol.name));
    if parsed.eq(expected) {
        Ok(())
    } else {
        Err(Problem::run(format!("the parsed symbols differ from those in {PATH}")))
    }
}

fn problem(reason: Unresolved) -> Problem {
    let problem = Problem::run(format!("the built-in `kallsyms` cannot run: {reason}"));
    if reason == Unresolved::Hidden { problem.help(how_to_unhide()) } else { problem }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kernels_own_symbols_must_match() {
        let text = "ffffffff81000000 T first\nffffffff81000040 t second\n";
        let table = Kallsyms::parse(text.into()).unwrap();
        verify(&table, &format!("{text}ffffffffc0000000 t late\t[bpf]\n")).unwrap();
        verify(&table, &text.replace("40", "50")).unwrap_err();
        verify(&table, &format!("{text}ffffffff81000080 T third\n")).unwrap_err();
    }
}
