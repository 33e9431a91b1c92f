//! Places other than a function's own entry: regions, static probes, implementations and inlined copies.

mod folded;
mod inlined;
mod regions;
mod variants;

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use super::{LINKS, links};
use crate::support::{Folder, Outcome, column, has_root, installed_go, repo, values};

fn fixture(name: &str) -> PathBuf {
    repo("tests/fixtures/places").join(name)
}

/// A folder with a fixture built as `app`, by a command that takes `-o`.
fn built(command: &str, name: &str) -> Folder {
    let (folder, mut words) = (Folder::new(), command.split(' '));
    let mut compiler = Command::new(words.next().unwrap());
    compiler.args(words).args(["-o", "app"]).arg(fixture(name)).env("CGO_ENABLED", "0");
    Outcome::of(compiler.current_dir(folder.path(""))).exits(0);
    folder
}

/// The commands that build with the system's Go and with recent ones.
fn go_builds() -> Vec<String> {
    let recent = ["1.26", "1.27"].into_iter().filter_map(installed_go);
    ["go".into()].into_iter().chain(recent).map(|go: PathBuf| format!("{} build", go.display())).collect()
}

fn shell(folder: &Folder, script: &str) -> Outcome {
    Outcome::of(Command::new("sh").args(["-c", script]).current_dir(folder.path(""))).exits(0)
}

/// Runs `./app` once under the probes.
fn observe(folder: &Folder, link: &str, probes: &Value) -> Outcome {
    let run = "run: {rounds: 1, warmup: 0, observe: together}";
    let scenario = format!("workloads: {{w: {{command: ./app}}}}\n{run}\nprobes: {probes}");
    Outcome::of(folder.run_command(&scenario, &[]).env("RUNNER_UPROBE_LINK", link))
}

#[track_caller]
fn metric(folder: &Folder, name: &str) -> f64 {
    values(&folder.record(), "default", name)[0]
}

/// Asserts the count of each function. Their probes are `p0`, `p1` and so on.
#[track_caller]
fn expect(folder: &Folder, expected: &Value, context: &str) -> Outcome {
    let names = || expected.as_object().unwrap().keys().enumerate();
    let probes = names().map(|(at, name)| (format!("p{at}"), json!({"uprobe": format!("./app:{name}")}))).collect();
    let outcome = observe(folder, LINKS[0], &probes).exits(0);
    let found: Value = names().map(|(at, name)| (name, metric(folder, &format!("p{at}.calls")) as u64)).collect();
    assert_eq!(&found, expected, "{context}");
    outcome
}

/// The probes that got a warning of some kind in the last run.
fn warned(folder: &Folder, kind: &str) -> Vec<String> {
    let record = folder.record();
    let warnings = record["warnings"].as_array().into_iter().flatten().filter(|warning| warning["kind"] == kind);
    warnings.map(|warning| warning["message"].as_str().unwrap().split('`').nth(1).unwrap().to_owned()).collect()
}

fn described(folder: &Folder, probe: &str) -> Value {
    folder.record()["cases"][0]["variants"][0]["probes"][probe].clone()
}

/// The program prints its own semaphore, so this rests on nothing that the runner says.
#[test]
fn plan_tells_of_a_glob_with_too_many_matches_and_of_a_function_that_is_not_there() {
    if has_root() {
        let folder = Folder::new();
        let functions = String::from_iter((0..1001).map(|number| format!("void f{number}(void) {{}}\n")));
        shell(folder.write("app.c", functions + "int main(void) {}"), "cc -o app app.c");
        for (name, said) in
            [("f*", "narrow it to at most 1000"), ("absent", "has no function"), ("f1*", "lacks nothing")]
        {
            let scenario = format!("workloads: {{w: {{command: ./app}}}}\nprobes: {{p: {{uprobe: './app:{name}'}}}}");
            folder.write("s.yaml", format!("version: 1\n{scenario}")).runner(&["plan", "s.yaml"]).prints(said);
        }
    }
}

#[test]
fn a_static_probe_counts_all_its_sites_and_raises_its_semaphore_only_while_attached() {
    if !has_root() {
        return;
    }
    let scenario = "workloads: {w: {command: ./app, parse: json}}
variants:
  plain: {}
  traced: {probes: {order: {usdt: './app:shop:order'}, audit: {usdt: './app:shop:audit'}}}
run: {rounds: 10}";
    for command in ["cc -O2 -s", "clang -O2 -no-pie", "clang -O2 -fuse-ld=lld -Wl,-z,separate-loadable-segments"] {
        let folder = built(command, "markers.c");
        let before = std::fs::read(folder.path("app")).unwrap();
        for link in links() {
            Outcome::of(folder.run_command(scenario, &[]).env("RUNNER_UPROBE_LINK", link)).exits(0);
            let record = folder.record();
            let found = ["order.calls", "audit.calls", "semaphore"].map(|metric| values(&record, "traced", metric));
            assert_eq!(found, [[15.0; 10], [10.0; 10], [1.0; 10]], "{command}, {link}");
            assert_eq!(values(&record, "plain", "semaphore"), [0.0; 10], "{command}, {link}");
        }
        assert_eq!(shell(&folder, "./app").json(), json!({"semaphore": 0}));
        assert!(std::fs::read(folder.path("app")).unwrap() == before);
    }
}

#[test]
fn static_probes_are_listed_with_the_sites_that_readelf_finds() {
    let folder = built("cc -O1", "markers.c");
    let text = folder.runner(&["list", "./app", "shop:*"]).exits(0).stdout;
    assert_eq!(text, "./app:shop:audit  # usdt\n./app:shop:never__paid  # usdt\n./app:shop:order  # usdt, 2 sites\n");
    let listed = folder.runner(&["list", "./app", "*:order", "--json"]).exits(0).json();
    assert_eq!(column(&listed, "kind"), json!(["usdt"]));
    let notes = shell(&folder, "readelf -n app | sed -n '/Name: order/{n;s/.*Location: 0x0*/0x/;s/,.*//;p}' | sort");
    assert_eq!(listed[0]["sites"], json!(Vec::from_iter(notes.stdout.lines())));
    if has_root() {
        observe(&folder, LINKS[0], &json!({"p": {"usdt": listed[0]["place"]}})).exits(0);
        assert_eq!(described(&folder, "p")["addresses"], json!({"sites": listed[0]["sites"]}));
    }
}

#[test]
fn a_static_probe_that_is_not_there_or_cannot_fire_is_an_error() {
    if !has_root() {
        return;
    }
    let folder = built("clang -O1 -fuse-ld=lld", "markers.c");
    for (probe, expected) in [
        (json!({"usdt": "./app:shop:odrer"}), "did you mean `shop:order`?"),
        (json!({"usdt": "./app:app:never-paid"}), "did you mean `shop:never__paid`?"),
        (json!({"usdt": "./app:some:thing"}), "choose from `shop:audit`, "),
        (json!({"usdt": "/bin/true:some:thing"}), "it has none at all"),
        (json!({"usdt": "./app:order"}), "write `BINARY:PROVIDER:NAME`"),
        (json!({"usdt": "./app:shop:order", "action": "latency"}), "use `count`"),
        (json!({"usdt": "./app:shop:audit"}), "-z,separate-loadable-segments"),
    ] {
        observe(&folder, LINKS[0], &json!({"p": probe})).exits(2).says(expected);
    }
}

/// The C library has calls of its own, so the answer is the difference between two numbers of turns.
#[test]
fn a_function_that_is_picked_at_load_time_is_probed_whichever_is_picked() {
    if !has_root() {
        return;
    }
    let scenario = |binary: &str| {
        format!(
            "matrix: {{turns: [0, 100]}}
workloads: {{w: {{command: './app {{{{ turns }}}}'}}}}
variants:
  best: {{}}
  oldest: {{env: {{GLIBC_TUNABLES: 'glibc.cpu.hwcaps=-AVX512VL,-AVX2,-SSE4_1'}}}}
probes:
  scale: {{uprobe: './app:scale'}}
  strlen: {{uprobe: '{binary}:strlen'}}
  memset: {{uprobe: '{binary}:memset'}}
  memcmp: {{uprobe: '{binary}:memcmp', action: latency}}
run: {{rounds: 1, warmup: 0, observe: together}}"
        )
    };
    for (command, binary) in [("cc -O1 -fno-builtin", "libc.so.6"), ("cc -O1 -fno-builtin -static", "./app")] {
        let folder = built(command, "indirect.c");
        folder.copy_from_system(&["libc.so.6"]).run(&scenario(binary), &[]).exits(0);
        let record = folder.record();
        assert!(
            described(&folder, "strlen")["binary"]["path"]
                .as_str()
                .unwrap()
                .contains(folder.path("").to_str().unwrap())
        );
        for calls in ["scale.calls", "strlen.calls", "memset.calls", "memcmp.calls"] {
            let added = ["best", "oldest"].map(|variant| values(&record, variant, calls)).map(|it| it[1] - it[0]);
            assert_eq!(added, [100.0; 2], "{calls} in {binary}");
        }
        assert_eq!(described(&folder, "scale")["matches"].as_array().unwrap().len(), 3);
    }
}

#[test]
fn an_implementation_that_is_shared_or_out_of_reach_is_told_of() {
    if !has_root() {
        return;
    }
    let folder = built("cc -O1 -fno-builtin", "indirect.c");
    folder.copy_from_system(&["libc.so.6"]);
    let probe = |name: &str| json!({"p": {"uprobe": format!("libc.so.6:{name}")}});
    observe(&folder, LINKS[0], &probe("memcpy")).exits(0).says("also sees the calls of `memmove`");
    observe(&folder, LINKS[0], &probe("gettimeofday")).exits(2).says("vDSO");
}

#[test]
fn a_glob_takes_the_functions_that_are_picked_at_load_time() {
    if !has_root() {
        return;
    }
    let folder = built("cc -O1 -fno-builtin", "indirect.c");
    folder.copy_from_system(&["libc.so.6"]);
    let places = ["libc.so.6:strlen", "libc.so.6:strle?", "./app:scal?*", "libc.so.6:?ettimeofday"];
    let probes: Value = (0..).zip(places).map(|(at, place)| (format!("p{at}"), json!({"uprobe": place}))).collect();
    let scenario = format!("workloads: {{w: {{command: ./app 100}}}}\nrun: {{rounds: 1, warmup: 0}}\nprobes: {probes}");
    folder.run(&scenario, &[]).exits(0).says("`p3` leaves out a match: `gettimeofday`");
    let [named, matched, clones] = ["p0.calls", "p1.calls", "p2.calls"].map(|name| metric(&folder, name));
    assert!(named >= 100.0 && matched == named && clones == 100.0, "{named}, {matched}, {clones}");
}

#[test]
fn a_place_in_another_file_that_is_loaded_is_pointed_to() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    folder.write("linked.c", "#include <sys/sdt.h>\nvoid deep(void) { DTRACE_PROBE(shop, order); }");
    folder.write(
        "opened.c",
        "static volatile int sink; static inline void tucked(void) { sink++; } void late(void) { tucked(); }",
    );
    let main = r#"void deep(void), *dlopen(const char *, int); void own(void) {}
        int main(void) { deep(); dlopen("./opened.so", 2); }"#;
    let build = "cc -shared -fPIC -o liblinked.so linked.c && cc -O2 -g -shared -fPIC -o opened.so opened.c
        cc -o app app.c -L. -llinked -Wl,-rpath,'$ORIGIN'";
    shell(folder.write("app.c", main), build);
    for (kind, place, right) in [
        ("uprobe", "./app:deep", "liblinked.so:deep"),
        ("uprobe", "./app:dee?", "liblinked.so:dee?"),
        ("uprobe", "liblinked.so:own", "self:own"),
        ("uprobe", "./app:late", "./opened.so:late"),
        ("uprobe", "./app:tucked", "./opened.so:tucked"),
        ("usdt", "./app:shop:order", "liblinked.so:shop:order"),
    ] {
        observe(&folder, LINKS[0], &json!({"p": {kind: place}})).exits(2).says(&format!("write `{right}`"));
        observe(&folder, LINKS[0], &json!({"p": {kind: right}})).exits(0);
    }
    shell(folder.write("told.c", "void told(void) {}"), "cc -shared -fPIC -o told.so told.c");
    let scenario = "workloads: {w: {command: ./app --plugin=told.so}}\nprobes: {p: {uprobe: './app:told'}}";
    folder.run(scenario, &[]).exits(2).says("write `./told.so:told`");
}

#[test]
fn a_loop_back_to_a_functions_first_instruction_is_no_call_under_any_condition() {
    if !has_root() {
        return;
    }
    // Each function compares 16 pairs of numbers, and loops once after each pair that meets its condition.
    let conditions = ["o", "no", "b", "ae", "e", "ne", "be", "a", "s", "ns", "p", "np", "l", "ge", "le", "g"];
    let function = |condition: &&str| {
        format!(
            r#"void j{condition}(int, int, int); __asm__(".text; .type j{condition}, @function; j{condition}: dec %edx; \
            js 1f; cmp %esi, %edi; j{condition} j{condition}; 1: ret; .size j{condition}, . - j{condition}");
            "#
        )
    };
    let calls: String = conditions.iter().map(|condition| format!("j{condition}(n[i / 4], n[i % 4], 1);")).collect();
    let main =
        format!("int main(void) {{ int n[] = {{0, 1, -1, 0x7fffffff}}; for (int i = 0; i < 16; i++) {{ {calls} }} }}");
    let folder = Folder::new();
    folder.write("app.c", conditions.iter().map(function).collect::<String>() + &main);
    shell(&folder, "cc -o app app.c");
    let probes: Value = conditions.iter().map(|it| (*it, json!({"uprobe": format!("./app:j{it}")}))).collect();
    observe(&folder, LINKS[0], &probes).exits(0);
    for condition in conditions {
        assert_eq!(metric(&folder, &format!("{condition}.calls")), 16.0, "j{condition}");
        assert!(folder.record()["samples"][0]["hits"][condition].as_u64() > Some(32), "j{condition} never looped");
    }
}
