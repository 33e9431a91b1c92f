//! Finds the Java methods at an address in a running HotSpot JVM, from release 11 on.
//!
//! A JVM's perf map names neither interpreted nor inlined methods, and the flags that would compile each method by
//! itself make it another program. So this reads the JVM's own records, as a debugger does, but without stopping it.

mod structs;

use std::collections::HashMap;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};
pub use structs::EXPORTS;
use structs::Structs;

use super::generated::{FunctionId, Generated};
use super::jit_names;

/// These only end a walk through memory that has changed under it.
const MOST_HEAPS: u64 = 8;
const DEEPEST_INLINING: usize = 256;
/// In a heap's map of segments, the mark of one that no block has.
const FREE_SEGMENT: u64 = 0xff;

pub struct HotSpot {
    vm: Structs,
    /// From release 20 on, compressed numbers avoid the zero byte.
    lowest_byte: u64,
    interpreter: Range<u64>,
    /// By an address in the code.
    compiled: HashMap<u64, Compiled>,
    /// By the address of a `Method`.
    methods: HashMap<u64, FunctionId>,
}

pub enum Code {
    /// Only its frame tells which method it runs.
    Interpreter,
    Compiled(Compiled),
}

/// A compiled method or a stub, at one of its instructions.
#[derive(Clone)]
pub struct Compiled {
    /// Innermost first: each was inlined into the next.
    pub functions: SmallVec<[FunctionId; 4]>,
    /// The bytes of its frame with the return address, if it has a frame of a fixed size.
    pub frame_size: Option<u64>,
    /// Whether the instruction comes after those that make the frame.
    pub is_frame_complete: bool,
    /// The address of a method's `nmethod`, and the number of its compilation.
    compilation: Option<(u64, u64)>,
}

impl HotSpot {
    /// `None` for a JVM that has ended, or that this user may not read.
    pub fn open(pid: u32, exports: &HashMap<String, u64>) -> Option<Self> {
        let vm = Structs::open(pid, exports)?;
        let lowest_byte = u64::from(vm.get(0, "Abstract_VM_Version::_vm_major_version")? >= 20);
        Some(Self { vm, lowest_byte, interpreter: 0..0, compiled: HashMap::new(), methods: HashMap::new() })
    }

    pub fn code(&mut self, address: u64, generated: &mut Generated) -> Option<Code> {
        if self.interpreter.contains(&address) {
            return Some(Code::Interpreter);
        }
        // The JVM frees code and uses its memory again. Once it has ended, what was last seen there holds.
        let is_current = |(blob, id)| self.vm.get(blob, "nmethod::_compile_id").is_none_or(|now| now == id);
        if let Some(known) = self.compiled.get(&address).filter(|known| known.compilation.is_none_or(is_current)) {
            return Some(Code::Compiled(known.clone()));
        }
        let blob = self.blob(address)?;
        let vm = &self.vm;
        let name = vm.text(vm.get(blob, "CodeBlob::_name")?)?;
        let extent = blob..vm.after(blob, blob, "CodeBlob::_size")?;
        if !extent.contains(&address) {
            return None;
        }
        if name == "Interpreter" {
            self.interpreter = extent;
            return Some(Code::Interpreter);
        }
        let start = vm.get(blob, "CodeBlob::_code_begin").or_else(|| vm.after(blob, blob, "CodeBlob::_code_offset"))?;
        let offset = address.checked_sub(start)?;
        let words = vm.get(blob, "CodeBlob::_frame_size")? as i32;
        let frame_size = (words > 0).then(|| words as u64 * 8);
        let is_frame_complete = offset >= vm.get(blob, "CodeBlob::_frame_complete_offset")?;
        let (functions, compilation) = if name.ends_with("nmethod") {
            let own = vm.get(blob, "nmethod::_method").or_else(|| vm.get(blob, "CompiledMethod::_method"))?;
            let id = vm.get(blob, "nmethod::_compile_id")?;
            let methods = self.inlined(blob, offset).filter(|it| it.last() == Some(&own)).unwrap_or_else(|| vec![own]);
            let functions = methods.into_iter().map(|method| self.method(method, generated));
            (functions.collect::<Option<_>>()?, Some((blob, id)))
        } else {
            (smallvec![generated.add(jit_names::jvm_stub(&name))], None)
        };
        let compiled = Compiled { functions, frame_size, is_frame_complete, compilation };
        self.compiled.insert(address, compiled.clone());
        Some(Code::Compiled(compiled))
    }

    /// The function that the `Method` at this address stands for.
    pub fn method(&mut self, method: u64, generated: &mut Generated) -> Option<FunctionId> {
        if let Some(known) = self.methods.get(&method) {
            return Some(*known);
        }
        let vm = &self.vm;
        let body = vm.get(method, "Method::_constMethod")?;
        let pool = vm.get(body, "ConstMethod::_constants")?;
        let class = vm.get(pool, "ConstantPool::_pool_holder")?;
        let entries = pool.wrapping_add(vm.size_of("ConstantPool")?);
        let constant = |index| self.symbol(vm.item(entries, index)?);
        let name = constant(vm.get(body, "ConstMethod::_name_index")?)?;
        let name = format!("{}.{name}", self.symbol(vm.get(class, "Klass::_name")?)?);
        let file = vm
            .get(pool, "ConstantPool::_source_file_name_index")
            .or_else(|| vm.get(class, "InstanceKlass::_source_file_name_index"));
        let file = file.filter(|index| *index != 0).and_then(constant).unwrap_or_default();
        let id = generated.add(jit_names::jvm_method(&name, &file, self.first_line(body)));
        self.methods.insert(method, id);
        Some(id)
    }

    fn symbol(&self, symbol: u64) -> Option<String> {
        let vm = &self.vm;
        let start = vm.address(symbol, "Symbol::_body").or_else(|| vm.address(symbol, "Symbol::_body[0]"))?;
        String::from_utf8(vm.bytes(start, vm.get(symbol, "Symbol::_length")?)?).ok()
    }

    /// The table of lines follows the bytecode. An entry is a step in the bytecode and one in the lines: both in one
    /// byte, or after 0xff as two signed numbers.
    fn first_line(&self, body: u64) -> Option<u32> {
        let vm = &self.vm;
        let flags = vm.get(body, "ConstMethod::_flags").or_else(|| vm.get(body, "ConstMethod::_flags._flags"))?;
        let bytecode = body.wrapping_add(vm.size_of("ConstMethod")?);
        let table = vm.after(bytecode, body, "ConstMethod::_code_size").filter(|_| flags & 1 != 0)?;
        let line = match vm.number(table, 1)? {
            0xff => self.numbers::<2>(table.wrapping_add(1))?[1] >> 1,
            steps => steps & 7,
        };
        u32::try_from(line).ok()
    }

    /// The `CodeBlob` around an address. A heap has a byte for each segment, which says how far back to look for the
    /// first segment of its block.
    fn blob(&self, address: u64) -> Option<u64> {
        let vm = &self.vm;
        let list = vm.get(0, "CodeCache::_heaps")?;
        let count = vm.get(list, "GrowableArrayBase::_len").or_else(|| vm.get(list, "GenericGrowableArray::_len"))?;
        let heaps = vm.get(list, "GrowableArray<int>::_data")?;
        let extent = |heap, part| {
            let space = vm.address(heap, part)?;
            Some(vm.get(space, "VirtualSpace::_low")?..vm.get(space, "VirtualSpace::_high")?)
        };
        let (heap, memory) = (0..count.min(MOST_HEAPS)).find_map(|index| {
            let heap = vm.item(heaps, index)?;
            extent(heap, "CodeHeap::_memory").filter(|memory| memory.contains(&address)).map(|memory| (heap, memory))
        })?;
        let map = extent(heap, "CodeHeap::_segmap")?.start;
        let shift = vm.get(heap, "CodeHeap::_log2_segment_size").filter(|shift| *shift < 32)?;
        let mut segment = (address - memory.start) >> shift;
        loop {
            match vm.number(map.wrapping_add(segment), 1)? {
                0 => return (memory.start + (segment << shift)).checked_add(vm.size_of("HeapBlock")?),
                FREE_SEGMENT => return None,
                back => segment = segment.checked_sub(back)?,
            }
        }
    }

    /// The `Method`s at an offset in an `nmethod`'s code, innermost first.
    fn inlined(&self, blob: u64, offset: u64) -> Option<Vec<u64>> {
        let vm = &self.vm;
        let Tables { places, scopes, metadata } = self.tables(blob)?;
        let places = vm.bytes(places.start, places.end.checked_sub(places.start)?)?;
        let field =
            |place: &[u8], name| Some(i32::from_le_bytes(*place.get(vm.address(0, name)? as usize..)?.first_chunk()?));
        // Each describes the instructions that end at its offset.
        let mut places = places.chunks_exact(vm.size_of("PcDesc")?.max(1) as usize);
        let place = places
            .find(|place| field(place, "PcDesc::_pc_offset").is_some_and(|end| i64::from(end) > offset as i64))?;
        let mut scope = u64::try_from(field(place, "PcDesc::_scope_decode_offset")?).ok()?;
        let mut methods = Vec::new();
        while scope != 0 && methods.len() < DEEPEST_INLINING {
            let [caller, method] = self.numbers(scopes.wrapping_add(scope))?;
            methods.push(vm.item(metadata, method.checked_sub(1)?)?);
            scope = caller;
        }
        Some(methods)
    }

    /// Releases 23 and 25 each moved some of an `nmethod`'s tables out of the code cache.
    fn tables(&self, blob: u64) -> Option<Tables> {
        let vm = &self.vm;
        let after = |base, field| vm.after(base, blob, field);
        let Some(apart) = vm.get(blob, "nmethod::_immutable_data") else {
            let scopes = vm.get(blob, "CompiledMethod::_scopes_data_begin");
            return Some(Tables {
                places: after(blob, "nmethod::_scopes_pcs_offset")?..after(blob, "nmethod::_dependencies_offset")?,
                scopes: scopes.or_else(|| after(blob, "nmethod::_scopes_data_offset"))?,
                metadata: after(blob, "nmethod::_metadata_offset")?,
            });
        };
        let metadata = match vm.get(blob, "CodeBlob::_mutable_data") {
            Some(mutable) => after(mutable, "CodeBlob::_relocation_size")?,
            None => after(after(blob, "CodeBlob::_data_offset")?, "nmethod::_metadata_offset")?,
        };
        let scopes = after(apart, "nmethod::_scopes_data_offset")?;
        Some(Tables { places: after(apart, "nmethod::_scopes_pcs_offset")?..scopes, scopes, metadata })
    }

    /// Numbers in the UNSIGNED5 coding: up to five digits of base 64, lowest first, of which the last is below 192.
    fn numbers<const N: usize>(&self, mut address: u64) -> Option<[u64; N]> {
        let mut numbers = [0; N];
        for number in &mut numbers {
            for digit in 0..5 {
                let byte = self.vm.number(address, 1)?;
                address = address.wrapping_add(1);
                *number += byte.checked_sub(self.lowest_byte)? << (6 * digit);
                if byte < 192 {
                    break;
                }
            }
        }
        Some(numbers)
    }
}

/// Where an `nmethod` says what it has inlined.
struct Tables {
    /// Its `PcDesc`s, which lead from an instruction to a scope.
    places: Range<u64>,
    /// Each starts with the offset of its caller's scope, and the position of its method in `metadata`, from 1.
    scopes: u64,
    metadata: u64,
}
