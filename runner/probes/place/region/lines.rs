//! From a range of lines to its copies in the code.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use iced_x86::{FlowControl, Instruction};

use super::{ONE_FUNCTION, RegionCopy, flow_of};
use crate::plan::Region;
use crate::probes::place::flow::{FlowGraph, Nodes};
use crate::problem::{Problem, closest, listed};
use crate::symbols::{Body, Code, DebugInfo, Position, Sections, without_dots};

/// The lines as one compiled function has them.
struct FunctionLines<'b> {
    body: &'b Body,
    flow: FlowGraph,
    file: usize,
    lines: Range<u64>,
}

pub fn find(
    code: &Code,
    region: &Region,
    name: &str,
    lines: Range<u64>,
) -> Result<Vec<(FlowGraph, Vec<RegionCopy>)>, Problem> {
    let binary = &region.binary;
    let unreadable = |why: String| {
        Problem::input(format!("cannot read the debug information of {binary}: {why}"))
            .help("give the region as addresses")
    };
    let corrupt = |error: gimli::Error| unreadable(format!("it is corrupt: {error}"));
    let sections = Sections::of(&code.elf).map_err(unreadable)?.ok_or_else(|| {
        let build = if code.elf.is_go() { "build it without `-s` and `-w`" } else { "build it with `-g`" };
        Problem::input(format!("{binary} has no line table"))
            .help(format!("{build}, install its debug file, or give the region as addresses"))
    })?;
    let source = DebugInfo::new(&sections).map_err(corrupt)?;
    let files = source.files().map_err(corrupt)?;
    let sought = without_dots(Path::new(name));
    let mut bodies: Vec<(&PathBuf, Body)> = Vec::new();
    let named = files.iter().filter(|(path, _)| path.ends_with(&sought));
    for (path, unit) in named.flat_map(|(path, units)| units.iter().map(move |unit| (path, unit))) {
        let has_code = |body: &Body| body.file(path).is_some_and(|file| body.lines(file).next().is_some());
        bodies.extend(source.bodies(*unit, code).map_err(corrupt)?.into_iter().filter(has_code).map(|it| (path, it)));
    }
    let paths = BTreeSet::from_iter(bodies.iter().map(|(path, _)| *path));
    let [path] = Vec::from_iter(&paths)[..] else { return Err(no_one_file(region, name, &paths, &files)) };
    // The linker keeps one of the units' copies of a template, and may point them all at it.
    bodies.sort_by_key(|(_, body)| body.entry);
    bodies.dedup_by_key(|(_, body)| body.entry);
    let bodies = Vec::from_iter(bodies.iter().filter_map(|(_, body)| Some((body, body.file(path)?))));

    let with_code = BTreeSet::from_iter(bodies.iter().flat_map(|(body, file)| body.lines(*file)));
    for (line, origin) in [(lines.start, &region.from), (lines.end, &region.to)] {
        if !with_code.contains(&line) {
            let near = with_code.range(..line).next_back().into_iter().chain(with_code.range(line..).next());
            let near = Vec::from_iter(near.map(|line| format!("`{name}:{line}`"))).join(" and ");
            let problem = origin.problem(format!("{binary} has no code for line {line} of {name}"));
            return Err(problem.help(format!("the nearest that has some: {near}")));
        }
    }

    let (mut found, mut owners) = (Vec::new(), Vec::new());
    for (body, file) in bodies.into_iter().filter(|(body, file)| body.lines(*file).any(|line| lines.contains(&line))) {
        let function_lines = FunctionLines { body, flow: flow_of(code, body.entry)?, file, lines: lines.clone() };
        let mut copies = Vec::new();
        for (scope, has_first_line, copy) in function_lines.copies() {
            let function = body.scopes[scope].origin.map(|origin| source.declaration(origin)).transpose();
            let function = function.map_err(corrupt)?.map_or((0, 0), |function| (function.line, function.column));
            owners.extend((has_first_line && !copy.to.is_empty()).then_some(function));
            // With line tables only, nothing says whose code this is.
            copies.extend((function.0 != 0 || !copy.to.is_empty()).then_some((function, copy)));
        }
        found.push((function_lines.flow, copies));
    }
    // A closure that is written on these lines has them too.
    let owner = owners.into_iter().min().ok_or_else(|| {
        let message = format!("no function of {binary} has code for both lines {} and {}", lines.start, lines.end);
        region.to.problem(message).help(ONE_FUNCTION)
    })?;
    let of_owner = |(flow, copies): (FlowGraph, Vec<(_, RegionCopy)>)| {
        (flow, copies.into_iter().filter(|(function, _)| *function == owner).map(|(_, copy)| copy).collect())
    };
    Ok(found.into_iter().map(of_owner).collect())
}

impl FunctionLines<'_> {
    /// Each copy of the lines, with its scope and whether it has the first of them.
    fn copies(&self) -> Vec<(usize, bool, RegionCopy)> {
        let scopes = self.scopes();
        let ends = Nodes::from_iter(scopes.iter().flat_map(|scope| self.sites(&scopes, *scope, self.lines.end)));
        let merged = self.flow.select(|it| self.body.position(it.ip()).line == 0);
        let copy = |&scope: &usize| {
            let is_beyond = |it: &Instruction| match self.body.position_in(scope, it.ip()) {
                Some(at) => self.line(at).is_some_and(|line| !self.lines.contains(&line)),
                None => self.body.position(it.ip()).line != 0,
            };
            // Only a branch: the optimizer mixes other instructions of neighbouring lines into the region's.
            let beyond = self.flow.select(|it| it.flow_control() == FlowControl::ConditionalBranch && is_beyond(it));
            let [from, to] = [self.lines.start, self.lines.end].map(|line| self.sites(&scopes, scope, line));
            let is_within = |it: &Instruction| {
                let line = self.body.position_in(scope, it.ip()).and_then(|at| self.line(at));
                line.is_some_and(|line| self.lines.contains(&line))
            };
            let within = self.flow.select(is_within);
            let has_code = !from.is_empty() || !within.is_empty();
            // A statement with no instruction of its own has the address of what follows it.
            let copy = RegionCopy { from: &from - &to, to: ends.clone(), within, beyond, merged: merged.clone() };
            has_code.then_some((scope, !from.is_empty(), copy))
        };
        scopes.iter().filter_map(copy).collect()
    }

    /// The scopes whose own source has these lines, less the closures that are written and called within them.
    fn scopes(&self) -> Vec<usize> {
        let Self { body, flow, lines, .. } = self;
        let has_lines = |scope: &usize| {
            let position = |range: &Range<u64>| {
                let [start, end] =
                    [range.start, range.end].map(|at| flow.instructions.partition_point(|it| it.ip() < at));
                flow.instructions[start..end].iter().filter_map(|it| body.position_in(*scope, it.ip()))
            };
            let mut own = body.scopes[*scope].ranges.iter().flat_map(position).filter_map(|at| self.line(at));
            own.any(|line| (lines.start..=lines.end).contains(&line))
        };
        let scopes = Vec::from_iter((0..body.scopes.len()).filter(has_lines));
        let is_closure = |scope: usize| {
            let mut around = std::iter::successors(body.scopes[scope].parent, |outer| body.scopes[*outer].parent);
            around.any(|outer| scopes.contains(&outer) && body.scopes[outer].origin != body.scopes[scope].origin)
        };
        scopes.iter().copied().filter(|scope| !is_closure(*scope)).collect()
    }

    /// The instructions at which one of `scopes` may begin a line.
    fn sites(&self, scopes: &[usize], scope: usize, line: u64) -> Nodes {
        let Self { body, flow, .. } = self;
        let line_of = |it: &Instruction| self.line(body.position_in(scope, it.ip())?);
        let rows = body.rows.iter().filter(|row| row.is_statement && self.line(row.position) == Some(line));
        let rows = rows.filter(|row| body.marks_statements && body.nearest(scopes, row.address) == Some(scope));
        let mut sites = Nodes::from_iter(rows.filter_map(|row| flow.at(row.address)));
        if sites.is_empty() {
            sites = flow.select(|it| line_of(it) == Some(line));
        }
        // All the code of a loop's own line may be at the bottom, so that its body runs once before it.
        for branch in flow.select(|it| it.flow_control() == FlowControl::ConditionalBranch && line_of(it) == Some(line))
        {
            let Some(&head) = flow.next[branch].first().filter(|head| **head < branch) else { continue };
            let turn = || flow.instructions[head..branch].iter().filter_map(line_of);
            if turn().all(|other| other >= line) && flow.after([head], &Nodes::new()).contains(&branch) {
                sites.insert(head);
            }
        }
        // The code of an unrolled loop's own line may also follow its body.
        let body_lines = line + 1..if line == self.lines.start { self.lines.end } else { u64::MAX };
        let is_in_body = |node: &usize| line_of(&flow.instructions[*node]).is_some_and(|it| body_lines.contains(&it));
        let start = |site: &usize| {
            std::iter::successors(Some(*site), |at| flow.previous_in_block(*at).filter(is_in_body)).last()
        };
        &sites | &sites.iter().filter_map(start).collect()
    }

    fn line(&self, position: Position) -> Option<u64> {
        Some(position.line).filter(|line| position.file == self.file && *line != 0)
    }
}

fn no_one_file(
    region: &Region,
    name: &str,
    paths: &BTreeSet<&PathBuf>,
    all: &BTreeMap<PathBuf, Vec<usize>>,
) -> Problem {
    let binary = &region.binary;
    if !paths.is_empty() {
        let choices = listed(paths.iter().map(|path| format!("`{}`", path.display())));
        let problem = region.from.problem(format!("{binary} has code from {} files named `{name}`", paths.len()));
        return problem.help(format!("write enough of the path's end to tell them apart: {choices}"));
    }
    let last = name.rsplit('/').next().unwrap_or_default();
    let near = closest(last, all.keys().filter_map(|path| path.file_name()?.to_str()));
    let near = near.and_then(|near| all.iter().find(|(path, _)| path.ends_with(near) && !path.ends_with(name)));
    let problem = region.from.problem(format!("{binary} has no code from a file `{name}`"));
    let problem = problem.help("name a source file that was compiled into it with `-g`, by the end of its path");
    problem.did_you_mean(near.map(|(path, _)| path.to_string_lossy()).as_deref())
}
