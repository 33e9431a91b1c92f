//! What a scenario's values become by the time that they reach a command.

use serde_json::json;

use crate::support::{Folder, Outcome, column};

/// Runs each case and variant once, in order, and gives what `./log` was called with: a line of `<word>`s each time.
#[track_caller]
fn logged(scenario: &str, flags: &[&str]) -> String {
    let folder = Folder::new();
    folder.write("log", "printf '<%s>' \"$@\" >> calls; echo >> calls");
    let scenario = format!("{scenario}\nrun: {{rounds: 1, warmup: 0, order: sequential}}\nreports: []");
    Outcome::of(folder.run_command(&scenario, flags).env("GREETING", "hi there")).exits(0);
    folder.read("calls").trim_end().to_owned()
}

#[test]
fn scalars_keep_the_text_that_was_typed() {
    let scenario = "params: {a: 1.10, b: no, c: 0x10, d: 007, e: 1e3, f: true, g: 2.0, h: 99999999999999999999}
workloads:
  w: {command: [sh, log, 1.10, no, ~, null, '{{ a }} {{ b }} {{ c }} {{ d }} {{ e }} {{ f }} {{ g }} {{ h }}']}";
    assert_eq!(logged(scenario, &[]), "<1.10><no><~><null><1.10 no 0x10 007 1e3 true 2.0 99999999999999999999>");
}

#[test]
fn templates_see_typed_params_and_the_environment() {
    let scenario = "params: {n: 4, twice: '{{ n * 2 }}', on: false}
workloads:
  w:
    command: sh log {{ twice + 1 }} {% if not on %}off again{% endif %} {{ env.GREETING }} {{ env.NONE | default('-') }}";
    assert_eq!(logged(scenario, &[]), "<9><off><again><hi there><->");
}

#[test]
fn a_param_is_one_word_with_or_without_a_shell() {
    let scenario = r#"params: {p: "a b; 'c' $HOME", flags: -x -y}
workloads:
  plain: {command: "sh log {{ p }} {{ flags | safe }}"}
  shell: {shell: true, command: 'x=12; sh log {{ p }} "{{ p }}" ${#x} | cat'}"#;
    assert_eq!(logged(scenario, &[]), "<a b; 'c' $HOME><-x><-y>\n<a b; 'c' $HOME><a b; 'c' $HOME><2>");
}

const LAYERS: &str = "params: {a: top, b: top, c: top, d: top}
matrix: {c: [m1, m2], d: [m]}
workloads:
  w: {command: 'sh log {{ a }} {{ b }} {{ c }} {{ d }}', params: {b: own, c: own, d: own}}
variants: {old: , new: {params: {d: variant}}}";

#[test]
fn variants_override_the_matrix_which_overrides_the_workload() {
    let expected = "<top><own><m1><m>\n<top><own><m1><variant>\n<top><own><m2><m>\n<top><own><m2><variant>";
    assert_eq!(logged(LAYERS, &[]), expected);
}

#[test]
fn flags_set_params_and_narrow_the_run() {
    let set = ["--set", "a=x", "--set", "b=y=z", "--set", "c=m2", "--set", "new.a=v"];
    assert_eq!(logged(LAYERS, &set), "<x><y=z><m2><m>\n<v><y=z><m2><variant>");
    assert_eq!(logged(LAYERS, &["--case", "*c=m1*", "--variant", "n*"]), "<top><own><m1><variant>");
}

#[test]
fn a_template_with_a_loop_is_filled_in_for_each_value() {
    let scenario = "matrix: {n: [1, 1.0, true]}
workloads: {w: {command: [sh, log, '{% for it in [n] %}{{ it }}{% endfor %}']}}";
    assert_eq!(logged(scenario, &[]), "<1>\n<1.0>\n<true>");
}

#[test]
fn a_value_of_an_axis_is_never_filled_in_again() {
    let scenario = "matrix: {n: [1]}\nworkloads: {w: {command: 'sh log {{ n }}'}}";
    assert_eq!(logged(scenario, &["--set", "n={% endraw %}{{ 2 }}"]), "<{% endraw %}{{ 2 }}>");
}

#[test]
fn anchors_and_merge_keys_work() {
    let scenario = "x-common: &common {command: 'sh log {{ n }}', params: {n: 1.50}}
workloads:
  a: *common
  b: {<<: *common, params: {n: 2}}";
    assert_eq!(logged(scenario, &[]), "<1.50>\n<2>");
}

#[test]
fn yaml_that_only_libyaml_takes_is_read() {
    for (command, expected) in [
        ("[sh, log,\na,\n\tb]", "<a><b>"),
        ("\"sh log a\nb\"", "<a><b>"),
        ("[sh, log, !!str , !!str 1, &x a, &x b, &y c, *x]", "<><1><a><b><c><b>"),
    ] {
        assert_eq!(logged(&format!("workloads:\n  w:\n    command: {command}"), &[]), expected);
    }
}

#[test]
fn cases_are_named_like_go_benchmarks_and_may_have_their_own_variants() {
    let folder = Folder::new();
    let scenario = "params: {rounds: 2}
matrix: {level: [1, 9]}
workloads:
  a: {command: 'true', matrix: {size: [1KiB]}}
  b: {variants: {only: {command: 'true'}}, run: {rounds: 1}}
run: {rounds: '{{ rounds }}'}";
    folder.run(scenario, &[]).exits(0);
    let record = folder.record();
    assert_eq!(record["scenario"]["name"], "s");
    let (a1, a9) = ("a/level=1/size=1KiB", "a/level=9/size=1KiB");
    assert_eq!(column(&record["samples"], "case"), json!([a1, a1, a9, a9, "b/level=1", "b/level=9"]));
    assert_eq!(
        column(&record["samples"], "variant"),
        json!(["default", "default", "default", "default", "only", "only"])
    );
}

#[test]
fn a_secret_in_the_environment_is_saved_nowhere() {
    let folder = Folder::new();
    let scenario = "params: {token: '{{ env.TOKEN }}'}
workloads: {w: {command: 'test {{ token }} = {{ env.TOKEN }}', env: {T: '{{ env.TOKEN }}'}}}
variants: {a: {params: {copy: '{{ token }}'}}}";
    Outcome::of(folder.run_command(scenario, &["--rounds", "1"]).env("TOKEN", "hunter2")).exits(0);
    assert_eq!(folder.read("out/scenario.yaml"), folder.read("s.yaml"));
    assert!(!folder.read("out/record.json").contains("hunter2"));
}

#[test]
fn paths_start_from_the_scenario_and_any_encoding_is_read() {
    let folder = Folder::new();
    let text = "\u{feff}---\r\nversion: 1\r\nworkloads:\r\n  w:\r\n    command: touch here {{ scenario_dir }}/too";
    folder.write("é x/s.yaml", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>());
    folder.runner(&["run", "é x/s.yaml", "--rounds", "1"]).exits(0).says("saved in results/s-");
    assert!(folder.path("é x/here").exists() && folder.path("é x/too").exists());
}
