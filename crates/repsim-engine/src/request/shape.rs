//! The size of a *zoo*, which is all of a run's models, and which of its layers are scored against which.
//!
//! All layers are numbered in one list, model by model. A *result* is a matrix of scores, with layers as its rows and
//! as its columns. With 5 layers and `against` = 2, its rows are the layers 0 to 2, and its columns are the layers 3
//! and 4. With `against` = 0, every layer is both a row and a column.

use std::ops::Range;

use repsim_core::{Design, Error, Layer, Result, Slots};
use repsim_io::{Dataset, LayerName};
use serde::{Deserialize, Serialize};

/// The size of a zoo.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    /// The number of samples, which is the same for every layer.
    pub samples: usize,
    /// Each layer's number of columns of activations, or 0 for a precomputed RDM.
    pub features: Vec<usize>,
    /// Whether each layer is a precomputed RDM.
    pub rdms: Vec<bool>,
    /// Whether the models that the others are scored against are targets, such as brain regions, whose layers are
    /// subjects.
    pub subjects: bool,
    /// How the samples depend on each other.
    pub design: Design,
    /// How many layers, at the end, the others are scored against. If it is 0, all pairs of layers are scored.
    pub against: usize,
    /// Whether some RDM lacks a distance.
    pub has_gaps: bool,
    /// Each model's layers: the rows' models, then those that they are scored against. It follows from the layers' names.
    #[serde(skip)]
    pub models: Vec<Range<usize>>,
    /// All layers, with each model's sorted by depth. So the range `models[m]` of this list has model m's layers, shallowest first.
    #[serde(skip)]
    pub layers_in_depth_order: Vec<usize>,
}

impl Shape {
    /// The shape of a zoo, which must have a layer to score, and the same samples in all.
    pub fn of(zoo: &Dataset) -> Result<Self> {
        let entries = &zoo.entries;
        if entries.len() <= zoo.against {
            return Err(Error::input("there are no layers to score"));
        }
        let samples = entries[0].layer.samples();
        for entry in entries {
            let is_empty = samples * entry.layer.features() == 0;
            if entry.layer.samples() != samples || is_empty {
                return Err(Error::input(format!(
                    "{} is empty, or does not have {samples} samples",
                    entry.full_name()
                )));
            }
        }
        let features_of = |layer: &Layer| if layer.is_rdm() { 0 } else { layer.features() };
        let mut shape = Self {
            samples,
            features: entries.iter().map(|entry| features_of(&entry.layer)).collect(),
            rdms: entries.iter().map(|entry| entry.layer.is_rdm()).collect(),
            subjects: zoo.subjects,
            design: zoo.design.clone(),
            against: zoo.against,
            has_gaps: zoo.has_gaps,
            models: Vec::new(),
            layers_in_depth_order: Vec::new(),
        };
        shape.find_models(
            &zoo.names(),
            &Vec::from_iter(entries.iter().map(|entry| entry.depth)),
        );
        Ok(shape)
    }

    /// Fills in `models` and `layers_in_depth_order`.
    pub(crate) fn find_models(&mut self, layers: &[LayerName], depths: &[usize]) {
        // The two sides are cut into models separately, so that no model spans both.
        let (row_layers, against_layers) = layers.split_at(self.result_rows());
        self.models.clear();
        let mut start = 0;
        for side in [row_layers, against_layers] {
            for model in side.chunk_by(|a, b| a.model == b.model) {
                self.models.push(start..start + model.len());
                start += model.len();
            }
        }
        self.layers_in_depth_order = Vec::from_iter(0..layers.len());
        for model in &self.models {
            self.layers_in_depth_order[model.clone()].sort_by_key(|&layer| depths[layer]);
        }
    }

    /// The layers of each model in a result's rows.
    pub fn row_models(&self) -> &[Range<usize>] {
        &self.models[..self.row_model_count()]
    }

    /// The layers of each model in a result's columns. A ranking calls these models its targets.
    pub fn column_models(&self) -> &[Range<usize>] {
        if self.against == 0 {
            return self.row_models();
        }
        &self.models[self.row_model_count()..]
    }

    fn row_model_count(&self) -> usize {
        self.models
            .partition_point(|model| model.end <= self.result_rows())
    }

    /// The index in `models` of a layer's model.
    pub fn model_of(&self, layer: usize) -> usize {
        self.models.partition_point(|model| model.end <= layer)
    }

    /// The model with these `layers`, as a zoo of its own.
    pub(crate) fn of_model(&self, layers: &Range<usize>) -> Self {
        let only_model = 0..layers.len();
        Self {
            features: self.features[layers.clone()].to_vec(),
            rdms: self.rdms[layers.clone()].to_vec(),
            subjects: false,
            design: self.design.clone(),
            against: 0,
            models: vec![only_model],
            layers_in_depth_order: self.layers_in_depth_order[layers.clone()]
                .iter()
                .map(|layer| layer - layers.start)
                .collect(),
            ..*self
        }
    }

    /// The number of layers on both sides.
    pub fn layers(&self) -> usize {
        self.features.len()
    }

    /// The numbers of rows and of columns in a result.
    pub fn result_size(&self) -> (usize, usize) {
        (self.result_rows(), self.result_columns())
    }

    /// The number of a result's rows, which are the first layers.
    pub fn result_rows(&self) -> usize {
        self.layers() - self.against
    }

    /// The number of a result's columns, which are the last layers.
    pub fn result_columns(&self) -> usize {
        if self.against == 0 {
            self.layers()
        } else {
            self.against
        }
    }

    /// The layer of a result's column.
    pub fn column_layer(&self, column: usize) -> usize {
        self.layers() - self.result_columns() + column
    }

    pub(crate) fn is_rdm(&self, layer: usize) -> bool {
        self.rdms[layer]
    }

    /// The most features of any layer.
    pub(crate) fn widest(&self) -> usize {
        self.features.iter().copied().max().unwrap_or(0)
    }

    /// The number of pairs i < j of samples.
    pub(crate) fn sample_pairs(&self) -> usize {
        self.samples * (self.samples - 1) / 2
    }

    /// The pairs of models that a measure needs.
    pub(crate) fn slots_of_models(&self, symmetric: bool) -> Slots {
        let rows = self.row_models().len();
        let columns = self.column_models().len();
        match self.against {
            0 if symmetric => Slots::Triangle(rows),
            0 => Slots::Square(rows),
            _ => Slots::Against { rows, columns },
        }
    }

    /// The pairs of layers that a symmetric measure needs.
    pub(crate) fn symmetric_slots(&self) -> Slots {
        self.slots(true)
    }

    /// The pairs of layers that a measure needs. Each pair's *slot* is its index in the measure's flat list of scores.
    pub(crate) fn slots(&self, symmetric: bool) -> Slots {
        match self.against {
            0 if symmetric => Slots::Triangle(self.layers()),
            0 => Slots::Square(self.layers()),
            columns => Slots::Against {
                rows: self.result_rows(),
                columns,
            },
        }
    }
}
