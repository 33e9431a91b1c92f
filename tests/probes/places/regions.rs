//! Ranges of lines and of addresses, in programs whose passes are known.

use serde_json::{Map, Value, json};

use super::{LINKS, built, described, fixture, go_builds, metric, observe, shell};
use crate::support::{Folder, has_root};

/// The line of a fixture with a comment.
fn line(file: &str, comment: &str) -> usize {
    std::fs::read_to_string(fixture(file)).unwrap().lines().position(|line| line.contains(comment)).unwrap() + 1
}

fn region(file: &str, name: &str) -> Value {
    let [from, to] = ["from", "to"].map(|end| format!("{file}:{}", line(file, &format!("{name} {end}"))));
    json!({"binary": "./app", "from": from, "to": to})
}

/// Asserts each region's passes: those that begin, and of the outermost, those that end and those that do not.
#[track_caller]
fn expect(folder: &Folder, link: &str, file: &str, expected: &[(&str, [u32; 3])], context: &str) {
    let mut probes = Map::new();
    for (name, _) in expected {
        probes.insert(format!("{name}-count"), json!({"region": region(file, name)}));
        probes.insert((*name).to_owned(), json!({"region": region(file, name), "action": "latency"}));
    }
    observe(folder, link, &probes.into()).exits(0);
    let figures = |name| ["-count.calls", ".calls", ".dropped"].map(|it| metric(folder, &format!("{name}{it}")) as u32);
    let found = Vec::from_iter(expected.iter().map(|(name, _)| (*name, figures(name))));
    assert_eq!(found, expected, "{context}, {link}");
}

/// Asserts the page faults of each pass.
#[track_caller]
fn expect_faults(folder: &Folder, region: Value, each: f64, context: &str) {
    let probes = json!({"p": {"region": region, "action": "latency", "counters": ["page-faults"]}});
    observe(folder, LINKS[0], &probes).exits(0);
    let (calls, faults) = (metric(folder, "p.calls"), metric(folder, "p.page-faults"));
    // A process's first pass may fault in the page on which the kernel single-steps.
    assert!(calls >= 10.0 && (0.0..=1.0).contains(&(faults - each * calls)), "{context}: {faults} in {calls} passes");
}

#[test]
fn each_pass_through_lines_of_c_counts_once_whatever_the_compiler_made_of_them() {
    if !has_root() {
        return;
    }
    let expected = [
        ("touch", [21, 21, 0]),
        ("drain", [10, 10, 0]),
        ("skip", [100, 60, 40]),
        ("bail", [20, 10, 10]),
        ("descend", [110, 10, 0]),
        ("copied", [30, 30, 0]),
        ("choose", [10, 10, 0]),
        ("quit", [1, 0, 1]),
    ];
    for (command, link) in [
        ("cc -g -O0", LINKS[0]),
        ("cc -g -O2", LINKS[0]),
        ("cc -gdwarf-4 -gz -O3 -DEIGHT=8 -no-pie -fno-pie", LINKS[0]),
        ("clang -g -O0", LINKS[0]),
        ("clang -g -O2", LINKS[0]),
        ("clang -gline-tables-only -O1 -fno-omit-frame-pointer", LINKS[1]),
    ] {
        let folder = built(&format!("{command} -pthread"), "regions.c");
        expect(&folder, link, "regions.c", &expected, command);
        expect_faults(&folder, region("regions.c", "touch"), 24.0, command);
    }
}

#[test]
fn an_exception_leaves_a_region_in_each_instance_of_a_template() {
    if has_root() {
        for command in ["c++ -g -O0", "c++ -g -O2", "clang++ -g -O2"] {
            expect(&built(command, "regions.cc"), LINKS[0], "regions.cc", &[("parse", [60, 40, 20])], command);
        }
    }
}

#[test]
fn a_loop_of_rust_is_one_pass() {
    if has_root() {
        for command in ["rustc -g", "rustc -O -Cdebuginfo=line-tables-only"] {
            let folder = built(command, "places.rs");
            expect(&folder, LINKS[0], "places.rs", &[("fill", [20, 20, 0])], command);
            expect_faults(&folder, region("places.rs", "fill"), 16.0, command);
        }
    }
}

#[test]
fn a_region_of_go_follows_its_goroutine_while_the_stack_moves() {
    if !has_root() {
        return;
    }
    for command in go_builds() {
        let folder = built(&command, "places.go");
        expect(&folder, LINKS[0], "places.go", &[("handle", [60, 40, 20])], &command);
        assert!(metric(&folder, "handle.time") >= 0.04, "each pass sleeps for a millisecond");
        let probe = json!({"region": region("places.go", "handle"), "action": "latency", "counters": ["cs"]});
        observe(&folder, LINKS[0], &json!({"p": probe})).exits(2).says("goroutines share threads");
    }
}

#[test]
fn the_recorded_addresses_are_the_lines_and_serve_without_debug_information() {
    if !has_root() {
        return;
    }
    let folder = built("cc -g -O0 -pthread", "regions.c");
    let lines = region("regions.c", "touch");
    shell(&folder, "objcopy --only-keep-debug app app.debug && strip app && cp app bare");
    shell(&folder, "objcopy --add-gnu-debuglink=app.debug app");
    expect_faults(&folder, lines.clone(), 24.0, "with a debug file");
    let addresses = described(&folder, "p")["addresses"].clone();
    let [from, to] = ["from", "to"].map(|end| {
        let [address] = &addresses[end].as_array().unwrap()[..] else { panic!("{addresses}") };
        let address = address.as_str().unwrap();
        shell(&folder, &format!("addr2line -s -e app.debug {address}")).prints(lines[end].as_str().unwrap());
        u64::from_str_radix(&address[2..], 16).unwrap()
    });

    shell(&folder, "mv bare app");
    observe(&folder, LINKS[0], &json!({"p": {"region": lines}})).exits(2).says("has no line table");
    let between =
        |from: u64, to: u64| json!({"binary": "./app", "from": format!("{from:#x}"), "to": format!("{to:#x}")});
    expect_faults(&folder, between(from, to), 24.0, "by address");
    for (region, expected) in [
        (between(from + 1, to), format!("the instruction starts at {from:#x}")),
        (between(from, to + 1), format!("the instruction starts at {to:#x}")),
        (between(from, 8), "is known to hold 0x8".to_owned()),
        (between(to, from), "no path leads from".to_owned()),
    ] {
        observe(&folder, LINKS[0], &json!({"p": {"region": region}})).exits(2).says(&expected);
    }
}

#[test]
fn a_copy_with_no_code_for_the_first_line_is_warned_of_and_a_loop_must_hold_both_ends() {
    if !has_root() {
        return;
    }
    let source = "volatile int sink;
        static inline __attribute__((always_inline)) void step(int is_loud) {
            if (is_loud) sink = 1;
            sink += 2;
            sink *= 3;
        }
        int main(void) {
            step(1), step(0);
            while (sink < 100)
                sink += 7;
            sink = 0;
        }";
    let folder = Folder::new();
    shell(folder.write("app.c", source), "clang -g -O2 -o app app.c");
    let probes = |from, to| json!({"p": {"region": {"binary": "./app", "from": from, "to": to}}});
    observe(&folder, LINKS[0], &probes("app.c:3", "app.c:5")).exits(0).says("does not see 1 of the 2 copies");
    observe(&folder, LINKS[0], &probes("app.c:10", "app.c:11")).exits(2).says("must end in that body");
}

#[test]
fn the_body_of_a_vectorized_loop_is_warned_of_and_the_whole_loop_is_not() {
    if !has_root() {
        return;
    }
    let source = "float a[1024], b[1024]; volatile int turns = 1024;
        int main(void) {
            int last = turns;
            for (int i = 0; i < last; i++) {
                a[i] = a[i] * 3 + 1;
                b[i] += a[i];
            }
            turns = 0;
        }";
    let folder = Folder::new();
    folder.write("app.c", source);
    for (compiler, from, to, passes) in [
        ("cc -O1", 5, 6, Some(1024.0)),
        ("cc -O3", 5, 6, None),
        ("cc -O3", 4, 8, Some(1.0)),
        ("clang -O2", 5, 6, None),
        ("clang -O2", 4, 8, Some(1.0)),
    ] {
        shell(&folder, &format!("{compiler} -g -o app app.c"));
        let region = json!({"binary": "./app", "from": format!("app.c:{from}"), "to": format!("app.c:{to}")});
        let outcome = observe(&folder, LINKS[0], &json!({"p": {"region": region}})).exits(0);
        let trusted = (!outcome.stderr.contains("may stand for several turns")).then(|| metric(&folder, "p.calls"));
        assert_eq!(trusted, passes, "{compiler}, from line {from}");
    }
}

#[test]
fn lines_that_make_no_region_are_an_error() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    folder.write("a/util.c", "int a(int x)\n{\n\tx++;\n\n\treturn x;\n}\nint c(void)\n{\n\treturn 0;\n}\n");
    folder.write("b/util.c", "int a(int);\nint main(void)\n{\n\treturn a(-1);\n}\n");
    shell(&folder, "cc -g -o app a/util.c b/util.c");
    let probes = |from, to| json!({"p": {"region": {"binary": "./app", "from": from, "to": to}}});
    for (from, to, expected) in [
        ("util.c:3", "util.c:5", "2 files named `util.c`"),
        ("a/util.c:4", "a/util.c:5", "the nearest that has some: `a/util.c:3` and `a/util.c:5`"),
        ("a/util.c:3", "a/util.c:99", "no code for line 99"),
        ("a/util.c:3", "a/util.c:9", "has code for both lines 3 and 9"),
        ("utl.c:3", "utl.c:5", "/a/util.c`?"),
        ("a/util.c:5", "a/util.c:3", "`to` must come after `from`"),
        ("a/util.c:3", "b/util.c:4", "must be in one file"),
        ("a/util.c:3", "0x1210", "give two lines, or two addresses"),
        ("a/util.c", "a/util.c:5", "neither a line nor an address"),
    ] {
        observe(&folder, LINKS[0], &probes(from, to)).exits(2).says(expected);
    }
    observe(&folder, LINKS[0], &probes("./a/util.c:3", "./a/util.c:5")).exits(0);
    assert_eq!(metric(&folder, "p.calls"), 1.0);
    shell(
        &folder,
        "cc -g -gsplit-dwarf -c -o a.o a/util.c && cc -g -gsplit-dwarf -c -o b.o b/util.c && cc -o app a.o b.o",
    );
    observe(&folder, LINKS[0], &probes("a/util.c:3", "a/util.c:5")).exits(0);
    assert_eq!(metric(&folder, "p.calls"), 1.0);
    shell(&folder, "rm a.dwo");
    observe(&folder, LINKS[0], &probes("a/util.c:3", "a/util.c:5")).exits(2).says("-gsplit-dwarf");
}
