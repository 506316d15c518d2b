"""Print the measured and the predicted tables of docs/cluster.md."""

import argparse
import re
import shutil
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np
from run import Bench
from seeded import make_data
from works import Work


def plan(bench: Bench, zoo: Path, *flags: object) -> str:
    out = bench.data / "scaling"
    shutil.rmtree(out, ignore_errors=True)
    command = [bench.binaries / "repsim", "--quiet", "plan", zoo, "--out", out, *flags]
    return subprocess.check_output([str(word) for word in command], text=True)


def first_match(text: str, pattern: str) -> str:
    return str(re.findall(pattern, text)[0])


def score(bench: Bench, zoo: Path, *flags: object) -> dict[str, float]:
    shutil.rmtree(bench.data / "scaling", ignore_errors=True)
    return bench.measure([bench.binaries / "repsim", "--quiet", "score", zoo, "--out", bench.data / "scaling", *flags])


def print_measured_table(bench: Bench) -> None:
    print("| Zoo | Planned flops | Time | GFLOP/s | Peak MiB |\n|---|---|---|---|---|")
    for layers, samples in [(24, 1200), (240, 1200), (24, 12000)]:
        work = Work("", "cka-debiased", layers, samples, 256, peers=())
        make_data(work, bench.data)
        zoo = work.folder(bench.data)
        flags = ["--memory", "200MiB", "--device", "cpu"]
        flops = float(first_match(plan(bench, zoo, *flags), r"(\S+) flops"))
        runs = [score(bench, zoo, *flags) for _ in range(bench.repeats)]
        seconds = statistics.median(run["whole"] for run in runs)
        peak = max(run["mib"] for run in runs)
        size = f"{layers} × {samples:,} × 256"
        print(f"| {size} | {flops:.2e} | {seconds:.3g} s | {flops / seconds / 1e9:.0f} | {peak:.0f} |", flush=True)


def print_predicted_table(bench: Bench) -> None:
    """The planner reads only headers, so each zoo is one array of all layers, in a sparse file that holds no values."""
    print("\n| Layers | Samples | Activations | Flops | Memory | Disk | Disk for `rsa` |\n" + "|---" * 7 + "|")
    stack = bench.data / "hole.npy"
    for layers in [100, 1000, 10_000]:
        for samples in [1000, 10_000, 100_000]:
            value_bytes = 2 * layers * samples * 1024
            with stack.open("wb") as file:
                header = {"descr": "<f2", "fortran_order": False, "shape": (layers, samples, 1024)}
                np.lib.format.write_array_header_1_0(file, header)
                file.truncate(file.tell() + value_bytes)

            flags = ["--layer-axis", 0, "--memory", "256GiB", "--device", "cpu"]
            cka_plan = plan(bench, stack, *flags)
            rsa_plan = plan(bench, stack, *flags, "-m", "rsa")
            flops = float(first_match(cka_plan, r"(\S+) flops"))
            memory = first_match(cka_plan, r"at least (\S+ \S+)")
            disk = first_match(cka_plan, r"up to (\S+ \w+)")
            rsa_disk = first_match(rsa_plan, r"up to (\S+ \w+)")
            stored = f"{value_bytes / 2**30:,.1f} GiB"
            print(f"| {layers:,} | {samples:,} | {stored} | {flops:.1e} | {memory} | {disk} | {rsa_disk} |")
    stack.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binaries", type=Path, default=Path("target/release"))
    parser.add_argument("--data", type=Path, default=Path("target/bench-data"))
    options = parser.parse_args()
    bench = Bench(options.binaries, options.data, "cpu", "cpu", repeats=3, deadline=time.monotonic() + 86400)
    print_measured_table(bench)
    print_predicted_table(bench)
    shutil.rmtree(options.data / "scaling")


if __name__ == "__main__":
    main()
