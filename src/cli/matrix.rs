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
    precision: PrecisionFlag,
    #[command(flatten)]
    hardware: HardwareFlags,
}

impl MatrixCommand {
    pub fn run(self, console: &Console) -> Result<()> {
        let matrix = match (Matrix::new(self.kind), self.sigma.as_deref()) {
            (matrix, None) => matrix,
            (matrix, Some("median")) => matrix.median_sigma(),
            (matrix, Some(text)) => matrix.sigma(text.parse().map_err(|_| {
                Error::input(format!(
                    "--sigma is '{text}'; it must be a positive number or `median`"
                ))
            })?),
        };
        let mut files = MatrixFiles::new(self.x, self.out);
        (files.w, files.batch, files.condensed) = (self.w, self.batch, self.condensed);
        (files.sigmas, files.relevances, files.omega) = (self.sigmas, self.relevances, self.omega);
        files.axes = self.axes;
        let shape = files.write(
            &matrix,
            &console.supervise(self.hardware.resolve().precision(self.precision.precision))?,
        )?;
        console.note(&format!("wrote {}, of shape {shape:?}", files.out.display()));
        Ok(())
    }
}
