#!/usr/bin/env bash
# Makes stand-ins for the Dockerfile's base images, for a machine that can reach no registry.
#
# Each is Debian 12 from debootstrap with one toolchain: this machine's Rust and Go, and Python from
# conda-forge. They get the real images' names, so `make test-image` keeps them in a store of its
# own. It takes root, buildah, debootstrap and micromamba.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
system_path=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
authorities=/etc/ssl/certs/ca-certificates.crt

missing() { ! buildah inspect --type image "$1" >/dev/null 2>&1; }
# The tag is the Dockerfile's, so that the two can't differ.
named() { grep -o -m1 "docker.io/library/$1:[^ ]*" "$(dirname "$0")/../../Dockerfile"; }
inside() { buildah run "$container" -- "$@"; }
finish() { buildah commit --quiet --rm "$container" "$1"; }

if missing localhost/debian; then
    debootstrap --variant=minbase --include=ca-certificates bookworm "$scratch/debian" >/dev/null
    rm -rf "$scratch"/debian/{var/cache/apt/archives/*.deb,var/lib/apt/lists/*,usr/share/{doc,man,locale}/*}
    container=$(buildah from scratch)
    buildah copy --quiet "$container" "$scratch/debian" /
    # A package mirror may need the authorities that this machine trusts.
    buildah copy --quiet "$container" /usr/local/share/ca-certificates /usr/local/share/ca-certificates
    buildah config --env PATH="$system_path" --env PIP_CERT="$authorities" "$container"
    inside update-ca-certificates
    finish localhost/debian
fi

if missing "$(named rust)"; then
    container=$(buildah from localhost/debian)
    inside sh -c 'apt-get update -qq && apt-get install -qq --no-install-recommends gcc libc6-dev' >/dev/null
    for part in bin lib; do
        buildah copy --quiet "$container" "$(rustc --print sysroot)/$part" "/opt/rust/$part"
    done
    buildah config --env PATH="/opt/rust/bin:$system_path" --env CARGO_HOME=/usr/local/cargo "$container"
    finish "$(named rust)"
fi

if missing "$(named golang)"; then
    container=$(buildah from localhost/debian)
    buildah copy --quiet "$container" "$(go env GOROOT)" /usr/local/go
    buildah config --env PATH="/usr/local/go/bin:$system_path" --env GOPATH=/go "$container"
    finish "$(named golang)"
fi

if missing "$(named python)"; then
    version=$(named python | grep -o '3\.[0-9]*')
    micromamba create --quiet --yes --channel conda-forge --always-copy --no-pyc \
        --prefix "$scratch/python" --relocate-prefix /opt/python "python=$version"
    container=$(buildah from localhost/debian)
    buildah copy --quiet "$container" "$scratch/python" /opt/python
    buildah config --env PATH="$system_path:/opt/python/bin" "$container"
    finish "$(named python)"
fi
