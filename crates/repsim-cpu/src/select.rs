//! Finds values by their order without a sort: a median's digits, and nearest neighbours.

use repsim_core::backend::{DIGIT_BITS, Near, Stacked};
use repsim_core::{Result, Tile};

use crate::real::Real;
use crate::{Cpu, Stack, workers};

/// Values that are tested together, since few of them pass.
pub const LANES: usize = 32;

/// A bit for each of up to [`LANES`] tests.
#[inline(always)]
pub fn mask(tests: impl Iterator<Item = bool>) -> u32 {
    tests
        .zip(0..LANES as u32)
        .fold(0, |mask, (passes, lane)| mask | u32::from(passes) << lane)
}

/// The bits that are set.
#[inline(always)]
pub fn set_bits(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then_some(mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

pub fn count_digits<T: Real>(cpu: &Cpu, values: &[T], leading: u64, shift: u32, counts: &mut [u64]) {
    let mut count = |value: T| counts[(value.key() >> shift) as usize % (1 << DIGIT_BITS)] += 1;
    if (shift + DIGIT_BITS) as usize == 8 * size_of::<T>() {
        return values.iter().copied().for_each(count);
    }
    let (chunks, rest) = values.as_chunks::<LANES>();
    let matches = |value: T| value.key() >> (shift + DIGIT_BITS) == leading;
    cpu.isa.run(
        #[inline(always)]
        || {
            for chunk in chunks {
                set_bits(mask(chunk.iter().map(|&value| matches(value)))).for_each(|lane| count(chunk[lane]));
            }
        },
    );
    rest.iter()
        .copied()
        .filter(|&value| matches(value))
        .for_each(count);
}

#[inline(always)]
fn lesser<T: Real>(a: T, b: T) -> T {
    if a < b { a } else { b }
}

#[inline(always)]
fn lessen<T: Real>(minima: &mut [T], values: &[T]) {
    for (least, &value) in minima.iter_mut().zip(values) {
        *least = lesser(*least, value);
    }
}

/// For the tile's rows and for its columns, a distance that has `count` of that sample's values within it.
///
/// Values are dealt into [`LANES`] groups by their place, and the bound is the `count`th least of the groups'
/// minima. Few more than `count` values lie within it, which spares the heaps most of their work.
#[inline(always)]
fn bounds<T: Real>(values: &[T], tile: &Tile, count: usize) -> [Vec<T>; 2] {
    let far = T::of(f64::INFINITY);
    let width = tile.cols.len();
    let mut of_rows = vec![[far; LANES]; tile.rows.len()];
    let mut of_cols = vec![far; LANES * width];
    for (line, minima) in of_rows.iter_mut().enumerate() {
        let values = &values[tile.row_start(line)..tile.row_start(line + 1)];
        for chunk in values.as_chunks::<LANES>().0 {
            lessen(minima, chunk);
        }
        lessen(
            &mut of_cols[line % LANES * width + tile.first_col(line)..],
            values,
        );
    }
    // From here on both are groups × lines. On the diagonal a sample's values lie in both its row and its column.
    let height = tile.rows.len();
    let mut of_rows =
        Vec::from_iter((0..LANES).flat_map(|group| of_rows.iter().map(move |minima| minima[group])));
    if tile.upper {
        of_cols
            .chunks_mut(width)
            .zip(of_rows.chunks(height))
            .for_each(|(minima, others)| lessen(minima, others));
        let bounds = select(&mut of_cols, width, count);
        return [bounds[..height].to_vec(), bounds];
    }
    [
        select(&mut of_rows, height, count),
        select(&mut of_cols, width, count),
    ]
}

/// The `count`th least of each column of a matrix with [`LANES`] rows.
#[inline(always)]
fn select<T: Real>(matrix: &mut [T], width: usize, count: usize) -> Vec<T> {
    if count > LANES {
        return vec![T::of(f64::INFINITY); width];
    }
    bubble(matrix, width, count);
    matrix[(count - 1) * width..][..width].to_vec()
}

/// Puts the `count` least values of each column of a row-major matrix in its first rows, in order, without a branch.
#[inline(always)]
pub fn bubble<T: Real>(matrix: &mut [T], width: usize, count: usize) {
    for start in (0..width).step_by(128) {
        let columns = start..width.min(start + 128);
        for place in 0..count {
            let (settled, rest) = matrix[place * width..].split_at_mut(width);
            for other in rest.chunks_exact_mut(width) {
                for (low, high) in settled[columns.clone()]
                    .iter_mut()
                    .zip(&mut other[columns.clone()])
                {
                    (*low, *high) = (lesser(*high, *low), if *low > *high { *low } else { *high });
                }
            }
        }
    }
}

#[inline(always)]
fn offer_tile<T: Real>(values: &[T], tile: &Tile, count: usize, heaps: &mut [Near]) {
    let [mut of_rows, mut of_cols] = bounds(values, tile, count);
    for (reach, sample) in of_rows
        .iter_mut()
        .zip(tile.rows.clone())
        .chain(of_cols.iter_mut().zip(tile.cols.clone()))
    {
        *reach = lesser(*reach, T::of(heaps[sample * count].distance));
    }
    let mut offer = |value: T, to: usize, sample: usize, reach: &mut T| {
        if value <= *reach {
            let heap = &mut heaps[to * count..][..count];
            Near {
                distance: value.get(),
                sample: sample as u64,
            }
            .offer(heap);
            *reach = lesser(*reach, T::of(heap[0].distance));
        }
    };
    for ((line, i), mut own) in tile.rows.clone().enumerate().zip(of_rows) {
        let first = tile.first_col(line);
        let values = &values[tile.row_start(line)..tile.row_start(line + 1)];
        let (chunks, rest) = values.as_chunks::<LANES>();
        let (reaches, last) = of_cols[first..].as_chunks_mut::<LANES>();
        let mut start = tile.cols.start + first;
        for (values, reach) in chunks.iter().zip(reaches) {
            for lane in set_bits(mask(
                values
                    .iter()
                    .zip(&*reach)
                    .map(|(&s, &reach)| (s <= own) | (s <= reach)),
            )) {
                offer(values[lane], i, start + lane, &mut own);
                offer(values[lane], start + lane, i, &mut reach[lane]);
            }
            start += LANES;
        }
        for ((&value, reach), j) in rest.iter().zip(last).zip(start..) {
            offer(value, i, j, &mut own);
            offer(value, j, i, reach);
        }
    }
}

pub fn nearest<T: Real>(cpu: &Cpu, at: &Stacked<Stack>, count: usize, heaps: &mut [Near]) -> Result<()> {
    let rows = at.stack.rows();
    let lanes = cpu.lanes(
        rows,
        (LANES + 1) * (at.tile.rows.len() + at.tile.cols.len()) * size_of::<T>(),
    );
    workers::each(
        heaps.chunks_exact_mut(heaps.len() / rows).enumerate(),
        lanes,
        |(row, heaps)| {
            cpu.isa.run(
                #[inline(always)]
                || offer_tile(&at.stack.row::<T>(row)[at.columns()], at.tile, count, heaps),
            );
            Ok(())
        },
    )?;
    Ok(())
}
