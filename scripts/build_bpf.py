"""Compile the in-kernel engine for both CPUs: python scripts/build_bpf.py [FOLDER]. Needs clang and libbpf-dev."""

import hashlib
import subprocess
import sys
import sysconfig
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent / "c2sys/engines/bpf"
ARCHITECTURES = ("x86_64", "aarch64")


def source_digest() -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]")))).hexdigest()


def build(architecture: str, folder: Path) -> Path:
    output = folder.resolve() / f"engine.{architecture}.o"
    flags = ["-target", "bpf", "-mcpu=v3", "-O2", "-g", "-Wall", "-Werror", "-fdebug-compilation-dir=."]
    flags += ["-idirafter", f"/usr/include/{sysconfig.get_config_var('MULTIARCH')}"]
    flags += [f"-DC2SYS_{architecture}", f'-DSOURCE_DIGEST="{source_digest()}"']
    subprocess.run(["clang", *flags, "-c", "engine.c", "-o", output], cwd=SOURCES, check=True)
    subprocess.run(["llvm-strip", "--strip-debug", output], check=True)
    return output


if __name__ == "__main__":
    for name in ARCHITECTURES:
        print(build(name, Path(sys.argv[1]) if sys.argv[1:] else SOURCES))
