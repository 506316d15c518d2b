//! The cosine distance between any two samples of a layer, in host memory: from a table of them all, or from
//! the layer's rows if those are far smaller.

use std::array::from_fn;

use bytemuck::Pod;
use repsim_core::{Error, Layer, Result, RowNorm, Survey, scale_for};
use repsim_io::store::Spill;

use super::Context;
use super::triangle::upper_index;
use crate::plan::Plan;

/// The kind of a lookup's spill file.
pub const SPILL_KIND: &str = "distances";

/// The type that a lookup is stored in: f64 if the precision is f64, and otherwise f32.
pub trait Wide: Pod + Into<f64> + Send + Sync {
    fn round_from(value: f64) -> Self;
}

impl Wide for f32 {
    fn round_from(value: f64) -> Self {
        value as Self
    }
}

impl Wide for f64 {
    fn round_from(value: f64) -> Self {
        value
    }
}

/// Whether a layer's lookup is a table. A table is used if it is small, or no larger than the layer's rows.
pub fn is_table(plan: &Plan, layer: usize) -> bool {
    const SAMPLES_OF_A_SMALL_TABLE: usize = 2048;

    let samples = plan.shape.samples;
    // A table has about samples²/2 values, and the rows have samples × features.
    let is_no_larger_than_rows = samples <= 2 * plan.shape.features[layer];
    samples <= SAMPLES_OF_A_SMALL_TABLE || is_no_larger_than_rows
}

fn value_count(plan: &Plan, layer: usize) -> usize {
    let shape = &plan.shape;
    if is_table(plan, layer) {
        shape.sample_pairs()
    } else {
        shape.samples * shape.features[layer]
    }
}

/// The size of a layer's lookup.
pub fn bytes(plan: &Plan, layer: usize) -> usize {
    plan.wide_bytes() * value_count(plan, layer)
}

/// The size of the largest lookup in the zoo.
pub fn most_bytes(plan: &Plan) -> usize {
    let sizes = (0..plan.shape.layers()).map(|layer| bytes(plan, layer));
    sizes.max().unwrap_or(0)
}

pub struct DistanceLookup<T> {
    /// A table has the distances of the pairs i < j, row by row. Otherwise these are the layer's unit rows, less the
    /// survey's shift: each column's median. The shift changes no distance, and keeps more digits of close rows.
    values: Vec<T>,
    is_table: bool,
    samples: usize,
    features: usize,
}

impl<T: Wide> DistanceLookup<T> {
    fn zeros(plan: &Plan, layer: usize) -> Self {
        Self {
            values: bytemuck::zeroed_vec(value_count(plan, layer)),
            is_table: is_table(plan, layer),
            samples: plan.shape.samples,
            features: plan.shape.features[layer],
        }
    }

    /// If the lookup [is a table](is_table), `squares` has the squared distances as the device computed them: the
    /// bytes of `T`, tile by tile, for unit rows times the survey's scale. Otherwise `squares` is not read.
    pub fn new(context: &Context, layer: usize, squares: &[u8]) -> Result<Self> {
        let survey = context
            .surveyed(layer)
            .survey(RowNorm::Unit)
            .map_err(Error::failure)?;
        let mut lookup = Self::zeros(context.plan, layer);
        if lookup.is_table {
            lookup.fill_table(context.plan, survey, squares);
        } else {
            lookup.fill_rows(&context.layers[layer], survey)?;
        }
        Ok(lookup)
    }

    fn fill_table(&mut self, plan: &Plan, survey: &Survey, mut squares: &[u8]) {
        // The cosine distance of unit rows is ‖u − v‖²/2. The gain also undoes the survey's scale.
        let gain = 0.5 / survey.scale / survey.scale;
        for placed in plan.tiles() {
            let tile = placed.tile;
            for (tile_row, i) in tile.rows.clone().enumerate() {
                let columns = tile.cols.start + tile.first_col(tile_row)..tile.cols.end;
                let (row_squares, rest) = squares.split_at(columns.len() * size_of::<T>());
                let table_row = &mut self.values[upper_index(self.samples, i, columns.start)..];
                for (distance, square) in table_row.iter_mut().zip(row_squares.chunks_exact(size_of::<T>())) {
                    *distance = T::round_from(gain * bytemuck::pod_read_unaligned::<T>(square).into());
                }
                squares = rest;
            }
        }
    }

    fn fill_rows(&mut self, layer: &Layer, survey: &Survey) -> Result<()> {
        let mut unfilled = self.values.iter_mut();
        layer.each_row(|row| {
            // The scale keeps the squares from overflowing.
            let peak = row.iter().fold(0.0, |peak, value| value.abs().max(peak));
            let scale = scale_for(peak);
            let squared_norm: f64 = row.iter().map(|value| (value * scale).powi(2)).sum();
            let norm = squared_norm.sqrt();
            for ((value, shift), out) in row.iter().zip(&survey.shift).zip(&mut unfilled) {
                *out = T::round_from(value * scale / norm - shift);
            }
        })
    }

    pub fn save(&self, context: &Context, layer: usize) -> Result<()> {
        let spill = Spill::new(context.store, SPILL_KIND, layer);
        spill.save(bytemuck::cast_slice(&self.values), || {
            context.check_layer_input(layer)
        })
    }

    pub fn load(context: &Context, layer: usize) -> Result<Self> {
        let mut lookup = Self::zeros(context.plan, layer);
        let spill = Spill::new(context.store, SPILL_KIND, layer);
        spill.read_first_block(bytemuck::cast_slice_mut(&mut lookup.values))?;
        Ok(lookup)
    }

    /// Writes the distance from sample `i` to each other sample j. `others` gives each j with its destination.
    #[inline(always)]
    pub fn distances_to<'a>(&self, i: usize, others: impl Iterator<Item = (usize, &'a mut f64)>) {
        let values: &[T] = &self.values;
        if self.is_table {
            for (j, distance) in others {
                *distance = values[upper_index(self.samples, i.min(j), i.max(j))].into();
            }
        } else {
            for (j, distance) in others {
                *distance = self.between_rows(i, j);
            }
        }
    }

    /// The cosine distance ‖u − v‖²/2 of the unit rows u and v of the samples `i` and `j`, in several partial sums so
    /// that it vectorises.
    #[inline(always)]
    fn between_rows(&self, i: usize, j: usize) -> f64 {
        const LANES: usize = 8;

        let u = &self.values[i * self.features..][..self.features];
        let v = &self.values[j * self.features..][..self.features];
        let (u_chunks, u_rest) = u.as_chunks::<LANES>();
        let (v_chunks, v_rest) = v.as_chunks::<LANES>();
        let squared_difference = |a: T, b: T| (a.into() - b.into()).powi(2);

        let mut sums = [0.0; LANES];
        for (u, v) in u_chunks.iter().zip(v_chunks) {
            sums = from_fn(|lane| sums[lane] + squared_difference(u[lane], v[lane]));
        }
        for ((sum, &a), &b) in sums.iter_mut().zip(u_rest).zip(v_rest) {
            *sum += squared_difference(a, b);
        }
        sums.iter().sum::<f64>() / 2.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_and_rows_give_the_same_distances() {
        let table = DistanceLookup::<f32> {
            values: vec![1.0, 2.0, 1.0],
            is_table: true,
            samples: 3,
            features: 2,
        };
        let rows = DistanceLookup {
            values: vec![1.0, 0.0, 0.0, 1.0, -1.0, 0.0],
            is_table: false,
            ..table
        };
        for lookup in [table, rows] {
            let mut distances = [0.0; 2];
            lookup.distances_to(2, [0, 1].into_iter().zip(&mut distances));
            assert_eq!(distances, [2.0, 1.0]);
        }
    }
}
