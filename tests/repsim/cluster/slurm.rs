//! The batch scripts, through a real Slurm.

use std::process::Command;

use crate::support::*;

const ZOO: &str = "it's a \"zoo\" $HOME @SHARDS@ 100%a";

fn slurm(line: &str) -> String {
    let words = shlex::split(line).unwrap();
    let output = Command::new(&words[0]).args(&words[1..]).output().unwrap();
    assert!(output.status.success(), "{line}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn wait_for_an_empty_queue() {
    wait_until(|| {
        // A requeued job would wait two minutes. Within a second of its end, its node would refuse it.
        let queue = slurm("squeue -h -r -t pending -o '%i %r'");
        std::thread::sleep(std::time::Duration::from_secs(3));
        for waiting in queue.lines().filter_map(|line| line.strip_suffix(" BeginTime")) {
            let _ = Command::new("scontrol")
                .args(["update", &format!("job={waiting}"), "StartTime=now"])
                .output();
        }
        slurm("squeue -h").is_empty()
    });
}

/// A sandbox with a slow plan in `OUT`, and the results of one process in `whole`.
fn planned(out: &str) -> Sandbox {
    let sandbox = Sandbox::with_zoo(4000, &[300, 300, 200]);
    std::fs::rename(sandbox.path("zoo"), sandbox.path(ZOO)).unwrap();
    let flags = format!(
        "{} -m cka,rsa,rsa-euclidean-pearson --tile 64 --device cpu",
        shlex::try_quote(ZOO).unwrap()
    );
    sandbox.ok(&format!("score {flags} --out whole"));
    sandbox.ok(&format!("plan {flags} --out {}", shlex::try_quote(out).unwrap()));
    sandbox
}

#[test]
#[ignore = "needs a running Slurm: run scripts/test-slurm"]
fn an_array_with_requeued_tasks_merges_to_the_same_bits() {
    let out = format!("{ZOO} results");
    let sandbox = planned(&out);
    let line = format!(
        "slurm {} --shards 3 --threads 1 --submit -- --time=20 '--comment=a b'",
        shlex::try_quote(&out).unwrap()
    );
    let submitted = sandbox.ok(&line).stdout;
    let jobs: Vec<&str> = submitted
        .lines()
        .map(|line| line.rsplit(' ').next().unwrap())
        .collect();
    assert!(slurm(&format!("scontrol show job {}", jobs[2])).contains("Comment=a b"));
    let log = |task: usize| {
        std::fs::read_to_string(sandbox.path(&format!("{out}/slurm/score-{}_{task}.log", jobs[1])))
            .unwrap_or_default()
    };

    // Each worker is frozen once it is at work, so that it cannot finish before Slurm acts.
    let workers = [0, 1].map(|task| {
        wait_until(|| log(task).contains("device:"));
        let listed = slurm(&format!(
            "pgrep -f 'work {}.* --stage score --shard {task}/3'",
            sandbox.path("").canonicalize().unwrap().display()
        ));
        slurm(&format!("kill -STOP {listed}"));
        listed
    });
    // Slurm pre-empts task 0. Task 1 is told that its time is nearly up, and must requeue itself.
    slurm(&format!("scontrol requeue {}_0", jobs[1]));
    slurm(&format!("scancel --batch --signal=USR1 {}_1", jobs[1]));
    std::thread::sleep(std::time::Duration::from_secs(1));
    slurm(&format!("kill -CONT {}", workers[1]));
    wait_for_an_empty_queue();
    for task in [0, 1] {
        assert!(
            log(task).matches("device:").count() == 2 && log(task).contains("progress is saved"),
            "{}",
            log(task)
        );
    }
    assert_eq!(sandbox.bits("whole"), sandbox.bits(&out));
    assert!(!sandbox.path(&out).join("repsim-work").exists());
}

#[test]
#[ignore = "needs a running Slurm: run scripts/test-slurm"]
fn workers_find_their_shards_in_slurms_variables() {
    let sandbox = Sandbox::with_zoo(200, &[30, 20, 10, 5]);
    sandbox.ok("score zoo -m cka,rsa --tile 32 --device cpu --out whole");
    sandbox.ok("plan zoo -m cka,rsa --tile 32 --device cpu --out cut");
    let folder = sandbox.path("");
    let work = format!("{} work cut --stage", REPSIM_BINARY);
    slurm(&format!("srun --mem=500M -D {folder:?} -n 3 {work} prepare"));
    assert_eq!(checkpoints(&sandbox, "cut", "prepare").len(), 3);
    slurm(&format!(
        "sbatch --mem=500M -D {folder:?} --wait --array=1-2 --wrap '{work} score'"
    ));
    assert_eq!(checkpoints(&sandbox, "cut", "score").len(), 2);
    sandbox.ok("merge cut");
    assert_eq!(sandbox.bits("whole"), sandbox.bits("cut"));
}

#[test]
fn a_gpu_plan_needs_no_gpu_and_asks_slurm_for_one() {
    let sandbox = Sandbox::with_zoo(50, &[3, 3]);
    Outcome::of(
        sandbox
            .command("plan zoo --device cuda --out out")
            .env("CUDA_VISIBLE_DEVICES", "")
            .spawn()
            .unwrap(),
    )
    .expect(0, &[]);
    sandbox.ok("slurm out --shards 1");
    assert!(
        sandbox
            .text("out/slurm/score.sbatch")
            .contains("#SBATCH --gres=gpu:1\n")
    );
    sandbox.ok("slurm out --shards 1 -- --gpus=h100:2 --mem=9G");
    assert!(
        !["--gres", "--mem"]
            .iter()
            .any(|option| sandbox.text("out/slurm/score.sbatch").contains(option))
    );
    sandbox.write("out/slurm/submit.sh", "mine");
    sandbox
        .run("slurm out --shards 1")
        .expect(2, &["submit.sh", "will not overwrite"]);
}

/// Submits with `line`, and gives what Slurm knows of each job.
fn submitted(line: &mut Command) -> Vec<String> {
    let printed = Outcome::of(line.spawn().unwrap()).expect(0, &[]).stdout;
    let jobs = Vec::from_iter(printed.lines().map(|line| line.rsplit(' ').next().unwrap()));
    let shown = jobs
        .iter()
        .map(|job| slurm(&format!("scontrol show job {job}")))
        .collect();
    slurm(&format!("scancel {}", jobs.join(" ")));
    shown
}

fn gpus_of(job: &str) -> bool {
    job.lines()
        .any(|line| line.trim().starts_with("TresPer") && line.contains("gpu"))
}

#[test]
#[ignore = "needs a running Slurm: run scripts/test-slurm"]
fn on_slurm_each_stage_gets_its_own_options() {
    let sandbox = Sandbox::with_zoo(50, &[3, 3]);
    sandbox.ok("plan zoo --device cuda --gpu-memory 8GiB --out out");
    for asked in [
        "",
        "--gres=tmp:10G",
        "--gres-flags=enforce-binding",
        "--gres gpu:2,tmp:10G",
        "-G 1 --mem-per-gpu=1G",
    ] {
        let stage_options = "--throttle 2 --merge-option --comment=last --score-option=--comment=second";
        let jobs = submitted(&mut sandbox.command(&format!(
            "slurm out --shards 3 --submit {stage_options} -- --hold {asked}"
        )));
        assert_eq!(
            Vec::from_iter(jobs.iter().map(|job| gpus_of(job))),
            [true, true, false],
            "{asked}: {jobs:#?}"
        );
        assert!(
            jobs.iter()
                .all(|job| job.contains("tmp:10G") == asked.contains("tmp")),
            "{asked}: {jobs:#?}"
        );
        assert!(
            !jobs[0].contains("Comment")
                && jobs[1].contains("Comment=second")
                && jobs[2].contains("Comment=last")
        );
        assert!(jobs[1].contains("ArrayTaskThrottle=2"));
    }

    // The hint for failed shards keeps the options, and a site's wrapper may talk.
    let real = slurm("which sbatch");
    sandbox.write(
        "bin/sbatch",
        format!(
            "#!/bin/sh\necho 'Welcome; 2 nodes are down'\n{} \"$@\"\necho 'Quota: 80'\n",
            real.trim()
        ),
    );
    slurm(&format!("chmod +x {:?}", sandbox.path("bin/sbatch")));
    let script = sandbox.text("out/slurm/score.sbatch");
    let hint = script
        .lines()
        .nth(1)
        .unwrap()
        .rsplit_once(": ")
        .unwrap()
        .1
        .replace("2,5", "0,2");
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &hint])
        .current_dir(sandbox.path("out/slurm"))
        .stdout(std::process::Stdio::piped());
    let jobs = submitted(shell.env(
        "PATH",
        format!(
            "{}:{}",
            sandbox.path("bin").display(),
            std::env::var("PATH").unwrap()
        ),
    ));
    assert!(
        jobs.len() == 2 && jobs[0].contains("Comment=second") && jobs[0].contains("ArrayTaskId=0,2%2"),
        "{jobs:#?}"
    );
    assert!(jobs[1].contains("Dependency=afterok:"));
}

#[test]
#[ignore = "needs a running Slurm: run scripts/test-slurm"]
fn on_slurm_a_job_ignores_the_tasks_that_it_was_submitted_from() {
    let sandbox = Sandbox::with_zoo(200, &[30, 20, 10, 5]);
    sandbox.ok("plan zoo --device cpu --out cut");
    let folder = sandbox.path("");
    let program = REPSIM_BINARY;
    let submit =
        format!("sbatch --wait --mem=500M -n 1 -o log --wrap 'exec {program} work cut --stage prepare'");
    sandbox.write("outer.sh", format!("if [ $SLURM_PROCID = 1 ]; then {submit}; fi"));
    slurm(&format!("srun --mem=500M -D {folder:?} -n 2 sh outer.sh"));
    assert!(
        sandbox.text("log").contains("shard 0/1 of"),
        "{}",
        sandbox.text("log")
    );
}

#[test]
#[ignore = "needs a running Slurm: run scripts/test-slurm"]
fn on_slurm_the_budget_follows_the_memory_per_gpu() {
    let sandbox = Sandbox::with_zoo(50, &[3, 3]);
    let folder = sandbox.path("");
    let program = REPSIM_BINARY;
    let plan = format!("{program} plan zoo --device cpu --out out");
    slurm(&format!(
        "sbatch --wait --gres=gpu:2 --mem-per-gpu=250M -D {folder:?} -o log --wrap '{plan}'"
    ));
    assert!(
        sandbox.text("log").contains("a budget of 400.0 MiB"),
        "{}",
        sandbox.text("log")
    );
}

#[test]
#[ignore = "needs a running Slurm: run scripts/test-slurm"]
fn on_slurm_a_task_without_progress_stops_after_two_rounds() {
    let sandbox = Sandbox::with_zoo(50, &[3, 3]);
    sandbox.ok("plan zoo --device cpu --out out");
    sandbox.ok("slurm out --shards 1 --threads 1");
    // In place of the worker, a program that is stopped before it has saved anything. Slurm's own signal may take a minute.
    sandbox.write("slow", "#!/bin/sh\necho round\ntrap 'exit 75' USR1\nscancel -b -s USR1 $SLURM_JOB_ID\nwhile :; do sleep 0.1; done\n");
    slurm(&format!("chmod +x {:?}", sandbox.path("slow")));
    let script = sandbox.text("out/slurm/prepare.sbatch");
    sandbox.write(
        "out/slurm/prepare.sbatch",
        script.replace(REPSIM_BINARY, sandbox.path("slow").to_str().unwrap()),
    );
    sandbox
        .run("slurm out --shards 1")
        .expect(2, &["prepare.sbatch", "will not overwrite"]);
    slurm(&format!("bash {:?}", sandbox.path("out/slurm/submit.sh")));
    wait_for_an_empty_queue();
    let log = sandbox
        .list("out/slurm")
        .into_iter()
        .find(|name| name.ends_with(".log"))
        .unwrap();
    let log = sandbox.text(&format!("out/slurm/{log}"));
    assert!(
        log.matches("round\n").count() == 2 && log.contains("longer --time"),
        "{log}"
    );
}

#[test]
#[ignore = "needs a running Slurm: run scripts/test-slurm"]
fn on_slurm_a_folder_is_extended() {
    let sandbox = Sandbox::with_zoo(60, &[5, 6, 7]);
    let flags = r"--device cpu --out 'a\b'";
    sandbox.ok(&format!("score zoo --layers 'layer.[01]' {flags}"));
    sandbox.ok(&format!("plan zoo --extend {flags}"));
    sandbox.ok(r"slurm 'a\b' --shards 2 --threads 1 --submit");
    wait_until(|| slurm("squeue -h").is_empty());
    assert_eq!(sandbox.matrix(r"a\b/cka-debiased.npy").dim(), (3, 3));
}
