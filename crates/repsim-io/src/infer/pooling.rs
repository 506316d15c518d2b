//! Settles what becomes of each layer's tokens and positions, and stops at the signs that a layer is read wrongly.
//!
//! A part is a layer, or one repeat of a layer. A doubt is the message for an input that has two likely readings.

use repsim_core::{Error, Result};

use super::layer_part::{Form, LayerPart, Pooling};
use super::reading::ReadContext;
use super::select::LayerGlob;
use super::{masks, padding, shape_doubts};
use crate::options::{Pool, ReadOptions};

/// How the layers that match a glob are pooled, such as by their mean or by their last token.
struct PoolOverride {
    glob: LayerGlob,
    rule: Pool,
}

/// The options of pooling that select layers by globs.
pub struct PoolingRules {
    /// The last override that matches a layer decides.
    overrides: Vec<PoolOverride>,
    channels_last: Vec<LayerGlob>,
}

impl PoolingRules {
    /// Fails if a glob matches none of `parts`.
    pub fn new(parts: &[LayerPart], options: &ReadOptions) -> Result<Self> {
        let mut overrides = Vec::new();
        for (text, rule) in &options.pool_for {
            let glob = LayerGlob::new("pool", text, parts)?;
            overrides.push(PoolOverride { glob, rule: *rule });
        }
        let mut channels_last = Vec::new();
        for text in &options.channels_last {
            channels_last.push(LayerGlob::new("channels_last", text, parts)?);
        }
        Ok(Self {
            overrides,
            channels_last,
        })
    }

    /// Settles the pooling of a part that holds activations, and returns whether to keep the part. The answer is
    /// `false` for a faulty part that the option `skip_bad` passes over.
    pub fn settle_form(&self, part: &mut LayerPart, reading: &mut ReadContext) -> Result<bool> {
        let options = reading.options;
        let rule = match self.overrides.iter().rfind(|entry| entry.glob.matches(part)) {
            Some(matching_override) => matching_override.rule,
            None => options.pool,
        };
        let is_inferred_feature_map = !part.stored.is_declared && part.axes.len() > 3;
        if is_inferred_feature_map && self.channels_last.iter().any(|glob| glob.matches(part)) {
            move_channels_last(part);
        }

        let Some(pooling) = reading.skip_if_bad(masks::pooling_with_masks(part, rule))? else {
            return Ok(false);
        };
        if let Some(doubt) = first_doubt(part, &pooling, options)? {
            return Err(Error::input(doubt).about(part.display_name()));
        }
        // With `layer_axis`, the user has already said whether the first axis is layers.
        if part.count_doubt.is_none() && options.layer_axis.is_none() {
            part.count_doubt = shape_doubts::doubt_about_short_first_axis(part);
        }
        part.form = Form::Activations(pooling);
        Ok(true)
    }
}

/// Takes a feature map for samples × positions × channels, and not for samples × channels × positions.
fn move_channels_last(part: &mut LayerPart) {
    let axes_per_sample = part.axes.len() - 1;
    // The stored array has the same axes last, after its samples and any axis of layers.
    let stored_channel_axis = part.stored.axes.len() - axes_per_sample;
    part.axes[1..].rotate_left(1);
    part.stored.axes[stored_channel_axis..].rotate_left(1);
}

/// The message for the first sign that a part has other axes than inferred, has unmasked padding, or is an RDM.
fn first_doubt(part: &LayerPart, pooling: &Pooling, options: &ReadOptions) -> Result<Option<String>> {
    if let Some(doubt) = shape_doubts::doubt_about_feature_map(part, pooling.rule) {
        return Ok(Some(doubt));
    }
    if let Some(doubt) = masks::doubt_about_mask(part, pooling) {
        return Ok(Some(doubt));
    }
    if let Some(doubt) = padding::doubt_about_padding(part, pooling)? {
        return Ok(Some(doubt));
    }
    // Where the user asks for a Gram or distance matrix of an array's rows, that array cannot be meant as an RDM.
    if options.is_for_matrix {
        return Ok(None);
    }
    Ok(shape_doubts::doubt_about_rdm(part, options.rdm))
}
