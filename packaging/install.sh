#!/bin/sh
# Installs a release of clawk, with its kernel and its default image, then runs it with any arguments.
#
#   CLAWK_RELEASE_URL   the folder that holds the release's SHA256SUMS
#   CLAWK_PREFIX        gets opt/clawk and bin/clawk; the default is ~/.local
set -eu

# The release workflow fills this in.
published=''

fail() {
    echo "clawk: $1" >&2
    exit 1
}

find_platform() {
    case $(uname -s)-$(uname -m) in
        Linux-x86_64) system=linux machine=x86_64 ;;
        Linux-aarch64 | Linux-arm64) system=linux machine=aarch64 ;;
        Darwin-arm64) system=macos machine=aarch64 ;;
        *) fail "there is no release for $(uname -sm); clawk runs on x86-64 and arm64 Linux, and on Apple silicon" ;;
    esac
}

find_address() {
    address=${CLAWK_RELEASE_URL:-$published}
    address=${address%/}
    case $address/ in
        /) fail "set CLAWK_RELEASE_URL to the address of a release" ;;
        https://*) protocols='=https' ;;
        http://*@*) fail "CLAWK_RELEASE_URL may hold a login only with https" ;;
        http://127.0.0.1[:/]* | http://localhost[:/]*) protocols='=http,https' ;;
        file://*) protocols='=file' ;;
        *) fail "CLAWK_RELEASE_URL must start with https:// or file://, or with http://127.0.0.1 or http://localhost" ;;
    esac
}

fetch() {
    if [ -t 2 ] && [ "$1" != SHA256SUMS ]; then meter=--progress-bar; else meter=--silent; fi
    curl --fail --show-error --location --globoff --retry 3 "$meter" --proto "$protocols" \
        --output "$work/$1" "$address/$1" </dev/null ||
        fail "cannot fetch ${address##*@}/$1; check the network, and that CLAWK_RELEASE_URL names a release's folder"
}

sha256() {
    if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi | cut -d' ' -f1
}

# Fetches, checks and unpacks the archive whose name ends in $1.
unpack() {
    line=$(tr -d '\r' <"$work/SHA256SUMS" | grep -E "^[0-9a-f]{64} [ *]clawk-[A-Za-z0-9.+-]*-$1\\.tar\\.gz\$" | head -n 1)
    [ -n "$line" ] || fail "the release lists no clawk-VERSION-$1.tar.gz in its SHA256SUMS"
    name=clawk-${line#*clawk-}
    echo "clawk: Fetching $name" >&2
    fetch "$name"
    [ "$(sha256 <"$work/$name")" = "${line%% *}" ] ||
        fail "$name does not match its checksum, so nothing was installed; try again"
    tar -C "$work/clawk" --strip-components=1 --no-same-owner -xzf "$work/$name" ||
        fail "cannot unpack $name in $prefix; it needs 1.5 GB, and GNU's or Apple's tar"
    rm "$work/$name"
}

install() {
    find_platform
    find_address
    command -v curl >/dev/null || fail "install curl first"
    prefix=${CLAWK_PREFIX:-$HOME/.local}
    { mkdir -p "$prefix/opt" "$prefix/bin" && [ -w "$prefix/opt" ] && [ -w "$prefix/bin" ]; } ||
        fail "cannot write to $prefix; set CLAWK_PREFIX to another folder"
    prefix=$(CDPATH='' cd "$prefix" && pwd)
    folder=$prefix/opt/clawk
    [ ! -e "$folder" ] || [ -d "$folder/lib/clawk" ] || fail "$folder is in the way; move it"
    [ ! -e "$prefix/bin/clawk" ] || [ -L "$prefix/bin/clawk" ] || fail "$prefix/bin/clawk is in the way; move it"

    work=$(mktemp -d "$prefix/opt/.clawk.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    trap 'exit 1' HUP INT TERM
    mkdir "$work/clawk"
    fetch SHA256SUMS
    unpack "$system-$machine"
    # On a Mac this also lets it sign itself.
    version=$("$work/clawk/bin/clawk" version </dev/null) ||
        fail "the program does not run here; it needs glibc 2.34 or macOS 15, or else a build from source"
    unpack "image-$machine"

    [ ! -e "$folder" ] || mv "$folder" "$work/old"
    mv "$work/clawk" "$folder"
    ln -sf ../opt/clawk/bin/clawk "$prefix/bin/clawk"
    rm -rf "$work"
    echo "$version is installed in $folder" >&2
    if ! found=$(command -v clawk); then
        echo "Add $prefix/bin to your PATH." >&2
    elif [ "$found" != "$prefix/bin/clawk" ]; then
        echo "$found comes first on your PATH; remove it, or put $prefix/bin in front." >&2
    fi
}

# All is in functions, so that a download that was cut short does nothing.
main() {
    case ${1:-} in
        -h | --help)
            echo "usage: [CLAWK_RELEASE_URL=URL] [CLAWK_PREFIX=FOLDER] sh install.sh [ARGUMENTS OF CLAWK]"
            exit
            ;;
    esac
    install
    [ $# != 0 ] || set -- doctor
    # When this script is piped into the shell, the terminal is not its input.
    if [ "${0%.sh}" = "$0" ] && [ ! -t 0 ] && [ -t 1 ]; then
        exec "$prefix/bin/clawk" "$@" <&1
    fi
    exec "$prefix/bin/clawk" "$@"
}

main "$@"
