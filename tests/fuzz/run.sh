#!/usr/bin/env bash
# Builds the fuzz targets and runs each for a while: run.sh [SECONDS [TARGET...]]
set -euo pipefail
cd "$(dirname "$0")/../.."

seconds=${1:-300}
targets=("${@:2}")
((${#targets[@]})) || targets=(framing paths ranges sizes record)
out=build/fuzz
flags=(-std=c++20 -O1 -g1 -I. "-fsanitize=fuzzer,address,undefined" -fno-sanitize-recover=all)

mkdir -p "$out"
for source in tests/fuzz/targets.cpp cmake/compiled/fmt.cpp config/{text,units}.cpp server/daemon/record.cpp \
  server/handlers/files/ranges.cpp server/http/{fields,request}.cpp server/http1/{chunk_decoder,head}.cpp; do
  ccache clang++ "${flags[@]}" -c "$source" -o "$out/$(basename "$source").o"
done
clang++ "${flags[@]}" "$out"/*.o -o "$out/fuzz"

for target in "${targets[@]}"; do
  corpus=$out/corpus/$target
  mkdir -p "$corpus"
  case $target in
    framing)
      printf 'POST http://a/b HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1;a\r\nb\r\n0\r\nA: b\r\n\r\n' >"$corpus/request"
      printf 'HTTP/1.1 200 OK\r\nContent-Length: 1\r\nConnection: close\r\n\r\na' >"$corpus/response"
      ;;
    paths) printf '/a/../%%2e/b//c?d' >"$corpus/seed" ;;
    ranges) printf 'bytes=0-9, 20-, -5' >"$corpus/seed" ;;
    sizes) printf '1.5 GiB' >"$corpus/seed" ;;
    record) cp tests/unit/server_daemon/record-1.cbor "$corpus" ;;
  esac
  echo "fuzzing $target for $seconds s"
  FUZZ_TARGET=$target "$out/fuzz" -max_total_time="$seconds" -max_len=4096 -verbosity=0 -print_funcs=0 -print_final_stats=1 \
    -artifact_prefix="$out/$target-" "$corpus"
done
