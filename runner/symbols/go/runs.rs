//! How Go stores a value, such as the line, for each instruction of a function: as runs of code that share one.

/// Yields each run's end, as a distance from the function's entry, and its value.
pub struct Runs<'a> {
    /// Pairs of varints: the change of the value, zigzag-encoded, and the length of the run.
    encoded: &'a [u8],
    /// Lengths count in the size of the smallest instruction, which is a power of two.
    shift: u32,
    /// In that size.
    end: u64,
    value: i32,
}

impl<'a> Runs<'a> {
    pub fn new(encoded: &'a [u8], quantum: u64) -> Self {
        Self { encoded, shift: quantum.trailing_zeros(), end: 0, value: -1 }
    }

    /// The value at a distance from the function's entry. Over a third of a lookup's time goes here.
    #[inline(always)]
    pub fn value_at(mut self, distance: u64) -> Option<i32> {
        let sought = distance >> self.shift;
        while self.end <= sought {
            self.advance()?;
        }
        Some(self.value)
    }

    // As a call it keeps its state in memory, which makes a whole lookup half as fast.
    #[inline(always)]
    fn advance(&mut self) -> Option<()> {
        // The first two are nearly all: a short run, with a change of one byte or two.
        let (change, length, rest) = match self.encoded {
            [change @ 1..0x80, length @ 0..0x80, rest @ ..] => (u32::from(*change), u32::from(*length), rest),
            [low @ 0x80..=0xff, high @ 1..0x80, length @ 0..0x80, rest @ ..] => {
                (u32::from(*low & 0x7f) | u32::from(*high) << 7, u32::from(*length), rest)
            }
            encoded => {
                // No change marks the end, except at the start, where it stands for the value -1.
                let (change, rest) = varint(encoded).filter(|(change, _)| *change != 0 || self.end == 0)?;
                let (length, rest) = varint(rest)?;
                (change, length, rest)
            }
        };
        self.encoded = rest;
        self.value = self.value.wrapping_add((change >> 1) as i32 ^ ((change & 1) as i32).wrapping_neg());
        self.end = self.end.wrapping_add(length.into());
        Some(())
    }
}

impl Iterator for Runs<'_> {
    type Item = (u64, i32);

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().map(|()| (self.end << self.shift, self.value))
    }
}

#[inline(always)]
fn varint(mut bytes: &[u8]) -> Option<(u32, &[u8])> {
    let mut number = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = *bytes.split_off_first()?;
        number |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((number, bytes));
        }
    }
    None
}
