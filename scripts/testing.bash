# Sourced by the scripts that run tests. macOS has only bash 3.2.

# Builds the test $1 of the crate clawk-tests, and prints its program. Further arguments go to cargo.
test_program() {
    cargo test --locked --test "$@" --no-run --message-format json-render-diagnostics |
        sed -n 's/.*"executable":"\([^"]*\/'"$1"'-[^"]*\)".*/\1/p'
}

# Writes Debian 13 as the tar $1, from the mirror that apt uses. Further arguments go to mmdebstrap.
debian_tar() {
    local mirror
    # shellcheck disable=SC2016 # The variable is apt's.
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
    mkdir -p "$(dirname "$1")"
    mmdebstrap --quiet --format=tar --keyring=/usr/share/keyrings/debian-archive-keyring.gpg "${@:2}" \
        trixie - ${mirror:+"$mirror"} >"$1.draft"
    mv "$1.draft" "$1"
}
