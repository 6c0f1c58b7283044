FROM python:3.11-slim AS base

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
USER 1000
EXPOSE 10258
CMD ["/bin/descheduler", "--help"]
