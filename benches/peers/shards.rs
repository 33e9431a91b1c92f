//! How merging grows with the number of shards.

use serde_json::{Value, json};

use crate::support::Target::AtMost;
use crate::support::{Bench, RUNNER};

const SAMPLES_IN_SHARD: u32 = 1000;
/// Ten times the shards may cost this many times as much. Sorting the rounds of a case adds a logarithm.
const MOST_GROWTH: f64 = 13.0;

/// Merges 100 and 1,000 shards, split in each way. They are copies of a real shard under other numbers and host names,
/// with their times scaled at random so that no two are alike.
pub fn thousand_shards(bench: &mut Bench) {
    for split in ["cases", "rounds"] {
        let [(few_seconds, few_memory), (seconds, memory)] = [100, 1000].map(|count| {
            let (cases, rounds) = if split == "cases" { (count, 1) } else { (1, count) };
            let scenario = json!({
                "version": 1, "matrix": {"n": Vec::from_iter(0..cases)}, "workloads": {"w": {"command": "true"}},
                "variants": {"old": {}, "new": {"env": {"A": "b"}}}, "checks": [{"max-regression": "50%"}],
                "run": {"rounds": rounds * SAMPLES_IN_SHARD / 2, "warmup": 0},
            });
            std::fs::write(bench.path("s.yaml"), scenario.to_string()).expect("a scenario");
            bench.run(&["rm", "-rf", "real", "parts", "out"]);
            bench.run(&[RUNNER, "run", "s.yaml", &format!("--shard=1/{count}"), "--split", split, "--out=real"]);
            let real = bench.json(&["cat", "real/record.json"]);
            let parts = Vec::from_iter((1..=count).map(|index| write_copy(bench, &real, index, split == "cases")));
            let mut merge =
                vec!["time", "--format=[%e, %M]", "--output=cost", RUNNER, "merge", "--out=out", "--plugin=table"];
            merge.extend(parts.iter().map(String::as_str));
            bench.run(&merge);
            let cost = bench.json(&["cat", "cost"]);
            (cost[0].as_f64().expect("seconds"), cost[1].as_f64().expect("KiB") / 1024.0)
        });
        let detail = format!("{seconds:.1} s; {few_seconds:.2} s for 100");
        bench.report(
            &format!("1,000 shards by {split}, time ÷ that of 100"),
            seconds / few_seconds,
            AtMost(MOST_GROWTH),
            &detail,
        );
        let detail = format!("{memory:.0} MiB; {few_memory:.0} MiB for 100");
        bench.report("the same for peak memory", memory / few_memory, AtMost(MOST_GROWTH), &detail);
    }
}

/// It gives the copy's folder.
fn write_copy(bench: &Bench, real: &Value, index: u32, has_own_case: bool) -> String {
    let (mut copy, position) = (real.clone(), if has_own_case { index - 1 } else { 0 });
    let case = format!("w/n={position}");
    copy["shard"]["index"] = index.into();
    copy["shard"]["cases"] = json!({&case: position});
    copy["host"]["name"] = format!("node{index}").into();
    copy["cases"][0]["name"] = case.clone().into();
    for sample in copy["samples"].as_array_mut().expect("samples") {
        sample["case"] = case.clone().into();
        let time = &mut sample["metrics"]["wall-time"];
        *time = (time.as_f64().expect("a time") * (1.0 + fastrand::f64() / 10.0)).into();
    }
    let folder = format!("parts/{index}");
    std::fs::create_dir_all(bench.path(&folder)).expect("a folder");
    std::fs::write(bench.path(&folder).join("record.json"), format!("{copy:#}")).expect("a record");
    folder
}
