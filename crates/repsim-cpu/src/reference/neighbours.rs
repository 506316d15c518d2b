//! Each sample's nearest neighbours by cosine distance, which several measures compare.

use ndarray::ArrayView2;
use repsim_core::Metric;

use super::{Pair, rdm};

/// For each sample, its k nearest other samples, from the nearest on.
pub type NeighbourLists = Vec<Vec<usize>>;

/// The neighbours in both layers of a pair.
pub struct Neighbours {
    pub in_x: NeighbourLists,
    pub in_y: NeighbourLists,
}

impl Neighbours {
    /// `None` if there are too few samples, or a distance is undefined.
    pub fn find(pair: &Pair) -> Option<Self> {
        let [x, y] = pair.chosen_rows();
        Some(Self {
            in_x: nearest(x.view(), pair.neighbors)?,
            in_y: nearest(y.view(), pair.neighbors)?,
        })
    }
}

fn nearest(layer: ArrayView2<f64>, k: usize) -> Option<NeighbourLists> {
    let n = layer.nrows();
    let keys = rdm::sort_keys(Metric::Cosine, layer);
    if k >= n || keys.iter().any(|key| key.is_nan()) {
        return None;
    }

    let mut lists = Vec::new();
    for i in 0..n {
        let mut others: Vec<usize> = (0..n).filter(|&j| j != i).collect();
        // The sort is stable, so ties go to the lower index.
        others.sort_by(|&p, &q| keys[(i, p)].total_cmp(&keys[(i, q)]));
        lists.push(others[..k].to_vec());
    }
    Some(lists)
}

/// The mean of `score_sample` over all samples, or NaN if they have no neighbours.
pub fn mean_over_samples(pair: &Pair, score_sample: impl Fn(usize, &Neighbours) -> f64) -> f64 {
    let Some(neighbours) = Neighbours::find(pair) else {
        return f64::NAN;
    };
    let n = pair.rows.len();
    (0..n).map(|i| score_sample(i, &neighbours)).sum::<f64>() / n as f64
}
