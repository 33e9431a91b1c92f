//! The library that the kernel maps into every process. All 64-bit processes get the same one, so ours will do.

use std::slice;

use object::NativeEndian;
use object::elf::FileHeader64;

use super::elf::Elf;
use super::frame::Unresolved;
use super::image::Image;

/// The vDSO as an ELF file.
pub fn vdso_image() -> Option<&'static [u8]> {
    // SAFETY: `getauxval` has no preconditions.
    let start = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } as *const FileHeader64<NativeEndian>;
    // SAFETY: `start` is null, or the header of an image that stays mapped and unchanged for the life of the process.
    let header = unsafe { start.as_ref() }?;
    let sections = u64::from(header.e_shnum.get(NativeEndian)) * u64::from(header.e_shentsize.get(NativeEndian));
    // SAFETY: the kernel maps the whole file, which ends with its section headers.
    Some(unsafe { slice::from_raw_parts(start.cast(), (header.e_shoff.get(NativeEndian) + sections) as usize) })
}

pub fn open() -> Result<Image, Unresolved> {
    let image = vdso_image().ok_or_else(|| Unresolved::Unreadable("this kernel maps no vDSO".to_owned()))?;
    Elf::resident(image, "the vDSO").map(Image::new).map_err(|problem| Unresolved::Unreadable(problem.message))
}
