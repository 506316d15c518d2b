//! The arrays that each measure has, and their shapes.

use repsim_core::Measure;

use super::frozen::FrozenPlan;
use crate::inference::summary::Rule;
use crate::inference::{resample, shuffle};

/// Row models × column models × summary rules × the two ends of an interval.
pub const MODELS_CI: &str = "models_ci";
/// Row models × column models × summary rules × the [figures](shuffle::SUMMARY_FIGURES) of a test against chance.
pub const MODELS_CHANCE: &str = "models_chance";
/// Rows × columns × the scores of the [kept resamples](resample::kept).
pub const RESAMPLES: &str = "resamples";
/// Layers × targets × the two ends of the interval of a mean over subjects.
pub const SUBJECTS_CI: &str = "subjects_ci";
/// Layers × all columns of the layers that they are scored against.
pub const TARGETS: &str = "targets";

/// Those that have a number for each pair of layers, as the scores do.
pub fn of_pairs(frozen: &FrozenPlan) -> Vec<&'static str> {
    let request = &frozen.plan.request;
    let tests = &shuffle::PARTS[..if frozen.by_models { 3 } else { 2 }];
    let intervals = request.bootstrap.iter().flat_map(|_| resample::PARTS);
    intervals
        .chain(request.permutations.iter().flat_map(|_| tests).copied())
        .collect()
}

/// Those of other shapes.
pub fn others(frozen: &FrozenPlan, measure: Measure) -> Vec<&'static str> {
    let resampled = frozen.by_models && frozen.plan.request.bootstrap.is_some();
    let shuffled = frozen.plan.request.permutations.is_some();
    let all = [
        (MODELS_CHANCE, frozen.keeps_replicates() && shuffled),
        (
            RESAMPLES,
            frozen.keeps_replicates() && resample::kept(&frozen.plan, measure) > 0,
        ),
        (MODELS_CI, resampled),
        (SUBJECTS_CI, resampled && frozen.plan.shape.subjects),
        (TARGETS, frozen.plan.by_column_count(measure) > 0),
    ];
    all.into_iter()
        .filter_map(|(name, applies)| applies.then_some(name))
        .collect()
}

/// The scores, which have no name, and both of those.
pub fn all(frozen: &FrozenPlan, measure: Measure) -> impl Iterator<Item = Option<&'static str>> + use<> {
    [None].into_iter().chain(
        of_pairs(frozen)
            .into_iter()
            .chain(others(frozen, measure))
            .map(Some),
    )
}

/// Whether a part's numbers depend on all the layers of two models.
pub fn depends_on_models(part: Option<&str>) -> bool {
    matches!(
        part,
        Some("p_adjusted" | MODELS_CI | MODELS_CHANCE | RESAMPLES | SUBJECTS_CI)
    )
}

/// The rules that a run has figures for, in the order of its arrays.
pub fn rules(frozen: &FrozenPlan) -> &'static [Rule] {
    if frozen.keeps_replicates() {
        &Rule::ALL
    } else {
        &[Rule::Mean, Rule::Best, Rule::Last]
    }
}

/// An array as a matrix. A model stands under its first layer.
pub struct Layout {
    /// The layer of each row.
    pub rows: Vec<usize>,
    /// The layer of each run of columns, and that run's length.
    pub columns: Vec<(usize, usize)>,
    /// As its file has it.
    pub shape: Vec<usize>,
    /// Whether it has a number for each pair of layers.
    pub is_of_pairs: bool,
}

impl Layout {
    pub fn of(frozen: &FrozenPlan, measure: Measure, part: Option<&str>) -> Self {
        let shape = &frozen.plan.shape;
        let [rows, columns] =
            [0..shape.result_rows(), shape.column_layer(0)..shape.layers()].map(Vec::from_iter);
        let [row_models, targets] = shape
            .sides()
            .map(|models| Vec::from_iter(models.iter().map(|own| own.start)));
        let (rows, columns, cell) = match part {
            Some(TARGETS) => {
                let columns = Vec::from_iter(columns.into_iter().map(|layer| (layer, shape.features[layer])));
                return Self {
                    shape: vec![rows.len(), columns.iter().map(|run| run.1).sum()],
                    rows,
                    columns,
                    is_of_pairs: false,
                };
            }
            Some(MODELS_CI) => (row_models, targets, vec![rules(frozen).len(), 2]),
            Some(MODELS_CHANCE) => (
                row_models,
                targets,
                vec![Rule::ALL.len(), shuffle::SUMMARY_FIGURES],
            ),
            Some(RESAMPLES) => (rows, columns, vec![resample::kept(&frozen.plan, measure)]),
            Some(SUBJECTS_CI) => (rows, targets, vec![2]),
            _ => (rows, columns, Vec::new()),
        };
        Self {
            shape: [&[rows.len(), columns.len()], &cell[..]].concat(),
            rows,
            columns: columns
                .into_iter()
                .map(|layer| (layer, cell.iter().product()))
                .collect(),
            is_of_pairs: cell.is_empty(),
        }
    }

    /// Its rows and columns.
    pub fn dim(&self) -> (usize, usize) {
        (self.shape[0], self.shape[1..].iter().product())
    }
}
