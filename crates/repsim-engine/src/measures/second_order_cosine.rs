//! The mean over samples of the cosine between a sample's two lists of distances to the neighbours in either layer.

use std::array::from_fn;

use rayon::prelude::*;
use repsim_core::{Backend, Measure, Result};
use repsim_devices::host;

use super::Route;
use crate::prepare::neighbour_distances::{NeighbourDistances, Surrounded};
use crate::prepare::neighbours::Neighbours;
use crate::prepare::overlaps::{LANES, Lanes, numbered};
use crate::request::Request;
use crate::routes::layer_pairs::LayerPairMeasure;

struct SecondOrder {
    k: usize,
}

pub fn route(measure: Measure, request: &Request) -> Route {
    Route::layer_pairs(measure, SecondOrder { k: request.neighbors })
}

/// One sample's sums over the neighbours in each layer of one side, with its distances a in that layer and b in each layer
/// of the other side. Many layers have the same neighbours, so each b is looked up once.
#[derive(Default)]
struct Sums {
    /// For each [`LANES`] others and each layer: Σab over all those neighbours, and Σab and Σb² over those that the other lacks.
    across: Vec<[Lanes<f64>; 3]>,
    /// Each layer's Σa².
    own: Vec<f64>,
    /// The samples that some layer has as a neighbour, and for every sample its place among those, from 1, or 0.
    union: Vec<u32>,
    places: Vec<u32>,
    /// b at each place, negated where the other has that neighbour too. Place 0 takes what belongs to no sample of the union.
    table: Vec<Lanes<f64>>,
}

impl Sums {
    #[inline(always)]
    fn take(&mut self, layers: &[&Surrounded], others: &[&Surrounded], sample: usize) {
        let Self {
            across,
            own,
            union,
            places,
            table,
        } = self;
        let k = layers[0].lists.k;
        let distances = |layer: usize| &layers[layer].distances[sample * k..][..k];
        places.resize(layers[0].lists.samples(), 0);
        union.drain(..).for_each(|near| places[near as usize] = 0);
        let all = layers.iter().flat_map(|layer| layer.lists.of(sample));
        union.extend(all.filter(|&&near| std::mem::replace(&mut places[near as usize], 1) == 0));
        union.sort_unstable();
        union
            .iter()
            .zip(1..)
            .for_each(|(&near, place)| places[near as usize] = place);
        table.resize(1 + union.len(), [0.0; LANES]);
        own.clear();
        own.extend((0..layers.len()).map(|layer| distances(layer).iter().map(|a| a * a).sum::<f64>()));
        across.clear();
        for others in others.chunks(LANES) {
            for (lane, other) in others.iter().enumerate() {
                other.distances_to(sample, union, table[1..].iter_mut().map(|cell| &mut cell[lane]));
                for &near in other.lists.of(sample) {
                    table[places[near as usize] as usize][lane] *= -1.0;
                }
            }
            for (at, layer) in layers.iter().enumerate() {
                let [mut ab, mut more_ab, mut more_b] = [[0.0; LANES]; 3];
                for (&near, a) in layer.lists.of(sample).iter().zip(distances(at)) {
                    let signed = table[places[near as usize] as usize];
                    let lacked = signed.map(|b| if b > 0.0 { b } else { 0.0 });
                    ab = from_fn(|lane| ab[lane] + a * signed[lane].abs());
                    more_ab = from_fn(|lane| more_ab[lane] + a * lacked[lane]);
                    more_b = from_fn(|lane| more_b[lane] + lacked[lane] * lacked[lane]);
                }
                across.push([ab, more_ab, more_b]);
            }
        }
    }

    #[inline(always)]
    fn of(&self, layer: usize, other: usize) -> [f64; 3] {
        let sums = &self.across[other / LANES * self.own.len() + layer];
        from_fn(|which| sums[which][other % LANES])
    }
}

/// Each pair's sum of cosines over the samples.
fn cosines(pairs: &[[&Surrounded; 2]]) -> Vec<f64> {
    let [mut firsts, mut seconds] = [0, 1].map(|side| numbered(pairs.iter().map(|pair| pair[side])));
    let (all, numbers) = numbered(
        [0, 1]
            .into_iter()
            .flat_map(|side| pairs.iter().map(move |pair| pair[side])),
    );
    // If the sides have much the same layers, one set of sums serves both.
    let is_shared = all.len().pow(2) < 2 * firsts.0.len() * seconds.0.len();
    if is_shared {
        (firsts, seconds) = (
            (all.clone(), numbers[..pairs.len()].to_vec()),
            (all, numbers[pairs.len()..].to_vec()),
        );
    }
    let samples = pairs[0][0].lists.samples();
    let step = samples.div_ceil(16);
    let of_part = |start: usize| {
        let [mut of_x, mut apart] = <[Sums; 2]>::default();
        let mut totals = vec![0.0; pairs.len()];
        host::vectorised(
            #[inline(always)]
            || {
                for sample in start..samples.min(start + step) {
                    of_x.take(&firsts.0, &seconds.0, sample);
                    if !is_shared {
                        apart.take(&seconds.0, &firsts.0, sample);
                    }
                    let of_y = if is_shared { &of_x } else { &apart };
                    for ((total, &x), &y) in totals.iter_mut().zip(&firsts.1).zip(&seconds.1) {
                        let [ab, _, more_b] = of_x.of(x, y);
                        let [_, more_ab, more_a] = of_y.of(y, x);
                        let aa = of_x.own[x] + more_a;
                        let bb = of_y.own[y] + more_b;
                        *total += if aa * bb > 0.0 {
                            (ab + more_ab) / (aa * bb).sqrt()
                        } else {
                            f64::from(aa == bb)
                        };
                    }
                }
            },
        );
        totals
    };
    let parts: Vec<_> = (0..samples).into_par_iter().step_by(step).map(of_part).collect();
    (0..pairs.len())
        .map(|at| parts.iter().map(|totals| totals[at]).sum())
        .collect()
}

impl LayerPairMeasure for SecondOrder {
    type Prepared = NeighbourDistances;

    fn prepare(&self) -> NeighbourDistances {
        NeighbourDistances {
            search: Neighbours { k: self.k },
            any_pair: true,
            fewest: 2,
        }
    }

    fn score(&self, _: &dyn Backend, pairs: &[[&Surrounded; 2]]) -> Result<Vec<f64>> {
        // All pairs of a part take a sample together, while its distances are in cache.
        let sums = pairs.chunks(80_000 / self.k + 1).flat_map(cosines);
        Ok(sums
            .map(|sum| (sum / pairs[0][0].lists.samples() as f64).min(1.0))
            .collect())
    }
}
