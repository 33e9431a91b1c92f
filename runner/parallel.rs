//! Spreads pure work over the CPUs. No thread outlives a call, so none runs beside a timed workload or a fork.

use std::sync::{Mutex, PoisonError};
use std::thread;

/// Applies `work` to stretches of `items`, of at least `least` each, and gives the results in order.
pub fn stretches<T: Sync, R: Send>(items: &[T], least: usize, work: impl Fn(&[T]) -> R + Sync) -> Vec<R> {
    if items.len() <= least {
        return vec![work(items)];
    }
    thread::scope(|scope| {
        let work = &work;
        let start = |stretch| (stretch, thread::Builder::new().spawn_scoped(scope, move || work(stretch)));
        let started: Vec<_> = items.chunks(items.len().div_ceil(cpus()).max(least)).map(start).collect();
        let finish = |(stretch, thread): (_, std::io::Result<thread::ScopedJoinHandle<'_, R>>)| match thread {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => work(stretch),
        };
        started.into_iter().map(finish).collect()
    })
}

/// Applies `work` to each of a few large items, in any order.
pub fn each<T>(items: impl ExactSizeIterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    let threads = items.len().min(cpus());
    let items = Mutex::new(items);
    let next = || items.lock().unwrap_or_else(PoisonError::into_inner).next();
    let drain = || std::iter::from_fn(next).for_each(&work);
    thread::scope(|scope| {
        for _ in 1..threads {
            // The others do the work of one that cannot start.
            let _ = thread::Builder::new().spawn_scoped(scope, drain);
        }
        drain();
    });
}

fn cpus() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_item_is_worked_on_once_and_in_order() {
        for count in [0, 1, 2, 7, 1000] {
            let items = Vec::from_iter(0..count);
            assert_eq!(super::stretches(&items, 1, <[i32]>::to_vec).concat(), items);
            let mut doubled = items.clone();
            super::each(doubled.iter_mut(), |item| *item *= 2);
            assert_eq!(doubled, Vec::from_iter(items.iter().map(|item| item * 2)));
        }
    }
}
