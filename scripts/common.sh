# shellcheck shell=bash
# Shared by the scripts. Nothing here reads standard input, writes standard output or changes folder,
# since those belong to the command that scripts/run goes on to start.

root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)

say() {
    printf '%s\n' "$*" >&2
}

die() {
    say "${0##*/}: $*"
    exit 125
}

# quietly COMMAND...: shows what it printed only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1 </dev/null) && return
    say "$output"
    return 1
}

# packages USE...: those that are always needed, and those marked with one of the uses.
packages() {
    awk -v uses=" $* " -v machine="$(uname -m)" \
        '/^[a-z0-9]/ && (NF == 1 || index(uses, " " $2 " ")) && (NF < 3 || $3 == machine) { print $1 }' \
        "$root/scripts/packages.txt" | sort -u
}

has_apt() {
    command -v dpkg-query >/dev/null && command -v apt-get >/dev/null
}

# install_packages USE...: installs those that are missing. Without apt, `build` names them if it fails.
install_packages() {
    local missing=() as_root=()
    mapfile -t needed < <(packages "$@")
    has_apt || return 0
    mapfile -t missing < <(
        dpkg-query -W -f '${db:Status-Status} ${Package}\n' "${needed[@]}" 2>/dev/null |
            sed -n 's/^installed //p' | sort -u | comm -13 - <(packages "$@")
    )
    ((${#missing[@]} > 0)) || return 0

    local remedy="as root, run: apt-get install ${missing[*]}"
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "packages are missing, and so is sudo; $remedy"
        as_root=(sudo)
    fi
    say "Installing ${missing[*]}"
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=120)
    # One unreachable source fails the update, though the packages may all come from the others.
    quietly "${apt[@]}" update || true
    quietly "${apt[@]}" install -y --no-install-recommends "${missing[@]}" || die "could not install them; $remedy"
}

fail_to_build() {
    has_apt || say "The build needs what Debian 12 packages as: ${needed[*]}"
    die "the build failed"
}

# configure PRESET: does nothing if that is done; from then on the build does it again when needed.
configure() {
    [[ -f $root/build/$1/build.ninja ]] || quietly cmake -S "$root" --preset "$1" || fail_to_build
}

# build PRESET [TARGET...]: silent if there is nothing to do.
build() {
    local preset=$1 folder=$root/build/$1
    shift
    mkdir -p "$folder"
    (
        flock 9 # Two builds in one folder would corrupt it.
        configure "$preset"
        [[ $(ninja -C "$folder" -n "$@" 2>&1 </dev/null) == *"no work to do"* ]] && exit
        say "Building in build/$preset"
        quietly ninja -C "$folder" -j "$(nproc)" "$@" || fail_to_build
    ) 9>"$folder/.lock"
}
