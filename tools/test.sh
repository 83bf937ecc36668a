# shellcheck shell=bash
# The parts of ./dev test, the simulation, the soak and the benchmark.

shell_scripts() { # The files that they source are checked along with them.
    find . \( -name .git -o -name .tox -o -path ./target \) -prune -o -type f -executable \
        -exec awk '/^#!.*sh$/ {print FILENAME} {nextfile}' {} +
}

test_lint() {
    require cargo-fmt cargo-clippy
    install_tools
    provide shellcheck from_conda shellcheck=0.11
    step "rustfmt, ruff, mypy, the layers, shellcheck and clippy"
    cargo fmt --all --check
    "$tools/ruff" check
    "$tools/ruff" format --check
    "$tools/mypy"
    "$tools/python" tools/check_imports.py
    shell_scripts | xargs -d '\n' "$cache/shellcheck/bin/shellcheck" --external-sources --check-sourced
    cargo clippy --workspace --all-targets --locked -- -D warnings
}

# Runs `cargo test OPTION... -- ARG...`, and then lists its slowest tests.
timed_tests() {
    local log status=0
    log=$(mktemp)
    # The test runner reports times only with this variable, which must not reach the compiler.
    cargo --config 'target."cfg(all())".runner = "env RUSTC_BOOTSTRAP=1"' test "$@" -Zunstable-options --report-time |
        tee "$log" || status=$?
    echo "The slowest tests:"
    sed -En 's/^test (.*) \.\.\. \w+ <([0-9]+)\.[0-9]+s>$/\2 s  \1/p' "$log" | sort -rn | sed -n '1,10s/^/  /p'
    rm "$log"
    return $status
}

test_unit() {
    step "Unit tests"
    timed_tests --workspace --lib -- "$@"
}

test_lab() {
    local tests=(--workspace --test lab) options=(--test-threads=6)
    cargo test "${tests[@]}" --no-run
    use_lab required
    use_clouds_of "$(cargo test "${tests[@]}" -q -- --list "$@")"
    step "Tests against the lab"
    ((SLIPWAY_LAB_KUBELET)) || options+=(--skip kubelet)
    timed_tests "${tests[@]}" -- "${options[@]}" "$@"
    if ((!SLIPWAY_LAB_KUBELET)); then
        echo "Left out, because this lab has no real kubelet (that needs root):"
        cargo test "${tests[@]}" -q -- --list kubelet | sed -n 's/\(.*\): test$/  \1/p'
    fi
}

test_compat() {
    # With the lab tests' features, or most dependencies would be compiled a second time.
    build debug --workspace --bin slipway --test lab
    use_lab required
    use_clouds_of "$(tox compat --collect-only -qq "$@")"
    step "Tests with Zuul and Nodepool"
    tox compat --numprocesses=4 "$@"
}

# Mostly downloads, so it costs little beside a compiler. The tests would install the same when they came to need it.
install_servers() {
    local name
    for name in zookeeper kubernetes openstack aws azure gce zuul nodepool helm chromium prometheus; do server $name install >/dev/null; done
    "$tools/tox" -q -c tox-compat run -e compat --notest
}

test_all() {
    # A first build has nothing to reuse, and is quicker if it keeps nothing for the next.
    [[ -d ${CARGO_TARGET_DIR:-target}/debug ]] || export CARGO_INCREMENTAL=0
    install_tools
    UV_CACHE_DIR=$cache/uv install_servers &
    local installer=$!
    test_lint
    step "Building the tests"
    cargo test --workspace --lib --test lab --no-run
    test_unit "$@"
    step "Waiting for the installation of the servers"
    wait $installer
    test_lab "$@"
    test_compat "$@"
    show_times
}

simulate() {
    cargo build --profile tuning --workspace --bin simulate
    "${CARGO_TARGET_DIR:-target}/tuning/simulate" "$@"
}

soak() {
    build release
    step "Three Slipways and one Nodepool"
    tox soak "$@"
}

last_release=931651f

# In a target directory of its own: cargo would take that commit's crates for ours where their paths are the same.
from_commit() ( # PREFIX COMMIT
    git archive "$2" | tar -x -C "$1"
    cd "$1" || exit
    cargo build --release --locked --target-dir target
    mv target/release/slipway .
    rm -r target
)

bench() {
    local released=()
    if git cat-file -e $last_release 2>/dev/null; then
        provide released from_commit $last_release
        released=(--released "$cache/released/slipway")
    fi
    build release
    use_lab none
    step "Slipway beside Nodepool 11"
    tox bench "${released[@]}" "$@"
}
