use std::path::{Path, PathBuf};

use ndarray::Array2;
use repsim_core::{Layer, Source};
use repsim_engine::Control;
use repsim_engine::matrix::{Item, MatrixRun};
use repsim_io::{Dataset, ReadBudget, ReadOptions};

use crate::{Error, Matrix, Options, Result};

/// A matrix from files to a `.npy` file, which may be larger than memory. Each input is a file that holds one array,
/// or `FILE:TENSOR`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MatrixFiles {
    /// Gives the rows.
    pub x: PathBuf,
    /// Gives the columns. Without it, X does.
    pub w: Option<PathBuf>,
    /// The result, in f32 unless the precision is f64.
    pub out: PathBuf,
    /// Whether X and W are (batch, rows, features), so that each pair of their items gives a matrix.
    pub batch: bool,
    /// Whether to keep only the pairs i < j of X, as [`condensed`](crate::condensed) does.
    pub condensed: bool,
    /// What the axes of X or W are, as in [`ZooBuilder::axes`](crate::ZooBuilder::axes). They cannot go with `batch`.
    pub axes: Vec<String>,
    /// Holds the values for [`Matrix::sigmas`].
    pub sigmas: Option<PathBuf>,
    /// Holds those for [`Matrix::relevances`].
    pub relevances: Option<PathBuf>,
    /// Holds those for [`Matrix::omega`].
    pub omega: Option<PathBuf>,
}

/// A small array's shape and values.
fn read_whole(spec: &Path) -> Result<(Vec<usize>, Vec<f64>)> {
    let tensor = repsim_io::open_one(spec)?;
    Ok((tensor.shape().to_vec(), tensor.read_all()?))
}

fn read_list(option: &str, spec: &Path) -> Result<Vec<f64>> {
    match read_whole(spec)? {
        (shape, values) if matches!(shape[..], [_] | [_, 1] | [1, _]) => Ok(values),
        (shape, _) => Err(Error::bad_file(
            spec,
            format!("its shape is {shape:?}, and {option} needs a list of numbers"),
        )),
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

    fn with_options(&self, mut matrix: Matrix) -> Result<Matrix> {
        if let Some(spec) = &self.sigmas {
            matrix = matrix
                .sigmas(read_list("⟦sigmas⟧", spec)?)
                .named("⟦sigmas⟧", spec);
        }
        if let Some(spec) = &self.relevances {
            matrix = matrix
                .relevances(read_list("⟦relevances⟧", spec)?)
                .named("⟦relevances⟧", spec);
        }
        if let Some(spec) = &self.omega {
            let (shape, values) = read_whole(spec)?;
            let [rows, cols] = shape[..] else {
                return Err(Error::bad_file(
                    spec,
                    format!("its shape is {shape:?}, and ⟦omega⟧ needs features × r"),
                ));
            };
            matrix = matrix
                .omega(Array2::from_shape_vec((rows, cols), values).map_err(Error::failure)?)
                .named("⟦omega⟧", spec);
        }
        Ok(matrix)
    }

    /// The declarations for one side: all but those that name the other side alone.
    fn axes_of(&self, spec: &Path) -> Vec<String> {
        let names = |declaration: &str, spec: &Path| {
            let Some((glob, _)) = declaration.rsplit_once('=') else {
                return false;
            };
            let is_whole_name = |before: &str| before.is_empty() || before.ends_with(['/', ':']);
            spec.to_string_lossy()
                .strip_suffix(glob)
                .is_some_and(is_whole_name)
        };
        let sides = || self.w.iter().chain([&self.x]);
        let applies =
            |declaration: &&String| names(declaration, spec) || !sides().any(|side| names(declaration, side));
        self.axes.iter().filter(applies).cloned().collect()
    }

    /// One side of every item.
    fn side(
        &self,
        spec: &Path,
        budget: ReadBudget,
        control: &Control,
    ) -> Result<Vec<(String, Layer<'static>)>> {
        if !self.batch {
            // The two sides of a matrix have samples of their own, so ids mean nothing here.
            let reading = ReadOptions {
                ids: Some("none".into()),
                axes: self.axes_of(spec),
                is_for_matrix: true,
                budget,
                ..ReadOptions::default()
            };
            let zoo = Dataset::of_specs(spec, None, &reading)?;
            zoo.announce(control);
            return Ok(vec![(spec.display().to_string(), zoo.layers().remove(0))]);
        }
        if !self.axes.is_empty() {
            return Err(Error::input(
                "⟦batch⟧ says what the axes are, so it cannot go with ⟦axes⟧",
            ));
        }
        let tensor = repsim_io::open_one_within(spec, budget)?;
        if tensor.shape().len() < 3 || tensor.shape().contains(&0) {
            return Err(Error::bad_file(
                spec,
                format!(
                    "its shape is {:?}, and ⟦batch⟧ needs (batch, rows, features)",
                    tensor.shape()
                ),
            ));
        }
        tensor.verify()?;
        Ok((0..tensor.samples())
            .map(|index| {
                (
                    format!("{}, item {index}", spec.display()),
                    Layer::new(tensor.at(index)),
                )
            })
            .collect())
    }

    /// An earlier result is replaced, but never an input or a file of another kind.
    fn check_out(&self) -> Result<()> {
        let Ok(out) = self.out.canonicalize() else {
            return Ok(());
        };
        let mut inputs = [&self.w, &self.sigmas, &self.relevances, &self.omega]
            .into_iter()
            .flatten()
            .chain([&self.x]);
        if inputs.any(|input| {
            repsim_io::split_spec(input)
                .0
                .canonicalize()
                .is_ok_and(|input| input == out)
        }) {
            return Err(Error::bad_file(&self.out, "⟦out⟧ would overwrite this input"));
        }
        if !out.is_file() || self.out.extension().is_none_or(|extension| extension != "npy") {
            return Err(Error::bad_file(
                &self.out,
                "it exists and is not a .npy file, so ⟦out⟧ will not replace it",
            ));
        }
        Ok(())
    }

    /// Computes and writes it, and gives its shape. The file appears whole or not at all.
    pub fn write(&self, matrix: &Matrix, options: &Options) -> Result<Vec<usize>> {
        let matrix = self.with_options(matrix.clone())?;
        let precision = options.request.precision;
        let control = &options.control();
        let budget = ReadBudget(options.hardware.memory());
        let xs = self.side(&self.x, budget, control)?;
        let ws = self
            .w
            .as_deref()
            .map(|w| self.side(w, budget, control))
            .transpose()?;
        if let Some((w, ws)) = self
            .w
            .as_ref()
            .zip(ws.as_ref())
            .filter(|(_, ws)| ws.len() != xs.len())
        {
            return Err(Error::bad_file(
                w,
                format!(
                    "it is a batch of {}, but {} is a batch of {}",
                    ws.len(),
                    self.x.display(),
                    xs.len()
                ),
            ));
        }
        let mut ws = ws.into_iter().flatten();
        let items: Vec<Item> = xs.into_iter().map(|x| Item { x, w: ws.next() }).collect();
        self.check_out()?;
        let run = MatrixRun::new(
            &matrix,
            &items,
            self.condensed,
            precision,
            &options.hardware,
            control,
        )?;
        let shape = Vec::from_iter(self.batch.then_some(items.len()).into_iter().chain(run.shape()));
        run.to_file(precision, &self.out, &shape).map(|()| shape)
    }
}
