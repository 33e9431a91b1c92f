//! How a process is started and accounted for.

use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO};

use crate::support::{Folder, Outcome, values};

const MIB: f64 = (1 << 20) as f64;

/// Has the kernel refuse a system call with this first argument, to the command and all that it starts.
pub fn refuse(command: &mut Command, call: libc::c_long, argument: u32, errno: i32) -> &mut Command {
    let step = |code: u32, k: u32, skip: u8| libc::sock_filter { code: code as u16, jt: 0, jf: skip, k };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, std::mem::offset_of!(libc::seccomp_data, nr) as u32, 0),
        step(BPF_JMP | BPF_JEQ, call as u32, 3),
        step(BPF_LD | BPF_W | BPF_ABS, std::mem::offset_of!(libc::seccomp_data, args) as u32, 0),
        step(BPF_JMP | BPF_JEQ, argument, 1),
        step(BPF_RET, SECCOMP_RET_ERRNO | errno as u32, 0),
        step(BPF_RET, SECCOMP_RET_ALLOW, 0),
    ];
    let install = move || {
        rustix::thread::set_no_new_privs(true)?;
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        // SAFETY: the program and its steps outlive the call.
        let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &program) };
        if result == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
    };
    // SAFETY: the child only makes two system calls.
    unsafe { command.pre_exec(install) }
}

#[test]
fn where_the_launchers_clone_is_refused_a_plain_fork_gives_true_figures_or_none() {
    let folder = Folder::new();
    folder.compile("faults.c", "faults", &[]).compile("exits.c", "exits", &["-static"]);
    let scenario = r#"workloads: {w: {parse: json, setup: touch built}}
variants:
  large: {command: [sh, -c, './faults 8192; echo "{\"answer\": 42}"']}
  tiny: {command: ./exits}
counters: [page-faults]"#;
    // The first starts the launcher, and the second each of its children.
    for flags in [0, libc::CLONE_VM | libc::CLONE_PARENT] {
        let mut command = folder.run_command(scenario, &["--rounds", "2"]);
        Outcome::of(refuse(&mut command, libc::SYS_clone, flags as u32, libc::EPERM)).exits(0);
        let record = folder.record();
        let pages = 8192.0 * rustix::param::page_size() as f64;
        assert_eq!(values(&record, "large", "answer"), [42.0; 2]);
        assert!(values(&record, "large", "page-faults")[1] > 3.0 * 8192.0);
        assert!((pages - MIB..pages + 4.0 * MIB).contains(&values(&record, "large", "max-rss")[1]));
        assert_eq!(values(&record, "tiny", "max-rss"), [0.0; 0]);
        assert!(record["samples"].to_string().contains("only a plain fork"), "{}", record["samples"]);
    }
    let mut command = folder.run_command("workloads: {w: {command: ./absent}}", &[]);
    Outcome::of(refuse(&mut command, libc::SYS_clone, 0, libc::ENOSYS)).exits(3).says("cannot run `./absent`");
}
