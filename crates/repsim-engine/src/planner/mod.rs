//! Chooses a run's sizes for its budgets, and cuts it into units and shards.

mod forecast;
mod memory;
mod shard;
mod units;

use bytesize::ByteSize;
use repsim_core::{Error, Measure, Result};

pub use forecast::Forecast;
pub use memory::PROCESS_BYTES;
pub use shard::Shard;
pub use units::{CEILINGS, Task, Unit, layer_costs, unit_costs};

use crate::inference::{Orders, Resampler, resample};
use crate::measures;
use crate::plan::Plan;
use crate::prepare::sweep;
use crate::request::{DeviceKind, Hardware, Request, Shape};

/// A larger stack is no faster.
const MOST_STACK_BYTES: u64 = 4 << 30;

impl Plan {
    /// Chooses the largest tile that fits the host's memory and the GPU's, unless `tile` is given.
    pub fn new(
        request: Request,
        shape: Shape,
        device: DeviceKind,
        hardware: &Hardware,
        tile: Option<usize>,
    ) -> Result<Self> {
        let samples = shape.samples;
        let memory = hardware.memory();
        let gpu_memory = hardware.gpu_memory(device);
        let mut plan = Self {
            request,
            shape,
            device,
            memory,
            gpu_memory,
            tile: tile.unwrap_or(16).max(1),
            resample_batch: 1,
            unpacked: 0,
            prior_run: None,
        };
        plan.check()?;
        plan.check_statistics()?;
        if tile.is_none() {
            // A diagonal tile costs a GPU as much as a full one, so there they stay a small part of all.
            let largest = if device == DeviceKind::Cuda && samples > 16_384 {
                2048
            } else {
                1024
            };
            // Small tiles are not always the leanest, since the list of units grows as they shrink.
            let even = |edge: usize| samples.div_ceil(samples.div_ceil(edge)).next_multiple_of(16);
            let trials = (16..=largest).rev().step_by(16).map(|edge| Self {
                tile: even(edge),
                ..plan.clone()
            });
            let fits = |trial: &Self| {
                let needs = trial.needs();
                let half = memory.saturating_sub(trial.held()) / 2;
                // Tiles below 256 lose too much speed to be worth their shorter units.
                let flops = sweep::gram_flops(trial) / trial.shape.sample_pairs().max(1) as f64
                    * trial.tile_len() as f64;
                needs.stacks <= MOST_STACK_BYTES
                    && (flops <= 2.0 * trial.unit_flops() || trial.tile <= 256)
                    && trial.host_stacks(&needs) + needs.unit <= half
                    && needs.scratch <= half
            };
            let on_gpu = trials.filter(|trial| trial.fits_gpu(gpu_memory));
            plan.tile = on_gpu
                .clone()
                .find(fits)
                .or_else(|| on_gpu.min_by_key(Self::least_memory))
                .map_or(16, |trial| trial.tile);
        }
        plan.budget(memory)?;
        plan.check_gpu()?;
        let budget = memory - plan.held();
        if plan.request.bootstrap.is_some() {
            let fits = |batch: &usize| {
                let trial = Self {
                    resample_batch: *batch,
                    ..plan.clone()
                };
                trial.needs().unit <= (budget / 8).min(1 << 30)
                    && trial.budget(memory).is_ok()
                    && trial.fits_gpu(gpu_memory)
            };
            let counts = plan
                .request
                .measures
                .iter()
                .map(|&measure| resample::count(&plan, measure));
            let most = counts.max().unwrap_or(1).max(1);
            plan.resample_batch = [240, 96, 48, 20, 10, 4, 2]
                .map(|batch| most.min(batch))
                .into_iter()
                .find(fits)
                .unwrap_or(1);
        }
        Ok(plan)
    }

    /// Fails if the options are out of range, or do not suit the zoo.
    pub(crate) fn check(&self) -> Result<()> {
        self.request.check()?;
        if self.shape.subjects && self.shape.against == 0 {
            return Err(Error::input(
                "⟦subjects⟧ says that the layers of ⟦against⟧ are subjects, so it needs that too",
            ));
        }
        if self.request.per_target && self.shape.against == 0 {
            return Err(Error::input(
                "⟦per_target⟧ gives a score for each column of ⟦against⟧, so it needs that too",
            ));
        }
        self.dependence().check(&self.request)?;
        let other = self
            .request
            .measures
            .iter()
            .find(|measure| !matches!(measure, Measure::Rsa(..)));
        if let Some(measure) =
            other.filter(|_| (0..self.shape.layers()).any(|layer| self.shape.is_rdm(layer)))
        {
            return Err(Error::input(format!(
                "{measure} needs activations, and only RSA can score a precomputed RDM; give ⟦measures rsa⟧, or another rsa-METRIC-METHOD"
            )));
        }
        measures::groups(self)
            .iter()
            .try_for_each(|group| group.check(self))
    }

    /// Fails if the design leaves a statistic too little to work with. A finished folder is not held to this.
    fn check_statistics(&self) -> Result<()> {
        let dependence = self.dependence();
        dependence.check_folds_from_labels()?;
        if self.request.permutations.is_some() {
            Orders::check(&dependence)?;
        }
        self.request
            .bootstrap
            .map_or(Ok(()), |asked| Resampler::new(&dependence).check(asked.method))
    }

    fn check_gpu(&self) -> Result<()> {
        let mut sizes = (20..62).map(|bits| 1 << bits);
        match sizes
            .find(|&size| self.fits_gpu(size))
            .filter(|_| !self.fits_gpu(self.gpu_memory))
        {
            Some(enough) => Err(Error::input(format!(
                "{} of GPU memory is too small for this run with tiles of {} samples; use a GPU of {} and give that as \
                 ⟦gpu_memory⟧, or give fewer layers, or ⟦device cpu⟧",
                ByteSize(self.gpu_memory),
                self.tile.min(self.shape.samples),
                ByteSize(enough),
            ))),
            None => Ok(()),
        }
    }
}
