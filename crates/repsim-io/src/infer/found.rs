//! A part of an array that is to be a layer, and all that has been decided about it.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use repsim_core::{Layer, Source};

use super::item::{CountDoubt, Origin, Side};
use crate::array::{Array, samples_of};
use crate::labels::{Ids, LabelKind};
use crate::manifest::{Axis, Extraction};
use crate::options::Pool;

/// Which tokens of each sample count.
pub struct Mask<'a> {
    pub label: String,
    pub pieces: Vec<Array<'a>>,
    pub files: Vec<PathBuf>,
}

impl Mask<'_> {
    pub fn samples(&self) -> usize {
        self.pieces.iter().map(Source::samples).sum()
    }

    pub fn tokens(&self) -> usize {
        self.pieces[0].features()
    }
}

/// An array that may tell of padding, in a form that is not read.
#[derive(Clone)]
pub struct PaddingHint<'a> {
    /// Otherwise it holds lengths or a mask.
    pub holds_token_ids: bool,
    pub name: String,
    pub pieces: Vec<Array<'a>>,
}

/// A list of labels that lies beside a layer.
#[derive(Clone)]
pub struct LabelList {
    /// That of its column, array or file.
    pub name: String,
    pub ids: Arc<Ids>,
    pub files: Vec<PathBuf>,
    /// Whether it must have a label for each row.
    pub is_binding: bool,
    /// Whether it lies in a list, such as one of batches.
    pub is_listed: bool,
}

impl LabelList {
    /// One that an array carries itself.
    pub fn carried(name: &str, ids: Arc<Ids>) -> Self {
        Self {
            name: name.into(),
            ids,
            files: Vec::new(),
            is_binding: true,
            is_listed: false,
        }
    }
}

/// A part's place along an axis that its array, or its set of files, was cut along.
#[derive(Clone)]
pub struct Coordinate {
    pub axis: Axis,
    /// `None` for an axis whose order follows from the labels, as that of files does.
    pub index: Option<usize>,
    pub label: Option<String>,
}

impl Coordinate {
    /// Its label, or else its index.
    pub fn text(&self) -> String {
        self.label.clone().unwrap_or_else(|| self.order())
    }

    /// What it is sorted by.
    pub fn order(&self) -> String {
        self.index
            .map(|index| index.to_string())
            .or_else(|| self.label.clone())
            .unwrap_or_default()
    }

    /// Whether the parts along it make one layer.
    pub fn merges(&self) -> bool {
        matches!(self.axis, Axis::Repeat | Axis::Feature)
    }
}

/// A whole array's axes.
#[derive(Clone)]
pub struct StoredAxes {
    pub shape: Vec<usize>,
    pub axes: Vec<Axis>,
    pub is_declared: bool,
}

/// How an RDM is stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RdmLayout {
    Symmetric,
    UpperTriangle,
    LowerTriangle,
    Pairs,
    LowerPairs,
}

#[derive(Clone)]
pub struct RdmForm<'a> {
    /// Its values as they are stored. They have been read once, and perhaps copied.
    pub stored: Layer<'a>,
    pub layout: RdmLayout,
    pub is_similarity: bool,
    /// Its pairs of samples that have no distance.
    pub missing_pairs: usize,
}

/// What becomes of tokens and positions.
#[derive(Clone, Default)]
pub struct Pooling<'a> {
    pub rule: Pool,
    /// For each piece, the mask of its tokens, if it needs one.
    pub masks: Vec<Option<Layer<'a>>>,
    pub has_padding: bool,
}

#[derive(Clone)]
pub enum Form<'a> {
    Activations(Pooling<'a>),
    Rdm(RdmForm<'a>),
}

/// How stored rows become matched ones: some are averaged, and then they are put in order.
#[derive(Clone, Default, PartialEq)]
pub struct RowMap {
    /// The stored rows of each id.
    pub means: Option<Arc<[Vec<usize>]>>,
    pub order: Option<Arc<[usize]>>,
}

impl RowMap {
    /// A matched row's place before the rows were put in order.
    pub fn place(&self, matched: usize) -> usize {
        self.order.as_ref().map_or(matched, |order| order[matched])
    }

    /// The stored rows that a matched row comes from.
    pub fn stored(&self, matched: usize) -> Vec<usize> {
        let place = self.place(matched);
        self.means
            .as_ref()
            .map_or_else(|| vec![place], |means| means[place].clone())
    }
}

/// What names are sorted by: a text in natural order, and then places along axes.
#[derive(Clone, Default)]
pub struct SortKey {
    pub text: String,
    pub places: Vec<String>,
}

#[derive(Clone)]
pub struct Found<'a> {
    pub side: Side,
    pub model: String,
    /// What follows its owner's name in that of its model, if it is one of several targets there.
    pub target: Vec<String>,
    /// Its model's name with one more folder, if several arguments have models.
    pub long_model: Option<String>,
    pub name: String,
    pub depth: usize,
    pub model_order: SortKey,
    pub layer_order: SortKey,
    pub origin: Origin,
    /// The name of its whole array.
    pub array: String,
    /// The name that its file gives it, if it is an RDM that has one.
    pub title: Option<String>,
    /// Those of a table's columns, or the labels of its features. Most arrays have none.
    pub column_names: Arc<[String]>,
    pub stored: StoredAxes,
    pub extraction: Option<Extraction>,
    pub coordinates: Vec<Coordinate>,
    /// Consecutive rows.
    pub pieces: Vec<Array<'a>>,
    /// Those of the pieces. The samples or pairs come first.
    pub axes: Vec<Axis>,
    pub form: Form<'a>,
    pub ids: Option<LabelList>,
    /// Those that the groups or the split were named from.
    pub design_lists: Vec<LabelList>,
    pub mask: Option<Arc<Mask<'a>>>,
    pub padding_hints: Vec<PaddingHint<'a>>,
    pub count_doubt: Option<CountDoubt>,
    pub rows: RowMap,
}

impl Found<'_> {
    pub fn is_rdm(&self) -> bool {
        Axis::make_rdms(&self.axes)
    }

    /// How many are stored.
    pub fn samples(&self) -> usize {
        let rows = self.pieces.iter().map(Source::samples).sum();
        samples_of(rows)
            .filter(|_| self.axes[0].is_condensed())
            .unwrap_or(rows)
    }

    /// How many there are once rows have been averaged and matched.
    pub fn matched_samples(&self) -> usize {
        let averaged = self
            .rows
            .means
            .as_ref()
            .map_or_else(|| self.samples(), |means| means.len());
        self.rows.order.as_ref().map_or(averaged, |order| order.len())
    }

    /// That of all its pieces together, if they differ only in their rows.
    pub fn shape(&self) -> Vec<usize> {
        let rows = self.pieces.iter().map(Source::samples).sum();
        [rows]
            .into_iter()
            .chain(self.pieces[0].shape().iter().skip(1).copied())
            .collect()
    }

    pub fn label(&self) -> &str {
        &self.origin.label
    }

    pub fn ids(&self) -> Option<&Arc<Ids>> {
        self.ids.as_ref().map(|list| &list.ids)
    }

    /// Its ids, if each names one stimulus.
    pub fn naming_ids(&self) -> Option<&Arc<Ids>> {
        self.ids().filter(|ids| ids.kind == LabelKind::Naming)
    }

    pub fn coordinate(&self, axis: Axis) -> Option<&Coordinate> {
        self.coordinates.iter().find(|coordinate| coordinate.axis == axis)
    }

    /// Whether it makes one layer with others.
    pub fn is_fragment(&self) -> bool {
        self.coordinates.iter().any(Coordinate::merges)
    }

    /// The fields of its path that are no axes, and its subject and time.
    pub fn tags(&self) -> BTreeMap<String, String> {
        let fields = self.origin.fields.iter().filter(|field| field.axis().is_none());
        let places = [Axis::Subject, Axis::Time]
            .into_iter()
            .filter_map(|axis| self.coordinate(axis));
        let fields = fields.map(|field| (field.name.clone(), field.value.clone()));
        fields
            .chain(places.map(|place| (place.axis.to_string(), place.text())))
            .collect()
    }

    /// The setting that would give its array these axes, for a message.
    pub fn declaration(&self, axes: &[Axis]) -> String {
        let mut all = axes.to_vec();
        if axes.len() == self.axes.len() {
            let stacked = self
                .stored
                .axes
                .iter()
                .enumerate()
                .filter(|(_, axis)| axis.splits());
            stacked.for_each(|(place, &axis)| all.insert(place.min(all.len()), axis));
        }
        self.origin.declaration(&self.array, &all)
    }
}

/// Gathers the parts of each layer, in the order of their first.
pub fn by_layer(all: Vec<Found>) -> Vec<Vec<Found>> {
    let mut layers = Vec::<Vec<Found>>::new();
    let mut places = HashMap::new();
    for found in all {
        let next = layers.len();
        let key = || (found.side, found.model.clone(), found.name.clone());
        let place = if found.is_fragment() {
            *places.entry(key()).or_insert(next)
        } else {
            next
        };
        layers.resize_with(layers.len().max(place + 1), Vec::new);
        layers[place].push(found);
    }
    layers
}
