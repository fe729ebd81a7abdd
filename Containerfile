# docs/operating/cluster.md says how to use and test it.
FROM rust:1-bookworm AS build
COPY . /source
RUN cargo install --locked --path /source --root /out && strip /out/bin/pktsieve

FROM debian:bookworm-slim
RUN apt-get update -qq \
    && apt-get install -y -qq --no-install-recommends ocl-icd-libopencl1 pocl-opencl-icd libpcap0.8 \
    && rm -rf /var/lib/apt/lists/*
# NVIDIA's container toolkit mounts the driver, but does not register it.
RUN echo libnvidia-opencl.so.1 >/etc/OpenCL/vendors/nvidia.icd
COPY --from=build /out/bin/pktsieve /usr/bin/pktsieve
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility XDG_CACHE_HOME=/tmp/cache POCL_CACHE_DIR=/tmp/cache/pocl CUDA_CACHE_PATH=/tmp/cache/nvidia
USER 65532:65532
ENTRYPOINT ["pktsieve"]
