"""Times repsim beside NumPy on seeded shapes, through Python, Rust and the command, and checks that they agree."""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy_matrices
import repsim_rs as rs
import with_numpy
from layers import Layers
from seeded import Array
from sweep_cases import FAMILIES, TASKS, Case, cases
from works import NEIGHBOUR_MEASURES

INTERFACES = ("python", "rust", "command")
#: OpenBLAS's threads spin for a while after a product, and would slow the tool that runs next.
PAUSE_SECONDS = 0.1
#: A tool is called at least this often, and until its time is up.
FEWEST_CALLS = 3
#: The most by which a result may differ from NumPy's, as a share of the largest entry or of 1.
TOLERANCE = 1e-4
#: In these tasks, NumPy's rounding can change a neighbour, a penalty or the number of components.
TASKS_WITH_CHOICES = (*NEIGHBOUR_MEASURES, "ridge", "svcca")
TOLERANCE_WITH_CHOICES = 2e-3
#: These hold a tool to older instructions than the processor has, so they are printed with the results.
INSTRUCTION_VARIABLES = ("REPSIM_INSTRUCTIONS", "OPENBLAS_CORETYPE", "NPY_DISABLE_CPU_FEATURES")


class Timed(NamedTuple):
    seconds: float
    result: Array


class Row(NamedTuple):
    case: Case
    interface: str
    #: NumPy's time over repsim's.
    ratio: float


def timed(call: Callable[[], Any], seconds: float) -> Timed:
    """The median time of warm calls."""
    time.sleep(PAUSE_SECONDS)
    result = call()
    times: list[float] = []
    while len(times) < FEWEST_CALLS or sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return Timed(statistics.median(times), np.asarray(result))


@dataclass
class Trial:
    """The ways to do one case. `folder` is for its files."""

    case: Case
    binaries: Path
    folder: Path
    seconds: float

    def __post_init__(self) -> None:
        self.layers = self.case.layers()
        self.omega = self.case.omega()
        self.is_pair = len(self.layers) == 2
        self.zoo = self.folder / "zoo"
        self.files = [self.zoo / f"layer.{index}.npy" for index in range(len(self.layers))]
        self.omega_file = self.folder / "omega.npy"
        self.result_file = self.folder / "result.npy"

    def save_inputs(self) -> None:
        self.zoo.mkdir()
        for file, layer in zip(self.files, self.layers, strict=True):
            np.save(file, layer)
        np.save(self.omega_file, self.omega)

    def numpy(self, from_files: bool) -> Timed:
        """From files, it also saves what the command does: a matrix, or a zoo's scores."""
        case = self.case
        layers = Layers(self.files if from_files else self.layers, case.shapes[0][0], [d for _, d in case.shapes])
        is_matrix = case.is_matrix
        sigma = case.sigma

        def call() -> Any:
            if is_matrix:
                result = numpy_matrices.matrix(case.task, layers, sigma, self.omega)
            elif self.is_pair:
                return with_numpy.scores(case.task, layers)[0, 1]
            else:
                result = with_numpy.scores(case.task, layers)
            if from_files:
                np.save(self.folder / "numpy.npy", result)
            return result

        return timed(call, self.seconds)

    def python(self) -> Timed:
        task = self.case.task
        x, y, *_ = self.layers
        if task == "exponential-distance-squared":
            return timed(lambda: rs.matrix(task, x, y, omega=self.omega), self.seconds)
        if self.case.is_matrix:
            sigma = self.case.sigma if task.startswith("gaussian") else None
            return timed(lambda: rs.matrix(task, x, y, sigma=sigma), self.seconds)
        if self.is_pair:
            return timed(lambda: rs.compare(x, y, task), self.seconds)
        zoo = {f"layer.{index}": layer for index, layer in enumerate(self.layers)}
        return timed(lambda: rs.score(zoo, task)[task], self.seconds)

    def rust(self) -> Timed:
        case = {
            "task": self.case.task,
            "files": self.files,
            "sigma": self.case.sigma,
            "omega": self.omega_file,
            "result": self.result_file,
            "seconds": self.seconds,
        }
        time.sleep(PAUSE_SECONDS)
        printed = subprocess.check_output([self.binaries / "examples" / "sweep", json.dumps(case, default=str)])
        return Timed(float(printed), np.fromfile(self.result_file))

    def command(self) -> Timed:
        """The whole process, with its start-up."""
        task = self.case.task

        def run(*words: object) -> bytes:
            command = [str(self.binaries / "repsim"), "--quiet", *map(str, words)]
            return subprocess.run(command, capture_output=True, check=True).stdout

        if self.case.is_matrix:
            sigma = ["--sigma", self.case.sigma] if task.startswith("gaussian") else []
            omega = ["--omega", self.omega_file] if task.startswith("exponential") else []
            words = ["matrix", task, *self.files, *sigma, *omega, "--out", self.result_file]
            return Timed(timed(lambda: run(*words), self.seconds).seconds, np.load(self.result_file))
        if self.is_pair:
            return timed(lambda: float(run("compare", *self.files, "-m", task).split()[-1]), self.seconds)

        folders = (self.folder / f"scores-{number}" for number in itertools.count())
        seconds = timed(lambda: run("score", self.zoo, "-m", task, "--out", next(folders)), self.seconds).seconds
        (scores,) = (self.folder / "scores-0").glob("*.npy")
        return Timed(seconds, np.load(scores))


def agree(task: str, ours: Array, theirs: Array) -> bool:
    """Any NaN disagrees."""
    tolerance = TOLERANCE_WITH_CHOICES if task in TASKS_WITH_CHOICES else TOLERANCE
    return bool(np.abs(ours.ravel() - theirs.ravel()).max() <= tolerance * max(1, np.abs(theirs).max()))


def measure(trial: Trial, interfaces: list[str]) -> tuple[list[Row], bool]:
    """Prints a case's line of the table. Gives its rows, and whether all results agree."""
    case = trial.case
    if interfaces != ["python"]:
        trial.save_inputs()
    in_memory = trial.numpy(from_files=False)
    rows = []
    cells = []
    all_agree = True
    for interface in interfaces:
        peer = trial.numpy(from_files=True) if interface == "command" else in_memory
        ours = {"python": trial.python, "rust": trial.rust, "command": trial.command}[interface]()
        agrees = agree(case.task, ours.result, peer.result)
        all_agree &= agrees
        rows.append(Row(case, interface, peer.seconds / ours.seconds))
        cells.append(f"{1e3 * ours.seconds:.3g} ({rows[-1].ratio:.2f}×){'' if agrees else ' DISAGREES'}")
    line = [case.family, case.task, case.size, case.dtype, f"{1e3 * in_memory.seconds:.3g}", *cells]
    print("|", " | ".join(line), "|", flush=True)
    return rows, all_agree


def print_header(titles: list[str]) -> None:
    print("\n|", " | ".join(titles), "|\n" + "|---" * len(titles) + "|")


def summary(rows: Iterable[Row]) -> str:
    by_ratio = sorted(rows, key=lambda row: row.ratio)
    mean = statistics.geometric_mean(row.ratio for row in by_ratio)
    slower = sum(row.ratio < 1 for row in by_ratio)
    worst = by_ratio[0]
    return f"{mean:.2f}×; {slower} of {len(by_ratio)} slower; worst {worst.ratio:.2f}× ({worst.case.task})"


def print_summary(rows: list[Row], interfaces: list[str]) -> None:
    print_header(["Geometric mean", *interfaces])
    groups = {family: [row for row in rows if row.case.family == family] for family in FAMILIES}
    groups["measures"] = [row for row in rows if not row.case.is_matrix]
    groups["matrices"] = [row for row in rows if row.case.is_matrix]
    groups["all"] = rows
    for name, group in groups.items():
        if group:
            cells = [summary(row for row in group if row.interface == interface) for interface in interfaces]
            print("|", " | ".join([name, *cells]), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binaries", type=Path, required=True, help="holds repsim and examples/sweep")
    parser.add_argument("--seed", type=int, default=0, help="draws the shapes, their types and the data")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS), metavar="TASK")
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    parser.add_argument("--seconds", type=float, default=0.1, help="the least time for each tool's calls on a case")
    options = parser.parse_args()
    # Some shapes get a warning, such as that svcca has too few samples.
    warnings.simplefilter("ignore", UserWarning)

    print_header(["Family", "Task", "Shapes", "Type", "NumPy, ms", *options.interfaces])
    rows = []
    failed = False
    for case in cases(options.seed):
        if case.family in options.families and case.task in options.tasks:
            with tempfile.TemporaryDirectory() as folder:
                trial = Trial(case, options.binaries, Path(folder), options.seconds)
                case_rows, all_agree = measure(trial, options.interfaces)
            rows += case_rows
            failed |= not all_agree
    print_summary(rows, options.interfaces)
    for name in INSTRUCTION_VARIABLES:
        if name in os.environ:
            print(f"\nThese times are with {name}={os.environ[name]}.")
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
