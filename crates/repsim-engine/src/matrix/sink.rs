//! Where a matrix's tiles go: to an array, to a `.npy` file, or to a caller's buffer on the GPU.

use std::io::{Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;
use repsim_core::{Backend, Dtype, Error, Precision, Result, Warning, WarningKind};
use repsim_cuda::Cuda;
use repsim_cuda::cudarc::driver::CudaStream;
use repsim_cuda::cudarc::driver::result::memcpy_htod_async;
use repsim_devices::{host, spot_check};
use repsim_io::store::{Draft, sync_folder, write_failure};

use super::float::{Float, count_infinite};
use super::run::{ComputedTile, MatrixRun};

/// Consecutive values of the *whole result*, which is all items' matrices end to end.
struct Stretch<'a> {
    /// The index of the first value in the whole result.
    first_index: usize,
    bytes: &'a [u8],
}

/// Writes stretches, which come in ascending order of their first indices.
type WriteStretches<'a> = dyn FnMut(&[Stretch]) -> Result<()> + Send + 'a;

/// Copies on all threads, since the first write to each page of a large result costs more than the copy.
fn copy_stretches<T: Float>(stretches: &[Stretch], result: &mut [T]) {
    const BYTES_PER_TASK: usize = 1 << 20;

    // Each stretch's destination is split off the front of `rest`, so that the threads get disjoint slices.
    let mut rest: &mut [u8] = bytemuck::cast_slice_mut(result);
    let mut bytes_before_rest = 0;
    let mut copies = Vec::new();
    for Stretch { first_index, bytes } in stretches {
        let start = first_index * size_of::<T>();
        let (destination, after) = rest[start - bytes_before_rest..].split_at_mut(bytes.len());
        copies.extend(
            destination
                .chunks_mut(BYTES_PER_TASK)
                .zip(bytes.chunks(BYTES_PER_TASK)),
        );
        rest = after;
        bytes_before_rest = start + bytes.len();
    }
    let total_bytes: usize = stretches.iter().map(|stretch| stretch.bytes.len()).sum();
    let tasks = total_bytes.div_ceil(BYTES_PER_TASK).max(1);
    let copies_per_task = copies.len() / tasks;
    copies
        .into_par_iter()
        .with_min_len(copies_per_task)
        .for_each(|(destination, bytes)| destination.copy_from_slice(bytes));
}

/// Where the values of one tile go. They arrive in order, in pieces of any length.
struct Destinations {
    /// The index in the whole result at which the item's matrix starts. The ranges below count from there.
    item_start: usize,
    /// The indices for the next values.
    current: Range<usize>,
    /// The ranges that follow once `current` is used up.
    later: std::vec::IntoIter<Range<usize>>,
}

impl Destinations {
    /// Cuts the tile's next values into stretches.
    fn next_stretches<'b, T: Float>(&mut self, mut bytes: &'b [u8]) -> Result<Vec<Stretch<'b>>> {
        let mut stretches = Vec::new();
        while !bytes.is_empty() {
            if self.current.is_empty() {
                self.current = self
                    .later
                    .next()
                    .ok_or_else(|| Error::device("a tile has too many values"))?;
            }
            let count = self.current.len().min(bytes.len() / size_of::<T>());
            let (placed, rest) = bytes.split_at(count * size_of::<T>());
            stretches.push(Stretch {
                first_index: self.item_start + self.current.start,
                bytes: placed,
            });
            self.current.start += count;
            bytes = rest;
        }
        Ok(stretches)
    }
}

impl MatrixRun<'_> {
    /// Hands a tile's values to `sink` as the bytes of `T`, in order, in one piece or several.
    fn download_as<T: Float>(
        &self,
        backend: &dyn Backend,
        computed: &ComputedTile,
        sink: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        const CONVERTED_AT_ONCE: usize = 1 << 14;

        let &ComputedTile {
            stack,
            row,
            setup,
            tile,
            ..
        } = computed;
        let stack_dtype = self.precision.wide();
        let needs_refining = setup.projection.is_some();
        if stack_dtype == T::DTYPE && !needs_refining {
            return backend.download(stack, row, 0..tile.len(), sink);
        }
        let mut first_entry = 0;
        backend.download(stack, row, 0..tile.len(), &mut |bytes| {
            for bytes in bytes.chunks(CONVERTED_AT_ONCE * stack_dtype.bytes()) {
                let mut values = vec![0.0; bytes.len() / stack_dtype.bytes()];
                stack_dtype.decode(bytes, &mut values);
                if let (Some(projection), Some(omega)) = (&setup.projection, &self.matrix.omega) {
                    projection.refine(omega, tile, first_entry, &mut values)?;
                }
                first_entry += values.len();
                let converted: Vec<T> = values.into_iter().map(T::from_f64).collect();
                sink(bytemuck::cast_slice(&converted))?;
            }
            Ok(())
        })
    }

    /// Hands all results to `write` as `T`, and warns if some have overflowed.
    fn to_host<T: Float>(&self, backend: &dyn Backend, write: &mut WriteStretches) -> Result<()> {
        let mut infinite_count = 0;
        self.each_tile(backend, &mut |computed| {
            let mut destinations = Destinations {
                item_start: computed.item * self.grid.whole().len(),
                current: 0..0,
                later: self.grid.result_ranges(computed.tile).into_iter(),
            };
            self.download_as::<T>(backend, &computed, &mut |bytes| {
                if computed.setup.may_overflow() {
                    infinite_count += count_infinite::<T>(bytes);
                }
                write(&destinations.next_stretches::<T>(bytes)?)
            })
        })?;
        self.warn_of_overflow::<T>(infinite_count);
        Ok(())
    }

    fn warn_of_overflow<T: Float>(&self, infinite_count: usize) {
        if infinite_count > 0 {
            let bits = 8 * size_of::<T>();
            let advice = if T::DTYPE == Dtype::F32 {
                "; ⟦precision f64⟧ reaches further"
            } else {
                ""
            };
            let text = format!("{infinite_count} entries overflow f{bits} and are infinite{advice}");
            self.control.warn([Warning::new(WarningKind::Precision, text)]);
        }
    }

    /// Opens a device, and hands all results to `write` as `T`.
    fn run<T: Float>(&self, write: &mut WriteStretches) -> Result<()> {
        let workers = self.open_device()?;
        workers.run(self.control, |backend| self.to_host::<T>(backend, write))
    }

    /// The results one after another, row-major. They do not count against the memory budget.
    pub fn to_vec<T: Float>(&self) -> Result<Vec<T>> {
        let too_large = |()| {
            Error::input(format!(
                "a result of {} values does not fit in memory",
                self.value_count()
            ))
        };
        let mut values: Vec<T> = bytemuck::try_zeroed_vec(self.value_count()).map_err(too_large)?;
        host::ask_for_huge_pages(&mut values);
        self.open_device()?
            .run(self.control, |backend| match backend.on_host() {
                Some(host) if self.suits_filling_in_place::<T>() => {
                    let infinite_count = self.fill_in_place(backend, host, &mut values)?;
                    self.warn_of_overflow::<T>(infinite_count);
                    Ok(())
                }
                _ => self.to_host::<T>(backend, &mut |stretches| {
                    copy_stretches(stretches, &mut values);
                    Ok(())
                }),
            })?;
        Ok(values)
    }

    /// Streams the results into a `.npy` of `shape`, which appears whole or not at all.
    pub fn to_file(&self, precision: Precision, path: &Path, shape: &[usize]) -> Result<()> {
        let fail = |cause| write_failure(path, cause);
        let value_bytes = precision.wide_bytes();
        let header = repsim_io::npy::header(value_bytes, shape);
        let draft = Draft::new(repsim_io::folder_of(path))
            .map_err(|cause| Error::bad_file(path, format!("cannot write there: {}", cause.kind())))?;
        let mut file = draft.file();
        file.write_all(&header).map_err(fail)?;
        let mut write = |stretches: &[Stretch]| {
            for Stretch { first_index, bytes } in stretches {
                let offset = header.len() + first_index * value_bytes;
                file.seek(SeekFrom::Start(offset as u64)).map_err(fail)?;
                file.write_all(bytes).map_err(fail)?;
            }
            Ok(())
        };
        if precision == Precision::F64 {
            self.run::<f64>(&mut write)?;
        } else {
            self.run::<f32>(&mut write)?;
        }
        // NFS and Lustre may report a failed write only now.
        file.sync_all().map_err(fail)?;
        draft.publish(path).map_err(fail)?;
        sync_folder(repsim_io::folder_of(path));
        Ok(())
    }

    /// Writes the results to device memory, on the given stream.
    ///
    /// # Safety
    /// `address` must point to memory in that stream's context, with room for [`MatrixRun::value_count`] values of `T`.
    /// Nothing else may use that memory meanwhile. The run must not be condensed.
    pub unsafe fn to_device<T: Float>(&self, stream: &Arc<CudaStream>, address: u64) -> Result<()> {
        let memory_limit = None;
        let cuda = Cuda::on_stream(stream.clone(), self.precision, self.scratch)?
            .planned_for(self.gpu_memory, memory_limit);
        spot_check(&cuda, &self.items[0].x.layer)?;
        let address_of = |index: usize| address + (index * size_of::<T>()) as u64;
        let stacks_have_result_type = self.precision.wide_bytes() == size_of::<T>();
        if stacks_have_result_type {
            self.each_tile(&cuda, &mut |computed| {
                let ComputedTile {
                    stack,
                    row,
                    item,
                    tile,
                    ..
                } = computed;
                let item_start = address_of(item * self.grid.whole().len());
                // SAFETY: the tile lies within the result, which the caller has room for.
                unsafe { cuda.copy_out(stack, row, tile, item_start, self.grid.cols) }
            })?;
        } else {
            // The values change their type on the host.
            self.to_host::<T>(&cuda, &mut |stretches| {
                for &Stretch { first_index, bytes } in stretches {
                    stream.context().bind_to_thread().map_err(Error::device)?;
                    // SAFETY: the stretch lies within the result, and the stream is synchronised while `bytes` is still alive.
                    unsafe { memcpy_htod_async(address_of(first_index), bytes, stream.cu_stream()) }
                        .map_err(Error::device)?;
                    stream.synchronize().map_err(Error::device)?;
                }
                Ok(())
            })?;
        }
        cuda.synchronize()
    }
}
