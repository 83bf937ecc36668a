# shellcheck shell=bash
# ./dev demo: the launcher on config/demo.yaml, one request from start to end, and one that has to wait.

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

acme_has_a_node_in_use() { [[ $(slipway list) == *" in-use "* ]]; }

acme_waits() { [[ $(slipway explain) == *"tenant acme is full"* ]]; }

await_launcher() { # CONDITION
    local deadline=$((SECONDS + 120))
    until "$1"; do
        if ! kill -0 "$launcher" 2>/dev/null || ((SECONDS > deadline)); then
            tail -n 30 "$SLIPWAY_LAB/demo.log" >&2
            die "gave up waiting for $1; the launcher's log ends as above"
        fi
        sleep 0.2
    done
}

wait_on_quota() {
    step "Tenant acme may have two nodes. One job takes both, so the next has to wait"
    local release=$SLIPWAY_LAB/demo-release progress=$SLIPWAY_LAB/demo-progress first second
    mkfifo "$release"
    echo "\$ slipway -c config/demo.yaml request plain plain --tenant acme -- A-LONG-JOB &"
    "$SLIPWAY" -c config/demo.yaml request plain plain --tenant acme -- cat "$release" &>>"$SLIPWAY_LAB/demo.log" &
    first=$!
    await_launcher acme_has_a_node_in_use
    echo "\$ slipway -c config/demo.yaml request plain --tenant acme &"
    "$SLIPWAY" -c config/demo.yaml request plain --tenant acme >/dev/null 2>"$progress" &
    second=$!
    await_launcher acme_waits
    show explain --tenant acme
    echo
    show quota

    step "The long job ends, and the request that waited is served"
    : >"$release"
    wait "$first"
    wait "$second"
    cat "$progress"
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
    launcher=$!
    await_launcher has_ready_node
    show list

    step "Requesting a pod with two containers, as Zuul would"
    ((SLIPWAY_LAB_KUBELET)) ||
        echo "Skipped: running a command in the pod. That needs a real kubelet, which needs root."
    show request with-sidecar --tenant acme -- tools/demo-job

    step "The used pod is deleted"
    await_launcher sidecar_is_gone
    show list
    wait_on_quota
    step "Stopping everything"
}
