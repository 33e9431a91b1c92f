//! How a plan prints a scenario's text: with nothing that a terminal would hide, and no value from the environment.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use regex::{Captures, Regex, RegexBuilder};

use crate::format::words;
use crate::plan::{ExternalInputs, NO_SCRATCH, NO_SOURCE, Plan, stand_in_tree};
use crate::shell::{in_double, in_single, quote};

/// A shorter value is no secret, and would be found in places that it has nothing to do with.
const SHORTEST_SECRET: usize = 4;

pub struct Shown {
    /// What to print in place of each text that `pattern` finds.
    names: HashMap<String, String>,
    pattern: Regex,
}

impl Shown {
    /// `file` is the scenario or the pack. With no `external`, the environment's values are printed.
    pub fn new(plan: &Plan<'_>, file: &Path, external: Option<&ExternalInputs>) -> Result<Self, regex::Error> {
        let mut names = HashMap::from([(NO_SCRATCH.to_owned(), "{{ tmp }}".to_owned())]);
        for (service, port) in plan.service_counters.keys().zip(plan.stand_in_ports()) {
            names.insert(port.to_string(), format!("{{{{ services.{service}.port }}}}"));
        }
        let trees = (0..plan.trees.len()).map(stand_in_tree).chain([NO_SOURCE.to_owned()]);
        names.extend(trees.map(|folder| (folder, "{{ source_dir }}".to_owned())));
        let pack = plan.document.pack.as_ref();
        names.extend(pack.map(|folder| (folder.display().to_string(), file.display().to_string())));
        let is_read = |name: &str| external.is_some_and(|it| it.reads_any_variable || it.variables.contains(name));
        for (name, value) in super::super::scenario::environment().into_iter().filter(|(name, _)| is_read(name)) {
            // As it stands, and as it would within either kind of quotes in a script.
            let value = value.trim();
            let forms = [value.to_owned(), in_single(value), in_double(value)];
            if value.len() >= SHORTEST_SECRET {
                names.extend(forms.map(|form| (form, format!("{{{{ env.{name} }}}}"))));
            }
        }
        let mut texts: Vec<&String> = names.keys().collect();
        texts.sort_by_key(|text| std::cmp::Reverse(text.len()));
        let any = texts.into_iter().map(|text| regex::escape(text)).collect::<Vec<_>>().join("|");
        Ok(Self { pattern: RegexBuilder::new(&any).size_limit(1 << 30).build()?, names })
    }

    /// Text that is no part of a command.
    pub fn text(&self, text: &str) -> String {
        escaped(&self.named(text))
    }

    /// Text that nothing acts on, so that it keeps its accents and joiners.
    pub fn prose(&self, text: &str) -> String {
        words::line(&self.named(text))
    }

    pub fn path(&self, path: &Path) -> String {
        self.word(&path.components().collect::<PathBuf>().to_string_lossy())
    }

    /// One word, as bash would take it.
    pub fn word(&self, word: &str) -> String {
        let word = self.named(word);
        if word.contains(is_hidden) || word.contains('\'') {
            return format!("$'{}'", escaped(&word.replace('\\', r"\\").replace('\'', r"\'")));
        }
        quote(&word).into_owned()
    }

    pub fn words(&self, words: &[String]) -> String {
        words.iter().map(|word| self.word(word)).collect::<Vec<_>>().join(" ")
    }

    fn named(&self, text: &str) -> String {
        self.pattern.replace_all(text, |found: &Captures<'_>| self.names[&found[0]].clone()).into_owned()
    }
}

pub fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '\n' | '\r' | '\t' => c.escape_default().to_string(),
        _ if !is_hidden(c) => c.to_string(),
        '\0'..='\x7f' => format!("\\x{:02x}", u32::from(c)),
        '\u{80}'..='\u{ffff}' => format!("\\u{:04x}", u32::from(c)),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    text.chars().map(escape).collect()
}

/// Control characters, and those that have no width, turn the direction of text, or pass for a space.
fn is_hidden(c: char) -> bool {
    c.is_control() || !c.is_ascii() && c.escape_debug().len() > 1
}
