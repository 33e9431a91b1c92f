//! Chooses which of a profile's sample types reports show.

use super::{Profile, ValueType};
use crate::problem::listed;

const TIMES: &[&str] = &["nanoseconds", "microseconds", "milliseconds", "seconds"];

/// What a type of diagnostic looks for in another program's profile.
struct Fit {
    diagnostic: &'static str,
    /// Go's name for it.
    usual: &'static str,
    /// Words in the names that other profilers give it.
    words: &'static [&'static str],
    units: &'static [&'static str],
}

const FITS: [Fit; 3] = [
    Fit { diagnostic: "cpu", usual: "cpu", words: &["cpu"], units: TIMES },
    Fit { diagnostic: "heap", usual: "alloc_space", words: &["alloc", "allocated"], units: &["bytes"] },
    Fit {
        diagnostic: "wait",
        usual: "delay",
        words: &["delay", "wait", "lock", "block", "blocked", "off"],
        units: TIMES,
    },
];

impl Profile {
    /// Makes a sample type the default, which is the one that reports show. The error is a reason.
    pub fn show(&mut self, name: &str) -> Result<(), String> {
        let names = || self.sample_types.iter().filter_map(|it| self.text(it.kind).ok());
        let column = self.column(name).ok_or_else(|| {
            let known = listed(names().map(|name| format!("`{}`", format!("{name:.40}").escape_debug())));
            format!("it has no sample type `{name}`, only {known}")
        })?;
        self.default_sample_type = self.sample_types[column].kind;
        Ok(())
    }

    /// The same for the one that best fits a type of diagnostic. The values play no part, so that every execution of
    /// every variant gets the same.
    pub fn show_best_for(&mut self, diagnostic: &str) {
        let Some(fit) = FITS.iter().find(|fit| fit.diagnostic == diagnostic) else { return };
        let rank = |it: &&ValueType| {
            let (name, unit) = (self.text(it.kind).unwrap_or_default(), self.text(it.unit).unwrap_or_default());
            let has_unit = fit.units.contains(&unit);
            let is_of_another = FITS.iter().any(|other| other.diagnostic != diagnostic && other.is_named(name));
            [
                name == fit.usual,
                has_unit && fit.is_named(name),
                !is_of_another,
                it.kind == self.default_sample_type,
                has_unit,
                unit == "count",
                self.period_type.is_some_and(|period| period.kind == it.kind),
            ]
        };
        // Of equals this is the last, as in pprof.
        if let Some(kind) = self.sample_types.iter().max_by_key(rank).map(|best| best.kind) {
            self.default_sample_type = kind;
        }
    }
}

impl Fit {
    fn is_named(&self, name: &str) -> bool {
        let mut words = name.split(|c: char| !c.is_ascii_alphanumeric());
        words.any(|word| self.words.iter().any(|own| own.eq_ignore_ascii_case(word)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::pprof::Strings;

    #[test]
    fn the_type_that_fits_is_shown_wherever_it_stands() {
        for (diagnostic, types, default, expected) in [
            ("cpu", "samples/count cpu/nanoseconds", "", "cpu"),
            ("cpu", "cpu/nanoseconds lock_time/nanoseconds", "", "cpu"),
            (
                "cpu",
                "cpu-time/nanoseconds cpu-samples/count wall-time/nanoseconds alloc-space/bytes",
                "wall-time",
                "cpu-time",
            ),
            ("cpu", "cpu_time/nanoseconds off_cpu/nanoseconds", "", "cpu_time"),
            ("cpu", "wall/microseconds samples/count", "", "wall"),
            ("cpu", "samples/count lock_time/nanoseconds", "", "samples"),
            ("cpu", "samples/count cycles/cycles", "", "samples"),
            ("cpu", "user/nanoseconds system/nanoseconds", "user", "user"),
            (
                "heap",
                "alloc_objects/count alloc_space/bytes inuse_objects/count inuse_space/bytes",
                "inuse_space",
                "alloc_space",
            ),
            ("heap", "alloc-size/bytes heap-live-size/bytes cpu-time/nanoseconds", "cpu-time", "alloc-size"),
            ("heap", "space/bytes objects/count", "", "space"),
            ("wait", "contentions/count delay/nanoseconds", "", "delay"),
            ("wait", "lock_time/nanoseconds cpu/nanoseconds", "cpu", "lock_time"),
        ] {
            let mut strings = Strings::default();
            let types = types.split(' ').map(|it| it.split_once('/').unwrap());
            let sample_types =
                types.map(|(kind, unit)| ValueType { kind: strings.id(kind), unit: strings.id(unit) }).collect();
            let default_sample_type = strings.id(default);
            let strings = strings.0.into_iter().collect();
            let mut profile = Profile { sample_types, default_sample_type, strings, ..Profile::default() };
            profile.show_best_for(diagnostic);
            assert_eq!(profile.text(profile.default_sample_type), Ok(expected));
        }
    }
}
