//! What a plan takes on the host and on a GPU.

use std::collections::HashSet;

use bytesize::ByteSize;
use repsim_core::{Error, Result, RowNorm};
use repsim_cuda::Shares;
pub use repsim_io::PROCESS_BYTES;

use crate::inference::ceiling::Ceiling;
use crate::inference::{resample, shuffle, summary};
use crate::measures;
use crate::plan::{MemoryBudget, Needs, Plan};
use crate::prepare::Surveys;
use crate::request::DeviceKind;

impl Plan {
    pub(super) fn fits_gpu(&self, gpu_memory: u64) -> bool {
        let needs = self.needs();
        let shares = Shares::of(gpu_memory);
        self.device == DeviceKind::Cpu
            || needs.stacks <= shares.stacks && needs.stacks + needs.gpu_scratch <= shares.work
    }

    /// The most GPU memory that the run cannot do without. A small zoo leaves most of its shares unused.
    pub(crate) fn gpu_peak(&self) -> u64 {
        let needs = self.needs();
        let shape = &self.shape;
        let matrices = self.request.measures.len() * shape.layers() * shape.sample_pairs();
        let everything = 8 * (matrices + shape.samples * shape.features.iter().sum::<usize>()) as u64;
        Shares::of(self.gpu_memory)
            .work
            .min(4 * (needs.stacks + needs.gpu_scratch + everything))
    }

    /// Shares out `memory`, which may differ from the budget that the plan was made for.
    pub(crate) fn budget(&self, memory: u64) -> Result<MemoryBudget> {
        let needs = self.needs();
        let least = self.least_memory();
        if memory < least {
            return Err(Error::input(format!(
                "a memory budget of {} is too small for one tile of {} samples; give ⟦memory {}MiB⟧ or more, or fewer layers",
                ByteSize(memory),
                self.tile.min(self.shape.samples),
                least.div_ceil(1 << 20),
            )));
        }
        let budget = memory - self.held() - needs.unit;
        let scratch = (budget / 2)
            .max(needs.scratch)
            .min(budget - self.host_stacks(&needs));
        let capacity = (self.device == DeviceKind::Cuda).then(|| Shares::of(self.gpu_memory).stacks);
        Ok(MemoryBudget {
            stacks: budget - scratch,
            scratch,
            capacity,
            alone: false,
        })
    }

    /// Fails if a worker cannot do the run within `memory`.
    pub fn check_memory(&self, memory: u64) -> Result<()> {
        self.budget(memory).map(drop)
    }

    pub(super) fn least_memory(&self) -> u64 {
        let needs = self.needs();
        self.held() + self.host_stacks(&needs) + needs.unit + needs.scratch
    }

    pub(super) fn host_stacks(&self, needs: &Needs) -> u64 {
        if self.device == DeviceKind::Cpu {
            needs.stacks
        } else {
            0
        }
    }

    /// Surveys and sums count twice, since a checkpoint is read whole before it is decoded.
    pub(super) fn held(&self) -> u64 {
        PROCESS_BYTES + 2 * self.survey_bytes() + 2 * self.sum_bytes() + self.needs().held
    }

    pub(super) fn survey_bytes(&self) -> u64 {
        Surveys::bytes(&self.shape, self.norms().len())
    }

    pub(super) fn sum_bytes(&self) -> u64 {
        let each = |&measure| {
            let slots = self.slots(measure).count();
            let chances = 6 * shuffle::count(self).min(1);
            12 * self.by_column_count(measure)
                + 16 * self.shape.layers()
                + 8 * slots * (2 + chances + resample::count(self, measure))
                + self.shuffled_summary_bytes()
        };
        self.request.measures.iter().map(each).sum::<usize>() as u64
    }

    /// For each summary of one measure: two sums over the shuffles, and the largest of their values.
    fn shuffled_summary_bytes(&self) -> usize {
        let each = 2 * size_of::<i128>() + shuffle::tail(self).max(1) * size_of::<f64>();
        self.request
            .permutations
            .map_or(0, |_| summary::count(self) * each)
    }

    /// What the results hold for pairs of models and for tests over stimuli, and what the merge takes to make that.
    pub(super) fn model_figure_bytes(&self) -> usize {
        let (rows, columns) = self.shape.result();
        let measures = &self.request.measures;
        let figures = self.request.bootstrap.map_or(0, |_| 2)
            + self.request.permutations.map_or(0, |_| shuffle::SUMMARY_FIGURES);
        // One measure's figures are there twice while they are gathered.
        let summaries = (measures.len() + 1) * summary::count(self) * figures;
        let resamples: usize = measures
            .iter()
            .map(|&measure| resample::kept(self, measure))
            .sum();
        let picked_slots = self.request.bootstrap.map_or(0, |_| 2 * rows * columns);
        size_of::<f64>() * (summaries + rows * columns * resamples + picked_slots)
    }

    /// Groups run one after another, so only what they hold adds up.
    pub(super) fn needs(&self) -> Needs {
        let (rows, cols) = self.shape.result();
        let parts = 1 + self.request.bootstrap.map_or(0, |_| 5) + self.request.permutations.map_or(0, |_| 10);
        let matrices = self.request.measures.len() * parts;
        let units = self
            .request
            .permutations
            .map_or(0, |asked| 256 * self.request.measures.len() * asked.count);
        let ceilings = Ceiling::all(self).map(|own| Needs {
            flops: 0.0,
            ..own.needs(self)
        });
        let survey = Needs {
            held: (8 * rows * cols * matrices + units + self.model_figure_bytes()) as u64,
            scratch: (288 * self.shape.widest() + (1 << 20)) as u64,
            gpu_scratch: 400 * self.shape.widest() as u64,
            ..Needs::default()
        };
        let mut groups = Vec::from_iter(
            measures::groups(self)
                .iter()
                .map(|own| (own.preparation(), own.needs(self))),
        );
        let mut prepared = HashSet::new();
        groups.sort_by_key(|(_, needs)| std::cmp::Reverse(needs.disk));
        let each = groups.into_iter().map(|(name, needs)| match name {
            Some(name) if !prepared.insert(name) => Needs {
                disk: 0,
                flops: 0.0,
                ..needs
            },
            _ => needs,
        });
        each.chain(ceilings).fold(survey, |all, one| Needs {
            held: all.held + one.held,
            stacks: all.stacks.max(one.stacks),
            unit: all.unit.max(one.unit),
            scratch: all.scratch.max(one.scratch),
            gpu_scratch: all.gpu_scratch.max(one.gpu_scratch),
            optional_bytes: all.optional_bytes.max(one.optional_bytes),
            disk: all.disk + one.disk,
            flops: all.flops + one.flops,
        })
    }

    /// The ways in which each layer is surveyed.
    pub(crate) fn norms(&self) -> Vec<RowNorm> {
        let mut norms: Vec<_> = measures::groups(self).iter().map(|group| group.norm()).collect();
        // The health checks are of the rows as they are stored.
        norms.push(RowNorm::None);
        norms.sort();
        norms.dedup();
        norms
    }

    /// Those under which its distances are put in order.
    pub(crate) fn ordered_norms(&self) -> Vec<RowNorm> {
        measures::groups(self)
            .iter()
            .filter(|group| group.goes_by_order())
            .map(|group| group.norm())
            .collect()
    }
}
