use std::fs;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};

use libbpf_rs::libbpf_sys as sys;

use super::{Scratch, name};
use crate::symbols::kernel::Kernel;
use crate::symbols::{Symbolizer, Unresolved};

const KALLSYMS: &str = "\
0000000000000000 A fixed_percpu_data
ffffffff81000000 T _stext
ffffffff81000000 T startup_64
ffffffff81000100 T __sched_text_start
ffffffff81000100 t __schedule
ffffffff81000200 W weak_default
ffffffff81000300 T _etext
ffffffff82000000 D jiffies
ffffffff83000000 T last_of_the_kernel
ffffffffc0001100 t disk_write\t[disk]
ffffffffc0001000 t disk_read\t[disk]
ffffffffc0005000 t bpf_prog_0123456789abcdef_gone\t[bpf]
ffffffffc0009000 t _RNvCs1234_7rust_fs4open\t[rust_fs]
";
const MODULES: &str = "disk 4096 1 - Live 0xffffffffc0001000\nrust_fs 4096 0 disk, Live 0xffffffffc0009000 (O)\n";

fn kernel_with(kallsyms: &str) -> (Scratch, Kernel) {
    let proc = Scratch::with("true");
    fs::write(proc.path("kallsyms"), kallsyms).unwrap();
    fs::write(proc.path("modules"), MODULES).unwrap();
    let kernel = Kernel::under(&proc.path(""));
    (proc, kernel)
}

#[test]
fn a_function_ends_at_the_next_symbol_or_with_its_module() {
    let (_proc, mut kernel) = kernel_with(KALLSYMS);
    let outside = "?? outside any function";
    for (address, expected) in [
        (0x1000, outside),
        (0xffffffff81000010, "startup_64"),
        (0xffffffff810001ff, "__schedule"),
        (0xffffffff81000200, "weak_default"),
        (0xffffffff81000310, outside),
        (0xffffffff82000000, outside),
        (0xffffffffa0000000, outside),
        (0xffffffffc00010ff, "disk_read [disk]"),
        (0xffffffffc0001fff, "disk_write [disk]"),
        (0xffffffffc0002000, outside),
        (0xffffffffc0005010, outside),
        (0xffffffffc0009010, "rust_fs::open [rust_fs]"),
        (u64::MAX, outside),
    ] {
        assert_eq!(name(kernel.resolve(address)), expected, "{address:#x}");
    }
}

#[test]
fn a_table_that_cannot_be_used_says_why() {
    let zeros: String = KALLSYMS.lines().map(|line| format!("{:016}{}\n", 0, &line[16..])).collect();
    assert_eq!(kernel_with(&zeros).1.resolve(0), Err(Unresolved::Hidden));
    for table in ["", "\n", "c1000000 T thirty_two_bits\n", "ffffffff8100000g T f\n", "ffffffff81000000 T \n"] {
        assert!(matches!(kernel_with(table).1.resolve(0), Err(Unresolved::Corrupt(_))), "{table:?}");
    }
    assert!(matches!(Kernel::under("/absent".as_ref()).resolve(0), Err(Unresolved::Unreadable(_))));
}

#[test]
fn a_bpf_program_is_named_up_to_its_last_byte() {
    // `r0 = 0; exit`, which is never attached to anything.
    let instructions = [0xb7, 0x95].map(|code| sys::bpf_insn { code, ..Default::default() });
    // SAFETY: the strings and instructions outlive the call, and the options may be null.
    let fd = unsafe {
        let (name, license, options) = (c"runner_test".as_ptr(), c"GPL".as_ptr(), std::ptr::null_mut());
        sys::bpf_prog_load(sys::BPF_PROG_TYPE_SOCKET_FILTER, name, license, instructions.as_ptr(), 2, options)
    };
    if !rustix::process::geteuid().is_root() && !crate::skip::skip("it needs root") {
        return;
    }
    assert!(fd >= 0, "{}", std::io::Error::from_raw_os_error(-fd));
    // SAFETY: the descriptor is new, and nothing else owns it.
    let program = unsafe { OwnedFd::from_raw_fd(fd) };
    let facts = fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).unwrap();
    let tag = facts.lines().find_map(|line| line.strip_prefix("prog_tag:")).unwrap().trim();
    let id = libbpf_rs::Program::id_from_fd(program.as_fd()).unwrap();
    let size = libbpf_rs::query::ProgInfoIter::with_query_opts(
        libbpf_rs::query::ProgInfoQueryOptions::default().include_jited_prog_insns(true),
    )
    .find(|program| program.id == id)
    .map(|program| program.jited_prog_insns.len() as u64)
    .unwrap();

    let symbol = format!("bpf_prog_{tag}_runner_test");
    let table = fs::read_to_string("/proc/kallsyms").unwrap();
    let start = u64::from_str_radix(&table.lines().find(|line| line.contains(&symbol)).unwrap()[..16], 16).unwrap();
    let mut symbolizer = Symbolizer::default();
    assert_eq!(name(symbolizer.kernel(start + size - 1)), format!("{symbol} [bpf]"));
    assert_eq!(symbolizer.kernel(start + size), Err(Unresolved::Outside));
}
