# shellcheck shell=bash
# A cache of what is made from Debian's packages. It uses this machine's apt sources with a state of its
# own, so it installs nothing and needs no privilege.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/trapline

# private_apt ARCHITECTURE PROGRAM ARGUMENT...: to it, nothing is installed.
private_apt() {
    "$2" -q -o Dir::State="$cache/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$cache/apt/$1" \
        -o APT::Architecture="$1" -o APT::Architectures="$1" -o Acquire::Languages=none -o Acquire::Retries=3 \
        -o APT::Get::List-Cleanup=false -o Debug::NoLocking=true -o APT::Sandbox::User="$(id -un)" \
        -o Dir::Cache::pkgcache=pkgcache.bin "${@:3}"
}

# Debian drops a package when it publishes the next version, so lists serve for an hour only.
update_lists() {
    mkdir -p "$cache/apt/lists/partial" "$cache/apt/$1"
    (
        flock 9
        [[ -z $(find "$cache/apt/$1" -name updated -mmin -60) ]] || exit 0
        # One unreachable source fails the update, though the packages may all come from the others.
        if quietly private_apt "$1" apt-get update; then touch "$cache/apt/$1/updated"; fi
    ) 9>"$cache/apt/.lock"
}

# cached NAME COMMAND...: runs COMMAND in an empty folder to fill $cache/NAME, unless the same command has.
cached() {
    local folder=$cache/$1
    shift
    mkdir -p "$cache"
    (
        flock 9
        [[ -f $folder/.made-by && $(<"$folder/.made-by") == "$*" ]] && exit
        say "Fetching ${folder##*/}"
        rm -rf "$folder.partial"
        mkdir "$folder.partial"
        cd "$folder.partial" || exit
        "$@"
        echo "$*" >.made-by
        rm -rf "$folder"
        mv "$folder.partial" "$folder"
    ) 9>"$folder.lock"
}
