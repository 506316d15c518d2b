//! Makes each layer as it was decided. Pooling, joining, averaging and matching are views, which guess nothing.

mod averaged;
mod columns;
mod describe;
mod joined;
mod pool;
mod rdm_views;

use std::collections::HashSet;
use std::sync::Arc;

use repsim_core::{Error, Layer, Result, Source, numbered};

use crate::array::{Checksum, Tensor, copied, verified};
use crate::entry::Entry;
use crate::infer::{Form, Found, RdmForm, RdmLayout};
use crate::manifest::{ArrayManifest, Axis, Extraction};
use crate::notices::shown;
use crate::options::ReadOptions;
use averaged::{MeanOfLayers, MeanOfRows};
pub use describe::lines;
use rdm_views::{Mirrored, Rdm, Unfolded};

/// A layer that has been made, and what from.
pub struct Loaded<'a> {
    /// Its repeats, or its blocks of columns. Most layers have one part.
    pub parts: Vec<Found<'a>>,
    pub layer: Layer<'a>,
    pub missing_columns: Vec<usize>,
    /// As [`Entry::unpacked`].
    unpacked: u64,
}

impl<'a> Loaded<'a> {
    /// `subset` has the matched rows to keep, if not all are. With `keeps_columns`, none are looked for that are missing.
    pub fn new(
        parts: Vec<Found<'a>>,
        subset: Option<&Arc<[usize]>>,
        keeps_columns: bool,
        options: &ReadOptions,
    ) -> Result<Self> {
        let layers = parts
            .iter()
            .map(|part| matched(part).map_err(|error| error.about(part.label())));
        let mut layer = merged(&parts, layers.collect::<Result<_>>()?)?;
        let unpacked = unpacked_bytes(&parts, &layer);
        if options.skip_bad {
            // A compressed array shows its damage only when it is unpacked.
            layer.read_f64(0..1)?;
        }
        if let Some(rows) = subset {
            layer = layer.select(rows.clone());
        }
        let missing_columns = if keeps_columns {
            Vec::new()
        } else {
            columns::missing(&parts, &layer)?
        };
        layer = columns::without(layer, &missing_columns);
        if options.standardize {
            layer = layer.standardized();
        }
        Ok(Self {
            parts,
            layer,
            missing_columns,
            unpacked,
        })
    }

    /// Those of its parts' arrays and masks.
    fn checksums(&self) -> impl Iterator<Item = &Arc<Checksum>> {
        let masks = self
            .parts
            .iter()
            .flat_map(|part| &part.mask)
            .flat_map(|mask| &mask.pieces);
        let arrays = self.parts.iter().flat_map(|part| &part.pieces).chain(masks);
        arrays.filter_map(|array| array.tensor()?.checksum())
    }

    /// Compares its checksums at once, and not as it is read.
    pub fn verify(&self) -> Result<()> {
        self.checksums().try_for_each(|checksum| checksum.verify())
    }

    /// Whether some RDM among its parts lacks a distance.
    pub fn has_gaps(&self) -> bool {
        self.parts
            .iter()
            .any(|part| matches!(&part.form, Form::Rdm(form) if form.missing_pairs > 0))
    }

    pub fn manifest(&self) -> ArrayManifest {
        let first = &self.parts[0];
        ArrayManifest {
            file: first.origin.files.first().cloned(),
            model: first.model.clone(),
            name: first.name.clone(),
            tags: first.tags(),
            shape: first.stored.shape.clone(),
            axes: first.stored.axes.clone(),
            declared: first.stored.is_declared,
            missing_columns: self.missing_columns.clone(),
            extraction: Extraction::shared(self.parts.iter().map(|part| part.extraction.as_ref())),
        }
    }

    pub fn into_entry(self) -> Entry<'a> {
        let mut files = Vec::new();
        for part in &self.parts {
            files.extend(part.origin.files.iter().cloned());
            files.extend(part.ids.iter().flat_map(|list| list.files.iter().cloned()));
            files.extend(part.mask.iter().flat_map(|mask| mask.files.iter().cloned()));
        }
        files.dedup();
        let first = &self.parts[0];
        Entry {
            model: first.model.clone(),
            name: first.name.clone(),
            depth: first.depth,
            files,
            unpacked: self.unpacked,
            layer: self.layer,
        }
    }
}

/// Has each checksum compared once a layer that it covers has been read. Of several such layers that is the last: by then
/// one process has read most of the bytes, and of several shards only one has to read the rest.
pub fn verify_when_read(all: &mut [Loaded]) {
    let mut assigned = HashSet::new();
    for loaded in all.iter_mut().rev() {
        let checksums = loaded
            .checksums()
            .filter(|checksum| assigned.insert(Arc::as_ptr(checksum)));
        loaded.layer = verified(loaded.layer.clone(), checksums.cloned().collect());
    }
}

/// About how much of the temporary folder a layer takes: the copies of its parts' arrays, and of what is made from them.
fn unpacked_bytes(parts: &[Found], layer: &Layer) -> u64 {
    let bytes = |source: &dyn Source| (source.samples() * source.row_bytes()) as u64;
    let pieces = parts.iter().flat_map(|part| &part.pieces);
    let stored = pieces
        .filter(|piece| piece.tensor().is_some_and(Tensor::is_unpacked))
        .map(|piece| bytes(piece));
    let first = &parts[0];
    let is_reshaped = layer.features() != first.pieces[0].features() && first.axes != [Axis::Sample; 2];
    let made =
        usize::from(is_reshaped) * parts.len() + usize::from(parts.len() > 1 || first.rows.means.is_some());
    stored.sum::<u64>() + made as u64 * bytes(&**layer)
}

/// One part, with its rows in the order that all layers share.
fn matched<'a>(found: &Found<'a>) -> Result<Layer<'a>> {
    let mut layer = match &found.form {
        Form::Activations(pooling) => pool::apply(found, pooling)?,
        Form::Rdm(form) => square(found, form.clone()),
    };
    if let Some(rows) = &found.rows.means {
        layer = copied(MeanOfRows {
            trials: layer,
            rows: rows.clone(),
        });
    }
    Ok(found
        .rows
        .order
        .iter()
        .fold(layer, |layer, order| layer.select(order.clone())))
}

fn square<'a>(
    found: &Found<'a>,
    RdmForm {
        stored,
        layout,
        is_similarity,
        ..
    }: RdmForm<'a>,
) -> Layer<'a> {
    let square = match layout {
        RdmLayout::Symmetric => stored,
        RdmLayout::UpperTriangle | RdmLayout::LowerTriangle => copied(Mirrored {
            square: stored,
            keeps_upper: layout == RdmLayout::UpperTriangle,
        }),
        RdmLayout::Pairs | RdmLayout::LowerPairs => {
            let unfolded = Unfolded {
                list: stored,
                samples: found.samples(),
                is_lower: layout == RdmLayout::LowerPairs,
            };
            if found.pieces[0].tensor().is_some() {
                copied(unfolded)
            } else {
                Layer::new(unfolded)
            }
        }
    };
    Layer::new(Rdm {
        square,
        is_similarity,
    })
}

/// The mean over the repeats of each block of columns, and the blocks side by side.
fn merged<'a>(parts: &[Found<'a>], mut layers: Vec<Layer<'a>>) -> Result<Layer<'a>> {
    if layers.len() == 1 {
        return Ok(layers.remove(0));
    }
    let block_of = |part: &Found| part.coordinate(Axis::Feature).map(|place| place.text());
    let mut blocks = Vec::<Vec<Layer>>::new();
    let mut first_parts = Vec::new();
    for ((part, layer), block) in parts.iter().zip(layers).zip(numbered(parts.iter().map(block_of))) {
        if block == blocks.len() {
            blocks.push(vec![layer]);
            first_parts.push(part);
            continue;
        }
        let first = &blocks[block][0];
        let names = [&part.column_names, &first_parts[block].column_names];
        let cause = if first.features() != layer.features() || first.is_rdm() != layer.is_rdm() {
            format!(
                "it has {} columns, and another repeat has {}",
                layer.features(),
                first.features()
            )
        } else if names.iter().all(|names| !names.is_empty()) && names[0] != names[1] {
            "its columns have other names than another repeat's, or another order".into()
        } else {
            blocks[block].push(layer);
            continue;
        };
        let subject = part
            .origin
            .files
            .first()
            .map_or(part.label().into(), |file| shown(file));
        return Err(Error::input(format!("{cause}, so they cannot be averaged")).about(subject));
    }
    let mut means = Vec::from_iter(blocks.into_iter().map(|repeats| copied(MeanOfLayers(repeats))));
    match (parts[0].is_rdm(), means.len()) {
        (true, 1) => Ok(Layer::new(Rdm {
            square: means.remove(0),
            is_similarity: false,
        })),
        (true, _) => Err(Error::input("an RDM has no axis {feature}").about(parts[0].label())),
        (false, 1) => Ok(means.remove(0)),
        (false, _) => Ok(Layer::new(columns::SideBySide(means))),
    }
}
