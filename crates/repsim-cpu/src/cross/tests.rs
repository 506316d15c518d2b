//! The three ways to XᵀY have the same bits, on any threads.

use ndarray::Array2;
use repsim_core::{Layer, Precision, Recipe, RowNorm, probe_weight};

use super::*;

/// Three whole chunks and a short one.
const SAMPLES: usize = 3 * CHUNK + 77;

const AMPLE_BYTES: u64 = 1 << 28;

fn uniform(features: usize) -> Array2<f64> {
    Array2::from_shape_fn((SAMPLES, features), |(row, column)| {
        probe_weight(row * features + column) - 0.5
    })
}

/// The name of the way that is taken, and the products of all pairs.
fn way_and_products<T: Real>(cpu: &Cpu, pairs: &[Pair]) -> (&'static str, Vec<Vec<f64>>) {
    let way = match Products::<T>::new(cpu, pairs, 0).unwrap().shared {
        SharedWork::Multiplied(_) => "by chunks",
        SharedWork::Packed(_) => "packed once",
        SharedWork::None => "packed by each pair",
    };
    let copies = 1;
    let copy = |_: &mut (), product: PairProduct| Ok(product.entries.to_vec());
    (way, reduce_products::<T, _, _>(cpu, pairs, copies, copy).unwrap())
}

fn assert_the_ways_agree<T: Real>(precision: Precision, tolerance: f64) {
    let values = [37, 9, 370].map(uniform);
    let layers = values.each_ref().map(|values| Layer::new(values.view()));
    let recipes =
        (values.each_ref()).map(|values| Recipe::new(RowNorm::None, vec![0.0; values.ncols()], 1.0));
    let [x, y, wide] = std::array::from_fn(|index| Operand {
        layer: &layers[index],
        recipe: &recipes[index],
    });
    let small_pairs = [(x, y), (x, x), (y, x)];
    // The last pair has too many entries for the threads to share out the chunks.
    let with_large_pair = [(x, y), (x, x), (y, x), (wide, wide)];

    let (_, expected) = way_and_products::<T>(&Cpu::new(precision, AMPLE_BYTES), &small_pairs);
    let [x_values, y_values, _] = &values;
    let plain_products = [
        x_values.t().dot(y_values),
        x_values.t().dot(x_values),
        y_values.t().dot(x_values),
    ];
    for (entry, plain_entry) in expected.iter().flatten().zip(plain_products.iter().flatten()) {
        assert!((entry - plain_entry).abs() < tolerance);
    }

    for (expected_way, scratch_bytes, pairs) in [
        ("by chunks", AMPLE_BYTES, &small_pairs[..]),
        ("packed once", AMPLE_BYTES, &with_large_pair[..]),
        ("packed by each pair", 1 << 19, &small_pairs[..]),
        ("packed by each pair", 1 << 24, &with_large_pair[..]),
    ] {
        for threads in [1, 2, 5] {
            let cpu = Cpu::new(precision, scratch_bytes);
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
            let (way, products) = pool.unwrap().install(|| way_and_products::<T>(&cpu, pairs));
            assert_eq!(way, expected_way);
            assert!(
                products[..small_pairs.len()] == expected,
                "{way} on {threads} threads"
            );
        }
    }
}

#[test]
fn the_three_ways_have_the_same_bits() {
    assert_the_ways_agree::<f64>(Precision::F64, 1e-11);
    assert_the_ways_agree::<f32>(Precision::F32, 1e-4);
    assert_the_ways_agree::<f32>(Precision::F16, 2e-2);
}
