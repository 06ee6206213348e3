#!/usr/bin/env bash
# Installs the last commit as users would, and runs what the docs promise. It needs a package index,
# so it is `make test-install` and no part of pytest.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset NUMBA_CACHE_DIR PYTHONPATH  # a new user has neither

run_page() { awk '/^```python/{on=1; next} /^```/{on=0} on' "$root/$1" > example.py && env/bin/python example.py; }
lacks() { ! env/bin/python -c "import ellafast.$1" 2> error.txt && grep -qF "pip install \".[$1]\"" error.txt; }
remove() { env/bin/python -m pip uninstall --quiet --yes "$@"; }
install() { env/bin/python -m pip install --quiet "$@"; }

# Each recipe runs by itself. It may fail only for a package or an extra that is absent, and that both its text and
# its error name. The arguments are those that are absent.
awk '/^## /{n++} /^```python/{on=1; next} /^```/{on=0} n{print > ("recipe" n (on ? ".py" : ".txt"))}' "$root/docs/recipes.md"
recipes() {
    local recipe absent
    for recipe in recipe*.py; do
        env/bin/python "$recipe" > output.txt 2> error.txt && continue
        for absent in "$@"; do
            grep '^Needs' "${recipe%.py}.txt" | grep -qw "$absent" || continue
            tail -1 error.txt | grep -qF -e "pip install \".[$absent]\"" -e "No module named '$absent'" && continue 2
        done
        head -1 "${recipe%.py}.txt" | cat - error.txt >&2
        return 1
    done
}

"${PYTHON:-python3}" -m venv env
env/bin/python -m pip wheel --quiet --no-deps --wheel-dir dist "git+file://$root"
wheel=$(echo dist/*.whl)

install "git+file://$root"
env/bin/ellafast demo 2>&1 | tee demo.txt
grep -q Compiling demo.txt
install --force-reinstall --no-deps "$wheel"
test -f env/lib/python*/site-packages/ellafast/py.typed
env/bin/ellafast demo
for page in docs/{learners,lifelong,choosing-tasks,performance}.md; do run_page "$page"; done
lacks plot
lacks dask
recipes pandas plot nonlinear onnx

install "$wheel[plot]" pandas
env/bin/ellafast profile --plot profile.png
test -s profile.png
run_page README.md
run_page docs/which-model.md
run_page docs/decisions.md
lacks dask
recipes nonlinear onnx

install "$wheel[nonlinear,onnx]" onnxruntime
recipes

# Graphs of each kind, served where there is no ellafast. The tests are copied, so that the wheel is what they import.
cp -r "$root/tests" . && mkdir graphs
env/bin/python -m tests.exported graphs
"${PYTHON:-python3}" -m venv runtime
runtime/bin/python -m pip install --quiet onnx onnxruntime
runtime/bin/python tests/serve_exported.py graphs

remove matplotlib
recipes plot

remove lightgbm
install "$wheel[dask]"
run_page docs/dask.md
lacks plot
recipes plot nonlinear
echo "Every install works."
