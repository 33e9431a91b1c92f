//! Figures and advice as they appear inside sentences.

pub use crate::format::words::count;
use crate::format::{InputFormat, Record, figure};

/// A fraction as a percentage of up to three digits: `5%`, `30.2%`.
pub fn percent(fraction: f64) -> String {
    let text = figure::digits((fraction * 100.0).clamp(f64::MIN, f64::MAX), 3);
    let has_decimals = text.contains('.') && !text.contains('e');
    format!("{}%", if has_decimals { text.trim_end_matches('0').trim_end_matches('.') } else { &text })
}

/// The same with the digits that an interval leaves a meaning, or with more where those would hide which side of a
/// limit it is on.
pub fn rounded_percent(fraction: f64, interval: Option<(f64, f64)>, limit: f64, round: fn(f64) -> f64) -> String {
    let decimals = figure::known_decimals(fraction, interval, 2) as i32;
    let keeps_sides = |rounded: &f64| {
        [0.0, limit, 1.0].iter().all(|mark| (rounded - mark).abs() > 1e-9 && (rounded > mark) == (fraction > *mark))
    };
    let rounded =
        (decimals..=decimals + 2).map(|decimals| 10_f64.powi(decimals + 2)).map(|it| round(fraction * it) / it);
    percent(rounded.filter(|it| it.is_finite()).find(keeps_sides).unwrap_or(fraction))
}

pub fn place(case: &str, variant: &str) -> String {
    format!("`{case}` ({variant})")
}

/// The first few names, and the number of the others.
pub fn some_of<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 3;
    let others = names.len().saturating_sub(SHOWN);
    let shown = names.take(SHOWN).map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
    if others == 0 { shown } else { format!("{shown} and {others} more") }
}

/// How to get more samples from the tool that took them.
pub fn measure_more(record: &Record, at_least: Option<u32>) -> String {
    if record.inputs.iter().any(|input| input.format.is_parsed()) {
        let number = at_least.map_or("more".to_owned(), |number| format!("{number} or more"));
        return format!(
            "a sample is a process: measure with {number} forks, or as many runs with their files in one folder, or \
             let `runner run` take turns between the sides"
        );
    }
    let has = |format| record.inputs.iter().any(|input| input.format == format);
    let option = if has(InputFormat::Gobench) {
        "go test -count"
    } else if has(InputFormat::Hyperfine) {
        "hyperfine --runs"
    } else {
        "--rounds"
    };
    match at_least {
        Some(number) => format!("measure again with `{option} {number}` or more"),
        None => format!("measure again with a higher `{option}`"),
    }
}

#[cfg(test)]
mod tests {
    use super::rounded_percent;

    #[test]
    fn a_change_has_the_digits_that_are_known_and_stays_on_its_side_of_the_limit() {
        for (fraction, half_width, text) in [
            (0.0236, 0.2, "2%"),
            (0.0236, 0.02, "2.4%"),
            (0.0236, 0.002, "2.36%"),
            (0.00435, 0.2, "0.4%"),
            (0.0531, 0.2, "5.3%"),
            (0.0496, 0.2, "4.96%"),
            (0.05, 0.2, "5%"),
            (0.9971, 0.2, "99.7%"),
        ] {
            assert_eq!(
                rounded_percent(fraction, Some((fraction - half_width, fraction + half_width)), 0.05, f64::round),
                text
            );
        }
        assert_eq!(rounded_percent(0.034, Some((-0.2, 0.034)), 0.05, f64::ceil), "4%");
    }
}
