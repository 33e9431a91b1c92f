//! What a run of many variants takes of memory, and leaves on the disk.

use rustix::process::Signal;

use super::{QUICK, scenario, with_fixture};
use crate::support::{Background, Folder, Outcome, eventually};

fn variants(count: usize) -> String {
    format!("variants: {{{}}}", String::from_iter((0..count).map(|it| format!("v{it}: {{}}, "))))
}

#[test]
fn variants_share_what_is_known_of_the_kernel_and_of_binaries() {
    let folder = with_fixture(&["-g"]);
    let peak = |count| -> f64 {
        // The hook's parent is a helper of the runner's. It runs before any report does.
        let runner = "$(cut -d\" \" -f4 /proc/$PPID/stat)";
        let workload =
            format!("shell: true, command: ./split kernel 5, conclude: 'grep VmHWM /proc/{runner}/status >peak'");
        let scenario = format!("{}\n{}", scenario(&workload, QUICK), variants(count));
        folder.run(&scenario, &["--rounds", "1", "--plugin", "json"]).exits(0);
        folder.read("peak").split_whitespace().nth(1).unwrap().parse().unwrap()
    };
    let (few, many) = (peak(2), peak(10));
    assert!(few > 10_000.0 && many < 1.5 * few, "{few} KiB for 2 variants, and {many} KiB for 10");
}

#[test]
fn temporary_files_go_even_if_the_runner_is_killed() {
    let folder = Folder::new();
    let workload = "shell: true, command: 'touch {{ tmp }}/own; echo $NODE_OPTIONS >>flags; [ -z \"$NODE_OPTIONS\" ] || exec sleep 60'";
    let scenario = format!("{}\n{}", scenario(workload, QUICK), variants(3));
    Outcome::of(&mut folder.write("flags", "").shell("mkdir tmp")).exits(0);
    let mut command = folder.run_command(&scenario, &[]);
    let runner = Background::start(command.env("TMPDIR", folder.path("tmp")).env_remove("NODE_OPTIONS"));
    eventually("the profile has begun", || folder.read("flags").ends_with(".cjs\n"));
    let script = std::path::PathBuf::from(folder.read("flags").split_whitespace().last().unwrap());
    let left = || folder.path("tmp").read_dir().unwrap().count() + usize::from(script.exists());
    assert_eq!(left(), 4);
    runner.signal(Signal::KILL);
    eventually("they have gone", || left() == 0);
}
