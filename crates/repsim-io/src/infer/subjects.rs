//! Whether the layers of the second side, `against`, can be subjects. Each model of that side is then a target, such as
//! a brain region, and must have one layer for each subject: no sessions, times or regions.
//!
//! A doubt is the message for an input that has two likely readings. A field is a placeholder in a path, such as
//! `{subject}`. A stack is an array that holds several layers or RDMs. The segments of the name `sub-01_V1` are `sub01`
//! and `V1`.

use std::collections::HashSet;

use repsim_core::{Error, Result, Warning, WarningKind, counted};

use super::layer_part::LayerPart;
use super::name_segments::{self, PERSON_PREFIXES, SESSION_PREFIXES, is_numbered, varying_positions};
use super::origin::Side;
use crate::manifest::Axis;
use crate::notices::listed;

/// With a number, these may name people, as in `S4` and `P12`.
const PERSON_INITIALS: [&str; 2] = ["s", "p"];
/// S1 and S2 are also brain regions, so such names are taken for people only if more targets than this have them.
const MOST_REGIONS_WITH_INITIALS: usize = 2;

/// The error and the warnings about the second side's layers. Which of them apply depends on whether the run takes
/// those layers for subjects.
#[derive(Clone, Default)]
pub struct SubjectDoubts {
    /// Whether an axis or a field says that the layers are subjects.
    pub are_declared: bool,
    /// The error for a run that takes the layers for subjects, if they seem not to be one for each subject.
    refusal: Option<Error>,
    warning_as_subjects: Option<String>,
    warning_as_layers: Option<String>,
}

impl SubjectDoubts {
    /// Fails if the layers seem not to be one for each subject.
    pub fn check(&self) -> Result<()> {
        match &self.refusal {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    /// The warning for a run that takes the layers for subjects, or for one that does not.
    pub fn warning(&self, are_subjects: bool) -> Option<Warning> {
        let text = if are_subjects {
            &self.warning_as_subjects
        } else {
            &self.warning_as_layers
        };
        text.as_ref()
            .map(|text| Warning::new(WarningKind::Subjects, text))
    }
}

/// One model of the second side.
struct Target<'t, 'a> {
    /// The first part of each layer, which stands for all of that layer's repeats. There is at least one layer.
    layers: &'t [&'t LayerPart<'a>],
}

/// Finds the error and the warnings about the second side. `dropped_subjects` counts the layers of that side which the
/// option `layers` has dropped, though its globs may have been meant for the zoo alone.
pub fn doubts(layers: &[Vec<LayerPart>], dropped_subjects: usize) -> SubjectDoubts {
    let against: Vec<&LayerPart> = layers
        .iter()
        .map(|parts| &parts[0])
        .filter(|part| part.side == Side::Against)
        .collect();
    let targets: Vec<Target> = against
        .chunk_by(|a, b| a.model == b.model)
        .map(|layers| Target { layers })
        .collect();

    SubjectDoubts {
        are_declared: against.iter().any(|part| part.has_subject()),
        refusal: first_refusal(&targets, dropped_subjects),
        warning_as_subjects: warning_as_subjects(&targets),
        warning_as_layers: warning_as_layers(&targets),
    }
}

fn warning_as_subjects(targets: &[Target]) -> Option<String> {
    if targets.is_empty() || targets.iter().any(|target| target.layers.len() > 1) {
        return None;
    }
    let text = "each target has one subject, so there are no figures over subjects; put a field in the path, \
                as in sub-{subject}.npz, or all of a target's subjects in one file";
    Some(text.into())
}

fn warning_as_layers(targets: &[Target]) -> Option<String> {
    let target = targets.iter().find(|target| target.has_unexplained_rdms())?;
    Some(format!(
        "the {} RDMs of {} count as layers. If they are subjects, give ⟦subjects true⟧",
        target.layers.len(),
        target.name()
    ))
}

/// The first reason not to take the layers for subjects.
fn first_refusal(targets: &[Target], dropped_subjects: usize) -> Option<Error> {
    if let Some(model) = model_named_as_person(targets) {
        let cause = "it is named like one subject, and would be a target whose layers are subjects; put a \
                     field in the path, as in sub-{subject}.npz or sub-{subject}/{region}.csv, or give \
                     ⟦axes⟧ an axis 'subject' if it does hold several";
        return Some(Error::input(cause).about(model));
    }

    for target in targets {
        if let Some(doubt) = target.doubt() {
            return Some(Error::input(doubt).about(target.name()));
        }
    }

    if dropped_subjects == 0 {
        return None;
    }
    Some(Error::input(format!(
        "⟦layers⟧ matches some subjects too, and so leaves out {}; give it as MODEL/LAYER to keep all, and \
         another for the target to keep some",
        counted(dropped_subjects, "subject")
    )))
}

/// A target without declared subjects whose own name is that of a subject, such as `sub-01`.
fn model_named_as_person<'t>(targets: &[Target<'t, '_>]) -> Option<&'t str> {
    let is_named_with = |model: &str, prefixes: &[&str]| {
        let base_name = model.rsplit('/').next().unwrap_or(model);
        name_segments::split(base_name)
            .iter()
            .any(|segment| is_numbered(segment, prefixes))
    };
    let models: Vec<&str> = targets
        .iter()
        .filter(|target| !target.has_declared_subjects())
        .map(Target::model)
        .collect();

    if let Some(model) = models.iter().find(|model| is_named_with(model, &PERSON_PREFIXES)) {
        return Some(model);
    }
    // `nth` gives `None` unless more than `MOST_REGIONS_WITH_INITIALS` models have such a name.
    models
        .into_iter()
        .filter(|model| is_named_with(model, &PERSON_INITIALS))
        .nth(MOST_REGIONS_WITH_INITIALS)
}

impl<'t> Target<'t, '_> {
    fn model(&self) -> &'t str {
        &self.layers[0].model
    }

    /// Names the target in messages.
    fn name(&self) -> &'t str {
        if self.model().is_empty() {
            "⟦against⟧"
        } else {
            self.model()
        }
    }

    fn has_declared_subjects(&self) -> bool {
        self.layers.iter().all(|layer| layer.has_subject())
    }

    /// Whether the target has several RDMs, and no declaration or field says what they are.
    fn has_unexplained_rdms(&self) -> bool {
        let first = self.layers[0];
        self.layers.len() > 1 && first.is_rdm() && !first.stored.is_declared && first.origin.fields.is_empty()
    }

    /// The first sign that the target's layers are not one for each subject.
    fn doubt(&self) -> Option<String> {
        if self.has_declared_subjects() {
            return self.doubt_about_field();
        }
        self.doubt_about_times()
            .or_else(|| self.doubt_about_stacking_axes())
            .or_else(|| self.doubt_about_stack_among_arrays())
            .or_else(|| self.doubt_about_names())
    }

    /// A doubt if the field in `sub-{subject}.npy` has matched a session or a region too, as with `sub-01_V1.npy`. A
    /// field that is a whole name, as in `{subject}.npy`, is trusted.
    fn doubt_about_field(&self) -> Option<String> {
        let mut values = Vec::new();
        for layer in self.layers {
            let value = &layer.origin.field(Axis::Subject)?.value;
            // The value is the whole name of a folder, or that of the file without its extension.
            let is_whole_name = layer.origin.files[0].iter().any(|component| {
                let name = component.to_string_lossy();
                name.strip_prefix(value)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            });
            if is_whole_name {
                return None;
            }
            values.push(value.clone());
        }

        if !may_repeat_subjects(&values) {
            return None;
        }
        Some(format!(
            "the field {{subject}} stands for {}, which may be more than subjects; add a field for the rest, \
             as in sub-{{subject}}_{{region}}, or make {{subject}} the whole name if each is a subject",
            listed(&values)
        ))
    }

    fn doubt_about_times(&self) -> Option<String> {
        let layer = self
            .layers
            .iter()
            .find(|layer| layer.coordinate(Axis::Time).is_some())?;
        Some(format!(
            "its layers are times, and not subjects; give {} an axis 'subject' with ⟦axes⟧, or its path a \
             field {{subject}}",
            layer.display_name()
        ))
    }

    /// A doubt if an array was cut into layers along more than one axis.
    fn doubt_about_stacking_axes(&self) -> Option<String> {
        let layer = self.layers.iter().find(|layer| count_stacking_axes(layer) > 1)?;
        let mut example_axes = layer.stored.axes.clone();
        let splitting_axes = example_axes.iter_mut().filter(|axis| axis.splits_into_parts());
        for (index, axis) in splitting_axes.enumerate() {
            *axis = if index == 0 { Axis::Subject } else { Axis::Repeat };
        }
        Some(format!(
            "its shape is {:?}, and only one of those axes can be subjects; say which, as in {}, with 'time' \
             or 'layer' in place of 'repeat' for an axis that is not to be averaged",
            layer.stored.shape,
            layer.origin.axes_flag(&layer.array_name, &example_axes)
        ))
    }

    /// A doubt if a stack is not the target's only array.
    fn doubt_about_stack_among_arrays(&self) -> Option<String> {
        let stack = self.layers.iter().find(|layer| count_stacking_axes(layer) > 0)?;
        if self
            .layers
            .iter()
            .all(|layer| layer.array_name == stack.array_name)
        {
            return None;
        }

        let as_target = Axis::replaced(&stack.stored.axes, Axis::Layer, Axis::Subject);
        let mut as_sessions = Axis::replaced(&stack.stored.axes, Axis::Layer, Axis::Repeat);
        as_sessions.insert(0, Axis::Subject);
        Some(format!(
            "it has the stack '{}' beside other arrays; give {} if each stack is a target, or {} if each \
             array is one subject's sessions",
            stack.array_name,
            stack.origin.axes_flag_for_file(&as_target),
            stack.origin.axes_flag_for_file(&as_sessions)
        ))
    }

    fn doubt_about_names(&self) -> Option<String> {
        let names: Vec<String> = self
            .layers
            .iter()
            .map(|layer| layer.title.as_ref().unwrap_or(&layer.name).clone())
            .collect();
        if !may_repeat_subjects(&names) {
            return None;
        }

        let first = self.layers[0];
        let flag_with = |name_axes: &[Axis]| {
            first
                .origin
                .axes_flag_for_file(&[name_axes, &first.axes].concat())
        };
        let advice = if first.origin.is_layer_of_folder() {
            "put fields in the path, as in sub-{subject}_{region}.csv or sub-{subject}_ses-{repeat}.csv, or \
             {subject}.csv if each is a subject"
                .into()
        } else {
            format!(
                "give {} if the parts of the names that vary are subjects and sessions, with 'layer' in \
                 place of 'repeat' for regions, or {} if each is a subject",
                flag_with(&[Axis::Subject, Axis::Repeat]),
                flag_with(&[Axis::Subject])
            )
        };
        Some(format!(
            "by their names, its layers ({}) are not one for each subject; {advice}",
            listed(&names)
        ))
    }
}

/// Along how many axes a part's array was cut into more than one layer.
fn count_stacking_axes(part: &LayerPart) -> usize {
    let axes_and_lengths = part.stored.axes.iter().zip(&part.stored.shape);
    axes_and_lengths
        .filter(|&(&axis, &len)| axis.splits_into_parts() && axis != Axis::Repeat && len > 1)
        .count()
}

/// The distinct segments that the names have at one position. `None` stands for a name that is too short.
fn segments_at(split_names: &[Vec<String>], position: usize) -> HashSet<Option<&String>> {
    split_names
        .iter()
        .map(|segments| segments.get(position))
        .collect()
}

/// Whether the names have every combination of some letters and some numbers, as `BE1`, `BE2`, `KO1` and `KO2` do.
fn form_a_grid(names: &[String]) -> bool {
    let split_names: Vec<Vec<String>> = names
        .iter()
        .map(|name| name_segments::split_letters_and_digits(name))
        .collect();
    let positions = varying_positions(&split_names);
    let combinations = positions
        .iter()
        .map(|&position| segments_at(&split_names, position).len())
        .fold(1, usize::saturating_mul);
    positions.len() > 1 && combinations == names.len()
}

/// Whether two of the names have the same segment for a person, such as `sub01`.
fn share_a_person(split_names: &[Vec<String>]) -> bool {
    let persons: Vec<&String> = split_names
        .iter()
        .filter_map(|segments| {
            segments
                .iter()
                .find(|segment| is_numbered(segment, &PERSON_PREFIXES))
        })
        .collect();
    HashSet::<&&String>::from_iter(&persons).len() < persons.len()
}

/// Whether the segment at one position differs between all names, and does not count sessions as `run1` and `run2` do.
fn identifies_subjects(split_names: &[Vec<String>], position: usize) -> bool {
    let segments = segments_at(split_names, position);
    let counts_sessions = segments
        .iter()
        .flatten()
        .all(|segment| is_numbered(segment, &SESSION_PREFIXES));
    segments.len() == split_names.len() && !counts_sessions
}

/// Whether several of the names may belong to one subject.
fn may_repeat_subjects(names: &[String]) -> bool {
    if names.len() < 2 {
        return false;
    }
    let split_names: Vec<Vec<String>> = names.iter().map(|name| name_segments::split(name)).collect();
    let has_subject_segment = varying_positions(&split_names)
        .into_iter()
        .any(|position| identifies_subjects(&split_names, position));
    form_a_grid(names) || share_a_person(&split_names) || !has_subject_segment
}
