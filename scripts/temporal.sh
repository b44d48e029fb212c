# Sourced by scripts/test: Temporal's development server, for integration/temporal.

# Fails, and never prompts, if there is no `temporal` and micromamba cannot install it.
install_temporal() {
    local prefix=$PWD/.build/temporal
    if [ -x "$prefix/bin/temporal" ] || command -v temporal >/dev/null; then
        return 0
    fi
    command -v micromamba >/dev/null || return 1
    echo "Installing temporalio-cli from conda-forge into .build/temporal" >&2
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels \
        --channel conda-forge temporalio-cli >/dev/null || return 1
    [ -x "$prefix/bin/temporal" ]
}
