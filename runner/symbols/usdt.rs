//! The static probes that `<sys/sdt.h>` leaves in a binary, as notes.

use std::ffi::CStr;

use object::read::elf::SectionHeader;
use object::{Object, ObjectSection};

use super::elf::Elf;

const NOTE_TYPE: u32 = 3;

/// One site of a static probe. Addresses are link-time ones.
pub struct Marker {
    /// `provider:name`.
    pub name: String,
    pub address: u64,
    /// A count of its tracers, which the program tests before it goes to the site.
    pub semaphore: Option<u64>,
}

impl Elf {
    /// Sorted by name and address.
    pub fn markers(&self) -> Vec<Marker> {
        let mut markers = self.read_markers().unwrap_or_default();
        // A site in a function that the linker discarded keeps its note.
        markers.retain(|marker| self.is_code(marker.address));
        markers.sort_by(|a, b| (&a.name, a.address).cmp(&(&b.name, b.address)));
        markers
    }

    /// Whether the page of the file with this address is also mapped, writable, for an earlier segment.
    pub fn shares_page_with_earlier_data(&self, address: u64) -> bool {
        let page = |offset: u64| offset / rustix::param::page_size() as u64;
        let Some(sought) = self.offset_of(address).map(page) else { return false };
        let mut earlier = self.segments.iter().filter(|it| it.is_writable && it.address + it.size <= address);
        earlier.any(|it| it.size > 0 && (page(it.offset)..=page(it.offset + it.size - 1)).contains(&sought))
    }

    fn read_markers(&self) -> Option<Vec<Marker>> {
        let file = self.file()?;
        let base = file.section_by_name(".stapsdt.base").map(|section| section.address());
        let section = file.section_by_name(".note.stapsdt")?;
        let mut notes = section.elf_section_header().notes(file.endian(), self.bytes()).ok()??;
        let all = std::iter::from_fn(|| notes.next().ok()?);
        let own = all.filter(|note| note.name() == b"stapsdt" && note.n_type(file.endian()) == NOTE_TYPE);
        Some(own.filter_map(|note| marker(note.desc(), base)).collect())
    }
}

fn marker(note: &[u8], base: Option<u64>) -> Option<Marker> {
    let (numbers, texts) = note.split_at_checked(24)?;
    let [address, noted_base, semaphore] = [0, 1, 2].map(|at| u64::from_ne_bytes(numbers.as_chunks().0[at]));
    // Prelinking moves the sections and leaves the notes.
    let shift = base.map_or(0, |base| base.wrapping_sub(noted_base));
    let provider = CStr::from_bytes_until_nul(texts).ok()?;
    let name = CStr::from_bytes_until_nul(&texts[provider.count_bytes() + 1..]).ok()?;
    Some(Marker {
        name: format!("{}:{}", provider.to_string_lossy(), name.to_string_lossy()),
        address: address.wrapping_add(shift),
        semaphore: (semaphore != 0).then(|| semaphore.wrapping_add(shift)),
    })
}
