//! NetCDF: its classic format, and the conventions by which xarray reads both that and HDF5.

mod attributes;
mod classic;
mod encoding;
mod variables;

pub use attributes::{Attribute, Attributes};
pub use classic::open as open_classic;
pub use encoding::{DefaultFill, RawArray};
pub use variables::{DimensionBuilder, Variable, entries, fixed_width_texts};
