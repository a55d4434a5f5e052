# shellcheck shell=bash disable=SC2154
# Lays out a guest's files in $image. Programs and libraries come from $sysroot.

guest_tools=(bash cat chmod cp dash dd echo env false flock grep gzip head id insmod ln ls mkdir mount mv nm nproc
    objcopy readlink rm sed seq setpriv setsid sleep sort stty tail tar taskset timeout touch tr true umount uname
    unshare wc yes)

# in_sysroot NAME FOLDER...
in_sysroot() {
    local folder
    for folder in "${@:2}"; do
        [[ -e $sysroot/$folder/$1 ]] && echo "$sysroot/$folder/$1" && return
    done
    die "there is no $1 in ${sysroot:-/}"
}

# add_libraries NAME...: with those that they need.
add_libraries() {
    local name file added=()
    for name; do
        [[ ! -e $image/lib/$name ]] || continue
        file=$(in_sysroot "$name" {usr/,}lib/"$arch"-linux-gnu)
        cp "$file" "$image/lib/$name"
        added+=("$file")
    done
    ((${#added[@]} == 0)) || add_libraries_of "${added[@]}"
}

add_libraries_of() {
    local names
    mapfile -t names < <(readelf -d "$@" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p' | sort -u)
    add_libraries "${names[@]}"
}

add_system() {
    local name file
    mkdir -p "$image"/{usr/bin,usr/lib,dev,etc,proc,sys,modules}
    mkdir -m 1777 "$image/tmp"
    ln -s usr/bin "$image/bin"
    ln -s usr/lib "$image/lib"
    ln -s usr/lib "$image/lib64"
    for name in "${guest_tools[@]}"; do
        file=$(in_sysroot "$name" {usr/,}{s,}bin)
        cp "$file" "$image/bin/$name"
    done
    add_libraries_of "$image"/bin/*
    add_libraries libpfm.so.4 libm.so.6 libasan.so.8
    ln -s dash "$image/bin/sh"

    cp "$root/scripts/guest/init" "$image/init"
    for name in gcc g++ clang clang++; do cp "$root/scripts/guest/compiler" "$image/bin/$name"; done
    find "$kernel_folder" -name '*.ko' -exec cp -t "$image/modules" {} +
}

# add_project PROGRAM...: at the paths that they have here, which are compiled into the tests.
add_project() {
    cp -r --parents "$@" "$root/tests/targets" "$image"
    add_libraries_of "$@"
    mkdir -p "$image$build_folder/tests/targets"
    chmod -R a+rX "$image"
    chmod 777 "$image$build_folder/tests/targets"
    ln -s "$@" "$image/bin"
}

add_files() {
    cp "$@" "$image/bin"
    add_libraries_of "$@" 2>/dev/null
}

pack_image() {
    (cd "$image" && find . | cpio --quiet -o -H newc -R 0:0)
}
