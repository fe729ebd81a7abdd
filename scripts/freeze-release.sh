#!/usr/bin/env bash
# Adds a release to tests/releases: copies of its files, and what its binary makes of them. Run it as root.
set -euo pipefail
if (($# != 2)); then
    echo "usage: $0 COMMIT-OR-TAG ITS-BINARY" >&2
    exit 2
fi
release=$1
binary=$(realpath "$2")
cd "$(dirname "$0")/.."
folder=tests/releases/$release
first=tests/releases/01579cc
if [[ -e $folder/promised ]]; then
    echo "$folder is frozen already" >&2
    exit 1
fi

mkdir -p "$folder"/{captures,promised}
git archive "$release" config examples 'filters/*.cl' ':!config/nfqueue.iptables' ':!config/nfqueue.nft' |
    tar -x -C "$folder"
git archive --prefix=cases/ "$release:tests/cases" | tar -x -C "$folder"
# Names that start with pks_ are not promised, so neither is a copy of a filter that uses them.
{ grep -il pks_ "$folder"/filters/*.cl || true; } | xargs -r rm
git show "$release:packaging/pktsieve.toml" | sed -E 's/^#([^ ])/\1/' >"$folder/config/packaged.toml"
(cd "$folder/cases" && "$binary" new scaffold >/dev/null && rm pktsieve.h .clangd scaffold.toml)

[[ -e $folder/captures/traffic.pcap ]] || cp "$first/captures/traffic.pcap" "$folder/captures"
for format in pcapng pcap.gz pcapng.zst pcap.lz4; do
    PKTSIEVE_LOG=warn "$binary" replay "$folder/captures/traffic.pcap" -w "$folder/captures/traffic.$format"
done

for example in "$folder"/examples/*.rs; do
    printf '\n[[example]]\nname = "%s-%s"\npath = "%s"\n' "$(basename "$example" .rs)" "$release" "$example"
done >>Cargo.toml

cargo test --locked --no-run
env "PKTSIEVE_FREEZE_${release//[.-]/_}=$binary" PKTSIEVE_TEST_STRICT=1 cargo test --locked --test releases
