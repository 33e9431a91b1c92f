//! `markdown` as a pull request comment.

use serde_json::json;

use super::names::Rendered;
use super::records::{self, Record};
use super::text;

/// 300 cases, of which 99 get a little slower and the last much, each with a failed check and a warning.
fn large(name: &str) -> Record {
    let mut record = Record::new(name, 8);
    let mut warnings = Vec::new();
    for case in 0..300 {
        let (name, factor) =
            (format!("{case}/{name}"), if case == 299 { 2.0 } else { 1.0 + f64::from(case / 200) / 50.0 });
        let metrics = |time| ["wall-time", "user-time", "system-time"].map(|metric| (metric, time, 0.0));
        record.measure(&name, "old", &metrics(1.0)).measure(&name, "new", &metrics(factor));
        warnings.push(json!({"kind": "drift", "message": name}));
    }
    record.json["warnings"] = warnings.into();
    record.json["scenario"]["description"] = name.into();
    record.json["scenario"]["checks"] = json!([{"max": 0.5, "variant": "new"}]);
    record
}

#[test]
fn a_large_record_fits_a_comment_and_keeps_the_worst() {
    for name in ["plain", &"<&@a #1 |`表".repeat(30), &"<".repeat(2000)] {
        for (options, most) in [(&[][..], 65_536), (&["max-length=4000"], 4000)] {
            let comment = text(&large(name), "markdown", options);
            assert!(comment.len() <= most, "{} bytes", comment.len());
            assert!(comment.contains("300 checks failed") && comment.contains("Shortened to fit"), "{comment}");
            assert_eq!(comment.matches("<details>").count(), comment.matches("</details>").count());
            if most == 65_536 {
                let open = comment.split("<details>").next().unwrap();
                assert!(open.contains("299/") && open.contains("🔴 **+100.00%**"), "{open}");
                assert!(open.contains("changed for the worse and 0 for the better"), "{open}");
                assert!(open.contains("above the maximum of 500.0 ms"), "{open}");
                assert!(open.lines().count() < 80, "{open}");
            }
        }
    }
}

#[test]
fn a_fold_counts_each_change_in_a_row() {
    let mut record = Record::new("app", 8);
    for probe in (0..10).map(|probe| format!("probe{probe}")) {
        let [p50, p90] = ["p50", "p90"].map(|figure| format!("{probe}.{figure}"));
        record.measure(&probe, "old", &[("wall-time", 1.0, 0.0), (&p50, 1.0, 0.01), (&p90, 1.0, 0.01)]);
        record.measure(&probe, "new", &[("wall-time", 1.0, 0.0), (&p50, 2.0, 0.01), (&p90, 2.0, 0.01)]);
        record.observe(&probe, "latency");
    }
    let comment = text(&record, "markdown", &[]);
    assert!(comment.contains("More rows: 20 changes for the worse"), "{comment}");
}

#[test]
fn nothing_is_cut_from_an_ordinary_record() {
    for record in super::all_records() {
        let comment = text(&record, "markdown", &[]);
        assert!(!comment.contains("Shortened") && !comment.contains("more row"), "{comment}");
    }
}

#[test]
fn what_a_forge_would_link_is_code() {
    let references = [
        "@octocat",
        "@org/team",
        "#12",
        "a/b#3",
        "GH-4",
        "!5",
        "std::thread::join",
        "https://a.example",
        "www.a.example",
    ];
    let mut record = records::bench(&[("a", 1.0)]);
    record.json["warnings"] = references.map(|word| json!({"message": format!("see {word}, or {word}.")})).into();
    let rendered = Rendered::of(&text(&record, "markdown", &[]));
    assert_eq!(rendered.code, Vec::from_iter(references.iter().flat_map(|word| [*word; 2])));
}
