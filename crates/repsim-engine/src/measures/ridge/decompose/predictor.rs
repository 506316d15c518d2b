//! A layer X while its folds are decomposed: its scales, and the products that the folds share.

use ndarray::Array2;
use repsim_core::{Layer, Operand, Recipe, Result, RowNorm, Survey};

use super::FoldBudget;
use crate::prepare::HostProducts;

pub struct Predictor<'a> {
    layer: &'a Layer<'a>,
    survey: &'a Survey,
    /// The shift and the scale of each column, which are applied as the layer is read.
    recipe: Recipe,
    pub budget: FoldBudget,
    /// XXᵀ under the current recipe, once it has been asked for.
    gram_cache: Option<Array2<f64>>,
}

impl<'a> Predictor<'a> {
    pub fn new(layer: &'a Layer<'a>, survey: &'a Survey, budget: FoldBudget) -> Self {
        Self {
            layer,
            survey,
            recipe: survey.recipe(RowNorm::None),
            budget,
            gram_cache: None,
        }
    }

    /// Gives each column its own scale.
    pub fn rescale(&mut self, scales: &[f64]) {
        if scales != self.recipe.scale {
            self.recipe = Recipe {
                scale: scales.to_vec(),
                ..self.survey.recipe(RowNorm::None)
            };
            self.gram_cache = None;
        }
    }

    /// Samples × features: X, shifted and scaled.
    pub fn operand(&self) -> Operand<'_> {
        Operand {
            layer: self.layer,
            recipe: &self.recipe,
        }
    }

    /// Samples × samples: the Gram matrix XXᵀ. Folds with the same scales share it.
    pub fn gram(&mut self) -> Result<&Array2<f64>> {
        let gram = match self.gram_cache.take() {
            Some(gram) => gram,
            None => HostProducts::new(self.budget.product_scratch).gram(self.operand())?,
        };
        Ok(self.gram_cache.insert(gram))
    }
}
