//! What a user sees in a terminal, where standard output and standard error are one stream.

use crate::shards::{SCENARIO, with_scenario};
use crate::support::{Folder, Outcome};

/// The lines of a terminal of 60 columns, less the progress bar.
fn screen(folder: &Folder, command: &str, code: i32) -> Vec<String> {
    let mut script = folder.shell(r#"script -qec "stty cols 60; $COMMAND" /dev/null"#);
    let command = command.replacen("runner", env!("CARGO_BIN_EXE_runner"), 1);
    let outcome = Outcome::of(script.envs([("COMMAND", &*command), ("TERM", "dumb"), ("NO_COLOR", "1")])).exits(code);
    outcome.stdout.lines().map(|line| line.trim_end().to_owned()).collect()
}

#[test]
fn the_verdict_and_its_caveats_come_after_the_warnings_which_wrap_between_words() {
    let folder = with_scenario(&SCENARIO.replace("checks: [{max-regression: 5%}]", ""));
    let lines = screen(&folder, "NEW=110 runner run s.yaml --set size=1 --order sequential --out out", 0);
    let at = |start: &str| lines.iter().rposition(|it| it.starts_with(start)).unwrap_or_else(|| panic!("{lines:#?}"));
    let order = ["warning:", "saved in out", "There are warnings above", "Verdict:", "Caveat:"].map(at);
    assert!(order.is_sorted() && lines.iter().all(|line| line.chars().count() <= 60), "{lines:#?}");
    assert!(lines[at("Caveat:") + 1..].iter().all(|line| line.starts_with("  ")), "{lines:#?}");

    let in_log = folder.runner(&["report", "out"]).stderr;
    let warning = in_log.lines().find(|line| line.starts_with("warning:")).unwrap();
    let shown = lines.join("\n").replace("\n  ", " ");
    assert!(warning.len() > 60 && shown.contains(warning), "{warning}\n{shown}");
}

#[test]
fn a_gate_ends_in_one_line() {
    let folder = with_scenario(SCENARIO);
    let last = |command: &str, code| screen(&folder, command, code).pop().unwrap();
    assert_eq!(last("runner run s.yaml", 0), "Gate passed: all is within its limits");
    assert_eq!(last("NEW=110 runner run s.yaml", 1), "Gate failed: 3 of 3 checks failed");
    let open = |flags: &[&str]| Outcome::of(folder.command(&["run", "s.yaml", "--set=size=1"]).args(flags));
    folder.write("cost.sh", r#"echo >>$1; echo "{\"cost\": $(( $1 == 0 ? 100 : 100 + $(wc -l <$1) % 2 * 20 ))}""#);
    folder.write("s.yaml", folder.read("s.yaml").replace("which: old", "which: 0").replace("which: new", "which: 1"));
    open(&[]).exits(0).says("\nGate passed: nothing is surely past its limit, but the check is inconclusive\n");
    open(&["--strict"]).exits(1).says("\nGate failed: the check is inconclusive, and --strict");
}

#[test]
fn many_inconclusive_checks_do_not_bury_the_verdict() {
    let folder = Folder::new();
    let results = |step: usize| {
        String::from_iter(
            (0..12 * 20).map(|at| format!("BenchmarkCase{} 1 {} ns/op\n", at / 20, 100 + at * step % 20 * 10)),
        )
    };
    folder.write("old", results(1)).write("new", results(3));
    let shown = folder.runner(&["compare", "old", "new", "--max-regression=5%"]).exits(0).stdout;
    assert_eq!(shown.matches("\ninconclusive: sec/op").count(), 5, "{shown}");
    assert!(shown.contains("\ninconclusive: 7 more checks"), "{shown}");
}

#[test]
fn a_short_run_shows_cpu_time_and_nothing_about_ticks() {
    let folder = Folder::new();
    let shown = folder.runner(&["bench", "--rounds=6", "--out=out", "true", "true x"]).exits(0).stdout;
    assert!(shown.contains("\ncpu-time") && !shown.contains("ticks") && !shown.contains("user-time"), "{shown}");
    folder.runner(&["report", "out", "--option=metrics=user-time"]).prints("too short to compare");
}

#[test]
fn what_cannot_work_is_refused_before_there_is_a_result_folder() {
    let folder = Folder::new();
    folder.runner(&["bench", "touch ran", "--plugin=flamegraph"]).exits(2).says("no profile to draw");
    for commands in [["bench", "ture", "touch ran"], ["bench", "touch ran", "ture"], ["profile", "--", "./ture"]] {
        folder.runner(&commands).exits(3).says("ture");
    }
    assert!(!folder.path("results").exists() && !folder.path("ran").exists());
}

#[test]
fn the_command_that_is_offered_for_sudo_leaves_out_the_folder_that_is_taken() {
    let folder = Folder::new();
    let scenario =
        "workloads: {w: {command: 'true'}}\nrun: {rounds: 1}\nprobes: {p: {tracepoint: 'sched:sched_switch'}}";
    folder.write("s.yaml", format!("version: 1\n{scenario}"));
    for out in [&["--out", "a"][..], &["--out=b"]] {
        let command = folder.command(&[&["run"], out, &["s.yaml", "--output=t.txt"]].concat());
        folder.unprivileged(&command).says("runner run s.yaml --output=t.txt`");
    }
}
