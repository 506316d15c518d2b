//! Ids that the user has named may repeat. The rows of one id are then averaged.

use std::collections::HashMap;
use std::sync::Arc;

use repsim_core::{Error, Result, numbered, rows_by_label};

use super::found::{Found, LabelList};
use super::names::natural;
use super::reading::Reading;
use crate::labels::{Ids, LabelKind, is_missing};

/// The trials of one list of ids.
#[derive(Clone)]
struct Trials {
    label: String,
    /// The id of each row.
    of_rows: Arc<Ids>,
    /// Each id once, in the order that they first occur.
    distinct: Arc<Ids>,
    /// The rows of each of those.
    rows: Arc<[Vec<usize>]>,
}

impl Trials {
    fn of(ids: &Arc<Ids>, label: &str) -> Self {
        let rows = rows_by_label(&numbered(&ids.values));
        let distinct = Ids::new(
            rows.iter().map(|rows| &ids.values[rows[0]]),
            ids.source.clone(),
            true,
        );
        Self {
            label: label.into(),
            of_rows: ids.clone(),
            distinct,
            rows: rows.into(),
        }
    }

    /// Whether the stimuli have one order, since they first occur in that of their ids.
    fn have_one_order(&self) -> bool {
        self.distinct.values.is_sorted_by(|a, b| natural(a, b).is_le())
    }

    fn apply(&self, found: &mut Found, reading: &mut Reading) -> Result<()> {
        if found.is_rdm() {
            let cause = format!(
                "the ids of {} repeat, and an RDM's rows cannot be averaged; give one row and column for each id, or ⟦ids none⟧ \
                 and ⟦groups⟧ to keep the trials apart",
                self.label
            );
            return Err(Error::input(cause).about(found.label()));
        }
        let mut repeated = self.rows.iter().filter(|rows| rows.len() > 1);
        if let Some(rows) = repeated.find(|rows| is_missing(&self.of_rows.values[rows[0]])) {
            let cause = format!(
                "{} rows have no id in {}, from row {} on, and would be averaged as one stimulus; drop them, or give them ids",
                rows.len(),
                self.of_rows.source,
                rows[0] + 1
            );
            return Err(Error::input(cause).about(found.label()));
        }
        let files = found.ids.take().map(|list| list.files).unwrap_or_default();
        found.ids = Some(LabelList {
            files,
            ..LabelList::carried("", self.distinct.clone())
        });
        found.rows.means = Some(self.rows.clone());
        let Ids { values, source, .. } = &*self.of_rows;
        let text = format!(
            "its {} rows are averaged by id ({source}) into {}",
            values.len(),
            self.rows.len()
        );
        reading.notices.note(found.label(), text);
        Ok(())
    }
}

pub fn average(all: &mut [Found], reading: &mut Reading) -> Result<()> {
    let mut known = HashMap::new();
    let mut lists = Vec::<Trials>::new();
    for found in all.iter_mut() {
        let Some(ids) = found
            .ids()
            .filter(|ids| ids.is_asked && ids.kind == LabelKind::Repeating)
        else {
            continue;
        };
        let place = *known.entry(ids.values.clone()).or_insert(lists.len());
        if place == lists.len() {
            lists.push(Trials::of(ids, found.label()));
        }
        lists[place].apply(found, reading)?;
    }
    // With several lists, an input without ids has no known order, which the matching of rows reports.
    let [trials] = &lists[..] else { return Ok(()) };
    for found in all.iter_mut().filter(|found| found.naming_ids().is_none()) {
        if found.samples() == trials.of_rows.values.len() {
            if let Some(ids) = found
                .ids()
                .filter(|ids| ids.values != trials.of_rows.values && ids.set() == trials.of_rows.set())
            {
                let cause = format!(
                    "{} has the ids of {} in another order; give both the name that ⟦ids⟧ asks for",
                    ids.source, trials.label
                );
                return Err(Error::input(cause).about(found.label()));
            }
            trials.apply(found, reading)?;
        } else if found.samples() == trials.rows.len() && !trials.have_one_order() {
            let cause = format!(
                "it has a row for each id of {}, but no ids, so its order is unknown; give it ids under the name that ⟦ids⟧ asks for",
                trials.label
            );
            return Err(Error::input(cause).about(found.label()));
        }
    }
    Ok(())
}
