//! A plan's probes as an instrument.

use super::Prober;
use super::set::ProbeSet;
use crate::format::{Map, Metric, Warning, WarningKind};
use crate::instrument::{Binding, Bound, Effect, Instrument, Instruments, Pass, Target, Vetting};
use crate::plan::{Job, Plan, Probe};
use crate::problem::Problem;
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
    fn vet_probe(&mut self, probe: &Probe, job: &Job, vetting: &mut Vetting) -> Result<(), Problem> {
        let service = job.services.iter().find(|service| Some(&service.name) == probe.target.as_ref());
        // A bare name is for PATH or the loader to find.
        let (binary, _) = probe.parts();
        if binary.contains('/') && probe.object.is_none() {
            vetting.file("binary to probe", &service.map_or(&job.cwd, |service| &service.cwd).join(binary));
        }
        probe.object.iter().for_each(|object| vetting.file("BPF object", &object.path));

        let (why, what) = match self.prober.get_or_insert_with(Prober::new) {
            Err(why) => {
                vetting.lacks_privileges = true;
                (why.clone(), "the probes are".to_owned())
            }
            Ok(prober) => match prober.lack(probe)? {
                Some(why) => (why, format!("the probe `{}` is", probe.name)),
                // Finding a library runs the loader that the target's binary names.
                None if vetting.files_may_change || !vetting.is_trusted => return Ok(()),
                None => {
                    let target = service.map_or_else(|| Target::workload(job), |it| Target::service(it, None))?;
                    return prober.check(probe, &target);
                }
            },
        };
        let message = format!("cannot attach the probe `{}`: {why}", probe.name);
        let problem = Problem { message, ..why.clone() }.at(probe.origin.location());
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

impl Instrument for Probes {
    fn vet(&mut self, job: &Job, vetting: &mut Vetting) {
        for probe in job.probes.iter().chain(&job.observers) {
            let vetted = self.vet_probe(probe, job, vetting);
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
        rounds * u64::from(self.observe == Observe::Apart && self.observers(job).next().is_some())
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
