//! An event in the numbers that the kernel takes.

/// An event on one host. Its count is the sum of its parts: one, or one for each kind of core.
#[derive(Clone, Debug)]
pub struct Encoded {
    pub parts: Vec<Encoding>,
    /// It names one of several kinds of core, and so stands still while the workload is on another.
    pub is_partial: bool,
}

/// One event of the kernel's.
#[derive(Clone, Debug, PartialEq)]
pub struct Encoding {
    pub type_id: u32,
    pub config: [u64; 4],
    /// What one count is in `unit`.
    pub scale: f64,
    pub unit: String,
    /// The kind of core that it counts on, where there are several.
    pub cores: Option<Cores>,
    /// The only CPU that it counts on.
    pub cpu: Option<usize>,
    /// Its PMU counts nothing unless told to leave out the time in virtual machines.
    pub excludes_guests: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cores {
    pub pmu: String,
    pub cpus: Vec<usize>,
}

impl Encoding {
    pub fn new(type_id: u32, config: u64) -> Self {
        let (config, unit) = ([config, 0, 0, 0], "count".to_owned());
        Self { type_id, config, scale: 1.0, unit, cores: None, cpu: None, excludes_guests: false }
    }

    pub fn in_nanoseconds(self) -> Self {
        Self { scale: 1e-9, unit: "s".to_owned(), ..self }
    }
}
