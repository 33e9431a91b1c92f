//! The modules of `runner/` import one another only in the order that `docs/architecture.md` gives, and never in a
//! circle.

mod graph;

use std::collections::HashMap;
use std::fs::read_to_string;

use regex::Regex;

use crate::support::repo;
use graph::Crate;

/// Each module with the number of its row in the page's table of layers.
fn layers() -> HashMap<String, usize> {
    let page = read_to_string(repo("docs/architecture.md")).unwrap();
    let rows = page.lines().skip_while(|line| !line.starts_with("| layer |")).take_while(|line| !line.is_empty());
    let names = |(number, row): (usize, &str)| {
        Vec::from_iter(row.split('`').skip(1).step_by(2).map(|name| (name.to_owned(), number)))
    };
    rows.enumerate().flat_map(names).collect()
}

/// The first name of each path that starts with `crate::`.
fn imports(source: &str) -> Vec<String> {
    let (path, rest) = (Regex::new(r"crate::(\w+|\{[^;]*\})").unwrap(), Regex::new(r"::(\w+|\{[^{}]*\})").unwrap());
    let names = |found: regex::Captures<'_>| {
        let firsts = rest.replace_all(&found[1], "");
        Vec::from_iter(firsts.split(['{', ',', '}']).map(|name| name.trim().to_owned()).filter(|it| !it.is_empty()))
    };
    path.captures_iter(source).flat_map(names).collect()
}

#[test]
fn every_import_is_of_a_lower_layer() {
    let (layers, root) = (layers(), repo("runner"));
    let layer =
        |name: &str| *layers.get(name).unwrap_or_else(|| panic!("docs/architecture.md gives `{name}` no layer"));
    let mut checked = 0;
    for file in glob::glob(root.join("**/*.rs").to_str().unwrap()).unwrap().map(Result::unwrap) {
        let module = file.strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        for imported in imports(&read_to_string(&file).unwrap()).iter().filter(|it| *it != module && module != "main") {
            assert!(layer(imported) < layer(module), "{} imports `{imported}`", file.display());
            checked += 1;
        }
    }
    assert!(checked > 100, "only {checked} imports were found");
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let root = repo("runner");
    let files = glob::glob(root.join("**/*.rs").to_str().unwrap()).unwrap().map(Result::unwrap);
    let read = |file: std::path::PathBuf| {
        (file.strip_prefix(&root).unwrap().to_str().unwrap().to_owned(), read_to_string(&file).unwrap())
    };
    let files = Vec::from_iter(files.map(read));
    let all = Crate::read(files.iter().map(|(name, source)| (name.as_str(), source.as_str())));
    let found: usize = all.imports().values().map(|imported| imported.len()).sum();
    assert!(found > 3 * files.len(), "only {found} imports were found");
    let circles = Vec::from_iter(all.circles());
    assert!(circles.is_empty(), "these files import each other:\n{}", circles.join("\n"));
}

/// The circles in a crate in which `a/x.rs` imports `a/y.rs`, and that holds `code`.
fn circles_with(code: &str) -> Vec<String> {
    let y = format!("pub struct Y; {code}");
    let files = [
        ("main.rs", "mod a; mod b;"),
        ("a/mod.rs", "mod x; mod y; pub use x::{X, make as build}; pub use y::*; pub fn shared() -> X { X }"),
        ("a/x.rs", "use super::Y; pub struct X; pub fn make() {}"),
        ("a/y.rs", &y),
        ("b/mod.rs", "mod z; pub fn far() { z::near() }"),
        ("b/z.rs", "pub fn near() { crate::a::shared(); }"),
    ];
    Crate::read(files).circles().into_iter().collect()
}

#[test]
fn a_planted_circle_is_found_however_its_import_is_written() {
    for (code, path) in [
        ("use super::x::X;", "super::x::X"),
        ("use crate::a::{self, x::{X as Other}};", "crate::a::x::X"),
        ("use crate::a::X;", "crate::a::X"),
        ("fn f() { super::build() }", "super::build"),
        ("fn f(x: crate::a::X) {}", "crate::a::X"),
        ("use super::*; fn f(x: X) {}", "X"),
        ("mod tests { use super::super::X; }", "super::super::X"),
    ] {
        assert_eq!(circles_with(code), [format!("a/x.rs -> a/y.rs (super::Y) -> a/x.rs ({path})")], "{code}");
    }
    let through_parents = circles_with("fn f() { crate::b::far() }");
    assert!(through_parents[0].contains("-> b/mod.rs (crate::b::far) -> b/z.rs (z::near)"), "{through_parents:?}");
}

#[test]
fn a_parent_a_comment_and_a_string_make_no_circle() {
    for code in ["", "use super::shared;", "// use super::X;", "const S: &str = \"\\\" super::X\";"] {
        assert_eq!(circles_with(code), [""; 0], "{code}");
    }
}
