//! An RDM as a symmetric square matrix, however it is stored.

use std::ops::Range;

use repsim_core::{Dtype, Layer, Result, Source};

use crate::infer::{lower_pair_index, upper_pair_index};

/// A condensed RDM as the square matrix of its samples, as SciPy's `squareform` gives it.
pub struct SquareForm<'a> {
    /// The n(n − 1)/2 distances between n samples, as a layer of one column. So a range of its rows is a run of
    /// consecutive distances.
    pub condensed: Layer<'a>,
    pub samples: usize,
    /// Whether `condensed` lists the lower triangle row by row, and not the upper one.
    pub is_lower: bool,
}

impl SquareForm<'_> {
    /// The columns of a row that lie in the stored triangle. Their distances are consecutive in `condensed`.
    fn stored_columns(&self, row: usize) -> Range<usize> {
        if self.is_lower {
            0..row
        } else {
            row + 1..self.samples
        }
    }

    /// Reads a row's entries in `columns`, which must be among its [stored columns](Self::stored_columns).
    fn read_stored(&self, row: usize, columns: Range<usize>, out: &mut [u8]) -> Result<()> {
        // `lower_pair_index` and `upper_pair_index` take a pair as (smaller index, larger index). Below the diagonal,
        // the column is the smaller.
        let first_column = columns.start;
        let start = if self.is_lower {
            lower_pair_index(first_column, row)
        } else {
            upper_pair_index(self.samples, row, first_column)
        };
        self.condensed.read(start..start + columns.len(), out)
    }
}

impl Source for SquareForm<'_> {
    fn samples(&self) -> usize {
        self.samples
    }

    fn features(&self) -> usize {
        self.samples
    }

    fn dtype(&self) -> Dtype {
        self.condensed.dtype()
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        let n = self.samples;
        let size = self.dtype().bytes();

        // Fill each row i's diagonal entry, and its entries in the stored triangle.
        for (i, out_row) in rows.clone().zip(out.chunks_exact_mut(n * size)) {
            out_row[i * size..][..size].fill(0);
            let columns = self.stored_columns(i);
            if !columns.is_empty() {
                let out_columns = &mut out_row[columns.start * size..columns.end * size];
                self.read_stored(i, columns, out_columns)?;
            }
        }

        // Fill the other entries, one column j at a time: entry (i, j) is the stored entry (j, i).
        let mut column_buffer = vec![0; rows.len() * size];
        for j in 0..n {
            // The requested rows i for which (j, i) is stored.
            let stored = self.stored_columns(j);
            let rows_to_fill = rows.start.max(stored.start)..rows.end.min(stored.end);
            if rows_to_fill.is_empty() {
                continue;
            }
            let column_values = &mut column_buffer[..rows_to_fill.len() * size];
            self.read_stored(j, rows_to_fill.clone(), column_values)?;
            for (i, value) in rows_to_fill.zip(column_values.chunks_exact(size)) {
                out[((i - rows.start) * n + j) * size..][..size].copy_from_slice(value);
            }
        }
        Ok(())
    }
}

/// A square matrix made symmetric, by copying the triangle that is kept over the other.
pub struct Mirrored<'a> {
    pub square: Layer<'a>,
    pub keeps_upper: bool,
}

impl Source for Mirrored<'_> {
    fn samples(&self) -> usize {
        self.square.samples()
    }

    fn features(&self) -> usize {
        self.square.samples()
    }

    fn dtype(&self) -> Dtype {
        self.square.dtype()
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        let n = self.samples();
        let size = self.dtype().bytes();
        self.square.read(rows.clone(), out)?;

        // Overwrite each entry (i, j) of the discarded triangle with entry (j, i). In the requested rows, the discarded
        // entries all lie in `columns`.
        let columns = if self.keeps_upper {
            0..rows.end
        } else {
            rows.start..n
        };
        let mut row_j = vec![0; self.row_bytes()];
        for j in columns {
            self.square.read(j..j + 1, &mut row_j)?;
            for i in rows.clone() {
                let is_discarded = if self.keeps_upper { j < i } else { j > i };
                if is_discarded {
                    out[((i - rows.start) * n + j) * size..][..size]
                        .copy_from_slice(&row_j[i * size..][..size]);
                }
            }
        }
        Ok(())
    }
}

/// A square matrix that is known to be an RDM. A similarity s is read as the distance −s, which is exact, whereas
/// 1 − s would be rounded.
pub struct Rdm<'a> {
    pub square: Layer<'a>,
    pub is_similarity: bool,
}

impl Source for Rdm<'_> {
    fn samples(&self) -> usize {
        self.square.samples()
    }

    fn features(&self) -> usize {
        self.square.samples()
    }

    fn dtype(&self) -> Dtype {
        self.square.dtype()
    }

    fn is_rdm(&self) -> bool {
        true
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        let size = self.dtype().bytes();
        self.square.read(rows, out)?;
        if self.is_similarity {
            for value in out.chunks_exact_mut(size) {
                // The sign of a little-endian float is the top bit of its last byte.
                value[size - 1] ^= 0x80;
            }
        }
        Ok(())
    }
}
