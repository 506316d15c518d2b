//! How a stored layer becomes the operand of a matrix product: normalise, shift, scale, round.

use foldhash::{HashMap, HashMapExt};
use ndarray::aview1;
use serde::{Deserialize, Serialize};

use crate::{Identity, Layer, Metric, Precision, Undefined};

/// The multiplier of Fibonacci hashing: 2⁶⁴ over the golden ratio.
const FIBONACCI_HASH: u64 = 0x9e37_79b9_7f4a_7c15;

/// What is done to each row first, in f64. It turns cosine and correlation into Euclidean distances.
///
/// The result depends on the row's values alone, so equal rows stay equal. Sums are taken after
/// scaling the row by [`scale_for`] its largest magnitude, so that none overflows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum RowNorm {
    /// Nothing.
    None,
    /// Divide by the row's norm.
    Unit,
    /// Subtract the row's mean, then divide by the norm of what is left.
    CentredUnit,
}

impl From<Metric> for RowNorm {
    fn from(metric: Metric) -> Self {
        match metric {
            Metric::Euclidean => Self::None,
            Metric::Cosine => Self::Unit,
            Metric::Correlation => Self::CentredUnit,
        }
    }
}

/// The rows from which each column's *shift* is taken: their lower median, which is subtracted from the column. They
/// are 31 rows, or all rows if there are fewer, in ascending order.
///
/// A median resists one massive row. It is also one of the column's values, so shifted integers stay integers, and ties
/// survive. The rows are not evenly spaced, since even steps could all land on one condition of a periodic design.
pub fn median_rows(samples: usize) -> Vec<usize> {
    stratified_indices(samples, samples.min(31))
}

/// `count` ascending indices below `len`: one from each of `count` equal strata, at an offset set by the golden ratio.
pub fn stratified_indices(len: usize, count: usize) -> Vec<usize> {
    const GOLDEN_RATIO_LESS_ONE: f64 = 0.618_033_988_749_895;

    let index_in = |stratum: usize| {
        let start = stratum * len / count;
        let end = (stratum + 1) * len / count;
        let share = (stratum as f64 * GOLDEN_RATIO_LESS_ONE).fract();
        start + (share * (end - start) as f64) as usize
    };
    (0..count).map(index_in).collect()
}

/// The power of two that brings `magnitude` into [2^`exponent`, 2^(`exponent` + 1)), or as near as
/// a factor of 2^±1000 can.
#[inline]
pub fn power_of_two_scale(magnitude: f64, exponent: i32) -> f64 {
    const MANTISSA_BITS: u32 = 52;
    const EXPONENT_BIAS: i32 = 1023;

    let present_exponent = ((magnitude.to_bits() >> MANTISSA_BITS) & 0x7ff) as i32 - EXPONENT_BIAS;
    let scale_exponent = (exponent - present_exponent).clamp(-1000, 1000);
    f64::from_bits(((scale_exponent + EXPONENT_BIAS) as u64) << MANTISSA_BITS)
}

/// The largest |value|, or 0 if there is none. Magnitudes sort as their bits do, and a maximum of integers is quicker
/// than one of floats. A NaN counts as the largest.
#[inline(always)]
pub fn largest_magnitude(values: &[f64]) -> f64 {
    f64::from_bits(
        values
            .iter()
            .fold(0, |largest, value| value.abs().to_bits().max(largest)),
    )
}

/// The scale for operands of magnitude up to `peak`. It brings `peak` into [2^13, 2^14), near the top of f16's range.
/// That leaves 27 powers of two for smaller values, above f16's least normal value of 2^−14.
#[inline]
pub fn scale_for(peak: f64) -> f64 {
    power_of_two_scale(peak, 13)
}

/// A fixed, pseudo-random number in [0, 1) for each column. A row's dot product with these weights is its *probe*,
/// which serves as a hash of the row.
#[inline]
pub fn probe_weight(column: usize) -> f64 {
    let mixed = (column as u64 + 1).wrapping_mul(FIBONACCI_HASH);
    let hash = (mixed ^ (mixed >> 32)).wrapping_mul(FIBONACCI_HASH);
    // The top 53 bits, which an f64 holds exactly, as a fraction.
    (hash >> 11) as f64 / (1u64 << 53) as f64
}

/// The first row that makes a layer unusable under a [`RowNorm`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flaw {
    /// The row, from 0.
    pub row: usize,
    /// `NonFinite`; else `ZeroRow` under `Unit`, or `ConstantRow` (all values equal) under `CentredUnit`.
    pub reason: Undefined,
}

/// A layer's statistics, all in f64 and with nothing rounded to a lower precision.
///
/// Below, y is the layer after its [`RowNorm`], and z = (y − `shift`) · `scale`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    /// Each column's lower median of y over [`median_rows`].
    pub shift: Vec<f64>,
    /// Each column's largest |y − `shift`|.
    pub peaks: Vec<f64>,
    /// [`scale_for`] the largest peak.
    pub scale: f64,
    /// Each column's mean of z.
    pub mean: Vec<f64>,
    /// Each row's z·z.
    pub squared_norms: Vec<f64>,
    /// Each row's z·`mean`.
    pub dots_with_mean: Vec<f64>,
    /// Each row's product with the [`probe_weight`]s, which tells unequal rows apart.
    pub probes: Vec<f64>,
    /// Each column's Σz².
    pub column_sums_of_squares: Vec<f64>,
}

impl Survey {
    /// The largest |y − `shift`|. It is 0 for a constant layer.
    pub fn peak(&self) -> f64 {
        largest_magnitude(&self.peaks)
    }

    /// Σ‖z − `mean`‖² over the rows: the trace of the centred Gram matrix. It equals Σz·z − Σz·`mean`.
    pub fn centred_sum_of_squares(&self) -> f64 {
        aview1(&self.squared_norms).sum() - aview1(&self.dots_with_mean).sum()
    }

    /// Whether over a quarter of the rows would lose digits to underflow, or their products would.
    pub fn underflows_at(&self, precision: Precision) -> bool {
        // A row underflows if the mean square of its values is below this.
        let least_square = match precision {
            Precision::F16 => 2f64.powi(-32),
            Precision::F32 => 2f64.powi(-100),
            Precision::F64 => 2f64.powi(-960),
        };
        let features = self.shift.len();
        let least_squared_norm = least_square * features as f64;

        let mut underflowing_rows = 0;
        for (&squared_norm, &probe) in self.squared_norms.iter().zip(&self.probes) {
            // A squared norm of 0 may itself have underflowed. The row's probe then shows that it is not all zeros.
            let is_nonzero = squared_norm > 0.0 || probe != 0.0;
            if is_nonzero && squared_norm < least_squared_norm {
                underflowing_rows += 1;
            }
        }
        4 * underflowing_rows > self.squared_norms.len()
    }

    /// For each row, the first row that equals it. Equal rows have equal norms and probes, and others almost never do.
    pub fn first_equal_rows(&self) -> Vec<usize> {
        let mut first_rows = HashMap::with_capacity(self.squared_norms.len());
        let first_equal = |row: usize| {
            // Adding 0 turns −0 into 0.
            let fingerprint = (
                self.squared_norms[row].to_bits(),
                (self.probes[row] + 0.0).to_bits(),
            );
            *first_rows.entry(fingerprint).or_insert(row)
        };
        (0..self.squared_norms.len()).map(first_equal).collect()
    }

    /// How many rows equal an earlier one.
    pub fn duplicate_rows(&self) -> usize {
        if !self.may_have_equal_rows() {
            return 0;
        }
        let first_equal_rows = self.first_equal_rows().into_iter().enumerate();
        first_equal_rows.filter(|(row, first)| row != first).count()
    }

    /// Whether two rows have the same norm. Most layers have no such rows, and this shows it several times as fast as
    /// a hash table does. Each norm sets one bit of a table, and only the norms that share a bit are compared.
    fn may_have_equal_rows(&self) -> bool {
        const BITS_PER_ROW: usize = 32;

        let table_bits = (BITS_PER_ROW * self.squared_norms.len())
            .next_power_of_two()
            .max(64);
        let place_of = |norm: f64| {
            let bit = (norm.to_bits().wrapping_mul(FIBONACCI_HASH) >> (64 - table_bits.ilog2())) as usize;
            (bit / 64, 1u64 << (bit % 64))
        };
        let mut seen = vec![0; table_bits / 64];
        let mut seen_again = vec![0; table_bits / 64];
        for &norm in &self.squared_norms {
            let (word, bit) = place_of(norm);
            seen_again[word] |= seen[word] & bit;
            seen[word] |= bit;
        }

        let shares_bit = |norm: &&f64| {
            let (word, bit) = place_of(**norm);
            seen_again[word] & bit != 0
        };
        let mut suspects = Vec::from_iter(
            self.squared_norms
                .iter()
                .filter(shares_bit)
                .map(|norm| norm.to_bits()),
        );
        suspects.sort_unstable();
        suspects.windows(2).any(|pair| pair[0] == pair[1])
    }

    /// Whether each row equals another, for [`Job::repeated`](crate::backend::Job::repeated). It is empty if none does.
    pub fn repeated_rows(&self) -> Vec<bool> {
        let mut repeated = Vec::new();
        if !self.may_have_equal_rows() {
            return repeated;
        }
        for (row, first) in self.first_equal_rows().into_iter().enumerate() {
            if row != first {
                // The list stays empty until the first repeat is found.
                repeated.resize(self.squared_norms.len(), false);
                repeated[row] = true;
                repeated[first] = true;
            }
        }
        repeated
    }

    /// The recipe for z.
    pub fn recipe(&self, norm: RowNorm) -> Recipe {
        Recipe::new(norm, self.shift.clone(), self.scale)
    }

    /// The recipe for z − `mean`, whose largest magnitude is at most twice that of z. It does not normalise the rows,
    /// so it suits only a survey under [`RowNorm::None`].
    pub fn centred_recipe(&self) -> Recipe {
        let means = self
            .shift
            .iter()
            .zip(&self.mean)
            .map(|(shift, mean)| shift + mean / self.scale);
        Recipe::new(RowNorm::None, means.collect(), self.scale)
    }

    /// An upper bound on the largest |y|, which is at most three times too large.
    pub fn unshifted_peak(&self) -> f64 {
        self.shift
            .iter()
            .zip(&self.peaks)
            .map(|(shift, peak)| shift.abs() + peak)
            .fold(0.0, f64::max)
    }
}

/// Column j of an operand is (y − `shift[j]`) · `scale[j]`, taken in f64 from the normalised rows y,
/// rounded to the [wide type](Precision::wide) and then, at f16, to half precision.
#[derive(Debug)]
pub struct Recipe {
    /// What is done to each row first.
    pub norm: RowNorm,
    /// One per column.
    pub shift: Vec<f64>,
    /// One per column.
    pub scale: Vec<f64>,
    /// Whether a back end may round the operand's rows to [16-bit integers](crate::backend::integers) instead, in a tile
    /// whose two operands both allow it.
    pub allows_integers: bool,
    /// Tells this recipe from every other.
    pub identity: Identity,
}

impl Recipe {
    /// A recipe with one scale for all columns.
    pub fn new(norm: RowNorm, shift: Vec<f64>, scale: f64) -> Self {
        Self {
            norm,
            scale: vec![scale; shift.len()],
            shift,
            allows_integers: false,
            identity: Identity::default(),
        }
    }
}

/// A layer without a [`Flaw`], and the recipe to apply to it.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    /// The stored values.
    pub layer: &'a Layer<'a>,
    /// How they are normalised, shifted and scaled.
    pub recipe: &'a Recipe,
}

impl Operand<'_> {
    /// A key for caches and comparisons. Two operands have the same key if their layers, and their recipes, have the
    /// same [`Identity`].
    pub fn key(&self) -> (usize, usize) {
        (self.layer.identity().key(), self.recipe.identity.key())
    }
}
