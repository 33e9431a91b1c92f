//! Finds where a probe goes: a file and the instructions in it, or a place in the kernel. Nothing here loads BPF.

mod breakpoints;
mod coroutines;
mod elsewhere;
mod exits;
mod flow;
mod folded;
mod forwarders;
mod function;
mod hazards;
mod ifunc;
mod inlined;
mod kernel;
mod merged;
mod passes;
mod recursion;
mod region;
mod role;
mod same_name;
mod simd;
mod source_text;
mod usdt;
mod x86;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use breakpoints::Breakpoints;
pub use breakpoints::Returns;
use function::Function;
pub use kernel::KernelPlace;
pub use role::Role;
use role::Roles;

use super::errors::check_spare_files;
use crate::format::{Addresses, Binary, Warning};
use crate::host::scout::Location;
use crate::host::{OWN_EXECUTABLE, tasks};
use crate::instrument::Target;
use crate::plan::{Builtin, Probe, ProbeKind};
use crate::problem::Problem;
use crate::scenario::Action;
use crate::symbols::{Code, Elf, Stamp, find_library, is_library_named};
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
    /// What is known to be amiss before anything runs. Each message follows the probe's name.
    pub caveats: Vec<Warning>,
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

/// Finds places, for one run.
#[derive(Default)]
pub struct Finder {
    /// Each case and variant asks again, and an answer may take all of a binary's debug information.
    functions: RefCell<HashMap<FunctionKey, Result<Function, Problem>>>,
}

/// A file, the place as it is written, and whether its calls are measured, counted and timed.
type FunctionKey = (Option<Stamp>, String, [bool; 3]);

impl Place {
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

    /// Whether its path now leads to a file that has none of the breakpoints.
    pub fn is_replaced(&self) -> bool {
        Stamp::at(&self.path).zip(self.stamp).is_some_and(|(now, then)| !now.is_same_file(then))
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
}

impl Finder {
    /// A `latency` probe uses a return probe only if `may_use_uretprobe` is set and that is safe.
    pub fn find(&self, probe: &Probe, process: &Target, may_use_uretprobe: bool) -> Result<Place, Problem> {
        let is_measured = matches!(probe.action, Action::Count | Action::Latency);
        self.search(probe, process, may_use_uretprobe, is_measured).map_err(|problem| located(problem, probe))
    }

    /// Finds only the entries of functions, without the inlined copies and loops that `count` also probes.
    pub fn entries(&self, probe: &Probe, process: &Target) -> Result<Place, Problem> {
        self.search(probe, process, false, false).map_err(|problem| located(problem, probe))
    }

    /// Fails if a probe's function is not in the file at `path`, or stands for too many. It runs no loader.
    pub fn check_function(&self, probe: &Probe, path: &Path) -> Result<(), Problem> {
        let is_measured = matches!(probe.action, Action::Count | Action::Latency);
        let find = |elf| self.function(&Code::new(elf), probe, is_measured);
        Elf::open(path, probe.parts().0).and_then(find).map(drop).map_err(|problem| located(problem, probe))
    }

    fn function(&self, code: &Code, probe: &Probe, is_measured: bool) -> Result<Function, Problem> {
        let is_counted = counts_calls(probe, is_measured);
        let key = (code.elf.stamp, probe.place.clone(), [is_measured, is_counted, probe.action == Action::Latency]);
        let find = || Function::find(code, probe, is_measured, is_counted);
        self.functions.borrow_mut().entry(key).or_insert_with(find).clone()
    }

    fn search(
        &self,
        probe: &Probe,
        process: &Target,
        may_use_uretprobe: bool,
        is_measured: bool,
    ) -> Result<Place, Problem> {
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
            return Place::own(workloads::target(*instruction), returns);
        }
        let mut elf = Elf::open(&binary(file, process)?, file)?;
        elf.root = process.located.get(file).and_then(Location::root).or(elf.root);
        let code = Code::new(elf);
        if let Some(region) = &probe.region {
            return region::place(&code, probe, region);
        }
        if probe.kind == ProbeKind::Usdt {
            let sites = usdt::sites(&code, file, name).map_err(|it| elsewhere::advise(it, &code, probe, process))?;
            let roles = Roles::from_iter(sites.keys().map(|address| (*address, Role::ENTRY)));
            let addresses = Addresses { sites: starts(&roles), ..Addresses::default() };
            let mut place = Place { addresses, ..Place::new(&code, Breakpoints { roles, returns: Returns::Unseen })? };
            place.sites.iter_mut().zip(sites.into_values()).for_each(|(site, semaphore)| site.semaphore = semaphore);
            return Ok(place);
        }

        let function = self.function(&code, probe, is_measured);
        let function = function.map_err(|problem| elsewhere::advise(problem, &code, probe, process))?;
        let mut breakpoints = Breakpoints::choose(&code, &function.addresses, probe, process, may_use_uretprobe)?;
        if is_timed {
            for (address, role) in &mut breakpoints.roles {
                role.amount = code.extent(*address).and_then(|it| (it.end - address).try_into().ok()).unwrap_or(0);
            }
        } else if counts_calls(probe, is_measured) {
            breakpoints.count_calls(&code, &function);
        }
        let addresses = Addresses { inlined: starts(&function.inlined), ..Addresses::default() };
        Ok(Place {
            matches: function.matches.into_values().collect(),
            addresses,
            caveats: function.caveats,
            ..Place::new(&code, breakpoints)?
        })
    }
}

fn counts_calls(probe: &Probe, is_measured: bool) -> bool {
    is_measured && probe.action != Action::Latency && !probe.on_return()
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
    if let Some(location) = process.located.get(name) {
        return Ok(location.path.clone());
    }
    let is_library = !name.contains('/') && (name.ends_with(".so") || name.contains(".so."));
    if let Some(pid) = process.running {
        return mapped(name, is_library, pid, process);
    }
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

/// Finds a file among those that a running service maps, since its name may lead to another by now. No loader is run.
fn mapped(name: &str, is_library: bool, service: Pid, process: &Target) -> Result<PathBuf, Problem> {
    let as_program = (!is_library).then(|| process.surroundings.find_program(name)).flatten();
    let wanted = as_program.as_ref().map(|path| path.canonicalize().unwrap_or_else(|_| path_clean::clean(path)));
    let file_name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let mut known = BTreeSet::new();
    for (opened, path) in tasks::of_service(service).into_iter().flat_map(tasks::mapped_files) {
        if Some(&opened) == wanted.as_ref() || is_library_named(&file_name(&opened), name) {
            return Ok(path);
        }
        known.insert(file_name(&opened));
    }
    // A child may yet run it.
    as_program.ok_or_else(|| Problem::input(format!("process {service} has no `{name}` loaded")).suggest(name, known))
}
