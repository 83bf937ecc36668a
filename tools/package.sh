# shellcheck shell=bash
# ./dev package: a .deb, made with dpkg's own tools and without root.

written_by_slipway() { # FILE ARG...
    mkdir -p "${1%/*}"
    "$SLIPWAY" "${@:2}" >"$1"
}

lay_out_package() { # TREE
    local share=$1/usr/share name
    install -D "$SLIPWAY" "$1/usr/bin/slipway"
    # Off the PATH, so that an installed Nodepool keeps its names until the admin chooses.
    mkdir -p "$1/usr/lib/slipway/bin"
    for name in nodepool nodepool-launcher; do
        ln -s ../../../bin/slipway "$1/usr/lib/slipway/bin/$name"
    done

    written_by_slipway "$share/bash-completion/completions/slipway" completions bash
    written_by_slipway "$share/zsh/vendor-completions/_slipway" completions zsh
    written_by_slipway "$share/fish/vendor_completions.d/slipway.fish" completions fish
    written_by_slipway "$share/man/man1/slipway.1" manpage
    gzip -9n "$share/man/man1/slipway.1"

    install -Dm644 -t "$1/usr/lib/systemd/system" config/systemd/slipway.service
    install -Dm644 config/systemd/sysusers.conf "$1/usr/lib/sysusers.d/slipway.conf"
    install -Dm644 config/systemd/tmpfiles.conf "$1/usr/lib/tmpfiles.d/slipway.conf"
    install -Dm644 -t "$share/doc/slipway/examples" config/*.{yaml,json}
    install -Dm644 -t "$share/doc/slipway/examples/rbac" config/rbac/*
    install -Dm644 -t "$share/doc/slipway/examples/environment" config/environment/*
    install -Dm644 -t "$share/doc/slipway/examples/monitoring" config/monitoring/{alerts.yaml,dashboard.json}
    rm "$share/doc/slipway/examples/demo.yaml" # It works only in the lab.
    install -Dm644 LICENSE "$share/doc/slipway/copyright"
    install -D -t "$1/DEBIAN" tools/deb/{postinst,prerm}
}

libraries_needed() ( # WORK; the packages that the binary links to
    cd "$1" || exit
    mkdir debian # dpkg-shlibdeps insists on a source package.
    touch debian/control
    dpkg-shlibdeps -O tree/usr/bin/slipway | sed 's/^shlibs:Depends=//'
)

package() { # [DIR]
    require dpkg-shlibdeps
    build release
    step "Packaging"
    local out=${1:-${CARGO_TARGET_DIR:-target}} work version libraries
    work=$(mktemp -d -t slipway-package.XXXXXX)
    at_exit rm -rf "$work"
    umask 022
    lay_out_package "$work/tree"
    version=$("$SLIPWAY" --version)
    libraries=$(libraries_needed "$work")
    cat >"$work/tree/DEBIAN/control" <<CONTROL
Package: slipway
Version: ${version##* }
Architecture: $(dpkg --print-architecture)
Maintainer: The Slipway authors
Installed-Size: $(du -sk "$work/tree" | cut -f1)
Depends: $libraries, ca-certificates
Section: admin
Priority: optional
Description: launcher for Zuul's Nodepool protocol
 Replaces nodepool-launcher on the same configuration and ZooKeeper.
CONTROL
    mkdir -p "$out"
    dpkg-deb --root-owner-group --build "$work/tree" "$out"
}
