//! Flags that several commands share.

mod hardware;
mod measures;
mod reading;
mod single;

pub use hardware::HardwareFlags;
pub use measures::MeasureFlags;
pub use reading::{LayerFlags, ZooFlags};
pub use single::{CheckpointFlag, OverFlag, PrecisionFlag, SummaryFlag};
