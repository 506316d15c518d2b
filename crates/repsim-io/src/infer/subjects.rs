//! Whether the layers of the second side can be subjects.

use std::collections::HashSet;

use repsim_core::{Error, Result, Warning, WarningKind, counted};

use super::found::Found;
use super::item::{Owner, Side};
use super::name_axes::varying;
use super::words::{PERSONS, SESSIONS, is_numbered, letters_and_digits, parts};
use crate::manifest::Axis;
use crate::notices::listed;

/// These name people if several targets have them. There are regions S1 and S2, but no more.
const INITIALS: [&str; 2] = ["s", "p"];

/// What there is to say if the second side's layers are taken for subjects, and if they are not.
#[derive(Clone, Default)]
pub struct SubjectDoubts {
    /// Whether an axis or a field says that they are subjects.
    pub are_declared: bool,
    refusal: Option<Error>,
    as_subjects: Option<String>,
    as_layers: Option<String>,
}

impl SubjectDoubts {
    /// Fails if they may not be one for each subject.
    pub fn check(&self) -> Result<()> {
        self.refusal.clone().map_or(Ok(()), Err)
    }

    pub fn warning(&self, are_subjects: bool) -> Option<Warning> {
        let text = if are_subjects {
            &self.as_subjects
        } else {
            &self.as_layers
        };
        text.as_ref()
            .map(|text| Warning::new(WarningKind::Subjects, text))
    }
}

fn is_declared(found: &Found) -> bool {
    found.coordinate(Axis::Subject).is_some()
}

/// `left_out` counts the layers of the second side that a glob for the first one may have dropped.
pub fn doubts(layers: &[Vec<Found>], left_out: usize) -> SubjectDoubts {
    let against = Vec::from_iter(
        layers
            .iter()
            .map(|parts| &parts[0])
            .filter(|found| found.side == Side::Against),
    );
    let targets = Vec::from_iter(against.chunk_by(|a, b| a.model == b.model));
    let dropped = (left_out > 0).then(|| {
        Error::input(format!(
            "⟦layers⟧ matches some subjects too, and so leaves out {}; give it as MODEL/LAYER to keep all, and another for the \
             target to keep some",
            counted(left_out, "subject")
        ))
    });
    let is_of_subjects = |target: &[&Found]| target.iter().all(|found| is_declared(found));
    let undeclared = Vec::from_iter(
        targets
            .iter()
            .filter(|target| !is_of_subjects(target))
            .map(|target| &*target[0].model),
    );
    let refusal = |target: &&[&Found]| {
        let cause = if is_of_subjects(target) {
            of_field(target)
        } else {
            of_target(target)
        };
        Some(Error::input(cause?).about(name_of(target)))
    };
    let are_single = !targets.is_empty() && targets.iter().all(|target| target.len() == 1);
    let is_stack = |target: &&&[&Found]| {
        target.len() > 1
            && target[0].is_rdm()
            && !target[0].stored.is_declared
            && target[0].origin.fields.is_empty()
    };
    SubjectDoubts {
        are_declared: against.iter().any(|found| is_declared(found)),
        refusal: named_as_a_person(&undeclared).or_else(|| targets.iter().find_map(refusal)).or(dropped),
        as_subjects: are_single.then(|| {
            "each target has one subject, so there are no figures over subjects; put a field in the path, as in \
             sub-{subject}.npz, or all of a target's subjects in one file"
                .into()
        }),
        as_layers: targets.iter().find(is_stack).map(|stack| {
            format!("the {} RDMs of {} count as layers. If they are subjects, give ⟦subjects true⟧", stack.len(), name_of(stack))
        }),
    }
}

fn name_of<'t>(target: &[&'t Found]) -> &'t str {
    Some(&*target[0].model)
        .filter(|name| !name.is_empty())
        .unwrap_or("⟦against⟧")
}

fn named_as_a_person(models: &[&str]) -> Option<Error> {
    let named = |stems: &[&str]| {
        let is_named = |model: &&str| {
            parts(model.rsplit('/').next().unwrap_or(model))
                .iter()
                .any(|part| is_numbered(part, stems))
        };
        Vec::from_iter(models.iter().copied().filter(is_named))
    };
    let model = named(&PERSONS)
        .first()
        .copied()
        .or(named(&INITIALS).get(2).copied())?;
    let cause = "it is named like one subject, and would be a target whose layers are subjects; put a field in the path, as in \
                 sub-{subject}.npz or sub-{subject}/{region}.csv, or give ⟦axes⟧ an axis 'subject' if it does hold several";
    Some(Error::input(cause).about(model))
}

/// A field such as `sub-{subject}` may have taken in a session or a region too. One that is a whole name is taken as it is.
fn of_field(target: &[&Found]) -> Option<String> {
    let part_of_name = |found: &&Found| {
        let field = found
            .origin
            .fields
            .iter()
            .find(|field| field.axis() == Some(Axis::Subject))?;
        let mut names = found.origin.files[0].iter().map(|name| name.to_string_lossy());
        let is_whole = names.any(|name| {
            name.strip_prefix(&field.value)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        });
        (!is_whole).then(|| field.value.clone())
    };
    let labels = target.iter().map(part_of_name).collect::<Option<Vec<_>>>()?;
    may_repeat_subjects(&labels).then(|| {
        format!(
            "the field {{subject}} stands for {}, which may be more than subjects; add a field for the rest, as in \
             sub-{{subject}}_{{region}}, or make {{subject}} the whole name if each is a subject",
            listed(&labels)
        )
    })
}

/// The axes along which a part's array was cut into more than one layer.
fn stacking_axes(found: &Found) -> Vec<Axis> {
    let axes = found.stored.axes.iter().zip(&found.stored.shape);
    axes.filter(|&(axis, &len)| axis.splits() && *axis != Axis::Repeat && len > 1)
        .map(|(&axis, _)| axis)
        .collect()
}

/// Why a target's layers may not be one for each subject.
fn of_target(target: &[&Found]) -> Option<String> {
    let first = target[0];
    let with_leading =
        |found: &Found, leading: &[Axis]| found.origin.declaration("", &[leading, &found.axes].concat());
    if let Some(found) = target.iter().find(|found| found.coordinate(Axis::Time).is_some()) {
        return Some(format!(
            "its layers are times, and not subjects; give {} an axis 'subject' with ⟦axes⟧, or its path a field {{subject}}",
            found.label()
        ));
    } else if let Some(found) = target.iter().find(|found| stacking_axes(found).len() > 1) {
        let mut names = [Axis::Subject].into_iter().chain(std::iter::repeat(Axis::Repeat));
        let axes = found
            .stored
            .axes
            .iter()
            .filter_map(|&axis| if axis.splits() { names.next() } else { Some(axis) });
        return Some(format!(
            "its shape is {:?}, and only one of those axes can be subjects; say which, as in {}, with 'time' or 'layer' in place \
             of 'repeat' for an axis that is not to be averaged",
            found.stored.shape,
            found.origin.declaration(&found.array, &Vec::from_iter(axes))
        ));
    }
    let stack = target.iter().find(|found| !stacking_axes(found).is_empty());
    if let Some(stack) = stack.filter(|stack| target.iter().any(|found| found.array != stack.array)) {
        let axes = Axis::replaced(&stack.stored.axes, Axis::Layer, Axis::Subject);
        let repeats = Axis::replaced(&stack.stored.axes, Axis::Layer, Axis::Repeat);
        return Some(format!(
            "it has the stack '{}' beside other arrays; give {} if each stack is a target, or {} if each array is one subject's sessions",
            stack.array,
            stack.origin.declaration("", &axes),
            stack
                .origin
                .declaration("", &[&[Axis::Subject], &repeats[..]].concat())
        ));
    }
    let names = Vec::from_iter(
        target
            .iter()
            .map(|found| found.title.clone().unwrap_or_else(|| found.name.clone())),
    );
    let is_of_files = first.origin.is_alone && matches!(first.origin.owner, Owner::Folder(_));
    let advice = if is_of_files {
        "put fields in the path, as in sub-{subject}_{region}.csv or sub-{subject}_ses-{repeat}.csv, or {subject}.csv if each is a subject".into()
    } else {
        format!(
            "give {} if the parts of the names that vary are subjects and sessions, with 'layer' in place of 'repeat' for regions, or {} \
             if each is a subject",
            with_leading(first, &[Axis::Subject, Axis::Repeat]),
            with_leading(first, &[Axis::Subject])
        )
    };
    may_repeat_subjects(&names).then(|| {
        format!(
            "by their names, its layers ({}) are not one for each subject; {advice}",
            listed(&names)
        )
    })
}

/// Whether the names have every combination of some letters and some numbers, as `BE1`, `BE2`, `KO1` and `KO2` do.
fn form_a_grid(names: &[String]) -> bool {
    let names = Vec::from_iter(names.iter().map(|name| letters_and_digits(name)));
    let count = |place: usize| HashSet::<_>::from_iter(names.iter().map(|name| name.get(place))).len();
    let counts = Vec::from_iter(varying(&names).into_iter().map(count));
    counts.len() > 1
        && counts
            .iter()
            .try_fold(1usize, |cells, &count| cells.checked_mul(count))
            == Some(names.len())
}

/// Whether no part of the names tells all of them apart, or only one that counts sessions, or they share a subject.
fn may_repeat_subjects(names: &[String]) -> bool {
    if form_a_grid(names) {
        return true;
    }
    let names = Vec::from_iter(names.iter().map(|name| parts(name)));
    let tells_apart = |&place: &usize| {
        let labels = HashSet::<_>::from_iter(names.iter().map(|name| name.get(place)));
        labels.len() == names.len() && !labels.iter().flatten().all(|label| is_numbered(label, &SESSIONS))
    };
    let person = |name: &Vec<String>| name.iter().find(|part| is_numbered(part, &PERSONS)).cloned();
    let persons = Vec::from_iter(names.iter().filter_map(person));
    let shares_person = HashSet::<&String>::from_iter(&persons).len() < persons.len();
    names.len() > 1 && (shares_person || !varying(&names).iter().any(tells_apart))
}
