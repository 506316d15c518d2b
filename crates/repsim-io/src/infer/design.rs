//! The samples' design: their groups, their test set, and the orders that the inputs list them in.

use std::path::PathBuf;
use std::sync::Arc;

use repsim_core::{Design, Error, Result, counted, numbered};

use super::design_labels::{LabelRole, ScoredRows};
use super::layer_part::LayerPart;
use super::reading::ReadContext;
use crate::manifest::SampleManifest;
use crate::notices::Notices;

/// What is known of the samples that are scored.
#[derive(Default)]
pub struct SampleLabels {
    pub samples: SampleManifest,
    pub design: Design,
    /// The files that the groups and the test set come from.
    pub files: Vec<PathBuf>,
    /// For each order of the inputs that differs from the order of scoring: the indices of the scored rows, sorted as
    /// that input lists them.
    pub other_orders: Vec<Arc<[usize]>>,
}

/// Finds the design of parts whose rows have been matched. `subset` has the indices of the matched rows that are
/// scored, and is `None` if all are.
pub fn sample_labels(
    parts: &[LayerPart],
    subset: Option<&[usize]>,
    reading: &mut ReadContext,
) -> Result<SampleLabels> {
    if parts.is_empty() {
        return Ok(SampleLabels::default());
    }
    let options = reading.options;
    let scored = ScoredRows::new(parts, subset);

    let mut files = Vec::new();
    let mut groups = None;
    if let Some(source) = &options.groups {
        groups = Some(scored.labels(source, LabelRole::Groups, reading, &mut files)?);
    }
    let mut test: Option<Vec<bool>> = None;
    if let Some(source) = &options.test {
        // The canonical labels of a test set are `true` and `false`.
        let labels = scored.labels(source, LabelRole::Test, reading, &mut files)?;
        test = Some(labels.iter().map(|label| label == "true").collect());
    }
    let design = Design {
        groups: groups.as_deref().map(numbered),
        order: options.row_order()?,
        test: test.clone(),
    };

    let other_orders = scored.other_orders();
    if options.time_series && !other_orders.is_empty() {
        return Err(Error::input(
            "the inputs list the stimuli in different orders, and either may be that of time; for \
             ⟦time_series true⟧, save them all in the order of time",
        ));
    }

    // The groups are numbered from 0.
    if let Some(last_group) = design.groups.iter().flatten().max() {
        let text = format!(
            "{} samples are in {}",
            scored.count(),
            counted(last_group + 1, "group")
        );
        reading.notices.note("⟦groups⟧", text);
    }
    if let Some(test) = &test {
        check_test_set(test, scored.count(), &mut reading.notices)?;
    }
    Ok(SampleLabels {
        samples: SampleManifest {
            ids: scored.ids,
            groups,
            test,
        },
        design,
        files,
        other_orders,
    })
}

/// Fails if the test set or the training set is empty, and otherwise notes the size of the test set.
fn check_test_set(test: &[bool], samples: usize, notices: &mut Notices) -> Result<()> {
    let count = test.iter().filter(|&&is_test| is_test).count();
    if count == 0 || count == samples {
        return Err(Error::input(format!(
            "⟦test⟧ marks {count} of the {samples} samples; mark some of them test, true or 1, and the \
             others otherwise"
        )));
    }
    notices.note("⟦test⟧", format!("{count} of {samples} samples are the test set"));
    Ok(())
}
