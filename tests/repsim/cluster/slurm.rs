//! The batch scripts, through a real Slurm.

use std::process::Command;

use crate::support::*;

/// A folder's name that needs quoting for the shell, for the scripts' templates and for Slurm's file patterns.
const ZOO: &str = "it's a \"zoo\" $HOME @SHARDS@ 100%a";

/// Runs a program, such as one of Slurm's, to success. Returns its standard output.
fn run_program(line: &str) -> String {
    let words = shlex::split(line).unwrap();
    let output = Command::new(&words[0]).args(&words[1..]).output().unwrap();
    assert!(output.status.success(), "{line}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The job ids that end the lines of a submission's output.
fn job_ids(printed: &str) -> Vec<&str> {
    printed
        .lines()
        .map(|line| line.rsplit(' ').next().unwrap())
        .collect()
}

fn wait_for_an_empty_queue() {
    wait_until(|| {
        // A requeued job would wait two minutes, so it is started by hand. That needs a pause, because its node would
        // refuse the job within a second of its end.
        let queue = run_program("squeue -h -r -t pending -o '%i %r'");
        std::thread::sleep(std::time::Duration::from_secs(3));
        for waiting in queue.lines().filter_map(|line| line.strip_suffix(" BeginTime")) {
            let _ = Command::new("scontrol")
                .args(["update", &format!("job={waiting}"), "StartTime=now"])
                .output();
        }
        run_program("squeue -h").is_empty()
    });
}

/// A sandbox with a slow plan in the folder `out`, and the results of one process in `whole`.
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
    let jobs = job_ids(&submitted);
    let score_job = jobs[1];
    let merge_job = jobs[2];
    assert!(run_program(&format!("scontrol show job {merge_job}")).contains("Comment=a b"));
    let log = |task: usize| {
        let path = sandbox.path(&format!("{out}/slurm/score-{score_job}_{task}.log"));
        std::fs::read_to_string(path).unwrap_or_default()
    };

    // Each worker is frozen once it is at work, so that it cannot finish before Slurm acts.
    let workers = [0, 1].map(|task| {
        wait_until(|| log(task).contains("device:"));
        let process_id = run_program(&format!(
            "pgrep -f 'work {}.* --stage score --shard {task}/3'",
            sandbox.path("").canonicalize().unwrap().display()
        ));
        run_program(&format!("kill -STOP {process_id}"));
        process_id
    });

    // Slurm pre-empts task 0. Task 1 is told that its time is nearly up, and must requeue itself.
    run_program(&format!("scontrol requeue {score_job}_0"));
    run_program(&format!("scancel --batch --signal=USR1 {score_job}_1"));
    std::thread::sleep(std::time::Duration::from_secs(1));
    run_program(&format!("kill -CONT {}", workers[1]));
    wait_for_an_empty_queue();

    for task in [0, 1] {
        let text = log(task);
        let starts = text.matches("device:").count();
        assert!(starts == 2 && text.contains("progress is saved"), "{text}");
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
    let work = format!("{REPSIM_BINARY} work cut --stage");
    run_program(&format!("srun --mem=500M -D {folder:?} -n 3 {work} prepare"));
    assert_eq!(checkpoints(&sandbox, "cut", "prepare").len(), 3);
    run_program(&format!(
        "sbatch --mem=500M -D {folder:?} --wait --array=1-2 --wrap '{work} score'"
    ));
    assert_eq!(checkpoints(&sandbox, "cut", "score").len(), 2);
    sandbox.ok("merge cut");
    assert_eq!(sandbox.bits("whole"), sandbox.bits("cut"));
}

#[test]
fn a_gpu_plan_needs_no_gpu_and_asks_slurm_for_one() {
    let sandbox = Sandbox::with_zoo(50, &[3, 3]);
    let mut plan = sandbox.command("plan zoo --device cuda --out out");
    plan.env("CUDA_VISIBLE_DEVICES", "");
    Outcome::of(plan.spawn().unwrap()).expect(0, &[]);

    sandbox.ok("slurm out --shards 1");
    let script = sandbox.text("out/slurm/score.sbatch");
    assert!(script.contains("#SBATCH --gres=gpu:1\n"));

    // The user's requests replace the script's.
    sandbox.ok("slurm out --shards 1 -- --gpus=h100:2 --mem=9G");
    let script = sandbox.text("out/slurm/score.sbatch");
    assert!(!script.contains("--gres") && !script.contains("--mem"));

    sandbox.write("out/slurm/submit.sh", "mine");
    sandbox
        .run("slurm out --shards 1")
        .expect(2, &["submit.sh", "will not overwrite"]);
}

/// Runs a command that submits jobs, and cancels them. Returns what `scontrol` showed of each job.
fn submit_and_show(command: &mut Command) -> Vec<String> {
    let printed = Outcome::of(command.spawn().unwrap()).expect(0, &[]).stdout;
    let jobs = job_ids(&printed);
    let shown = jobs
        .iter()
        .map(|job| run_program(&format!("scontrol show job {job}")))
        .collect();
    run_program(&format!("scancel {}", jobs.join(" ")));
    shown
}

fn asks_for_gpus(job: &str) -> bool {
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
        let line = format!("slurm out --shards 3 --submit {stage_options} -- --hold {asked}");
        let jobs = submit_and_show(&mut sandbox.command(&line));
        let [prepare, score, merge] = &jobs[..] else {
            panic!("{asked}: {jobs:#?}");
        };

        assert!(
            asks_for_gpus(prepare) && asks_for_gpus(score) && !asks_for_gpus(merge),
            "{asked}: {jobs:#?}"
        );
        for job in &jobs {
            assert_eq!(
                job.contains("tmp:10G"),
                asked.contains("tmp"),
                "{asked}: {jobs:#?}"
            );
        }
        assert!(!prepare.contains("Comment"));
        assert!(score.contains("Comment=second"));
        assert!(merge.contains("Comment=last"));
        assert!(score.contains("ArrayTaskThrottle=2"));
    }

    // A site may wrap `sbatch` in a script that prints more.
    let real_sbatch = run_program("which sbatch");
    let wrapper = format!(
        "#!/bin/sh\necho 'Welcome; 2 nodes are down'\n{} \"$@\"\necho 'Quota: 80'\n",
        real_sbatch.trim()
    );
    sandbox.write("bin/sbatch", wrapper);
    run_program(&format!("chmod +x {:?}", sandbox.path("bin/sbatch")));
    let path_with_wrapper = format!(
        "{}:{}",
        sandbox.path("bin").display(),
        std::env::var("PATH").unwrap()
    );

    // The script's second line has a command that submits failed shards again. That command keeps the options.
    let script = sandbox.text("out/slurm/score.sbatch");
    let hint = script.lines().nth(1).unwrap();
    let (_, example) = hint.rsplit_once(": ").unwrap();
    let mut resubmit = Command::new("sh");
    resubmit
        .args(["-c", &example.replace("2,5", "0,2")])
        .current_dir(sandbox.path("out/slurm"))
        .env("PATH", path_with_wrapper)
        .stdout(std::process::Stdio::piped());

    let jobs = submit_and_show(&mut resubmit);
    let [score, merge] = &jobs[..] else {
        panic!("{jobs:#?}");
    };
    assert!(
        score.contains("Comment=second") && score.contains("ArrayTaskId=0,2%2"),
        "{jobs:#?}"
    );
    assert!(merge.contains("Dependency=afterok:"));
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
    run_program(&format!("srun --mem=500M -D {folder:?} -n 2 sh outer.sh"));
    let log = sandbox.text("log");
    assert!(log.contains("shard 0/1 of"), "{log}");
}

#[test]
#[ignore = "needs a running Slurm: run scripts/test-slurm"]
fn on_slurm_the_budget_follows_the_memory_per_gpu() {
    let sandbox = Sandbox::with_zoo(50, &[3, 3]);
    let folder = sandbox.path("");
    let program = REPSIM_BINARY;
    let plan = format!("{program} plan zoo --device cpu --out out");
    run_program(&format!(
        "sbatch --wait --gres=gpu:2 --mem-per-gpu=250M -D {folder:?} -o log --wrap '{plan}'"
    ));
    let log = sandbox.text("log");
    assert!(log.contains("a budget of 400.0 MiB"), "{log}");
}

#[test]
#[ignore = "needs a running Slurm: run scripts/test-slurm"]
fn on_slurm_a_task_without_progress_stops_after_two_rounds() {
    let sandbox = Sandbox::with_zoo(50, &[3, 3]);
    sandbox.ok("plan zoo --device cpu --out out");
    sandbox.ok("slurm out --shards 1 --threads 1");

    // The worker is replaced by a program that is stopped before it has saved anything. The program asks for the
    // signal itself, because Slurm's may take a minute.
    let slow_worker = lines([
        "#!/bin/sh",
        "echo round",
        "trap 'exit 75' USR1",
        "scancel -b -s USR1 $SLURM_JOB_ID",
        "while :; do sleep 0.1; done",
    ]);
    sandbox.write("slow", slow_worker);
    run_program(&format!("chmod +x {:?}", sandbox.path("slow")));
    let script = sandbox.text("out/slurm/prepare.sbatch");
    sandbox.write(
        "out/slurm/prepare.sbatch",
        script.replace(REPSIM_BINARY, sandbox.path("slow").to_str().unwrap()),
    );
    sandbox
        .run("slurm out --shards 1")
        .expect(2, &["prepare.sbatch", "will not overwrite"]);
    run_program(&format!("bash {:?}", sandbox.path("out/slurm/submit.sh")));
    wait_for_an_empty_queue();

    let log_name = sandbox
        .list("out/slurm")
        .into_iter()
        .find(|name| name.ends_with(".log"))
        .unwrap();
    let log = sandbox.text(&format!("out/slurm/{log_name}"));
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
    wait_until(|| run_program("squeue -h").is_empty());
    assert_eq!(sandbox.matrix(r"a\b/cka-debiased.npy").dim(), (3, 3));
}
