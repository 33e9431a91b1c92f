//! Which of an object's programs are attached, and where.

use libbpf_rs::{OpenObject, OpenProgram};

use crate::plan::{ObjectProgram, Probe, ProbeKind};
use crate::problem::Problem;
use crate::scenario::{Name, Origin, ProgramScope};

/// The sections whose places are in the kernel, have no key in a scenario, and are left to libbpf.
const LEFT_TO_LIBBPF: [&str; 9] = [
    "raw_tp",
    "raw_tracepoint",
    "tp_btf",
    "fentry",
    "fexit",
    "ksyscall",
    "kretsyscall",
    "kprobe.multi",
    "kretprobe.multi",
];

/// A program that is to be attached.
pub struct SelectedProgram {
    pub name: String,
    pub section: String,
    /// With none, libbpf attaches it as its section says.
    pub place: Option<Probe>,
    pub scope: ProgramScope,
    pub origin: Origin,
}

/// `listed` is the `programs` of `probe`.
pub fn choose(open: &OpenObject, probe: &Probe, listed: &[ObjectProgram]) -> Result<Vec<SelectedProgram>, Problem> {
    let name_of = |program: &OpenProgram<'_>| program.name().to_string_lossy().into_owned();
    let all = open.progs().filter(|program| program.autoload()).map(|program| ObjectProgram {
        name: Name { text: name_of(&program), origin: probe.origin.clone() },
        place: None,
        scope: ProgramScope::Workload,
    });
    let wanted = if listed.is_empty() { all.collect() } else { listed.to_vec() };
    if wanted.is_empty() {
        let problem = probe.origin.problem(format!("{} has no program to attach", probe.place));
        return Err(problem.help("give a function a section, such as `SEC(\"uprobe\")`, and list it under `programs`"));
    }
    let find = |wanted: ObjectProgram| {
        let Name { text: name, origin } = &wanted.name;
        let program = open.progs().find(|program| program.name() == name.as_str()).ok_or_else(|| {
            let known = open.progs().map(|program| name_of(&program));
            origin.problem(format!("{} has no program `{name}`", probe.place)).suggest(name, known)
        })?;
        SelectedProgram::new(&program, wanted)
    };
    wanted.into_iter().map(find).collect()
}

impl SelectedProgram {
    fn new(program: &OpenProgram<'_>, wanted: ObjectProgram) -> Result<Self, Problem> {
        let ObjectProgram { name: Name { text: name, origin }, place, scope } = wanted;
        let section = program.section().to_string_lossy().into_owned();
        let wrong = |why: &str| origin.problem(format!("the program `{name}`, in the section `{section}`, {why}"));
        let (prefix, named) = section.split_once('/').unwrap_or((&section, ""));
        let prefix = prefix.strip_suffix(".s").unwrap_or(prefix);
        let kind = match prefix {
            "uprobe" | "uprobe.multi" => Some(ProbeKind::Uprobe),
            "uretprobe" | "uretprobe.multi" => Some(ProbeKind::Uretprobe),
            "usdt" => Some(ProbeKind::Usdt),
            "tracepoint" | "tp" => Some(ProbeKind::Tracepoint),
            "kprobe" => Some(ProbeKind::Kprobe),
            "kretprobe" => Some(ProbeKind::Kretprobe),
            _ if LEFT_TO_LIBBPF.contains(&prefix) => None,
            _ => {
                let kinds = format!(
                    "`uprobe`, `uretprobe`, `usdt`, `tp`, `kprobe`, `kretprobe`, `{}`",
                    LEFT_TO_LIBBPF.join("`, `")
                );
                return Err(wrong("is of a kind that a probe cannot attach")
                    .help(format!("list only the others under `programs`; a section can start with {kinds}")));
            }
        };
        let place = match (place, kind) {
            (Some(_), None) => {
                return Err(wrong("can go only where its section says").help(format!("write `{name}: {{}}`")));
            }
            (Some(place), Some(kind)) => {
                // Tracepoints and USDT probes do not pass their arguments as a call does.
                let is_apart = |kind| matches!(kind, ProbeKind::Tracepoint | ProbeKind::Usdt);
                if place.kind != kind && (is_apart(kind) || is_apart(place.kind)) {
                    let problem = wrong(&format!("cannot go on a `{}`", place.kind.name()));
                    return Err(problem.help(format!("give it a `{}`, or change its section", kind.name())));
                }
                Some(place)
            }
            (None, _) if named.is_empty() => {
                return Err(wrong("has no place").help(match kind {
                    Some(kind) => format!("write `programs: {{{name}: {{{}: PLACE}}}}`", kind.name()),
                    None => format!("name one in the section, as in `{prefix}/NAME`"),
                }));
            }
            (None, Some(kind @ ProbeKind::Tracepoint)) => {
                Some(Probe::at(&name, kind, &named.replace('/', ":"), &origin)?)
            }
            (None, Some(kind)) => Some(Probe::at(&name, kind, named, &origin)?),
            (None, None) => None,
        };
        if scope == ProgramScope::Host && place.as_ref().is_some_and(|place| !place.is_in_kernel()) {
            return Err(wrong("would measure other programs than the workload")
                .help("remove `scope: host`, which is for places in the kernel"));
        }
        Ok(Self { name, section, place, scope, origin })
    }

    /// Whether its section stands for kprobes that libbpf attaches.
    pub fn needs_kprobes(&self) -> bool {
        self.place.is_none() && self.section.starts_with('k')
    }

    pub fn kind_and_place(&self) -> (&str, &str) {
        let by_section = || self.section.split_once('/').unwrap_or_default();
        self.place.as_ref().map_or_else(by_section, |place| (place.kind.name(), &place.place))
    }
}
