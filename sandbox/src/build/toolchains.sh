#!/bin/sh
# Installs a toolchain or some packages, as root, in an image or in a running guest.
#
#   toolchains.sh TOOL VERSION     VERSION is the start of a version number, or empty
#   toolchains.sh packages NAME...
#
# Debian's package is taken if it has that version, and otherwise the maker's. Whatever is not
# Debian's is linked into /usr/local/bin, so that it needs no variable.
set -eu
export DEBIAN_FRONTEND=noninteractive NPM_CONFIG_UPDATE_NOTIFIER=false NPM_CONFIG_FUND=false
work=$(mktemp -d)
backports=/etc/apt/sources.list.d/clawk-backports.list
trap 'rm -rf "$work" "$backports"' EXIT
export NPM_CONFIG_CACHE="$work/npm" PIP_NO_CACHE_DIR=1 UV_NO_CACHE=1
cd "$work"

fail() {
    echo "$*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

# Whether the version $1 starts with the wanted one.
fits() {
    case "$1." in "$version".*) ;; *) [ -z "$version" ] ;; esac
}

# Prints the first version number in what a command prints.
version_of() {
    "$@" 2>/dev/null | grep -o '[0-9][0-9]*\.[0-9.]*[0-9]' | head -n 1
}

# Whether the program that this command asks is there, in the wanted version.
is_installed() {
    has "$1" && found=$(version_of "$@") && [ "$found" ] && fits "$found"
}

update() {
    has apt-get || fail "\`tools\` needs an image with apt for $tool; use \`packages\` in this one"
    [ -z "$(find /var/lib/apt/lists/.clawk -mmin -30 2>/dev/null)" ] || return 0
    apt-get update -q --error-on=any
    touch /var/lib/apt/lists/.clawk
}

# A package must not start its server in an image.
apt_install() {
    update
    [ -e /usr/sbin/policy-rc.d ] || printf '#!/bin/sh\nexit 101 # clawk\n' >/usr/sbin/policy-rc.d
    chmod +x /usr/sbin/policy-rc.d
    mkdir -p /usr/share/man/man1
    status=0
    apt-get install -yq --no-install-recommends -o Dpkg::Options::=--force-unsafe-io "$@" || status=$?
    ! grep -q '# clawk' /usr/sbin/policy-rc.d || rm /usr/sbin/policy-rc.d
    return $status
}

# Adds Debian's backports until this script ends, and prints their name. Fails in another system.
use_backports() {
    update >&2
    # shellcheck disable=SC2016 # The variables are apt's.
    source=$(apt-get indextargets --format '$(REPO_URI) $(CODENAME)' 'Label: Debian' | grep -v -e '-[a-z]*$' | head -n 1)
    [ "$source" ] || return 1
    echo "deb $source-backports main" >"$backports"
    apt-get update -q --error-on=any -o Dir::Etc::SourceList="$backports" -o Dir::Etc::SourceParts=- \
        -o APT::Get::List-Cleanup=0 >&2 || { rm "$backports" && return 1; }
    echo "${source##* }-backports"
}

# Whether apt would install the wanted version of a package. Further arguments go to apt.
offers() {
    found=$(apt-cache policy "$@" | sed -n 's/^ *Candidate: \([0-9]*:\)\{0,1\}\([0-9][0-9.]*\).*/\2/p')
    [ "$found" ] && fits "$found"
}

link_programs() {
    for program; do ln -sf "$program" /usr/local/bin/; done
}

need_curl() {
    has curl || apt_install curl ca-certificates
}

npm_install() {
    has npm || apt_install nodejs npm
    npm install --global --force --prefix /usr/local "$@"
}

install_go() {
    ! GOTOOLCHAIN=local is_installed go version || return 0
    update
    [ "$version" ] || { apt_install golang-go; return; }
    minor=$(echo "$version" | cut -d. -f1,2)
    if offers "golang-$minor-go" || { use_backports >/dev/null && offers "golang-$minor-go"; }; then
        apt_install "golang-$minor-go"
        link_programs "/usr/lib/go-$minor/bin/"*
        return
    fi
    # Go fetches its other releases itself, and checks them against its checksum database.
    has go || apt_install golang-go ca-certificates
    export GOPATH="$work/go" GOFLAGS=-modcacherw
    [ "$version" != "$minor" ] || version=$(go list -m -f '{{.Version}}' "go@$minor") || version=$minor.0
    root=$(GOTOOLCHAIN="go$version" go env GOROOT) || fail "neither Debian nor Go's own server gave go $version"
    rm -rf /usr/local/go
    cp -R "$root" /usr/local/go
    link_programs /usr/local/go/bin/*
}

install_rust() {
    ! is_installed rustc --version || return 0
    update
    # Crates soon need a newer compiler than a stable Debian has, so the backports come first.
    if suite=$(use_backports) && offers rustc -t "$suite"; then
        apt_install -t "$suite" rustc cargo rustfmt rust-clippy
    elif offers rustc; then
        apt_install rustc cargo rustfmt rust-clippy
    elif offers rustc-web; then
        apt_install rustc-web cargo-web
    else
        apt_install rustup gcc libc6-dev ca-certificates
        export RUSTUP_HOME=/usr/local/rustup CARGO_HOME="$work/cargo"
        rustup toolchain install "$version" --profile minimal --component clippy,rustfmt --no-self-update ||
            fail "neither Debian nor rustup gave rust $version; Debian has $(apt-cache madison rustc rustc-web | cut -d'|' -f2 | cut -d+ -f1 | sort -u | xargs)"
        link_programs "$RUSTUP_HOME/toolchains/$version"-*/bin/*
    fi
}

install_java() {
    update
    jdk=default-jdk-headless
    [ -z "$version" ] || jdk=openjdk-${version%%.*}-jdk-headless
    offers "$jdk" ||
        fail "Debian has no java $version, but $(apt-cache search -n '^openjdk-[0-9]*-jdk-headless$' | cut -d- -f2 | xargs); for another, use an image that has it"
    apt_install "$jdk" maven
    [ -z "$version" ] || link_programs "/usr/lib/jvm/java-${version%%.*}-openjdk-$(dpkg --print-architecture)/bin/"*
}

install_ruby() {
    ! is_installed ruby --version || return 0
    update
    offers ruby || fail "Debian has no ruby $version, but $(version_of apt-cache madison ruby); for another, use an image that has it"
    apt_install ruby ruby-dev ruby-bundler libyaml-dev
    # So that gems need no sudo.
    mkdir -p "$(gem env home)"
    chmod 1777 "$(gem env home)"
}

install_node() {
    ! { is_installed node --version && has npm; } || return 0
    update
    ! offers nodejs || { apt_install nodejs npm; return; }
    case $(uname -m) in aarch64) platform=linux-arm64 ;; *) platform=linux-x64 ;; esac
    need_curl
    site=https://nodejs.org/dist
    if release=$(curl -fsS --connect-timeout 10 $site/index.tab | cut -f1 | grep -m 1 "^v$version\(\.\|\$\)"); then
        archive=node-$release-$platform.tar.gz
        curl -fsSO "$site/$release/$archive"
        curl -fsS "$site/$release/SHASUMS256.txt" | grep " $archive\$" | sha256sum -c
        rm -rf /usr/local/lib/node_modules/npm
        tar -xzf "$archive" -C /usr/local --strip-components=1 --no-same-owner --wildcards '*/bin' '*/lib' '*/include'
        return
    fi
    # Behind a company's mirror, only the npm registry's copy of the same build is to be had.
    has npm || apt_install nodejs npm
    archive=$(npm pack --silent "node-$platform@$version") || fail "neither Debian, nodejs.org nor npm gave node $version"
    # Debian's npm does not run on another Node.
    case ${version%%.*} in 1[0-7]) npm=8 ;; 1? | 2[0-3]) npm=10 ;; *) npm=11 ;; esac
    npm_install "npm@$npm"
    tar -xzf "$archive" -C /usr/local --strip-components=1 --no-same-owner package/bin package/include
}

install_pnpm() {
    is_installed pnpm --version || npm_install "pnpm@${version:-10}"
}

install_yarn() {
    case $version in
        '' | 1 | 1.*) npm_install "yarn@${version:-1}" ;;
        *) npm_install "@yarnpkg/cli-dist@$version" ;;
    esac
}

install_bun() {
    npm_install "bun@${version:-latest}"
}

install_uv() {
    ! is_installed uv --version || return 0
    python3 -m pip --version >/dev/null 2>&1 || apt_install python3-pip
    python3 -m pip install --no-compile --disable-pip-version-check --only-binary :all: --target uv "uv${version:+==$version.*}"
    cp uv/bin/uv uv/bin/uvx /usr/local/bin/
}

install_python() {
    ! is_installed python --version || return 0
    update
    ! offers python3 || { apt_install python3 python3-pip python3-venv python3-dev python-is-python3; return; }
    version='' install_uv
    export UV_PYTHON_INSTALL_DIR=/usr/local/python
    uv python install --no-bin "$version" || fail "neither Debian nor uv gave python $version"
    programs=$(dirname "$(uv python find --managed-python "$version")")
    link_programs "$programs"/python* "$programs"/pip*
}

install_packages() {
    if has apt-get; then
        apt_install "$@"
    elif has apk; then
        apk add --no-cache "$@"
    elif has pacman; then
        pacman -Sy --noconfirm --needed "$@"
    else
        for manager in dnf microdnf yum zypper; do
            ! has $manager || { $manager install -y "$@"; return; }
        done
        fail "the image has none of apt, apk, pacman, dnf, yum and zypper"
    fi
}

tool=$1
shift
version=${1:-}
mkdir -p /usr/local/bin
case $tool in
    go) install_go ;;
    rust) install_rust ;;
    java) install_java ;;
    ruby) install_ruby ;;
    node) install_node ;;
    pnpm) install_pnpm ;;
    yarn) install_yarn ;;
    bun) install_bun ;;
    uv) install_uv ;;
    python) install_python ;;
    packages) install_packages "$@" ;;
esac
