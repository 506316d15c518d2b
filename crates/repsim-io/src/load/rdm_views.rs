//! An RDM as a symmetric square matrix, however it is stored.

use std::ops::Range;

use repsim_core::{Dtype, Layer, Result, Source};

use crate::infer::{lower_pair_index, upper_pair_index};

/// A condensed RDM as the square matrix of its samples, as SciPy's `squareform` gives it.
pub struct SquareForm<'a> {
    /// One distance in each row.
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

    /// Reads some of a row's [stored columns](Self::stored_columns).
    fn read_stored(&self, row: usize, columns: Range<usize>, out: &mut [u8]) -> Result<()> {
        let start = if self.is_lower {
            lower_pair_index(columns.start, row)
        } else {
            upper_pair_index(self.samples, row, columns.start)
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

        // The diagonal, and the entries in the stored triangle.
        for (i, out_row) in rows.clone().zip(out.chunks_exact_mut(n * size)) {
            out_row[i * size..][..size].fill(0);
            let columns = self.stored_columns(i);
            if !columns.is_empty() {
                let out_columns = &mut out_row[columns.start * size..columns.end * size];
                self.read_stored(i, columns, out_columns)?;
            }
        }

        // The other entries, a column at a time: entry (i, j) is the stored entry (j, i).
        let mut mirrored = vec![0; rows.len() * size];
        for j in 0..n {
            let stored = self.stored_columns(j);
            let shared = rows.start.max(stored.start)..rows.end.min(stored.end);
            if shared.is_empty() {
                continue;
            }
            let mirrored = &mut mirrored[..shared.len() * size];
            self.read_stored(j, shared.clone(), mirrored)?;
            for (i, value) in shared.zip(mirrored.chunks_exact(size)) {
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

        // Entry (i, j) of the other triangle is entry i of row j.
        let columns = if self.keeps_upper {
            0..rows.end
        } else {
            rows.start..n
        };
        let mut row_j = vec![0; self.row_bytes()];
        for j in columns {
            self.square.read(j..j + 1, &mut row_j)?;
            for i in rows.clone() {
                let is_below_diagonal = j < i;
                if is_below_diagonal == self.keeps_upper {
                    out[((i - rows.start) * n + j) * size..][..size]
                        .copy_from_slice(&row_j[i * size..][..size]);
                }
            }
        }
        Ok(())
    }
}

/// A square matrix that is known to be an RDM. Similarities are negated, which keeps all their digits.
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
