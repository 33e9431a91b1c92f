//! System calls as a pprof profile, which sums over rounds as any other does. Each call is a stack of one frame.

use crate::format::Syscall;
use crate::profile::pprof::{Function, Line, Location, Profile, Sample, Strings, ValueType};

const COLUMNS: [(&str, &str); 3] = [("calls", "count"), ("errors", "count"), ("time", "nanoseconds")];

pub fn to_pprof(calls: &[Syscall]) -> Profile {
    let (mut profile, mut strings) = (Profile::default(), Strings::default());
    profile.sample_types =
        COLUMNS.map(|(kind, unit)| ValueType { kind: strings.id(kind), unit: strings.id(unit) }).into();
    profile.default_sample_type = profile.sample_types[0].kind;
    for (call, id) in calls.iter().zip(1..) {
        let values = [call.calls, call.errors, call.time * 1e9].map(|value| value.round() as i64).into();
        let lines = vec![Line { function_id: id, ..Line::default() }];
        profile.functions.push(Function { id, name: strings.id(&call.name), ..Function::default() });
        profile.locations.push(Location { id, lines, ..Location::default() });
        profile.samples.push(Sample { location_ids: vec![id], values, labels: Vec::new() });
    }
    Profile { strings: strings.0.into_iter().collect(), ..profile }
}

/// The mean of one execution, with the most time first. The file may come from anywhere, and the error is a reason.
pub fn from_pprof(profile: &Profile, executions: u32) -> Result<Vec<Syscall>, String> {
    let call = |sample: &Sample| {
        // Merging numbers the entries of each table from 1.
        let position = |id: u64| usize::try_from(id).ok()?.checked_sub(1);
        let location = profile.locations.get(position(*sample.location_ids.first()?)?)?;
        let function = profile.functions.get(position(location.lines.first()?.function_id)?)?;
        let [calls, errors, nanoseconds] = <[i64; 3]>::try_from(sample.values.as_slice()).ok()?;
        let mean = |sum: i64| sum as f64 / f64::from(executions.max(1));
        let name = profile.text(function.name).ok()?.to_owned();
        Some(Syscall { name, calls: mean(calls), errors: mean(errors), time: mean(nanoseconds) / 1e9 })
    };
    let is_table = COLUMNS.iter().enumerate().all(|(at, (kind, _))| profile.column(kind) == Some(at));
    let calls: Option<Vec<_>> = profile.samples.iter().map(call).collect();
    let mut calls = calls.filter(|_| is_table).ok_or("it is not a table of system calls")?;
    calls.sort_by(|a, b| b.time.total_cmp(&a.time));
    Ok(calls)
}
