//! Selects layers by globs over their names, for options such as `layers` and `pool`.

use globset::{Glob, GlobMatcher};
use repsim_core::{Error, Result};

use super::layer_part::LayerPart;
use super::origin::Side;
use crate::notices::Notices;

/// A glob that matches at least one layer.
pub struct LayerGlob {
    matcher: GlobMatcher,
}

impl LayerGlob {
    /// Fails unless `text` matches one of `parts`. `setting` names the option that it comes from.
    pub fn new(setting: &str, text: &str, parts: &[LayerPart]) -> Result<Self> {
        let pattern = Glob::new(text).map_err(|cause| Error::input(cause).about(format!("⟦{setting}⟧")))?;
        let glob = Self {
            matcher: pattern.compile_matcher(),
        };
        if parts.iter().any(|part| glob.matches(part)) {
            Ok(glob)
        } else {
            Err(no_match_error(setting, text, &parts[0]))
        }
    }

    /// Matches the layer's name, `model/layer`, or the name of a file that holds nothing else. Where several arguments
    /// have models, the glob may also begin with an argument's folder: `a/net/fc` matches the layer `fc` of the model
    /// `net` in the folder `a`.
    pub fn matches(&self, part: &LayerPart) -> bool {
        let text = self.matcher.glob().glob();
        let matches_in = |model: &str| self.matcher.is_match(format!("{model}/{}", part.name));
        // The glob must spell out the argument's folder. Otherwise its `*` could match that folder.
        let has_same_folder = |model: &str| model.split('/').next() == text.split('/').next();
        let matches_in_long_model = |model: &str| has_same_folder(model) && matches_in(model);

        part.name == text
            || self.matcher.is_match(&part.name)
            || matches_in(&part.model)
            || part.long_model.as_deref().is_some_and(matches_in_long_model)
            || (part.origin.is_whole_file && part.origin.file_name().as_deref() == Some(text))
    }

    fn matches_on(&self, side: Side, parts: &[LayerPart]) -> bool {
        parts.iter().any(|part| part.side == side && self.matches(part))
    }
}

/// The error for a glob that matches nothing. It shows what the layer `example` is called.
fn no_match_error(setting: &str, text: &str, example: &LayerPart) -> Error {
    let LayerPart { model, name, .. } = example;
    let example_text = format!(
        "{} is '{name}', or '{model}/{name}' in full",
        example.display_name()
    );
    Error::input(format!(
        "⟦{setting}⟧ '{text}' matches no layer; for example, {example_text}"
    ))
}

fn count_against(parts: &[LayerPart]) -> usize {
    parts.iter().filter(|part| part.side == Side::Against).count()
}

/// Keeps the layers that match any glob of the option `layers`. If no glob matches on the side `against`, that whole
/// side is kept.
///
/// Returns how many parts of `against` may have been dropped by accident. If every glob that matches there also matches
/// in the zoo, the globs may be meant for the zoo alone, and every dropped part counts. Otherwise the count is 0.
pub fn retain_selected(
    parts: &mut Vec<LayerPart>,
    glob_texts: &[String],
    notices: &mut Notices,
) -> Result<usize> {
    if glob_texts.is_empty() {
        return Ok(0);
    }
    let globs = glob_texts
        .iter()
        .map(|text| LayerGlob::new("layers", text, parts))
        .collect::<Result<Vec<_>>>()?;
    if !globs.iter().any(|glob| glob.matches_on(Side::Zoo, parts)) {
        return Err(no_match_error("layers", &glob_texts.join("', '"), &parts[0]));
    }

    let against_globs: Vec<&LayerGlob> = globs
        .iter()
        .filter(|glob| glob.matches_on(Side::Against, parts))
        .collect();
    let may_be_accident = against_globs.iter().all(|glob| glob.matches_on(Side::Zoo, parts));
    let keeps_all_against = against_globs.is_empty();
    let against_before = count_against(parts);
    if keeps_all_against && against_before > 0 {
        notices.skip(
            "⟦layers⟧",
            "it matches nothing in ⟦against⟧, so all of that is kept",
        );
    }

    parts.retain(|part| {
        (keeps_all_against && part.side == Side::Against) || globs.iter().any(|glob| glob.matches(part))
    });
    if may_be_accident {
        Ok(against_before - count_against(parts))
    } else {
        Ok(0)
    }
}
