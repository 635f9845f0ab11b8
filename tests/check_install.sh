#!/bin/sh
# Install the committed tree from a wheel and from a git URL, and run the main job from outside the checkout.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
export NUMBA_CACHE_DIR="$work/compiled"

git clone --quiet "$root" clone
"${PYTHON:-python3}" -m venv env
env/bin/pip wheel --quiet --no-deps --wheel-dir dist ./clone

count=0
for source in dist/pdesolve-*.whl "git+file://$work/clone"; do
    count=$((count + 1))
    env/bin/pip install --quiet --no-compile "$source"
    env/bin/pdesolve run "(x^2-1)^2" --time 5 --preconditioner covariance --particles 100000 --out "run$count"
    env/bin/pdesolve plot "run$count" --gif "run$count.gif"
    test -s "run$count/comparison.png" && test -s "run$count.gif" || exit 1
    env/bin/pip uninstall --quiet --yes pdesolve
done
echo "Both installs ran the main job."
