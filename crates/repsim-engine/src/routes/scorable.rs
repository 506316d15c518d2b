//! The layers that a measure can score. Only those get a row in a stack, so a layer's row need not be its index.

use repsim_core::{Slots, Undefined};

use crate::plan::Plan;
use crate::prepare::for_each_layer;
use crate::request::Shape;

/// A layer's row in a stack, or why it has none.
pub type RowOfLayer = Result<usize, Undefined>;

/// A value for each layer that can be scored.
pub struct Scorable<T> {
    /// The values, by row.
    pub rows: Vec<T>,
    /// The layer in each row, ascending.
    pub layer_of_row: Vec<usize>,
    pub row_of_layer: Vec<RowOfLayer>,
}

impl<T: Send> Scorable<T> {
    /// `value_of` gives a layer's value, or says why the layer has no score.
    pub fn new(plan: &Plan, value_of: impl Fn(usize) -> Result<T, Undefined> + Sync) -> Self {
        Self::of_layers(for_each_layer(plan, value_of))
    }
}

impl<T> Scorable<T> {
    fn of_layers(outcomes: Vec<Result<T, Undefined>>) -> Self {
        let mut rows = Vec::new();
        let mut layer_of_row = Vec::new();
        let mut row_of_layer = Vec::new();
        for (layer, outcome) in outcomes.into_iter().enumerate() {
            match outcome {
                Ok(value) => {
                    row_of_layer.push(Ok(rows.len()));
                    rows.push(value);
                    layer_of_row.push(layer);
                }
                Err(reason) => row_of_layer.push(Err(reason)),
            }
        }
        Self {
            rows,
            layer_of_row,
            row_of_layer,
        }
    }

    /// A layer's value, if it has a row.
    pub fn get(&self, layer: usize) -> Option<&T> {
        let row = self.row_of_layer[layer].ok()?;
        Some(&self.rows[row])
    }

    /// Whether a layer has a row.
    pub fn contains(&self, layer: usize) -> bool {
        self.row_of_layer[layer].is_ok()
    }

    /// Each row's layer, with its value.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        self.layer_of_row.iter().copied().zip(&self.rows)
    }

    /// The pairs of the stack's rows that a symmetric measure needs.
    pub fn slots(&self, shape: &Shape) -> Slots {
        if shape.against == 0 {
            return Slots::Triangle(self.rows.len());
        }
        // The layers before those of `against` come first in each pair.
        let first_side = self
            .layer_of_row
            .partition_point(|&layer| layer < shape.result_rows());
        Slots::Against {
            rows: first_side,
            columns: self.rows.len() - first_side,
        }
    }

    /// Like [`Self::row_of_layer`], but a layer also loses its row if `fault_of_row` gives a reason.
    pub fn row_of_layer_unless(&self, fault_of_row: impl Fn(usize) -> Option<Undefined>) -> Vec<RowOfLayer> {
        let checked = |&outcome: &RowOfLayer| {
            let row = outcome?;
            match fault_of_row(row) {
                Some(reason) => Err(reason),
                None => Ok(row),
            }
        };
        self.row_of_layer.iter().map(checked).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_without_a_score_gets_no_row() {
        let scorable = Scorable::of_layers(vec![Ok('a'), Err(Undefined::Constant), Ok('c')]);
        assert_eq!(Vec::from_iter(scorable.iter()), [(0, &'a'), (2, &'c')]);
        assert_eq!([scorable.get(1), scorable.get(2)], [None, Some(&'c')]);

        let rows = scorable.row_of_layer_unless(|row| (row == 0).then_some(Undefined::ZeroHsic));
        assert_eq!(rows, [Err(Undefined::ZeroHsic), Err(Undefined::Constant), Ok(1)]);
    }
}
