//! Gram, distance and kernel matrices from files to a file. A `spec` here is a path, or `FILE:TENSOR`.
//! The input X gives the result's rows, and W its columns.

use std::path::{Path, PathBuf};

use ndarray::Array2;
use repsim_core::{Layer, Source};
use repsim_engine::Control;
use repsim_engine::matrix::{Item, MatrixRun, NamedLayer};
use repsim_io::{Dataset, ReadBudget, ReadOptions};

use crate::{Error, Matrix, Options, Result};

/// A matrix from files to a `.npy` file, which may be larger than memory. Each input is a file that holds one array,
/// or `FILE:TENSOR`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MatrixFiles {
    /// The input that gives the rows.
    pub x: PathBuf,
    /// The input that gives the columns. Without it, X does.
    pub w: Option<PathBuf>,
    /// The result, in f32 unless the precision is f64.
    pub out: PathBuf,
    /// Whether X and W are (batch, rows, features), so that `X[i]` and `W[i]` give a matrix for each i.
    pub batch: bool,
    /// Whether to keep only the pairs i < j of X, as [`condensed`](crate::condensed) does.
    pub condensed: bool,
    /// What the axes of X or W are, as in [`ZooBuilder::axes`](crate::ZooBuilder::axes). They cannot go with `batch`.
    pub axes: Vec<String>,
    /// The file of the values for [`Matrix::sigmas`].
    pub sigmas: Option<PathBuf>,
    /// The file of the values for [`Matrix::relevances`].
    pub relevances: Option<PathBuf>,
    /// The file of the values for [`Matrix::omega`].
    pub omega: Option<PathBuf>,
}

/// A small array's shape and values.
fn read_whole(spec: &Path) -> Result<(Vec<usize>, Vec<f64>)> {
    let tensor = repsim_io::open_one(spec)?;
    Ok((tensor.shape().to_vec(), tensor.read_all()?))
}

/// A vector, or a matrix of one row or one column. `option` is named in the error.
fn read_list(option: &str, spec: &Path) -> Result<Vec<f64>> {
    let (shape, values) = read_whole(spec)?;
    if !matches!(shape[..], [_] | [_, 1] | [1, _]) {
        let cause = format!("its shape is {shape:?}, and {option} needs a list of numbers");
        return Err(Error::bad_file(spec, cause));
    }
    Ok(values)
}

/// The projection Ω of the exponential distance. It is features × r, where r is the dimension that it projects to.
fn read_omega(spec: &Path) -> Result<Array2<f64>> {
    let (shape, values) = read_whole(spec)?;
    let [rows, columns] = shape[..] else {
        let cause = format!("its shape is {shape:?}, and ⟦omega⟧ needs features × r");
        return Err(Error::bad_file(spec, cause));
    };
    Array2::from_shape_vec((rows, columns), values).map_err(Error::failure)
}

/// Each item of an array of (batch, rows, features).
fn open_batch(spec: &Path, budget: ReadBudget) -> Result<Vec<NamedLayer<'static>>> {
    let tensor = repsim_io::open_one_within(spec, budget)?;
    let shape = tensor.shape();
    if shape.len() < 3 || shape.contains(&0) {
        let cause = format!("its shape is {shape:?}, and ⟦batch⟧ needs (batch, rows, features)");
        return Err(Error::bad_file(spec, cause));
    }
    // Fails if the file records a checksum, and the values do not match it.
    tensor.verify()?;

    let batch_size = tensor.samples();
    let mut layers = Vec::new();
    for index in 0..batch_size {
        let name = format!("{}, item {index}", spec.display());
        layers.push(NamedLayer::new(name, Layer::new(tensor.at(index))));
    }
    Ok(layers)
}

/// Whether a declaration of axes names this input by its file or its tensor. For example, `y.mat=feature,sample` names
/// `data/y.mat`.
fn declaration_is_for(declaration: &str, spec: &Path) -> bool {
    let Some((name, _axes)) = declaration.rsplit_once('=') else {
        return false;
    };
    match spec.to_string_lossy().strip_suffix(name) {
        Some(before_name) => before_name.is_empty() || before_name.ends_with(['/', ':']),
        None => false,
    }
}

impl MatrixFiles {
    /// The matrix of X with itself.
    pub fn new(x: impl Into<PathBuf>, out: impl Into<PathBuf>) -> Self {
        Self {
            x: x.into(),
            out: out.into(),
            ..Self::default()
        }
    }

    /// Computes the kind of matrix that `matrix` describes, writes it, and gives its shape.
    /// The file appears whole or not at all.
    pub fn write(&self, matrix: &Matrix, options: &Options) -> Result<Vec<usize>> {
        let matrix = self.read_parameters(matrix.clone())?;
        let precision = options.request.precision;
        let control = options.control();
        let items = self.open_items(ReadBudget(options.hardware.memory_budget()), &control)?;
        self.check_may_write_out()?;

        let run = MatrixRun::new(
            &matrix,
            &items,
            self.condensed,
            precision,
            &options.hardware,
            &control,
        )?;
        let mut shape = Vec::new();
        if self.batch {
            shape.push(items.len());
        }
        shape.extend(run.shape());
        run.to_file(precision, &self.out, &shape)?;
        Ok(shape)
    }

    /// Reads the parameters that are in files into `matrix`. `named` records each file, for errors about its values.
    fn read_parameters(&self, mut matrix: Matrix) -> Result<Matrix> {
        if let Some(spec) = &self.sigmas {
            let sigmas = read_list("⟦sigmas⟧", spec)?;
            matrix = matrix.sigmas(sigmas).named("⟦sigmas⟧", spec);
        }
        if let Some(spec) = &self.relevances {
            let relevances = read_list("⟦relevances⟧", spec)?;
            matrix = matrix.relevances(relevances).named("⟦relevances⟧", spec);
        }
        if let Some(spec) = &self.omega {
            matrix = matrix.omega(read_omega(spec)?).named("⟦omega⟧", spec);
        }
        Ok(matrix)
    }

    /// The X and the W of each matrix to compute: one item, or with `batch` several.
    fn open_items(&self, budget: ReadBudget, control: &Control) -> Result<Vec<Item<'static>>> {
        let x_layers = self.open_input(&self.x, budget, control)?;
        let Some(w_spec) = &self.w else {
            return Ok(x_layers.into_iter().map(|x| Item { x, w: None }).collect());
        };
        let w_layers = self.open_input(w_spec, budget, control)?;
        if w_layers.len() != x_layers.len() {
            let cause = format!(
                "it is a batch of {}, but {} is a batch of {}",
                w_layers.len(),
                self.x.display(),
                x_layers.len()
            );
            return Err(Error::bad_file(w_spec, cause));
        }
        let pairs = x_layers.into_iter().zip(w_layers);
        Ok(pairs.map(|(x, w)| Item { x, w: Some(w) }).collect())
    }

    /// X or W: one layer, or with `batch` one for each matrix.
    fn open_input(
        &self,
        spec: &Path,
        budget: ReadBudget,
        control: &Control,
    ) -> Result<Vec<NamedLayer<'static>>> {
        if self.batch && !self.axes.is_empty() {
            return Err(Error::input(
                "⟦batch⟧ says what the axes are, so it cannot go with ⟦axes⟧",
            ));
        }
        if self.batch {
            return open_batch(spec, budget);
        }
        // The rows of X and W are not matched with each other, so no ids are looked for.
        let reading = ReadOptions {
            ids: Some("none".into()),
            axes: self.axes_of(spec),
            is_for_matrix: true,
            budget,
            ..ReadOptions::default()
        };
        let dataset = Dataset::of_specs(spec, None, &reading)?;
        // Passes the notes and warnings from reading the file to the caller's event handler.
        dataset.report_notices(control);
        Ok(vec![NamedLayer::new(
            spec.display().to_string(),
            dataset.layers().remove(0),
        )])
    }

    /// The declarations of axes for X or W: all but those that name only the other input.
    fn axes_of(&self, spec: &Path) -> Vec<String> {
        let mut declarations = Vec::new();
        for declaration in &self.axes {
            let is_for_x = declaration_is_for(declaration, &self.x);
            let is_for_w = self
                .w
                .as_ref()
                .is_some_and(|w| declaration_is_for(declaration, w));
            let is_for_neither = !is_for_x && !is_for_w;
            if declaration_is_for(declaration, spec) || is_for_neither {
                declarations.push(declaration.clone());
            }
        }
        declarations
    }

    /// Fails if `out` is one of the inputs, or exists and is not a `.npy` file. Any other `.npy` file may be replaced.
    fn check_may_write_out(&self) -> Result<()> {
        let Ok(out) = self.out.canonicalize() else {
            // No file is there to be replaced.
            return Ok(());
        };
        let optional_inputs = [&self.w, &self.sigmas, &self.relevances, &self.omega];
        for spec in optional_inputs.into_iter().flatten().chain([&self.x]) {
            let (file, _tensor) = repsim_io::split_spec(spec);
            if file.canonicalize().is_ok_and(|file| file == out) {
                return Err(Error::bad_file(&self.out, "⟦out⟧ would overwrite this input"));
            }
        }
        if !out.is_file() || self.out.extension().is_none_or(|extension| extension != "npy") {
            return Err(Error::bad_file(
                &self.out,
                "it exists and is not a .npy file, so ⟦out⟧ will not replace it",
            ));
        }
        Ok(())
    }
}
