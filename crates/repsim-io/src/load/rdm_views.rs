//! An RDM as a symmetric square matrix, however it is stored.

use std::ops::Range;

use repsim_core::{Dtype, Layer, Result, Source};

use crate::infer::{lower_place, upper_place};

/// A list of distances as the square matrix of its samples.
pub struct Unfolded<'a> {
    pub list: Layer<'a>,
    pub samples: usize,
    /// Whether it lists the lower triangle row by row, and not the upper one.
    pub is_lower: bool,
}

impl Unfolded<'_> {
    /// The columns of a row that the list has together.
    fn listed(&self, row: usize) -> Range<usize> {
        if self.is_lower {
            0..row
        } else {
            row + 1..self.samples
        }
    }

    /// Reads some of those.
    fn read_run(&self, row: usize, columns: Range<usize>, out: &mut [u8]) -> Result<()> {
        let start = if self.is_lower {
            lower_place(columns.start, row)
        } else {
            upper_place(self.samples, row, columns.start)
        };
        self.list.read(start..start + columns.len(), out)
    }
}

impl Source for Unfolded<'_> {
    fn samples(&self) -> usize {
        self.samples
    }

    fn features(&self) -> usize {
        self.samples
    }

    fn dtype(&self) -> Dtype {
        self.list.dtype()
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        let n = self.samples;
        let size = self.dtype().bytes();
        for (i, out) in rows.clone().zip(out.chunks_exact_mut(n * size)) {
            let columns = self.listed(i);
            out[i * size..][..size].fill(0);
            if !columns.is_empty() {
                self.read_run(
                    i,
                    columns.clone(),
                    &mut out[columns.start * size..columns.end * size],
                )?;
            }
        }
        let mut mirrored = vec![0; rows.len() * size];
        for j in 0..n {
            let listed = self.listed(j);
            let shared = rows.start.max(listed.start)..rows.end.min(listed.end);
            if shared.is_empty() {
                continue;
            }
            let mirrored = &mut mirrored[..shared.len() * size];
            self.read_run(j, shared.clone(), mirrored)?;
            for (i, value) in shared.zip(mirrored.chunks_exact(size)) {
                out[((i - rows.start) * n + j) * size..][..size].copy_from_slice(value);
            }
        }
        Ok(())
    }
}

/// A square matrix with one triangle in place of the other.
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
        let mut other = vec![0; self.row_bytes()];
        self.square.read(rows.clone(), out)?;
        for j in if self.keeps_upper {
            0..rows.end
        } else {
            rows.start..n
        } {
            self.square.read(j..j + 1, &mut other)?;
            for i in rows.clone().filter(|&i| (j < i) == self.keeps_upper) {
                out[((i - rows.start) * n + j) * size..][..size].copy_from_slice(&other[i * size..][..size]);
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
            out.chunks_exact_mut(size)
                .for_each(|value| value[size - 1] ^= 0x80);
        }
        Ok(())
    }
}
