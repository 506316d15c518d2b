//! Seeded layers, for parity cases, tests and benchmarks.

use ndarray::{Array1, Array2};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::SeedableRng;
use rand_distr::{Distribution, StandardNormal};

/// The number of latent causes that related layers share.
const CAUSES: usize = 24;

/// The standard deviation of the noise that each related layer has to itself.
const NOISE_LEVEL: f64 = 0.5;

/// The seed of a layer's noise has the caller's seed in its high bits, and the layer's number in this many low bits.
const LAYER_BITS: u32 = 20;

/// Layers are numbered from here, so that their noise never has a small seed, which the causes may have.
const FIRST_LAYER_NUMBER: u64 = 1 << (LAYER_BITS - 1);

/// Independent standard normal values.
pub fn noise(seed: u64, samples: usize, features: usize) -> Array2<f64> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    Array2::from_shape_simple_fn((samples, features), || StandardNormal.sample(&mut random))
}

/// Layers of the given widths that mix the same 24 causes, of decaying strength, with noise of their own.
/// `seed` draws the causes and the noise. The weights that mix the causes are the same for every seed.
pub fn related(seed: u64, samples: usize, widths: &[usize]) -> Vec<Array2<f64>> {
    related_with(seed, widths, |seed, features| noise(seed, samples, features))
}

/// As [`related`], where `draw` gives the causes and the noise from a seed and a width.
pub(crate) fn related_with(
    seed: u64,
    widths: &[usize],
    draw: impl Fn(u64, usize) -> Array2<f64>,
) -> Vec<Array2<f64>> {
    let strengths = Array1::from_shape_fn(CAUSES, |cause| 1.0 / (cause + 1) as f64);
    let causes = draw(seed, CAUSES) * strengths;

    let mut layers = Vec::new();
    for (layer_number, &width) in (FIRST_LAYER_NUMBER..).zip(widths) {
        // The mixing does not depend on `seed`, so every seed samples the same population. The bitwise complement keeps
        // its seed apart from that of the layer's noise.
        let mixing = noise(!layer_number, CAUSES, width);
        let layer_noise = draw((seed << LAYER_BITS) | layer_number, width);
        layers.push(causes.dot(&mixing) + NOISE_LEVEL * layer_noise);
    }
    layers
}
