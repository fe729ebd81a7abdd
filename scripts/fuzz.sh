#!/usr/bin/env bash
# Fuzzes every parser, as many at once as there are cores. Its work folder keeps the corpus, the logs and what it finds.
#
#   fuzz.sh build FOLDER            builds the two fuzzers, and writes the seeds
#   fuzz.sh run FOLDER [SECONDS]    runs each target for ten minutes, or as long as given
#   fuzz.sh brief FOLDER            builds and runs only the device's, from a fixed seed, for the tests
set -euo pipefail
repository=$(realpath "$(dirname "$0")/..")

if [[ ${1:-} == */rustc || ${1:-} == */clippy-driver ]]; then
    # As Cargo's wrapper, which it uses for our own crate only.
    [[ $* != *build_script_build* ]] || exec "$@"
    exec "$@" -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares}
elif (($# < 2)); then
    sed -n 2,6p "$0" >&2
    exit 2
fi
mkdir -p "$2/findings"
folder=$(realpath "$2")

build_device() {
    clang -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -Wno-unknown-pragmas -Wno-unused-value \
        -I "$repository/filters" "$repository/fuzz/device.c" -o "$folder/device"
}

# fuzz TARGET LIBFUZZER-FLAG
fuzz() {
    local program=host known=$repository/fuzz/findings/$1
    [[ $1 != device-* ]] || program=device
    [[ -d $known ]] || known=$folder/corpus/$1
    if TARGET=$1 "$folder/$program" -seed=1 -timeout=20 -max_len=4096 -rss_limit_mb=4096 "$2" -artifact_prefix="$folder/findings/$1-" \
        "$folder/corpus/$1" "$known" >"$folder/$1.log" 2>&1; then
        echo "$1: clean. $(tail -n 1 "$folder/$1.log")"
    else
        grep -v '^#[0-9]' "$folder/$1.log" | tail -n 40 | cut -c 1-300
        echo "$1: failed. Once it is mended, move its input to fuzz/findings/$1"
        return 1
    fi
}
export -f fuzz
export folder repository

# fuzz_all PATTERN LIBFUZZER-FLAG
fuzz_all() {
    find "$folder/corpus" -mindepth 1 -maxdepth 1 -name "$1" -printf '%f\n' | sort | xargs -P "$(nproc)" -I{} bash -c "fuzz {} $2"
}

case $1 in
build)
    build_device
    (cd "$repository" && RUSTC_WORKSPACE_WRAPPER=$repository/scripts/fuzz.sh cargo build --locked --profile test --features fuzz --example fuzz)
    cp "$repository/target/debug/examples/fuzz" "$folder/host"
    SEEDS=$folder/corpus "$folder/host"
    ;;
run) fuzz_all '*' "-max_total_time=${3:-600}" ;;
brief) build_device && fuzz_all 'device-*' -runs=20000 ;;
*) exec "$0" ;;
esac
