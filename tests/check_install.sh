#!/usr/bin/env bash
# Installs flowkit into a new environment outside the checkout, and runs every command there.
# The source is a wheel built from the checkout, or whatever pip requirement is given.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv environment
export PATH="$scratch/environment/bin:$PATH"
if [ $# -eq 0 ]; then
    pip wheel --quiet --no-deps --wheel-dir dist "$checkout"
    set -- dist/*.whl
fi
pip install --quiet --no-compile --constraint "$checkout/constraints.txt" "$1"

cp -r "$checkout/data/samples/flow" .
flowkit filterflow flow/frame10.png flow/frame11.png -o solver.flo
flowkit evaluate solver.flo flow/flow10.flo --max-epe 0.5 --report report.html
flowkit infer flow/frame10.png flow/frame11.png -o network.flo
flowkit evaluate network.flo flow/flow10.flo --max-epe 1
flowkit visualize network.flo -o network.png
flowkit convert network.flo network.pfm
flowkit train-bright --dataset frames --root flow --init bundled --steps 4 --out run
flowkit infer flow/frame10.png flow/frame11.png --checkpoint run -o tuned.flo
echo "Every command ran from $1"
