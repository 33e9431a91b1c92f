//! Gives each command, with each combination of the parameters, its case, its name and its hooks.
//!
//! The values of one command's parameters are variants, and so are compared with each other. With several commands or
//! revisions, each combination is a case, in which the commands are compared.

use indexmap::IndexSet;

use super::sweep::{Combination, fill};
use super::{Args, NAME};
use crate::format::Map;
use crate::format::words::count;
use crate::problem::Problem;
use crate::report::export::Exported;

pub const HOOKS: [&str; 4] = ["setup", "prepare", "conclude", "cleanup"];

/// One variant of one case, with its parameters filled in.
pub struct Command {
    pub line: String,
    /// In the order of [`HOOKS`].
    pub hooks: [Option<String>; 4],
    pub names: Exported,
}

/// The commands of each case, in hyperfine's order.
pub fn by_case(args: &Args) -> Result<Map<Vec<Command>>, Problem> {
    let (lines, combinations) = (&args.commands, args.sweep.combinations(args.commands.len())?);
    let (total, has_parameters) = (lines.len() * combinations.len(), !combinations[0].is_empty());
    if args.names.len() > total {
        return Err(Problem::input("there are more names than commands").help("give `--name` once for each command"));
    }
    let names = if has_parameters { &args.names[..] } else { &[] };
    for (flag, values) in [("--name", names), ("--prepare", &args.prepare), ("--conclude", &args.conclude)] {
        if ![0, 1, lines.len(), total].contains(&values.len()) {
            let message = format!("`{flag}` is given {} times for {}", values.len(), count(total, "command"));
            return Err(Problem::input(message).help("give it once for all, or once for each"));
        }
    }

    let (mut cases, mut case_names) = (Map::<Vec<Command>>::new(), IndexSet::new());
    let mut variant_names = IndexSet::new();
    let has_cases = lines.len() > 1 || !args.flags.selection.revisions.is_empty();
    for (number, combination) in combinations.iter().enumerate() {
        let mut case = NAME.to_owned();
        if has_cases {
            case.extend(combination.iter().map(|(name, value)| format!("/{name}={value}")));
            case = distinct(&case, &mut case_names)?;
            variant_names.clear();
        }
        for (position, line) in lines.iter().enumerate() {
            let index = number * lines.len() + position;
            let name = if has_parameters { own(&args.names, index) } else { args.names.get(index) };
            let written = name.unwrap_or(line);
            let filled = fill(written, combination);
            let full = filled.clone() + &unused(written, combination);
            let variant = match has_cases {
                true => written,
                false if args.names.len() > 1 => &filled,
                false => &full,
            };
            let variant = distinct(variant, &mut variant_names)?;
            let hooks =
                [args.setup.as_ref(), own(&args.prepare, index), own(&args.conclude, index), args.cleanup.as_ref()];
            let (line, hooks) = (fill(line, combination), hooks.map(|hook| Some(fill(hook?, combination))));
            let parameters = combination.clone().into_iter().collect();
            let names = Exported { case: case.clone(), variant, name: filled, full_name: full, parameters };
            cases.entry(case.clone()).or_default().push(Command { line, hooks, names });
        }
    }
    Ok(cases)
}

/// The value for one command of a flag that is given once, once for each line, or once for each command.
fn own(values: &[String], index: usize) -> Option<&String> {
    values.get(index.checked_rem(values.len())?)
}

/// The parameters that a text does not show, as in ` (n = 1)`.
pub fn unused(text: &str, combination: &Combination) -> String {
    let unused = combination.iter().filter(|(name, _)| !text.contains(&format!("{{{name}}}")));
    let unused = Vec::from_iter(unused.map(|(name, value)| format!("{name} = {value}")));
    if unused.is_empty() { String::new() } else { format!(" ({})", unused.join(", ")) }
}

/// Makes a name of a text. One that is given twice, to see the noise, gets a number.
fn distinct(text: &str, taken: &mut IndexSet<String>) -> Result<String, Problem> {
    let words = text.split(|c: char| c.is_control() || c == ' ').filter(|word| !word.is_empty());
    let plain = Vec::from_iter(words).join(" ");
    if plain.is_empty() {
        return Err(Problem::input("a command or a name is empty").help("check the shell's variables and quotes"));
    }
    let (mut name, mut number) = (plain.clone(), 1);
    while !taken.insert(name.clone()) {
        number += 1;
        name = format!("{plain} ({number})");
    }
    Ok(name)
}
