//! Unwind information as toolchains ship it, and the cause of each stack that is cut short.

use super::{QUICK, Stacks, profile, scenario, with_fixture};
use crate::support::{Folder, Outcome, has_root};

const WHOLE: &str = ";_start;.*;main";

fn with_frames() -> Folder {
    let folder = Folder::new();
    folder.compile("frames.c", "frames", &["-fomit-frame-pointer", "-fno-inline", "-fno-stack-clash-protection"]);
    folder
}

#[test]
fn debug_frame_stands_in_for_unwind_tables_wherever_it_is() {
    let flags =
        ["-g", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "-ffunction-sections", "-Wl,--gc-sections"];
    let folder = with_fixture(&flags);
    let split_off = "objcopy --only-keep-debug --compress-debug-sections=zstd split split.debug &&
        objcopy --strip-all --add-gnu-debuglink=split.debug split";
    for script in ["true", split_off] {
        Outcome::of(&mut folder.shell(script)).exits(0);
        profile(&folder, "command: ./split plain 100", QUICK).assert_share(&format!("^{WHOLE};caller;"), 1.0);
    }
}

#[test]
fn a_program_with_no_section_headers_is_unwound() {
    let folder = with_fixture(&[]);
    let mut program = std::fs::read(folder.path("split")).unwrap();
    // `e_shoff`, then `e_shnum` and `e_shstrndx`.
    [40..48, 60..64].into_iter().for_each(|field| program[field].fill(0));
    let stacks = profile(folder.write("split", program), "command: ./split plain 100", QUICK);
    stacks.assert_share(r"^;\[split\];__libc_start_main;.*;\[split\];", 1.0);
}

#[test]
fn frames_with_unusual_rules_are_unwound() {
    let folder = with_frames();
    let mut modes = vec![("realigned", format!("^{WHOLE};realigned;work;"))];
    if cfg!(target_arch = "x86_64") {
        modes.push(("by_rbx", format!("^{WHOLE};by_rbx;work;")));
        modes.push(("coroutine", r"^;(__start_context|\[libc[^;]*);in_coroutine;work;".to_owned()));
    }
    for (mode, stack) in modes {
        profile(&folder, &format!("command: ./frames {mode}"), QUICK).assert_share(&stack, 1.0);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn each_truncated_stack_gets_its_own_cause() {
    let folder = with_frames();
    for (mode, cause) in [
        ("undescribed", "`undescribed` in [^ ]*/frames has neither an unwind table nor a frame pointer"),
        ("misdescribed", "the return address of `misdescribed` in [^ ]*/frames is no code"),
        ("by_r12", "`by_r12` in [^ ]*/frames keeps the address of its frame in a register"),
        ("sparse", "in the frame of `sparse` in [^ ]*/frames, at a page that was not in memory"),
        ("signal", "the callers of .* are on another stack"),
    ] {
        let stacks = profile(&folder, &format!("command: ./frames {mode}"), "frequency: 2000, stack-size: 16KiB");
        stacks.assert_share(r"^;\[truncated\];.*work;", 1.0);
        assert!(regex::Regex::new(cause).unwrap().is_match(&stacks.warnings), "{mode}: {}", stacks.warnings);
        assert_eq!(stacks.warnings.contains("build it with unwind tables"), mode == "undescribed");
        assert!(!stacks.warnings.contains("raise `stack-size`"), "{mode}: {}", stacks.warnings);
    }
}

#[test]
fn a_32_bit_program_is_not_told_to_build_with_unwind_tables() {
    if cfg!(target_arch = "x86_64") {
        let folder = Folder::new();
        let source = "void _start(void) {
            for (volatile int turn = 0; turn < 100000000; turn++);
            __asm__(\"int $0x80\" :: \"a\"(1), \"b\"(0));
        }";
        Outcome::of(&mut folder.write("old.c", source).shell("cc -m32 -static -nostdlib -o old old.c")).exits(0);
        if Outcome::of(&mut folder.shell("./old")).code != Some(0) {
            return crate::support::say_skipped("this kernel runs no 32-bit programs");
        }
        let warnings = profile(&folder, "command: ./old", "frequency: 10000, stack-size: 1KiB").warnings;
        assert!(warnings.contains("old is not 64-bit ELF code") && !warnings.contains("unwind tables"), "{warnings}");
    }
}

#[test]
fn stacks_stay_whole_under_return_probes() {
    if !has_root() {
        return;
    }
    let folder = with_fixture(&[]);
    let returns = "{a: {uretprobe: './split:spin'}, b: {uretprobe: './split:caller'}}";
    let latency = "{a: {uprobe: './split:spin', action: latency}}";
    for probes in [returns].into_iter().chain(cfg!(target_arch = "x86_64").then_some(latency)) {
        let scenario =
            scenario("command: ./split plain 250", QUICK).replace("warmup: 0", "warmup: 0, observe: together");
        let outcome = folder.run(&format!("{scenario}\nprobes: {probes}"), &["--plugin", "json"]).exits(0);
        // The frames of `heavy` and `light` are alike, so only the address that the probe hides tells them apart.
        Stacks::of(&outcome).assert_split(WHOLE);
    }
}

#[test]
fn stacks_stay_whole_while_the_kernel_handles_a_probe() {
    if !has_root() {
        return;
    }
    let folder = Folder::new();
    let source = "volatile long sink;
        void inner(void) { sink++; }
        void outer(void) { inner(); sink++; }
        int main(void) { for (int call = 0; call < 30000; call++) outer(); }";
    Outcome::of(&mut folder.write("hot.c", source).shell("cc -O1 -fno-inline -fomit-frame-pointer -o hot hot.c"))
        .exits(0);
    let scenario = scenario("command: ./hot", QUICK).replace("warmup: 0", "warmup: 0, observe: together");
    let probes = "probes: {a: {uretprobe: './hot:inner'}, b: {uretprobe: './hot:outer'}}";
    let stacks = Stacks::of(&folder.run(&format!("{scenario}\n{probes}"), &["--plugin", "json"]).exits(0));
    stacks.assert_share(&format!("^{WHOLE};"), 1.0);
}
