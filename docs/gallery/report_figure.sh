#!/usr/bin/env bash
# A figure for a paper, from the command alone.
set -euo pipefail

repsim score examples/zoo -m procrustes --standardize --out paper
repsim report paper
cp paper/procrustes.svg report_figure.svg
