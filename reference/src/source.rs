//! The types in the project's source, and what their attributes say.

use std::path::{Path, PathBuf};

use heck::ToKebabCase;
use syn::{Attribute, Expr, ExprLit, Ident, Item, Lit, Meta, Visibility};

const FILES: &[&str] = &[
    "runner/analysis/caveats.rs",
    "runner/format/*.rs",
    "runner/pack/manifest.rs",
    "runner/plan/builtin.rs",
    "runner/scenario/model/**/*.rs",
    "plugins/*/src/**/*.rs",
];

pub struct Source(Vec<Definition>);

pub struct Definition {
    /// From the project's root.
    pub file: PathBuf,
    pub item: Item,
}

impl Source {
    pub fn read(root: &Path) -> Self {
        let mut definitions = Vec::new();
        for pattern in FILES {
            let pattern = format!("{}/{pattern}", glob::Pattern::escape(&root.to_string_lossy()));
            for path in glob::glob(&pattern).expect("a valid pattern").flatten() {
                let text = std::fs::read_to_string(&path).expect("a readable file");
                let items = syn::parse_file(&text).unwrap_or_else(|error| panic!("{path:?}: {error}")).items;
                let file = path.strip_prefix(root).expect("a file of the project");
                definitions.extend(items.into_iter().map(|item| Definition { file: file.to_owned(), item }));
            }
        }
        Self(definitions)
    }

    /// What a path such as `history::Chart` means in a file: its own item, or else the nearest public one, and a
    /// struct before any other.
    pub fn find(&self, file: impl AsRef<Path>, path: &str) -> &Definition {
        let (file, (module, name)) = (file.as_ref(), path.rsplit_once("::").unwrap_or(("", path)));
        let is_candidate = |it: &&Definition| {
            it.name().is_some_and(|(own, visibility)| {
                own == name && (it.file == file || !matches!(visibility, Visibility::Inherited))
            }) && (module.is_empty() || it.file.with_extension("").ends_with(module))
        };
        let nearness = |it: &&Definition| it.file.iter().zip(file).take_while(|(a, b)| a == b).count();
        self.0
            .iter()
            .filter(is_candidate)
            .max_by_key(|it| (nearness(it), matches!(it.item, Item::Struct(_))))
            .unwrap_or_else(|| panic!("{file:?} has no `{path}`"))
    }

    /// The words that the scenario's macro `keywords!` gives a type, if it is among them.
    pub fn keywords(&self, definition: &Definition) -> Option<Vec<String>> {
        let arguments = |it: &Definition| match &it.item {
            Item::Macro(call) if it.file == definition.file && call.mac.path.is_ident("keywords") => {
                Some(call.mac.tokens.to_string())
            }
            _ => None,
        };
        let name = definition.name()?.0.to_string();
        let call = self.0.iter().filter_map(arguments).find(|call| call.split([' ', ',']).next() == Some(&name))?;
        // The first string says what the type is.
        let mut words = Vec::from_iter(call.split('"').skip(3).step_by(2).map(str::to_owned));
        words.dedup();
        Some(words)
    }
}

impl Definition {
    fn name(&self) -> Option<(&Ident, &Visibility)> {
        match &self.item {
            Item::Struct(it) => Some((&it.ident, &it.vis)),
            Item::Enum(it) => Some((&it.ident, &it.vis)),
            Item::Type(it) => Some((&it.ident, &it.vis)),
            Item::Fn(it) => Some((&it.sig.ident, &it.vis)),
            _ => None,
        }
    }
}

/// A doc comment as one line of Markdown, without rustdoc's links.
pub fn comment(attributes: &[Attribute]) -> String {
    let line = |attribute: &Attribute| match &attribute.meta {
        Meta::NameValue(pair) if pair.path.is_ident("doc") => text(&pair.value),
        _ => None,
    };
    let lines = Vec::from_iter(attributes.iter().filter_map(line));
    Vec::from_iter(lines.iter().flat_map(|line| line.split_whitespace()))
        .join(" ")
        .replace("[`", "`")
        .replace("`]", "`")
}

fn text(expression: &Expr) -> Option<String> {
    match expression {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Some(text.value()),
        _ => None,
    }
}

/// The arguments of the attributes, such as `flatten` and `rename="type"`, without spaces.
fn arguments(attributes: &[Attribute]) -> Vec<String> {
    let lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    let lists = Vec::from_iter(lists.map(|list| list.tokens.to_string().replace([' ', '\n'], "")));
    lists.iter().flat_map(|list| list.split(',')).map(str::to_owned).collect()
}

pub fn has(attributes: &[Attribute], argument: &str) -> bool {
    arguments(attributes).iter().any(|it| it == argument)
}

/// The string that follows `start` in an attribute.
pub fn value(attributes: &[Attribute], start: &str) -> Option<String> {
    arguments(attributes).iter().find_map(|it| Some(it.strip_prefix(start)?.split('"').nth(1)?.to_owned()))
}

/// What a field or a variant is called in JSON and YAML. There is none for one that is never written.
pub fn key(name: &Ident, attributes: &[Attribute]) -> Option<String> {
    let is_written = ["skip", "other", "untagged"].iter().all(|argument| !has(attributes, argument));
    is_written.then(|| value(attributes, "rename=").unwrap_or_else(|| name.to_string().to_kebab_case()))
}

/// A Markdown table.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let line = |cells: [String; N]| format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "));
    let head = [headings.map(str::to_owned), headings.map(|_| "---".to_owned())];
    "\n".to_owned() + &String::from_iter(head.into_iter().chain(rows).map(line))
}
