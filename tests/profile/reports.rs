//! What `table` and `flamegraph` make of profiles. Most are made up, so that the right answer is exact.

use std::io::Write;

use prost::encoding::{bytes, uint64};
use serde_json::{Value, json};

use super::{QUICK, scenario, with_fixture};
use crate::support::Folder;

/// A pprof file with samples of a millisecond. Each stack is written `outer;inner`.
pub fn pprof(stacks: &[(&str, u64)]) -> Vec<u8> {
    let numbers = |fields: &[(u32, u64)]| {
        let mut message = Vec::new();
        fields.iter().for_each(|(tag, number)| uint64::encode(*tag, number, &mut message));
        message
    };
    let mut strings = vec!["", "samples", "count", "cpu", "nanoseconds"];
    let mut fields = vec![(1, numbers(&[(1, 1), (2, 2)])), (1, numbers(&[(1, 3), (2, 4)]))];
    for (stack, samples) in stacks {
        let mut sample = Vec::new();
        for name in stack.rsplit(';') {
            let id = strings.len() as u64;
            strings.push(name);
            let mut location = numbers(&[(1, id)]);
            bytes::encode(4, &numbers(&[(1, id)]), &mut location);
            fields.extend([(4, location), (5, numbers(&[(1, id), (2, id)]))]);
            sample.push((1, id));
        }
        fields.push((2, numbers(&[&sample[..], &[(2, *samples), (2, samples * 1_000_000)]].concat())));
    }
    fields.extend(strings.iter().map(|text| (6, text.as_bytes().to_vec())));
    let mut message = Vec::new();
    fields.iter().for_each(|(tag, field)| bytes::encode(*tag, field, &mut message));
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&message).unwrap();
    gzip.finish().unwrap()
}

/// A variant's name, its executions, the stacks of them all, and the keys of its `sampling`.
pub type Made<'a> = (&'a str, u32, &'a [(&'a str, u64)], Value);

pub fn made_up(variants: &[Made<'_>]) -> Folder {
    let (folder, mut samples, mut artifacts) = (Folder::new(), Vec::new(), Vec::new());
    for (variant, executions, stacks, sampling) in variants {
        let path = format!("{}.prof", artifacts.len());
        folder.write(&format!("out/{path}"), pprof(stacks));
        artifacts.push(json!({
            "case": "w", "variant": variant, "name": "hot", "type": "cpu", "path": path,
            "executions": executions, "sampling": sampling,
        }));
        let sample = |round| json!({"case": "w", "variant": variant, "round": round, "metrics": {"wall-time": 1.0}});
        samples.extend((0..*executions).map(sample));
    }
    let record = json!({"version": 1, "status": "complete", "samples": samples, "artifacts": artifacts});
    folder.write("out/record.json", record.to_string());
    folder
}

/// `parse` halves, `grown` is new, and the others differ by chance: `slight` by few samples, and `moody` by as much
/// as it does from one execution to the next. The second variant has twice the rounds.
pub fn before_and_after() -> Folder {
    let sampling =
        json!({"event": "cpu-clock", "frequency": 1000, "deviation": 0.001, "function-deviations": {"moody": 0.1}});
    let old = [("main;parse", 2000), ("main;slight", 100), ("main;moody", 1000), ("main;steady", 3000)];
    let new =
        [("main;parse", 2000), ("main;slight", 240), ("main;moody", 3000), ("main;steady", 6000), ("main;grown", 400)];
    made_up(&[("old", 10, &old, sampling.clone()), ("new", 20, &new, sampling)])
}

/// The lines of the first table of functions, with single spaces.
#[track_caller]
fn functions(folder: &Folder, args: &[&str]) -> Vec<String> {
    table(folder, args, "hot:")
}

#[track_caller]
pub fn table(folder: &Folder, args: &[&str], title: &str) -> Vec<String> {
    let report = folder.runner(args).exits(0).stdout;
    assert!(report.rsplit("\n\n").next().unwrap().starts_with("Verdict:"), "{report}");
    let lines = report.lines().skip_while(|line| !line.starts_with(title)).take_while(|line| !line.is_empty());
    lines.map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

/// The class and the tooltip of each frame, panel by panel.
#[track_caller]
fn frames(folder: &Folder, options: &[&str]) -> Vec<Vec<(String, String)>> {
    let svg = folder.runner(&[&["report", "out", "--plugin", "flamegraph"], options].concat()).exits(0).stdout;
    let frame = regex::Regex::new(r#"<g class="frame ([^"]*)"[^>]*><title>([^<]*)</title>"#).unwrap();
    let of_panel = |panel| frame.captures_iter(panel).map(|found| (found[1].to_owned(), found[2].to_owned())).collect();
    svg.split(r#"class="panel""#).skip(1).map(of_panel).collect()
}

#[test]
fn the_table_calls_only_what_is_beyond_noise_a_change() {
    let folder = before_and_after();
    let expected = [
        "hot: own CPU time in w old new difference vs old",
        "parse 200 ms 100 ms -100 ms -50%",
        "grown 0 s 20.0 ms +20.0 ms new",
        "steady 300 ms 300 ms ~",
        "moody 100 ms 150 ms ~",
        "slight 10.0 ms 12.0 ms ~",
    ];
    assert_eq!(functions(&folder, &["report", "out"]), expected);
    assert_eq!(functions(&folder, &["report", "out", "--option", "functions=1"]), expected[..2]);
    assert_eq!(functions(&folder, &["report", "out", "--option", "functions=0"]), expected[..0]);
    assert_eq!(functions(&folder, &["compare", "out#new", "out#old"])[1], "parse 100 ms 200 ms +100 ms +100%");
    assert_eq!(
        functions(&folder, &["compare", "out#old"])[..2],
        ["hot: own CPU time in w old share", "steady 300 ms 49.2%"]
    );
}

#[test]
fn a_caller_whose_callees_grew_stands_out() {
    let side = |each| {
        let grown =
            ["start;main;paint;fill", "start;main;paint;text", "start;main;paint;paint;line", "start;main;paint"];
        Vec::from_iter(grown.map(|stack| (stack, each)).into_iter().chain([("start;main;load;parse", 2000)]))
    };
    let folder = made_up(&[("old", 10, &side(100), json!({})), ("new", 10, &side(140), json!({}))]);
    assert!(functions(&folder, &["report", "out"])[1..].iter().all(|row| row.ends_with('~')));
    let expected = [
        "hot: inclusive CPU time in w old new difference vs old",
        "paint 40.0 ms 56.0 ms +16.0 ms +40%",
        "main 240 ms 256 ms ~",
    ];
    assert_eq!(table(&folder, &["report", "out"], "hot: inclusive"), expected);
    assert_eq!(
        table(&folder, &["compare", "out#old"], "hot: inclusive")[1..],
        ["main 240 ms 100.0%", "paint 40.0 ms 16.7%"]
    );
    for plugin in ["markdown", "html"] {
        folder.runner(&["report", "out", "--plugin", plugin]).exits(0).prints("inclusive CPU time").prints("+16.0 ms");
    }
}

#[test]
fn waits_are_not_called_cpu_time_and_blocked_time_stands_apart() {
    let stacks = [("main;save;fsync", 300), ("main;nap;sleep", 100), ("main;save;[waiting for a CPU]", 50)];
    let folder = made_up(&[("old", 10, &stacks, json!({"event": "context-switches"}))]);
    folder.write("out/record.json", folder.read("out/record.json").replace(r#""type":"cpu""#, r#""type":"wait""#));
    let expected = [
        "hot: time off the CPU in w old share",
        "fsync 30.0 ms 66.7%",
        "sleep 10.0 ms 22.2%",
        "[waiting for a CPU] 5.00 ms 11.1%",
    ];
    assert_eq!(functions(&folder, &["report", "out"]), expected);
    let expected = ["hot: inclusive blocked time in w old share", "main 40.0 ms 88.9%"];
    assert_eq!(table(&folder, &["report", "out"], "hot: inclusive"), expected);
    for plugin in ["flamegraph", "html"] {
        let page = folder.runner(&["report", "out", "--plugin", plugin]).exits(0).prints("frame runnable");
        assert!(!page.prints("40.0 ms blocked, 5.00 ms waiting for a CPU").stdout.contains("CPU time"));
    }
}

#[test]
fn nothing_is_called_a_change_where_something_else_may_explain_it() {
    for (executions, sampling, ending) in [
        (1, json!({"event": "cpu-clock"}), "one round cannot tell a change from noise"),
        (10, json!({"event": "cpu-clock:u"}), "the profiles sampled different events or modes"),
        (10, json!({"event": "cpu-clock", "lost": 5000}), "~"),
        (10, json!({"event": "cpu-clock", "unsampled": 0.5}), "~"),
    ] {
        let folder = made_up(&[
            ("old", executions, &[("f", 9000)], json!({"event": "cpu-clock"})),
            ("new", executions, &[("f", 4000)], sampling),
        ]);
        let lines = functions(&folder, &["report", "out"]);
        assert!(lines.last().unwrap().ends_with(ending), "{lines:?}");
        assert!(frames(&folder, &[]).concat().iter().all(|(class, _)| !class.starts_with("less")));
    }
}

#[test]
fn the_flame_graph_marks_changes_in_both_variants_on_one_scale() {
    let folder = before_and_after();
    let panels = frames(&folder, &[]);
    let classes = |panel: &[(String, String)]| {
        Vec::from_iter(panel.iter().map(|(class, tip)| format!("{} {class}", tip.lines().next().unwrap())))
    };
    let common = ["moody same", "parse less-3", "slight same", "steady same"];
    assert_eq!(classes(&panels[0])[2..], common);
    assert_eq!(classes(&panels[1])[2..], [&["grown more-3"], &common[..]].concat());
    assert!(panels[1][4].1.ends_with("new: 100 ms (17.2%), own 100 ms, 2000 samples  ▼ -100 ms (-50%)"), "{panels:?}");

    // `new` takes 582 ms to the 610 of `old`.
    let svg = folder.runner(&["report", "out", "--plugin", "flamegraph"]).prints("▼ parse  -50%").prints("▲ new");
    svg.prints(r#"width="100%" height="17""#).prints(r#"width="95.409836%""#);

    assert!(frames(&folder, &["--option", "plain=true"])[1][2].0.starts_with("user-"));
    assert_eq!(frames(&folder, &["--option", "variants=new"]).len(), 1);
    assert_eq!(frames(&folder, &["--option", "variants=new,old"])[0][2].0, "less-3");
    let unknown = folder.runner(&["report", "out", "--plugin", "flamegraph", "--option", "variants=newer"]);
    unknown.exits(3).says("it has `old`, `new`");
}

#[test]
fn names_stay_text() {
    let folder = made_up(&[("<b>&", 1, &[("vector<a&b>]]></script>\u{1b}[2J\n\u{ffff}\"", 500)], json!({}))]);
    let svg = folder.runner(&["report", "out", "--plugin", "flamegraph"]).exits(0);
    let svg = svg.prints("vector&lt;a&amp;b&gt;]]&gt;&lt;").prints("&lt;b&gt;&amp;").stdout;
    assert!(svg.starts_with("<?xml") && !svg.contains(['\u{1b}', '\u{ffff}']));
    assert_eq!([svg.matches("</script>").count(), svg.matches("]]>").count(), svg.matches("<b>").count()], [1, 1, 0]);
    assert!(!folder.runner(&["report", "out"]).exits(0).prints("vector<a&b>").stdout.contains('\u{1b}'));
}

#[test]
fn a_record_with_no_profile_has_no_flame_graph() {
    let folder = Folder::new();
    folder.run("workloads: {w: {command: 'true'}}", &["--rounds", "1"]).exits(0);
    folder.runner(&["report", "out", "--plugin", "flamegraph"]).exits(3).says("no profile to draw");
}

#[test]
fn sleeping_threads_hide_no_new_function() {
    let folder = Folder::new();
    folder.compile("sleepers.c", "sleepers", &[]);
    folder.run(&scenario("command: ./sleepers 0", QUICK), &[]).exits(0);
    // The function takes about as long as all that the profile misses.
    let unsampled = folder.record()["artifacts"][0]["sampling"]["unsampled"].as_f64().unwrap_or(0.0);
    std::fs::remove_dir_all(folder.path("out")).unwrap();
    let work = (unsampled * 1e3).ceil().max(5.0);
    let variants = format!("variants: {{old: {{params: {{work: 0}}}}, new: {{params: {{work: {work}}}}}}}");
    let scenario = format!("{}\n{variants}", scenario("command: './sleepers {{ work }}'", QUICK));
    folder.run(&scenario, &["--rounds", "10"]).exits(0);
    let lines = functions(&folder, &["report", "out"]);
    assert!(lines.iter().any(|line| line.starts_with("added ") && line.contains(" ms +")), "{lines:?}");
}

#[test]
fn two_runs_compare_by_function_after_their_folders_have_moved() {
    let folder = with_fixture(&[]);
    for (name, milliseconds) in [("short", 10), ("long", 100)] {
        folder.run(&scenario(&format!("command: ./split plain {milliseconds}"), QUICK), &["--rounds", "6"]).exits(0);
        std::fs::rename(folder.path("out"), folder.path(name)).unwrap();
    }
    let lines = functions(&folder, &["compare", "short", "long/record.json"]);
    assert!(lines[1].starts_with("spin ") && lines[1].contains(" ms +"), "{lines:?}");
}
