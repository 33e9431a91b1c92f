//! What runs, in what order, and in what surroundings.

use std::fs::File;
use std::io::Read;
use std::os::fd::{FromRawFd, OwnedFd};

use serde_json::{Value, json};

use crate::support::{Folder, Outcome, column, skip, values};

const LOGGING: &str = "workloads:
  w:
    shell: true
    setup: [['echo setup-{{ v }} >> log'], ['echo more-{{ v }} >> log']]
    prepare: echo prepare-{{ v }} >> log
    command: echo run-{{ v }} >> log
    conclude: [echo, 'conclude-{{ v }}', '>>', log]
    cleanup: echo cleanup-{{ v }} >> log
variants: {a: {params: {v: a}}, b: {params: {v: b}}}";

fn execution(variant: &str) -> String {
    format!("prepare-{variant}\nrun-{variant}\nconclude-{variant}\n")
}

#[test]
fn hooks_surround_each_execution_of_interleaved_rounds() {
    let folder = Folder::new();
    folder.run(&format!("{LOGGING}\nrun: {{rounds: 3}}"), &[]).exits(0);
    let samples = &folder.record()["samples"];
    assert_eq!(column(samples, "round"), json!([0, 0, 1, 1, 2, 2]));
    let rounds: String =
        samples.as_array().unwrap().iter().map(|it| execution(it["variant"].as_str().unwrap())).collect();
    let warmup = execution("a") + &execution("b");
    assert_eq!(folder.read("log"), format!("setup-a\nmore-a\nsetup-b\nmore-b\n{warmup}{rounds}cleanup-a\ncleanup-b\n"));
}

#[test]
fn sequential_order_finishes_one_variant_before_the_next() {
    let folder = Folder::new();
    folder.run(&format!("{LOGGING}\nrun: {{rounds: 2, warmup: 2, order: sequential}}"), &[]).exits(0);
    let block = |v| format!("setup-{v}\nmore-{v}\n{}cleanup-{v}\n", execution(v).repeat(4));
    assert_eq!(folder.read("log"), block("a") + &block("b"));
    assert_eq!(folder.record()["run"]["order"], "sequential");
}

#[test]
fn rounds_are_shuffled_and_the_recorded_seed_repeats_the_order() {
    let order = |seed: &Value| {
        let folder = Folder::new();
        let scenario =
            format!("workloads: {{w: {{command: 'true'}}}}\nvariants: {{a: , b: , c: }}\nrun: {{seed: {seed}}}");
        folder.run(&scenario, &["--rounds", "60"]).exits(0);
        (folder.record()["run"]["seed"].clone(), column(&folder.record()["samples"], "variant"))
    };
    let (seed, first) = order(&Value::Null);
    assert_eq!(order(&seed).1, first);
    let (_, fixed) = order(&json!(1));
    assert_ne!(fixed, first);
    let rounds = fixed.as_array().unwrap().chunks(3).map(|round| round.iter().flat_map(Value::as_str).collect());
    let orders: std::collections::BTreeSet<String> = rounds.collect();
    assert_eq!(Vec::from_iter(orders), ["abc", "acb", "bac", "bca", "cab", "cba"]);
}

#[test]
fn by_default_there_are_ten_rounds_and_then_more_until_the_time_is_spent() {
    let folder = Folder::new();
    let rounds = |run: &str| {
        folder.run(&format!("workloads: {{w: {{command: 'true'}}}}\nrun: {run}"), &[]).exits(0);
        values(&folder.record(), "default", "wall-time").len()
    };
    assert_eq!(rounds("{max-time: 1us}"), 10);
    assert!(rounds("{}") > 10);
    assert!(folder.record()["run"]["duration"].as_f64().unwrap() >= 3.0);
}

#[test]
fn precision_stops_at_the_first_round_from_the_tenth_that_is_narrow_enough() {
    // The values depend on the round alone: `new` is 100 ± 30 in its first 12 executions, and then exactly 100.
    let scenario = |run: &str| {
        format!(
            r#"workloads:
  w:
    shell: true
    parse: json
    command: |
      echo >> {{{{ tmp }}}}/n; n=$(wc -l < {{{{ tmp }}}}/n)
      echo "{{\"sec/op\": $((100 + (n <= 12) * {{{{ swing }}}} * (n % 2 * 2 - 1)))}}"
variants: {{old: {{params: {{swing: 0}}}}, new: {{params: {{swing: 30}}}}}}
run: {{warmup: 0, {run}}}"#
        )
    };
    let folder = Folder::new();
    let run = |run: &str| {
        let request = folder.run(&scenario(run), &["--plugin", "json"]).exits(0).json();
        let change = &request["analysis"]["comparisons"][0];
        let half_width = (change["high"].as_f64().unwrap() - change["low"].as_f64().unwrap()) / 2.0;
        (change["n"].as_u64().unwrap(), half_width, column(&request["analysis"]["warnings"], "kind").to_string())
    };
    assert_eq!(run("precision: 50%").0, 10);
    let (rounds, half_width, _) = run("precision: 2%");
    assert!(rounds > 12 && half_width <= 0.02, "{rounds} rounds, ±{half_width}");
    assert!(run(&format!("rounds: {}", rounds - 1)).1 > 0.02);
    let (rounds, _, warnings) = run("precision: 2%, max-time: 1us");
    assert!(rounds == 10 && warnings.contains("precision"), "{rounds} rounds, {warnings}");
}

#[test]
fn the_process_gets_its_environment_folder_and_input_and_nothing_else() {
    let folder = Folder::new();
    folder.write("sub/in.txt", "input\n");
    let scenario = r#"workloads:
  w:
    command: [sh, -c, 'echo $A $B $(cat) >> seen; ls /proc/self/fd > fds; exec grep -E "SigBlk|SigIgn" /proc/self/status > signals']
    env: {A: workload, B: workload}
    cwd: sub
    stdin: in.txt
variants: {v: {env: {B: variant}}}"#;
    folder.run(scenario, &["--rounds", "1"]).exits(0);
    assert_eq!(folder.read("sub/seen"), "workload variant input\n".repeat(2));
    let mask = |line: &str| u64::from_str_radix(line.split_once('\t').unwrap().1, 16).unwrap();
    let masks: Vec<u64> = folder.read("sub/signals").lines().map(mask).collect();
    assert_eq!((masks[0], masks[1] & 1 << (libc::SIGPIPE - 1)), (0, 0));
    let direct = Outcome::of(std::process::Command::new("ls").arg("/proc/self/fd"));
    assert_eq!(folder.read("sub/fds"), direct.stdout);
}

#[test]
fn each_case_and_variant_has_a_scratch_folder_that_is_removed() {
    let folder = Folder::new();
    let scenario = "matrix: {n: [1, 2]}
workloads:
  w:
    shell: true
    setup: mkdir {{ tmp }}/made && touch {{ tmp }}/made/file && chmod 500 {{ tmp }}/made && echo {{ tmp }} >> paths
    command: test -e {{ tmp }}/made/file
variants: {a: , b: }";
    folder.unprivileged(&folder.run_command(scenario, &["--rounds", "1"])).exits(0);
    let paths = folder.read("paths");
    assert_eq!(paths.lines().collect::<std::collections::HashSet<_>>().len(), 4);
    assert!(paths.lines().all(|path| !std::path::Path::new(path).exists()), "{paths}");
}

#[test]
fn variants_that_differ_only_in_setup_are_warned_of() {
    let scenario = "workloads: {w: {setup: 'echo {{ v }}', command: 'echo {{ arg }}'}}
params: {arg: app}
variants: {a: {params: {v: 1}}, b: {params: {v: 2}}}";
    Folder::new().run(scenario, &["--rounds", "1"]).exits(0).says("differ only in `setup`");
    let apart = Folder::new().run(scenario, &["--rounds", "1", "--set", "arg={{ tmp }}/app"]).exits(0);
    assert!(!apart.stderr.contains("`setup`"));
}

#[test]
fn process_metrics_match_what_the_workload_did() {
    let folder = Folder::new();
    folder.compile("faults.c", "faults", &[]);
    let pages = (64 << 20) / rustix::param::page_size();
    let scenario = format!(
        "workloads: {{w: {{ops: 4}}}}
variants: {{sleep: {{command: sleep 0.1}}, small: {{command: ./faults 0}}, large: {{command: ./faults {pages}}}}}"
    );
    folder.run(&scenario, &["--rounds", "1"]).exits(0);
    let record = folder.record();
    let value = |variant, metric| values(&record, variant, metric)[0];
    assert!(value("sleep", "wall-time") >= 0.1);
    assert!(value("sleep", "user-time") + value("sleep", "system-time") < value("sleep", "wall-time") / 2.0);
    assert_eq!(value("sleep", "sec/op"), value("sleep", "wall-time") / 4.0);
    let mebibytes = |variant| value(variant, "max-rss") / f64::from(1 << 20);
    assert!(mebibytes("small") < 4.0 && (64.0..68.0).contains(&mebibytes("large")), "{}", record["samples"]);
    assert_eq!(record["metrics"]["max-rss"], json!({"unit": "B", "better": "lower"}));
    assert_eq!(record["cases"][0]["variants"][1]["binary"]["build-id"].as_str().map(str::len), Some(40));
}

#[test]
fn a_long_command_adds_nothing_to_the_memory_of_the_next() {
    let folder = Folder::new();
    folder.compile("faults.c", "faults", &["-static"]);
    let (word, words) = ("x".repeat(50_000), ", '{{ word }}'".repeat(36));
    let scenario = format!(
        "params: {{word: {word}}}
workloads: {{before: {{command: ./faults 0}}, long: {{command: ['true'{words}]}}, after: {{command: ./faults 0}}}}"
    );
    folder.run(&scenario, &["--rounds", "1"]).exits(0);
    let [before, long, after] = values(&folder.record(), "default", "max-rss")[..] else { panic!() };
    assert!(long > 1.8e6 && after < before + 0.6e6, "{before} {long} {after}");
}

#[test]
fn cpus_pin_the_workload_and_move_the_runner_away() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    if allowed.count() < 2 && !skip("it needs two CPUs") {
        return;
    }
    let cpu = (0..).find(|cpu| allowed.is_set(*cpu)).unwrap();
    let scenario = format!(
        r#"workloads:
  w:
    shell: true
    setup: nproc > setup
    command: |
      runner=$(awk '/^PPid/ {{print $2}}' /proc/$PPID/status)
      for pid in $$ $PPID $runner; do awk '/^Cpus_allowed_list/ {{print $2}}' /proc/$pid/status; done > cpus
run: {{cpus: [{cpu}], rounds: 1}}"#
    );
    let folder = Folder::new();
    folder.run(&scenario, &[]).exits(0);
    let cpus = folder.read("cpus");
    let first = |list: &str| list.split([',', '-']).next().unwrap().parse::<usize>().unwrap();
    let lists: Vec<&str> = cpus.lines().collect();
    assert!(lists[0] == cpu.to_string() && first(lists[1]) > cpu && first(lists[2]) > cpu, "{cpus}");
    assert_eq!(folder.read("setup").trim(), allowed.count().to_string());
    folder.run("workloads: {w: {command: 'true'}}\nrun: {cpus: 1023}", &[]).exits(2).says("no CPU 1023");
}

#[test]
fn a_record_is_never_overwritten() {
    let folder = Folder::new();
    folder.run("workloads: {w: {command: 'true'}}\nrun: {rounds: 1}", &[]).exits(0);
    let record = folder.read("out/record.json");
    folder.runner(&["run", "s.yaml", "--out", "out"]).exits(2).says("already holds a record");
    assert_eq!(folder.read("out/record.json"), record);
    folder.write("mine/scenario.yaml", "mine").runner(&["run", "s.yaml", "--out", "mine"]).exits(2);
    assert_eq!(folder.read("mine/scenario.yaml"), "mine");
    for _ in 0..3 {
        folder.runner(&["run", "s.yaml"]).exits(0);
    }
    assert_eq!(folder.path("results").read_dir().unwrap().count(), 3);
}

#[test]
fn a_terminal_gets_a_progress_bar_with_an_estimate() {
    let folder = Folder::new();
    let scenario = "workloads: {nap: {command: sleep 0.15}}\nrun: {rounds: 3, warmup: 0}";
    assert!(!folder.run(scenario, &[]).exits(0).stderr.contains("round 2"));

    let (mut screen, mut terminal) = (0, 0);
    let size = libc::winsize { ws_row: 24, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the pointers are valid for the call, and the two descriptors that it opens are ours alone.
    let (mut screen, terminal) = unsafe {
        assert_eq!(libc::openpty(&mut screen, &mut terminal, std::ptr::null_mut(), std::ptr::null(), &size), 0);
        (File::from_raw_fd(screen), OwnedFd::from_raw_fd(terminal))
    };
    Outcome::of(folder.run_command(scenario, &[]).env("TERM", "xterm").stderr(terminal)).exits(0);
    rustix::fs::fcntl_setfl(&screen, rustix::fs::OFlags::NONBLOCK).unwrap();
    let mut shown = Vec::new();
    let _ = screen.read_to_end(&mut shown);
    let shown = String::from_utf8_lossy(&shown);
    assert!(shown.contains("case 1 of 1, round 2, about ") && shown.contains(" left: nap"), "{shown}");
}

#[test]
fn an_axis_can_be_a_range() {
    let folder = Folder::new();
    let scenario = |axis: &str| {
        format!("params: {{top: 0.3}}\nmatrix: {{n: {axis}}}\nworkloads: {{w: {{command: 'touch f{{{{ n }}}}'}}}}")
    };
    folder.run(&scenario("{from: 0.1, to: '{{ top }}', step: 0.1}"), &["--rounds", "1"]).exits(0);
    assert_eq!(column(&folder.record()["cases"], "name"), json!(["w/n=0.1", "w/n=0.2", "w/n=0.3"]));
    assert!(folder.path("f0.3").exists());
    folder.run(&scenario("{from: 1, to: 1000000000000}"), &[]).exits(2).says("the limit is 100000").says("s.yaml:3");
    folder.run(&scenario("{from: 1, til: 2}"), &[]).exits(2).says("unknown key `til`");
}
