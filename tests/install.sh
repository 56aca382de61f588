#!/usr/bin/env bash
# A wheel, and then an install from git, each run the commands from outside the checkout. pip picks the versions.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
"${PYTHON:-python3}" -m venv venv
export JAX_COMPILATION_CACHE_DIR=${JAX_COMPILATION_CACHE_DIR:-$scratch/cache}
small=(--seeds 1 --checks 1 --market.session-minutes 5 --execution.updates 4 --execution.simulated-days 8)

# A repository of the working tree, so that changes not yet committed are tested too.
git init --quiet repository
cp -r "$checkout"/{pyproject.toml,README.md,.gitignore,hrpm_jax} repository
git -C repository add .
git -C repository -c user.name=test -c user.email=test@localhost commit --quiet -m "The working tree"

venv/bin/pip wheel --quiet --no-deps "$checkout"
for source in hrpm_jax-*.whl "git+file://$scratch/repository"; do
    venv/bin/pip install --quiet "$source"
    venv/bin/python -m hrpm_jax.pretrain "${small[@]}" --out runs/executor
    venv/bin/hrpm run "${small[@]}" --portfolio.updates 4 --portfolio.learners hrpm --portfolio.no-compare --out runs/all
    test -s runs/executor/report.html
    test -s runs/all/metrics.csv
    rm -r runs
    venv/bin/pip uninstall --quiet --yes hrpm-jax
done
