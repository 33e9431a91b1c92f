//! Ratios of two counters, which join each sample as metrics.

use indexmap::IndexSet;

use super::{Code, Event, Mode, Term, generic};
use crate::format::{Better, Metric, Sample};

const PERCENT: &str = "%";

/// Each figure's name, dividend, divisor and unit. The instruction TLB has none, since on Intel its "loads" are only
/// those that hit in the second level.
const FIGURES: [(&str, &str, &str, &str); 7] = [
    ("instructions-per-cycle", "instructions", "cycles", "insn/cycle"),
    ("branch-miss-rate", "branch-misses", "branches", PERCENT),
    ("cache-miss-rate", "cache-misses", "cache-references", PERCENT),
    ("L1-dcache-load-miss-rate", "L1-dcache-load-misses", "L1-dcache-loads", PERCENT),
    ("L1-icache-load-miss-rate", "L1-icache-load-misses", "L1-icache-loads", PERCENT),
    ("LLC-load-miss-rate", "LLC-load-misses", "LLC-loads", PERCENT),
    ("dTLB-load-miss-rate", "dTLB-load-misses", "dTLB-loads", PERCENT),
];

#[derive(Clone, Debug)]
pub struct Derived {
    /// It has the PMU and the modifier of its parts.
    pub name: String,
    /// The metrics of the dividend and the divisor.
    pub parts: [String; 2],
    unit: &'static str,
}

impl Derived {
    /// The figures whose parts are both among the events, however they are spelled, in one mode and on one PMU.
    pub fn all<'a>(events: impl Iterator<Item = &'a Event> + Clone) -> Vec<Self> {
        let settings = IndexSet::<_>::from_iter(events.clone().filter_map(as_generic).map(|(setting, _)| setting));
        let part = |name: &str, setting: Setting<'_>| {
            let (_, type_id, config) = generic::find(name)?;
            let is_it = |event: &&Event| as_generic(event) == Some((setting, (type_id, config)));
            events.clone().find(is_it).map(|event| event.name.clone())
        };
        let figures = FIGURES.into_iter().flat_map(|figure| settings.iter().map(move |setting| (figure, *setting)));
        figures
            .filter_map(|((name, above, below, unit), setting)| {
                let name = match setting {
                    (None, "") => name.to_owned(),
                    (None, modifier) => format!("{name}:{modifier}"),
                    (Some(pmu), modifier) => format!("{pmu}/{name}/{modifier}"),
                };
                Some(Self { name, parts: [part(above, setting)?, part(below, setting)?], unit })
            })
            .collect()
    }

    /// The dividend and the divisor of the figure with this name.
    pub(super) fn parts_of(name: &str) -> Option<(&'static str, &'static str)> {
        FIGURES.into_iter().find(|figure| figure.0 == name).map(|(_, above, below, _)| (above, below))
    }

    pub fn metric(&self) -> Metric {
        let better = if self.unit == PERCENT { Better::Lower } else { Better::Higher };
        Metric { unit: self.unit.to_owned(), better: Some(better), exact: false }
    }

    /// Adds the figure to a sample that has its parts, or the reasons that they are missing.
    pub fn add_to(&self, sample: &mut Sample) {
        let why = match self.parts.each_ref().map(|part| sample.metrics.get(part).copied()) {
            [Some(above), Some(below)] if below > 0.0 => {
                let factor = if self.unit == PERCENT { 100.0 } else { 1.0 };
                sample.metrics.insert(self.name.clone(), factor * above / below);
                let share = self.parts.iter().filter_map(|part| sample.running.get(part).copied()).reduce(f64::min);
                sample.running.extend(share.map(|share| (self.name.clone(), share)));
                return;
            }
            [Some(_), Some(_)] => Some(format!("`{}` is 0", self.parts[1])),
            _ => self.parts.iter().find_map(|part| sample.missing.get(part).cloned()),
        };
        sample.missing.extend(why.map(|why| (self.name.clone(), why)));
    }
}

/// The PMU that an event names, and its modifier.
type Setting<'a> = (Option<&'a str>, &'static str);

/// The type and number of the generic event that is meant, as by `cycles` or by `cpu_core/cycles/`.
fn as_generic(event: &Event) -> Option<(Setting<'_>, (u32, u64))> {
    let modifier = match event.mode {
        Mode::Widest | Mode::Both => "",
        Mode::User => "u",
        Mode::Kernel => "k",
    };
    match &event.code {
        Code::Fixed(type_id, config) => Some(((None, modifier), (*type_id, *config))),
        Code::Terms { pmu, terms } => {
            let [Term { name, value: None }] = &terms[..] else { return None };
            generic::find(name).map(|(_, type_id, config)| ((Some(pmu.as_str()), modifier), (type_id, config)))
        }
        Code::Alias(_) | Code::Tracepoint { .. } => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::Origin;

    fn figures(names: &str) -> Vec<Derived> {
        let events: Vec<Event> = names.split(' ').map(|name| Event::new(name, &Origin::default()).unwrap()).collect();
        Derived::all(events.iter())
    }

    #[test]
    fn a_figure_needs_both_parts_in_one_mode_and_on_one_pmu() {
        for (events, expected) in [
            ("cpu-cycles instructions:uk", &["instructions-per-cycle"][..]),
            ("cycles instructions:u", &[]),
            ("branches:u branches:k branch-misses:k", &["branch-miss-rate:k"]),
            ("l1d-read:u l1d-miss:u LLC-loads LLC-store-misses", &["L1-dcache-load-miss-rate:u"]),
            (
                "big/cycles/ big/instructions/ small/cpu-cycles/u small/instructions/:u",
                &["big/instructions-per-cycle/", "small/instructions-per-cycle/u"],
            ),
            ("big/cycles/ small/instructions/ instructions big/instructions,cmask=2/", &[]),
        ] {
            assert_eq!(Vec::from_iter(figures(events).into_iter().map(|figure| figure.name)), expected, "{events}");
        }
    }

    #[test]
    fn a_figure_inherits_what_is_amiss_with_its_parts() {
        let all = figures("cycles instructions branches branch-misses cache-references cache-misses LLC LLC-misses");
        let mut sample = Sample::default();
        let counts = [("cycles", 200), ("instructions", 500), ("branches", 80), ("branch-misses", 2), ("LLC", 7)];
        let counts = counts.into_iter().chain([("cache-references", 0), ("cache-misses", 0)]);
        sample.metrics.extend(counts.map(|(name, count)| (name.to_owned(), f64::from(count))));
        sample.running.extend([("branches".to_owned(), 0.5), ("branch-misses".to_owned(), 0.25)]);
        sample.missing.insert("LLC-misses".to_owned(), "it never ran".to_owned());
        all.iter().for_each(|figure| figure.add_to(&mut sample));

        assert_eq!((sample.metrics["instructions-per-cycle"], all[0].metric().better), (2.5, Some(Better::Higher)));
        assert_eq!((sample.metrics["branch-miss-rate"], all[1].metric().better), (2.5, Some(Better::Lower)));
        assert_eq!((sample.running.get("instructions-per-cycle"), sample.running["branch-miss-rate"]), (None, 0.25));
        assert_eq!(sample.missing["cache-miss-rate"], "`cache-references` is 0");
        assert_eq!(sample.missing["LLC-load-miss-rate"], "it never ran");
        assert!(!sample.metrics.contains_key("cache-miss-rate"));
    }
}
