//! Multiplexing and kinds of core on the real kernel. An event that is bound to one CPU is enabled but not running
//! while its task is on another, just as one that waits for a counter or for its kind of core is.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use rustix::process::Pid;

use super::event;
use crate::counters::Counters;
use crate::counters::catalog::Catalog;
use crate::counters::counting::Counting;
use crate::counters::encoding::{Cores, Encoded, Encoding};
use crate::counters::group::Member;
use crate::format::Sample;
use crate::host::cpus;
use crate::instrument::{Attached, Execution};
use crate::plan::{Event, Mode};

const SPIN: &str = "i=0; while [ $i -lt 20000 ]; do i=$((i+1)); done";

fn two_cpus() -> Option<[usize; 2]> {
    let found = cpus::current().first_chunk().copied();
    if found.is_none() {
        crate::skip::skip("it needs two CPUs");
    }
    found
}

/// `task-clock` under another name, with a part for each CPU and the CPUs of the kind that it is said to be of.
fn clock(name: &str, parts: &[(Option<usize>, &[usize])], is_partial: bool) -> Member {
    let event = Event { name: name.to_owned(), mode: Mode::User, ..event("task-clock") };
    let whole = Catalog::host().encode(&event).unwrap().parts.remove(0);
    let part = |(cpu, kind): &(Option<usize>, &[usize])| {
        let cores = (!kind.is_empty()).then(|| Cores { pmu: format!("{kind:?}"), cpus: kind.to_vec() });
        Encoding { cpu: *cpu, cores, ..whole.clone() }
    };
    Member { event, encoded: Encoded { parts: parts.iter().map(part).collect(), is_partial } }
}

/// Counts a shell that spins on one CPU, and then has a child spin on another. `whole` is its true time.
fn count(mut groups: Vec<Vec<Member>>, [first, second]: [usize; 2]) -> Sample {
    groups.push(vec![clock("whole", &[(None, &[])], false)]);
    let work = format!("{SPIN}; taskset -c {second} sh -c '{SPIN}'; true");
    let mut shell = Command::new("taskset");
    shell.args(["-c", &first.to_string(), "sh", "-c", "echo; read go; exec sh -c \"$0\"", &work]);
    let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let counting = Counting::start(&groups, &[], Pid::from_child(&child));
    child.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert!(child.wait().unwrap().success());
    let mut sample = Sample::default();
    Box::new(counting.unwrap()).finish(&Execution::default(), &mut sample).unwrap();
    sample
}

/// Both are readings of one clock over one stretch, so load does not part them.
#[track_caller]
fn assert_is_whole(sample: &Sample, value: f64) {
    assert!((value / sample.metrics["whole"] - 1.0).abs() < 0.03, "{value} in {sample:?}");
}

#[test]
fn a_multiplexed_value_is_scaled_and_marked() {
    let Some([a, b]) = two_cpus() else { return };
    let on = |name, cpu| clock(name, &[(Some(cpu), &[])], false);
    let sample = count(vec![vec![on("a", a), on("with-a", a)], vec![on("b", b)]], [a, b]);
    for name in ["a", "with-a", "b"] {
        assert_is_whole(&sample, sample.metrics[name]);
    }
    assert!((sample.running["a"] + sample.running["b"] - 1.0).abs() < 0.01, "{sample:?}");
    assert!((sample.running["a"] - sample.running["with-a"]).abs() < 0.01, "{sample:?}");
    assert!(!sample.running.contains_key("whole"));
}

#[test]
fn an_event_that_never_ran_is_missing() {
    let Some([a, b]) = two_cpus() else { return };
    let away = |name| clock(name, &[(Some(b), &[])], false);
    let groups = vec![vec![away("lone")], vec![away("x"), away("y")], vec![clock("kind", &[(Some(b), &[b])], true)]];
    let sample = count(groups.into_iter().chain([vec![clock("here", &[(Some(a), &[])], false)]]).collect(), [a, a]);
    assert_eq!(Vec::from_iter(sample.metrics.keys()), ["here", "whole"]);
    assert!(sample.running.is_empty(), "{sample:?}");
    for (name, why) in [("lone", "it never ran"), ("y", "its group never ran"), ("kind", "that kind of core")] {
        assert!(sample.missing[name].contains(why), "{sample:?}");
    }
}

#[test]
fn kinds_of_core_are_summed_and_not_taken_for_multiplexing() {
    let Some([a, b]) = two_cpus() else { return };
    let both = |name| clock(name, &[(Some(a), &[a]), (Some(b), &[b])], false);
    let groups = vec![
        vec![both("both"), clock("software", &[(None, &[])], false), clock("a", &[(Some(a), &[a])], true), both("too")],
        vec![clock("b", &[(Some(b), &[b])], true)],
        vec![clock("interrupted", &[(Some(a), &[a, b])], true)],
    ];
    let sample = count(groups, [a, b]);
    for name in ["both", "too", "software", "interrupted"] {
        assert_is_whole(&sample, sample.metrics[name]);
    }
    assert_is_whole(&sample, sample.metrics["a"] + sample.metrics["b"]);
    assert_eq!(Vec::from_iter(sample.running.keys()), ["interrupted"], "{sample:?}");
}

#[test]
fn a_group_that_cannot_be_scheduled_is_missing_before_anything_runs() {
    let Some([a, b]) = two_cpus() else { return };
    cpus::pin(&[a]).unwrap();
    let group =
        |cpus: [usize; 2]| vec![clock("x", &[(Some(cpus[0]), &[])], false), clock("y", &[(Some(cpus[1]), &[])], false)];
    for (cpus, why) in [([a, b], "the kernel refused to add `y`"), ([b, b], "too few counters are free")] {
        let mut counters = Counters::default();
        counters.add(group(cpus), false).unwrap();
        assert!(!counters.is_active());
        assert_eq!(counters.missing().filter(|(_, reason)| reason.contains(why)).count(), 2);
        let refusal = counters.add(group(cpus), true).unwrap_err().message;
        assert!(refusal.starts_with("`x` is required, but its group cannot be scheduled"), "{refusal}");
    }
    let mut counters = Counters::default();
    counters.add(group([a, a]), true).unwrap();
    assert!(counters.is_active());
}
