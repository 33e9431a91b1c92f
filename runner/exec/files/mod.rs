//! The files that variants run and read. Those in which they differ are levelled in the page cache, and all are watched
//! for a change in mid-run. None of it happens while an execution is timed.

mod find;
mod level;
mod mapped;
mod of_job;
mod script;
mod watch;

use std::collections::HashSet;
use std::path::Path;
use std::time::Instant;

use rustix::process::Pid;

pub use self::find::is_installed;
use self::find::{FileId, Invocation, Role, Used};
use self::level::Levelled;
use self::mapped::Mappings;
pub use self::of_job::{files_of, newer_code, used_files};
use self::watch::Watch;
use super::services::{Service, Services};
use crate::format::{Binary, Map, Order, Warning, WarningKind};
use crate::host::{Surroundings, page_cache};
use crate::plan::{self, Job, SHELL, Schedule, Work};
use crate::scenario::{PageCache, Restart};
use crate::symbols::Elf;

/// How much of one variant's files is levelled: programs first, then libraries, then data.
const BYTES_PER_VARIANT: u64 = 1 << 30;
/// Levelling is repeated once the rounds have taken this many times as long as it did.
const PAUSE_FACTOR: u32 = 9;
/// Data that all variants share is watched only up to this size, which takes in scripts and settings.
const LARGEST_SHARED_DATA: u64 = 1 << 20;

/// The files of one variant.
#[derive(Default)]
pub struct Files {
    workload: Option<Invocation>,
    services: Map<Invocation>,
    has_prepare: bool,
    has_conclude: bool,
    is_levelling: bool,
    /// Its case has other variants, and none of its executions has been followed yet.
    wants_mappings: bool,
    /// The files that were found last.
    known: HashSet<FileId>,
    /// The code that its first warm-up mapped, beyond what was known by then.
    mapped: Vec<Used>,
    /// The files that every variant of the case has, if it has several.
    shared: Option<HashSet<FileId>>,
    levelled: Vec<Levelled>,
    watches: Vec<Watch>,
    samples: u32,
    /// Why one of its files is not cached like another variant's.
    unevenness: Option<String>,
}

/// Decides when the files of variants whose rounds are interleaved are levelled.
#[derive(Default)]
pub struct Leveller {
    rounds: u32,
    next: Option<Instant>,
}

/// Tells the variants of a case what they share before any hook has run. That is all that can be known of the others
/// when a variant starts its services, or with `order: sequential` its rounds.
pub fn introduce(variants: &mut [impl AsMut<Files>], schedule: &Schedule) {
    let variants = &mut Vec::from_iter(variants.iter_mut().map(AsMut::as_mut));
    if variants.len() > 1 {
        if schedule.order == Order::Sequential || !variants[0].services.is_empty() {
            find_shared(variants);
        }
        for variant in variants {
            (variant.is_levelling, variant.wants_mappings) = (schedule.page_cache == PageCache::Level, true);
        }
    }
}

/// Returns each variant's files.
fn find_shared(variants: &mut [&mut Files]) -> Vec<Vec<Used>> {
    let used = Vec::from_iter(variants.iter().map(|variant| variant.find()));
    if variants.len() > 1 {
        let ids = used.iter().map(|files| HashSet::from_iter(files.iter().map(|file| file.id)));
        let shared = ids.reduce(|all: HashSet<_>, own| &all & &own);
        variants.iter_mut().for_each(|variant| variant.shared.clone_from(&shared));
    }
    used
}

impl Leveller {
    /// Call it before each round, those of the warm-up too. It comes before any `prepare`, which may empty the cache.
    pub fn before_round(&mut self, variants: &mut [impl AsMut<Files>]) {
        let variants = &mut Vec::from_iter(variants.iter_mut().map(AsMut::as_mut));
        self.rounds += 1;
        // The first `prepare` may build what the variants run, and the first warm-up may show more of it.
        let has_news = |it: &&mut Files| {
            self.rounds == 2 && it.has_prepare || it.mapped.iter().any(|file| !it.known.contains(&file.id))
        };
        if self.rounds == 1 || variants.iter().any(has_news) {
            let used = find_shared(variants);
            variants.iter_mut().zip(used).for_each(|(variant, used)| variant.adopt(&used));
            self.next = None;
        }
        let started = Instant::now();
        if self.next.is_some_and(|next| started < next) {
            return;
        }
        let levels_all = self.rounds == 1 || variants.iter().all(|variant| variant.may_level_again());
        // A new file is cold if only a part of it was used, unless a `conclude` has emptied the cache.
        let levels_new = variants.iter().all(|variant| !variant.has_conclude);
        let files = variants.iter_mut().flat_map(|variant| &mut variant.levelled);
        let is_due = |file: &&mut Levelled| levels_all && file.can_be_levelled() || levels_new && file.is_new();
        let mut files = Vec::from_iter(files.filter(is_due));
        // A file that is dropped and read by itself gets its own memory back, and with it the same luck in the processor's
        // caches for the whole run. Dropping all first deals the memory out anew.
        fastrand::shuffle(&mut files);
        files.iter().for_each(|file| file.evict());
        // The file that is read last is the warmest in the processor's caches.
        fastrand::shuffle(&mut files);
        files.into_iter().for_each(Levelled::level);
        self.next = Some(Instant::now() + started.elapsed() * PAUSE_FACTOR);
    }
}

/// Has the variants' warnings tell of the files that have not been left alike so far.
pub fn compare_levels(variants: &mut [impl AsMut<Files>]) {
    let variants = &mut Vec::from_iter(variants.iter_mut().map(AsMut::as_mut));
    for later in 1..variants.len() {
        let own = &variants[later].levelled;
        variants[later].unevenness = variants[..later].iter().find_map(|it| level::unevenness(&it.levelled, own));
    }
}

impl Files {
    pub fn new(job: &Job, surroundings: &Surroundings, services: &Services) -> Self {
        let invocation = |command: &plan::Command, surroundings: &Surroundings, env: &Map<String>| Invocation {
            words: command.words.clone(),
            surroundings: surroundings.clone(),
            named: env.values().cloned().collect(),
            service: None,
        };
        let mut workload = match &job.work {
            Work::Command(command) => Some(invocation(command, surroundings, &job.env)),
            Work::Builtin(_) => None,
        };
        if let (Some(workload), Some(stdin)) = (&mut workload, &job.stdin) {
            workload.named.push(stdin.to_string_lossy().into_owned());
        }
        let service = |Service { planned: it, surroundings, .. }: &Service| {
            let invocation = invocation(it.command()?, surroundings, &it.env);
            Some((it.name.clone(), Invocation { service: Some(it.restart), ..invocation }))
        };
        Self {
            workload,
            services: services.iter().filter_map(service).collect(),
            has_prepare: !job.hooks.prepare.is_empty(),
            has_conclude: !job.hooks.conclude.is_empty(),
            ..Self::default()
        }
    }

    /// How the record names the `program` of the workload or of a `service`. For a script it is the user's own program.
    pub fn binary(&self, service: Option<&str>, program: &Path) -> Binary {
        let is_script = |it: &&Invocation| matches!(&it.words[..], [shell, flag, _] if shell == SHELL && flag == "-c");
        let invocation = service.map_or(self.workload.as_ref(), |name| self.services.get(name));
        let program = invocation.filter(is_script).and_then(Invocation::main_program).unwrap_or_else(|| program.into());
        let script = || Binary { path: program.to_string_lossy().into_owned(), build_id: None };
        let elf = Elf::open(&program, &program.to_string_lossy()).inspect_err(|why| log::debug!("no build id: {why}"));
        elf.map_or_else(|_| script(), |elf| elf.describe())
    }

    /// Call it between the services' `setup` and their first start, after which their pages cannot be dropped.
    pub fn level_services(&mut self) {
        if self.is_levelling && !self.services.is_empty() {
            self.choose_levelled(&Vec::from_iter(self.find().into_iter().filter(|file| file.service.is_some())));
            self.levelled.iter_mut().for_each(Levelled::level);
        }
    }

    /// Whether the next warm-up is to wait before its exec, for [`Self::follow`].
    pub fn wants_mappings(&self) -> bool {
        self.wants_mappings
    }

    /// Starts to list the code that a warm-up maps.
    pub fn follow(&mut self, workload: Pid, cpus: &[usize]) -> Option<Mappings> {
        self.wants_mappings = false;
        Mappings::follow(workload, cpus).inspect_err(|why| log::debug!("cannot list the code that is run: {why}")).ok()
    }

    /// Call it when that warm-up has ended.
    pub fn add_mapped(&mut self, mappings: Mappings) {
        self.mapped.extend(mappings.files().into_iter().filter(|file| !self.known.contains(&file.id)));
    }

    /// Call it right before each timed execution, after its `prepare`.
    pub fn before_sample(&mut self) {
        self.watches.iter_mut().for_each(|watch| watch.look(self.samples));
        self.samples += 1;
        if self.has_prepare {
            // A program that was built again has entered the cache in its builder's way. A cold one is meant to be.
            let rebuilt = self.levelled.iter_mut().filter(|file| file.is_written() && file.can_be_levelled());
            let is_free = |file: &&mut Levelled| !file.is_pinned(&page_cache::mapped_inodes());
            rebuilt.filter(|file| file.is_cold() == Some(false)).filter(is_free).for_each(Levelled::level);
        }
    }

    /// `label` names the case and the variant.
    pub fn warnings(&self, label: &str) -> Vec<Warning> {
        let changed = self.watches.iter().find_map(|watch| Some((watch.path.display(), watch.changed_after()?)));
        let changed = changed.map(|(path, samples)| {
            let message =
                format!("{path} changed after sample {samples} of {label}, so its samples are of two versions");
            Warning::new(WarningKind::BinaryChanged, message)
                .advice("run again when nothing builds or replaces it, or measure a copy")
        });
        let uneven = self.unevenness.as_ref().map(|why| {
            let message =
                format!("the page cache could not be levelled for {label}, which can pass for a change: {why}");
            Warning::new(WarningKind::PageCache, message)
                .advice("compare copies in one folder that nothing else runs, or accept it with `page-cache: keep`")
        });
        changed.into_iter().chain(uneven).collect()
    }

    /// Programs come first, then libraries, then data.
    fn find(&self) -> Vec<Used> {
        let mut used = Vec::from_iter(self.services.values().chain(&self.workload).flat_map(Invocation::files));
        let named: HashSet<_> = used.iter().map(|file| file.id).collect();
        used.extend(self.mapped.iter().filter(|file| !named.contains(&file.id)).cloned());
        used.sort_by_key(|file| file.role);
        used
    }

    fn is_own(&self, file: &Used) -> bool {
        self.shared.as_ref().is_some_and(|shared| !shared.contains(&file.id))
    }

    fn adopt(&mut self, used: &[Used]) {
        self.known = used.iter().map(|file| file.id).collect();
        if self.is_levelling {
            self.choose_levelled(used);
        }
        for file in used {
            let is_watched = match (file.role, file.service) {
                // A service that runs on keeps the code that it started with, and any service may write its data.
                (_, Some(Restart::Never)) | (Role::Data, Some(_)) => false,
                (Role::Program | Role::Script, _) => true,
                (Role::Library, _) => self.is_own(file) || !is_installed(&file.path),
                (Role::Data, None) => self.is_own(file) || file.size <= LARGEST_SHARED_DATA,
            };
            if is_watched && self.watches.iter().all(|watch| watch.path != file.path) {
                self.watches.push(Watch::new(file.path.clone(), file.role, self.has_prepare || self.has_conclude));
            }
        }
    }

    fn choose_levelled(&mut self, used: &[Used]) {
        let own = Vec::from_iter(used.iter().filter(|file| self.is_own(file)));
        self.levelled.retain(|known| own.iter().any(|file| file.path == known.file.path));
        for file in own {
            if self.levelled.iter().all(|known| known.file.path != file.path && known.file.id != file.id) {
                let spent: u64 = self.levelled.iter().map(|known| known.length()).sum();
                self.levelled.push(Levelled::new(file.clone(), BYTES_PER_VARIANT - spent));
            }
        }
    }

    /// Levelling leaves every file cached, so one that is cold was dropped since, and perhaps on purpose. One that is
    /// pinned would be dropped only in part.
    fn may_level_again(&self) -> bool {
        let mapped = if self.levelled.is_empty() { Vec::new() } else { page_cache::mapped_inodes() };
        let mut files = self.levelled.iter().filter(|file| file.can_be_levelled());
        !files.any(|file| file.is_cold().unwrap_or(self.has_conclude) || file.is_pinned(&mapped))
    }
}
