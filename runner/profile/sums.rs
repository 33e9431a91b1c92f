//! The total of each distinct stack of a profile, and the folding of rare stacks that bounds their number.

use indexmap::IndexMap;

/// Numbered frames, innermost first. It is never empty.
pub type Stack = Box<[u32]>;

#[derive(Default)]
pub struct Sums {
    stacks: IndexMap<Stack, Sum>,
    frames: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sum {
    pub samples: u64,
    pub value: f64,
}

impl Sums {
    pub fn add(&mut self, stack: Stack, Sum { samples, value }: Sum) {
        let length = stack.len();
        let sum = self.stacks.entry(stack).or_insert_with(|| {
            self.frames += length;
            Sum::default()
        });
        *sum = Sum { samples: sum.samples + samples, value: sum.value + value };
    }

    /// The number of frames in all stacks together.
    pub fn frames(&self) -> usize {
        self.frames
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Stack, &Sum)> {
        self.stacks.iter()
    }

    pub fn into_stacks(self) -> impl Iterator<Item = (Stack, Sum)> {
        self.stacks.into_iter()
    }

    /// Each stack, with the number at that position of `numbers` for each of its frames.
    pub fn renumbered(self, numbers: &[u32]) -> impl Iterator<Item = (Stack, Sum)> {
        self.stacks.into_iter().map(|(mut stack, sum)| {
            stack.iter_mut().for_each(|frame| *frame = numbers[*frame as usize]);
            (stack, sum)
        })
    }

    /// Leaves at most `frames`, if it can. The frame `rare` replaces the inner callers on the paths with the fewest
    /// samples. The innermost frame stays, and so do the outer ones that many samples share.
    pub fn shorten(&mut self, frames: usize, rare: u32) {
        let (samples, mut least) = (self.stacks.values().map(|sum| sum.samples).sum::<u64>(), 1);
        while self.frames > frames && least <= samples {
            least *= 2;
            let mut stacks = Vec::from_iter(std::mem::take(self).stacks);
            cut_paths(&mut stacks, least, rare);
            stacks.into_iter().for_each(|(stack, sum)| self.add(stack, sum));
        }
    }
}

/// Cuts each path of callers where it has fewer than `least` samples.
fn cut_paths(stacks: &mut [(Stack, Sum)], least: u64, rare: u32) {
    fn callers((stack, _): &(Stack, Sum)) -> impl Iterator<Item = &u32> {
        stack[1..].iter().rev()
    }

    stacks.sort_unstable_by(|a, b| callers(a).cmp(callers(b)));
    // The stacks of a path share their outermost `depth` callers.
    let mut paths = vec![(stacks, 0)];
    while let Some((path, depth)) = paths.pop() {
        let branches = path.chunk_by_mut(|a, b| callers(a).nth(depth) == callers(b).nth(depth));
        for branch in branches.filter(|branch| callers(&branch[0]).nth(depth).is_some()) {
            if branch.iter().map(|(_, sum)| sum.samples).sum::<u64>() >= least {
                paths.push((branch, depth + 1));
                continue;
            }
            for (stack, _) in branch {
                *stack = [&[stack[0], rare], &stack[stack.len() - depth..]].concat().into();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a frame, outermost first.
    fn shortened(frames: usize) -> String {
        let mut sums = Sums::default();
        for (stack, samples) in [("mabx", 8), ("macdx", 1), ("maefx", 1), ("maghy", 2), ("ma", 1), ("m", 1)] {
            sums.add(stack.bytes().rev().map(u32::from).collect(), Sum { samples, value: 10.0 * samples as f64 });
        }
        sums.shorten(frames, b'?'.into());
        let text = |(stack, sum): (&Stack, &Sum)| {
            assert_eq!(sum.value, 10.0 * sum.samples as f64);
            format!("{}={}", String::from_iter(stack.iter().rev().map(|frame| *frame as u8 as char)), sum.samples)
        };
        let mut stacks = Vec::from_iter(sums.iter().map(text));
        stacks.sort();
        stacks.join(" ")
    }

    #[test]
    fn the_rarest_paths_go_first_and_every_innermost_frame_keeps_its_sum() {
        assert_eq!(shortened(22), "m=1 ma=1 mabx=8 macdx=1 maefx=1 maghy=2");
        assert_eq!(shortened(16), "m=1 ma=1 ma?x=2 mabx=8 maghy=2");
        assert_eq!(shortened(15), "m=1 ma=1 ma?x=2 ma?y=2 mabx=8");
        assert_eq!(shortened(0), "?a=1 ?x=10 ?y=2 m=1");
    }
}
