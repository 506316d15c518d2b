//! CKNNA: h(X, Y) / √(h(X, X) h(Y, Y)). A and B are the two matrices of cosines, with 0 wherever j is not a neighbour of i
//! in both layers, and h = tr(AB) + ΣA·ΣB / ((n − 1)(n − 2)) − 2·Σ(AB) / (n − 2).

use std::array::from_fn;

use rayon::prelude::*;
use repsim_core::{Backend, Measure, Result};

use super::Route;
use crate::prepare::neighbour_distances::{NeighbourDistances, Surrounded};
use crate::prepare::neighbours::{Lists, Neighbours};
use crate::prepare::overlaps::{LANES, Lanes, Marks, RUN, by_blocks, each_sample, numbered};
use crate::request::Request;
use crate::routes::layer_pairs::LayerPairMeasure;

struct Cknna {
    k: usize,
}

pub fn route(measure: Measure, request: &Request) -> Route {
    Route::layer_pairs(measure, Cknna { k: request.neighbors })
}

struct Cosines<'a> {
    lists: &'a Lists,
    /// For each neighbour in the lists: the cosine, and that again if the two are each other's neighbours.
    entries: Vec<[f64; 2]>,
    /// h of the layer with itself.
    norm: f64,
}

impl<'a> Cosines<'a> {
    fn new(Surrounded { lists, distances, .. }: &'a Surrounded) -> Self {
        let mut entries = Vec::with_capacity(distances.len());
        let mut sums = Sums::new(lists.samples());
        for (sample, distances) in distances.chunks_exact(lists.k).enumerate() {
            for (&near, a) in lists
                .of(sample)
                .iter()
                .zip(distances.iter().map(|distance| 1.0 - distance))
            {
                let mutual = a * f64::from(lists.of(near as usize).contains(&(sample as u32)));
                entries.push([a, mutual]);
                sums.add(sample, near, [a, mutual], &[[1.0], [a], [mutual]]);
            }
        }
        Self {
            lists,
            entries,
            norm: sums.h()[0],
        }
    }

    #[inline(always)]
    fn of(&self, sample: usize) -> impl Iterator<Item = (&u32, &[f64; 2])> {
        self.lists
            .of(sample)
            .iter()
            .zip(&self.entries[sample * self.lists.k..])
    }
}

/// What h needs of one X with each of N layers Y: tr(AB), the sums of A's columns, and those of B's rows.
#[derive(Clone)]
struct Sums<const N: usize> {
    trace: [f64; N],
    a_columns: Vec<[f64; N]>,
    b_rows: Vec<[f64; N]>,
}

impl<const N: usize> Sums<N> {
    fn new(samples: usize) -> Self {
        Self {
            trace: [0.0; N],
            a_columns: vec![[0.0; N]; samples],
            b_rows: vec![[0.0; N]; samples],
        }
    }

    /// Takes a neighbour's entry in X. For each Y there is 1 and its entry if it has that neighbour too, and else zeros.
    #[inline(always)]
    fn add(
        &mut self,
        sample: usize,
        near: u32,
        [a, a_mutual]: [f64; 2],
        &[has, b, b_mutual]: &[[f64; N]; 3],
    ) {
        let add = |sums: &mut [f64; N], factor: f64, terms: [f64; N]| {
            *sums = from_fn(|y| sums[y] + factor * terms[y])
        };
        add(&mut self.trace, a_mutual, b_mutual);
        add(&mut self.a_columns[near as usize], a, has);
        add(&mut self.b_rows[sample], 1.0, b);
    }

    fn h(&self) -> [f64; N] {
        let n = self.b_rows.len() as f64;
        let [mut all_a, mut all_b, mut through] = [[0.0; N]; 3];
        for (a, b) in self.a_columns.iter().zip(&self.b_rows) {
            (all_a, all_b) = (from_fn(|y| all_a[y] + a[y]), from_fn(|y| all_b[y] + b[y]));
            through = from_fn(|y| through[y] + a[y] * b[y]);
        }
        from_fn(|y| self.trace[y] + (all_a[y] * all_b[y] / (n - 1.0) - 2.0 * through[y]) / (n - 2.0))
    }
}

/// h(X, Y) for each X and Y.
fn h(ys: &[&Cosines], xs: &[&Cosines]) -> Vec<Lanes<f64>> {
    let samples = xs[0].lists.samples();
    let mut sums = vec![Sums::<LANES>::new(samples); xs.len()];
    each_sample(
        samples,
        #[inline(always)]
        |sample, marks: &mut Marks<[Lanes<f64>; 3]>| {
            for (lane, y) in ys.iter().enumerate() {
                for (&near, &[b, b_mutual]) in y.of(sample) {
                    let cell = marks.mark(near);
                    (cell[0][lane], cell[1][lane], cell[2][lane]) = (1.0, b, b_mutual);
                }
            }
            for (x, sums) in xs.iter().zip(&mut sums) {
                for (&near, &entry) in x.of(sample) {
                    sums.add(sample, near, entry, marks.of(near));
                }
            }
        },
    );
    sums.iter().map(Sums::h).collect()
}

impl LayerPairMeasure for Cknna {
    type Prepared = NeighbourDistances;
    const WITH_ITSELF: Option<f64> = None;

    fn prepare(&self) -> NeighbourDistances {
        NeighbourDistances {
            search: Neighbours { k: self.k },
            any_pair: false,
            fewest: 4,
        }
    }

    fn score(&self, _: &dyn Backend, pairs: &[[&Surrounded; 2]]) -> Result<Vec<f64>> {
        let (distinct, numbers) = numbered(pairs.iter().flatten().copied());
        let layers: Vec<_> = distinct.into_par_iter().map(Cosines::new).collect();
        let pairs = Vec::from_iter(
            numbers
                .as_chunks::<2>()
                .0
                .iter()
                .map(|pair| pair.map(|at| &layers[at])),
        );
        // The sums of a run should stay in cache.
        let run = ((2 << 20) / (16 * LANES * layers[0].lists.samples())).clamp(4, RUN);
        let found = by_blocks(&pairs, 1, run, h).into_iter().zip(pairs);
        Ok(found
            .map(|(xy, [x, y])| {
                if x.norm > 0.0 && y.norm > 0.0 {
                    xy / (x.norm * y.norm).sqrt()
                } else {
                    f64::NAN
                }
            })
            .collect())
    }
}
