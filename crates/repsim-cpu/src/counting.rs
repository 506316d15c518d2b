//! The two loops of a counting sort: a histogram, and a scatter through one cursor per bin.
//!
//! A load may have to wait until every earlier store knows its address, as it does in most virtual machines. So these
//! loops find the addresses of a group of items first, and then store.

use std::ops::AddAssign;

const GROUP: usize = 8;

/// Adds each item's amount to its bin of `counts`. `bin_and_amount` gives both.
#[inline(always)]
pub fn histogram<I: Copy, N: Copy + AddAssign>(
    items: &[I],
    counts: &mut [N],
    bin_and_amount: impl Fn(I) -> (usize, N),
) {
    let (groups, rest) = items.as_chunks::<GROUP>();
    for group in groups {
        let mut increments = [bin_and_amount(group[0]); GROUP];
        for k in 1..GROUP {
            increments[k] = bin_and_amount(group[k]);
        }
        for (bin, amount) in increments {
            counts[bin] += amount;
        }
    }

    for &item in rest {
        let (bin, amount) = bin_and_amount(item);
        counts[bin] += amount;
    }
}

/// Copies each value to the position in `out` that its bin's cursor gives, and advances that cursor. `on_moved` then
/// gets the original, which it may overwrite, and the position of the copy.
#[inline(always)]
pub fn scatter<T: Copy>(
    values: &mut [T],
    bin_of: impl Fn(T) -> usize,
    cursors: &mut [u32],
    out: &mut [T],
    on_moved: impl Fn(&mut T, usize),
) {
    let mut take_position = |bin: usize| {
        cursors[bin] += 1;
        cursors[bin] as usize - 1
    };

    let (groups, rest) = values.as_chunks_mut::<GROUP>();
    for group in groups {
        let loaded = *group;
        let mut bins = [0; GROUP];
        for k in 0..GROUP {
            bins[k] = bin_of(loaded[k]);
        }
        let mut positions = [0; GROUP];
        for k in 0..GROUP {
            positions[k] = take_position(bins[k]);
        }
        for k in 0..GROUP {
            out[positions[k]] = loaded[k];
            on_moved(&mut group[k], positions[k]);
        }
    }

    for value in rest {
        let position = take_position(bin_of(*value));
        out[position] = *value;
        on_moved(value, position);
    }
}
