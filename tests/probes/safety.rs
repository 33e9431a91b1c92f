//! A probe never changes a program.

use object::{Object, ObjectSymbol};

use crate::support::{Folder, has_root, values};

fn scenario(command: &str, probes: &str) -> String {
    format!("workloads: {{w: {{command: {command}}}}}\nrun: {{rounds: 1}}\nprobes: {{{probes}}}")
}

#[test]
fn a_return_probe_is_refused_where_an_exception_could_pass() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    for flags in [&[][..], &["-static"]] {
        folder.compile("latency/throws.cc", "app", flags);
        let refused = folder.run(&scenario("./app", "p: {uretprobe: './app:app::parse'}"), &[]).exits(2);
        refused.says("could crash the workload").says("`action: latency`");
        folder.run(&scenario("./app", "p: {uretprobe: './app:app::leaf'}"), &[]).exits(0);
        assert_eq!(values(&folder.record(), "default", "p.calls"), [90.0]);
    }
}

#[test]
fn a_return_probe_on_a_library_depends_on_who_may_use_it() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    folder.write("callback.c", "volatile int calls; void each(void (*f)(void)) { f(); calls++; }");
    folder.write("main.c", "void each(void (*)(void)); static void f(void) {} int main(void) { each(f); }");
    folder.compile(folder.path("callback.c").to_str().unwrap(), "libeach.so", &["-shared", "-fPIC"]);
    folder.compile(folder.path("main.c").to_str().unwrap(), "app", &["-L.", "-leach", "-Wl,-rpath,$ORIGIN"]);
    let probe = "p: {uretprobe: './libeach.so:each'}";
    folder.run(&scenario("./app", probe), &[]).exits(0);
    assert_eq!(values(&folder.record(), "default", "p.calls"), [1.0]);
    folder.run(&scenario("[sh, -c, ./app]", probe), &[]).exits(2).says("could crash the workload");
}

#[test]
fn only_an_instruction_that_survives_it_is_probed() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    folder.compile("latency/shapes.c", "app", &["-DJUMPS"]);
    let bytes = std::fs::read(folder.path("app")).unwrap();
    let address = |name| object::File::parse(&*bytes).unwrap().symbol_by_name(name).unwrap().address();
    let (wide, vector) = (address("wide"), address("vector") + 1);
    // Its first instruction has five bytes.
    let (inside, second) = (wide + 1, wide + 5);
    for (probes, expected) in [
        (format!("p: {{uprobe: './app:{inside:#x}'}}"), format!("the instruction starts at {wide:#x}")),
        (format!("p: {{uretprobe: './app:{second:#x}'}}"), "has no return".into()),
        ("p: {uretprobe: './app:_start'}".into(), "has no return".into()),
        (format!("p: {{uprobe: './app:{vector:#x}'}}"), "for a jump, and skip it".into()),
        ("p: {uretprobe: './app:wide', action: latency}".into(), "write `uprobe`".into()),
        (
            "p: {uretprobe: './app:slow'}, q: {uprobe: './app:slow', action: latency}".into(),
            "would hide returns".into(),
        ),
    ] {
        folder.run(&scenario("./app", &probes), &[]).exits(2).says(&expected);
    }
    folder.run(&scenario("./app", &format!("p: {{uprobe: './app:{second:#x}'}}")), &[]).exits(0);
    assert_eq!(values(&folder.record(), "default", "p.calls"), [10.0]);
}

#[test]
fn latency_leaves_the_return_address_alone_where_a_program_depends_on_it() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    for (fixture, flags, function, is_refused) in [
        ("delicate.c", &["-O0"][..], "caller", false),
        ("delicate.c", &["-O2"], "caller", false),
        ("delicate.c", &["-DALTERNATE_STACK"], "interrupted", true),
        ("switches.c", &["-O0"], "step", true),
    ] {
        folder.compile(&format!("latency/{fixture}"), "app", flags);
        folder.run(&scenario("./app", &format!("p: {{uprobe: './app:{function}', action: latency}}")), &[]).exits(0);
        assert_eq!(folder.record()["cases"][0]["variants"][0]["observers"]["p"]["returns"], "exits", "{function}");
        if is_refused {
            folder
                .run(&scenario("./app", &format!("p: {{uretprobe: './app:{function}'}}")), &[])
                .exits(2)
                .says("stack");
        }
    }
}

#[test]
fn a_function_is_probed_with_the_compilers_copies_of_it() {
    if has_root() {
        let folder = Folder::new();
        let probes = "n: {uprobe: './app:copied'}, t: {uprobe: './app:copied', action: latency}";
        folder.compile("latency/delicate.c", "app", &[]).run(&scenario("./app", probes), &[]).exits(0);
        assert_eq!(["n.calls", "t.calls"].map(|metric| values(&folder.record(), "default", metric)), [[3.0], [3.0]]);
    }
}
