//! Holds the tables of `docs/reports.md` to the options that each plugin takes and the `data` that it gives.

use std::collections::BTreeSet;

use serde_json::Value;

use super::records;
use super::saved;
use crate::support::repo;

const PLUGINS: [&str; 6] = ["table", "overhead", "markdown", "csv", "gobench", "junit"];

/// Keys whose own keys are the analysis's or the user's.
const OPAQUE: [&str; 4] = ["summary", "to-baseline", "to-previous", "config"];

/// The cells of each row of a plugin's table that has this first heading.
fn rows(plugin: &str, heading: &str) -> Vec<Vec<String>> {
    let page = std::fs::read_to_string(repo("docs/reports.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with(&format!("{plugin}\n"))).unwrap();
    let table = section.lines().skip_while(|line| !line.starts_with(&format!("| {heading} |"))).skip(2);
    table.take_while(|line| !line.is_empty()).map(|line| line.split('|').skip(1).map(str::to_owned).collect()).collect()
}

fn quoted(text: &str) -> impl Iterator<Item = String> {
    text.split('`').skip(1).step_by(2).map(str::to_owned)
}

/// Every key, written as in `tables[].spans`.
fn paths(value: &Value, prefix: &str, found: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| paths(item, &format!("{prefix}[]"), found)),
        Value::Object(fields) => {
            for (key, value) in fields {
                let path = if prefix.is_empty() { key.clone() } else { format!("{prefix}.{key}") };
                // Lists of tables are described once.
                let is_alike = ["probes", "histograms", "functions", "folds[].tables"].contains(&&*path);
                if !OPAQUE.contains(&&**key) {
                    paths(value, if is_alike { "tables" } else { &path }, found);
                }
                found.insert(path);
            }
        }
        _ => {}
    }
}

/// `` `rows[].a`, `.b` `` stands for `rows[].a` and `rows[].b`.
fn documented(plugin: &str) -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    for row in rows(plugin, "key") {
        let first = quoted(&row[0]).next().unwrap();
        let parent = first.rsplit_once('.').map_or("", |(parent, _)| parent);
        let own: Vec<_> =
            quoted(&row[0]).map(|key| if key.starts_with('.') { [parent, &key].concat() } else { key }).collect();
        if row[1].trim() == "as for `table`, with their keys" {
            keys.extend(documented("table").into_iter().filter(|key| own.iter().any(|it| key.starts_with(it))));
        }
        keys.extend(own);
    }
    keys
}

#[test]
fn the_keys_of_data_are_those_in_the_manual() {
    let folders = [records::gate(), records::probes(), records::gaps()].map(|record| saved(&record));
    for plugin in PLUGINS {
        let mut found = BTreeSet::new();
        for folder in &folders {
            // The help of an error names a template's variables.
            folder.write("none.j2", "{{ no_such_key }}");
            let error = folder.runner(&["report", "r", "--plugin", plugin, "--template", "none.j2"]).exits(3).stderr;
            let names = quoted(error.lines().find(|line| line.contains("choose from")).unwrap());
            let pairs: Vec<String> = names.map(|name| format!("'{}': {name}", name.replace('_', "-"))).collect();
            folder.write("all.j2", format!("{{{{ {{{} }} | tojson }}}}", pairs.join(", ")));
            let data = folder.runner(&["report", "r", "--plugin", plugin, "--template", "all.j2"]).exits(0).json();
            paths(&data, "", &mut found);
        }
        assert_eq!(found, documented(plugin), "{plugin}");
    }
}

#[test]
fn the_options_are_those_in_the_manual() {
    let folder = saved(&records::gate());
    for plugin in PLUGINS {
        let error = folder.runner(&["report", "r", "--plugin", plugin, "--option", "x=1"]).exits(2).stderr;
        let taken: BTreeSet<String> = quoted(error.split("the options are").nth(1).unwrap()).collect();
        let rows = rows(plugin, "option");
        assert_eq!(taken, rows.iter().flat_map(|row| quoted(&row[0])).collect(), "{plugin}");
    }
}

#[test]
fn the_columns_of_csv_are_those_in_the_manual() {
    let kinds = rows("csv", "rows");
    assert_eq!(kinds.len(), 6);
    for row in kinds {
        let option = format!("rows={}", quoted(&row[0]).next().unwrap());
        let columns = quoted(&row[2]).collect::<Vec<_>>().join(",");
        assert_eq!(super::text(&records::gate(), "csv", &[&option]).lines().next(), Some(&*columns));
    }
}
