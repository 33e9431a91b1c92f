//! `until: decided`. The workload prints its own cost, so that the machine's noise plays no part.

use crate::support::{Folder, Outcome, values};

/// Its cost is `level` and up to 4% more, in a cycle that the two variants go through at different speeds.
fn scenario(level: u32, rest: &str) -> String {
    format!(
        r#"workloads:
  w:
    shell: true
    parse: json
    command: |
      echo >> {{{{ tmp }}}}/n; n=$(wc -l < {{{{ tmp }}}}/n)
      echo "{{\"sec/op\": $((LEVEL + n * STEP % 41))}}"
variants: {{old: {{env: {{LEVEL: 1000, STEP: 17}}}}, new: {{env: {{LEVEL: {level}, STEP: 29}}}}}}
{rest}"#
    )
}

const GATED: &str = "run: {until: decided, seed: 1}\nchecks: [{max-regression: 5%}]";

fn rounds(folder: &Folder) -> usize {
    values(&folder.record(), "new", "sec/op").len()
}

#[test]
fn a_clear_case_ends_at_an_early_look_and_a_doubtful_one_later() {
    let folder = Folder::new();
    folder.run(&scenario(1200, GATED), &[]).exits(1);
    assert_eq!((rounds(&folder), &folder.record()["run"]["until"]), (8, &"decided".into()));
    folder.run(&scenario(1000, GATED), &["--strict"]).exits(0);
    assert_eq!(rounds(&folder), 12);
    folder.run(&scenario(1045, GATED), &["--strict"]).exits(0);
    assert!(rounds(&folder) >= 60, "{}", rounds(&folder));
}

#[test]
fn the_report_allows_for_the_stop() {
    let folder = Folder::new();
    let main = |outcome: Outcome| outcome.json()["analysis"]["comparisons"][0].take();
    let stopped = main(folder.run(&scenario(1000, GATED), &["--plugin", "json"]));
    let fixed = main(folder.run(&scenario(1000, GATED), &["--rounds", "12", "--plugin", "json"]));
    assert_eq!((&stopped["n"], &stopped["change"]), (&fixed["n"], &fixed["change"]));
    assert!(stopped["low"].as_f64() < fixed["low"].as_f64() && stopped["high"].as_f64() > fixed["high"].as_f64());
}

#[test]
fn with_no_check_it_goes_on_until_the_verdict_is_clear_or_the_time_is_up() {
    let folder = Folder::new();
    folder.run(&scenario(800, "run: {seed: 1}"), &["--until", "decided"]).exits(0).prints("new is faster");
    assert_eq!(rounds(&folder), 12);
    folder.run(&scenario(800, "run: {seed: 1, rounds: 20}"), &["--until", "decided"]).exits(0);
    assert_eq!(rounds(&folder), 27);
    folder
        .run(&scenario(1000, "run: {until: decided, max-time: 1us, seed: 1}"), &[])
        .exits(0)
        .prints("no clear difference");
    assert_eq!(rounds(&folder), 10);
}

#[test]
fn what_it_cannot_go_with_is_refused() {
    let folder = Folder::new();
    folder
        .run(&scenario(1, "run: {until: decided, order: sequential}"), &[])
        .exits(2)
        .says("`until` adds whole rounds");
    folder.run(&scenario(1, "run: {until: done}"), &[]).exits(2).says("decided").says("--> s.yaml:");
    folder.runner(&["bench", "true", "--until", "decided", "--rounds", "3"]).exits(2).says("cannot be used with");
}

#[test]
fn the_progress_bar_shows_the_interval() {
    let folder = Folder::new();
    folder.write("s.yaml", format!("version: 1\n{}", scenario(1000, "run: {until: decided, max-time: 2s, seed: 1}")));
    let mut in_terminal = folder.shell(r#"script -qec "$0 run s.yaml --out out" /dev/null"#);
    Outcome::of(in_terminal.env("TERM", "xterm")).exits(0).prints("% so far");
}
