//! Holds the manual to the options that each plugin takes and the `data` that it gives.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{records, saved};
use crate::support::repo;

const PLUGINS: [&str; 8] = ["table", "overhead", "markdown", "html", "flamegraph", "junit", "csv", "gobench"];

fn quoted(text: &str) -> impl Iterator<Item = String> {
    text.split('`').skip(1).step_by(2).map(str::to_owned)
}

/// The keys of the table under a heading, each with the anchor of its own table if this page has one.
fn table<'p>(page: &'p str, anchor: &str) -> BTreeMap<String, Option<&'p str>> {
    let is_it = |section: &&str| {
        section.lines().next().unwrap().replace(|c: char| !c.is_alphanumeric() && c != '-', "") == anchor
    };
    let rows = page.split("\n#").find(is_it).unwrap().lines().filter(|line| line.starts_with("| `"));
    let link = |row: &'p str| Some(row.split_once("[object](#")?.1.split_once(')')?.0);
    rows.map(|row| (quoted(row).next().unwrap(), link(row))).collect()
}

fn assert_described(value: &Value, page: &str, anchor: &str) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| assert_described(item, page, anchor)),
        Value::Object(fields) => {
            let mut described = table(page, anchor);
            for (key, value) in fields {
                let link = described.remove(key).unwrap_or_else(|| panic!("#{anchor} lacks `{key}`"));
                link.inspect(|anchor| assert_described(value, page, anchor));
            }
            // The others are left out where they would be empty.
            assert!(described.keys().all(|key| ["findings", "y"].contains(&&**key)), "#{anchor}: {described:?}");
        }
        _ => {}
    }
}

#[test]
fn the_keys_of_data_are_those_in_the_reference() {
    let page = std::fs::read_to_string(repo("docs/reference/data.md")).unwrap();
    let (folder, profiled) = (saved(&records::gaps()), repo("tests/fixtures/v1/record"));
    for plugin in PLUGINS {
        for record in [profiled.to_str().unwrap(), "r"].into_iter().filter(|it| plugin != "flamegraph" || *it != "r") {
            let render = |template| folder.runner(&["report", record, "--plugin", plugin, "--template", template]);
            // The help of an error names a template's variables, or the first of very many.
            folder.write("none.j2", "{{ no_such_key }}");
            let error = render("none.j2").exits(3).stderr;
            let named = quoted(error.lines().find(|line| line.contains("choose from")).unwrap());
            let names = named.chain(table(&page, plugin).into_keys().filter(|key| key != "findings"));
            let pair = |name: String| format!("'{}': {}", name.replace('_', "-"), name.replace('-', "_"));
            let pairs = Vec::from_iter(BTreeSet::from_iter(names.map(pair)));
            folder.write("all.j2", format!("{{{{ {{{} }} | tojson }}}}", pairs.join(", ")));
            assert_described(&render("all.j2").exits(0).json(), &page, plugin);
        }
    }
}

#[test]
fn the_options_are_those_in_the_manual() {
    let (folder, page) = (saved(&records::gate()), std::fs::read_to_string(repo("docs/reports.md")).unwrap());
    for plugin in PLUGINS {
        let error = folder.runner(&["report", "r", "--plugin", plugin, "--option", "x=1"]).exits(2).stderr;
        let taken: BTreeSet<String> = quoted(error.split("the options are").nth(1).unwrap()).collect();
        let section = page.split("\n## ").find(|section| section.starts_with(&format!("{plugin}\n"))).unwrap();
        let listed = section.lines().filter(|line| line.starts_with("- ")).flat_map(quoted);
        assert_eq!(taken, listed.collect(), "{plugin}");
    }
}

#[test]
fn the_columns_of_csv_are_those_in_the_manual() {
    let page = std::fs::read_to_string(repo("docs/reports.md")).unwrap();
    let kinds = Vec::from_iter(page.split("\n## csv").nth(1).unwrap().lines().filter(|line| line.starts_with("| `")));
    assert_eq!(kinds.len(), 6);
    for row in kinds {
        let [kind, columns] = &Vec::from_iter(quoted(row))[..] else { panic!("{row}") };
        assert_eq!(super::text(&records::gate(), "csv", &[&format!("rows={kind}")]).lines().next(), Some(&**columns));
    }
}
