//! From an event as it is written to the numbers that this host's kernel takes.

use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use super::encoding::{Cores, Encoded, Encoding};
use super::pmu::Pmu;
use super::tracefs::Tracefs;
use crate::plan::generic::{self, CACHE, HARDWARE, RAW, SOFTWARE, TRACEPOINT};
use crate::plan::{Code, Event, EventKind, Term};
use crate::problem::{Problem, closest};

/// What a host says of its events.
pub struct Catalog {
    pub pmus: Vec<Pmu>,
    root: PathBuf,
    tracefs: OnceLock<Result<Tracefs, Problem>>,
}

impl Catalog {
    pub fn host() -> &'static Self {
        static HOST: LazyLock<Catalog> = LazyLock::new(|| Catalog::at(Path::new("/")));
        &HOST
    }

    pub fn at(root: &Path) -> Self {
        Self { pmus: Pmu::all(root), root: root.to_owned(), tracefs: OnceLock::new() }
    }

    pub fn tracefs(&self) -> Result<&Tracefs, Problem> {
        self.tracefs.get_or_init(|| Tracefs::open(&self.root)).as_ref().map_err(Problem::clone)
    }

    /// The error's message is the reason that the event is missing.
    pub fn encode(&self, event: &Event) -> Result<Encoded, Problem> {
        let parts = match &event.code {
            Code::Fixed(SOFTWARE, config) if event.kind == EventKind::Clock => {
                vec![Encoding::new(SOFTWARE, *config).in_nanoseconds()]
            }
            Code::Fixed(type_id, config) if *type_id == SOFTWARE || !self.is_hybrid() => {
                vec![Encoding::new(*type_id, *config)]
            }
            Code::Fixed(type_id, config) => {
                self.kinds().map(|pmu| self.bind(Encoding::new(*type_id, *config), pmu)).collect()
            }
            Code::Terms { pmu, terms } => {
                let pmu = self.pmu(pmu)?;
                let part = self.bind(pmu.encode(terms)?, pmu);
                return Ok(Encoded { is_partial: part.cores.is_some(), parts: vec![part] });
            }
            Code::Alias(name) => self.alias(name)?,
            Code::Tracepoint { system, name } => {
                let part = Encoding::new(TRACEPOINT, self.tracefs()?.id(system, name)?);
                // These add the time that they report to the count, and all others add 1.
                let is_time = system == "sched" && name.starts_with("sched_stat_");
                vec![if is_time { part.in_nanoseconds() } else { part }]
            }
        };
        Ok(Encoded { parts, is_partial: false })
    }

    /// The PMU of each kind of core that is online.
    fn kinds(&self) -> impl Iterator<Item = &Pmu> {
        self.pmus.iter().filter(|pmu| pmu.cpus.as_ref().is_some_and(|cpus| !cpus.is_empty()))
    }

    fn is_hybrid(&self) -> bool {
        self.pmus.iter().filter(|pmu| pmu.cpus.is_some()).count() > 1 && self.kinds().next().is_some()
    }

    /// Left to itself, the kernel gives a generic event to one kind of core.
    fn bind(&self, mut part: Encoding, pmu: &Pmu) -> Encoding {
        let Some(cpus) = pmu.cpus.clone().filter(|_| self.is_hybrid()) else { return part };
        match part.type_id {
            HARDWARE | CACHE => part.config[0] |= u64::from(pmu.type_id) << 32,
            RAW => part.type_id = pmu.type_id,
            _ => {}
        }
        Encoding { cores: Some(Cores { pmu: pmu.name.clone(), cpus }), ..part }
    }

    fn pmu(&self, name: &str) -> Result<&Pmu, Problem> {
        let exact = self.pmus.iter().find(|pmu| pmu.name == name);
        // One of a family will do to say why none of them can be counted.
        let found = exact.or_else(|| self.pmus.iter().find(|pmu| pmu.is_shared() && pmu.is_one_of(name)));
        found.ok_or_else(|| {
            let cores: Vec<&str> = self.pmus.iter().filter(|pmu| pmu.is_core()).map(|pmu| &*pmu.name).collect();
            let lacking = Problem::run(format!("this host has no PMU `{name}`"));
            match (name.starts_with("cpu"), cores.is_empty()) {
                (true, true) => no_hardware_counters(),
                (true, false) => lacking.help(format!("its cores have `{}`", cores.join("` and `"))),
                (false, _) => {
                    lacking.suggest(name, self.pmus.iter().filter(|pmu| !pmu.aliases().is_empty()).map(|pmu| &pmu.name))
                }
            }
        })
    }

    fn alias(&self, name: &str) -> Result<Vec<Encoding>, Problem> {
        let is_online = |pmu: &&Pmu| pmu.cpus.as_ref().is_none_or(|cpus| !cpus.is_empty());
        let mut owners: Vec<&Pmu> =
            self.pmus.iter().filter(is_online).filter(|pmu| pmu.alias(name).is_some()).collect();
        if owners.iter().any(|pmu| !pmu.is_shared()) {
            owners.retain(|pmu| !pmu.is_shared());
        }
        let terms = [Term { name: name.to_owned(), value: None }];
        let parts = owners.iter().map(|pmu| Ok(self.bind(pmu.encode(&terms)?, pmu)));
        let parts = parts.collect::<Result<Vec<_>, Problem>>()?;
        let kinds = parts.iter().filter(|part| part.cores.is_some()).count();
        match owners[..] {
            [] => Err(self.no_such_alias(name)),
            [_] if kinds == 0 => Ok(parts),
            _ if kinds == parts.len() && kinds == self.kinds().count() => Ok(parts),
            [first, ..] if kinds == parts.len() => Err(one_kind_only(&first.name, name)),
            [first, ..] => Err(Problem::run(format!("several PMUs have an event `{name}`"))
                .help(format!("name one, as in `{}/{name}/`", first.name))),
        }
    }

    fn no_such_alias(&self, name: &str) -> Problem {
        let known: Vec<String> = self.pmus.iter().flat_map(Pmu::aliases).chain(generic::names()).collect();
        Problem::run(format!("this host has no event `{name}`"))
            .help(
                "`runner list` shows its events; for one from a vendor's table, write the terms that \
                   `perf list --details` prints",
            )
            .did_you_mean(closest(name, known.iter().map(String::as_str)))
    }
}

pub fn no_hardware_counters() -> Problem {
    Problem::run("this host has no hardware counters")
        .help("use bare metal or a virtual machine with a virtual PMU; `task-clock` works everywhere")
}

/// Under its plain name, the count of one kind of core would pass for the whole.
pub fn one_kind_only(pmu: &str, event: &str) -> Problem {
    Problem::run("not every kind of core of this processor has that counter")
        .help(format!("name the kind, as in `{pmu}/{event}/`, and keep the workload on it with `run.cpus`"))
}
