#!/usr/bin/env bash
# Builds the Dockerfile with buildah, and then runs the arguments as a command, with the image's
# files at $IMAGE_ROOT and its configuration in $IMAGE_CONFIG. `make test-image` calls this.
set -euo pipefail
cd "$(dirname "$0")/../.."

# A store of our own, so that the stand-ins never shadow the real images for other builds.
store=${IMAGE_STORE:-$HOME/.cache/fleetpack/images${STAND_INS:+-on-stand-ins}}
mkdir -p "$store"
export CONTAINERS_STORAGE_CONF=$store/storage.conf
printf '[storage]\ndriver = "overlay"\ngraphroot = "%s/store"\nrunroot = "%s/run"\n' \
    "$store" "$store" >"$CONTAINERS_STORAGE_CONF"
export BUILDAH_ISOLATION=chroot # needs no container runtime, and so also works inside a container

[ -z "${STAND_INS:-}" ] || tests/image/stand_ins.sh
buildah build --layers ${STAND_INS:+--pull-never} --tag localhost/fleetpack:test .
buildah images --format '{{.Size}}\t{{.Name}}:{{.Tag}}' | grep -E '/(fleetpack|python):'

container=$(buildah from --pull-never localhost/fleetpack:test)
trap 'buildah rm "$container" >/dev/null' EXIT
IMAGE_ROOT=$(buildah mount "$container") \
    IMAGE_CONFIG=$(buildah inspect --type image localhost/fleetpack:test) "$@"
