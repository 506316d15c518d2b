//! `procrustes` and `angular-shape`.

use ndarray::s;
use repsim::{Device, Measure, Precision, Results, Rule};
use repsim_cpu::reference;

use crate::support::*;

on_every_device!(
    procrustes_is_one_for_a_rotated_copy,
    procrustes_options_and_widths_follow_the_definition
);

fn procrustes_is_one_for_a_rotated_copy(device: Device) {
    for (samples, width) in [(128, 30), (40, 90)] {
        let mut x = noise(8, samples, width);
        x.slice_mut(s![.., ..;4]).fill(3.0);
        let y = x.dot(&rotation(9, width)) * 7.0 + 2.0;
        for precision in Precision::ALL {
            let found = compare(&x, &y, Measure::Procrustes, &options(device, precision));
            assert_within(
                [found - 1.0],
                score_tolerance(Measure::Procrustes, precision),
                precision,
            );
        }
    }
}

fn procrustes_options_and_widths_follow_the_definition(device: Device) {
    let layers = related(10, 128, &[12, 140]);
    let x = &layers[0] * 3.0 + 1.0;
    let y = &layers[1] - 0.5;
    for (center, scale) in [(true, false), (false, true), (false, false)] {
        let expected = reference::procrustes(x.view(), y.view(), center, scale);
        for precision in Precision::ALL {
            let found = compare(
                &x,
                &y,
                Measure::Procrustes,
                &options(device, precision).center(center).scale(scale),
            );
            assert_within(
                [found - expected],
                score_tolerance(Measure::Procrustes, precision),
                format!("{center} {scale} {precision}"),
            );
        }
    }
}

#[test]
fn a_lower_angle_is_closer() {
    let sandbox = Sandbox::new();
    let x = noise(1, 40, 5);
    for (name, blur) in [("a/0", 0.0), ("far/0", 3.0), ("near/0", 2.0), ("near/1", 0.2)] {
        sandbox.write(
            &format!("zoo/{name}.npy"),
            npy((&x + blur * noise(2, 40, 5)).view()),
        );
    }
    sandbox.ok("score zoo -m angular-shape --permutations 19 --out out");
    let results = Results::load(sandbox.path("out")).unwrap();
    let angles = sandbox.matrix("out/angular-shape.npy");
    assert!(angles[(0, 3)] < angles[(0, 2)] && angles[(0, 0)] == 0.0);
    assert_eq!(
        results.summary(Measure::AngularShape, Rule::Best).unwrap().values[(0, 2)],
        angles[(0, 3)]
    );
    assert_eq!(sandbox.matrix("out/angular-shape.p_adjusted.npy")[(0, 3)], 0.05);
    let first = results
        .rank_against(Measure::AngularShape, repsim::By::Model, "a")
        .unwrap()
        .models
        .remove(0);
    assert_eq!((&*first.model, first.layer.as_deref()), ("near", Some("1")));
}
