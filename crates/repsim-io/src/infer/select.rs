//! Globs over layers' names.

use globset::{Glob, GlobMatcher};
use repsim_core::{Error, Result};

use super::found::Found;
use super::item::Side;
use crate::notices::Notices;

pub struct Pattern(GlobMatcher);

impl Pattern {
    /// `setting` names the option that it comes from. It must match one of `layers`.
    pub fn new(setting: &str, text: &str, layers: &[Found]) -> Result<Self> {
        let glob = Glob::new(text).map_err(|cause| Error::input(cause).about(format!("⟦{setting}⟧")))?;
        let pattern = Self(glob.compile_matcher());
        let is_used = layers.iter().any(|found| pattern.matches(found));
        if is_used {
            Ok(pattern)
        } else {
            Err(unmatched(setting, text, &layers[0]))
        }
    }

    /// By the layer's name, by `model/layer`, or by the name of a file that holds nothing else. Where several arguments
    /// have models, the glob may begin with an argument's folder, whether or not the model's name does.
    pub fn matches(&self, found: &Found) -> bool {
        let text = self.0.glob().glob();
        let has_same_folder = |model: &&String| model.split('/').next() == text.split('/').next();
        let mut models = [&found.model]
            .into_iter()
            .chain(found.long_model.as_ref().filter(has_same_folder));
        found.name == text
            || self.0.is_match(&found.name)
            || models.any(|model| self.0.is_match(format!("{model}/{}", found.name)))
            || found.origin.is_alone && found.origin.file_name().is_some_and(|file| file == text)
    }
}

fn unmatched(
    setting: &str,
    text: &str,
    Found {
        model, name, origin, ..
    }: &Found,
) -> Error {
    let example = format!("{} is '{name}', or '{model}/{name}' in full", origin.label);
    Error::input(format!(
        "⟦{setting}⟧ '{text}' matches no layer; for example, {example}"
    ))
}

/// Keeps the layers that match any of `globs`. It gives how many of the second side were left out by globs that match
/// on both sides, and so may be meant for the first alone.
pub fn keep(all: &mut Vec<Found>, globs: &[String], notices: &mut Notices) -> Result<usize> {
    if globs.is_empty() {
        return Ok(0);
    }
    let patterns = globs
        .iter()
        .map(|glob| Pattern::new("layers", glob, all))
        .collect::<Result<Vec<_>>>()?;
    let matches_on = |pattern: &Pattern, side: Side| {
        all.iter()
            .any(|found| found.side == side && pattern.matches(found))
    };
    if !patterns.iter().any(|pattern| matches_on(pattern, Side::Zoo)) {
        return Err(unmatched("layers", &globs.join("', '"), &all[0]));
    }
    let of_against = Vec::from_iter(
        patterns
            .iter()
            .filter(|pattern| matches_on(pattern, Side::Against)),
    );
    let may_be_accident = of_against.iter().all(|pattern| matches_on(pattern, Side::Zoo));
    let against = |all: &[Found]| all.iter().filter(|found| found.side == Side::Against).count();
    let offered = against(all);
    if of_against.is_empty() && offered > 0 {
        notices.skip(
            "⟦layers⟧",
            "it matches nothing in ⟦against⟧, so all of that is kept",
        );
    }
    let keeps_against = of_against.is_empty();
    all.retain(|found| {
        keeps_against && found.side == Side::Against || patterns.iter().any(|pattern| pattern.matches(found))
    });
    Ok(if may_be_accident {
        offered - against(all)
    } else {
        0
    })
}
