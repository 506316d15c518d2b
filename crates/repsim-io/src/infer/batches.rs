//! Rows that were saved in several files or list items, and the signs that some were.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use repsim_core::{Error, Result, Source};

use super::axes;
use super::beside::is_annotation;
use super::item::{CountDoubt, Item, Origin, merged};
use super::reading::Reading;
use crate::array::{Array, Tensor};
use crate::labels::Ids;
use crate::manifest::Axis;
use crate::node::{Leaf, Node};
use crate::notices::shown;

/// A longer list of arrays in memory is taken to have an item for each sample.
const MOST_LAYERS: usize = 128;
const WORDS: [&str; 4] = ["batch", "chunk", "shard", "part"];

/// The rest of a name such as `fc1_batch_007`, and the batch's number.
pub fn number_in(stem: &str) -> Option<(String, u64)> {
    let lower = stem.to_ascii_lowercase();
    let gaps = ['_', '-', '.', ' ', '/'];
    WORDS
        .iter()
        .flat_map(|word| lower.match_indices(word))
        .find_map(|(at, word)| {
            let after = stem[at + word.len()..].trim_start_matches(gaps);
            let rest = after.trim_start_matches(|c: char| c.is_ascii_digit());
            let number = after[..after.len() - rest.len()].parse().ok()?;
            let name = format!("{}{rest}", stem[..at].trim_end_matches(gaps));
            (!stem[..at].ends_with(char::is_alphabetic)).then(|| (name.trim_matches(gaps).into(), number))
        })
}

/// The items of one file, or of one model in memory. `label` names one in messages.
pub fn items<'a>(
    mut leaves: Vec<Leaf<'a>>,
    origin: &Origin,
    label: impl Fn(&str) -> String,
    join: bool,
) -> Vec<Item<'a>> {
    // Arrays that are named as batches are as good as a list.
    for leaf in &mut leaves {
        leaf.list = leaf
            .list
            .take()
            .or_else(|| Some(number_in(&leaf.name)?.0))
            .filter(|_| !origin.is_rdm);
    }
    if join {
        leaves.sort_by_key(|leaf| number_in(&leaf.name).map(|(_, number)| number));
    }
    let mut lists = BTreeMap::<String, Vec<&Leaf>>::new();
    for (list, leaf) in leaves
        .iter()
        .filter(|_| !join)
        .filter_map(|leaf| Some((leaf.list.clone()?, leaf)))
    {
        lists.entry(list).or_default().push(leaf);
    }
    let kinds = BTreeMap::from_iter(
        lists
            .into_iter()
            .map(|(list, leaves)| (list, ListKind::of(&leaves, origin))),
    );
    let item = |Leaf {
                    name, list, mut node, ..
                }: Leaf<'a>| {
        let kind = list.as_ref().and_then(|list| kinds.get(list));
        let count_doubt = kind
            .zip(list.as_ref())
            .and_then(|(kind, list)| kind.doubt(&node, list, label(list), origin));
        let is_a_row = matches!(kind, Some(ListKind::Samples(_)));
        let name = list.clone().filter(|_| join || is_a_row).unwrap_or(name);
        let mut origin = Origin {
            label: label(&name),
            ..origin.clone()
        };
        if let Node::Numbers(numbers) = &mut node {
            origin.files.extend(numbers.elsewhere.clone());
            if is_a_row {
                *numbers = numbers.array.as_one_row().into();
            }
        }
        Item {
            name,
            pieces: vec![node],
            origin,
            list,
            count_doubt,
        }
    };
    let items = leaves.into_iter().map(item);
    let has_rows = kinds.values().any(|kind| matches!(kind, ListKind::Samples(_)));
    if join || has_rows {
        merged(items)
    } else {
        items.collect()
    }
}

/// Whether arrays in memory are the samples of one layer: they have one shape, and are vectors or very many.
fn are_samples(shapes: &[&[usize]], is_tuple: bool) -> bool {
    let Some(first @ [rows, ..]) = shapes.first() else {
        return false;
    };
    let is_long = shapes.len() > MOST_LAYERS
        || !is_tuple && shapes.len() > 1 && (shapes.len() > *rows || first.len() == 1);
    is_long && shapes.iter().all(|shape| shape == first)
}

/// The same for a list or a tuple.
pub fn is_of_samples(node: &Node, is_rdm: bool) -> bool {
    let (Node::List(items) | Node::Tuple(items)) = node else {
        return false;
    };
    let shapes = items
        .iter()
        .map(|item| Some(item.array()?.shape()))
        .collect::<Option<Vec<_>>>();
    !is_rdm && shapes.is_some_and(|shapes| are_samples(&shapes, matches!(node, Node::Tuple(_))))
}

/// What the items of a list are, without `join`.
enum ListKind {
    Layers,
    /// Layers or batches. It has the number of arrays of each width.
    MayBeBatches(BTreeMap<usize, usize>),
    /// One layer, with an item for each of so many samples.
    Samples(usize),
}

impl ListKind {
    fn of(leaves: &[&Leaf], origin: &Origin) -> Self {
        let shapes = Vec::from_iter(leaves.iter().filter_map(|leaf| Some(leaf.node.array()?.shape())));
        let is_tuple = leaves.iter().all(|leaf| leaf.is_in_tuple);
        let is_of_layers = |leaf: &&Leaf| {
            leaf.list
                .as_ref()
                .is_some_and(|list| list.ends_with("hidden_states"))
        };
        if origin.is_in_memory() && shapes.len() == leaves.len() && are_samples(&shapes, is_tuple) {
            return Self::Samples(shapes.len());
        } else if is_tuple && (origin.is_in_memory() || leaves.iter().all(is_of_layers)) {
            return Self::Layers;
        }
        let mut widths = BTreeMap::new();
        for shape in shapes.iter().filter(|shape| shape.len() > 1) {
            *widths.entry(shape[shape.len() - 1]).or_default() += 1;
        }
        Self::MayBeBatches(widths)
    }

    fn doubt(&self, node: &Node, list: &str, subject: String, origin: &Origin) -> Option<CountDoubt> {
        let shape = node.array()?.shape();
        let as_layers = origin.declaration(list, &axes::usual(shape.len()));
        let text = match self {
            Self::MayBeBatches(widths) if widths.get(shape.last()?) > Some(&1) => format!(
                "its {} items of one width may be batches of one layer, or layers; give ⟦join true⟧ for batches, or \
                 {as_layers} for layers",
                widths[shape.last()?]
            ),
            Self::Samples(count) if shape.len() > 1 => format!(
                "its {count} items may be batches of one layer, or samples; give ⟦join true⟧ for batches, or {} for samples",
                origin.declaration(list, &axes::usual(shape.len() + 1))
            ),
            _ => return None,
        };
        Some(CountDoubt {
            subject,
            text,
            ids_settle: true,
        })
    }
}

/// A doubt about all arrays of some files. Declaring their axes says that they are whole.
pub fn doubt_about_files(folder: &Path, text: &str) -> CountDoubt {
    let whole = Axis::joined(&axes::usual(2));
    let text = format!("{text}. If they are right as they are, declare their axes, as in ⟦axes {whole}⟧");
    CountDoubt {
        subject: shown(folder),
        text,
        ids_settle: false,
    }
}

/// Whether a file has arrays, and they are all of one sample.
pub fn is_one_sample(items: &[Item]) -> bool {
    let mut arrays = items
        .iter()
        .flat_map(|item| &item.pieces)
        .filter_map(Node::array)
        .peekable();
    let is_row = |array: &Array| array.shape().len() == 1 && array.tensor().is_some_and(Tensor::holds_floats);
    arrays.peek().is_some() && arrays.all(|array| array.shape().first() == Some(&1) || is_row(array))
}

/// One file of a folder, as the signs of batches go.
pub struct FileSign<'a> {
    pub stem: &'a str,
    pub is_one_sample: bool,
}

/// Stops at files that are plainly parts of one model. It gives a doubt if those with a batch's number may be.
pub fn check_apart(folder: &Path, files: &[FileSign]) -> Result<Option<CountDoubt>> {
    let whole = || files.iter().filter(|file| span(file.stem).is_none());
    let mut series = BTreeMap::<String, BTreeSet<u64>>::new();
    for (name, number) in whole().filter_map(|file| number_in(file.stem)) {
        series.entry(name).or_default().insert(number);
    }
    series.retain(|_, numbers| numbers.len() > 1);
    let hint = "give ⟦join true⟧ to read them as consecutive rows of the same layers";
    let counts_up = |numbers: &&BTreeSet<u64>| {
        numbers.first() <= Some(&1) && numbers.last() <= Some(&(numbers.len() as u64))
    };
    if let Some(numbers) = series.values().find(counts_up) {
        let count = numbers.len();
        let cause = format!(
            "{count} of its files are named as batches; {hint}, or tell them apart by a field, as in part{{part}}"
        );
        return Err(Error::bad_file(folder, cause));
    }
    // A few lists beside a layer are no samples.
    let rows = whole().filter(|file| file.is_one_sample).count();
    if rows > 1 && rows > 4 * (files.len() - rows) {
        return Err(Error::bad_file(
            folder,
            format!("{rows} of its files hold one sample each; {hint}"),
        ));
    }
    Ok((!series.is_empty()).then(|| {
        doubt_about_files(
            folder,
            &format!("its files are named like batches; if they are, {hint}"),
        )
    }))
}

/// A doubt if the numbers of batches skip one.
pub fn check_series<'s>(folder: &Path, stems: impl Iterator<Item = &'s str>) -> Option<CountDoubt> {
    let numbers = Vec::from_iter(BTreeSet::from_iter(
        stems.filter_map(|stem| Some(number_in(stem)?.1)),
    ));
    let step = numbers.windows(2).map(|pair| pair[1] - pair[0]).min();
    let gap = numbers.windows(2).find(|pair| Some(pair[1] - pair[0]) != step)?;
    let text = format!(
        "batch {} follows batch {}, so some rows may be missing; restore them",
        gap[1], gap[0]
    );
    Some(doubt_about_files(folder, &text))
}

/// The name and the numbers in a stem `NAME_START-END`.
pub fn span(stem: &str) -> Option<(&str, usize, usize)> {
    let (name, numbers) = stem.rsplit_once('_')?;
    let (start, end) = numbers.split_once('-')?;
    Some((name, start.parse().ok()?, end.parse().ok()?))
}

fn rows(item: &Item) -> usize {
    match &item.pieces[0] {
        Node::Labels(labels) => labels.len(),
        piece => piece.array().map_or(0, Source::samples),
    }
}

/// Joins the files named `NAME_START-END`, with END counted or not. Names like `conv_1-2` that fit no file's rows are layers.
pub fn join_spans<'a>(mut items: Vec<Item<'a>>, reading: &mut Reading) -> Result<Vec<Item<'a>>> {
    let fitting = |item: &Item| {
        let (name, start, end) = span(&item.name)?;
        (rows(item).checked_sub(end.checked_sub(start)?)? < 2).then(|| name.to_owned())
    };
    for name in BTreeSet::from_iter(items.iter().filter_map(fitting)) {
        let start = |item: &Item| {
            span(&item.name)
                .filter(|(layer, ..)| *layer == name)
                .map(|(_, start, _)| start)
        };
        let mut shards = Vec::from_iter(items.extract_if(.., |item| start(item).is_some()));
        shards.sort_by_key(start);
        let due = shards.iter().try_fold(start(&shards[0]).min(Some(1)).unwrap_or(0), |next, shard| {
            match start(shard) {
                Some(first) if first != next => {
                    let cause = format!(
                        "it starts at row {first}, where row {next} is due; a shard is missing, or there twice"
                    );
                    Err(Error::input(cause).about(&shard.origin.label))
                }
                _ => Ok(next + rows(shard)),
            }
        });
        if reading.excuse(due)?.is_some() {
            items.extend(merged(shards.into_iter().map(|shard| Item {
                name: name.clone(),
                ..shard
            })));
        }
    }
    Ok(items)
}

/// A vector that stands for one stimulus has no axis for samples. A dict of such vectors is one layer, and its keys are ids.
pub fn add_row_axis(items: &mut Vec<Item>, join: bool) {
    let pieces = || items.iter().flat_map(|item| &item.pieces);
    if !join
        || pieces()
            .filter_map(Node::array)
            .any(|array| array.shape().len() != 1)
    {
        return;
    }
    let is_dict = items.len() > 2
        && items
            .iter()
            .all(|item| !item.origin.is_alone && matches!(item.pieces[..], [Node::Numbers(_)]));
    for item in items
        .iter_mut()
        .filter(|item| is_dict || item.pieces.len() > 1 && !is_annotation(item))
    {
        for piece in &mut item.pieces {
            let Node::Numbers(numbers) = piece else { continue };
            numbers.array = numbers.array.as_one_row();
            numbers.ids = is_dict
                .then(|| Ids::new([&item.name], "its keys".into(), false))
                .or(numbers.ids.take());
        }
    }
    if is_dict {
        *items = merged(items.drain(..).map(|item| Item {
            name: "layer".into(),
            ..item
        }));
    }
}
