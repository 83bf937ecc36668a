# shellcheck shell=bash
# ./dev demo: the launcher on config/demo.yaml, and one request from start to end.

slipway() { "$SLIPWAY" -c config/demo.yaml "$@"; }

show() { # ARG...; print a command of Slipway's, then run it
    echo "\$ slipway -c config/demo.yaml $*"
    slipway "$@"
}

has_ready_node() { [[ $(slipway list) == *" ready "* ]]; }

sidecar_is_gone() {
    local nodes
    nodes=$(slipway list) && [[ $nodes != *" with-sidecar "* ]]
}

await_launcher() { # CONDITION
    local deadline=$((SECONDS + 120))
    until "$1"; do
        if [[ -z $(jobs -pr) ]] || ((SECONDS > deadline)); then
            tail -n 30 "$SLIPWAY_LAB/demo.log" >&2
            die "gave up waiting for $1; the launcher's log ends as above"
        fi
        sleep 0.2
    done
}

demo() {
    build debug
    unset SLIPWAY_LAB # The demo has no chroot, so it shares a lab with nobody.
    use_lab optional
    export NODEPOOL_ZK_HOST=$ZK_HOST NODEPOOL_ZK_PORT=$ZK_PORT \
        NODEPOOL_ZK_CA=$ZK_CA NODEPOOL_ZK_CERT=$ZK_CERT NODEPOOL_ZK_KEY=$ZK_KEY
    export PATH=${KUBECTL%/*}:$PATH KUBECACHEDIR=$SLIPWAY_LAB/kubectl-cache

    step "Starting the launcher, which keeps one pod ready"
    echo "\$ slipway launcher -f --no-webapp -c config/demo.yaml &"
    "$SLIPWAY" launcher -f --no-webapp -c config/demo.yaml >"$SLIPWAY_LAB/demo.log" 2>&1 &
    await_launcher has_ready_node
    show list

    step "Requesting a pod with two containers, as Zuul would"
    ((SLIPWAY_LAB_KUBELET)) ||
        echo "Skipped: running a command in the pod. That needs a real kubelet, which needs root."
    show request with-sidecar --tenant acme -- tools/demo-job

    step "The used pod is deleted"
    await_launcher sidecar_is_gone
    show list
    step "Stopping everything"
}
