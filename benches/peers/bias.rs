//! Whether identical bytes compare as equal, however each copy came to be in the page cache.

use serde_json::Value;

use crate::support::Target::AtMost;
use crate::support::{Bench, RUNNER, repo};

const TRIALS: usize = 20;
const CONTRASTS: usize = 2;
const MAX_TIME: &str = "2s";
/// The warnings that must stay rare on a fair comparison.
const WARNINGS: [&str; 14] = [
    "binary-changed",
    "busy-host",
    "carry-over",
    "cpu-throttled",
    "cpus-changed",
    "inputs-differ",
    "memory-pressure",
    "page-cache",
    "paused",
    "slow-tail",
    "thermal-throttled",
    "unexpanded",
    "ungated-regression",
    "unwaited-children",
];

/// Two copies of one program.
struct Pair {
    what: &'static str,
    /// A script that makes the copies afresh, in the empty folders `a` and `b`.
    make: &'static str,
    commands: [&'static str; 2],
}

const PAIRS: [Pair; 5] = [
    Pair {
        what: "linked by lld, and copied",
        make: "cc -fuse-ld=lld -o a/spin spin.o -static && cp a/spin b",
        commands: ["a/spin 1000", "b/spin 1000"],
    },
    Pair {
        what: "git, installed and copied",
        make: r#"ln -s "$(command -v git)" a && cp a/git copy && ln -s "$PWD/copy" b/git"#,
        commands: ["a/git --version", "b/git --version"],
    },
    Pair {
        what: "perl, copied and written in blocks",
        make: r#"cp "$(command -v perl)" a && dd if=a/perl of=b/perl bs=4k status=none && chmod +x b/perl"#,
        commands: ["a/perl -e 1", "b/perl -e 1"],
    },
    Pair {
        what: "bash, unpacked and copied",
        make: "tar -czhf bash.tgz -C /bin bash && tar -xzf bash.tgz -C a && cp a/bash b",
        commands: ["a/bash -c :", "b/bash -c :"],
    },
    Pair {
        what: "sqlite3, by `install` and unpacked",
        make: r#"install "$(command -v sqlite3)" a && tar -c -C a sqlite3 | tar -x -C b"#,
        commands: ["a/sqlite3 :memory: 'select 1'", "b/sqlite3 :memory: 'select 1'"],
    },
];

#[derive(Default)]
struct Tally {
    changes: Vec<f64>,
    significant: u32,
    beyond: u32,
    /// The kinds that each run with any of `WARNINGS` gave.
    warned: Vec<String>,
}

pub fn identical_bytes(bench: &mut Bench) {
    bench.run(&["cc", "-O2", "-c", &repo("benches/peers/spin.c")]);
    let mut tallies = Vec::new();
    for pair in &PAIRS {
        let (level, keep) = (compare(bench, pair, "level", TRIALS), compare(bench, pair, "keep", CONTRASTS));
        println!("  {:<36} levelled: {}; kept: {}", pair.what, level.describe(), keep.describe());
        tallies.push(level);
    }
    let sum = |count: fn(&Tally) -> u32| f64::from(tallies.iter().map(count).sum::<u32>());
    let all = TRIALS * PAIRS.len();
    let warned = Vec::from_iter(tallies.iter().flat_map(|tally| tally.warned.iter().map(String::as_str)));
    bench.report(&format!("identical bytes, significant in {all}"), sum(|it| it.significant), AtMost(10.0), "");
    bench.report("with an interval wholly beyond 2%", sum(|it| it.beyond), AtMost(0.0), "");
    bench.report("with a warning of unfairness", warned.len() as f64, AtMost(5.0), &warned.join(" "));
}

fn compare(bench: &Bench, pair: &Pair, page_cache: &str, trials: usize) -> Tally {
    let mut tally = Tally::default();
    for _ in 0..trials {
        bench.run(&["sh", "-c", &format!("rm -rf a b copy && mkdir a b && {} && cmp a/* b/*", pair.make)]);
        let flags = ["--page-cache", page_cache, "--max-time", MAX_TIME, "--plugin", "json"];
        let report = bench.json(&[&[RUNNER, "bench"][..], &pair.commands, &flags].concat());
        let comparison = &report["analysis"]["comparisons"][0];
        assert_eq!(comparison["metric"], "wall-time");
        let [change, low, high] = ["change", "low", "high"].map(|key| comparison[key].as_f64().expect("a figure"));
        tally.changes.push(change * 100.0);
        // By the interval, so that a verdict which a warning withholds counts too.
        tally.significant += u32::from(low > 0.0 || high < 0.0);
        tally.beyond += u32::from(low > 0.02 || high < -0.02);
        let warnings = ["record", "analysis"].map(|part| report[part]["warnings"].as_array());
        let kinds = warnings.into_iter().flatten().flatten().map(|warning| &warning["kind"]).filter_map(Value::as_str);
        let kinds = Vec::from_iter(kinds.filter(|kind| WARNINGS.contains(kind)));
        tally.warned.extend((!kinds.is_empty()).then(|| kinds.join("+")));
    }
    tally.changes.sort_by(f64::total_cmp);
    tally
}

impl Tally {
    fn describe(&self) -> String {
        let (count, changes) = (self.changes.len(), &self.changes);
        format!("{:+.1}% to {:+.1}%, {} of {count} significant", changes[0], changes[count - 1], self.significant)
    }
}
