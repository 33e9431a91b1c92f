//! The CPU profiler, on programs whose time is known to go where they say.

mod artifacts;
mod footprint;
mod pages;
pub mod reports;
mod roots;
mod runtimes;
mod unwinding;
mod waits;

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Background, Folder, Outcome, column, eventually, has_root, repo, skip, slowdown};

const NO_FRAME_POINTERS: [&str; 3] = ["-fomit-frame-pointer", "-fno-inline", "-fno-optimize-sibling-calls"];
/// Small samples, so that a loaded machine loses none.
const QUICK: &str = "frequency: 2000, stack-size: 4KiB";

/// A folder with `./split`.
fn with_fixture(flags: &[&str]) -> Folder {
    let folder = Folder::new();
    folder.compile("split.c", "split", &[&NO_FRAME_POINTERS, flags].concat());
    folder
}

/// `workload` and `settings` are the keys of the workload and more keys of the diagnostic.
fn scenario(workload: &str, settings: &str) -> String {
    let diagnostics = format!("diagnostics: {{hot: {{type: cpu, {settings}}}}}");
    format!("workloads: {{w: {{{workload}}}}}\nrun: {{rounds: 2, warmup: 0}}\n{diagnostics}")
}

#[track_caller]
fn profile(folder: &Folder, workload: &str, settings: &str) -> Stacks {
    Stacks::of(&folder.run(&scenario(workload, settings), &["--plugin", "json"]).exits(0))
}

/// Each stack as `;outer;inner;`, with its value.
#[derive(Debug)]
struct Stacks {
    stacks: Vec<(String, f64)>,
    warnings: String,
}

impl Stacks {
    fn of(outcome: &Outcome) -> Self {
        let profile = &outcome.json()["profiles"][0];
        let name = |at: &Value| {
            let function = &profile["functions"][at.as_u64().unwrap() as usize];
            format!("{}{};", if function["kernel"] == true { "k:" } else { "" }, function["name"].as_str().unwrap())
        };
        let folded = |stack: &Value| {
            let names: String = stack["frames"].as_array().unwrap().iter().map(name).collect();
            (format!(";{names}"), stack["value"].as_f64().unwrap())
        };
        Self {
            stacks: profile["stacks"].as_array().unwrap().iter().map(folded).collect(),
            warnings: outcome.stderr.clone(),
        }
    }

    /// The value of the stacks that hold a match.
    fn value(&self, pattern: &str) -> f64 {
        let pattern = regex::Regex::new(pattern).unwrap();
        self.stacks.iter().filter(|(stack, _)| pattern.is_match(stack)).map(|(_, value)| value).sum()
    }

    /// Of the program's own time. Under emulation, starting and ending it can take as long.
    fn share(&self, pattern: &str) -> f64 {
        self.value(pattern) / (self.value("") - self.value(r"^;\[ld-linux|;_dl_start;|k:[^;]*sys_(execve|exit_group);"))
    }

    #[track_caller]
    fn assert_share(&self, pattern: &str, expected: f64) {
        let share = self.share(pattern);
        assert!((share - expected).abs() <= 0.05, "{pattern} has {share}, not {expected}: {self:#?}");
    }

    /// Of the time in `spin`, for a workload that also does much else under emulation.
    #[track_caller]
    fn assert_share_of_spin(&self, pattern: &str, expected: f64) {
        let share = self.value(pattern) / self.value("[;.]spin;");
        assert!((share - expected).abs() <= 0.05, "{pattern} has {share}, not {expected}: {self:#?}");
    }

    /// `callers` matches all that comes before `caller`.
    #[track_caller]
    fn assert_split(&self, callers: &str) {
        self.assert_share(&format!("^{callers};caller;heavy;spin;"), 0.75);
        self.assert_share(&format!("^{callers};caller;light;spin;"), 0.25);
    }
}

#[test]
fn a_split_of_75_to_25_shows_with_the_right_callers_without_frame_pointers() {
    let folder = with_fixture(&["-no-pie", "-fno-pie"]);
    // Its code is at the same addresses as the other's, which only the exec tells apart.
    folder.compile(
        "split.c",
        "other",
        &[&NO_FRAME_POINTERS[..], &["-no-pie", "-fno-pie", "-Din_child=renamed", "-O2"]].concat(),
    );
    for (mode, callers) in [
        ("plain", ";_start;.*;main"),
        ("threads", r";(\[libc|[^\[]).*;in_thread"),
        ("fork", ";_start;.*;main;in_child"),
        ("exec", ";_start;.*;main"),
        ("signal", ";_start;.*;main;.*;in_handler"),
    ] {
        // A signal's frame alone has over 4 KiB on arm64.
        let settings = if mode == "signal" { &QUICK.replace("4KiB", "8KiB") } else { QUICK };
        let stacks = profile(&folder, &format!("command: ./split {mode} 250 ./other"), settings);
        stacks.assert_split(callers);
        // For one execution, not for the two together.
        assert!((0.15..0.35).contains(&(stacks.value("") / slowdown())), "{mode}: {stacks:#?}");
    }
}

/// `heavy` and `light` sign theirs and keep no frame pointer, so a guess by it would skip `caller`.
#[test]
#[cfg(target_arch = "aarch64")]
fn code_that_signs_its_return_addresses_is_unwound_by_its_tables() {
    let folder = Folder::new();
    let signs = "__attribute__((target(\"branch-protection=pac-ret\")))";
    folder.write("signs.h", format!("{signs} void heavy(void);\n{signs} void light(void);\n"));
    folder.compile("split.c", "split", &[&NO_FRAME_POINTERS[..], &["-include", "signs.h"]].concat());
    profile(&folder, "command: ./split plain 100", QUICK).assert_split(";_start;.*;main");
}

#[test]
fn a_stack_that_lacks_callers_says_so() {
    let folder = with_fixture(&[]);
    let cut = profile(&folder, "command: ./split deep 200", QUICK);
    cut.assert_split(r";\[truncated\](;descend)+");
    assert!(cut.warnings.contains("lack their outer callers") && cut.warnings.contains("raise `stack-size`"));
    let sampling = &folder.record()["artifacts"][0]["sampling"];
    assert!(sampling["truncated"].as_f64().unwrap() > 0.9 * sampling["samples"].as_f64().unwrap());

    profile(&folder, "command: ./split deep 100", "stack-size: 48KiB")
        .assert_share("^;_start;.*;main(;descend){41};caller;", 1.0);

    let without_tables = with_fixture(&["-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]);
    let lost = profile(&without_tables, "command: ./split plain 100", QUICK);
    lost.assert_share(r"^;\[truncated\];.*spin;", 1.0);
    assert!(lost.warnings.contains("unwind tables") && !cut.warnings.contains("unwind tables"), "{}", lost.warnings);
}

#[test]
fn go_is_unwound_through_a_function_with_no_frame_and_past_the_copy_of_the_stack() {
    let folder = Folder::new();
    let mut build = Command::new("go");
    build.args(["build", "-ldflags=-s -w", "-o"]).arg(folder.path("split")).arg(repo("tests/fixtures/split.go"));
    Outcome::of(&mut build).exits(0);
    let stacks = profile(&folder, "command: ./split, env: {GODEBUG: asyncpreemptoff=1}", QUICK);
    // On arm64, Debian 12's Go leaves stale frame pointers in a stack that has grown.
    let cut = if cfg!(target_arch = "aarch64") { r"|\[truncated\](;main.descend)+" } else { "" };
    let callers = format!("^;(runtime.goexit;runtime.main;main.main(;main.descend){{4}}{cut});main.caller");
    stacks.assert_share_of_spin(&format!("{callers};main.heavy;main.spin;"), 0.75);
    stacks.assert_share_of_spin(&format!("{callers};main.light;main.spin;"), 0.25);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn go_is_unwound_through_assembly_that_uses_the_frame_pointer_for_data() {
    let folder = Folder::new();
    folder.write("go.mod", "module app\n");
    folder.write(
        "app.go",
        "package main\nfunc spin()\n//go:noinline\nfunc caller() { spin() }\nfunc main() { caller() }\n",
    );
    folder.write("app.s", "TEXT ·spin(SB), 0, $64-0\nMOVQ $500000000, BP\nagain: DECQ BP\nJNZ again\nRET\n");
    Outcome::of(&mut folder.shell("go build -o app")).exits(0);
    let stacks = profile(&folder, "command: ./app", QUICK);
    // The rest is Go's monitor thread, which costs much under emulation.
    assert!(stacks.share(";main.spin;") > 0.8, "{stacks:#?}");
    let whole = stacks.value("^;runtime.goexit;runtime.main;main.main;main.caller;main.spin;");
    assert!(whole > 0.95 * stacks.value(";main.spin;"), "{stacks:#?}");
}

#[test]
fn generated_code_is_named_by_its_perf_map_and_unwound_by_frame_pointer() {
    let workload = "shell: true, command: ./split jit 250, conclude: rm $(readlink map) map";
    profile(&with_fixture(&[]), workload, QUICK).assert_split(";_start;.*;main;generate;generated");
}

#[test]
fn a_program_keeps_its_names_when_it_is_deleted_or_rebuilt() {
    let folder = with_fixture(&[]);
    let workload = "shell: true, command: cp split copy && ./copy plain 250 && rm copy, cleanup: rm split";
    profile(&folder, workload, QUICK).assert_split(";_start;.*;main");
}

#[test]
fn stripped_code_is_named_for_its_binary() {
    let stacks = profile(&with_fixture(&["-s"]), "command: ./split plain 100", QUICK);
    stacks.assert_share(r"^;\[split\];.*;\[split\];", 1.0);
    assert!(stacks.warnings.contains("split, the file is stripped"), "{}", stacks.warnings);
}

#[test]
fn kernel_frames_follow_the_call_that_entered_the_kernel() {
    if has_root() {
        let stacks = profile(&with_fixture(&[]), "command: ./split kernel 150", QUICK);
        let share = stacks.share("^;_start;.*;main;read_zeros;.*k:[^;]*sys_read;");
        assert!(share > 0.8, "{stacks:#?}");
    }
}

#[test]
fn a_user_without_root_gets_user_mode_and_a_warning() {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    if level.trim() != "2" && !skip("it needs kernel.perf_event_paranoid=2") {
        return;
    }
    let folder = with_fixture(&[]);
    let command = folder.run_command(&scenario("command: ./split plain 250", QUICK), &["--plugin", "json"]);
    let stacks = Stacks::of(&folder.unprivileged(&command).exits(0).says("leaves out the kernel"));
    stacks.assert_split(";_start;.*;main");
    assert_eq!(stacks.value("k:"), 0.0);
}

#[test]
fn what_cannot_be_sampled_is_missing_or_with_required_an_error() {
    let folder = Folder::new();
    let impossible = |more| scenario("command: touch ran", &format!("event: 'context-switches:u', {more}"));
    folder.run(&impossible("required: true"), &[]).exits(3).says("`hot` is required, but it happens only in kernel");
    assert!(!folder.path("ran").exists() && !folder.path("out").exists());

    folder.run(&impossible(""), &[]).exits(0).says("the diagnostic `hot` is missing").prints("Not measured: hot");
    let record = folder.record();
    assert_eq!(record["samples"][0]["missing"], json!({"hot": "it happens only in kernel mode"}));
    assert_eq!(record["artifacts"], json!([]));
}

#[test]
fn a_mistake_in_a_diagnostic_is_an_error_at_its_place() {
    for (diagnostics, message) in [
        ("hot: {type: cpus}", "did you mean `cpu`?"),
        ("hot: {}", "`type`"),
        ("hot: {type: cpu, event: cylces}", "did you mean `cycles`?"),
        ("hot: {type: cpu, frequency: 0}", "from 1 to 100000"),
        ("hot: {type: cpu, stack-size: 1MiB}", "from 1KiB to 62KiB"),
        ("hot: {type: cpu, frequence: 5}", "did you mean `frequency`?"),
        ("wall-time: {type: cpu}", "a metric is also named"),
    ] {
        let scenario = format!("workloads: {{w: {{command: 'true'}}}}\ndiagnostics: {{{diagnostics}}}");
        Folder::new().run(&scenario, &[]).exits(2).says(message).says("s.yaml:3:");
    }
}

#[test]
fn each_diagnostic_has_an_execution_of_its_own_unless_observed_together() {
    for (observe, log, executions) in [("apart", "no no yes yes no yes yes", 2), ("together", "no yes yes", 2)] {
        let folder = Folder::new();
        let scenario = format!(
            "workloads:
  w:
    shell: true
    setup: until [ -s pid ]; do sleep 0.01; done
    command: (ls -l /proc/$(cat pid)/fd | grep -q perf_event && echo yes || echo no) >>log
run: {{rounds: 2, warmup: 1, observe: {observe}}}
diagnostics: {{a: {{type: cpu}}, b: {{type: cpu, event: page-faults}}}}"
        );
        let mut runner = Background::start(&mut folder.run_command(&scenario, &[]));
        folder.write("pid", runner.0.id().to_string());
        assert!(runner.0.wait().unwrap().success());
        assert_eq!(Vec::from_iter(folder.read("log").lines()).join(" "), log);
        assert_eq!(column(&folder.record()["artifacts"], "executions"), json!([executions, executions]));
        let request = folder.runner(&["report", "out", "--plugin", "json"]).exits(0).json();
        assert_eq!(column(&request["profiles"], "unit"), json!(["s", "count"]));
    }
}

#[test]
fn a_workload_that_ends_before_its_first_sample_is_warned_of() {
    let folder = with_fixture(&[]);
    if has_root() {
        let stacks = profile(&folder, "command: ./split plain 20", "event: cpu-clock, frequency: 1");
        assert!(stacks.stacks.is_empty() && stacks.warnings.contains("covers only 0%"), "{stacks:?}");
        assert!(folder.record()["artifacts"][0]["sampling"]["unsampled"].as_f64().unwrap() > 0.015);
        folder.runner(&["report", "out", "--plugin", "flamegraph"]).exits(0).prints("0 samples in 2 executions");
    }
}

#[test]
fn samples_that_find_no_room_are_counted_and_warned_of() {
    let folder = with_fixture(&[]);
    let scenario = "workloads:
  w: {shell: true, command: 'touch begun; until [ -e go ]; do sleep 0.01; done; ./split plain 400; touch done'}
run: {rounds: 1, warmup: 0, observe: together}
diagnostics: {hot: {type: cpu, frequency: 2000, stack-size: 62KiB}}";
    let mut runner = Background::start(&mut folder.run_command(scenario, &[]));
    eventually("the workload has begun", || folder.path("begun").exists());
    runner.signal(Signal::STOP);
    folder.write("go", "");
    eventually("the workload is done", || folder.path("done").exists());
    runner.signal(Signal::CONT);
    assert!(runner.0.wait().unwrap().success());

    let record = folder.record();
    let [kept, lost] = ["samples", "lost"].map(|key| record["artifacts"][0]["sampling"][key].as_u64().unwrap());
    assert!(lost > 0 && kept + lost > 500, "{kept} kept, {lost} lost");
    assert!(column(&record["warnings"], "kind").as_array().unwrap().contains(&json!("lost-samples")));
}

/// With hardware counters this samples cycles, at whose first few the kernel would take a sample in every process.
#[test]
fn the_samples_of_short_processes_all_weigh_about_the_same() {
    let workload = "shell: true, command: 'for it in 1 2 3 4 5 6 7 8; do ./split plain 5; done'";
    let outcome = with_fixture(&[]).run(&scenario(workload, QUICK), &["--rounds", "1", "--plugin", "json"]).exits(0);
    let weight = |stack: &Value| stack["value"].as_f64().unwrap() / stack["samples"].as_f64().unwrap();
    let mut weights = Vec::from_iter(outcome.json()["profiles"][0]["stacks"].as_array().unwrap().iter().map(weight));
    weights.sort_by(f64::total_cmp);
    assert!(weights[weights.len() - 1] < 10.0 * weights[0], "{weights:?}");
}

#[test]
fn rounds_sample_different_moments_of_a_short_program() {
    let folder = Folder::new();
    folder.compile("phases.c", "phases", &[]);
    // At this frequency, fixed moments would all fall in the even functions or all in the odd ones.
    let scenario = scenario("command: ./phases", "frequency: 1000, stack-size: 4KiB");
    let stacks = Stacks::of(&folder.run(&scenario, &["--rounds", "100", "--plugin", "json"]).exits(0));
    let even = stacks.value(";even") / stacks.value(";(even|odd)");
    assert!((0.4..0.6).contains(&even), "the even functions have {even}");
}

#[test]
fn a_profile_with_too_many_stacks_gives_up_its_lines_and_then_its_rarest_callers() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    folder.compile("wanders.c", "wanders", &[&NO_FRAME_POINTERS[..], &["-g"]].concat());
    for (callees, has_rare) in [(1, false), (2, true)] {
        // One execution's samples fit in root's rings, so a loaded machine loses none.
        let scenario = scenario(&format!("command: ./wanders {callees}"), "frequency: 2000, stack-size: 32KiB");
        let together = scenario.replace("warmup: 0", "warmup: 0, observe: together");
        let outcome = folder.run(&together, &["--rounds", "60", "--plugin", "json"]).exits(0);
        let stacks = Stacks::of(&outcome);
        assert!(stacks.stacks.iter().map(|(stack, _)| stack.matches(';').count() - 1).sum::<usize>() <= 4 << 20);
        assert!(stacks.share("^;_start;.*;main;.*;spin;") > 0.5);
        let is_warned_of = outcome.stderr.contains("have `[rare]` for inner callers");
        assert_eq!([stacks.value(r";main;left;.*\[rare\];spin;") > 0.0, is_warned_of], [has_rare; 2]);
        Outcome::of(&mut folder.shell("go tool pprof -comments out/artifacts/w/default/hot-cpu.prof"))
            .prints("lines are left out");
    }
}

#[test]
fn code_keeps_one_name_across_builds_and_namesakes_stay_apart() {
    let folder = Folder::new();
    let work = |entry| {
        format!(
            "static __attribute__((noinline)) void work(long n) {{ for (volatile long i = 0; i < n; i++); }}\nvoid {entry}(long n) {{ work(n); }}\n"
        )
    };
    let main = "long atol(const char *); void a(long), b(long);\nint main(int c, char **v) { a(atol(v[1])); if (c > 2) b(atol(v[2])); }";
    folder.write("a.c", work("a")).write("b.c", work("b")).write("main.c", main);
    let build = "cc -g -o app main.c a.c b.c && strip -o old app && strip -o new app";
    Outcome::of(Command::new("sh").args(["-c", build]).current_dir(folder.path(""))).exits(0);
    let names = |old: &str, new: &str| -> Vec<Value> {
        let scenario =
            format!("{}\nvariants: {{old: {{command: {old}}}, new: {{command: {new}}}}}", scenario("", QUICK));
        let request = folder.run(&scenario, &["--plugin", "json"]).exits(0).json();
        request["profiles"].as_array().unwrap().iter().map(|profile| column(&profile["functions"], "name")).collect()
    };
    let has = |names: &Value, name: &str| names.as_array().unwrap().contains(&json!(name));

    let named = names("./app 20000000", "./app 20000000 20000000");
    assert_eq!(["work", "work (a.c)", "work (b.c)"].map(|name| has(&named[0], name)), [false, true, false]);
    assert_eq!(["work", "work (a.c)", "work (b.c)"].map(|name| has(&named[1], name)), [false, true, true]);
    let variations = column(&column(&folder.record()["artifacts"], "sampling"), "function-deviations");
    let varies = |at: usize| ["work", "work (a.c)", "work (b.c)"].map(|name| variations[at][name].is_number());
    assert_eq!([varies(0), varies(1)], [[true, false, false], [false, true, true]]);
    assert!(names("./old 20000000", "./new 20000000").iter().all(|names| has(names, "[program]")));
}
