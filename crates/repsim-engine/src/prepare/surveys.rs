//! What one look at each layer finds.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rayon::prelude::*;
use repsim_core::{Backend, Layer, Precision, Result, RowNorm, Survey, Undefined};
use serde::{Deserialize, Serialize};

use super::Health;
use super::order::{Order, sampled_distances};
use super::promotion::{are_nearly_equal, may_be_equidistant};
use super::rdm::{Extent, KNOTS};
use crate::plan::Plan;
use crate::request::{Request, Shape};

/// How many values are picked at a time to find [orders](Order), unless each thread's layer makes it more. A GPU sends them
/// in one download.
const PICKED_VALUES: usize = 1 << 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Surveys {
    /// Under each row norm that the plan needs.
    activations: BTreeMap<(usize, RowNorm), Result<Survey, Undefined>>,
    /// Under those by which it orders distances.
    orders: BTreeMap<(usize, RowNorm), Order>,
    /// Those whose distances are so nearly equal that the precision would lose their differences.
    equidistant: BTreeSet<(usize, RowNorm)>,
    rdms: BTreeMap<usize, Result<Extent, Undefined>>,
    /// The [hash](repsim_io::Contents) of each layer's values.
    pub contents: BTreeMap<usize, u64>,
}

impl Surveys {
    /// Surveys the layers `own`.
    pub fn take(
        backend: &dyn Backend,
        norms: &[RowNorm],
        ordered: &[RowNorm],
        layers: &[Layer],
        own: Range<usize>,
    ) -> Result<Self> {
        let (rdms, others): (Vec<usize>, Vec<usize>) = own.partition(|&layer| layers[layer].is_rdm());
        let mut surveys = Self::default();
        for layer in rdms {
            surveys.rdms.insert(layer, Extent::of(&layers[layer])?);
        }
        let batch = Vec::from_iter(others.iter().map(|&layer| &layers[layer]));
        for &norm in norms.iter().filter(|_| !batch.is_empty()) {
            let found = backend
                .survey(&batch, norm)?
                .into_iter()
                .map(|found| found.map_err(|flaw| flaw.reason));
            surveys
                .activations
                .extend(others.iter().map(|&layer| (layer, norm)).zip(found));
        }
        surveys.find_equidistant(backend, layers)?;
        if !ordered.is_empty() {
            for alike in others.chunk_by(|&a, &b| layers[a].features() == layers[b].features()) {
                let fitting = PICKED_VALUES / Order::sample_values(&layers[alike[0]]);
                for batch in alike.chunks(fitting.max(rayon::current_num_threads())) {
                    surveys.find_orders(backend, ordered, layers, batch)?;
                }
            }
        }
        Ok(surveys)
    }

    fn find_equidistant(&mut self, backend: &dyn Backend, layers: &[Layer]) -> Result<()> {
        let precision = backend.precision();
        for (&(layer, norm), survey) in &self.activations {
            let Some(survey) = survey
                .as_ref()
                .ok()
                .filter(|survey| may_be_equidistant(survey, precision))
            else {
                continue;
            };
            let source = &layers[layer];
            let picked = backend.pick_rows(&[source], &Order::sample(source))?.concat();
            if are_nearly_equal(
                &sampled_distances(source, &picked, norm, survey),
                precision,
                source.features(),
            ) {
                self.equidistant.insert((layer, norm));
            }
        }
        Ok(())
    }

    /// For a batch of surveyed layers with one width.
    fn find_orders(
        &mut self,
        backend: &dyn Backend,
        norms: &[RowNorm],
        layers: &[Layer],
        batch: &[usize],
    ) -> Result<()> {
        let sources = Vec::from_iter(batch.iter().map(|&layer| &layers[layer]));
        let picked = backend.pick_rows(&sources, &Order::sample(sources[0]))?;
        let precision = backend.precision();
        for &norm in norms {
            let orders = batch.par_iter().zip(&picked).filter_map(|(&layer, picked)| {
                let survey = self.activations.get(&(layer, norm))?.as_ref().ok()?;
                let order = Order::of(&layers[layer], picked, norm, survey, precision);
                Some((
                    (layer, norm),
                    if self.equidistant.contains(&(layer, norm)) {
                        order.promoted()
                    } else {
                        order
                    },
                ))
            });
            self.orders.par_extend(orders);
        }
        Ok(())
    }

    /// Whether a layer has been surveyed.
    pub fn has(&self, layer: usize) -> bool {
        self.rdms.contains_key(&layer) || self.activations.contains_key(&(layer, RowNorm::None))
    }

    /// The size of all of a zoo's.
    pub fn bytes(shape: &Shape, norms: usize) -> u64 {
        let each = |&width: &usize| {
            8 * (norms * (3 * shape.samples + 4 * width) + if width == 0 { KNOTS } else { 0 })
        };
        shape.features.iter().map(each).sum::<usize>() as u64
    }

    /// Those of some layers, which are numbered anew from `first`.
    pub fn moved(&self, layers: Range<usize>, first: usize) -> Self {
        let keys = (layers.start, RowNorm::None)..(layers.end, RowNorm::None);
        let place = |layer: usize| first + layer - layers.start;
        let key = |&(layer, norm): &(usize, RowNorm)| (place(layer), norm);
        Self {
            activations: self
                .activations
                .range(keys.clone())
                .map(|(old, survey)| (key(old), survey.clone()))
                .collect(),
            orders: self
                .orders
                .range(keys.clone())
                .map(|(old, &order)| (key(old), order))
                .collect(),
            equidistant: self.equidistant.range(keys).map(key).collect(),
            rdms: self
                .rdms
                .range(layers.clone())
                .map(|(&layer, extent)| (place(layer), extent.clone()))
                .collect(),
            contents: BTreeMap::new(),
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.activations.extend(other.activations);
        self.orders.extend(other.orders);
        self.equidistant.extend(other.equidistant);
        self.rdms.extend(other.rdms);
        self.contents.extend(other.contents);
    }

    pub fn of<'a>(&'a self, plan: &'a Plan, layer: usize) -> Surveyed<'a> {
        Surveyed {
            surveys: self,
            request: &plan.request,
            samples: plan.shape.samples,
            layer,
        }
    }

    pub fn health(&self, layer: usize) -> Health {
        match self.rdms.get(&layer) {
            Some(found) => Health::of_rdm(found.as_ref().err().copied()),
            None => Health::of(self.activations[&(layer, RowNorm::None)].as_ref().ok()),
        }
    }
}

/// What is known of one layer.
#[derive(Clone, Copy)]
pub struct Surveyed<'a> {
    surveys: &'a Surveys,
    pub request: &'a Request,
    pub samples: usize,
    layer: usize,
}

impl<'a> Surveyed<'a> {
    /// The survey of a layer of activations, if it has no flaw.
    pub fn sound(self, norm: RowNorm) -> Result<&'a Survey, Undefined> {
        self.surveys.activations[&(self.layer, norm)]
            .as_ref()
            .map_err(|&reason| reason)
    }

    /// The same, if it also has `fewest` samples and they differ.
    pub fn varied(self, norm: RowNorm, fewest: usize) -> Result<&'a Survey, Undefined> {
        let survey = self.sound(norm)?;
        match survey.peak() {
            _ if survey.norms.len() < fewest => Err(Undefined::TooFewSamples),
            0.0 => Err(Undefined::Constant),
            // Unit rows that differ by no more than the rounding of their normalisation.
            peak if norm != RowNorm::None && peak < 4.0 * f64::EPSILON => Err(Undefined::ConstantRdm),
            _ if survey.outruns(Precision::F64) => Err(Undefined::RangeTooWide),
            _ => Ok(survey),
        }
    }

    /// The survey of a layer that varies, for a preparation that works in f64 and so minds no range of values.
    pub fn in_any_range(self) -> Result<&'a Survey, Undefined> {
        match self.varied(RowNorm::None, 2) {
            Err(Undefined::RangeTooWide) => self.sound(RowNorm::None),
            survey => survey,
        }
    }

    /// How its distances are put in order, if some measure does that.
    pub fn order(self, norm: RowNorm) -> Order {
        self.surveys
            .orders
            .get(&(self.layer, norm))
            .copied()
            .unwrap_or_default()
    }

    /// Whether its distances are so nearly equal that their differences need f64.
    pub fn is_equidistant(self, norm: RowNorm) -> bool {
        self.surveys.equidistant.contains(&(self.layer, norm))
    }

    /// Whether its products or distances need f64: they are nearly equal, or many would underflow beside the largest.
    pub fn needs_f64_for_values(self, norm: RowNorm) -> bool {
        let Some(Ok(survey)) = self.surveys.activations.get(&(self.layer, norm)) else {
            return false;
        };
        let precision = self.request.precision;
        precision != Precision::F64 && (self.is_equidistant(norm) || survey.outruns(precision))
    }

    /// The precision of its products.
    pub fn precision(self, is_promoted: bool) -> Precision {
        if is_promoted {
            Precision::F64
        } else {
            self.request.precision
        }
    }

    /// The extent of a layer that is a precomputed RDM.
    pub fn rdm(self) -> Result<Option<&'a Extent>, Undefined> {
        self.surveys
            .rdms
            .get(&self.layer)
            .map(|found| found.as_ref().map_err(|&reason| reason))
            .transpose()
    }
}

/// Work that goes through each layer's samples, on all threads. A GPU would wait longer for one thread than it takes
/// to score the layers.
pub fn for_each_layer<T: Send>(plan: &Plan, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    const SAMPLES_PER_TASK: usize = 1 << 13;
    let layers = (0..plan.shape.layers()).into_par_iter();
    layers
        .with_min_len(SAMPLES_PER_TASK.div_ceil(plan.shape.samples))
        .map(&work)
        .collect()
}
