//! A layer's statistics, from two passes over its rows.

use std::ops::Range;

use repsim_core::{Error, Flaw, Layer, Result, RowNorm, Survey, Undefined, median_rows, probe_weight};

use crate::Cuda;
use crate::launch::{Address, Grid, MAX_BATCH};
use crate::memory::Buffer;
use crate::panel::Raw;

/// The rows that one thread sums: `STRIP` in the kernels.
const STRIP: usize = 64;
const ROW_MAP_BYTES: usize = 32;
const COLUMN_PART_BYTES: usize = 24;

/// The lengths of what a survey leaves on the device, in 8-byte words: shift, peaks, mean, squares, norms,
/// dots, probes, scale and flaw.
fn lengths(layer: &Layer) -> [usize; 9] {
    let samples = layer.samples();
    let width = layer.features();
    [width, width, width, width, samples, samples, samples, 1, 1]
}

/// Cuts consecutive parts of those lengths, and gives each one's start and length.
fn parts(layer: &Layer) -> [(usize, usize); 9] {
    let mut end = 0;
    lengths(layer).map(|len| {
        end += len;
        (end - len, len)
    })
}

fn words(layer: &Layer) -> usize {
    lengths(layer).iter().sum()
}

fn decode(layer: &Layer, norm: RowNorm, words: &[f64]) -> Result<Survey, Flaw> {
    let [shift, peaks, mean, squares, norms, dots, probes, scale, flaw] =
        parts(layer).map(|(at, len)| words[at..at + len].to_vec());
    if flaw[0].to_bits() == 0 {
        return Ok(Survey {
            shift,
            peaks,
            scale: scale[0],
            mean,
            norms,
            dots,
            probes,
            squares,
        });
    }
    let code = !flaw[0].to_bits();
    let reason = match (code % 2, norm) {
        (0, _) => Undefined::NonFinite,
        (_, RowNorm::CentredUnit) => Undefined::ConstantRow,
        _ => Undefined::ZeroRow,
    };
    Err(Flaw {
        row: (code / 2) as usize,
        reason,
    })
}

impl Cuda {
    /// Layers are queued in groups that share one download, and in batches that share their launches.
    pub(crate) fn survey_layers(
        &self,
        layers: &[&Layer],
        norm: RowNorm,
    ) -> Result<Vec<Result<Survey, Flaw>>> {
        let largest = layers.iter().map(|layer| 8 * words(layer)).max().unwrap_or(1);
        let mut surveys = Vec::with_capacity(layers.len());
        for group in layers.chunks(self.batch_of(largest).min(self.piece / largest).max(1)) {
            let total: usize = group.iter().map(|layer| words(layer)).sum();
            let found = self.zeros(8 * total)?;
            let mut start = 0;
            let shape = |layer: &Layer| (layer.samples(), layer.features(), layer.dtype());
            for alike in group.chunk_by(|a, b| shape(a) == shape(b)) {
                let (samples, width, _) = shape(alike[0]);
                let scratch = ROW_MAP_BYTES * samples + COLUMN_PART_BYTES * samples.div_ceil(STRIP) * width;
                for batch in alike.chunks(
                    self.batch_of(samples * alike[0].row_bytes() + scratch)
                        .min(MAX_BATCH),
                ) {
                    self.queue_survey(
                        batch,
                        norm,
                        parts(batch[0]).map(|(at, _)| found.at(8 * (start + at))),
                    )?;
                    start += batch.len() * words(batch[0]);
                }
            }
            let lengths = Vec::from_iter(group.iter().map(|layer| words(layer)));
            surveys.extend(
                self.receive_parts(&found, &lengths, |index, words| decode(group[index], norm, words))?,
            );
        }
        Ok(surveys)
    }

    /// For layers of one shape. If there are several, each is one block. `found` is the first one's survey.
    fn queue_survey(&self, layers: &[&Layer], norm: RowNorm, found: [Address; 9]) -> Result<()> {
        let [shift, peaks, mean, squares, norms, dots, probes, scale, flaw] = found;
        let first = layers[0];
        let count = layers.len();
        let kernels = &self.kernels;
        let samples = first.samples();
        let width = first.features();
        let dtype = first.dtype();
        let stride = words(first);
        let resident = layers
            .iter()
            .map(|layer| self.make_resident(layer))
            .collect::<Result<Vec<_>>>()?;
        let maps = self.allocate(ROW_MAP_BYTES * samples * count)?;
        // A block of every layer, and the table of their addresses.
        let table = |block: &Range<usize>| {
            let each = layers
                .iter()
                .zip(&resident)
                .map(|(layer, whole)| self.block(layer, whole.as_ref(), block.clone()));
            let raws = each.collect::<Result<Vec<_>>>()?;
            Ok::<_, Error>((
                self.send(&[&Vec::from_iter(raws.iter().map(|raw| raw.address))])?,
                raws,
            ))
        };
        self.queue_medians(layers, &resident, norm, &maps, shift)?;
        for block in self.blocks(first, 0..samples) {
            let rows = block.len();
            let maps = maps.at(ROW_MAP_BYTES * block.start);
            let (table, _raws) = table(&block)?;
            let strips = rows.div_ceil(STRIP);
            let raws = table.address;
            let parts = self.allocate(COLUMN_PART_BYTES * strips * width * count)?;
            let [by_row, by_strip, by_column] = [
                Grid::warps(rows),
                Grid::threads(strips * width),
                Grid::threads(width),
            ]
            .map(|grid| grid.by(count, 1));
            // SAFETY: for each layer, `raws` and `maps` hold the block's rows, `parts` its strips, and `found` a survey.
            unsafe {
                kernels.survey_rows(by_row, raws, dtype, 0, rows, width, norm, maps)?;
                kernels.survey_strips(
                    by_strip,
                    raws,
                    dtype,
                    rows,
                    width,
                    norm,
                    maps,
                    shift,
                    parts.address,
                    stride,
                )?;
                kernels.survey_columns(
                    by_column,
                    parts.address,
                    strips,
                    width,
                    peaks,
                    mean,
                    squares,
                    stride,
                )?;
            }
        }
        let grid = Grid::blocks(1).by(count, 1);
        // SAFETY: `found` holds a survey for each layer.
        unsafe { kernels.survey_scale(grid, peaks, width, samples, mean, squares, scale, stride) }?;
        let probe_weights = self.send(&[&Vec::from_iter((0..width).map(probe_weight))])?;
        self.blocks(first, 0..samples).try_for_each(|block| {
            let rows = block.len();
            let maps = maps.at(ROW_MAP_BYTES * block.start);
            let (table, _raws) = table(&block)?;
            let [norms, dots, probes] = [norms, dots, probes].map(|first| first + 8 * block.start as u64);
            let grid = Grid::warps(rows).by(count, 1);
            let raws = table.address;
            // SAFETY: for each layer, `raws` and `maps` hold the block's rows, and `found` a survey.
            unsafe {
                kernels.survey_dots(
                    grid,
                    raws,
                    dtype,
                    rows,
                    width,
                    norm,
                    maps,
                    shift,
                    scale,
                    mean,
                    norms,
                    dots,
                    probes,
                    stride,
                    probe_weights.address,
                    block.start,
                    flaw,
                )
            }
        })
    }

    /// Uses `maps`, which has room for every row, as scratch.
    fn queue_medians(
        &self,
        layers: &[&Layer],
        resident: &[Option<Raw>],
        norm: RowNorm,
        maps: &Buffer,
        shift: Address,
    ) -> Result<()> {
        let first = layers[0];
        let mut picks = median_rows(layers[0].samples());
        let count = picks.len();
        let width = first.features();
        let dtype = first.dtype();
        let stride = words(first);
        let mut raws = Vec::from_iter(resident.iter().flatten().map(|raw| raw.address));
        let gathered;
        // Only a layer that is alone can be too large to be resident.
        if raws.is_empty() {
            gathered = self.allocate(count * first.row_bytes())?;
            for (k, pick) in picks.iter_mut().enumerate() {
                self.read_rows(first, *pick..*pick + 1, &gathered, k * first.row_bytes())?;
                *pick = k;
            }
            raws.push(gathered.address);
        }
        let picks = self.send(&[&picks])?;
        let table = self.send(&[&raws])?;
        let [by_row, by_column] =
            [Grid::warps(count), Grid::threads(width)].map(|grid| grid.by(raws.len(), 1));
        let raws = table.address;
        let picks = picks.address;
        let maps = maps.address;
        // SAFETY: for each layer, `raws` holds each picked row, `maps` at least `count` maps, and `shift` a row of f64.
        unsafe {
            self.kernels
                .survey_rows(by_row, raws, dtype, picks, count, width, norm, maps)?;
            self.kernels.survey_medians(
                by_column,
                raws,
                dtype,
                picks,
                count as u32,
                width,
                maps,
                shift,
                stride,
            )
        }
    }
}
