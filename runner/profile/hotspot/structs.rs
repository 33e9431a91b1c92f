//! Reads the C++ objects of a running HotSpot JVM, by the tables of fields that it exports for debuggers.
//!
//! The process may change or end at any moment, so every read can fail, and none is trusted to be small.

use std::collections::HashMap;
use std::ffi::CStr;
use std::fs::File;
use std::os::unix::fs::FileExt;

/// How the symbols that describe the tables start.
pub const EXPORTS: &str = "gHotSpotVM";
const MOST_ENTRIES: u64 = 8192;
const LONGEST_READ: u64 = 1 << 20;
const LONGEST_NAME: usize = 128;

pub struct Structs {
    memory: File,
    /// By `Type::field`.
    fields: HashMap<String, Field>,
    sizes: HashMap<String, u64>,
}

struct Field {
    /// From the start of its object, which for a static field is 0.
    offset: u64,
    size: u64,
}

impl Structs {
    /// `exports` gives the address in the process of each symbol, by what follows [`EXPORTS`] in its name.
    pub fn open(pid: u32, exports: &HashMap<String, u64>) -> Option<Self> {
        let memory = File::open(format!("/proc/{pid}/mem"));
        let memory = memory.inspect_err(|error| log::debug!("cannot read the JVM {pid}: {error}")).ok()?;
        let mut structs = Self { memory, fields: HashMap::new(), sizes: HashMap::new() };
        for [name, size] in structs.table(exports, "Type", ["TypeName", "Size"])? {
            structs.sizes.insert(structs.text(name)?, size);
        }
        let columns = ["TypeName", "FieldName", "TypeString", "IsStatic", "Offset", "Address"];
        for [owner, name, kind, is_static, offset, address] in structs.table(exports, "Struct", columns)? {
            // Pointers are not among the types.
            let size = structs.text(kind).and_then(|kind| structs.size_of(&kind)).unwrap_or(8);
            let field = Field { offset: if is_static as u32 == 0 { offset } else { address }, size };
            structs.fields.insert(format!("{}::{}", structs.text(owner)?, structs.text(name)?), field);
        }
        Some(structs)
    }

    /// Some columns of a table, which ends where the first of them is null.
    fn table<const N: usize>(
        &self,
        exports: &HashMap<String, u64>,
        table: &str,
        columns: [&str; N],
    ) -> Option<Vec<[u64; N]>> {
        let value = |name: String| self.number(*exports.get(&name)?, 8);
        let (start, stride) = (value(format!("{table}s"))?, value(format!("{table}EntryArrayStride"))?);
        let offsets = columns.map(|column| value(format!("{table}Entry{column}Offset")));
        let row = |index: u64| {
            let entry = self.bytes(start.wrapping_add(index.wrapping_mul(stride)), stride)?;
            let cell = |offset: Option<u64>| Some(u64::from_le_bytes(*entry.get(offset? as usize..)?.first_chunk()?));
            Some(offsets.map(|offset| cell(offset).unwrap_or(0))).filter(|row| row[0] != 0)
        };
        Some((0..MOST_ENTRIES).map_while(row).collect())
    }

    pub fn size_of(&self, kind: &str) -> Option<u64> {
        self.sizes.get(kind).copied()
    }

    /// The address of a field. A static one belongs to the object at 0.
    pub fn address(&self, object: u64, field: &str) -> Option<u64> {
        Some(object.wrapping_add(self.fields.get(field)?.offset))
    }

    /// A field that holds a number or a pointer. `None` too if this release has no such field.
    pub fn get(&self, object: u64, field: &str) -> Option<u64> {
        let Field { offset, size } = self.fields.get(field)?;
        self.number(object.wrapping_add(*offset), *size)
    }

    /// The address that is as far after `base` as a field says.
    pub fn after(&self, base: u64, object: u64, field: &str) -> Option<u64> {
        Some(base.wrapping_add(self.get(object, field)?))
    }

    /// An item of an array of pointers.
    pub fn item(&self, array: u64, index: u64) -> Option<u64> {
        self.number(array.wrapping_add(index.wrapping_mul(8)), 8)
    }

    pub fn number(&self, address: u64, size: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.memory.read_exact_at(bytes.get_mut(..size as usize)?, address).ok()?;
        Some(u64::from_le_bytes(bytes))
    }

    pub fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = (length <= LONGEST_READ).then(|| vec![0; length as usize])?;
        self.memory.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }

    /// A C string, cut short if it is long.
    pub fn text(&self, address: u64) -> Option<String> {
        let mut bytes = [0; LONGEST_NAME + 1];
        self.memory.read_at(&mut bytes[..LONGEST_NAME], address).ok().filter(|length| *length > 0)?;
        Some(CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy().into_owned())
    }
}
