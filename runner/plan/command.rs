//! Turns a command into the words of a process, so that a param is never split or run as shell code.

mod unexpanded;

use unexpanded::Word;

use super::scope::{Piece, Scope};
use crate::problem::Problem;
use crate::scenario::{self, Hook, Origin, Short, Text};
use crate::shell::{SPECIAL_IN_DOUBLE, in_double, in_single, quote};

pub const SHELL: &str = "/bin/sh";

/// A program and its arguments. There is at least the program.
#[derive(Clone, Debug)]
pub struct Command {
    pub words: Vec<String>,
    pub origin: Origin,
    /// What it holds that only a shell would expand, such as "the glob in `rm *.o`". No param is filled in there.
    pub unexpanded: Option<String>,
}

impl Command {
    pub fn new(command: &scenario::Command, shell: bool, scope: &Scope<'_>) -> Result<Self, Problem> {
        match command {
            Short::Scalar(line) => Self::from_line(line, shell, scope),
            Short::Long(words, origin) => Self::from_words(&words.iter().collect::<Vec<_>>(), origin, shell, scope),
        }
    }

    pub fn of_hook(hook: &Option<Hook>, shell: bool, scope: &Scope<'_>) -> Result<Vec<Self>, Problem> {
        match hook {
            None => Ok(Vec::new()),
            Some(Short::Scalar(line)) => Ok(vec![Self::from_line(line, shell, scope)?]),
            Some(Short::Long(items, _)) if items.iter().any(|item| matches!(item, Short::Long(..))) => {
                items.iter().map(|item| Self::new(item, shell, scope)).collect()
            }
            Some(Short::Long(items, _)) if items.is_empty() => Ok(Vec::new()),
            Some(Short::Long(items, origin)) => {
                let words: Vec<&Text> = items.iter().flat_map(Short::items).collect();
                Ok(vec![Self::from_words(&words, origin, shell, scope)?])
            }
        }
    }

    /// Adds words at its end. In a script, they follow the last word.
    pub fn append(&mut self, words: &[String], is_script: bool) {
        match self.words.last_mut().filter(|_| is_script) {
            Some(script) => {
                *script =
                    words.iter().fold(script.trim_end().to_owned(), |line, word| format!("{line} {}", quote(word)))
            }
            None => self.words.extend_from_slice(words),
        }
    }

    pub fn program(&self) -> &str {
        &self.words[0]
    }

    fn from_line(line: &Text, shell: bool, scope: &Scope<'_>) -> Result<Self, Problem> {
        let pieces = scope.pieces(line)?;
        if shell {
            return Self::from_script(
                script(&pieces).map_err(|problem| problem.at(line.origin.location()))?,
                &line.origin,
            );
        }
        let words = split_words(&pieces).map_err(|problem| problem.at(line.origin.location()))?;
        let unexpanded = unexpanded::find(&words).map(|what| format!("{what} in `{}`", line.text.trim()));
        Ok(Self { unexpanded, ..Self::checked(words.into_iter().map(|word| word.text).collect(), &line.origin)? })
    }

    fn from_words(words: &[&Text], origin: &Origin, shell: bool, scope: &Scope<'_>) -> Result<Self, Problem> {
        if !shell {
            return Self::checked(words.iter().map(|word| scope.get(word)).collect::<Result<_, _>>()?, origin);
        }
        if let [line] = words {
            return Self::from_line(line, shell, scope);
        }
        let mut parts = Vec::new();
        for word in words {
            // The shell reads each word, so that `>` works, but one with spaces is still one word.
            let pieces = scope.pieces(word)?;
            let spaced = |piece: &Piece| matches!(piece, Piece::Written(text) if text.contains(char::is_whitespace));
            let whole = word.text.is_empty() || pieces.iter().any(spaced);
            parts.push(if whole {
                quote(&scope.get(word)?).into_owned()
            } else {
                script(&pieces).map_err(|problem| problem.at(word.origin.location()))?
            });
        }
        Self::from_script(parts.join(" "), origin)
    }

    fn from_script(script: String, origin: &Origin) -> Result<Self, Problem> {
        let words = if script.trim().is_empty() { Vec::new() } else { vec![SHELL.to_owned(), "-c".to_owned(), script] };
        Self::checked(words, origin)
    }

    fn checked(words: Vec<String>, origin: &Origin) -> Result<Self, Problem> {
        if words.first().is_none_or(String::is_empty) {
            return Err(origin.problem("the command is empty").help("name a program to run"));
        }
        words.iter().try_for_each(|word| check_length("an argument or a script", word.len(), origin))?;
        Ok(Self { words, origin: origin.clone(), unexpanded: None })
    }
}

/// Fails if the kernel would not pass a string of so many bytes to a program.
pub fn check_length(what: &str, bytes: usize, origin: &Origin) -> Result<(), Problem> {
    let limit = 32 * rustix::param::page_size();
    if bytes < limit {
        return Ok(());
    }
    let problem = origin.problem(format!("Linux takes {what} only if it is shorter than {} KiB", limit >> 10));
    Err(problem.help("put the text in a file"))
}

/// A command as it was written, templates and all.
pub fn written(command: &scenario::Command) -> String {
    match command {
        Short::Scalar(line) => line.text.trim().to_owned(),
        Short::Long(words, _) => {
            let shown =
                |word: &Text| if word.text.contains("{{") { word.text.clone() } else { quote(&word.text).into() };
            words.iter().map(shown).collect::<Vec<_>>().join(" ")
        }
    }
}

/// A hook as it was written. Several commands are joined with `;`.
pub fn written_hook(hook: &Option<Hook>) -> Option<String> {
    Some(match hook.as_ref()? {
        Short::Scalar(line) => line.text.trim().to_owned(),
        Short::Long(items, _) => {
            let has_lists = items.iter().any(|item| matches!(item, Short::Long(..)));
            Vec::from_iter(items.iter().map(written)).join(if has_lists { "; " } else { " " })
        }
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    Single,
    Double,
    Parentheses,
    Backticks,
    Comment,
    /// From `<<` on, quotes may be plain text, so there is no telling.
    HereDocument,
}

/// Writes a script in which each value is quoted to suit the quotes that it stands in.
fn script(pieces: &[Piece]) -> Result<String, Problem> {
    let mut script = String::new();
    let mut open = Vec::new();
    for piece in pieces {
        match piece {
            Piece::Written(text) => {
                follow_quotes(text, script.chars().last(), &mut open);
                script += text;
            }
            Piece::Value(value) => match open.last() {
                // The shell takes these out before it looks at any quotes inside.
                _ if open.contains(&Quoting::Backticks) && value.contains(['`', '\\', '$', '"']) => {
                    return Err(Problem::input(
                        "a param with a backtick, `\\`, `$` or `\"` cannot be quoted between backticks",
                    )
                    .help("write `$(…)` in their place"));
                }
                Some(Quoting::Single) => script += &in_single(value),
                Some(Quoting::Double) => script += &in_double(value),
                Some(Quoting::Comment) => {}
                Some(Quoting::HereDocument) if quote(value) != *value => {
                    return Err(Problem::input("a param with spaces or punctuation cannot be quoted after `<<`")
                        .help("pass it under `env`, and write `$NAME` in the script"));
                }
                _ => script += &quote(value),
            },
        }
    }
    Ok(script)
}

fn follow_quotes(text: &str, mut previous: Option<char>, open: &mut Vec<Quoting>) {
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match (open.last(), c) {
            (Some(Quoting::Single), '\'')
            | (Some(Quoting::Double), '"')
            | (Some(Quoting::Parentheses), ')')
            | (Some(Quoting::Backticks), '`')
            | (Some(Quoting::Comment), '\n') => drop(open.pop()),
            (Some(Quoting::Single | Quoting::Comment | Quoting::HereDocument), _) => {}
            (_, '\\') => drop(chars.next()),
            (_, '`') => open.push(Quoting::Backticks),
            (Some(Quoting::Double), '(') if previous == Some('$') => open.push(Quoting::Parentheses),
            (Some(Quoting::Double), _) => {}
            (_, '<') if previous == Some('<') => open.push(Quoting::HereDocument),
            (_, '(') => open.push(Quoting::Parentheses),
            (_, '\'') => open.push(Quoting::Single),
            (_, '"') => open.push(Quoting::Double),
            (_, '#') if previous.is_none_or(char::is_whitespace) => open.push(Quoting::Comment),
            _ => {}
        }
        previous = Some(c);
    }
}

/// Splits a line as a shell would, and refuses what only a shell could do.
fn split_words(pieces: &[Piece]) -> Result<Vec<Word>, Problem> {
    let mut words = Vec::new();
    let mut word: Option<Word> = None;
    let mut within = None;
    let mut line_ended = false;
    for piece in pieces {
        let mut chars = match piece {
            Piece::Written(text) => text.chars().peekable(),
            Piece::Value(_) if within == Some(Quoting::Comment) => continue,
            Piece::Value(_) if line_ended => return Err(needs_shell("a second line")),
            Piece::Value(value) => {
                word.get_or_insert_default().push_quoted(value);
                continue;
            }
        };
        while let Some(c) = chars.next() {
            match (within, c) {
                (None | Some(Quoting::Comment), '\n') => {
                    words.extend(word.take());
                    (within, line_ended) = (None, !words.is_empty());
                }
                (Some(Quoting::Comment), _) => {}
                (None, ' ' | '\t') => words.extend(word.take()),
                (None, '#') if word.is_none() => within = Some(Quoting::Comment),
                _ if line_ended => return Err(needs_shell("a second line")),
                (Some(Quoting::Single), '\'') | (Some(Quoting::Double), '"') => within = None,
                (None | Some(Quoting::Double), '\\') if chars.next_if_eq(&'\n').is_some() => {}
                (None | Some(Quoting::Double), '\\') => {
                    let escaped = chars.next_if(|next| within.is_none() || SPECIAL_IN_DOUBLE.contains(*next));
                    word.get_or_insert_default().push(escaped.unwrap_or(c), false);
                }
                (None, '\'' | '"') => {
                    word.get_or_insert_default();
                    within = Some(if c == '"' { Quoting::Double } else { Quoting::Single });
                }
                (None, '|' | '&' | ';' | '<' | '>' | '`') => return Err(needs_shell(&format!("`{c}`"))),
                (None, '$') if chars.peek().is_some_and(|next| next.is_alphanumeric() || "_{(".contains(*next)) => {
                    return Err(needs_shell("`$`"));
                }
                _ => {
                    let starts_variable = within == Some(Quoting::Double) && c == '$';
                    word.get_or_insert_default().push(c, within.is_none() || starts_variable);
                }
            }
        }
    }
    if matches!(within, Some(Quoting::Single | Quoting::Double)) {
        return Err(
            Problem::input("the command has a quote that is not closed").help("close it, or escape it with `\\`")
        );
    }
    words.extend(word);
    Ok(words)
}

fn needs_shell(what: &str) -> Problem {
    Problem::input(format!("the command has {what}, which needs a shell"))
        .help("set `shell: true` (for `runner bench`, pass `--shell`), or quote it if it is part of a word")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each `%` in `line` is the value.
    fn pieces(line: &str, value: &str) -> Vec<Piece> {
        let pairs = line.split('%').flat_map(|text| [Piece::Value(value.to_owned()), Piece::Written(text.to_owned())]);
        pairs.skip(1).collect()
    }

    fn split(pieces: &[Piece]) -> Result<Vec<String>, Problem> {
        Ok(split_words(pieces)?.into_iter().map(|word| word.text).collect())
    }

    #[test]
    fn what_only_a_shell_expands_is_found() {
        let found = |line: &str| unexpanded::find(&split_words(&pieces(line, "~/*")).unwrap());
        for line in [
            "rm -f *.cache",
            "rm -rf %/*",
            "rm log.?",
            "cat part-[0-9]",
            "wc *.[ch]",
            "./build*/app",
            "wc -c a*",
            "grep -r main src/*.c",
            "grep a.*b *",
            "sh run.sh *.txt",
            "rm 'my files'/*",
        ] {
            assert_eq!(found(line), Some("the glob"), "{line}");
        }
        for line in ["rm ~/a", "ls ~", "~bob/app", "dd if=~/a", "git -C ~/src status"] {
            assert_eq!(found(line), Some("the `~`"), "{line}");
        }
        for line in [r#"rm "$HOME/a""#, r#"rm "${TMPDIR}"/a"#, "touch a.$$"] {
            assert_eq!(found(line), Some("the variable"), "{line}");
        }
        for line in ["rm a.{o,d}", "touch f{1..9}"] {
            assert_eq!(found(line), Some("the `{}`"), "{line}");
        }
        for line in [
            "rm '*.c' \"~/a\" \\* '$HOME/a' % a~",
            "find . -name '*.c'",
            "find . -iname *.c -exec wc {} +",
            "grep -E a.*b[0-9]{1,3}c?$ log",
            "nice /bin/grep [a-z]* log",
            "sed s/a*/b/ f",
            "jq .[0].a? f",
            "tr [a-z] [A-Z]",
            "sh -c 'rm *.o ~/a'",
            r#"bash -ec "$HOME/app *""#,
            r#"awk "{print $1}""#,
            "curl http://[::1]/a?b",
            "curl h/a?b=c",
            "go test -bench .* -run ^$",
            "./b --benchmark_filter=BM_*",
            "tar --exclude *.o -cf a.tar .",
            "[ -f a ]",
            "git diff HEAD~1 -- *.c",
            "pip install a[b]",
            "expr 2 * 3",
            "java -cp lib/* Main",
            "./app ^a.*b$",
            "perf stat -e {a,b} ls",
        ] {
            assert_eq!(found(line), None, "{line}");
        }
    }

    #[test]
    fn a_value_is_always_one_word() {
        for (line, value, expected) in [
            ("a % -%x", "b c", vec!["a", "b c", "-b cx"]),
            ("a %", "", vec!["a", ""]),
            ("a '%' \"%\"", "'|\"", vec!["a", "'|\"", "'|\""]),
            ("a \\\n  b ^$ '' # % note\n", "x", vec!["a", "b", "^$", ""]),
        ] {
            assert_eq!(split(&pieces(line, value)).unwrap(), expected, "{line}");
        }
    }

    #[test]
    fn shell_syntax_is_refused() {
        for line in ["a | b", "a > f", "a && b", "a; b", "a $HOME", "a $(b)", "a\nb", "a\n%"] {
            assert!(split(&pieces(line, "x")).unwrap_err().message.contains("needs a shell"), "{line}");
        }
    }

    #[test]
    fn only_a_plain_value_may_follow_a_here_document() {
        let line = "cat <<END\nit's %\nEND\necho %";
        assert_eq!(script(&pieces(line, "a.txt")).unwrap(), line.replace('%', "a.txt"));
        assert!(script(&pieces(line, "a b")).is_err());
    }

    #[test]
    fn between_backticks_a_value_cannot_end_them() {
        assert_eq!(script(&pieces("echo `cat %`", "a b")).unwrap(), "echo `cat 'a b'`");
        assert!(script(&pieces("echo `cat %`", "a`b")).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        /// The shlex crate is the independent answer.
        #[test]
        fn lines_split_as_a_shell_splits_them(line in r#"[ab '"\\]{0,12}[ab]"#) {
            prop_assert_eq!(split(&pieces(&line, "")).ok(), shlex::split(&line));
        }

        /// The real shell is the independent answer.
        #[test]
        fn the_shell_receives_a_value_unchanged(value in r#"[a '"\\$`;()*#]{0,8}"#) {
            let line = "# it's %\nf() { /bin/echo \"<$1>\"; }; \
                        f %; f '%'; f \"%\"; f \"$(/bin/echo x%x)\"";
            let output = std::process::Command::new(SHELL).arg("-c").arg(script(&pieces(line, &value)).unwrap()).output().unwrap();
            let expected = format!("<{value}>\n<{value}>\n<{value}>\n<x{value}x>\n");
            prop_assert_eq!(String::from_utf8(output.stdout).unwrap(), expected);
        }
    }
}
