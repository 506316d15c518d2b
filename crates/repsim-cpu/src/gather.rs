//! Tiles of a matrix whose samples have been shuffled, taken from the whole of it.

use std::ops::Range;

use repsim_core::backend::FullTriangle;
use repsim_core::{Result, Tile};

use crate::real::Real;
use crate::{Cpu, Stack, workers};

/// The rows that share the work of finding where their pairs lie.
const GROUP: usize = 2;

/// A sample, and the band of tiles that has it among its rows. Places may wrap before they are added up.
#[derive(Clone, Copy)]
struct Seat {
    sample: u32,
    /// The band's first sample, and its number of samples.
    top: u32,
    height: u32,
    /// Add a later sample of the band to this for their pair's place.
    near: u32,
    /// Where the band's other tiles would start, if they began at sample 0.
    far: u32,
}

impl Seat {
    fn new(sample: usize, samples: usize, edge: usize) -> Self {
        let top = (sample / edge * edge) as i64;
        let line = (sample % edge) as i64;
        let height = (edge as i64).min(samples as i64 - top);
        let start = top * samples as i64 - top * (top + 1) / 2;
        Self {
            sample: sample as u32,
            top: top as u32,
            height: height as u32,
            near: (start + line * height - (line + 1) * (line + 2) / 2 - top) as u32,
            far: (start + height * (height - 1) / 2 - height * (top + height)) as u32,
        }
    }

    /// The place of its pair with a `later` sample.
    #[inline(always)]
    fn before(self, later: Self) -> u32 {
        let within = (self.sample - self.top) * later.height + later.sample - later.top;
        let far = self
            .far
            .wrapping_add(self.height * later.top)
            .wrapping_add(within);
        if self.top == later.top {
            self.near.wrapping_add(later.sample)
        } else {
            far
        }
    }
}

/// Where a tile's pairs lie in the whole, once its samples are shuffled.
pub struct Places<'a> {
    tile: &'a Tile,
    rows: Vec<Seat>,
    /// The columns' seats, with one array for each field so that the loop over them vectorises.
    columns: [Vec<u32>; 5],
}

impl<'a> Places<'a> {
    pub fn new(samples: usize, edge: usize, order: &[usize], tile: &'a Tile) -> Self {
        let [rows, seats] = [&tile.rows, &tile.cols].map(|side| {
            Vec::from_iter(
                order[side.clone()]
                    .iter()
                    .map(|&sample| Seat::new(sample, samples, edge)),
            )
        });
        let fields: [fn(&Seat) -> u32; 5] = [|s| s.sample, |s| s.top, |s| s.height, |s| s.near, |s| s.far];
        Self {
            tile,
            rows,
            columns: fields.map(|field| Vec::from_iter(seats.iter().map(field))),
        }
    }

    /// Appends those of the tile's row `i`.
    #[inline(always)]
    pub fn extend(&self, i: usize, places: &mut Vec<u32>) {
        let own = self.rows[i];
        let first = self.tile.first_col(i);
        let known = places.len();
        let len = self.tile.cols.len() - first;
        places.resize(known + len, 0);
        let places = &mut places[known..][..len];
        let [sample, top, height, near, far] = self.columns.each_ref().map(|field| &field[first..][..len]);
        for j in 0..len {
            let other = Seat {
                sample: sample[j],
                top: top[j],
                height: height[j],
                near: near[j],
                far: far[j],
            };
            let before = own.before(other);
            let after = other.before(own);
            places[j] = if own.sample < other.sample { before } else { after };
        }
    }
}

pub fn gather<T: Real>(
    cpu: &Cpu,
    triangle: &FullTriangle<Stack>,
    rows: Range<usize>,
    orders: &[&[usize]],
    tile: &Tile,
    (out, first_row): (&mut Stack, usize),
) -> Result<()> {
    let mut outs = Vec::from_iter(out.rows_mut::<T>().skip(first_row).zip(rows.clone().cycle()));
    let groups = (orders.iter().zip(outs.chunks_mut(rows.len())))
        .flat_map(|(order, outs)| outs.chunks_mut(GROUP).map(move |outs| (order, outs)));
    workers::each(
        groups,
        cpu.lanes(orders.len() * rows.len().div_ceil(GROUP), 0),
        |(order, outs)| {
            let all = Places::new(triangle.samples, triangle.edge, order, tile);
            let mut places = Vec::new();
            cpu.isa.run(
                #[inline(always)]
                || {
                    for i in 0..tile.rows.len() {
                        places.clear();
                        all.extend(i, &mut places);
                        for (out, row) in outs.iter_mut() {
                            let from = triangle.stack.row::<T>(*row);
                            for (out, &place) in out[tile.row_start(i)..].iter_mut().zip(&places) {
                                *out = from[place as usize];
                            }
                        }
                    }
                },
            );
            Ok(())
        },
    )?;
    Ok(())
}
