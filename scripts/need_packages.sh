#!/bin/sh
# Install the Debian packages that a make target lacks, or name them where that cannot be done.
#
#     scripts/need_packages.sh base|test|bench|engines|aarch64|x86_64
set -eu
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
tools=$PWD/build/tools
PATH=$PATH:/usr/sbin:/sbin
packages='' servers=''

# Each takes a package, and what shows that it is there: a command that succeeds, or a program's name.
unless() { package=$1 && shift && { "$@" >/dev/null 2>&1 || packages="$packages $package"; }; }
program() { unless "$1" command -v "${2:-$1}"; }
# Installing a server's package would start it on a public port, so it is only unpacked, into build/tools.
server() { [ -x "$tools/bin/$2" ] || command -v "$2" >/dev/null || servers="$servers $1:$2"; }

compiles() { echo "#include <$1>" | gcc -E -x c - $2; }
has_library() { ldconfig -p | grep -q "$1"; }

base() {
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
        echo "c2sys needs Python 3.11 or later, and $python is not that; try make PYTHON=python3.11" >&2 && exit 1
    fi
    program gcc
    unless libc6-dev compiles stdio.h ''
    unless python3-venv "$python" -c 'import ensurepip'
    # hdrhistogram has no wheel for aarch64.
    [ "$(uname -m)" = x86_64 ] ||
        unless python3-dev compiles Python.h "-I$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')"
}

# The checked-in objects are built with these very versions.
engines() {
    program clang-14 && program lld-14 ld.lld-14 && program llvm-14 llvm-strip-14
    unless libbpf-dev test -e /usr/include/bpf/bpf_helpers.h
}

peers() {
    unless libbpf1 has_library libbpf.so.1
    program redis-tools redis-benchmark && server redis-server redis-server
    program util-linux setpriv && server nginx nginx
    # Its package runs from fixed places, so it is installed. The cluster that it makes is on loopback only.
    unless postgresql sh -c 'ls /usr/lib/postgresql/*/bin/postgres'
}

foreign() {
    program cpio && program golang-go go && program "$2" "qemu-system-$1"
    program "g++-$(echo "$1" | tr _ -)-linux-gnu" "$1-linux-gnu-g++"
}

check() {
    packages='' servers=''
    case $1 in
        base) base ;;
        engines) engines ;;
        bench)
            peers && program strace && program ltrace && program bpftrace && program gdb && program nodejs node
            program default-jdk-headless javac
            ;;
        aarch64) foreign aarch64 qemu-system-arm ;;
        x86_64) foreign x86_64 qemu-system-x86 ;;
        test)
            engines && peers && program clang && program lld ld.lld
            program g++ && program golang-go go && program rustc && program musl-tools musl-gcc && program git
            program sqlite3 && program mandoc && program chromium && program xz-utils xz && program cmake
            program zsh && program fish && program nodejs node && program python3 /usr/bin/python3
            program strace && program dwz && program llvm llvm-dwp && program binutils ld.gold && program iproute2 ip
            program debuginfod && unless libpython3.11 has_library libpython3.11.so
            unless libboost-context-dev test -e /usr/include/boost/context/fiber.hpp
            program tmux && server prometheus promtool
            # Unlike the package uwsgi, this one starts no service.
            program uwsgi-plugin-python3 uwsgi_python3
            ;;
    esac
}

apt_get() {
    if [ "$(id -u)" = 0 ]; then set -- apt-get "$@"; else set -- sudo DEBIAN_FRONTEND=noninteractive apt-get "$@"; fi
    DEBIAN_FRONTEND=noninteractive "$@" -qq -o DPkg::Lock::Timeout=120 -o Acquire::Retries=3 >/dev/null
}

# For what needs no root, since it writes only to a folder of ours.
apt_get_here() { apt-get -qq -o APT::Sandbox::User="$(id -un)" -o Acquire::Retries=3 "$@"; }

unpack() {
    mkdir -p "$tools/bin" "$tools/$1"
    (cd "$tools/$1" && apt_get_here download "$1" && dpkg-deb -x ./*.deb . && rm ./*.deb)
    # Debian's redis-server is a link to a program in redis-tools.
    [ "$1" != redis-server ] || ln -sf "$(command -v redis-check-rdb)" "$tools/$1/usr/bin"
    find "$tools/$1/usr" -path "*bin/$2" -exec ln -sf {} "$tools/bin" \;
}

# Takes a program's name here, its name in conda-forge's package, and that package.
from_conda() {
    [ ! -x "$tools/bin/$1" ] || return 0
    micromamba create -q -y -p "$tools/$1" -c conda-forge "$3" >/dev/null
    mkdir -p "$tools/bin"
    printf '#!/bin/sh\nexec env -u GOROOT "%s" "$@"\n' "$tools/$1/bin/$2" >"$tools/bin/$1"
    chmod +x "$tools/bin/$1"
}

# Runtimes change how they switch goroutines and lay out frames, and Debian has one release of each.
newer_runtimes() {
    command -v micromamba >/dev/null || { echo "Install micromamba to test newer Go and Python too." >&2 && return; }
    from_conda newest-go go 'go-nocgo>=1.23'
    for version in 3.12 3.13 3.14; do from_conda "python$version" python "python=$version"; done
}

# Takes a version of CPython, and the release of Debian that has it. conda-forge's builds come without their tests, and
# to install Debian's would upgrade the system's Python. So the package `test` is only unpacked, into build/tools.
cpython_tests() (
    [ ! -d "$tools/cpython-tests/$1" ] || exit 0
    work=$(mktemp -d) && trap 'rm -rf "$work"' EXIT && cd "$work" && mkdir -p lists/partial || exit
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m 1 '/debian/$') || exit
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $2 main" >sources.list
    release_apt() {
        apt_get_here -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=- -o Dir::State="$work" \
            -o Dir::State::status=/dev/null -o Dir::Cache="$work" "$@"
    }
    # The tests' helpers are in the package of the standard library.
    release_apt update && release_apt download "libpython$1-testsuite" "libpython$1-stdlib" || exit
    for package in *.deb; do dpkg-deb -x "$package" . || exit; done
    mkdir tests && mv "usr/lib/python$1/test" tests && mkdir -p "$tools/cpython-tests" && mv tests "$tools/cpython-tests/$1"
)

case $1 in test | bench) newer_runtimes ;; esac
if [ "$1" = test ]; then
    cpython_tests 3.11 bookworm && cpython_tests 3.13 trixie || echo "CPython's own tests could not be fetched." >&2
fi
check "$1"
[ -n "$packages$servers" ] || exit 0
if command -v apt-get >/dev/null; then
    echo "Fetching Debian packages:$packages$(echo "$servers" | sed 's/:[^ ]*//g')" >&2
    apt_get update || true
    [ -z "$packages" ] || apt_get install -y --no-install-recommends $packages || true
    for each in $servers; do unpack "${each%:*}" "${each#*:}" || true; done
    check "$1"
    [ -n "$packages$servers" ] || exit 0
fi
echo "Missing, and could not be installed (Debian's names):$packages$(echo "$servers" | sed 's/:[^ ]*//g')" >&2
case $1 in
    test | bench) [ -z "${CI:-}" ] && echo "What needs them will be skipped." >&2 ;;
    *) exit 1 ;;
esac
