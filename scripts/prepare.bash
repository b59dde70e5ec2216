# Sourced by scripts/test and scripts/bench, with `debug` or `release`: puts that build of the
# workspace's programs on the PATH, and fills the cache with the default image, both kernels and the
# agents. The first time, that takes about a quarter of an hour.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
scripts/setup test </dev/null
PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH:/usr/sbin:/sbin:${XDG_CACHE_HOME:-$HOME/.cache}/clawk-tools/bin
built=$(realpath -m "${CARGO_TARGET_DIR:-target}")/$1

# Network namespaces, /dev/fuse and other users' ids need root. What root adds to the cache would
# not be the user's to change, so the cache is filled here, and then only read.
export CLAWK_CACHE=${CLAWK_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/clawk}

cargo build --locked --profile "${1/debug/dev}" --workspace --bins >&2
PATH=$built:$PATH
# shellcheck source=scripts/offline.bash
source scripts/offline.bash

# Fetching keeps at most one core busy.
clawk kernel build >&2 &
clawk doctor --fix --kernel stock >&2
clawk update claude codex opencode pi gemini copilot >&2
clawk ui --fetch >&2
wait $!
