//! Functions with the same code, of which the compiler or the linker kept one.

use serde_json::json;

use super::{LINKS, built, expect, fixture, metric, observe, shell, warned};
use crate::support::{Folder, has_root};

/// A folder with `app.c`, which calls `do_seldom` 3 times, its twin `do_often` 100 times, and `alone` once by each of its names.
fn with_twins(kind: &str) -> Folder {
    let body = "for (long i = 0; i < x; i++) { sink += x * 5; sink ^= x; sink -= 3; sink *= x; }".repeat(5);
    let folder = Folder::new();
    folder.write(
        "app.c",
        format!(
            "volatile long sink;
            {kind} void do_often(long x) {{ {body} }}
            {kind} void do_seldom(long x) {{ {body} }}
            __attribute__((noinline)) void alone(void) {{ sink++; }}
            void second(void) __attribute__((alias(\"alone\")));
            __attribute__((noinline)) void last(void) {{ alone(); }}
            int main(void) {{
                for (int i = 0; i < 3; i++) do_seldom(sink & 1);
                for (int i = 0; i < 100; i++) do_often(sink & 1);
                second(), last();
            }}"
        ),
    );
    folder
}

#[test]
fn functions_at_one_address_are_named_and_an_alias_or_a_tail_call_is_no_twin() {
    if !has_root() {
        return;
    }
    let linked = "-ffunction-sections -fuse-ld=lld -Wl,--icf=all";
    for (kind, compiler, flags) in [
        ("__attribute__((noipa))", "cc", linked),
        ("__attribute__((noinline))", "clang", linked),
        ("static __attribute__((noinline))", "cc", ""),
    ] {
        let folder = with_twins(kind);
        shell(&folder, &format!("{compiler} -O2 -g {flags} -o app app.c"));
        let expected = json!({"do_seldom": 103, "do_often": 103, "do_*": 103, "alone": 2, "second": 2, "last": 1});
        expect(&folder, &expected, kind).says("`p0` also sees the calls of `do_often`").says("calls of `do_seldom`");
        assert_eq!(warned(&folder, "probe-shares-code"), ["p0", "p1"], "{kind}");
        assert_eq!(warned(&folder, "probe-misses-calls"), [""; 0], "{kind}");
    }
}

#[test]
fn what_clang_merged_is_found_in_the_source() {
    if !has_root() {
        return;
    }
    let folder = with_twins("static __attribute__((noinline))");
    shell(&folder, "clang -O2 -g -Xclang -fmerge-functions -o app app.c");
    let kept = shell(&folder, "nm app | grep -ow -e do_often -e do_seldom").stdout;
    let gone = if kept.trim() == "do_often" { "do_seldom" } else { "do_often" };
    expect(&folder, &json!({kept.trim(): 103, "alone": 2}), "merged").says(&format!("calls of `{gone}` at app.c:"));
    assert_eq!(warned(&folder, "probe-shares-code"), ["p0"]);

    shell(&folder, "clang -O2 -g -o app app.c");
    expect(&folder, &json!({"do_often": 100, "do_seldom": 3}), "as advised");
    assert_eq!(warned(&folder, "probe-shares-code"), [""; 0]);
}

#[test]
fn a_twin_is_no_alias_for_its_spelling_or_for_lack_of_debug_information() {
    if !has_root() {
        return;
    }
    for twin in ["_do_often", "do_seldom64", "__do_seldom"] {
        let folder = with_twins("static __attribute__((noinline))");
        shell(&folder, &format!("cc -O2 -g -Ddo_often={twin} -o app app.c"));
        expect(&folder, &json!({"do_seldom": 103}), twin).says(&format!("also sees the calls of `{twin}`"));
    }
    let (folder, body) = (Folder::new(), "(int x) { sink += x * 3; }");
    folder.write("b.c", format!("extern volatile int sink; void put{body}"));
    folder
        .write("a.c", format!("volatile int sink; void put(int); void get{body} int main(void) {{ get(1), put(2); }}"));
    shell(
        &folder,
        "cc -ffunction-sections -c b.c; cc -ffunction-sections -g a.c b.o -fuse-ld=lld -Wl,--icf=all -o app",
    );
    expect(&folder, &json!({"get": 2}), "in part").says("also sees the calls of `put`");
}

#[test]
fn a_rust_twin_that_is_only_passed_by_name_is_found() {
    if has_root() {
        let folder = Folder::new();
        let source = "use std::hint::black_box;
            #[inline(never)] fn a(x: u64) -> u64 { black_box(x) * 37 }
            #[inline(never)] fn b(x: u64) -> u64 { black_box(x) * 37 }
            fn main() { black_box(a(black_box(1)) + (0..black_box(10)).map(b).sum::<u64>()); }";
        shell(folder.write("app.rs", source), "rustc -O -g app.rs");
        expect(&folder, &json!({"app::a": 11}), "passed").says("calls of `b` at app.rs:3");
    }
}

#[test]
fn vector_versions_of_a_function_are_warned_of() {
    if has_root() {
        let folder = Folder::new();
        let source = "#pragma omp declare simd notinbranch
            __attribute__((noinline)) int f(int x) { return x * x + 3; }
            int main(int count, char **words) { return f(count) == 0; }";
        shell(folder.write("app.c", source), "cc -O2 -g -fopenmp-simd -o app app.c");
        expect(&folder, &json!({"f": 1}), "simd").says("the vector versions of `f`");
    }
}

#[test]
fn a_region_in_shared_code_is_warned_of() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    let twin = |name| format!("__attribute__((noipa)) void {name}(void) {{\nsink++;\nsink *= 3;\n}}\n");
    folder.write("app.c", format!("volatile int sink;\n{}{}int main(void) {{ a(), b(); }}", twin("a"), twin("b")));
    let probes = json!({"p": {"region": {"binary": "./app", "from": "app.c:7", "to": "app.c:8"}}});
    for (icf, passes) in [("none", 1.0), ("all", 2.0)] {
        shell(&folder, &format!("cc -O1 -g -ffunction-sections -fuse-ld=lld -Wl,--icf={icf} -o app app.c"));
        let is_warned = observe(&folder, LINKS[0], &probes).exits(0).stderr.contains("all of `a`, `b`");
        assert_eq!((metric(&folder, "p.calls"), is_warned), (passes, passes > 1.0));
    }
}

#[test]
fn a_function_that_gcc_left_as_a_jump_to_its_twin_is_told_of_at_both_ends() {
    if !has_root() {
        return;
    }
    let folder = with_twins("");
    for flags in ["-g", "-g0"] {
        shell(&folder, &format!("cc -O2 {flags} -o app app.c"));
        expect(&folder, &json!({"do_often": 103, "do_seldom": 0}), flags)
            .says("`p0` also sees the calls of `do_seldom`")
            .says("folded its function");
        assert_eq!(warned(&folder, "probe-misses-calls"), ["p1"], "{flags}");
    }
}

#[test]
fn what_rustc_merged_is_found_in_the_source_or_else_said_to_be_possible() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    folder.write("variants.rs", std::fs::read(fixture("variants.rs")).unwrap());
    shell(&folder, "rustc --edition=2024 -O -Cdebuginfo=1 -Ccodegen-units=1 -o app variants.rs");
    let names = shell(&folder, "nm -C app | grep -oE 'variants::(often|seldom|...::legs)$' | sort -r").stdout;
    let [kept, method] = Vec::from_iter(names.lines())[..] else { panic!("{names}") };
    let gone = if kept.ends_with("often") { "seldom" } else { "often" };
    let expected = json!({kept: 30, method: 20, "variants::located": 20, "variants::twice": 20});
    expect(&folder, &expected, "merged")
        .says(&format!("calls of `{gone}` at variants.rs:"))
        .says("`legs` at variants.rs:");
    assert_eq!(warned(&folder, "probe-shares-code"), ["p0", "p1"]);
    observe(&folder, LINKS[0], &json!({"p": {"uprobe": format!("./app:variants::{gone}")}})).exits(2).says("merged");

    folder.write("variants.rs", "");
    expect(&folder, &json!({kept: 30}), "with no source").says("any function with the same code");

    let apart = built("env RUSTC_BOOTSTRAP=1 rustc --edition=2024 -O -g -Zmerge-functions=disabled", "variants.rs");
    expect(&apart, &json!({"variants::often": 20, "variants::seldom": 10, "variants::Cat::legs": 10}), "as advised");
    assert_eq!(warned(&apart, "probe-shares-code"), [""; 0]);
}
