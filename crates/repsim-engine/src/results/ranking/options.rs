//! The options of a ranking.

use std::str::FromStr;

use repsim_core::{Error, Result};

use crate::inference::sampling::Over;

/// What is ranked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum By {
    /// Models, each by its closest layer.
    #[default]
    Model,
    /// Every layer.
    Layer,
}

impl FromStr for By {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "model" => Ok(Self::Model),
            "layer" => Ok(Self::Layer),
            _ => Err(Error::input(format!(
                "cannot rank by '{name}': use model or layer"
            ))),
        }
    }
}

/// How to rank. A [`By`] converts into these options, so it may be passed in their place.
#[derive(Clone, Copy, Debug, Default)]
pub struct RankOptions {
    pub(super) by: By,
    pub(super) over: Option<Over>,
    pub(super) top: Option<usize>,
}

impl RankOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ranks models, which is the default, or layers.
    pub fn by(self, by: By) -> Self {
        Self { by, ..self }
    }

    /// Sets what the tests and intervals generalise to. The default is subjects.
    /// A run without subjects defaults to stimuli, if it has intervals.
    pub fn over(self, over: impl Into<Option<Over>>) -> Self {
        Self {
            over: over.into(),
            ..self
        }
    }

    /// Keeps only the closest this many in each ranking. The default is all, or 10 where several rankings without subjects
    /// would hold over 10,000 together.
    pub fn top(self, count: impl Into<Option<usize>>) -> Self {
        Self {
            top: count.into(),
            ..self
        }
    }
}

impl From<By> for RankOptions {
    fn from(by: By) -> Self {
        Self::new().by(by)
    }
}
