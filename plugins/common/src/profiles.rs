//! Sets profiles side by side.

use runner_sdk::{Map, Profile, ProfileComparison, WAITING_FOR_CPU, figure};

use crate::{cells, syscalls};

/// A profile with its sums.
pub struct Summed<'a> {
    pub profile: &'a Profile,
    pub total: Amount,
    /// For each function, what was spent in its own code.
    pub own: Vec<Amount>,
}

/// A part of a profile.
#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub value: f64,
    pub samples: u64,
}

/// The profiles of each case and diagnostic, in the order of their variants. System calls have tables of their own.
pub fn groups<'a>(profiles: impl IntoIterator<Item = &'a Profile>) -> Vec<Vec<Summed<'a>>> {
    let mut groups = Map::<Vec<Summed>>::new();
    for profile in profiles.into_iter().filter(|profile| profile.kind != syscalls::KIND) {
        groups.entry(format!("{}\0{}", profile.case, profile.name)).or_default().push(Summed::new(profile));
    }
    groups.into_values().collect()
}

/// Why no difference between the two can be called a change.
pub fn obstacle<'a>(old: &Summed<'a>, new: &Summed) -> Option<&'a str> {
    let untested = Some("among so many variants, only the first is a baseline");
    old.against(new).map_or(untested, |comparison| comparison.not_compared.as_deref())
}

/// A change as a whole percentage or a factor, or as a word where one side has no samples.
pub fn ratio(before: f64, after: f64) -> String {
    match (before, after) {
        (0.0, _) => "new".to_owned(),
        (_, 0.0) => "gone".to_owned(),
        _ => figure::change((after / before - 1.0).max(-0.99), 0),
    }
}

impl<'a> Summed<'a> {
    fn new(profile: &'a Profile) -> Self {
        let (mut total, mut own) = (Amount::default(), vec![Amount::default(); profile.functions.len()]);
        for stack in &profile.stacks {
            let amount = Amount { value: stack.value, samples: stack.samples };
            total += amount;
            if let Some(own) = profile.charged(stack).last().and_then(|function| own.get_mut(*function)) {
                *own += amount;
            }
        }
        Self { profile, total, own }
    }

    /// What the values are, such as `CPU time` or `page-faults`.
    pub fn measure(&self) -> &'a str {
        match (self.profile.unit.as_str(), self.event().split_once(':')) {
            _ if self.profile.is_of_waits() => "time off the CPU",
            ("s", Some((_, "u"))) => "user-mode CPU time",
            ("s", Some((_, "k"))) => "kernel-mode CPU time",
            ("s", _) => "CPU time",
            _ if self.event() == "alloc_space" => "allocations",
            _ if self.event() == "inuse_space" => "memory in use",
            _ => self.event(),
        }
    }

    /// The part of a profile of waits in which a thread could have run.
    pub fn waiting_for_cpu(&self) -> f64 {
        let functions = self.profile.functions.iter().zip(&self.own);
        functions.filter(|(function, _)| function.name == WAITING_FOR_CPU).fold(0.0, |sum, (_, own)| sum + own.value)
    }

    /// A value to three digits, which is as many as samples can give.
    pub fn write(&self, value: f64) -> String {
        cells::scaled(value, &self.profile.unit, 3)
    }

    /// The parts of this profile that the analysis found to differ from `other`.
    pub fn against(&self, other: &Summed) -> Option<&'a ProfileComparison> {
        self.profile.comparisons.iter().find(|comparison| comparison.against == other.profile.variant)
    }

    fn event(&self) -> &'a str {
        self.profile.sampling.as_ref().map_or(&self.profile.kind, |sampling| &sampling.event)
    }
}

impl std::ops::AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.value += other.value;
        self.samples = self.samples.saturating_add(other.samples);
    }
}

/// Such as "in sort", or "of the service db in sort".
pub fn whose(profile: &Profile) -> String {
    match &profile.target {
        Some(service) if *service == profile.case => format!("of {service}"),
        Some(service) => format!("of the service {service} in {}", profile.case),
        None => format!("in {}", profile.case),
    }
}
