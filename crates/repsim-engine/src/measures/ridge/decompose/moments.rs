//! The mean and the scatter matrix XᵀX of each fold's training rows.
//!
//! Those rows are the test rows of the other folds, so each fold's test rows are multiplied once, and the results are
//! pooled. Nothing is subtracted, so an outlier among a fold's test rows costs that fold no digits.

use std::borrow::Cow;

use ndarray::{Array1, Array2};
use repsim_core::{Error, Layer, Operand, Recipe, Result, RowNorm};
use repsim_devices::host::vectorised;

use super::FoldBudget;
use crate::prepare::{HostProducts, Rows};
use crate::request::Split;

/// The moments of some rows of an operand.
#[derive(Clone)]
pub struct Moments {
    rows: usize,
    pub mean: Array1<f64>,
    /// d × d: XᵀX of the centred rows.
    pub scatter: Array2<f64>,
}

impl Moments {
    fn of(x: Operand, rows: &Rows, products: &HostProducts) -> Result<Self> {
        let mean = mean_of(x, rows)?;
        let scatter = products.scatter(CentredRows::new(x, rows, &mean).operand())?;
        Ok(Self {
            rows: rows.len(),
            mean,
            scatter,
        })
    }

    /// Makes these the moments of both sets of rows.
    fn pool(&mut self, other: &Self) {
        let gap = &other.mean - &self.mean;
        let other_share = other.rows as f64 / (self.rows + other.rows) as f64;
        let gap_weight = self.rows as f64 * other_share;

        self.scatter += &other.scatter;
        for (mut row, row_gap) in self.scatter.rows_mut().into_iter().zip(&gap) {
            row.scaled_add(gap_weight * row_gap, &gap);
        }
        self.mean.scaled_add(other_share, &gap);
        self.rows += other.rows;
    }
}

/// The moments of a predictor's folds.
pub struct FoldMoments<'a> {
    x: Operand<'a>,
    /// Either one fold, or all folds of a cross-validation.
    splits: &'a [Split],
    products: HostProducts,
    /// The moments of each fold's test rows. If memory is short it is empty, and they are computed each time that they
    /// are needed, with the same bits.
    cache: Vec<Moments>,
}

impl<'a> FoldMoments<'a> {
    pub fn new(x: Operand<'a>, splits: &'a [Split], budget: FoldBudget) -> Result<Self> {
        let products = HostProducts::new(budget.product_scratch_per_fold());
        let features = x.layer.features();
        let cache_bytes = size_of::<f64>() * splits.len() * (features * features + features);

        let mut cache = Vec::new();
        if splits.len() > 1 && cache_bytes as u64 <= budget.unused_bytes {
            let of_test_rows = |split: &&Split| Moments::of(x, &split.test, &products);
            budget.folds.run(splits.iter(), of_test_rows, |_, moments| {
                cache.push(moments);
                Ok(())
            })?;
        }
        Ok(Self {
            x,
            splits,
            products,
            cache,
        })
    }

    pub fn of_training_rows(&self, fold: usize) -> Result<Moments> {
        if let [only] = self.splits {
            return Moments::of(self.x, &only.train, &self.products);
        }
        let mut other_folds = (0..self.splits.len()).filter(|&other| other != fold);
        let first = other_folds
            .next()
            .ok_or_else(|| Error::failure("there are no folds"))?;
        let mut pooled = self.of_test_rows(first)?.into_owned();
        for other in other_folds {
            pooled.pool(&*self.of_test_rows(other)?);
        }
        Ok(pooled)
    }

    pub fn test_mean(&self, fold: usize) -> Result<Array1<f64>> {
        match self.cache.get(fold) {
            Some(moments) => Ok(moments.mean.clone()),
            None => mean_of(self.x, &self.splits[fold].test),
        }
    }

    fn of_test_rows(&self, fold: usize) -> Result<Cow<'_, Moments>> {
        match self.cache.get(fold) {
            Some(moments) => Ok(Cow::Borrowed(moments)),
            None => Moments::of(self.x, &self.splits[fold].test, &self.products).map(Cow::Owned),
        }
    }
}

/// The mean of some rows of `x`, shifted and scaled.
fn mean_of(x: Operand, rows: &Rows) -> Result<Array1<f64>> {
    let Recipe { shift, scale, .. } = x.recipe;
    let mut sums = vec![0.0; x.layer.features()];
    x.layer.select(rows.clone()).each_row(|row| {
        vectorised(
            #[inline(always)]
            || {
                for (((sum, value), shift), scale) in sums.iter_mut().zip(row).zip(shift).zip(scale) {
                    *sum += (value - shift) * scale;
                }
            },
        )
    })?;
    Ok(Array1::from(sums) / rows.len() as f64)
}

/// Some rows of a layer, and the [`Recipe`] that subtracts their mean as they are read.
pub struct CentredRows<'a> {
    pub layer: Layer<'a>,
    recipe: Recipe,
}

impl<'a> CentredRows<'a> {
    /// The columns keep the scales of `x`.
    pub fn new(x: Operand<'a>, rows: &Rows, mean: &Array1<f64>) -> Self {
        let Recipe { shift, scale, .. } = x.recipe;
        // `mean` is of shifted and scaled values, and a recipe needs it in the layer's own units.
        let stored_mean = (0..mean.len()).map(|column| shift[column] + mean[column] / scale[column]);
        let recipe = Recipe {
            scale: scale.clone(),
            ..Recipe::new(RowNorm::None, stored_mean.collect(), 1.0)
        };
        Self {
            layer: x.layer.select(rows.clone()),
            recipe,
        }
    }

    pub fn operand(&self) -> Operand<'_> {
        Operand {
            layer: &self.layer,
            recipe: &self.recipe,
        }
    }
}

#[cfg(test)]
mod tests {
    use repsim_core::Design;

    use super::*;
    use crate::request::Dependence;

    #[test]
    fn pooled_moments_are_those_of_the_training_rows_with_or_without_the_cache() {
        let values = Array2::from_shape_fn((23, 3), |(i, j)| ((i * i + 1) as f64).powf(0.3 * (j + 1) as f64));
        let x = Operand {
            layer: &Layer::new(values),
            recipe: &Recipe::new(RowNorm::None, vec![1.0; 3], 2.0),
        };
        let splits = Dependence::new(23, &Design::default(), &4.into())
            .splits()
            .unwrap();
        let ample = FoldBudget::new(64 << 20, 1 << 20, splits.len());
        let tight = FoldBudget {
            unused_bytes: 0,
            ..ample
        };
        let cached = FoldMoments::new(x, &splits, ample).unwrap();
        let uncached = FoldMoments::new(x, &splits, tight).unwrap();
        assert_eq!([cached.cache.len(), uncached.cache.len()], [4, 0]);

        for (fold, split) in splits.iter().enumerate() {
            let pooled = cached.of_training_rows(fold).unwrap();
            assert_eq!(pooled.scatter, uncached.of_training_rows(fold).unwrap().scatter);
            assert_eq!(cached.test_mean(fold).unwrap(), uncached.test_mean(fold).unwrap());

            let direct = Moments::of(x, &split.train, &cached.products).unwrap();
            let is_close = |ratio: &f64| (ratio - 1.0).abs() < 1e-13;
            assert!((pooled.scatter / direct.scatter).iter().all(is_close));
            assert!((pooled.mean / direct.mean).iter().all(is_close));
        }
    }
}
