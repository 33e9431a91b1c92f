//! Writes a tree as YAML that reads back the same.
//!
//! A serializer would not do: it has one spelling for null, where a command takes `~`, `null` and nothing as three.

use std::fmt::Write;

use super::tree::{Node, Value};

/// YAML looks no further than 1024 bytes for the colon after a key.
const LONGEST_KEY: usize = 1000;
const LONGEST_LIST_LINE: usize = 100;

/// Gives `None` once the text passes `limit` bytes.
pub fn yaml(root: &Node, limit: usize) -> Option<String> {
    let mut text = String::new();
    block(root, "", limit, &mut text)?;
    Some(text)
}

/// Writes the entries or items of a collection, each on a line of its own.
fn block(node: &Node, indent: &str, limit: usize, text: &mut String) -> Option<()> {
    let children: Vec<(String, &Node)> = match &node.value {
        Value::Map(entries) => entries.iter().map(|(key, value)| (lead(key.text(), indent), value)).collect(),
        Value::List(items) => items.iter().map(|item| ("-".to_owned(), item)).collect(),
        Value::Null(_) | Value::Scalar(_) => Vec::new(),
    };
    let inner = format!("{indent}  ");
    for (lead, child) in children {
        *text += indent;
        *text += &lead;
        match (&child.value, inline(child)) {
            (Value::Null(written), _) if written.is_empty() => text.push('\n'),
            (Value::Scalar(lines), _) if is_literal(lines) => {
                *text += if lines.ends_with('\n') { " |\n" } else { " |-\n" };
                lines.lines().try_for_each(|line| writeln!(text, "{inner}{line}")).ok()?;
            }
            (_, Some(line)) => writeln!(text, " {line}").ok()?,
            (Value::Map(_), None) if lead == "-" => {
                // The first key goes on the line of the dash.
                let start = text.len();
                block(child, &inner, limit, text)?;
                text.replace_range(start..start + inner.len(), " ");
            }
            (_, None) => {
                text.push('\n');
                block(child, &inner, limit, text)?;
            }
        }
        if text.len() > limit {
            return None;
        }
    }
    Some(())
}

fn lead(key: &str, indent: &str) -> String {
    let key = scalar(key);
    if key.len() > LONGEST_KEY { format!("? {key}\n{indent}:") } else { key + ":" }
}

/// A scalar, an empty mapping, or a short list of scalars.
fn inline(node: &Node) -> Option<String> {
    match &node.value {
        Value::Null(written) => (!written.is_empty()).then(|| written.clone()),
        Value::Scalar(text) => Some(scalar(text)),
        Value::Map(entries) => entries.is_empty().then(|| "{}".to_owned()),
        Value::List(items) if items.iter().map(|item| item.text().len() + 2).sum::<usize>() > LONGEST_LIST_LINE => None,
        Value::List(items) => {
            let word = |item: &Node| if matches!(item.value, Value::List(_)) { None } else { inline(item) };
            Some(format!("[{}]", items.iter().map(word).collect::<Option<Vec<_>>>()?.join(", ")))
        }
    }
}

fn scalar(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || " _-./=+%@".contains(c))
        && !text.is_empty()
        && !text.starts_with([' ', '%', '@'])
        && !text.ends_with(' ')
        && !["-", "---", "..."].contains(&text.split(' ').next().unwrap_or_default())
        && !text.eq_ignore_ascii_case("null");
    if is_plain {
        return text.to_owned();
    }
    if text.chars().all(is_printable) {
        return format!("'{}'", text.replace('\'', "''"));
    }
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".to_owned(),
        _ if is_printable(c) => c.to_string(),
        _ => format!("\\u{:04x}", u32::from(c)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// Whether `|` can hold the text with no further indicator.
fn is_literal(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with([' ', '\n'])
        && !text.ends_with("\n\n")
        && text.chars().all(|c| c == '\n' || is_printable(c))
}

fn is_printable(c: char) -> bool {
    !c.is_control() && !matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use proptest::prelude::*;

    use super::*;
    use crate::scenario::origin::{Origin, YamlFile};
    use crate::scenario::tree;

    fn node(value: Value) -> Node {
        Node { value, origin: Origin::default() }
    }

    fn text() -> impl Strategy<Value = String> {
        let odd = r#"[a1 .\-:#'"\\\n\t\r,\[\]{}&*!|>%@?~é\u{85}\u{2028}\u{feff}\u{1f600}]{0,6}"#;
        prop_oneof![8 => odd, 4 => "[a \n#-]{0,6}", 4 => r"null|1\.10|0x10|no|---|- a|1e3", 1 => "k{1100}"]
    }

    fn mapping(values: impl Strategy<Value = Node>) -> impl Strategy<Value = Node> {
        prop::collection::btree_map(text(), values, 0..4)
            .prop_map(|map| node(Value::Map(map.into_iter().map(|(key, it)| (node(Value::Scalar(key)), it)).collect())))
    }

    fn shape(node: &Node) -> String {
        match &node.value {
            Value::List(items) => format!("{:?}", items.iter().map(shape).collect::<Vec<_>>()),
            Value::Map(entries) => {
                entries.iter().map(|(key, it)| format!("<{:?}: {}>", key.text(), shape(it))).collect()
            }
            scalar => format!("{scalar:?}"),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        /// The YAML parser is the independent answer.
        #[test]
        fn any_tree_reads_back_the_same(
            value in prop_oneof![4 => text().prop_map(Value::Scalar), 1 => "|~|null".prop_map(Value::Null)]
                .prop_map(node)
                .prop_recursive(3, 30, 4, |inner| prop_oneof![
                    prop::collection::vec(inner.clone(), 0..4).prop_map(|items| node(Value::List(items))),
                    mapping(inner),
                ])
        ) {
            let root = node(Value::Map(vec![(node(Value::Scalar("root".into())), value)]));
            let text = yaml(&root, usize::MAX).unwrap();
            let read = tree::parse(&Rc::new(YamlFile { text: text.clone(), ..YamlFile::default() }));
            prop_assert_eq!(read.map(|read| shape(&read)).map_err(|it| it.message), Ok(shape(&root)), "{}", text);
        }
    }
}
