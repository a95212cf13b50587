FROM python:3.13-slim-bookworm AS build
COPY . /src
RUN python -m venv /opt/csi-ghost \
    && /opt/csi-ghost/bin/pip install --no-cache-dir --constraint /src/constraints.txt /src

FROM python:3.13-slim-bookworm
COPY --from=build /opt/csi-ghost /opt/csi-ghost
ENV PATH=/opt/csi-ghost/bin:$PATH \
    PYTHONDONTWRITEBYTECODE=1 \
    PYTHONUNBUFFERED=1 \
    TMPDIR=/dev/shm
# A number, so that the kubelet can tell that it is not root. The root may be read-only: every
# container has /dev/shm, and an emptyDir for /tmp would stop `kubectl drain`.
USER 65532:65532
EXPOSE 19621 19622 19623
# One image holds csi-ghost-exporter, csi-ghost-remediator and ghostctl.
CMD ["ghostctl", "--help"]
