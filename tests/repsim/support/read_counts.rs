//! Counts the work of a run by the rows that it reads.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use ndarray::Array2;
use repsim::Device;
use repsim_core::{Dtype, Layer, Source};
use repsim_engine::{Hardware, Request};

/// A layer that counts the rows that are read from it.
struct CountingLayer<'a> {
    values: Array2<f64>,
    rows_read: &'a AtomicUsize,
}

impl Source for CountingLayer<'_> {
    fn samples(&self) -> usize {
        self.values.nrows()
    }

    fn features(&self) -> usize {
        self.values.ncols()
    }

    fn dtype(&self) -> Dtype {
        self.values.dtype()
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> repsim::Result<()> {
        self.rows_read.fetch_add(rows.len(), Ordering::Relaxed);
        self.values.read(rows, out)
    }
}

/// How many rows are read to score `layers` against each other, in tiles of 32 samples. On the CPU every product reads
/// its rows anew, so this counts the products too.
pub fn count_rows_read(layers: Vec<Array2<f64>>, request: Request) -> usize {
    let counter = AtomicUsize::new(0);
    let mut counting_layers = Vec::new();
    for values in layers {
        counting_layers.push(Layer::new(CountingLayer {
            values,
            rows_read: &counter,
        }));
    }

    let hardware = Hardware {
        device: Device::Cpu,
        ..Hardware::default()
    };
    repsim_parity::score(&counting_layers, 0, request, &hardware, Some(32)).unwrap();
    counter.load(Ordering::Relaxed)
}
