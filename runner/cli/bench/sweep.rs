//! hyperfine's `-L`, `-P` and `-D`: parameters that stand as `{NAME}` in commands, names and hooks.

use crate::format::Map;
use crate::plan::range;
use crate::problem::Problem;

/// Each command is written out in the saved scenario, which must stay small enough to load.
const MOST_COMMANDS: usize = 1000;

#[derive(clap::Args)]
#[command(next_help_heading = "Parameters")]
pub struct Sweep {
    /// Run each command with {NAME} replaced by each of these comma-separated values; several lists give every
    /// combination
    #[arg(short = 'L', long, num_args = 2, value_names = ["NAME", "VALUES"], allow_hyphen_values = true)]
    parameter_list: Vec<String>,
    /// Run each command with {NAME} replaced by each number from MIN to MAX
    #[arg(
        short = 'P', long, num_args = 3, value_names = ["NAME", "MIN", "MAX"], allow_hyphen_values = true,
        action = clap::ArgAction::Set, conflicts_with = "parameter_list"
    )]
    parameter_scan: Vec<String>,
    /// The step of --parameter-scan [default: 1]
    #[arg(short = 'D', long, value_name = "STEP", requires = "parameter_scan", allow_negative_numbers = true)]
    parameter_step_size: Option<String>,
}

/// A value for each parameter.
pub type Combination = Map<String>;

impl Sweep {
    /// Every combination, with the first parameter changing fastest. With no parameters there is one, which is empty.
    pub fn combinations(&self, commands: usize) -> Result<Vec<Combination>, Problem> {
        let mut parameters = Vec::from_iter(self.parameter_list.chunks_exact(2).map(|it| (&it[0], split(&it[1]))));
        if let [name, from, to] = &self.parameter_scan[..] {
            parameters.push((name, range(from, to, self.parameter_step_size.as_deref(), MOST_COMMANDS)?));
        }
        let mut combinations = vec![Combination::new()];
        for (name, values) in parameters {
            if combinations[0].contains_key(name) {
                return Err(Problem::input(format!("the parameter `{name}` is given twice")).help("give it one list"));
            }
            if commands * combinations.len() * values.len() > MOST_COMMANDS {
                return Err(Problem::input(format!("the parameters make more than {MOST_COMMANDS} commands"))
                    .help("take fewer values, or write a scenario with a `matrix`"));
            }
            let with = |earlier: &Combination, value: &String| {
                earlier.clone().into_iter().chain([(name.clone(), value.clone())]).collect()
            };
            let with = &with;
            combinations = values.iter().flat_map(|value| combinations.iter().map(move |it| with(it, value))).collect();
        }
        Ok(combinations)
    }
}

/// Replaces each `{NAME}` with its value as it is, so that a value may be several words. Values are not searched in turn.
pub fn fill(text: &str, combination: &Combination) -> String {
    let (mut filled, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('{') {
        let known = after.split_once('}').and_then(|(name, after)| Some((&**combination.get(name)?, after)));
        let (value, after) = known.unwrap_or(("{", after));
        filled.extend([before, value]);
        rest = after;
    }
    filled + rest
}

/// Splits at commas. A backslash escapes a comma or a backslash, and is itself before anything else.
fn split(list: &str) -> Vec<String> {
    let (mut values, mut value, mut chars) = (Vec::new(), String::new(), list.chars().peekable());
    while let Some(c) = chars.next() {
        match c {
            ',' => values.push(std::mem::take(&mut value)),
            '\\' => value.push(chars.next_if(|next| [',', '\\'].contains(next)).unwrap_or(c)),
            _ => value.push(c),
        }
    }
    values.push(value);
    values
}
