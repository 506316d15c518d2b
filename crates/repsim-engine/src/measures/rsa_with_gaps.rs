//! RSA where RDMs lack some pairs of samples. Each two layers are correlated over the pairs that both have, and are
//! ranked among those alone.

use repsim_core::{Backend, Measure, Method, Metric, Result};

use super::Route;
use crate::prepare::listed::{List, Listed};
use crate::prepare::order::ranks;
use crate::routes::layer_pairs::LayerPairMeasure;
use crate::routes::sample_pairs::Inner;

pub struct WithGaps(pub Metric, pub Method);

pub fn route(metric: Metric, method: Method) -> Route {
    Route::layer_pairs(Measure::Rsa(metric, method), WithGaps(metric, method))
}

impl WithGaps {
    /// One layer's values or ranks where the other has a value too, less their mean.
    fn centred(&self, own: &List, other: &List) -> Vec<f64> {
        let mut values = own.values.clone();
        let is_shared = |&at: &usize| !(own.values[at].is_nan() || other.values[at].is_nan());
        ranks(
            &own.values,
            own.sorted.iter().map(|&at| at as usize).filter(is_shared),
            &mut values,
        );
        let mut places = 0..;
        values.retain(|_| places.next().is_some_and(|at| is_shared(&at)));
        let first = values.first().copied().unwrap_or(0.0);
        let peak = values.iter().fold(0.0, |peak, x| x.abs().max(peak));
        let scale = if self.1 == Method::Pearson { peak } else { 1.0 };
        let mean = values.iter().map(|x| (x - first) / scale).sum::<f64>() / values.len() as f64;
        values.iter_mut().for_each(|x| *x = (*x - first) / scale - mean);
        values
    }
}

impl LayerPairMeasure for WithGaps {
    type Prepared = Listed;
    const WITH_ITSELF: Option<f64> = None;

    fn prepare(&self) -> Listed {
        Listed {
            norm: self.0.into(),
            by_order: self.1 != Method::Pearson,
        }
    }

    fn score(&self, _: &dyn Backend, pairs: &[[&List; 2]]) -> Result<Vec<f64>> {
        let score = |&[x, y]: &[&List; 2]| {
            let a = self.centred(x, y);
            let b = self.centred(y, x);
            let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
            let m = a.len() as f64;
            match (Inner {
                ab: dot(&a, &b),
                aa: dot(&a, &a),
                bb: dot(&b, &b),
                pairs: m,
            })
            .cosine()
            {
                _ if m < 3.0 => f64::NAN,
                cosine if self.1 != Method::RhoA || cosine.is_nan() => cosine,
                _ => 12.0 * dot(&a, &b) / (m * m * m - m),
            }
        };
        Ok(pairs.iter().map(score).collect())
    }
}
