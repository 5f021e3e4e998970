"""Builds ferrodex for some targets, and packs each binary in every form that its system has."""

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
import zipfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OUT = ROOT / "target/dist"
WORKSPACE = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]
VERSION: str = WORKSPACE["version"]
DESCRIPTION: str = tomllib.loads((ROOT / "crates/ferrodex/Cargo.toml").read_text())["package"]["description"]
LICENCES = ["LICENSE-APACHE", "LICENSE-MIT"]
GLIBC = "2.28"
# With a profile, LLVM inlines generously, even in crates that are built for size. These flags keep the binary small.
PGO_INLINING = [
    "-Cllvm-args=-disable-preinline",
    "-Cllvm-args=-hot-callsite-threshold=325",
    "-Cllvm-args=-inline-cold-callsite-threshold=25",
    "-Cllvm-args=-inlinecold-threshold=25",
]
# These add to those in .cargo/config.toml. No panic unwinds through C, and zstd needs only one of each kind of decoder.
PGO_C_FLAGS = [
    "-fno-unwind-tables",
    "-fno-asynchronous-unwind-tables",
    "-DHUF_FORCE_DECOMPRESS_X1",
    "-DZSTD_FORCE_DECOMPRESS_SEQUENCES_SHORT",
]
COMPLETIONS = {"bash": "ferrodex.bash", "zsh": "_ferrodex", "fish": "ferrodex.fish", "powershell": "ferrodex.ps1"}


@dataclass(frozen=True)
class Target:
    triple: str
    # As Node.js names them.
    system: str
    processor: str

    @property
    def binary_name(self) -> str:
        return "ferrodex.exe" if self.system == "win32" else "ferrodex"

    @property
    def npm_name(self) -> str:
        return f"ferrodex-{self.system}-{self.processor}"

    @property
    def archive(self) -> Path:
        return OUT / f"ferrodex-{VERSION}-{self.triple}.tar.gz"


TARGETS = {
    target.triple: target
    for target in [
        Target("x86_64-unknown-linux-gnu", "linux", "x64"),
        Target("aarch64-unknown-linux-gnu", "linux", "arm64"),
        Target("x86_64-apple-darwin", "darwin", "x64"),
        Target("aarch64-apple-darwin", "darwin", "arm64"),
        Target("x86_64-pc-windows-msvc", "win32", "x64"),
        Target("x86_64-pc-windows-gnu", "win32", "x64"),
    ]
}


def run(*command: str | Path, variables: dict[str, str] | None = None) -> bytes:
    program = shutil.which(command[0])
    if program is None:
        raise SystemExit(f"error: `{command[0]}` is not on PATH; install it")
    env = os.environ | (variables or {})
    return subprocess.run([program, *command[1:]], cwd=ROOT, env=env, check=True, stdout=subprocess.PIPE).stdout


def copy(source: Path, destination: Path, is_program: bool = False) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)
    destination.chmod(0o755 if is_program else 0o644)


def pgo_variables(target: Target, pgo_flag: str) -> dict[str, str]:
    # A panic's message then names a dependency's file from its crate's folder, and not from this machine's root.
    cargo_home = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    short_paths = [f"--remap-path-prefix={folder}=" for folder in sorted(cargo_home.glob("registry/src/*"))]
    return {
        "CARGO_ENCODED_RUSTFLAGS": "\x1f".join([pgo_flag, *PGO_INLINING, *short_paths]),
        f"CFLAGS_{target.triple.replace('-', '_')}": " ".join(PGO_C_FLAGS),
    }


def build_wheel(target: Target, folder: Path, *options: str, pgo_flag: str | None) -> tuple[Path, Path]:
    """Returns the wheel and its binary, which is taken out of it so that every package holds the same one."""
    variables = pgo_variables(target, pgo_flag) if pgo_flag else None
    if target.system == "linux":
        options = ("--zig", "--compatibility", f"manylinux_{GLIBC.replace('.', '_')}", *options)
    run("maturin", "build", "--target", target.triple, "--out", folder, *options, variables=variables)
    wheel = next(folder.glob("*.whl"))
    with zipfile.ZipFile(wheel) as archive:
        binary = Path(archive.extract(f"ferrodex-{VERSION}.data/scripts/{target.binary_name}", folder))
    binary.chmod(0o755)
    return wheel, binary


def record_profile(target: Target, stage: Path) -> Path:
    """Builds an instrumented binary, runs turns through it, and returns the profile of what ran."""
    llvm_profdata = Path(run("rustc", "--print", "target-libdir").decode().strip()).parent / "bin/llvm-profdata"
    if not llvm_profdata.exists():
        raise SystemExit("error: --pgo needs llvm-profdata; run `rustup component add llvm-tools`")
    # The path is part of the compiler's flags, so with a fixed one the dependencies are built only once.
    counts = ROOT / "target/pgo-counts"
    shutil.rmtree(counts, ignore_errors=True)
    # Zig cannot link the profiler's runtime, which also rules out maturin's own --pgo. All else is built as it is for
    # the packages, or the functions would get other names than the profile has.
    system_linker = ["--auditwheel", "skip", "--", "-Clinker=cc"]
    _, binary = build_wheel(target, stage / "instrumented", *system_linker, pgo_flag=f"-Cprofile-generate={counts}")
    run(sys.executable, "-B", ROOT / "bench/train.py", binary)
    profile = stage / "ferrodex.profdata"
    run(llvm_profdata, "merge", "--output", profile, counts)
    return profile


def write_manual(ferrodex: list[str | Path], folder: Path) -> None:
    shutil.copytree(ROOT / "docs", folder / "docs")
    # The manual links to the page in bench/.
    for name in ["README.md", "CHANGELOG.md", "SECURITY.md", "bench/README.md", *LICENCES]:
        copy(ROOT / name, folder / name)
    run(*ferrodex, "man", "--out", folder / "man")
    (folder / "completions").mkdir()
    for shell, name in COMPLETIONS.items():
        (folder / "completions" / name).write_bytes(run(*ferrodex, "completions", shell))


def pack_archive(target: Target, binary: Path, manual: Path) -> None:
    name = target.archive.name.removesuffix(".tar.gz")

    def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.uid = entry.gid = 0
        entry.uname = entry.gname = ""
        return entry

    with tarfile.open(target.archive, "w:gz") as archive:
        archive.add(manual, name, filter=without_owner)
        archive.add(binary, f"{name}/{target.binary_name}", filter=without_owner)


def pack_npm(folder: Path, manifest: dict[str, object]) -> None:
    common = {"version": VERSION, "description": DESCRIPTION, "license": WORKSPACE["license"]}
    for name in ["README.md", *LICENCES]:
        copy(ROOT / name, folder / name)
    (folder / "package.json").write_text(json.dumps(manifest | common, indent=2))
    run("npm", "pack", "--silent", "--pack-destination", OUT, folder)


def pack_npm_platform(target: Target, binary: Path, folder: Path) -> None:
    copy(binary, folder / "bin" / target.binary_name, is_program=True)
    pack_npm(folder, {"name": target.npm_name, "os": [target.system], "cpu": [target.processor]})


def pack_npm_launcher(folder: Path) -> None:
    copy(ROOT / "packaging/ferrodex.js", folder / "bin/ferrodex.js", is_program=True)
    platforms = {target.npm_name: VERSION for target in TARGETS.values()}
    pack_npm(folder, {"name": "ferrodex", "bin": {"ferrodex": "bin/ferrodex.js"}, "optionalDependencies": platforms})


def pack_deb(target: Target, binary: Path, manual: Path, folder: Path) -> None:
    share = folder / "usr/share"
    copy(binary, folder / "usr/bin/ferrodex", is_program=True)
    shutil.copytree(manual / "man", share / "man/man1")
    shutil.copytree(manual, share / "doc/ferrodex", ignore=shutil.ignore_patterns("man", "completions"))
    for shell, path in [
        ("bash", "bash-completion/completions/ferrodex"),
        ("zsh", "zsh/vendor-completions/_ferrodex"),
        ("fish", "fish/vendor_completions.d/ferrodex.fish"),
    ]:
        copy(manual / "completions" / COMPLETIONS[shell], share / path)
    architecture = "amd64" if target.processor == "x64" else "arm64"
    control = {
        "Package": "ferrodex",
        "Version": VERSION,
        "Architecture": architecture,
        "Maintainer": "The ferrodex project",
        "Section": "devel",
        "Priority": "optional",
        "Depends": f"libc6 (>= {GLIBC})",
        "Recommends": "ca-certificates",
        "Description": DESCRIPTION,
    }
    (folder / "DEBIAN").mkdir()
    (folder / "DEBIAN/control").write_text("".join(f"{key}: {value}\n" for key, value in control.items()))
    # The dpkg of an old system cannot read zstd.
    run("dpkg-deb", "--root-owner-group", "-Zxz", "--build", folder, OUT / f"ferrodex_{VERSION}_{architecture}.deb")


def checksum(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def write_formula(release_url: str) -> None:
    lines = [
        "class Ferrodex < Formula",
        f'  desc "{DESCRIPTION}"',
        f'  homepage "{release_url}"',
        f'  version "{VERSION}"',
        '  license any_of: ["MIT", "Apache-2.0"]',
    ]
    for system, system_block in [("darwin", "on_macos"), ("linux", "on_linux")]:
        built = [target for target in TARGETS.values() if target.system == system and target.archive.exists()]
        if not built:
            continue
        lines += ["", f"  {system_block} do"]
        for target in built:
            lines += [
                f"    {'on_intel' if target.processor == 'x64' else 'on_arm'} do",
                f'      url "{release_url}/{target.archive.name}"',
                f'      sha256 "{checksum(target.archive)}"',
                "    end",
            ]
        lines.append("  end")
    (OUT / "ferrodex.rb").write_text("\n".join(lines) + "\n" + FORMULA_END)


FORMULA_END = """
  def install
    bin.install "ferrodex"
    man1.install Dir["man/*"]
    bash_completion.install "completions/ferrodex.bash" => "ferrodex"
    zsh_completion.install "completions/_ferrodex"
    fish_completion.install "completions/ferrodex.fish"
  end

  test do
    assert_match version.to_s, shell_output("#{bin}/ferrodex --version")
  end
end
"""


def write_index(release_url: str) -> None:
    """Writes what covers all the targets that have been packed."""
    with tempfile.TemporaryDirectory() as stage:
        pack_npm_launcher(Path(stage))
    copy(ROOT / "packaging/install.sh", OUT / "install.sh", is_program=True)
    write_formula(release_url)
    packages = sorted(file for file in OUT.glob(f"ferrodex*{VERSION}*") if file.is_file())
    (OUT / "SHA256SUMS").write_text("".join(f"{checksum(file)}  {file.name}\n" for file in packages), newline="\n")
    print(*packages, sep="\n")


def pack(target: Target, is_host: bool, uses_pgo: bool, stage: Path) -> None:
    pgo_flag = f"-Cprofile-use={record_profile(target, stage)}" if uses_pgo else None
    wheel, binary = build_wheel(target, stage, pgo_flag=pgo_flag)
    copy(wheel, OUT / wheel.name)
    from_source: list[str | Path] = ["cargo", "run", "--quiet", "--locked", "--bin", "ferrodex", "--"]
    write_manual([binary] if is_host else from_source, stage / "manual")
    pack_archive(target, binary, stage / "manual")
    pack_npm_platform(target, binary, stage / "npm")
    if target.system == "linux" and shutil.which("dpkg-deb"):
        pack_deb(target, binary, stage / "manual", stage / "deb")


def main() -> None:
    host = run("rustc", "--print", "host-tuple").decode().strip()
    parser = argparse.ArgumentParser(prog="scripts/package", description=__doc__)
    parser.add_argument("targets", nargs="*", default=[host], help=f"{', '.join(TARGETS)} (default: this machine's)")
    parser.add_argument("--release-url", default=OUT.as_uri(), help="where the Homebrew formula finds the archives")
    parser.add_argument("--index-only", action="store_true", help="build nothing, and cover the packages that exist")
    parser.add_argument("--pgo", action="store_true", help="optimise with a profile of sample turns, in twice the time")
    arguments = parser.parse_args()
    if arguments.pgo and (arguments.targets != [host] or sys.platform != "linux"):
        parser.error("--pgo runs the binary in a network namespace, so it is only for Linux and this machine's target")
    for unknown in set(arguments.targets) - set(TARGETS):
        parser.error(f"there are no packages for {unknown}; name one of {', '.join(TARGETS)}")
    os.umask(0o022)
    OUT.mkdir(parents=True, exist_ok=True)
    for triple in [] if arguments.index_only else arguments.targets:
        with tempfile.TemporaryDirectory() as stage:
            pack(TARGETS[triple], triple == host, arguments.pgo, Path(stage))
    write_index(arguments.release_url.rstrip("/"))


if __name__ == "__main__":
    main()
