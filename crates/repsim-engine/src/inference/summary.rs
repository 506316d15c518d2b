//! One number for a pair of models. The closest pair changes with the rule, so each is named.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use rayon::prelude::*;
use repsim_core::{About, Error, Measure};

use super::subjects::{closest, mean};
use crate::plan::Plan;
use crate::request::Shape;

/// How the scores of two models' layers give one number. Undefined scores are left out. Where the second model's layers are
/// subjects, a layer's score is its mean over them, and the rule chooses among the first model's layers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rule {
    /// The mean over pairs of different layers.
    Mean,
    /// The mean of each row layer's closest match. It is the default, since no model comes closer to a model than its copy.
    #[default]
    Best,
    /// The score of the two deepest layers.
    Last,
    /// The mean of each row layer's score with the layer at the same relative depth.
    Matched,
    /// The score of the closest pair of layers.
    Max,
}

impl Rule {
    /// In the order of a result folder's arrays.
    #[doc(hidden)]
    pub const ALL: [Self; 5] = [Self::Mean, Self::Best, Self::Last, Self::Matched, Self::Max];

    /// What it takes.
    pub fn description(self) -> &'static str {
        match self {
            Self::Mean => "mean over pairs of different layers",
            Self::Best => "mean best match of the row model's layers",
            Self::Last => "last layer against last layer",
            Self::Matched => "mean over layers at the same relative depth",
            Self::Max => "closest pair of layers",
        }
    }

    /// Whether it keeps only the closest of the row model's layers.
    fn takes_one_layer(self, has_subjects: bool) -> bool {
        match self {
            Self::Max => true,
            Self::Best => has_subjects,
            Self::Mean | Self::Last | Self::Matched => false,
        }
    }

    /// What it takes where the second model's layers are subjects.
    pub(crate) fn description_with_subjects(self) -> &'static str {
        match self {
            Self::Mean | Self::Matched => "mean over layers and subjects",
            Self::Best | Self::Max => "the best layer's mean over subjects",
            Self::Last => "the last layer's mean over subjects",
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL.into_iter().find(|rule| rule.to_string() == name);
        found.ok_or_else(|| {
            Error::input(format!(
                "unknown rule '{name}': use best, matched, max, mean or last"
            ))
        })
    }
}

/// The depth in a model of `target_layers` that is nearest, in relative terms, to `depth` in one of `layers`.
/// A model's only layer counts as its last.
pub fn matched_depth(depth: usize, layers: usize, target_layers: usize) -> usize {
    let steps = layers - 1;
    let target_steps = target_layers - 1;
    if steps == 0 {
        target_steps
    } else {
        (2 * depth * target_steps + steps) / (2 * steps)
    }
}

/// The scores that a rule has picked so far.
#[derive(Clone, Copy, Default)]
pub struct Picked {
    sum: f64,
    count: usize,
}

impl Picked {
    /// It is NaN if no pair was picked.
    pub fn mean(self) -> f64 {
        self.sum / self.count as f64
    }

    fn plus(self, other: Self) -> Self {
        Self {
            sum: self.sum + other.sum,
            count: self.count + other.count,
        }
    }

    fn or_closer(self, other: Self, about: &About) -> Self {
        if closest(about, [self.mean(), other.mean()]) == Some(1) {
            other
        } else {
            self
        }
    }
}

/// Two models, each as its places among all layers.
pub struct ModelPair<'a, Score> {
    pub shape: &'a Shape,
    pub about: &'a About,
    pub model: Range<usize>,
    pub target: Range<usize>,
    /// The score of a layer of `model` with a layer of `target`.
    pub score: Score,
}

impl<Score: Fn(usize, usize) -> f64> ModelPair<'_, Score> {
    pub fn summary(&self, rule: Rule) -> f64 {
        self.add_rows(rule, self.model.clone(), Picked::default()).mean()
    }

    /// Adds some of the model's layers to those `before`, so that a large model can be read block by block.
    pub fn add_rows(&self, rule: Rule, rows: Range<usize>, before: Picked) -> Picked {
        let mut picked = Picked::default();
        self.each_pick(rule, rows, |a, b| {
            picked.sum += (self.score)(a, b);
            picked.count += 1;
        });
        if rule.takes_one_layer(self.shape.subjects) {
            before.or_closer(picked, self.about)
        } else {
            before.plus(picked)
        }
    }

    /// Every rule takes the mean score of some pairs of layers. This hands over those that have a score, choosing among
    /// the model's layers in `rows`.
    pub fn each_pick(&self, rule: Rule, rows: Range<usize>, mut visit: impl FnMut(usize, usize)) {
        let mut pick = |a: usize, b: usize| {
            if rows.contains(&a) && !(self.score)(a, b).is_nan() {
                visit(a, b);
            }
        };
        let layers = &self.shape.by_depth[self.model.clone()];
        let target_layers = &self.shape.by_depth[self.target.clone()];
        if self.shape.subjects {
            for a in self.layers_for_subjects(rule, rows.clone()) {
                self.target.clone().for_each(|subject| pick(a, subject));
            }
            return;
        }
        let matches = rows.clone().filter_map(|a| Some((a, self.closest_match(a)?)));
        match rule {
            Rule::Mean => {
                for a in rows.clone() {
                    self.target.clone().filter(|&b| b != a).for_each(|b| pick(a, b));
                }
            }
            Rule::Best => matches.for_each(|(a, b)| pick(a, b)),
            Rule::Last => pick(layers[layers.len() - 1], target_layers[target_layers.len() - 1]),
            Rule::Matched => {
                for (depth, &a) in layers.iter().enumerate() {
                    pick(
                        a,
                        target_layers[matched_depth(depth, layers.len(), target_layers.len())],
                    );
                }
            }
            Rule::Max => {
                let matches = Vec::from_iter(matches);
                if let Some(place) = closest(self.about, matches.iter().map(|&(a, b)| (self.score)(a, b))) {
                    let (a, b) = matches[place];
                    pick(a, b);
                }
            }
        }
    }

    /// The target's layer that is closest to the layer `a`, apart from `a` itself.
    fn closest_match(&self, a: usize) -> Option<usize> {
        let scores = self
            .target
            .clone()
            .map(|b| if a == b { f64::NAN } else { (self.score)(a, b) });
        closest(self.about, scores).map(|place| self.target.start + place)
    }

    /// The model's layers that a rule takes, where the target's layers are subjects.
    fn layers_for_subjects(&self, rule: Rule, rows: Range<usize>) -> Range<usize> {
        let mean_over_subjects = |a: usize| mean(self.target.clone().map(|subject| (self.score)(a, subject)));
        let chosen = match rule {
            Rule::Mean | Rule::Matched => return rows,
            Rule::Best | Rule::Max => {
                rows.start + closest(self.about, rows.map(mean_over_subjects)).unwrap_or(0)
            }
            Rule::Last => self.shape.by_depth[self.model.end - 1],
        };
        chosen..chosen + 1
    }
}

/// The number of summaries that each measure has.
pub fn count(plan: &Plan) -> usize {
    let [models, targets] = plan.shape.sides();
    models.len() * targets.len() * Rule::ALL.len()
}

/// Row models × column models × rules, from the score in each slot.
pub fn all_summaries(plan: &Plan, measure: Measure, score: impl Fn(usize) -> f64 + Sync) -> Vec<f64> {
    /// The fewest pairs of layers that are worth another thread.
    const PAIRS_PER_TASK: usize = 1 << 12;
    let shape = &plan.shape;
    let about = &measure.about();
    let slots = plan.slots(measure);
    let [models, targets] = shape.sides();
    let summaries = |index: usize| {
        let model = models[index / targets.len()].clone();
        let target = targets[index % targets.len()].clone();
        let pair = ModelPair {
            shape,
            about,
            model,
            target,
            score: |a, b| score(slots.slot(a, b)),
        };
        Rule::ALL.map(|rule| pair.summary(rule))
    };
    let model_pairs = models.len() * targets.len();
    let per_task = (PAIRS_PER_TASK * model_pairs).div_ceil(slots.count());
    (0..model_pairs)
        .into_par_iter()
        .with_min_len(per_task)
        .map(summaries)
        .collect::<Vec<_>>()
        .into_flattened()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matched_depths_run_from_the_first_layer_to_the_last() {
        let matched = |layers, target_layers| {
            Vec::from_iter((0..layers).map(|depth| matched_depth(depth, layers, target_layers)))
        };
        assert_eq!(matched(3, 7), [0, 3, 6]);
        assert_eq!(matched(5, 3), [0, 1, 1, 2, 2]);
        assert_eq!(matched(1, 4), [3]);
        assert_eq!(matched(2, 1), [0, 0]);
    }
}
