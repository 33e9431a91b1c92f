//! Makes profiles of stacks that programs have copied themselves, along with their mappings.

use std::collections::HashMap;
use std::ffi::OsStr;

use indexmap::IndexMap;

use super::binaries::Binaries;
use super::machine::Registers;
use super::merged::Merged;
use super::pprof::{self, Strings, ValueType};
use super::processes::{Place, Process};
use super::records::Sample;
use super::{running, unwind};

/// The stacks of one execution after another, each with `N` values.
pub struct CopiedStacks<const N: usize> {
    /// The name of the file whose code does the copying. Its frames are left out.
    copier: &'static OsStr,
    /// By their numbers, the copies of `/proc/PID/maps`, each with the text of it that has yet to be read.
    processes: HashMap<u64, (Process, Vec<u8>)>,
    /// Innermost frame first.
    sums: IndexMap<Vec<Place>, [f64; N]>,
    binaries: Binaries,
    names: Merged,
}

impl<const N: usize> CopiedStacks<N> {
    pub fn new(copier: &'static str) -> Self {
        let (processes, sums, binaries, names) = Default::default();
        Self { copier: OsStr::new(copier), processes, sums, binaries, names }
    }

    /// Adds the next piece of one copy of the mappings.
    pub fn add_maps(&mut self, maps: u64, piece: &[u8]) {
        let (process, text) = self.processes.entry(maps).or_default();
        text.extend_from_slice(piece);
        let rest = text.split_off(memchr::memrchr(b'\n', text).map_or(0, |at| at + 1));
        let lines = text.split(|byte| *byte == b'\n');
        for mapped in lines.filter_map(|line| running::code(0, line)).filter(|it| !it.addresses.is_empty()) {
            process.map(&mapped, self.binaries.identify(&mapped));
        }
        *text = rest;
    }

    /// Adds a stack, which is the memory from the stack pointer up.
    pub fn add(&mut self, maps: u64, registers: Registers, stack: &[u8], values: [f64; N]) {
        let sample = Sample { registers: Some(registers), stack: stack.to_vec(), ..Sample::default() };
        let (process, mut frames) = (&mut self.processes.entry(maps).or_default().0, Vec::new());
        unwind::stack(&sample, process, &mut self.binaries, 0, &mut |_| None, &mut frames);
        frames.retain(
            |place| !matches!(place, Place::Binary(id, _) if self.binaries.get(*id).path.file_name() == Some(self.copier)),
        );
        self.sums.entry(frames).or_insert([0.0; N]).iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
    }

    /// Ends an execution. `columns` has the type and the unit of each value, and the last is the one to show.
    pub fn take(&mut self, columns: [(&str, &str); N]) -> pprof::Profile {
        let sample = |(frames, values): (Vec<Place>, [f64; N])| pprof::Sample {
            location_ids: frames
                .into_iter()
                .map(|it| u64::from(self.names.location(it, &mut self.binaries)) + 1)
                .collect(),
            values: values.map(|value| value.round() as i64).into(),
            labels: Vec::new(),
        };
        let samples = std::mem::take(&mut self.sums).into_iter().map(sample).collect();
        self.processes.clear();
        self.names.end_execution();
        self.binaries.generated.perf_maps.clear();
        self.binaries.close_files();
        let named = self.names.take().into_pprof(columns[N - 1], "");
        let mut strings = Strings(named.strings.into_iter().collect());
        let sample_types =
            columns.map(|(kind, unit)| ValueType { kind: strings.id(kind), unit: strings.id(unit) }).into();
        pprof::Profile {
            sample_types,
            samples,
            comments: Vec::new(),
            strings: strings.0.into_iter().collect(),
            ..named
        }
    }
}
