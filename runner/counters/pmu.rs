//! The kernel's sources of events, as sysfs describes them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::encoding::Encoding;
use crate::plan::{Term, generic};
use crate::problem::Problem;
use crate::scenario::{Cpus, FromText};
use crate::units;

/// The words of `perf_event_attr` that select an event.
const WORDS: [&str; 4] = ["config", "config1", "config2", "config3"];
/// PMUs that write a trace or samples, and whose count stays 0.
const TRACERS: [&str; 6] = ["intel_pt", "intel_bts", "cs_etm", "arm_spe", "ibs_op", "ibs_fetch"];

pub struct Pmu {
    pub name: String,
    pub type_id: u32,
    /// The CPUs that have it, if it belongs to one kind of core.
    pub cpus: Option<Vec<usize>>,
    folder: PathBuf,
}

impl Pmu {
    /// The PMUs in the sysfs under `root`, sorted by name.
    pub fn all(root: &Path) -> Vec<Self> {
        let devices = root.join("sys/bus/event_source/devices");
        let one = |name: String| {
            let folder = devices.join(&name);
            // The list is empty when all the cores of a kind are offline.
            let cpus = read(&folder.join("cpus")).map(|list| Cpus::from_text(&list).map_or(Vec::new(), |it| it.0));
            Some(Self { name, type_id: read(&folder.join("type"))?.parse().ok()?, cpus, folder })
        };
        names_in(&devices).into_iter().filter_map(one).collect()
    }

    /// Whether it is the processor's own, which also counts the generic events.
    pub fn is_core(&self) -> bool {
        self.cpus.is_some() || self.type_id == generic::RAW
    }

    /// Whether it counts for more than a CPU. sysfs then names the CPUs to read it from.
    pub fn is_shared(&self) -> bool {
        !self.is_core() && self.folder.join("cpumask").exists()
    }

    /// Whether perf would take it for `name`, as it takes `uncore_imc_0` for `imc`.
    pub fn is_one_of(&self, name: &str) -> bool {
        let stem = self.name.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches('_');
        [&*self.name, stem].iter().any(|own| *own == name || own.strip_prefix("uncore_") == Some(name))
    }

    /// The names of its own events.
    pub fn aliases(&self) -> Vec<String> {
        let is_note = |name: &String| [".scale", ".unit", ".per-pkg", ".snapshot"].iter().any(|it| name.ends_with(it));
        names_in(&self.folder.join("events")).into_iter().filter(|name| !is_note(name)).collect()
    }

    /// Its own spelling of an event's name, in which case does not matter.
    pub fn alias(&self, name: &str) -> Option<String> {
        self.aliases().into_iter().find(|alias| alias.eq_ignore_ascii_case(name))
    }

    /// Terms replace what the event that is named among them says of the same fields.
    pub fn encode(&self, terms: &[Term]) -> Result<Encoding, Problem> {
        if self.is_shared() {
            return Err(Problem::run("its PMU counts for a whole core or package, and cannot follow one workload")
                .help("`perf stat -a` counts it for everything on the host"));
        }
        if TRACERS.iter().any(|tracer| self.is_one_of(tracer)) {
            return Err(Problem::run("its PMU records a trace, and counts nothing"));
        }
        let is_field = |term: &&Term| term.value.is_some() || self.format(&term.name).is_some();
        let (fields, events): (Vec<&Term>, Vec<&Term>) = terms.iter().partition(is_field);
        let mut encoding = match events[..] {
            [] => Encoding::new(self.type_id, 0),
            [event] => self.event(&event.name, &fields)?,
            [first, second, ..] => {
                self.event(&first.name, &fields).and(self.event(&second.name, &fields))?;
                let message = format!("`{}` and `{}` are two events", first.name, second.name);
                return Err(Problem::run(message).help("write each as a counter of its own"));
            }
        };
        // A whole word goes first, so that it wipes out no field.
        let (words, fields): (Vec<&Term>, _) = fields.into_iter().partition(|term| WORDS.contains(&&*term.name));
        words.into_iter().chain(fields).try_for_each(|term| self.set(term, &mut encoding))?;
        Ok(encoding)
    }

    fn event(&self, name: &str, given: &[&Term]) -> Result<Encoding, Problem> {
        let Some(alias) = self.alias(name) else {
            return match generic::find(name) {
                Some((_, generic::RAW, config)) => Ok(Encoding::new(self.type_id, config)),
                Some((_, type_id @ (generic::HARDWARE | generic::CACHE), config))
                    if self.is_core() && given.is_empty() =>
                {
                    Ok(Encoding::new(type_id, config))
                }
                _ => Err(Problem::run(format!("the PMU `{}` has no event `{name}`", self.name))
                    .suggest(name, self.aliases())),
            };
        };
        let note = |suffix: &str| read(&self.folder.join("events").join(format!("{alias}{suffix}")));
        if note(".snapshot").is_some() {
            return Err(Problem::run("it is a level at one moment, and not a count"));
        }
        let unreadable = || Problem::run(format!("sysfs describes `{alias}` in a way that the runner cannot read"));
        let mut encoding = Encoding::new(self.type_id, 0);
        for text in note("").ok_or_else(unreadable)?.split(',') {
            match text.trim().strip_suffix("=?") {
                Some(open) if given.iter().any(|term| term.name == open) => {}
                Some(open) => {
                    return Err(Problem::run(format!("it needs a value for `{open}`"))
                        .help(format!("write \"{}/{alias},{open}=VALUE/\"", self.name)));
                }
                None => self.set(&Term::parse(text).ok_or_else(unreadable)?, &mut encoding)?,
            }
        }
        if let Some(scale) = note(".scale") {
            let is_sound = |scale: &f64| scale.is_normal() && *scale > 0.0;
            encoding.scale = scale.parse().ok().filter(is_sound).ok_or_else(unreadable)?;
        }
        if let Some(unit) = note(".unit").filter(|unit| !unit.is_empty()) {
            let (size, unit) = base_unit(&unit);
            (encoding.scale, encoding.unit) = (encoding.scale * size, unit);
        }
        Ok(encoding)
    }

    fn set(&self, term: &Term, encoding: &mut Encoding) -> Result<(), Problem> {
        let (pmu, name, value) = (&self.name, &term.name, term.value.unwrap_or(1));
        if name == "ldlat" {
            return Err(Problem::run("a load-latency event fires only for precise sampling, and would count 0")
                .help("`perf mem` samples it"));
        }
        let format = self.format(name).or_else(|| WORDS.contains(&&**name).then(|| format!("{name}:0-63")));
        let format = format.ok_or_else(|| {
            Problem::run(format!("the PMU `{pmu}` has no term `{name}`"))
                .suggest(name, names_in(&self.folder.join("format")))
        })?;
        let (word, places) = field(&format)
            .ok_or_else(|| Problem::run(format!("sysfs describes `{name}` in a way that the runner cannot read")))?;
        let width = places.len() as u32;
        if value.checked_shr(width).is_some_and(|excess| excess != 0) {
            return Err(Problem::run(format!(
                "{value:#x} does not fit the {width} bits of `{name}` in the PMU `{pmu}`"
            )));
        }
        for (bit, place) in places.into_iter().enumerate() {
            encoding.config[word] = encoding.config[word] & !(1 << place) | (value >> bit & 1) << place;
        }
        Ok(())
    }

    fn format(&self, term: &str) -> Option<String> {
        read(&self.folder.join("format").join(term))
    }
}

/// Reads `config:0-7,32-35` as a word and the places of its bits, which sysfs lists as it does CPUs.
fn field(format: &str) -> Option<(usize, BTreeSet<usize>)> {
    let (word, list) = format.split_once(':')?;
    let places = BTreeSet::from_iter(Cpus::from_text(list).ok()?.0);
    (*places.last()? < u64::BITS as usize).then_some((WORDS.iter().position(|name| *name == word)?, places))
}

/// What one of a unit is in seconds or bytes. Any other unit stays as it is.
fn base_unit(unit: &str) -> (f64, String) {
    let short = match unit {
        "Bytes" | "bytes" => "B",
        "nsec" | "usec" | "msec" => &unit[..2],
        "sec" | "seconds" => "s",
        _ => unit,
    };
    match units::parse_any_quantity(&format!("1 {short}")) {
        Some((size, Some(base))) => (size, base.to_owned()),
        _ => (1.0, unit.to_owned()),
    }
}

fn read(path: &Path) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned())
}

/// The sorted names in a folder, or none if it cannot be read.
pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort_unstable();
    names
}
