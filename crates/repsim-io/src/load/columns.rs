//! Views that leave out columns, or put them side by side.

use std::ops::Range;

use repsim_core::{Dtype, Layer, Result, Source};

use crate::infer::Found;

/// Whether a part's first row has a missing value.
fn may_lack_columns(part: &Found) -> Result<bool> {
    let first = &part.pieces[0];
    if part.is_rdm() || first.is_resident() || first.tensor().is_some_and(|tensor| !tensor.holds_floats()) {
        return Ok(false);
    }
    Ok(first.first_row()?.iter().any(|value| value.is_nan()))
}

/// The columns of `layer` that are missing in every row, unless all are. A layer without any costs a look at one row.
pub fn missing(parts: &[Found], layer: &Layer) -> Result<Vec<usize>> {
    let mut may_lack_some = false;
    for part in parts {
        may_lack_some = may_lack_some || may_lack_columns(part)?;
    }
    if !may_lack_some {
        return Ok(Vec::new());
    }
    let mut columns = Vec::from_iter(0..layer.features());
    for row in 0..layer.samples() {
        let values = layer.read_f64(row..row + 1)?;
        columns.retain(|&column| values[column].is_nan());
        if columns.is_empty() {
            break;
        }
    }
    Ok(if columns.len() == layer.features() {
        Vec::new()
    } else {
        columns
    })
}

/// `missing` is sorted.
pub fn without<'a>(layer: Layer<'a>, missing: &[usize]) -> Layer<'a> {
    if missing.is_empty() {
        return layer;
    }
    let starts = [0].into_iter().chain(missing.iter().map(|column| column + 1));
    let ends = missing.iter().copied().chain([layer.features()]);
    let kept = starts
        .zip(ends)
        .map(|(start, end)| start..end)
        .filter(|run| !run.is_empty())
        .collect();
    Layer::new(SomeColumns {
        features: layer.features() - missing.len(),
        whole: layer,
        kept,
    })
}

struct SomeColumns<'a> {
    whole: Layer<'a>,
    /// Runs of consecutive columns.
    kept: Vec<Range<usize>>,
    features: usize,
}

impl Source for SomeColumns<'_> {
    fn samples(&self) -> usize {
        self.whole.samples()
    }

    fn features(&self) -> usize {
        self.features
    }

    fn dtype(&self) -> Dtype {
        self.whole.dtype()
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        let size = self.dtype().bytes();
        let mut whole = vec![0; self.whole.row_bytes()];
        for (row, mut out) in rows.zip(out.chunks_exact_mut(self.row_bytes())) {
            self.whole.read(row..row + 1, &mut whole)?;
            for run in &self.kept {
                let (now, later) = out.split_at_mut(run.len() * size);
                now.copy_from_slice(&whole[run.start * size..run.end * size]);
                out = later;
            }
        }
        Ok(())
    }
}

/// Layers of f64 with the same samples, as one.
pub struct SideBySide<'a>(pub Vec<Layer<'a>>);

impl Source for SideBySide<'_> {
    fn samples(&self) -> usize {
        self.0[0].samples()
    }

    fn features(&self) -> usize {
        self.0.iter().map(Layer::features).sum()
    }

    fn dtype(&self) -> Dtype {
        Dtype::F64
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        for (row, mut out) in rows.zip(out.chunks_exact_mut(self.row_bytes())) {
            for block in &self.0 {
                let (now, later) = out.split_at_mut(block.row_bytes());
                block.read(row..row + 1, now)?;
                out = later;
            }
        }
        Ok(())
    }
}
