//! Rankings of the results that Python holds.

use pyo3::prelude::*;
use repsim::{RankOptions, Ranked, Ranking};

use crate::calls::{parse_name, to_exception};
use crate::results::HeldResults;

/// The keywords of Python's `Results.rank`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct RankKeywords {
    /// What is ranked: "model" or "layer".
    by: String,
    /// The one target to rank against, or `None` for each.
    model: Option<String>,
    /// What the tests generalise to: "subjects", "stimuli" or "both".
    over: Option<String>,
    top: Option<usize>,
}

/// One target's ranking, and what only its figures show.
#[derive(IntoPyObject)]
pub struct RankingParts {
    target: String,
    /// The ranking as `repsim rank --json` has it.
    json: String,
    /// For each model, its layers' means and their standard errors.
    by_depth: Vec<Vec<[f64; 2]>>,
    /// For each model, whether its score is significantly above chance.
    above_chance: Vec<bool>,
    /// For each model, the ranks of those that it beats, such as "3, 5–9".
    beaten_ranks: Vec<String>,
    captions: Vec<String>,
    ceiling_captions: Vec<String>,
}

/// The mean and its standard error for each of a model's layers.
fn depth_curve(model: &Ranked) -> Vec<[f64; 2]> {
    model
        .by_depth
        .iter()
        .map(|layer| [layer.mean, layer.sem])
        .collect()
}

impl RankingParts {
    fn of(ranking: &Ranking) -> Self {
        Self {
            target: ranking.target.clone(),
            json: serde_json::json!(ranking).to_string(),
            by_depth: ranking.models.iter().map(depth_curve).collect(),
            above_chance: ranking.models.iter().map(Ranked::is_above_chance).collect(),
            beaten_ranks: ranking.beaten_ranks(),
            captions: ranking.captions(),
            ceiling_captions: ranking.ceiling_captions(),
        }
    }
}

/// The ranking against each target, or against the one that `keywords` names.
#[pyfunction]
pub fn rank(
    py: Python,
    held: HeldResults,
    measure: &str,
    keywords: RankKeywords,
) -> PyResult<Vec<RankingParts>> {
    let results = held.restore()?;
    let measure = parse_name(measure)?;
    let over = keywords.over.as_deref().map(parse_name).transpose()?;
    let options = RankOptions::new()
        .by(parse_name(&keywords.by)?)
        .over(over)
        .top(keywords.top);
    let rankings = py.detach(|| match &keywords.model {
        Some(name) => Ok(vec![results.rank_against(measure, options, name)?]),
        None => results.rank(measure, options),
    });
    Ok(rankings
        .map_err(to_exception)?
        .iter()
        .map(RankingParts::of)
        .collect())
}
