//! Layers that are made from another as they are read.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use ndarray::Array2;

use crate::{Dtype, Error, Layer, Result, Source, scale_for};

impl<'a> Layer<'a> {
    /// The given samples, in the given order.
    pub fn select(&self, rows: Arc<[usize]>) -> Self {
        Self::new(Selected(self.clone(), rows))
    }

    /// Every column with mean 0 and variance 1. A constant column becomes 0, and an RDM stays as it is.
    pub fn standardized(&self) -> Self {
        if self.is_rdm() {
            self.clone()
        } else {
            Self::new(Standardized(self.clone(), OnceLock::new()))
        }
    }

    /// All of it, in memory.
    pub fn to_array(&self) -> Result<Array2<f64>> {
        Array2::from_shape_vec(
            (self.samples(), self.features()),
            self.read_f64(0..self.samples())?,
        )
        .map_err(Error::failure)
    }

    /// Visits every row as f64, reading a block at a time.
    pub fn each_row(&self, mut visit: impl FnMut(&[f64])) -> Result<()> {
        let step = ((32 << 10) / self.features()).max(1);
        for start in (0..self.samples()).step_by(step) {
            self.read_f64(start..self.samples().min(start + step))?
                .chunks_exact(self.features())
                .for_each(&mut visit);
        }
        Ok(())
    }
}

struct Selected<'a>(Layer<'a>, Arc<[usize]>);

impl Source for Selected<'_> {
    fn samples(&self) -> usize {
        self.1.len()
    }

    fn features(&self) -> usize {
        if self.is_rdm() {
            self.1.len()
        } else {
            self.0.features()
        }
    }

    fn is_rdm(&self) -> bool {
        self.0.is_rdm()
    }

    fn dtype(&self) -> Dtype {
        self.0.dtype()
    }

    fn read(&self, rows: Range<usize>, mut out: &mut [u8]) -> Result<()> {
        if self.is_rdm() {
            let size = self.dtype().bytes();
            let mut whole = vec![0; self.0.row_bytes()];
            for (&row, out) in self.1[rows].iter().zip(out.chunks_exact_mut(self.row_bytes())) {
                self.0.read(row..row + 1, &mut whole)?;
                for (&column, out) in self.1.iter().zip(out.chunks_exact_mut(size)) {
                    out.copy_from_slice(&whole[column * size..][..size]);
                }
            }
            return Ok(());
        }
        for run in self.1[rows].chunk_by(|a, b| a + 1 == *b) {
            let (now, later) = out.split_at_mut(run.len() * self.row_bytes());
            self.0.read(run[0]..run[0] + run.len(), now)?;
            out = later;
        }
        Ok(())
    }
}

/// A column becomes ((x − `first`) · `scale` − `mean`) · `gain`.
#[derive(Clone, Copy, Default)]
struct Column {
    first: f64,
    scale: f64,
    mean: f64,
    gain: f64,
}

struct Standardized<'a>(Layer<'a>, OnceLock<Result<Vec<Column>>>);

impl Standardized<'_> {
    /// One pass finds a scale at which no square overflows, and a second is Welford's.
    fn measure(&self) -> Result<Vec<Column>> {
        let mut columns: Vec<Column> = self
            .0
            .read_f64(0..1)?
            .into_iter()
            .map(|first| Column {
                first,
                ..Column::default()
            })
            .collect();
        self.0.each_row(|row| {
            columns
                .iter_mut()
                .zip(row)
                .for_each(|(column, x)| column.scale = column.scale.max((x - column.first).abs()))
        })?;
        columns
            .iter_mut()
            .for_each(|column| column.scale = scale_for(column.scale));
        let mut count = 0.0;
        self.0.each_row(|row| {
            count += 1.0;
            for (column, x) in columns.iter_mut().zip(row) {
                let step = (x - column.first) * column.scale - column.mean;
                column.mean += step / count;
                column.gain += step * step * (1.0 - 1.0 / count);
            }
        })?;
        columns
            .iter_mut()
            .filter(|column| column.gain != 0.0)
            .for_each(|column| column.gain = (count / column.gain).sqrt());
        Ok(columns)
    }
}

impl Source for Standardized<'_> {
    fn samples(&self) -> usize {
        self.0.samples()
    }

    fn features(&self) -> usize {
        self.0.features()
    }

    fn dtype(&self) -> Dtype {
        Dtype::F64
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        let columns = self
            .1
            .get_or_init(|| self.measure())
            .as_ref()
            .map_err(Clone::clone)?;
        for ((out, x), column) in out
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(self.0.read_f64(rows)?)
            .zip(columns.iter().cycle())
        {
            *out = (((x - column.first) * column.scale - column.mean) * column.gain).to_le_bytes();
        }
        Ok(())
    }
}
