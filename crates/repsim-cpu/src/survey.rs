//! A layer's statistics, from two passes over its rows.

use repsim_core::{Flaw, Layer, Result, RowNorm, Survey, Undefined, median_rows, probe_weight, scale_for};

use crate::real::{Real, greater};
use crate::rows::{RowReader, Visitor};
use crate::select::bubble;
use crate::{Cpu, workers};

pub fn survey(cpu: &Cpu, layers: &[&Layer], norm: RowNorm) -> Result<Vec<Result<Survey, Flaw>>> {
    let widest = layers.iter().map(|layer| layer.features()).max().unwrap_or(0);
    let lanes = cpu.lanes(layers.len(), widest * 8 * 36 + (256 << 10));
    workers::each(layers.iter(), lanes, |layer| {
        cpu.isa.run(
            #[inline(always)]
            || survey_one(layer, norm),
        )
    })
}

#[inline(always)]
fn survey_one(layer: &Layer, norm: RowNorm) -> Result<Result<Survey, Flaw>> {
    let samples = layer.samples();
    let features = layer.features();
    let shift = medians(layer, norm)?;
    let mut reader = RowReader::default();
    let [peaks, mean, squares] = [(); 3].map(|()| vec![0.0; features]);
    let [norms, dots, probes] = [(); 3].map(|()| vec![0.0; samples]);
    let mut survey = Survey {
        shift,
        peaks,
        scale: 1.0,
        mean,
        norms,
        dots,
        probes,
        squares,
    };
    reader.each(layer, 0..samples, norm, &mut Columns(&mut survey))?;
    if !survey.mean.iter().all(|mean| mean.is_finite()) {
        let mut row = 0;
        let mut first = None;
        layer.each_row(|values| {
            first = first.or(values.iter().any(|value| !value.is_finite()).then_some(row));
            row += 1;
        })?;
        return Ok(Err(Flaw {
            row: first.unwrap_or(0),
            reason: Undefined::NonFinite,
        }));
    }
    if let Some(row) = reader.degenerate {
        let reason = if norm == RowNorm::Unit {
            Undefined::ZeroRow
        } else {
            Undefined::ConstantRow
        };
        return Ok(Err(Flaw { row, reason }));
    }
    survey.scale = scale_for(survey.peak());
    survey.mean.iter_mut().for_each(|mean| *mean *= survey.scale);
    let probe = Vec::from_iter((0..features).map(probe_weight));
    reader.each(layer, 0..samples, norm, &mut Rows(&mut survey, &probe))?;
    Ok(Ok(survey))
}

/// The first pass, for the peaks and the means.
struct Columns<'a>(&'a mut Survey);

impl Visitor for Columns<'_> {
    #[inline(always)]
    fn visit<S: Real>(&mut self, _: usize, row: &[S], normalised: impl Fn(S) -> f64) {
        // Dividing first keeps the sum finite whenever the values are.
        let share = 1.0 / self.0.norms.len() as f64;
        let Survey {
            shift, peaks, mean, ..
        } = &mut *self.0;
        for (((&x, shift), peak), mean) in row.iter().zip(&*shift).zip(peaks).zip(mean) {
            let shifted = normalised(x) - shift;
            *peak = greater(*peak, shifted.abs());
            *mean += shifted * share;
        }
    }
}

/// The second, for all that needs the scale or the means. It has the probe's weights.
struct Rows<'a>(&'a mut Survey, &'a [f64]);

impl Visitor for Rows<'_> {
    #[inline(always)]
    fn visit<S: Real>(&mut self, index: usize, row: &[S], normalised: impl Fn(S) -> f64) {
        const LANES: usize = 8;
        let probe = self.1;
        let scale = self.0.scale;
        let Survey {
            shift, mean, squares, ..
        } = &mut *self.0;
        let mut sums = [[0.0; LANES]; 3];
        let whole = row.len() / LANES * LANES;
        let [shifts, means, probes] =
            [&shift[..], &mean[..], probe].map(|column| column.as_chunks::<LANES>().0);
        let columns = shifts
            .iter()
            .zip(means)
            .zip(probes)
            .zip(squares.as_chunks_mut::<LANES>().0);
        for (x, (((shift, mean), probe), squares)) in row.as_chunks::<LANES>().0.iter().zip(columns) {
            let mut own = *squares;
            for lane in 0..LANES {
                let z = (normalised(x[lane]) - shift[lane]) * scale;
                own[lane] += z * z;
                sums[0][lane] += z * z;
                sums[1][lane] += z * mean[lane];
                sums[2][lane] += z * probe[lane];
            }
            *squares = own;
        }
        // Without this the three sums would be vectorised across each other.
        let sums = std::hint::black_box(sums);
        let [mut norm, mut dot, mut probed] = sums.map(|lanes| lanes.iter().sum::<f64>());
        for j in whole..row.len() {
            let z = (normalised(row[j]) - shift[j]) * scale;
            squares[j] += z * z;
            (norm, dot, probed) = (norm + z * z, dot + z * mean[j], probed + z * probe[j]);
        }
        (self.0.norms[index], self.0.dots[index], self.0.probes[index]) = (norm, dot, probed);
    }
}

/// Keeps the rows, one after another.
struct Kept(Vec<f64>);

impl Visitor for Kept {
    #[inline(always)]
    fn visit<S: Real>(&mut self, _: usize, row: &[S], normalised: impl Fn(S) -> f64) {
        self.0.extend(row.iter().map(|&x| normalised(x)));
    }
}

#[inline(always)]
fn medians(layer: &Layer, norm: RowNorm) -> Result<Vec<f64>> {
    let rows = median_rows(layer.samples());
    let width = layer.features();
    let mut reader = RowReader::default();
    let mut kept = Kept(Vec::with_capacity(rows.len() * width));
    let middle = (rows.len() - 1) / 2;
    for row in rows {
        reader.each(layer, row..row + 1, norm, &mut kept)?;
    }
    bubble(&mut kept.0, width, middle + 1);
    Ok(kept.0[middle * width..][..width].to_vec())
}
