//! The sizes of a plan's folds. They decide whether a predictor X is decomposed in *sample space*, through XXᵀ, or in
//! *feature space*, through XᵀX. Either way gives each fold a [basis](crate::measures::ridge#notation), whose number of
//! columns is the *rank*.

use super::decompose::Decompose;
use super::leave_group_out::largest_order;
use super::space::{FeatureSpace, SampleSpace};
use crate::plan::Plan;

pub struct FoldSizes {
    /// The number of folds.
    pub count: usize,
    /// About how many rows a fold trains on. With groups or blocks, the most that any fold trains on.
    pub training_rows: usize,
    /// The most rows that the choice of a penalty leaves out at once, or 0 if it leaves out single rows.
    pub largest_group: usize,
}

impl FoldSizes {
    pub fn of(plan: &Plan) -> Self {
        let dependence = plan.dependence();
        // Only dependent samples come in groups, whose sizes must be read from the folds themselves.
        let splits = if dependence.is_independent() {
            Vec::new()
        } else {
            // If the folds cannot be made, `RidgeFolds::check` reports why.
            dependence.splits().unwrap_or_default()
        };
        let most_training_rows = splits.iter().map(|split| split.train.len()).max();
        let group_sizes = splits.iter().flat_map(|split| &split.group_sizes);
        Self {
            count: dependence.fold_count(),
            training_rows: most_training_rows.unwrap_or_else(|| dependence.training_rows()),
            largest_group: group_sizes.copied().max().unwrap_or(0),
        }
    }

    pub fn has_groups(&self) -> bool {
        self.largest_group > 0
    }

    /// Sample space, if the predictor has at least 4/5 as many columns as a fold has training rows.
    pub fn space(&self, features: usize) -> &'static dyn Decompose {
        if 5 * features >= 4 * self.training_rows {
            &SampleSpace
        } else {
            &FeatureSpace
        }
    }

    /// About how many columns a fold's basis has, for a predictor with this many `features`.
    pub fn usual_rank(&self, features: usize) -> usize {
        features.min(self.training_rows)
    }

    /// A bound on the number of the basis's columns. In sample space the basis has one column fewer than the fold has
    /// training rows, which is up to 5/4 of `features`.
    pub fn most_rank(&self, features: usize) -> usize {
        self.usual_rank(features) * 5 / 4
    }

    /// The most rows of one of the predictor's [corrections](super::leave_group_out), or 0 if samples come in no
    /// groups.
    pub fn correction_order(&self, features: usize) -> usize {
        largest_order(self.space(features), self.largest_group, features)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sample_space_starts_at_four_fifths_of_the_training_rows() {
        let sizes = FoldSizes {
            count: 5,
            training_rows: 1000,
            largest_group: 900,
        };
        assert_eq!(sizes.space(799).rank(1000, 799), 799);
        assert_eq!(sizes.space(800).rank(1000, 800), 999);
        assert_eq!(sizes.most_rank(800), 1000);
        assert_eq!(sizes.correction_order(799), 800);
        assert_eq!(sizes.correction_order(800), 900);
    }
}
