//! C, C++ and Rust: DWARF, symbol tables and separate debug files.

use std::process::Command;

use serde_json::{Value, json};

use super::{ask, frames, functions, json_lines, symbolize, tool};
use crate::support::{Folder, Outcome, has_root, repo, skip, values};

const PARSE: &str = "_ZN4text5parseEi";

fn with_app(flags: &[&str]) -> Folder {
    let folder = Folder::new();
    folder.compile("symbols/native.cc", "app", flags);
    folder
}

/// Every byte of the functions whose symbols hold `part`.
fn bytes_of(folder: &Folder, part: &str) -> Vec<u64> {
    let functions = functions(folder, "app");
    functions
        .iter()
        .filter(|(name, _)| name.contains(part))
        .flat_map(|(_, (start, size))| *start..start + size)
        .collect()
}

/// Compares each frame's `keys`, and gives our answers.
#[track_caller]
fn agree_with_llvm(folder: &Folder, addresses: &[u64], keys: &[&str]) -> Vec<Value> {
    let mut llvm = Command::new("llvm-symbolizer");
    let expected = json_lines(&ask(folder, llvm.args(["--obj=app", "--output-style=JSON"]), addresses));
    let answers = symbolize(folder, "app", addresses);
    assert_eq!(expected.len(), answers.len());
    let as_ours = |frame: &Value| {
        let line = Some(&frame["Line"]).filter(|line| **line != 0);
        // It marks the optimizer's copies in a way of its own.
        let function = frame["FunctionName"].as_str().unwrap();
        let function = match function.rsplit_once(" (.") {
            Some((original, suffix)) => format!("{original} [clone .{}]", suffix.trim_end_matches(')')),
            None => function.to_owned(),
        };
        json!({"function": function, "file": frame["FileName"], "line": line})
    };
    // Where DWARF has no line, LLVM's file is a guess from the symbol table.
    let pick = |frame: &Value| -> Value {
        keys.iter().filter(|key| **key != "file" || !frame["line"].is_null()).map(|key| frame[key].clone()).collect()
    };
    for (ours, theirs) in answers.iter().zip(&expected) {
        let theirs: Vec<Value> =
            theirs["Symbol"].as_array().unwrap().iter().map(|frame| pick(&as_ours(frame))).collect();
        assert_eq!(frames(ours).into_iter().map(pick).collect::<Vec<_>>(), theirs, "{ours}");
    }
    answers
}

fn names(answer: &Value) -> Vec<&str> {
    frames(answer).iter().map(|frame| frame["function"].as_str().unwrap_or("??")).collect()
}

#[test]
fn cpp_agrees_with_llvm_symbolizer() {
    for flags in ["-g -pie", "-gdwarf-4 -no-pie", "-g -O2 -gz", "-g -shared -fPIC"] {
        let folder = with_app(&flags.split(' ').collect::<Vec<_>>());
        let addresses = [bytes_of(&folder, "4text"), bytes_of(&folder, "main")].concat();
        let answers = agree_with_llvm(&folder, &addresses, &["function", "file", "line"]);
        assert!(answers.iter().any(|answer| names(answer) == ["inner", "middle", "text::parse(int)"]), "{flags}");
    }
}

#[test]
fn dwarf_that_is_packaged_or_shared_gives_the_same_frames() {
    let packaged = (&["-gdwarf-4", "-gsplit-dwarf"][..], "llvm-dwp -e app -o app.dwp && rm *.dwo");
    let shared =
        [(&["-g"][..], "cp app twin && dwz -m common app twin"), (&["-g"], "cp app twin && dwz -5 -m common app twin")];
    let has_dwz = Command::new("dwz").arg("--version").output().is_ok() || skip("its last part needs dwz");
    let plain = with_app(&["-g"]);
    let addresses = bytes_of(&plain, "4text");
    let expected = symbolize(&plain, "app", &addresses);
    assert!(expected.iter().any(|answer| names(answer) == ["inner", "middle", "text::parse(int)"]));
    for (flags, script) in [packaged].into_iter().chain(shared.into_iter().filter(|_| has_dwz)) {
        let folder = with_app(flags);
        tool(&folder, &["sh", "-c", script]);
        for (answer, expected) in symbolize(&folder, "app", &addresses).iter().zip(&expected) {
            assert_eq!(answer, expected, "{script}");
        }
    }
}

#[test]
fn rust_agrees_with_llvm_symbolizer() {
    let folder = Folder::new();
    let source = repo("tests/fixtures/symbols/native.rs");
    tool(&folder, &["rustc", "-g", "-O", "--crate-name=app", source.to_str().unwrap()]);
    // LLVM keeps the hash in a name, so names are checked against the source. `fmt` is the standard library's code.
    let addresses = [bytes_of(&folder, "3app"), bytes_of(&folder, "3fmt").into_iter().step_by(17).collect()].concat();
    let answers = agree_with_llvm(&folder, &addresses, &["file", "line"]);
    let is_inlined_call =
        |answer| matches!(names(answer)[..], ["app::scramble", "app::Reader::next" | "<app::Reader>::next"]);
    assert!(answers.iter().any(is_inlined_call));
}

#[test]
fn a_function_that_is_inlined_into_itself_keeps_its_public_name() {
    let folder = Folder::new();
    let source = "volatile int sink;
        static inline void __walk(int n) { sink++; if (n) __walk(n - 1), __walk(n - 2); sink--; }
        void walk(int) __attribute__((alias(\"__walk\")));
        int main(void) {}";
    tool(folder.write("app.c", source), &["cc", "-g", "-O3", "-o", "app", "app.c"]);
    let (start, size) = functions(&folder, "app")["walk"];
    let answers = symbolize(&folder, "app", &Vec::from_iter(start..start + size));
    assert!(answers.iter().any(|answer| names(answer).len() > 1));
    assert!(answers.iter().flat_map(names).all(|name| name == "walk"), "{answers:?}");
}

#[test]
fn an_address_takes_no_name_from_a_function_that_ends_before_it() {
    let folder = with_app(&["-g", "-rdynamic", "-falign-functions=64"]);
    let functions = functions(&folder, "app");
    let at = |name: &str, distance| functions[name].0 + distance;
    let expected = [
        (at("exported", 0), "exported"),
        (at("exported", 63), "??"),
        (at("f", 0), "f"),
        (at("unwindable", 4), "unwindable"),
        (at("bare", 0), "bare"),
        (at("bare", 4), "??"),
        (u64::MAX, "??"),
    ];
    for (answer, (_, name)) in symbolize(&folder, "app", &expected.map(|(address, _)| address)).iter().zip(expected) {
        assert_eq!(names(answer), [name], "{answer}");
        assert_eq!(answer["reason"] == "outside any function", name == "??");
    }
    tool(&folder, &["strip", "app"]);
    let answers = symbolize(&folder, "app", &[at("exported", 1), at("unexported", 1)]);
    assert_eq!([&answers[0]["function"], &answers[1]["reason"]], ["exported", "the file is stripped"]);
}

#[test]
fn a_function_that_the_linker_discarded_lends_no_name_or_line() {
    let folder = Folder::new();
    folder.compile("symbols/discarded.c", "app", &["-g", "-pie", "-ffunction-sections", "-Wl,--gc-sections"]);
    let functions = functions(&folder, "app");
    assert!(!functions.contains_key("discarded"));
    for (function, line) in [("kept", json!(11)), ("main", json!(13)), ("_start", Value::Null)] {
        let answer = &symbolize(&folder, "app", &[functions[function].0])[0];
        assert_eq!(names(answer), [function]);
        assert!(answer["line"] == line || answer["line"].is_null(), "{answer}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_stubs_that_call_libraries_are_named_as_objdump_names_them() {
    for flags in [&["-s"][..], &["-fcf-protection", "-Wl,-z,ibtplt,-z,now"]] {
        let folder = Folder::new();
        folder.compile("calls.c", "app", flags);
        let listing = tool(&folder, &["objdump", "--disassemble", "app"]);
        let labels = listing.lines().filter_map(|line| line.strip_suffix(">:")?.split_once(" <"));
        let (addresses, expected): (Vec<u64>, Vec<&str>) = labels
            .filter(|(_, name)| name.ends_with("@plt"))
            .map(|(address, name)| (u64::from_str_radix(address, 16).unwrap() + 7, name))
            .unzip();
        assert!(expected.contains(&"pthread_create@plt"));
        assert_eq!(symbolize(&folder, "app", &addresses).iter().flat_map(names).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn offsets_in_the_file_lead_to_the_same_frames() {
    let folder = with_app(&["-g", "-no-pie", "-Wl,-Ttext-segment=0x800000"]);
    let (address, _) = functions(&folder, "app")[PARSE];
    let by_offset = folder.runner(&["symbolize", "--offsets", "app", &format!("{:x}", address - 0x800000)]).exits(0);
    by_offset.prints("text::parse(int) at ").prints("native.cc:");
}

/// Moves the symbols and DWARF of `app` to `app.debug`, and gives the address of `text::parse`.
fn split(folder: &Folder) -> u64 {
    let (address, _) = functions(folder, "app")[PARSE];
    tool(folder, &["objcopy", "--only-keep-debug", "app", "app.debug"]);
    tool(folder, &["strip", "app"]);
    address
}

#[test]
fn a_debug_file_is_found_by_its_link_unless_it_is_from_another_build() {
    for build_id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let folder = with_app(&["-g", build_id]);
        let address = split(&folder);
        tool(&folder, &["objcopy", "--add-gnu-debuglink=app.debug", "app"]);
        let answer = || symbolize(&folder, "app", &[address]).remove(0);
        assert!(answer()["line"].is_number() && names(&answer()).ends_with(&["text::parse(int)"]));

        std::fs::create_dir(folder.path(".debug")).unwrap();
        tool(&folder, &["mv", "app.debug", ".debug"]);
        assert!(answer()["line"].is_number());

        folder.compile("symbols/native.cc", ".debug/app.debug", &["-g", "-O0", build_id]);
        assert_eq!(answer()["reason"], "the file is stripped");
        folder.runner(&["symbolize", "app", &format!("{address:x}")]).says(".debug/app.debug is from another build");
    }
}

#[test]
fn a_debug_file_is_found_by_build_id() {
    let folder = with_app(&["-g", "-Wl,--build-id=0xabcdef0123456789"]);
    let address = format!("{:x}", split(&folder));
    folder.write("store/.build-id/ab/cdef0123456789.debug", std::fs::read(folder.path("app.debug")).unwrap());
    let mut command = folder.command(&["symbolize", "app", &address]);
    Outcome::of(&mut command).exits(0).prints("?? (the file is stripped)");
    Outcome::of(command.env("RUNNER_DEBUG_PATH", "absent:store")).exits(0).prints("text::parse(int) at ");
}

#[test]
fn unreadable_dwarf_leaves_the_names_and_a_warning() {
    let folder = with_app(&["-g"]);
    folder.write("noise", [0xfe; 64]);
    tool(&folder, &["objcopy", "--update-section", ".debug_info=noise", "app"]);
    let address = format!("{:x}", functions(&folder, "app")[PARSE].0);
    folder
        .runner(&["symbolize", "app", &address])
        .exits(0)
        .prints(" text::parse(int)\n")
        .says("DWARF of app cannot be read");
}

#[test]
fn a_probe_takes_a_demangled_name_from_a_debug_file_and_lands_in_the_program() {
    if !has_root() {
        return;
    }
    let folder = with_app(&["-g"]);
    split(&folder);
    tool(&folder, &["objcopy", "--add-gnu-debuglink=app.debug", "app"]);
    folder
        .run("workloads: {w: {command: ./app}}\nprobes: {p: {uprobe: './app:text::parse'}}", &["--rounds", "1"])
        .exits(0);
    assert_eq!(values(&folder.record(), "default", "p.calls"), [5.0]);
}
