//! The manual stays true to the binary.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::revisions::git;
use crate::schemas::{as_json, assert_valid};
use crate::support::{Folder, Outcome, RUNNER, has_root, repo, skip, values};

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let docs = ["docs", "docs/reference"].map(repo).into_iter().flat_map(|folder| folder.read_dir().unwrap());
    let docs = docs.map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|it| it == "md")).chain([repo("README.md")]);
    pages.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
}

/// An example that is only some keys is laid over this.
const BASE: &str = "version: 1\nworkloads: {w: {command: ./app}}\nvariants: {old: , new: {env: {A: b}}}";

#[test]
fn every_scenario_in_the_docs_is_valid() {
    let mut scenarios = Vec::new();
    for (path, page) in pages() {
        for (example, scenario) in examples(&page).map(|example| (example, as_json(example))) {
            // A workflow, which another test runs.
            if scenario["jobs"].is_object() {
                continue;
            }
            let folder = Folder::new();
            let is_part = scenario["version"].is_null() && scenario["extends"].is_null();
            let text = if is_part { format!("extends: base.yaml\n{example}") } else { example.to_owned() };
            folder.write("here/base.yaml", BASE).write("here/s.yaml", &text);
            stand_in_for_named_files(&folder, &scenario);
            let params = scenario["params"].as_object().into_iter().flatten();
            let required = params.filter(|(_, param)| param.is_object()).map(|(name, _)| format!("--set={name}=1"));
            let outcome = Outcome::of(folder.command(&["validate", "here/s.yaml"]).args(required));
            assert_eq!(outcome.code, Some(0), "{}: {}", path.display(), outcome.stderr);
            scenarios.push(as_json(&text));
        }
    }
    assert!(scenarios.len() >= 20, "only {} examples were found", scenarios.len());
    assert_valid("scenario", &scenarios);
}

fn stand_in_for_named_files(folder: &Folder, scenario: &Value) {
    let write = |name: &Value, content: &[u8]| name.as_str().map(|name| folder.write(&format!("here/{name}"), content));
    for base in scenario["extends"].as_array().into_iter().flatten() {
        write(base, BASE.replace("new:", "experimental:").as_bytes());
    }
    let parsers = scenario["workloads"].as_object().into_iter().flatten().map(|(_, workload)| &workload["parse"]);
    for report in scenario["reports"].as_array().into_iter().flatten().chain(parsers) {
        write(&report["template"], b"");
        if report["plugin"].as_str().is_some_and(|plugin| plugin.ends_with(".wasm")) {
            write(&report["plugin"], &std::fs::read(repo("plugins/dist/json.wasm")).unwrap());
        }
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| -> String {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
    };
    for (path, page) in pages() {
        for link in page.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|it| !it.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            let is_there =
                target.exists() && (heading.is_empty() || std::fs::read_to_string(target).is_ok_and(has_heading));
            assert!(is_there, "{} links to {link}", path.display());
        }
    }
}

#[test]
fn the_readme_lists_every_page() {
    let readme = std::fs::read_to_string(repo("README.md")).unwrap();
    for (path, _) in pages().filter(|(path, _)| !path.ends_with("README.md")) {
        let link = format!("]({})", path.strip_prefix(repo("")).unwrap().display());
        assert!(readme.split_once("## Manual").unwrap().1.contains(&link), "{}", path.display());
    }
}

#[test]
fn the_written_manual_stays_short() {
    let written = pages().filter(|(_, page)| !page.starts_with("<!-- Generated"));
    let words: usize = written.map(|(_, page)| page.split_whitespace().count()).sum();
    assert!(words <= 22_000, "{words} words: move the rules of a key or a warning to the comment on its type");
}

#[test]
fn the_page_on_the_commands_is_current() {
    let page = Folder::new().runner(&["man", "--markdown"]).exits(0).stdout;
    assert!(page == std::fs::read_to_string(repo("docs/reference/commands.md")).unwrap(), "run ./dev reference");
}

/// The YAML examples of a page.
pub fn examples(page: &str) -> impl Iterator<Item = &str> {
    page.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next())
}

/// Runs one round of the recipe under a heading, and gives a metric of each of its variants. It probes copies of
/// the system's files.
fn recipe(heading: &str, probed: &[&str]) -> impl Fn([&str; 2], &str) -> [f64; 2] + use<> {
    let page = std::fs::read_to_string(repo("docs/recipes.md")).unwrap();
    let scenario = examples(page.split_once(&format!("## {heading}")).unwrap().1).next().unwrap();
    let folder = Folder::new();
    let scenario = scenario.strip_prefix("version: 1\n").unwrap().replace("/usr/bin/", "");
    folder.copy_from_system(probed).run(&scenario, &["--rounds", "1"]).exits(0);
    let record = folder.record();
    move |variants, metric| variants.map(|variant| values(&record, variant, metric)[0])
}

#[test]
fn the_sqlite_recipe_counts_the_syncs_of_each_transaction() {
    if has_root() {
        let found = recipe("SQLite", &["libc.so.6", "libsqlite3.so.0"]);
        let [each, batch] = found(["each", "batch"], "sync.calls");
        // With the table's creation, there are 101 transactions against 2.
        assert!(batch > 0.0 && each / 101.0 == batch / 2.0, "{each} against {batch}");
        let [each, batch] = found(["each", "batch"], "step.calls");
        assert!(each >= 101.0 && batch == each + 2.0, "{each} against {batch}");
    }
}

#[test]
fn the_python_recipe_counts_collections() {
    let has_probe = || Folder::new().runner(&["list", "/usr/bin/python3"]).stdout.contains("python:gc__start");
    if has_root() && (has_probe() || skip("this Python has no static probes")) {
        let [collecting, paused] =
            recipe("Python", &["/usr/bin/python3"])(["collecting", "paused"], "collections.calls");
        assert!(paused > 0.0 && collecting > 5.0 * paused, "{collecting} against {paused}");
    }
}

#[test]
fn the_redis_recipe_counts_the_same_commands_in_fewer_writes() {
    if has_root() {
        let found = recipe("Redis", &["redis-server"]);
        assert_eq!(found(["single", "pipelined"], "set.calls"), [8000.0; 2]);
        let [single, pipelined] = found(["single", "pipelined"], "redis.syscalls:sys_enter_write");
        assert!(single >= 8000.0 && (500.0..600.0).contains(&pipelined), "{single} against {pipelined}");
    }
}

/// A repository with the scenario of `docs/ci.md`, in whose two commits `app` sleeps for so many seconds.
fn pull_request(pauses: [f64; 2]) -> Folder {
    let (folder, page) = (Folder::new(), std::fs::read_to_string(repo("docs/ci.md")).unwrap());
    folder.write("perf/gate.yaml", examples(&page).next().unwrap().replace("max-time: 5m", "max-time: 1ms"));
    git(folder.write("Makefile", "app: app.sh"), "git init");
    for pause in pauses {
        git(folder.write("app.sh", format!("#!/bin/sh\nsleep {pause}")), "git add .; git commit -m pause");
    }
    folder
}

/// Runs a script that finds the runner on PATH.
fn script(folder: &Folder, script: &Value, variable: (&str, &str)) -> Outcome {
    let path = format!("{}:{}", Path::new(RUNNER).parent().unwrap().display(), std::env::var("PATH").unwrap());
    Outcome::of(folder.shell(script.as_str().unwrap()).envs([("PATH", &*path), variable]))
}

fn step<'w>(workflow: &'w Value, job: &str, name: &str) -> &'w Value {
    &workflow["jobs"][job]["steps"].as_array().unwrap().iter().find(|step| step["name"] == name).unwrap()["run"]
}

#[test]
fn the_documented_matrix_and_indexed_job_run_shards_that_merge() {
    let example = |name| as_json(&std::fs::read_to_string(repo(&format!("docs/examples/shards.{name}.yaml"))).unwrap());
    let [workflow, job] = &["github", "kubernetes"].map(example);
    let (folder, merge) = (pull_request([0.0, 0.1]), step(workflow, "gate", "Merge"));
    for index in workflow["jobs"]["shard"]["strategy"]["matrix"]["index"].as_array().unwrap() {
        script(&folder, step(workflow, "shard", "Measure"), ("INDEX", &index.to_string())).exits(0);
    }
    script(&folder, merge, ("A", "b")).exits(1);
    assert!(folder.read("results/summary.md").contains("fail"));

    let folder = Folder::new();
    folder.write(
        "perf/gate.yaml",
        "{version: 1, matrix: {n: [1, 2, 3, 4]}, workloads: {w: {command: 'true'}}, run: {rounds: 2}}",
    );
    // The first pod is replaced.
    for index in (0..job["spec"]["completions"].as_u64().unwrap()).chain([0]) {
        let pod = &job["spec"]["template"]["spec"]["containers"][0]["args"][0];
        script(&folder, pod, ("JOB_COMPLETION_INDEX", &index.to_string())).exits(0);
    }
    script(&folder, merge, ("A", "b")).exits(0);
    assert_eq!(values(&folder.json("results/record.json"), "default", "wall-time").len(), 8);
}

#[test]
fn the_documented_job_fails_a_slower_pull_request_and_passes_a_faster_one() {
    let page = std::fs::read_to_string(repo("docs/ci.md")).unwrap();
    let workflow = as_json(examples(&page).last().unwrap());
    for (pauses, code, verdict) in [([0.0, 0.1], 1, "fail"), ([0.1, 0.0], 0, "pass")] {
        let folder = pull_request(pauses);
        let run = |name| script(&folder, step(&workflow, "gate", name), ("GITHUB_STEP_SUMMARY", "summary"));
        run("Measure").exits(code);
        run("Summarize").exits(0);
        assert!(folder.read("summary").contains(verdict), "{}", folder.read("summary"));
    }
}

#[test]
fn the_wrk_recipe_fails_a_slow_server_and_passes_none_that_answers_with_errors() {
    let page = std::fs::read_to_string(repo("docs/recipes.md")).unwrap();
    let scenario = examples(page.split_once("## wrk").unwrap().1).next().unwrap().strip_prefix("version: 1\n").unwrap();
    let folder = Folder::new();
    folder.write("old/server", "#!/bin/sh\nexec ./plain_server \"$2\" 0 200");
    folder.compile("plain_server.c", "plain_server", &[]);
    let serve = |behavior: &str| {
        folder.write("new/server", format!("#!/bin/sh\nexec ./plain_server \"$2\" {behavior}"));
        Outcome::of(&mut folder.shell("chmod +x */server")).exits(0);
    };
    // Each execution takes a second, so limits that one round can decide stand in for the recipe's checks.
    let scenario = format!("{}checks: [{{min: 100, variant: new}}]", scenario.split_once("checks:").unwrap().0);
    serve("100 200");
    folder.run(&scenario, &["--rounds", "1"]).exits(1).says("check failed: rps of `new`");
    let [old, new] = ["old", "new"].map(|variant| values(&folder.record(), variant, "p99")[0]);
    assert!(old > 0.0 && (0.1..2.0).contains(&new), "{old} and {new} seconds");
    serve("0 500");
    folder.run(&scenario, &["--rounds", "1", "--variant", "new"]).exits(3).says("Non-2xx");
}
