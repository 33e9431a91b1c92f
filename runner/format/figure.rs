//! How figures are written, so that template filters and plugins agree. Every value must be finite.

/// Each prefix with its size, from the smallest.
type Ladder = &'static [(f64, &'static str)];

const KIB: f64 = 1024.0;
const SECONDS: Ladder = &[(1e-9, "n"), (1e-6, "µ"), (1e-3, "m"), (1.0, "")];
const BINARY: Ladder =
    &[(1.0, ""), (KIB, "Ki"), (KIB * KIB, "Mi"), (KIB * KIB * KIB, "Gi"), (KIB * KIB * KIB * KIB, "Ti")];
const DECIMAL: Ladder = &[(1.0, ""), (1e3, "k"), (1e6, "M"), (1e9, "G"), (1e12, "T")];

/// A value to four digits with its unit scaled to suit: `46.55 ns`, `1.150 GiB`, `12.35k`, `91`.
pub fn quantity(value: f64, unit: &str) -> String {
    quantity_beside(value, unit, value)
}

/// Like [`quantity`], but in the scale of a smaller `neighbour` where four digits allow, so that the two compare
/// at a glance: `1020 µs` beside `980.0 µs`.
pub fn quantity_beside(value: f64, unit: &str, neighbour: f64) -> String {
    let shared = scale(neighbour, unit);
    let shares = neighbour != 0.0 && neighbour.abs() <= value.abs() && value.abs() / shared.0 < 9999.5;
    let (size, suffix) = if shares { shared } else { scale(value, unit) };
    let whole = value == 0.0 || (unit != "s" && size == 1.0 && (value / value.round() - 1.0).abs() < 1e-12);
    let number = if whole { (value.round() as i64).to_string() } else { digits(value / size, 4) };
    number + &suffix
}

/// What to divide a value by, and what to write after the result: `(1e-6, " µs")`.
pub fn scale(value: f64, unit: &str) -> (f64, String) {
    let ladder = match unit {
        "s" => SECONDS,
        "B" | "B/s" => BINARY,
        _ => DECIMAL,
    };
    // 999.96 rounds up to the next prefix.
    let reached = |(size, _): &&(f64, &str)| if value == 0.0 { *size == 1.0 } else { value.abs() / size >= 0.99995 };
    let (size, prefix) = *ladder.iter().rfind(reached).unwrap_or(&ladder[0]);
    let suffix = match unit {
        "s" | "B" | "B/s" => [" ", prefix, unit].concat(),
        "" | "count" => prefix.to_owned(),
        "1/s" => [prefix, "/s"].concat(),
        _ => [prefix, " ", unit].concat(),
    };
    (size, suffix)
}

/// A fraction as a signed percentage, `-17.20%`, or from tenfold on as a factor, `12.5×`.
pub fn change(fraction: f64, decimals: usize) -> String {
    if !(-11.0..9.0).contains(&fraction) {
        return format!("{}×", digits(fraction + 1.0, 3));
    }
    // Only what has vanished may read as -100%.
    let nearly_all = fraction > -1.0 && fraction < -0.99;
    let decimals = if nearly_all { decimals.max((-(fraction + 1.0).log10()) as usize).min(8) } else { decimals };
    if fraction == 0.0 { format!("{:.decimals$}%", 0.0) } else { format!("{:+.decimals$}%", fraction * 100.0) }
}

/// A number to so many significant digits, or to the unit if it has more.
pub fn digits(value: f64, digits: usize) -> String {
    let scientific = format!("{:.*e}", digits.saturating_sub(1), value + 0.0);
    // The exponent is read after rounding, which may have raised it.
    match scientific.rsplit('e').next().and_then(|exponent| exponent.parse::<i64>().ok()) {
        Some(exponent @ -5..15) => format!("{:.*}", (digits as i64 - 1 - exponent).max(0) as usize, value + 0.0),
        _ => scientific,
    }
}

#[cfg(test)]
mod tests {
    use super::{change, quantity, quantity_beside};

    #[test]
    fn quantities_scale_and_keep_four_digits() {
        for (value, unit, text) in [
            (46.55e-9, "s", "46.55 ns"),
            (0.3e-9, "s", "0.3000 ns"),
            (0.00099996, "s", "1.000 ms"),
            (0.0099996, "s", "10.00 ms"),
            (-1.5e-6, "s", "-1.500 µs"),
            (7200.0, "s", "7200 s"),
            (-0.0, "s", "0 s"),
            (1e300, "s", "1.000e300 s"),
            (1023.0, "B", "1023 B"),
            (1234567890.0, "B", "1.150 GiB"),
            (2097152.0, "B/s", "2.000 MiB/s"),
            (91.0, "count", "91"),
            (91.5, "count", "91.50"),
            (12346.0, "", "12.35k"),
            (1e-7, "", "1.000e-7"),
            (2500.0, "1/s", "2.500k/s"),
            (3.0, "frames", "3 frames"),
        ] {
            assert_eq!(quantity(value, unit), text);
        }
    }

    #[test]
    fn neighbours_share_a_scale_while_it_fits() {
        assert_eq!(quantity_beside(1020e-6, "s", 980e-6), "1020 µs");
        assert_eq!(quantity_beside(0.5, "s", 980e-6), "500.0 ms");
        assert_eq!(quantity_beside(0.5, "s", 0.0), "500.0 ms");
    }

    #[test]
    fn changes_stay_true_at_the_extremes() {
        for (fraction, text) in
            [(-0.172, "-17.20%"), (0.0, "0.00%"), (11.5, "12.5×"), (-1.0, "-100.00%"), (-0.999_996, "-99.99960%")]
        {
            assert_eq!(change(fraction, 2), text);
        }
    }
}
