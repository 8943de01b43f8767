#!/bin/bash -eu
# Builds the libFuzzer targets into $OUT, each with its seeds. Set SANITIZER=none to run this on stable Rust.

if [ "${SANITIZER:-address}" = none ]; then sanitizer=(--sanitizer none); else sanitizer=(); fi
cargo fuzz build --release "${sanitizer[@]}"
built=${CARGO_TARGET_DIR:-target}/$(rustc --print host-tuple)/release

# The image that runs the targets has no z3, so the library goes with them.
mkdir -p "$OUT/lib"
cp -L "$(ldd "$built/prover" | awk '/libz3/ { print $3 }')" "$OUT/lib/"

for target in $(cargo fuzz list); do
  cp "$built/$target" "$OUT/"
  # shellcheck disable=SC2016
  patchelf --set-rpath '$ORIGIN/lib' "$OUT/$target"
  zip -qj "$OUT/${target}_seed_corpus.zip" "fuzz/seeds/$target"/*
done
