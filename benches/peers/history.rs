//! How well `runner history` finds planted shifts, beside Apache Otava, and what many records cost it.

use std::f64::consts::TAU;
use std::fs;
use std::path::Path;
use std::time::Instant;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::Target::{AtLeast, AtMost};
use crate::support::{Bench, RUNNER, median, repo};

const SERIES: usize = 60;
const POINTS: usize = 200;
const NOISE: f64 = 0.01;
/// A shift that is found this near a planted one is a hit.
const NEAR: usize = 2;

pub fn shifts(bench: &mut Bench) {
    let mut random = Rng::with_seed(1);
    let made_up = Vec::from_iter((0..SERIES).map(|_| made_up_noise(&mut random)));
    let (ours, peer) = race(bench, made_up, &mut random);
    bench.report("F1 on made-up noise", ours, AtLeast(0.9), &peer);

    let recorded = record_noise(bench);
    let spread = |logarithms: &Vec<f64>| {
        let center = median(logarithms.clone());
        (center, 1.4826 * median(logarithms.iter().map(|it| (it - center).abs()).collect()))
    };
    println!(
        "  this machine's runs differ by {:.1}%",
        100.0 * median(recorded.iter().map(|it| spread(it).1).collect())
    );
    let centered = |logarithms: &Vec<f64>, is_scaled: bool| {
        let (center, spread) = spread(logarithms);
        Vec::from_iter(logarithms.iter().map(|it| (it - center) * if is_scaled { NOISE / spread } else { 1.0 }))
    };
    // Scaled noise keeps its tails and spikes, and has the size for which the steps were chosen. Shuffling breaks up the
    // slow spells of the machine, which these runs share and nightly ones would not.
    for (what, is_scaled, is_shuffled) in
        [("as recorded", false, false), ("scaled to 1%", true, false), ("scaled and shuffled", true, true)]
    {
        let mut noise = Vec::from_iter(recorded.iter().cycle().take(SERIES).map(|it| centered(it, is_scaled)));
        noise.iter_mut().filter(|_| is_shuffled).for_each(|noise| random.shuffle(noise));
        let (ours, peer) = race(bench, noise, &mut random);
        bench.report(&format!("F1 on this machine's noise, {what}"), ours, AtLeast(0.9), &peer);
    }
}

/// Logarithms with an autocorrelation of 0.3, of which 3% are spikes of 10% on average.
fn made_up_noise(random: &mut Rng) -> Vec<f64> {
    const CORRELATION: f64 = 0.3;
    let mut last = 0.0;
    let next = |_| {
        let normal = (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos();
        last = CORRELATION * last + (1.0 - CORRELATION * CORRELATION).sqrt() * NOISE * normal;
        last + if random.f64() < 0.03 { (-0.1 * (1.0 - random.f64()).ln()).ln_1p() } else { 0.0 }
    };
    (0..POINTS).map(next).collect()
}

/// The logarithms of the medians of some real commands, in separate runs.
fn record_noise(bench: &Bench) -> Vec<Vec<f64>> {
    bench.run(&["sh", "-c", "seq 30000 >numbers"]);
    let scenario = "version: 1
workloads:
  gzip: {command: gzip -c numbers}
  sort: {command: sort -r numbers}
  sum: {command: sha256sum numbers}
  sed: {command: sed s/1/2/g numbers}
  awk: {command: awk /1/ numbers}
run: {rounds: 10, warmup: 1}";
    fs::write(bench.path("s.yaml"), scenario).expect("a scenario");
    for run in 0..POINTS {
        bench.run(&[RUNNER, "run", "s.yaml", "--out", &format!("runs/{run}")]);
    }
    let found = bench.json(&[RUNNER, "history", "runs", "--metric", "wall-time", "--plugin", "json"]);
    let logarithms = |series: &Value| list(&series["values"]).iter().filter_map(Value::as_f64).map(f64::ln).collect();
    list(&found["analysis"]["series"]).iter().map(logarithms).collect()
}

/// Plants two steps in two thirds of the series, and gives the F1 of `runner` and a note on Otava's.
fn race(bench: &Bench, noise: Vec<Vec<f64>>, random: &mut Rng) -> (f64, String) {
    let (mut series, mut planted) = (Vec::new(), Vec::new());
    for (index, noise) in noise.into_iter().enumerate() {
        let mut values = Vec::from_iter(noise.into_iter().map(|it| 1000.0 * it.exp()));
        let first = random.usize(20..POINTS - 40);
        planted.push(if index % 3 == 0 { Vec::new() } else { vec![first, random.usize(first + 20..=POINTS - 20)] });
        for at in &planted[index] {
            let step = [0.03, 0.05, 0.1][random.usize(..3)] * if random.bool() { 1.0 } else { -1.0 };
            values[*at..].iter_mut().for_each(|value| *value *= 1.0 + step);
        }
        series.push(values);
    }
    fs::create_dir_all(bench.path("nights")).expect("a folder");
    for night in 0..POINTS {
        let lines = series.iter().enumerate().map(|(index, it)| format!("BenchmarkS{index} 1 {} ns/op\n", it[night]));
        fs::write(bench.path(format!("nights/{night}.txt")), String::from_iter(lines)).expect("a file");
    }
    let found = bench.json(&[RUNNER, "history", "nights", "--plugin", "json"]);
    let of_series = |index: usize| {
        let own = list(&found["analysis"]["shifts"]).iter().filter(|shift| shift["case"] == format!("S{index}"));
        own.filter_map(|shift| Some(shift["position"].as_u64()? as usize)).collect()
    };
    let ours = f1(&planted, &Vec::from_iter((0..SERIES).map(of_series)));

    let python = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("otava").join("bin/python");
    let peer = if python.with_file_name("otava").exists() {
        fs::write(bench.path("series.json"), json!(series).to_string()).expect("a file");
        let script = repo("benches/peers/change_points.py");
        let found = bench.json(&[&python.to_string_lossy(), &script, "series.json", "0", "0.02"]);
        let [usual, tuned]: [Vec<Vec<usize>>; 2] = serde_json::from_value(found).expect("positions");
        format!("Otava {:.2}, and {:.2} with a least magnitude of 2%", f1(&planted, &usual), f1(&planted, &tuned))
    } else {
        "Otava is not installed".to_owned()
    };
    (ours, peer)
}

fn f1(planted: &[Vec<usize>], found: &[Vec<usize>]) -> f64 {
    let hits = |(planted, found): (&Vec<usize>, &Vec<usize>)| {
        planted.iter().filter(|at| found.iter().any(|it| it.abs_diff(**at) <= NEAR)).count()
    };
    let all: usize = planted.iter().chain(found).map(Vec::len).sum();
    2.0 * planted.iter().zip(found).map(hits).sum::<usize>() as f64 / all as f64
}

fn list(value: &Value) -> &[Value] {
    value.as_array().expect("a list")
}

pub fn many_records(bench: &mut Bench) {
    const USUAL: usize = 1_000;
    /// The others are hard links to these, which spares gigabytes of disk.
    const DISTINCT: usize = 100;
    let workloads: String = (0..100).map(|case| format!("  w{case}: {{command: 'true {case}'}}\n")).collect();
    let scenario = format!("version: 1\nworkloads:\n{workloads}run: {{rounds: 10, warmup: 0}}\n");
    fs::write(bench.path("s.yaml"), scenario).expect("a scenario");
    bench.run(&[RUNNER, "run", "s.yaml", "--out", "real"]);
    let real: Value =
        serde_json::from_slice(&fs::read(bench.path("real/record.json")).expect("a record")).expect("JSON");
    let mut random = Rng::with_seed(1);
    for copy in 0..DISTINCT {
        let mut record = real.clone();
        for sample in record["samples"].as_array_mut().expect("samples") {
            sample["metrics"]["wall-time"] = json!(0.001 * (1.0 + 0.1 * random.f64()));
        }
        // Indented, as a run writes it.
        fs::write(bench.path(format!("{copy}.json")), format!("{record:#}")).expect("a record");
    }
    let [few, many] = [USUAL, 10 * USUAL].map(|records| {
        for run in 0..records {
            let folder = bench.path(format!("runs-{records}/{run}"));
            fs::create_dir_all(&folder).expect("a folder");
            let copy = bench.path(format!("{}.json", random.usize(..DISTINCT)));
            fs::hard_link(copy, folder.join("record.json")).expect("a link");
        }
        let start = Instant::now();
        let peak = bench.peak(&[RUNNER, "history", &format!("runs-{records}")]);
        (start.elapsed().as_secs_f64(), peak)
    });
    bench.report("history of 1000 records of 100 cases, seconds", few.0, AtMost(5.0), "10 samples a case");
    bench.report("history of 1000 records of 100 cases, MiB", few.1, AtMost(500.0), "");
    bench.report("ten times as many, time", many.0 / few.0, AtMost(13.0), &format!("{:.1} s", many.0));
    bench.report("ten times as many, memory", many.1 / few.1, AtMost(10.0), &format!("{:.0} MiB", many.1));
}
