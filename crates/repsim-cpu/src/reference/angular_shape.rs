//! The angular shape distance.

use super::{Pair, procrustes};

/// The arccosine of the Procrustes similarity.
pub fn score(pair: &Pair) -> f64 {
    procrustes::score(pair).clamp(0.0, 1.0).acos()
}
