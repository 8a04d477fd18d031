# The CPU image. From the top of the source tree:
#     docker build -f docker/Dockerfile -t inferd .
ARG BASE=debian:bookworm-slim

FROM $BASE AS build
RUN apt-get update && apt-get install -y --no-install-recommends make
COPY . /src
ARG CFLAGS=-O2
RUN make -C /src deps && make -C /src install DESTDIR=/installed && \
    /src/docker/gather.sh /installed/usr/local /image && \
    /src/docker/link.sh /image /usr/local/bin/inferd

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/local/bin:/usr/bin INFERD_HOST=0.0.0.0 INFERD_URL_FILE=/dev/shm/inferd.url \
    HF_HOME=/cache
USER 65532:65532
# REST and gRPC, and then the three ports of `tritonserver`.
EXPOSE 8501 8500 8000 8001 8002
HEALTHCHECK --interval=10s --timeout=15s --start-period=5m \
    CMD ["inferd", "health", "--url-file", "/dev/shm/inferd.url"]
# With no arguments, this serves /models.
ENTRYPOINT ["inferd", "entrypoint"]
