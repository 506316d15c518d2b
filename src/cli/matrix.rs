//! `matrix`: computes a Gram, distance or kernel matrix from files, into a `.npy` file.

use std::path::PathBuf;

use clap::Args;
use repsim::{Error, Kind, Matrix, MatrixFiles, Result};

use super::Console;
use super::flags::{HardwareFlags, PrecisionFlag};

#[derive(Args)]
pub struct MatrixCommand {
    /// gram, sqeuclidean, euclidean, cosine, correlation, gaussian, gaussian-distance,
    /// gaussian-distance-squared or exponential-distance-squared
    kind: Kind,
    /// Gives the rows: a file that holds one array, or FILE:TENSOR
    x: PathBuf,
    /// Gives the columns [default: X]
    w: Option<PathBuf>,
    /// The result, in f32 unless the precision is f64
    #[arg(short, long, value_name = "FILE.npy")]
    out: PathBuf,
    /// X and W are (batch, rows, features), and each pair of their items gives a matrix
    #[arg(long)]
    batch: bool,
    /// What the axes of X and W are, or of the one that FILE names, such as y.mat=feature,sample; may be repeated
    #[arg(long, value_name = "[FILE=]NAME,…")]
    axes: Vec<String>,
    /// Distances: only the pairs i < j of X, in the order of SciPy's pdist
    #[arg(long)]
    condensed: bool,
    /// Gaussian kinds: the bandwidth, or `median` for the median distance [default: median]
    #[arg(long, allow_hyphen_values = true)]
    sigma: Option<String>,
    /// Gaussian kinds: one bandwidth for each row of W
    #[arg(long, value_name = "FILE", conflicts_with = "sigma")]
    sigmas: Option<PathBuf>,
    /// Gaussian kinds: one weight for each feature's squared difference
    #[arg(long, value_name = "FILE")]
    relevances: Option<PathBuf>,
    /// The exponential distance's projection, features × r
    #[arg(long, value_name = "FILE")]
    omega: Option<PathBuf>,
    #[command(flatten)]
    precision_flag: PrecisionFlag,
    #[command(flatten)]
    hardware: HardwareFlags,
}

impl MatrixCommand {
    /// The kind of matrix, with its `--sigma`.
    fn matrix(&self) -> Result<Matrix> {
        let matrix = Matrix::new(self.kind);
        match self.sigma.as_deref() {
            None => Ok(matrix),
            Some("median") => Ok(matrix.median_sigma()),
            Some(text) => match text.parse() {
                Ok(sigma) => Ok(matrix.sigma(sigma)),
                Err(_) => Err(Error::input(format!(
                    "--sigma is '{text}'; it must be a positive number or `median`"
                ))),
            },
        }
    }

    pub fn run(self, console: &Console) -> Result<()> {
        let matrix = self.matrix()?;
        let options = self.hardware.options().precision(self.precision_flag.precision);
        let options = console.show_events_and_stop_on_signal(options)?;

        let mut files = MatrixFiles::new(self.x, self.out);
        files.w = self.w;
        files.batch = self.batch;
        files.condensed = self.condensed;
        files.axes = self.axes;
        files.sigmas = self.sigmas;
        files.relevances = self.relevances;
        files.omega = self.omega;

        let shape = files.write(&matrix, &options)?;
        console.note(&format!("wrote {}, of shape {shape:?}", files.out.display()));
        Ok(())
    }
}
