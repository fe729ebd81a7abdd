#!/usr/bin/env bash
# Runs the tests, with cargo-nextest where it is installed, and ends by saying which were skipped and why.
# Its arguments are for the test programs: parts of tests' names, or --include-ignored.
set -euo pipefail
cd "$(dirname "$0")/.."

# A user's PATH often lacks the folders of iptables and tc.
PATH=$PATH:/usr/sbin:/sbin:$PWD/target/tools
PKTSIEVE_TEST_SKIPS=$(mktemp)
export PKTSIEVE_TEST_SKIPS
trap 'rm -f "$PKTSIEVE_TEST_SKIPS"' EXIT
# Tests wait for sockets and child processes too, so one more runs than there are cores.
threads=${RUST_TEST_THREADS:-$(($(nproc) + 1))}

status=0
if cargo nextest --version &>/dev/null; then
    cargo nextest run --locked --test-threads "$threads" -- "$@" || status=$?
    cargo test --locked --doc -- "$@" || status=$?
else
    RUST_TEST_THREADS=$threads cargo test --locked --no-fail-fast -- "$@" || status=$?
fi

# Each line has a missing prerequisite, a tab and a test.
echo "Tests skipped, wholly or in part: $(cut -f 2 "$PKTSIEVE_TEST_SKIPS" | sort -u | wc -l)"
sort -u "$PKTSIEVE_TEST_SKIPS" | cut -f 1 | uniq -c | sed -E 's/^ *([0-9]+) /  \1 for want of /'
exit "$status"
