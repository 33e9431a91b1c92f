//! Wrong keys, wrong ids, and pidfiles as they are found.

use std::time::{Duration, SystemTime};

use super::{start, with_program};
use crate::support::{Background, Folder, Outcome, has_root};

fn run(folder: &Folder, keys: &str, rest: &str) -> Outcome {
    let scenario = format!("services: {{api: {{{keys}}}}}\nworkloads: {{w: {{command: 'true'}}}}\n{rest}");
    folder.run(&scenario, &["--rounds", "1"])
}

#[test]
fn keys_that_make_no_sense_are_refused() {
    let folder = Folder::new();
    for (keys, message) in [
        ("", "exactly one of `command`, `pid` and `pidfile`"),
        ("pid: 5, command: ls", "exactly one of"),
        ("pid: 5, pidfile: a", "exactly one of"),
        ("pid: 0", "not a whole number from 1"),
        ("pid: 5, restart: round", "never stopped or signalled"),
        ("pid: 5, stop: {signal: KILL}", "never stopped or signalled"),
        ("pid: 5, cpus: 0", "taskset"),
        ("pid: 5, ready: {log: up}", "use `http` or `tcp`"),
        ("pid: 5, env: {A: b}", "only to the service's `setup`"),
        ("pid: 5, user: root", "only to the service's `setup`"),
        ("pid: 5, ready: {tcp: '{{ port }}'}", "write the port that it listens on"),
        ("pid: 5, cleanup: 'echo {{ services.api.port }}'", "write the port that it listens on"),
    ] {
        run(&folder, keys, "").exits(2).says(message);
    }
    let idle =
        |with: &str, rest: &str| folder.run(&format!("workloads: {{w: {{builtin: idle, {with}}}}}\n{rest}"), &[]);
    let (with, service) = ("with: {duration: 1s}", "services: {api: {pid: 5}}");
    idle(with, "").exits(2).says("no service to observe");
    idle("", service).exits(2).says("would never end");
    idle(with, &format!("{service}\ncounters: [task-clock]")).exits(2).says("move them into a service");
    idle(with, &format!("{service}\ndiagnostics: {{hot: {{type: cpu}}}}")).exits(2).says("for `hot` to observe");
}

#[test]
fn a_wrong_id_is_refused_before_anything_runs() {
    let folder = with_program();
    let server = start(&folder, "serve", "a");
    let threads = std::fs::read_dir(format!("/proc/{}/task", server.0.id())).unwrap();
    let mut threads = threads.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let thread = threads.find(|id| *id != server.0.id().to_string()).unwrap();
    run(&folder, &format!("pid: {thread}"), "").exits(2).says(&format!("is a thread of process {}", server.0.id()));
    run(&folder, "pid: 2147483647", "").exits(2).says("there is no process 2147483647");
    run(&folder, &format!("pid: {}", std::process::id()), "").exits(2).says("the runner descends from");
    Outcome::of(&mut folder.shell("exec \"$0\" profile --pid $$ --out out")).exits(2).says("is the runner itself");

    let zombie = Background::start(&mut folder.shell("echo $$ > zombie.pid"));
    let options = rustix::process::WaitIdOptions::EXITED | rustix::process::WaitIdOptions::NOWAIT;
    rustix::process::waitid(rustix::process::WaitId::Pid(rustix::process::Pid::from_child(&zombie.0)), options)
        .unwrap();
    run(&folder, "pidfile: zombie.pid", "").exits(2).says("has exited");
    assert!(!folder.path("out").exists());
}

#[test]
fn another_users_process_needs_sudo_and_a_return_probe_is_refused() {
    if !has_root() {
        return;
    }
    let folder = with_program();
    let server = start(&folder, "serve", "a");
    let probe = |place: &str| run(&folder, "pidfile: a.pid", &format!("probes: {{p: {{target: api, {place}}}}}"));
    probe("uretprobe: 'self:handle'").exits(2).says("the process already runs").says("action: latency");
    probe("uprobe: 'libz.so.1:crc32'").exits(2).says("has no `libz.so.1` loaded").says("libc.so.6");
    let command = folder.command(&["profile", "--pid", &server.0.id().to_string(), "--for", "1ms"]);
    folder.unprivileged(&command).exits(3).says("this user may not observe process").says("sudo ");
}

#[test]
fn a_pidfile_is_read_as_servers_and_people_write_it() {
    let folder = Folder::new();
    let sleeper = Background::start(&mut folder.shell("exec sleep 60"));
    let pid = sleeper.0.id();
    let with = |content: &[u8]| run(folder.write("a.pid", content), "pidfile: a.pid", "");
    let utf16 = Vec::from_iter(format!("\u{feff}{pid}\r\n").encode_utf16().flat_map(u16::to_le_bytes));
    let texts =
        [format!("{pid}"), format!("\u{feff}  {pid} \r\n\r\n"), format!("{pid}\n/var/lib/data\n1767225600\n5432\n")];
    for content in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        with(&content).exits(0);
        assert_eq!(folder.record()["cases"][0]["variants"][0]["services"]["api"]["pid"], pid);
    }
    with(b"").exits(2).says("does not start with a process's id");
    with(b"-1\n").exits(2).says("does not start with a process's id");
    with(format!("{pid}\n{pid}\n").as_bytes()).exits(2).says("holds several ids");
    run(&folder, "pidfile: none.pid", "").exits(2).says("cannot read the pidfile");
    run(&folder, "pidfile: .", "").exits(2).says("is not a file");

    // A pidfile that is older than the process was written for another with the same id.
    let file = std::fs::File::open(folder.write("a.pid", pid.to_string()).path("a.pid")).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    run(&folder, "pidfile: a.pid", "").exits(2).says("has since gone to another process");
}
