# shellcheck shell=bash
# What ./dev needs before it can do anything: programs, and the binary itself.

source "$root/fixtures/lab/install.sh"

die() { echo "dev: $*" >&2; exit 1; }

# Each step ends the one before it, and `show_times` lists them all.
step_names=() step_starts=()
step() {
    printf '\n== %s\n' "$*"
    step_names+=("$*") step_starts+=("$SECONDS")
}

show_times() {
    local index ends=("${step_starts[@]:1}" "$SECONDS")
    printf '\n== Times\n'
    for index in "${!step_names[@]}"; do
        printf '%5d s  %s\n' $((ends[index] - step_starts[index])) "${step_names[index]}"
    done
    printf '%5d s  In all\n' "$SECONDS"
}

require() { # PROGRAM...; names all that are missing of those that ./dev cannot supply
    local program missing=
    for program; do
        # rustup has a shim for every component, installed or not, so each is run.
        "$program" --version >/dev/null 2>&1 && continue
        case $program in
        cargo) missing+=$'\n  Rust (cargo): install it with rustup' ;;
        cargo-fmt) missing+=$'\n  rustfmt: rustup component add rustfmt' ;;
        cargo-clippy) missing+=$'\n  clippy: rustup component add clippy' ;;
        cc) missing+=$'\n  a C compiler (cc): apt-get install build-essential' ;;
        dpkg-shlibdeps) missing+=$'\n  dpkg-shlibdeps: apt-get install dpkg-dev' ;;
        *) missing+=$'\n'"  $program: part of Debian, which the lab needs" ;;
        esac
    done
    [[ -z $missing ]] || die "please install:$missing"
}

tools=$cache/tools/bin

install_tools() {
    install_base
    provide tools from_pypi "$root/tools/requirements.txt"
}

build() { # debug|release [OPTION...]; sets SLIPWAY, unless it names a binary already
    if [[ -z ${SLIPWAY-} ]]; then
        step "Building Slipway ($1)"
        cargo build --profile "${1/debug/dev}" "${@:2}"
        SLIPWAY=$(realpath -e "${CARGO_TARGET_DIR:-target}/$1/slipway")
    fi
    export SLIPWAY
}

tox() { # ENVIRONMENT [ARG...]
    install_tools
    UV_CACHE_DIR=$cache/uv "$tools/tox" -q -c tox-compat run -e "$1" -- "${@:2}"
}
