//! Precomputed RDMs, whose tiles are read rather than computed. Only the pairs i < j count.

use repsim_core::{Layer, Precision, Result, Tile, Undefined, draws};
use serde::{Deserialize, Serialize};

/// How much of an RDM is read at a time.
const READ_BYTES: usize = 256 << 10;
/// About how many distances an [`Extent`] keeps.
pub const KNOTS: usize = 4096;

/// What an RDM's distances span.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    /// The least distance, a sample of the others, and the greatest: distinct, and rising.
    pub knots: Vec<f64>,
    pub mean: f64,
}

impl Extent {
    /// It is undefined unless the distances that are there are finite, and differ.
    pub fn of(rdm: &Layer) -> Result<Result<Self, Undefined>> {
        let n = rdm.samples();
        let mut draw = draws(0, 0);
        let pairs = (n * (n - 1) / 2).max(1);
        let mut knots = vec![f64::INFINITY, f64::NEG_INFINITY];
        let mut mean = 0.0;
        let mut row = 0;
        let mut gap = 0;
        let mut count = 0;
        rdm.each_row(|distances| {
            row += 1;
            for &distance in distances[row..].iter().filter(|distance| !distance.is_nan()) {
                count += 1;
                (knots[0], knots[1]) = (knots[0].min(distance), knots[1].max(distance));
                mean += distance / pairs as f64;
                if gap == 0 {
                    knots.push(distance);
                    gap = 1 + draw(2 * pairs.div_ceil(KNOTS) - 1);
                }
                gap -= 1;
            }
        })?;
        knots.sort_by(f64::total_cmp);
        knots.dedup();
        let extent = Self { knots, mean };
        Ok(match extent.range() {
            _ if count == 0 && n > 1 => Err(Undefined::NonFinite),
            _ if count < 3 => Err(Undefined::TooFewSamples),
            _ if !mean.is_finite() => Err(Undefined::NonFinite),
            0.0 => Err(Undefined::ConstantRdm),
            1e300.. => Err(Undefined::RangeTooWide),
            _ => Ok(extent),
        })
    }

    pub fn range(&self) -> f64 {
        self.knots[self.knots.len() - 1] - self.knots[0]
    }
}

/// A rising function of a distance that spreads an RDM's distances evenly, and is 0 only at a least distance
/// that is not positive. However they crowd or stray, rounding it to f32 then keeps their order and their ties,
/// but for near neighbours between two knots.
pub fn spread_out(knots: &[f64], distance: f64) -> f64 {
    let above = knots
        .partition_point(|&knot| knot <= distance)
        .clamp(1, knots.len() - 1);
    let low = knots[above - 1];
    let high = knots[above];
    let within = match distance {
        _ if distance <= low => 0.0,
        _ if distance >= high => 1.0,
        _ => 0.01 + 0.98 * (distance - low) / (high - low),
    };
    (above - usize::from(knots[0] <= 0.0)) as f64 + within
}

/// Writes `entry` of each of a tile's distances, as wide values.
pub fn read_tile(
    rdm: &Layer,
    tile: &Tile,
    entry: impl Fn(f64) -> f64,
    precision: Precision,
    out: &mut [u8],
) -> Result<()> {
    let dtype = rdm.dtype();
    let row_bytes = rdm.row_bytes();
    let step = (READ_BYTES / row_bytes).clamp(1, tile.rows.len());
    let mut bytes = vec![0; step * row_bytes];
    let mut values = vec![0.0; tile.cols.len()];
    let mut places = out.chunks_exact_mut(precision.wide_bytes());
    for start in tile.rows.clone().step_by(step) {
        let rows = start..tile.rows.end.min(start + step);
        rdm.read(rows.clone(), &mut bytes[..rows.len() * row_bytes])?;
        for (i, stored) in rows.zip(bytes.chunks_exact(row_bytes)) {
            dtype.decode(&stored[tile.cols.start * dtype.bytes()..], &mut values);
            for (&distance, place) in values[tile.first_col(i - tile.rows.start)..]
                .iter()
                .zip(&mut places)
            {
                precision.encode_wide(entry(distance), place);
            }
        }
    }
    Ok(())
}
