//! Reads files into arrays, with repsim's readers.

use std::path::{Path, PathBuf};

use ndarray::{Array2, ArrayD};
use repsim_core::Source;
use repsim_io::{Dataset, Inputs, ReadOptions};

/// Reads the array that `FILE` or `FILE:TENSOR` names.
pub fn read(spec: &Path) -> ArrayD<f64> {
    let tensor = repsim_io::open_one(spec).unwrap();
    let values = tensor.read_f64(0..tensor.samples()).unwrap();
    ArrayD::from_shape_vec(tensor.shape(), values).unwrap()
}

/// Reads an array as samples × features, by flattening every axis after the first.
pub fn read_layer(spec: &Path) -> Array2<f64> {
    let array = read(spec);
    let samples = array.shape()[0];
    let features = array.len() / samples;
    array.into_shape_with_order((samples, features)).unwrap()
}

/// Reads every layer of a file or folder as a run would, each with its name `model/layer`.
pub fn read_layers(path: PathBuf, options: &ReadOptions) -> Vec<(String, Array2<f64>)> {
    let inputs = Inputs {
        zoo: vec![path],
        against: Vec::new(),
        read: options.clone(),
    };

    let mut layers = Vec::new();
    for entry in Dataset::open(&inputs).unwrap().entries {
        let samples = entry.layer.samples();
        let features = entry.layer.features();

        // There are two reads, so that one of them starts midway.
        let mut values = entry.layer.read_f64(0..3).unwrap();
        values.extend(entry.layer.read_f64(3..samples).unwrap());

        let name = format!("{}/{}", entry.model, entry.name);
        layers.push((name, Array2::from_shape_vec((samples, features), values).unwrap()));
    }
    layers
}
