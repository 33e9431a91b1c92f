//! Scenario files as people save them: the same result as a clean file, or a message that names the cause.

use serde_json::{Value, json};

use crate::support::{Folder, column};

const CLEAN: &str = r#"version: 1
params: {word: "né ici", size: 1.10}
workloads:
  first:
    command: [sh, "../log it.sh", "{{ word }}", "{{ size }}"]
    cwd: dossier é
    env: {MODE: "no"}
  second:
    shell: true
    command: |
      sh "../log it.sh" one
      sh "../log it.sh" two
    cwd: dossier é
    env: {MODE: "no"}
run: {rounds: 1, warmup: 0, timeout: 600s}
checks: [{metric: max-rss, max: 900MiB}]
reports: [{plugin: json, output: résumé 1.json}]
"#;

/// All that the file decides: what the commands were given, and what the record says of the scenario.
#[track_caller]
fn result(bytes: &[u8]) -> Value {
    let folder = Folder::new();
    folder.write("mes tests/log it.sh", "printf '<%s>' \"$@\" \"$MODE\" >> calls");
    folder.write("mes tests/dossier é/calls", "").write("mes tests/scénario 1.yaml", bytes);
    folder.runner(&["run", "mes tests/scénario 1.yaml", "--out", "mes résultats"]).exits(0);
    let request = folder.json("mes résultats/résumé 1.json");
    let record = &request["record"];
    let statuses = column(&request["analysis"]["checks"], "status");
    json!([folder.read("mes tests/dossier é/calls"), record["scenario"], record["cases"], statuses])
}

#[test]
fn every_way_to_save_a_file_gives_the_same_result() {
    let expected = result(CLEAN.as_bytes());
    assert_eq!(expected[0], "<né ici><1.10><no><one><no><two><no>");
    let windows = CLEAN.replace('\n', "\r\n");
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    let shared = "    cwd: dossier é\n    env: {MODE: \"no\"}\n";
    let merged = format!("x-shared: &shared\n{shared}{}", CLEAN.replace(shared, "    <<: *shared\n"));
    for (way, bytes) in [
        ("a byte-order mark", format!("\u{feff}{CLEAN}").into_bytes()),
        ("CRLF", windows.clone().into_bytes()),
        ("UTF-16, as PowerShell writes it", utf16(&format!("\u{feff}{windows}"), u16::to_le_bytes)),
        ("big-endian UTF-16", utf16(&format!("\u{feff}{CLEAN}"), u16::to_be_bytes)),
        ("UTF-16 with no mark", utf16(CLEAN, u16::to_le_bytes)),
        ("no last newline", CLEAN.trim_end().into()),
        ("document markers", format!("%YAML 1.2\n---\n{CLEAN}...\n").into_bytes()),
        ("a marker at each end", format!("# Ours.\n---\n{CLEAN}---\n").into_bytes()),
        ("an indented paste", CLEAN.lines().flat_map(|line| ["    ", line, "\n"]).collect::<String>().into_bytes()),
        ("anchors and merge keys", merged.into_bytes()),
        ("spaces before units", CLEAN.replace("600s", "600 s").replace("900MiB", "900 MiB").into_bytes()),
        ("a no-break space before a unit", CLEAN.replace("600s", "600\u{a0}s").into_bytes()),
    ] {
        assert_eq!(result(&bytes), expected, "{way}");
    }
}

#[test]
fn a_space_before_the_percent_sign_changes_nothing() {
    let checks = |limit: &str| {
        let folder = Folder::new();
        let scenario = format!(
            "workloads: {{w: {{command: 'echo {{{{ n }}}}', parse: {{regex: {{n: '(\\d+)'}}}}}}}}
variants: {{a: {{params: {{n: 100}}}}, b: {{params: {{n: 106}}}}}}
metrics: {{n: {{better: lower}}}}
checks: [{{metric: n, max-regression: {limit}}}]"
        );
        folder.run(&scenario, &["--rounds", "10"]).code
    };
    assert_eq!(["5%", "5 %", "7 %"].map(checks), [Some(1), Some(1), Some(0)]);
}

/// The text after `version: 1` and `workloads:`, the line that is wrong, and what the message must say.
const REFUSED: &[(&str, usize, &str)] = &[
    ("\tw: {command: ls}", 3, "indented with a tab"),
    ("  w:\n    command: ls\n\tshell: true", 5, "indented with a tab"),
    ("\u{a0}\u{a0}w: {command: ls}", 3, "no-break space"),
    ("  w:\n    command:\u{a0}ls", 4, "no-break space"),
    ("  w: {command: ls}\n  w: {command: pwd}", 4, "`w` is given twice"),
    ("  w: {command: “ls -l”}", 3, "curly quotes"),
    ("  w:\n    command: ‘ls -l’", 4, "curly quotes"),
    ("  w:\n    command: [“ls”, “-l”]", 4, "curly quotes"),
    ("  w:\n    command: grep “two words” file", 4, "curly quotes"),
    ("  w:\n    command: ls\n    env: {LC_ALL: “C”}", 5, "curly quotes"),
    ("  w:\n    “command”: ls", 4, "curly quotes"),
    ("  w:\n    command: {{ bin }} -l", 4, "in quotes"),
    ("  w:\n    command: {{ bin }}", 4, "in quotes"),
    ("  w: {command: ls {{ path }}}", 3, "in quotes"),
    ("  w:\n    command: [ls, {{ path }}]", 4, "in quotes"),
    ("  w: {command: ls, exit_codes: [0]}", 3, "did you mean `exit-codes`?"),
    ("  w: {command: ls, exitCodes: [0]}", 3, "did you mean `exit-codes`?"),
    ("  w: {COMMAND: ls}", 3, "did you mean `command`?"),
    ("  w: {command: ls}\nrun: {timeout: 30}", 4, "has no unit"),
    ("  w:\n    command: ls | wc -l", 4, "`|`, which needs a shell"),
    ("  w:\n    command: ls > list", 4, "`>`, which needs a shell"),
    ("  w:\n    command: ls\n    prepare: echo 3 > drop", 5, "`>`, which needs a shell"),
    ("  w: {command: ls}\ncounters: [cpu/event=0x3c,umask=0/]", 4, "so quote it"),
    ("  w: {command: ls}\n```", 4, "Markdown"),
    ("  w: {command: ls}\n<<<<<<< HEAD\nname: a\n=======\nname: b\n>>>>>>> theirs", 4, "merge conflict"),
];

#[test]
fn a_slip_is_named_with_its_line() {
    for (text, line, cause) in REFUSED {
        Folder::new().run(&format!("workloads:\n{text}"), &[]).says(cause).says(&format!("s.yaml:{line}:")).exits(2);
    }
}

#[test]
fn curly_quotes_that_are_meant_pass_inside_straight_ones() {
    let folder = Folder::new();
    let scenario =
        "description: “Fast” isn’t the word\nworkloads: {w: {command: [touch, \"“a”\"], setup: touch '“b”' it’s}}";
    folder.run(scenario, &["--rounds", "1"]).exits(0);
    assert!(["“a”", "“b”", "it’s"].iter().all(|name| folder.path(name).exists()));
}

#[test]
fn text_in_a_legacy_encoding_is_refused_and_not_guessed_at() {
    let folder = Folder::new();
    folder.write("s.yaml", b"version: 1\nworkloads: {w: {command: cat caf\xe9}}\n");
    folder.runner(&["validate", "s.yaml"]).exits(2).says("s.yaml:2:").says("save it as UTF-8");
}
