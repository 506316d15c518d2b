//! Tests and intervals that allow for the choice of each model's best layer. `docs/model-tests.md` has the method.
//!
//! The tests need the null distribution of the largest of many correlated t statistics, which is found by Monte Carlo.
//! Each statistic has a vector of [deviations](super::sampling::Deviations), with one entry for each subject or
//! resample. A t statistic is an increasing function of the cosine between its data and a fixed direction. So one
//! *draw* simulates all statistics at once, as the cosines between their vectors and one random direction. Each
//! statistic then has a standard error of its own in every draw, which keeps the tests at their level even with few
//! subjects. An *exceedance* is a statistic that, in one draw, lies above the observed test statistic.

use super::sampling::{DIRECTIONS, ErrorSize, Estimates, Sampling};
use super::student::Student;

/// Each random direction gives two draws of a one-sided test, since its opposite is as likely.
const DRAWS: usize = 2 * DIRECTIONS;

/// A tail probability is estimated from the draws only if this many lie in the tail. Otherwise an upper bound is used.
const FEWEST_DRAWS: usize = 20;

/// The probability of wrongly ruling out a model's truly best layer, which is added to p (Berger and Boos 1994).
const BERGER_BOOS_BETA: f64 = 1e-5;

/// One ranking simulates errors for at most this many differences between two layers, which takes about two seconds.
/// Each pair of models gets an equal share. A pair that would need more takes Bonferroni's bound instead.
const MOST_DIFFERENCES: usize = 1 << 21;

/// The value that the cosine between a fixed direction and a random one exceeds with the probability `tail`. It is
/// t/√(t² + ν), for Student's critical value t with ν = `dimensions` − 1 degrees of freedom.
fn critical_cosine(tail: f64, dimensions: usize) -> f64 {
    let degrees_of_freedom = dimensions - 1;
    let t = Student::new(degrees_of_freedom).critical(tail);
    t / (t * t + degrees_of_freedom as f64).sqrt()
}

/// The inverse of [`critical_cosine`].
fn tail_of_cosine(cosine: f64, dimensions: usize) -> f64 {
    let degrees_of_freedom = dimensions - 1;
    let squared_sine = (1.0 - cosine * cosine).max(0.0);
    let t = cosine * (degrees_of_freedom as f64 / squared_sine).sqrt();
    Student::new(degrees_of_freedom).tail(t)
}

/// The probability beyond each end of an interval, for simultaneous intervals of `layers` layers at a confidence
/// `level`.
fn bonferroni_tail(level: f64, layers: usize) -> f64 {
    (1.0 - level) / (2 * layers) as f64
}

/// Half the width of simultaneous intervals of `layers` layers at a confidence `level`, whatever their correlations.
pub fn bonferroni_half_width(
    standard_error: f64,
    degrees_of_freedom: usize,
    level: f64,
    layers: usize,
) -> f64 {
    standard_error * Student::new(degrees_of_freedom).critical(bonferroni_tail(level, layers))
}

/// One layer of a model.
#[derive(Clone, Copy)]
struct Layer<'a> {
    model: &'a Estimates<'a>,
    index: usize,
}

impl<'a> Layer<'a> {
    /// All of a model's layers, from the highest mean down.
    fn closest_first(model: &'a Estimates) -> Vec<Self> {
        let mut layers = Vec::from_iter((0..model.means.len()).map(|index| Self { model, index }));
        layers.sort_by(|a, b| b.mean().total_cmp(&a.mean()));
        layers
    }

    fn mean(self) -> f64 {
        self.model.means[self.index]
    }

    fn simulated_errors(self) -> &'a [f32] {
        self.model.simulated_errors(self.index)
    }

    /// The error of this layer's mean less another's.
    fn error_against(self, other: Self) -> ErrorSize {
        self.model.sampling.error_of_difference(
            &self.model.deviations[self.index],
            &other.model.deviations[other.index],
        )
    }
}

/// The tests of one ranking.
pub struct BestLayerTests<'a> {
    pub sampling: &'a Sampling,
    student: Student,
    /// Scores that differ by no more than this are equal but for rounding.
    tie_tolerance: f64,
    /// A model of one layer that scores 0 without error. It is the rival in a test against 0.
    zero: Estimates<'a>,
}

impl<'a> BestLayerTests<'a> {
    pub fn new(sampling: &'a Sampling, tie_tolerance: f64) -> Self {
        Self {
            sampling,
            student: Student::new(sampling.degrees_of_freedom()),
            tie_tolerance,
            zero: Estimates::zero(sampling),
        }
    }

    /// The two-sided p-value of the difference between two models' best layers. `closer` is the model whose best layer
    /// is closer. The test in the other direction then has a t of at most 0, so it need not be made.
    ///
    /// `comparisons` is the number of pairs of models in the whole ranking.
    pub fn p_differs(&self, closer: &Estimates, other: &Estimates, comparisons: usize) -> f64 {
        let one_sided = self.p_closer(closer, other, MOST_DIFFERENCES / comparisons);
        (2.0 * one_sided).min(1.0)
    }

    /// The one-sided p-value of a model's best layer lying above 0.
    pub fn p_above_zero(&self, model: &Estimates) -> f64 {
        let most_differences = usize::MAX;
        self.p_closer(model, &self.zero, most_differences)
    }

    /// Half the width of the best layer's interval. Such intervals are simultaneous: with the probability `level`, they
    /// hold for all of the model's layers at once.
    pub fn half_width(&self, model: &Estimates, level: f64) -> f64 {
        let layers = Layer::closest_first(model);
        let zero = Layer {
            model: &self.zero,
            index: 0,
        };

        let bonferroni_tail = bonferroni_tail(level, layers.len());
        let unadjusted_tail = (1.0 - level) / 2.0;
        // The number of draws in which some layer's interval may miss.
        let draws_outside = ((1.0 - level) * DIRECTIONS as f64) as usize;
        let tail = if layers.len() == 1 || draws_outside < FEWEST_DRAWS {
            bonferroni_tail
        } else {
            let cosine = max_cosine_quantile(draws_outside, &layers, zero);
            tail_of_cosine(cosine, self.sampling.dimensions()).clamp(bonferroni_tail, unadjusted_tail)
        };

        let best_layer = layers[0];
        self.student.critical(tail) * best_layer.error_against(zero).standard_error
    }

    /// The one-sided p-value of some layer of `model` being closer than every layer of `rival`. It lies between the
    /// p-value of the plain t test and Bonferroni's bound, and is that bound if more than `most_differences`
    /// pairs of layers would have to be simulated.
    fn p_closer(&self, model: &Estimates, rival: &Estimates, most_differences: usize) -> f64 {
        let layers = Layer::closest_first(model);
        let rivals = Layer::closest_first(rival);
        let unadjusted_p = self.student.tail(self.max_min_t(&layers, &rivals));
        let expected_exceedances = layers.len() as f64 * unadjusted_p;
        let bonferroni_p = expected_exceedances.min(1.0);

        let is_too_rare_for_draws = expected_exceedances * (DRAWS as f64) < FEWEST_DRAWS as f64;
        let is_bonferroni_exact = layers.len() == 1;
        // At an unadjusted p of 0.5 or more, t is at most 0.
        let has_no_lead = unadjusted_p >= 0.5;
        if is_bonferroni_exact || has_no_lead || is_too_rare_for_draws {
            return bonferroni_p;
        }

        // Under the null hypothesis, no layer beats the rival's truly best layer. Any contender could be that layer, so
        // p is the maximum over the contenders.
        let contenders = self.contenders(&rivals);
        if layers.len() * contenders.len() > most_differences {
            return bonferroni_p;
        }
        // The observed test statistic, on the scale of the draws.
        let cosine = critical_cosine(unadjusted_p, self.sampling.dimensions());
        let mut largest_p = 0.0_f64;
        for contender in contenders {
            let exceedances = count_exceedances(&layers, contender, cosine);
            largest_p = largest_p.max(probability_of_any(&exceedances, expected_exceedances));
        }
        (largest_p + BERGER_BOOS_BETA).clamp(unadjusted_p, bonferroni_p)
    }

    /// The layers that could be a model's truly best one, as they are not significantly below its observed best.
    /// `layers` come closest first.
    fn contenders<'l>(&self, layers: &[Layer<'l>]) -> Vec<Layer<'l>> {
        let best_layer = layers[0];
        let critical_t = self.student.critical(BERGER_BOOS_BETA / layers.len() as f64);
        let is_contender = |layer: &Layer| self.paired_t(best_layer, *layer) < critical_t;
        layers.iter().copied().filter(is_contender).collect()
    }

    /// The t statistic of `layer` minus `other`.
    fn paired_t(&self, layer: Layer, other: Layer) -> f64 {
        let difference = layer.mean() - other.mean();
        if difference.abs() <= self.tie_tolerance {
            0.0
        } else {
            difference / layer.error_against(other).standard_error
        }
    }

    /// The test statistic: the maximum over `layers` of the minimum over `rivals` of their paired t statistics.
    fn max_min_t(&self, layers: &[Layer], rivals: &[Layer]) -> f64 {
        let mut maximum = f64::NEG_INFINITY;
        for &layer in layers {
            let mut minimum = f64::INFINITY;
            for &rival in rivals {
                minimum = minimum.min(self.paired_t(layer, rival));
                // This layer can no longer raise the maximum. Both lists come closest first, so most layers stop at
                // their first rival.
                if minimum <= maximum {
                    break;
                }
            }
            maximum = maximum.max(minimum);
        }
        maximum
    }
}

/// Along each random direction, takes the largest absolute cosine over the layers. Returns the k-th largest of these
/// maxima, for k = `draws_outside`.
fn max_cosine_quantile(draws_outside: usize, layers: &[Layer], zero: Layer) -> f64 {
    let mut maxima = vec![0.0_f32; DIRECTIONS];
    for layer in layers {
        let norm = layer.error_against(zero).norm as f32;
        for (maximum, error) in maxima.iter_mut().zip(layer.simulated_errors()) {
            *maximum = maximum.max(error.abs() / norm);
        }
    }

    let (_, &mut cosine, _) = maxima.select_nth_unstable_by(draws_outside - 1, |a, b| b.total_cmp(a));
    cosine.into()
}

/// For each of the [`DRAWS`], the number of layers whose simulated lead over `rival`, as a cosine, exceeds `cosine`.
/// The first half of the draws are the random directions, and the second half are their opposites.
fn count_exceedances(layers: &[Layer], rival: Layer, cosine: f64) -> Vec<u32> {
    let mut exceedances = vec![0_u32; DRAWS];
    let (along, opposite) = exceedances.split_at_mut(DIRECTIONS);
    for layer in layers {
        let threshold = (cosine * layer.error_against(rival).norm) as f32;
        let errors = layer.simulated_errors().iter().zip(rival.simulated_errors());
        let leads = errors.map(|(error, rival_error)| error - rival_error);
        for ((lead, along), opposite) in leads.zip(&mut *along).zip(&mut *opposite) {
            *along += u32::from(lead > threshold);
            *opposite += u32::from(-lead > threshold);
        }
    }
    exceedances
}

/// Estimates the probability of at least one exceedance, from their number in each draw. `expected_exceedances` is the
/// exact mean of that number.
fn probability_of_any(exceedances: &[u32], expected_exceedances: f64) -> f64 {
    let draws = exceedances.len() as f64;
    // A *hit* is a draw with at least one exceedance.
    let hits = exceedances.iter().filter(|&&count| count > 0).count();
    if hits < FEWEST_DRAWS {
        // So few hits give no estimate. Twice their limit serves as an upper bound.
        return (2 * FEWEST_DRAWS) as f64 / draws;
    }

    // The number of exceedances has a known mean, which makes it a control variate: if the draws happen to have too
    // many exceedances, they also have too many hits. So the share of hits is multiplied by a power of the expected
    // over the observed number. Where hits are rare, `exponent` is the power that leaves the least variance.
    let counts = exceedances.iter().map(|&count| u64::from(count));
    let sum = counts.clone().sum::<u64>() as f64;
    let sum_of_squares = counts.map(|count| count.pow(2)).sum::<u64>() as f64;
    let exponent = sum * sum / (hits as f64 * sum_of_squares);
    let expected_over_observed = expected_exceedances * draws / sum;
    hits as f64 / draws * expected_over_observed.powf(exponent)
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, Array3, array};

    use super::*;
    use crate::inference::assert_close;
    use crate::inference::sampling::Over;

    #[test]
    fn copies_of_a_layer_cost_nothing_unless_the_ranking_is_too_large_for_draws() {
        let sampling = Sampling::new(Over::Subjects, 6, None).unwrap();
        let copies = |layers: usize, scores: [f64; 6]| {
            let scores = Array2::from_shape_fn((layers, 6), |(_, subject)| scores[subject]);
            Estimates::new(&sampling, scores.view(), Array3::zeros((layers, 6, 0)).view())
        };
        let tests = BestLayerTests::new(&sampling, 0.0);
        let rival = copies(1, [0.0; 6]);
        let p = |layers, comparisons| {
            tests.p_differs(
                &copies(layers, [0.3, 0.1, 0.4, 0.0, 0.2, 0.1]),
                &rival,
                comparisons,
            )
        };
        let of_t_test = p(1, 1);
        assert!((p(10, 1) / of_t_test - 1.0).abs() < 0.01);
        assert!((p(10, MOST_DIFFERENCES) / of_t_test - 10.0).abs() < 1e-9);
    }

    #[test]
    fn in_three_dimensions_a_random_cosine_is_uniform() {
        assert_close(critical_cosine(0.1, 3), 0.8);
        assert_close(tail_of_cosine(0.8, 3), 0.1);
    }

    #[test]
    fn models_of_one_layer_get_the_paired_t_test_and_interval() {
        let sampling = Sampling::new(Over::Subjects, 3, None).unwrap();
        let no_resamples = Array3::zeros((1, 3, 0));
        let model = Estimates::new(&sampling, array![[6.0, 2.0, 4.0]].view(), no_resamples.view());
        let rival = Estimates::new(&sampling, array![[5.0, 0.0, 1.0]].view(), no_resamples.view());
        let tests = BestLayerTests::new(&sampling, 0.0);

        // Both the differences and the model's scores have t² = 12. With two degrees of freedom, the two-sided p is
        // 1 − t/√(t² + 2).
        let two_sided_p = 1.0 - (12.0_f64 / 14.0).sqrt();
        assert_close(tests.p_differs(&model, &rival, 1), two_sided_p);
        assert_close(tests.p_above_zero(&model), two_sided_p / 2.0);
        assert_close(tests.half_width(&model, 0.9), 2.919_985_58 * 2.0 / 3.0_f64.sqrt());
    }

    #[test]
    fn bonferroni_shares_the_error_rate_among_the_layers() {
        // Two layers at 90% take the critical value of one at 95%.
        assert_close(bonferroni_half_width(1.0, 9, 0.9, 2), 2.262_157_16);
    }

    #[test]
    fn the_control_variate_makes_the_estimate_exact_for_copies_of_a_layer() {
        // Four copies exceed together, each with the probability 0.05, though 8% of these draws are hits.
        let exceedances = [vec![4; 80], vec![0; 920]].concat();
        assert_close(probability_of_any(&exceedances, 4.0 * 0.05), 0.05);
    }
}
