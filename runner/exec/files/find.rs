//! Finds the files that a command uses, as far as its words and its programs' headers tell.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::script::{Script, Token};
use crate::host::Surroundings;
use crate::scenario::Restart;
use crate::symbols::{Elf, linked_libraries};

/// Programs that run the program that follows their options.
const WRAPPERS: [&str; 12] =
    ["env", "nice", "ionice", "chrt", "taskset", "numactl", "setarch", "stdbuf", "nohup", "setsid", "timeout", "time"];
const SHELLS: [&str; 5] = ["sh", "dash", "bash", "zsh", "ksh"];
/// Programs other than shells whose first operand is their code. A version may follow the name.
const INTERPRETERS: [&str; 11] =
    ["python", "pypy", "node", "bun", "perl", "ruby", "php", "lua", "luajit", "java", "Rscript"];
/// Words of the shell after which a command starts.
const KEYWORDS: [&str; 11] = ["if", "then", "elif", "else", "while", "until", "do", "!", "{", "exec", "command"];
/// Commands that the shell runs itself, although a program of that name exists.
const BUILTINS: [&str; 8] = ["echo", "printf", "test", "[", "true", "false", "kill", "pwd"];
/// The most files that one pattern stands for.
const MOST_MATCHES: usize = 256;
/// A script may be its own interpreter.
const DEEPEST: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// A binary, which may be an interpreter.
    Program,
    /// Also any code that is known only from having been mapped.
    Library,
    /// Code that an interpreter reads.
    Script,
    /// Standard input, or a file that an argument or a variable names. The command may well write it.
    Data,
}

impl Role {
    /// Whether the file is mapped, and not read.
    pub fn is_mapped(self) -> bool {
        matches!(self, Self::Program | Self::Library)
    }
}

/// A command with all that decides which files it uses.
pub struct Invocation {
    pub words: Vec<String>,
    pub surroundings: Surroundings,
    /// Its standard input, and the values of the variables that the scenario sets.
    pub named: Vec<String>,
    /// When it restarts, if it is a service.
    pub service: Option<Restart>,
}

/// A device and an inode.
pub type FileId = (u64, u64);

/// A file that a command uses.
#[derive(Clone)]
pub struct Used {
    /// As the command finds it, through any symbolic links.
    pub path: PathBuf,
    pub role: Role,
    pub id: FileId,
    pub size: u64,
    /// When the command restarts, if it is a service.
    pub service: Option<Restart>,
}

#[derive(Default)]
struct Search {
    /// The first use decides: a program that a script builds and then runs is that script's data. `None` is an output.
    files: IndexMap<PathBuf, Option<Role>>,
    /// The programs that the commands name, without wrappers, interpreters and shells.
    programs: Vec<PathBuf>,
    lists_libraries: bool,
    depth: usize,
}

impl Invocation {
    /// The regular files that exist at this moment.
    pub fn files(&self) -> Vec<Used> {
        let mut search = Search { lists_libraries: true, ..Search::default() };
        search.command(&self.words, self.surroundings.clone());
        self.named.iter().for_each(|word| search.argument(word, &self.surroundings));
        let used = |(path, role): (PathBuf, Option<Role>)| {
            let file = path.metadata().ok()?;
            Some(Used { path, role: role?, id: (file.dev(), file.ino()), size: file.len(), service: self.service })
        };
        search.files.into_iter().filter_map(used).collect()
    }

    /// The program that a shell's script is there to run: the first that is the user's own, else the first but `cat`.
    pub fn main_program(&self) -> Option<PathBuf> {
        let mut search = Search::default();
        search.command(&self.words, self.surroundings.clone());
        search.programs.into_iter().min_by_key(|path| (is_installed(path), path.ends_with("cat")))
    }
}

/// Whether a file is in one of the folders of the system's packages.
pub fn is_installed(path: &Path) -> bool {
    let folders = ["/bin", "/sbin", "/lib", "/lib64", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64"];
    folders.iter().any(|folder| path.starts_with(folder))
}

impl Search {
    fn command(&mut self, words: &[String], mut around: Surroundings) {
        let (mut is_wrapped, mut arguments, mut rest) = (false, Vec::new(), words);
        while let [word, after @ ..] = rest {
            rest = after;
            if assign(word, &mut around) {
                arguments.push(word);
                continue;
            }
            let is_program = |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0);
            let Some(program) = around.find_program(word).filter(is_program) else {
                arguments.push(word);
                if is_wrapped { continue } else { break }
            };
            self.program(&program, &around);
            let name = program.file_name().and_then(OsStr::to_str).unwrap_or_default();
            is_wrapped = WRAPPERS.contains(&name);
            let is_script_flag = |flag: &str| flag.starts_with('-') && !flag.starts_with("--") && flag.ends_with('c');
            match rest.windows(2).find(|pair| SHELLS.contains(&name) && is_script_flag(&pair[0])) {
                Some(pair) => self.nested(|search| search.script(&pair[1], around.clone())),
                None if is_wrapped => continue,
                None => {
                    let family = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
                    let is_interpreter = SHELLS.contains(&family) || INTERPRETERS.contains(&family);
                    if let Some(script) = rest.iter().find(|word| is_interpreter && !word.starts_with('-')) {
                        self.add(&around.cwd.join(script), Some(Role::Script));
                    }
                    self.programs.extend((self.depth <= 1).then_some(program));
                }
            }
            break;
        }
        arguments.into_iter().chain(rest).for_each(|word| self.argument(word, &around));
    }

    fn nested(&mut self, search: impl FnOnce(&mut Self)) {
        self.depth += 1;
        if self.depth <= DEEPEST {
            search(self);
        }
        self.depth -= 1;
    }

    fn script(&mut self, text: &str, mut around: Surroundings) {
        let mut script = Script::new(text);
        let variable = |around: &Surroundings, name: &str| {
            around.env.get(OsStr::new(name)).map(|value| value.to_string_lossy().into_owned()).unwrap_or_default()
        };
        while let Some(tokens) = script.next_command(&|name| variable(&around, name)) {
            let mut words = Vec::new();
            for token in tokens {
                match token {
                    Token::Word(word) if sets_variables(&words) && KEYWORDS.contains(&word.as_str()) => {}
                    Token::Word(word) => words.extend(expand(word, &around.cwd)),
                    Token::Input(file) => drop(self.add(&around.cwd.join(file), Some(Role::Data))),
                    Token::Output(file) => drop(self.add(&around.cwd.join(file), None)),
                }
            }
            match &words[..] {
                [cd, folder] if cd == "cd" => around.cwd.push(folder),
                [first, ..] if BUILTINS.contains(&first.as_str()) => {}
                _ => self.command(&words, around.clone()),
            }
            if sets_variables(&words) {
                words.iter().for_each(|word| _ = assign(word, &mut around));
            }
        }
    }

    fn program(&mut self, path: &Path, around: &Surroundings) {
        if !self.add(path, Some(Role::Program)) || !self.lists_libraries {
            return;
        }
        let mut start = Vec::new();
        if let Err(error) = open_quietly(path).and_then(|file| file.take(256).read_to_end(&mut start)) {
            return log::debug!("cannot look into the program {}: {error}", path.display());
        }
        if let Some(line) = String::from_utf8_lossy(&start).lines().next().and_then(|line| line.strip_prefix("#!")) {
            self.files.insert(PathBuf::from_iter(path.components()), Some(Role::Script));
            let words = Vec::from_iter(line.split_whitespace().map(str::to_owned));
            return self.nested(|search| search.command(&words, around.clone()));
        }
        // Anything but a dynamic loader might take `--list` for an argument, and run the program.
        let is_loader =
            |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld"));
        let Some(loader) = Elf::open(path, "").ok().and_then(|elf| elf.interpreter()).filter(is_loader) else { return };
        match linked_libraries(&loader, path, around) {
            Some(libraries) => libraries.iter().for_each(|library| _ = self.add(library, Some(Role::Library))),
            None => log::debug!("{} lists no libraries for {}", loader.display(), path.display()),
        }
    }

    /// Tries a word as `FILE`, `-xFILE`, `@FILE`, `--key=FILE` and a list such as `FILE:FILE`.
    fn argument(&mut self, word: &str, around: &Surroundings) {
        let attached = word.strip_prefix('-').and_then(|flag| flag.get(1..)).or(word.strip_prefix('@'));
        let value = word.split_once('=').map(|(_, value)| value);
        for name in [word].into_iter().chain(attached).chain(value).chain(word.split(['=', ':', ','])) {
            self.add(&around.cwd.join(name), Some(Role::Data));
        }
    }

    /// Returns whether the file is new. Files such as those of `/proc` have no blocks, and reading one may act.
    fn add(&mut self, path: &Path, role: Option<Role>) -> bool {
        let path = PathBuf::from_iter(path.components());
        let is_stored = || path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0 && file.blocks() > 0);
        let is_new = !self.files.contains_key(&path) && is_stored();
        if is_new {
            self.files.insert(path, role);
        }
        is_new
    }
}

/// Opens a file with no read-ahead, so that a look at its start caches only that.
fn open_quietly(path: &Path) -> std::io::Result<File> {
    let file = File::open(path)?;
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::Random)?;
    Ok(file)
}

fn sets_variables(words: &[String]) -> bool {
    words.iter().all(|word| word == "export" || word.contains('='))
}

/// Sets the variable if the word is `NAME=VALUE`.
fn assign(word: &str, around: &mut Surroundings) -> bool {
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let assignment = word.split_once('=').filter(|(name, _)| is_name(name));
    around.env.extend(assignment.map(|(name, value)| (name.into(), value.into())));
    assignment.is_some()
}

/// The files that a pattern matches, or else the word itself.
fn expand(word: String, cwd: &Path) -> Vec<String> {
    if !word.contains(['*', '?', '[']) {
        return vec![word];
    }
    // To the shell `**` is only `*`.
    let pattern = Path::new(&glob::Pattern::escape(&cwd.to_string_lossy())).join(word.replace("**", "*"));
    let paths = glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten().take(MOST_MATCHES);
    let paths = Vec::from_iter(paths.map(|path| path.to_string_lossy().into_owned()));
    if paths.is_empty() { vec![word] } else { paths }
}
