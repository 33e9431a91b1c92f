//! Notices functions that LLVM merged because their code was the same: in rustc, or in clang with `-fmerge-functions`.
//!
//! It deletes all but one, and leaves neither a symbol nor debug information for the others. The line table still leads
//! from each call to the source, though, and that says which function was meant.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use object::{Object, ObjectSection};
use regex::Regex;

use super::{source_text, x86};
use crate::format::{Warning, WarningKind};
use crate::problem::listed;
use crate::symbols::{Code, DebugInfo, Declaration, Sections, Wanted, rust};

const ADVICE: &str =
    "for an exact count, build with `RUSTC_BOOTSTRAP=1` and `-Zmerge-functions=disabled` among the compiler's flags";

/// A source file that may call the probed functions.
#[derive(Default)]
struct SourceFile {
    text: String,
    lines_with_code: BTreeSet<u64>,
    /// The line, the column and the target of each call of a probed function.
    calls: Vec<(u64, u64, u64)>,
}

/// `name` is the function's as the user wrote it, and empty for a region.
pub fn caveat(code: &Code, name: &str, asked: &Wanted<'_>, addresses: &BTreeSet<u64>) -> Option<Warning> {
    let functions = code.names_among(addresses).filter_map(|(at, symbol)| Some((at, rust::spellings(symbol)?.pop()?)));
    let functions = Vec::from_iter(functions.filter(|(_, name)| rust::shimmed(name).is_none()));
    let warning = |what: String, advice: &str| Some(Warning::new(WarningKind::ProbeSharesCode, what).advice(advice));
    if functions.is_empty() {
        let twins = twins_by_clang(code, addresses).filter(|twins| !twins.is_empty())?;
        let what =
            format!("also sees the calls of {}, which clang merged into the same code", listed(twins.into_iter()));
        return warning(what, "for an exact count, build without `-fmerge-functions`");
    }
    let unsure = "may also see the calls of any function with the same code, since rustc merges those".to_owned();
    match twins(code, asked, &functions) {
        Some(twins) if !twins.is_empty() => warning(
            format!(
                "may also see the calls of {}, since rustc merges functions with the same code",
                listed(twins.into_iter())
            ),
            ADVICE,
        ),
        Some(_) if rust::has_arguments(name) => warning(
            format!(
                "may also see the calls of other instances than `{name}`, since rustc merges those with the same code"
            ),
            ADVICE,
        ),
        Some(_) => None,
        None => {
            warning(unsure, "build with `-g`, or in Cargo with `debug = 1`, and keep the source where it was built")
        }
    }
}

/// The functions that seem to have been merged into `functions`. `None` if the source cannot be asked.
fn twins(code: &Code, asked: &Wanted<'_>, functions: &[(u64, String)]) -> Option<BTreeSet<String>> {
    let sections = Sections::of(&code.elf).ok()??;
    let source = DebugInfo::new(&sections).ok()?;
    let addresses = BTreeSet::from_iter(functions.iter().map(|(address, _)| *address));
    let declared = source.declarations_at(&addresses).ok().filter(|all| all.len() == addresses.len())?;
    fn crate_folder(file: &Path) -> Option<&Path> {
        file.ancestors().find(|folder| folder.ends_with("src")).or(file.parent())
    }
    let crates = BTreeSet::from_iter(declared.values().filter_map(|function| crate_folder(&function.file)));
    let files = read_files(code, &source, &declared, &crates)?;
    let passed = passed_without_code(&files)?;
    let mut twins = BTreeSet::new();
    for (address, name) in functions {
        let (path, identifier) = name.rsplit_once("::")?;
        let own = &declared[address];
        let own_line = files.get(&own.file)?.text.lines().nth(own.line as usize - 1)?;
        if identifier.starts_with('{') {
            continue;
        }
        let is_known = |word: &str| {
            asked.has(&format!("{path}::{word}"))
                || functions.iter().any(|(at, name)| at == address && name.ends_with(&format!("::{word}")))
        };
        // Otherwise a macro wrote it, or the file has changed.
        own_line.split("fn ").skip(1).filter_map(|rest| rest.split(['(', '<']).next()).find(|word| is_known(word))?;
        for (file, content) in &files {
            let place = |word: &str, line: u64| place(word, file, line);
            // Operators and `for` call the methods of the standard traits without naming them.
            for &(line, column, _) in
                content.calls.iter().filter(|(.., to)| to == address && !name.contains(" as core::"))
            {
                let word = content.called_at(line, column);
                twins.extend(word.filter(|word| !is_known(word)).map(|word| place(&word, line)));
            }
            // A call does not say whose method it is, nor which function was passed to the caller.
            let is_own = |line: &u64| declared.values().any(|it| (&it.file, it.line) == (file, *line));
            for word in passed.iter().copied().chain([identifier]) {
                twins.extend(content.vanished(word).filter(|line| !is_own(line)).map(|line| place(word, line)));
            }
        }
    }
    Some(twins)
}

/// The functions of the same file whose calls lead to one of `addresses`, and that have no code of their own.
fn twins_by_clang(code: &Code, addresses: &BTreeSet<u64>) -> Option<BTreeSet<String>> {
    let compilers = code.elf.file()?.section_by_name(".comment")?.data().ok()?;
    memchr::memmem::find(compilers, b"clang")?;
    let sections = Sections::of(&code.elf).ok()??;
    let source = DebugInfo::new(&sections).ok()?;
    let declared = source.declarations_at(addresses).ok()?;
    let homes = BTreeSet::from_iter(declared.values().map(|function| &*function.file));
    let mut twins = BTreeSet::new();
    for (file, content) in read_files(code, &source, &declared, &homes)? {
        let words =
            BTreeSet::from_iter(content.calls.iter().filter_map(|(line, column, _)| content.called_at(*line, *column)));
        for word in words.iter().filter(|word| declared.values().all(|own| own.identifier != **word)) {
            let headers = Regex::new(&format!(r"\w[\s*&:]+{word}(\([^;{{}}]*\)[\s\w]*\{{)")).ok()?;
            let starts = headers.captures_iter(&content.text).filter_map(|it| Some(it.get(1)?.start()));
            twins.extend(
                starts.filter_map(|start| content.line_if_vanished(start)).map(|line| place(word, &file, line)),
            );
        }
    }
    Some(twins)
}

fn place(function: &str, file: &Path, line: u64) -> String {
    format!("`{function}` at {}:{line}", file.file_name().unwrap_or_default().display())
}

/// The functions that have no code, although code that is there passes them on by name, as in `map(parse)`.
fn passed_without_code(files: &BTreeMap<PathBuf, SourceFile>) -> Option<BTreeSet<&str>> {
    let defined = Regex::new(r"\bfn (\w+)").ok()?;
    let passed = Regex::new(r"[(\[,=]\s*(?:\w+::)*(\w+)\b(?:\s*[(!.:])?").ok()?;
    let (mut gone, mut words) = (BTreeSet::new(), BTreeSet::new());
    for file in files.values() {
        let names = BTreeSet::from_iter(defined.captures_iter(&file.text).filter_map(|it| Some(it.get(1)?.as_str())));
        gone.extend(names.into_iter().filter(|name| file.vanished(name).next().is_some()));
        let lines = file.text.lines().zip(1..).filter(|(_, number)| file.lines_with_code.contains(number));
        let found = lines.flat_map(|(line, _)| passed.captures_iter(line));
        words.extend(
            found.filter_map(|it| it.get(1).filter(|word| word.end() == it.get_match().end())).map(|it| it.as_str()),
        );
    }
    Some(&gone & &words)
}

/// Reads the source files that are, or are in, one of `folders`, and finds their calls of the `declared` functions.
fn read_files(
    code: &Code,
    source: &DebugInfo<'_>,
    declared: &BTreeMap<u64, Declaration>,
    folders: &BTreeSet<&Path>,
) -> Option<BTreeMap<PathBuf, SourceFile>> {
    let (mut files, mut units) = (BTreeMap::new(), BTreeSet::new());
    for (path, its_units) in source.files().ok()? {
        if folders.iter().any(|folder| path.starts_with(folder))
            && let Some(text) = source_text::read(&path)
        {
            files.insert(path, SourceFile { text, ..SourceFile::default() });
            units.extend(its_units);
        }
    }
    let calls = if files.is_empty() { return None } else { x86::calls_of(code, &declared.keys().copied().collect()) };
    for unit in units {
        let (paths, rows) = source.line_table(unit).ok()?;
        let mut lines = vec![BTreeSet::new(); paths.len()];
        rows.iter().for_each(|row| {
            lines.get_mut(row.position.file).into_iter().for_each(|it| _ = it.insert(row.position.line))
        });
        for (path, lines) in paths.iter().zip(lines) {
            files.get_mut(path).into_iter().for_each(|file| file.lines_with_code.extend(&lines));
        }
        for (site, target) in &calls {
            let Some(row) = rows[..rows.partition_point(|row| row.address <= *site)].last() else { continue };
            let is_in_caller = code.extent(*site).is_some_and(|caller| caller.contains(&row.address));
            if let Some(file) = paths.get(row.position.file).and_then(|path| files.get_mut(path))
                && is_in_caller
                && row.position.line > 0
                && row.position.column > 0
            {
                file.calls.push((row.position.line, row.position.column, *target));
            }
        }
    }
    Some(files)
}

impl SourceFile {
    /// The lines at which a function of this name is defined that has no code in the binary.
    fn vanished<'s>(&'s self, identifier: &str) -> impl Iterator<Item = u64> + use<'s> {
        let header = format!("fn {identifier}");
        let starts = Vec::from_iter(self.text.match_indices(&header).map(|(at, _)| at + header.len()));
        let starts = starts.into_iter().filter(|at| self.text[*at..].starts_with(['(', '<']));
        starts.filter_map(|start| self.line_if_vanished(start))
    }

    /// The line of the function whose parameters begin at the offset `start`, if it has no code in the binary.
    fn line_if_vanished(&self, start: usize) -> Option<u64> {
        let line_at = |offset: usize| self.text[..offset].matches('\n').count() as u64 + 1;
        let (first, last) = (line_at(start), line_at(start + source_text::body_end(&self.text[start..])?));
        self.lines_with_code.range(first..=last).next().is_none().then_some(first)
    }

    /// The last part of the name of the function whose call starts there.
    fn called_at(&self, line: u64, column: u64) -> Option<String> {
        static CALL: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^(?:\w+::|<[^()]*>::)*(\w+)(?:::<[^()]*>)?\(").expect("the pattern is valid")
        });
        let text = String::from_iter(self.text.lines().nth(line as usize - 1)?.chars().skip(column as usize - 1));
        CALL.captures(&text).map(|found| found[1].to_owned())
    }
}
