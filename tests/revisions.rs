//! Variants that are git revisions, in repositories whose every commit prints a known number.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Background, Folder, NOBODY, Outcome, column, eventually, has_root, values};

/// Each build is logged, and makes a program that prints the file `cost`, and the path that it was started by.
pub const SCENARIO: &str = r#"
source: {repo: repo, build: "echo built >> {{ scenario_dir }}/builds; cp app.sh app && chmod +x app && cp cost built"}
workloads: {app: {command: "{{ source_dir }}/app", parse: json}}
run: {rounds: 1, warmup: 0}"#;
const APP: &str = "#!/bin/sh\necho \"{\\\"cost\\\": $(cat \"${0%/*}/built\"), \\\"length\\\": ${#0}}\"\n";

/// Runs a script of git commands in the folder, with none of this machine's settings, and gives what it printed.
#[track_caller]
pub fn git(folder: &Folder, script: &str) -> String {
    let mut shell = folder.shell(&format!("set -e; {script}"));
    shell.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
    for role in ["AUTHOR", "COMMITTER"] {
        shell.env(format!("GIT_{role}_NAME"), "test").env(format!("GIT_{role}_EMAIL"), "test@example.com");
    }
    Outcome::of(shell.env("GIT_COMMITTER_DATE", "2024-05-06T09:08:07+02:00")).exits(0).stdout.trim().to_owned()
}

/// Gives a command a cache of builds of its own, beside the compiled plugins that all tests share.
pub fn own_cache<'c>(folder: &Folder, command: &'c mut Command) -> &'c mut Command {
    let shared = command.get_envs().find(|(name, _)| *name == "XDG_CACHE_HOME").unwrap().1.unwrap();
    let plugins = std::path::Path::new(shared).join("runner/plugins");
    for needed in [&plugins, &folder.path("cache/runner")] {
        std::fs::create_dir_all(needed).unwrap();
    }
    let _ = std::os::unix::fs::symlink(plugins, folder.path("cache/runner/plugins"));
    command.env("XDG_CACHE_HOME", folder.path("cache"))
}

/// `main` has the costs 1, 2 and 4, and `topic`, which is checked out, leaves it at 2 for 3.
pub fn repository() -> Folder {
    let folder = Folder::new();
    folder.write("repo/app.sh", APP).write("repo/.gitignore", "app\nbuilt\n");
    git(
        &folder,
        "cd repo; git init -b main; set_cost() { echo $1 > cost; git add .; git commit -m \"Cost $1\"; git tag v$1; }
         set_cost 1; set_cost 2; set_cost 4; git checkout -b topic v2; set_cost 3",
    );
    folder
}

fn run(folder: &Folder, scenario: &str, flags: &[&str]) -> Outcome {
    Outcome::of(own_cache(folder, &mut folder.run_command(scenario, flags)))
}

fn variants(folder: &Folder) -> Value {
    folder.record()["cases"][0]["variants"].clone()
}

fn printed(folder: &Folder, metric: &str) -> Vec<f64> {
    let (record, variants) = (folder.record(), variants(folder));
    variants.as_array().unwrap().iter().map(|it| values(&record, it["name"].as_str().unwrap(), metric)[0]).collect()
}

fn builds(folder: &Folder) -> usize {
    folder.read("builds").lines().count()
}

/// The time and the bytes of everything in the repository, but for what its build writes.
fn state(folder: &Folder) -> String {
    git(folder, "find repo -type f ! -name app ! -name built -printf '%p %T@ ' -exec cksum {} ';' | sort")
}

#[test]
fn against_compares_the_merge_base_with_the_working_tree_and_changes_nothing() {
    let folder = repository();
    git(&folder, "cd repo; echo 7 > cost; git stash; echo 8 > cost; git add cost; echo 9 > cost; touch app.sh");
    let before = state(&folder);
    // As in a hook of git's.
    let mut command = folder.run_command(SCENARIO, &["--against", "main"]);
    command.env("GIT_DIR", folder.path("repo/.git")).env("GIT_INDEX_FILE", folder.path("repo/.git/index"));
    Outcome::of(own_cache(&folder, &mut command)).exits(0).says("Cost 2").says("uncommitted changes to 1 file");
    assert_eq!(state(&folder), before);
    assert_eq!(column(&variants(&folder), "name"), json!(["base", "change"]));
    assert_eq!(printed(&folder, "cost"), [2.0, 9.0]);
    assert_eq!(printed(&folder, "length")[0], printed(&folder, "length")[1]);
    let revision = |tag: &str, dirty: bool| {
        let commit = git(&folder, &format!("git -C repo rev-parse v{tag}"));
        json!({"commit": commit, "subject": format!("Cost {tag}"), "date": "2024-05-06T07:08:07Z", "dirty": dirty})
    };
    assert_eq!(column(&variants(&folder), "revision"), json!([revision("2", false), revision("3", true)]));
    assert_eq!(column(&variants(&folder), "params"), json!([null, null]));
}

#[test]
fn revisions_are_listed_or_ranged_or_written_and_each_is_built_once() {
    let folder = repository();
    run(&folder, SCENARIO, &["--revisions", "main,v1,v1"]).exits(0);
    assert_eq!(column(&variants(&folder), "name"), json!(["main", "v1", "v1 (2)"]));
    assert_eq!((printed(&folder, "cost"), builds(&folder)), (vec![4.0, 1.0, 1.0], 2));
    run(&folder, SCENARIO, &["--revisions", "v1..main"]).exits(0);
    assert_eq!((printed(&folder, "cost"), builds(&folder)), (vec![1.0, 2.0, 4.0], 3));
    let written = format!("{SCENARIO}\nparams: {{old: v2}}\nvariants: {{a: {{revision: '{{{{ old }}}}'}}, b: }}");
    run(&folder, &written, &[]).exits(0);
    assert_eq!((printed(&folder, "cost"), builds(&folder)), (vec![2.0, 3.0], 4));
    run(&folder, &written, &["--revisions", "v1,v4"]).exits(0);
    assert_eq!((printed(&folder, "cost"), builds(&folder)), (vec![1.0, 4.0], 4));
}

#[test]
fn a_change_to_what_a_build_reads_outside_its_tree_builds_it_again() {
    let folder = repository();
    let scenario = SCENARIO.replace("cp cost built", "cp {{ scenario_dir }}/extra built; printf %s $CFLAGS >> built");
    for (extra, flags, cost, count) in [("5", "", 5.0, 1), ("5", "", 5.0, 1), ("6", "", 6.0, 2), ("6", "1", 61.0, 3)] {
        let mut command = folder.write("extra", extra).run_command(&scenario, &["--revisions", "v1"]);
        Outcome::of(own_cache(&folder, &mut command).env("CFLAGS", flags)).exits(0);
        assert_eq!((printed(&folder, "cost"), builds(&folder)), (vec![cost], count));
    }
}

#[test]
fn the_cache_is_bounded_and_can_be_cleared() {
    let folder = repository();
    let cache = |args: &[&str]| Outcome::of(own_cache(&folder, &mut folder.command(args))).exits(0);
    for (flags, left) in [(["--revisions", "v1..main"], "3 trees"), (["--revisions", "v3"], "1 tree,")] {
        Outcome::of(own_cache(&folder, &mut folder.run_command(SCENARIO, &flags)).env("RUNNER_CACHE_SIZE", "1KiB"))
            .exits(0);
        cache(&["cache"]).prints(left);
    }
    run(&folder, SCENARIO, &["--against", "main"]).exits(0);
    let before = state(&folder);
    cache(&["cache", "--clear"]).prints("0 trees");
    assert_eq!(state(&folder), before);
}

#[test]
fn bench_builds_and_runs_in_the_same_folder_of_each_tree() {
    let folder = repository();
    git(&folder, "cd repo; mkdir 'a b'; echo old > 'a b/word'; git add .; git commit -m Word; echo new > 'a b/word'");
    let line = format!("sh -c 'cat made - >> {}'", folder.path("log").display());
    let flags = ["--against", "HEAD", "--build", "cat word word > made", "--rounds", "1", "--warmup", "0"];
    let mut command = folder.write("repo/a b/untracked", "in\n").command(&["bench", &line, "--stdin", "untracked"]);
    Outcome::of(own_cache(&folder, command.args(flags).current_dir(folder.path("repo/a b")))).exits(0);
    assert!(["old\nold\nin\nnew\nnew\nin\n", "new\nnew\nin\nold\nold\nin\n"].contains(&&*folder.read("log")));
    folder.runner(&["bench", "true", "--build", "make"]).exits(2).says("--against");
}

#[test]
fn a_tree_has_its_submodules_and_its_tags_in_a_sparse_worktree_too() {
    let folder = repository();
    git(
        &folder,
        "git init lib; (cd lib; echo 10 > cost; git add .; git commit -m 10; echo 20 > cost; git commit -am 20)
         cd repo; git -c protocol.file.allow=always submodule add ../lib 'the lib'; git commit -m New; git tag new
         git -C 'the lib' checkout HEAD^; git commit -am Old; git tag old; rm -rf ../lib
         git worktree add ../sparse v1; git -C ../sparse sparse-checkout set --no-cone /cost",
    );
    let scenario =
        SCENARIO.replace("cp cost built", "git describe --tags >> {{ scenario_dir }}/tags; cp the*/cost built");
    let before = state(&folder);
    run(&folder, &scenario.replace("repo: repo", "repo: sparse"), &["--revisions", "old,new"]).exits(0);
    assert_eq!((printed(&folder, "cost"), folder.read("tags")), (vec![10.0, 20.0], "old\nnew\n".to_owned()));
    assert_eq!(state(&folder), before);
    git(&folder, "git clone repo bare --bare");
    let lacking = scenario.replace("repo: repo", "repo: bare").replace("echo built", "echo again");
    run(&folder, &lacking, &["--revisions", "old"]).exits(3).says("cannot get the submodule `the lib`");
    run(&folder, &lacking, &["--against", "main"]).exits(2).says("has no working tree");
}

#[test]
fn each_mistake_says_what_to_do() {
    let folder = repository();
    git(&folder, "git clone --depth 1 --no-single-branch file://$PWD/repo shallow; git clone repo clone; mkdir plain");
    let of = |repo: &str| SCENARIO.replace("repo: repo", &format!("repo: {repo}"));
    let with = |more: &str| format!("{SCENARIO}\n{more}");
    for (scenario, flag, said) in [
        (of("repo"), "--against=mian", "did you mean `main`?"),
        (of("repo"), "--revisions=--all", "there is no revision `--all`"),
        (of("repo"), "--revisions=v4..v1", "name the older one first"),
        (of("repo"), "--revisions=main..topic", "`main` is not an ancestor of `topic`"),
        (of("clone"), "--against=main", "did you mean `origin/main`?"),
        (of("shallow"), "--against=origin/main", "git fetch --unshallow"),
        (of("shallow"), "--revisions=HEAD~1", "git fetch --unshallow"),
        (of("plain"), "--against=main", "cannot open a git repository"),
        (with("variants: {a: {revision: nope}}"), "--strict", "s.yaml:6:26"),
        (with("variants: {a: , b: {env: {A: b}}}"), "--against=main", "pass `--variant`"),
        (with("params: {source_dir: .}"), "--against=main", "give the param another name"),
        (with("matrix: {n: [1, 2]}").replace("echo built", "echo {{ n }}"), "--against=main", "built in two ways"),
        (SCENARIO.replace("{{ source_dir }}/app", "repo/app"), "--against=main", "the same thing at every revision"),
    ] {
        run(&folder, &scenario, &[flag]).exits(2).says(said);
        assert!(!folder.path("builds").exists() && !folder.path("out").exists(), "{said}");
    }
    run(&folder, SCENARIO, &["--against", "topic"]).exits(0).says("is compared with itself");
    run(folder.write("repo/cost", "5"), SCENARIO, &["--revisions", "v1,HEAD"]).exits(0).says("without your changes");
}

#[test]
fn a_check_that_cannot_fail_is_refused_before_any_build_and_many_revisions_lead_to_a_chart() {
    let folder = repository();
    run(&folder, &format!("{SCENARIO}\nchecks: [{{max-regression: 5%}}]"), &["--revisions=v1,v2"])
        .exits(2)
        .says("cannot fail");
    assert!(!folder.path("builds").exists());
    let many = format!("--revisions={}", ["v1,v2,v3,v4"; 3].join(","));
    run(&folder, SCENARIO, &[&many]).exits(0).prints("Hint: runner history on the result folder charts");
}

#[test]
fn a_failed_build_shows_the_end_of_its_log_and_is_tried_again() {
    let folder = repository();
    let scenario =
        SCENARIO.replace("cp app.sh app", "seq 1000; echo no luck >&2; test -e {{ scenario_dir }}/ok && cp app.sh app");
    let failed = run(&folder, &scenario, &["--revisions", "v1"]).exits(3);
    assert!(!failed.says("cannot build").says("| 1000\n  | no luck").says("its tree is in").stderr.contains("| 900"));
    run(folder.write("ok", ""), &scenario, &["--revisions", "v1"]).exits(0);
}

#[test]
fn a_build_that_is_cut_short_leaves_no_process_and_is_not_used() {
    let folder = repository();
    let wait = "cp cost built; test -e {{ scenario_dir }}/pid || { echo 0 > built; sleep 600 & echo $! > {{ scenario_dir }}/pid; wait; }";
    let scenario = SCENARIO.replace("cp cost built", wait);
    let mut runner = Background::start(own_cache(&folder, &mut folder.run_command(&scenario, &["--revisions", "v2"])));
    eventually("the build runs", || std::fs::read_to_string(folder.path("pid")).is_ok_and(|pid| pid.ends_with('\n')));
    runner.signal(Signal::TERM);
    assert_eq!(runner.0.wait().unwrap().code(), Some(130));
    assert!(!folder.is_alive("pid"));
    run(&folder, &scenario, &["--revisions", "v2"]).exits(0);
    assert_eq!(printed(&folder, "cost"), [2.0]);
}

#[test]
fn two_runners_at_once_share_one_build() {
    let folder = repository();
    folder.write("s.yaml", format!("version: 1{}", SCENARIO.replace("cp app.sh", "sleep 0.3; cp app.sh")));
    let script = "$0 run s.yaml --revisions v2 --out a & $0 run s.yaml --revisions v2 --out b && wait $!";
    Outcome::of(own_cache(&folder, &mut folder.shell(script))).exits(0);
    assert_eq!(builds(&folder), 1);
}

#[test]
fn under_sudo_the_build_and_the_cache_are_the_users() {
    if has_root() {
        let folder = repository();
        let mut command =
            folder.run_command(&SCENARIO.replace("cp cost built", "id -u > built"), &["--against", "main"]);
        own_cache(&folder, &mut command).env("SUDO_UID", NOBODY.to_string());
        git(&folder, &format!("chown -hR {NOBODY} ."));
        Outcome::of(&mut command).exits(0);
        assert_eq!(printed(&folder, "cost"), [f64::from(NOBODY); 2]);
        assert_eq!(git(&folder, "find cache/runner/builds repo -user 0"), "");
        assert_eq!(folder.path("cache/runner/builds").metadata().unwrap().uid(), NOBODY);
    }
}

#[test]
fn plan_shows_the_revisions_and_the_build_and_builds_nothing() {
    let folder = repository();
    let short = git(folder.write("s.yaml", format!("version: 1{SCENARIO}")), "git -C repo rev-parse --short v2");
    let shown = Outcome::of(own_cache(&folder, &mut folder.command(&["plan", "s.yaml", "--against", "main"]))).exits(0);
    let shown = shown.prints(&format!("{short} Cost 2")).prints("the working tree").prints("cp cost built");
    shown.prints("{{ source_dir }}/app").prints("This host lacks nothing");
    assert!(!folder.path("builds").exists() && !folder.path("cache/runner/builds").exists());
}

#[test]
fn a_plain_run_notes_the_commit_that_each_variant_found_checked_out() {
    let folder = repository();
    let scenario = "workloads: {w: {cwd: repo, setup: 'git checkout {{ tag }}', command: cat cost}}
variants: {a: {params: {tag: v1}}, b: {params: {tag: v4}}}\nrun: {rounds: 1, order: sequential}";
    folder.run(scenario, &[]).exits(0);
    assert_eq!(column(&column(&variants(&folder), "revision"), "subject"), json!(["Cost 1", "Cost 4"]));
    folder.run("workloads: {w: {command: 'true'}}", &["--rounds", "1"]).exits(0);
    assert_eq!(variants(&folder)[0]["revision"], Value::Null);
}
