use std::fs::{self, File};
use std::io::Write;

use super::{Scratch, name};
use crate::symbols::jit::JitMap;
use crate::symbols::{Symbolizer, Unresolved, vdso_image};

#[test]
fn a_file_is_read_again_once_it_has_changed() {
    let scratch = Scratch::with("c++ -O1 -o first $NATIVE; objcopy --redefine-sym f=g first second");
    let (offset, path) = (scratch.offset("first", "f"), scratch.path("app"));
    let mut symbolizer = Symbolizer::default();
    for (change, expected) in [
        ("cp first app", "f"),
        ("cp second new; mv new app", "g"),
        ("truncate -s 100 app", "is truncated or corrupt"),
        ("cat first >app", "f"),
    ] {
        scratch.run(change);
        let found = name(symbolizer.image(&File::open(&path).unwrap(), None).and_then(|it| it.resolve_offset(offset)));
        symbolizer.end_execution();
        assert!(found == expected || expected.len() > 1 && found.contains(expected), "after `{change}`: {found}");
    }
}

#[test]
fn the_vdso_names_what_objdump_finds_in_it() {
    let scratch = Scratch::with("true");
    fs::write(scratch.path("vdso"), vdso_image().unwrap()).unwrap();
    let symbols = scratch.run("objdump --dynamic-syms vdso | grep 'F .*_clock_gettime$'");
    // Its addresses are its offsets.
    let offset = u64::from_str_radix(&symbols[..16], 16).unwrap();
    let mut symbolizer = Symbolizer::default();
    assert!(name(symbolizer.vdso(offset)).ends_with("clock_gettime"));
    assert_eq!(symbolizer.vdso(0), Err(Unresolved::Outside));
    let listing = scratch.run(&format!("objdump -d --start-address={offset} --stop-address={} vdso", offset + 5));
    if let Some((_, jump)) = listing.split_once("jmp") {
        let target = u64::from_str_radix(jump.split_whitespace().next().unwrap(), 16).unwrap();
        assert!(name(symbolizer.vdso(target + 8)).ends_with("clock_gettime"));
    }
}

#[test]
fn a_jit_map_is_followed_as_it_grows_and_when_it_starts_over() {
    let scratch = Scratch::with("true");
    let (path, mut map) = (scratch.path("perf-1.map"), JitMap::default());
    let mut names = |addresses: &[u64]| addresses.iter().map(|at| name(map.resolve(&path, *at))).collect::<Vec<_>>();
    let outside = "?? outside any function";
    assert_eq!(names(&[0x1000]), ["?? the process wrote no perf map"]);

    let mut file = File::create(&path).unwrap();
    write!(file, "1000 100 JS:*run app.js:3\nnoise\n0x2000 0x10 java\nffffffffffffffff 2 wraps\n3000 10 ha").unwrap();
    assert_eq!(
        names(&[0x10ff, 0x1100, 0x2000, 0x3000, u64::MAX]),
        ["JS:*run app.js:3", outside, "java", outside, outside]
    );

    write!(file, "lf\n1080 10 recompiled\n").unwrap();
    assert_eq!(names(&[0x3000, 0x1080, 0x1000, 0x2000]), ["half", "recompiled", outside, "java"]);

    fs::write(&path, format!("2000 8 {}\n", "x".repeat(200))).unwrap();
    assert_eq!(names(&[0x2000, 0x3000]), ["x".repeat(200), outside.to_owned()]);

    for replacement in ["mv perf-1.map real; ln -s real perf-1.map", "rm perf-1.map; mkfifo perf-1.map"] {
        scratch.run(replacement);
        assert!(names(&[0x2000])[0].starts_with("?? cannot read"));
    }
}

#[test]
fn a_jit_map_is_found_by_process_id() {
    let pid = std::process::id();
    let name_of_map = format!("perf-{pid}.map");
    let mut map = tempfile::Builder::new().prefix(&name_of_map).rand_bytes(0).tempfile_in("/tmp").unwrap();
    writeln!(map, "1000 10 generated").unwrap();
    assert_eq!(name(Symbolizer::default().jit(&JitMap::path(pid), 0x1008)), "generated");
}
