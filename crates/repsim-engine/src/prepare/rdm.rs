//! Precomputed RDMs, whose tiles are read rather than computed. Only the pairs i < j count.

use repsim_core::{Layer, Precision, Result, Tile, Undefined, draws};
use serde::{Deserialize, Serialize};

/// How much of an RDM is read at a time.
const READ_BYTES: usize = 256 << 10;
/// About how many *knots* an [`Extent`] has: sampled distances, between which all others are interpolated.
pub const KNOTS: usize = 4096;

/// What an RDM's distances span.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    /// The least distance, a sample of the others, and the greatest: distinct, and ascending.
    pub knots: Vec<f64>,
    /// The mean over all pairs, in which a NaN counts as 0.
    pub mean: f64,
}

/// What one pass over an RDM finds, before it is checked.
pub struct RdmScan {
    extent: Extent,
    samples: usize,
    /// How many distances between the samples are not NaN.
    distance_count: usize,
}

impl RdmScan {
    /// Fails only if the RDM cannot be read.
    pub fn of(rdm: &Layer) -> Result<Self> {
        const FIXED_SEED: u64 = 0;
        const FIXED_STREAM: u64 = 0;

        let n = rdm.samples();
        let pairs = (n * (n - 1) / 2).max(1);
        let mean_gap = pairs.div_ceil(KNOTS);
        let mut draw = draws(FIXED_SEED, FIXED_STREAM);

        let mut distance_count = 0;
        let mut lowest = f64::INFINITY;
        let mut highest = f64::NEG_INFINITY;
        let mut mean = 0.0;
        let mut sampled = Vec::new();
        let mut until_next_knot = 0;
        let mut row = 0;
        rdm.each_row(|distances| {
            for &distance in distances[row + 1..].iter().filter(|distance| !distance.is_nan()) {
                distance_count += 1;
                lowest = lowest.min(distance);
                highest = highest.max(distance);
                mean += distance / pairs as f64;
                if until_next_knot == 0 {
                    sampled.push(distance);
                    // The gaps between sampled distances are random, and average `mean_gap`.
                    until_next_knot = 1 + draw(2 * mean_gap - 1);
                }
                until_next_knot -= 1;
            }
            row += 1;
        })?;

        let mut knots = [&[lowest, highest], &sampled[..]].concat();
        knots.sort_by(f64::total_cmp);
        knots.dedup();
        Ok(Self {
            extent: Extent { knots, mean },
            samples: n,
            distance_count,
        })
    }

    /// The extent, or why the RDM can have no score. The distances that are not NaN must be finite, and differ.
    pub fn into_extent(self) -> Result<Extent, Undefined> {
        const FEWEST_DISTANCES: usize = 3;
        const WIDEST_RANGE: f64 = 1e300;

        let Self {
            extent,
            samples,
            distance_count,
        } = self;

        let is_all_nan = distance_count == 0 && samples > 1;
        if is_all_nan {
            Err(Undefined::NonFinite)
        } else if distance_count < FEWEST_DISTANCES {
            Err(Undefined::TooFewSamples)
        } else if !extent.mean.is_finite() {
            Err(Undefined::NonFinite)
        } else if extent.range() == 0.0 {
            Err(Undefined::ConstantRdm)
        } else if extent.range() >= WIDEST_RANGE {
            Err(Undefined::RangeTooWide)
        } else {
            Ok(extent)
        }
    }
}

impl Extent {
    /// The greatest distance less the least.
    pub fn range(&self) -> f64 {
        self.knots[self.knots.len() - 1] - self.knots[0]
    }
}

/// Maps a distance to its position among the knots: 2.5 is halfway between the knots at the positions 2 and 3. The
/// positions are spread about uniformly, even if the distances cluster or have outliers. So rounding the positions to
/// f32 keeps the distances' order and ties, unless two are very close and lie between the same knots.
///
/// The first knot has the position 1 if it is positive, and otherwise 0. So the position 0 never stands for a positive
/// distance.
pub fn position_among_knots(knots: &[f64], distance: f64) -> f64 {
    let upper_knot = knots
        .partition_point(|&knot| knot <= distance)
        .clamp(1, knots.len() - 1);
    let low = knots[upper_knot - 1];
    let high = knots[upper_knot];
    let fraction = if distance <= low {
        0.0
    } else if distance >= high {
        1.0
    } else {
        // A margin at each end keeps the distance from being rounded to a knot.
        0.01 + 0.98 * (distance - low) / (high - low)
    };
    let position_of_low = if knots[0] <= 0.0 {
        upper_knot - 1
    } else {
        upper_knot
    };
    position_of_low as f64 + fraction
}

/// Writes `entry(distance)` to `out` for each of a tile's distances: as f64 if `precision` is f64, and otherwise as f32.
pub fn read_tile(
    rdm: &Layer,
    tile: &Tile,
    entry: impl Fn(f64) -> f64,
    precision: Precision,
    out: &mut [u8],
) -> Result<()> {
    let dtype = rdm.dtype();
    let row_bytes = rdm.row_bytes();
    let rows_per_read = (READ_BYTES / row_bytes).clamp(1, tile.rows.len());
    let mut bytes = vec![0; rows_per_read * row_bytes];
    let mut distances = vec![0.0; tile.cols.len()];
    let mut unwritten = out.chunks_exact_mut(precision.wide_bytes());

    for start in tile.rows.clone().step_by(rows_per_read) {
        let rows = start..tile.rows.end.min(start + rows_per_read);
        rdm.read(rows.clone(), &mut bytes[..rows.len() * row_bytes])?;
        for (i, stored_row) in rows.zip(bytes.chunks_exact(row_bytes)) {
            dtype.decode(&stored_row[tile.cols.start * dtype.bytes()..], &mut distances);
            let kept = &distances[tile.first_col(i - tile.rows.start)..];
            for (&distance, out) in kept.iter().zip(&mut unwritten) {
                precision.encode_wide(entry(distance), out);
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn distances_go_to_their_positions_among_the_knots() {
        let positions = [0.0, 1.0, 2.0, 1e9].map(|distance| position_among_knots(&[0.0, 2.0, 1e9], distance));
        assert_eq!(positions, [0.0, 0.5, 1.0, 2.0]);
        assert_eq!(position_among_knots(&[3.0, 4.0], 3.0), 1.0);
    }

    #[test]
    fn an_extent_is_that_of_the_upper_triangle() {
        let rdm = array![[0.0, 3.0, 9.0], [-1.0, 0.0, 6.0], [-1.0, -1.0, 0.0]];
        let extent = RdmScan::of(&Layer::new(rdm.view()))
            .unwrap()
            .into_extent()
            .unwrap();
        assert_eq!(extent.knots, [3.0, 6.0, 9.0]);
        assert_eq!(extent.mean, 6.0);
    }
}
