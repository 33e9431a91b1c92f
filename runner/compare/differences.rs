//! Names what differs between two runs of a case, besides the code under test.

use std::collections::{HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};

use crate::format::{Case, Map, Record, STDIN_SIZE_SETTING, STDOUT_SETTING, Variant, Warning, WarningKind};
use crate::scenario::is_template;

const MOST_NAMED: usize = 6;
/// The most characters of a value that are shown.
const LONGEST_VALUE: usize = 60;

/// A variant of a case in one record.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub record: &'a Record,
    pub case: &'a Case,
    pub variant: &'a Variant,
}

/// Two sides that are compared, with the case and the variant that the report gives that comparison.
pub struct Pair<'a> {
    pub sides: [Side<'a>; 2],
    /// The user chose two different variants, so what each sets for itself is the change under test.
    pub are_different_variants: bool,
    pub case: String,
    pub variant: String,
}

/// Each variant of `later` with the one of the same name in `earlier`, or else with the first there. Those that say
/// nothing of what ran, such as the benchmarks that a Go workload printed, are left out.
pub fn sides<'a>(earlier: &'a Record, later: &'a Record) -> Vec<[Side<'a>; 2]> {
    let cases: HashMap<&str, &Case> = earlier.cases.iter().map(|case| (&*case.name, case)).collect();
    let pair = |case: &'a Case, variant: &'a Variant| {
        let before = *cases.get(&*case.name)?;
        let other = before.variants.iter().find(|other| other.name == variant.name).or(before.variants.first())?;
        let sides = [Side { record: earlier, case: before, variant: other }, Side { record: later, case, variant }];
        sides.iter().all(|side| side.variant.command.is_some()).then_some(sides)
    };
    later.cases.iter().flat_map(|case| case.variants.iter().filter_map(|variant| pair(case, variant))).collect()
}

/// One warning if all pairs differ in the same way, and else one for each pair that differs. `runs` names the two runs.
pub fn warnings(runs: &str, pairs: &[Pair<'_>]) -> Vec<Warning> {
    let found = Vec::from_iter(pairs.iter().map(differences));
    let warning = |place: String, found: &[Difference]| {
        let mut named = Vec::from_iter(found.iter().take(MOST_NAMED).map(Difference::describe));
        named.extend((found.len() > MOST_NAMED).then(|| format!("and {} more", found.len() - MOST_NAMED)));
        let advice = match found {
            [only] if only.key == STDOUT_SETTING && only.values.contains(&Some(OLD_STDOUT.to_owned())) => {
                "some programs, such as grep, do less for /dev/null: measure both again, or set `stdout: dev-null`"
            }
            _ => "unless that is the change under test, measure both again in the same way",
        };
        let message = format!("{place}{runs} differ in more than the program: {}", named.join("; "));
        Warning::new(WarningKind::InputsDiffer, message).advice(advice)
    };
    if pairs.len() > 1 && !found[0].is_empty() && found.iter().all(|it| *it == found[0]) {
        let only =
            |name: fn(&Pair<'_>) -> String| Some(name(&pairs[0])).filter(|it| pairs.iter().all(|p| name(p) == *it));
        let (case, variant) = (only(|pair| pair.case.clone()), only(|pair| pair.variant.clone()));
        return vec![Warning { case, variant, ..warning(String::new(), &found[0]) }];
    }
    let of_pair = |(Pair { case, variant, .. }, found): (&Pair<'_>, &Vec<Difference>)| {
        let place = if pairs.len() > 1 { format!("in case `{case}`, variant `{variant}`, ") } else { String::new() };
        Warning { case: Some(case.clone()), variant: Some(variant.clone()), ..warning(place, found) }
    };
    pairs.iter().zip(&found).filter(|(_, found)| !found.is_empty()).map(of_pair).collect()
}

/// Where output went in the releases whose records have no settings, unless it was parsed.
const OLD_STDOUT: &str = "dev-null";

#[derive(PartialEq)]
struct Difference {
    key: String,
    values: [Option<String>; 2],
}

impl Difference {
    /// Long values are shown from a little before the place where they part.
    fn describe(&self) -> String {
        let [a, b] = self.values.each_ref().map(|value| value.as_deref().unwrap_or_default());
        let shared = a.chars().zip(b.chars()).take_while(|(a, b)| a == b).count();
        let start = if shared > LONGEST_VALUE * 2 / 3 { shared - LONGEST_VALUE / 3 } else { 0 };
        let [a, b] = self.values.each_ref().map(|value| {
            let Some(value) = value else { return "none".to_owned() };
            let dots = |is_cut: bool| if is_cut { "…" } else { "" };
            let shown: String = value.chars().skip(start).take(LONGEST_VALUE).collect();
            format!("`{}{shown}{}`", dots(start > 0), dots(value.chars().count() > start + LONGEST_VALUE))
        });
        format!("{} {a} against {b}", self.key)
    }
}

fn differences(Pair { sides, are_different_variants, .. }: &Pair<'_>) -> Vec<Difference> {
    let has_settings = sides.map(|side| !side.variant.settings.is_empty());
    let mut inputs = sides.map(|side| inputs(side, has_settings == [true; 2]));
    if let [true, false] | [false, true] = has_settings {
        // Parsed output went to a pipe then too, and an old record does not say whether it was parsed.
        let stdout = sides.map(|side| side.variant.settings.get(STDOUT_SETTING).map_or(OLD_STDOUT, String::as_str));
        for (inputs, mode) in inputs.iter_mut().zip(stdout).filter(|_| !stdout.contains(&"pipe")) {
            inputs.insert(STDOUT_SETTING.to_owned(), mode.to_owned());
        }
    }
    // A run that ended early never saw the file.
    if !inputs.iter().all(|inputs| inputs.contains_key(STDIN_SIZE_SETTING)) {
        inputs.iter_mut().for_each(|inputs| drop(inputs.shift_remove(STDIN_SIZE_SETTING)));
    }
    let params = sides.map(params);
    let texts =
        || sides.iter().flat_map(|side| side.variant.settings.values()).chain(inputs.iter().flat_map(Map::values));
    let read = names_read(texts(), &params);
    let programs = sides.map(|side| split_program(side.variant.command.as_deref().unwrap_or_default()).0.to_owned());
    let in_program = names_read(programs.iter(), &params);
    // With no settings, any param may have been read by one.
    let counts = |name: &str| read.contains(name) || has_settings == [false; 2] && !in_program.contains(name);
    let is_own = |name: &str| sides.iter().any(|side| side.variant.params.contains_key(name));

    let mut found = unequal(&params);
    found.retain(|it| counts(&it.key) && !(*are_different_variants && is_own(&it.key)));
    found.iter_mut().for_each(|it| it.key = format!("the param `{}`", it.key));
    let others = unequal(&inputs).into_iter();
    let may_be_own = |key: &str| matches!(key.split('.').next(), Some("arguments" | "env" | "with" | "probes" | "ops"));
    found.extend(others.filter(|it| !(*are_different_variants && may_be_own(&it.key))));
    found
}

fn unequal(maps: &[Map<String>; 2]) -> Vec<Difference> {
    let keys: IndexSet<&String> = maps.iter().flat_map(Map::keys).collect();
    let of = |key: &String| Difference { key: key.clone(), values: maps.each_ref().map(|map| map.get(key).cloned()) };
    keys.into_iter().map(of).filter(|it| it.values[0] != it.values[1]).collect()
}

/// All that a side ran with, but for its params and its programs.
fn inputs(Side { record, variant, .. }: Side<'_>, with_settings: bool) -> Map<String> {
    let arguments = |command: &str| split_program(command).1.to_owned();
    let mut inputs = IndexMap::from([
        ("arguments".to_owned(), arguments(variant.command.as_deref().unwrap_or_default())),
        ("ops".to_owned(), variant.ops.map(|ops| ops.to_string()).unwrap_or_default()),
        ("probes".to_owned(), Vec::from_iter(variant.probes.keys().cloned()).join(", ")),
        ("cpus".to_owned(), Vec::from_iter(record.run.cpus.iter().map(usize::to_string)).join(",")),
    ]);
    for (name, service) in &variant.services {
        inputs.insert(format!("services.{name}.arguments"), arguments(&service.command));
        inputs.insert(format!("services.{name}.restart"), service.restart.clone());
    }
    inputs.retain(|_, value| !value.is_empty());
    inputs.extend(variant.settings.clone().into_iter().filter(|_| with_settings));
    inputs
}

fn params(Side { record, case, variant }: Side<'_>) -> Map<String> {
    [&record.scenario.params, &case.matrix, &variant.params].into_iter().flat_map(Map::clone).collect()
}

/// The first word of a command as it was written, and the rest.
fn split_program(command: &str) -> (&str, &str) {
    let mut depth = 0;
    let end = command.find(|c: char| {
        depth += i64::from(c == '{') - i64::from(c == '}');
        c.is_whitespace() && depth <= 0
    });
    let (program, rest) = command.split_at(end.unwrap_or(command.len()));
    (program, rest.trim())
}

/// The words inside the templates of `texts`, and inside those of each param that one of them names.
fn names_read<'a>(texts: impl Iterator<Item = &'a String>, params: &'a [Map<String>; 2]) -> HashSet<&'a str> {
    let (mut texts, mut names) = (Vec::from_iter(texts), HashSet::new());
    while let Some(text) = texts.pop() {
        let tags = text.split('{').skip(1).filter(|_| is_template(text)).filter_map(|tag| tag.split('}').next());
        for name in tags.flat_map(|tag| tag.split(|c: char| !c.is_alphanumeric() && c != '_')) {
            if names.insert(name) {
                texts.extend(params.iter().filter_map(|params| params.get(name)));
            }
        }
    }
    names
}
