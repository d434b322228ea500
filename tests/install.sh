#!/usr/bin/env bash
# Installs a built wheel and the git repository, each alone in a new environment, and runs the README's snippet there.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
awk '/^```$/ && inside { exit } inside { print } /^```python$/ { inside = 1 }' "$root/README.md" > snippet.py
"${PYTHON:-python3}" -m venv builder
builder/bin/pip wheel --quiet --no-deps "$root"
for source in "$scratch"/yearning-*.whl "git+file://$root"; do
    rm -rf environment lightning_logs
    "${PYTHON:-python3}" -m venv environment
    environment/bin/pip install --quiet --no-compile "$(grep '^torch==' "$root/constraints.txt")" "$source"
    environment/bin/python -W error:yearning snippet.py > /dev/null
    environment/bin/yearning report lightning_logs/version_0 | grep "Get more training data"
done
