//! Counts the pairs of layers whose scores are above chance, by their permutation tests.

use repsim::{Chance, Measure, Result, Results};

const SIGNIFICANCE_LEVEL: f64 = 0.05;

/// What the test against chance found, over some pairs of layers. A pair's chance level is its mean score over the
/// permutations.
struct ChanceCounts {
    pairs: usize,
    significant: usize,
    significant_after_correction: usize,
    lowest_chance_level: f64,
    highest_chance_level: f64,
}

impl ChanceCounts {
    /// `f64::min` and `f64::max` pass over NaN, so the first pair sets both chance levels.
    const EMPTY: Self = Self {
        pairs: 0,
        significant: 0,
        significant_after_correction: 0,
        lowest_chance_level: f64::NAN,
        highest_chance_level: f64::NAN,
    };

    fn add(&mut self, test: Chance) {
        self.pairs += 1;
        if test.p_value <= SIGNIFICANCE_LEVEL {
            self.significant += 1;
        }
        if test.p_adjusted.is_some_and(|p| p <= SIGNIFICANCE_LEVEL) {
            self.significant_after_correction += 1;
        }
        self.lowest_chance_level = self.lowest_chance_level.min(test.mean);
        self.highest_chance_level = self.highest_chance_level.max(test.mean);
    }
}

/// Counts over all pairs of different layers that were tested. Under a symmetric measure, each pair counts once.
fn count_pairs(results: &Results, measure: Measure) -> Result<ChanceCounts> {
    let is_against_itself = results.against().is_empty();
    let is_symmetric = measure.about().symmetric;

    let mut counts = ChanceCounts::EMPTY;
    for block in results.blocks() {
        let scored = results.rows(measure, block.clone())?;
        for (row_in_block, column) in repsim::ndarray::indices(scored.values().dim()) {
            let row = block.start + row_in_block;
            let is_self_or_mirror = row == column || (is_symmetric && row > column);
            if is_against_itself && is_self_or_mirror {
                continue;
            }
            let test = scored.get(row_in_block, column).and_then(|score| score.chance);
            if let Some(test) = test
                && !test.p_value.is_nan()
            {
                counts.add(test);
            }
        }
    }
    Ok(counts)
}

/// The counts in words, or no lines if no pair was tested. All tests of a run have the same settings, which
/// are read from `any_test`.
pub fn describe(results: &Results, measure: Measure, any_test: Chance) -> Result<Vec<String>> {
    let counts = count_pairs(results, measure)?;
    if counts.pairs == 0 {
        return Ok(Vec::new());
    }
    let mut lines = vec![format!(
        "      chance is {:.3} to {:.3}; p ≤ {SIGNIFICANCE_LEVEL}, uncorrected, for {} of {} pairs of layers ({} permutations)",
        counts.lowest_chance_level,
        counts.highest_chance_level,
        counts.significant,
        counts.pairs,
        any_test.permutations
    )];
    if any_test.p_adjusted.is_some() {
        lines.push(format!(
            "      corrected within each pair of models, p ≤ {SIGNIFICANCE_LEVEL} for {}",
            counts.significant_after_correction
        ));
    }
    Ok(lines)
}
