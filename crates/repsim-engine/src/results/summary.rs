//! One number for a pair of models. The closest pair changes with the rule, so each is named.

use std::str::FromStr;

use ndarray::{Array2, s};
use rayon::prelude::*;
use repsim_core::{Error, Measure, Result};

use super::parts::{MODELS_CI, SUBJECTS_CI};
use super::tables::{Results, Table};
use crate::inference::subjects::{closest, mean};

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
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "mean" => Ok(Self::Mean),
            "best" => Ok(Self::Best),
            "last" => Ok(Self::Last),
            _ => Err(Error::input(format!("unknown rule '{name}': use mean, best or last"))),
        }
    }
}

impl Rule {
    #[doc(hidden)]
    pub const ALL: [Self; 3] = [Self::Mean, Self::Best, Self::Last];

    /// What it takes.
    pub fn description(self) -> &'static str {
        match self {
            Self::Mean => "mean over pairs of different layers",
            Self::Best => "mean best match of the row model's layers",
            Self::Last => "last layer against last layer",
        }
    }
}

impl Results {
    /// What a rule takes in this run.
    pub fn description(&self, rule: Rule) -> &'static str {
        match rule {
            _ if !self.record.frozen.plan.shape.subjects => rule.description(),
            Rule::Mean => "mean over layers and subjects",
            Rule::Best => "the best layer's mean over subjects",
            Rule::Last => "the last layer's mean over subjects",
        }
    }

    /// Every rule takes the mean of some scores. This hands over each, with its pair of models and its pair of layers.
    fn each_pick(
        &self,
        measure: Measure,
        rule: Rule,
        mut pick: impl FnMut((usize, usize), (usize, usize), f64),
    ) -> Result<()> {
        let (plan, about, [rows_by_depth, columns_by_depth]) =
            (&self.record.frozen.plan, measure.about(), self.record.by_depth());
        let ([models, targets], first, subjects) =
            (plan.shape.sides(), plan.shape.column_layer(0), plan.shape.subjects);
        for (model, layers) in models.iter().enumerate() {
            let mut chosen = vec![rows_by_depth[layers.end - 1]; targets.len()];
            if subjects && rule == Rule::Best {
                let scores = self.matrix(measure, None, layers.clone())?;
                for (chosen, own) in chosen.iter_mut().zip(targets) {
                    let block = scores.slice(s![.., own.start - first..own.end - first]);
                    *chosen = layers.start
                        + closest(&about, block.outer_iter().map(|row| mean(row.iter().copied())))
                            .unwrap_or(0);
                }
            }
            for block in self
                .blocks()
                .map(|own| own.start.max(layers.start)..own.end.min(layers.end))
                .filter(|own| !own.is_empty())
            {
                for (a, scores) in block.clone().zip(self.matrix(measure, None, block)?.rows()) {
                    for (target, others) in targets.iter().enumerate() {
                        let one = |b: usize| b..b + 1;
                        let picked = match rule {
                            Rule::Mean => others.clone(),
                            _ if (subjects || rule == Rule::Last) && a != chosen[target] => 0..0,
                            _ if subjects => others.clone(),
                            Rule::Best => {
                                let different =
                                    others.clone().map(|b| if a == b { f64::NAN } else { scores[b - first] });
                                closest(&about, different).map_or(0..0, |at| one(others.start + at))
                            }
                            Rule::Last => one(first + columns_by_depth[others.end - first - 1]),
                        };
                        let defined =
                            picked.filter(|&b| (a != b || rule == Rule::Last) && !scores[b - first].is_nan());
                        defined.for_each(|b| pick((model, target), (a, b), scores[b - first]));
                    }
                }
            }
        }
        Ok(())
    }

    fn model_pairs(&self) -> [usize; 2] {
        self.record.frozen.plan.shape.sides().map(<[_]>::len)
    }

    /// The matrix of the row models against the column models.
    pub fn summary(&self, measure: Measure, rule: Rule) -> Result<Array2<f64>> {
        let mut sums = Array2::from_elem(self.model_pairs(), (0.0, 0.0));
        self.each_pick(measure, rule, |models, _, score| {
            sums[models] = (sums[models].0 + score, sums[models].1 + 1.0)
        })?;
        Ok(sums.mapv(|(sum, count)| sum / count))
    }

    /// The ends of each of its intervals, if the run has those.
    pub fn summary_intervals(&self, measure: Measure, rule: Rule) -> Result<Option<Array2<[f64; 2]>>> {
        let all = self
            .record
            .other_parts(measure)
            .contains(&MODELS_CI)
            .then(|| self.whole(measure, Some(MODELS_CI)));
        Ok(all.transpose()?.map(|all| {
            Array2::from_shape_fn(self.model_pairs(), |(row, column)| {
                [0, 1].map(|end| all[(row, 6 * column + 2 * rule as usize + end)])
            })
        }))
    }

    /// `interval` is that of a mean over slots. Every resample keeps the layers that the rule chose on the whole sample,
    /// since choosing anew would shift the interval towards the closer end.
    pub(super) fn add_summary_intervals(
        &mut self,
        measure: Measure,
        interval: impl Fn(&[usize]) -> [f64; 2] + Sync,
    ) -> Result<()> {
        let (plan, [models, targets]) = (&self.record.frozen.plan, self.model_pairs());
        let (slots, mut ends) = (plan.slots(measure), Array2::zeros((models, 6 * targets)));
        let mut of_subjects =
            vec![Vec::new(); if plan.shape.subjects { plan.shape.result().0 * targets } else { 0 }];
        for rule in Rule::ALL {
            let mut picks = vec![Vec::new(); models * targets];
            self.each_pick(measure, rule, |(model, target), (a, b), _| {
                picks[model * targets + target].push(slots.slot(a, b));
                if rule == Rule::Mean && plan.shape.subjects {
                    of_subjects[a * targets + target].push(slots.slot(a, b));
                }
            })?;
            let found: Vec<_> = picks.par_iter().map(|slots| interval(slots)).collect();
            for (at, end) in (0..models * targets).flat_map(|at| [(at, 0), (at, 1)]) {
                ends[(at / targets, 6 * (at % targets) + 2 * rule as usize + end)] = found[at][end];
            }
        }
        if plan.shape.subjects {
            let found = of_subjects.par_iter().flat_map_iter(|slots| interval(slots)).collect();
            let found = Array2::from_shape_vec((plan.shape.result().0, 2 * targets), found)
                .map_err(Error::failure)?;
            self.tables.insert((measure, Some(SUBJECTS_CI)), Table::Whole(found.into()));
        }
        self.tables.insert((measure, Some(MODELS_CI)), Table::Whole(ends.into()));
        Ok(())
    }
}
