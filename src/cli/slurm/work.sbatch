#!/bin/bash
# To run only shards 2 and 5 again, and then the later stages: bash submit.sh @STAGE@ 2,5
#SBATCH --job-name=repsim-@STAGE@
#SBATCH --array=0-@LAST@@THROTTLE@
#SBATCH --ntasks=1
@RESOURCES@#SBATCH --output=@STAGE@-%A_%a.log
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=B:USR1@AT@120

# Slurm signals this script, which passes the signal on. USR1 means that the time limit is near.
trap 'signalled=1 out_of_time=1; kill -USR1 "$worker"' USR1
trap 'signalled=1; kill -TERM "$worker"' TERM

# A round is one run of this task, until it ends or is requeued. The worker makes $task.mark once it has saved something
# in this round. $task.idle says that the round before saved nothing.
task=@FOLDER@/slurm/.@STAGE@-${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
rm -f "$task.mark"
@PROGRAM@ work @FOLDER@ --mark "$task.mark" \
    --stage @STAGE@ --shard "$SLURM_ARRAY_TASK_ID/@SHARDS@"@FLAGS@ &
worker=$!

# A signal cuts `wait` short, so wait again if a trap has run meanwhile.
signalled=1
while [[ $signalled ]]; do
    signalled=
    wait "$worker"
    status=$?
done

# Exit code 75 means that the worker stopped and saved its progress. 138 means that USR1 killed it before it began.
# The task is requeued up to 200 times, unless neither this round nor the one before has saved anything.
if [[ $out_of_time && ($status == 75 || $status == 138) ]] && ((${SLURM_RESTART_COUNT:-0} < 200)); then
    if [[ -e $task.mark || ! -e $task.idle ]]; then
        if [[ -e $task.mark ]]; then rm -f "$task.mark" "$task.idle"; else touch "$task.idle"; fi
        scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
        exit "$status"
    fi
    echo "error: this task ran out of time twice in a row with nothing saved, so it is not requeued. It is told to stop" \
        "two to three minutes before its limit; submit it again with a longer --time" >&2
    status=1
fi
rm -f "$task.mark" "$task.idle"
exit "$status"
