//! Products of a stack's rows with each other, which are sums over the pairs of samples.

use std::any::Any;
use std::ops::Range;

use super::Stack;
use crate::{Error, Result, Slots};

/// The sums over a stack's rows S₀, S₁, …
#[derive(Clone, Debug, PartialEq)]
pub struct Sums {
    /// Sₐ·Sᵦ for the pair in each slot.
    pub products: Vec<f64>,
    /// Each row's sum, if asked for; else empty.
    pub totals: Vec<f64>,
}

/// [`Sums`] that may still lie on the device, in a type that only their back end knows.
pub type Pending = Box<dyn Any + Send>;

/// Recovers a back end's type from [`Pending`].
pub fn downcast_pending<S: Any>(pending: Pending) -> Result<S> {
    match pending.downcast() {
        Ok(sums) => Ok(*sums),
        Err(_) => Err(Error::failure("a back end needs sums of its own")),
    }
}

/// Multiplies a stack's rows with each other.
pub trait SumOps {
    /// Multiplies the pairs of rows in `slots` over `columns`, after rounding them to the narrow type. It need not wait
    /// for the device, and the stack may be changed as soon as it returns.
    /// `slots` covers all of the stack's rows, and is not [`Slots::Square`].
    ///
    /// At most 4,096 terms are summed in the wide type, and the sums of those chunks are added in f64.
    ///
    /// In a stack of wide values, the sums' bits depend on the values in `columns`, and not on where `columns` starts
    /// or how long the rows are. That need not hold in a stack for [products](super::Purpose::Products), which a GPU
    /// multiplies in place, without copying it first.
    fn accumulate_later(
        &self,
        stack: &Stack,
        columns: Range<usize>,
        slots: Slots,
        with_totals: bool,
    ) -> Result<Pending>;

    /// Waits for several pending sums, and fetches them together.
    fn collect(&self, pending: Vec<Pending>) -> Result<Vec<Sums>>;
}
