//! Reads where a direct call leads.

use object::{Architecture, Object};

use super::elf::Elf;

/// The target of the direct call that returns to `address`. Other code can look like one, so check what is there.
pub fn target(elf: &Elf, address: u64) -> Option<u64> {
    let architecture = elf.file()?.architecture();
    let length = if architecture == Architecture::X86_64 { 5 } else { 4 };
    decode(architecture, elf.bytes_at(address.checked_sub(length)?)?, address)
}

fn decode(architecture: Architecture, code: &[u8], address: u64) -> Option<u64> {
    const CALL: u8 = 0xe8;
    const BL: i32 = 0b10_0101;
    let distance = match (architecture, code) {
        (Architecture::X86_64, [CALL, rest @ ..]) => i32::from_le_bytes(*rest.first_chunk()?),
        (Architecture::Aarch64, _) if address.is_multiple_of(4) => {
            let word = Some(i32::from_le_bytes(*code.first_chunk()?)).filter(|word| (word >> 26) & 0x3f == BL)?;
            // It counts instructions, from itself.
            (word << 6 >> 4) - 4
        }
        _ => return None,
    };
    address.checked_add_signed(distance.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_direct_calls_have_a_target() {
        for (architecture, code, target) in [
            (Architecture::X86_64, &[0xe8, 0xf0, 0xff, 0xff, 0xff][..], Some(0xff0)),
            (Architecture::X86_64, &[0xe9, 0xf0, 0xff, 0xff, 0xff], None),
            (Architecture::Aarch64, &0x9400_0003_u32.to_le_bytes(), Some(0x1008)),
            (Architecture::Aarch64, &0x97ff_ffff_u32.to_le_bytes(), Some(0xff8)),
            (Architecture::Aarch64, &0x1400_0003_u32.to_le_bytes(), None),
        ] {
            assert_eq!(decode(architecture, code, 0x1000), target, "{code:x?}");
        }
    }
}
