//! Finds the layers among one model's variables, and tells of the variables that are skipped.
//!
//! A sidecar is a list of ids or labels, or a mask, that was saved with the layers. A candidate is any other variable.
//! An annotation is an array whose name says that it is not activations, such as `labels`. A part is a slice of an
//! array that is to be a layer, or one repeat of a layer.

use repsim_core::{Error, Result};

use super::annotations::is_annotation;
use super::axes::{self, ArrayWithAxes};
use super::layer_part::LayerPart;
use super::reading::ReadContext;
use super::roles::{self, Candidate};
use super::sidecar_set::SidecarSet;
use super::sidecars::Sidecars;
use super::variable::Variable;
use super::{layer_names, name_axes, split};
use crate::node::SkipReason;
use crate::notices::listed;

/// The variables that share their ids and masks: those of one file, or the single arrays of one folder.
pub struct Model<'a> {
    /// Names the model in messages.
    pub display_name: String,
    pub variables: Vec<Variable<'a>>,
    /// The tensors that the user named, as in `FILE:TENSOR`. An empty list stands for all.
    pub wanted_tensors: Vec<String>,
}

/// A candidate that is no layer, and why.
struct Skipped<'c, 'a> {
    candidate: &'c Candidate<'a>,
    reason: SkipReason,
}

/// A candidate's axes if it is a layer, or else the reason to skip it. `Skipped::is_error` decides later whether
/// skipping it is an error.
enum AxesOutcome<'a> {
    Layer(ArrayWithAxes<'a>),
    NoLayer(SkipReason),
}

/// What became of a model's candidates.
struct SplitCandidates<'c, 'a> {
    /// The parts of each array. If a declared axis runs over the names of arrays, as `subject` does over `sub1` and
    /// `sub2`, those arrays count as one, which comes last.
    parts_by_array: Vec<Vec<LayerPart<'a>>>,
    skipped: Vec<Skipped<'c, 'a>>,
}

/// Whether `FILE:WANTED` selects the variable or layer `name`: `text` selects `text`, `text.0` and `text/fc`.
fn selects(wanted: &str, name: &str) -> bool {
    name.strip_prefix(wanted)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '/']))
}

impl<'a> Model<'a> {
    /// The parts of the model's layers, in its own order. `folder_sidecars` lie in the model's folder.
    pub fn layers(
        mut self,
        folder_sidecars: &SidecarSet<'a>,
        reading: &mut ReadContext,
    ) -> Result<Vec<LayerPart<'a>>> {
        let variables = std::mem::take(&mut self.variables);
        let mut model_sidecars = SidecarSet::default();
        let candidates = roles::candidates(variables, &self.wanted_tensors, &mut model_sidecars, reading)?;
        let sidecars = Sidecars {
            in_model: &model_sidecars,
            in_folder: folder_sidecars,
            layer_count: candidates.len(),
        };
        let SplitCandidates {
            parts_by_array,
            skipped,
        } = self.split_candidates(&candidates, &sidecars, reading)?;

        let has_several_arrays = parts_by_array.len() > 1;
        let mut parts = Vec::new();
        for mut array_parts in parts_by_array {
            layer_names::name_array_parts(&mut array_parts, has_several_arrays);
            parts.extend(array_parts);
        }

        if !self.wanted_tensors.is_empty() {
            return self.keep_wanted(parts, &candidates, &skipped);
        }
        let has_layers = !parts.is_empty();
        if let Err(error) = report_skipped(&skipped, has_layers, reading) {
            // A declaration of axes that fits none of the arrays it matches is the likelier cause, so its error wins.
            return Err(reading.declarations.misfit_error().unwrap_or(error));
        }
        Ok(parts)
    }

    /// Cuts each candidate into parts along its axes, and gives the parts their sidecars.
    fn split_candidates<'c>(
        &self,
        candidates: &'c [Candidate<'a>],
        sidecars: &Sidecars<'_, 'a>,
        reading: &ReadContext,
    ) -> Result<SplitCandidates<'c, 'a>> {
        let mut parts_by_array = Vec::new();
        let mut skipped = Vec::new();
        let mut parts_along_names = Vec::new();
        let mut axes_over_names = None;
        for (candidate, outcome) in candidates.iter().zip(find_axes(candidates, reading)?) {
            let array = match outcome {
                AxesOutcome::Layer(array) => array,
                AxesOutcome::NoLayer(reason) => {
                    skipped.push(Skipped { candidate, reason });
                    continue;
                }
            };
            let mut parts = match split::into_parts(&candidate.variable, &array) {
                Ok(parts) => parts,
                Err(cause) => {
                    let reason = SkipReason {
                        cause,
                        may_be_data: true,
                    };
                    skipped.push(Skipped { candidate, reason });
                    continue;
                }
            };

            sidecars.attach(&mut parts, &candidate.variable, &array, reading.options)?;
            if array.name_axes.is_some() {
                parts_along_names.extend(parts);
                axes_over_names = array.name_axes;
            } else {
                parts_by_array.push(parts);
            }
        }

        if !self.wanted_tensors.is_empty() {
            parts_along_names.retain(|part| self.wants(&part.array_name));
        }
        if let Some(axes) = axes_over_names
            && !parts_along_names.is_empty()
        {
            name_axes::add_coordinates(&mut parts_along_names, &axes)
                .map_err(|cause| Error::input(cause).about(&self.display_name))?;
            parts_by_array.push(parts_along_names);
        }
        Ok(SplitCandidates {
            parts_by_array,
            skipped,
        })
    }

    fn wants(&self, name: &str) -> bool {
        self.wanted_tensors.iter().any(|wanted| selects(wanted, name))
    }

    /// Keeps the layers that the user named with the file. It fails if a named tensor is missing, or is no layer.
    fn keep_wanted(
        &self,
        mut parts: Vec<LayerPart<'a>>,
        candidates: &[Candidate],
        skipped: &[Skipped],
    ) -> Result<Vec<LayerPart<'a>>> {
        for wanted in &self.wanted_tensors {
            for Skipped { candidate, reason } in skipped {
                if candidate.variable.name == *wanted {
                    return Err(Error::input(&reason.cause).about(&candidate.variable.origin.display_name));
                }
            }

            let is_layer = parts.iter().any(|part| selects(wanted, &part.name));
            let is_variable = candidates
                .iter()
                .any(|candidate| selects(wanted, &candidate.variable.name));
            if !is_layer && !is_variable {
                let names = listed(parts.iter().map(|part| &part.name));
                let cause = format!("it has no tensor '{wanted}'; pick one as FILE:TENSOR, from {names}");
                return Err(Error::input(cause).about(&self.display_name));
            }
        }

        // A part has no array name if a declared axis runs over the names. `split_candidates` has filtered such parts.
        parts.retain(|part| {
            part.array_name.is_empty() || self.wants(&part.array_name) || self.wants(&part.name)
        });
        Ok(parts)
    }
}

/// Each candidate's axes, or why it is no layer. A declaration comes first, then the names that the file gives the
/// axes, and then the shape.
fn find_axes<'a>(candidates: &[Candidate<'a>], reading: &ReadContext) -> Result<Vec<AxesOutcome<'a>>> {
    let layer_axis = reading.options.layer_axis;
    let mut outcomes = Vec::new();
    for (candidate, declared) in candidates.iter().zip(declared_axes(candidates, reading)) {
        let variable = &candidate.variable;
        let outcome = if let Some(array) = declared {
            AxesOutcome::Layer(array)
        } else if !candidate.may_be_layer() {
            AxesOutcome::NoLayer(why_annotation_is_skipped(variable, layer_axis))
        } else {
            let with_axes_from_file = axes::from_dimensions(variable)
                .map_err(|doubt| Error::input(doubt).about(&variable.origin.display_name))?;
            match with_axes_from_file {
                Some(array) => AxesOutcome::Layer(array),
                None => match axes::from_shape(variable, layer_axis) {
                    Ok(array) => AxesOutcome::Layer(array),
                    Err(reason) => AxesOutcome::NoLayer(reason),
                },
            }
        };
        outcomes.push(outcome);
    }
    Ok(outcomes)
}

/// The reason for skipping an annotation, such as `labels`: its shape if no layer has that shape, or else its name.
fn why_annotation_is_skipped(variable: &Variable, layer_axis: Option<usize>) -> SkipReason {
    match axes::from_shape(variable, layer_axis) {
        Err(reason) => reason,
        Ok(_) => SkipReason {
            cause: "its name says that it is not activations".into(),
            may_be_data: false,
        },
    }
}

/// Each candidate's axes, if the user has declared them. If no declaration fits any candidate, a declaration's
/// leading axes may run over the candidates' names: `subject,sample,feature` then fits the matrices `sub1` and `sub2`.
fn declared_axes<'a>(candidates: &[Candidate<'a>], reading: &ReadContext) -> Vec<Option<ArrayWithAxes<'a>>> {
    let mut arrays = Vec::new();
    for candidate in candidates {
        arrays.push(if candidate.may_be_layer() {
            axes::from_declaration(&candidate.variable, reading)
        } else {
            None
        });
    }
    if arrays.iter().any(Option::is_some) {
        return arrays;
    }

    let mut fits = Vec::new();
    let mut name_count = 0;
    for (index, candidate) in candidates.iter().enumerate() {
        if candidate.may_be_layer()
            && let Some(fit) = axes::from_declaration_over_names(&candidate.variable, reading)
        {
            // A stack of RDMs has a name for each RDM in `titles`. An array without titles has just its own name.
            let numbers = candidate.variable.numbers();
            name_count += numbers.map_or(0, |numbers| numbers.titles.len().max(1));
            fits.push((index, fit));
        }
    }
    // An axis over names needs two names or more.
    if name_count > 1 {
        for (index, fit) in fits {
            fit.declaration.mark_used();
            arrays[index] = Some(fit.array);
        }
    }
    arrays
}

impl Skipped<'_, '_> {
    /// Whether skipping the candidate is an error, since the user can only have meant it as a layer.
    fn is_error(&self, model_has_layers: bool) -> bool {
        let variable = &self.candidate.variable;
        let origin = &variable.origin;
        if origin.is_in_memory() {
            true
        } else if origin.is_whole_file {
            let looks_like_layer = variable.rank() > 1 && !is_annotation(variable);
            origin.is_named_by_user
                || origin.has_fields_in_name
                || self.reason.may_be_data
                || looks_like_layer
        } else {
            !model_has_layers && (self.candidate.is_meant_as_layer || self.reason.may_be_data)
        }
    }
}

/// Tells of each skipped variable, by an error, a warning or a note. A file that the user named must have a layer.
fn report_skipped(skipped: &[Skipped], model_has_layers: bool, reading: &mut ReadContext) -> Result<()> {
    for entry in skipped {
        let display_name = &entry.candidate.variable.origin.display_name;
        let cause = &entry.reason.cause;
        if entry.is_error(model_has_layers) {
            reading.skip_or_fail(Error::input(cause).about(display_name))?;
        } else if entry.reason.may_be_data {
            reading
                .notices
                .warn_skipped(display_name, format!("skipped, since {cause}"));
        } else {
            reading
                .notices
                .skip(display_name, format!("skipped, since {cause}"));
        }
    }

    let Some(first) = skipped.first() else {
        return Ok(());
    };
    let Variable { name, origin, .. } = &first.candidate.variable;
    if model_has_layers || !origin.is_named_by_user || reading.options.skip_bad {
        return Ok(());
    }

    // With `join`, three or more vectors in one file are read as the samples of one layer.
    let may_be_samples = skipped.len() > 2 && !origin.is_rdm;
    let hint = if may_be_samples {
        ". If each array is one sample, give ⟦join true⟧"
    } else {
        ""
    };
    let expected = if origin.is_rdm {
        "RDM"
    } else {
        "tensor of activations"
    };
    let cause = format!(
        "it holds no {expected}; of '{name}', {}{hint}",
        first.reason.cause
    );
    Err(Error::bad_file(&origin.files[0], cause))
}
