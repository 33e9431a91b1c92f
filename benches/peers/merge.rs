//! Merging pprof profiles, beside `go tool pprof -proto`.

use crate::support::Target::AtMost;
use crate::support::{Bench, RUNNER, repo};

const PROFILES: usize = 100;

/// One execution that gives them all, so the time is that of a whole run, with its record and its report.
const SCENARIO: &str = r#"version: 1
workloads:
  unpack: {shell: true, command: 'tar -xPf all.tar --transform "s|^|$F.|"'}
run: {rounds: 1, warmup: 0, observe: together}
diagnostics: {hot: {type: heap, env: {F: "{{ file }}"}, required: true}}
"#;

pub fn hundred_profiles(bench: &mut Bench) {
    // Each is of a process of its own, with thousands of deep stacks: Go's parser and printer at work on a part of Go.
    bench.run(&["go", "build", "-buildvcs=false", "-o", "parse", &repo("benches/peers/parse/main.go")]);
    let sources = format!("{}/src/go", bench.run(&["go", "env", "GOROOT"]).trim());
    let files = Vec::from_iter((0..PROFILES).map(|number| format!("{number}.prof")));
    for (number, file) in files.iter().enumerate() {
        bench.run(&["./parse", &sources, &number.to_string(), file]);
    }
    let files = Vec::from_iter(files.iter().map(String::as_str));
    bench.run(&[&["tar", "-cf", "all.tar"], &files[..]].concat());
    std::fs::write(bench.path("s.yaml"), SCENARIO).expect("a scenario");

    // The tool itself, so that the time of `go` to find it does not count.
    let pprof = bench.run(&["go", "tool", "-n", "pprof"]);
    let merge = [&[pprof.trim(), "-proto", "-symbolize=none", "-output=theirs"], &files[..]].concat();
    let run = [RUNNER, "run", "s.yaml", "--plugin=csv"];
    let [ours, theirs] = bench.race(5, [&run, &merge]);
    let detail = format!("{ours:.2} s; {} {theirs:.2} s", bench.run(&["go", "env", "GOVERSION"]).trim());
    bench.report("100 profiles merged, time ÷ go tool pprof's", ours / theirs, AtMost(1.0), &detail);

    bench.run(&[&run[..], &["--out=out"]].concat());
    let top = |file| {
        bench.run(&[pprof.trim(), "-top", "-symbolize=none", "-nodefraction=0", "-unit=B", "-alloc_space", file])
    };
    let (ours, theirs) = (top("out/artifacts/unpack/default/hot-mem.prof"), top("theirs"));
    let rows = theirs.lines().count();
    let differing =
        ours.lines().zip(theirs.lines()).filter(|(a, b)| a != b).count() + ours.lines().count().abs_diff(rows);
    bench.report("rows of `pprof -top` that differ", differing as f64, AtMost(0.0), &format!("of {rows}"));
}
