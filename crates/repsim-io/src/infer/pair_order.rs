//! Tells in which order a condensed RDM lists its pairs.
//!
//! Distances have structure: a sample may be far from all others, and samples that are close have the same neighbours.
//! So a few eigenvalues of the RDM are large. The wrong order scatters the distances, and evens the eigenvalues out.

use ndarray::Array2;
use repsim_core::{Layer, Result};

/// The samples that are looked at, evenly spaced.
const MOST_SAMPLES: usize = 48;
/// A longer list is read value by value.
const MOST_READ_WHOLE: usize = 1 << 18;
/// The other order must have this many times the structure.
const RATIO: f64 = 1.25;
/// A model RDM of a few values gains up to twice its structure from a wrong order.
const RATIO_OF_FEW_VALUES: f64 = 2.5;
const FEW_VALUES: usize = 8;
/// It must also have this many standard deviations more, of those that noise has.
const DEVIATIONS: f64 = 4.5;
/// An RDM tells nothing if more than this share of its pairs have one value.
const MOST_TIED: f64 = 0.75;

/// The place of the pair i < j among n samples, in the order of `pdist`.
pub fn upper_place(n: usize, i: usize, j: usize) -> usize {
    i * n - i * (i + 1) / 2 + j - i - 1
}

/// The same in the order of `tril_indices`.
pub fn lower_place(i: usize, j: usize) -> usize {
    j * (j - 1) / 2 + i
}

struct Structure {
    /// The sum of the eigenvalues' fourth powers, for standardised ranks.
    power: f64,
    distinct_values: usize,
    /// The share of the pairs that have the most common value.
    tied: f64,
}

/// `distances` has the pairs i < j of `size` samples, row by row.
fn structure(distances: &[f64], size: usize) -> Structure {
    let mut sorted = Vec::from_iter(distances.iter().copied().filter(|value| !value.is_nan()));
    sorted.sort_by(f64::total_cmp);
    let centred_rank = |&value: &f64| {
        let below = sorted.partition_point(|&other| other < value);
        let through = sorted.partition_point(|&other| other <= value);
        if value.is_nan() {
            0.0
        } else {
            (below + through) as f64 - sorted.len() as f64
        }
    };
    let ranks = Vec::from_iter(distances.iter().map(centred_rank));
    let variance = ranks.iter().map(|rank| rank * rank).sum::<f64>() / ranks.len() as f64;
    let entry = |(i, j): (usize, usize)| {
        if i == j {
            0.0
        } else {
            ranks[upper_place(size, i.min(j), i.max(j))]
        }
    };
    let matrix = Array2::from_shape_fn((size, size), entry);
    let most_common = sorted
        .chunk_by(|a, b| a == b)
        .map(<[f64]>::len)
        .max()
        .unwrap_or(0);
    sorted.dedup();
    let power = matrix.dot(&matrix).iter().map(|value| value * value).sum::<f64>()
        / variance.powi(2).max(f64::MIN_POSITIVE);
    Structure {
        power,
        distinct_values: sorted.len(),
        tied: most_common as f64 / distances.len() as f64,
    }
}

/// Whether a list of the distances between `samples` samples has much more structure in the order of `tril_indices`.
pub fn looks_lower(list: &Layer, samples: usize) -> Result<bool> {
    let size = samples.min(MOST_SAMPLES);
    let chosen = |index: usize| index * samples / size;
    let whole = (list.samples() <= MOST_READ_WHOLE)
        .then(|| list.read_f64(0..list.samples()))
        .transpose()?;
    let read = |place: usize| match &whole {
        Some(values) => Ok(values[place]),
        None => list.read_f64(place..place + 1).map(|values| values[0]),
    };
    let in_order = |place: &dyn Fn(usize, usize) -> usize| {
        let pairs = (0..size).flat_map(|i| (i + 1..size).map(move |j| (i, j)));
        let distances = pairs
            .map(|(i, j)| read(place(chosen(i), chosen(j))))
            .collect::<Result<Vec<_>>>();
        distances.map(|distances| structure(&distances, size))
    };
    let upper = in_order(&|i, j| upper_place(samples, i, j))?;
    let lower = in_order(&lower_place)?;
    let ratio = if upper.distinct_values <= FEW_VALUES {
        RATIO_OF_FEW_VALUES
    } else {
        RATIO
    };
    let deviation = 4.0 * (size * size) as f64;
    Ok(upper.tied <= MOST_TIED
        && lower.power > ratio * upper.power
        && lower.power - upper.power > DEVIATIONS * deviation)
}
