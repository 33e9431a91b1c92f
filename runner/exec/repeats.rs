//! Says once what holds for several variants of a case.

use indexmap::IndexMap;

use crate::format::Warning;

/// How messages name a variant of a case.
pub fn label(case: &str, variant: &str) -> String {
    format!("case `{case}`, variant `{variant}`")
}

/// Joins the warnings that differ only in their variant. The case has `variants` of them.
pub fn joined(case: &str, variants: usize, warnings: Vec<Warning>) -> Vec<Warning> {
    let mut alike: IndexMap<_, Vec<Warning>> = IndexMap::new();
    for warning in warnings {
        let label = label(case, warning.variant.as_deref().unwrap_or_default());
        let around_label = Vec::from_iter(warning.message.split(&label).map(str::to_owned));
        alike.entry((around_label, warning.kind.clone(), warning.advice.clone())).or_default().push(warning);
    }
    let join = |((around_label, ..), mut alike): ((Vec<String>, _, _), Vec<Warning>)| {
        alike.dedup();
        let names = Vec::from_iter(alike.iter().flat_map(|it| &it.variant).map(|name| format!("`{name}`")));
        let label = match &names[..] {
            [] | [_] => return alike.pop(),
            all if all.len() == variants => format!("case `{case}`"),
            [others @ .., last] => format!("case `{case}`, variants {} and {last}", others.join(", ")),
        };
        Some(Warning { message: around_label.join(&label), variant: None, ..alike.pop()? })
    };
    alike.into_iter().filter_map(join).collect()
}
