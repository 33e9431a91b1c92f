//! Quantities as people type them: `500ms`, `64MiB`, `5%`. An error is a whole sentence for the user.

use std::time::Duration;

use serde_json::Value;

const SECONDS: &[(&str, f64)] = &[
    ("ns", 1e-9),
    ("us", 1e-6),
    ("µs", 1e-6),
    ("μs", 1e-6),
    ("ms", 1e-3),
    ("s", 1.0),
    ("m", 60.0),
    ("min", 60.0),
    ("h", 3600.0),
];

const BYTES: &[(&str, f64)] = &[
    ("B", 1.0),
    ("kB", 1e3),
    ("KB", 1e3),
    ("MB", 1e6),
    ("GB", 1e9),
    ("TB", 1e12),
    ("KiB", 1024.0),
    ("MiB", 1_048_576.0),
    ("GiB", 1_073_741_824.0),
    ("TiB", 1_099_511_627_776.0),
];

const COUNTS: &[(&str, f64)] = &[("k", 1e3), ("K", 1e3), ("M", 1e6), ("G", 1e9)];

/// A year: far from where adding a duration to an instant overflows.
const LONGEST: f64 = 365.0 * 86_400.0;

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match scaled(text, SECONDS) {
        Some(seconds) if seconds > LONGEST => Err(format!("`{text}` is longer than a year")),
        Some(seconds) if seconds >= 1e-9 => Ok(Duration::from_secs_f64(seconds)),
        Some(_) => Err(format!("`{text}` must be more than zero")),
        None if number(text).is_some() => Err(format!("`{text}` has no unit; write `{text}s` or `{text}ms`")),
        None => Err(format!("`{text}` is not a duration, such as `500ms`, `30s` or `5m`")),
    }
}

pub fn parse_size(text: &str) -> Result<u64, String> {
    match scaled(text, BYTES) {
        Some(bytes) if bytes >= 1.0 => Ok(bytes as u64),
        Some(_) => Err(format!("`{text}` must be more than zero")),
        None if number(text).is_some() => Err(format!("`{text}` has no unit; write `{text}B` or `{text}MiB`")),
        None => Err(format!("`{text}` is not a size, such as `512KiB` or `64MiB`")),
    }
}

/// Parses `5%` as 0.05.
pub fn parse_share(text: &str) -> Result<f64, String> {
    match text.trim().strip_suffix('%').and_then(number) {
        Some(percent) if percent >= 0.0 => Ok(percent / 100.0),
        Some(_) => Err(format!("`{text}` must not be negative")),
        None if number(text).is_some() => Err(format!("`{text}` has no unit; write a percentage, such as `5%`")),
        None => Err(format!("`{text}` is not a percentage, such as `5%`")),
    }
}

/// Parses a value of a metric whose unit is `unit`. A time needs its unit, since `2` could mean any.
pub fn parse_quantity(text: &str, unit: &str) -> Result<f64, String> {
    let (value, example) = match unit {
        "s" => (scaled(text, SECONDS), "a duration, such as `2ms`"),
        "B" => (scaled(text, BYTES).or_else(|| number(text)), "a size, such as `64MiB`"),
        "B/s" => {
            let rate = text.strip_suffix("/s").and_then(|size| scaled(size, BYTES));
            (rate.or_else(|| number(text)), "a rate, such as `100MB/s`")
        }
        _ => (number(text.strip_suffix(unit).unwrap_or(text)), "a plain number"),
    };
    value.ok_or_else(|| format!("`{text}` must be {example}"))
}

/// Parses a value whose metric is not known yet, and tells the unit that it was written in.
pub fn parse_any_quantity(text: &str) -> Option<(f64, Option<&'static str>)> {
    let with_unit = |unit| Some((parse_quantity(text, unit).ok()?, Some(unit)));
    number(text).map(|value| (value, None)).or_else(|| ["s", "B", "B/s"].into_iter().find_map(with_unit))
}

/// Parses `45.2k` as 45200.
pub fn parse_count(text: &str) -> Option<f64> {
    scaled(text, COUNTS)
}

/// Rewrites `1.5MB` as `1.5MiB`.
pub fn as_binary(text: &str) -> String {
    let prefixes = [("kB", "KiB"), ("KB", "KiB"), ("MB", "MiB"), ("GB", "GiB"), ("TB", "TiB")];
    prefixes.iter().fold(text.to_owned(), |text, (decimal, binary)| text.replace(decimal, binary))
}

/// Types `true`, `false` and numbers that print back the same. All else stays text, as `1.10` and `0x10` do.
pub fn typed(text: &str) -> Value {
    let value = serde_json::from_str(text).ok().filter(|value: &Value| value.is_boolean() || value.is_number());
    let prints_back = |value: &Value| value.to_string().as_str() == text;
    value.filter(prints_back).unwrap_or_else(|| text.into())
}

fn scaled(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let value = units.iter().find_map(|(unit, scale)| {
        let value = number(text.trim().strip_suffix(unit)?)?;
        // Dividing by 1000 is exact where multiplying by 0.001 is not.
        Some(if *scale < 1.0 { value / scale.recip().round() } else { value * scale })
    });
    value.filter(|value| value.is_finite())
}

/// Parses a finite number.
pub fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|value: &f64| value.is_finite())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn durations_sizes_and_shares() {
        for (text, millis) in [("500ms", 500), ("30 s", 30_000), ("5m", 300_000), ("1.5s", 1500), ("2000us", 2)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)));
        }
        assert_eq!(parse_size("64MiB"), Ok(64 << 20));
        assert_eq!(parse_size("2 kB"), Ok(2000));
        assert_eq!(parse_share("5 %"), Ok(0.05));
        assert_eq!(parse_quantity("3ms", "s"), Ok(0.003));
        assert_eq!(parse_quantity("100MB/s", "B/s"), Ok(1e8));
        assert_eq!(parse_any_quantity("1KiB"), Some((1024.0, Some("B"))));
    }

    #[test]
    fn refusals_name_the_cause() {
        for (text, cause) in [("30", "no unit"), ("-1s", "zero"), ("1e300h", "a year"), ("infs", "not a duration")] {
            assert!(parse_duration(text).unwrap_err().contains(cause), "{text}");
        }
        assert!(parse_share("0.05").unwrap_err().contains("no unit"));
        assert!(parse_quantity("2", "s").unwrap_err().contains("a duration"));
        assert!(parse_quantity("2ms", "B").unwrap_err().contains("a size"));
    }

    #[test]
    fn only_what_prints_back_the_same_is_typed() {
        assert_eq!(["true", "9", "-1.5"].map(typed), [json!(true), json!(9), json!(-1.5)]);
        for text in ["1.10", "no", "0x10", "007", "1e3", "null", " 1", "True"] {
            assert_eq!(typed(text), json!(text));
        }
    }
}
