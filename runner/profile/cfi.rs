//! Call frame information: the rule that `.eh_frame` or `.debug_frame` has for an address, and the caller that it gives.

use std::collections::HashMap;
use std::sync::Arc;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, EvaluationResult, Expression,
    NativeEndian, Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Value, Vendor,
};
use object::elf::{PT_GNU_EH_FRAME, PT_LOAD};
use object::read::ReadRef;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, Object, ObjectSection};

use super::machine::Registers;

type Reader<'a> = EndianSlice<'a, NativeEndian>;

const IS_ARM: bool = cfg!(target_arch = "aarch64");
const SP: Register = if IS_ARM { gimli::AArch64::SP } else { gimli::X86_64::RSP };
const FP: Register = if IS_ARM { gimli::AArch64::X29 } else { gimli::X86_64::RBP };
const RA: Register = if IS_ARM { gimli::AArch64::X30 } else { gimli::X86_64::RA };
/// Code that realigns the stack, such as glibc's lazy binding, keeps its frame's address here.
const BASE: Register = if IS_ARM { gimli::AArch64::X19 } else { gimli::X86_64::RBX };
/// arm64 has instructions of its own, for code that signs its return addresses.
const VENDOR: Vendor = if IS_ARM { Vendor::AArch64 } else { Vendor::Default };
const MOST_OPERATIONS: u32 = 100;
const MOST_RULES: usize = 1 << 16;

/// Those of one binary.
#[derive(Default)]
pub struct Tables {
    eh_frame: Option<Table>,
    debug_frame: Option<Table>,
    rules: HashMap<u64, Option<Rule>>,
}

struct Table {
    bytes: Arc<[u8]>,
    bases: BaseAddresses,
    /// The start of each entry's code and its offset, in order.
    entries: Vec<(u64, usize)>,
}

#[derive(Clone)]
pub struct Rule(Arc<Row>);

struct Row {
    cfa: CfaRule<usize>,
    return_address: Option<RegisterRule<usize>>,
    fp: Option<RegisterRule<usize>>,
    base: Option<RegisterRule<usize>>,
    /// The table, which holds the expressions.
    bytes: Arc<[u8]>,
}

/// What is known of the registers in one frame.
#[derive(Clone, Copy)]
pub struct Frame {
    pub registers: Registers,
    /// It is not sampled, so it is known only where a callee has saved it.
    pub base: Option<u64>,
}

/// Why a rule gives no caller.
#[derive(Clone, Copy)]
pub enum Fault {
    /// It needs the memory at this address.
    Unread(u64),
    /// It needs a register that is not known, or cannot be evaluated.
    Unusable,
}

impl Tables {
    pub fn of<'a, R: ReadRef<'a>>(elf: &ElfFile64<'a, Endianness, R>) -> Self {
        Self { eh_frame: Table::eh_frame(elf), ..Self::default() }
    }

    pub fn add_debug_frame(&mut self, bytes: Vec<u8>) {
        let entries = scan(&debug_frame(&bytes), &BaseAddresses::default());
        self.debug_frame = Some(Table { bytes: bytes.into(), bases: BaseAddresses::default(), entries });
        self.rules.clear();
    }

    pub fn has_debug_frame(&self) -> bool {
        self.debug_frame.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.eh_frame.is_none() && self.debug_frame.is_none()
    }

    /// Whether an entry starts at this address.
    pub fn starts_function(&self, address: u64) -> bool {
        let mut tables = self.eh_frame.iter().chain(&self.debug_frame);
        tables.any(|table| table.entries.binary_search_by_key(&address, |(start, _)| *start).is_ok())
    }

    pub fn rule(&mut self, address: u64) -> Option<Rule> {
        if self.rules.len() >= MOST_RULES {
            self.rules.clear();
        }
        let read = || {
            let first = self.eh_frame.as_ref().and_then(|table| table.rule(&eh_frame(&table.bytes), address));
            first
                .or_else(|| self.debug_frame.as_ref().and_then(|table| table.rule(&debug_frame(&table.bytes), address)))
        };
        self.rules.entry(address).or_insert_with(read).clone()
    }
}

impl Table {
    /// It is found as the program's own unwinder finds it, since a stripped file may have no section headers.
    fn eh_frame<'a, R: ReadRef<'a>>(elf: &ElfFile64<'a, Endianness, R>) -> Option<Self> {
        let (endian, headers) = (elf.endian(), elf.elf_program_headers());
        let header = headers.iter().find(|header| header.p_type(endian) == PT_GNU_EH_FRAME);
        let bases = BaseAddresses::default().set_eh_frame_hdr(header.map_or(0, |header| header.p_vaddr(endian)));
        let index = header.and_then(|header| header.data(endian, elf.data()).ok());
        let index = index.and_then(|bytes| EhFrameHdr::new(bytes, NativeEndian).parse(&bases, 8).ok());
        let (start, bytes) = match elf.section_by_name(".eh_frame") {
            Some(section) => (section.address(), section.data().ok()?),
            None => {
                let start = index.as_ref()?.eh_frame_ptr().direct().ok()?;
                let mut loaded = headers.iter().filter(|header| header.p_type(endian) == PT_LOAD);
                let rest = loaded.find_map(|header| {
                    let ((offset, size), at) = (header.file_range(endian), start.checked_sub(header.p_vaddr(endian))?);
                    elf.data().read_bytes_at(offset.checked_add(at)?, size.checked_sub(at).filter(|it| *it > 0)?).ok()
                });
                (start, rest?)
            }
        };
        let bases = bases.set_eh_frame(start);
        let entries = match index.as_ref().and_then(|index| index.table()) {
            Some(table) => {
                let mut listed = table.iter(&bases);
                let pairs = std::iter::from_fn(|| listed.next().ok()?);
                pairs.map(|(code, entry)| (code.pointer(), entry.pointer().wrapping_sub(start) as usize)).collect()
            }
            None => scan(&eh_frame(bytes), &bases),
        };
        Some(Self { bytes: bytes.into(), bases, entries })
    }

    fn rule<'a, S: UnwindSection<Reader<'a>>>(&self, section: &S, address: u64) -> Option<Rule> {
        let (_, offset) = *self.entries[..self.entries.partition_point(|(start, _)| *start <= address)].last()?;
        let entry = section.fde_from_offset(&self.bases, offset.into(), S::cie_from_offset).ok()?;
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(section, &self.bases, &mut context, address).ok()?;
        let [return_address, fp, base] = [entry.cie().return_address_register(), FP, BASE].map(|it| row.register(it));
        Some(Rule(Arc::new(Row { cfa: row.cfa().clone(), return_address, fp, base, bytes: Arc::clone(&self.bytes) })))
    }
}

impl Rule {
    /// `None` if the rule says that there is no caller. `read` gives a word of the stack.
    pub fn caller(&self, frame: Frame, read: impl Fn(u64) -> Option<u64>) -> Result<Option<Frame>, Fault> {
        let Row { cfa, return_address, fp, base, bytes } = &*self.0;
        let machine = Machine { frame, bytes, read: &|address| read(address).ok_or(Fault::Unread(address)) };
        if *return_address == Some(RegisterRule::Undefined) || return_address.is_none() && !IS_ARM {
            return Ok(None);
        }
        let sp = match cfa {
            CfaRule::RegisterAndOffset { register, offset } => {
                machine.register(*register)?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => machine.evaluate(expression, None)?,
        };
        let pc = machine.restored(RA, return_address, sp)?;
        // An epilogue's rules still name the slots that it has popped, which are below the copy.
        let kept = |register, rule| match machine.restored(register, rule, sp) {
            Err(Fault::Unread(slot)) if slot < frame.registers.sp => machine.register(register).ok(),
            restored => restored.ok(),
        };
        let registers = Registers { pc, sp, fp: kept(FP, fp).unwrap_or(frame.registers.fp), link: None };
        Ok(Some(Frame { registers, base: kept(BASE, base) }))
    }
}

impl From<Registers> for Frame {
    fn from(registers: Registers) -> Self {
        Self { registers, base: None }
    }
}

struct Machine<'a> {
    frame: Frame,
    bytes: &'a [u8],
    read: &'a dyn Fn(u64) -> Result<u64, Fault>,
}

impl Machine<'_> {
    fn register(&self, register: Register) -> Result<u64, Fault> {
        let Frame { registers: Registers { pc, sp, fp, link }, base } = self.frame;
        let value = match register {
            SP => Some(sp),
            FP => Some(fp),
            BASE => base,
            RA if IS_ARM => link,
            RA => Some(pc),
            _ => None,
        };
        value.ok_or(Fault::Unusable)
    }

    /// A register's value in the caller.
    fn restored(&self, register: Register, rule: &Option<RegisterRule<usize>>, cfa: u64) -> Result<u64, Fault> {
        match rule {
            None | Some(RegisterRule::SameValue) => self.register(register),
            Some(RegisterRule::Offset(offset)) => (self.read)(cfa.wrapping_add_signed(*offset)),
            Some(RegisterRule::ValOffset(offset)) => Ok(cfa.wrapping_add_signed(*offset)),
            Some(RegisterRule::Register(other)) => self.register(*other),
            Some(RegisterRule::Expression(expression)) => (self.read)(self.evaluate(expression, Some(cfa))?),
            Some(RegisterRule::ValExpression(expression)) => self.evaluate(expression, Some(cfa)),
            Some(_) => Err(Fault::Unusable),
        }
    }

    fn evaluate(&self, expression: &UnwindExpression<usize>, cfa: Option<u64>) -> Result<u64, Fault> {
        let bytes = self.bytes.get(expression.offset..).and_then(|rest| rest.get(..expression.length));
        let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
        let mut evaluation = Expression(Reader::new(bytes.ok_or(Fault::Unusable)?, NativeEndian)).evaluation(encoding);
        evaluation.set_max_iterations(MOST_OPERATIONS);
        cfa.into_iter().for_each(|cfa| evaluation.set_initial_value(cfa));
        let mut state = evaluation.evaluate();
        loop {
            state = match state {
                Ok(EvaluationResult::RequiresRegister { register, .. }) => {
                    evaluation.resume_with_register(Value::Generic(self.register(register)?))
                }
                Ok(EvaluationResult::RequiresMemory { address, size: 8, .. }) => {
                    evaluation.resume_with_memory(Value::Generic((self.read)(address)?))
                }
                Ok(EvaluationResult::Complete) => {
                    return evaluation.value_result().and_then(|it| it.to_u64(u64::MAX).ok()).ok_or(Fault::Unusable);
                }
                _ => return Err(Fault::Unusable),
            };
        }
    }
}

fn eh_frame(bytes: &[u8]) -> EhFrame<Reader<'_>> {
    let mut section = EhFrame::new(bytes, NativeEndian);
    section.set_vendor(VENDOR);
    section
}

fn debug_frame(bytes: &[u8]) -> DebugFrame<Reader<'_>> {
    let mut section = DebugFrame::new(bytes, NativeEndian);
    section.set_vendor(VENDOR);
    section
}

/// The entries of a table that has no index. Those of functions that the linker discarded are at address zero.
fn scan<'a, S: UnwindSection<Reader<'a>>>(section: &S, bases: &BaseAddresses) -> Vec<(u64, usize)> {
    let (mut listed, mut entries) = (section.entries(bases), Vec::new());
    while let Ok(Some(entry)) = listed.next() {
        if let CieOrFde::Fde(entry) = entry
            && let Ok(entry) = entry.parse(S::cie_from_offset)
            && entry.initial_address() != 0
            && entry.len() != 0
        {
            entries.push((entry.initial_address(), entry.offset()));
        }
    }
    entries.sort_unstable();
    entries
}
