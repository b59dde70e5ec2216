# Sourced by the scripts that run tests. macOS has only bash 3.2.

# Builds the test $1 of the crate clawk-tests, and prints its program. Further arguments go to cargo.
test_program() {
    cargo test --locked --test "$@" --no-run --message-format json-render-diagnostics |
        sed -n 's/.*"executable":"\([^"]*\/'"$1"'-[^"]*\)".*/\1/p'
}

# Likewise for the unit tests of the library $1.
library_test_program() {
    cargo test --locked --workspace --exclude clawk-tests --lib --no-run --message-format json-render-diagnostics |
        sed -n 's/.*"executable":"\([^"]*\/'"$1"'-[^"]*\)".*/\1/p'
}

# Prints the Debian mirror that apt uses, or else mmdebstrap's own.
debian_mirror() {
    # shellcheck disable=SC2016 # The variable is apt's.
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p | grep . ||
        { mmdebstrap --simulate --verbose --variant=custom --mode=chrootless --skip=check/chrootless \
            --keyring=/usr/share/keyrings/debian-archive-keyring.gpg trixie /dev/null 2>&1 || true; } |
        sed -n 's/^[A-Za-z]*:[0-9]* \([^ ]*\) trixie .*/\1/p' | sed -n 1p
}

# Writes Debian 13 as the tar $1. Further arguments go to mmdebstrap.
debian_tar() {
    local mirror
    mirror=$(debian_mirror)
    mkdir -p "$(dirname "$1")"
    mmdebstrap --quiet --format=tar --keyring=/usr/share/keyrings/debian-archive-keyring.gpg "${@:2}" \
        trixie - ${mirror:+"$mirror"} >"$1.draft"
    mv "$1.draft" "$1"
}

# Sets `in_cluster` to a prefix that runs a command beside a new cluster, whose nodes have the clawk
# on the PATH as their image. It needs `as_root`.
prepare_cluster() {
    local tools=${XDG_CACHE_HOME:-$HOME/.cache}/clawk-tools image
    scripts/setup cluster </dev/null
    image=$(CLAWK_BINARY=$(command -v clawk) CLAWK_PACKAGES=oci CLAWK_OCI_BASE=$tools/oci/base.tar \
        scripts/package "$tools/oci")
    # shellcheck disable=SC2034,SC2154 # For the script that sources this.
    in_cluster=("${as_root[@]}" "CLAWK_CLUSTER_TOOLS=$tools/kubernetes" "$PWD/scripts/cluster" run "$image")
}
