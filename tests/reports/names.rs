//! A name may hold any text, and stays text in every report. Independent parsers read the reports back.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::process::Command;
use std::ptr::{null, null_mut};

use pulldown_cmark::{Event, Options, Parser, Tag};
use serde_json::json;
use unicode_width::UnicodeWidthStr;

use super::records::{Record, bucket};
use super::why::explained;
use super::{saved, text};
use crate::profile::reports::made_up;
use crate::support::Folder;

/// Each name, and how a report shows it.
const NAMES: [(&str, &str); 12] = [
    ("op|<K, V>(\"x\", 'y')&", "op|<K, V>(\"x\", 'y')&"),
    ("`a` `` b\\| \\", "`a` `` b\\| \\"),
    ("*a* _b_ ~~c~~ $d$", "*a* _b_ ~~c~~ $d$"),
    ("![a](b) [^1] &lt;", "![a](b) [^1] &lt;"),
    ("</details>]]><!--", "</details>]]><!--"),
    ("`@a|#1`@b\\:c:", "`@a|#1`@b\\:c:"),
    ("1. a\n\n# b\t```", "1. a  # b ```"),
    ("- =1+1;{{ x }}", "- =1+1;{{ x }}"),
    ("=SUM(A1)", "=SUM(A1)"),
    ("\u{1b}[31ma\u{1b}]0;b", "␛[31ma␛]0;b"),
    ("a\0\u{8}\u{9b}\u{202e}\u{ffff}", "a␀␈���"),
    ("表計算 é 🚀", "表計算 é 🚀"),
];

const ROLES: [&str; 6] = ["Case", "Variant", "Metric", "Probe", "Warning", "Reason"];

/// A record in which each role has the name, with the role after it.
fn named(name: &str) -> Record {
    let [case, variant, metric, probe, warning, reason] = ROLES.map(|role| format!("{name}{role}"));
    let mut record = Record::new(name, 8);
    let calls = format!("{probe}.calls");
    for case in [&case, "other"] {
        for (variant, value) in [(&*variant, 1.0), ("new", 2.0)] {
            record.measure(case, variant, &[("wall-time", value, 0.02), (&metric, value, 0.02), (&calls, value, 0.0)]);
        }
    }
    record.observe(&probe, "latency");
    for sample in record.samples() {
        sample["histograms"][&probe] = json!({"unit": "s", "buckets": [bucket(1000, 1)]});
        sample["missing"]["cycles"] = reason.clone().into();
    }
    record.json["warnings"] = json!([{"kind": "odd", "message": warning, "advice": warning}]);
    record.json["scenario"]["checks"] = json!([{"max-regression": 0.05}]);
    record
}

/// A record whose profile has a function of this name.
fn profiled(name: &str) -> Folder {
    made_up(&[("old", 1, &[(&format!("{}Function", name.replace(';', "")), 500)], json!({}))])
}

fn of_profile(name: &str, plugin: &str) -> String {
    profiled(name).runner(&["report", "out", "--plugin", plugin]).exits(0).stdout
}

/// A report of an explanation whose first cause has this name.
fn of_cause(name: &str, plugin: &str) -> String {
    text(&explained(&["w"], &format!("{name}Cause")), plugin, &[])
}

#[track_caller]
fn shows(text: &str, shown: &str, roles: &[&str]) {
    for role in roles {
        let shown = if *role == "Function" { shown.replace(';', "") } else { shown.to_owned() };
        assert!(text.contains(&format!("{shown}{role}")), "no {shown}{role}:\n{text}");
    }
    assert!(!text.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}'), "{text:?}");
}

/// What a reader of Markdown sees.
#[derive(Default)]
pub struct Rendered {
    text: String,
    pub code: Vec<String>,
    /// The elements and raw HTML, in order.
    structure: Vec<String>,
}

impl Rendered {
    pub fn of(markdown: &str) -> Self {
        let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_FOOTNOTES;
        let mut rendered = Self::default();
        for event in Parser::new_ext(markdown, options | Options::ENABLE_MATH | Options::ENABLE_TASKLISTS) {
            match event {
                Event::Text(text) => rendered.text += &text,
                Event::Code(code) => {
                    rendered.text += &code;
                    rendered.code.push(code.to_string());
                }
                Event::End(_) => rendered.text.push('\n'),
                Event::Start(Tag::Table(columns)) => rendered.structure.push(format!("table of {}", columns.len())),
                other => rendered.structure.push(format!("{other:?}")),
            }
        }
        rendered
    }
}

#[test]
fn in_markdown() {
    for (name, shown) in NAMES {
        let [odd, plain] =
            [name, &"x".repeat(shown.width())].map(|it| Rendered::of(&text(&named(it), "markdown", &[])));
        shows(&odd.text, shown, &ROLES);
        assert_eq!(odd.structure, plain.structure, "{name}");
        shows(&Rendered::of(&of_profile(name, "markdown")).text, shown, &["Function"]);
        shows(&Rendered::of(&of_cause(name, "markdown")).text, shown, &["Cause"]);
    }
}

#[test]
fn in_xml_and_svg() {
    let read = |xml: &str| {
        let document = roxmltree::Document::parse(xml).unwrap_or_else(|error| panic!("{error}:\n{xml}"));
        let values = document.descendants().flat_map(|node| node.attributes().map(|it| it.value()).chain(node.text()));
        values.collect::<Vec<_>>().join("\n")
    };
    for (name, shown) in NAMES {
        let mut record = named(name);
        shows(&read(&text(&record, "junit", &[])), shown, &["Case", "Variant", "Warning"]);
        record.json["scenario"]["checks"] = json!([]);
        shows(&read(&text(&record, "junit", &[])), shown, &ROLES);
        shows(&read(&of_profile(name, "flamegraph")), shown, &["Function"]);
        shows(&read(&of_cause(name, "junit")), shown, &["Cause"]);
    }
}

fn read_csv(text: &str) -> Vec<Vec<String>> {
    let (mut reader, mut input, mut field) = (csv_core::Reader::new(), text.as_bytes(), [0; 1024]);
    let (mut rows, mut row) = (Vec::new(), Vec::new());
    while let (csv_core::ReadFieldResult::Field { record_end }, read, length) = reader.read_field(input, &mut field) {
        input = &input[read..];
        row.push(String::from_utf8(field[..length].to_vec()).unwrap());
        rows.extend(record_end.then(|| std::mem::take(&mut row)));
    }
    rows
}

#[test]
fn in_csv() {
    for (name, shown) in NAMES {
        // A field can hold line breaks and tabs, and no parser minds the order or the meaning of its characters.
        let kept = match name {
            _ if name.contains('\n') => name.to_owned(),
            _ if name.contains('\0') => "a␀␈�\u{202e}\u{ffff}".to_owned(),
            _ => shown.to_owned(),
        };
        let guard = if name.starts_with(['=', '-']) { "'" } else { "" };
        for (kind, roles) in [
            ("summaries", &["Case", "Variant", "Metric", "Reason"][..]),
            ("samples", &["Case", "Variant", "Metric", "Reason"]),
            ("checks", &["Case"]),
            ("histograms", &["Case", "Variant", "Probe"]),
        ] {
            let rows = read_csv(&text(&named(name), "csv", &[&format!("rows={kind}")]));
            assert!(rows.iter().all(|row| row.len() == rows[0].len()), "{rows:?}");
            for role in roles {
                assert!(
                    rows.iter().flatten().any(|field| *field == format!("{guard}{kept}{role}")),
                    "{role}: {rows:?}"
                );
            }
            let mut formulas = rows.iter().flatten().filter(|field| field.starts_with(['=', '+', '-', '@']));
            assert!(formulas.all(|field| field.parse::<f64>().is_ok()), "{rows:?}");
        }
    }
}

#[test]
fn in_the_terminal() {
    for (name, shown) in NAMES {
        let outcome = saved(&named(name)).runner(&["report", "r", "--option", "width=300"]).exits(0);
        shows(&outcome.stdout, shown, &["Case", "Variant", "Metric", "Probe", "Reason"]);
        let rows = outcome.stdout.lines().skip_while(|line| !line.starts_with("wall-time")).take(3);
        let widths: Vec<usize> = rows.map(UnicodeWidthStr::width).collect();
        assert_eq!(widths, [widths[0]; 3], "{}", outcome.stdout);
        shows(&outcome.stderr.replace("\n  ", " ").replace('\t', " "), shown, &["Warning"]);
        shows(&text(&named(name), "overhead", &["width=300"]), shown, &["Case", "Variant"]);
        shows(&of_profile(name, "table"), shown, &["Function"]);
        shows(&of_cause(name, "table"), shown, &["Cause"]);
    }
}

/// What a command that fails writes to a terminal of 200 columns.
fn on_a_terminal(mut command: Command) -> String {
    let (mut screen, mut terminal) = (0, 0);
    let size = libc::winsize { ws_row: 50, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the pointers are valid or null, and on success nothing else owns the two descriptors.
    let (mut screen, terminal) = unsafe {
        assert_eq!(libc::openpty(&mut screen, &mut terminal, null_mut(), null(), &size), 0);
        (File::from_raw_fd(screen), File::from_raw_fd(terminal))
    };
    // The terminal has room for all of it. Other tests' children may inherit it, so it may never close.
    assert_eq!(command.env("TERM", "xterm").stderr(terminal.try_clone().unwrap()).status().unwrap().code(), Some(3));
    (&terminal).write_all(b"THE END").unwrap();
    let mut text = Vec::new();
    while !String::from_utf8_lossy(&text).ends_with("THE END") {
        let mut part = [0; 4096];
        let length = screen.read(&mut part).unwrap();
        text.extend(&part[..length]);
    }
    String::from_utf8(text).unwrap()
}

#[test]
fn in_progress_and_errors_on_a_terminal() {
    let folder = Folder::new();
    let scenario = r#"workloads: {"w\u202e": {setup: "true", command: ["./a\e]0;b\a\e[5m\nerror: c"]}}"#;
    let screen = on_a_terminal(folder.run_command(scenario, &[]));
    assert!(screen.contains("setup: w�") && screen.contains("a␛]0;b␇␛[5m\r\n  error: c"), "{screen:?}");
    assert!(!screen.contains("\x1b]") && !screen.contains("\x1b[5m"), "{screen:?}");
    assert!(!screen.contains(['\x07', '\u{202e}']), "{screen:?}");
}
