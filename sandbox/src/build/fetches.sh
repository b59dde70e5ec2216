#!/bin/sh
# Has each client that the arguments name make its smallest fetch, so that the host sees which
# servers it wants. The VM is thrown away, and a fetch may fail.
set -u
export NPM_CONFIG_UPDATE_NOTIFIER=false GOTOOLCHAIN=local CARGO_NET_RETRY=0 CI=true

fetch() {
    case $1 in
        apt-get)
            # shellcheck disable=SC2016 # The variable is apt's.
            for source in $(apt-get indextargets --no-release-info --format '$(REPO_URI)' | sort -u); do
                /usr/lib/apt/apt-helper -o Acquire::Retries=0 download-file "${source}dists/" index
            done
            ;;
        apk) apk --no-cache search -x apk-tools ;;
        pip3) pip3 download --no-deps --retries 0 --disable-pip-version-check --only-binary :all: six ;;
        npm) npm pack --fetch-retries 0 is-number ;;
        yarn) echo '{}' >package.json && { yarn add is-number --ignore-scripts || yarn add is-number; } ;;
        go)
            go mod init example.test/fetch && go get rsc.io/sampler@v1.3.0
            # A proxy may send its large archives on to another host.
            proxy=$(go env GOPROXY | cut -d, -f1)
            curl -sIL "$proxy/github.com/aws/aws-sdk-go/@v/v1.44.0.zip"
            ;;
        cargo) cargo init --name fetch --vcs none && echo 'itoa = "1"' >>Cargo.toml && cargo fetch ;;
        rustup) rustup check ;;
        mvn)
            echo '<project><modelVersion>4.0.0</modelVersion><artifactId>fetch</artifactId><parent>
                <groupId>org.apache</groupId><artifactId>apache</artifactId><version>23</version>
                </parent></project>' >pom.xml && mvn --batch-mode validate
            ;;
        bundle)
            printf 'source Gem.sources.to_a.first\ngem "rake"\n' >Gemfile && bundle cache --no-install --retry 0
            ;;
        podman) podman pull docker.io/library/hello-world ;;
        dockerd)
            dockerd --iptables=false --ip6tables=false --bridge=none --storage-driver=vfs &
            for _ in $(seq 60); do docker info && break; sleep 1; done
            docker pull hello-world
            ;;
    esac
}

for client; do
    (cd "$(mktemp -d)" && fetch "$client") </dev/null >/dev/null 2>&1 &
done
wait
