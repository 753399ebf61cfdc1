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
cp -r "$checkout"/data/samples/{flow,speckle} "$checkout/data/footage" .
install() { pip install --quiet --no-compile --constraint "$checkout/constraints.txt" "$@"; }

# The light install of docs/ci.md, with the packages that the page lists.
install --no-deps "$1"
install $(sed -n 's/^pip install \(av .*\)/\1/p' "$checkout/docs/ci.md") 2>/dev/null
flowkit convert flow/flow10.flo light.png
flowkit evaluate light.png flow/flow10.flo --max-epe 0.02 --report light.html
flowkit visualize light.png -o picture.png
if flowkit filterflow flow/frame10.png flow/frame11.png -o none.flo 2>refusal.txt; then exit 1; fi
grep numba refusal.txt

install "$1"
flowkit filterflow flow/frame10.png flow/frame11.png -o solver.flo
flowkit evaluate solver.flo flow/flow10.flo --max-epe 0.5 --report report.html
flowkit infer flow/frame10.png flow/frame11.png -o network.flo
flowkit evaluate network.flo flow/flow10.flo --max-epe 1
flowkit visualize network.flo -o network.png
flowkit convert network.flo network.pfm
flowkit align footage/beads.tif -o aligned.tif
flowkit frames flow
flowkit align footage/shaky.mp4 --to smooth -o steady.mp4
flowkit measure speckle/first.png speckle/second.png -o plate
flowkit interpolate footage/shaky.mp4 --fps 60 --end 3f -o smooth.mp4
flowkit track footage/shaky.mp4 --grid 16 --end 3f -o tracks.csv
flowkit train-bright --dataset frames --root flow --init bundled --steps 4 --out run
flowkit infer flow/frame10.png flow/frame11.png --checkpoint run -o tuned.flo
echo "Every command ran from $1"
