//! Picks the ids, the labels and the mask for one array: from the array itself, from its model, or from its folder.
//!
//! Ids, labels and masks that were saved beside a layer are called its sidecars. Labels that are inside the array's
//! own table or NetCDF variable are said to be carried by it.

use repsim_core::{Error, Result};

use super::array_labels::{carried_ids, carried_labels};
use super::axes::ArrayWithAxes;
use super::label_list::{LabelList, asked_ids};
use super::layer_part::LayerPart;
use super::sidecar_set::{ANY_LAYER, SidecarSet};
use super::variable::Variable;
use crate::manifest::Axis;
use crate::node::Node;
use crate::options::ReadOptions;

/// The lists and masks that a model's layers may use.
pub struct Sidecars<'s, 'a> {
    pub in_model: &'s SidecarSet<'a>,
    pub in_folder: &'s SidecarSet<'a>,
    /// How many variables of the model may be layers. A list of that length may name the layers, and not the rows.
    pub layer_count: usize,
}

impl<'a> Sidecars<'_, 'a> {
    /// Gives the parts of one array their ids, labels and mask.
    pub fn attach(
        &self,
        parts: &mut [LayerPart<'a>],
        variable: &Variable,
        array: &ArrayWithAxes,
        options: &ReadOptions,
    ) -> Result<()> {
        if array.axes[0] == Axis::Sample {
            check_same_columns(variable)?;
        }
        let samples = parts[0].samples();

        let mut ids = None;
        if options.uses_ids() {
            let saved_ids = self.best_ids(parts, variable, carried_ids(variable, array, options));
            ids = or_given_ids(saved_ids, samples, options);
        }
        let design_lists: Vec<LabelList> = options
            .label_names()
            .filter_map(|name| self.list_named(name, variable, samples))
            .collect();
        let mask = self
            .in_model
            .best_mask(&variable.name, samples)
            .or_else(|| self.in_folder.best_mask(ANY_LAYER, samples));

        for part in parts {
            part.ids.clone_from(&ids);
            part.design_lists.clone_from(&design_lists);
            part.mask.clone_from(&mask);
            part.padding_hints.clone_from(&self.in_model.padding_hints);
        }
        Ok(())
    }

    /// The best of the ids that the array carries, the model's ids, and the folder's ids.
    fn best_ids(
        &self,
        parts: &[LayerPart],
        variable: &Variable,
        carried: Option<LabelList>,
    ) -> Option<LabelList> {
        let samples = parts[0].samples();
        // A list as long as another axis, or as the number of layers, may label that axis or those layers.
        let mut other_lengths = parts[0].stored.shape.clone();
        other_lengths.extend([parts.len(), self.layer_count]);
        let in_model = self.in_model.best_ids(&variable.name, samples, &other_lengths);
        let in_file = better_ids(carried, in_model);
        let in_folder = self.in_folder.best_folder_ids(samples);

        // If both lists name some of the same stimuli, the file's list wins, since it was saved with these very rows.
        if let Some(file_list) = &in_file
            && let Some(folder_list) = &in_folder
            && file_list.names_stimuli()
            && !file_list.ids.set().is_disjoint(&folder_list.ids.set())
        {
            return in_file;
        }
        better_ids(in_file, in_folder)
    }

    /// The column, array or file that the user means by `name`.
    fn list_named(&self, name: &str, variable: &Variable, samples: usize) -> Option<LabelList> {
        let list = carried_labels(variable, name)
            .or_else(|| self.in_model.list_named(name, &variable.name, samples))
            .or_else(|| self.in_folder.list_named(name, ANY_LAYER, samples))?;
        Some(LabelList {
            name: name.into(),
            ..list
        })
    }
}

/// The list that the user named, or else the list with the better `LabelKind`: distinct names beat a count of the rows,
/// which beats labels that repeat. On a tie, `nearer` wins, which was saved closer to the array.
fn better_ids(nearer: Option<LabelList>, farther: Option<LabelList>) -> Option<LabelList> {
    // `max_by_key` returns the last of equal items.
    farther
        .into_iter()
        .chain(nearer)
        .max_by_key(|list| (list.ids.is_named_by_user, list.ids.kind))
}

/// The `saved` ids if they name the stimuli. Otherwise the ids that the user passed as values, if there is one for each
/// of the `samples` rows, and failing that `saved` after all.
fn or_given_ids(saved: Option<LabelList>, samples: usize, options: &ReadOptions) -> Option<LabelList> {
    if saved.as_ref().is_some_and(LabelList::names_stimuli) {
        return saved;
    }
    match &options.given_ids {
        Some(ids) if ids.len() == samples => Some(LabelList::unnamed(asked_ids(ids, "⟦ids⟧".into()))),
        _ => saved,
    }
}

fn column_names<'n>(piece: &'n Node) -> &'n [String] {
    match piece {
        Node::Numbers(numbers) => &numbers.titles,
        _ => &[],
    }
}

/// Fails if a variable's pieces are tables with different headers.
fn check_same_columns(variable: &Variable) -> Result<()> {
    let first_names = column_names(&variable.pieces[0]);
    if variable
        .pieces
        .iter()
        .all(|piece| column_names(piece) == first_names)
    {
        return Ok(());
    }
    let cause = "the tables to be joined do not all have the same columns in the same order";
    Err(Error::input(cause).about(&variable.origin.display_name))
}
