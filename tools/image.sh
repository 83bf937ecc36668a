# shellcheck shell=bash
# ./dev image: an OCI archive, made with tar alone. It needs no container engine, no base image and no root.

lay_out_image() { # TREE
    local name library
    install -D "$SLIPWAY" "$1/usr/local/bin/slipway"
    # The account and the programs' paths are those of Nodepool's image, which this one can replace.
    for name in nodepool nodepool-launcher; do ln -s slipway "$1/usr/local/bin/$name"; done
    mkdir -p "$1"/{etc/nodepool,etc/ssl/certs,tmp,var/lib/nodepool}
    chmod 1777 "$1/tmp"
    printf '%s\n' root:x:0:0::/root:/sbin/nologin nodepool:x:10001:10001::/var/lib/nodepool:/sbin/nologin >"$1/etc/passwd"
    printf '%s\n' root:x:0: nodepool:x:10001: >"$1/etc/group"
    for library in $(ldd "$SLIPWAY" | grep -o '/[^ ]*'); do install -D "$library" "$1$library"; done
    # Not this machine's bundle, which may have CAs of its own.
    cat /usr/share/ca-certificates/mozilla/*.crt >"$1/etc/ssl/certs/ca-certificates.crt"
    install -Dm644 LICENSE "$1/usr/share/doc/slipway/copyright"
    for name in /usr/share/doc/{libc6,libgcc-s1,ca-certificates}/copyright; do install -Dm644 "$name" "$1$name"; done
}

add_blob() { # LAYOUT TYPE; stores standard input, and prints the fields of its descriptor
    local digest
    cat >"$1/blob"
    digest=$(sha256sum <"$1/blob" | cut -c-64)
    mv "$1/blob" "$1/blobs/sha256/$digest"
    echo "\"mediaType\": \"application/vnd.oci.image.$2\", \"digest\": \"sha256:$digest\"," \
        "\"size\": $(stat -c %s "$1/blobs/sha256/$digest")"
}

# The same files give the same bytes.
steady_tar() { tar --sort=name --mtime=@0 --numeric-owner "$@"; }

image() { # [DIR]
    require ldd tar
    build release
    step "Making the image"
    local out=${1:-${CARGO_TARGET_DIR:-target}} work version layer config manifest
    work=$(mktemp -d -t slipway-image.XXXXXX)
    at_exit rm -rf "$work"
    umask 022
    lay_out_image "$work/tree"
    version=$("$SLIPWAY" --version | cut -d' ' -f2)
    mkdir -p "$work/oci/blobs/sha256" "$out"
    steady_tar --owner=0 --group=0 -cf "$work/layer" -C "$work/tree" --exclude=./var/lib/nodepool .
    steady_tar --owner=10001 --group=10001 -rf "$work/layer" -C "$work/tree" ./var/lib/nodepool
    layer=$(add_blob "$work/oci" layer.v1.tar <"$work/layer")
    config=$(add_blob "$work/oci" config.v1+json <<JSON
{"os": "linux", "architecture": "$(dpkg --print-architecture)",
 "config": {"User": "10001", "Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], "Cmd": ["slipway", "launcher", "-f"],
            "ExposedPorts": {"8005/tcp": {}}},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$work/layer" | cut -c-64)"]}}
JSON
    )
    manifest=$(add_blob "$work/oci" manifest.v1+json <<JSON
{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json", "config": {$config}, "layers": [{$layer}]}
JSON
    )
    cat >"$work/oci/index.json" <<JSON
{"schemaVersion": 2, "manifests": [{$manifest, "annotations": {
  "org.opencontainers.image.ref.name": "$version", "io.containerd.image.name": "localhost/slipway:$version"}}]}
JSON
    echo '{"imageLayoutVersion": "1.0.0"}' >"$work/oci/oci-layout"
    steady_tar --owner=0 --group=0 -cf "$out/slipway-$version.oci.tar" -C "$work/oci" blobs index.json oci-layout
    echo "$out/slipway-$version.oci.tar"
}
