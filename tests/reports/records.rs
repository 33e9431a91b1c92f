//! Made-up records. Their noise is seeded, so that snapshots hold.

use serde_json::{Value, json};

pub struct Record {
    pub json: Value,
    rounds: u32,
    state: u64,
}

impl Record {
    pub fn new(name: &str, rounds: u32) -> Self {
        let lower = |unit| json!({"unit": unit, "better": "lower"});
        let json = json!({
            "version": 1, "status": "complete", "scenario": {"name": name},
            "host": {"cpu": "Example CPU @ 3.00GHz", "cpu-count": 8, "kernel": "6.12.0", "arch": "x86_64"},
            "metrics": {
                "sec/op": lower("s"), "wall-time": lower("s"), "user-time": lower("s"), "system-time": lower("s"),
                "max-rss": lower("B"), "page-faults": lower("count"), "cycles": lower("count"), "B/op": lower("B"),
                "allocs/op": lower("count"), "B/s": {"unit": "B/s", "better": "higher"},
                "size": {"unit": "B", "better": "lower", "exact": true}, "depth": {"unit": "frames"},
            },
            "cases": [], "samples": [],
        });
        Self { json, rounds, state: 1 }
    }

    /// Adds every round of one variant. Each metric is its typical value, and the share by which it varies.
    pub fn measure(&mut self, case: &str, variant: &str, metrics: &[(&str, f64, f64)]) -> &mut Self {
        let cases = self.json["cases"].as_array_mut().unwrap();
        if !cases.iter().any(|known| known["name"] == case) {
            cases.push(json!({"name": case, "variants": []}));
        }
        self.case(case)["variants"].as_array_mut().unwrap().push(json!({"name": variant}));
        for round in 0..self.rounds {
            let mut sample = json!({"case": case, "variant": variant, "round": round, "metrics": {}, "missing": {}});
            for (metric, typical, noise) in metrics {
                let value = typical * (1.0 + noise * self.random());
                let is_whole = matches!(*metric, "page-faults" | "max-rss" | "cycles");
                // Few digits keep the snapshots of unscaled figures readable.
                let value: f64 = if is_whole { value.round() } else { format!("{value:.5e}").parse().unwrap() };
                sample["metrics"][metric] = value.into();
            }
            self.json["samples"].as_array_mut().unwrap().push(sample);
        }
        self
    }

    /// Gives every variant a probe.
    pub fn observe(&mut self, name: &str, action: &str) -> &mut Self {
        for case in self.json["cases"].as_array_mut().unwrap() {
            for variant in case["variants"].as_array_mut().unwrap() {
                variant["observers"][name] =
                    json!({"kind": "uprobe", "place": format!("./app:{name}"), "action": action});
            }
        }
        for (figure, unit) in
            [("calls", "count"), ("time", "s"), ("p50", "s"), ("p90", "s"), ("p99", "s"), ("max", "s")]
                .into_iter()
                .chain([("dropped", "count"), ("cycles", "count")])
        {
            self.json["metrics"][format!("{name}.{figure}")] = json!({"unit": unit, "better": "lower"});
        }
        self
    }

    pub fn case(&mut self, name: &str) -> &mut Value {
        self.json["cases"].as_array_mut().unwrap().iter_mut().find(|case| case["name"] == name).unwrap()
    }

    pub fn samples(&mut self) -> impl Iterator<Item = &mut Value> {
        self.json["samples"].as_array_mut().unwrap().iter_mut()
    }

    /// Uniform from -1 to 1, by Knuth's linear congruential generator.
    fn random(&mut self) -> f64 {
        self.state = self.state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.state >> 11) as f64 / (1u64 << 52) as f64 - 1.0
    }
}

fn process(time: f64) -> [(&'static str, f64, f64); 5] {
    [
        ("wall-time", time, 0.03),
        ("user-time", time * 0.8, 0.05),
        ("system-time", 0.0021, 0.3),
        ("max-rss", 1.9e6, 0.02),
        ("page-faults", 91.0, 0.01),
    ]
}

/// `runner bench` on commands, each with its time.
pub fn bench(commands: &[(&str, f64)]) -> Record {
    let mut record = Record::new("bench", 20);
    for (command, time) in commands {
        record.measure("bench", command, &process(*time));
    }
    record
}

/// Two builds on three cases, with a gate that one case fails and a counter that the host lacks.
pub fn gate() -> Record {
    let mut record = Record::new("compress", 12);
    record.json["scenario"]["description"] = "Does the new build compress faster?".into();
    record.json["scenario"]["checks"] = json!([{"max-regression": 0.05}]);
    record.json["warnings"] = json!([{"kind": "missing-counter", "message": "`cycles` cannot be counted"}]);
    for (level, old, new) in [(1, 0.0123, 0.0102), (6, 0.0411, 0.0412), (9, 0.98, 1.12)] {
        let case = format!("compress/level={level}");
        record.measure(&case, "old", &process(old)[..4]).measure(&case, "new", &process(new)[..4]);
    }
    record.samples().for_each(|sample| sample["missing"]["cycles"] = "this host has no hardware counters".into());
    record
}

pub fn seven_variants() -> Record {
    let mut record = Record::new("allocators", 10);
    for (case, time) in [("replay/trace=checkout-service-black-friday/threads=64/arenas=8", 0.21), ("startup", 0.004)] {
        let variants =
            ["glibc", "jemalloc", "jemalloc-background", "mimalloc", "mimalloc-secure", "tcmalloc", "snmalloc"];
        for (variant, factor) in variants.into_iter().zip([1.0, 0.8, 0.78, 0.7, 1.0, 1.3, 0.71]) {
            record.measure(case, variant, &[("wall-time", time * factor, 0.03), ("max-rss", 5e7 / factor, 0.02)]);
        }
    }
    record
}

/// `runner compare old.txt new.txt`, with a benchmark that only one side has.
pub fn go_compare() -> Record {
    let mut record = Record::new("", 10);
    let input = |label| json!({"label": label, "format": "gobench", "config": {"goos": "linux", "pkg": "hash/crc32"}});
    record.json["inputs"] = json!([input("old.txt"), input("new.txt")]);
    record.json["run"] = json!({"order": "sequential"});
    record.json["host"] = json!({});
    for (name, old, new, allocated) in [
        ("CRC32/poly=IEEE/size=15/align=0-8", 46.5e-9, 46.4e-9, 0.0),
        ("CRC32/poly=IEEE/size=32kB/align=0-8", 15e-6, 2.2e-6, 0.0),
        ("CRC32/poly=Castagnoli/size=32kB/align=1-8", 0.98e-6, 1.07e-6, 48.0),
    ] {
        record.measure(name, "old.txt", &[("sec/op", old, 0.04), ("B/s", 1e3 / old, 0.04), ("B/op", 0.0, 0.0)]);
        record.measure(name, "new.txt", &[("sec/op", new, 0.04), ("B/s", 1e3 / new, 0.04), ("B/op", allocated, 0.0)]);
    }
    record.measure("Added-8", "new.txt", &[("sec/op", 3e-3, 0.04)]);
    record
}

/// A run of a Go test binary, whose own process is a case too.
pub fn go_run() -> Record {
    let mut record = Record::new("go-bench", 6);
    for (variant, factor) in [("old", 1.0), ("new", 0.8)] {
        record.measure("go", variant, &[("wall-time", 2.4, 0.05)]);
        for (name, time) in [("go/Encode", 1.2e-6), ("go/Decode", 3.1e-6)] {
            record.measure(name, variant, &[("sec/op", time * factor, 0.02), ("allocs/op", 5.0 * factor, 0.0)]);
            record.case(name)["parent"] = "go".into();
            record.case(name)["package"] = "example.com/codec".into();
        }
    }
    record
}

pub fn against_baseline() -> Record {
    let mut record = bench(&[("fast", 0.012), ("small", 0.03)]);
    let earlier = bench(&[("fast", 0.010), ("small", 0.03)]);
    record.json["baseline"] =
        json!({"path": "results/main", "host": record.json["host"], "samples": earlier.json["samples"]});
    record
}

pub fn uprobes() -> Record {
    let mut record = Record::new("uprobe", 10);
    let variants = ["baseline", "empty", "trace_printk", "empty_ret", "trace_printk_ret"];
    for (case, ops, base, noise) in [("usleep", 1000, 1.1e-3, 0.01), ("call", 100_000, 2e-9, 0.04)] {
        for (variant, cost) in variants.into_iter().zip([0.0, 1.2e-6, 4.9e-6, 2.3e-6, 2.32e-6]) {
            record.measure(case, variant, &[("sec/op", base + cost, noise), ("wall-time", 1.0, 0.01)]);
        }
        record.case(case)["variants"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|variant| variant["ops"] = ops.into());
    }
    record
}

/// The bucket of a `latency` probe that holds so many nanoseconds.
pub fn bucket(nanoseconds: u64, count: u64) -> Value {
    let width = 1 << nanoseconds.ilog2().saturating_sub(4);
    let low = nanoseconds / width * width;
    json!({"low": low as f64 / 1e9, "high": (low + width) as f64 / 1e9, "count": count})
}

/// `parse` gets faster, `flush` is slow and rare and drops a call once, and `lookup` is only counted.
pub fn probes() -> Record {
    let mut record = Record::new("app", 10);
    for (variant, p50) in [("old", 20e-6), ("new", 12e-6)] {
        let metrics = [
            ("wall-time", 0.05 + 1e3 * p50, 0.03),
            ("parse.calls", 1000.0, 0.0),
            ("parse.time", 1.2e3 * p50, 0.03),
            ("parse.p50", p50, 0.03),
            ("parse.p90", 1.5 * p50, 0.03),
            ("parse.p99", 3.0 * p50, 0.03),
            ("parse.max", 4e-3, 0.5),
            ("parse.dropped", 0.0, 0.0),
            ("parse.cycles", 3e12 * p50, 0.0),
            ("flush.calls", 4.0, 0.0),
            ("flush.time", 8e-3, 0.03),
            ("flush.p50", 2e-3, 0.03),
            ("flush.p90", 2.1e-3, 0.03),
            ("flush.p99", 2.1e-3, 0.03),
            ("flush.max", 2.1e-3, 0.03),
            ("flush.dropped", 0.0, 0.0),
            ("lookup.calls", 123_456.0, 0.0),
        ];
        record.measure("app", variant, &metrics);
        for sample in record.samples().filter(|sample| sample["variant"] == variant) {
            let calls = [(0.8, 200), (1.0, 550), (1.5, 200), (3.0, 49), (200.0, 1)];
            let buckets = calls.map(|(factor, count)| bucket((factor * p50 * 1e9) as u64, count));
            sample["histograms"]["parse"] = json!({"buckets": buckets, "unit": "s", "floor": 1.1e-6});
            sample["histograms"]["flush"] = json!({"buckets": [bucket(2_000_000, 4)], "unit": "s", "floor": 1.1e-6});
            sample["running"] = json!({"parse.cycles": 0.5});
        }
    }
    record.json["samples"][3]["metrics"]["flush.dropped"] = 1.0.into();
    record.observe("parse", "latency").observe("flush", "latency").observe("lookup", "count");
    record
}

/// An interrupted run, with every kind of gap in its figures.
pub fn gaps() -> Record {
    let mut record = Record::new("gaps", 3);
    record.json["status"] = "interrupted".into();
    record.measure("work", "old", &[("wall-time", 0.5, 0.02), ("cycles", 1.5e9, 0.02), ("size", 1000.0, 0.0)]);
    record.measure("work", "new", &[("wall-time", 0.4, 0.02), ("depth", 7.0, 0.0), ("size", 1100.0, 0.0)]);
    for sample in record.samples() {
        if sample["variant"] == "old" {
            sample["running"] = json!({"cycles": 0.43});
        } else {
            sample["missing"]["cycles"] = "the counter never ran".into();
        }
    }
    record
}

/// A failed run with no samples.
pub fn empty() -> Record {
    let mut record = Record::new("empty", 0);
    record.json["status"] = "failed".into();
    record.json["error"] = "`setup` exited with code 1".into();
    record
}

/// Names that mean something to a terminal, to Markdown or to a spreadsheet.
pub fn odd_names() -> Record {
    let mut record = Record::new("\u{1b}]0;title\u{7}<b>odd</b>", 6);
    for case in ["std::map<K, V>::operator|| \"x\"", "=SUM(A1)\n表\u{1b}[31m\u{9b}"] {
        record.measure(case, "@old", &[("wall-time", 0.1, 0.02)]).measure(
            case,
            "*new* [x](y)",
            &[("wall-time", 0.2, 0.02)],
        );
    }
    record
}

/// The largest and smallest numbers that JSON can carry, with zeros and negative ones.
pub fn extremes() -> Record {
    let mut record = Record::new("extremes", 8);
    let values = [0.0, 5e-324, 1e-300, -1.0, 1.0, 1.7e308, -1.7e308];
    for (case, old) in values.into_iter().enumerate() {
        let case = format!("case{case}");
        for (variant, value) in [old].into_iter().chain(values).enumerate() {
            record.measure(&case, &format!("v{variant}"), &[("sec/op", value, 0.05), ("B/s", value, 0.0)]);
        }
        record.case(&case)["variants"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|variant| variant["ops"] = u64::MAX.into());
    }
    record
}
