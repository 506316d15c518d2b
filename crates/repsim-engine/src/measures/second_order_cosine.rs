//! Second-order cosine similarity: the mean over samples of Σab / √(Σa² · Σb²). The sums go over the sample's
//! neighbours in either layer, and a and b are its distances to them in X and in Y.
//!
//! Each sum is taken in two parts: over the neighbours in one layer, and over those that only the other layer
//! has.
//!
//! Many pairs of layers are scored together. Their layers X are one *side*, and their layers Y are the other. Each side
//! sums over its own layers' neighbours, against [`LANES`] layers of the other side at a time, one in each SIMD *lane*.

use std::array::from_fn;
use std::ops::Range;

use rayon::prelude::*;
use repsim_core::{Backend, Measure, Result};
use repsim_devices::host;

use super::Route;
use crate::prepare::neighbour_distances::{NeighbourDistances, NeighbourGraph};
use crate::prepare::neighbours::Neighbours;
use crate::prepare::overlaps::{Deduplicated, LANES, PerLane, Side};
use crate::request::Request;
use crate::routes::layer_pairs::LayerPairMeasure;

struct SecondOrder {
    search: Neighbours,
}

pub fn route(measure: Measure, request: &Request) -> Route {
    let search = Neighbours::of(measure, request);
    Route::layer_pairs(measure, SecondOrder { search })
}

/// Sums over a sample's neighbours in one layer, with its distances a in that layer and b in another.
struct CrossSums<T> {
    /// Σab over all those neighbours.
    ab: T,
    /// Σab over those that are not neighbours in the other layer.
    unshared_ab: T,
    /// Σb² over those that are not neighbours in the other layer.
    unshared_bb: T,
}

/// The samples that are a neighbour of one sample in any of several layers.
#[derive(Default)]
struct NeighbourUnion {
    /// In ascending order.
    members: Vec<u32>,
    /// For every sample, its position in `members`, counted from 1, or 0 if it is not a member.
    positions: Vec<u32>,
}

impl NeighbourUnion {
    #[inline(always)]
    fn rebuild(&mut self, layers: &[&NeighbourGraph], sample: usize) {
        self.positions.resize(layers[0].lists.samples(), 0);
        for member in self.members.drain(..) {
            self.positions[member as usize] = 0;
        }

        // Until the members are sorted, a position of 1 only marks a sample as seen.
        for layer in layers {
            for &near in layer.lists.of(sample) {
                let is_new = std::mem::replace(&mut self.positions[near as usize], 1) == 0;
                if is_new {
                    self.members.push(near);
                }
            }
        }
        self.members.sort_unstable();
        for (&member, position) in self.members.iter().zip(1..) {
            self.positions[member as usize] = position;
        }
    }

    #[inline(always)]
    fn position(&self, sample: u32) -> usize {
        self.positions[sample as usize] as usize
    }
}

/// One sample's sums for one side: over its neighbours in each of that side's `layers`, against each of the other
/// side's layers, the `others`. Here a is a distance in one of `layers`, and b is the same distance in one of `others`.
///
/// Many layers have the same neighbours, so each b is looked up only once, for the union of their neighbours.
#[derive(Default)]
struct SampleSums {
    /// Each layer's Σa².
    aa: Vec<f64>,
    /// Chunks × layers, where a chunk is [`LANES`] layers of the other side.
    cross: Vec<CrossSums<PerLane<f64>>>,
    union: NeighbourUnion,
    /// For the current chunk, b at each position of the union. A distance is never negative, so its sign serves as a
    /// flag: b is negated if that sample is also a neighbour in the lane's layer.
    ///
    /// Position 0 is never read. A lane's neighbours outside the union all have that position, so negating them needs
    /// no branch.
    signed_b: Vec<PerLane<f64>>,
}

impl SampleSums {
    /// Replaces the sums by those of another sample.
    #[inline(always)]
    fn compute(&mut self, layers: &[&NeighbourGraph], others: &[&NeighbourGraph], sample: usize) {
        self.union.rebuild(layers, sample);
        self.signed_b.resize(1 + self.union.members.len(), [0.0; LANES]);

        self.aa.clear();
        for layer in layers {
            self.aa
                .push(layer.distances_of(sample).iter().map(|a| a * a).sum());
        }

        self.cross.clear();
        for chunk in others.chunks(LANES) {
            self.look_up_distances(chunk, sample);
            for layer in layers {
                let sums = self.sum_over_neighbours(layer, sample);
                self.cross.push(sums);
            }
        }
    }

    /// Fills [`Self::signed_b`] for one chunk of the other side's layers.
    #[inline(always)]
    fn look_up_distances(&mut self, chunk: &[&NeighbourGraph], sample: usize) {
        for (lane, other) in chunk.iter().enumerate() {
            let out = self.signed_b[1..].iter_mut().map(|lanes| &mut lanes[lane]);
            other.distances_to(sample, &self.union.members, out);
            for &near in other.lists.of(sample) {
                self.signed_b[self.union.position(near)][lane] *= -1.0;
            }
        }
    }

    #[inline(always)]
    fn sum_over_neighbours(&self, layer: &NeighbourGraph, sample: usize) -> CrossSums<PerLane<f64>> {
        let mut ab = [0.0; LANES];
        let mut unshared_ab = [0.0; LANES];
        let mut unshared_bb = [0.0; LANES];
        for (&near, a) in layer.lists.of(sample).iter().zip(layer.distances_of(sample)) {
            let signed_b = self.signed_b[self.union.position(near)];
            let unshared_b = signed_b.map(|b| if b > 0.0 { b } else { 0.0 });
            ab = from_fn(|lane| ab[lane] + a * signed_b[lane].abs());
            unshared_ab = from_fn(|lane| unshared_ab[lane] + a * unshared_b[lane]);
            unshared_bb = from_fn(|lane| unshared_bb[lane] + unshared_b[lane] * unshared_b[lane]);
        }
        CrossSums {
            ab,
            unshared_ab,
            unshared_bb,
        }
    }

    /// The sums of one `layer` of this side against one layer of the `other` side, both by their indices.
    #[inline(always)]
    fn between(&self, layer: usize, other: usize) -> CrossSums<f64> {
        let layer_count = self.aa.len();
        let chunk = other / LANES;
        let lane = other % LANES;
        let sums = &self.cross[chunk * layer_count + layer];
        CrossSums {
            ab: sums.ab[lane],
            unshared_ab: sums.unshared_ab[lane],
            unshared_bb: sums.unshared_bb[lane],
        }
    }
}

/// One sample's cosine for the layers with the indices `x` and `y` on their sides.
#[inline(always)]
fn cosine(x_side: &SampleSums, x: usize, y_side: &SampleSums, y: usize) -> f64 {
    // Each side calls its own distances a. So in `y_side` and `over_y`, the `aa` are Y's and the `bb` are X's.
    let over_x = x_side.between(x, y);
    let over_y = y_side.between(y, x);
    let ab = over_x.ab + over_y.unshared_ab;
    let aa = x_side.aa[x] + over_y.unshared_bb;
    let bb = y_side.aa[y] + over_x.unshared_bb;
    if aa * bb > 0.0 {
        ab / (aa * bb).sqrt()
    } else {
        // The cosine is taken as 1 if both lists of distances are all zeros, and as 0 if only one is.
        f64::from(aa == bb)
    }
}

/// The two sides of some pairs of layers.
struct Sides<'a> {
    xs: Deduplicated<'a, NeighbourGraph>,
    ys: Deduplicated<'a, NeighbourGraph>,
    /// Whether `xs` and `ys` have the same distinct layers, namely all of them. One [`SampleSums`] then serves both.
    are_merged: bool,
}

impl<'a> Sides<'a> {
    /// The sides are merged if that saves work. Merged, there are sums for each layer against each layer. Apart, there
    /// are sums for each X against each Y, and for each Y against each X.
    fn of(pairs: &[[&'a NeighbourGraph; 2]]) -> Self {
        let xs = Deduplicated::of_side(pairs, Side::X);
        let ys = Deduplicated::of_side(pairs, Side::Y);
        let xs_then_ys = pairs.iter().map(|&[x, _]| x).chain(pairs.iter().map(|&[_, y]| y));
        let both = Deduplicated::new(xs_then_ys);

        let are_merged = both.distinct.len().pow(2) < 2 * xs.distinct.len() * ys.distinct.len();
        if !are_merged {
            return Self { xs, ys, are_merged };
        }
        let (x_indices, y_indices) = both.indices.split_at(pairs.len());
        let side = |indices: &[usize]| Deduplicated {
            distinct: both.distinct.clone(),
            indices: indices.to_vec(),
        };
        Self {
            xs: side(x_indices),
            ys: side(y_indices),
            are_merged,
        }
    }

    /// Each pair's sum of cosines over some samples.
    fn sum_cosines(&self, samples: Range<usize>) -> Vec<f64> {
        let Self { xs, ys, are_merged } = self;
        let mut x_side = SampleSums::default();
        let mut separate_y_side = SampleSums::default();
        let mut totals = vec![0.0; xs.indices.len()];
        host::vectorised(
            #[inline(always)]
            || {
                for sample in samples {
                    x_side.compute(&xs.distinct, &ys.distinct, sample);
                    let y_side = if *are_merged {
                        &x_side
                    } else {
                        separate_y_side.compute(&ys.distinct, &xs.distinct, sample);
                        &separate_y_side
                    };
                    for ((total, &x), &y) in totals.iter_mut().zip(&xs.indices).zip(&ys.indices) {
                        *total += cosine(&x_side, x, y_side, y);
                    }
                }
            },
        );
        totals
    }
}

/// Each pair's mean cosine over the samples.
fn mean_cosines(pairs: &[[&NeighbourGraph; 2]]) -> Vec<f64> {
    /// The samples are cut into a fixed number of parts, so that the order of the sums does not depend on the
    /// threads.
    const PARTS: usize = 16;

    let sides = Sides::of(pairs);
    let samples = sides.xs.distinct[0].lists.samples();
    let part_len = samples.div_ceil(PARTS);
    let sums_by_part: Vec<Vec<f64>> = (0..samples)
        .into_par_iter()
        .step_by(part_len)
        .map(|start| sides.sum_cosines(start..samples.min(start + part_len)))
        .collect();

    let means = (0..pairs.len()).map(|pair| {
        let sum: f64 = sums_by_part.iter().map(|sums| sums[pair]).sum();
        (sum / samples as f64).min(1.0)
    });
    means.collect()
}

impl LayerPairMeasure for SecondOrder {
    type Prepared = NeighbourDistances;

    fn prepare(&self) -> NeighbourDistances {
        NeighbourDistances {
            search: self.search,
            needs_any_pair: true,
            fewest_samples: 2,
        }
    }

    fn score(&self, _: &dyn Backend, pairs: &[[&NeighbourGraph; 2]]) -> Result<Vec<f64>> {
        /// All pairs of layers in a batch work on one sample at a time, with k distances each. About this many
        /// distances should fit in cache.
        const DISTANCES_PER_BATCH: usize = 80_000;

        let batch_size = DISTANCES_PER_BATCH / self.search.k + 1;
        Ok(pairs.chunks(batch_size).flat_map(mean_cosines).collect())
    }
}
