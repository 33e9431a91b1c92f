//! Finds Go benchmarks whose observers would see different amounts of work in each variant.

use super::job::{Job, Parse, Work};
use crate::format::{Warning, WarningKind};

/// Go fills its time unless it is given a count, so the faster variant makes more calls and its profile is as long.
pub fn warning(job: &Job, has_diagnostics: bool) -> Option<Warning> {
    let (Work::Command(command), Some(Parse::Gobench)) = (&job.work, &job.parse) else { return None };
    let words = command.words.iter().chain(job.env.values()).flat_map(|text| text.split([' ', '=', '\n']));
    let words = Vec::from_iter(words.map(|word| word.trim_matches(['\'', '"'])));
    let is_flag = |word: &str, name: &str| {
        word.starts_with('-') && word.trim_start_matches('-').trim_start_matches("test.") == name
    };
    let has_count = words.windows(2).any(|pair| is_flag(pair[0], "benchtime") && pair[1].ends_with('x'));
    let is_observed = has_diagnostics || !job.observers.is_empty();
    (is_observed && !has_count && words.iter().any(|word| is_flag(word, "bench"))).then(|| {
        Warning::new(
            WarningKind::OpenBenchtime,
            "Go runs a faster benchmark more often, so the sums of probes and profiles cover unequal work",
        )
        .advice("give it a count, as with `-test.benchtime=1000x`")
    })
}
