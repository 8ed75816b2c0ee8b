"""Compile the C of the engines and of the Python hook for every CPU: python scripts/build_engines.py [FOLDER].

What it makes ships with the package, and another compiler gives other bytes. So the toolchain is pinned to Debian 12's
clang-14, lld-14, llvm-14 and libbpf-dev, which `make engines` installs.
"""

import hashlib
import subprocess
import sys
import sysconfig
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent / "c2sys"
ARCHITECTURES = sorted(path.parent.name for path in PACKAGE.glob("arch/*/cpu.h"))
TOOLCHAIN = Path("/usr/lib/llvm-14/bin")
COMPILER_VERSION = "Debian clang version 14.0.6"
FOLDERS = {"bpf": "engines/bpf", "inline": "engines/inline/agent", "python": "python"}
_COMMON = ["-O2", "-Wall", "-Werror", "-fdebug-compilation-dir=."]


def _folders(engine: str, architecture: str) -> list[str]:
    if engine == "python":
        return [FOLDERS[engine]]
    explaining = ["engines/inline/explaining"] if engine == "inline" else []
    return [FOLDERS[engine], *explaining, "engines/core", f"arch/{architecture}"]


def source_digest(engine: str, architecture: str) -> str:
    sources = [path for folder in _folders(engine, architecture) for path in sorted((PACKAGE / folder).iterdir())]
    compiled = (".c", ".h", *((".S", ".ld") if engine != "bpf" else ()))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources if path.suffix in compiled)).hexdigest()


def _clang(engine: str, architecture: str, *arguments: object) -> None:
    digest = f'-DSOURCE_DIGEST="{source_digest(engine, architecture)}"'
    includes = [f"-I{folder}" for folder in _folders(engine, architecture)]
    command = [TOOLCHAIN / "clang", *_COMMON, *includes, digest, *arguments]
    subprocess.run(list(map(str, command)), cwd=PACKAGE, check=True)


def build_bpf(architecture: str, folder: Path) -> Path:
    output = folder.resolve() / f"engine.{architecture}.o"
    flags = ["-target", "bpf", "-mcpu=v3", "-g", "-idirafter", f"/usr/include/{sysconfig.get_config_var('MULTIARCH')}"]
    _clang("bpf", architecture, *flags, "-c", "engines/bpf/engine.c", "-o", output)
    subprocess.run([TOOLCHAIN / "llvm-strip", "--strip-debug", output], check=True)
    return output


def _freestanding(architecture: str, script: str) -> list[str]:
    """Return the flags for code that runs in a target, at any address and with no library."""
    flags = ["-target", f"{architecture}-linux-none", "-ffreestanding", "-fPIE", "-fvisibility=hidden"]
    flags += ["-mgeneral-regs-only", "-fno-stack-protector", "-fno-unroll-loops", "-fno-jump-tables"]
    flags += ["-mno-outline-atomics", "-Wno-unused-command-line-argument", "-Wno-option-ignored"]
    return [*flags, "-nostdlib", "-static", f"--ld-path={TOOLCHAIN}/ld.lld", f"-Wl,-T,{script},--build-id=none"]


def build_inline(architecture: str, folder: Path) -> Path:
    output = folder.resolve() / f"agent.{architecture}.elf"
    flags = [*_freestanding(architecture, "engines/inline/agent/agent.ld"), "-fno-asynchronous-unwind-tables"]
    _clang("inline", architecture, *flags, f"arch/{architecture}/agent.S", "engines/inline/agent/agent.c", "-o", output)
    return output


def build_python(architecture: str, folder: Path) -> Path:
    output = folder.resolve() / f"hook.{architecture}.elf"
    flags = [*_freestanding(architecture, "python/hook.ld"), "-fno-strict-aliasing", "-fasynchronous-unwind-tables"]
    flags += ["-fno-omit-frame-pointer", "-momit-leaf-frame-pointer", "-Wl,--eh-frame-hdr,-z,max-page-size=4096"]
    _clang("python", architecture, *flags, "python/hook.c", "-o", output)
    return output


BUILDERS = {"bpf": build_bpf, "inline": build_inline, "python": build_python}

if __name__ == "__main__":
    for engine, build in BUILDERS.items():
        for name in ARCHITECTURES:
            print(build(name, Path(sys.argv[1]) if sys.argv[1:] else PACKAGE / FOLDERS[engine]))
