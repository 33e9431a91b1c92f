//! Stripped Go binaries, in each layout of the table and each way of linking.

use std::path::Path;
use std::process::Command;

use object::{Object, ObjectSegment, ObjectSymbol};

use super::{ask, frames, functions, symbolize, tool};
use crate::support::{Folder, Outcome, installed_go, repo};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Link {
    Plain,
    Pie,
    Cgo,
    /// Before Go 1.26 its table has no section of its own.
    CgoPie,
    /// lld leaves pointers zero in the file.
    CgoPieByLld,
}

use Link::{Cgo, CgoPie, CgoPieByLld, Pie, Plain};

#[test]
fn the_systems_go_agrees() {
    agree(Path::new("go"), &[Plain, Pie, Cgo, CgoPie, CgoPieByLld]);
}

#[test]
fn go_1_27_agrees() {
    installed_go("1.27").inspect(|go| agree(go, &[Plain, Cgo]));
}

#[test]
fn go_1_26_agrees() {
    installed_go("1.26").inspect(|go| agree(go, &[Plain, Pie, Cgo, CgoPie, CgoPieByLld]));
}

#[test]
fn go_1_17_agrees() {
    installed_go("1.17").inspect(|go| agree(go, &[Plain, Cgo, CgoPie]));
}

#[test]
fn go_1_15_agrees() {
    installed_go("1.15").inspect(|go| agree(go, &[Plain, Cgo, CgoPie]));
}

fn agree(go: &Path, links: &[Link]) {
    let folder = Folder::new();
    for &link in links {
        build(go, link, &folder);
        tool(&folder, &["strip", "-o", "stripped", "whole"]);
        tool(&folder, &["llvm-objcopy", "--strip-all", "whole", "stripped-by-llvm"]);
        tool(&folder, &["llvm-objcopy", "--strip-sections", "whole", "sectionless"]);
        lines_agree(go, link, &folder);
        inlined_calls_agree(link, &folder);
    }
}

fn go_command(go: &Path) -> Command {
    let mut command = Command::new(go);
    command.env_remove("GOROOT").env("CC", "cc").env("GOFLAGS", "").env("GOTOOLCHAIN", "local");
    command
}

fn build(go: &Path, link: Link, folder: &Folder) {
    // A copy is in no repository, whose state the build would want to record.
    for name in ["go.mod", "main.go", "cgo.go"] {
        folder.write(name, std::fs::read(repo("tests/fixtures/symbols/go").join(name)).unwrap());
    }
    let mut command = go_command(go);
    command.current_dir(folder.path("")).env("CGO_ENABLED", if matches!(link, Plain | Pie) { "0" } else { "1" });
    command.args(["build", "-o", "whole"]);
    command.args(matches!(link, Pie | CgoPie | CgoPieByLld).then_some("-buildmode=pie"));
    command.args((link == CgoPieByLld).then_some("-ldflags=-extldflags=-fuse-ld=lld"));
    Outcome::of(&mut command).exits(0);
}

/// At the first, middle and last byte of every Go function.
fn lines_agree(go: &Path, link: Link, folder: &Folder) {
    let functions = functions(folder, "whole");
    let go_code = functions["runtime.text"].0..functions["runtime.etext"].0;
    let sized = functions.values().filter(|(start, size)| go_code.contains(start) && *size > 0);
    let addresses: Vec<u64> = sized.flat_map(|(start, size)| [*start, start + size / 2, start + size - 1]).collect();
    let printed = ask(folder, go_command(go).args(["tool", "addr2line", twin_for_addr2line(folder)]), &addresses);
    let expected: Vec<&str> = printed.lines().collect();
    assert_eq!(expected.len(), 2 * addresses.len());
    for binary in ["stripped", "stripped-by-llvm", "sectionless"] {
        let mut named = 0;
        for (answer, theirs) in symbolize(folder, binary, &addresses).iter().zip(expected.chunks(2)) {
            // It names the function before the address even where that has ended, and then gives no line.
            if theirs[1].ends_with(":-1") || theirs[1].ends_with(":0") {
                assert!(answer["line"].is_null(), "{link:?}, {binary}: {answer}");
                continue;
            }
            let place = format!("{}:{}", answer["file"].as_str().unwrap_or_default(), answer["line"]);
            let function = frames(answer).last().unwrap()["function"].as_str().unwrap_or_default();
            assert_eq!([function, &place], theirs, "{link:?}, {binary}: {answer}");
            named += 1;
        }
        assert!(named > 3000, "{link:?}, {binary}: only {named} addresses");
    }
}

/// In older releases it looks for the table only under a section name that a position-independent binary does not use.
fn twin_for_addr2line(folder: &Folder) -> &'static str {
    let bytes = std::fs::read(folder.path("whole")).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    if file.section_by_name(".gopclntab").is_some() {
        return "whole";
    }
    let [start, end] = ["runtime.pclntab", "runtime.epclntab"].map(|name| file.symbol_by_name(name).unwrap().address());
    folder.write("table", file.segments().find_map(|segment| segment.data_range(start, end - start).unwrap()).unwrap());
    tool(folder, &["objcopy", "--add-section", ".gopclntab=table", "whole", "twin"]);
    "twin"
}

/// The program prints what its runtime makes of one of its own return addresses.
fn inlined_calls_agree(link: Link, folder: &Folder) {
    let printed = tool(folder, &[folder.path("whole").to_str().unwrap()]);
    let (distance, expected) = printed.split_once('\n').unwrap();
    let call = functions(folder, "whole")["runtime.GC"].0.checked_add_signed(distance.parse().unwrap()).unwrap();
    let answer = &symbolize(folder, "stripped", &[call])[0];
    let describe = |frame: &serde_json::Value| {
        format!("{} {}:{}\n", frame["function"].as_str().unwrap(), frame["file"].as_str().unwrap(), frame["line"])
    };
    assert_eq!(frames(answer).into_iter().map(describe).collect::<String>(), expected, "{link:?}");
}

#[test]
fn c_code_in_a_go_binary_is_named_by_its_symbol_or_not_at_all() {
    let folder = Folder::new();
    build(Path::new("go"), Cgo, &folder);
    tool(&folder, &["strip", "-o", "stripped", "whole"]);
    let (triple, _) = functions(&folder, "whole")["triple"];
    assert_eq!(symbolize(&folder, "whole", &[triple])[0]["function"], "triple");
    assert_eq!(symbolize(&folder, "stripped", &[triple])[0]["reason"], "the file is stripped");
}
