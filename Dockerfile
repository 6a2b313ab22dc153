FROM docker.io/library/golang:1-bookworm AS kustomize
RUN CGO_ENABLED=0 go install -trimpath -ldflags='-s -w' sigs.k8s.io/kustomize/kustomize/v5@v5.7.1

FROM docker.io/library/rust:1-slim-bookworm AS wheel
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv \
    && python3 -m venv /tools
WORKDIR /source
COPY . .
# With these caches, a change to the Python code doesn't compile Rust's dependencies again.
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    /tools/bin/pip wheel --no-deps --wheel-dir /wheels .

FROM docker.io/library/python:3.13-slim-bookworm AS environment
COPY --from=wheel /wheels /wheels
RUN python -m venv --without-pip /opt/fleetpack \
    && python -m pip --python /opt/fleetpack install --no-cache-dir /wheels/*.whl

FROM docker.io/library/python:3.13-slim-bookworm
# ssh refuses to run for a uid without a passwd entry. tini reaps the helpers of a killed git.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 65532 fleetpack \
    && useradd --uid 65532 --gid 65532 --no-log-init --create-home fleetpack
COPY --from=kustomize /go/bin/kustomize /usr/local/bin/
COPY --from=environment /opt/fleetpack /opt/fleetpack
ENV PATH=/opt/fleetpack/bin:$PATH
# A number, so that the kubelet can tell that it isn't root. The manifests set no uid of their own.
USER 65532:65532
ENTRYPOINT ["tini", "--", "fleetpack"]
CMD ["--help"]
