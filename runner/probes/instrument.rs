//! A plan's probes as an instrument.

use super::Prober;
use super::object::{self, ObjectProbe};
use super::place::KernelPlace;
use super::set::ProbeSet;
use crate::format::{Map, Metric, Warning, WarningKind};
use crate::instrument::{Binding, Bound, Effect, Instrument, Instruments, Pass, Target, Vetting, files_to_locate};
use crate::plan::{Job, Plan, Probe, ProbeKind};
use crate::problem::{Fault, Problem};
use crate::scenario::Observe;

struct Probes {
    observe: Observe,
    /// `None` until a job has a probe.
    prober: Option<Result<Prober, Problem>>,
    /// Why each top-level probe that this host cannot have is missing.
    lacking: Map<String>,
}

pub fn instruments<'p>(plan: &'p Plan<'p>, _: &mut Vetting) -> Instruments<'p> {
    vec![Box::new(Probes { observe: plan.schedule.observe, prober: None, lacking: Map::new() })]
}

impl Probes {
    fn vet_probe(
        &mut self,
        probe: &Probe,
        job: &Job,
        has_own_root: bool,
        vetting: &mut Vetting,
    ) -> Result<(), Problem> {
        let service = job.services.iter().find(|service| Some(&service.name) == probe.target.as_ref());
        // A bare name is for PATH or the loader to find.
        let (binary, _) = probe.parts();
        let is_located_later = service.is_none() && !probe.is_in_kernel() && has_own_root;
        let path = (binary.contains('/') && probe.object.is_none() && !is_located_later)
            .then(|| service.map_or(&job.cwd, |service| &service.cwd).join(binary));
        path.iter().for_each(|path| vetting.file("binary to probe", path));
        probe.object.iter().for_each(|object| vetting.file("BPF object", &object.path));

        let (why, what) = match self.prober.get_or_insert_with(Prober::new) {
            Err(why) => {
                vetting.lacks_privileges = true;
                (why.clone(), "the probes are".to_owned())
            }
            Ok(prober) => match lack(prober, probe)? {
                Some(why) => (why, format!("the probe `{}` is", probe.name)),
                None if vetting.files_may_change || is_located_later => return Ok(()),
                // Finding a library runs the loader that the target's binary names.
                None if !vetting.is_trusted => {
                    let is_function = matches!(probe.kind, ProbeKind::Uprobe | ProbeKind::Uretprobe);
                    let path = path.filter(|path| is_function && path.is_file());
                    return path.map_or(Ok(()), |path| prober.finder.check_function(probe, &path));
                }
                None => {
                    let target = service.map_or_else(|| Target::workload(job), |it| Target::service(it, None))?;
                    return check_place(prober, probe, &target);
                }
            },
        };
        let problem =
            why.clone().prefixed(&format!("cannot attach the probe `{}`:", probe.name)).at(probe.origin.location());
        if probe.required {
            return Err(problem);
        }
        vetting.note(Effect::Missing, problem);
        let warning = Warning::new(WarningKind::MissingProbe, format!("{what} missing: {why}"));
        vetting.warn(Warning { advice: why.help, ..warning });
        self.lacking.insert(probe.name.clone(), why.message);
        Ok(())
    }

    fn observers<'j>(&self, job: &'j Job) -> impl Iterator<Item = &'j Probe> {
        job.observers.iter().filter(|probe| !self.lacking.contains_key(&probe.name))
    }
}

/// Why this host cannot have a probe, though it has uprobes. Fails if a place in the kernel is wrong.
fn lack(prober: &Prober, probe: &Probe) -> Result<Option<Problem>, Problem> {
    if !probe.is_in_kernel() {
        return Ok(probe.object.as_ref().and_then(|object| object::lack(prober, probe, object)));
    }
    match KernelPlace::find_before_setup(probe).and_then(|_| prober.program_in_kernel(probe, None)) {
        Err(problem) if problem.fault == Fault::Input => Err(problem),
        found => Ok(found.err()),
    }
}

/// Fails if the place of a probe on a program is wrong, or cannot be probed safely.
fn check_place(prober: &Prober, probe: &Probe, process: &Target) -> Result<(), Problem> {
    match &probe.object {
        // The dynamic loader is run in that folder, which may be made later, as `{{ tmp }}` is.
        _ if !process.surroundings.cwd.is_dir() => Ok(()),
        Some(object) => ObjectProbe::new(prober, probe, object, process).map(drop),
        None if probe.is_in_kernel() => KernelPlace::find(probe).map(drop),
        None => prober.finder.find(probe, process, prober.may_use_uretprobe(probe)).map(drop),
    }
}

impl Instrument for Probes {
    fn vet(&mut self, job: &Job, vetting: &mut Vetting) {
        let has_own_root = !files_to_locate(job).is_empty();
        for probe in job.probes.iter().chain(&job.observers) {
            let vetted = self.vet_probe(probe, job, has_own_root, vetting);
            vetting.need(vetted);
        }
    }

    fn metrics(&self, job: &Job) -> Map<Metric> {
        job.probe_metrics()
    }

    fn missing(&self, job: &Job) -> Map<String> {
        let lost = job.observers.iter().filter_map(|probe| Some((probe, self.lacking.get(&probe.name)?)));
        lost.flat_map(|(probe, why)| probe.metrics().map(|(name, _)| (name, why.clone()))).collect()
    }

    fn executions(&self, job: &Job, rounds: u64) -> u64 {
        let scouting = u64::from(!files_to_locate(job).is_empty());
        scouting + rounds * u64::from(self.observe == Observe::Apart && self.observers(job).next().is_some())
    }

    fn bind<'a>(&'a self, binding: &Binding<'a, '_>) -> Result<Vec<Bound<'a>>, Problem> {
        let Some(Ok(prober)) = &self.prober else { return Ok(Vec::new()) };
        let is_aimed = |probe: &&Probe| probe.target.as_deref() == binding.service;
        let mut timed = Vec::from_iter(binding.job.probes.iter().filter(is_aimed));
        let mut apart = Vec::from_iter(self.observers(binding.job).filter(is_aimed));
        if self.observe == Observe::Together {
            timed.append(&mut apart);
        }
        let bind = |(probes, pass): (Vec<&Probe>, Pass)| {
            let set = ProbeSet::new(prober, &probes, binding.target.clone(), pass == Pass::Every)?;
            Ok(Bound { collector: Box::new(set), pass, rank: binding.rank() })
        };
        let sets = [(timed, Pass::Every), (apart, Pass::Own("with the probes".to_owned()))];
        sets.into_iter().filter(|(probes, _)| !probes.is_empty()).map(bind).collect()
    }
}
