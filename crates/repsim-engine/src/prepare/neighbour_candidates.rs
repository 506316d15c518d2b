//! What a search for neighbours finds of one layer: each sample's *candidates*, which are its nearest other samples,
//! nearest first. A list of k neighbours is the first k candidates.
//!
//! Of equally near samples, the one with the lower index comes first. A shuffle changes the indices, and so may bring
//! into a list any sample that ties with its kth neighbour. A run with shuffles therefore keeps more than k candidates,
//! and their ties. A tie that lasts to the final candidate may have more samples. If its distance is 0, they
//! are the sample's *copies*, which are known by their own candidates. Any other such tie is [open](super::open_ties).
//!
//! A layer's spill file has the candidates as u32s. In a run with shuffles, a byte for each of the
//! [ties](Candidates::ties) follows, and then the [last distances](Candidates::last_distances) as f64s.

use std::cmp::Ordering;
use std::collections::HashMap;

use repsim_core::backend::Near;
use repsim_core::{Error, Result};

use super::open_ties::OpenTie;
use crate::plan::Plan;

/// How much a search keeps of each layer.
#[derive(Clone, Copy)]
pub struct CandidateLayout {
    samples: usize,
    /// The number of candidates of each sample.
    pub depth: usize,
    pub keeps_ties: bool,
}

impl CandidateLayout {
    /// The layout that serves lists of up to `k` neighbours.
    pub fn new(plan: &Plan, k: usize) -> Self {
        /// With shuffles, a sample has k spare candidates and this many more. So a tie of up to k samples is never open,
        /// and a list takes less than half of an open tie.
        const FURTHER_SPARES: usize = 2;

        let samples = plan.shape.samples;
        let keeps_ties = plan.request.permutations.is_some();
        let wanted_depth = if keeps_ties { 2 * k + FURTHER_SPARES } else { k };
        Self {
            samples,
            depth: wanted_depth.min(samples.saturating_sub(1)),
            keeps_ties,
        }
    }

    /// The number of candidates of all samples together.
    pub fn entries(&self) -> usize {
        self.samples * self.depth
    }

    /// The size of a layer's candidates, in memory or in their spill file.
    pub fn bytes(&self) -> usize {
        let nearest = size_of::<u32>() * self.entries();
        if !self.keeps_ties {
            return nearest;
        }
        let ties = size_of::<bool>() * self.entries();
        let last_distances = size_of::<f64>() * self.samples;
        nearest + ties + last_distances
    }
}

/// One layer's candidates.
pub struct Candidates {
    layout: CandidateLayout,
    /// Samples × depth.
    nearest: Vec<u32>,
    /// Whether each entry of `nearest` is as near as the one before it. It is empty unless the layout keeps ties.
    ties: Vec<bool>,
    /// Each sample's distance to its last candidate, as the search sorted it. It is empty if `ties` is.
    last_distances: Vec<f64>,
}

/// The lists of a shuffled layer, as far as its candidates decide them.
pub struct RenumberedLists {
    /// Samples × k.
    pub nearest: Vec<u32>,
    pub open_ties: Vec<OpenTie>,
}

impl Candidates {
    /// `heaps` is samples × depth.
    pub fn from_heaps(layout: CandidateLayout, heaps: &mut [Near]) -> Self {
        let mut nearest = Vec::with_capacity(heaps.len());
        let mut ties = Vec::new();
        let mut last_distances = Vec::new();
        for heap in heaps.chunks_exact_mut(layout.depth) {
            heap.sort_unstable_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
            nearest.extend(heap.iter().map(|near| near.sample as u32));
            if layout.keeps_ties {
                // The first candidate has none before it.
                ties.push(false);
                ties.extend(heap.windows(2).map(|pair| pair[0].distance == pair[1].distance));
                last_distances.push(heap[layout.depth - 1].distance);
            }
        }
        Self {
            layout,
            nearest,
            ties,
            last_distances,
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let parts: [&[u8]; 3] = [
            bytemuck::cast_slice(&self.nearest),
            bytemuck::cast_slice(&self.ties),
            bytemuck::cast_slice(&self.last_distances),
        ];
        parts.concat()
    }

    pub fn from_bytes(layout: CandidateLayout, bytes: &[u8]) -> Result<Self> {
        if bytes.len() != layout.bytes() {
            return Err(Error::failure("a file of neighbours has the wrong size"));
        }
        let (nearest, rest) = bytes.split_at(size_of::<u32>() * layout.entries());
        let tie_count = if layout.keeps_ties { layout.entries() } else { 0 };
        let (ties, last_distances) = rest.split_at(tie_count);

        let (nearest, _) = nearest.as_chunks();
        let (last_distances, _) = last_distances.as_chunks();
        Ok(Self {
            layout,
            nearest: nearest.iter().copied().map(u32::from_ne_bytes).collect(),
            ties: ties.iter().map(|&is_tied| is_tied == 1).collect(),
            last_distances: last_distances.iter().copied().map(f64::from_ne_bytes).collect(),
        })
    }

    /// Each sample's `k` neighbours, as samples × k.
    pub fn lists(&self, k: usize) -> Vec<u32> {
        first_columns(&self.nearest, self.layout.depth, k)
    }

    /// The lowest index among a sample and its copies, if all its candidates are copies.
    fn first_copy(&self, sample: usize) -> Option<usize> {
        let first_candidate = self.nearest[sample * self.layout.depth] as usize;
        (self.last_distances[sample] == 0.0).then_some(sample.min(first_candidate))
    }

    /// For each set of copies, by its [first](Self::first_copy), the `count` lowest indices that it has in the shuffled
    /// layer.
    fn lowest_copies(&self, order: &[usize], count: usize) -> HashMap<usize, Vec<u32>> {
        let mut by_first_copy = HashMap::<usize, Vec<u32>>::new();
        for (position, &sample) in order.iter().enumerate() {
            if let Some(first_copy) = self.first_copy(sample) {
                let lowest = by_first_copy.entry(first_copy).or_default();
                if lowest.len() < count {
                    lowest.push(position as u32);
                }
            }
        }
        // A set is too small only if distances have underflowed to 0 between rows that differ.
        by_first_copy.retain(|_, lowest| lowest.len() == count);
        by_first_copy
    }

    /// The lists of the layer whose sample i is this one's `order[i]`. The layout must keep ties.
    pub fn renumbered(&self, k: usize, order: &[usize]) -> RenumberedLists {
        let CandidateLayout { samples, depth, .. } = self.layout;
        let has_all_other_samples = depth == samples - 1;
        let mut new_index = vec![0; samples];
        for (position, &sample) in order.iter().enumerate() {
            new_index[sample] = position as u32;
        }

        // One of them may be the sample itself.
        let lowest_copies = self.lowest_copies(order, k + 1);

        let mut nearest = Vec::with_capacity(samples * k + depth);
        let mut open_ties = Vec::new();
        for (position, &sample) in order.iter().enumerate() {
            if let Some(copies) = self
                .first_copy(sample)
                .and_then(|first| lowest_copies.get(&first))
            {
                nearest.extend(copies.iter().filter(|&&copy| copy as usize != position).take(k));
                continue;
            }

            let candidates = &self.nearest[sample * depth..][..depth];
            let ties = &self.ties[sample * depth..][..depth];
            // The contenders for the list are its k neighbours, and all candidates that tie with the kth.
            let contenders = k + ties[k..].iter().take_while(|&&is_tied| is_tied).count();

            let list_start = nearest.len();
            let list_end = list_start + k;
            nearest.extend(
                candidates[..contenders]
                    .iter()
                    .map(|&near| new_index[near as usize]),
            );
            let last_tie_start = sort_ties(&mut nearest[list_start..], ties);
            nearest.truncate(list_end);

            if contenders == depth && !has_all_other_samples {
                open_ties.push(OpenTie {
                    sample: position,
                    distance: self.last_distances[sample],
                    places: list_start + last_tie_start..list_end,
                });
            }
        }
        RenumberedLists { nearest, open_ties }
    }
}

/// Sorts each run of equally near neighbours by index, and returns where the last run starts. `ties` says whether each
/// neighbour is as near as the one before it.
fn sort_ties(neighbours: &mut [u32], ties: &[bool]) -> usize {
    let mut run_start = 0;
    for place in (1..neighbours.len()).filter(|&place| !ties[place]) {
        neighbours[run_start..place].sort_unstable();
        run_start = place;
    }
    neighbours[run_start..].sort_unstable();
    run_start
}

/// The first `count` columns of a matrix that is stored row by row, and has `width` columns.
pub fn first_columns<T: Copy>(matrix: &[T], width: usize, count: usize) -> Vec<T> {
    let mut kept = Vec::with_capacity(matrix.len() / width * count);
    for row in matrix.chunks_exact(width) {
        kept.extend_from_slice(&row[..count]);
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The candidates of some points on a line.
    fn candidates_of(points: &[f64], depth: usize) -> Candidates {
        let layout = CandidateLayout {
            samples: points.len(),
            depth,
            keeps_ties: true,
        };
        let mut heaps = vec![Near::NONE; layout.entries()];
        for (i, heap) in heaps.chunks_exact_mut(depth).enumerate() {
            for j in (0..points.len()).filter(|&j| j != i) {
                let near = Near {
                    distance: (points[i] - points[j]).abs(),
                    sample: j as u64,
                };
                near.offer(heap);
            }
        }
        let bytes = Candidates::from_heaps(layout, &mut heaps).to_bytes();
        Candidates::from_bytes(layout, &bytes).unwrap()
    }

    #[test]
    fn renumbered_lists_are_those_of_the_shuffled_points() {
        let points = [0.0, 1.0, 2.0, 9.0, 20.0, 50.0];
        let order = [2, 5, 3, 1, 4, 0];
        let candidates = candidates_of(&points, 4);
        let shuffled = candidates_of(&order.map(|sample| points[sample]), 4);

        // The two nearest of point 1 tie. A list of one is cut in that tie, and a list of two holds it.
        for k in [1, 2] {
            let renumbered = candidates.renumbered(k, &order);
            assert_eq!(renumbered.nearest, shuffled.lists(k));
            assert!(renumbered.open_ties.is_empty());
        }
    }

    #[test]
    fn a_tie_that_lasts_to_the_final_candidate_is_open() {
        let points = [0.0, 1.0, 2.0, 4.0, 8.0];
        let reversed = [4, 3, 2, 1, 0];
        // Point 2 has point 1 as its nearest, and then the points 0 and 3 at a distance of 2.
        let open_ties = candidates_of(&points, 3).renumbered(2, &reversed).open_ties;
        let expected = OpenTie {
            sample: 2,
            distance: 2.0,
            places: 5..6,
        };
        assert_eq!(open_ties, [expected]);
    }

    #[test]
    fn copies_beyond_the_candidates_leave_no_tie_open() {
        let points = [5.0, 0.0, 5.0, 0.0, 0.0, 5.0, 0.0, 5.0, 0.0, 5.0];
        let order = [9, 8, 7, 3, 6, 5, 4, 0, 2, 1];
        let renumbered = candidates_of(&points, 3).renumbered(2, &order);
        let shuffled = candidates_of(&order.map(|sample| points[sample]), 3);
        assert_eq!(renumbered.nearest, shuffled.lists(2));
        assert!(renumbered.open_ties.is_empty());
    }

    #[test]
    fn no_tie_is_open_if_all_other_samples_are_candidates() {
        let renumbered = candidates_of(&[0.0, 1.0, 2.0], 2).renumbered(1, &[2, 1, 0]);
        assert_eq!(renumbered.nearest, [1, 0, 1]);
        assert!(renumbered.open_ties.is_empty());
    }
}
