//! Soft matching: each column's highest correlation with a column of the other layer, averaged over both
//! layers. A layer's standardised columns come in [`Block`]s, which are multiplied one pair at a time.

use repsim_core::{Backend, Measure, Result};

use super::Route;
use crate::prepare::columns::{Block, Columns, LENGTH};
use crate::request::Request;
use crate::routes::layer_pairs::LayerPairMeasure;

struct SoftMatch;

pub fn route(measure: Measure, _: &Request) -> Route {
    Route::layer_pairs(measure, SoftMatch)
}

/// A value below any product, for each column in each block of a layer.
fn initial_maxima(blocks: &[Block]) -> Vec<Vec<f64>> {
    blocks
        .iter()
        .map(|block| vec![f64::MIN; block.columns.len()])
        .collect()
}

/// Updates the highest product of each column of X and of Y. `products` is one block of XᵀY in row-major order, so it
/// has a row for each column of X.
fn update_maxima(products: &[f64], highest_in_x: &mut [f64], highest_in_y: &mut [f64]) {
    for (row, x_highest) in products.chunks_exact(highest_in_y.len()).zip(highest_in_x) {
        for (y_highest, &product) in highest_in_y.iter_mut().zip(row) {
            *y_highest = product.max(*y_highest);
        }
        *x_highest = row.iter().copied().fold(*x_highest, f64::max);
    }
}

fn mean(blocks: &[Vec<f64>]) -> f64 {
    let values = blocks.concat();
    values.iter().sum::<f64>() / values.len() as f64
}

fn soft_match(backend: &dyn Backend, x: &[Block], y: &[Block]) -> Result<f64> {
    let mut highest_in_x = initial_maxima(x);
    let mut highest_in_y = initial_maxima(y);
    for (x_block, x_highest) in x.iter().zip(&mut highest_in_x) {
        for (y_block, y_highest) in y.iter().zip(&mut highest_in_y) {
            let products = backend.product(x_block.operand(), y_block.operand())?;
            update_maxima(&products, x_highest, y_highest);
        }
    }
    let mean_product = (mean(&highest_in_x) + mean(&highest_in_y)) / 2.0;
    // Each column is centred and has the length `LENGTH`, so a product divided by `LENGTH`² is a correlation.
    Ok((mean_product / (LENGTH * LENGTH)).clamp(-1.0, 1.0))
}

impl LayerPairMeasure for SoftMatch {
    type Prepared = Columns;

    fn prepare(&self) -> Columns {
        Columns
    }

    fn score(&self, backend: &dyn Backend, pairs: &[[&Vec<Block>; 2]]) -> Result<Vec<f64>> {
        pairs.iter().map(|[x, y]| soft_match(backend, x, y)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_and_column_keeps_its_highest_product() {
        let mut highest_in_x = [f64::MIN, 7.0];
        let mut highest_in_y = [f64::MIN; 3];
        update_maxima(
            &[1.0, 5.0, -3.0, 4.0, 2.0, -6.0],
            &mut highest_in_x,
            &mut highest_in_y,
        );
        assert_eq!(highest_in_x, [5.0, 7.0]);
        assert_eq!(highest_in_y, [4.0, 5.0, -3.0]);
    }
}
