//! Functions of which a compiler makes several symbols: thunks, wrappers, instances, versions and coroutines.

use serde_json::json;

use super::{LINKS, built, expect, fixture, go_builds, metric, observe, shell, warned};
use crate::support::{Folder, Outcome, has_root};

fn time(folder: &Folder, names: &[&str]) -> Outcome {
    let probe = |(at, name)| (format!("p{at}"), json!({"uprobe": format!("./app:{name}"), "action": "latency"}));
    observe(folder, LINKS[0], &names.iter().enumerate().map(probe).collect()).exits(0)
}

#[test]
fn cpp_counts_as_its_source_does() {
    if !has_root() {
        return;
    }
    for compiler in ["c++ -O0", "c++ -O2 -g", "clang++ -O0 -g", "clang++ -O2 -g"] {
        let folder = built(&format!("{compiler} -std=c++20"), "variants.cc");
        let mut own = shell(&folder, "./app").json();
        own["*Both::~*"] = own["Both::~Both"].clone();
        own["step?"] = own["steps"].clone();
        own["pic*"] = own["pick"].clone();
        expect(&folder, &own, compiler);
        assert_eq!(warned(&folder, "probe-on-coroutine"), [""; 0], "{compiler}");

        time(&folder, &["steps", "Both::~Both"]).says("`p0` times the coroutine `steps` only until it first suspends");
        assert_eq!(metric(&folder, "p1.calls"), 20.0, "{compiler}");
    }
}

#[test]
fn a_coroutine_with_a_c_name_is_warned_of_too() {
    if has_root() {
        let folder = Folder::new();
        let source = std::fs::read_to_string(fixture("variants.cc")).unwrap();
        folder.write("app.cc", source.replace("NOINLINE Task steps", "extern \"C\" NOINLINE Task steps"));
        shell(&folder, "clang++ -std=c++20 -w -o app app.cc");
        time(&folder, &["steps"]).says("times the coroutine `steps` only until it first suspends");
    }
}

#[test]
fn a_destructor_that_a_library_calls_through_its_own_table_counts_once() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    folder.write("shape.h", "struct Shape { virtual ~Shape(); };");
    folder.write("shape.cc", "#include \"shape.h\"\nvolatile int sink; Shape::~Shape() { sink = 1; }");
    folder.write("app.cc", "#include \"shape.h\"\nint main() { Shape local; delete new Shape; }");
    for flags in ["", "-fno-plt"] {
        shell(
            &folder,
            &format!("c++ {flags} -fPIC -shared -o libshape.so shape.cc && c++ -o app app.cc ./libshape.so"),
        );
        observe(&folder, LINKS[0], &json!({"p": {"uprobe": "./libshape.so:Shape::~Shape"}})).exits(0);
        assert_eq!(metric(&folder, "p.calls"), 2.0, "{flags}");
    }
}

#[test]
fn rust_has_the_same_names_under_either_mangling() {
    if !has_root() {
        return;
    }
    let expected = json!({
        "variants::Stack::top": 20, "variants::Stack<T>::top": 20, "variants::Stack::*": 20,
        "<variants::Stack<T> as variants::Job>::run": 10, "variants::Job::rest": 10,
        "variants::twice": 20, "variants::twice<*": 20, "variants::located": 20, "variants::locate*": 20,
        "variants::fetch": 10, "variants::fetch::{closure}": 30,
    });
    for (flags, is_v0) in
        [("-O -g", false), ("-O -g -Csymbol-mangling-version=v0", true), ("-Csymbol-mangling-version=v0", true)]
    {
        let folder = built(&format!("rustc --edition=2024 {flags}"), "variants.rs");
        expect(&folder, &expected, flags);
        assert_eq!(warned(&folder, "probe-on-coroutine"), ["p10"], "{flags}");
        time(&folder, &["variants::fetch", "variants::twice"]).says("takes to make its future");
        assert_eq!(warned(&folder, "probe-on-coroutine"), ["p0"], "{flags}");
        if is_v0 {
            expect(&folder, &json!({"variants::twice<u8>": 10, "<variants::Stack<u64>>::top": 10}), flags);
            assert_eq!(warned(&folder, "probe-shares-code"), ["p0", "p1"], "{flags}");
        }
    }
}

#[test]
fn go_counts_each_call_once_whichever_wrapper_it_takes() {
    if !has_root() {
        return;
    }
    let exact = json!({
        "main.Keep": 40, "main.Keep[*": 40, "main.Keep[...]": 40, "main.(*Box[*]).Put": 20, "main.(*Box).Put": 20,
        "main.*Box*Get": 10, "main.Point.Add": 50, "main.(*Point).Add": 50, "main.Point.A*": 50,
        "main.(*Point).Small": 10, "main.Twice": 20, "main.spawn*": 20, "main.counter.func1": 20,
    });
    let folder = Folder::new();
    for name in ["go.mod", "main.go", "twice_amd64.s"] {
        folder.write(name, std::fs::read(fixture("wrappers").join(name)).unwrap());
    }
    for build in go_builds() {
        for flags in ["-ldflags='-s -w'", ""] {
            shell(&folder, &format!("CGO_ENABLED=0 {build} {flags} -o app"));
            expect(&folder, &exact, &format!("{build} {flags}"));
            assert_eq!(warned(&folder, "probe-shares-code"), [""; 0], "{build} {flags}");
        }
        let wider =
            json!({"main.Keep[int]": 30, "main.(*Box[int]).Put": 10, "main.(*Pixel).Add": 50, "main.(*Boxed).Add": 10});
        expect(&folder, &wider, &build).says("the shape of `main.Keep[int]`").says("every call of `main.Point.Add`");
        assert_eq!(warned(&folder, "probe-shares-code"), ["p0", "p1", "p2"], "{build}");
        assert_eq!(warned(&folder, "probe-misses-calls"), ["p3"], "{build}");
        time(&folder, &["main.Keep", "main.(*Point).Small"]);
        assert_eq!([metric(&folder, "p0.calls"), metric(&folder, "p1.calls")], [40.0, 10.0], "{build}");
    }
}

#[test]
fn the_parts_and_renamed_copies_of_a_c_function_count_as_its_source_does() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    let parallel = "volatile int sink;
        __attribute__((noinline)) void spread(void) { _Pragma(\"omp parallel num_threads(3)\") sink = 1; }
        int main(void) { spread(); spread(); }";
    shell(folder.write("app.c", parallel), "cc -O2 -g -fopenmp -o app app.c && nm app | grep -F spread._omp_fn");
    expect(&folder, &json!({"spread": 2, "spread*": 2}), "OpenMP");

    folder.write("step.h", "extern volatile int sink; static __attribute__((noinline)) void step(void) { sink++; }");
    folder.write("a.c", "#include \"step.h\"\nvolatile int sink; void b(void); int main(void) { step(); b(); }");
    folder.write("b.c", "#include \"step.h\"\nvoid b(void) { step(); step(); }");
    shell(&folder, "clang -O2 -g -flto -fuse-ld=lld -o app a.c b.c && nm app | grep 'step\\.[0-9]'");
    expect(&folder, &json!({"step": 3}), "numbered at link time");
}

#[test]
fn recursion_that_became_a_loop_is_warned_of_and_other_recursion_and_loops_are_not() {
    if !has_root() {
        return;
    }
    let source = "volatile int sink;
        #define NOINLINE __attribute__((noinline))
        NOINLINE int fib(int n) { sink++; return n < 2 ? n : fib(n - 1) + fib(n - 2); }
        NOINLINE void down(int n) { sink++; if (n) down(n - 1); }
        NOINLINE void tree(int n) { for (int i = 0; i < n; i++) tree(n - 1), sink++; }
        NOINLINE void flat(int n) { while (n--) sink++; /* flat(n) */ }
        int main(void) { volatile int n = 4; sink = fib(n), down(n), tree(n), flat(n); }";
    let folder = Folder::new();
    folder.write("app.c", source);
    let probes = ["fib", "down", "tree", "flat"].map(|name| (name, json!({"uprobe": format!("./app:{name}")})));
    for compiler in ["cc", "clang"] {
        shell(&folder, &format!("{compiler} -O2 -g -o app app.c"));
        observe(&folder, LINKS[0], &probes.iter().cloned().collect()).exits(0);
        assert_eq!(warned(&folder, "probe-misses-calls"), ["fib", "down"], "{compiler}");
        shell(&folder, &format!("{compiler} -O2 -g -fno-optimize-sibling-calls -o app app.c"));
        expect(&folder, &json!({"fib": 9, "down": 5, "tree": 65, "flat": 1}), compiler);
        assert_eq!(warned(&folder, "probe-misses-calls"), [""; 0], "{compiler}");
    }
}
