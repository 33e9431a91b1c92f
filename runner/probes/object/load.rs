//! Loads an object, with a guard before each of its programs, and explains a refusal.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use libbpf_rs::{
    AsRawLibbpf, ErrorKind, MapHandle, MapType, Object, OpenObject, ProgramAttachType, ProgramType, Result,
    libbpf_sys as sys,
};

use super::Attachment;
use super::file::File;
use super::guard::{self, Guard};
use super::values::copies;
use crate::probes::abi;
use crate::probes::bpf::libbpf::{Failure, capture};
use crate::probes::bpf::link::{AttachPoint, LinkKind, Uprobes};
use crate::problem::Problem;
use crate::scenario::ProgramScope;

/// An object's map of this name is replaced by the runner's own map of the workload's tasks.
pub const TASKS_MAP: &str = "runner_tasks";

pub struct Loaded {
    pub object: Object,
    /// How often each program ran, by its position.
    hits: MapHandle,
    /// The programs that run in every task, and never ask whose it is.
    pub unfiltered: Vec<String>,
}

impl Loaded {
    /// `tree` is the map of the workload's tasks.
    pub fn new(file: &File, attachments: &[Attachment], tree: BorrowedFd<'_>) -> Result<Self, Problem> {
        let open = file.open()?;
        if open.maps().any(|map| map.name() == TASKS_MAP && map.map_type() != MapType::TaskStorage) {
            return Err(Problem::input(format!("the map `{TASKS_MAP}` of {} is not task storage", file.name))
                .help("the runner puts its own map of the workload's tasks under that name; rename yours"));
        }
        let guarded = match capture(|| Self::load(open, attachments, tree, true)) {
            Ok(loaded) => return Ok(loaded),
            Err(failure) => failure,
        };
        // Without the guard, the log has the numbers that a disassembler gives the instructions.
        let open = file.open()?;
        Err(match capture(|| Self::load(open, attachments, tree, false)) {
            Ok(_) if !file.is_gpl_compatible() => {
                Problem::input(format!("{} needs a licence that is compatible with the GPL", file.name)).help(
                    "the kernel tells only such programs which task runs; add \
                     `char LICENSE[] SEC(\"license\") = \"Dual MIT/GPL\";`",
                )
            }
            Ok(_) => refusal(file, attachments, &guarded)
                .help("it loads alone, but not with the check for the workload's tasks"),
            Err(plain) => refusal(file, attachments, &plain),
        })
    }

    fn load(mut open: OpenObject, attachments: &[Attachment], tree: BorrowedFd<'_>, is_guarded: bool) -> Result<Self> {
        let mut own_lengths = vec![0; attachments.len()];
        for mut program in open.progs_mut() {
            let position = attachments.iter().position(|it| program.name() == it.selected.name.as_str());
            program.set_autoload(position.is_some());
            let Some(position) = position else { continue };
            own_lengths[position] = program.insn_cnt();
            if let AttachPoint::User(uprobes) = &attachments[position].point {
                // Its section may have asked for another kind of link. This is the attach type 0, which perf events take.
                program.set_attach_type(ProgramAttachType::CgroupInetIngress);
                uprobes.kind.prepare(&mut program);
            }
        }
        let mut tasks = None;
        if let Some(mut map) = open.maps_mut().find(|map| map.name() == TASKS_MAP) {
            map.reuse_fd(tree)?;
            // SAFETY: the map belongs to an object that is open.
            tasks = Some(unsafe { sys::bpf_map__fd(map.as_libbpf_object().as_ptr()) });
        }
        // SAFETY: the object is open, and nothing else refers to it.
        let status = unsafe { sys::bpf_object__prepare(open.as_libbpf_object().as_ptr()) };
        if status < 0 {
            return Err(libbpf_rs::Error::from_raw_os_error(-status));
        }

        let options = sys::bpf_map_create_opts { sz: size_of::<sys::bpf_map_create_opts>() as _, ..Default::default() };
        let slots = attachments.len() as u32;
        let hits = MapHandle::create(MapType::PercpuArray, Some("runner_hits"), 4, 8, slots, &options)?;
        let mut unfiltered = Vec::new();
        for ((slot, Attachment { selected, point }), own_length) in (0..).zip(attachments).zip(own_lengths) {
            let Some(mut program) = open.progs_mut().find(|it| is_guarded && it.name() == selected.name.as_str())
            else {
                continue;
            };
            let is_scoped = selected.scope == ProgramScope::Workload;
            if !is_scoped && !tasks.is_some_and(|tasks| guard::uses_map(&program, tasks)) {
                unfiltered.push(selected.name.clone());
            }
            let is_on_perf_event = matches!(program.prog_type(), ProgramType::Kprobe | ProgramType::Tracepoint);
            let guard = Guard {
                tree: is_scoped.then(|| tree.as_raw_fd()),
                hits: (hits.as_fd().as_raw_fd(), slot),
                is_session: matches!(point, AttachPoint::User(Uprobes { kind: LinkKind::Session, .. })),
                // In the kernel, the usual answer of 0 would keep the event from every other tracer and counter.
                answer: (is_on_perf_event && point.place().is_none()).into(),
                own_length,
            };
            guard.install(&mut program)?;
        }
        Ok(Self { object: open.load()?, hits, unfiltered })
    }

    pub fn hits(&self, position: usize) -> Result<u64> {
        Ok(abi::sum(&copies(&self.hits, &(position as u32).to_ne_bytes())?, 0))
    }
}

fn refusal(file: &File, attachments: &[Attachment], failure: &Failure) -> Problem {
    let (name, error, is_missing) = (&file.name, &failure.error, failure.errno.raw_os_error() == Some(libc::ESRCH));
    let problem = if let Some(program) = failure.refused_program() {
        Problem::input(format!("the kernel's verifier refused the program `{program}` of {name}"))
            .help("this is the end of its log, and the last line is the reason")
    } else if let Some(place) = unknown_place(file, attachments).filter(|_| is_missing) {
        Problem::input(format!("a section of {name} names `{place}`, which this kernel does not have"))
            .help("for `tp_btf`, write a tracepoint's name without its system; a function may have been inlined")
    } else if error.kind() == ErrorKind::PermissionDenied {
        Problem::run(format!("this kernel does not permit a program or a map of {name}"))
            .help("some hosts forbid a whole kind, such as `fentry`; try a tracepoint")
    } else {
        Problem::input(format!("cannot load {name}: {error}")).noticing_files(&failure.errno)
    };
    problem.output(&failure.log_tail())
}

/// A tracepoint or function that a section names, and that the kernel's BTF lacks.
fn unknown_place<'a>(file: &File, attachments: &'a [Attachment]) -> Option<&'a str> {
    let mut open = file.open().ok()?;
    open.progs_mut().filter(|program| program.prog_type() == ProgramType::Tracing).find_map(|mut program| {
        let (_, place) =
            attachments.iter().find(|it| program.name() == it.selected.name.as_str())?.selected.kind_and_place();
        program.set_attach_target(0, Some(place.to_owned())).is_err().then_some(place)
    })
}
