//! Finds where a probe goes: a file, and the instructions in it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::choice::{Choice, Returns};
use super::doubts::Caveat;
use super::function::Function;
use super::role::{Role, Roles};
use super::{region, usdt, x86};
use crate::format::{Addresses, Binary};
use crate::host::{OWN_EXECUTABLE, Surroundings};
use crate::plan::{Builtin, Probe, ProbeKind};
use crate::problem::Problem;
use crate::scenario::Action;
use crate::symbols::{Code, Elf, Stamp, find_library};
use crate::workloads;

#[derive(Clone, Debug)]
pub struct Place {
    pub path: PathBuf,
    pub sites: Vec<Site>,
    pub binary: Binary,
    pub returns: Returns,
    /// The functions that the name stands for, if they are several.
    pub matches: Vec<String>,
    pub addresses: Addresses,
    pub caveats: Vec<Caveat>,
    /// Whether the kernel single-steps an entry, which then costs several times as much.
    pub is_stepped: bool,
    stamp: Option<Stamp>,
}

/// One probed instruction.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub offset: u64,
    pub role: Role,
    /// Where in the file the semaphore of a static probe is.
    pub semaphore: Option<u64>,
}

/// The process that is probed.
#[derive(Clone)]
pub struct Subject {
    pub program: PathBuf,
    pub builtin: Option<Builtin>,
    pub surroundings: Surroundings,
    /// For a service, a number that no other one which runs at the same time has.
    pub service: Option<usize>,
}

impl Place {
    /// `latency` gets a return probe only if it `may_rewrite` return addresses.
    pub fn find(probe: &Probe, subject: &Subject, may_rewrite: bool) -> Result<Self, Problem> {
        let is_measured = matches!(probe.action, Action::Count | Action::Latency);
        Self::search(probe, subject, may_rewrite, is_measured).map_err(|problem| placed(problem, probe))
    }

    /// Only where calls lead, and none of the other instructions that it takes to count them.
    pub fn entries(probe: &Probe, subject: &Subject) -> Result<Self, Problem> {
        Self::search(probe, subject, false, false).map_err(|problem| placed(problem, probe))
    }

    /// An empty function of the runner's own, which needs no symbol table.
    pub fn own(function: extern "C" fn(), returns: Returns) -> Result<Self, Problem> {
        let code = Code::new(Elf::open(Path::new(OWN_EXECUTABLE), "runner")?);
        let entry = workloads::own_address(function);
        let mut roles = BTreeMap::from([(entry, Role::ENTRY)]);
        if matches!(returns, Returns::Exits { .. }) {
            let exit = x86::first_return(&code, entry);
            *roles.entry(exit.ok_or_else(|| Problem::input("`latency` works only on x86-64"))?).or_default() |=
                Role::EXIT;
        }
        Self::new(&code, Choice { roles, returns })
    }

    /// Whether the file has been rebuilt. An offset from the old one could land inside an instruction.
    pub fn is_stale(&self) -> bool {
        Stamp::at(&self.path) != self.stamp
    }

    /// Whether `other` rewrites a return address by which this one knows its calls.
    pub fn is_misled_by(&self, other: &Self) -> bool {
        let Returns::Exits { functions, .. } = &self.returns else { return false };
        matches!(other.returns, Returns::Rewritten)
            && self.stamp == other.stamp
            && other.sites.iter().any(|site| functions.contains(&site.offset))
    }

    pub fn shares_an_instruction(&self, other: &Self) -> bool {
        let offsets = |place: &Self| BTreeSet::from_iter(place.sites.iter().map(|site| site.offset));
        self.stamp == other.stamp && !offsets(self).is_disjoint(&offsets(other))
    }

    fn new(code: &Code, Choice { roles, returns }: Choice) -> Result<Self, Problem> {
        let site = |(&address, &role): (&u64, &Role)| {
            if x86::is_mistaken_for_jump(code, address) {
                let why =
                    format!("some kernels would take the vector instruction at {address:#x} for a jump, and skip it");
                return Err(Problem::input(why).help("probe a caller, or count at the next instruction's address"));
            }
            let offset = code.elf.offset_of(address);
            let offset = offset.ok_or_else(|| Problem::input(format!("the file holds no code at {address:#x}")))?;
            Ok(Site { offset, role, semaphore: None })
        };
        Ok(Self {
            path: code.elf.path.clone(),
            sites: roles.iter().map(site).collect::<Result<_, _>>()?,
            binary: code.elf.describe(),
            returns,
            matches: Vec::new(),
            addresses: Addresses::default(),
            caveats: Vec::new(),
            is_stepped: roles.iter().any(|(at, role)| role.has(Role::ENTRY) && !x86::is_emulated(code, *at)),
            stamp: code.elf.stamp,
        })
    }

    fn search(probe: &Probe, subject: &Subject, may_rewrite: bool, is_measured: bool) -> Result<Self, Problem> {
        let is_timed = probe.action == Action::Latency;
        let (file, name) = probe.parts();
        if let ("self", "target", Some(Builtin::Call { instruction, .. })) = (file, name, &subject.builtin) {
            let returns = if probe.on_return() || is_timed && may_rewrite {
                Returns::Rewritten
            } else if is_timed {
                Returns::Exits { functions: BTreeSet::new(), has_blind_jump: false }
            } else {
                Returns::Unseen
            };
            return Self::own(workloads::target(*instruction), returns);
        }
        let code = Code::new(Elf::open(&binary(file, subject)?, file)?);
        if let Some(region) = &probe.region {
            let region::Chosen { choice, ends, caveats } = region::choose(&code, probe, region)?;
            let addresses = Addresses { from: starts(&choice.roles), to: hex(ends), ..Addresses::default() };
            return Ok(Self { addresses, caveats, ..Self::new(&code, choice)? });
        }
        if probe.kind == ProbeKind::Usdt {
            let sites = usdt::sites(&code, file, name)?;
            let roles = Roles::from_iter(sites.keys().map(|address| (*address, Role::ENTRY)));
            let addresses = Addresses { sites: starts(&roles), ..Addresses::default() };
            let mut place = Self { addresses, ..Self::new(&code, Choice { roles, returns: Returns::Unseen })? };
            place.sites.iter_mut().zip(sites.into_values()).for_each(|(site, semaphore)| site.semaphore = semaphore);
            return Ok(place);
        }

        let function = Function::find(&code, probe, is_measured)?;
        let mut choice = Choice::make(&code, &function.addresses, probe, subject, may_rewrite)?;
        if is_timed {
            for (address, role) in &mut choice.roles {
                role.amount = code.extent(*address).and_then(|it| (it.end - address).try_into().ok()).unwrap_or(0);
            }
        } else if is_measured && !probe.on_return() {
            choice.count_calls(&code, &function);
        }
        let addresses = Addresses { inlined: starts(&function.inlined), ..Addresses::default() };
        Ok(Self { matches: function.matches, addresses, caveats: function.caveats, ..Self::new(&code, choice)? })
    }
}

/// A problem with one end of a region has its own place.
fn placed(problem: Problem, probe: &Probe) -> Problem {
    if problem.location.is_some() { problem } else { problem.at(probe.origin.location()) }
}

fn starts(roles: &Roles) -> Vec<String> {
    hex(roles.iter().filter(|(_, role)| role.has(Role::ENTRY)).map(|(address, _)| *address))
}

fn hex(addresses: impl IntoIterator<Item = u64>) -> Vec<String> {
    addresses.into_iter().map(|address| format!("{address:#x}")).collect()
}

fn binary(name: &str, subject: &Subject) -> Result<PathBuf, Problem> {
    let Subject { program, surroundings, .. } = subject;
    if name == "self" {
        return Ok(program.clone());
    }
    let is_library = !name.contains('/') && (name.ends_with(".so") || name.contains(".so."));
    let as_program = (!is_library).then(|| surroundings.find_program(name)).flatten();
    as_program.or_else(|| find_library(name, program, surroundings)).ok_or_else(|| {
        if let Err(shortage) = super::has_spare_files("asking the workload's loader") {
            return shortage;
        }
        let searched = if is_library { "the workload's loader finds no library" } else { "PATH has no program" };
        Problem::input(format!("{searched} named `{name}`"))
            .help(format!("for a file in the workload's folder, write `./{name}`"))
    })
}
