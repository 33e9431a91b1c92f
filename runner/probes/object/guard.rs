//! Puts a few instructions before a user's program, so that it runs only in the workload's tasks.
//!
//! They go in once libbpf has linked the program. Its jumps and calls are then all relative, and stay right.

use std::os::fd::RawFd;

use libbpf_rs::libbpf_sys::{self as sys, bpf_insn};
use libbpf_rs::{AsRawLibbpf, OpenProgramMut, Result};

use crate::probes::abi::{registers, session_answer};

// Operations, as in the kernel's `linux/bpf.h`. Those that end in `_NUMBER` take their operand from the instruction.
const MOVE: u8 = 0xbf;
const MOVE_NUMBER: u8 = 0xb7;
const ADD_NUMBER: u8 = 0x07;
const LOAD: u8 = 0x79;
const LOAD_WIDE_NUMBER: u8 = 0x18;
const STORE_32_NUMBER: u8 = 0x62;
const ATOMIC_ADD: u8 = 0xdb;
const JUMP: u8 = 0x05;
const JUMP_FAR: u8 = 0x06;
const IF_EQUAL_NUMBER: u8 = 0x15;
const IF_UNEQUAL_NUMBER: u8 = 0x55;
const IF_UNEQUAL: u8 = 0x5d;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;

const CONTEXT: u8 = 6;
const FRAME: u8 = 10;
const IP_OFFSET: i16 = std::mem::offset_of!(registers, ip) as i16;
const WATCH_RETURN: i32 = session_answer::WATCH_RETURN.0.cast_signed();
const LEAVE_ALONE: i32 = session_answer::LEAVE_ALONE.0.cast_signed();

pub struct Guard {
    /// The map of the workload's tasks. With none, the program runs in all.
    pub tree: Option<RawFd>,
    /// The per-CPU array that counts its runs, and its slot there.
    pub hits: (RawFd, u32),
    /// The link is a session, and the program is for the return alone.
    pub is_session: bool,
    /// What the kernel gets in place of the program's own answer.
    pub answer: i32,
    /// The length of the program without the functions that it calls, which linking puts after it.
    pub own_length: usize,
}

impl Guard {
    /// Puts the guard before a program that is linked and not yet loaded.
    pub fn install(&self, program: &mut OpenProgramMut<'_>) -> Result<()> {
        let mut code = self.prologue();
        let shift = code.len();
        let ending = shift - 2;
        for (at, instruction) in program.insns().iter().enumerate() {
            let distance = ending as i32 - (shift + at + 1) as i32;
            code.push(match i16::try_from(distance) {
                _ if instruction.code != EXIT || at >= self.own_length => *instruction,
                Ok(near) => encode(JUMP, 0, 0, near, 0),
                Err(_) => encode(JUMP_FAR, 0, 0, 0, distance),
            });
        }
        let program = program.as_libbpf_object().as_ptr();
        let moved = |offset: &mut u32| *offset += if *offset == 0 { 0 } else { shift as u32 };
        // SAFETY: the program is borrowed mutably. libbpf copies the code. It owns the two tables, with as many records
        // as it says, each of the size that clang has always given them.
        let status = unsafe {
            for at in 0..sys::bpf_program__func_info_cnt(program) as usize {
                moved(&mut (*sys::bpf_program__func_info(program).add(at)).insn_off);
            }
            for at in 0..sys::bpf_program__line_info_cnt(program) as usize {
                moved(&mut (*sys::bpf_program__line_info(program).add(at)).insn_off);
            }
            sys::bpf_program__set_insns(program, code.as_mut_ptr(), code.len() as _)
        };
        if status < 0 { Err(libbpf_rs::Error::from_raw_os_error(-status)) } else { Ok(()) }
    }

    /// The guard's code. Its last two instructions are the ending that the program's own exits jump to.
    fn prologue(&self) -> Vec<bpf_insn> {
        let copy = |to, from| encode(MOVE, to, from, 0, 0);
        let set = |register, number| encode(MOVE_NUMBER, register, 0, 0, number);
        let call = |helper: u32| encode(CALL, 0, 0, 0, helper as i32);
        let map = |fd| [encode(LOAD_WIDE_NUMBER, 1, sys::BPF_PSEUDO_MAP_FD as u8, 0, fd), encode(0, 0, 0, 0, 0)];
        let unless = |jump, other, answer| [encode(jump, 0, other, 2, 0), set(0, answer), encode(EXIT, 0, 0, 0, 0)];

        let mut code = vec![copy(CONTEXT, 1)];
        if let Some(tree) = self.tree {
            let decline = unless(IF_UNEQUAL_NUMBER, 0, if self.is_session { LEAVE_ALONE } else { self.answer });
            code.extend([call(sys::BPF_FUNC_get_current_task_btf), copy(2, 0), set(3, 0), set(4, 0)]);
            code.extend(map(tree));
            code.push(call(sys::BPF_FUNC_task_storage_get));
            code.extend(decline);
            code.push(encode(LOAD, 0, 0, 0, 0));
            code.extend(decline);
        }
        if self.is_session {
            code.extend([copy(1, CONTEXT), call(sys::BPF_FUNC_get_func_ip), encode(LOAD, 1, CONTEXT, IP_OFFSET, 0)]);
            code.extend(unless(IF_UNEQUAL, 1, WATCH_RETURN));
        }
        let (hits, slot) = self.hits;
        code.extend([encode(STORE_32_NUMBER, FRAME, 0, -4, slot as i32), copy(2, FRAME)]);
        code.push(encode(ADD_NUMBER, 2, 0, 0, -4));
        code.extend(map(hits));
        code.extend([call(sys::BPF_FUNC_map_lookup_elem), encode(IF_EQUAL_NUMBER, 0, 0, 2, 0)]);
        code.extend([set(1, 1), encode(ATOMIC_ADD, 0, 1, 0, 0), copy(1, CONTEXT)]);
        code.extend(unless(JUMP, 0, self.answer));
        code
    }
}

/// Whether a linked program refers to the map with this descriptor.
pub fn uses_map(program: &OpenProgramMut<'_>, map: RawFd) -> bool {
    let is_map = |it: &&bpf_insn| it.code == LOAD_WIDE_NUMBER && u32::from(it.src_reg()) == sys::BPF_PSEUDO_MAP_FD;
    program.insns().iter().filter(is_map).any(|instruction| instruction.imm == map)
}

fn encode(code: u8, target: u8, source: u8, off: i16, imm: i32) -> bpf_insn {
    bpf_insn { code, _bitfield_align_1: [], _bitfield_1: bpf_insn::new_bitfield_1(target, source), off, imm }
}
