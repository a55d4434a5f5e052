# shellcheck shell=bash disable=SC2154
# The host's side of scripts/guest/compiler: builds the programs that a guest's tests ask for.

# compile COMPILER ARGUMENT...: for the guest's processor.
compile() {
    local gcc=$cache/arm64-gcc/usr
    case $arch:$1 in
    x86_64:gcc | x86_64:g++ | x86_64:clang | x86_64:clang++) "$@" ;;
    aarch64:clang | aarch64:clang++)
        "$1" --target=aarch64-linux-gnu --sysroot="$sysroot" -fuse-ld=lld -Qunused-arguments "${@:2}"
        ;;
    aarch64:gcc | aarch64:g++)
        LD_LIBRARY_PATH=$gcc/lib/x86_64-linux-gnu "$gcc/bin/aarch64-linux-gnu-$1-12" --sysroot="$sysroot" \
            -B "$gcc/aarch64-linux-gnu/bin" -B "$sysroot/usr/lib/gcc/aarch64-linux-gnu/12" \
            -isystem "$sysroot/usr/include/c++/12" -isystem "$sysroot/usr/include/aarch64-linux-gnu/c++/12" "${@:2}"
        ;;
    *) echo "$1 is no compiler" && return 1 ;;
    esac
}

# compile_once COMPILER ARGUMENT... -o OUTPUT: shares the cache of tests/support/build.cpp, and its lock.
compile_once() {
    local folder
    folder=$(dirname "${*: -1}")
    if [[ ${folder%/*} != "$build_folder/tests/targets" ]]; then
        echo "a guest can compile only through build() of tests/support"
        return 1
    fi
    mkdir -p "$folder"
    (
        flock 9
        [[ -e $folder/complete ]] || { compile "$@" && touch "$folder/complete"; }
    ) 9<"$folder"
}

# serve_compilers FILE: answers the requests on standard input until it ends. FILE is for its own use.
serve_compilers() {
    local words status
    while IFS=$'\t' read -ra words; do
        status=0
        compile_once "${words[@]}" &>"$1" </dev/null || status=$?
        ((status != 0)) || tar -cPf "$1" "${words[-1]%/*}"/*
        echo "$status $(stat -c %s "$1")"
        cat "$1"
    done
}
