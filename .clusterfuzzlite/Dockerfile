FROM gcr.io/oss-fuzz-base/base-builder-rust
RUN apt-get update && apt-get install -y --no-install-recommends libz3-dev patchelf pkg-config
COPY . $SRC/spillcheck
WORKDIR $SRC/spillcheck
COPY .clusterfuzzlite/build.sh $SRC/
