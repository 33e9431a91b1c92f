//! Tracepoints and kprobes. They fire for every task, so their programs always follow the workload's tree.

use std::collections::BTreeSet;
use std::path::Path;

use crate::counters::Tracefs;
use crate::plan::{Probe, ProbeKind};
use crate::problem::{Fault, Problem, closest};
use crate::symbols::Kallsyms;

pub enum KernelPlace {
    Tracepoint { id: u64 },
    Function,
}

impl KernelPlace {
    /// A [`Fault::Run`] means that this host has no places of that kind, and a [`Fault::Input`] that this one is wrong.
    pub fn find(probe: &Probe) -> Result<Self, Problem> {
        let place = Self::find_before_setup(probe)?;
        // With the table hidden, it is left to the kernel to refuse a name.
        if let Self::Function = place {
            match Kallsyms::text(Path::new("/proc/kallsyms")).and_then(Kallsyms::parse) {
                Ok(table) => check_function(&table, &probe.place).map_err(|it| it.at(probe.origin.location()))?,
                Err(error) => log::debug!("cannot look `{}` up in /proc/kallsyms: {error}", probe.place),
            }
        }
        Ok(place)
    }

    /// Like `find`, but takes any function's name, since `setup` may yet load its module.
    pub fn find_before_setup(probe: &Probe) -> Result<Self, Problem> {
        if probe.kind != ProbeKind::Tracepoint {
            return Self::function();
        }
        let (system, name) = probe.parts();
        let tracefs = Tracefs::open(Path::new("/"))?;
        let fault = if tracefs.has(system, name) { Fault::Run } else { Fault::Input };
        let id = tracefs.id(system, name).map_err(|it| Problem { fault, ..it }.at(probe.origin.location()))?;
        Ok(Self::Tracepoint { id })
    }

    pub fn function() -> Result<Self, Problem> {
        if !Path::new("/sys/bus/event_source/devices/kprobe").exists() {
            return Err(Problem::run("this kernel has no kprobes")
                .help("use a `tracepoint`, or a kernel with CONFIG_KPROBE_EVENTS"));
        }
        Ok(Self::Function)
    }
}

/// Older kernels take the first of several functions with one name, which may not be the one that was meant.
fn check_function(table: &Kallsyms, name: &str) -> Result<(), Problem> {
    let functions = || table.symbols().filter(|symbol| symbol.is_function);
    let found = BTreeSet::from_iter(functions().filter(|it| it.name == name.as_bytes()).map(|it| it.address));
    if found.len() > 1 {
        return Err(Problem::input(format!("this kernel has {} functions named `{name}`", found.len()))
            .help("probe a caller whose name is its own, or a `tracepoint`"));
    }
    if found.len() == 1 {
        return Ok(());
    }
    let names = || functions().filter_map(|symbol| str::from_utf8(symbol.name).ok());
    let copy = names().find(|known| known.strip_prefix(name).is_some_and(|suffix| suffix.starts_with('.')));
    Err(Problem::input(format!("this kernel has no function `{name}`"))
        .help("it may be inlined, or in a module that is not loaded; /proc/kallsyms lists the functions")
        .did_you_mean(copy.or_else(|| closest(name, names()))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_must_be_there_once() {
        let lines = ["T vfs_read", "t show", "t show\t[ext4]", "t walk.isra.0", "D jiffies", "t fill\t[ext4]"];
        let text: String = (1..).zip(lines).map(|(address, line)| format!("{address:016x} {line}\n")).collect();
        let table = Kallsyms::parse(text.into_bytes()).unwrap();
        assert!(check_function(&table, "vfs_read").is_ok() && check_function(&table, "fill").is_ok());
        for (name, message, help) in [
            ("show", "has 2 functions named `show`", "a caller"),
            ("vfs_raed", "has no function `vfs_raed`", "did you mean `vfs_read`?"),
            ("walk", "has no function `walk`", "did you mean `walk.isra.0`?"),
            ("jiffies", "has no function `jiffies`", "it may be inlined"),
        ] {
            let problem = check_function(&table, name).unwrap_err();
            assert!(problem.message.contains(message) && problem.help.unwrap().contains(help), "{name}");
        }
    }
}
