# For GPU jobs. PyPI's torch includes the CUDA libraries, so the host requires only NVIDIA's driver.
FROM python:3.15-slim

# g++ compiles the update; EGL and OSMesa render for `dac video`.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ libegl1 libosmesa6 \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/dac
COPY pyproject.toml uv.lock README.md ./
COPY dac dac
RUN pip install --no-cache-dir uv==0.14.1 \
    && uv sync --frozen --no-cache --no-editable --compile-bytecode --no-default-groups --group dm-control \
    && mkdir --mode=1777 /cache /work

# Any user can write to /cache. Mount it to keep compiled libraries between jobs.
ENV PATH=/opt/dac/.venv/bin:$PATH XDG_CACHE_HOME=/cache NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics
WORKDIR /work
ENTRYPOINT ["dac"]
