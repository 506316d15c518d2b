//! What counts as a subject: neither a time, nor a session, nor a region.

use ndarray::{Array2, Array4, Axis, s};
use repsim::{Activations, By, Measure, Metric, Options, Ranking, RdmSide, Results, Run, Zoo};
use repsim_cpu::reference::matrix::distances;

use crate::support::*;

const SUBJECTS: usize = 3;

const PARTS: [&str; 2] = ["IT", "V1"];

/// `x.npy`, and RDMs of subjects × two times, sessions or regions.
struct Study {
    sandbox: Sandbox,
    x: Array2<f64>,
    rdms: Array4<f64>,
}

impl Study {
    fn new() -> Self {
        let (sandbox, x, y) = sandbox_with_x();
        let mut rdms = Array4::zeros((SUBJECTS, PARTS.len(), STIMULI, STIMULI));
        for (subject, part) in Self::cells() {
            let voxels = &y + &noise((20 + 2 * subject + part) as u64, STIMULI, 6);
            rdms.slice_mut(s![subject, part, .., ..]).assign(&distances(
                Metric::Cosine,
                voxels.view(),
                voxels.view(),
            ));
        }
        Self { sandbox, x, rdms }
    }

    fn cells() -> impl Iterator<Item = (usize, usize)> {
        (0..SUBJECTS).flat_map(|subject| (0..PARTS.len()).map(move |part| (subject, part)))
    }

    fn rdm(&self, subject: usize, part: usize) -> Array2<f64> {
        self.rdms.slice(s![subject, part, .., ..]).to_owned()
    }

    /// The mean over subjects, of each one's mean RDM over some parts.
    fn right(&self, parts: &[usize]) -> f64 {
        let options = Options::new();
        let means = self.rdms.select(Axis(1), parts).mean_axis(Axis(1)).unwrap();
        means
            .outer_iter()
            .map(|rdm| compare_as_read(against_rdms(), self.x.view(), rdm, Measure::RSA, &options).value)
            .sum::<f64>()
            / SUBJECTS as f64
    }

    fn line(&self, against: &str) -> String {
        format!(
            "score x.npy --rdm against -m rsa --device cpu --against {against} --out out{}",
            self.sandbox.list(".").len()
        )
    }

    #[track_caller]
    fn stops(&self, against: &str, advice: &str) {
        self.sandbox.run(&self.line(against)).expect(2, &[advice]);
    }

    /// Asserts each target's name, and that its mean is that over `parts`.
    #[track_caller]
    fn ranks(&self, against: &str, targets: &[(&str, &[usize])]) {
        let line = self.line(against);
        let scored = self.sandbox.ok(&line);
        assert!(!scored.stderr.contains("warning"), "{scored:?}");
        let results = Results::load(self.sandbox.path(line.rsplit(' ').next().unwrap())).unwrap();
        self.check(&results.rank(Measure::RSA, By::Model).unwrap(), targets);
    }

    #[track_caller]
    fn check(&self, rankings: &[Ranking], targets: &[(&str, &[usize])]) {
        assert_eq!(rankings.len(), targets.len());
        for (ranking, &(target, parts)) in rankings.iter().zip(targets) {
            assert_eq!((&*ranking.target, ranking.subjects), (target, Some(SUBJECTS)));
            assert_within(
                [ranking.models[0].mean.unwrap() - self.right(parts)],
                2e-5,
                target,
            );
        }
    }
}

#[test]
fn a_stack_with_two_axes_needs_their_names() {
    let study = Study::new();
    study.sandbox.write("meg.npy", npy(study.rdms.view()));
    study
        .sandbox
        .write("matlab.npy", npy(study.rdms.view().reversed_axes()));
    study.stops(
        "meg.npy --subjects",
        "--axes meg.npy=subject,repeat,sample,sample",
    );
    study.stops(
        "matlab.npy --subjects",
        "--axes matlab.npy=sample,sample,subject,repeat",
    );
    study.stops(
        "meg.npy --subjects --axes layer,time,sample,sample",
        "times, and not subjects",
    );
    study.ranks("meg.npy --axes subject,repeat,sample,sample", &[("meg", &[0, 1])]);
    study.ranks(
        "meg.npy --axes subject,time,sample,sample",
        &[("meg/time=0", &[0]), ("meg/time=1", &[1])],
    );
    study.ranks(
        "matlab.npy --axes sample,sample,time,subject",
        &[("matlab/time=0", &[0]), ("matlab/time=1", &[1])],
    );

    let zoo = Zoo::builder()
        .array("", "x", study.x.view())
        .rdm(RdmSide::Against);
    let stack = zoo
        .clone()
        .against_array("", "meg", study.rdms.view())
        .open()
        .unwrap();
    let refusal = Run::new(&stack)
        .measures([Measure::RSA])
        .options(Options::new().subjects(true))
        .score()
        .unwrap_err();
    assert!(
        refusal
            .to_string()
            .contains("`axes(meg=subject,repeat,sample,sample)`"),
        "{refusal}"
    );
    let times = Some(vec!["0.1".into(), "0.2".into()]);
    let named = Activations::from(study.rdms.view()).dimensions([
        ("subject", None),
        ("time", times),
        ("sample", None),
        ("sample_2", None),
    ]);
    let regions = Activations::dict([0, 1].map(|part| (PARTS[part], study.rdms.index_axis(Axis(1), part))));
    let cases = [
        (
            zoo.clone().against_array("", "meg", named),
            ["meg/time=0.1", "meg/time=0.2"],
        ),
        (zoo.against_tree(regions).subjects(true), PARTS),
    ];
    for (zoo, [first, second]) in cases {
        let results = Run::new(&zoo.open().unwrap())
            .measures([Measure::RSA])
            .score()
            .unwrap();
        study.check(
            &results.rank(Measure::RSA, By::Model).unwrap(),
            &[(first, &[0]), (second, &[1])],
        );
    }
}

#[test]
fn files_of_regions_and_sessions_need_fields() {
    let study = Study::new();
    for (subject, part) in Study::cells() {
        let bytes = npy(study.rdm(subject, part).view());
        study
            .sandbox
            .write(&format!("flat/sub-0{subject}_{}.npy", PARTS[part]), &bytes);
        study.sandbox.write(
            &format!(
                "sessions/{}{}.npy",
                ["AB", "CD", "EF"][subject],
                ["_first", "_second"][part]
            ),
            &bytes,
        );
        study
            .sandbox
            .write(&format!("people/S{subject}/{}.npy", PARTS[part]), &bytes);
        study
            .sandbox
            .write(&format!("regions/{}/sub-0{subject}.npy", PARTS[part]), &bytes);
    }
    for folder in ["flat", "sessions", "people"] {
        study.stops(&format!("{folder} --subjects"), "{subject}");
    }
    study.stops("flat/sub-{subject}.npy", "may be more than subjects");
    let by_region: &[(&str, &[usize])] = &[("IT", &[0]), ("V1", &[1])];
    for against in [
        "flat/sub-{subject}_{region}.npy",
        "people/S{subject}",
        "people/{subject}/{region}.npy",
        "regions --subjects",
    ] {
        study.ranks(against, by_region);
    }
    study.ranks("flat/sub-{subject}_V1.npy flat/sub-{subject}_IT.npy", by_region);
    study.ranks("sessions/{subject}_{repeat}.npy", &[("sessions", &[0, 1])]);
    study.sandbox.ok(&study.line("sessions/{subject}.npy"));

    // The first subject's file lacks a region.
    for subject in 0..SUBJECTS {
        let rdms = [0, 1].map(|part| (PARTS[part], study.rdms.slice(s![subject, part, .., ..])));
        study.sandbox.write(
            &format!("each/sub-{subject}.safetensors"),
            safetensors_model(&rdms[..2.min(1 + subject)], &[]),
        );
    }
    study.ranks("each/sub-{subject}.safetensors:IT", &[("each/IT", &[0])]);

    // Workers read the fields again.
    study.sandbox.ok("plan x.npy --against flat/sub-{subject}_{region}.npy --rdm against -m rsa --device cpu --out planned");
    for line in [
        "work planned --stage prepare",
        "work planned --stage score",
        "merge planned",
    ] {
        study.sandbox.ok(line);
    }
    assert!(study.sandbox.text("planned/against.csv").ends_with(",V1,02\n"));
    study.check(
        &Results::load(study.sandbox.path("planned"))
            .unwrap()
            .rank(Measure::RSA, By::Model)
            .unwrap(),
        by_region,
    );
}

#[test]
fn axes_may_run_over_the_names_of_arrays_and_columns() {
    let study = Study::new();
    let named = Vec::from_iter(
        Study::cells()
            .map(|(subject, part)| (format!("sub{subject}_{}", PARTS[part]), study.rdm(subject, part))),
    );
    study.sandbox.write(
        "keys.safetensors",
        safetensors_model(
            &Vec::from_iter(named.iter().map(|(name, rdm)| (&**name, rdm.view()))),
            &[],
        ),
    );
    let columns = Vec::from_iter(named.iter().map(|(_, rdm)| condensed(rdm)));
    let row =
        |pair: usize| Vec::from_iter(columns.iter().map(|column| column[pair].to_string())).join(",") + "\n";
    let header = Vec::from_iter(named.iter().map(|(name, _)| &**name)).join(",");
    study.sandbox.write(
        "table.csv",
        format!("{header}\n{}", (0..columns[0].len()).map(row).collect::<String>()),
    );
    for (file, stem, rdm) in [
        ("keys.safetensors", "keys", "sample,sample"),
        ("table.csv", "table", "pair"),
    ] {
        study.stops(
            &format!("{file} --subjects"),
            &format!("--axes {file}=subject,repeat,{rdm}"),
        );
        study.ranks(
            &format!("{file} --axes {file}=subject,repeat,{rdm}"),
            &[(stem, &[0, 1])],
        );
        let [it, v1] = PARTS.map(|part| format!("{stem}/layer={part}"));
        study.ranks(
            &format!("{file} --axes {file}=subject,layer,{rdm}"),
            &[(&it, &[0]), (&v1, &[1])],
        );
        study
            .sandbox
            .ok(&study.line(&format!("{file} --axes {file}=subject,{rdm}")));
    }
    let stacks = [0, 1].map(|part| (PARTS[part], study.rdms.index_axis(Axis(1), part)));
    study
        .sandbox
        .write("brain.safetensors", safetensors_model(&stacks, &[]));
    study.stops(
        "brain.safetensors --subjects",
        "--axes brain.safetensors=subject,sample,sample",
    );
    study.ranks(
        "brain.safetensors --axes subject,sample,sample",
        &[("brain/IT", &[0]), ("brain/V1", &[1])],
    );
}

#[test]
fn only_names_that_may_repeat_a_subject_stop_the_run() {
    let study = Study::new();
    let open = |names: &str| {
        let zoo = Zoo::builder()
            .array("", "x", study.x.view())
            .rdm(RdmSide::Against)
            .subjects(true);
        names
            .split(' ')
            .fold(zoo, |zoo, name| zoo.against_array("IT", name, study.rdm(0, 0)))
            .open()
    };
    let distinct = [
        "sub-01 sub-02 sub-10",
        "anna bob",
        "AB12 CD12 AB13",
        "01 02 03",
        "s1_V1 s2_V1",
        "sub1_ses1 sub2_ses2",
        "rdm.0 rdm.1",
    ];
    for names in distinct {
        assert_eq!(open(names).unwrap().against().len(), names.split(' ').count());
    }
    let crossed = [
        "IT_01 IT_02 EVC_01",
        "IT-BE IT-KO EVC-BE",
        "BE1 BE2 KO1 KO2",
        "S1R1 S1R2 S2R1",
        "run-1 run-2",
        "sub-01_V1 sub-01_IT",
    ];
    for names in crossed {
        assert!(
            open(names)
                .err()
                .unwrap()
                .to_string()
                .contains("not one for each subject"),
            "{names}"
        );
    }
}

#[test]
#[ignore = "needs the RDMs of Kriegeskorte et al. 2008, in the folder that REPSIM_BRAIN_DATA names"]
fn published_brain_data_has_four_people_in_two_sessions() {
    let zoo = animacy_against_brains();
    assert!(
        zoo.clone()
            .subjects(true)
            .open()
            .err()
            .unwrap()
            .to_string()
            .contains("subject,repeat,sample,sample")
    );
    let zoo = zoo
        .axes("92_brainRDMs.mat=subject,repeat,sample,sample")
        .open()
        .unwrap();
    assert_eq!(
        Vec::from_iter(zoo.against().into_iter().map(|name| name.layer)),
        ["BE", "KO", "SN", "TI"]
    );
    let scores = Run::new(&zoo)
        .measures([Measure::RSA])
        .score()
        .unwrap()
        .scores(Measure::RSA)
        .unwrap();
    // From SciPy, on each person's mean RDM.
    assert_within([scores.values().mean().unwrap() - 0.386_219_673], 2e-5, "animacy");
}
