//! A layer's statistics, from two passes over its rows: one for the columns' statistics, and one for the rows'.
//!
//! The result is a [`Survey`], which defines them. A *flaw* is the first row that leaves them undefined, such as one
//! with a NaN.

use std::ops::Range;

use repsim_core::{Flaw, Layer, Result, RowNorm, Survey, Undefined, median_rows, probe_weight};

use crate::Cuda;
use crate::launch::{Address, Grid, MAX_BATCH_LEN};
use crate::memory::Buffer;
use crate::raw::RawRows;

/// A *strip* is the rows that one thread sums for its column: `STRIP` in the kernels.
const ROWS_PER_STRIP: usize = 64;
/// The size of the kernels' `RowMap`, which says how a row is normalised.
const ROW_MAP_BYTES: usize = 32;
/// The size of the kernels' `ColumnPart`, which holds one column's statistics over one strip.
const COLUMN_PART_BYTES: usize = 24;
/// A survey on the device is made of words of this size.
const WORD_BYTES: usize = size_of::<f64>();

/// Where each field of a [`Survey`] lies on the device, in words from the survey's start.
struct SurveyLayout {
    shift: Range<usize>,
    peaks: Range<usize>,
    mean: Range<usize>,
    column_sums_of_squares: Range<usize>,
    squared_norms: Range<usize>,
    dots_with_mean: Range<usize>,
    probes: Range<usize>,
    scale: usize,
    /// An integer, which [`decode_flaw`] reads.
    flaw: usize,
    /// The length of the whole survey.
    words: usize,
}

impl SurveyLayout {
    fn of(layer: &Layer) -> Self {
        let samples = layer.samples();
        let width = layer.features();
        let mut end = 0;
        let mut next_field = |len: usize| {
            let start = end;
            end += len;
            start..end
        };
        Self {
            shift: next_field(width),
            peaks: next_field(width),
            mean: next_field(width),
            column_sums_of_squares: next_field(width),
            squared_norms: next_field(samples),
            dots_with_mean: next_field(samples),
            probes: next_field(samples),
            scale: next_field(1).start,
            flaw: next_field(1).start,
            words: end,
        }
    }
}

fn decode_survey(layer: &Layer, norm: RowNorm, words: &[f64]) -> Result<Survey, Flaw> {
    let layout = SurveyLayout::of(layer);
    if let Some(flaw) = decode_flaw(words[layout.flaw].to_bits(), norm) {
        return Err(flaw);
    }
    Ok(Survey {
        shift: words[layout.shift].to_vec(),
        peaks: words[layout.peaks].to_vec(),
        scale: words[layout.scale],
        mean: words[layout.mean].to_vec(),
        squared_norms: words[layout.squared_norms].to_vec(),
        dots_with_mean: words[layout.dots_with_mean].to_vec(),
        probes: words[layout.probes].to_vec(),
        column_sums_of_squares: words[layout.column_sums_of_squares].to_vec(),
    })
}

/// The word is 0 if every row is usable. Otherwise its bitwise complement is 2·row + is_finite for the first unusable
/// row, where is_finite is 1 if all of that row's values are finite.
fn decode_flaw(word: u64, norm: RowNorm) -> Option<Flaw> {
    if word == 0 {
        return None;
    }
    let code = !word;
    let is_finite = code % 2 == 1;
    let reason = if !is_finite {
        Undefined::NonFinite
    } else if norm == RowNorm::CentredUnit {
        Undefined::ConstantRow
    } else {
        Undefined::ZeroRow
    };
    Some(Flaw {
        row: (code / 2) as usize,
        reason,
    })
}

fn can_share_launches(a: &Layer, b: &Layer) -> bool {
    a.samples() == b.samples() && a.features() == b.features() && a.dtype() == b.dtype()
}

/// The device memory that a layer takes while it is surveyed.
fn working_bytes(layer: &Layer) -> usize {
    let raw_bytes = layer.samples() * layer.row_bytes();
    let map_bytes = layer.samples() * ROW_MAP_BYTES;
    let part_bytes = layer.samples().div_ceil(ROWS_PER_STRIP) * layer.features() * COLUMN_PART_BYTES;
    raw_bytes + map_bytes + part_bytes
}

impl Cuda {
    /// Surveys the layers in groups that share one download.
    pub(crate) fn survey_layers(
        &self,
        layers: &[&Layer],
        norm: RowNorm,
    ) -> Result<Vec<Result<Survey, Flaw>>> {
        let survey_bytes = layers
            .iter()
            .map(|layer| SurveyLayout::of(layer).words * WORD_BYTES);
        let largest = survey_bytes.max().unwrap_or(1);
        let group_len = self
            .count_per_batch(largest)
            .min(self.bytes_per_copy / largest)
            .max(1);

        let mut surveys = Vec::with_capacity(layers.len());
        for group in layers.chunks(group_len) {
            surveys.extend(self.survey_group(group, norm)?);
        }
        Ok(surveys)
    }

    /// Surveys the layers in batches that share their launches, and downloads all the surveys at once.
    fn survey_group(&self, layers: &[&Layer], norm: RowNorm) -> Result<Vec<Result<Survey, Flaw>>> {
        let lengths = Vec::from_iter(layers.iter().map(|layer| SurveyLayout::of(layer).words));
        let surveys = self.zeros(lengths.iter().sum::<usize>() * WORD_BYTES)?;

        let mut first_word = 0;
        for alike in layers.chunk_by(|a, b| can_share_launches(a, b)) {
            let batch_len = self.count_per_batch(working_bytes(alike[0])).min(MAX_BATCH_LEN);
            for batch_layers in alike.chunks(batch_len) {
                let batch = SurveyBatch::new(self, batch_layers, norm, surveys.at(first_word * WORD_BYTES))?;
                batch.launch()?;
                first_word += batch_layers.len() * batch.layout.words;
            }
        }
        self.receive_parts(&surveys, &lengths, |index, words| {
            decode_survey(layers[index], norm, words)
        })
    }
}

/// Layers of one shape and type, which are surveyed by the same launches.
///
/// Layers share a batch only if they fit its memory together. So only a layer that is alone in its batch can have
/// several blocks of rows, or be too large to lie on the device whole.
struct SurveyBatch<'a> {
    cuda: &'a Cuda,
    layers: &'a [&'a Layer<'a>],
    norm: RowNorm,
    layout: SurveyLayout,
    /// Where the layers' surveys lie, end to end. They start as zeros.
    surveys: Address,
    /// A `RowMap` for each row of each layer.
    row_maps: Buffer,
    /// Each whole layer, if it fits on the device.
    whole_layers: Vec<Option<RawRows>>,
}

/// The same block of rows of every layer of a batch.
struct RawBlocks {
    _raws: Vec<RawRows>,
    /// The blocks' addresses.
    table: Buffer,
}

impl<'a> SurveyBatch<'a> {
    fn new(cuda: &'a Cuda, layers: &'a [&'a Layer<'a>], norm: RowNorm, surveys: Address) -> Result<Self> {
        let mut whole_layers = Vec::new();
        for layer in layers {
            whole_layers.push(cuda.upload_if_it_fits(layer)?);
        }
        let row_maps = cuda.allocate(layers.len() * layers[0].samples() * ROW_MAP_BYTES)?;
        Ok(Self {
            cuda,
            layers,
            norm,
            layout: SurveyLayout::of(layers[0]),
            surveys,
            row_maps,
            whole_layers,
        })
    }

    /// Puts all the survey's kernels on the stream.
    fn launch(&self) -> Result<()> {
        let layer = self.layers[0];
        let blocks = self.cuda.row_blocks(layer, 0..layer.samples());

        self.find_medians()?;
        for block in blocks.clone() {
            self.add_to_column_statistics(block)?;
        }
        self.find_scale()?;

        let probe_weights = Vec::from_iter((0..layer.features()).map(probe_weight));
        let probe_weights = self.cuda.send(&[&probe_weights])?;
        for block in blocks {
            self.find_row_statistics(block, &probe_weights)?;
        }
        Ok(())
    }

    /// The address of a word of the first layer's survey.
    fn address(&self, word: usize) -> Address {
        self.surveys + (word * WORD_BYTES) as u64
    }

    /// Repeats a grid for each layer.
    fn per_layer(&self, grid: Grid) -> Grid {
        grid.by(self.layers.len(), 1)
    }

    fn raw_blocks(&self, block: &Range<usize>) -> Result<RawBlocks> {
        let mut raws = Vec::new();
        for (layer, whole_layer) in self.layers.iter().zip(&self.whole_layers) {
            raws.push(self.cuda.raw_rows(layer, whole_layer.as_ref(), block.clone())?);
        }
        let addresses = Vec::from_iter(raws.iter().map(|raw| raw.address));
        let table = self.cuda.send(&[&addresses])?;
        Ok(RawBlocks { _raws: raws, table })
    }

    /// Sets each column's shift to its median over a few fixed rows. `row_maps` serves as scratch.
    fn find_medians(&self) -> Result<()> {
        let cuda = self.cuda;
        let layer = self.layers[0];
        let width = layer.features();
        let dtype = layer.dtype();
        let mut picks = median_rows(layer.samples());
        let count = picks.len();

        let mut addresses = Vec::from_iter(self.whole_layers.iter().flatten().map(|raw| raw.address));
        // If no layer lies on the device whole, the batch is one large layer. Just its picked rows are uploaded, and
        // `picks` is renumbered to index those.
        let is_streamed = addresses.is_empty();
        // Declared here so that the buffer lives until the kernels have been launched.
        let picked_rows;
        if is_streamed {
            picked_rows = cuda.allocate(count * layer.row_bytes())?;
            for (index, pick) in picks.iter_mut().enumerate() {
                cuda.read_rows(layer, *pick..*pick + 1, &picked_rows, index * layer.row_bytes())?;
                *pick = index;
            }
            addresses.push(picked_rows.address);
        }
        let picks = cuda.send(&[&picks])?;
        let table = cuda.send(&[&addresses])?;

        // SAFETY: for each layer, `table` leads to each picked row, `row_maps` holds at least `count` maps, and the
        // shift is a row of f64.
        unsafe {
            cuda.kernels.survey_rows(
                Grid::warps(count).by(addresses.len(), 1),
                table.address,
                dtype,
                picks.address,
                count,
                width,
                self.norm,
                self.row_maps.address,
            )?;
            cuda.kernels.survey_medians(
                Grid::threads(width).by(addresses.len(), 1),
                table.address,
                dtype,
                picks.address,
                count as u32,
                width,
                self.row_maps.address,
                self.address(self.layout.shift.start),
                self.layout.words,
            )
        }
    }

    /// The first pass: finds the `RowMap`s of a block's rows, and adds the rows to each column's peak (its largest
    /// distance from the shift), sum and sum of squares. The sums lie where the means will be.
    fn add_to_column_statistics(&self, block: Range<usize>) -> Result<()> {
        const NO_PICKS: Address = 0;
        let kernels = &self.cuda.kernels;
        let layout = &self.layout;
        let width = self.layers[0].features();
        let dtype = self.layers[0].dtype();
        let rows = block.len();
        let strips = rows.div_ceil(ROWS_PER_STRIP);
        let row_maps = self.row_maps.at(block.start * ROW_MAP_BYTES);

        let raws = self.raw_blocks(&block)?;
        let parts = self
            .cuda
            .allocate(self.layers.len() * strips * width * COLUMN_PART_BYTES)?;
        // SAFETY: for each layer, `raws` and `row_maps` hold the block's rows, `parts` its strips, and `surveys`
        // a survey.
        unsafe {
            kernels.survey_rows(
                self.per_layer(Grid::warps(rows)),
                raws.table.address,
                dtype,
                NO_PICKS,
                rows,
                width,
                self.norm,
                row_maps,
            )?;
            kernels.survey_strips(
                self.per_layer(Grid::threads(strips * width)),
                raws.table.address,
                dtype,
                rows,
                width,
                self.norm,
                row_maps,
                self.address(layout.shift.start),
                parts.address,
                layout.words,
            )?;
            kernels.survey_columns(
                self.per_layer(Grid::threads(width)),
                parts.address,
                strips,
                width,
                self.address(layout.peaks.start),
                self.address(layout.mean.start),
                self.address(layout.column_sums_of_squares.start),
                layout.words,
            )
        }
    }

    /// Finds each layer's scale from its columns' peaks, and turns the columns' sums into means.
    fn find_scale(&self) -> Result<()> {
        let layer = self.layers[0];
        let layout = &self.layout;
        // SAFETY: `surveys` holds a survey for each layer.
        unsafe {
            self.cuda.kernels.survey_scale(
                self.per_layer(Grid::blocks(1)),
                self.address(layout.peaks.start),
                layer.features(),
                layer.samples(),
                self.address(layout.mean.start),
                self.address(layout.column_sums_of_squares.start),
                self.address(layout.scale),
                layout.words,
            )
        }
    }

    /// The second pass: finds each row's squared norm, dot product with the mean and probe, for one block, and notes the
    /// first flaw. A *probe* is a row's product with fixed weights, which tells unequal rows apart.
    fn find_row_statistics(&self, block: Range<usize>, probe_weights: &Buffer) -> Result<()> {
        let layer = self.layers[0];
        let layout = &self.layout;
        let raws = self.raw_blocks(&block)?;
        // SAFETY: for each layer, `raws` and `row_maps` hold the block's rows, and `surveys` a survey.
        unsafe {
            self.cuda.kernels.survey_dots(
                self.per_layer(Grid::warps(block.len())),
                raws.table.address,
                layer.dtype(),
                block.len(),
                layer.features(),
                self.norm,
                self.row_maps.at(block.start * ROW_MAP_BYTES),
                self.address(layout.shift.start),
                self.address(layout.scale),
                self.address(layout.mean.start),
                self.address(layout.squared_norms.start + block.start),
                self.address(layout.dots_with_mean.start + block.start),
                self.address(layout.probes.start + block.start),
                layout.words,
                probe_weights.address,
                block.start,
                self.address(layout.flaw),
            )
        }
    }
}
