//! The inputs of one matrix.

use repsim_core::Layer;

use crate::request::Control;

/// An array, with the name that an error should give it.
#[derive(Clone)]
pub struct NamedLayer<'a> {
    /// Such as "X", or a file's path.
    pub name: String,
    /// The values.
    pub layer: Layer<'a>,
}

impl<'a> NamedLayer<'a> {
    /// Gives a layer a name.
    pub fn new(name: impl Into<String>, layer: Layer<'a>) -> Self {
        Self {
            name: name.into(),
            layer,
        }
    }
}

/// The two inputs of one matrix, whose entry (i, j) compares row i of X with row j of W.
#[derive(Clone)]
pub struct Item<'a> {
    /// Gives the matrix's rows.
    pub x: NamedLayer<'a>,
    /// Gives the matrix's columns. If it is `None`, X is compared with itself.
    pub w: Option<NamedLayer<'a>>,
}

/// A value for X, and one for W.
#[derive(Clone, Copy, Default)]
pub struct Sides<T> {
    pub x: T,
    pub w: T,
}

impl<'a> Item<'a> {
    /// X and W, where X stands in for a W that is absent.
    pub(super) fn layers(&self) -> Sides<Layer<'a>> {
        let w = self.w.as_ref().unwrap_or(&self.x);
        Sides {
            x: self.x.layer.clone(),
            w: w.layer.clone(),
        }
    }

    /// The same item, with reads that fail once the run is stopped.
    pub(super) fn stoppable(&self, control: &Control) -> Self {
        let stoppable = |side: &NamedLayer<'a>| NamedLayer {
            name: side.name.clone(),
            layer: control.stoppable(&side.layer),
        };
        Self {
            x: stoppable(&self.x),
            w: self.w.as_ref().map(stoppable),
        }
    }
}
