//! Where in an object's maps the numbers of one metric are, as its BTF tells.

use libbpf_rs::btf::types::{Array, DataSec, Enum, Enum64, Int, IntEncoding, MemberAttr, Struct};
use libbpf_rs::btf::{Btf, BtfType, HasSize};
use libbpf_rs::{AsRawLibbpf, MapType, OpenMap, OpenObject, libbpf_sys as sys};

use super::file::{File, HOW_TO_COMPILE, OBJECT_NAME};
use crate::plan::MapMetric;
use crate::problem::Problem;

pub struct Layout {
    /// libbpf's name for the map, which for a global variable is that of its whole section.
    pub map: String,
    pub is_global: bool,
    /// `None` where a key is no integer.
    pub key: Option<Integer>,
    /// Where the first number is within a value.
    pub offset: usize,
    pub number: Integer,
    /// How many numbers a value has, if it is an array.
    pub length: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct Integer {
    pub size: usize,
    is_signed: bool,
}

/// A variable in a section such as `.bss`.
struct Global<'b> {
    name: String,
    section: String,
    offset: usize,
    kind: BtfType<'b>,
}

impl Layout {
    pub fn find(open: &OpenObject, file: &File, metric: &MapMetric) -> Result<Self, Problem> {
        let (btf, file) = (file.btf(), &file.name);
        let Some(btf) = &btf else {
            return Err(metric.origin.problem(format!("{file} has no BTF to tell its maps by")).help(HOW_TO_COMPILE));
        };
        let (source, globals) = (metric.source.as_str(), globals(btf));
        // libbpf names the map of a section such as `.bss` with a dot, which no name in C has.
        let maps = || open.maps().filter(|map| !map.name().as_encoded_bytes().contains(&b'.'));
        let layout = if let Some(map) = maps().find(|map| map.name() == source) {
            Self::of_map(btf, &map, metric)
        } else if let Some(global) = globals.iter().find(|global| global.name == source) {
            Self::of_global(open, btf, global, metric)
        } else {
            let maps = maps().map(|map| map.name().to_string_lossy().into_owned());
            let known = maps.chain(globals.iter().map(|global| global.name.clone()));
            let problem = metric.origin.problem(format!("{file} has no map or global variable `{source}`"));
            return Err(problem.suggest(source, known));
        };
        layout.map_err(|problem| {
            let message = format!("cannot read `{source}` of {file}: {}", problem.message);
            Problem { message, ..problem }.at(metric.origin.location())
        })
    }

    fn of_map(btf: &Btf<'_>, map: &OpenMap<'_>, metric: &MapMetric) -> Result<Self, Problem> {
        let others = "keep the numbers in an array, a hash, a per-CPU one of those, or a global variable";
        let is_array = match map.map_type() {
            MapType::Array | MapType::PercpuArray => true,
            MapType::Hash | MapType::PercpuHash => false,
            MapType::LruHash | MapType::LruPercpuHash => {
                return Err(Problem::input("an LRU hash forgets entries without a word").help(others));
            }
            other => return Err(Problem::input(format!("it is a map of the type {other:?}")).help(others)),
        };
        let raw = map.as_libbpf_object().as_ptr();
        // SAFETY: the map belongs to an object that is open.
        let ids = unsafe { [sys::bpf_map__btf_key_type_id(raw), sys::bpf_map__btf_value_type_id(raw)] };
        let [key, value] = ids.map(|id| btf.type_by_id::<BtfType<'_>>(id.into()).filter(|_| id != 0));
        let key = key.map_or_else(|| Integer::new(map.key_size() as usize, false), Integer::of);
        let (offset, number, length) = match (value, Integer::new(map.value_size() as usize, false)) {
            (Some(value), _) => numbers(btf, value, metric.field.as_deref())?,
            (None, Some(number)) if metric.field.is_none() => (0, number, None),
            (None, _) => {
                return Err(Problem::input("its definition gives its values a size and no type")
                    .help("write `__type(value, …)` in place of `value_size`"));
            }
        };
        let is_bucket = metric.buckets.is_some() && length.is_none();
        if key.is_none() && (is_bucket || metric.key.is_some()) {
            return Err(Problem::input("its keys are not integers").help("read it as a counter, with no `key`"));
        }
        if is_bucket && metric.key.is_some() {
            return Err(Problem::input("one entry is one bucket, and no histogram").help("remove `key`"));
        }
        check_index(metric.key.filter(|_| is_array), map.max_entries() as usize)?;
        Ok(Self { map: metric.source.clone(), is_global: false, key, offset, number, length })
    }

    fn of_global(open: &OpenObject, btf: &Btf<'_>, global: &Global<'_>, metric: &MapMetric) -> Result<Self, Problem> {
        let (offset, number, length) = numbers(btf, global.kind, metric.field.as_deref())?;
        if metric.buckets.is_some() && (length.is_none() || metric.key.is_some()) {
            return Err(Problem::input("one number is no histogram").help("count into an array, and read all of it"));
        }
        check_index(metric.key, length.unwrap_or(1))?;
        let mut maps = open.maps().map(|map| map.name().to_string_lossy().into_owned());
        let map = maps.find(|name| name.strip_prefix(OBJECT_NAME).unwrap_or(name) == global.section);
        let map = map.ok_or_else(|| Problem::input("its section is not loaded"))?;
        Ok(Self { map, is_global: true, key: None, offset: global.offset + offset, number, length })
    }
}

impl Integer {
    fn new(size: usize, is_signed: bool) -> Option<Self> {
        matches!(size, 1 | 2 | 4 | 8).then_some(Self { size, is_signed })
    }

    fn of(kind: BtfType<'_>) -> Option<Self> {
        let kind = kind.skip_mods_and_typedefs();
        if let Ok(int) = Int::try_from(kind) {
            return Self::new(int.size(), matches!(int.encoding, IntEncoding::Signed));
        }
        let narrow = Enum::try_from(kind).map(|it| (it.size(), it.is_signed()));
        let (size, is_signed) = narrow.or_else(|_| Enum64::try_from(kind).map(|it| (8, it.is_signed()))).ok()?;
        Self::new(size, is_signed)
    }

    /// Both processors that the runner supports are little-endian.
    pub fn read(self, bytes: &[u8], offset: usize) -> Option<i128> {
        let bytes = bytes.get(offset..offset + self.size)?;
        let mut wide = [if self.is_signed && bytes[self.size - 1] >= 0x80 { 0xff } else { 0 }; 16];
        wide[..self.size].copy_from_slice(bytes);
        Some(i128::from_le_bytes(wide))
    }
}

fn check_index(key: Option<u64>, length: usize) -> Result<(), Problem> {
    key.filter(|key| *key >= length as u64).map_or(Ok(()), |key| {
        Err(Problem::input(format!("it has no entry {key}")).help(format!("its last is {}", length.saturating_sub(1))))
    })
}

/// The offset of a value's numbers, their type, and for an array its length. `field` may have dots.
fn numbers<'b>(
    btf: &'b Btf<'b>,
    mut kind: BtfType<'b>,
    field: Option<&str>,
) -> Result<(usize, Integer, Option<usize>), Problem> {
    const DEEPEST: usize = 32;
    let (mut path, mut offset) = (field.into_iter().flat_map(|field| field.split('.')), 0);
    for _ in 0..DEEPEST {
        let Ok(parent) = Struct::try_from(kind.skip_mods_and_typedefs()) else { break };
        let members = Vec::from_iter((0..parent.len()).filter_map(|at| parent.get(at)));
        let names = Vec::from_iter(members.iter().map(|member| member.name.unwrap_or_default().to_string_lossy()));
        let member = match path.next() {
            None if members.len() == 1 => &members[0],
            None => {
                let problem = Problem::input("its value is a struct");
                return Err(problem.help(format!("add a `field`, one of `{}`", names.join("`, `"))));
            }
            Some(wanted) => match names.iter().position(|name| name == wanted) {
                Some(at) => &members[at],
                None => return Err(Problem::input(format!("it has no field `{wanted}`")).suggest(wanted, &names)),
            },
        };
        let (MemberAttr::Normal { offset: bits }, Some(inner)) = (member.attr, btf.type_by_id(member.ty)) else {
            return Err(Problem::input("that is a bit-field").help("make it a whole integer"));
        };
        (kind, offset) = (inner, offset + bits as usize / 8);
    }
    if let Some(wanted) = path.next() {
        return Err(Problem::input(format!("it has no field `{wanted}`")).help("`field` picks a member of a struct"));
    }
    let array = Array::try_from(kind.skip_mods_and_typedefs()).ok();
    let element = array.map_or(Some(kind), |array| btf.type_by_id(array.ty()));
    let number = element.and_then(Integer::of).ok_or_else(|| {
        Problem::input("its value is no integer").help("it can be an integer, an array of them, or a struct with those")
    })?;
    Ok((offset, number, array.map(|array| array.capacity())))
}

/// The variables that a program can change.
fn globals<'b>(btf: &'b Btf<'b>) -> Vec<Global<'b>> {
    let mut globals = Vec::new();
    for section in (1..=btf.len() as u32).filter_map(|id| btf.type_by_id::<DataSec<'_>>(id.into())) {
        let name = section.name().unwrap_or_default().to_string_lossy();
        if !name.starts_with(".bss") && !name.starts_with(".data") {
            continue;
        }
        globals.extend((0..section.len()).filter_map(|at| {
            let entry = section.get(at)?;
            let variable: BtfType<'_> = btf.type_by_id(entry.ty)?;
            Some(Global {
                name: variable.name()?.to_string_lossy().into_owned(),
                section: name.to_string(),
                offset: entry.offset as usize,
                kind: variable.next_type()?,
            })
        }));
    }
    globals
}
