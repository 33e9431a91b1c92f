//! How long a report takes, with its plugin's code in the cache and without.

use std::time::Instant;

use crate::support::Target::AtMost;
use crate::support::{Bench, RUNNER, built_ins, median};

pub fn warm_and_cold(bench: &mut Bench) {
    bench.run(&[RUNNER, "bench", "true", "sleep 0", "--rounds", "30", "--out", "out"]);
    for name in built_ins() {
        let time = |cache: usize| {
            let cache = format!("XDG_CACHE_HOME={}", bench.path(format!("{name}-{cache}")).display());
            let start = Instant::now();
            bench.run(&["env", &cache, RUNNER, "report", "out", "--plugin", &name]);
            start.elapsed().as_secs_f64()
        };
        let cold = median((0..3).map(time).collect());
        let warm = median([0; 31].map(time).to_vec());
        let [start] = bench.race(31, [&["env", RUNNER, "--version"]]);
        let detail = format!("{:.1}× `runner --version`", warm / start);
        bench.report(&format!("{name} on 60 samples, ms with a warm cache"), warm * 1e3, AtMost(20.0), &detail);
        bench.report(&format!("{name}, seconds with a cold cache"), cold, AtMost(1.0), "");
    }
}
