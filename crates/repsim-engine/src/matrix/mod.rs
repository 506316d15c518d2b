//! Gram, distance and kernel matrices: the scoring engine's tiles, sent to the user instead of summed.

mod bandwidth;
mod grid;
mod item;
mod kind;
mod options;
mod projection;
mod run;
mod setup;
mod sink;
mod sizes;

pub use item::{Item, NamedLayer};
pub use kind::Kind;
pub use options::Matrix;
pub use run::MatrixRun;
pub use sink::Float;
