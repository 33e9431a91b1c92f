//! A probe with the user's own compiled BPF, as the scenario asks for it. The file is read after `setup` has run.

use std::path::PathBuf;

use super::{Probe, ProbeKind};
use crate::format::{Better, Metric};
use crate::plan::metrics::cost;
use crate::plan::scope::Scope;
use crate::problem::Problem;
use crate::scenario::{self, Buckets, Field, MapKind, Name, ObjectMap, Origin, ProgramScope, Short, Text};
use crate::units;

/// The percentiles that a histogram has as metrics, beside its `count`.
pub const PERCENTILES: [u64; 3] = [50, 90, 99];

#[derive(Clone, Debug)]
pub struct Object {
    /// Absolute.
    pub path: PathBuf,
    /// With none, each of the file's programs goes where its section's name says.
    pub programs: Vec<ObjectProgram>,
    pub maps: Vec<MapMetric>,
}

#[derive(Clone, Debug)]
pub struct ObjectProgram {
    pub name: Name,
    /// Where it is attached. With none, where its section's name says.
    pub place: Option<Probe>,
    pub scope: ProgramScope,
}

/// One entry of `maps`.
#[derive(Clone, Debug)]
pub struct MapMetric {
    /// `<probe>.<name>`.
    pub name: String,
    /// A map or a global variable.
    pub source: String,
    pub key: Option<u64>,
    pub field: Option<String>,
    /// `None` for a counter.
    pub buckets: Option<Buckets>,
    pub origin: Origin,
    /// The unit that the program measures in.
    unit: String,
    better: Better,
}

impl Object {
    /// `None` for a probe of another kind.
    pub fn of(name: &Name, probe: &scenario::Probe, scope: &Scope<'_>) -> Result<Option<Self>, Problem> {
        let Some(path) = &probe.object else {
            return probe.programs.keys().chain(probe.maps.keys()).next().map_or(Ok(None), |key| {
                Err(key.origin.problem("only an `object` has `programs` and `maps`").help("add `object: my.bpf.o`"))
            });
        };
        if let Some(action) = &probe.action {
            let problem = action.origin.problem("an `object` has no `action`: its own programs run");
            return Err(problem.help("remove it, and list what to read under `maps`"));
        }
        let programs = probe.programs.iter().map(|(own, program)| match program {
            Some(program) => ObjectProgram::new(own, program, scope),
            None => ObjectProgram::new(own, &scenario::ObjectProgram::default(), scope),
        });
        let object = Self {
            path: path.origin.folder().join(scope.get(path)?),
            programs: programs.collect::<Result<_, _>>()?,
            maps: probe
                .maps
                .iter()
                .map(|(own, map)| MapMetric::new(name, own, map, scope))
                .collect::<Result<_, _>>()?,
        };
        let mut seen = std::collections::HashSet::new();
        for map in &object.maps {
            if let Some((name, _)) = map.metrics().into_iter().find(|(name, _)| !seen.insert(name.clone())) {
                return Err(map.origin.problem(format!("the probe already has a metric `{name}`")));
            }
        }
        Ok(Some(object))
    }

    /// The metrics of a probe's `maps`, as far as the top-level params tell their units.
    pub fn possible_metrics(name: &Name, probe: &scenario::Probe, scope: &Scope<'_>) -> Vec<(String, Metric)> {
        let of_map = |(own, map): (&Name, &Short<_, ObjectMap>)| {
            let unit = if let Short::Long(map, _) = map { scope.optional(&map.unit).ok().flatten() } else { None };
            let counter = MapMetric::plain(name, own, unit);
            [counter.metrics(), MapMetric { buckets: Some(Buckets::Log2), ..counter }.metrics()].concat()
        };
        probe.maps.iter().flat_map(of_map).collect()
    }
}

impl ObjectProgram {
    fn new(name: &Name, program: &scenario::ObjectProgram, scope: &Scope<'_>) -> Result<Self, Problem> {
        let scenario::ObjectProgram { uprobe, uretprobe, usdt, tracepoint, kprobe, kretprobe, scope: reach } = program;
        let fields = [
            (ProbeKind::Uprobe, uprobe),
            (ProbeKind::Uretprobe, uretprobe),
            (ProbeKind::Usdt, usdt),
            (ProbeKind::Tracepoint, tracepoint),
            (ProbeKind::Kprobe, kprobe),
            (ProbeKind::Kretprobe, kretprobe),
        ];
        let given: Vec<(ProbeKind, &Text)> =
            fields.into_iter().filter_map(|(kind, field)| Some((kind, field.as_ref()?))).collect();
        let place = match given[..] {
            [] => None,
            [(kind, field)] => Some(Probe::at(&name.text, kind, &scope.get(field)?, &field.origin)?),
            [_, (_, second), ..] => {
                let problem = second.origin.problem(format!("the program `{}` has more than one place", name.text));
                return Err(problem.help("keep one; a glob such as `./app:json_*` stands for several functions"));
            }
        };
        Ok(Self { name: name.clone(), place, scope: scope.optional(reach)?.unwrap_or(ProgramScope::Workload) })
    }
}

impl MapMetric {
    fn plain(probe: &Name, name: &Name, unit: Option<String>) -> Self {
        Self {
            name: format!("{}.{}", probe.text, name.text),
            source: name.text.clone(),
            key: None,
            field: None,
            buckets: None,
            origin: name.origin.clone(),
            unit: unit.unwrap_or_else(|| "count".to_owned()),
            better: Better::Lower,
        }
    }

    fn new(
        probe: &Name,
        name: &Name,
        map: &Short<Field<MapKind>, ObjectMap>,
        scope: &Scope<'_>,
    ) -> Result<Self, Problem> {
        let usual_buckets = |kind| (kind == MapKind::Histogram).then_some(Buckets::Log2);
        let map = match map {
            Short::Scalar(kind) => {
                return Ok(Self { buckets: usual_buckets(scope.get(kind)?), ..Self::plain(probe, name, None) });
            }
            Short::Long(map, _) => map,
        };
        let usual = scope.optional(&map.kind)?.and_then(usual_buckets);
        if let Some(buckets) = map.buckets.as_ref().filter(|_| usual.is_none()) {
            return Err(buckets.origin.problem("only a histogram has `buckets`").help("add `type: histogram`"));
        }
        let plain = Self::plain(probe, name, scope.optional(&map.unit)?);
        Ok(Self {
            source: scope.optional(&map.map)?.unwrap_or(plain.source),
            key: scope.optional(&map.key)?.map(|key| key.0),
            field: scope.optional(&map.field)?,
            buckets: scope.optional(&map.buckets)?.or(usual),
            better: scope.optional(&map.better)?.unwrap_or(plain.better),
            ..plain
        })
    }

    /// For a histogram, its count comes first, and then its percentiles.
    pub fn metrics(&self) -> Vec<(String, Metric)> {
        let metric = Metric { better: Some(self.better), ..cost(self.stored_unit()) };
        if self.buckets.is_none() {
            return vec![(self.name.clone(), metric)];
        }
        let percentiles = PERCENTILES.map(|percent| (format!("{}.p{percent}", self.name), metric.clone()));
        std::iter::once((format!("{}.count", self.name), cost("count"))).chain(percentiles).collect()
    }

    pub fn stored_unit(&self) -> &str {
        units::parse_any_quantity(&format!("1 {}", self.unit)).and_then(|(_, unit)| unit).unwrap_or(&self.unit)
    }

    /// Converts a value as the program measured it to seconds or bytes.
    pub fn stored(&self, value: f64) -> f64 {
        units::parse_any_quantity(&format!("{value} {}", self.unit)).map_or(value, |(converted, _)| converted)
    }
}
