//! The hand-written vector code: the choice of instructions, the packed layout of matrices, and their product.
//! Apart from one `madvise` in `memory`, all of this crate's `unsafe` is here.

mod gemm;
mod isa;
mod lanes;
#[cfg(target_arch = "x86_64")]
mod pairs;
mod prefetch;
mod strips;
mod vector;

pub use gemm::{Keep, Multiply, Product, TERMS_PER_SUM};
pub use isa::Isa;
pub use lanes::{LANES, Lanes, WithLanes};
pub use prefetch::{prefetch_l1, prefetch_l2};
pub use strips::{Interleave, STRIP, Strips};
