//! Finds which files of a crate import which, and the circles among them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use regex::Regex;

/// A path as its names: `a::b` is `["a", "b"]`. A module's own path starts below `crate`.
type Path<'s> = Vec<&'s str>;

/// For each file, the files that it imports, each with one path by which it does.
type Graph<'s> = BTreeMap<&'s str, BTreeMap<&'s str, String>>;

/// A name that a module defines or imports.
struct Binding<'s> {
    /// `*` for a glob.
    name: &'s str,
    public: bool,
    /// What `use` imported, or `None` for a definition.
    import: Option<Path<'s>>,
}

#[derive(Default)]
struct Module<'s> {
    file: &'s str,
    bindings: Vec<Binding<'s>>,
    /// Every path in the module's code, in `use` trees or inline.
    paths: BTreeSet<Path<'s>>,
}

/// The modules of a crate, by their paths.
pub struct Crate<'s>(BTreeMap<Path<'s>, Module<'s>>);

/// The words and punctuation of Rust source, without comments and quoted text.
fn tokens(source: &str) -> Vec<&str> {
    let skipped = r###"//[^\n]*|/\*.*?\*/|b?r##".*?"##|b?r#".*?"#|b?r".*?"|"(?:\\.|[^"\\])*"|'(?:\\.|[^\\'])'"###;
    let token = Regex::new(&format!(r"(?s){skipped}|(::|\w+|\S)")).unwrap();
    token.captures_iter(source).filter_map(|it| Some(it.get(1)?.as_str())).collect()
}

fn is_word(token: &str) -> bool {
    token.starts_with(|first: char| first.is_alphabetic() || first == '_')
}

/// The path of the module that `file` holds.
fn module_of(file: &str) -> Path<'_> {
    file.trim_end_matches(".rs").split('/').filter(|name| file != "main.rs" && *name != "mod").collect()
}

impl<'s> Module<'s> {
    /// Reads the `use` tree at the start of `tokens`, and returns the tokens after it.
    fn read_use<'t>(&mut self, mut tokens: &'t [&'s str], mut path: Path<'s>, public: bool) -> &'t [&'s str] {
        while let [name, "::", rest @ ..] = tokens {
            path.push(name);
            tokens = rest;
        }
        let (last, alias, rest) = match tokens {
            ["{", ..] => {
                while matches!(tokens, ["{" | ",", next, ..] if *next != "}") {
                    tokens = self.read_use(&tokens[1..], path.clone(), public);
                }
                return &tokens[1 + usize::from(tokens[0] != "}")..];
            }
            [last, "as", alias, rest @ ..] => (*last, Some(*alias), rest),
            [last, rest @ ..] => (*last, None, rest),
            [] => return tokens,
        };
        path.extend(Some(last).filter(|last| !["self", "*"].contains(last)));
        let name = alias.unwrap_or(if last == "self" { path[path.len() - 1] } else { last });
        self.paths.insert(path.clone());
        self.bindings.push(Binding { name, public, import: Some(path) });
        rest
    }
}

impl<'s> Crate<'s> {
    /// Reads files, each given as its path from the folder of `main.rs` and its text.
    pub fn read(files: impl IntoIterator<Item = (&'s str, &'s str)>) -> Self {
        let mut all = Crate(BTreeMap::new());
        for (file, source) in files {
            all.read_module(file, module_of(file), &tokens(source));
        }
        all
    }

    /// Reads a module up to its closing brace or the end of its file, and returns the tokens after it.
    fn read_module<'t>(&mut self, file: &'s str, own: Path<'s>, mut tokens: &'t [&'s str]) -> &'t [&'s str] {
        let mut module = Module { file, ..Module::default() };
        let (mut depth, mut public) = (0, false);
        while let [first, rest @ ..] = tokens {
            tokens = match (*first, rest) {
                ("use", _) => module.read_use(rest, Vec::new(), public),
                ("mod", [name, "{", body @ ..]) => self.read_module(file, [&own[..], &[*name]].concat(), body),
                ("const", ["fn" | "unsafe", ..]) => rest,
                ("struct" | "enum" | "union" | "trait" | "type" | "fn" | "const" | "static", [name, rest @ ..])
                    if is_word(name) =>
                {
                    // A type within braces may be the argument of a macro that defines it.
                    if depth == 0 || ["struct", "enum"].contains(first) {
                        module.bindings.push(Binding { name, public, import: None });
                    }
                    rest
                }
                ("." | "::", [member, rest @ ..]) if is_word(member) && rest.first() != Some(&"::") => rest,
                ("pub", _) => {
                    public = true;
                    rest
                }
                ("}", _) if depth == 0 => {
                    tokens = rest;
                    break;
                }
                ("{" | "}" | ";", _) => {
                    depth += i32::from(*first == "{") - i32::from(*first == "}");
                    public = false;
                    rest
                }
                (word, mut rest) if is_word(word) => {
                    let mut path = vec![word];
                    while let ["::", name, after @ ..] = rest {
                        path.extend(Some(*name).filter(|name| is_word(name)));
                        rest = after;
                    }
                    // A lone word in lower case that is not called is a variable or a field.
                    if path.len() > 1 || word.starts_with(char::is_uppercase) || rest.first() == Some(&"(") {
                        module.paths.insert(path);
                    }
                    rest
                }
                _ => rest,
            };
        }
        self.0.insert(own, module);
        tokens
    }

    /// The module that defines what `path` names in module `at`, as `viewer` sees it, or `None` for what is not in the
    /// crate. `followed` holds the names being looked up, since globs may lead back to where they started.
    fn resolve(&self, viewer: &[&'s str], at: &[&'s str], path: &[&'s str], followed: &[Path<'s>]) -> Option<Path<'s>> {
        let Some((&name, rest)) = path.split_first() else { return Some(at.to_vec()) };
        let visible = || self.0[at].bindings.iter().filter(|it| it.public || viewer.starts_with(at));
        let binding = visible().find(|it| it.name == name);
        let inner = match name {
            "crate" => Vec::new(),
            "self" => at.to_vec(),
            "super" => at.split_last()?.1.to_vec(),
            _ => [at, &[name]].concat(),
        };
        // A function may share its name with a module, but only the module has names below it.
        if self.0.contains_key(&inner) && (binding.is_none() || !rest.is_empty()) {
            return self.resolve(viewer, &inner, rest, followed);
        }
        if followed.contains(&inner) {
            return None;
        }
        let followed = &[followed, &[inner]].concat();
        match binding.map(|it| &it.import) {
            Some(None) => Some(at.to_vec()),
            Some(Some(import)) if import[..] == [name] => Some(at.to_vec()),
            Some(Some(import)) => self.resolve(at, at, &[import, rest].concat(), followed),
            None => visible().filter(|it| it.name == "*").find_map(|glob| {
                let source = self.resolve(at, at, glob.import.as_ref()?, followed)?;
                self.resolve(at, &source, path, followed)
            }),
        }
    }

    /// Which file imports which.
    pub fn imports(&self) -> Graph<'s> {
        let mut graph = Graph::new();
        for (own, module) in &self.0 {
            for path in &module.paths {
                let Some(definer) = self.resolve(own, own, path, &[]) else { continue };
                let (from, to) = (module.file, self.0[&definer].file);
                if from != to {
                    graph.entry(from).or_default().entry(to).or_insert_with(|| path.join("::"));
                }
            }
        }
        graph
    }

    /// The shortest circle through each import that is in one.
    pub fn circles(&self) -> BTreeSet<String> {
        let graph = self.imports();
        let imports = graph.iter().flat_map(|(from, imported)| imported.keys().map(move |to| (*from, *to)));
        imports.filter_map(|(from, to)| shortest_circle(&graph, from, to)).collect()
    }
}

/// Describes the shortest circle through one import, from the first of its files by name. A module and its own children
/// may import each other, so the circle may not pass through a module that holds both `from` and `to`.
fn shortest_circle(graph: &Graph<'_>, from: &str, to: &str) -> Option<String> {
    let holds_both = |file: &str| [from, to].iter().all(|end| module_of(end).starts_with(&module_of(file)));
    let (mut routes, mut seen) = (VecDeque::from([vec![from, to]]), BTreeSet::from([to]));
    while let Some(mut route) = routes.pop_front() {
        let last = route[route.len() - 1];
        let Some(imported) = graph.get(last).filter(|_| !holds_both(last) && !holds_both(from)) else { continue };
        if imported.contains_key(from) {
            let first = (0..route.len()).min_by_key(|at| route[*at])?;
            route.rotate_left(first);
            route.push(route[0]);
            let steps = route.windows(2).map(|step| format!(" -> {} ({})", step[1], graph[step[0]][step[1]]));
            return Some(format!("{}{}", route[0], String::from_iter(steps)));
        }
        routes.extend(imported.keys().filter(|next| seen.insert(**next)).map(|next| [&route[..], &[*next]].concat()));
    }
    None
}
