//! Stacks, and how their values are copied to and from the host.
//!
//! The *wide* type is the one that products are summed in, and the *narrow* type the one that operands are rounded to.

use std::any::Any;
use std::ops::Range;

use crate::{Error, Precision, Result, Tile};

/// What a stack is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Values of magnitude up to 2^15 that will be multiplied. They are rounded to the narrow type
    /// as they are stored. Such a stack is never ranked or written from the host.
    Products,
    /// Wide values, to be ranked or changed in place. The bits of a job's tile must not depend on which other jobs are
    /// computed in the same call.
    Wide {
        /// No tile of this stack has more rows or columns.
        edge: usize,
    },
    /// Wide values that go to the user.
    Output,
}

/// A matrix on a device, with one row per layer. Its values are unset until they are stored.
pub struct Stack(Box<dyn Any + Send + Sync>);

fn foreign_stack_error() -> Error {
    Error::failure("a back end needs a stack of its own")
}

impl Stack {
    /// Hides the type that a back end uses for its stacks.
    pub fn new(stack: impl Any + Send + Sync) -> Self {
        Self(Box::new(stack))
    }

    /// Recovers the back end's type.
    pub fn downcast<S: Any>(&self) -> Result<&S> {
        self.0.downcast_ref().ok_or_else(foreign_stack_error)
    }

    /// Recovers the back end's type, to change the stack.
    pub fn downcast_mut<S: Any>(&mut self) -> Result<&mut S> {
        self.0.downcast_mut().ok_or_else(foreign_stack_error)
    }
}

/// One tile's place in a stack. Every row holds its layer's entries for that tile in the same columns.
pub struct StackedTile<'a, S = Stack> {
    /// The stack.
    pub stack: &'a S,
    /// The column where the tile starts.
    pub start: usize,
    /// The pairs of samples that are stored from that column on.
    pub tile: &'a Tile,
}

impl<S> StackedTile<'_, S> {
    /// The stack's columns that the tile fills.
    pub fn columns(&self) -> Range<usize> {
        self.start..self.start + self.tile.len()
    }
}

impl<'a> StackedTile<'a> {
    /// Recovers the back end's type of stack, as [`Stack::downcast`] does.
    pub fn downcast<S: Any>(&self) -> Result<StackedTile<'a, S>> {
        Ok(StackedTile {
            stack: self.stack.downcast()?,
            start: self.start,
            tile: self.tile,
        })
    }
}

/// Makes stacks, and copies their values.
pub trait StackOps {
    /// The precision of its products.
    fn precision(&self) -> Precision;

    /// The bytes of device memory that stacks may take together, or `None` if they lie in host memory.
    fn gpu_stack_bytes(&self) -> Option<u64>;

    /// Makes a stack of `rows` × `len`. Its values are unspecified until they are written.
    fn stack(&self, rows: usize, len: usize, purpose: Purpose) -> Result<Stack>;

    /// Hands `columns` of a row to `sink` as the bytes of wide values, in order, in one call or several.
    fn download(
        &self,
        stack: &Stack,
        row: usize,
        columns: Range<usize>,
        sink: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()>;

    /// Sets `columns` of each of `rows`. `source` is called once for each row, with the row's number and the bytes
    /// to fill: a wide value for each of `columns`.
    fn upload(
        &self,
        stack: &mut Stack,
        rows: Range<usize>,
        columns: Range<usize>,
        source: &(dyn Fn(usize, &mut [u8]) -> Result<()> + Sync),
    ) -> Result<()>;
}
