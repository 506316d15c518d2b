//! Tests and intervals that allow for the choice of each model's best layer. `docs/model-tests.md` has the method.
//!
//! A t statistic is a rising function of the cosine between its data and a fixed direction. So the errors of many
//! correlated statistics are drawn as the cosines between their deviations and one random direction. Each statistic then
//! has a standard error of its own in every draw, which keeps the level of the tests with few subjects.

use super::sampling::{DIRECTIONS, Estimates, Sampling, Spread};
use super::student::Student;

/// A share of the draws is used only if it rests on so many. Otherwise an upper bound stands in.
const FEWEST_DRAWS: usize = 20;

/// The chance of wrongly ruling out a model's truly best layer, which is added to p (Berger and Boos 1994).
const BERGER_BOOS_BETA: f64 = 1e-5;

/// The comparisons of one ranking draw errors for at most so many differences of layers, which takes about two seconds.
/// One that needs more than its share takes Bonferroni's bound.
const MOST_DIFFERENCES: usize = 1 << 21;

/// The cosine between a fixed direction and a random one that is reached with this chance.
fn critical_cosine(tail: f64, dimensions: usize) -> f64 {
    let t = Student::new(dimensions - 1).critical(tail);
    t / (t * t + (dimensions - 1) as f64).sqrt()
}

/// The inverse of [`critical_cosine`].
fn tail_of_cosine(cosine: f64, dimensions: usize) -> f64 {
    let t = cosine * ((dimensions - 1) as f64 / (1.0 - cosine * cosine).max(0.0)).sqrt();
    Student::new(dimensions - 1).tail(t)
}

/// The chance beyond each end of an interval, if so many `layers` are to be held at once with the chance `level`.
fn bonferroni_tail(level: f64, layers: usize) -> f64 {
    (1.0 - level) / (2 * layers) as f64
}

/// Half the width of intervals that hold so many `layers` at once with the chance `level`, whatever their correlations.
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
    place: usize,
}

impl<'a> Layer<'a> {
    /// All of a model's layers, with the closest first.
    fn all(model: &'a Estimates) -> Vec<Self> {
        let mut layers = Vec::from_iter((0..model.means.len()).map(|place| Self { model, place }));
        layers.sort_by(|a, b| b.mean().total_cmp(&a.mean()));
        layers
    }

    fn mean(self) -> f64 {
        self.model.means[self.place]
    }

    fn draws(self) -> &'a [f32] {
        self.model.draws(self.place)
    }

    /// The spread of its difference from another layer.
    fn spread(self, other: Self) -> Spread {
        self.model.sampling.spread(
            &self.model.deviations[self.place],
            &other.model.deviations[other.place],
        )
    }
}

/// The tests of one ranking.
pub struct BestLayerTests<'a> {
    pub sampling: &'a Sampling,
    student: Student,
    /// Scores that differ by no more than this are equal but for rounding.
    rounding: f64,
    zero: Estimates<'a>,
}

impl<'a> BestLayerTests<'a> {
    pub fn new(sampling: &'a Sampling, rounding: f64) -> Self {
        let student = Student::new(sampling.degrees_of_freedom());
        Self {
            sampling,
            student,
            rounding,
            zero: Estimates::zero(sampling),
        }
    }

    /// The two-sided p-value of the difference between two models' best layers. `closer` has the closer one. The test in
    /// the other direction then has a t of at most 0, so it need not be made.
    ///
    /// `comparisons` is the number of pairs in the whole ranking.
    pub fn p_differs(&self, closer: &Estimates, other: &Estimates, comparisons: usize) -> f64 {
        (2.0 * self.p_closer(closer, other, MOST_DIFFERENCES / comparisons)).min(1.0)
    }

    /// The one-sided p-value of a model's best layer lying above 0.
    pub fn p_above_zero(&self, model: &Estimates) -> f64 {
        self.p_closer(model, &self.zero, usize::MAX)
    }

    /// Half the width of the best layer's interval. Such intervals hold all of the model's layers at once with the chance `level`.
    pub fn half_width(&self, model: &Estimates, level: f64) -> f64 {
        let layers = Layer::all(model);
        let zero = Layer {
            model: &self.zero,
            place: 0,
        };
        let least_tail = bonferroni_tail(level, layers.len());
        let unadjusted_tail = (1.0 - level) / 2.0;
        let draws_outside = ((1.0 - level) * DIRECTIONS as f64) as usize;
        let tail = if layers.len() == 1 || draws_outside < FEWEST_DRAWS {
            least_tail
        } else {
            let cosine = cosine_reached_by(draws_outside, &layers, zero);
            tail_of_cosine(cosine, self.sampling.dimensions()).clamp(least_tail, unadjusted_tail)
        };
        self.student.critical(tail) * layers[0].spread(zero).standard_error
    }

    /// The one-sided p-value of some layer of `model` being closer than every layer of `rival`.
    fn p_closer(&self, model: &Estimates, rival: &Estimates, most_differences: usize) -> f64 {
        let layers = Layer::all(model);
        let rivals = Layer::all(rival);
        let unadjusted = self.student.tail(self.largest_lead(&layers, &rivals));
        let bonferroni = layers.len() as f64 * unadjusted;
        let expected_draws = bonferroni * (2 * DIRECTIONS) as f64;
        if layers.len() == 1 || unadjusted >= 0.5 || expected_draws < FEWEST_DRAWS as f64 {
            return bonferroni.min(1.0);
        }
        // Under the null hypothesis, no layer beats the rival's truly best one. Which that is, is not known.
        let cosine = critical_cosine(unadjusted, self.sampling.dimensions());
        let ruled_out_at = self.student.critical(BERGER_BOOS_BETA / rivals.len() as f64);
        let contenders = Vec::from_iter(
            rivals
                .iter()
                .filter(|&&rival| self.t(rivals[0], rival) < ruled_out_at),
        );
        if layers.len() * contenders.len() > most_differences {
            return bonferroni.min(1.0);
        }
        let chances = contenders
            .into_iter()
            .map(|&rival| chance_of_reaching(&layers, rival, cosine, bonferroni));
        let reached = chances.fold(0.0, f64::max);
        (reached + BERGER_BOOS_BETA).clamp(unadjusted, bonferroni.min(1.0))
    }

    /// The t statistic of one layer less another.
    fn t(&self, layer: Layer, other: Layer) -> f64 {
        let difference = layer.mean() - other.mean();
        if difference.abs() <= self.rounding {
            0.0
        } else {
            difference / layer.spread(other).standard_error
        }
    }

    /// The largest over `layers` of the least over `rivals` of their t statistics.
    fn largest_lead(&self, layers: &[Layer], rivals: &[Layer]) -> f64 {
        let mut largest = f64::NEG_INFINITY;
        for &layer in layers {
            let mut least = f64::INFINITY;
            for &rival in rivals {
                least = least.min(self.t(layer, rival));
                // The closest layers come first on both sides, so most layers drop out at once.
                if least <= largest {
                    break;
                }
            }
            largest = largest.max(least);
        }
        largest
    }
}

/// The cosine that some layer's error reaches, in either direction, in so many of the draws.
fn cosine_reached_by(draws: usize, layers: &[Layer], zero: Layer) -> f64 {
    let mut largest = vec![0.0_f32; DIRECTIONS];
    for layer in layers {
        let length = layer.spread(zero).length as f32;
        for (largest, draw) in largest.iter_mut().zip(layer.draws()) {
            *largest = largest.max(draw.abs() / length);
        }
    }
    let (_, &mut cosine, _) = largest.select_nth_unstable_by(draws - 1, |a, b| b.total_cmp(a));
    cosine.into()
}

/// The chance that some layer's lead over `rival` reaches `cosine` by error alone. `bonferroni` is the expected number of
/// layers that do.
fn chance_of_reaching(layers: &[Layer], rival: Layer, cosine: f64, bonferroni: f64) -> f64 {
    // Each direction gives two draws, since its opposite is as likely.
    let mut reaching = vec![0_u32; 2 * DIRECTIONS];
    let (along, opposite) = reaching.split_at_mut(DIRECTIONS);
    for layer in layers {
        let threshold = (cosine * layer.spread(rival).length) as f32;
        let leads = layer
            .draws()
            .iter()
            .zip(rival.draws())
            .map(|(draw, rival_draw)| draw - rival_draw);
        for ((lead, along), opposite) in leads.zip(&mut *along).zip(&mut *opposite) {
            *along += u32::from(lead > threshold);
            *opposite += u32::from(-lead > threshold);
        }
    }
    let all_draws = reaching.len() as f64;
    let draws = reaching.iter().filter(|&&layers| layers > 0).count();
    if draws < FEWEST_DRAWS {
        // The chance is surely below this, whatever so few draws say.
        return (2 * FEWEST_DRAWS) as f64 / all_draws;
    }
    // The number of layers that reach the cosine has a known mean, which makes it a control variate. Its weight is the one
    // that leaves the least variance.
    let sum = reaching.iter().map(|&layers| u64::from(layers)).sum::<u64>() as f64;
    let sum_of_squares = reaching
        .iter()
        .map(|&layers| u64::from(layers).pow(2))
        .sum::<u64>() as f64;
    let weight = sum * sum / (draws as f64 * sum_of_squares);
    draws as f64 / all_draws * (bonferroni * all_draws / sum).powf(weight)
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, Array3};

    use super::*;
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
}
