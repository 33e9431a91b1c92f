//! The example `plugins/examples/budget`, as real WASM.

use serde_json::json;

use super::toolchains::Toolchain;
use crate::reports::records::Record;
use crate::reports::saved;
use crate::support::repo;

#[test]
fn it_holds_each_interval_against_its_budget() {
    let Some(toolchain) = Toolchain::of("rust") else { return };
    let mut record = Record::new("budgets", 12);
    for (case, time, noise) in [("quick", 0.005, 0.0), ("close", 0.010, 0.2), ("slow", 0.030, 0.0)] {
        record.measure(case, "new", &[("wall-time", time, noise), ("max-rss", 1_048_576.0, 0.0)]);
    }
    record.samples().for_each(|sample| sample["missing"]["cycles"] = "no counters".into());
    let folder = saved(&record);
    // A new plugin has the same dependencies, which are then compiled once for all these tests.
    let script = format!(
        "runner plugin new budget --lang rust && cd budget && cp -r '{}'/{{src,template.j2}} .
         cargo build --release --target wasm32-unknown-unknown && cp target/wasm32*/release/budget.wasm ..",
        repo("plugins/examples/budget").display()
    );
    toolchain.shell(&folder, &script).exits(0);
    let report = |options: &[&str]| {
        let options = options.iter().flat_map(|option| ["--option", option]);
        folder.runner(&["report", "r", "--plugin", "budget.wasm"].into_iter().chain(options).collect::<Vec<_>>())
    };

    let text = report(&["wall-time=10ms", "max-rss=4MiB", "cycles=1e3"]).exits(0).stdout;
    let lines: Vec<&str> = text.lines().collect();
    assert_eq!(lines[0], "slow   new  wall-time   30.00 ms of 10.00 ms   ██████████  300%  over");
    assert!(lines[1].starts_with("close") && lines[1].ends_with("  unclear"), "{text}");
    assert_eq!(lines[2], "quick  new  wall-time   5.000 ms of 10.00 ms   █████·····   50%  within");
    assert!(lines[3].contains("1.000 MiB of 4.000 MiB") && lines[3].ends_with("25%  within"), "{text}");
    assert_eq!(lines[8], "slow   new  cycles             – of 1.000k     ··········     –  not measured: no counters");
    assert_eq!(lines[9..], ["1 of 9 over budget"]);

    for (options, cause) in [(&["wall-tim=1s"][..], "no metric `wall-tim`"), (&["max-rss=1ms"], "does not fit")] {
        report(options).exits(3).says(cause);
    }
    report(&["B/s=1000"]).exits(3).says("can have no budget");
    report(&[]).exits(3).says("give a budget");
    report(&["wall-time=soon"]).exits(2).says("refuses its options").says("such as 50ms");

    let options = json!({"wall-time": "1ns", "cases": {"b": {"wall-time": "600s"}}});
    let workloads = "workloads: {a: {command: 'true'}, b: {command: 'true'}}\nrun: {rounds: 6}";
    let run = folder.run(&format!("{workloads}\nreports: [{{plugin: budget.wasm, options: {options}}}]"), &[]);
    run.exits(0).prints("of 600.0 s").prints("1 of 2 over budget");
}
