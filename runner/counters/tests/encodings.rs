//! Events against made-up hosts. The expected numbers follow from the formats, by hand.

use tempfile::TempDir;

use super::event;
use crate::counters::catalog::Catalog;
use crate::counters::encoding::Encoding;
use crate::counters::open::{must_exclude_guests, settings};
use crate::plan::Mode;

/// A file under `event_source/devices` on each line, then its content.
const SERVER: &str = "cpu/type 4
cpu/format/event config:0-7,32-35
cpu/format/umask config:8-15
cpu/format/inv config:23
cpu/format/threshold config1:0-15
cpu/format/filter config2:60-63
cpu/format/broken config:9-64
cpu/events/mem-loads event=0xcd,umask=0x1,threshold=3
cpu/events/lines event=0x2e
cpu/events/lines.scale 6.103515625e-5
cpu/events/lines.unit MiB
cpu/events/waits event=7,umask=?
cpu/events/stall event=9
cpu/events/stall.unit msec
cpu/events/twin event=1
msr/type 9
msr/format/event config:0-63
msr/events/tsc event=0x00
msr/events/twin event=0x02
msr/events/margin event=0x07
msr/events/margin.snapshot 1
intel_pt/type 10
power/type 11
power/cpumask 0
power/events/energy-pkg event=0x02
uncore_imc_0/type 12
uncore_imc_0/cpumask 0,28";

const HYBRID: &str = "cpu_core/type 4
cpu_core/cpus 0-3
cpu_core/format/event config:0-7
cpu_core/format/umask config:8-15
cpu_core/events/slots event=0x00,umask=0x4
cpu_core/events/mem-stores event=0xcd,umask=0x2
cpu_atom/type 8
cpu_atom/cpus 4-5
cpu_atom/format/event config:0-7
cpu_atom/format/umask config:8-15
cpu_atom/events/mem-stores event=0xd0,umask=0x6";

fn host(devices: &str) -> (TempDir, Catalog) {
    let root = TempDir::new().unwrap();
    let devices = devices.lines().map(|line| format!("sys/bus/event_source/devices/{line}"));
    let tracing = ["proc/mounts none /t tracefs rw 0 0", "t/events/sched/enable 0"]
        .into_iter()
        .chain(["t/events/sched/sched_switch/id 316", "t/events/sched/sched_stat_runtime/id 300"]);
    for line in devices.chain(tracing.map(str::to_owned)) {
        let (path, content) = line.split_once(' ').unwrap();
        let path = root.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("{content}\n")).unwrap();
    }
    let catalog = Catalog::at(root.path());
    (root, catalog)
}

/// The type and the first three words of each part, as the kernel is given them.
fn numbers(catalog: &Catalog, name: &str) -> Vec<(u32, [u64; 3])> {
    let parts = catalog.encode(&event(name)).unwrap().parts;
    let attrs = parts.iter().map(|part| *settings(part, Mode::Both).attrs());
    attrs.map(|attrs| (attrs.type_, [attrs.config, attrs.config1, attrs.config2])).collect()
}

#[track_caller]
fn assert_missing(catalog: &Catalog, name: &str, words: &str) {
    let problem = catalog.encode(&event(name)).unwrap_err();
    let said = format!("{problem}: {}", problem.help.as_deref().unwrap_or_default());
    assert!(said.contains(words), "{name}: {said}");
}

#[test]
fn terms_land_in_the_bits_that_sysfs_names() {
    let (_root, catalog) = host(SERVER);
    for (name, type_id, config) in [
        ("cycles", 0, [0, 0, 0]),
        ("r01c2", 4, [0x1c2, 0, 0]),
        ("cpu/event=0x3c,umask=1,inv/", 4, [0x80_013c, 0, 0]),
        ("cpu/event=0x28f,umask=3/", 4, [0x2_0000_038f, 0, 0]),
        ("cpu/umask=2,config=0xff11,config1=5,filter=0xa/", 4, [0x211, 5, 0xa << 60]),
        ("cpu/r1a8,inv/", 4, [0x80_01a8, 0, 0]),
        ("mem-loads", 4, [0x1cd, 3, 0]),
        ("cpu/threshold=28,MEM-LOADS/", 4, [0x1cd, 28, 0]),
        ("cpu/waits,umask=2/", 4, [0x207, 0, 0]),
        ("cpu/LLC-load-misses/", 3, [0x10002, 0, 0]),
        ("tsc", 9, [0, 0, 0]),
        ("msr/event=0xffffffffffffffff/", 9, [u64::MAX, 0, 0]),
        ("sched:sched_switch", 2, [316, 0, 0]),
    ] {
        assert_eq!(numbers(&catalog, name), [(type_id, config)], "{name}");
    }
    assert_eq!(catalog.tracefs().unwrap().names(), ["sched:sched_stat_runtime", "sched:sched_switch"]);
}

#[test]
fn times_become_seconds_and_sizes_bytes() {
    let (_root, catalog) = host(SERVER);
    for (name, scale, unit) in
        [("lines", 64.0, "B"), ("stall", 1e-3, "s"), ("sched:sched_stat_runtime", 1e-9, "s"), ("tsc", 1.0, "count")]
    {
        let part = &catalog.encode(&event(name)).unwrap().parts[0];
        assert_eq!((part.scale, part.unit.as_str()), (scale, unit), "{name}");
    }
}

#[test]
fn what_a_host_lacks_has_its_reason() {
    let (_root, catalog) = host(SERVER);
    for (name, words) in [
        ("cpu/umask=0x100/", "does not fit the 8 bits of `umask`"),
        ("cpu/event=0x1000/", "12 bits"),
        ("cpu/umsak=1/", "did you mean `umask`?"),
        ("cpu/event=0xcd,ldlat=30/", "would count 0"),
        ("cpu/broken=1/", "cannot read"),
        ("cpu/waits/", "needs a value for `umask`"),
        ("cpu/lines,stall/", "two events"),
        ("cpu/lines.scale/", "has no event"),
        ("msr/cycles/", "has no event"),
        ("mrs/tsc/", "did you mean `msr`?"),
        ("mem-lods", "did you mean `mem-loads`?"),
        ("twin", "name one, as in `cpu/twin/`"),
        ("margin", "not a count"),
        ("intel_pt/config=1/", "counts nothing"),
        ("energy-pkg", "cannot follow one workload"),
        ("uncore_imc/cas_count_read/", "cannot follow one workload"),
        ("sched:sched_swich", "did you mean `sched:sched_switch`?"),
    ] {
        assert_missing(&catalog, name, words);
    }
    assert_missing(&host("msr/type 9").1, "cpu/event=0x3c/", "no hardware counters");
}

#[test]
fn a_hybrid_processor_counts_on_each_kind_of_core() {
    let (_root, catalog) = host(HYBRID);
    for (name, parts, is_partial) in [
        ("instructions", &[(0, 0x8_0000_0001), (0, 0x4_0000_0001)][..], false),
        ("LLC-loads", &[(3, 0x8_0000_0002), (3, 0x4_0000_0002)], false),
        ("r01c2", &[(8, 0x1c2), (4, 0x1c2)], false),
        ("mem-stores", &[(8, 0x6d0), (4, 0x2cd)], false),
        ("page-faults", &[(1, 2)], false),
        ("cpu_atom/cycles/", &[(0, 0x8_0000_0000)], true),
        ("cpu_core/slots/", &[(4, 0x400)], true),
    ] {
        let found = numbers(&catalog, name).into_iter().map(|(type_id, config)| (type_id, config[0]));
        assert_eq!(Vec::from_iter(found), parts, "{name}");
        assert_eq!(catalog.encode(&event(name)).unwrap().is_partial, is_partial, "{name}");
    }
    assert_eq!(catalog.encode(&event("cycles")).unwrap().parts[0].cores.as_ref().unwrap().cpus, [4, 5]);
    assert_missing(&catalog, "slots", "as in `cpu_core/slots/`");
    assert_missing(&catalog, "cpu/event=0x3c/", "`cpu_atom` and `cpu_core`");

    let (_root, offline) = host(&HYBRID.replace("cpus 4-5", "cpus "));
    assert_eq!(numbers(&offline, "instructions"), [(0, [0x4_0000_0001, 0, 0])]);
    assert_eq!(numbers(&offline, "slots"), [(4, [0x400, 0, 0])]);
}

#[test]
fn guests_are_left_out_only_for_a_pmu_that_insists() {
    for (counts_guests, leaves_them_out, expected) in [
        (Err(libc::EOPNOTSUPP), Ok(()), true),
        (Ok(()), Err(libc::EINVAL), false),
        (Ok(()), Ok(()), false),
        (Err(libc::EINVAL), Err(libc::EINVAL), false),
    ] {
        let pmu = |builder: &perf_event::Builder<'_>| {
            let answer = if builder.attrs().exclude_guest() == 1 { leaves_them_out } else { counts_guests };
            answer.map_err(std::io::Error::from_raw_os_error)
        };
        assert_eq!(must_exclude_guests(&Encoding::new(0, 0), pmu), expected, "{counts_guests:?}, {leaves_them_out:?}");
    }
}
