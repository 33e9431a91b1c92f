//! Whether `bisect` names the commits that were planted in a history, and no others.

use std::fmt::Write;
use std::time::Instant;

use crate::support::Target::{AtLeast, AtMost};
use crate::support::{Bench, RUNNER, median, repo};

const COMMITS: usize = 200;
const PLANTED: f64 = 0.05;
/// One commit in this many does not build.
const BROKEN_ONE_IN: u32 = 10;
/// About 10 ms of work.
const STEPS: f64 = 5e6;

/// Every commit writes its number into the program, so that no two builds are identical.
const SCENARIO: &str = r#"version: 1
source: {repo: repo, build: "cc -O2 -o spin spin.c number.c"}
workloads: {spin: {command: "{{ source_dir }}/spin"}}
run: {max-time: 10s}
"#;

pub fn planted_commits(bench: &mut Bench) {
    bench.run(&["git", "init", "--quiet", "repo"]);
    std::fs::write(bench.path("s.yaml"), SCENARIO).expect("a scenario");
    let mut random = fastrand::Rng::with_seed(19);
    for (count, trials, least, what) in [
        (1, 20, 19, "5% in 200 commits, trials of 20 that name it alone"),
        (2, 2, 2, "two of 5%, trials of 2 that name both"),
        (0, 20, 19, "none, trials of 20 that name none"),
    ] {
        let results = Vec::from_iter((0..trials).map(|_| trial(bench, count, &mut random)));
        let seconds = Vec::from_iter(results.iter().map(|(_, seconds)| *seconds));
        let (longest, right) = (seconds.iter().copied().fold(0.0, f64::max), results.iter().filter(|it| it.0).count());
        let detail = format!("median {:.1} s, with builds", median(seconds));
        bench.report(what, right as f64, AtLeast(f64::from(least)), &detail);
        if count == 1 {
            bench.report("seconds of the longest, with builds", longest, AtMost(60.0), "");
        }
    }
}

/// Whether exactly the planted commits of a new history are named, and the seconds that it took.
fn trial(bench: &Bench, count: usize, random: &mut fastrand::Rng) -> (bool, f64) {
    let mut planted = random.choose_multiple(1..=COMMITS, count);
    planted.sort_unstable();
    std::fs::write(bench.path("history"), history(&planted, random)).expect("a history");
    bench.run(&["sh", "-c", "git -C repo fast-import --quiet --force < history"]);
    let (cache, old) = (format!("XDG_CACHE_HOME={}", bench.path("cache").display()), format!("trial~{COMMITS}"));
    let start = Instant::now();
    let request = bench.json(&["env", &cache, RUNNER, "bisect", "s.yaml", &old, "trial", "--plugin", "json"]);
    let culprits = request["record"]["bisect"]["culprits"].as_array().expect("culprits").iter();
    let named = Vec::from_iter(culprits.filter_map(|it| it["subject"].as_str()?.parse::<usize>().ok()));
    (named == planted, start.elapsed().as_secs_f64())
}

/// The input of `git fast-import`. Each commit's subject is its number. Those around a planted one always build.
fn history(planted: &[usize], random: &mut fastrand::Rng) -> String {
    let spin = std::fs::read_to_string(repo("benches/peers/spin.c")).expect("a program");
    let spin =
        spin.replace("int main", "extern const long work;\nint main").replace("argc > 1 ? atol(argv[1]) : 0", "work");
    let mut stream = "reset refs/heads/trial\n".to_owned();
    for commit in 0..=COMMITS {
        let work = STEPS * (1.0 + PLANTED).powi(planted.iter().filter(|at| **at <= commit).count() as i32);
        let is_needed = [0, COMMITS].contains(&commit) || planted.contains(&commit) || planted.contains(&(commit + 1));
        let error = if !is_needed && random.u32(..BROKEN_ONE_IN) == 0 { "#error broken" } else { "" };
        let number = format!("const long number = {commit}, work = {work:.0};\n{error}\n");
        let _ = write!(
            stream,
            "commit refs/heads/trial\ncommitter test <test@example.com> 0 +0000\n{}",
            data(&commit.to_string())
        );
        let _ = write!(stream, "M 644 inline spin.c\n{}M 644 inline number.c\n{}", data(&spin), data(&number));
    }
    stream
}

fn data(text: &str) -> String {
    format!("data {}\n{text}\n", text.len())
}
