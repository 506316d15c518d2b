//! Loops that count or deal through a table.
//!
//! A load may have to wait until every earlier store knows its address, as it does in most virtual machines. So these
//! loops find a group's addresses first, and then store.

const GROUP: usize = 8;

/// Adds each item's amount to its place in `table`.
#[inline(always)]
pub fn count<I: Copy, N: Copy + std::ops::AddAssign>(
    items: &[I],
    table: &mut [N],
    entry: impl Fn(I) -> (usize, N),
) {
    let (groups, rest) = items.as_chunks::<GROUP>();
    for group in groups {
        let mut entries = [entry(group[0]); GROUP];
        for k in 1..GROUP {
            entries[k] = entry(group[k]);
        }
        for (place, amount) in entries {
            table[place] += amount;
        }
    }
    for &item in rest {
        let (place, amount) = entry(item);
        table[place] += amount;
    }
}

/// Moves each value to the place in `out` that its digit's cursor gives, and advances that. `moved` then gets the value's
/// old spot and its new place.
#[inline(always)]
pub fn deal<T: Copy>(
    values: &mut [T],
    digit: impl Fn(T) -> usize,
    cursors: &mut [u32],
    out: &mut [T],
    moved: impl Fn(&mut T, usize),
) {
    let mut advance = |digit: usize| {
        cursors[digit] += 1;
        cursors[digit] as usize - 1
    };
    let (groups, rest) = values.as_chunks_mut::<GROUP>();
    for group in groups {
        let own = *group;
        let mut places = [0; GROUP];
        for k in 0..GROUP {
            places[k] = digit(own[k]);
        }
        for place in &mut places {
            *place = advance(*place);
        }
        for k in 0..GROUP {
            out[places[k]] = own[k];
            moved(&mut group[k], places[k]);
        }
    }
    for value in rest {
        let place = advance(digit(*value));
        out[place] = *value;
        moved(value, place);
    }
}
