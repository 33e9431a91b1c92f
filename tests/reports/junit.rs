//! What a CI system reads from `junit`.

use serde_json::json;

use super::records::{self, Record};
use super::{all_records, text};
use crate::support::Folder;

/// Each test as `name` or `name → element/type`, after checking what Jenkins's schema and GitLab ask of the file.
fn tests(xml: &str) -> Vec<String> {
    let document = roxmltree::Document::parse(xml).unwrap_or_else(|error| panic!("{error}:\n{xml}"));
    let all = |tag: &'static str| document.descendants().filter(move |node| node.has_tag_name(tag));
    let (root, suite) = (document.root_element(), all("testsuite").next().unwrap());
    assert!(root.has_tag_name("testsuites") && root.attribute("skipped").is_none());
    for (key, tag) in [("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")] {
        let number = all(tag).count().to_string();
        assert_eq!((suite.attribute(key), root.attribute(key).unwrap_or(&number)), (Some(&*number), &*number), "{key}");
    }
    for time in all("testcase").chain([root, suite]).map(|node| node.attribute("time").unwrap()) {
        let (whole, decimals) = time.split_once('.').unwrap_or((time, ""));
        assert!(whole.parse::<u64>().is_ok() && decimals.len() <= 3, "{time}");
    }
    let names: std::collections::HashSet<_> = all("testcase").map(|test| test.attribute("name")).collect();
    assert!(!names.is_empty() && names.len() == all("testcase").count(), "{xml}");
    let describe = |test: roxmltree::Node| {
        assert!(!test.attribute("classname").unwrap().is_empty());
        let problem = test.children().find(|child| child.has_attribute("type")).map(|problem| {
            assert!(problem.text().unwrap().starts_with(problem.attribute("message").unwrap()));
            format!(" → {}/{}", problem.tag_name().name(), problem.attribute("type").unwrap())
        });
        format!("{}{}", test.attribute("name").unwrap(), problem.unwrap_or_default())
    };
    all("testcase").map(describe).collect()
}

fn of(record: &Record) -> Vec<String> {
    tests(&text(record, "junit", &[]))
}

#[test]
fn every_record_gives_a_valid_file() {
    for record in all_records().into_iter().chain([records::extremes(), Record::new("", 0)]) {
        of(&record);
    }
}

#[test]
fn with_no_checks_a_slower_variant_still_passes_and_shows_its_figures() {
    let xml = text(&records::against_baseline(), "junit", &[]);
    assert_eq!(tests(&xml), ["bench: fast", "bench: small"]);
    assert!(xml.contains("n=20; vs fast@baseline: +20.0% ["), "{xml}");
}

#[test]
fn an_inconclusive_check_is_skipped_unless_the_run_was_strict() {
    let mut record = records::gate();
    let check = json!({"case": "*=6", "max-regression": 0.005});
    record.json["scenario"]["checks"] = json!([check, check]);
    let name = "compress/level=6: wall-time of new, max-regression 0.5%";
    assert_eq!(of(&record), [format!("{name} → skipped/inconclusive"), format!("{name} (2) → skipped/inconclusive")]);
    record.json["run"] = json!({"strict": true});
    assert_eq!(of(&record)[0], format!("{name} → failure/inconclusive"));
    assert!(text(&record, "markdown", &[]).contains("inconclusive, which --strict counts as a failure"));
}

#[test]
fn no_check_passes_when_the_runner_applied_none() {
    let (mut interrupted, mut unusable) = (records::gate(), records::gate());
    interrupted.json["status"] = "interrupted".into();
    unusable.json["scenario"]["checks"] = json!([{"max-regression": 0.05}, {"case": "typo", "max": 1}]);
    for (record, first) in [
        (interrupted, "the run completes → error/interrupted"),
        (unusable, "the checks can be applied → error/unusable-check"),
    ] {
        let tests = of(&record);
        assert_eq!((&*tests[0], tests.len()), (first, 4));
        assert!(tests[1..].iter().all(|test| test.ends_with("skipped/not-applied")), "{tests:?}");
        for (plugin, options) in [("markdown", &[][..]), ("table", &[]), ("csv", &["rows=checks"])] {
            assert!(!text(&record, plugin, options).contains("pass"), "{plugin}");
        }
    }
}

#[test]
fn a_run_writes_the_file_however_it_ends() {
    let folder = Folder::new();
    let run = |command: &str, limit: &str, code| {
        let workloads = format!("workloads: {{w: {{command: '{command}'}}}}\nchecks: [{{max: {limit}}}]");
        folder
            .run(&format!("{workloads}\nreports: [{{plugin: junit, output: j.xml}}]"), &["--rounds", "2"])
            .exits(code);
        tests(&folder.read("out/j.xml"))
    };
    assert_eq!(run("true", "100s", 0), ["w: wall-time of default, max 100.0 s"]);
    assert_eq!(run("true", "1ns", 1), ["w: wall-time of default, max 1.000 ns → failure/fail"]);
    assert_eq!(run("false", "100s", 3), ["the run completes → error/failed"]);
}
