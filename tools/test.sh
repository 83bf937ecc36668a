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
    step "rustfmt, ruff, mypy, shellcheck and clippy"
    cargo fmt --all --check
    "$tools/ruff" check
    "$tools/ruff" format --check
    "$tools/mypy"
    shell_scripts | xargs -d '\n' "$cache/shellcheck/bin/shellcheck" --external-sources --check-sourced
    cargo clippy --workspace --all-targets --locked -- -D warnings
}

test_unit() {
    step "Unit tests"
    cargo test --workspace --lib -- "$@"
}

test_lab() {
    local run=(cargo test --workspace --test lab) options=(--test-threads=4)
    "${run[@]}" --no-run
    use_lab required
    [[ $("${run[@]}" -q -- --list "$@") != *openstack* ]] || use_openstack
    step "Tests against the lab"
    ((SLIPWAY_LAB_KUBELET)) || options+=(--skip kubelet)
    "${run[@]}" -- "${options[@]}" "$@"
    if ((!SLIPWAY_LAB_KUBELET)); then
        echo "Left out, because this lab has no real kubelet (that needs root):"
        "${run[@]}" -q -- --list kubelet | sed -n 's/\(.*\): test$/  \1/p'
    fi
}

test_compat() {
    # With the lab tests' features, or most dependencies would be compiled a second time.
    build debug --workspace --bin slipway --test lab
    use_lab required
    [[ $(tox compat --collect-only -qq "$@") != *test_openstack* ]] || use_openstack
    step "Tests with Zuul and Nodepool"
    tox compat "$@"
}

test_all() {
    local part
    for part in lint unit lab compat; do "test_$part"; done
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

bench() {
    build release
    use_lab none
    step "Slipway beside Nodepool 11"
    tox bench "$@"
}
