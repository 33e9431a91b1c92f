//! What a workload reads and where its output goes, and the warning for what only a shell would expand.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Background, Folder, NOBODY, Outcome, column, has_root};

/// The record's warnings of one kind.
pub fn warnings(record: &Value, kind: &str) -> Vec<Value> {
    record["warnings"].as_array().unwrap().iter().filter(|it| it["kind"] == kind).cloned().collect()
}

const ONCE: &str = "run: {rounds: 1, warmup: 0}\nreports: []";

#[test]
fn a_glob_with_no_shell_is_warned_of_before_the_run() {
    let folder = Folder::new();
    let scenario = format!(
        "workloads:
  a: {{command: echo started, stdout: inherit, prepare: 'rm -f {{{{ env.TOKEN }}}}/*.cache'}}
  b: {{command: 'find . -name *.c', prepare: [rm, -f, '*.o'], conclude: sh -c 'ls ~ *'}}
variants: {{old: , new: }}\n{ONCE}"
    );
    folder.write("s.yaml", format!("version: 1\n{scenario}"));
    let message = "the glob in `rm -f {{ env.TOKEN }}/*.cache` is not expanded";
    let run = Outcome::of(folder.shell("\"$0\" run s.yaml --out out 2>&1").env("TOKEN", "hunter2")).exits(0);
    let (before, after) = run.stdout.split_once("started").unwrap();
    assert!(before.contains(message) && !after.contains(message), "{}", run.stdout);
    let [warning] = &warnings(&folder.record(), "unexpanded")[..] else { panic!("{}", run.stdout) };
    assert_eq!([&warning["case"], &warning["variant"]], [&json!("a"), &Value::Null]);
    assert!(!folder.read("out/record.json").contains("hunter2"));
    Outcome::of(folder.command(&["plan", "s.yaml"]).env("TOKEN", "hunter2")).exits(0).says(message);
    folder.runner(&["report", "out"]).exits(0).says(message);
}

#[test]
fn every_execution_gets_all_of_a_stream() {
    let bench = "\"$0\" bench --shell 'wc -c >> sizes' 'cat | wc -c >> sizes' --rounds 2 --out out --plugin json";
    for script in [
        format!("seq 100000 | {bench} --stdin /dev/stdin"),
        format!("seq 100000 | {bench} --stdin /dev/fd/7 7<&0 </dev/null"),
        format!("seq 100000 > file; {bench} --stdin /dev/stdin < file"),
        format!("seq 100000 > file; (rm file; {bench} --stdin /dev/stdin) < file"),
        format!("mkfifo fifo; seq 100000 > fifo & {bench} --stdin fifo"),
    ] {
        let folder = Folder::new();
        Outcome::of(&mut folder.shell(&script)).exits(0);
        assert_eq!(folder.read("sizes"), "588895\n".repeat(6), "{script}");
    }
}

#[test]
fn a_stream_lasts_for_all_cases_unless_each_has_its_own() {
    let folder = Folder::new();
    let scenario = format!(
        "version: 1
matrix: {{n: [1, 2]}}
workloads:
  shared: {{shell: true, command: cat >> read, stdin: /dev/stdin}}
  own: {{shell: true, command: cat >> read, stdin: '{{{{ tmp }}}}/f', setup: 'cd {{{{ tmp }}}}; mkfifo f; echo {{{{ n }}}} > f &'}}
  fed: {{shell: true, command: cat >> read, stdin: fifo, prepare: 'echo fed {{{{ n }}}} > fifo &'}}\n{ONCE}"
    );
    folder.write("s.yaml", scenario);
    Outcome::of(&mut folder.shell("mkfifo fifo; echo all | \"$0\" run s.yaml --rounds 2")).exits(0);
    assert_eq!(folder.read("read"), "all\nall\nall\nall\n1\n1\n2\n2\nfed 1\nfed 1\nfed 2\nfed 2\n");
}

#[test]
fn a_fifo_that_a_script_in_prepare_feeds_has_each_variants_own_data() {
    let folder = Folder::new();
    folder.write("feed", "echo $V > fifo &");
    Outcome::of(&mut folder.shell("mkfifo fifo")).exits(0);
    let scenario = "workloads: {w: {shell: true, command: cat >> $V, stdin: fifo, prepare: sh feed}}
variants: {a: {env: {V: a}}, b: {env: {V: b}}}";
    folder.run(scenario, &["--rounds=2"]).exits(0);
    assert_eq!([folder.read("a"), folder.read("b")], ["a\na\na\n", "b\nb\nb\n"]);

    // A `prepare` that leaves nothing running feeds nothing.
    let script = "echo c > fifo & \"$0\" bench --shell 'cat >> c' --stdin fifo --prepare true --rounds 2 --timeout 20s";
    Outcome::of(&mut folder.shell(script)).exits(0);
    assert_eq!(folder.read("c"), "c\nc\nc\n");
}

#[test]
fn a_fifo_is_read_with_the_rights_of_the_workloads_user() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    let bench = |mode: &str| {
        let script = format!(
            "rm -f fifo; mkfifo -m {mode} fifo; timeout 60 sh -c 'echo data > fifo' >&- 2>&- & writer=$!
            SUDO_UID={NOBODY} \"$0\" bench cat 'tr a a' --stdin fifo --stdout ./read --same-output --rounds 1; code=$?
            kill $writer; exit $code"
        );
        Outcome::of(&mut folder.give_away().shell(&script))
    };
    bench("600").exits(3).says("fifo as standard input: Permission denied");
    bench("644").exits(0);
    assert_eq!(folder.read("read"), "data\n");
}

#[test]
fn the_wait_for_a_stream_is_announced_and_can_be_ended() {
    let folder = Folder::new();
    Outcome::of(&mut folder.shell("mkfifo fifo")).exits(0);
    folder.runner(&["bench", "cat", "--stdin=fifo", "--timeout=50ms"]).exits(3).says("did not end within the timeout");

    let mut run = Background(folder.command(&["bench", "cat", "--stdin=fifo"]).stderr(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(run.0.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("waiting for the end of")));
    run.signal(Signal::INT);
    assert_eq!(run.0.wait().unwrap().code(), Some(130));
}

#[test]
fn an_endless_stream_is_cut_with_a_warning() {
    let folder = Folder::new();
    let script = "cat /dev/zero | \"$0\" bench 'stat -Lc %s /dev/stdin' --stdin /dev/stdin --stdout ./size --rounds 1";
    Outcome::of(&mut folder.shell(script)).exits(0).says("only the first 1 GiB");
    assert_eq!(folder.read("size"), "1073741824\n");
}

#[test]
fn output_goes_where_stdout_says() {
    let folder = Folder::new();
    folder.write("job", "seq 3; seen=$(readlink /proc/$$/fd/1); echo \"$seen\" > seen");
    let bench = |flags: &[&str]| {
        let outcome = folder.runner(&[&["bench", "sh job", "--rounds=1", "--plugin=csv"], flags].concat()).exits(0);
        (outcome.stdout.starts_with("1\n2\n3\n1\n2\n3\n"), folder.read("seen"))
    };
    assert_eq!(bench(&["--stdout=dev-null"]), (false, "/dev/null\n".to_owned()));
    assert!(matches!(bench(&[]), (false, seen) if seen != "/dev/null\n"));
    assert!(matches!(bench(&["--stdout=pipe"]), (false, seen) if seen.starts_with("pipe:")));
    assert!(bench(&["--stdout=inherit"]).0);
    for (place, file) in [("{file: a b}", "a b"), ("./c", "c")] {
        bench(&["--stdout", place]);
        assert_eq!(folder.read(file), "1\n2\n3\n");
    }
    folder.runner(&["bench", "true", "--stdout=null"]).exits(2).says("`dev-null`");
    folder.runner(&["bench", "true", "--stdout=./no/file"]).exits(3).says("cannot create the file").says("no/file");
    folder.runner(&["bench", "true", "--rounds=1", "--output=null"]).exits(0).says("--stdout dev-null");
    assert!(folder.read("null").contains("wall-time"));
}

#[test]
fn grep_reads_all_its_input_unless_it_prints_to_dev_null() {
    let folder = Folder::new();
    folder.write("lines", "match\n".repeat(1_000_000));
    let read = |flags: &[&str]| {
        // The kernel adds what a child has read to its parent's count.
        let command = "grep match lines; grep rchar /proc/$$/io > read";
        folder.runner(&[&["bench", "--shell", command, "--rounds=1"], flags].concat()).exits(0);
        folder.read("read").split_whitespace().last().unwrap().parse::<u64>().unwrap()
    };
    assert!(read(&[]) > 6_000_000 && read(&["--stdout=dev-null"]) < 1_000_000);
}

#[test]
fn stdout_works_with_ops_and_leaves_parse_its_pipe() {
    let folder = Folder::new();
    let run = |keys: &str| folder.run(&format!("workloads: {{w: {{command: echo n=7, {keys}}}}}\n{ONCE}"), &[]);
    for mode in ["discard", "pipe"] {
        run(&format!("stdout: {mode}, parse: {{regex: {{n: 'n=(.)'}}}}")).exits(0);
        assert_eq!(folder.record()["samples"][0]["metrics"]["n"], 7.0);
    }
    run("stdout: {file: kept}, ops: 2, same-output: true").exits(0).says("checks nothing");
    assert!(folder.record()["samples"][0]["metrics"]["sec/op"].is_number() && folder.read("kept") == "n=7\n");
    let plan = folder.runner(&["plan", "s.yaml"]).exits(0).stdout;
    assert!(plan.lines().any(|line| line.starts_with("  stdout") && line.ends_with("/kept")), "{plan}");
    run("stdout: inherit, parse: json").exits(2).says("can go nowhere else");
    run("stdout: {file: kept}, stdin: kept").exits(2).says("is also `stdin`");
}

fn same_output(folder: &Folder, commands: [&str; 2]) -> Outcome {
    let flags = ["bench", "--shell", "--same-output", "--rounds=1", "--plugin=json", "-nold", "-nnew"];
    folder.runner(&[&flags[..], &commands].concat())
}

#[test]
fn same_output_shows_the_first_difference() {
    let folder = Folder::new();
    let long = "head -c 3000000 /dev/zero | tr '\\0' a";
    for (commands, expected) in [
        (
            ["seq 9", "seq 9 | tr 3 x"],
            ["baseline `old`, at line 3, byte 1", r#"baseline  "3\n""#, r#"variant   "x\n""#],
        ),
        (["seq 9", "true"], ["at line 1, byte 1", r#""1\n""#, "variant   (the output has ended)"]),
        (["seq 500000", "seq 500001"], ["at line 500001", "baseline  (the output has ended)", r#""500001\n""#]),
        (["echo é", "printf é"], ["at line 1, byte 3", r#"baseline  "é\n""#, r#"variant   "é""#]),
        ([r"printf 'a\033[2J'", r"printf 'a\377\0'"], ["byte 2", r#""a\u{1b}[2J""#, r#""a\xff\0""#]),
        ([&format!("{long}; {long}"), &format!("{long}; echo b")], ["byte 3000001", "aaa\"…", r#"aaab\n""#]),
        (["echo a; echo c >/dev/stdout", "echo b; echo c >/dev/stdout"], ["at line 1", r#""a\n""#, r#""b\n""#]),
        (["echo $$", "echo 1"], ["the baseline's own output differs between two executions", "first ", "second "]),
    ] {
        let outcome =
            expected.into_iter().fold(same_output(&folder, commands).exits(3), |outcome, it| outcome.says(it));
        assert!(outcome.stderr.len() < 1000 && outcome.stderr.contains("no sample had finished"), "{}", outcome.stderr);
    }
    same_output(&folder, ["true", ":"]).exits(0).says("prints nothing");
}

#[test]
fn same_output_compares_a_long_output_without_keeping_it_all() {
    let folder = Folder::new();
    // No file may grow beyond 100 MiB, in blocks of 512 bytes.
    let bench = |ends: [&str; 2]| {
        let [a, b] = ends.map(|end| format!("'head -c 150000000 /dev/zero; echo {end}'"));
        Outcome::of(
            &mut folder.shell(&format!("ulimit -f 204800; \"$0\" bench --shell --same-output --rounds=1 {a} {b}")),
        )
    };
    bench(["a", "\"a\""]).exits(0);
    bench(["a", "b"]).exits(3).says("past the first 64 MiB").says("150000002 bytes");
}

#[test]
fn same_output_adds_untimed_executions_that_a_plan_counts() {
    for (order, executions) in [("interleaved", "a a b a b"), ("sequential", "a a a b b")] {
        let folder = Folder::new();
        let scenario = format!(
            "workloads: {{w: {{shell: true, command: 'echo $V >> ran; cat', stdin: s.yaml, same-output: true}}}}
variants: {{a: {{env: {{V: a}}}}, b: {{env: {{V: b}}}}}}
run: {{rounds: 1, warmup: 0, order: {order}}}"
        );
        folder.run(&scenario, &[]).exits(0);
        let ran = folder.read("ran").trim().replace('\n', " ");
        assert!(ran == executions || ran == "a a b b a" && order == "interleaved", "{ran}");
        assert_eq!(column(&folder.record()["samples"], "round"), json!([0, 0]));
        folder.runner(&["plan", "s.yaml"]).exits(0).prints("same-output").prints("1 case, 5 executions");
        folder.run(&scenario.replace("; cat", "; echo $V"), &[]).exits(3).says("at line 1");
    }
}
