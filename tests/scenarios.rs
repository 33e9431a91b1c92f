//! Runs every shipped scenario, with small settings.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{Folder, Outcome, column, has_root, repo};

struct Shipped {
    name: &'static str,
    flags: &'static str,
    needs_root: bool,
    /// What its report must hold.
    prints: &'static str,
}

const SHIPPED: &[Shipped] = &[
    Shipped {
        name: "bpf-map-update",
        flags: "--set entries=1000 --rounds 2",
        needs_root: true,
        prints: "mmapable-batch-all",
    },
    Shipped {
        name: "ci-gate",
        flags: "--set main.limit=10000000 --set candidate.limit=10 --rounds 6",
        needs_root: false,
        prints: "max-rss",
    },
    Shipped {
        name: "compare",
        flags: "--set limit=100000 --rounds 6",
        needs_root: false,
        prints: "sieve/limit=100000",
    },
    Shipped {
        name: "counters",
        flags: "--set side=64 --rounds 2",
        needs_root: false,
        prints: "instructions-per-cycle",
    },
    Shipped { name: "custom-bpf", flags: "--set lines=50 --rounds 2", needs_root: true, prints: "write.size" },
    Shipped { name: "go-bench", flags: "--set benchtime=10x --rounds 2", needs_root: false, prints: "allocs/op" },
    Shipped { name: "go-latency", flags: "--set requests=5 --rounds 2", needs_root: true, prints: "handle: histogram" },
    Shipped { name: "go-server", flags: "--set requests=50 --rounds 2", needs_root: false, prints: "main.render" },
    Shipped { name: "regions", flags: "--set requests=3 --rounds 2", needs_root: true, prints: "page-faults" },
    Shipped { name: "profile", flags: "--set words=200000 --rounds 2", needs_root: false, prints: "hot: own" },
    Shipped {
        name: "go-symbolize",
        flags: "--set opens=2 --set lookups=10 --rounds 2",
        needs_root: false,
        prints: "gosym/reuse=true",
    },
    Shipped { name: "kallsyms", flags: "--rounds 2", needs_root: true, prints: "parse-sec/op" },
    Shipped { name: "redis", flags: "--set requests=500 --rounds 2", needs_root: false, prints: "redis.task-clock" },
    Shipped {
        name: "uprobe",
        flags: "--set calls=2 --set fast_calls=2 --rounds 2",
        needs_root: true,
        prints: "trace_printk_ret",
    },
    Shipped {
        name: "uprobe-cost",
        flags: "--set calls=10 --rounds 2",
        needs_root: true,
        prints: "call/instruction=ret",
    },
];

fn run(folder: &Folder, name: &str, flags: &str) -> Outcome {
    let file = repo(&format!("scenarios/{name}.yaml"));
    Outcome::of(folder.command(&["run", file.to_str().unwrap(), "--out", "out"]).args(flags.split(' ')))
}

#[test]
fn every_shipped_scenario_runs() {
    let files = repo("scenarios").read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names: BTreeSet<String> = files.filter_map(|file| Some(file.strip_suffix(".yaml")?.to_owned())).collect();
    assert_eq!(names, SHIPPED.iter().map(|shipped| shipped.name.to_owned()).collect());
    for Shipped { name, flags, needs_root, prints } in SHIPPED {
        let folder = Folder::new();
        folder.runner(&["validate", repo(&format!("scenarios/{name}.yaml")).to_str().unwrap()]).exits(0);
        if !needs_root || has_root() {
            run(folder.copy_from_system(&["libc.so.6"]), name, flags).exits(0).prints(prints);
            assert_eq!(folder.record()["status"], "complete");
        }
    }
}

#[test]
fn the_gate_catches_a_slower_candidate() {
    let folder = Folder::new();
    let flags = "--set main.limit=1000 --set candidate.limit=10000000 --rounds 10";
    run(&folder, "ci-gate", flags).exits(1).says("check failed");
    assert!(folder.read("out/comment.md").contains("candidate"));
}

#[test]
fn go_bench_finds_the_allocations_that_the_source_makes() {
    let folder = Folder::new();
    let request = run(&folder, "go-bench", "--set benchtime=100x --rounds 1 --plugin json").exits(0).json();
    let summaries = request["analysis"]["summaries"].as_array().unwrap();
    let allocations: Value = summaries.iter().filter(|summary| summary["metric"] == "allocs/op").cloned().collect();
    let (few, many) = ("join/Join/words=10", "join/Join/words=100");
    assert_eq!(column(&allocations, "case"), json!([few, few, many, many]));
    // Concatenation allocates for each word but the first, and the builder once.
    assert_eq!(column(&allocations, "median"), json!([9.0, 1.0, 99.0, 1.0]));
}
