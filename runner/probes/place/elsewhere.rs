//! Looks for a place that is not in the named file among the other files that the workload loads.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSection};

use super::function::{self, Function};
use crate::host::tasks;
use crate::instrument::Target;
use crate::plan::{Probe, ProbeKind};
use crate::problem::{Problem, listed};
use crate::symbols::{Code, Elf, find_library, linked_libraries};

/// How many of the libraries that a program names in its strings are looked for. Each takes a run of the loader.
const MOST_OPENED: usize = 32;

/// Replaces the advice of a `problem` with a place, if that is because `code` lacks it and another file has it.
pub fn advise(problem: Problem, code: &Code, probe: &Probe, process: &Target) -> Problem {
    let (_, name) = probe.parts();
    let has_place = |code: &Code| match probe.kind {
        ProbeKind::Usdt => code.elf.markers().iter().any(|marker| marker.name == name),
        _ => function::has_code(code, name),
    };
    if name.starts_with("0x") || has_place(code) {
        return problem;
    }
    let mut seen = Vec::from([code.elf.stamp]);
    let mut places = Vec::new();
    for (written, path) in loaded_files(code, process) {
        let Some(elf) = open(&path).filter(|elf| !seen.contains(&elf.stamp)) else { continue };
        seen.push(elf.stamp);
        let is_inlined =
            |code: &Code| code.elf.has_section(".debug_info") && Function::find(code, probe, true, true).is_ok();
        let other = Code::new(elf);
        if has_place(&other) || probe.kind != ProbeKind::Usdt && is_inlined(&other) {
            places.push(format!("`{written}:{name}`"));
        }
    }
    match places.len() {
        0 => problem,
        1 => problem.help(format!("it is in another file that is loaded; write {}", places[0])),
        _ => problem.help(format!("it is in other files that are loaded; write one of {}", listed(places.into_iter()))),
    }
}

/// Each file as a place would name it, and its path.
fn loaded_files(named: &Code, process: &Target) -> Vec<(String, PathBuf)> {
    let by_file_name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    if let Some(pid) = process.running {
        let mapped = BTreeSet::from_iter(tasks::of_service(pid).into_iter().flat_map(tasks::mapped_files));
        return mapped.into_iter().map(|(opened, path)| (by_file_name(&opened), path)).collect();
    }
    let mut files = vec![("self".to_owned(), process.program.clone())];
    // A program may be told which library to load, or which program to run.
    let arguments = process.words.iter().skip(1).filter_map(|word| word.rsplit('=').next());
    let as_place = |word: &str| if word.contains('/') { word.to_owned() } else { format!("./{word}") };
    files.extend(
        arguments.map(|word| (as_place(word), process.surroundings.cwd.join(word))).filter(|(_, path)| path.is_file()),
    );
    // The workload may be a script that starts the named program.
    for program in open(&process.program).iter().chain(named.is_program().then_some(&named.elf)) {
        let Some(loader) = program.interpreter() else { continue };
        let is_workload = program.path == process.program;
        for library in linked_libraries(&loader, &program.path, &process.surroundings).unwrap_or_default() {
            files.push((if is_workload { by_file_name(&library) } else { library.display().to_string() }, library));
        }
        for name in opened_names(program).into_iter().take(MOST_OPENED) {
            let path = match name.contains('/') {
                true => Some(process.surroundings.cwd.join(&name)),
                false => find_library(&name, &program.path, &process.surroundings),
            };
            files.extend(path.map(|path| (name, path)));
        }
    }
    files
}

/// The names of libraries among the strings of a program that calls `dlopen`.
fn opened_names(program: &Elf) -> BTreeSet<String> {
    let opens = Code::new(program.clone()).symbols().contains(&("dlopen", true));
    let strings = program.file().filter(|_| opens).and_then(|file| file.section_by_name(".rodata")?.data().ok());
    let strings = strings.unwrap_or_default().split(|byte| *byte == 0).filter_map(|text| str::from_utf8(text).ok());
    let is_library = |text: &&str| {
        text.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.').ends_with(".so")
            && text.chars().all(|it| it.is_ascii_alphanumeric() || "/._-+".contains(it))
    };
    strings.filter(is_library).map(str::to_owned).collect()
}

fn open(path: &Path) -> Option<Elf> {
    Elf::open(path, "").ok()
}
