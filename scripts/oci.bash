# Sourced by the scripts that make a container's image.

# Prints the OCI descriptor of the file $2, which has the media type $1, and links it into $blobs.
add_blob() {
    local digest
    digest=$(openssl dgst -sha256 -r "$2" | cut -c-64)
    ln -sf "$(realpath "$2")" "$blobs/$digest"
    printf '{"mediaType": "application/vnd.oci.image.%s", "digest": "sha256:%s", "size": %s}' \
        "$1" "$digest" "$(stat -Lc %s "$2")"
}

# Writes the OCI archive $1, of an image named $2 that has the JSON settings $3 and then these layers.
write_oci() {
    local folder blobs layer descriptor layers=() digests=()
    folder=$(mktemp -d) blobs=$folder/blobs/sha256
    mkdir -p "$blobs"
    for layer in "${@:4}"; do
        descriptor=$(add_blob layer.v1.tar "$layer")
        layers+=("$descriptor") digests+=("$(grep -o '"sha256:[^"]*"' <<<"$descriptor")")
    done
    local IFS=,
    printf '{"os": "linux", "architecture": "%s", "config": %s, "rootfs": {"type": "layers", "diff_ids": [%s]}}' \
        "$(dpkg --print-architecture)" "$3" "${digests[*]}" >"$folder/config"
    printf '{"schemaVersion": 2, "mediaType": "%s", "config": %s, "layers": [%s]}' \
        application/vnd.oci.image.manifest.v1+json "$(add_blob config.v1+json "$folder/config")" \
        "${layers[*]}" >"$folder/manifest"
    descriptor=$(add_blob manifest.v1+json "$folder/manifest")
    printf '{"schemaVersion": 2, "manifests": [%s, "annotations": {"%s": "%s", "%s": "%s"}}]}' "${descriptor%\}}" \
        io.containerd.image.name "$2" org.opencontainers.image.ref.name "${2##*:}" >"$folder/index.json"
    echo '{"imageLayoutVersion": "1.0.0"}' >"$folder/oci-layout"
    tar -C "$folder" --dereference --owner=root:0 --group=root:0 -cf "$1" oci-layout index.json blobs
    rm -r "$folder"
}

# Writes the lowest layer of clawk's image as $1: Debian, with what clawk runs.
write_oci_base() {
    local qemu=qemu-system-x86
    [ "$(uname -m)" != aarch64 ] || qemu='qemu-system-arm'
    debian_tar "$1" --variant=essential --include="ca-certificates,git,$qemu" \
        --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt='path-exclude=/usr/share/man/*' >&2
}
