#!/bin/sh
# Run tests on Debian's kernel for another CPU, under qemu-system. qemu-user has no ptrace.
#
#     scripts/test_in_qemu.sh aarch64|x86_64 [PYTEST ARGUMENTS...]
#
# Needs Debian, the project's virtual environment on PATH, and what `make test-other-cpu` installs.
# The guest's root is built once, in build/qemu-CPU.
set -eu

cpu=$1
shift
[ $# -gt 0 ] || set -- tests/counting/test_counts.py tests/counting/test_unwinding.py tests/harm/test_harm.py tests/attaching
case $cpu in
    aarch64) debian=arm64 console=ttyAMA0 machine="-M virt -cpu cortex-a72" ;;
    x86_64) debian=amd64 console=ttyS0 machine="-M q35 -cpu max" ;;
    *) echo "there is no CPU $cpu; try aarch64 or x86_64" >&2 && exit 2 ;;
esac
cd "$(dirname "$0")/.."
work=$PWD/build/qemu-$cpu
root=$work/root
site=$root/usr/lib/python3/dist-packages

foreign_apt() {
    apt-get -qq -o APT::Architecture=$debian -o APT::Architectures::=$debian -o Dir::State="$work/apt" \
        -o Dir::State::status=/dev/null -o Dir::Cache="$work/apt" -o APT::Sandbox::User="$(id -un)" "$@"
}

unpack_debian() {
    mkdir -p "$work/apt/lists/partial" "$work/apt/archives/partial" "$root"
    foreign_apt update
    foreign_apt install --download-only --no-install-recommends linux-image-cloud-$debian busybox-static \
        python3 libpython3-dev dash bash coreutils grep util-linux libstdc++6 libasan8 libbpf1 sqlite3
    for package in "$work"/apt/archives/*.deb; do dpkg-deb -x "$package" "$root"; done
    mv "$root"/boot/vmlinuz-* "$work/kernel"
}

# Wheels where there are any. hdrhistogram has none for aarch64, so it is compiled here.
install_python_packages() {
    version=$(basename "$(readlink "$root/usr/bin/python3")" | sed s/python//)
    pip install -q --target "$site" --python-version "$version" --only-binary :all: --no-compile \
        --platform manylinux2014_"$cpu" --platform manylinux_2_28_"$cpu" click multi-demangle pyelftools \
        python-ptrace regex rich zstandard pytest hypothesis jsonschema-rs 'capstone<6' \
        $([ "$cpu" = aarch64 ] || echo iced-x86)
    pip download -q --no-deps --no-binary hdrhistogram --dest "$work" hdrhistogram
    tar -xf "$work"/hdrhistogram-*.tar.gz -C "$work"
    cp -r "$work"/hdrhistogram-*/hdrh "$site"
    "$cpu-linux-gnu-gcc" -O2 -shared -fPIC -I"$root/usr/include/python$version" -idirafter "$root/usr/include" \
        "$work"/hdrhistogram-*/src/*.c -o "$site/pyhdrh.so"
}

if [ ! -e "$work/base.cpio" ]; then
    rm -rf "$work"
    unpack_debian
    install_python_packages
    rm -rf "$root/lib/modules" "$root/usr/lib/modules" "$root/usr/include" "$root/usr/share"
    python -m compileall -q -j0 --invalidation-mode unchecked-hash "$root/usr/lib" >/dev/null || true
    (cd "$root" && find . | cpio --quiet -o -H newc -R 0:0) >"$work/base.partial"
    mv "$work/base.partial" "$work/base.cpio"
fi

# Each test builds its program for the guest, and goes no further.
top=$work/top
rm -rf "$top"
mkdir -p "$top/c2sys" "$top/proc" "$top/sys" "$top/dev" "$top/tmp"
C2SYS_TEST_CROSS=$cpu C2SYS_TEST_BUILDS=$top/builds python -m pytest -q -n auto "$@" >"$work/builds.log" || true
cp -r c2sys tests benchmarks examples man scripts pyproject.toml "$top/c2sys"
python -m compileall -q --invalidation-mode unchecked-hash "$top/c2sys/c2sys"
printf '%s\n' "$@" >"$top/arguments"
cat >"$top/init" <<'END'
#!/bin/busybox sh
# unshare and setpriv cannot work on the initial root, which has no parent mount.
if [ ! -e /moved ]; then
    busybox mkdir /new && busybox mount -t tmpfs -o mode=755 none /new
    for entry in /*; do [ "$entry" = /new ] || busybox cp -a "$entry" /new; done
    : >/new/moved
    exec busybox switch_root /new /init
fi
export PATH=/usr/bin:/bin:/usr/sbin:/sbin:/applets PYTHONPATH=/c2sys C2SYS_TEST_BUILDS=/builds C2SYS_TEST_PATIENCE=400
busybox mkdir /applets && /bin/busybox --install -s /applets
busybox mount -t proc none /proc && busybox mount -t sysfs none /sys && busybox mount -t devtmpfs none /dev
busybox mkdir /dev/pts && busybox mount -t devpts none /dev/pts && busybox chmod 1777 /tmp
busybox ln -s /proc/self/fd /dev/fd && busybox ip link set lo up
echo 1 >/proc/sys/kernel/yama/ptrace_scope
cd /c2sys && uname -srm && /usr/bin/python3 -m pytest --color=no -p no:cacheprovider @/arguments
echo "pytest ended with $?"
busybox poweroff -f
END
chmod +x "$top/init"
(cat "$work/base.cpio" && cd "$top" && find . | cpio --quiet -o -H newc -R 0:0) >"$work/initramfs"

# On several cores QEMU may go on running code that another of its threads has overwritten.
core=$(python -c "import os; print(max(os.sched_getaffinity(0)))")
taskset -c "$core" "qemu-system-$cpu" $machine -smp 2 -m 4G -nic none -nographic -no-reboot -kernel "$work/kernel" \
    -initrd "$work/initramfs" -append "console=$console quiet panic=-1" </dev/null | tee "$work/console.log"
grep -q "pytest ended with 0" "$work/console.log"
