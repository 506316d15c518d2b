//! Resamples as weighted sums over the tiles. Apart from leaving out the pairs of one original row, each score is exactly
//! that of the resampled matrices.

use ndarray::{Array1, ArrayView1};
use repsim_core::backend::{Stacked, Weights};
use repsim_core::{Backend, Result, Slots};
use serde::{Deserialize, Serialize};

use super::cancellation::{self, Cancelled, Terms};
use super::measure::{Centring, Description, InnerProducts, SamplePairMeasure};
use super::moments::by_slot;
use crate::prepare::sweep::Sweep;
use crate::prepare::{Context, Scorable};
use crate::request::IntervalMethod;
use crate::routes::Resamples;

#[derive(Serialize, Deserialize)]
struct WeightedSums {
    /// Resamples × terms of Σ wᵢwⱼAᵢⱼBᵢⱼ over i < j, where no B stands for ones.
    sums: Vec<f64>,
    /// For each row, if asked for, resamples × samples of Σⱼ wⱼAᵢⱼ over j ≠ i.
    margins: Vec<Vec<f64>>,
}

impl WeightedSums {
    fn add(
        &mut self,
        backend: &dyn Backend,
        at: &Stacked,
        (slots, totals): (Slots, bool),
        weights: Weights,
    ) -> Result<()> {
        let found = backend.replicates().weighted_sums(at, slots, totals, weights)?;
        if self.sums.is_empty() {
            self.sums = found;
        } else {
            self.sums
                .iter_mut()
                .zip(found)
                .for_each(|(sum, term)| *sum += term);
        }
        for (row, margins) in self.margins.iter_mut().enumerate() {
            let found = backend.replicates().weighted_margins(at, row, weights)?;
            let samples = at.tile.rows.clone().chain(at.tile.cols.clone());
            let each = found.chunks_exact(found.len() / weights.resamples());
            for (margins, found) in margins.chunks_exact_mut(weights.samples).zip(each) {
                samples
                    .clone()
                    .zip(found)
                    .for_each(|(sample, sum)| margins[sample] += sum);
            }
        }
        Ok(())
    }
}

pub struct ResampleScores {
    /// Resamples × slots.
    pub scores: Vec<f64>,
    /// Their scores must be [found again](super::stand_ins).
    pub cancelled: Vec<Cancelled>,
}

/// Whether resamples weigh the matrices as the whole sample has centred them.
pub fn keeps_centring(measure: &dyn SamplePairMeasure, resamples: &Resamples) -> bool {
    measure.centring() == Centring::U && resamples.method == IntervalMethod::DistinctPairs
}

pub fn scores(
    sweep: &mut Sweep,
    matrices: &Scorable<Description>,
    measure: &dyn SamplePairMeasure,
    resamples: &Resamples,
) -> Result<ResampleScores> {
    let &Context {
        plan,
        backend,
        surveys,
        ..
    } = sweep.context;
    let centring = measure.centring();
    let samples = plan.shape.samples;
    let slots = matrices.slots(&plan.shape);
    let matrix = |row: usize| &matrices.rows[row].1;
    let ranked = centring == Centring::Done;
    let keeps_centring = keeps_centring(measure, resamples);
    let may_cancel = !(ranked || keeps_centring);
    let asked = resamples.weights.len() / samples;
    // The whole sample may come first: for the spread of its ranks, which a jackknife keeps, or to judge cancellation by.
    let needs_whole_sample =
        ranked || (may_cancel && !cancellation::covers_all_pairs(resamples.method, asked));
    let first_resample = usize::from(needs_whole_sample);
    let counts = [&vec![1.0; first_resample * samples][..], &resamples.weights].concat();
    let weights = Weights {
        counts: &counts,
        samples,
    };
    let by_mean = ranked || centring == Centring::Mean;
    let count = weights.resamples();
    let rows = 0..matrices.rows.len();

    let terms = slots.count() + if by_mean { rows.len() } else { 0 };
    let margins = rows
        .clone()
        .filter(|_| !(by_mean || keeps_centring))
        .map(|_| vec![0.0; count * samples])
        .collect();
    let sums = WeightedSums {
        sums: Vec::new(),
        margins,
    };
    let WeightedSums { sums, margins } = if rows.is_empty() {
        sums
    } else {
        sweep.fold(&resamples.name, sums, |sums, at| {
            sums.add(backend, at, (slots, by_mean), weights)
        })?
    };
    if sums.is_empty() {
        let scores = vec![f64::NAN; asked * plan.shape.slots(true).count()];
        return Ok(ResampleScores {
            scores,
            cancelled: Vec::new(),
        });
    }
    let spread = |row: usize| sums[slots.slot(row, row)] / plan.shape.sample_pairs() as f64;

    let precision = plan.request.precision;
    let mut scores = Vec::new();
    let mut mean_squares = vec![Vec::new(); rows.len()];
    for (r, w) in counts.chunks_exact(samples).enumerate() {
        let product = |a: usize, b: usize| sums[r * terms + slots.slot(a, b)];
        let (distinct, copies) = resamples.pair_counts(w);
        let mut score = |terms: &(dyn Fn(usize, usize) -> Terms + Sync)| {
            let pairs = distinct + copies;
            let mut norms = Vec::new();
            for (row, mean_squares) in mean_squares.iter_mut().enumerate() {
                let with_itself = terms(row, row);
                norms.push(with_itself.squared_norm(precision));
                mean_squares.push(with_itself.per_pair(pairs));
            }
            if r < first_resample {
                return;
            }
            scores.extend(by_slot(plan, &matrices.places, 1, |_, a, b| {
                let found = InnerProducts {
                    ab: terms(a, b).centred(),
                    aa: norms[a],
                    bb: norms[b],
                    pairs,
                };
                match (ranked, found.cosine()) {
                    (false, _) => measure.score(found),
                    (true, cosine) => {
                        let aa = spread(a);
                        let bb = spread(b);
                        measure.score(InnerProducts {
                            ab: cosine * (aa * bb).sqrt(),
                            aa,
                            bb,
                            pairs,
                        })
                    }
                }
            }));
        };
        if keeps_centring {
            score(&|a, b| Terms {
                sum: product(a, b),
                centring: 0.0,
            });
        } else if by_mean {
            let total = |row: usize| sums[r * terms + slots.count() + row] + copies * matrix(row).at_zero();
            score(&|a, b| {
                let sum = product(a, b) + copies * matrix(a).at_zero() * matrix(b).at_zero();
                Terms {
                    sum,
                    centring: -total(a) * total(b) / (distinct + copies),
                }
            });
        } else {
            let w = ArrayView1::from(w).mapv(f64::from);
            let double = centring == Centring::Double;
            // The copies of a row meet each other at its diagonal entry. U-centring drops a copy's meeting itself.
            let n = w.sum();
            let copies = if double { w.clone() } else { &w - 1.0 };
            let with_diagonal = |row: usize| {
                &copies * &matrix(row).diagonal + ArrayView1::from(&margins[row][r * samples..][..samples])
            };
            let margins: Vec<Array1<f64>> = rows.clone().map(with_diagonal).collect();
            let (row_share, total_share) = if double {
                (n, n * n)
            } else {
                (n - 2.0, (n - 1.0) * (n - 2.0))
            };
            let totals = Vec::from_iter(margins.iter().map(|margins| margins.dot(&w)));
            let weighed = Vec::from_iter(
                rows.clone()
                    .map(|row| [&w * &copies * &matrix(row).diagonal, &w * &margins[row]]),
            );
            score(&|a, b| {
                let diagonal = weighed[a][0].dot(&matrix(b).diagonal);
                let rows = weighed[a][1].dot(&margins[b]);
                Terms {
                    sum: 2.0 * product(a, b) + diagonal,
                    centring: totals[a] * totals[b] / total_share - 2.0 * rows / row_share,
                }
            });
        }
    }
    let has_three_rows = |resample: &usize| {
        resamples.weights[resample * samples..][..samples]
            .iter()
            .filter(|&&weight| weight > 0.0)
            .count()
            > 2
    };
    let mut cancelled = Vec::new();
    for (&(layer, _), mean_squares) in matrices.rows.iter().zip(&mean_squares) {
        // What is left of distances that are all but equal varies by chance.
        if may_cancel && !surveys.of(plan, layer).is_equidistant(measure.norm()) {
            let found = cancellation::cancelled(mean_squares, precision)
                .filter_map(|place| place.checked_sub(first_resample));
            cancelled.extend(
                found
                    .filter(has_three_rows)
                    .map(|resample| Cancelled { resample, layer }),
            );
        }
    }
    Ok(ResampleScores { scores, cancelled })
}
