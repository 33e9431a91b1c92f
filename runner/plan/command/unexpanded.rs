//! Finds what a shell would expand in a line that runs with none.
//!
//! An unquoted `*` is often a pattern for the program itself, and then works as it is. Those are passed over.

use std::sync::LazyLock;

use regex::Regex;

/// Programs whose operands are regular expressions or code, beside files.
const TAKE_REGEXES: [&str; 15] =
    ["grep", "egrep", "zgrep", "rg", "ag", "ack", "sed", "awk", "gawk", "mawk", "perl", "jq", "tr", "pgrep", "pkill"];
/// Programs that match globs themselves, or for which `*` is no glob.
const TAKE_GLOBS: [&str; 8] = ["git", "fd", "locate", "unzip", "expr", "redis-cli", "ssh", "dpkg"];
/// How the options end whose value is a pattern, such as `-iname` and `-test.bench`.
const PATTERN_OPTIONS: [&str; 13] = [
    "name",
    "path",
    "regex",
    "regexp",
    "pattern",
    "glob",
    "match",
    "filter",
    "include",
    "exclude",
    "exclude-dir",
    "bench",
    "run",
];

/// A word of a line.
#[derive(Default)]
pub struct Word {
    pub text: String,
    /// The same, with `_` for each quoted character and each param. A `$` in double quotes stays.
    unquoted: String,
}

impl Word {
    pub fn push(&mut self, c: char, is_unquoted: bool) {
        self.text.push(c);
        self.unquoted.push(if is_unquoted { c } else { '_' });
    }

    pub fn push_quoted(&mut self, text: &str) {
        self.text += text;
        self.unquoted.push('_');
    }
}

macro_rules! matches_regex {
    ($text:expr, $pattern:literal) => {{
        static REGEX: LazyLock<Regex> = LazyLock::new(|| Regex::new($pattern).expect("the pattern is valid"));
        REGEX.is_match($text)
    }};
}

/// What the first such thing is called.
pub fn find(words: &[Word]) -> Option<&'static str> {
    let (mut takes_regexes, mut takes_globs, mut previous) = (false, false, ["", ""]);
    for Word { text, unquoted } in words {
        let is_script = previous[0].ends_with("sh") && matches_regex!(previous[1], "^-[a-z]*c$");
        let is_pattern = previous[1].starts_with('-')
            && (PATTERN_OPTIONS.iter().any(|end| previous[1].ends_with(end))
                || matches!(previous[1], "-e" | "-g" | "-cp"));
        // An option, a setting, a URL or a path on another host matches no file here, so a shell leaves it too.
        let may_be_a_glob = !takes_globs && !is_pattern && !unquoted.starts_with('-') && !unquoted.contains(['=', ':']);
        // No regular expression starts with `*`.
        let is_glob = may_be_a_glob
            && (matches_regex!(unquoted, r"^\*|/\*[\w.]*$")
                || !takes_regexes && !unquoted.contains(['^', '$', '(']) && has_wildcard(unquoted));
        let found = [
            (matches_regex!(unquoted, r"^(\w+=)?~[a-z0-9]*(/|$)") && !is_pattern, "the `~`"),
            (unquoted.contains('$') && matches_regex!(text, r"^\$(\w+|\{\w+\})/"), "the variable"),
            (matches_regex!(unquoted, r"\$[$?!]") && !takes_regexes && !is_pattern, "the variable"),
            (is_glob, "the glob"),
            (may_be_a_glob && !takes_regexes && matches_regex!(unquoted, r"\{[^{}]*(,|\.\.)[^{}]*\}"), "the `{}`"),
        ];
        if let Some((_, what)) = found.into_iter().find(|(is_there, _)| *is_there && !is_script) {
            return Some(what);
        }
        // The program may come after one such as `env` or `taskset`.
        let program = text.rsplit('/').next().unwrap_or(text);
        takes_regexes |= TAKE_REGEXES.contains(&program);
        takes_globs |= TAKE_GLOBS.contains(&program);
        previous = [previous[1], text];
    }
    None
}

/// Brackets count only as a range or inside a file's name: `requests[socks]` is no glob.
fn has_wildcard(word: &str) -> bool {
    matches_regex!(word, r"[*?]|\[\w-\w\]|\[\w+\][./]|\.\[[a-z]+\]$")
}
