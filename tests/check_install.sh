#!/usr/bin/env bash
# Installs the last commit as users would, and runs what the docs promise. It needs a package index,
# so it is `make test-install` and no part of pytest.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

run_page() { awk '/^```python/{on=1; next} /^```/{on=0} on' "$root/$1" > example.py && env/bin/python example.py; }
lacks() { ! env/bin/python -c "import ellafast.$1" 2> error.txt && grep -qF "pip install \".[$1]\"" error.txt; }
install() { env/bin/python -m pip install --quiet "$@"; }

"${PYTHON:-python3}" -m venv env
env/bin/python -m pip wheel --quiet --no-deps --wheel-dir dist "git+file://$root"
wheel=$(echo dist/*.whl)

install "git+file://$root"
env/bin/ellafast demo 2>&1 | tee demo.txt
grep -q Compiling demo.txt
install --force-reinstall --no-deps "$wheel"
test -f env/lib/python*/site-packages/ellafast/py.typed
env/bin/ellafast demo
for page in README.md docs/{which-model,learners,lifelong,choosing-tasks,performance}.md; do run_page "$page"; done
lacks plot
lacks dask

install "$wheel[plot]"
env/bin/ellafast profile --plot profile.png
test -s profile.png
lacks dask

env/bin/python -m pip uninstall --quiet --yes matplotlib
install "$wheel[dask]"
run_page docs/dask.md
lacks plot
echo "Every install works."
