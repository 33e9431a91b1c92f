//! Reads a shell script just far enough to tell which programs it runs and which files it names.
//!
//! It runs nothing. What only the shell could know, such as the output of `$(…)`, gives a word that names no file.

use std::iter::Peekable;
use std::str::Chars;

#[derive(Debug, PartialEq)]
pub enum Token {
    Word(String),
    /// The file after `<`.
    Input(String),
    /// The file after `>` or `>>`.
    Output(String),
}

/// Yields a script's simple commands one by one, since each may set variables for the next.
pub struct Script<'a>(Peekable<Chars<'a>>);

impl<'a> Script<'a> {
    pub fn new(text: &'a str) -> Self {
        // The lines of a here-document are not commands.
        Self(text.split("<<").next().unwrap_or_default().chars().peekable())
    }

    pub fn next_command(&mut self, variable: &dyn Fn(&str) -> String) -> Option<Vec<Token>> {
        self.0.peek()?;
        let mut tokens = Vec::new();
        while let Some(&c) = self.0.peek() {
            match c {
                '#' => while self.0.next_if(|c| *c != '\n').is_some() {},
                '<' | '>' => {
                    while self.0.next_if(|c| "<>&| \t".contains(*c)).is_some() {}
                    let file = self.word(variable).concat();
                    tokens.push(if c == '<' { Token::Input(file) } else { Token::Output(file) });
                }
                ' ' | '\t' => drop(self.0.next()),
                _ if is_separator(c) => {
                    self.0.next();
                    break;
                }
                _ => tokens.extend(self.word(variable).into_iter().map(Token::Word)),
            }
        }
        Some(tokens)
    }

    /// One word as it is written. An unquoted variable may make it several, or none.
    fn word(&mut self, variable: &dyn Fn(&str) -> String) -> Vec<String> {
        /// Marks where a word is split. No argument can hold it.
        const SPLIT: &str = "\0";
        let (mut word, mut quote) = (String::new(), None);
        while let Some(c) = self.0.next_if(|c| quote.is_some() || !(is_separator(*c) || " \t<>".contains(*c))) {
            match (quote, c) {
                (Some(open), _) if c == open => quote = None,
                (Some('\''), _) => word.push(c),
                (None, '\'' | '"') => quote = Some(c),
                (None, '\\') => word.extend(self.0.next().filter(|c| *c != '\n')),
                (_, '\\') => word.push(self.0.next_if(|c| "$`\"\\".contains(*c)).unwrap_or(c)),
                (None, '~') if word.is_empty() => word = variable("HOME"),
                (_, '$') => {
                    let is_braced = self.0.next_if_eq(&'{').is_some();
                    let in_name = |c: &char| if is_braced { *c != '}' } else { c.is_alphanumeric() || *c == '_' };
                    let value = variable(&String::from_iter(std::iter::from_fn(|| self.0.next_if(in_name))));
                    self.0.next_if(|_| is_braced);
                    let is_split = quote.is_none() && !word.contains('=');
                    word += &if is_split { value.replace(char::is_whitespace, SPLIT) } else { value };
                }
                _ => word.push(c),
            }
        }
        word.split(SPLIT).filter(|part| !part.is_empty()).map(str::to_owned).collect()
    }
}

fn is_separator(c: char) -> bool {
    ";&|()`\n".contains(c)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commands(text: &str) -> Vec<String> {
        let variable = |name: &str| if name == "V" { "x y".to_owned() } else { format!("[{name}]") };
        let show = |token: Token| match token {
            Token::Word(word) => word,
            Token::Input(file) => format!("<{file}"),
            Token::Output(file) => format!(">{file}"),
        };
        let mut script = Script::new(text);
        let all = std::iter::from_fn(|| script.next_command(&variable)).filter(|tokens| !tokens.is_empty());
        all.map(|tokens| Vec::from_iter(tokens.into_iter().map(show)).join(",")).collect()
    }

    #[test]
    fn a_script_is_split_into_commands_and_words() {
        for (text, expected) in [
            ("a 'b c'|d<e >>f&&g # h; i\nj", &["a,b c", "d,<e,>f", "g", "j"][..]),
            (r#"A=$V $V "$V" '$V' ${B}c ~/d e\ f"#, &["A=x y,x,y,x y,$V,[B]c,[HOME]/d,e f"]),
            ("(a; b) 2>&1 \\\n c", &["a", "b", "2,>1,c"]),
            ("a <<END\nb\nEND", &["a"]),
            ("a 'b", &["a,b"]),
        ] {
            assert_eq!(commands(text), expected, "{text}");
        }
    }
}
