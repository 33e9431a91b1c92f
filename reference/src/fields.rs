//! A table of fields for each type that a document holds, under the path that leads to it.

use std::collections::{HashMap, VecDeque};
use std::path::Path;

use syn::{Attribute, Fields, GenericArgument, Item, ItemEnum, PathArguments, Type};

use crate::source::{Definition, Source, comment, has, key, table, value};

/// The types that have no table, and what they are to a reader.
const PLAIN: &[(&[&str], &str)] = &[
    (&["String", "str", "Text", "Name", "PathBuf", "Statistic"], "text"),
    (&["bool"], "boolean"),
    (&["u32", "u64", "usize", "i32", "Count"], "integer"),
    (&["f64"], "number"),
    (&["Duration"], "duration"),
    (&["Share"], "percentage"),
    (&["Cpus"], "integer or range"),
    (&["Buckets"], "`log2` or integer"),
    (&["Value", "RawValue", "OptionValue"], "any value"),
];

/// Where a type is used: the file whose names count, the path in the document, and the arguments of its generics.
#[derive(Clone)]
struct Place<'s> {
    file: &'s Path,
    path: String,
    generics: HashMap<String, (&'s Path, &'s Type)>,
}

pub struct Tables<'s> {
    source: &'s Source,
    page: &'static str,
    /// The page and the anchor of each type that has a table, by its address and its first argument's.
    links: HashMap<(*const Definition, Option<*const Type>), (&'static str, String)>,
    waiting: VecDeque<(&'s Definition, Place<'s>)>,
}

impl<'s> Tables<'s> {
    pub fn new(source: &'s Source) -> Self {
        Self { source, page: "", links: HashMap::new(), waiting: VecDeque::new() }
    }

    /// The sections of a type, and of each that it holds and that has none yet.
    pub fn sections(&mut self, page: &'static str, path: &str, root: &'s Definition) -> String {
        self.page = page;
        self.link(root, Place { file: &root.file, path: path.to_owned(), generics: HashMap::new() });
        let mut text = String::new();
        while let Some((definition, place)) = self.waiting.pop_front() {
            let level = if text.is_empty() || path.is_empty() { "##" } else { "###" };
            text += &match &definition.item {
                Item::Struct(it) => self.section(level, &it.attrs, &it.fields, &place),
                Item::Enum(it) => self.choices(level, it, &place),
                _ => unreachable!("only structs and enums are linked to"),
            };
        }
        text
    }

    fn section(&mut self, level: &str, attributes: &[Attribute], fields: &'s Fields, place: &Place<'s>) -> String {
        let rows = self.rows(fields, place);
        let fields = if rows.is_empty() { String::new() } else { table(["key", "type", "meaning"], rows) };
        opening(level, &place.path, attributes) + &fields
    }

    fn choices(&mut self, level: &str, choices: &'s ItemEnum, place: &Place<'s>) -> String {
        let opening = opening(level, &place.path, &choices.attrs);
        let variants = choices.variants.iter().filter_map(|it| Some((key(&it.ident, &it.attrs)?, it)));
        if choices.variants.iter().all(|it| it.fields.is_empty()) {
            return opening
                + &table(["value", "meaning"], variants.map(|(name, it)| [format!("`{name}`"), comment(&it.attrs)]));
        }
        variants.fold(opening, |text, (name, it)| {
            text + &self.section("###", &it.attrs, &it.fields, &Place { path: name, ..place.clone() })
        })
    }

    fn rows(&mut self, fields: &'s Fields, place: &Place<'s>) -> Vec<[String; 3]> {
        let mut rows = Vec::new();
        for field in fields {
            let Some(name) = field.ident.as_ref().filter(|_| !has(&field.attrs, "flatten")) else {
                let (file, kind) = place.generics.get(&name_of(&field.ty)).copied().unwrap_or((place.file, &field.ty));
                let inner = self.source.find(file, &name_of(kind));
                let Item::Struct(item) = &inner.item else { panic!("{:?} flattens what is no struct", place.file) };
                rows.extend(self.rows(&item.fields, &Place { file: &inner.file, ..place.clone() }));
                continue;
            };
            let Some(key) = key(name, &field.attrs) else { continue };
            let path = format!("{}.{key}", place.path).trim_start_matches('.').to_owned();
            let kind = match value(&field.attrs, "schemars(with=").as_deref() {
                Some("Vec<String>") => "list of text".to_owned(),
                Some(_) => "text".to_owned(),
                None => self.describe(&field.ty, Place { path: path.clone(), ..place.clone() }),
            };
            let meaning = comment(&field.attrs);
            assert!(!meaning.is_empty(), "`{path}` in {:?} needs a comment", place.file);
            rows.push([format!("`{key}`"), kind, meaning]);
        }
        rows
    }

    /// A type in a reader's words, with links to the tables of its parts.
    fn describe(&mut self, kind: &'s Type, place: Place<'s>) -> String {
        let under = |suffix: &str| Place { path: format!("{}{suffix}", place.path), ..place.clone() };
        let list = |tables: &mut Self, item| format!("list of {}", grouped(tables.describe(item, under("[]"))));
        let arguments = match kind {
            Type::Reference(it) => return self.describe(&it.elem, place),
            Type::Array(it) => return list(self, &it.elem),
            Type::Slice(it) => return list(self, &it.elem),
            Type::Tuple(it) => return list(self, &it.elems[0]),
            _ => arguments_of(kind),
        };
        let name = name_of(kind);
        if let Some((_, words)) = PLAIN.iter().find(|(names, _)| names.contains(&name.as_str())) {
            return (*words).to_owned();
        }
        if let Some(&(file, kind)) = place.generics.get(&name) {
            return self.describe(kind, Place { file, generics: HashMap::new(), ..place });
        }
        match (name.as_str(), &arguments[..]) {
            ("Option" | "Box" | "Field", [inner]) => self.describe(inner, place),
            ("Placed", [inner]) if place.file.starts_with("runner") => self.describe(inner, place),
            ("Vec", [item]) => list(self, item),
            ("Map" | "Named", [item]) => format!("map of {}", grouped(self.describe(item, under(".*")))),
            ("OneOrMore", [item]) => format!("{}, or a list", self.describe(item, place)),
            ("Short" | "MapOr", [a, b]) => {
                format!("{} or {}", self.describe(a, place.clone()), self.describe(b, place))
            }
            ("Data", []) => "any value".to_owned(),
            _ => self.defined(self.source.find(place.file, &name), &arguments, place),
        }
    }

    fn defined(&mut self, definition: &'s Definition, arguments: &[&'s Type], place: Place<'s>) -> String {
        if let Some(words) = self.source.keywords(definition) {
            return format!("`{}`", words.join("`, `"));
        }
        let mut own = Place { file: &definition.file, path: place.path, generics: HashMap::new() };
        match &definition.item {
            Item::Type(alias) => self.describe(&alias.ty, own),
            Item::Enum(it) => {
                let words = Vec::from_iter(it.variants.iter().filter_map(|it| key(&it.ident, &it.attrs)));
                format!("[`{}`]({})", words.join("`, `"), self.link(definition, own))
            }
            Item::Struct(it) => {
                let names = it.generics.type_params().map(|it| it.ident.to_string());
                own.generics = names.zip(arguments.iter().map(|kind| (place.file, *kind))).collect();
                format!("[object]({})", self.link(definition, own))
            }
            _ => panic!("{} in {:?} is no type", own.path, own.file),
        }
    }

    /// The link to a type's table, which it gets here if it has none yet.
    fn link(&mut self, definition: &'s Definition, place: Place<'s>) -> String {
        let argument = place.generics.values().next().map(|(_, kind)| std::ptr::from_ref(*kind));
        let (page, anchor) = self.links.entry((definition, argument)).or_insert_with(|| {
            let anchor = heading(&place.path).to_lowercase().replace(' ', "-");
            self.waiting.push_back((definition, place));
            (self.page, anchor.replace(|c: char| !c.is_alphanumeric() && c != '-', ""))
        });
        format!("{}#{anchor}", if *page == self.page { "" } else { page })
    }
}

fn heading(path: &str) -> String {
    if path.is_empty() { "The top level".to_owned() } else { format!("`{path}`") }
}

fn opening(level: &str, path: &str, attributes: &[Attribute]) -> String {
    format!("\n{level} {}\n\n{}\n", heading(path), comment(attributes)).trim_end().to_owned() + "\n"
}

fn grouped(words: String) -> String {
    if words.contains(" or ") { format!("({words})") } else { words }
}

/// A type's path without its arguments, such as `history::Chart`.
fn name_of(kind: &Type) -> String {
    let Type::Path(it) = kind else { panic!("a type that no document has") };
    Vec::from_iter(it.path.segments.iter().map(|segment| segment.ident.to_string())).join("::")
}

fn arguments_of(kind: &Type) -> Vec<&Type> {
    let Type::Path(it) = kind else { return Vec::new() };
    let Some(PathArguments::AngleBracketed(list)) = it.path.segments.last().map(|it| &it.arguments) else {
        return Vec::new();
    };
    list.args.iter().filter_map(|it| if let GenericArgument::Type(kind) = it { Some(kind) } else { None }).collect()
}
