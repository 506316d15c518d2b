//! Ids that the user has named may repeat, as when a stimulus is shown in several trials. The rows of one id are then
//! averaged. A part is a layer, or one repeat of a layer.

use std::collections::HashMap;
use std::sync::Arc;

use repsim_core::{Error, Result, numbered, rows_by_label};

use super::label_list::{LabelList, asked_ids};
use super::layer_part::LayerPart;
use super::order::natural;
use super::reading::ReadContext;
use crate::labels::{Ids, LabelKind, is_missing};

/// A list of ids that repeat, grouped by stimulus.
struct Trials {
    /// The name in messages of the first part that has the list.
    display_name: String,
    /// The id of each row.
    row_ids: Arc<Ids>,
    /// Each id once, in the order that they first occur.
    stimulus_ids: Arc<Ids>,
    /// The rows of each of `stimulus_ids`.
    rows_by_stimulus: Arc<[Vec<usize>]>,
}

impl Trials {
    fn new(row_ids: &Arc<Ids>, display_name: &str) -> Self {
        let rows_by_stimulus = rows_by_label(&numbered(&row_ids.values));
        let first_ids = rows_by_stimulus.iter().map(|rows| &row_ids.values[rows[0]]);
        Self {
            display_name: display_name.into(),
            row_ids: row_ids.clone(),
            stimulus_ids: asked_ids(first_ids, row_ids.source.clone()),
            rows_by_stimulus: rows_by_stimulus.into(),
        }
    }

    /// Whether the stimuli first occur in the order of their ids. An input with a row for each stimulus and no ids is
    /// likely to be sorted either by id or by first occurrence. Its order is known only if those two are the same.
    fn are_in_order_of_ids(&self) -> bool {
        self.stimulus_ids
            .values
            .is_sorted_by(|a, b| natural(a, b).is_le())
    }

    fn check_can_average(&self, part: &LayerPart) -> Result<()> {
        if part.is_rdm() {
            let cause = format!(
                "the ids of {} repeat, and an RDM's rows cannot be averaged; give one row and column for \
                 each id, or ⟦ids none⟧ and ⟦groups⟧ to keep the trials apart",
                self.display_name
            );
            return Err(Error::input(cause).about(part.display_name()));
        }

        for rows in self.rows_by_stimulus.iter() {
            if rows.len() > 1 && is_missing(&self.row_ids.values[rows[0]]) {
                let cause = format!(
                    "{} rows have no id in {}, from row {} on, and would be averaged as one stimulus; drop \
                     them, or give them ids",
                    rows.len(),
                    self.row_ids.source,
                    rows[0] + 1
                );
                return Err(Error::input(cause).about(part.display_name()));
            }
        }
        Ok(())
    }

    /// For a part with a row for each trial: records which rows are to be averaged, and gives it one id per stimulus.
    fn plan_averaging(&self, part: &mut LayerPart, reading: &mut ReadContext) -> Result<()> {
        self.check_can_average(part)?;
        let files = part.ids.take().map(|list| list.files).unwrap_or_default();
        part.ids = Some(LabelList {
            files,
            ..LabelList::unnamed(self.stimulus_ids.clone())
        });
        part.row_map.rows_to_average = Some(self.rows_by_stimulus.clone());

        let text = format!(
            "its {} rows are averaged by id ({}) into {}",
            self.row_ids.values.len(),
            self.row_ids.source,
            self.rows_by_stimulus.len()
        );
        reading.notices.note(part.display_name(), text);
        Ok(())
    }

    /// Applies the trials to a part whose own labels do not name the stimuli. A part with a row for each trial is
    /// averaged too. A part with a row for each stimulus is left as it is, but is an error unless `are_in_order_of_ids`
    /// holds.
    fn apply_by_position(&self, part: &mut LayerPart, reading: &mut ReadContext) -> Result<()> {
        if part.samples() == self.row_ids.values.len() {
            if let Some(ids) = part.ids()
                && ids.values != self.row_ids.values
                && ids.set() == self.row_ids.set()
            {
                let cause = format!(
                    "{} has the ids of {} in another order; give both the name that ⟦ids⟧ asks for",
                    ids.source, self.display_name
                );
                return Err(Error::input(cause).about(part.display_name()));
            }
            return self.plan_averaging(part, reading);
        }

        if part.samples() == self.rows_by_stimulus.len() && !self.are_in_order_of_ids() {
            let cause = format!(
                "it has a row for each id of {}, but no ids, so its order is unknown; give it ids under the \
                 name that ⟦ids⟧ asks for",
                self.display_name
            );
            return Err(Error::input(cause).about(part.display_name()));
        }
        Ok(())
    }
}

/// Wherever ids that the user named repeat, records which rows are to be averaged when the layer is loaded.
pub fn plan_averaging(parts: &mut [LayerPart], reading: &mut ReadContext) -> Result<()> {
    let mut trials_by_ids = HashMap::<Vec<String>, Trials>::new();
    for part in parts.iter_mut() {
        if let Some(ids) = part.ids()
            && ids.is_named_by_user
            && ids.kind == LabelKind::Repeating
        {
            let trials = trials_by_ids
                .entry(ids.values.clone())
                .or_insert_with(|| Trials::new(ids, part.display_name()));
            trials.plan_averaging(part, reading)?;
        }
    }

    // Parts without ids can follow the trials only if there is just one list of them. With several lists, such a part
    // has no known order, which `id_matching` reports.
    let distinct_trials: Vec<Trials> = trials_by_ids.into_values().collect();
    if let [trials] = &distinct_trials[..] {
        for part in parts.iter_mut().filter(|part| part.naming_ids().is_none()) {
            trials.apply_by_position(part, reading)?;
        }
    }
    Ok(())
}
