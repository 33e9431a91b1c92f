//! Looks at, empties and fills one file's part of the page cache. None of it needs privileges.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use memmap2::{MmapMut, MmapOptions};
use rustix::fs::{Advice, OFlags, fadvise, fcntl_setfl};

const CHUNK_SIZE: usize = 128 << 10;

/// The share of the first `length` bytes that is in the page cache.
///
/// `None` if the kernel will not tell, as for a file that this user neither owns nor may write.
pub fn resident_share(file: &File, length: u64) -> Option<f64> {
    /// Beyond the end of any file that is looked at. Where the kernel will not tell, it claims that every page is there.
    const NOWHERE: u64 = 1 << 40;
    let share = || Ok((mincore(file, NOWHERE, 1)? == 0.0).then_some(mincore(file, 0, length)?));
    share().inspect_err(|error: &io::Error| log::debug!("mincore failed: {error}")).ok()?
}

fn mincore(file: &File, offset: u64, length: u64) -> io::Result<f64> {
    let mapping = MmapOptions::new().offset(offset).len(length as usize).map_raw_read_only(file)?;
    let mut pages = vec![0_u8; mapping.len().div_ceil(rustix::param::page_size())];
    // SAFETY: the range is a live mapping, which is not read, and `pages` has a byte for each of its pages.
    if unsafe { libc::mincore(mapping.as_mut_ptr().cast(), mapping.len(), pages.as_mut_ptr()) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(pages.iter().filter(|page| *page & 1 == 1).count() as f64 / pages.len().max(1) as f64)
}

/// Drops what can be dropped of the first `length` bytes.
pub fn evict(file: &File, length: u64) -> io::Result<()> {
    // Only whole folios are dropped, so a whole file is named by a range with no end.
    let end = (length < file.metadata()?.len()).then(|| length.try_into().ok()).flatten();
    Ok(fadvise(file, 0, end, Advice::DontNeed)?)
}

/// Drops the first `length` bytes, and reads them again. Returns the share of them that is known to have stayed: the
/// kernel keeps pages that are dirty, mapped by a process, or held nowhere else.
pub fn reload(file: &File, length: u64) -> io::Result<f64> {
    let metadata = file.metadata()?;
    evict(file, length)?;
    let kept = resident_share(file, length);
    // Bytes from storage tell the rest only where they are stored as they are, with no compression.
    let plain = [libc::EXT4_SUPER_MAGIC, libc::XFS_SUPER_MAGIC, libc::OVERLAYFS_SUPER_MAGIC];
    let is_counted = kept.is_none() && plain.contains(&rustix::fs::fstatfs(file)?.f_type);
    let before = is_counted.then(bytes_from_storage).flatten();
    read(file, length, |_| ())?;
    let stored = length.min(metadata.blocks() * 512).max(1);
    let counted = || Some(stored.saturating_sub(bytes_from_storage()? - before?) as f64 / stored as f64);
    Ok(kept.or_else(counted).unwrap_or_default())
}

/// What this thread has caused to be fetched from a device so far.
fn bytes_from_storage() -> Option<u64> {
    let text = fs::read_to_string("/proc/thread-self/io");
    let text = text.inspect_err(|error| log::debug!("cannot tell what stays cached: {error}")).ok()?;
    text.lines().find_map(|line| line.strip_prefix("read_bytes: ")?.parse().ok())
}

/// The inodes of the files that this process has mapped.
pub fn mapped_inodes() -> Vec<u64> {
    let maps = fs::read("/proc/self/maps").inspect_err(|error| log::debug!("cannot read /proc/self/maps: {error}"));
    let inode = |line: &str| line.split(' ').nth(4)?.parse().ok();
    String::from_utf8_lossy(&maps.unwrap_or_default()).lines().filter_map(inode).collect()
}

/// The CRC-32 of the first `length` bytes. It leaves the page cache as it is, so that a cold file stays cold.
pub fn checksum(file: File, length: u64) -> io::Result<u32> {
    if resident_share(&file, length) != Some(1.0) {
        fcntl_setfl(&file, OFlags::DIRECT).unwrap_or_else(|error| log::debug!("reading without O_DIRECT: {error}"));
    }
    let mut hasher = crc32fast::Hasher::new();
    read(&file, length, |bytes| hasher.update(bytes))?;
    Ok(hasher.finalize())
}

fn read(file: &File, length: u64, mut take: impl FnMut(&[u8])) -> io::Result<()> {
    // O_DIRECT needs an aligned buffer.
    let (mut buffer, mut offset) = (MmapMut::map_anon(CHUNK_SIZE)?, 0);
    while offset < length {
        let count = file.read_at(&mut buffer, offset)?;
        if count == 0 {
            break;
        }
        take(&buffer[..count]);
        offset += count as u64;
    }
    Ok(())
}
