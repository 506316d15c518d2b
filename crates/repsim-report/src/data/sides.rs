//! The sides of a map, with each model's layers by depth.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use repsim_engine::results::{Results, matched_depth};
use serde_json::{Value, json};

use super::labels::labels;

pub struct Layer<'a> {
    pub name: &'a str,
    pub label: String,
    /// Among all layers of the run.
    pub place: usize,
}

pub struct Model<'a> {
    pub name: &'a str,
    pub label: String,
    /// Its places in the side's layers.
    pub layers: Range<usize>,
}

pub struct Side<'a> {
    pub layers: Vec<Layer<'a>>,
    pub models: Vec<Model<'a>>,
    model_places: HashMap<&'a str, usize>,
}

impl<'a> Side<'a> {
    /// The rows and the columns.
    pub fn both(results: &'a Results) -> [Self; 2] {
        let names = &results.record.frozen.layers;
        let shape = &results.record.frozen.plan.shape;
        let model_labels = labels(names.iter().map(|name| &*name.model));
        shape.sides().map(|models| {
            let mut side = Self {
                layers: Vec::new(),
                models: Vec::new(),
                model_places: HashMap::new(),
            };
            for model in models {
                let name = &*names[model.start].model;
                let layer_labels = labels(names[model.clone()].iter().map(|name| &*name.layer));
                let start = side.layers.len();
                side.layers
                    .extend(shape.by_depth[model.clone()].iter().map(|&place| {
                        let name = &*names[place].layer;
                        Layer {
                            name,
                            label: layer_labels[name].clone(),
                            place,
                        }
                    }));
                side.model_places.insert(name, side.models.len());
                side.models.push(Model {
                    name,
                    label: model_labels[name].clone(),
                    layers: start..side.layers.len(),
                });
            }
            side
        })
    }

    pub fn place_of_model(&self, name: &str) -> usize {
        self.model_places[name]
    }

    /// The place in `layers` of a model's layer.
    pub fn place_of_layer(&self, model: usize, name: &str) -> Option<usize> {
        self.models[model]
            .layers
            .clone()
            .find(|&place| self.layers[place].name == name)
    }

    pub fn to_json(&self, results: &Results) -> Value {
        let mut models = Vec::new();
        let mut layers = Vec::new();
        for (place, model) in self.models.iter().enumerate() {
            layers.extend(self.layers[model.layers.clone()].iter().map(|layer| {
                json!({"name": layer.name, "label": layer.label, "model": place, "status": results.record.status(layer.place)})
            }));
            models.push(json!({"name": model.name, "label": model.label, "start": model.layers.start, "end": model.layers.end}));
        }
        json!({"models": models, "layers": layers})
    }

    /// For each number of layers here and each in `columns`, the depth there that matches each depth here.
    pub fn matched_depths(&self, columns: &Self) -> Value {
        let counts = |side: &Self| BTreeSet::from_iter(side.models.iter().map(|model| model.layers.len()));
        let mut all = json!({});
        for layers in counts(self) {
            for column_layers in counts(columns) {
                let depths = (0..layers).map(|depth| matched_depth(depth, layers, column_layers));
                all[format!("{layers},{column_layers}")] = depths.collect();
            }
        }
        all
    }
}
