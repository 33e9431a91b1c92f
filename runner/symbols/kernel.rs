//! From an address in the running kernel to its function.
//!
//! The symbol table has no sizes. In the kernel and its modules a function ends where the next symbol starts, but
//! between them, and after a BPF program, lies memory that is neither's.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use libbpf_rs::query::{ProgInfoIter, ProgInfoQueryOptions};

use super::demangle;
use super::frame::{Frame, Resolved, Unresolved};
use super::kallsyms::{Kallsyms, Symbol};
use crate::host::user;

/// Modules and BPF programs come and go, but reading the table is too slow to do for each address.
const SNAPSHOT_TTL: Duration = Duration::from_secs(1);

pub struct Kernel {
    proc: PathBuf,
    snapshot: Option<Result<Snapshot, Unresolved>>,
}

struct Snapshot {
    table: Kallsyms,
    modules: Vec<(String, Range<u64>)>,
    bpf_functions: Vec<Range<u64>>,
    taken: Instant,
}

impl Default for Kernel {
    fn default() -> Self {
        Self::under(Path::new("/proc"))
    }
}

impl Kernel {
    pub fn under(proc: &Path) -> Self {
        Self { proc: proc.to_owned(), snapshot: None }
    }

    pub fn resolve(&mut self, address: u64) -> Resolved<'_> {
        if let Some(Ok(snapshot)) = &self.snapshot
            && snapshot.taken.elapsed() > SNAPSHOT_TTL
            && snapshot.function_at(address).is_none_or(|function| function.owner.is_some())
        {
            self.snapshot = None;
        }
        let snapshot = self.snapshot.get_or_insert_with(|| Snapshot::take(&self.proc));
        let function = snapshot.as_ref().map_err(Unresolved::clone)?.function_at(address).ok_or(Unresolved::Outside)?;
        let name = demangle::full(&String::from_utf8_lossy(function.name));
        Ok(Frame::alone(match function.owner {
            Some(owner) => format!("{name} [{}]", String::from_utf8_lossy(owner)),
            None => name,
        }))
    }
}

/// The advice for [`Unresolved::Hidden`].
pub fn how_to_unhide() -> String {
    if user::is_root() {
        "root sees them with CAP_SYSLOG, after `sysctl kernel.kptr_restrict=1`".to_owned()
    } else {
        format!("run `{}`", user::sudo_command_for_another_run())
    }
}

impl Snapshot {
    fn take(proc: &Path) -> Result<Self, Unresolved> {
        let table = Kallsyms::parse(Kallsyms::text(&proc.join("kallsyms"))?)?;
        // A kernel without modules has no such file.
        let modules =
            fs::read_to_string(proc.join("modules")).inspect_err(|error| log::debug!("no kernel modules: {error}"));
        let modules = modules.unwrap_or_default().lines().filter_map(module).collect();
        Ok(Self { table, modules, bpf_functions: bpf_functions(), taken: Instant::now() })
    }

    fn function_at(&self, address: u64) -> Option<Symbol<'_>> {
        let (symbol, next) = self.table.around(address)?;
        let holds_both = |range: &Range<u64>| range.contains(&symbol.address) && range.contains(&address);
        let is_inside = match symbol.owner {
            None => next.is_some_and(|next| next.owner.is_none()),
            Some(b"bpf") => self.bpf_functions.iter().any(holds_both),
            Some(owner) => self.modules.iter().any(|(name, range)| name.as_bytes() == owner && holds_both(range)),
        };
        (symbol.is_function && (is_inside || symbol.address == address)).then_some(symbol)
    }
}

/// Reads a line such as `ext4 1015808 1 - Live 0xffffffffc0200000`.
fn module(line: &str) -> Option<(String, Range<u64>)> {
    let [name, size, _, _, _, start, ..] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
    let start = u64::from_str_radix(start.strip_prefix("0x")?, 16).ok()?;
    Some((name.to_owned(), start..start.checked_add(size.parse().ok()?)?))
}

/// The code of each loaded BPF function. It is empty unless this user may list the programs.
fn bpf_functions() -> Vec<Range<u64>> {
    let options = ProgInfoQueryOptions::default().include_jited_ksyms(true).include_jited_func_lens(true);
    let functions = ProgInfoIter::with_query_opts(options)
        .flat_map(|program| program.jited_ksyms.into_iter().zip(program.jited_func_lens));
    functions.map(|(start, size)| start as u64..(start as u64).saturating_add(size.into())).collect()
}
