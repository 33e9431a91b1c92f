//! How messages name variants, and one warning for all the variants that share it.

use indexmap::{IndexMap, IndexSet};

use crate::analysis::can_withhold;
use crate::format::Warning;

pub fn label(case: &str, variant: &str) -> String {
    format!("case `{case}`, variant `{variant}`")
}

/// The warnings of some of a case's `total` variants. `warnings` words those of the variant at a position with a label.
pub fn joined(
    case: &str,
    names: &[&str],
    total: usize,
    warnings: impl Fn(usize, &str) -> Vec<Warning>,
) -> Vec<Warning> {
    // With one label for all, the warnings that differ only in their variant are equal.
    let mut alike = IndexMap::new();
    for (variant, name) in names.iter().enumerate() {
        for (position, Warning { kind, message, advice, .. }) in warnings(variant, "").into_iter().enumerate() {
            alike.entry((kind, message, advice)).or_insert((variant, position, IndexSet::new())).2.insert(*name);
        }
    }
    let join = |(variant, position, sharers): (usize, usize, IndexSet<&str>)| {
        let quoted = Vec::from_iter(sharers.iter().map(|name| format!("`{name}`")));
        let label = match &quoted[..] {
            [] | [_] => label(case, sharers[0]),
            all if all.len() == total => format!("case `{case}`"),
            [others @ .., last] => format!("case `{case}`, variants {} and {last}", others.join(", ")),
        };
        let warning = warnings(variant, &label).into_iter().nth(position)?;
        let variant = (sharers.len() == 1).then(|| sharers[0].to_owned());
        Some(Warning { case: Some(case.to_owned()), variant, ..warning })
    };
    // A joined warning bears on the whole case, so one that can withhold a verdict is joined only if all variants have it.
    let groups = alike.into_iter().flat_map(|((kind, ..), (variant, position, sharers))| {
        if can_withhold(&kind) && sharers.len() < total {
            sharers.into_iter().map(|name| (variant, position, IndexSet::from([name]))).collect()
        } else {
            vec![(variant, position, sharers)]
        }
    });
    groups.filter_map(join).collect()
}
