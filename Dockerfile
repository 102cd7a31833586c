# One image for CPUs and GPUs. For video input, add --build-arg FFMPEG=1.
ARG BASE=debian:12-slim

FROM ${BASE} AS build
WORKDIR /src
COPY scripts/setup.sh scripts/
COPY server/ffi/Cargo.toml server/ffi/
RUN bash -ec '. scripts/setup.sh; need_build_tools'
COPY . .
RUN bash -ec '. scripts/setup.sh; need_rust; configure -DWINDLASS_TESTS=OFF; build --target windlass' \
    && cmake --install build --prefix /staged --strip

FROM ${BASE}
ARG FFMPEG=0
RUN apt-get update -qq \
    && apt-get install -qq --no-install-recommends ca-certificates curl libhwloc15 libtiff6 ocl-icd-libopencl1 \
        $([ "$FFMPEG" = 0 ] || echo ffmpeg) \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /models --no-create-home windlass \
    && install -d -o windlass -g windlass /models
COPY --from=build /staged /usr/local
# For manifests whose command is `vllm serve`.
RUN ln -s windlass /usr/local/bin/vllm

# NVIDIA's container toolkit mounts the OpenCL driver with the compute capability.
ENV WINDLASS_HOST=0.0.0.0 \
    WINDLASS_DEFAULT_MODEL=HuggingFaceTB/SmolLM2-135M-Instruct \
    HF_HOME=/models \
    XDG_CACHE_HOME=/models/.cache \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
WORKDIR /models
VOLUME /models
EXPOSE 8000
# The start period allows for downloading a large model.
HEALTHCHECK --interval=10s --timeout=3s --start-period=30m \
    CMD curl --fail --silent --noproxy '*' "http://127.0.0.1:${WINDLASS_PORT:-8000}/health"
ENTRYPOINT ["windlass"]
CMD ["serve"]
