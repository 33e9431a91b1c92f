//! The built-in plugins, as real WASM, on made-up records. `INSTA_UPDATE=always` rewrites the snapshots.

pub mod browser;
mod html;
mod junit;
mod manual;
mod markdown;
mod names;
mod probes;
pub mod records;
mod why;

use unicode_width::UnicodeWidthStr;

use self::records::Record;
use crate::support::{Folder, Outcome};

const BUILT_INS: [&str; 7] = ["table", "overhead", "markdown", "csv", "gobench", "junit", "json"];

const LONG_COMMANDS: [(&str, f64); 3] = [
    ("grep --recursive --count --include=*.rs unsafe /usr/src/project", 0.084),
    ("rg --count --type rust unsafe /usr/src/project", 0.021),
    ("git grep -c unsafe", 0.085),
];

pub fn saved(record: &Record) -> Folder {
    let folder = Folder::new();
    folder.write("r/record.json", record.json.to_string());
    folder
}

fn report(record: &Record, plugin: &str, options: &[&str]) -> Outcome {
    let options = options.iter().flat_map(|option| ["--option", option]);
    saved(record).runner(&["report", "r", "--plugin", plugin].into_iter().chain(options).collect::<Vec<_>>())
}

fn text(record: &Record, plugin: &str, options: &[&str]) -> String {
    report(record, plugin, options).exits(0).stdout
}

fn snapshot(name: &str, text: &str) {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path("reports/snapshots");
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| insta::assert_snapshot!(name, text));
}

fn all_records() -> Vec<Record> {
    use records::*;
    let others = [gate, seven_variants, go_compare, go_run, against_baseline, uprobes, gaps, empty, odd_names, probes];
    others.map(|record| record()).into_iter().chain([bench(&LONG_COMMANDS), bench(&[("true", 0.001)])]).collect()
}

#[test]
fn snapshots() {
    use records::*;
    let two_commands = || bench(&[("gzip -6 corpus", 0.0123), ("zstd corpus", 0.0102)]);
    let cases: [(&str, &str, Record, &[&str]); _] = [
        ("table", "two_commands", two_commands(), &[]),
        ("table", "long_commands", bench(&LONG_COMMANDS), &[]),
        ("table", "gate", gate(), &[]),
        ("table", "seven_variants", seven_variants(), &[]),
        ("table", "go_compare", go_compare(), &[]),
        ("table", "go_compare_wide", go_compare(), &["width=140", "metrics=B/s"]),
        ("table", "go_run", go_run(), &[]),
        ("table", "baseline", against_baseline(), &[]),
        ("table", "gaps", gaps(), &[]),
        ("table", "empty", empty(), &[]),
        ("table", "odd_names", odd_names(), &[]),
        ("table", "probes", probes(), &["width=80"]),
        ("markdown", "probes", probes(), &[]),
        ("junit", "gate", gate(), &[]),
        ("junit", "gaps", gaps(), &[]),
        ("csv", "checks", gate(), &["rows=checks"]),
        ("overhead", "uprobes", uprobes(), &[]),
        ("overhead", "no_ops", two_commands(), &[]),
        ("overhead", "gaps", gaps(), &[]),
        ("markdown", "gate", gate(), &[]),
        ("markdown", "long_commands", bench(&LONG_COMMANDS), &["title=Search"]),
        ("markdown", "odd_names", odd_names(), &[]),
        ("csv", "gaps", gaps(), &[]),
        ("csv", "samples", gaps(), &["rows=samples"]),
        ("gobench", "gaps", gaps(), &[]),
        ("gobench", "go_run", go_run(), &["variant=new"]),
    ];
    for (plugin, name, record, options) in cases {
        snapshot(&format!("{plugin}_{name}"), &text(&record, plugin, options));
    }
}

#[test]
fn tables_fit_the_width() {
    for record in all_records() {
        for (plugin, options, width) in [("table", &[][..], 100), ("table", &["width=80"], 80), ("overhead", &[], 100)]
        {
            let text = text(&record, plugin, options);
            assert!(text.lines().all(|line| line.width() <= width && line == line.trim_end()), "{width}:\n{text}");
        }
    }
}

#[test]
fn no_report_has_a_control_character_or_a_figure_that_is_no_number() {
    for record in all_records().into_iter().chain([records::extremes()]) {
        for plugin in BUILT_INS {
            let text = text(&record, plugin, &[]);
            let mut words = text.split(|c: char| !c.is_alphabetic());
            assert!(!words.any(|word| matches!(word, "NaN" | "inf" | "None")), "{plugin}:\n{text}");
            assert!(!text.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t')), "{plugin}:\n{text:?}");
        }
    }
}

#[test]
fn every_report_says_that_a_run_was_cut_short() {
    for plugin in BUILT_INS {
        report(&records::gaps(), plugin, &[]).exits(0).prints("interrupted");
    }
}

#[test]
fn the_verdict_claims_only_what_was_found() {
    let verdict = |record: Record| {
        let text = text(&record, "table", &["width=200"]);
        text.lines().find(|line| line.starts_with("Verdict:")).unwrap().to_owned()
    };
    let of_times = |times: &[f64]| {
        verdict(records::bench(&["a", "b", "c", "d", "e"].into_iter().zip(times.iter().copied()).collect::<Vec<_>>()))
    };
    let mut throughput = Record::new("", 10);
    throughput.measure("x", "a", &[("B/s", 100.0, 0.0)]).measure("x", "b", &[("B/s", 150.0, 0.0)]);
    let mut undirected = Record::new("", 10);
    undirected.measure("x", "a", &[("depth", 10.0, 0.0)]).measure("x", "b", &[("depth", 9.0, 0.0)]);
    let mut exact = Record::new("", 1);
    exact.measure("x", "a", &[("size", 10.0, 0.0)]).measure("x", "b", &[("size", 10.0, 0.0)]);
    let verdicts = [
        of_times(&[1.0]),
        of_times(&[1.0, 1.0]),
        of_times(&[1.0, 1.2]),
        of_times(&[1.0, 0.25]),
        of_times(&[1.0, 4.0]),
        of_times(&[1.0, 1.0, 1.0]),
        of_times(&[1.0, 2.0, 3.0]),
        of_times(&[1.0, 0.5, 0.8, 1.0, 1.5]),
        of_times(&[1.0, 2.0, 2.0, 2.0, 2.0]),
        verdict(throughput),
        verdict(undirected),
        verdict(exact),
    ];
    snapshot("verdicts", &verdicts.join("\n"));
}

#[test]
fn both_ends_of_an_interval_are_written_alike() {
    let mut record = Record::new("", 8);
    record.measure("x", "a", &[("B/s", 1.0, 0.0)]).measure("x", "b", &[("B/s", 9.8, 0.3)]);
    for (plugin, options, interval) in [
        ("table", &[][..], "[8.37×, 11.5×]"),
        ("table", &["width=40"], "8.37×…11.5×"),
        ("junit", &[], " 9.91× (8.37× to 11.5×)"),
    ] {
        let text = text(&record, plugin, options);
        assert!(text.contains(interval), "{text}");
    }
}

#[test]
fn cases_with_names_of_their_own_are_all_shown() {
    const CASES: usize = 300;
    let mut record = Record::new("", 1);
    for case in 0..CASES {
        let [case, variant, metric] = ["case", "variant", "metric"].map(|what| format!("{what}-{case}-"));
        record.measure(&case, "old", &[(&metric, 1.0, 0.0)]).measure(&case, &variant, &[(&metric, 1.0, 0.0)]);
    }
    for plugin in ["table", "gobench", "html"] {
        let text = text(&record, plugin, &[]);
        assert!((0..CASES).all(|case| text.contains(&format!("variant-{case}-"))), "{plugin}");
    }
    report(&record, "table", &[]).exits(0).prints("no clear difference from old in 300 metrics");
    report(&record, "table", &["metrics=x"]).exits(3).says("no metric `x`; it has `metric-0-`").says("and 260 more");
}

#[test]
fn harness_cases_show_only_on_request() {
    assert!(!text(&records::go_run(), "table", &[]).contains("wall-time"));
    report(&records::go_run(), "table", &["harness=true"]).exits(0).prints("go: wall-time");
}

#[test]
fn colour_is_for_terminals_and_follows_the_environment() {
    let folder = saved(&records::gate());
    let with = |variables: &[(&str, &str)], args: &[&str]| {
        Outcome::of(folder.command(&["report", "r"]).args(args).envs(variables.iter().copied())).exits(0).stdout
    };
    let (plain, coloured) = (with(&[], &[]), with(&[("CLICOLOR_FORCE", "1")], &[]));
    assert!(coloured.contains("\x1b[32m-") && coloured.contains("\x1b[31m+"), "{coloured:?}");
    assert_eq!(anstream::adapter::strip_str(&coloured).to_string(), plain);
    assert_eq!(with(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")], &[]), plain);
    with(&[("CLICOLOR_FORCE", "1")], &["--output", "out.txt"]);
    assert_eq!(folder.read("out.txt"), plain);
}

#[test]
fn json_prints_the_request() {
    let record = records::gate();
    let request = report(&record, "json", &["n=3", "id=1.10"]).exits(0).json();
    assert_eq!(request["options"], serde_json::json!({"n": 3, "id": "1.10"}));
    assert_eq!(request["record"]["samples"], record.json["samples"]);
    assert_eq!(request["analysis"]["comparisons"][0]["verdict"], "better");
}

#[test]
fn report_warns_and_exits_0_whatever_the_checks_say() {
    report(&records::gate(), "table", &[])
        .exits(0)
        .prints("1 check failed")
        .says("warning: `cycles` cannot be counted");
}

#[test]
fn csv_starts_with_a_byte_order_mark_on_request() {
    let plain = text(&records::gaps(), "csv", &[]);
    assert_eq!(text(&records::gaps(), "csv", &["bom=true"]), format!("\u{feff}{plain}"));
}

#[test]
fn wrong_options_are_refused_with_the_choices() {
    let record = records::gate();
    for (plugin, option, code, message) in [
        ("table", "colour=no", 2, "no option `colour`; the options are `metrics`, `harness`, `sort-probes`, "),
        ("markdown", "max-length=100", 2, "from 4000"),
        ("table", "width=3", 2, "from 40 to 10000"),
        ("table", "harness=yes", 2, "takes true or false"),
        ("csv", "rows=all", 2, "takes `summaries`, `samples`, `checks`, `histograms`, `series` or `shifts`"),
        ("table", "width", 2, "NAME=VALUE"),
        ("table", "metrics=time", 3, "no metric `time`; it has `wall-time`, "),
        ("gobench", "variant=newer", 3, "no variant `newer`; it has `old`, `new`"),
    ] {
        report(&record, plugin, &[option]).exits(code).says(message);
    }
}

#[test]
fn gobench_writes_a_value_as_go_did() {
    let folder = Folder::new();
    folder.write("a.txt", "BenchmarkA 1 997.2 ns/op\nBenchmarkA 1 35464 ns/op\n");
    let outcome = folder.runner(&["compare", "a.txt", "--plugin", "gobench"]).exits(0);
    outcome.prints("\t997.2 ns/op").prints("\t35464 ns/op");
}

#[test]
fn compare_reads_gobench_back_to_the_same_numbers() {
    let mut clashing = Record::new("", 6);
    for (case, time) in [("a b", 1.0), ("a_b", 2.0), ("A_b", 3.0)] {
        clashing.measure(case, "x", &[("wall-time", time, 0.1)]).measure(case, "y\nz: 1", &[("wall-time", time, 0.1)]);
        clashing.measure(case, " x", &[("wall-time", time, 0.1)]).measure(case, "", &[("wall-time", time, 0.1)]);
    }
    for record in [records::gate(), records::uprobes(), records::gaps(), records::go_compare(), clashing] {
        let figures = |request: serde_json::Value| -> Vec<String> {
            let summaries = request["analysis"]["summaries"].as_array().unwrap().iter().filter(|s| s["n"] != 0);
            let describe = |s: &serde_json::Value| {
                let (metric, median) = (s["metric"].as_str().unwrap(), s["median"].as_f64().unwrap());
                format!("{metric} {} {median:.12e} {}", request["record"]["metrics"][metric], s["n"])
            };
            let mut figures: Vec<String> = summaries.map(describe).collect();
            figures.sort();
            figures
        };
        let folder = saved(&record);
        folder.runner(&["report", "r", "--plugin", "gobench", "--output", "go.txt"]).exits(0);
        let read_back = folder.runner(&["compare", "go.txt", "--by", "variant", "--plugin", "json"]).exits(0).json();
        assert_eq!(figures(read_back), figures(report(&record, "json", &[]).exits(0).json()));
    }
}
