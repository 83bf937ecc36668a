# shellcheck shell=bash
# ZooKeeper, Kubernetes, OpenStack, and the stand-ins for OpenShift and the other clouds, together.

clouds=(aws azure gce openstack)

server() { "$fixtures/$1/lab" "${@:2}"; }

lab_up() { # DIR [--no-kubelet]
    local cloud options=("${@:2}")
    ((EUID == 0 || $# > 1)) || options=(--no-kubelet)
    [[ ! -e $1/kubernetes ]] || die "there is a lab in $1; first run: ./dev lab down $1"
    install_tools
    at_exit lab_down "$1"
    server zookeeper up "$1"
    server kubernetes up "$1" "${options[@]}"
    server openshift up "$1"
    for cloud in "${clouds[@]}"; do server "$cloud" up "$1"; done
    printf 'export %s=%q\n' SLIPWAY_LAB "$1" LAB_KAZOO_PYTHON "$tools/python" >>"$1/env"
    trap - EXIT
    echo "The lab is up. To use it: source $1/env"
}

lab_down() { # DIR
    local site status=0
    # Tests keep their Zuuls and sshds here, and may have been killed.
    for site in "$1"/sites/*/; do server zuul down "$site" || status=1; done
    for site in "$1"/sites/*/sshd; do server sshd down "${site%/sshd}" || status=1; done
    for site in zuul "${clouds[@]}" openshift kubernetes zookeeper; do server "$site" down "$1" || status=1; done
    if [[ -e $1/env ]]; then
        sed -i -E '/^export (SLIPWAY_LAB|LAB_KAZOO_PYTHON)=/d' "$1/env"
        [[ -s $1/env ]] || rm -rf "$1/env" "$1/sites"
    fi
    return $status
}

at_exit() { # COMMAND...; also after Ctrl-C, and a second one does not cut it short
    last_words=("$@")
    trap 'trap "" INT TERM HUP PIPE; "${last_words[@]}"' EXIT
    trap 'exit 130' INT
    trap 'exit 143' TERM HUP PIPE
}

discard_lab() {
    local job
    for job in $(jobs -pr); do kill "$job" 2>/dev/null || true; done
    wait
    lab_down "$SLIPWAY_LAB" && rm -rf --one-file-system "$SLIPWAY_LAB"
}

# use_lab required|optional|none: export the variables of the lab in $SLIPWAY_LAB,
# or of a new one that ends with this run. The word says whether it has a real
# kubelet; without root it never has.
use_lab() {
    install_tools
    if [[ -z ${SLIPWAY_LAB-} ]]; then
        step "Starting ZooKeeper and Kubernetes"
        SLIPWAY_LAB=$(mktemp -d -t slipway-lab.XXXXXX)
        at_exit discard_lab
        server zookeeper up "$SLIPWAY_LAB"
        if [[ $1 == none ]] || ((EUID != 0)); then
            server kubernetes up "$SLIPWAY_LAB" --no-kubelet
        elif ! server kubernetes up "$SLIPWAY_LAB"; then
            [[ $1 == optional ]] || die "Kubernetes did not start with a real kubelet"
            echo "The kubelet did not start here; trying without it."
            server kubernetes down "$SLIPWAY_LAB"
            server kubernetes up "$SLIPWAY_LAB" --no-kubelet
        fi
        server openshift up "$SLIPWAY_LAB"
    fi
    # Were the lab gone, the user's own KUBECONFIG would take its place.
    grep -qs '^export KUBECONFIG=' "$SLIPWAY_LAB/env" || die "no lab is up in SLIPWAY_LAB ($SLIPWAY_LAB)"
    unset "${!OS_@}" "${!AWS_@}" "${!AZURE_@}" "${!GOOGLE_@}" # The user's own clouds stay out of reach.
    export GCE_METADATA_HOST=127.0.0.1:9 GOOGLE_APPLICATION_CREDENTIALS=/dev/null # Until the stand-in is up.
    # shellcheck source=/dev/null
    source "$SLIPWAY_LAB/env"
    export SLIPWAY_LAB SLIPWAY_LAB_KUBELET=${SLIPWAY_LAB_KUBELET:-0} LAB_KAZOO_PYTHON=$tools/python
}

# use_cloud SERVER, after use_lab. A lab that ends with this run gets a cloud only now, as those are slow to start.
use_cloud() {
    [[ ! -e $SLIPWAY_LAB/$1 ]] || return 0
    [[ ${last_words-} == discard_lab ]] || die "the lab in SLIPWAY_LAB ($SLIPWAY_LAB) has no $1"
    step "Starting $1"
    server "$1" up "$SLIPWAY_LAB"
    # shellcheck source=/dev/null
    source "$SLIPWAY_LAB/env"
}

use_clouds_of() { # TESTS; a listing, in which a test has the name of the cloud that it needs
    local cloud
    for cloud in "${clouds[@]}"; do [[ $1 != *$cloud* ]] || use_cloud "$cloud"; done
}
