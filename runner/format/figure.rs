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
#[doc(hidden)]
pub fn quantity_beside(value: f64, unit: &str, neighbour: f64) -> String {
    let shared = scale(neighbour, unit);
    let shares = neighbour != 0.0 && neighbour.abs() <= value.abs() && value.abs() / shared.0 < 9999.5;
    let (size, suffix) = if shares { shared } else { scale(value, unit) };
    let whole = value == 0.0 || (unit != "s" && size == 1.0 && (value / value.round() - 1.0).abs() < 1e-12);
    let mut text = if whole { fixed(value.round() + 0.0, 0) } else { digits(value / size, 4) };
    text.extend(suffix);
    text
}

/// What to divide a value by, and the parts to write after the result: `(1e-6, [" ", "µ", "s"])`.
#[doc(hidden)]
pub fn scale(value: f64, unit: &str) -> (f64, [&str; 3]) {
    let ladder = match unit {
        "s" => SECONDS,
        "B" | "B/s" => BINARY,
        _ => DECIMAL,
    };
    // 999.96 rounds up to the next prefix.
    let reached = |(size, _): &&(f64, &str)| if value == 0.0 { *size == 1.0 } else { value.abs() / size >= 0.99995 };
    let (size, prefix) = *ladder.iter().rfind(reached).unwrap_or(&ladder[0]);
    let suffix = match unit {
        "s" | "B" | "B/s" => [" ", prefix, unit],
        "" | "count" => [prefix, "", ""],
        "1/s" => [prefix, "/s", ""],
        _ => [prefix, " ", unit],
    };
    (size, suffix)
}

/// From this factor on, [`change`] writes no percentage.
#[doc(hidden)]
pub const LEAST_FACTOR: f64 = 10.0;

/// A fraction as a signed percentage, `-17.20%`, or from tenfold on as a factor, `12.5×`.
pub fn change(fraction: f64, decimals: usize) -> String {
    if fraction >= LEAST_FACTOR - 1.0 {
        return digits(fraction + 1.0, 3) + "×";
    }
    // This is no factor, since it may be a fall from below zero.
    if fraction < -11.0 {
        return digits((fraction * 100.0).max(f64::MIN), 4) + "%";
    }
    // Only what has vanished may read as -100%.
    let nearly_all = fraction > -1.0 && fraction < -0.99;
    let decimals = if nearly_all { decimals.max((-(fraction + 1.0).log10()) as usize).min(8) } else { decimals };
    let mut text = fixed(fraction * 100.0 + 0.0, decimals) + "%";
    if fraction > 0.0 {
        text.insert(0, '+');
    }
    text
}

/// The decimals, up to `most`, that its interval leaves a meaning when a fraction is written as a percentage.
#[doc(hidden)]
pub fn known_decimals(fraction: f64, interval: Option<(f64, f64)>, most: usize) -> usize {
    let known = match interval.map_or(0.0, |(low, high)| (high - low) / 2.0) {
        ..0.01 => 2,
        ..0.05 => 1,
        _ => 0,
    };
    // Only nothing may read as 0%.
    let needed = [0.005, 0.001].iter().filter(|least| fraction != 0.0 && fraction.abs() < **least).count();
    needed.max(most.min(known))
}

/// A number to so many significant digits, or to the unit if it has more.
pub fn digits(value: f64, digits: usize) -> String {
    quick_digits(value, digits).unwrap_or_else(|| any_digits(value, digits))
}

/// A number with so many decimals, as `format!("{value:.decimals$}")` writes it, but several times sooner.
#[doc(hidden)]
pub fn fixed(value: f64, decimals: usize) -> String {
    match steps(value, decimals) {
        Some(steps) => write(value.is_sign_negative(), steps, decimals),
        None => format!("{value:.decimals$}"),
    }
}

const POWERS: [u32; 10] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000, 1_000_000_000];

/// A value's magnitude in units of its last decimal, rounded. There is none so near a tie that the rounding could be wrong.
fn steps(value: f64, decimals: usize) -> Option<u32> {
    let steps = value.abs() * f64::from(*POWERS.get(decimals)?);
    let rest = steps - f64::from(steps as u32);
    (steps < 1e9 && (rest - 0.5).abs() > 1e-6).then_some((steps + 0.5) as u32)
}

fn write(is_negative: bool, steps: u32, decimals: usize) -> String {
    // With room for a unit.
    let mut text = String::with_capacity(16);
    if is_negative {
        text.push('-');
    }
    for place in (0..=decimals.max(steps.checked_ilog10().unwrap_or(0) as usize)).rev() {
        if place + 1 == decimals {
            text.push('.');
        }
        text.push(char::from(b'0' + (steps / POWERS[place] % 10) as u8));
    }
    text
}

/// A fast path of [`digits`], for values from 1 up to a few digits, which is what scaling to a prefix gives.
fn quick_digits(value: f64, digits: usize) -> Option<String> {
    let decimals = digits.checked_sub(1 + (value.abs() as u32).checked_ilog10()? as usize)?;
    // Rounding up may give another digit.
    let steps = steps(value, decimals).filter(|steps| POWERS.get(digits).is_some_and(|most| steps < most))?;
    Some(write(value < 0.0, steps, decimals))
}

fn any_digits(value: f64, digits: usize) -> String {
    let scientific = format!("{:.*e}", digits.saturating_sub(1), value + 0.0);
    // The exponent is read after rounding, which may have raised it.
    match scientific.rsplit('e').next().and_then(|exponent| exponent.parse::<i64>().ok()) {
        Some(exponent @ -5..15) => format!("{:.*}", (digits as i64 - 1 - exponent).max(0) as usize, value + 0.0),
        _ => scientific,
    }
}

#[cfg(test)]
mod tests {
    use super::{any_digits, change, digits, fixed, quantity, quantity_beside};

    #[test]
    fn the_quick_ways_write_what_the_standard_library_does() {
        let ends = [0.0, 0.5, 1.005, 2.5, 9.9995, 9.99951, 999_999_999.6, 5e9, 1e300, 5e-324];
        let sweep = (0..4000).flat_map(|at| [200.0, 7.0, 0.003].map(|divisor| f64::from(at) / divisor));
        for value in sweep.chain(ends).flat_map(|it| [it, it.next_up(), it.next_down(), -it]) {
            for count in [0, 1, 2, 4, 9, 10] {
                assert_eq!(fixed(value, count), format!("{value:.count$}"));
                assert_eq!(digits(value, count), any_digits(value, count));
            }
        }
    }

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
        for (fraction, text) in [
            (-0.172, "-17.20%"),
            (0.0, "0.00%"),
            (11.5, "12.5×"),
            (-12.2, "-1220%"),
            (-1.0, "-100.00%"),
            (-0.999_996, "-99.99960%"),
        ] {
            assert_eq!(change(fraction, 2), text);
        }
    }
}
