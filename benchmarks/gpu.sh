#!/usr/bin/env bash
# On a machine with a GPU: the cuda tests, and then turbo's real shape beside the peer. It needs no network.
# Any arguments go to tools/benchmark.py.
set -uo pipefail
cd "$(dirname "$0")/.."
export HF_HUB_OFFLINE=1

# Without a GPU the tests would pass on the simulated one, and show nothing of this machine.
python3 -c "import sys, torch; torch.cuda.is_available() or sys.exit('error: torch sees no GPU here.')" || exit

# Only these files are collected, since the others import more than the package needs.
python3 -m pytest -q -m cuda -o addopts=--import-mode=importlib $(grep -rl --include='test_*.py' 'mark\.cuda' tests)
tests=$?
python3 tools/benchmark.py turbo turbo_lora --inputs generated --device cuda "$@" || exit
exit $tests
