//! A layer's distances as one list in host memory, for RSA where some pairs of samples are left out.

use repsim_core::backend::BackendExt;
use repsim_core::{Error, Layer, Result, RowNorm, Undefined};

use super::layer_matrix::LayerMatrix;
use super::sweep::{self, Sweep};
use super::triangle::{lower_index, lower_pairs};
use super::{
    Context, FEWEST_FOR_RSA, LayerRequirements, Preparation, PreparationCost, Rows, Surveyed, ranks,
};
use crate::plan::{Needs, Plan};
use crate::request::IntervalMethod;

/// With more samples, the index of a pair might not fit 31 bits.
const MOST_SAMPLES: usize = u16::MAX as usize;

/// The preparation that computes or reads each layer's [`CondensedRdm`]. It has no spill files.
pub struct CondensedRdms {
    pub norm: RowNorm,
    /// Whether the measure uses only the order of the distances, so that any values in that order will do.
    pub by_order: bool,
}

/// The lower triangle of an RDM.
pub struct CondensedRdm {
    /// For the pairs j < i, row by row. NaN where a pair is left out.
    pub values: Vec<f64>,
    /// The indices of the values that are not NaN, in ascending order of value. It is empty unless the measure
    /// goes [by order](CondensedRdms::by_order).
    pub sorted: Vec<u32>,
}

impl CondensedRdms {
    /// The RDM with these values, and with their [order](CondensedRdm::sorted) if the measure needs that.
    pub fn with_values(&self, values: Vec<f64>) -> CondensedRdm {
        let mut sorted = Vec::new();
        if self.by_order {
            sorted.extend((0..values.len() as u32).filter(|&index| !values[index as usize].is_nan()));
            sorted.sort_unstable_by(|&a, &b| values[a as usize].total_cmp(&values[b as usize]));
        }
        CondensedRdm { values, sorted }
    }

    /// The RDM of a shuffle or a resample. `between_copies` is the distance between a sample and its copy, or NaN to
    /// leave such pairs out.
    fn select(&self, rdm: &CondensedRdm, rows: &Rows, between_copies: f64) -> CondensedRdm {
        let values = lower_pairs(rows.len()).map(|(i, j)| {
            if rows[i] == rows[j] {
                between_copies
            } else {
                rdm.values[lower_index(rows[i], rows[j])]
            }
        });
        self.with_values(values.collect())
    }

    /// Fills `values` from a layer of activations. They are proportional to its distances, or only in their order if
    /// the measure goes [by order](Self::by_order).
    fn compute(&self, context: &Context, layer: usize, values: &mut [f64]) -> Result<()> {
        let matrix = if self.by_order {
            LayerMatrix::for_sorting(context, layer, self.norm)
        } else {
            LayerMatrix::distances(context, layer, self.norm)
        };
        let is_promoted = self.is_promoted(context.surveyed(layer));
        let matrix = matrix.map_err(Error::failure)?.promoted_if(context, is_promoted);
        // Only a Euclidean distance needs a root. A cosine or correlation distance is proportional to the squared
        // distance between normalised rows.
        let is_euclidean = self.norm == RowNorm::None;

        context.in_f64_if(is_promoted, |context| {
            let mut sweep = Sweep::new(context, vec![matrix]);
            for placed in context.plan.tiles() {
                let stack = sweep.load(&placed)?.stack;
                let squares = context.backend.download_f64(stack, 0, placed.tile.len())?;
                for ((i, j), square) in placed.tile.pairs().zip(squares) {
                    values[lower_index(i, j)] = if is_euclidean { square.sqrt() } else { square };
                }
            }
            Ok(())
        })
    }
}

/// Fills `values` from the pairs i < j of a precomputed RDM.
fn read_precomputed(rdm: &Layer, values: &mut [f64]) -> Result<()> {
    let mut i = 0;
    rdm.each_row(|row| {
        for (j, &distance) in row.iter().enumerate().skip(i + 1) {
            values[lower_index(i, j)] = distance;
        }
        i += 1;
    })
}

impl LayerRequirements for CondensedRdms {
    fn norm(&self) -> RowNorm {
        self.norm
    }

    fn sorts_distances(&self) -> bool {
        self.by_order
    }

    fn is_promoted(&self, layer: Surveyed) -> bool {
        if self.by_order {
            layer.order(self.norm).loses_ranks
        } else {
            layer.needs_f64_for_values(self.norm)
        }
    }

    fn check(&self, plan: &Plan) -> Result<()> {
        if plan.shape.samples > MOST_SAMPLES {
            return Err(Error::input(
                "RDMs with missing pairs are scored in memory, and may have up to 65,535 samples",
            ));
        }
        Ok(())
    }

    fn admit(&self, layer: Surveyed) -> Result<(), Undefined> {
        if layer.rdm()?.is_none() {
            layer.varying_survey(self.norm, FEWEST_FOR_RSA)?;
        }
        Ok(())
    }
}

impl PreparationCost for CondensedRdms {
    fn needs(&self, plan: &Plan) -> Needs {
        /// Scoring a pair takes as much memory as this many RDMs: the centred values of both layers, and the sorted
        /// indices of the one that is being ranked.
        const SCORING_COPIES: u64 = 3;
        /// The scratch holds this many RDMs: the loaded layers of a block of pairs, and their shuffled or resampled
        /// copies.
        const READY_COPIES: u64 = 8;

        let sweep_needs = sweep::needs(plan, 1);
        let rdm_bytes = self.ready_bytes(plan) as u64;
        Needs {
            unit: SCORING_COPIES * rdm_bytes,
            flops: sweep::gram_flops(plan),
            scratch: sweep_needs.scratch.max(READY_COPIES * rdm_bytes),
            ..sweep_needs
        }
    }

    /// Both layers' entries are ranked.
    fn pair_flops(&self, plan: &Plan, _: usize, _: usize) -> f64 {
        2.0 * ranks::FLOPS_PER_ENTRY * plan.shape.sample_pairs() as f64
    }

    fn ready_bytes(&self, plan: &Plan) -> usize {
        (size_of::<f64>() + size_of::<u32>()) * plan.shape.sample_pairs()
    }
}

impl Preparation for CondensedRdms {
    type Ready<'a> = CondensedRdm;

    const NAME: &'static str = "lists";

    fn spill_kinds(&self, _: &Plan, _: usize) -> Vec<&'static str> {
        Vec::new()
    }

    fn spill(&self, _: &Context, _: &[usize]) -> Result<()> {
        Ok(())
    }

    fn load<'a>(&self, context: &'a Context<'a>, layer: usize) -> Result<CondensedRdm> {
        let source = &context.layers[layer];
        let mut values = vec![0.0; context.plan.shape.sample_pairs()];
        if source.is_rdm() {
            read_precomputed(source, &mut values)?;
        } else {
            self.compute(context, layer, &mut values)?;
        }
        Ok(self.with_values(values))
    }

    fn shuffled<'a>(
        &self,
        _: &'a Context<'a>,
        layers: &[(&CondensedRdm, &Rows)],
    ) -> Result<Vec<CondensedRdm>> {
        // A permutation repeats no sample, so this value is never used.
        let between_copies = f64::NAN;
        let shuffled = layers
            .iter()
            .map(|(rdm, order)| self.select(rdm, order, between_copies));
        Ok(shuffled.collect())
    }

    fn resampled<'a>(
        &self,
        context: &'a Context<'a>,
        layers: &[(&CondensedRdm, &Rows)],
    ) -> Result<Vec<Option<CondensedRdm>>> {
        // Only the percentile bootstrap keeps the pairs of a sample with its copies.
        let method = context.plan.request.bootstrap.map(|bootstrap| bootstrap.method);
        let between_copies = if method == Some(IntervalMethod::Percentile) {
            0.0
        } else {
            f64::NAN
        };
        let resampled = layers
            .iter()
            .map(|(rdm, rows)| Some(self.select(rdm, rows, between_copies)));
        Ok(resampled.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resample_leaves_the_pairs_of_copies_out_of_its_order() {
        let rdms = CondensedRdms {
            norm: RowNorm::None,
            by_order: true,
        };
        let rdm = rdms.with_values(vec![5.0, 3.0, 4.0]);
        assert_eq!(rdm.sorted, [1, 2, 0]);

        let resample = rdms.select(&rdm, &Rows::from([2, 2, 0]), f64::NAN);
        assert!(resample.values[0].is_nan());
        assert_eq!(resample.values[1..], [3.0, 3.0]);
        assert_eq!(resample.sorted.len(), 2);
    }
}
