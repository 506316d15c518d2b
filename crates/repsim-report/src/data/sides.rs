//! The rows and the columns of a heat map: their models, and each model's layers by depth.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use repsim_engine::results::{Results, matched_depth};
use serde_json::{Value, json};

use super::labels::labels;

/// One row or column of a heat map. `label` is `name`, shortened to fit a figure.
pub struct Layer<'a> {
    pub name: &'a str,
    pub label: String,
    /// The layer's index among all layers of the run.
    pub run_index: usize,
}

pub struct Model<'a> {
    pub name: &'a str,
    pub label: String,
    /// The model's indices into `Side::layers`.
    pub layers: Range<usize>,
}

/// All rows, or all columns.
pub struct Side<'a> {
    pub layers: Vec<Layer<'a>>,
    pub models: Vec<Model<'a>>,
    model_indices: HashMap<&'a str, usize>,
}

impl<'a> Side<'a> {
    pub fn rows_and_columns(results: &'a Results) -> [Self; 2] {
        let frozen = &results.record.frozen;
        // Models are labelled together, so that a row and a column never share a label by chance.
        let model_labels = labels(frozen.layers.iter().map(|name| &*name.model));
        let shape = &frozen.plan.shape;
        [shape.row_models(), shape.column_models()].map(|models| Self::new(results, models, &model_labels))
    }

    /// Each of `models` is a range of the run's layers.
    fn new(results: &'a Results, models: &[Range<usize>], model_labels: &BTreeMap<&str, String>) -> Self {
        let names = &results.record.frozen.layers;
        // This list has all layers, sorted by depth within each model. So a model's range in it holds that model's layers.
        let layers_in_depth_order = &results.record.frozen.plan.shape.layers_in_depth_order;
        let mut side = Self {
            layers: Vec::new(),
            models: Vec::new(),
            model_indices: HashMap::new(),
        };

        for model in models {
            let layer_labels = labels(names[model.clone()].iter().map(|name| &*name.layer));
            let start = side.layers.len();
            for &run_index in &layers_in_depth_order[model.clone()] {
                let name = &*names[run_index].layer;
                let label = layer_labels[name].clone();
                side.layers.push(Layer {
                    name,
                    label,
                    run_index,
                });
            }

            let name = &*names[model.start].model;
            side.model_indices.insert(name, side.models.len());
            side.models.push(Model {
                name,
                label: model_labels[name].clone(),
                layers: start..side.layers.len(),
            });
        }
        side
    }

    /// The index into `models` of the model with this name.
    pub fn model_index(&self, name: &str) -> usize {
        self.model_indices[name]
    }

    /// The index into `layers` of a model's layer.
    pub fn layer_index(&self, model: usize, name: &str) -> Option<usize> {
        let mut indices = self.models[model].layers.clone();
        indices.find(|&index| self.layers[index].name == name)
    }

    pub fn to_json(&self, results: &Results) -> Value {
        let mut models = Vec::new();
        let mut layers = Vec::new();
        for (model_index, model) in self.models.iter().enumerate() {
            for layer in &self.layers[model.layers.clone()] {
                layers.push(json!({
                    "name": layer.name,
                    "label": layer.label,
                    "model": model_index,
                    "status": results.record.status(layer.run_index),
                }));
            }
            models.push(json!({
                "name": model.name,
                "label": model.label,
                "start": model.layers.start,
                "end": model.layers.end,
            }));
        }
        json!({"models": models, "layers": layers})
    }

    /// Which layers lie at the same relative depth, for each pair of sizes that a row model and a column model have.
    /// For example, the key "3,5" holds `[0, 2, 4]`: the 3 layers of a row model match layers 0, 2 and 4 of a column
    /// model of 5 layers.
    pub fn matched_depths(&self, columns: &Self) -> Value {
        let mut matches = json!({});
        for row_count in self.layer_counts() {
            for column_count in columns.layer_counts() {
                let depths = (0..row_count).map(|depth| matched_depth(depth, row_count, column_count));
                matches[format!("{row_count},{column_count}")] = depths.collect();
            }
        }
        matches
    }

    fn layer_counts(&self) -> BTreeSet<usize> {
        self.models.iter().map(|model| model.layers.len()).collect()
    }
}
