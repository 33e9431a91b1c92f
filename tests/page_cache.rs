//! Levelling the page cache, judged by what is cached and what is read from storage, never by times.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;

use crate::support::{Background, Folder, Outcome, eventually, has_root, skip, values};

/// Added to a file's end, where running it reads nothing. It is more than the kernel reads ahead.
const PADDING: u64 = 24 << 20;
const TWO: &str = "variants: {a: {params: {v: a}}, b: {params: {v: b}}}";

/// A folder on storage, with `resident`, and the shell function `drop` for `script`.
fn folder_with(script: &str) -> Option<Folder> {
    let folder = Folder::new();
    if rustix::fs::statfs(folder.path("")).unwrap().f_type == libc::TMPFS_MAGIC && !skip("TMPDIR is on tmpfs") {
        return None;
    }
    folder.compile("resident.c", "resident", &[]);
    folder.write("drop", "for it; do sync $it; dd if=$it iflag=nocache count=0 status=none; done");
    let pad = format!("pad() {{ for it; do head -c {PADDING} /dev/zero >>$it; done; }}");
    Outcome::of(&mut folder.shell(&format!("set -e; {pad}; mkdir a b; {script}"))).exits(0);
    Some(folder)
}

fn resident(folder: &Folder, file: &str) -> f64 {
    Outcome::of(&mut folder.shell(&format!("./resident {file}"))).exits(0).json()["resident"].as_f64().unwrap()
}

/// The kernel may reclaim a few pages at any time.
fn are_cached(shares: impl IntoIterator<Item = f64>) -> bool {
    shares.into_iter().all(|share| share > 0.95)
}

fn page_cache_warnings(record: &Value) -> Vec<&Value> {
    record["warnings"].as_array().into_iter().flatten().filter(|warning| warning["kind"] == "page-cache").collect()
}

#[test]
fn each_kind_of_file_in_which_variants_differ_is_levelled_after_setup() {
    let script = "echo 'int f(void) { return 0; }' | cc -shared -fPIC -xc - -o a/libf.so
        echo 'int f(void); int main(void) { return f(); }' >main.c
        cc main.c -o plain -La -lf; cc main.c -o a/linked -La -lf '-Wl,-rpath,$ORIGIN'
        cp /bin/true a/app; cp /bin/sh a/sh; pad a/libf.so a/app a/sh a/data common; cp a/* b
        for v in a b; do echo \"#!$PWD/$v/sh\" >$v/script; chmod +x $v/script; done";
    let Some(folder) = folder_with(script) else { return };
    let cases = [
        ("app", "command: '{{ v }}/app common'"),
        ("app", "command: 'env X=1 nice -n 1 {{ v }}/app'"),
        ("app", "command: 'cd {{ v }} && X=.; true | $X/app >/dev/null', shell: true"),
        ("libf.so", "command: '{{ v }}/linked'"),
        ("libf.so", "command: ./plain, env: {LD_LIBRARY_PATH: '{{ v }}'}"),
        ("libf.so", "command: 'LD_LIBRARY_PATH={{ v }} ./plain', shell: true"),
        ("libf.so", "command: /bin/true, env: {LD_PRELOAD: '{{ v }}/libf.so'}"),
        ("sh", "command: '{{ v }}/script'"),
        ("data", "command: /bin/true, stdin: '{{ v }}/data'"),
        ("data", "command: '/bin/true --input={{ v }}/data'"),
        ("data", "command: /bin/true, env: {INPUT: 'absent:{{ v }}/data'}"),
        ("data", "command: '/bin/true {{ v }}/da*', shell: true"),
    ];
    let run = |file: &str, workload: &str, run: &str| {
        let setup = format!("setup: 'sh drop common {{{{ v }}}}/{file}'");
        folder
            .run(&format!("workloads: {{w: {{{workload}, {setup}}}}}\n{TWO}\nrun: {{rounds: 1, {run}}}"), &[])
            .exits(0);
        ["a", "b"].map(|variant| resident(&folder, &format!("{variant}/{file}")))
    };
    // A kernel that reclaims memory on its own may take more than a few pages. `setup` drops the file again for each try.
    let is_levelled = |file, workload, settings| (0..3).any(|_| are_cached(run(file, workload, settings)));
    for (file, workload) in cases {
        assert!(is_levelled(file, workload, ""), "{workload}");
        assert_eq!(resident(&folder, "common"), 0.0, "{workload}");
        assert_eq!(page_cache_warnings(&folder.record()), [""; 0], "{workload}");
    }
    assert!(is_levelled("app", cases[0].1, "order: sequential"));
    for (file, workload) in [cases[0], cases[3], cases[8]] {
        assert!(run(file, workload, "page-cache: keep").iter().all(|share| *share < 0.9), "{workload}");
    }
}

#[test]
fn code_that_only_a_warm_up_shows_is_levelled_unless_it_is_shared_or_built_there() {
    let script = r#"echo 'int f;' | cc -shared -fPIC -xc - -o a/libf.so
        echo 'void *dlopen(char *, int); int main(int c, char **v) { return chdir(v[1]) || !dlopen("./libf.so", 1); }' |
            cc -include unistd.h -xc - -o opens -ldl
        printf '#!/bin/sh\n./common; "$(dirname "$0")/app"' >a/wrapper; chmod +x a/wrapper
        echo 'cp $1/app $1/built; sh drop $1/built; $1/built' >builds
        cp /bin/true a/app; cp /bin/true common; pad a/app a/libf.so common; cp a/* b"#;
    let Some(folder) = folder_with(script) else { return };
    let paranoid = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    if paranoid.trim().parse::<i32>().unwrap() > 2 && !skip("this kernel gives a user no perf events") {
        return;
    }
    for (file, command) in [("app", "{{ v }}/wrapper"), ("libf.so", "./opens {{ v }}")] {
        let workload = format!("{{command: '{command}', setup: 'sh drop common {{{{ v }}}}/{file}'}}");
        let scenario = format!("workloads: {{w: {workload}}}\n{TWO}\nrun: {{rounds: 1}}");
        folder.unprivileged(&folder.run_command(&scenario, &[])).exits(0);
        assert!(are_cached(["a", "b"].map(|it| resident(&folder, &format!("{it}/{file}")))), "{command}");
        assert!(resident(&folder, "common") < 0.9, "{command}");
        assert_eq!(page_cache_warnings(&folder.record()), [""; 0], "{command}");
    }
    let log = folder.runner(&["bench", "sh builds a", "sh builds b", "--rounds=1", "--verbose"]).exits(0).stderr;
    assert!(!log.contains("/built"), "{log}");
}

#[test]
fn small_scripts_on_different_kinds_of_file_system_get_no_warning() {
    let Some(folder) = folder_with("echo '#!/bin/sh' >a/script; chmod +x a/script") else { return };
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let copy = memory.path().join("script");
    std::fs::copy(folder.path("a/script"), &copy).unwrap();
    let outcome = folder.runner(&["bench", "a/script", copy.to_str().unwrap(), "--rounds", "1"]).exits(0);
    assert!(!outcome.stderr.contains("page cache"), "{}", outcome.stderr);
}

#[test]
fn files_that_are_cached_and_dirty_are_read_from_storage_again() {
    let Some(folder) = folder_with("cp /bin/true a/app; pad a/app") else { return };
    let bytes_read = |flags: &str| {
        let script = format!(
            "cp a/app b/app; $0 bench a/app b/app --rounds 1 {flags} >&2 && sed -n 's/^read_bytes: //p' /proc/$$/io"
        );
        Outcome::of(&mut folder.shell(&script)).exits(0).stdout.trim().parse::<u64>().unwrap()
    };
    assert!(bytes_read("") >= 2 * PADDING);
    assert!(bytes_read("--page-cache keep") < 2 * PADDING);
    folder.runner(&["bench", "a/app", "--page-cache", "drop"]).exits(2).says("level");
}

#[test]
fn a_service_is_levelled_before_it_starts() {
    let Some(folder) = folder_with("cp /bin/sleep server; pad server") else { return };
    let service = "{command: '{{ v }}/sleep 600', setup: [[cp, server, '{{ v }}/sleep'], [sh, drop, '{{ v }}/sleep']]}";
    let scenario =
        format!("services: {{s: {service}}}\nworkloads: {{w: {{command: 'true'}}}}\n{TWO}\nrun: {{rounds: 3}}");
    folder.run(&scenario, &[]).exits(0);
    assert!(are_cached(["a/sleep", "b/sleep"].map(|file| resident(&folder, file))));
    assert_eq!(page_cache_warnings(&folder.record()), [""; 0]);
}

#[test]
fn the_runners_own_use_of_the_programs_is_no_cause_for_a_warning() {
    let Some(folder) = folder_with("cp resident a; cp resident b").filter(|_| has_root()) else { return };
    let observers = "probes: {p: {uprobe: '{{ v }}/resident:main'}}\ndiagnostics: {hot: {type: cpu, frequency: 20000}}";
    for hook in ["prepare: sleep 0.1", "prepare: [[sleep, '0.1'], [touch, '{{ v }}/resident']]"] {
        let workload = format!("{{command: '{{{{ v }}}}/resident drop', {hook}}}");
        folder.run(&format!("workloads: {{w: {workload}}}\n{TWO}\nrun: {{rounds: 4}}\n{observers}"), &[]).exits(0);
        assert_eq!(page_cache_warnings(&folder.record()), [""; 0], "{hook}");
    }
}

#[test]
fn a_cache_that_a_hook_has_emptied_stays_empty() {
    let Some(folder) = folder_with("pad a/data b/data") else { return };
    for hook in ["prepare", "conclude"] {
        // The pause makes levelling due again, and the touch has the file's bytes compared.
        for (first, rounds) in [("[sleep, '0.3']", 2), ("[touch, '{{ v }}/data']", 3)] {
            let hook = format!("{hook}: [{first}, [sh, drop, '{{{{ v }}}}/data']]");
            let workload = format!("{{command: './resident {{{{ v }}}}/data', parse: json, {hook}}}");
            folder.run(&format!("workloads: {{w: {workload}}}\n{TWO}\nrun: {{rounds: {rounds}}}"), &[]).exits(0);
            for variant in ["a", "b"] {
                assert_eq!(values(&folder.record(), variant, "resident"), vec![0.0; rounds], "{hook}");
            }
        }
    }
}

#[test]
fn copies_on_different_kinds_of_file_system_get_a_warning_and_unrelated_programs_do_not() {
    let Some(folder) = folder_with("cp /bin/true a/app; cp /bin/sh b/other") else { return };
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let [one, two] = ["app", "twin"].map(|name| memory.path().join(name).to_str().unwrap().to_owned());
    [&one, &two].iter().for_each(|copy| _ = std::fs::copy("/bin/true", copy).unwrap());
    let said = |words: &[&str]| folder.runner(&[&["bench", "--rounds", "1"], words].concat()).exits(0).stderr;
    for copy in [&one, &two] {
        assert!(said(&["a/app", copy]).contains("different kinds of file system"));
    }
    for words in [&["a/app", &one, "--page-cache", "keep"][..], &[&one, &two], &["b/other -c :", &one]] {
        assert!(!said(words).contains("page cache"), "{words:?}");
    }
}

#[test]
fn a_library_that_stays_cached_gets_a_warning_only_if_it_is_much_of_what_differs() {
    let script = "echo 'int f;' | cc -shared -fPIC -xc - -o a/libf.so; cp a/libf.so b; cp /bin/true large; pad large";
    let Some(folder) = folder_with(script) else { return };
    let running = Background::start(Command::new("sleep").arg("600").env("LD_PRELOAD", folder.path("a/libf.so")));
    let state = || std::fs::read_to_string(format!("/proc/{}/stat", running.0.id())).unwrap();
    eventually("the library is mapped", || state().contains("(sleep) S"));
    for (program, warns) in [("true", true), ("./large", false)] {
        let second = format!("env LD_PRELOAD=b/libf.so {program}");
        let outcome = folder.runner(&["bench", "env LD_PRELOAD=a/libf.so true", &second, "--rounds", "1"]).exits(0);
        assert_eq!(outcome.stderr.contains("a/libf.so stays cached"), warns, "{}", outcome.stderr);
    }
}

#[test]
fn a_copy_that_another_process_runs_gets_a_warning_and_an_unrelated_program_does_not() {
    let Some(folder) = folder_with("cp /bin/sleep a; pad a/sleep; cp a/sleep b; cp /bin/sh b/other") else { return };
    let running = Background::start(Command::new(folder.path("a/sleep")).arg("600"));
    let state = || std::fs::read_to_string(format!("/proc/{}/stat", running.0.id())).unwrap();
    eventually("the copy sleeps", || state().contains("(sleep) S"));
    let command = |other| folder.command(&["bench", "a/sleep 0", other, "--rounds", "2", "--out", "out"]);
    Outcome::of(&mut command("b/sleep 0")).exits(0).says("a/sleep stays cached");
    assert_eq!(page_cache_warnings(&folder.record())[0]["variant"], "b/sleep 0");
    std::fs::remove_dir_all(folder.path("out")).unwrap();
    Outcome::of(&mut command("b/other -c :")).exits(0);
    assert_eq!(page_cache_warnings(&folder.record()), [""; 0]);

    // The kernel does not tell a user which pages of root's files are cached.
    if has_root() {
        std::fs::set_permissions(folder.path(""), PermissionsExt::from_mode(0o755)).unwrap();
        let command = folder.command(&["bench", "a/sleep 0", "b/sleep 0", "--rounds", "2"]);
        folder.unprivileged(&command).exits(0).says("a/sleep stays cached");
        drop(running);
        assert!(!folder.unprivileged(&command).exits(0).stderr.contains("page cache"));
    }
}
