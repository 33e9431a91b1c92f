//! The page of warnings: when each is given, and what the analysis's `rule` makes of it.

use std::collections::HashMap;

use heck::ToKebabCase;
use syn::{Arm, Expr, Item, Pat, Stmt};

use crate::source::{Source, comment, key, table};

const RULES: &str = "runner/analysis/caveats.rs";

const INTRODUCTION: &str = "# Warnings

Each warning has a `kind`, which scripts can rely on. One that has an effect is a [caveat](../statistics.md#caveats): \
reports show it beside the figures that it bears on.
";

pub fn page(source: &Source) -> String {
    let variants = |file: &str, name: &str| {
        let Item::Enum(item) = &source.find(file, name).item else { panic!("`{name}` is no enum") };
        Vec::from_iter(item.variants.iter().filter_map(|it| Some((key(&it.ident, &it.attrs)?, comment(&it.attrs)))))
    };
    let legend = |heading: &str, name: &str| {
        table(
            [heading, "meaning"],
            variants(RULES, name).into_iter().map(|(word, meaning)| [format!("`{word}`"), meaning]),
        )
    };
    let rules: HashMap<String, [String; 2]> = arms(source).iter().flat_map(rule).collect();
    let row = |(kind, when): (String, String)| {
        let [reach, effect] = rules.get(&kind).cloned().unwrap_or_default();
        [format!("`{kind}`"), when, reach, effect]
    };
    let kinds = variants("runner/format/warning.rs", "WarningKind").into_iter().map(row);
    let kinds = table(["kind", "when", "bears on", "effect"], kinds);
    [INTRODUCTION, &legend("effect", "Effect"), &legend("bears on", "Reach"), &kinds].concat()
}

/// The arms of `Some(match kind { … })`, which `rule` ends in.
fn arms(source: &Source) -> &[Arm] {
    if let Item::Fn(rule) = &source.find(RULES, "rule").item
        && let Some(Stmt::Expr(Expr::Call(some), _)) = rule.block.stmts.last()
        && let Some(Expr::Match(kinds)) = some.args.first()
    {
        return &kinds.arms;
    }
    panic!("`rule` in {RULES} does not end in a match")
}

/// The reach and the effect of each kind that an arm names.
fn rule(arm: &Arm) -> Vec<(String, [String; 2])> {
    let Expr::Tuple(rule) = &*arm.body else { return Vec::new() };
    let word = |at: usize| match &rule.elems[at] {
        Expr::Path(it) => format!("`{}`", it.path.segments[0].ident.to_string().to_kebab_case()),
        _ => panic!("a rule starts with a reach and an effect"),
    };
    let kinds = if let Pat::Or(any) = &arm.pat { Vec::from_iter(&any.cases) } else { vec![&arm.pat] };
    let named = |kind: &Pat| if let Pat::Ident(it) = kind { key(&it.ident, &[]) } else { None };
    kinds.into_iter().filter_map(named).map(|kind| (kind, [word(0), word(1)])).collect()
}
