//! What counts as a subject: neither a time, nor a session, nor a region.

use ndarray::{Array2, Array4, Axis, s};
use repsim::{Activations, By, Measure, Metric, Options, RdmSide, Results, Run, Zoo};
use repsim_cpu::reference::matrix::distances;

use crate::support::*;

const SUBJECTS: usize = 3;

/// The two parts of each subject's data. The tests take them for times, sessions or regions.
const PARTS: [&str; 2] = ["IT", "V1"];

/// A layer in `x.npy`, and an RDM for each subject and part.
struct Study {
    sandbox: Sandbox,
    x: Array2<f64>,
    /// Subjects × parts × stimuli × stimuli.
    rdms: Array4<f64>,
}

impl Study {
    fn new() -> Self {
        let (sandbox, x, y) = sandbox_with_x();
        let mut rdms = Array4::zeros((SUBJECTS, PARTS.len(), STIMULI, STIMULI));
        for (subject, part) in Self::cells() {
            let voxels = &y + &noise((20 + 2 * subject + part) as u64, STIMULI, 6);
            let rdm = distances(Metric::Cosine, voxels.view(), voxels.view());
            rdms.slice_mut(s![subject, part, .., ..]).assign(&rdm);
        }
        Self { sandbox, x, rdms }
    }

    /// Every pair of a subject and a part.
    fn cells() -> impl Iterator<Item = (usize, usize)> {
        (0..SUBJECTS).flat_map(|subject| (0..PARTS.len()).map(move |part| (subject, part)))
    }

    fn rdm(&self, subject: usize, part: usize) -> Array2<f64> {
        self.rdms.slice(s![subject, part, .., ..]).to_owned()
    }

    /// The mean over subjects of the score against each subject's mean RDM over `parts`.
    fn expected_mean(&self, parts: &[usize]) -> f64 {
        let options = Options::new();
        let subject_rdms = self.rdms.select(Axis(1), parts).mean_axis(Axis(1)).unwrap();
        let mut sum = 0.0;
        for rdm in subject_rdms.outer_iter() {
            sum += compare_as_read(against_rdms(), self.x.view(), rdm, Measure::RSA, &options).value;
        }
        sum / SUBJECTS as f64
    }

    /// A command that scores `x.npy` against some RDMs. Its last word is a result folder that does not exist yet.
    fn score_line(&self, against: &str) -> String {
        let number = self.sandbox.list(".").len();
        format!("score x.npy --rdm against -m rsa --device cpu --against {against} --out out{number}")
    }

    #[track_caller]
    fn assert_refused(&self, against: &str, advice: &str) {
        self.sandbox.run(&self.score_line(against)).expect(2, &[advice]);
    }

    /// Asserts that the command scores without a warning, and that its results have these targets.
    #[track_caller]
    fn assert_targets(&self, against: &str, targets: &[(&str, &[usize])]) {
        let line = self.score_line(against);
        let scored = self.sandbox.ok(&line);
        assert!(!scored.stderr.contains("warning"), "{scored:?}");

        let folder = line.rsplit(' ').next().unwrap();
        let results = Results::load(self.sandbox.path(folder)).unwrap();
        self.assert_results_have(&results, targets);
    }

    /// Asserts that the results rank the models for each target, which is given as its name and the parts that it averages.
    #[track_caller]
    fn assert_results_have(&self, results: &Results, targets: &[(&str, &[usize])]) {
        let rankings = results.rank(Measure::RSA, By::Model).unwrap();
        assert_eq!(rankings.len(), targets.len());
        for (ranking, &(target, parts)) in rankings.iter().zip(targets) {
            assert_eq!(ranking.target, target);
            assert_eq!(ranking.subjects, Some(SUBJECTS));
            let mean = ranking.models[0].mean.unwrap();
            assert_within([mean - self.expected_mean(parts)], 2e-5, target);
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
    study.assert_refused(
        "meg.npy --subjects",
        "--axes meg.npy=subject,repeat,sample,sample",
    );
    study.assert_refused(
        "matlab.npy --subjects",
        "--axes matlab.npy=sample,sample,subject,repeat",
    );
    study.assert_refused(
        "meg.npy --subjects --axes layer,time,sample,sample",
        "times, and not subjects",
    );
    study.assert_targets("meg.npy --axes subject,repeat,sample,sample", &[("meg", &[0, 1])]);
    study.assert_targets(
        "meg.npy --axes subject,time,sample,sample",
        &[("meg/time=0", &[0]), ("meg/time=1", &[1])],
    );
    study.assert_targets(
        "matlab.npy --axes sample,sample,time,subject",
        &[("matlab/time=0", &[0]), ("matlab/time=1", &[1])],
    );

    // The same stack, in memory.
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
        study.assert_results_have(&results, &[(first, &[0]), (second, &[1])]);
    }
}

#[test]
fn files_of_regions_and_sessions_need_fields() {
    let study = Study::new();
    for (subject, part) in Study::cells() {
        let bytes = npy(study.rdm(subject, part).view());
        let region = PARTS[part];
        let initials = ["AB", "CD", "EF"][subject];
        let session = ["first", "second"][part];
        for name in [
            format!("flat/sub-0{subject}_{region}.npy"),
            format!("sessions/{initials}_{session}.npy"),
            format!("people/S{subject}/{region}.npy"),
            format!("regions/{region}/sub-0{subject}.npy"),
        ] {
            study.sandbox.write(&name, &bytes);
        }
    }

    for folder in ["flat", "sessions", "people"] {
        study.assert_refused(&format!("{folder} --subjects"), "{subject}");
    }
    study.assert_refused("flat/sub-{subject}.npy", "may be more than subjects");

    let by_region: &[(&str, &[usize])] = &[("IT", &[0]), ("V1", &[1])];
    for against in [
        "flat/sub-{subject}_{region}.npy",
        "people/S{subject}",
        "people/{subject}/{region}.npy",
        "regions --subjects",
    ] {
        study.assert_targets(against, by_region);
    }
    study.assert_targets("flat/sub-{subject}_V1.npy flat/sub-{subject}_IT.npy", by_region);
    study.assert_targets("sessions/{subject}_{repeat}.npy", &[("sessions", &[0, 1])]);
    study.sandbox.ok(&study.score_line("sessions/{subject}.npy"));

    // The first subject's file lacks a region.
    for subject in 0..SUBJECTS {
        let rdms = [0, 1].map(|part| (PARTS[part], study.rdms.slice(s![subject, part, .., ..])));
        let saved = if subject == 0 { &rdms[..1] } else { &rdms[..] };
        study.sandbox.write(
            &format!("each/sub-{subject}.safetensors"),
            safetensors_model(saved, &[]),
        );
    }
    study.assert_targets("each/sub-{subject}.safetensors:IT", &[("each/IT", &[0])]);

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
    let results = Results::load(study.sandbox.path("planned")).unwrap();
    study.assert_results_have(&results, by_region);
}

#[test]
fn a_name_with_a_further_part_is_not_averaged_as_a_repeat() {
    let study = Study::new();
    let rdm = study.rdm(0, 0);
    let names = ["sub1_ses1", "sub1_ses2", "sub2_ses1", "sub2_ses1_shuffled"];
    let arrays = names.map(|name| (name, rdm.view()));
    study
        .sandbox
        .write("brain.safetensors", safetensors_model(&arrays, &[]));
    study.assert_refused(
        "brain.safetensors --axes brain.safetensors=subject,repeat,sample,sample",
        "sub2_ses1_shuffled) do not have one part for each of the axes subject,repeat",
    );
}

#[test]
fn axes_may_run_over_the_names_of_arrays_and_columns() {
    let study = Study::new();
    let mut names = Vec::new();
    let mut rdms = Vec::new();
    for (subject, part) in Study::cells() {
        names.push(format!("sub{subject}_{}", PARTS[part]));
        rdms.push(study.rdm(subject, part));
    }

    // One file has an array for each RDM.
    let arrays = Vec::from_iter(
        names
            .iter()
            .zip(&rdms)
            .map(|(name, rdm)| (name.as_str(), rdm.view())),
    );
    study
        .sandbox
        .write("keys.safetensors", safetensors_model(&arrays, &[]));

    // Another has a column for each.
    let columns = Vec::from_iter(rdms.iter().map(condensed));
    let mut table = names.join(",") + "\n";
    for pair in 0..columns[0].len() {
        let fields = Vec::from_iter(columns.iter().map(|column| column[pair].to_string()));
        table += &(fields.join(",") + "\n");
    }
    study.sandbox.write("table.csv", table);

    for (file, stem, rdm_axes) in [
        ("keys.safetensors", "keys", "sample,sample"),
        ("table.csv", "table", "pair"),
    ] {
        study.assert_refused(
            &format!("{file} --subjects"),
            &format!("--axes {file}=subject,repeat,{rdm_axes}"),
        );
        study.assert_targets(
            &format!("{file} --axes {file}=subject,repeat,{rdm_axes}"),
            &[(stem, &[0, 1])],
        );
        let [it_target, v1_target] = PARTS.map(|part| format!("{stem}/layer={part}"));
        study.assert_targets(
            &format!("{file} --axes {file}=subject,layer,{rdm_axes}"),
            &[(&it_target, &[0]), (&v1_target, &[1])],
        );
        study
            .sandbox
            .ok(&study.score_line(&format!("{file} --axes {file}=subject,{rdm_axes}")));
    }

    // A stack of subjects for each region.
    let stacks = [0, 1].map(|part| (PARTS[part], study.rdms.index_axis(Axis(1), part)));
    study
        .sandbox
        .write("brain.safetensors", safetensors_model(&stacks, &[]));
    study.assert_refused(
        "brain.safetensors --subjects",
        "--axes brain.safetensors=subject,sample,sample",
    );
    study.assert_targets(
        "brain.safetensors --axes subject,sample,sample",
        &[("brain/IT", &[0]), ("brain/V1", &[1])],
    );
}

#[test]
fn only_names_that_may_repeat_a_subject_stop_the_run() {
    let study = Study::new();
    let open = |names: &str| {
        let mut zoo = Zoo::builder()
            .array("", "x", study.x.view())
            .rdm(RdmSide::Against)
            .subjects(true);
        for name in names.split(' ') {
            zoo = zoo.against_array("IT", name, study.rdm(0, 0));
        }
        zoo.open()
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
        let refusal = open(names).err().unwrap().to_string();
        assert!(refusal.contains("not one for each subject"), "{names}");
    }
}

#[test]
#[ignore = "needs the RDMs of Kriegeskorte et al. 2008, in the folder that REPSIM_BRAIN_DATA names"]
fn published_brain_data_has_four_people_in_two_sessions() {
    let zoo = animacy_against_brains();
    let refusal = zoo.clone().subjects(true).open().err().unwrap().to_string();
    assert!(refusal.contains("subject,repeat,sample,sample"));

    let zoo = zoo
        .axes("92_brainRDMs.mat=subject,repeat,sample,sample")
        .open()
        .unwrap();
    assert_eq!(
        Vec::from_iter(zoo.against().into_iter().map(|name| name.layer)),
        ["BE", "KO", "SN", "TI"]
    );

    let results = Run::new(&zoo).measures([Measure::RSA]).score().unwrap();
    let scores = results.scores(Measure::RSA).unwrap();
    // From SciPy, on each person's mean RDM.
    assert_within([scores.values().mean().unwrap() - 0.386_219_673], 2e-5, "animacy");
}
