//! Alignment for what the binary embeds.

/// An embedded BPF object, at an address from which libbpf can read it.
#[repr(C, align(8))]
pub struct Aligned<T: ?Sized>(pub T);
