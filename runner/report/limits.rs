//! The memory limit of a running plugin, and the error for each limit that it can pass.

use std::fmt;

use wasmtime::ResourceLimiter;

/// The limit that stopped a program.
#[derive(Clone, Copy, Debug)]
pub enum Exceeded {
    Time,
    Memory,
    Output,
}

/// The bytes that are left for all of a guest's memories and tables together.
pub struct Budget(pub u64);

impl Budget {
    fn spend(&mut self, current: usize, desired: usize, most: Option<usize>, each: u64) -> wasmtime::Result<bool> {
        if most.is_some_and(|most| desired > most) {
            return Ok(false);
        }
        let bytes = (desired.saturating_sub(current) as u64).saturating_mul(each);
        // A trap, since a guest that is only refused reports something less clear, or tries again.
        self.0 = self.0.checked_sub(bytes).ok_or(Exceeded::Memory)?;
        Ok(true)
    }
}

impl ResourceLimiter for Budget {
    fn memory_growing(&mut self, current: usize, desired: usize, most: Option<usize>) -> wasmtime::Result<bool> {
        self.spend(current, desired, most, 1)
    }

    fn table_growing(&mut self, current: usize, desired: usize, most: Option<usize>) -> wasmtime::Result<bool> {
        self.spend(current, desired, most, size_of::<usize>() as u64)
    }
}

impl fmt::Display for Exceeded {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{self:?} limit exceeded")
    }
}

impl std::error::Error for Exceeded {}
