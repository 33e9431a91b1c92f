//! Validates the flags of `perf record`, which runs with the runner's privileges whatever `user` says.

use crate::problem::Problem;

/// The short flags that must have a value.
const WITH_VALUE: &str = "cCDeFGjkmoprtu";
/// Those that may have one, in the same word only.
const WITH_OPTIONAL_VALUE: &str = "ISz";

const SET_BY_RUNNER: &str = "the runner sets `{}` of `perf record` itself";
const CHOOSES_TARGET: &str = "`perf record` cannot take `{}`: the runner chooses the processes to record";
const RUNS_CODE: &str = "`perf record` cannot take `{}`, which is for compiling or loading a program";
const REFUSED: [(&str, Option<char>, &str); 10] = [
    ("output", Some('o'), SET_BY_RUNNER),
    ("pid", Some('p'), SET_BY_RUNNER),
    ("control", None, SET_BY_RUNNER),
    ("tid", Some('t'), CHOOSES_TARGET),
    ("uid", Some('u'), CHOOSES_TARGET),
    ("all-cpus", Some('a'), CHOOSES_TARGET),
    ("cpu", Some('C'), CHOOSES_TARGET),
    ("clang-path", None, RUNS_CODE),
    ("clang-opt", None, RUNS_CODE),
    ("setup-filter", None, RUNS_CODE),
];

/// Joins each value to its flag. Every word then starts with `-`, so no version of perf can take one for a command.
pub fn validate(words: Vec<String>) -> Result<Vec<String>, Problem> {
    let refuse = |why: &str, word: &str| Err(Problem::input(why.replace("{}", word)).help("remove it from `flags`"));
    let (mut words, mut flags) = (words.into_iter().peekable(), Vec::new());
    while let Some(mut word) = words.next() {
        if !word.starts_with('-') || word == "-" || word == "--" {
            let problem = Problem::input(format!("`{word}` is neither a flag of `perf record` nor a flag's value"));
            return Err(problem.help("perf records the workload, and takes no command"));
        }
        let event = if let Some(long) = word.strip_prefix("--") {
            let name = long.split('=').next().unwrap_or(long);
            // perf takes the start of a name for the whole, and `no-` to undo a flag.
            let start = name.strip_prefix("no-").unwrap_or(name);
            if let Some((.., why)) = REFUSED.iter().find(|(name, ..)| name.starts_with(start)) {
                return refuse(why, &format!("--{name}"));
            }
            let is_event = "event".starts_with(name) || name.starts_with("switch-output-");
            if let Some(value) = words.next_if(|next| !word.contains('=') && !next.starts_with('-')) {
                word = format!("{word}={value}");
            }
            is_event.then(|| word.split_once('=').map_or("", |(_, value)| value))
        } else {
            // Letters are flags up to the first that takes a value.
            let end = word.find(|letter| WITH_VALUE.contains(letter) || WITH_OPTIONAL_VALUE.contains(letter));
            let letters = word[1..end.map_or(word.len(), |at| at + 1)].to_owned();
            let refused = |letter| Some((letter, REFUSED.iter().find(|(_, short, _)| *short == Some(letter))?.2));
            if let Some((letter, why)) = letters.chars().find_map(refused) {
                return refuse(why, &format!("-{letter}"));
            }
            if word.len() == letters.len() + 1 && letters.ends_with(|letter| WITH_VALUE.contains(letter)) {
                let value = words.next().filter(|value| !value.is_empty());
                word += &value.ok_or_else(|| Problem::input(format!("`{word}` of `perf record` needs a value")))?;
            }
            letters.ends_with('e').then(|| &word[letters.len() + 1..])
        };
        if let Some(event) = event.filter(|event| names_a_program(event)) {
            return refuse(RUNS_CODE, event);
        }
        flags.push(word);
    }
    Ok(flags)
}

/// Before 6.6, perf takes such an event for BPF to compile or load.
fn names_a_program(events: &str) -> bool {
    let is_file = |part: &str| [".c", ".o", ".obj", ".bpf"].iter().any(|end| part.ends_with(end));
    events.split([',', '{', '}', '/', ':', ' ']).any(is_file)
}
