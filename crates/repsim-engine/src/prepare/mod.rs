//! What is found once for each layer, and where it is kept.

pub mod columns;
pub mod components;
pub mod condensed_rdm;
mod context;
mod disk_rank;
pub mod factors;
mod health;
mod host_products;
pub mod layer_matrix;
pub mod median;
pub mod midranks;
pub mod neighbour_distances;
pub mod neighbours;
pub mod order;
pub mod overlaps;
mod preparation;
pub mod promotion;
pub mod ranks;
mod rdm;
mod surveys;
pub mod sweep;

pub use context::{Context, Guard};
pub use health::Health;
pub use host_products::{HostProducts, multiply};
pub use preparation::{LayerRequirements, Preparation, PreparationCost, Rows};
pub use surveys::{Surveyed, Surveys, for_each_layer};
