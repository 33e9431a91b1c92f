//! Finds where a probe goes: a file and the instructions in it, or a place in the kernel. Nothing here loads BPF.

mod breakpoints;
mod caveat;
mod exits;
mod flow;
mod function;
mod hazards;
mod ifunc;
mod inlined;
mod kernel;
mod passes;
mod region;
mod role;
mod same_name;
mod usdt;
mod x86;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use breakpoints::Breakpoints;
pub use breakpoints::Returns;
pub use caveat::Caveat;
use function::Function;
pub use kernel::KernelPlace;
pub use role::Role;
use role::Roles;

use super::errors::check_spare_files;
use crate::format::{Addresses, Binary};
use crate::host::OWN_EXECUTABLE;
use crate::instrument::Target;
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

impl Place {
    /// A `latency` probe uses a return probe only if `may_use_uretprobe` is set and that is safe.
    pub fn find(probe: &Probe, process: &Target, may_use_uretprobe: bool) -> Result<Self, Problem> {
        let is_measured = matches!(probe.action, Action::Count | Action::Latency);
        Self::search(probe, process, may_use_uretprobe, is_measured).map_err(|problem| located(problem, probe))
    }

    /// Finds only the entries of functions, without the inlined copies and loops that `count` also probes.
    pub fn entries(probe: &Probe, process: &Target) -> Result<Self, Problem> {
        Self::search(probe, process, false, false).map_err(|problem| located(problem, probe))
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
        Self::new(&code, Breakpoints { roles, returns })
    }

    /// Whether the file has been rebuilt. An offset from the old one could land inside an instruction.
    pub fn is_stale(&self) -> bool {
        Stamp::at(&self.path) != self.stamp
    }

    /// Whether `other` rewrites a return address that this place reads to tell calls apart.
    pub fn is_disturbed_by(&self, other: &Self) -> bool {
        let Returns::Exits { functions, .. } = &self.returns else { return false };
        matches!(other.returns, Returns::ReturnProbe)
            && self.stamp == other.stamp
            && other.sites.iter().any(|site| functions.contains(&site.offset))
    }

    pub fn shares_an_instruction(&self, other: &Self) -> bool {
        let offsets = |place: &Self| BTreeSet::from_iter(place.sites.iter().map(|site| site.offset));
        self.stamp == other.stamp && !offsets(self).is_disjoint(&offsets(other))
    }

    fn new(code: &Code, Breakpoints { roles, returns }: Breakpoints) -> Result<Self, Problem> {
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

    fn search(probe: &Probe, process: &Target, may_use_uretprobe: bool, is_measured: bool) -> Result<Self, Problem> {
        let is_timed = probe.action == Action::Latency;
        let (file, name) = probe.parts();
        if let ("self", "target", Some(Builtin::Call { instruction, .. })) = (file, name, &process.builtin) {
            let returns = if probe.on_return() || is_timed && may_use_uretprobe {
                Returns::ReturnProbe
            } else if is_timed {
                Returns::Exits { functions: BTreeSet::new(), has_unresolved_jump: false }
            } else {
                Returns::Unseen
            };
            return Self::own(workloads::target(*instruction), returns);
        }
        let code = Code::new(Elf::open(&binary(file, process)?, file)?);
        if let Some(region) = &probe.region {
            let region::RegionSites { breakpoints, ends, caveats } = region::choose(&code, probe, region)?;
            let addresses = Addresses { from: starts(&breakpoints.roles), to: hex(ends), ..Addresses::default() };
            return Ok(Self { addresses, caveats, ..Self::new(&code, breakpoints)? });
        }
        if probe.kind == ProbeKind::Usdt {
            let sites = usdt::sites(&code, file, name)?;
            let roles = Roles::from_iter(sites.keys().map(|address| (*address, Role::ENTRY)));
            let addresses = Addresses { sites: starts(&roles), ..Addresses::default() };
            let mut place = Self { addresses, ..Self::new(&code, Breakpoints { roles, returns: Returns::Unseen })? };
            place.sites.iter_mut().zip(sites.into_values()).for_each(|(site, semaphore)| site.semaphore = semaphore);
            return Ok(place);
        }

        let function = Function::find(&code, probe, is_measured)?;
        let mut breakpoints = Breakpoints::choose(&code, &function.addresses, probe, process, may_use_uretprobe)?;
        if is_timed {
            for (address, role) in &mut breakpoints.roles {
                role.amount = code.extent(*address).and_then(|it| (it.end - address).try_into().ok()).unwrap_or(0);
            }
        } else if is_measured && !probe.on_return() {
            breakpoints.count_calls(&code, &function);
        }
        let addresses = Addresses { inlined: starts(&function.inlined), ..Addresses::default() };
        Ok(Self { matches: function.matches, addresses, caveats: function.caveats, ..Self::new(&code, breakpoints)? })
    }
}

/// Points a problem at the probe, unless it already points at one end of a region.
fn located(problem: Problem, probe: &Probe) -> Problem {
    if problem.location.is_some() { problem } else { problem.at(probe.origin.location()) }
}

fn starts(roles: &Roles) -> Vec<String> {
    hex(roles.iter().filter(|(_, role)| role.has(Role::ENTRY)).map(|(address, _)| *address))
}

fn hex(addresses: impl IntoIterator<Item = u64>) -> Vec<String> {
    addresses.into_iter().map(|address| format!("{address:#x}")).collect()
}

fn binary(name: &str, process: &Target) -> Result<PathBuf, Problem> {
    let Target { program, surroundings, .. } = process;
    if name == "self" {
        return Ok(program.clone());
    }
    let is_library = !name.contains('/') && (name.ends_with(".so") || name.contains(".so."));
    let as_program = (!is_library).then(|| surroundings.find_program(name)).flatten();
    as_program.or_else(|| find_library(name, program, surroundings)).ok_or_else(|| {
        if let Err(shortage) = check_spare_files("asking the workload's loader") {
            return shortage;
        }
        let searched = if is_library { "the workload's loader finds no library" } else { "PATH has no program" };
        Problem::input(format!("{searched} named `{name}`"))
            .help(format!("for a file in the workload's folder, write `./{name}`"))
    })
}
