# From the project's root: docker build -f examples/kubernetes/Dockerfile -t gradwire .
FROM debian:12-slim AS build
COPY . /source
RUN apt-get update && \
    sed -n 's/^build //p' /source/tools/packages.txt | \
      xargs apt-get install -y --no-install-recommends && \
    cmake -S /source -B /build -G Ninja -DGRADWIRE_BUILD_TESTS=OFF && \
    ninja -C /build bin/gradwire bin/gradwire-train

FROM debian:12-slim
RUN apt-get update && \
    apt-get install -y --no-install-recommends \
      libzmq5 libfmt9 libgoogle-glog0v6 libsodium23 libxxhash0 zlib1g && \
    rm -rf /var/lib/apt/lists/*
COPY --from=build /build/bin/gradwire /build/bin/gradwire-train /usr/local/bin/
USER 65534
