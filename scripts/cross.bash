# Sourced by what compiles for arm64 Linux or for macOS: puts a Rust toolchain that has both
# targets on the caller's PATH. That is rustup's if it can add them, and else conda-forge's.

use_cross_toolchain() {
    local targets=(aarch64-unknown-linux-gnu aarch64-apple-darwin) version=1.94
    local folder=${XDG_CACHE_HOME:-$HOME/.cache}/clawk-tools/cross
    if [ ! -e "$folder/complete" ]; then
        rustup target add "${targets[@]}" >/dev/null 2>&1 && return
        if ! command -v micromamba >/dev/null; then
            echo "rustup cannot add the targets ${targets[*]}. Install rustup, or micromamba." >&2
            return 1
        fi
        local packages=("${targets[@]/#/rust-std-}" rust)
        # The dependencies are a C toolchain, which the host has.
        micromamba create --yes --quiet --no-deps --prefix "$folder" --override-channels \
            --channel conda-forge "${packages[@]/%/=$version}" >&2 || return
        touch "$folder/complete"
    fi
    PATH=$folder/bin:$PATH
}

use_cross_toolchain
