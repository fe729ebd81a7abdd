#!/usr/bin/env bash
# Compiles the kernel's programs. The result is committed, so that building pktsieve needs no clang.
# With --check, it only fails if that was made from other sources.
set -euo pipefail
cd "$(dirname "$0")/../src/port/live/bpf/c"

if [[ ${1:-} == --check ]]; then
    sha256sum --quiet --check ../programs.sha256 || { echo "Run \`make bpf\`, and commit the result." >&2 && exit 1; }
    exit
fi
clang -target bpfel -mcpu=v2 -O2 -g -Wall -Werror -fdebug-prefix-map="$PWD"=. -I "/usr/include/$(cc -dumpmachine)" \
    -c programs.c -o ../programs.o
llvm-strip --strip-debug ../programs.o
sha256sum ./*.[ch] ../programs.o >../programs.sha256
