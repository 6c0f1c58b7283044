ARG BASE=python:3.11-slim
FROM $BASE AS base

FROM base AS build
WORKDIR /build
COPY pyproject.toml constraints.txt README.md ./
COPY src src
RUN python -m venv --without-pip /opt/restow \
    && python -m pip --python /opt/restow/bin/python install --no-cache-dir -c constraints.txt ".[devices]"

FROM base
# The base image ships no bytecode, and on a read-only root every start would compile it anew.
RUN python -m compileall -q -x '/(test|tests|idlelib|lib2to3|site-packages)/' /usr/local/lib
COPY --from=build /opt/restow /opt/restow
# The paths that upstream's and Volcano's manifests call.
RUN ln -s /opt/restow/bin/descheduler /bin/descheduler \
    && ln -s /opt/restow/bin/descheduler /vc-descheduler \
    && ln -s /opt/restow/bin/restow /bin/restow
ARG VERSION
ARG REVISION
ARG SOURCE
LABEL org.opencontainers.image.title="Restow" \
    org.opencontainers.image.description="Keeps pods well placed on Kubernetes" \
    org.opencontainers.image.version="$VERSION" \
    org.opencontainers.image.revision="$REVISION" \
    org.opencontainers.image.source="$SOURCE"
USER 1000
EXPOSE 10258
CMD ["/bin/descheduler", "--help"]
