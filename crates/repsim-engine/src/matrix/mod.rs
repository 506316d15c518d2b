//! Gram, distance and kernel matrices: the scoring engine's tiles, sent to the user instead of summed.

mod bandwidth;
mod float;
mod grid;
mod in_place;
mod item;
mod kind;
mod options;
mod projection;
mod run;
mod setup;
mod sink;
mod sizes;

pub use float::Float;
pub use item::{Item, NamedLayer};
pub use kind::Kind;
pub use options::Matrix;
pub use run::MatrixRun;
