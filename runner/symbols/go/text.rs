//! The names in Go's table, which end with a zero.

use std::borrow::Cow;

/// A name in the table. Unlike the `Cow` that it becomes, it fits in registers.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    bytes: &'a [u8],
    is_ascii: bool,
}

impl<'a> Text<'a> {
    /// One pass finds the first byte that is zero or not ASCII, in half the time of a search and a check for UTF-8.
    #[inline(always)]
    pub fn until_zero(bytes: &'a [u8]) -> Option<Self> {
        const ONES: u128 = u128::MAX / 0xff;
        for (number, chunk) in bytes.as_chunks().0.iter().enumerate() {
            let word = u128::from_le_bytes(*chunk);
            let stops = (word.wrapping_sub(ONES) | word) & (ONES << 7);
            if stops != 0 {
                let end = number * size_of::<u128>() + stops.trailing_zeros() as usize / 8;
                if bytes[end] != 0 {
                    break;
                }
                return Some(Self { bytes: &bytes[..end], is_ascii: true });
            }
        }
        Some(Self { bytes: &bytes[..memchr::memchr(0, bytes)?], is_ascii: false })
    }

    pub fn is_empty(self) -> bool {
        self.bytes.is_empty()
    }

    /// `None` unless it is UTF-8.
    pub fn to_str(self) -> Option<&'a str> {
        str::from_utf8(self.bytes).ok()
    }
}

impl<'a> From<Text<'a>> for Cow<'a, str> {
    #[inline(always)]
    fn from(text: Text<'a>) -> Self {
        #[cold]
        #[inline(never)]
        fn lossy(bytes: &[u8]) -> Box<str> {
            String::from_utf8_lossy(bytes).into()
        }
        if !text.is_ascii {
            return Cow::Owned(lossy(text.bytes).into());
        }
        // SAFETY: `until_zero` found no byte among these with its high bit set, and ASCII is UTF-8.
        Cow::Borrowed(unsafe { str::from_utf8_unchecked(text.bytes) })
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    #[test]
    fn it_reads_what_the_standard_library_does() {
        for odd in [&b"\x01"[..], b"\x7f", b"\x80", b"\xff", "é".as_bytes(), b"\0"] {
            for (before, after, rest) in (0..40).flat_map(|at| [(at, 0, 0), (at, 0, 20), (at, 20, 1), (at, 3, 20)]) {
                let bytes = [&vec![b'a'; before], odd, &vec![b'b'; after], &vec![0; rest]].concat();
                let expected = CStr::from_bytes_until_nul(&bytes).ok().map(CStr::to_string_lossy);
                assert_eq!(Text::until_zero(&bytes).map(Cow::from), expected, "{bytes:?}");
            }
        }
    }
}
