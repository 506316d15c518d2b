//! For loops in which few values pass a test: test many at once, and then visit only those that passed.

/// The number of values that are tested together.
pub const MASK_LANES: usize = 32;

/// A bit for each of up to [`MASK_LANES`] tests, which is set if the test passes.
#[inline(always)]
pub fn bitmask(tests: impl Iterator<Item = bool>) -> u32 {
    tests
        .zip(0..MASK_LANES as u32)
        .fold(0, |mask, (passes, lane)| mask | u32::from(passes) << lane)
}

/// The positions of the bits that are set, from the lowest.
#[inline(always)]
pub fn set_bits(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        if mask == 0 {
            return None;
        }
        let lowest = mask.trailing_zeros() as usize;
        mask &= mask - 1;
        Some(lowest)
    })
}
