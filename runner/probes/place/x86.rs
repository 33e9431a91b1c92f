//! Reads x86-64 code, to find the instructions that a probe may replace.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};

use iced_x86::{Decoder, DecoderOptions, EncodingKind, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::problem::Problem;
use crate::symbols::Code;

/// How much code a search through calls reads for each function before it gives up.
const MOST_INSTRUCTIONS: usize = 100_000;

/// All the instructions of the function that holds an address. The error says why they are not known for sure.
pub fn function_at(code: &Code, address: u64) -> Result<Vec<Instruction>, &'static str> {
    if !code.is_x86_64() {
        return Err("the runner reads only x86-64 code");
    }
    let extent = code.extent(address).ok_or("neither a symbol nor an unwind table says where it ends")?;
    let bytes =
        code.bytes(extent.start).get(..(extent.end - extent.start) as usize).ok_or("the file lacks its code")?;
    let all: Vec<_> = Decoder::with_ip(64, bytes, extent.start, DecoderOptions::NONE).into_iter().collect();

    // Data among the instructions throws the decoder out of step, and a breakpoint would then corrupt either.
    let is_start = |target: u64| {
        let holder = &all[all.partition_point(|it| it.ip() <= target) - 1];
        // The C library jumps over a lock prefix when there is only one thread.
        holder.ip() == target || holder.has_lock_prefix() && holder.ip() + 1 == target
    };
    let mut targets = all.iter().filter_map(|it| target(code, it)).filter(|target| extent.contains(target));
    if all.iter().any(Instruction::is_invalid) || !targets.all(is_start) {
        return Err("it holds bytes that are not instructions");
    }
    Ok(all)
}

/// Fails unless an instruction starts at an address. `None` if no function that can be read holds it.
pub fn check_start(code: &Code, address: u64, binary: &str) -> Option<Result<(), Problem>> {
    let start = function_at(code, address).ok()?.iter().rfind(|it| it.ip() <= address)?.ip();
    if start == address {
        return Some(Ok(()));
    }
    let help = format!("a probe there would corrupt the program; the instruction starts at {start:#x}");
    Some(Err(Problem::input(format!("{address:#x} is inside an instruction of {binary}")).help(help)))
}

/// Whether a function is known to have no way back to its caller, so that other code may follow a call of it.
pub fn never_returns(code: &Code, entry: u64) -> bool {
    const IMPORTS: &[&str] = &[
        "abort",
        "exit",
        "_exit",
        "__assert_fail",
        "__stack_chk_fail",
        "__cxa_throw",
        "__cxa_rethrow",
        "_Unwind_Resume",
        "longjmp",
        "siglongjmp",
        "__longjmp_chk",
        "pthread_exit",
    ];
    if let Some(import) = code.import_at(entry) {
        return IMPORTS.contains(&import.as_str()) || import.starts_with("std::__throw_");
    }
    let Some(extent) = code.extent(entry).filter(|extent| extent.start == entry) else { return false };
    let all = Decoder::with_ip(64, code.bytes(entry), entry, DecoderOptions::NONE).into_iter();
    all.take_while(|it| it.ip() < extent.end).all(|it| match it.flow_control() {
        FlowControl::Return | FlowControl::IndirectBranch => false,
        FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => extent.contains(&it.near_branch_target()),
        _ => !it.is_invalid(),
    })
}

/// Where a jump or a call leads, if the file tells.
pub fn target(code: &Code, instruction: &Instruction) -> Option<u64> {
    match instruction.flow_control() {
        FlowControl::IndirectBranch | FlowControl::IndirectCall if instruction.is_ip_rel_memory_operand() => {
            code.slot_target(instruction.ip_rel_memory_address())
        }
        _ => (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch_target()),
    }
}

/// Where the function at `entry` jumps, if it does nothing else.
pub fn only_jumps_to(code: &Code, entry: u64) -> Option<u64> {
    let all = std::iter::successors(instruction_at(code, entry), |it| instruction_at(code, it.next_ip()));
    let first = all.take(2).find(|it| it.mnemonic() != Mnemonic::Endbr64)?;
    first.is_jmp_short_or_near().then(|| first.near_branch_target())
}

/// The calls and jumps from other functions to some entries, by address, each with its target.
pub fn calls_of(code: &Code, entries: &BTreeSet<u64>) -> BTreeMap<u64, u64> {
    let mut calls = BTreeMap::new();
    for (start, size) in BTreeMap::from_iter(code.sizes()) {
        let Some(bytes) = code.bytes(start).get(..size as usize).filter(|_| code.is_x86_64()) else { continue };
        let all = Decoder::with_ip(64, bytes, start, DecoderOptions::NONE).into_iter();
        let targets = all.filter_map(|it| Some((it.ip(), target(code, &it)?)));
        calls.extend(targets.filter(|(_, to)| *to != start && entries.contains(to)));
    }
    calls
}

/// The first instruction of a Go function that runs once a call. Those before it run again when the stack has grown.
pub fn after_stack_check(code: &Code, function: &[Instruction]) -> Option<u64> {
    let entry = function.first()?.ip();
    let grows_stack = |from: u64| {
        let block = function.iter().skip_while(|it| it.ip() < from);
        let mut turns = block.filter(|it| it.flow_control() != FlowControl::Next);
        turns.next().is_some_and(Instruction::is_call_near)
            && turns.next().is_some_and(|it| it.is_jmp_short_or_near() && target(code, it) == Some(entry))
    };
    let moves_stack = |it: &Instruction| {
        it.is_stack_instruction() || it.op0_register() == Register::RSP && it.mnemonic() != Mnemonic::Cmp
    };
    let prologue = function.iter().take_while(|it| !moves_stack(it));
    let checks = prologue.filter(|it| it.is_jcc_short_or_near() && target(code, it).is_some_and(grows_stack));
    Some(checks.last().map_or(entry, Instruction::next_ip))
}

/// Whether all the code that `entries` can reach is in this file, with no indirect or system call, so that none of it
/// is an unwinder.
pub fn is_self_contained(code: &Code, entries: &BTreeSet<u64>) -> bool {
    let (mut seen, mut pending) = (HashSet::new(), Vec::from_iter(entries.iter().copied()));
    let most = MOST_INSTRUCTIONS * entries.len();
    while let Some(address) = pending.pop() {
        if !seen.insert(address) {
            continue;
        }
        let Some(it) = instruction_at(code, address).filter(|_| seen.len() < most) else { return false };
        match (it.flow_control(), target(code, &it)) {
            (FlowControl::Return | FlowControl::Exception | FlowControl::Interrupt, _) => {}
            (FlowControl::Next, _) if !switches_stack(&it) => pending.push(it.next_ip()),
            (FlowControl::UnconditionalBranch | FlowControl::IndirectBranch, Some(target)) => pending.push(target),
            (_, Some(target)) => pending.extend([target, it.next_ip()]),
            // A system call is among these, since a thread can be cancelled in one.
            (_, None) => return false,
        }
    }
    true
}

/// Whether the code that `entries` are seen to reach loads the stack pointer, as a hand-written coroutine does.
pub fn reaches_stack_switch(code: &Code, entries: &BTreeSet<u64>) -> bool {
    let (mut seen, mut pending) = (HashSet::new(), VecDeque::from_iter(entries.iter().copied()));
    let most = MOST_INSTRUCTIONS * entries.len();
    // The nearest code comes first, so that no entry's reach can use up the others' share.
    while let Some(address) = pending.pop_front().filter(|_| seen.len() < most) {
        let Some(extent) = code.extent(address).filter(|_| !seen.contains(&address)) else { continue };
        for it in function_at(code, extent.start).unwrap_or_default() {
            if switches_stack(&it) {
                return true;
            }
            seen.insert(it.ip());
            pending.extend(target(code, &it).filter(|target| !extent.contains(target)));
        }
        seen.insert(address);
    }
    false
}

fn switches_stack(it: &Instruction) -> bool {
    it.mnemonic() == Mnemonic::Mov && it.op0_register() == Register::RSP && it.op1_register() != Register::RBP
}

/// Whether a function looks at its return address, in one of the ways that compilers write that.
pub fn reads_return_address(code: &Code, entry: u64) -> bool {
    let (mut depth, mut deepest, mut has_frame_pointer) = (0_i64, 0, false);
    function_at(code, entry).unwrap_or_default().iter().any(|it| {
        let offset = it.memory_displacement64() as i64;
        let is_read = it.memory_index() == Register::None
            && match it.memory_base() {
                Register::RSP => offset == depth || offset == deepest,
                Register::RBP => has_frame_pointer && offset == 8,
                _ => false,
            };
        let on_stack_pointer = it.op0_register() == Register::RSP;
        let amount = it.try_immediate(1).map_or(0, |amount| i64::from(amount as i32));
        depth += match it.mnemonic() {
            Mnemonic::Push => 8,
            Mnemonic::Pop => -8,
            Mnemonic::Sub if on_stack_pointer => amount,
            Mnemonic::Add if on_stack_pointer => -amount,
            _ => 0,
        };
        deepest = deepest.max(depth);
        has_frame_pointer |= (it.op0_register(), it.op1_register()) == (Register::RBP, Register::RSP);
        is_read
    })
}

/// The end of a function that has no branches.
pub fn first_return(code: &Code, entry: u64) -> Option<u64> {
    let mut all = std::iter::successors(instruction_at(code, entry), |it| instruction_at(code, it.next_ip()));
    all.find(|it| it.flow_control() == FlowControl::Return).map(|it| it.ip())
}

/// Whether the kernel emulates the instruction. Any other costs a second trap, to step over a copy of it.
pub fn is_emulated(code: &Code, address: u64) -> bool {
    instruction_at(code, address).is_some_and(|it| {
        it.op0_kind() == OpKind::NearBranch64
            || it.mnemonic() == Mnemonic::Push && it.op0_kind() == OpKind::Register
            || it.mnemonic() == Mnemonic::Nop
    })
}

pub fn can_be_probed(code: &Code, address: u64) -> bool {
    instruction_at(code, address).is_some_and(|it| !it.has_lock_prefix()) && !is_misread(code, address)
}

pub fn is_locked(code: &Code, address: u64) -> bool {
    instruction_at(code, address).is_some_and(|it| it.has_lock_prefix())
}

pub fn is_nop(code: &Code, address: u64) -> bool {
    instruction_at(code, address).is_some_and(|it| it.mnemonic() == Mnemonic::Nop)
}

/// Whether some kernels would skip the instruction. They look at the opcode alone to find a jump or a `nop` to emulate,
/// and some vector instructions have the same opcodes.
pub fn is_mistaken_for_jump(code: &Code, address: u64) -> bool {
    matches!(vector_opcode(code, address), Some(0x70..=0x7f | 0x90 | 0xe8 | 0xe9 | 0xeb))
}

/// Whether some kernels would skip the instruction or refuse it. They refuse those vector instructions whose opcode
/// would be invalid or privileged in a plain one, such as the `vmovd` that starts `memset`.
fn is_misread(code: &Code, address: u64) -> bool {
    let is_refused = |opcode| {
        matches!(opcode, 0x06 | 0x07 | 0x0e | 0x16 | 0x17 | 0x1e | 0x1f | 0x27 | 0x2f | 0x37 | 0x3f | 0x60..=0x62)
            || matches!(opcode, 0x6c..=0x6f | 0x82 | 0x9a | 0xcc..=0xcf | 0xd4..=0xd6 | 0xe4..=0xe7 | 0xea)
            || matches!(opcode, 0xec..=0xef | 0xf1 | 0xf4 | 0xfa | 0xfb)
    };
    is_mistaken_for_jump(code, address) || vector_opcode(code, address).is_some_and(is_refused)
}

fn vector_opcode(code: &Code, address: u64) -> Option<u8> {
    let is_vector = instruction_at(code, address).is_some_and(|it| it.encoding() != EncodingKind::Legacy);
    match code.bytes(address) {
        [0xc5, _, opcode, ..] | [0xc4, _, _, opcode, ..] | [0x62, _, _, _, opcode, ..] if is_vector => Some(*opcode),
        _ => None,
    }
}

fn instruction_at(code: &Code, address: u64) -> Option<Instruction> {
    let instruction = Decoder::with_ip(64, code.bytes(address), address, DecoderOptions::NONE).decode();
    (code.is_x86_64() && !instruction.is_invalid()).then_some(instruction)
}
