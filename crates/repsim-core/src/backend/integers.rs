//! Products in 16-bit integers, which a CPU takes up to twice as fast as those in f32.
//!
//! A row is cut into *runs* of [`RUN_FEATURES`] features. Each run is scaled to the length [`RUN_LENGTH`], or less if a
//! value would then not fit 16 bits, and is rounded. By Cauchy–Schwarz, no sum of two runs' products can overflow 32 bits.
//! So those sums are exact, and have the same bits on every processor. They are scaled back and added in f32.

/// The features in a run.
pub const RUN_FEATURES: usize = 256;

/// The Euclidean length of a scaled run. Rounding adds at most 8, and 46,008² is below 2³¹.
pub const RUN_LENGTH: f32 = 46_000.0;

/// With fewer features, rounding the rows takes about as long as it saves.
pub const FEWEST_FEATURES: usize = 64;

/// A bound on the standard deviation of the error in two runs' product, as a share of the product of their lengths.
///
/// A step between integers is at most 1/32,767 of a run's length. Rounding is off by 1/√12 steps, in each of two runs.
pub const RUN_ERROR: f64 = 1.25e-5;
