//! `extends`: what the merged scenario does, where its mistakes are placed, and what the result folder keeps.

use serde_json::json;

use crate::support::{Folder, Outcome, column};

const BASE: &str = "version: 1
params: {a: base, b: base}
workloads:
  w:
    command: [sh, log, '{{ a }}', '{{ b }}']
    env: {KEPT: kept, GONE: gone}
run: {rounds: 1, warmup: 0, order: sequential}
reports: []
";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("log", "printf '<%s>' \"$@\" $KEPT $GONE >> calls; echo >> calls").write("lib/base.yaml", BASE);
    folder
}

/// What `./log` was called with since the last look.
#[track_caller]
fn calls(folder: &Folder) -> String {
    let calls = folder.read("calls");
    folder.write("calls", "");
    calls.trim_end().to_owned()
}

#[test]
fn mappings_merge_null_deletes_and_all_else_replaces() {
    let folder = folder();
    folder.run("extends: lib/base.yaml\nparams: {b: own}\nworkloads: {w: {env: {GONE: null}}}", &[]).exits(0);
    assert_eq!(calls(&folder), "<base><own><kept>");
    assert_eq!(folder.record()["scenario"]["name"], "s");
    folder
        .run("extends: lib/base.yaml\nworkloads: {w: {command: sh log, shell: True, env: ~}}\nchecks: null", &[])
        .exits(0);
    assert_eq!(calls(&folder), "<>");
}

#[test]
fn inherited_variants_keep_their_order() {
    let folder = folder();
    folder.write("three.yaml", "variants: {old: , dropped: , new: }");
    let scenario = "extends: [lib/base.yaml, three.yaml]\nvariants: {added: , dropped: null, old: {params: {a: o}}}";
    folder.run(scenario, &[]).exits(0);
    assert_eq!(column(&folder.record()["samples"], "variant"), json!(["old", "new", "added"]));
    assert!(calls(&folder).starts_with("<o><base>"));
}

#[test]
fn later_files_win_and_a_shared_base_counts_once() {
    let folder = folder();
    folder.write("lib/one/a.yaml", "extends: ../base.yaml\nparams: {a: first, b: first}");
    folder.write("lib/b.yaml", "extends: ./base.yaml\nparams: {b: second}\nworkloads: {w: {env: null}}");
    folder.run("extends: [lib/one/a.yaml, lib/b.yaml]", &[]).exits(0);
    assert_eq!(calls(&folder), "<first><second>");
}

#[test]
fn a_required_param_is_met_by_a_later_file_or_by_a_flag() {
    let folder = folder();
    folder.write("needs.yaml", "extends: lib/base.yaml\nparams:\n  a: {required: true}");
    folder.run("extends: needs.yaml", &[]).exits(2).says("needs.yaml:3:3").says("pass `--set a=VALUE`");
    folder.run("extends: needs.yaml", &["--set", "a=flag"]).exits(0);
    folder.run("extends: needs.yaml\nparams: {a: file}", &[]).exits(0);
    assert_eq!(calls(&folder), "<flag><base><kept><gone>\n<file><base><kept><gone>");

    let scenario = "extends: lib/base.yaml\nvariants: {v1.2: {params: {b: {required: true}}}}";
    folder.run(scenario, &[]).exits(2).says("pass `--set v1.2.b=VALUE`");
    folder.run(scenario, &["--set", "v1.2.b=", "--set", "a=1", "--set", "a=1.10"]).exits(0);
    assert_eq!(calls(&folder), "<1.10><><kept><gone>");
}

#[test]
fn a_mistake_is_placed_in_the_file_that_made_it() {
    for (base, own, place, words) in [
        ("run: {round: 1}", "", "lib/b.yaml:2:7", "did you mean `rounds`?"),
        ("run: {rounds: many}", "run: {warmup: 1}", "lib/b.yaml:2:15", "not a whole number"),
        ("run: {rounds: 1}", "run: {rounds: many}", "s.yaml:3:15", "not a whole number"),
        ("params: {a: '{{ c }}'}", "", "lib/b.yaml:2:13", "`c` is not defined"),
        ("run:\n\trounds: 1", "", "lib/b.yaml:3:1", "indented with a tab"),
        ("version: 2", "", "lib/b.yaml:2:10", "upgrade runner"),
        ("counters: [cs]", "counter: null", "s.yaml:3:1", "did you mean `counters`?"),
        ("variants: {old: }", "variants: {plain: ~}", "s.yaml:3:12", "write `plain: {}`"),
    ] {
        let folder = folder();
        folder.write("lib/b.yaml", format!("extends: base.yaml\n{base}"));
        folder.run(&format!("extends: lib/b.yaml\n{own}"), &[]).exits(2).says(&format!("--> {place}\n")).says(words);
    }
}

#[test]
fn what_cannot_be_extended_is_named() {
    let folder = folder();
    folder.write("lib/a.yaml", "extends: b.yaml").write("lib/b.yaml", "extends: [base.yaml, ../lib/a.yaml]");
    Outcome::of(std::process::Command::new("mkfifo").arg(folder.path("pipe"))).exits(0);
    for (extends, place, words) in [
        ("lib/a.yaml", "lib/b.yaml:1:22", "cycle: lib/a.yaml → lib/b.yaml → lib/a.yaml"),
        ("s.yaml", "s.yaml:2:10", "cycle: s.yaml → s.yaml"),
        ("base.yaml", "s.yaml:2:10", "cannot read base.yaml"),
        ("pipe", "s.yaml:2:10", "it is not a file"),
        ("'{{ a }}.yaml'", "s.yaml:2:10", "takes no `{{ }}`"),
        ("{a: b}", "s.yaml:2:10", "a path, or a list of paths"),
    ] {
        folder.run(&format!("extends: {extends}"), &[]).exits(2).says(place).says(words);
    }
    for index in 0..70 {
        folder.write(&format!("{index}.yaml"), format!("extends: {}.yaml", index + 1));
    }
    folder.run("extends: 0.yaml", &[]).exits(2).says("more than 64 files");
}

#[test]
fn the_saved_scenario_is_merged_and_not_rendered_and_runs_again() {
    let folder = folder();
    let reports = "extends: base.yaml
params: {kind: two, built_in: json}
reports:
  - {template: one.j2}
  - {template: '{{ kind }}.j2'}
  - {template: '{{ scenario_dir }}/three.j2'}
  - {plugin: '{{ built_in }}', output: all.json}";
    folder.write("lib/reports.yaml", reports).write("lib/one.j2", "one\n").write("lib/two.j2", "two\n");
    folder.write("three.j2", "three\n").write("one.j2", "the wrong folder\n");
    let scenario = "extends: lib/reports.yaml
x-words: &words [sh, log, 1.10, no, 0x10, ~, 'null', '', \"a\\tb: c\", '{{ env.TOKEN }}']
workloads: {w: {command: *words, env: null}}";
    let first = Outcome::of(folder.run_command(scenario, &[]).env("TOKEN", "hunter2")).exits(0);
    let expected = "<1.10><no><0x10><~><null><><a\tb: c><hunter2>";
    assert_eq!(calls(&folder), expected);
    assert_eq!(first.stdout.split_whitespace().collect::<Vec<_>>(), ["one", "two", "three"]);

    let saved = folder.read("out/scenario.yaml");
    assert!(!saved.contains("hunter2") && !saved.contains("extends"), "{saved}");
    folder.write("saved.yaml", &saved).write("lib/base.yaml", "gone").write("lib/reports.yaml", "gone");
    let again = Outcome::of(folder.command(&["run", "saved.yaml"]).env("TOKEN", "hunter2")).exits(0);
    assert_eq!((calls(&folder), again.stdout), (expected.to_owned(), first.stdout));
}
