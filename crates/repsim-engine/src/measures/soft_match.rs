//! Soft matching: each column's highest correlation with a column of the other layer, averaged over both
//! layers. A layer's standardised columns come in [`Block`]s, which are multiplied in pairs.

use repsim_core::{Backend, Measure, Result};
use repsim_devices::host;

use super::Route;
use crate::prepare::columns::{Block, LENGTH};
use crate::prepare::standard_columns::{MOST_REDUCED_VALUES, StandardColumns};
use crate::request::Request;
use crate::routes::layer_pairs::LayerPairMeasure;

/// This is added to a product of two varying columns, to make it positive. A constant column's products stay 0, and
/// so are never the highest. Also, positive floats sort as their bits do, and a maximum of integers vectorises.
const OFFSET: f64 = 2.0 * LENGTH * LENGTH;

struct SoftMatch;

pub fn route(measure: Measure, _: &Request) -> Route {
    Route::layer_pairs(measure, SoftMatch)
}

/// The highest offset product of each column of X, followed by that of each column of Y, or 0 for a constant column.
/// `products` is XᵀY in row-major order, so it has a row for each column of X.
#[inline(always)]
fn maxima(products: &[f64], x_varies: &[bool], y_varies: &[bool]) -> Vec<f64> {
    let offsets = Vec::from_iter(y_varies.iter().map(|&varies| if varies { OFFSET } else { 0.0 }));
    let mut highest_bits = vec![0i64; x_varies.len() + y_varies.len()];
    let (of_x, of_y) = highest_bits.split_at_mut(x_varies.len());
    for ((row, x_highest), &varies) in products.chunks_exact(of_y.len()).zip(of_x).zip(x_varies) {
        if !varies {
            continue;
        }
        let mut highest_in_row = 0;
        for ((y_highest, product), offset) in of_y.iter_mut().zip(row).zip(&offsets) {
            let bits = (product + offset).to_bits() as i64;
            *y_highest = bits.max(*y_highest);
            highest_in_row = bits.max(highest_in_row);
        }
        *x_highest = highest_in_row;
    }
    highest_bits
        .into_iter()
        .map(|bits| f64::from_bits(bits as u64))
        .collect()
}

/// A block of each of a pair's layers.
struct BlockPair<'p> {
    x: PlacedBlock<'p>,
    y: PlacedBlock<'p>,
}

#[derive(Clone, Copy)]
struct PlacedBlock<'p> {
    block: &'p Block<'p>,
    /// The number of columns in the layer's earlier blocks.
    start: usize,
    is_last: bool,
}

fn placed<'p>(blocks: &'p [Block<'p>]) -> impl Iterator<Item = PlacedBlock<'p>> {
    blocks.iter().enumerate().map(|(index, block)| PlacedBlock {
        block,
        // All blocks but the last have one width.
        start: index * blocks[0].columns.len(),
        is_last: index + 1 == blocks.len(),
    })
}

/// The highest offset product so far of each of a layer's columns.
#[derive(Default)]
struct Highest(Vec<f64>);

impl Highest {
    fn update(&mut self, start: usize, maxima: &[f64]) {
        self.0.resize(self.0.len().max(start + maxima.len()), 0.0);
        for (highest, &maximum) in self.0[start..].iter_mut().zip(maxima) {
            *highest = maximum.max(*highest);
        }
    }

    /// The mean over the varying columns of their highest correlations. It then starts over.
    fn take_mean(&mut self) -> f64 {
        let varying_count = self.0.iter().filter(|&&highest| highest > 0.0).count();
        let mean_product = self.0.drain(..).sum::<f64>() / varying_count as f64 - OFFSET;
        // Each column is centred and has the length `LENGTH`, so a product divided by `LENGTH`² is a correlation.
        mean_product / (LENGTH * LENGTH)
    }
}

impl LayerPairMeasure for SoftMatch {
    type Prepared = StandardColumns;

    fn prepare(&self) -> StandardColumns {
        StandardColumns
    }

    fn score(&self, backend: &dyn Backend, pairs: &[[&Vec<Block>; 2]]) -> Result<Vec<f64>> {
        /// What a pair of blocks takes beside its maxima, in f64 values.
        const VALUES_PER_PAIR: usize = 32;

        let first_widths = pairs.iter().flatten().map(|blocks| blocks[0].columns.len());
        let batch_len = MOST_REDUCED_VALUES / (2 * first_widths.max().unwrap_or(0) + VALUES_PER_PAIR);
        let mut block_pairs = pairs
            .iter()
            .flat_map(|[x, y]| placed(x).flat_map(|x| placed(y).map(move |y| BlockPair { x, y })));

        let mut highest_in_x = Highest::default();
        let mut highest_in_y = Highest::default();
        let mut scores = Vec::new();
        while scores.len() < pairs.len() {
            let batch = Vec::from_iter(block_pairs.by_ref().take(batch_len));
            let operands = Vec::from_iter(
                batch
                    .iter()
                    .map(|pair| (pair.x.block.operand(), pair.y.block.operand())),
            );
            let maxima_by_pair = backend.reduced_products(&operands, &|index, products| {
                let BlockPair { x, y } = &batch[index];
                host::vectorised(
                    #[inline(always)]
                    || maxima(products, &x.block.varies, &y.block.varies),
                )
            })?;

            for (BlockPair { x, y }, maxima) in batch.iter().zip(maxima_by_pair) {
                let (of_x, of_y) = maxima.split_at(x.block.columns.len());
                highest_in_x.update(x.start, of_x);
                highest_in_y.update(y.start, of_y);
                if x.is_last && y.is_last {
                    let mean = (highest_in_x.take_mean() + highest_in_y.take_mean()) / 2.0;
                    scores.push(mean.clamp(-1.0, 1.0));
                }
            }
        }
        Ok(scores)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_varying_column_keeps_its_highest_product_with_another() {
        let products = [[-1.0, 0.0, -3.0], [0.0; 3], [4.0, 0.0, -6.0]];
        let varies = [true, false, true];
        let of_x = [OFFSET - 1.0, 0.0, OFFSET + 4.0];
        let of_y = [OFFSET + 4.0, 0.0, OFFSET - 3.0];
        assert_eq!(
            maxima(products.as_flattened(), &varies, &varies),
            [of_x, of_y].concat()
        );
    }
}
