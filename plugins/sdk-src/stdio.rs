//! The standard streams. On WASM they are called directly, since `std` has none on wasm32-unknown-unknown.

pub use system::{fail, read, write};

#[cfg(target_arch = "wasm32")]
mod system {
    use wasip1::{Ciovec, FD_STDERR, FD_STDIN, FD_STDOUT, Fd, Iovec};

    use crate::Result;

    /// The host refuses a call with too large a buffer, however little of it would be filled.
    const MOST_IN_A_CALL: usize = 1 << 20;

    pub fn read() -> Result<String> {
        let mut bytes = Vec::new();
        loop {
            bytes.reserve(64 << 10);
            let room = bytes.spare_capacity_mut();
            let buffer = Iovec { buf: room.as_mut_ptr().cast(), buf_len: room.len().min(MOST_IN_A_CALL) };
            // SAFETY: the buffer is the vector's own spare room.
            let count = unsafe { wasip1::fd_read(FD_STDIN, &[buffer]) }
                .map_err(|errno| format!("cannot read standard input: error {}", errno.raw()))?;
            if count == 0 {
                return Ok(String::from_utf8(bytes)?);
            }
            // SAFETY: the host has just filled that many bytes of the room.
            unsafe { bytes.set_len(bytes.len() + count) };
        }
    }

    pub fn write(bytes: &[u8]) -> Result<()> {
        write_to(FD_STDOUT, bytes)
    }

    pub fn fail(message: &str, code: u8) -> ! {
        let _ = write_to(FD_STDERR, message.as_bytes());
        // SAFETY: the call takes no pointer.
        unsafe { wasip1::proc_exit(code.into()) };
        std::process::abort()
    }

    fn write_to(fd: Fd, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let buffer = Ciovec { buf: bytes.as_ptr(), buf_len: bytes.len().min(MOST_IN_A_CALL) };
            // SAFETY: the buffer lies inside a live slice.
            let count = unsafe { wasip1::fd_write(fd, &[buffer]) }
                .map_err(|errno| format!("cannot write the response: error {}", errno.raw()))?;
            bytes = &bytes[count..];
        }
        Ok(())
    }
}

#[cfg(not(target_arch = "wasm32"))]
mod system {
    use std::io::{self, Write};

    use crate::Result;

    pub fn read() -> Result<String> {
        Ok(io::read_to_string(io::stdin())?)
    }

    pub fn write(bytes: &[u8]) -> Result<()> {
        let mut stdout = io::stdout().lock();
        Ok(stdout.write_all(bytes).and_then(|()| stdout.flush())?)
    }

    pub fn fail(message: &str, code: u8) -> ! {
        eprint!("{message}");
        std::process::exit(code.into())
    }
}
