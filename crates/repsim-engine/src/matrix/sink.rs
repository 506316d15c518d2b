//! Where a matrix's tiles go: to an array, to a `.npy` file, or to a caller's buffer on the GPU.

use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

use rayon::prelude::*;
use repsim_core::{Backend, Dtype, Element, Error, Precision, Result, Warning, WarningKind};
use repsim_cuda::Cuda;
use repsim_devices::spot_check;
use repsim_io::store::{Draft, sync_folder, write_failure};

use super::{Kind, MatrixRun};

/// A number type that a matrix can be returned in: `f32` or `f64`.
pub trait Float: Element {
    #[doc(hidden)]
    fn from_f64(value: f64) -> Self;
}

impl Float for f32 {
    fn from_f64(value: f64) -> Self {
        value as f32
    }
}

impl Float for f64 {
    fn from_f64(value: f64) -> Self {
        value
    }
}

/// Consecutive values of the whole result.
struct Stretch<'a> {
    place: usize,
    bytes: &'a [u8],
}

/// Takes stretches whose places rise.
type Put<'a> = dyn FnMut(&[Stretch]) -> Result<()> + Send + 'a;

/// Copies on all threads, since the first write to each page of a large result costs more than the copy.
fn copy_stretches<T: Float>(stretches: &[Stretch], result: &mut [T]) {
    const BYTES_PER_TASK: usize = 1 << 20;
    let mut rest: &mut [u8] = bytemuck::cast_slice_mut(result);
    let mut passed = 0;
    let mut copies = Vec::new();
    for Stretch { place, bytes } in stretches {
        let start = place * size_of::<T>();
        let (target, after) = rest[start - passed..].split_at_mut(bytes.len());
        copies.extend(
            target
                .chunks_mut(BYTES_PER_TASK)
                .zip(bytes.chunks(BYTES_PER_TASK)),
        );
        rest = after;
        passed = start + bytes.len();
    }
    let total: usize = stretches.iter().map(|stretch| stretch.bytes.len()).sum();
    let copies_per_task = copies.len() / total.div_ceil(BYTES_PER_TASK).max(1);
    copies
        .into_par_iter()
        .with_min_len(copies_per_task)
        .for_each(|(target, bytes)| target.copy_from_slice(bytes));
}

fn count_infinite(dtype: Dtype, bytes: &[u8]) -> usize {
    match dtype {
        Dtype::F32 => bytes
            .as_chunks()
            .0
            .iter()
            .filter(|&&bytes| f32::from_le_bytes(bytes).is_infinite())
            .count(),
        _ => bytes
            .as_chunks()
            .0
            .iter()
            .filter(|&&bytes| f64::from_le_bytes(bytes).is_infinite())
            .count(),
    }
}

impl MatrixRun<'_> {
    /// The number of values in the result.
    pub fn values(&self) -> usize {
        self.items.len() * self.grid.whole().len()
    }

    fn to_host<T: Float>(&self, backend: &dyn Backend, put: &mut Put) -> Result<()> {
        let wide = self.precision.wide_bytes();
        let size = size_of::<T>();
        let bounded = self.matrix.kind.gaussian_form().is_some()
            || matches!(self.matrix.kind, Kind::Cosine | Kind::Correlation);
        let mut infinite = 0;
        self.each_tile(backend, &mut |stack, row, (item, setup), tile| {
            let mut pairs = tile.pairs();
            let mut stretches = self.grid.stretches(tile).into_iter();
            let mut place = 0;
            let mut left = 0;
            let mut deal = |mut bytes: &[u8]| {
                infinite += if bounded {
                    0
                } else {
                    count_infinite(T::DTYPE, bytes)
                };
                let mut dealt = Vec::new();
                while !bytes.is_empty() {
                    if left == 0 {
                        (place, left) = stretches
                            .next()
                            .ok_or_else(|| Error::device("a tile has too many values"))?;
                    }
                    let count = left.min(bytes.len() / size);
                    dealt.push(Stretch {
                        place: item * self.grid.whole().len() + place,
                        bytes: &bytes[..count * size],
                    });
                    (bytes, place, left) = (&bytes[count * size..], place + count, left - count);
                }
                put(&dealt)
            };
            backend.download(stack, row, 0..tile.len(), &mut |bytes| {
                if wide == size && self.matrix.omega.is_none() {
                    return deal(bytes);
                }
                bytes.chunks(wide << 14).try_for_each(|bytes| {
                    let mut values = vec![0.0; bytes.len() / wide];
                    if wide == 4 { Dtype::F32 } else { Dtype::F64 }.decode(bytes, &mut values);
                    if let Some(omega) = &self.matrix.omega {
                        setup.refine(omega, &mut values, &mut pairs)?;
                    }
                    deal(bytemuck::cast_slice(
                        &values.into_iter().map(T::from_f64).collect::<Vec<_>>(),
                    ))
                })
            })
        })?;
        if infinite > 0 {
            let advice = if size == 4 {
                "; ⟦precision f64⟧ reaches further"
            } else {
                ""
            };
            self.control.warn([Warning::new(
                WarningKind::Precision,
                format!(
                    "{infinite} entries overflow f{} and are infinite{advice}",
                    8 * size
                ),
            )]);
        }
        Ok(())
    }

    fn run<T: Float>(&self, put: &mut Put) -> Result<()> {
        self.open()?.on(0, |backend| self.to_host::<T>(backend, put))
    }

    /// The results one after another, row-major. They do not count against the memory budget.
    pub fn to_vec<T: Float>(&self) -> Result<Vec<T>> {
        let too_large = |()| {
            Error::input(format!(
                "a result of {} values does not fit in memory",
                self.values()
            ))
        };
        let mut values: Vec<T> = bytemuck::try_zeroed_vec(self.values()).map_err(too_large)?;
        repsim_devices::host::ask_for_huge_pages(&mut values);
        self.run::<T>(&mut |stretches| {
            copy_stretches(stretches, &mut values);
            Ok(())
        })?;
        Ok(values)
    }

    /// Streams the results into a `.npy` of `shape`, which appears whole or not at all.
    pub fn to_file(&self, precision: Precision, path: &Path, shape: &[usize]) -> Result<()> {
        let fail = |cause| write_failure(path, cause);
        let size = precision.wide_bytes();
        let header = repsim_io::npy::header(size, shape);
        let draft = Draft::new(repsim_io::folder_of(path))
            .map_err(|cause| Error::bad_file(path, format!("cannot write there: {}", cause.kind())))?;
        let mut file = draft.file();
        file.write_all(&header).map_err(fail)?;
        let mut put = |stretches: &[Stretch]| {
            stretches.iter().try_for_each(|Stretch { place, bytes }| {
                file.seek(SeekFrom::Start((header.len() + place * size) as u64))
                    .and_then(|_| file.write_all(bytes))
                    .map_err(fail)
            })
        };
        if size == 4 {
            self.run::<f32>(&mut put)
        } else {
            self.run::<f64>(&mut put)
        }?;
        // NFS and Lustre may report a failed write only now.
        file.sync_all().map_err(fail)?;
        draft.publish(path).map_err(fail)?;
        sync_folder(repsim_io::folder_of(path));
        Ok(())
    }

    /// Writes the results to device memory, on the stream that `open` gives a back end for.
    ///
    /// # Safety
    /// `address` must have room for [`MatrixRun::values`] of `T` in that stream's context, which nothing
    /// else uses meanwhile. The run must not be condensed.
    pub unsafe fn to_device<T: Float>(
        &self,
        stream: &std::sync::Arc<repsim_cuda::cudarc::driver::CudaStream>,
        address: u64,
    ) -> Result<()> {
        let cuda =
            Cuda::on_stream(stream.clone(), self.precision, self.scratch)?.planned_for(self.gpu_memory, None);
        spot_check(&cuda, &self.items[0].x.1)?;
        let at = |place: usize| address + (place * size_of::<T>()) as u64;
        if self.precision.wide_bytes() == size_of::<T>() {
            self.each_tile(&cuda, &mut |stack, row, (item, _), tile| {
                let corner = item * self.grid.whole().len();
                // SAFETY: the tile lies within the result, which the caller has room for.
                unsafe { cuda.copy_out(stack, row, tile, at(corner), self.grid.cols) }
            })?;
        } else {
            self.to_host::<T>(&cuda, &mut |stretches| {
                stretches.iter().try_for_each(|&Stretch { place, bytes }| {
                    let copied = stream.context().bind_to_thread().and_then(|()| {
                        // SAFETY: as above; and the stream is synchronised while `bytes` is still alive.
                        unsafe {
                            repsim_cuda::cudarc::driver::result::memcpy_htod_async(
                                at(place),
                                bytes,
                                stream.cu_stream(),
                            )
                        }
                    });
                    copied.and_then(|()| stream.synchronize()).map_err(Error::device)
                })
            })?;
        }
        cuda.synchronize()
    }
}
