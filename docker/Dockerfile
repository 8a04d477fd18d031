# The CPU image. From the top of the source tree:
#     docker build -f docker/Dockerfile -t inferd .
ARG BASE=debian:bookworm-slim

FROM $BASE AS build
RUN apt-get update && apt-get install -y --no-install-recommends make
COPY . /src
ARG CFLAGS=-O2
RUN make -C /src deps && make -C /src install DESTDIR=/installed && \
    /src/docker/gather.sh /installed/usr/local /image

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/local/bin INFERD_HOST=0.0.0.0 INFERD_URL_FILE=/dev/shm/inferd.url HF_HOME=/cache
USER 65532:65532
EXPOSE 8501
HEALTHCHECK --interval=10s --timeout=15s --start-period=5m \
    CMD ["inferd", "health", "--url-file", "/dev/shm/inferd.url"]
ENTRYPOINT ["inferd"]
CMD ["serve", "/models"]
