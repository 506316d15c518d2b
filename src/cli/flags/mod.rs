//! Flags that several commands share.

mod hardware;
mod measures;
mod reading;
mod standalone;

pub use hardware::HardwareFlags;
pub use measures::MeasureFlags;
pub use reading::{LayerFlags, ZooFlags};
pub use standalone::{CheckpointFlag, GeneralisationFlag, PrecisionFlag, SummaryFlag};
