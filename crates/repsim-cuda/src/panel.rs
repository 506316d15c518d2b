//! Rows of a layer on the device: raw, as they are stored, and prepared, as panels for products.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use repsim_core::{Layer, Operand, Result};

use crate::Cuda;
use crate::backend::{padded, require, spans};
use crate::cache::{Encoding, Key};
use crate::launch::{Address, Grid, MAX_BATCH, Parameter};
use crate::memory::Buffer;

/// Stored values on the device.
#[derive(Clone)]
pub(crate) struct Raw {
    pub address: Address,
    /// `None` where the caller owns them.
    _buffer: Option<Arc<Buffer>>,
}

impl Raw {
    pub fn new(buffer: Arc<Buffer>) -> Self {
        Self {
            address: buffer.address,
            _buffer: Some(buffer),
        }
    }
}

/// Rows of an operand, padded with zeros to `height` × `padded(width)`, then a number in f64 for each row.
#[derive(Clone)]
pub(crate) struct Panel {
    buffer: Arc<Buffer>,
    encoding: Encoding,
    value_bytes: usize,
    /// Where the rows' numbers start.
    values_end: usize,
}

impl Panel {
    /// The address of the value `offset` values in.
    pub fn values(&self, offset: usize) -> Address {
        self.buffer.at(offset * self.value_bytes)
    }

    pub fn is_split(&self) -> bool {
        self.encoding.is_split()
    }

    /// The rows' squared norms. A split panel has none.
    pub fn norms(&self) -> Address {
        if self.is_split() {
            0
        } else {
            self.buffer.at(self.values_end)
        }
    }

    /// The factors that undo the scales of a split panel's rows. A plain panel has none.
    pub fn gains(&self) -> Address {
        if self.is_split() {
            self.buffer.at(self.values_end)
        } else {
            0
        }
    }
}

/// An operand, the rows of it that a panel is to hold, and the panel's height.
pub(crate) type Wanted<'a> = (Operand<'a>, Range<usize>, usize);

/// A block of rows that waits to be prepared.
struct Queued<'a> {
    raw: Raw,
    operand: Operand<'a>,
    /// The words of its `Preparation` that follow the recipe's.
    words: [u64; 8],
}

/// Blocks of rows that are prepared in one launch for each encoding.
#[derive(Default)]
struct Queue<'a> {
    blocks: BTreeMap<Encoding, Vec<Queued<'a>>>,
    /// The bytes that were uploaded for them.
    uploaded: usize,
    tallest: usize,
}

impl Cuda {
    /// The whole layer, if it is on the device.
    pub(crate) fn resident(&self, layer: &Layer) -> Option<Raw> {
        match layer
            .device_address()
            .filter(|_| layer.gpu().is_none_or(|gpu| gpu == self.info().ordinal))
        {
            Some(address) => Some(Raw {
                address,
                _buffer: None,
            }),
            None => self
                .cached(Key::Raw {
                    layer: layer.identity().key(),
                })
                .map(Raw::new),
        }
    }

    /// Brings the whole layer to the device if it fits, and keeps it if there is room.
    pub(crate) fn make_resident(&self, layer: &Layer) -> Result<Option<Raw>> {
        let resident = self.resident(layer);
        let bytes = layer.samples().saturating_mul(layer.row_bytes());
        if resident.is_some() || (bytes > self.budget.batch && !self.has_room(bytes)) {
            return Ok(resident);
        }
        let buffer = Arc::new(self.allocate(bytes)?);
        self.read_rows(layer, 0..layer.samples(), &buffer, 0)?;
        self.keep(
            Key::Raw {
                layer: layer.identity().key(),
            },
            &buffer,
            &[layer.identity()],
        );
        Ok(Some(Raw::new(buffer)))
    }

    /// Cuts `rows` into blocks. They are the same whether or not the layer is resident.
    pub(crate) fn blocks(
        &self,
        layer: &Layer,
        rows: Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> + Clone + use<> {
        spans(rows, self.batch_of(layer.row_bytes()))
    }

    /// One block on the device, within the whole layer if that is `resident`.
    pub(crate) fn block(&self, layer: &Layer, resident: Option<&Raw>, rows: Range<usize>) -> Result<Raw> {
        if let Some(raw) = resident {
            return Ok(Raw {
                address: raw.address + (rows.start * layer.row_bytes()) as u64,
                ..raw.clone()
            });
        }
        let buffer = self.allocate(rows.len() * layer.row_bytes())?;
        self.read_rows(layer, rows, &buffer, 0)
            .map(|()| Raw::new(Arc::new(buffer)))
    }

    /// For each encoding, the two panels of each product. Those that the cache lacks are prepared together and each once,
    /// from one read of their rows.
    pub(crate) fn panels(
        &self,
        wanted: &[[Wanted; 2]],
        encodings: &[Encoding],
    ) -> Result<Vec<Vec<[Panel; 2]>>> {
        let mut queue = Queue::default();
        let mut made = BTreeMap::<Key, (Arc<Buffer>, Operand)>::new();
        let mut by_encoding = vec![Vec::new(); encodings.len()];
        for wanted @ &(operand, ref rows, height) in wanted.as_flattened() {
            let mut unprepared = Vec::new();
            for (&encoding, panels) in encodings.iter().zip(&mut by_encoding) {
                let value_bytes = self.operand_bytes(encoding.is_split());
                let values_end = height * padded(operand.layer.features()) * value_bytes;
                let key = Key::Panel {
                    operand: operand.key(),
                    rows: (rows.start, rows.end),
                    height,
                    encoding,
                };
                let known = made
                    .get(&key)
                    .map(|(buffer, _)| buffer.clone())
                    .or_else(|| self.cached(key));
                let is_new = known.is_none();
                let buffer =
                    known.map_or_else(|| self.allocate(values_end + 8 * height).map(Arc::new), Ok)?;
                let panel = panels.push_mut(Panel {
                    buffer,
                    encoding,
                    value_bytes,
                    values_end,
                });
                if is_new {
                    unprepared.push(panel.clone());
                    made.insert(key, (panel.buffer.clone(), operand));
                }
            }
            if !unprepared.is_empty() {
                self.enqueue(&mut queue, wanted, &unprepared)?;
            }
        }
        self.prepare(&mut queue)?;
        for (key, (buffer, Operand { layer, recipe })) in made {
            self.keep(key, &buffer, &[layer.identity(), &recipe.identity]);
        }
        Ok(by_encoding
            .iter()
            .map(|panels| panels.as_chunks().0.to_vec())
            .collect())
    }

    fn enqueue<'a>(
        &self,
        queue: &mut Queue<'a>,
        &(operand, ref rows, height): &Wanted<'a>,
        panels: &[Panel],
    ) -> Result<()> {
        let Operand { layer, recipe } = operand;
        let width = layer.features();
        require(
            rows.end <= layer.samples() && rows.len() <= height,
            "tiles that lie within their layers",
        )?;
        require(
            recipe.shift.len() == width && recipe.scale.len() == width,
            "a shift and a scale per column",
        )?;
        let resident = self.resident(layer);
        for block in self.blocks(layer, rows.clone()) {
            let bytes = 16 * width
                + if resident.is_some() {
                    0
                } else {
                    block.len() * layer.row_bytes()
                };
            let is_full = queue.blocks.values().any(|blocks| blocks.len() == MAX_BATCH);
            if is_full || queue.uploaded + bytes > self.budget.batch {
                self.prepare(queue)?;
            }
            let top = block.start - rows.start;
            let written = if block.end == rows.end {
                height - top
            } else {
                block.len()
            };
            let [dtype, norm] = [layer.dtype().bits(), recipe.norm.bits()].map(u64::from);
            let [len, width, height, pitch] =
                [block.len(), width, written, padded(width)].map(|size| size as u64);
            let raw = self.block(layer, resident.as_ref(), block)?;
            for panel in panels {
                let values = panel.values(top * pitch as usize);
                let row_numbers = panel.buffer.at(panel.values_end + 8 * top);
                let words = [values, row_numbers, dtype, norm, len, width, height, pitch];
                queue.blocks.entry(panel.encoding).or_default().push(Queued {
                    raw: raw.clone(),
                    operand,
                    words,
                });
            }
            queue.uploaded += bytes;
            queue.tallest = queue.tallest.max(written);
        }
        Ok(())
    }

    /// Empties the queue.
    fn prepare(&self, queue: &mut Queue) -> Result<()> {
        let Queue { blocks, tallest, .. } = std::mem::take(queue);
        blocks
            .iter()
            .try_for_each(|(&encoding, blocks)| self.launch_preparation(blocks, encoding, tallest))
    }

    fn launch_preparation(&self, blocks: &[Queued], encoding: Encoding, tallest: usize) -> Result<()> {
        let recipes = blocks.iter().map(|block| block.operand.recipe);
        let columns = self.send(&Vec::from_iter(
            recipes.flat_map(|recipe| [&recipe.shift[..], &recipe.scale]),
        ))?;
        let mut sent = 0;
        let mut tasks = Vec::new();
        for Queued { raw, operand, words } in blocks {
            let vector_bytes = 8 * operand.layer.features();
            tasks.extend(
                [raw.address, columns.at(sent), columns.at(sent + vector_bytes)]
                    .iter()
                    .chain(words),
            );
            sent += 2 * vector_bytes;
        }
        let tasks = self.send::<u64>(&[&tasks])?;
        let grid = Grid::warps(tallest).by(blocks.len(), 1);
        // SAFETY: each task's block holds its rows, and its panel has room for its height in that encoding.
        unsafe {
            match encoding {
                Encoding::Plain => self.kernels.prepare(grid, tasks.address),
                Encoding::Split { run_len } => self.kernels.prepare_split(grid, tasks.address, run_len),
            }
        }
    }
}
