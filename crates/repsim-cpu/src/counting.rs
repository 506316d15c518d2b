//! The two loops of a counting sort: a histogram, and a scatter through one cursor per bin.
//!
//! In most virtual machines, the processor makes a load wait until the address of every earlier store is known. So
//! these loops find the addresses for a whole group of items first, and only then store.

use std::ops::AddAssign;

/// The number of items whose addresses are found together.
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
        // The first item fills the array, and the loop replaces every entry after its own.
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

/// Copies each value to `out`, at the next free position of its bin. `cursors` holds that position for each bin.
/// `on_moved` is then called with the value's place in `values`, which it may overwrite, and its position in `out`.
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
