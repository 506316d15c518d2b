//! CKNNA: HSIC(X, Y) / √(HSIC(X, X) · HSIC(Y, Y)), with the unbiased HSIC over nearest neighbours.
//!
//! A and B are the n × n matrices of cosines between the samples of the layers X and Y, with 0 wherever j is not a
//! neighbour of i in both layers. Σ sums all of a matrix's entries. Up to a constant factor, HSIC = tr(AB) + ΣA·ΣB /
//! ((n − 1)(n − 2)) − 2·Σ(AB) / (n − 2).
//!
//! One X is scored against several layers Y at once, each in a SIMD *lane* of its own.

use std::array::from_fn;

use rayon::prelude::*;
use repsim_core::{Backend, Measure, Result};

use super::Route;
use crate::prepare::neighbour_distances::{NeighbourDistances, NeighbourGraph};
use crate::prepare::neighbours::{NeighbourLists, Neighbours};
use crate::prepare::overlaps::{
    Deduplicated, LANES, OTHERS_PER_BLOCK, PerLane, SampleMap, Side, each_sample, score_by_blocks,
};
use crate::request::Request;
use crate::routes::layer_pairs::LayerPairMeasure;

struct Cknna {
    search: Neighbours,
}

pub fn route(measure: Measure, request: &Request) -> Route {
    let search = Neighbours::of(measure, request);
    Route::layer_pairs(measure, Cknna { search })
}

/// The edge from a sample to one of its neighbours.
#[derive(Clone, Copy)]
struct Edge {
    cosine: f64,
    /// The cosine again if the two samples are each other's neighbours, and otherwise 0. Only such edges count in
    /// tr(AB) = Σ AᵢⱼBⱼᵢ, which needs an edge in both directions.
    mutual_cosine: f64,
}

/// The same edge in each of N layers, with zeros for a layer that lacks it.
struct EdgeInLanes<const N: usize> {
    /// 1 for a layer that has the edge, and otherwise 0.
    is_present: [f64; N],
    cosine: [f64; N],
    mutual_cosine: [f64; N],
}

impl<const N: usize> Default for EdgeInLanes<N> {
    #[inline(always)]
    fn default() -> Self {
        Self {
            is_present: [0.0; N],
            cosine: [0.0; N],
            mutual_cosine: [0.0; N],
        }
    }
}

impl<const N: usize> EdgeInLanes<N> {
    #[inline(always)]
    fn set(&mut self, lane: usize, edge: Edge) {
        self.is_present[lane] = 1.0;
        self.cosine[lane] = edge.cosine;
        self.mutual_cosine[lane] = edge.mutual_cosine;
    }
}

/// A layer's neighbour graph, weighted by cosines.
struct CosineGraph<'a> {
    lists: &'a NeighbourLists,
    /// One for each neighbour in the lists.
    edges: Vec<Edge>,
    hsic_with_itself: f64,
}

impl<'a> CosineGraph<'a> {
    fn new(graph: &'a NeighbourGraph) -> Self {
        let lists = &graph.lists;
        let mut edges = Vec::with_capacity(graph.distances.len());
        // The layer's HSIC with itself takes one lane, in which it is both X and Y.
        let mut sums = HsicSums::<1>::new(lists.samples());
        for sample in 0..lists.samples() {
            for (&near, distance) in lists.of(sample).iter().zip(graph.distances_of(sample)) {
                let cosine = 1.0 - distance;
                let is_mutual = lists.of(near as usize).contains(&(sample as u32));
                let edge = Edge {
                    cosine,
                    mutual_cosine: cosine * f64::from(is_mutual),
                };
                edges.push(edge);

                let mut in_itself = EdgeInLanes::default();
                in_itself.set(0, edge);
                sums.add(sample, near, edge, &in_itself);
            }
        }
        let [hsic_with_itself] = sums.hsic();
        Self {
            lists,
            edges,
            hsic_with_itself,
        }
    }

    /// A sample's neighbours, each with the edge to it.
    #[inline(always)]
    fn edges_from(&self, sample: usize) -> impl Iterator<Item = (&u32, &Edge)> {
        // Each sample has k edges, and the zip stops after them.
        let edges = &self.edges[sample * self.lists.k..];
        self.lists.of(sample).iter().zip(edges)
    }
}

/// `sums` += `factor` · `terms`, lane by lane.
#[inline(always)]
fn add_scaled<const N: usize>(sums: &mut [f64; N], factor: f64, terms: [f64; N]) {
    *sums = from_fn(|lane| sums[lane] + factor * terms[lane]);
}

/// What the HSIC of one X with each of N layers Y needs.
#[derive(Clone)]
struct HsicSums<const N: usize> {
    /// tr(AB).
    trace: [f64; N],
    /// For each sample, the sum of its column of A. Σ(AB) is the dot product of these with B's row sums.
    a_column_sums: Vec<[f64; N]>,
    b_row_sums: Vec<[f64; N]>,
}

impl<const N: usize> HsicSums<N> {
    fn new(samples: usize) -> Self {
        Self {
            trace: [0.0; N],
            a_column_sums: vec![[0.0; N]; samples],
            b_row_sums: vec![[0.0; N]; samples],
        }
    }

    /// Adds X's edge from `sample` to its neighbour `near`. `in_ys` is the same edge in each Y. A Y that lacks the edge
    /// has zeros there, and so adds nothing.
    #[inline(always)]
    fn add(&mut self, sample: usize, near: u32, in_x: Edge, in_ys: &EdgeInLanes<N>) {
        add_scaled(&mut self.trace, in_x.mutual_cosine, in_ys.mutual_cosine);
        add_scaled(
            &mut self.a_column_sums[near as usize],
            in_x.cosine,
            in_ys.is_present,
        );
        add_scaled(&mut self.b_row_sums[sample], 1.0, in_ys.cosine);
    }

    fn hsic(&self) -> [f64; N] {
        let n = self.b_row_sums.len() as f64;
        let mut sum_a = [0.0; N];
        let mut sum_b = [0.0; N];
        let mut sum_ab = [0.0; N];
        for (a, b) in self.a_column_sums.iter().zip(&self.b_row_sums) {
            sum_a = from_fn(|lane| sum_a[lane] + a[lane]);
            sum_b = from_fn(|lane| sum_b[lane] + b[lane]);
            sum_ab = from_fn(|lane| sum_ab[lane] + a[lane] * b[lane]);
        }
        from_fn(|lane| {
            self.trace[lane] + (sum_a[lane] * sum_b[lane] / (n - 1.0) - 2.0 * sum_ab[lane]) / (n - 2.0)
        })
    }
}

/// For each X, its HSIC with the Y in each lane. There are at most [`LANES`] layers in `ys`.
fn hsic_block(ys: &[&CosineGraph], xs: &[&CosineGraph]) -> Vec<PerLane<f64>> {
    let samples = xs[0].lists.samples();
    let mut sums = vec![HsicSums::<LANES>::new(samples); xs.len()];
    each_sample(
        samples,
        #[inline(always)]
        |sample, edges_in_ys: &mut SampleMap<EdgeInLanes<LANES>>| {
            // The map starts empty for each sample. It gets that sample's edges in every Y, by the neighbour that they
            // lead to.
            for (lane, y) in ys.iter().enumerate() {
                for (&near, &edge) in y.edges_from(sample) {
                    edges_in_ys.entry(near).set(lane, edge);
                }
            }
            for (x, sums) in xs.iter().zip(&mut sums) {
                for (&near, &edge) in x.edges_from(sample) {
                    sums.add(sample, near, edge, edges_in_ys.get(near));
                }
            }
        },
    );
    sums.iter().map(HsicSums::hsic).collect()
}

/// How many layers X a block has, so that their sums stay in cache.
fn xs_per_block(samples: usize) -> usize {
    const CACHE_BYTES: usize = 2 << 20;
    const FEWEST: usize = 4;

    let row_and_column_sums = 2 * samples * size_of::<PerLane<f64>>();
    (CACHE_BYTES / row_and_column_sums).clamp(FEWEST, OTHERS_PER_BLOCK)
}

/// CKNNA, from the HSIC of X with Y. It is NaN unless each layer's HSIC with itself is positive, which the unbiased
/// estimate need not be.
fn alignment(hsic: f64, x: &CosineGraph, y: &CosineGraph) -> f64 {
    if x.hsic_with_itself > 0.0 && y.hsic_with_itself > 0.0 {
        hsic / (x.hsic_with_itself * y.hsic_with_itself).sqrt()
    } else {
        f64::NAN
    }
}

impl LayerPairMeasure for Cknna {
    type Prepared = NeighbourDistances;
    const WITH_ITSELF: Option<f64> = None;

    fn prepare(&self) -> NeighbourDistances {
        NeighbourDistances {
            search: self.search,
            needs_any_pair: false,
            // The unbiased HSIC divides by n − 3.
            fewest_samples: 4,
        }
    }

    fn score(&self, _: &dyn Backend, pairs: &[[&NeighbourGraph; 2]]) -> Result<Vec<f64>> {
        // A layer is in many pairs, and its graph is built once.
        let layers = Deduplicated::new(pairs.iter().flatten().copied());
        let graphs: Vec<CosineGraph> = layers.distinct.into_par_iter().map(CosineGraph::new).collect();
        let (index_pairs, _) = layers.indices.as_chunks();
        let pairs: Vec<_> = index_pairs
            .iter()
            .map(|&[x, y]| [&graphs[x], &graphs[y]])
            .collect();

        let samples = graphs[0].lists.samples();
        let side_in_lanes = Side::Y;
        let hsics = score_by_blocks(&pairs, side_in_lanes, xs_per_block(samples), hsic_block);
        let scores = hsics
            .into_iter()
            .zip(pairs)
            .map(|(hsic, [x, y])| alignment(hsic, x, y));
        Ok(scores.collect())
    }
}
