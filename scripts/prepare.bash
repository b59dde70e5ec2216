# Sourced by scripts/test and scripts/bench: an optimised clawk on the PATH, and a cache that
# holds the default image, both kernels and the agents. The first time, that takes about a quarter of an hour.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
scripts/setup test </dev/null
PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH:/usr/sbin:/sbin:${XDG_CACHE_HOME:-$HOME/.cache}/clawk-tools/bin
release=$(realpath -m "${CARGO_TARGET_DIR:-target}")/release

# Network namespaces, /dev/fuse and other users' ids need root. What root adds to the cache would
# not be the user's to change, so the cache is filled here, and then only read.
export CLAWK_CACHE=${CLAWK_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/clawk}
# shellcheck disable=SC2034 # For the script that sources this one.
if [ "$(id -u)" = 0 ]; then as_root=(env); else as_root=(sudo --preserve-env env); fi

cargo build --locked --release --workspace --bins >&2
PATH=$release:$PATH
clawk doctor --fix --kernel stock >&2
clawk kernel build >&2
clawk update claude codex opencode pi >&2
