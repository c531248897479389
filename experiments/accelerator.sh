#!/usr/bin/env bash
# Everything that needs a GPU: the benchmark, then a training of each config on the drawn scenes. Nothing is downloaded.
#
#     [PYTHON=python] [PEER_PYTHON=python-with-torch] experiments/accelerator.sh FOLDER [benchmark options]
#
# FOLDER receives benchmark.md and convolutions.md with their logs, labelling.log, layers.log, and for each config
# train.log, results.json, metrics.jsonl and config.json. A part that fails does not stop the others, but makes the exit
# status 1.
set -uo pipefail
shopt -s nullglob

if [[ $# -eq 0 || $1 == -* ]]; then
    echo "Usage: $0 FOLDER [options of python -m experiments.benchmarks]" >&2
    exit 2
fi
mkdir -p "$1" && folder=$(cd "$1" && pwd) || exit 2
shift
cd "$(dirname "$0")/.." || exit 2
python=${PYTHON:-python}
status=0

# Checkpoints are large, and a finished run left in FOLDER would not be trained again.
runs=$(mktemp -d) || exit 2
trap 'rm -rf "$runs"' EXIT

# The benchmark stops within ten minutes. For every row, and torch.compile too, add:
#     --minutes 0 --forms published bfloat16 compiled
"$python" -m experiments.benchmarks --peer-python "${PEER_PYTHON:-$python}" --output "$folder/benchmark.md" "$@" 2>&1 |
    tee "$folder/benchmark.log" || status=1
"$python" -m experiments.benchmarks --rows adversarial --sizes paper --convolutions plain products --forms \
    --output "$folder/convolutions.md" 2>&1 | tee "$folder/convolutions.log" || status=1
"$python" -m experiments.benchmarks.labelling 2>&1 | tee "$folder/labelling.log" || status=1
"$python" -m experiments.benchmarks.layers 2>&1 | tee "$folder/layers.log" || status=1

for config in configs/quickstart.py configs/scenes_*.py; do
    name=$(basename "$config" .py)
    mkdir -p "$folder/$name"
    "$python" main.py --config="$config" --workdir="$runs/$name" 2>&1 | tee "$folder/$name/train.log" || status=1
    for file in results.json metrics.jsonl config.json; do
        rm -f "$folder/$name/$file"  # An earlier run's must not pass for this one's.
        if [[ -f $runs/$name/$file ]]; then cp "$runs/$name/$file" "$folder/$name/"; fi
    done
done
exit $status
