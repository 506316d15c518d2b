//! Which of a model's items are meant as layers, and which only lie beside those.

use std::collections::HashSet;

use repsim_core::{Result, Source};

use super::batches;
use super::beside::{self, Companions, is_annotation};
use super::item::Item;
use super::reading::Reading;
use super::words::{IdNameConfidence, name_confidence};
use crate::node::Node;
use crate::options::ReadOptions;

/// An item that is to be a layer, if it can be.
pub struct Candidate<'a> {
    pub item: Item<'a>,
    /// Whether the user can have meant nothing else by it.
    pub is_meant: bool,
}

impl Candidate<'_> {
    pub fn may_be_layer(&self) -> bool {
        self.is_meant || !is_annotation(&self.item)
    }
}

/// What an item's role depends on, of its whole model.
struct Context<'c> {
    /// The tensors that the user named.
    wanted: &'c [String],
    has_tokens: bool,
    has_one_array: bool,
}

/// Whether it labels an axis of the arrays beside it, which carry those labels themselves.
fn is_coordinate(item: &Item, items: &[Item]) -> bool {
    let mut dimensions = items
        .iter()
        .filter_map(Item::numbers)
        .flat_map(|numbers| &numbers.dimensions);
    item.rank() < 2
        && dimensions.any(|dimension| dimension.name == item.last_name() && dimension.labels.is_some())
}

fn is_wide(item: &Item) -> bool {
    item.rank() > 1 && item.numbers().is_some_and(|numbers| numbers.array.features() > 1)
}

/// An array in memory is there to be scored, whatever its name, unless it cannot be.
fn is_handed_over(item: &Item, options: &ReadOptions) -> bool {
    let holds_labels = item.last_name() == "ids" || options.names_labels(item.last_name());
    item.origin.is_in_memory() && !holds_labels && item.rank() > usize::from(!item.origin.is_rdm)
}

/// A text that was given in place of an array is a mistake, unless its name says what it is.
fn is_stray_text(item: &Item, options: &ReadOptions) -> bool {
    let is_explained = name_confidence(item.last_name()) > IdNameConfidence::None
        || options.ids.is_some()
        || options.names_labels(item.last_name());
    item.origin.is_in_memory() && item.arrays().is_none() && !is_explained
}

impl Context<'_> {
    /// Whether the user has pointed at it: by its name, or by that of a file which holds no other array.
    fn is_named(&self, item: &Item, reading: &Reading) -> bool {
        let declarations = reading.declarations.matching(&item.origin, &item.name);
        self.wanted.contains(&item.name)
            || declarations.iter().any(|declared| declared.names(&item.name))
            || item.origin.is_named && self.has_one_array && item.numbers().is_some()
    }

    /// Whether something that could serve as ids or a mask is to be a layer all the same. Without tokens to mask, an array
    /// named `mask` may be one.
    fn is_no_companion(&self, item: &Item, options: &ReadOptions) -> bool {
        let may_be_values = is_handed_over(item, options) || is_wide(item) && !is_annotation(item);
        may_be_values && !self.has_tokens && !beside::is_of_tokenizer(item) || is_stray_text(item, options)
    }
}

/// Hands a model's ids and masks to `companions`, and gives the rest. `wanted` has the tensors that the user named.
pub fn candidates<'a>(
    mut items: Vec<Item<'a>>,
    wanted: &[String],
    companions: &mut Companions<'a>,
    reading: &mut Reading,
) -> Result<Vec<Candidate<'a>>> {
    let options = reading.options;
    if items
        .iter()
        .filter_map(Item::numbers)
        .any(|numbers| !numbers.dimensions.is_empty())
    {
        items = items
            .iter()
            .filter(|item| !is_coordinate(item, &items))
            .cloned()
            .collect();
    }
    let context = Context {
        wanted,
        has_tokens: items.iter().any(|item| item.rank() > 2),
        has_one_array: items.iter().filter_map(Item::numbers).count() == 1,
    };
    let layers = items.iter().filter(|item| beside::may_be_layer(item));
    let names: HashSet<String> = layers.map(|item| item.name.clone()).collect();
    let mut kept = Vec::new();
    for item in items {
        let is_companion = reading
            .excuse(companions.offer(&item, &names, options))?
            .unwrap_or(true);
        if !is_companion || context.is_named(&item, reading) || context.is_no_companion(&item, options) {
            kept.push(item);
        } else if wanted.is_empty() {
            let role = if is_wide(&item) && !beside::is_of_tokenizer(&item) {
                "a mask"
            } else {
                "ids or labels"
            };
            reading
                .notices
                .skip(&item.origin.label, format!("read as {role}, and not as a layer"));
        }
    }
    if !kept.iter().any(|item| item.origin.is_rdm) {
        batches::add_row_axis(&mut kept, options.join);
    }
    kept.retain(|item| !matches!(item.pieces[..], [Node::Label(_)]));
    let candidate = |item| Candidate {
        is_meant: context.is_named(&item, reading) || is_handed_over(&item, options),
        item,
    };
    Ok(kept.into_iter().map(candidate).collect())
}
