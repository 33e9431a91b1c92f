//! A wrong scenario exits 2 before anything runs, and the error says where and what to do.

use crate::support::Folder;

/// Each line is added after a valid start. `»` marks where the error must point.
const PLACED: &[(&str, &str)] = &[
    ("»workload: {}", "did you mean `workloads`?"),
    ("run: {»max_time: 1s}", "did you mean `max-time`?"),
    ("run: {»Rounds: 3}", "did you mean `rounds`?"),
    ("run: {»rounds:3}", "put a space after the colon"),
    ("run: {rounds: »0}", "from 1 to"),
    ("run: {rounds: »many}", "not a whole number"),
    ("run: {timeout: »30}", "write `30s` or `30ms`"),
    ("run: {order: »interleave}", "did you mean `interleaved`?"),
    ("run: {precision: »0.01}", "write a percentage"),
    ("run: {order: sequential, precision: »1%}", "remove one of the two"),
    ("run: {rounds: 5, max-time: »1s}", "has no effect"),
    ("run: {cpus: »3-1}", "not a list of CPUs"),
    ("run: »[rounds]", "expected a mapping, but found a list"),
    ("run: {rounds: 1, »rounds: 2}", "given twice"),
    ("run: {rounds: »{{ n }}}", "in quotes"),
    ("counters: [»page-fault]", "did you mean `page-faults`?"),
    ("counters: [»cycles:z]", "`:u` counts user mode"),
    ("counters: [»cpu/event=0x3c,umask=0/]", "so quote it"),
    ("counters: [{event: cpu/event=0x3c,»umask=0/}]", "so quote it"),
    ("counters: [cs, {event: »cs}]", "counted twice"),
    ("counters: [»{required: true}]", "either `event` or `group`"),
    ("counters: »cycles", "expected a list"),
    ("params: {»my-size: 1}", "as in `my_size`"),
    ("params: {»tmp: x}", "defines `tmp` itself"),
    ("params: {»input: {required: true}}", "pass `--set input=VALUE`"),
    ("matrix: {»n: []}", "has no values"),
    ("params: {size: 1}\nvariants: {v: {command: »'ls {{ siz }}'}}", "did you mean `size`?"),
    ("params: {a: »'{{ b }}', b: '{{ a }}'}\nvariants: {v: {command: 'ls {{ a }}'}}", "in terms of itself"),
    ("variants: {v: {command: »'ls {{ env.NOT_SET }}'}}", "`NOT_SET` is not set"),
    ("variants: {v: {command: »'ls {{ 1 + }}'}}", "cannot fill in"),
    ("variants: {v: {command: »ls | wc}}", "set `shell: true`"),
    ("variants: {v: {command: »\"ls 'a\"}}", "not closed"),
    ("variants: {v: {command: »[]}}", "the command is empty"),
    ("variants: {v: {with: {»calls: 1}}}", "is for a built-in"),
    ("variants: {v: {probes: {p: {uprobe: »usleep}}}}", "write `BINARY:FUNCTION`"),
    ("variants: {v: {probes: {»p: {action: empty}}}}", "exactly one place"),
    ("variants: {v: {probes: {p: {uprobe: 'a:b', action: »print}}}}", "did you mean `printk`?"),
    ("  »b: {}", "has nothing to run"),
    ("  »b: {command: ls, builtin: call}", "both `command` and `builtin`"),
    ("  b: {builtin: »usleap}", "did you mean `usleep`?"),
    ("  b: {builtin: call, with: {»cals: 1}}", "did you mean `calls`?"),
    ("  b: {builtin: call, with: {instruction: »mov}}", "choose from `nop`, `push`, `ret`"),
    ("  b: {command: ls, exit-codes: [»256]}", "from 0 to 255"),
    ("  b: {command: ls, parse: {regex: {n: »'\\d+'}}}", "has no group"),
    ("  b: {command: ls, parse: {regex: {n: »'('}}}", "unclosed group"),
    ("metrics: {»wall-time: {unit: ms}}", "measures `wall-time` itself"),
    ("checks: [»{metric: wall-time}]", "has no limit"),
    ("checks: [{max: »2}]", "must be a duration"),
    ("checks: [{metric: max-rss, max: »2ms}]", "must be a size"),
    ("reports: [{plugin: »tabel}]", "did you mean `table`?"),
    ("reports: [{plugin: csv, output: a}, »{plugin: json, output: a}]", "two reports write a"),
    ("reports: [{plugin: csv, output: a}, »{plugin: json, output: ./a}]", "two reports write a"),
    ("  b: {command: [test, »!, -f, a]}", "quote text that starts with `!`"),
    ("  b: {command: \"grep »\\d\"}", "in single quotes"),
    ("  b: {command: é»\x07}", "control characters"),
    ("  b: »*other", "unknown anchor"),
    ("---\n»version: 1", "one scenario in each file"),
    ("run:\n»\trounds: 1", "indented with a tab"),
];

const START: &str = "workloads:\n  w: {command: touch ran}\n";

#[test]
fn errors_point_at_the_mistake() {
    let folder = Folder::new();
    for (added, expected) in PLACED {
        let marked = format!("{START}{added}");
        let (before, _) = marked.split_once('»').unwrap();
        let (line, column) = (before.split('\n').count() + 1, before.rsplit('\n').next().unwrap().chars().count() + 1);
        folder
            .run(&marked.replace('»', ""), &[])
            .says(expected)
            .says(&format!("--> s.yaml:{line}:{column}\n"))
            .exits(2);
        folder.runner(&["validate", "s.yaml"]).says(expected).exits(2);
        assert!(!folder.path("ran").exists() && !folder.path("out").exists(), "{added}");
    }
}

#[test]
fn an_error_shows_its_line() {
    let outcome = Folder::new().run("workloads:\n  é: {comand: ls}", &[]).exits(2);
    let expected = "\
error: unknown key `comand`
  --> s.yaml:3:7
   |
 3 |   é: {comand: ls}
   |       ^
help: did you mean `command`?
";
    assert_eq!(outcome.stderr, expected);
}

#[test]
fn wrong_flags_are_refused() {
    let scenario =
        format!("{START}params: {{size: 1}}\nvariants: {{old: {{params: {{bin: a}}}}, new: {{params: {{bin: b}}}}}}");
    for (flags, expected) in [
        (["--set", "siz=2"], "did you mean `size`?"),
        (["--set", "run.warmup=2"], "it sets only params"),
        (["--set", "size"], "write `--set NAME=VALUE`"),
        (["--set", "bin=c"], "as in `--set new.bin=c`"),
        (["--set", "now.bin=c"], "did you mean `new`?"),
        (["--case", "x*"], "matches no case"),
        (["--variant", "odl"], "did you mean `old`?"),
        (["--rounds", "0"], "--rounds"),
        (["--baseline", "nowhere"], "cannot read nowhere"),
    ] {
        Folder::new().run(&scenario, &flags).exits(2).says(expected);
    }
}

#[test]
fn files_that_are_no_scenario_are_refused() {
    let axes = (0..30).map(|n| format!("a{n}: [1, 2], ")).collect::<String>();
    for (text, expected) in [
        (String::new(), "is not a scenario"),
        ("just words".to_owned(), "is not a scenario"),
        (START.to_owned(), "add `version: 1`"),
        ("version: 1\nworkloads: {}".to_owned(), "has no workloads"),
        ("version: 2\nfuture: key".to_owned(), "upgrade runner"),
        (format!("version: 1\n{START}---\nversion: 1"), "one scenario in each file"),
        (format!("version: 1\n{START}matrix: {{{axes}}}"), "more than 100000 cases"),
    ] {
        Folder::new().write("s.yaml", text).runner(&["validate", "s.yaml"]).exits(2).says(expected);
    }
}

#[test]
fn validate_checks_every_file_and_runs_nothing() {
    let folder = Folder::new();
    folder.write("good.yaml", format!("version: 1\n{START}"));
    folder.runner(&["validate", "good.yaml"]).exits(0);
    folder
        .runner(&["validate", "gone.yaml", "good.yaml"])
        .exits(2)
        .says("cannot read gone.yaml")
        .prints("good.yaml: ok");
    assert!(!folder.path("ran").exists());
}

#[test]
fn any_two_variants_that_differ_only_in_setup_are_warned_of() {
    let scenario = "version: 1
workloads: {w: {setup: 'make {{ target }}', command: ./app}}
variants: {other: {command: ls, params: {target: a}}, a: {params: {target: a}}, b: {params: {target: b}}}";
    Folder::new().write("s.yaml", scenario).runner(&["validate", "s.yaml"]).exits(0).says("`a` and `b` differ only");
}

#[test]
fn a_gate_on_a_built_ins_own_metric_is_no_mistake() {
    for (workload, metric) in [("symbolize, with: {binary: app}", "allocs/op"), ("kallsyms", "parse-sec/op")] {
        let scenario = format!(
            "version: 1\nworkloads: {{w: {{builtin: {workload}}}}}\nchecks: [{{metric: {metric}, max-regression: 5%}}]"
        );
        Folder::new().write("s.yaml", scenario).runner(&["validate", "s.yaml"]).exits(0);
    }
}

#[test]
fn a_variants_param_that_nothing_reads_is_warned_of() {
    let scenario = |key| {
        format!(
            "params: {{size: 1}}\nworkloads: {{w: {{command: 'echo {{{{ size }}}}'}}}}\nvariants: {{a: , b: {{params: {{{key}: 9}}}}}}"
        )
    };
    let folder = Folder::new();
    folder
        .run(&scenario("sise"), &["--rounds", "1"])
        .exits(0)
        .says("reads the param `sise`")
        .says("did you mean `size`?");
    folder.runner(&["validate", "s.yaml"]).exits(0).says("reads the param `sise`");
    let commented_out = format!("{}\n# command: echo {{{{ sise }}}}", scenario("sise"));
    folder.run(&commented_out, &["--rounds", "1"]).exits(0).says("reads the param `sise`");
    assert!(!folder.run(&scenario("size"), &["--rounds", "1"]).exits(0).stderr.contains("reads the param"));
}
