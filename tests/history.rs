//! `runner history`, and `runner compare` with many inputs.

use serde_json::{Value, json};

use crate::reports::browser::{DESKTOP, PHONE, Visit, ask_each};
use crate::support::{Folder, Outcome, column};

/// A fixed stand-in for noise, of up to 1% either way.
fn wobble(night: usize) -> f64 {
    1.0 + ((night * night * 37 + night * 11) % 23) as f64 / 1100.0 - 0.01
}

fn commit(night: usize) -> String {
    format!("{:07x}{}", 0xabc_0000 + night, "f".repeat(33))
}

/// A run whose samples agree far better than runs do.
fn record(night: usize, seconds: f64) -> Value {
    let date = format!("2026-01-01T{:02}:{:02}:00Z", night / 60, night % 60);
    let revision = json!({"commit": commit(night), "subject": format!("Change <b>{night}</b>"), "date": date});
    let sample = |round: u8| {
        let time = seconds * wobble(night) * (1.0 + f64::from(round) / 1e4);
        json!({"case": "parse", "variant": "default", "round": round, "metrics": {"wall-time": time}})
    };
    json!({
        "version": 1, "status": "complete", "scenario": {"name": "nightly", "file": "perf/my nightly.yaml"},
        "run": {"started": date}, "host": {"name": format!("worker-{night}"), "cpu": "Fast"},
        "metrics": {"wall-time": {"unit": "s", "better": "lower"}},
        "cases": [{"name": "parse", "variants": [{"name": "default", "command": "./app in", "revision": revision}]}],
        "samples": Vec::from_iter((0..8).map(sample)),
    })
}

fn nights(count: usize, make: impl Fn(usize) -> Value) -> Folder {
    let folder = Folder::new();
    for night in 0..count {
        folder.write(&format!("results/night-{night}/record.json"), make(night).to_string());
    }
    folder
}

/// 10% slower from night 20, with a spike on night 7.
fn regressed(night: usize) -> Value {
    record(night, if night == 7 { 1.7 } else { 1.0 + 0.1 * f64::from(night >= 20) })
}

fn history(folder: &Folder, flags: &[&str]) -> Outcome {
    folder.runner(&[&["history", "results"], flags].concat())
}

fn request(folder: &Folder, flags: &[&str]) -> Value {
    history(folder, &[&["--plugin", "json"], flags].concat()).exits(0).json()
}

#[test]
fn a_shift_is_found_with_its_command_and_a_spike_is_not() {
    let folder = nights(30, regressed);
    let analysis = &request(&folder, &[])["analysis"];
    let [shift] = &analysis["shifts"].as_array().unwrap()[..] else { panic!("{}", analysis["shifts"]) };
    let named = ["case", "variant", "metric", "position", "label", "verdict"].map(|key| &shift[key]);
    assert_eq!(json!(named), json!(["parse", "default", "wall-time", 20, "night-20", "worse"]));
    let [low, change, high] = ["low", "change", "high"].map(|key| shift[key].as_f64().unwrap());
    assert!(0.08 < low && low < 0.1 && low < change && change < high && 0.1 < high && high < 0.12, "{shift}");
    assert_eq!([&analysis["series"][0]["spikes"], &analysis["drifts"]], [&json!([7]), &json!([])]);

    let command = "runner bisect 'perf/my nightly.yaml' abc0013fffff abc0014fffff --metric wall-time\n";
    history(&folder, &[]).exits(0).prints("▂█").prints("Shift at night-20 (abc0014 Change <b>20</b>)").prints(command);
    history(&folder, &["--plugin", "markdown"]).exits(0).prints("Change &lt;b&gt;20").prints(command);
    assert_eq!(history(&folder, &["--plugin", "csv"]).exits(0).stdout.lines().count(), 31);
    history(&folder, &["--plugin", "csv", "--option", "rows=shifts"]).exits(0).prints(",shift,20,night-20,");
    assert_eq!(request(&folder, &["--min-change", "15%"])["analysis"]["shifts"], json!([]));
    let old_plugin = crate::support::repo("tests/fixtures/v1/plugin.wasm");
    history(&folder, &["--plugin", old_plugin.to_str().unwrap()]).exits(0);
}

#[test]
fn the_gate_fails_only_while_the_latest_level_is_worse() {
    let gate = |folder: &Folder, limit| history(folder, &["--max-regression", limit]);
    let folder = nights(30, regressed);
    gate(&folder, "5%").exits(1).says("since `night-20` it is");
    gate(&folder, "15%").exits(0).prints("pass");
    history(&folder, &["--max-regression", "5%", "--plugin", "junit"]).exits(1).prints("<failure");
    gate(&nights(40, |night| if night < 30 { regressed(night) } else { record(night, 1.0) }), "5%").exits(0);
    let just_begun = nights(21, regressed);
    gate(&just_begun, "5%").exits(0).says("later ones must show if that lasts");
    history(&just_begun, &["--max-regression", "5%", "--strict"]).exits(1);
    gate(&nights(4, regressed), "5%").exits(0).says("it takes 6 inputs");
}

#[test]
fn drift_is_reported_and_pinned_on_no_commit() {
    let folder = nights(60, |night| record(night, 1.0 + 0.002 * night as f64));
    let analysis = &request(&folder, &[])["analysis"];
    assert_eq!([&analysis["shifts"], &column(&analysis["drifts"], "between")], [&json!([]), &json!([[0, 59]])]);
    history(&folder, &["--max-regression", "5%"]).exits(0).prints("Drift from night-0").says("has drifted");
}

#[test]
fn hosts_are_kept_apart() {
    for fact in ["cpu", "name"] {
        let folder = nights(30, |night| {
            let mut record = record(night, if night < 15 { 1.0 } else { 2.0 });
            record["host"][fact] = json!(if night < 15 { "one" } else { "other" });
            record
        });
        let analysis = &request(&folder, &[])["analysis"];
        assert_eq!([&analysis["shifts"], &column(&analysis["series"], "host")], [&json!([]), &json!(["one", "other"])]);
        history(&folder, &[]).exits(0).prints("wall-time on other").says(&format!("`--ignore {fact}` joins them"));
        assert_eq!(column(&request(&folder, &["--ignore", fact])["analysis"]["shifts"], "position"), json!([15]));
    }
}

#[test]
fn a_shift_says_what_else_changed() {
    let caveats = |change: &dyn Fn(&mut Value, bool)| {
        let folder = nights(30, |night| {
            let mut record = regressed(night);
            change(&mut record, night >= 20);
            record
        });
        let shift = &request(&folder, &[])["analysis"]["shifts"][0];
        json!([shift["caveats"], shift["verdict"], shift["bisect"].is_string()])
    };
    let larger = caveats(&|it, is_late| it["cases"][0]["variants"][0]["command"] = json!(format!("./app {is_late}")));
    assert_eq!(larger, json!([["inputs-differ"], "worse", true]));
    let same = caveats(&|it, _| it["cases"][0]["variants"][0]["revision"]["commit"] = json!(commit(0)));
    assert_eq!(same, json!([["same-revision"], "worse", false]));
    let busy =
        caveats(&|it, is_late| it["warnings"] = if is_late { json!([{"kind": "busy-host"}]) } else { json!([]) });
    assert_eq!(busy, json!([["busy-host"], "unclear", true]));
}

#[test]
fn inputs_are_ordered_by_revision_then_by_date_then_as_given() {
    let order = |folder: &Folder| column(&request(folder, &[])["record"]["inputs"], "label");
    let make = |[committed, started]: [Option<[usize; 3]>; 2]| {
        nights(3, |night| {
            let mut record = record(night, 1.0);
            let date = |days: Option<[usize; 3]>| json!(days.map(|it| format!("2026-01-0{}T00:00:00Z", it[night])));
            record["run"]["started"] = date(started);
            record["cases"][0]["variants"][0]["revision"] = json!(committed.map(|_| json!({"date": date(committed)})));
            record
        })
    };
    assert_eq!(order(&make([Some([2, 3, 1]), Some([3, 2, 1])])), json!(["night-2", "night-0", "night-1"]));
    assert_eq!(order(&make([None, Some([3, 2, 1])])), json!(["night-2", "night-1", "night-0"]));
    assert_eq!(order(&make([None, None])), json!(["night-0", "night-1", "night-2"]));

    // As after a rebase, all three commits have one date.
    let (folder, date) = (Folder::new(), "2026-01-01T00:00:00Z");
    let script = "git init -q; for n in 1 2 3; do git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m $n; done; git rev-list HEAD";
    let newest_first = Outcome::of(folder.shell(script).env("GIT_COMMITTER_DATE", date)).exits(0).stdout;
    for (night, commit) in newest_first.lines().enumerate() {
        let mut record = record(night, 1.0);
        record["cases"][0]["variants"][0]["revision"] = json!({"commit": commit, "date": date});
        folder.write(&format!("results/night-{night}/record.json"), record.to_string());
    }
    assert_eq!(order(&folder), json!(["night-2", "night-1", "night-0"]));
}

#[test]
fn damaged_and_foreign_entries_are_skipped() {
    let folder = nights(30, regressed);
    folder.write("results/cut/record.json", r#"{"version": 1, "sam"#).write("results/notes.txt", "hello");
    std::os::unix::fs::symlink("night-29", folder.path("results/latest")).unwrap();
    let outcome = history(&folder, &["--plugin", "json"]).exits(0).says("cut is skipped").says("notes.txt is skipped");
    assert_eq!(outcome.json()["record"]["inputs"].as_array().unwrap().len(), 30);
    assert_eq!(column(&outcome.json()["analysis"]["shifts"], "position"), json!([20]));
    folder.runner(&["history", "results/cut", "results/notes.txt"]).exits(2).says("no input can be read");
    folder.runner(&["history", "results", "typo"]).exits(2).says("cannot read typo");
    history(&folder, &["--metric", "wall-tim"]).exits(2).says("did you mean `wall-time`");
}

#[test]
fn other_tools_results_make_a_history() {
    let go = |night, time| format!("BenchmarkSort-8 100 {time} ns/op {} allocs/op\n", u8::from(night >= 5));
    let hyperfine =
        |night, time| json!({"results": [{"command": format!("./app-{night}"), "times": [time]}]}).to_string();
    let libtest = |_, time: f64| format!("test sort ... bench: {time:.0} ns/iter (+/- 3)\n");
    let formats: [(&dyn Fn(usize, f64) -> String, _); 3] =
        [(&go, json!([5, 12])), (&hyperfine, json!([12])), (&libtest, json!([12]))];
    let time = |night| wobble(night) * if night < 12 { 900.0 } else { 600.0 };
    for (write, positions) in formats {
        let folder = Folder::new();
        (0..20).for_each(|night| _ = folder.write(&format!("results/{night}.txt"), write(night, time(night))));
        let shifts = &request(&folder, &[])["analysis"]["shifts"];
        assert_eq!(column(shifts, "position"), positions);
        assert_eq!(shifts.as_array().unwrap().last().unwrap()["verdict"], "better");
    }
    let folder = Folder::new();
    let log = (0..20).map(|night| format!("commit: {}\n{}", commit(night), go(night, time(night))));
    folder.write("all.txt", String::from_iter(log));
    folder.runner(&["history", "all.txt", "--by", "commit"]).exits(0).prints("abc000bfffff abc000cfffff");
}

#[test]
fn scenarios_that_take_turns_have_series_of_their_own() {
    let folder = nights(24, |night| {
        let mut record = record(night, [1.0, 5.0][night % 2]);
        record["scenario"]["name"] = json!(["small", "large"][night % 2]);
        record
    });
    let analysis = &request(&folder, &[])["analysis"];
    assert_eq!(column(&analysis["series"], "case"), json!(["small/parse", "large/parse"]));
}

#[test]
fn lockstep_rounds_are_left_out() {
    let folder = nights(1, |night| {
        let mut record = record(night, 1.0);
        record["run"]["order"] = json!("lockstep");
        let sample = |round: u8| {
            let (lockstep, seconds) = if round < 8 { (false, 1.0) } else { (true, 1.2) };
            let metrics = json!({"wall-time": seconds, "cpu-time": seconds});
            json!({"case": "parse", "variant": "default", "round": round, "lockstep": lockstep, "metrics": metrics})
        };
        record["samples"] = Value::from_iter((0..24).map(sample));
        record
    });
    assert_eq!(request(&folder, &["--metric", "cpu-time"])["analysis"]["series"][0]["values"], json!([1.0]));
}

#[test]
fn real_runs_make_a_history() {
    let folder = Folder::new();
    let workload = r#"{command: "echo '{\"size\": {{ size }}}'", parse: json}"#;
    folder.write("s.yaml", format!("version: 1\nparams: {{size: 1}}\nworkloads: {{w: {workload}}}\n"));
    for (run, size) in ["size=10", "size=10", "size=10", "size=20", "size=20", "size=20"].into_iter().enumerate() {
        folder.runner(&["run", "s.yaml", "--rounds", "1", "--set", size, "--out", &format!("results/{run}")]).exits(0);
    }
    assert_eq!(folder.json("results/0/record.json")["scenario"]["file"], "s.yaml");
    let shift = &request(&folder, &["--metric", "size"])["analysis"]["shifts"][0];
    assert_eq!([&shift["position"], &shift["caveats"]], [&json!(3), &json!(["inputs-differ"])]);
    assert!((shift["change"].as_f64().unwrap() - 1.0).abs() < 1e-9, "{shift}");
}

#[test]
fn the_page_marks_the_shift_and_names_the_commit_under_the_pointer() {
    let page = history(&nights(30, regressed), &["--plugin", "html"]).exits(0).stdout;
    let question = r#"
        const chart = document.querySelector(".course"), mark = chart.querySelector(".shift").getBoundingClientRect();
        chart.dispatchEvent(new window.PointerEvent("pointermove", { clientX: mark.left }));
        const root = document.documentElement;
        return [texts("figure .mark text"), texts("p#point")[0].split("\n")[1], root.scrollWidth <= root.clientWidth];"#;
    for answer in ask_each(&[Visit::new(&page, DESKTOP), Visit::new(&page, PHONE)], question) {
        assert!(answer[0][0].as_str().unwrap().starts_with('+'), "{answer}");
        assert_eq!([&answer[1], &answer[2]], [&json!("night-20 (abc0014 Change <b>20</b>)"), &json!(true)]);
    }
}

#[test]
fn compare_shows_the_steps_of_many_inputs_and_withholds_what_is_noise_between_runs() {
    let folder = nights(30, |night| record(night, if night == 7 { 0.58 } else { 1.0 + 2.0 * f64::from(night >= 20) }));
    let compare = |flags: &[&str]| {
        let inputs = (0..30).map(|night| format!("n{night}=results/night-{night}"));
        Outcome::of(folder.command(&["compare"]).args(inputs).args(flags)).exits(0)
    };
    let table = compare(&[]).prints("vs previous").prints("the largest step is +").prints("runner history");
    assert_eq!(table.stdout.lines().next(), Some("30 inputs, from n0 to n29"));
    for plugin in ["markdown", "html"] {
        compare(&["--plugin", plugin]).prints("vs previous");
    }
    let analysis = &compare(&["--plugin", "json"]).json()["analysis"];
    let steps = analysis["steps"].as_array().unwrap().iter().filter(|step| step["significant"] == true);
    assert_eq!(Vec::from_iter(steps.map(|step| &step["variant"])), ["n20"]);
    assert_eq!(analysis["comparisons"][6]["withheld"], "between-runs");
}
