//! The part of a plan that one shard carries out. It follows from the plan alone, so shards need no coordinator.

use std::str::FromStr;

use sha2::{Digest, Sha256};

use super::Plan;
use super::trees::SOURCE_DIR;
use crate::format::{self, Split};
use crate::problem::Problem;

pub const MOST_SHARDS: u32 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// From 1.
    pub index: u32,
    pub count: u32,
    pub split: Split,
}

impl Shard {
    /// All of a plan.
    pub const WHOLE: Self = Self { index: 1, count: 1, split: Split::Cases };

    /// Its place in the line for the case at `position`. The first gets the case, or the first of its spare rounds.
    ///
    /// Each deal of one case to every shard starts one shard later. Otherwise the last axis of a matrix, such as a size,
    /// could give one shard all the slow cases.
    fn rank(self, position: usize) -> u32 {
        let count = self.count as usize;
        let first = (position + position / count) % count;
        ((self.index as usize - 1 + count - first) % count) as u32
    }

    /// Whether it does for the case what one shard must do alone.
    pub fn leads(self, position: usize) -> bool {
        self.rank(position) == 0
    }

    /// Its share of so many rounds of the case at `position`.
    pub fn rounds(self, position: usize, all: u32) -> u32 {
        match self.split {
            Split::Cases => all * u32::from(self.leads(position)),
            Split::Rounds => all / self.count + u32::from(self.rank(position) < all % self.count),
        }
    }

    /// The number of shards that share each case.
    pub fn sharers(self) -> u32 {
        if self.split == Split::Rounds { self.count } else { 1 }
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
        match numbers.ok_or("write it as I/N, such as 2/4 for the second of four")? {
            (_, count) if !(1..=MOST_SHARDS).contains(&count) => Err(format!("there can be 1 to {MOST_SHARDS} shards")),
            (index, count) if !(1..=count).contains(&index) => {
                Err(format!("the shards are numbered from 1 to {count}"))
            }
            (index, count) => Ok(Self { index, count, split: Split::Cases }),
        }
    }
}

impl Plan<'_> {
    pub fn set_shard(&mut self, shard: Shard) -> Result<(), Problem> {
        self.check_split(shard).map(|()| self.shard = Some(shard))
    }

    pub fn check_split(&self, shard: Shard) -> Result<(), Problem> {
        if shard.sharers() > 1 && self.schedule.until.is_some() {
            let message =
                "`until: decided` needs all the rounds of a case in one place, and `--split rounds` spreads them";
            return Err(Problem::input(message).help("split by cases, or pass `--rounds N`"));
        }
        Ok(())
    }

    /// The positions of the cases that this run has rounds of.
    pub fn own_cases(&self) -> Result<Vec<usize>, Problem> {
        let Some(shard) = self.shard else { return Ok((0..self.cases.len()).collect()) };
        let mut own = Vec::new();
        for (position, case) in self.cases.iter().enumerate() {
            let fixed = self.pace(case)?.rounds.filter(|_| !self.schedule.has_goal());
            let most = fixed.or(self.schedule.max_rounds).unwrap_or(u32::MAX);
            own.extend((shard.rounds(position, most) > 0).then_some(position));
        }
        Ok(own)
    }

    /// The shard as the record keeps it.
    pub fn describe_shard(&self) -> Result<Option<format::Shard>, Problem> {
        let Some(Shard { index, count, split }) = self.shard else { return Ok(None) };
        let cases = self.own_cases()?.into_iter().map(|position| (self.cases[position].name.clone(), position));
        Ok(Some(format::Shard { index, count, split, cases: cases.collect() }))
    }

    /// It is the same for plans whose samples may be pooled, wherever they are made. So it has templates as they are
    /// written, and no path of this machine.
    pub fn digest(&self) -> String {
        let mut digest = Sha256::new();
        let mut add = |text: &str| digest.update([text.as_bytes(), b"\0"].concat());
        self.document.text.lines().map(str::trim_end).filter(|line| !line.is_empty()).for_each(&mut add);
        let (scenario, schedule) = (self.describe(), &self.schedule);
        let flags = (self.overrides.rounds, &self.overrides.on_failure, self.explain, schedule.order, schedule.until);
        add(&serde_json::json!([scenario.params, scenario.checks, scenario.main_metric, flags]).to_string());
        for case in &self.cases {
            add(&case.name);
            for variant in &case.variants {
                let tree = variant.tree.map(|number| &self.trees[number]);
                add(&variant.name);
                add(tree.and_then(|tree| tree.built.as_ref()).map_or("", |revision| &revision.commit));
                for (name, value) in variant.params.iter().filter(|(name, _)| tree.is_none() || *name != SOURCE_DIR) {
                    add(name);
                    add(&value.text);
                }
            }
        }
        format!("{:x}", digest.finalize())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(count: u32, split: Split, position: usize, rounds: u32) -> Vec<u32> {
        (1..=count).map(|index| Shard { index, count, split }.rounds(position, rounds)).collect()
    }

    #[test]
    fn the_shares_add_up_and_differ_by_at_most_one_round() {
        for (count, position, rounds) in
            (1..8).flat_map(|n| (0..20).flat_map(move |at| (0..12).map(move |it| (n, at, it))))
        {
            let [whole, split] = [Split::Cases, Split::Rounds].map(|split| shares(count, split, position, rounds));
            assert_eq!([whole.iter().sum::<u32>(), *whole.iter().max().unwrap(), split.iter().sum()], [rounds; 3]);
            assert!(split.iter().max().unwrap() - split.iter().min().unwrap() <= 1);
        }
    }

    #[test]
    fn no_shard_gets_every_second_case() {
        let of_first = Vec::from_iter((0..8).filter(|position| shares(2, Split::Cases, *position, 1)[0] == 1));
        assert_eq!(of_first, [0, 3, 4, 7]);
    }
}
