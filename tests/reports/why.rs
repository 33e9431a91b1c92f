//! Explanations in each report that shows them, from made-up observations.

use serde_json::{Value, json};

use super::browser::{DESKTOP, PHONE, Visit, ask_each};
use super::records::Record;
use super::{report, snapshot, text};

const PAIRS: u32 = 12;

/// In each case `new` waits 40 ms longer in `function`, allocates for 10 ms more, and parses 6 ms sooner.
pub fn explained(cases: &[&str], function: &str) -> Record {
    let (mut record, mut observations) = (Record::new("store", 10), Vec::new());
    for case in cases {
        for (variant, [syncing, allocating, parsing], [syncs, allocations]) in
            [("old", [0.002, 0.004, 0.030], [8, 2100]), ("new", [0.042, 0.014, 0.024], [404, 602_000])]
        {
            let total = syncing + allocating + parsing;
            record.measure(case, variant, &[("wall-time", total, 0.001), ("max-rss", 1e6 + total * 1e8, 0.0)]);
            let wobble = if variant == "old" { 0.0 } else { 0.01 };
            let values =
                |mean: f64| Vec::from_iter((0..PAIRS).map(|at| mean * (1.0 + wobble * (f64::from(at % 3) - 1.0))));
            observations.push(json!({
                "case": case, "variant": variant, "metric": "wall-time", "totals": values(total), "waits": values(syncing),
                "functions": [
                    {"name": "main"}, {"name": function, "file": "/src/journal.c"}, {"name": "make_key", "file": "key.c"},
                    {"name": "parse"},
                ],
                "stacks": [
                    {"kind": "wait", "frames": [0, 1], "lines": [9, 41], "via": "fsync", "activity": "fsync calls", "values": values(syncing)},
                    {"frames": [0, 2], "lines": [8, 12], "via": "malloc", "activity": "allocations", "values": values(allocating)},
                    {"frames": [0, 3], "values": values(parsing)},
                ],
                "counts": {"fsync calls": syncs, "allocations": allocations},
                "notes": ["a tenth of the stacks lack their callers"],
            }));
        }
    }
    record.json["observations"] = observations.into();
    record.json["scenario"]["checks"] = json!([{"max-regression": 0.05}]);
    record
}

#[test]
fn the_causes_follow_the_verdict() {
    let record = explained(&["put"], "journal_append");
    for plugin in ["table", "markdown", "junit"] {
        snapshot(&format!("{plugin}_why"), &text(&record, plugin, &[]));
    }
}

#[test]
fn a_request_has_the_explanations_and_not_the_observations() {
    let request = report(&explained(&["put"], "journal_append"), "json", &[]).exits(0).json();
    assert_eq!(request["analysis"]["explanations"][0]["causes"][0]["function"], "journal_append");
    assert_eq!(request["record"]["observations"], Value::Null);
}

#[test]
fn only_a_failed_check_of_a_time_says_why() {
    let mut record = explained(&["put"], "journal_append");
    for check in [json!({"max-regression": 5.0}), json!({"metric": "max-rss", "max-regression": 0.05})] {
        record.json["scenario"]["checks"] = json!([check]);
        assert!(!text(&record, "junit", &[]).contains("Why:"), "{check}");
    }
}

#[test]
fn many_explanations_with_long_names_fit_each_report() {
    let cases = Vec::from_iter((0..30).map(|case| format!("case{case}")));
    let name = format!("store::Journal<{}>::append(int)", "std::pair<int, long>, ".repeat(200));
    let record = explained(&Vec::from_iter(cases.iter().map(String::as_str)), &name);
    let table = text(&record, "table", &["width=60"]);
    assert_eq!(table.matches("store::Journal<…>::append(…)").count(), cases.len(), "{table}");
    assert!(table.lines().all(|line| line.chars().count() <= 60), "{table}");
    let comment = text(&record, "markdown", &["max-length=4000"]);
    assert!(
        comment.len() <= 4000 && comment.contains("**Why:** in case0,") && comment.contains("Shortened"),
        "{comment}"
    );

    let page = text(&record, "html", &[]);
    let question = r##"unfold();
        const { scrollWidth, clientWidth } = document.documentElement;
        return [scrollWidth - clientWidth, all("#verdict .why").length, texts("#verdict .why tbody th")[0]];"##;
    let expected = json!([0, cases.len(), "store::Journal<…>::append(…) (journal.c:41) → fsync"]);
    assert_eq!(
        ask_each(&[PHONE, DESKTOP].map(|width| Visit::new(&page, width)), question),
        [expected.clone(), expected]
    );
}
