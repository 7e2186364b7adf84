# From the repository's root:
#   docker build -f docker/Dockerfile -t tercet:cuda .
#   docker build -f docker/Dockerfile -t tercet:cpu --build-arg DEVICE=cpu .

# Debian or Ubuntu, with Python 3.11 or later among its packages. PyTorch's wheels bring the CUDA libraries.
ARG BASE_IMAGE=docker.io/library/debian:bookworm-slim
ARG DEVICE=cuda

FROM ${BASE_IMAGE} AS cpu
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3 \
    && rm -rf /var/lib/apt/lists/*

FROM cpu AS cuda
ARG DEBIAN_FRONTEND=noninteractive
# Triton compiles its kernel launchers at run time.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev python3-dev \
    && rm -rf /var/lib/apt/lists/*
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM cpu AS build
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3-venv \
    && python3 -m venv /opt/tercet
ENV PATH=/opt/tercet/bin:$PATH PIP_NO_CACHE_DIR=1
ARG DEVICE
ARG PIP_INDEX_URL=https://pypi.org/simple
ARG TORCH=torch
# Unless it is given: PyTorch's CPU index for the CPU image, and PIP_INDEX_URL for the CUDA image.
ARG TORCH_INDEX_URL
# torch has a layer of its own, which outlives changes to the source.
RUN if [ "$DEVICE" = cpu ]; then index=https://download.pytorch.org/whl/cpu; else index="$PIP_INDEX_URL"; fi \
    && pip install --upgrade pip \
    && pip install --index-url "${TORCH_INDEX_URL:-$index}" "$TORCH"
COPY . /source
RUN pip install /source

FROM ${DEVICE}
COPY --from=build /opt/tercet /opt/tercet
# Group 0 may write there too, for platforms that pick a user id of their own.
RUN useradd --uid 10001 --gid 0 --home-dir /data --no-create-home tercet \
    && install -d -o 10001 -g 0 -m 775 /data
# Nothing is written outside /data and /tmp, so the root file system can be read-only.
ENV PATH=/opt/tercet/bin:$PATH \
    HOME=/data \
    HF_HOME=/data/huggingface \
    XDG_CACHE_HOME=/data/cache \
    TERCET_HOST=0.0.0.0 \
    TERCET_PORT=8000
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
# The port opens when the models are loaded, and a first start downloads them.
HEALTHCHECK --interval=10s --timeout=5s --start-period=30m \
    CMD ["python", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', os.environ['TERCET_PORT']); c.request('GET', '/health'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["tercet"]
CMD ["serve"]
