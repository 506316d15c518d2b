//! Tells in which order a condensed RDM lists its pairs.
//!
//! Distances have structure: a sample may be far from all others, and samples that are close have the same neighbours.
//! So a few eigenvalues of the RDM are large. The wrong order scatters the distances, and evens the eigenvalues out.
//! The structure is measured by Σλ⁴, the sum of the fourth powers of the eigenvalues λ of M. Here M is the n × n matrix
//! of the standardised ranks of the distances among n samples, and i and j are indices of samples.

use ndarray::Array2;
use repsim_core::{Layer, Result};

/// How many samples are looked at, evenly spaced.
const MOST_SAMPLES: usize = 48;
/// A condensed RDM with more pairs is read value by value.
const MOST_PAIRS_READ_WHOLE: usize = 1 << 18;
/// An RDM is taken to be in the order of `tril_indices` (lower) only if its Σλ⁴ in that order is more than this many
/// times its Σλ⁴ in the order of `pdist` (upper).
const LEAST_RATIO: f64 = 1.25;
/// Replaces [`LEAST_RATIO`] for an RDM with a few distinct values, such as one of categories. A wrong order can double
/// the Σλ⁴ of such an RDM.
const LEAST_RATIO_OF_FEW_VALUES: f64 = 2.5;
/// The most distinct values that count as a few.
const FEW_VALUES: usize = 8;
/// The difference in Σλ⁴ must also be this many times the standard deviation that it has for an RDM of pure noise.
const LEAST_DEVIATIONS: f64 = 4.5;
/// An RDM tells nothing if more than this share of its pairs have one value.
const MOST_TIED_SHARE: f64 = 0.75;

/// The index of the pair i < j in a condensed RDM of n samples, in the order of `pdist`.
pub fn upper_pair_index(n: usize, i: usize, j: usize) -> usize {
    i * n - i * (i + 1) / 2 + j - i - 1
}

/// The index of the pair i < j in a condensed RDM, in the order of `tril_indices`.
pub fn lower_pair_index(i: usize, j: usize) -> usize {
    j * (j - 1) / 2 + i
}

/// How far an RDM is from noise.
struct Structure {
    /// The sum of the eigenvalues' fourth powers, for the matrix of standardised ranks.
    fourth_powers: f64,
    distinct_values: usize,
    /// The share of the pairs that have the most common value.
    tied_share: f64,
}

impl Structure {
    /// `distances` has the pairs i < j of `n` samples, row by row.
    fn of(distances: &[f64], n: usize) -> Self {
        let mut sorted: Vec<f64> = distances
            .iter()
            .copied()
            .filter(|value| !value.is_nan())
            .collect();
        sorted.sort_by(f64::total_cmp);
        let ranks: Vec<f64> = distances
            .iter()
            .map(|&value| centred_rank(value, &sorted))
            .collect();
        let variance = ranks.iter().map(|rank| rank * rank).sum::<f64>() / ranks.len() as f64;

        // For a symmetric matrix M, Σλ⁴ = tr(M⁴) = ‖M²‖², the sum of the squared entries of M².
        let matrix = Array2::from_shape_fn((n, n), |(i, j)| {
            if i == j {
                0.0
            } else {
                ranks[upper_pair_index(n, i.min(j), i.max(j))]
            }
        });
        let unscaled_powers: f64 = matrix.dot(&matrix).iter().map(|value| value * value).sum();

        let tie_sizes: Vec<usize> = sorted.chunk_by(|a, b| a == b).map(<[f64]>::len).collect();
        let largest_tie = tie_sizes.iter().copied().max().unwrap_or(0);
        Self {
            // Dividing by the squared variance standardises the ranks. If all are tied, the result is 0.
            fourth_powers: unscaled_powers / variance.powi(2).max(f64::MIN_POSITIVE),
            distinct_values: tie_sizes.len(),
            tied_share: largest_tie as f64 / distances.len() as f64,
        }
    }
}

/// Twice a value's rank among `sorted`, with ties averaged and the mean rank subtracted. NaN gets 0.
fn centred_rank(value: f64, sorted: &[f64]) -> f64 {
    if value.is_nan() {
        return 0.0;
    }
    let smaller = sorted.partition_point(|&other| other < value);
    let smaller_or_equal = sorted.partition_point(|&other| other <= value);
    (smaller + smaller_or_equal) as f64 - sorted.len() as f64
}

/// The distances among some evenly spaced samples of a condensed RDM.
struct Subsample<'s, 'a> {
    condensed: &'s Layer<'a>,
    /// All distances, if they are few enough to read at once.
    in_memory: Option<Vec<f64>>,
    chosen_samples: Vec<usize>,
}

impl<'s, 'a> Subsample<'s, 'a> {
    fn new(condensed: &'s Layer<'a>, samples: usize) -> Result<Self> {
        // The layer has one row for each pair.
        let pairs = condensed.samples();
        let in_memory = if pairs <= MOST_PAIRS_READ_WHOLE {
            Some(condensed.read_f64(0..pairs)?)
        } else {
            None
        };
        let count = samples.min(MOST_SAMPLES);
        Ok(Self {
            condensed,
            in_memory,
            chosen_samples: (0..count).map(|index| index * samples / count).collect(),
        })
    }

    fn distance(&self, pair: usize) -> Result<f64> {
        match &self.in_memory {
            Some(distances) => Ok(distances[pair]),
            None => Ok(self.condensed.read_f64(pair..pair + 1)?[0]),
        }
    }

    /// The subsample's structure, if the pair i < j has the index `pair_index(i, j)`.
    fn structure(&self, pair_index: impl Fn(usize, usize) -> usize) -> Result<Structure> {
        let mut distances = Vec::new();
        for (position, &i) in self.chosen_samples.iter().enumerate() {
            for &j in &self.chosen_samples[position + 1..] {
                distances.push(self.distance(pair_index(i, j))?);
            }
        }
        Ok(Structure::of(&distances, self.chosen_samples.len()))
    }
}

/// Whether a condensed RDM of `samples` samples has much more structure in the order of `tril_indices`.
pub fn seems_in_tril_order(condensed: &Layer, samples: usize) -> Result<bool> {
    let subsample = Subsample::new(condensed, samples)?;
    let upper = subsample.structure(|i, j| upper_pair_index(samples, i, j))?;
    let lower = subsample.structure(lower_pair_index)?;

    let least_ratio = if upper.distinct_values <= FEW_VALUES {
        LEAST_RATIO_OF_FEW_VALUES
    } else {
        LEAST_RATIO
    };
    let n = subsample.chosen_samples.len();
    // If M's entries are independent with variance 1, Σλ⁴ has a variance of about 8n⁴. The difference between two
    // orders then has the variance 16n⁴, and the standard deviation 4n².
    let noise_deviation = 4.0 * (n * n) as f64;
    Ok(upper.tied_share <= MOST_TIED_SHARE
        && lower.fourth_powers > least_ratio * upper.fourth_powers
        && lower.fourth_powers - upper.fourth_powers > LEAST_DEVIATIONS * noise_deviation)
}
