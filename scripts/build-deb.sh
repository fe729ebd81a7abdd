#!/usr/bin/env bash
# Packages a pktsieve binary for Debian and Ubuntu, and prints the package's path.
# DEB_REVISION, DEBFULLNAME, DEBEMAIL and SOURCE_DATE_EPOCH have their usual meanings.
set -euo pipefail

if (($# != 2)) || [[ ! -f $1 || ! -x $1 ]]; then
    echo "usage: $0 PKTSIEVE-BINARY OUTPUT-FOLDER" >&2
    exit 2
fi
mkdir -p "$2"
binary=$(realpath "$1") output=$(realpath "$2")
cd "$(dirname "$0")/.."
umask 022
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/pktsieve
doc=$root/usr/share/doc/pktsieve

version=$("$binary" --version)
# To dpkg, a pre-release sorts first only after a tilde.
version=$(tr - '~' <<<"${version#pktsieve }")-${DEB_REVISION:-1}
name=${DEBFULLNAME:-$(git config user.name || id -un)}
maintainer="$name <${DEBEMAIL:-$(git config user.email || echo "$(id -un)@localhost")}>"
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

# put SOURCE PATH-IN-PACKAGE
put() {
    mkdir -p "$(dirname "$root/$2")"
    cp -rT --no-preserve=mode "$1" "$root/$2"
}

add_program() {
    install -D --strip "$binary" "$root/usr/bin/pktsieve"
    "$binary" manual "$work/manual"
    gzip -9n "$work"/manual/man1/*
    put "$work/manual/man1" usr/share/man/man1
    put "$work/manual/pktsieve.bash" usr/share/bash-completion/completions/pktsieve
    put "$work/manual/_pktsieve" usr/share/zsh/vendor-completions/_pktsieve
    put "$work/manual/pktsieve.fish" usr/share/fish/vendor_completions.d/pktsieve.fish
    put filters/pktsieve.h usr/include/pktsieve.h
    put filters/pktsieve usr/include/pktsieve
}

add_service() {
    local from=packaging/systemd units=usr/lib/systemd/system
    put $from/pktsieve.service $units/pktsieve.service
    put $from/pktsieve-nvidia.service $units/pktsieve-nvidia.service
    sed -f $from/instance.sed $from/pktsieve.service >"$root/$units/pktsieve@.service"
    put $from/pktsieve.preset usr/lib/systemd/system-preset/80-pktsieve.preset
    put $from/pktsieve.sysusers usr/lib/sysusers.d/pktsieve.conf
    put packaging/pktsieve.toml usr/share/pktsieve/pktsieve.toml
    put packaging/prometheus usr/share/pktsieve/prometheus
    put packaging/helm usr/share/pktsieve/helm
    install -D -t "$root/usr/share/pktsieve/slurm" packaging/slurm/hunt.sh
}

add_docs() {
    put README.md usr/share/doc/pktsieve/README.md
    put docs usr/share/doc/pktsieve/docs
    put config usr/share/doc/pktsieve/examples
    install -D -m 644 -t "$doc/filters" filters/*.cl
    # The docs link to these by their paths in the repository.
    ln -s examples "$doc/config"
    ln -s ../../pktsieve "$doc/packaging"
    ln -sr "$root"/usr/include/* "$doc/filters"
    {
        echo "pktsieve is under the Apache License 2.0 (/usr/share/common-licenses/Apache-2.0) or, at your option:"
        echo
        cat LICENSE-MIT
    } >"$doc/copyright"
    printf 'pktsieve (%s) unstable; urgency=medium\n\n  * Built from source.\n\n -- %s  %s\n' \
        "$version" "$maintainer" "$(date -Rud "@$SOURCE_DATE_EPOCH")" >"$work/debian/changelog"
    gzip -9nc "$work/debian/changelog" >"$doc/changelog.Debian.gz"
}

# The control file names the libraries that are opened at run time, and dpkg-shlibdeps adds those that are linked.
add_control() {
    install -D -t "$root/DEBIAN" packaging/deb/{postinst,prerm,postrm}
    {
        printf 'Source: pktsieve\nMaintainer: %s\n\nArchitecture: any\n' "$maintainer"
        cat packaging/deb/control
    } >"$work/debian/control"
    (cd "$work" && dpkg-shlibdeps "$root/usr/bin/pktsieve" && dpkg-gencontrol -P"$root")
    (cd "$root" && find usr -type f -print0 | LC_ALL=C sort -z | xargs -0 md5sum >DEBIAN/md5sums)
}

add_program
add_service
add_docs
add_control
package=$output/pktsieve_${version}_$(dpkg --print-architecture).deb
dpkg-deb --root-owner-group -Zgzip --build "$root" "$package" >/dev/null
echo "$package"
