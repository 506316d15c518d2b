//! A layer's distances as one list in host memory, for RSA where some pairs of samples are left out.

use repsim_core::backend::BackendExt;
use repsim_core::{Error, Result, RowNorm, Undefined, pair_index};

use super::layer_matrix::LayerMatrix;
use super::sweep::{self, Sweep};
use super::{Context, LayerRequirements, Preparation, PreparationCost, Rows, Surveyed, ranks};
use crate::plan::{Needs, Plan};
use crate::request::IntervalMethod;

pub struct CondensedRdms {
    pub norm: RowNorm,
    /// Whether values in the order of the distances will do.
    pub by_order: bool,
}

pub struct CondensedRdm {
    /// For the pairs j < i, row by row. NaN where a pair is left out.
    pub values: Vec<f64>,
    /// The places of the others, from the least value on, if they go by order.
    pub sorted: Vec<u32>,
}

/// For two different samples. The list has no diagonal, so each row is one shorter.
fn place(i: usize, j: usize) -> usize {
    pair_index(i.min(j), i.max(j) - 1)
}

impl CondensedRdms {
    pub fn list(&self, values: Vec<f64>) -> CondensedRdm {
        let places = (0..values.len() as u32).filter(|&at| self.by_order && !values[at as usize].is_nan());
        let mut sorted = Vec::from_iter(places);
        sorted.sort_unstable_by(|&a, &b| values[a as usize].total_cmp(&values[b as usize]));
        CondensedRdm { values, sorted }
    }

    /// The list of other rows. `of_copies` is the value between a sample and its copy.
    fn of_rows(&self, list: &CondensedRdm, rows: &Rows, of_copies: f64) -> CondensedRdm {
        let pairs = rows
            .iter()
            .enumerate()
            .flat_map(|(at, &i)| rows[..at].iter().map(move |&j| (i, j)));
        self.list(
            pairs
                .map(|(i, j)| {
                    if i == j {
                        of_copies
                    } else {
                        list.values[place(i, j)]
                    }
                })
                .collect(),
        )
    }
}

impl LayerRequirements for CondensedRdms {
    fn norm(&self) -> RowNorm {
        self.norm
    }

    fn goes_by_order(&self) -> bool {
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
        let cause = "RDMs with missing pairs are scored in memory, and may have up to 65,535 samples";
        if plan.shape.samples < 1 << 16 {
            Ok(())
        } else {
            Err(Error::input(cause))
        }
    }

    fn admit(&self, layer: Surveyed) -> Result<(), Undefined> {
        if layer.rdm()?.is_some() {
            Ok(())
        } else {
            layer.varied(self.norm, 3).map(drop)
        }
    }
}

impl PreparationCost for CondensedRdms {
    fn needs(&self, plan: &Plan) -> Needs {
        let needs = sweep::needs(plan, 1);
        let each = self.ready_bytes(plan) as u64;
        Needs {
            unit: 3 * each,
            flops: sweep::gram_flops(plan),
            scratch: needs.scratch.max(8 * each),
            ..needs
        }
    }

    /// Both layers' entries are ranked.
    fn pair_flops(&self, plan: &Plan, _: usize, _: usize) -> f64 {
        2.0 * ranks::FLOPS_PER_ENTRY * plan.shape.sample_pairs() as f64
    }

    fn ready_bytes(&self, plan: &Plan) -> usize {
        12 * plan.shape.sample_pairs()
    }
}

impl Preparation for CondensedRdms {
    type Ready<'a> = CondensedRdm;

    const NAME: &'static str = "lists";

    fn spills(&self, _: &Plan, _: usize) -> Vec<&'static str> {
        Vec::new()
    }

    fn spill(&self, _: &Context, _: &[usize]) -> Result<()> {
        Ok(())
    }

    fn load<'a>(&self, context: &'a Context<'a>, layer: usize) -> Result<CondensedRdm> {
        let source = &context.layers[layer];
        let mut values = vec![0.0; context.plan.shape.sample_pairs()];
        if source.is_rdm() {
            let mut i = 0;
            source.each_row(|row| {
                (i + 1..row.len()).for_each(|j| values[place(i, j)] = row[j]);
                i += 1;
            })?;
            return Ok(self.list(values));
        }
        let is_promoted = self.is_promoted(context.surveyed(layer));
        let matrix = if self.by_order {
            LayerMatrix::ordered
        } else {
            LayerMatrix::distances
        };
        let matrix = matrix(context, layer, self.norm)
            .map_err(Error::failure)?
            .promoted_if(context, is_promoted);
        context.in_f64_if(is_promoted, |context| {
            let mut sweep = Sweep::new(context, vec![matrix]);
            for placed in context.plan.tiles() {
                let squares =
                    context
                        .backend
                        .download_f64(sweep.load(&placed)?.stack, 0, placed.tile.len())?;
                for ((i, j), s) in placed.tile.pairs().zip(squares) {
                    values[place(i, j)] = if self.norm == RowNorm::None { s.sqrt() } else { s };
                }
            }
            Ok(())
        })?;
        Ok(self.list(values))
    }

    fn shuffled<'a>(
        &self,
        _: &'a Context<'a>,
        layers: &[(&CondensedRdm, &Rows)],
    ) -> Result<Vec<CondensedRdm>> {
        Ok(layers
            .iter()
            .map(|(list, order)| self.of_rows(list, order, f64::NAN))
            .collect())
    }

    fn resampled<'a>(
        &self,
        context: &'a Context<'a>,
        layers: &[(&CondensedRdm, &Rows)],
    ) -> Result<Vec<Option<CondensedRdm>>> {
        let is_plain = context
            .plan
            .request
            .bootstrap
            .is_some_and(|own| own.method == IntervalMethod::Percentile);
        Ok(layers
            .iter()
            .map(|(list, rows)| Some(self.of_rows(list, rows, if is_plain { 0.0 } else { f64::NAN })))
            .collect())
    }
}
