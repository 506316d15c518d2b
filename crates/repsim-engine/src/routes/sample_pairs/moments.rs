//! Inner products of centred matrices, from sums over their entries as they were tiled.

use ndarray::{ArcArray1, ArrayView1, Axis, s};
use rayon::prelude::*;
use repsim_core::{Slots, Undefined};

use super::measure::{Centring, Description, InnerProducts, SamplePairMeasure};
use crate::plan::Plan;
use crate::prepare::Scorable;
use crate::prepare::layer_matrix::Entries;
use crate::routes::replicates::tie_tolerance;
use crate::routes::{Partial, Sum, Values};

/// All that centring needs of one matrix.
#[derive(Clone)]
pub struct Margins {
    diagonal: ArcArray1<f64>,
    /// The rows' sums, diagonal included.
    sums: ArcArray1<f64>,
    total: f64,
    /// Of the entries off the diagonal.
    mean: f64,
}

impl Margins {
    /// For a matrix whose rows sum to their diagonal entries.
    pub fn of_diagonal(diagonal: &ArcArray1<f64>) -> Self {
        Self {
            diagonal: diagonal.clone(),
            sums: diagonal.clone(),
            total: diagonal.sum(),
            mean: 0.0,
        }
    }

    pub fn shuffled(&self, order: &[usize]) -> Self {
        let shuffled = |values: &ArcArray1<f64>| {
            values
                .select(Axis(0), if values.is_empty() { &[] } else { order })
                .into()
        };
        Self {
            diagonal: shuffled(&self.diagonal),
            sums: shuffled(&self.sums),
            ..*self
        }
    }
}

impl Centring {
    /// The inner product of two centred matrices of n samples, whose entries off the diagonal have the
    /// mean product `product`.
    pub fn inner(self, n: usize, product: f64, a: &Margins, b: &Margins) -> f64 {
        let entries = (n * (n - 1)) as f64;
        let n = n as f64;
        match self {
            Self::Double => {
                entries * product + a.diagonal.dot(&b.diagonal) - 2.0 / n * a.sums.dot(&b.sums)
                    + a.total * b.total / (n * n)
            }
            Self::U => entries * product,
            Self::Done => product,
            Self::Mean => entries * (product - a.mean * b.mean),
        }
    }

    /// Why a matrix with the squared norm `own` has no score, if it has none.
    pub fn fault(self, n: usize, description: &Description, own: f64) -> Option<Undefined> {
        let flat = own <= (n * (n - 1)) as f64 * description.floor;
        description.fault.or(match self {
            Self::U if flat => Some(Undefined::ZeroHsic),
            Self::Mean if flat => Some(Undefined::ConstantRdm),
            _ => None,
        })
    }
}

/// The sums over all tiles of one stack.
pub struct Moments {
    slots: Slots,
    /// The mean products of its rows, in those slots.
    products: Vec<f64>,
    pub margins: Vec<Margins>,
}

impl Moments {
    /// From the sum of a group's units.
    pub fn new(plan: &Plan, matrices: &Scorable<Description>, all: &Partial, member: usize) -> Self {
        let slots = matrices.slots(&plan.shape);
        let n = plan.shape.samples;
        let norms = all.values(Values::Slots);
        let mut margins = Vec::from_iter(
            matrices
                .rows
                .iter()
                .map(|(_, own)| Margins::of_diagonal(&own.diagonal)),
        );
        if !norms.is_empty() {
            let product = |(a, b): (usize, usize)| {
                let norm = norms[plan
                    .shape
                    .slots(true)
                    .slot(matrices.rows[a].0, matrices.rows[b].0)];
                product_of_norm(
                    norm,
                    [&matrices.rows[a].1, &matrices.rows[b].1],
                    [&margins[a], &margins[b]],
                )
            };
            return Self {
                slots,
                products: slots.pairs().map(product).collect(),
                margins,
            };
        }
        let mut products = all.sum(Sum::Means { member });
        margins
            .iter_mut()
            .zip(products.split_off(slots.count()))
            .for_each(|(margins, mean)| margins.mean = mean);
        if matches!(
            matrices.rows.first(),
            Some((
                _,
                Description {
                    entries: Entries::Kernel { .. },
                    ..
                }
            ))
        ) {
            for first in (0..n).step_by(plan.tile) {
                let shares = all.sum(Sum::Margins { member, first });
                let end = n.min(first + plan.tile);
                for (margins, shares) in margins.iter_mut().zip(shares.chunks_exact(end - first)) {
                    margins
                        .sums
                        .slice_mut(s![first..end])
                        .scaled_add(n as f64, &ArrayView1::from(shares));
                }
            }
            margins
                .iter_mut()
                .for_each(|margins| margins.total = margins.sums.sum());
        }
        Self {
            slots,
            products,
            margins,
        }
    }

    fn product(&self, a: usize, b: usize) -> f64 {
        self.products[self.slots.slot(a, b)]
    }
}

/// The mean product of two Gram matrices, from ‖XᵀY‖² of the centred layers.
pub fn product_of_norm(norm: f64, [x, y]: [&Description; 2], [a, b]: [&Margins; 2]) -> f64 {
    let n = x.diagonal.len();
    (norm * x.gain() * y.gain() - Centring::Double.inner(n, 0.0, a, b)) / (n * (n - 1)) as f64
}

/// The scores of `count` replicates in every slot, from the replicate's number and the rows of a pair.
pub fn by_slot(
    plan: &Plan,
    places: &[Result<usize, Undefined>],
    count: usize,
    score: impl Fn(usize, usize, usize) -> f64 + Sync,
) -> Vec<f64> {
    let slots = plan.shape.slots(true);
    let one = |at: usize| match slots.pair(at % slots.count()) {
        (a, b)
            if slots.is_scored((a, b))
                && let (Ok(a), Ok(b)) = (places[a], places[b]) =>
        {
            score(at / slots.count(), a, b)
        }
        _ => f64::NAN,
    };
    (0..count * slots.count())
        .into_par_iter()
        .with_min_len(64)
        .map(one)
        .collect()
}

/// One measure, once its stack's sums are known.
pub struct Centred<'a> {
    plan: &'a Plan,
    measure: &'a dyn SamplePairMeasure,
    moments: &'a Moments,
    /// Each row's squared norm.
    own: Vec<f64>,
    pub places: Vec<Result<usize, Undefined>>,
}

impl<'a> Centred<'a> {
    pub fn new(
        plan: &'a Plan,
        measure: &'a dyn SamplePairMeasure,
        matrices: &Scorable<Description>,
        moments: &'a Moments,
    ) -> Self {
        let centring = measure.centring();
        let n = plan.shape.samples;
        let own = |(row, margins)| centring.inner(n, moments.product(row, row), margins, margins);
        let own: Vec<f64> = moments.margins.iter().enumerate().map(own).collect();
        let places = matrices.without(|row| centring.fault(n, &matrices.rows[row].1, own[row]));
        Self {
            plan,
            measure,
            moments,
            own,
            places,
        }
    }

    /// The score of rows a and b, from their mean product and the margins of b, which may be shuffled.
    pub fn score(&self, a: usize, b: usize, product: f64, margins: &Margins) -> f64 {
        let ab = self.measure.centring().inner(
            self.plan.shape.samples,
            product,
            &self.moments.margins[a],
            margins,
        );
        self.measure.score(InnerProducts {
            ab,
            aa: self.own[a],
            bb: self.own[b],
            pairs: self.plan.shape.sample_pairs() as f64,
        })
    }

    pub fn real(&self) -> Vec<f64> {
        by_slot(self.plan, &self.places, 1, |_, a, b| {
            self.score(a, b, self.moments.product(a, b), &self.moments.margins[b])
        })
    }

    /// The scores that shuffles must reach.
    pub fn null_thresholds(&self) -> Vec<f64> {
        let plan = self.plan;
        let moments = self.moments;
        by_slot(plan, &self.places, 1, |_, a, b| {
            let real = moments.product(a, b);
            let norms = (moments.product(a, a) * moments.product(b, b)).abs();
            // The margins' own products are summed in f64.
            let of_margins =
                1e-12 * (self.own[a] * self.own[b]).sqrt() / (2 * plan.shape.sample_pairs()) as f64;
            self.score(
                a,
                b,
                real - tie_tolerance(plan, real, norms.sqrt()) - of_margins,
                &moments.margins[b],
            )
        })
    }
}
