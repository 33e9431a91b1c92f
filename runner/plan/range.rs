//! The values from one decimal number to another, with no rounding.

use crate::problem::Problem;

/// Each value from `from` up to `to`, a `step` apart, if there are at most `most`. Whole numbers need no step.
pub fn range(from: &str, to: &str, step: Option<&str>, most: usize) -> Result<Vec<String>, Problem> {
    let [first, last, stride] = [from, to, step.unwrap_or("1")].map(Decimal::parse);
    let (first, last, stride) = (first?, last?, stride?);
    if step.is_none() && first.places.max(last.places) > 0 {
        let problem = Problem::input(format!("the range from {from} to {to} needs a step"));
        return Err(problem.help("give it a `step` (for `runner bench`, `-D`)"));
    }
    if stride.value <= 0 {
        return Err(Problem::input("the step of a range must be more than zero"));
    }
    if last.value < first.value {
        return Err(Problem::input(format!("the range from {from} to {to} is empty")).help("put the smaller end first"));
    }
    let count = (last.value - first.value) / stride.value + 1;
    if count > most as i128 {
        let problem =
            Problem::input(format!("the range from {from} to {to} has {count} values, and the limit is {most}"));
        return Err(problem.help("take a larger step"));
    }
    let places = |index| if index == 0 { first.places } else { first.places.max(stride.places) };
    let at = |index| Decimal { value: first.value + index * stride.value, places: places(index) }.text();
    Ok((0..count).map(at).collect())
}

/// The most digits on each side of the point.
const MOST_DIGITS: usize = 18;
const ONE: i128 = 10_i128.pow(MOST_DIGITS as u32);

#[derive(Clone, Copy)]
struct Decimal {
    /// The number times [`ONE`].
    value: i128,
    /// The digits that are written after the point.
    places: usize,
}

impl Decimal {
    fn parse(text: &str) -> Result<Self, Problem> {
        let (sign, digits) = text.trim().strip_prefix('-').map_or((1, text.trim()), |digits| (-1, digits));
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let is_digits = |part: &str| part.len() <= MOST_DIGITS && part.bytes().all(|byte| byte.is_ascii_digit());
        let is_number = is_digits(whole) && is_digits(fraction) && whole.len() + fraction.len() > 0;
        let value = format!("{whole}{fraction:0<MOST_DIGITS$}").parse::<i128>().ok().filter(|_| is_number);
        value.map(|value| Self { value: sign * value, places: fraction.len() }).ok_or_else(|| {
            Problem::input(format!("`{text}` is not a number for a range")).help("write plain digits, as in 16 or 0.5")
        })
    }

    fn text(self) -> String {
        let (sign, size) = (if self.value < 0 { "-" } else { "" }, self.value.abs());
        let fraction = format!("{:0MOST_DIGITS$}", size % ONE);
        format!("{sign}{}{}{}", size / ONE, if self.places > 0 { "." } else { "" }, &fraction[..self.places])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_values_are_exact_and_include_both_ends() {
        for (from, to, step, expected) in [
            ("-1", "2", None, "-1 0 1 2"),
            ("1", "8", Some("3"), "1 4 7"),
            ("0.1", "0.3", Some("0.1"), "0.1 0.2 0.3"),
            ("-1", "0.5", Some(".50"), "-1 -0.50 0.00 0.50"),
        ] {
            assert_eq!(range(from, to, step, 4).unwrap().join(" "), expected);
        }
    }

    #[test]
    fn refusals_name_the_cause() {
        for (from, to, step, cause) in [
            ("1", "5", None, "has 5 values"),
            ("-999999999999999999", "999999999999999999", Some("0.000000000000000001"), "the limit is 4"),
            ("2", "1", None, "is empty"),
            ("1", "2", Some("0"), "more than zero"),
            ("1", "1.5", None, "needs a step"),
            ("1", "1e3", None, "not a number"),
            (".", "1", None, "not a number"),
        ] {
            assert!(range(from, to, step, 4).unwrap_err().message.contains(cause), "{cause}");
        }
    }
}
