//! How often an interval holds the measure's expected value, by simulation.

use repsim_core::{Error, Layer, Measure, Precision, Result};
use repsim_engine::{Bootstrap, Device, Hardware, Interval, Request};

use crate::synthetic::related;

/// The size of a simulation.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Simulation {
    pub samples: usize,
    pub widths: [usize; 2],
    pub trials: u64,
    pub bootstrap: Bootstrap,
}

impl Simulation {
    fn trial(
        &self,
        measure: Measure,
        seed: u64,
        bootstrap: Option<Bootstrap>,
    ) -> Result<(f64, Option<Interval>)> {
        let layers: Vec<Layer> = related(seed, self.samples, &self.widths)
            .into_iter()
            .map(Layer::new)
            .collect();
        let request = Request {
            bootstrap,
            ..Request::new(&[measure], Precision::F32)
        };
        let hardware = Hardware {
            device: Device::Cpu,
            threads: Some(1),
            memory: Some(1 << 30),
            gpu_memory: None,
        };
        let score = crate::score(&layers, 1, request, &hardware, None)?[0].get(0, 0);
        score
            .map(|score| (score.value, score.interval))
            .ok_or_else(|| Error::failure("a pair has no score"))
    }

    /// The share of trials whose 95% interval holds the mean score of twice as many other trials.
    pub fn coverage(&self, measure: Measure) -> Result<f64> {
        let others = (self.trials..3 * self.trials).map(|seed| Ok(self.trial(measure, seed, None)?.0));
        let expected = others.sum::<Result<f64>>()? / (2 * self.trials) as f64;
        let mut held = 0.0;
        for seed in 0..self.trials {
            let (_, interval) = self.trial(measure, seed, Some(self.bootstrap.seed(seed)))?;
            held += f64::from(
                interval.is_some_and(|interval| (interval.low..=interval.high).contains(&expected)),
            );
        }
        Ok(held / self.trials as f64)
    }
}
