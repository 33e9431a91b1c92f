//! Profiles of time off the CPU, against what the program measures itself.

use super::{NO_FRAME_POINTERS, Stacks};
use crate::support::{Folder, has_root, slowdown};

fn scenario(mode: &str) -> String {
    let diagnostics = "diagnostics: {waits: {type: wait}}";
    format!("workloads: {{w: {{command: ./waits {mode}}}}}\nrun: {{rounds: 1, warmup: 0}}\n{diagnostics}")
}

/// The observed execution is the last, so the program's own figures are of that one.
fn profile(mode: &str) -> (Stacks, impl Fn(&str) -> f64) {
    let folder = Folder::new();
    folder.compile("waits.c", "waits", &NO_FRAME_POINTERS);
    let stacks = Stacks::of(&folder.run(&scenario(mode), &["--plugin", "json"]).exits(0));
    let own = folder.json("own.json");
    (stacks, move |function: &str| own[function].as_f64().unwrap())
}

#[track_caller]
fn assert_near(found: f64, expected: f64, stacks: &Stacks) {
    assert!((found / expected - 1.0).abs() < 0.1, "{found} is not {expected}: {stacks:#?}");
}

#[test]
fn each_caller_has_the_time_that_it_slept_without_frame_pointers() {
    if has_root() {
        let (stacks, own) = profile("plain");
        for function in ["long_nap", "short_naps"] {
            assert_near(stacks.value(&format!("^;_start;.*;main;timed;{function};")), own(function), &stacks);
        }
        let blocked = stacks.value(r";long_nap;doze;.*nanosleep.*;k:[^;]*;$");
        assert!((0.055..0.06 * 1.5).contains(&blocked), "{stacks:#?}");
    }
}

#[test]
fn waiting_for_a_cpu_is_not_blocked_time() {
    if has_root() {
        let (stacks, own) = profile("crowded");
        assert_near(stacks.value(r";crowd;.*;\[waiting for a CPU\];$"), own("crowd"), &stacks);
        assert!(own("crowd") > 0.02 && stacks.value(";crowd;.*;k:[^;]*;$") < 0.005 * slowdown(), "{stacks:#?}");
    }
}

#[test]
fn rare_waits_keep_their_time_among_very_many_switches() {
    if has_root() {
        let (stacks, own) = profile("busy");
        // A loaded machine can keep the runner from reading in time, which it must then say.
        if !stacks.warnings.contains("so its values are too low") {
            assert_near(stacks.value(";rare_nap;"), own("rare_nap"), &stacks);
            assert!((0.5..1.5).contains(&(stacks.value(";rally;") / own("rally"))), "{}: {stacks:#?}", own("rally"));
        }
        assert!(stacks.value(";main;timed;rally;") > 0.0 && stacks.value(";echo;") > 0.0, "{stacks:#?}");
    }
}

#[test]
fn a_long_wait_among_very_many_switches_has_its_callers_behind_a_large_frame() {
    if has_root() {
        let (stacks, own) = profile("buried");
        if !stacks.warnings.contains("so its values are too low") {
            assert_near(stacks.value(";main;timed;long_doze;doze;"), own("long_doze"), &stacks);
        }
    }
}

#[test]
fn the_profile_of_a_command_that_fails_or_crashes_is_kept() {
    if has_root() {
        for end in ["exit 2", "kill -SEGV $$"] {
            let outcome = Folder::new().runner(&["profile", "--", "sh", "-c", &format!("sleep 0.05; {end}")]);
            outcome.exits(3).prints("nanosleep").says("the profiles so far are kept");
        }
    }
}

#[test]
fn without_privileges_it_is_missing_with_the_remedy() {
    let paranoid = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    let folder = Folder::new();
    folder.compile("waits.c", "waits", &[]);
    let outcome = folder.unprivileged(&folder.run_command(&scenario("plain"), &[])).exits(0);
    let is_allowed = paranoid.trim().parse::<i32>().unwrap() < 2;
    outcome.says(if is_allowed { "counts as blocked time" } else { "the diagnostic `waits` is missing" }).says("sudo");
}
