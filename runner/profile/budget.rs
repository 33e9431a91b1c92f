//! Limits how many whole stacks of waits are taken in a second.
//!
//! The kernel walks a stack before it looks for room in the ring, so a full ring saves little: the event must be stopped.

/// The nanoseconds for which one stack uses up the budget.
const PRICE: u64 = 200_000;
/// The nanoseconds of budget that a quiet spell saves for a burst.
const MOST_SAVED: u64 = 100_000_000;

/// A token bucket.
#[derive(Default)]
pub struct Budget {
    paid_until: u64,
}

impl Budget {
    /// Pays for the stacks that were taken before `now`, and tells whether more may be taken.
    pub fn allows_more(&mut self, taken: usize, now: u64) -> bool {
        self.paid_until = self.paid_until.max(now.saturating_sub(MOST_SAVED)) + taken as u64 * PRICE;
        self.paid_until <= now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of the waits of ten seconds get a stack, if the rings are read every 4 ms.
    fn taken(waits_per_second: usize) -> usize {
        let (mut budget, mut is_on, mut all) = (Budget::default(), true, 0);
        for millisecond in (1_000..11_000).step_by(4) {
            let taken = if is_on { waits_per_second / 250 } else { 0 };
            is_on = budget.allows_more(taken, millisecond * 1_000_000);
            all += taken;
        }
        all
    }

    #[test]
    fn every_wait_gets_a_stack_up_to_the_budget_and_no_more_do_past_it() {
        assert_eq!(taken(4_000), 40_000);
        assert!((50_000..51_000).contains(&taken(100_000)), "{}", taken(100_000));
    }
}
