//! What the contract promises beyond agreement: exact zeros, equal bits, one read, and errors for bad calls.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ndarray::{Array2, s};
use repsim_core::backend::*;
use repsim_core::{Dtype, Error, ErrorKind, Layer, Precision, Result, RowNorm, Slots, Source, Tile};
use repsim_cuda::Cuda;
use repsim_cuda::cudarc::driver::{CudaContext, DevicePtr};

use crate::coverage::COPY;
use crate::fixtures::*;

const SQUARED: Epilogue = Epilogue::Distance {
    close: 0.01,
    curve: Curve::Squared {
        offset: 0.0,
        gain: 1.0,
    },
};

/// A source that counts the rows that are read from it.
struct CountingSource {
    values: Array2<f64>,
    reads: Arc<AtomicUsize>,
}

impl Source for CountingSource {
    fn samples(&self) -> usize {
        self.values.nrows()
    }

    fn features(&self) -> usize {
        self.values.ncols()
    }

    fn dtype(&self) -> Dtype {
        Dtype::F64
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        self.reads.fetch_add(rows.len(), Ordering::Relaxed);
        self.values.read(rows, out)
    }
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn twins_are_at_zero_and_equally_far_from_others() {
    let mut values = noise(0, 50, 77);
    let twin = values.row(3).to_owned();
    values.row_mut(48).assign(&twin);
    let near_twin = &twin + &noise(1, 1, 77).row(0).mapv(|value| 3e-3 * value);
    values.row_mut(20).assign(&near_twin);
    let prepared = Prepared::new(layer(&values, Dtype::F32), RowNorm::CentredUnit);

    run_on_each("epilogue_squared", |cuda, cpu| {
        let repeated = survey_of(cuda, &prepared.layer, RowNorm::CentredUnit).repeated_rows();
        assert_eq!(Vec::from_iter((0..50).filter(|&row| repeated[row])), [3, 48]);
        let near_pair = Tile::full(3..4, 20..21);
        let near_distance = filled(cpu, &[prepared.job(SQUARED)], &near_pair, Purpose::Output).remove(0);

        for may_use_tensor_cores in [false, true] {
            let job = Job {
                repeated: [&repeated; 2],
                may_use_tensor_cores,
                ..prepared.job(SQUARED)
            };
            let mut distances = Array2::zeros((50, 50));
            for tile in Tile::triangle(50, 16) {
                let got = filled(cuda, &[job], &tile, Purpose::Wide { edge: 16 }).remove(0);
                for ((i, j), distance) in tile.pairs().zip(got) {
                    distances[[i, j]] = distance;
                    distances[[j, i]] = distance;
                }
            }
            assert_eq!(distances.row(3), distances.row(48));
            assert_close(&[distances[[3, 20]]], &near_distance, 10.0 * wide_tolerance(cuda));
        }
    });
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn sums_have_the_same_bits_wherever_they_start() {
    let values = noise(0, 5, 5003);
    run_on_each("pack", |cuda, _| {
        let slots = Slots::Triangle(values.nrows());
        let longer_stack = upload(cuda, &values, 11);
        let within = cuda
            .accumulate(&longer_stack, 3..5003, slots, WITH_TOTALS)
            .unwrap();
        let exact_stack = upload(cuda, &values.slice(s![.., 3..]).to_owned(), 0);
        let alone = cuda
            .accumulate(&exact_stack, 0..5000, slots, WITH_TOTALS)
            .unwrap();
        assert_eq!(within, alone);
    });
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn a_layer_is_read_once_and_gives_way_to_stacks() {
    let cuda = roomy(Precision::F32).with_device_memory(1 << 20);
    let reads = Arc::new(AtomicUsize::new(0));
    let prepared = Prepared::plain(Layer::new(CountingSource {
        values: noise(0, 100, 300),
        reads: reads.clone(),
    }));
    let score = || {
        cuda.survey(&[&prepared.layer], RowNorm::Unit).unwrap();
        let fill = |tile| filled(&cuda, &[prepared.job(SQUARED)], &tile, Purpose::Output);
        Tile::triangle(100, 40).map(fill).collect::<Vec<_>>()
    };

    // A second run finds the layer and its panels in the cache.
    let first = score();
    let preparations = launches_of(&cuda, "prepare");
    assert_eq!(score(), first);
    assert_eq!(reads.load(Ordering::Relaxed), 100);
    assert_eq!(launches_of(&cuda, "prepare"), preparations);

    // A large stack evicts the layer.
    let large = cuda.stack(1, 200_000, Purpose::Output).unwrap();
    assert!(cuda.memory_in_use() <= 1 << 20);
    assert_eq!(score(), first);
    assert!(reads.load(Ordering::Relaxed) > 100);
    drop(large);

    // The cache lets go of a dropped layer at the next operation.
    score();
    drop(prepared);
    drop(cuda.stack(1, 1, Purpose::Output));
    assert_eq!(cuda.memory_in_use(), 0);
}

/// Each piece passes through one of two pinned buffers and its staging buffer on the device, before any kernel has run.
#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn an_upload_in_many_pieces_arrives_whole() {
    let cuda = cramped(Precision::F64);
    let values = noise(0, 40, 128);
    let stack = upload(&cuda, &values, 0);
    for (row, expected) in values.rows().into_iter().enumerate() {
        assert_eq!(download(&cuda, &stack, row, 0..128), expected.to_vec());
    }
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn a_layer_of_three_megabytes_is_scored() {
    let cuda = roomy(Precision::F32);
    let cpu = cpu(Precision::F32);
    let prepared = Prepared::new(layer(&noise(0, 200, 2000), Dtype::F64), RowNorm::None);
    let on_gpu = survey_of(&cuda, &prepared.layer, RowNorm::None);
    let on_cpu = survey_of(&cpu, &prepared.layer, RowNorm::None);
    assert_close(&on_gpu.squared_norms, &on_cpu.squared_norms, 1e-12);

    let jobs = [prepared.job(SQUARED)];
    let tile = Tile::full(0..200, 190..200);
    assert_close(
        &filled(&cuda, &jobs, &tile, Purpose::Output)[0],
        &filled(&cpu, &jobs, &tile, Purpose::Output)[0],
        1e-5,
    );
}

#[test]
#[ignore = "needs the CUDA emulator: run scripts/test"]
fn a_layer_may_be_larger_than_the_device() {
    passed(
        child("guarantees::a_layer_of_three_megabytes_is_scored").env("REPSIM_EMULATOR_MEMORY", "2000000"),
    );
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn all_devices_work_at_once() {
    let prepared = Prepared::new(layer(&noise(0, 60, 900), Dtype::F32), RowNorm::Unit);
    let jobs = [prepared.job(SQUARED)];
    let tile = Tile::full(0..60, 0..60);
    let expected = filled(&cpu(Precision::F32), &jobs, &tile, Purpose::Output).remove(0);
    let devices = repsim_cuda::devices().unwrap();
    println!("{} at once", devices.len());
    rayon::scope(|scope| {
        for device in devices.iter().chain(&devices) {
            scope.spawn(|_| {
                let cuda = Cuda::open(device.ordinal, Precision::F32, 1 << 20).unwrap();
                assert_close(&filled(&cuda, &jobs, &tile, Purpose::Output)[0], &expected, 1e-5);
            });
        }
    });
}

#[test]
#[ignore = "needs the CUDA emulator: run scripts/test"]
fn three_emulated_devices_work_at_once() {
    let mut command = child("guarantees::all_devices_work_at_once");
    command
        .env("REPSIM_EMULATOR_DEVICES", "4")
        .env("CUDA_VISIBLE_DEVICES", "3,0,1,7,2");
    assert!(passed(&mut command).contains("3 at once"));
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn device_matrices_go_in_and_out_without_the_host() {
    let values = noise(0, 21, 13);
    let tile = Tile::full(2..21, 5..16);
    let stride = 23;
    for precision in Precision::ALL {
        let stream = CudaContext::new(0).unwrap().default_stream();
        let cuda = Cuda::on_stream(stream.clone(), precision, 1 << 20).unwrap();
        let input = stream.clone_htod(values.as_slice().unwrap()).unwrap();
        let output = stream
            .clone_htod(&vec![0u8; 21 * stride * precision.wide_bytes()])
            .unwrap();

        let unreadable = Layer::new(values.clone()).guarded(|| Err(Error::input("it lies on the device")));
        // SAFETY: `input` holds the values in this context, and outlives the wait below.
        let resident = Prepared::plain(unsafe { unreadable.on_device(input.device_ptr(&stream).0) });
        assert!(cuda.survey(&[&resident.layer], RowNorm::None).unwrap()[0].is_ok());
        let mut stack = cuda.stack(2, tile.len(), Purpose::Output).unwrap();
        let jobs = [
            resident.job(Epilogue::Product { gain: 1.0 }),
            resident.job(SQUARED),
        ];
        cuda.fill(&jobs, &tile, &mut stack, 0).unwrap();
        // SAFETY: `output` is 21 rows of `stride` wide values, and outlives the wait below.
        unsafe { cuda.copy_out(&stack, 1, &tile, output.device_ptr(&stream).0, stride) }.unwrap();
        cuda.synchronize().unwrap();
        assert_eq!(launches_of(&cuda, COPY), 1);

        let mut got = vec![0.0; 21 * stride];
        precision
            .wide()
            .decode(&stream.clone_dtoh(&output).unwrap(), &mut got);

        let mut expected = vec![0.0; 21 * stride];
        let on_host = Prepared::plain(layer(&values, Dtype::F64));
        let entries = filled(&cpu(precision), &[on_host.job(SQUARED)], &tile, Purpose::Output).remove(0);
        for ((i, j), entry) in tile.pairs().zip(entries) {
            expected[i * stride + j] = entry;
        }
        assert_close(&got, &expected, wide_tolerance(&cuda));
    }
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn bad_calls_are_errors() {
    let cuda = roomy(Precision::F32);
    let absent = Cuda::open(99, Precision::F32, 1 << 20).err().unwrap();
    assert!(absent.kind() == ErrorKind::Device && absent.to_string().contains("cuda:99"));
    let full = cuda.stack(1 << 20, 1 << 20, Purpose::Output).err().unwrap();
    assert!(full.to_string().contains("out of memory"), "{full}");

    let prepared = Prepared::plain(layer(&noise(0, 4, 4), Dtype::F32));
    let mut stack = cuda.stack(1, 16, Purpose::Output).unwrap();
    let jobs = [prepared.job(SQUARED)];
    let tile = Tile::full(0..4, 0..4);
    // The tile overruns the stack.
    assert!(cuda.fill(&jobs, &tile, &mut stack, 1).is_err());
    // The tile overruns the layer.
    assert!(cuda.fill(&jobs, &Tile::full(3..5, 0..4), &mut stack, 0).is_err());
    // The stack is another back end's.
    assert!(roomy(Precision::F64).fill(&jobs, &tile, &mut stack, 0).is_err());

    let unread = cuda
        .upload(&mut stack, 0..1, 0..16, &|_, _| Err(Error::input("truncated")))
        .unwrap_err();
    assert_eq!(unread.kind(), ErrorKind::Input);
    assert_eq!(unread.to_string(), "truncated");

    // The back end still works.
    cuda.fill(&jobs, &tile, &mut stack, 0).unwrap();
}
