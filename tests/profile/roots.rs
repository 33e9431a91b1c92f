//! Workloads whose files are not at their paths: in a chroot, a mount namespace or an overlay.

use super::{NO_FRAME_POINTERS, QUICK, profile, with_fixture};
use crate::support::{Folder, Outcome, has_root};

const WHOLE: &str = "^;_start;.*;main;caller;";

/// With the static `jail/split`, and at `app/split` another program, whose `caller` has another name.
fn with_jail() -> Folder {
    let folder = Folder::new();
    folder.write("jail/tmp/.keep", "").write("app/.keep", "").write("upper/.keep", "").write("work/.keep", "");
    let flags = [&NO_FRAME_POINTERS[..], &["-static"]].concat();
    folder.compile("split.c", "jail/split", &flags);
    folder.compile("split.c", "app/split", &[&flags[..], &["-Dcaller=outside"]].concat());
    folder
}

fn script(folder: &Folder, text: &str) -> &'static str {
    folder.write("inside.sh", text);
    "command: unshare -m sh -e inside.sh"
}

#[test]
fn code_is_read_from_the_root_of_its_process() {
    if has_root() {
        let folder = with_jail();
        let bound = script(&folder, "mount --bind jail app; exec app/split plain 100");
        for workload in ["command: chroot jail /split plain 100", bound] {
            profile(&folder, workload, QUICK).assert_share_of_spin(WHOLE, 1.0);
        }
    }
}

#[test]
fn a_file_with_no_build_id_is_found_in_an_overlay_after_a_copy_up() {
    if has_root() {
        let folder = with_jail();
        Outcome::of(&mut folder.shell("objcopy --remove-section .note.gnu.build-id jail/split")).exits(0);
        let text = "mount -t tmpfs none upper; mkdir upper/changed upper/work
            mount -t overlay none -o lowerdir=jail,upperdir=upper/changed,workdir=upper/work app
            touch app/split; exec app/split plain 300";
        profile(&folder, script(&folder, text), QUICK).assert_share_of_spin(WHOLE, 1.0);
    }
}

#[test]
fn debug_files_and_perf_maps_are_found_in_a_container() {
    if !has_root() {
        return;
    }
    let folder = with_jail();
    let strip = "id=$(readelf -n jail/split | sed -n 's/.*Build ID: \\(..\\)/\\1\\//p'); debug=jail/usr/lib/debug/.build-id/$id.debug
        mkdir -p ${debug%/*}; objcopy --only-keep-debug jail/split $debug; strip jail/split";
    Outcome::of(&mut folder.shell(strip)).exits(0);
    let workload =
        "command: unshare --pid --fork --mount chroot jail /split jit 100, conclude: rm jail/map jail/tmp/perf-1.map";
    profile(&folder, workload, QUICK).assert_share_of_spin("^;_start;.*;main;generate;generated;caller;", 1.0);
}

#[test]
fn a_hook_may_unmount_what_the_workload_ran_from() {
    if has_root() {
        let folder = with_jail();
        let workload = "command: app/split plain 50, prepare: mount --bind jail app, conclude: umount app";
        folder.write("s.yaml", format!("version: 1\n{}", super::scenario(workload, QUICK)));
        let outcome = Outcome::of(&mut folder.shell("unshare -m $0 run s.yaml --out out --plugin json")).exits(0);
        super::Stacks::of(&outcome).assert_share(WHOLE, 1.0);
    }
}

#[test]
fn a_program_that_runs_from_memory_has_its_names() {
    let folder = with_fixture(&[]);
    let source = r#"#define _GNU_SOURCE
        #include <fcntl.h>
        #include <sys/mman.h>
        #include <sys/sendfile.h>
        #include <unistd.h>
        int main(int count, char **words) {
            int copy = memfd_create("copy", MFD_CLOEXEC);
            sendfile(copy, open(words[1], O_RDONLY), 0, 1 << 30);
            return fexecve(copy, words + 1, environ);
        }"#;
    Outcome::of(&mut folder.write("load.c", source).shell("cc -o load load.c")).exits(0);
    profile(&folder, "command: ./load split plain 100", QUICK).assert_share(WHOLE, 1.0);
}
