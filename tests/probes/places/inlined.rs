//! Functions that the compiler inlined, in programs whose calls are known.

use serde_json::json;

use super::{LINKS, built, described, expect, go_builds, metric, observe, shell};
use crate::support::{Folder, has_root};

#[test]
fn the_count_of_inlined_c_is_the_programs_own() {
    if !has_root() {
        return;
    }
    for command in ["cc -g -O0", "cc -g -O2", "cc -g -O3 -flto", "clang -g -O0", "clang -g -O2"] {
        let folder = built(command, "inlined.c");
        let mut own = shell(&folder, "./app").json();
        if command == "clang -g -O2" {
            own.as_object_mut().unwrap().shift_remove("unrolled");
            observe(&folder, LINKS[0], &json!({"p": {"uprobe": "./app:unrolled"}}))
                .exits(2)
                .says("has hidden the calls");
        }
        own["?????ed"] = own["guarded"].clone();
        expect(&folder, &own, command).says("includes 2 inlined copies of `both`");
        assert_eq!(described(&folder, "p0")["addresses"]["inlined"].as_array().unwrap().len(), 2);
    }
}

#[test]
fn an_inlined_operator_whose_name_reads_as_a_glob_is_warned_of() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    let operators =
        "__attribute__((always_inline)) void operator*() { n++; } __attribute__((noinline)) void operator+() { n++; }";
    folder.write("app.cc", format!("struct Vec {{ volatile int n; {operators} }} v; int main() {{ *v; +v; }}"));
    shell(&folder, "c++ -g -O2 -o app app.cc");
    observe(&folder, LINKS[0], &json!({"p": {"uprobe": "./app:Vec::operator*"}}))
        .exits(0)
        .says("a glob over all operators");
}

#[test]
fn a_function_without_debug_information_is_warned_of_unless_a_library_exports_it() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    folder.write("step.c", "volatile int sink; void step(void) { sink++; } void twice(void) { step(); step(); }");
    folder.write("app.c", "void step(void), twice(void); int main(void) { step(); twice(); }");
    for (build, place, calls, is_blind) in [
        ("cc -O2 -o app app.c step.c", "./app:step", 1.0, true),
        ("cc -O2 -c step.c && cc -O2 -g -o app app.c step.o", "./app:ste?", 1.0, true),
        ("cc -O2 -g -o app app.c step.c", "./app:step", 3.0, false),
        ("cc -O2 -g -o app app.c step.c", "./app:twice", 1.0, false),
        ("cc -O2 -fPIC -shared -o libstep.so step.c && cc -o app app.c ./libstep.so", "./libstep.so:step", 3.0, false),
    ] {
        shell(&folder, build);
        let outcome = observe(&folder, LINKS[0], &json!({"p": {"uprobe": place}})).exits(0);
        let found = (metric(&folder, "p.calls"), outcome.stderr.contains("only debug information would show"));
        assert_eq!(found, (calls, is_blind), "{build}");
    }
}

#[test]
fn a_function_of_which_only_changed_copies_are_left_is_found_by_its_name() {
    if !has_root() {
        return;
    }
    let source = "volatile int sink;
        static __attribute__((noinline)) void step(int by, int unused) { sink += by; }
        int main(void) { for (int i = 0; i < 9; i++) step(3, i); }";
    let folder = Folder::new();
    shell(
        folder.write("app.c", source),
        "cc -g -O2 -o app app.c && nm app | grep -F step. && ! nm app | grep ' step$'",
    );
    let probes = json!({"c": {"uprobe": "./app:step"}, "l": {"uprobe": "./app:step", "action": "latency"}});
    observe(&folder, LINKS[0], &probes).exits(0);
    assert_eq!([metric(&folder, "c.calls"), metric(&folder, "l.calls")], [9.0; 2]);
}

#[test]
fn a_vectorized_copy_is_left_out_and_warned_of() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    let source = "volatile int sink; int numbers[4096];
        static int mix(int x) { return x * x + 3; }
        __attribute__((noinline)) void all(void) { for (int i = 0; i < 4096; i++) numbers[i] = mix(numbers[i]); }
        __attribute__((noinline)) void one(void) { sink = mix(sink); }
        int main(void) { all(); one(); }";
    folder.write("app.c", source);
    for compiler in ["cc -O3", "clang -O2"] {
        shell(&folder, &format!("{compiler} -g -o app app.c"));
        expect(&folder, &json!({"mix": 1}), compiler)
            .says("does not see the calls that go to an inlined copy of `mix`");
    }
}

#[test]
fn inlined_cpp_is_found_by_its_name_in_the_source() {
    if !has_root() {
        return;
    }
    let expected = json!({
        "text::Reader::next": 10, "text::put<int>": 10, "text::put<long>": 20, "text::local": 10,
        "text::print(int)": 10, "text::print(double)": 30,
    });
    for command in ["c++ -g -O2", "clang++ -g -O2"] {
        let folder = built(command, "inlined.cc");
        expect(&folder, &expected, command);
        let overloaded = json!({"p": {"uprobe": "./app:text::print"}});
        observe(&folder, LINKS[0], &overloaded).exits(2).says("2 inlined functions named `text::print`");
    }
}

#[test]
fn inlined_rust_and_go_are_counted_and_stripped_go_says_that_it_cannot_be() {
    if !has_root() {
        return;
    }
    expect(&built("rustc -g -O", "places.rs"), &json!({"places::note": 60}), "rustc");
    for command in go_builds() {
        expect(&built(&command, "places.go"), &json!({"main.note": 120}), &command);
    }
    let stripped = built("go build -ldflags=-w", "places.go");
    observe(&stripped, LINKS[0], &json!({"p": {"uprobe": "./app:main.note"}}))
        .exits(2)
        .says("only as 2 inlined copies");
}

#[test]
fn latency_says_what_it_cannot_see_and_an_address_means_only_the_code_there() {
    if !has_root() {
        return;
    }
    let folder = built("cc -g -O2", "inlined.c");
    let timed = |name: &str| json!({"p": {"uprobe": format!("./app:{name}"), "action": "latency"}});
    observe(&folder, LINKS[0], &timed("both")).exits(0).says("does not see the calls that go to 2 inlined copies");
    assert_eq!(metric(&folder, "p.calls"), 10.0);
    observe(&folder, LINKS[0], &timed("looping")).exits(2).says("exists only as 2 inlined copies");
    let address = folder.runner(&["list", "./app", "both", "--json"]).json()[0]["address"].clone();
    let outcome = expect(&folder, &json!({address.as_str().unwrap(): 10, "caller": 10}), "by address");
    assert!(!outcome.stderr.contains("inlined"), "{}", outcome.stderr);
}

#[test]
fn a_static_function_of_the_same_name_in_another_file_is_another() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    let source = |attribute: &str, caller: &str| {
        format!(
            "extern volatile int sink; __attribute__(({attribute})) static inline void step(void) {{ sink++; }} {caller}"
        )
    };
    folder.write("a.c", source("always_inline", "void other(void) { step(); }"));
    folder.write("b.c", source("noipa", "volatile int sink; void other(void); int main(void) { step(); other(); }"));
    shell(&folder, "cc -g -O2 -w -o app a.c b.c");
    expect(&folder, &json!({"step": 1}), "two files");
}

/// A folder with `app`, in which `a.c` calls its `step` once, and `b.c` calls a copy of its own ten times.
fn with_namesakes(kind: &str, flags: &str) -> Folder {
    let folder = Folder::new();
    let step = "__attribute__((noinline)) void step(int by, int unused) { sink += by; }";
    folder.write(
        "a.c",
        format!("volatile int sink; void b(void);\n{kind} {step}\nint main(void) {{ step(sink, 1); b(); }}"),
    );
    folder.write(
        "b.c",
        format!("extern volatile int sink; static {step}\nvoid b(void) {{ for (int i = 0; i < 10; i++) step(3, i); }}"),
    );
    shell(&folder, &format!("cc -O2 {flags} -o app a.c b.c && nm app | grep -F step.constprop"));
    folder
}

#[test]
fn the_copy_of_a_namesake_is_left_out_or_warned_of() {
    if !has_root() {
        return;
    }
    for kind in ["__attribute__((noipa))", "static __attribute__((noipa))"] {
        let outcome = expect(&with_namesakes(kind, "-g"), &json!({"step": 1, "?tep": 11}), kind);
        assert!(!outcome.stderr.contains("namesake"), "{}", outcome.stderr);
        expect(&with_namesakes(kind, "-g0"), &json!({"step": 11}), kind).says("may stand for a namesake");
    }
    // Only copies are left of both.
    let probes = json!({"p": {"uprobe": "./app:step"}});
    observe(&with_namesakes("static", "-g"), LINKS[0], &probes).exits(2).says("several functions").says("/b.c:1");
    expect(&with_namesakes("static __attribute__((noipa))", "-g -flto"), &json!({"?tep": 11}), "at link time");
}

#[test]
fn the_copies_that_two_files_have_of_a_headers_function_are_one_function() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    folder.write("step.h", "static __attribute__((noinline)) void step(int by, int unused) { sink += by; }");
    let source = |rest: &str| format!("extern volatile int sink;\n#include \"step.h\"\n{rest}");
    folder.write("a.c", source("volatile int sink; void b(void); int main(void) { step(2, 0); b(); }"));
    folder.write("b.c", source("void b(void) { for (int i = 0; i < 10; i++) step(3, i); }"));
    shell(&folder, "cc -g -O2 -o app a.c b.c && test $(nm app | grep -cF step.constprop.0) = 2");
    expect(&folder, &json!({"step": 11}), "with debug information");
    shell(&folder, "strip -g app");
    observe(&folder, LINKS[0], &json!({"p": {"uprobe": "./app:step"}})).exits(2).says("several functions");
}
