//! Probes on the files of a workload that has a root of its own, named as it names them or as the host does.

use crate::support::{Folder, Outcome, has_root, values};

/// `jail/bin/app` calls `work` 7 times, which calls the jail's own copy of the C library. `host/app` has no `work`.
fn with_jail() -> Folder {
    let folder = Folder::new();
    let source =
        "int getppid(void); void work(void) { getppid(); } int main(void) { for (int i = 0; i < 7; i++) work(); }";
    let build = "mkdir -p jail/bin host; cc -o jail/bin/app app.c; cc -Dwork=other -o host/app app.c
        cp --parents $(ldd jail/bin/app | grep -o '/[^ ]*') jail";
    Outcome::of(&mut folder.write("app.c", source).shell(build)).exits(0);
    folder
}

#[test]
fn a_probe_reaches_the_file_that_the_workload_runs() {
    if !has_root() {
        return;
    }
    let folder = with_jail();
    folder.write("run.sh", "#!/bin/sh\nunshare -m sh -c 'mount --bind jail/bin host && host/app'\n");
    let overlay = "unshare -m sh -c 'mount -t overlay none -o lowerdir=jail/bin:jail/lib host && host/app'";
    for (command, places) in [
        ("chroot jail /bin/app", &["/bin/app:work", "./jail/bin/app:work", "libc.so.6:getppid"][..]),
        ("sh run.sh", &["./host/app:work"]),
        (overlay, &["./host/app:work"]),
    ] {
        let probes =
            String::from_iter(places.iter().zip(0..).map(|(place, at)| format!("p{at}: {{uprobe: '{place}'}}, ")));
        let scenario = format!("workloads: {{w: {{command: \"{command}\"}}}}\nprobes: {{{probes}}}");
        folder.run(&scenario, &["--rounds", "2"]).exits(0);
        for (at, place) in places.iter().enumerate() {
            assert_eq!(values(&folder.record(), "default", &format!("p{at}.calls")), [7.0; 2], "{command}: {place}");
        }
    }
}

#[test]
fn a_file_that_is_in_neither_root_is_an_error() {
    if has_root() {
        let folder = with_jail();
        let scenario = |jail| {
            format!("workloads: {{w: {{command: chroot {jail} /bin/app}}}}\nprobes: {{p: {{uprobe: '/bin/ap:work'}}}}")
        };
        folder.run(&scenario("jail"), &[]).exits(2).says("cannot read /bin/ap");
        folder.run(&scenario("absent"), &[]).exits(3).says("in the execution that finds the files to probe");
    }
}

#[test]
fn one_name_for_two_files_is_warned_of() {
    if !has_root() {
        return;
    }
    let folder = with_jail();
    folder.write("inner.sh", "#!/bin/sh\nunshare -m sh -c 'mount --bind jail/bin host && host/app'\n");
    for (script, is_warned) in [
        ("sh inner.sh", false),
        ("host/app; sh inner.sh", true),
        ("host/app; cp host/app new; mv new host/app; host/app", true),
    ] {
        Outcome::of(&mut folder.shell("cp jail/bin/app host")).exits(0);
        folder.write("run.sh", format!("#!/bin/sh\n{script}\n"));
        let scenario = "workloads: {w: {command: sh run.sh}}\nprobes: {p: {uprobe: './host/app:work'}}";
        let outcome = folder.run(scenario, &["--rounds", "1"]).exits(0);
        assert_eq!(outcome.stderr.contains("sees only one of the files"), is_warned, "{script}: {}", outcome.stderr);
        assert_eq!(values(&folder.record(), "default", "p.calls"), [7.0], "{script}");
    }
}

#[test]
fn a_debug_file_in_the_workloads_root_names_a_function() {
    if has_root() {
        let folder = with_jail();
        let strip = "id=$(readelf -n jail/bin/app | sed -n 's/.*Build ID: \\(..\\)/\\1\\//p')
            debug=jail/usr/lib/debug/.build-id/$id.debug
            mkdir -p ${debug%/*}; objcopy --only-keep-debug jail/bin/app $debug; strip jail/bin/app";
        Outcome::of(&mut folder.shell(strip)).exits(0);
        let scenario = "workloads: {w: {command: chroot jail /bin/app}}\nprobes: {p: {uprobe: '/bin/app:work'}}";
        folder.run(scenario, &["--rounds", "1"]).exits(0);
        assert_eq!(values(&folder.record(), "default", "p.calls"), [7.0]);
    }
}
