//! The modules of `runner/` import one another only in the order that `docs/architecture.md` gives.

use std::collections::HashMap;
use std::fs::read_to_string;

use regex::Regex;

use crate::support::repo;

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
