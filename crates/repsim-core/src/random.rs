use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

/// Numbers below a limit, from one stream of a seed. Recorded seeds rely on it never changing.
pub fn draws(seed: u64, stream: u64) -> impl FnMut(usize) -> usize {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    random.set_stream(stream);
    move |limit| ((u128::from(random.next_u64()) * limit as u128) >> 64) as usize
}

/// The numbers below `count`, in an order drawn from one stream of a seed.
pub fn shuffled(seed: u64, stream: u64, count: usize) -> Vec<usize> {
    let mut order = Vec::from_iter(0..count);
    let mut draw = draws(seed, stream);
    (1..count).for_each(|last| order.swap(last, draw(last + 1)));
    order
}
