//! Keeps the k largest values of each of many lists. The least of the k is an exact upper quantile of its list,
//! whatever the order in which the values arrive.

use serde::{Deserialize, Serialize};

/// The top `length` values of each of several lists.
#[derive(Serialize, Deserialize)]
pub struct Largest {
    /// How many values each list keeps.
    length: usize,
    /// One list after another, each in descending order and padded with −∞.
    values: Vec<f64>,
}

impl Largest {
    /// `lists` is the number of lists. Each keeps `length` values, which must not be 0.
    pub fn new(lists: usize, length: usize) -> Self {
        Self {
            length,
            values: vec![f64::NEG_INFINITY; lists * length],
        }
    }

    /// Offers a value to one list. NaN is never kept.
    pub fn insert(&mut self, list: usize, value: f64) {
        let kept = &mut self.values[list * self.length..][..self.length];
        if value > kept[self.length - 1] {
            let index = kept.partition_point(|&larger| larger >= value);
            // The lesser values move down one place, and the least is overwritten.
            kept[index..].rotate_right(1);
            kept[index] = value;
        }
    }

    /// Offers each list the values of the same list in `other`.
    pub fn absorb(&mut self, other: &Self) {
        for (list, values) in other.values.chunks_exact(other.length).enumerate() {
            for &value in values {
                self.insert(list, value);
            }
        }
    }

    /// The least value that a list keeps.
    pub fn least(&self, list: usize) -> f64 {
        self.values[(list + 1) * self.length - 1]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_add_up_in_any_order() {
        let part = |values: &[f64]| {
            let mut largest = Largest::new(2, 3);
            values.iter().for_each(|&value| largest.insert(1, value));
            largest
        };
        let parts = [&[4.0, f64::NAN, 1.0][..], &[2.0, 7.0, 5.0, 3.0]];
        for [first, second] in [[0, 1], [1, 0]] {
            let mut all = part(parts[first]);
            all.absorb(&part(parts[second]));
            assert_eq!([all.least(0), all.least(1)], [f64::NEG_INFINITY, 4.0]);
        }
    }
}
