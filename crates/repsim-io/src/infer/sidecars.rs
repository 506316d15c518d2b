//! Picks the ids, the labels and the mask that go with one array.

use repsim_core::{Error, Result};

use super::axes::Arranged;
use super::beside::Companions;
use super::found::{Found, LabelList};
use super::item::Item;
use super::split;
use crate::labels::{Ids, LabelKind};
use crate::manifest::Axis;
use crate::node::Node;
use crate::options::ReadOptions;

/// The lists and masks that a model's layers may use.
pub struct Sidecars<'c, 'a> {
    pub in_model: &'c Companions<'a>,
    pub in_folder: &'c Companions<'a>,
    /// How many items the model has. A list of that length may name those.
    pub items: usize,
}

/// The list that the user named, or else the more telling one, or else the nearer.
fn better(near: Option<LabelList>, far: Option<LabelList>) -> Option<LabelList> {
    far.into_iter()
        .chain(near)
        .max_by_key(|list| (list.ids.is_asked, list.ids.kind))
}

/// Ids that the user gave as values serve an array that has none.
fn or_given(found: Option<LabelList>, samples: usize, options: &ReadOptions) -> Option<LabelList> {
    let has_ids = found
        .as_ref()
        .is_some_and(|list| list.ids.kind == LabelKind::Naming);
    let given = options
        .given_ids
        .as_ref()
        .filter(|ids| !has_ids && ids.len() == samples);
    given
        .map(|ids| LabelList::carried("", Ids::new(ids, "⟦ids⟧".into(), true)))
        .or(found)
}

fn titles<'n>(piece: &'n Node) -> &'n [String] {
    if let Node::Numbers(numbers) = piece {
        &numbers.titles
    } else {
        &[]
    }
}

impl<'a> Sidecars<'_, 'a> {
    /// Gives the parts of one array their ids, labels and mask.
    pub fn attach(
        &self,
        parts: &mut [Found<'a>],
        item: &Item,
        arranged: &Arranged,
        options: &ReadOptions,
    ) -> Result<()> {
        if arranged.axes[0] == Axis::Sample
            && item
                .pieces
                .iter()
                .any(|piece| titles(piece) != titles(&item.pieces[0]))
        {
            let cause = "the tables to be joined do not all have the same columns in the same order";
            return Err(Error::input(cause).about(&item.origin.label));
        }
        let samples = parts[0].samples();
        let found_ids = self.ids(parts, item, split::carried_ids(item, arranged, options));
        let ids = or_given(found_ids, samples, options).filter(|_| options.uses_ids());
        let design_lists = Vec::from_iter(
            options
                .label_names()
                .filter_map(|name| self.named(name, item, samples)),
        );
        let mask = self
            .in_model
            .mask(&item.name, samples)
            .or_else(|| self.in_folder.mask("", samples));
        for part in parts {
            part.ids.clone_from(&ids);
            part.design_lists.clone_from(&design_lists);
            part.mask.clone_from(&mask);
            part.padding_hints.clone_from(&self.in_model.padding_hints);
        }
        Ok(())
    }

    fn ids(&self, parts: &[Found], item: &Item, carried: Option<LabelList>) -> Option<LabelList> {
        let samples = parts[0].samples();
        let other_lengths = [&parts[0].stored.shape[..], &[parts.len(), self.items]].concat();
        let in_file = better(carried, self.in_model.ids(&item.name, samples, &other_lengths));
        // A file that names the same stimuli as its folder's list knows its own order best.
        let is_outranked = |shared: &LabelList| {
            let naming = in_file.as_ref().filter(|list| list.ids.kind == LabelKind::Naming);
            naming.is_some_and(|list| !list.ids.set().is_disjoint(&shared.ids.set()))
        };
        let in_folder = self
            .in_folder
            .ids("", samples, &[])
            .filter(|shared| !is_outranked(shared));
        better(in_file, in_folder)
    }

    /// The column, array or file that the user means by `name`.
    fn named(&self, name: &str, item: &Item, samples: usize) -> Option<LabelList> {
        let list = split::carried_labels(item, name)
            .or_else(|| self.in_model.named(name, &item.name, samples))
            .or_else(|| self.in_folder.named(name, "", samples))?;
        Some(LabelList {
            name: name.into(),
            ..list
        })
    }
}
