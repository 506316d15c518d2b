//! Seeded random numbers. Recorded seeds rely on these never changing.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

/// Returns a function that draws a whole number in `0..limit` at each call. Each `stream` of a seed is independent.
pub fn draws(seed: u64, stream: u64) -> impl FnMut(usize) -> usize {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    random.set_stream(stream);
    // limit · u rounded down, where u is 64 random bits over 2^64.
    move |limit| ((u128::from(random.next_u64()) * limit as u128) >> 64) as usize
}

/// A permutation of the numbers below `count`, by Fisher and Yates's shuffle on one stream of a seed.
pub fn shuffled(seed: u64, stream: u64, count: usize) -> Vec<usize> {
    let mut order = Vec::from_iter(0..count);
    let mut draw = draws(seed, stream);
    for last in 1..count {
        order.swap(last, draw(last + 1));
    }
    order
}
