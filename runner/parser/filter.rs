//! The arguments that make a harness run one of its benchmarks alone.

use std::path::Path;

use regex::Regex;

use crate::format::{Case, GOBENCH};
use crate::gobench::PACKAGE;

/// How a command changes to run one benchmark.
#[derive(Default)]
pub struct Filter {
    /// The words to add at its end.
    pub arguments: Vec<String>,
    /// The position of the word to leave out, which is the command's own filter.
    pub replaced: Option<usize>,
}

impl Filter {
    pub fn new(benchmark: &Case, cases: &[Case], command: &[String]) -> Option<Self> {
        let arguments = arguments(benchmark, cases, command)?;
        let names = Vec::from_iter(cases.iter().filter(|it| it.parent == benchmark.parent).filter_map(own_name));
        // Given two patterns, criterion fails and JMH runs what either matches. In the others, the later one wins.
        let takes_one = matches!(benchmark.format.as_deref(), Some("criterion" | "jmh"));
        Some(Self { arguments, replaced: own_pattern(command, &names).filter(|_| takes_one) })
    }
}

/// The position of the last word that is no flag or value of one, and that as a pattern matches all that has run.
fn own_pattern(command: &[String], names: &[&str]) -> Option<usize> {
    /// The flags of criterion and of cargo that take no value.
    const BARE_FLAGS: &str = "-- --noplot -n --verbose -v --quiet -q --quick --discard-baseline --locked --offline \
        --workspace --all-features --no-default-features";
    let is_free = |at: usize| {
        let (before, word) = (&command[at - 1], &command[at]);
        let is_for_cargo = command[..at].iter().any(|it| is_cargo(it)) && command[..at].iter().all(|it| it != "--");
        let is_bare = BARE_FLAGS.split(' ').any(|flag| flag == before)
            || before.contains('=')
            || before == "--bench" && !is_for_cargo;
        let is_subcommand = is_for_cargo && word == "bench";
        !is_subcommand && !word.starts_with('-') && (is_bare || !before.starts_with('-'))
    };
    let matches_all = |at: usize| Regex::new(&command[at]).is_ok_and(|it| names.iter().all(|name| it.is_match(name)));
    // What comes before the program belongs to a wrapper, such as `taskset`.
    let is_program = |at: &usize| ["./", "/", "cargo", "java"].iter().any(|start| command[*at].starts_with(start));
    let program =
        (0..command.len()).filter(is_program).find(|at| *at == 0 || !command[at - 1].starts_with('-')).unwrap_or(0);
    (program + 1..command.len()).rfind(|at| is_free(*at) && matches_all(*at))
}

/// What to add to the end of `command`, the workload's words, so that it runs only this benchmark. `cases` are the
/// record's. There are none for pyperf, which has no filter, nor for a name that the harness could not tell apart.
///
/// A filter that the command has already may widen this one, so the output must show what ran.
fn arguments(benchmark: &Case, cases: &[Case], command: &[String]) -> Option<Vec<String>> {
    let name = own_name(benchmark)?;
    let siblings = || cases.iter().filter(|it| it.parent == benchmark.parent).filter_map(own_name);
    let is_numbered = |other: &str| other.strip_prefix(name).is_some_and(|rest| rest == " (2)");
    let has_number = name
        .strip_suffix(')')
        .and_then(|it| it.rsplit_once(" ("))
        .is_some_and(|(first, number)| number.parse::<u32>().is_ok() && siblings().any(|other| other == first));
    if has_number || siblings().any(is_numbered) {
        return None;
    }
    match benchmark.format.as_deref()? {
        GOBENCH => go(name, benchmark.package.as_deref()),
        "google-benchmark" => Some(vec![format!("--benchmark_filter={}", whole(name))]),
        // Its text cuts a long name short.
        "criterion" if name.ends_with("...") => None,
        "criterion" => Some(past_cargo(command, [whole(name)])),
        "libtest" => Some(past_cargo(command, ["--exact".to_owned(), name.to_owned()])),
        "pytest-benchmark" => Some(pytest(name, siblings())),
        "jmh" => jmh(name),
        _ => None,
    }
}

fn own_name(case: &Case) -> Option<&str> {
    case.name.strip_prefix(case.parent.as_deref()?)?.strip_prefix('/')
}

/// A pattern for just this text. POSIX's patterns, which Google Benchmark takes, allow no other escapes.
fn whole(text: &str) -> String {
    let escaped = text.chars().flat_map(|c| r".[\()*+?{|^$".contains(c).then_some('\\').into_iter().chain([c]));
    format!("^{}$", String::from_iter(escaped))
}

/// Go matches each level of a name apart. One that several packages share would run in them all.
fn go(name: &str, package: Option<&str>) -> Option<Vec<String>> {
    if package.is_some_and(|package| name.ends_with(&format!("/{PACKAGE}={package}"))) {
        return None;
    }
    // A function's name has no dash, so one there is the suffix that `-cpu 1,2` leaves on it.
    let (name, cpus) =
        name.split_once('-').filter(|_| !name.contains('/')).map_or((name, None), |it| (it.0, Some(it.1)));
    let pattern = Vec::from_iter(format!("Benchmark{name}").split('/').map(whole)).join("/");
    let filter = ["-test.run=^$".to_owned(), format!("-test.bench={pattern}")];
    Some(filter.into_iter().chain(cpus.map(|cpus| format!("-test.cpu={cpus}"))).collect())
}

fn is_cargo(word: &str) -> bool {
    Path::new(word).file_name().is_some_and(|name| name == "cargo")
}

/// cargo hands the harness only what follows `--`.
fn past_cargo<const N: usize>(command: &[String], arguments: [String; N]) -> Vec<String> {
    let words = || command.iter().flat_map(|word| word.split_whitespace());
    let separator = (words().any(is_cargo) && words().all(|word| word != "--")).then(|| "--".to_owned());
    separator.into_iter().chain(arguments).collect()
}

/// `-k` takes any name that holds its word, and `--deselect` drops any that starts with its text. Together they leave
/// one test, whatever paths the command names.
fn pytest<'n>(name: &str, siblings: impl Iterator<Item = &'n str>) -> Vec<String> {
    let function = name.split('[').next().and_then(|path| path.rsplit("::").next()).unwrap_or(name);
    let others = siblings.filter(|other| !name.starts_with(other)).map(|other| format!("--deselect={other}"));
    ["--benchmark-only", "-k", function].map(str::to_owned).into_iter().chain(others).collect()
}

fn jmh(name: &str) -> Option<Vec<String>> {
    let (name, mode) = name.rsplit_once("/mode=")?;
    let mut parts = name.split('/');
    let mut arguments = vec![whole(parts.next()?), "-bm".to_owned(), mode.to_owned()];
    for part in parts {
        match part.strip_prefix("threads:") {
            Some(threads) => arguments.extend(["-t", threads].map(str::to_owned)),
            // JMH splits a value at its commas.
            None if part.contains(',') => return None,
            None if part.contains('=') => arguments.extend(["-p", part].map(str::to_owned)),
            None => *arguments.last_mut()? += &format!("/{part}"),
        }
    }
    Some(arguments)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The arguments for the first of some benchmarks.
    fn filter(format: &str, names: &[&str], command: &str) -> Option<String> {
        let case = |name: &&str| Case {
            name: format!("suite/{name}"),
            parent: Some("suite".to_owned()),
            package: Some("a/b".to_owned()),
            format: Some(format.to_owned()),
            ..Case::default()
        };
        let cases = Vec::from_iter(names.iter().map(case));
        arguments(&cases[0], &cases, &[command.to_owned()]).map(|arguments| arguments.join(" "))
    }

    #[test]
    fn each_harness_is_given_its_own_kind_of_filter() {
        let tests = ["t.py::test_a1[x]", "t.py::test_a", "t.py::test_a1[y]"];
        for (format, names, command, expected) in [
            ("gobench", &["Get/size-1.5"][..], "", r"-test.run=^$ -test.bench=^BenchmarkGet$/^size-1\.5$"),
            ("gobench", &["Get-2", "Get"], "", "-test.run=^$ -test.bench=^BenchmarkGet$ -test.cpu=2"),
            ("google-benchmark", &["sum<int*>/8"], "", r"--benchmark_filter=^sum<int\*>/8$"),
            ("criterion", &["sort (big)"], "cargo bench", r"-- ^sort \(big\)$"),
            ("libtest", &["a::b"], "cargo bench -- --nocapture", "--exact a::b"),
            ("libtest", &["a::b"], "./benches", "--exact a::b"),
            ("pytest-benchmark", &tests, "", "--benchmark-only -k test_a1 --deselect=t.py::test_a1[y]"),
            ("jmh", &["a.B.c/in=x/y/threads:4/mode=ss"], "", r"^a\.B\.c$ -bm ss -p in=x/y -t 4"),
        ] {
            assert_eq!(filter(format, names, command).as_deref(), Some(expected));
        }
    }

    #[test]
    fn a_commands_own_pattern_is_told_from_its_other_words() {
        for (command, expected) in [
            ("./suite --bench sort", Some("sort")),
            ("cargo bench sort/", Some("sort/")),
            ("cargo bench --bench sort -- --noplot s.rt --sample-size 10", Some("s.rt")),
            ("java -jar sort.jar -f 1 sort", Some("sort")),
            ("cargo bench --bench sort -- --sample-size 10", None),
            ("taskset 1 ./suite --bench", None),
            ("nice -n 10 cargo bench", None),
            ("cargo bench --locked sort", Some("sort")),
        ] {
            let words = Vec::from_iter(command.split(' ').map(str::to_owned));
            let found = own_pattern(&words, &["bench_sort/10", "bench_sort/1024"]);
            assert_eq!(found.map(|at| &*words[at]), expected, "{command}");
        }
    }

    #[test]
    fn there_is_no_filter_for_what_a_harness_cannot_pick() {
        for (format, names) in [
            ("pyperf", &["a"][..]),
            ("a user's", &["a"]),
            ("gobench", &["Put/pkg=a/b"]),
            ("libtest", &["a", "a (2)"]),
            ("libtest", &["a (2)", "a"]),
            ("criterion", &["a long..."]),
        ] {
            assert_eq!(filter(format, names, ""), None, "{names:?}");
        }
    }
}
