//! Tells which of a model's variables are meant as layers, and which are sidecars: ids, labels and masks.
//!
//! An annotation is an array whose name says that it is not activations, such as `labels`.

use std::collections::{BTreeSet, HashSet};

use repsim_core::{Result, Source};

use super::annotations::{self, is_annotation, is_tokenizer_output};
use super::lists;
use super::name_hints::{IdNameConfidence, name_confidence};
use super::reading::ReadContext;
use super::sidecar_set::SidecarSet;
use super::variable::Variable;
use crate::options::ReadOptions;

/// A variable that is to be a layer, if its shape allows that.
pub struct Candidate<'a> {
    pub variable: Variable<'a>,
    /// Whether the user surely means it as a layer, even under a name such as `labels`: the user named it, or passed it
    /// as an array in memory.
    pub is_meant_as_layer: bool,
}

impl Candidate<'_> {
    pub fn may_be_layer(&self) -> bool {
        self.is_meant_as_layer || !is_annotation(&self.variable)
    }
}

/// The facts about a whole model that the role of each variable depends on.
struct ModelFacts<'m> {
    /// The tensors that the user named.
    wanted_tensors: &'m [String],
    /// Whether any array has three axes or more, so that it may have tokens for a mask to apply to.
    has_tokens: bool,
    has_one_array: bool,
}

impl ModelFacts<'_> {
    /// Whether the user has pointed at a variable: by naming it, or by naming a file which holds no other array.
    fn is_named_by_user(&self, variable: &Variable, reading: &ReadContext) -> bool {
        let declarations = reading.declarations.matching(&variable.origin, &variable.name);
        let is_declared_by_name = declarations
            .iter()
            .any(|declaration| declaration.is_exactly_for(&variable.name));
        let is_only_array = self.has_one_array && variable.numbers().is_some();
        self.wanted_tensors.contains(&variable.name)
            || is_declared_by_name
            || (variable.origin.is_named_by_user && is_only_array)
    }

    /// Whether a variable that could serve as ids or a mask is a candidate all the same. Without tokens to mask, an
    /// array named `mask` may be a layer. A text that was passed in place of an array is kept so that it is reported.
    fn overrides_sidecar_role(&self, variable: &Variable, options: &ReadOptions) -> bool {
        let may_be_activations = is_passed_as_layer(variable, options)
            || (has_several_columns(variable) && !is_annotation(variable));
        let may_be_layer = may_be_activations && !self.has_tokens && !is_tokenizer_output(variable);
        may_be_layer || is_stray_text(variable, options)
    }
}

fn has_several_columns(variable: &Variable) -> bool {
    variable.rank() > 1
        && variable
            .numbers()
            .is_some_and(|numbers| numbers.array.features() > 1)
}

/// An array in memory is there to be scored, unless it holds the ids, the groups or the test set, or has too few axes.
fn is_passed_as_layer(variable: &Variable, options: &ReadOptions) -> bool {
    let name = variable.base_name();
    let holds_labels = name == "ids" || options.names_labels(name);
    variable.origin.is_in_memory() && !holds_labels && variable.has_rank_of_layer()
}

/// Whether a variable in memory holds text by mistake: neither its name nor an option says that it holds ids or labels.
fn is_stray_text(variable: &Variable, options: &ReadOptions) -> bool {
    let name = variable.base_name();
    let is_explained =
        name_confidence(name) > IdNameConfidence::None || options.ids.is_some() || options.names_labels(name);
    variable.origin.is_in_memory() && variable.arrays().is_none() && !is_explained
}

/// Drops NetCDF's coordinate variables. Each labels an axis of the other arrays, which carry those labels themselves.
fn drop_coordinate_variables(variables: &mut Vec<Variable>) {
    let labelled_dimensions: HashSet<String> = variables
        .iter()
        .filter_map(Variable::numbers)
        .flat_map(|numbers| &numbers.dimensions)
        .filter(|dimension| dimension.labels.is_some())
        .map(|dimension| dimension.name.clone())
        .collect();
    variables.retain(|variable| variable.rank() >= 2 || !labelled_dimensions.contains(variable.base_name()));
}

fn note_sidecar(variable: &Variable, reading: &mut ReadContext) {
    let is_mask = has_several_columns(variable) && !is_tokenizer_output(variable);
    let role = if is_mask { "a mask" } else { "ids or labels" };
    let text = format!("read as {role}, and not as a layer");
    reading.notices.skip(&variable.origin.display_name, text);
}

/// Puts a model's ids, labels and masks into `sidecars`, and returns the variables that may be layers.
pub fn candidates<'a>(
    mut variables: Vec<Variable<'a>>,
    wanted_tensors: &[String],
    sidecars: &mut SidecarSet<'a>,
    reading: &mut ReadContext,
) -> Result<Vec<Candidate<'a>>> {
    let options = reading.options;
    drop_coordinate_variables(&mut variables);
    let facts = ModelFacts {
        wanted_tensors,
        has_tokens: variables.iter().any(|variable| variable.rank() > 2),
        has_one_array: variables.iter().filter_map(Variable::numbers).count() == 1,
    };
    let layer_names: BTreeSet<String> = variables
        .iter()
        .filter(|variable| annotations::may_be_layer(variable))
        .map(|variable| variable.name.clone())
        .collect();

    let mut kept = Vec::new();
    for variable in variables {
        // Only reading a list of labels can fail, so a variable that `skip_bad` passes over counts as a sidecar.
        let outcome = sidecars.add_if_sidecar(&variable, &layer_names, options);
        let is_sidecar = reading.skip_if_bad(outcome)?.unwrap_or(true);
        // A variable may be both in `sidecars` and a candidate.
        if !is_sidecar
            || facts.is_named_by_user(&variable, reading)
            || facts.overrides_sidecar_role(&variable, options)
        {
            kept.push(variable);
        } else if wanted_tensors.is_empty() {
            note_sidecar(&variable, reading);
        }
    }

    if options.join && !kept.iter().any(|variable| variable.origin.is_rdm) {
        lists::vectors_as_rows(&mut kept);
    }
    kept.retain(|variable| !variable.is_one_label());

    let mut candidates = Vec::new();
    for variable in kept {
        let is_meant_as_layer =
            facts.is_named_by_user(&variable, reading) || is_passed_as_layer(&variable, options);
        candidates.push(Candidate {
            variable,
            is_meant_as_layer,
        });
    }
    Ok(candidates)
}
