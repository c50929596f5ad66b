"""Finds the conda, Debian or Python package that a file came from."""

import functools
import json
import shutil
import tempfile
from dataclasses import dataclass
from importlib.metadata import Distribution, distributions
from pathlib import Path
from urllib.parse import quote

from torchkiln.fetching.cache import cached
from torchkiln.stages.sbom.component import Component, Texts, cached_licences, texts_in
from torchkiln.util.files import files_under
from torchkiln.util.locations import home
from torchkiln.util.ownership import STAMP
from torchkiln.util.process import CommandFailed, run
from torchkiln.util.stamps import Facts, read_stamp, tool_cache


@dataclass(frozen=True)
class CondaPackage:
    about: dict[str, str]
    files: list[str]
    prefix: Path
    info: Path

    def component(self) -> Component:
        name, version, build = (self.about[key] for key in ("name", "version", "build"))
        where = f"build={quote(build)}&channel=conda-forge&subdir={self.about['subdir']}"
        return Component(
            name,
            version,
            origin="conda-forge's package",
            texts=self._texts(self.info / "licenses"),
            licence=self.about.get("license"),
            purl=f"pkg:conda/{name}@{quote(version)}?{where}",
            sha256=self.about.get("sha256"),
        )

    def _texts(self, folder: Path) -> Texts:
        # gcc's packages install their terms, and keep none in info/.
        installed = (self.prefix / name for name in self.files if name.startswith("share/licenses/"))
        files = {name: folder / name for name in files_under(folder)} or {p.name: p for p in installed}
        return {name: path.read_bytes() for name, path in files.items() if path.is_file()}


def packages_in(prefix: Path) -> list[CondaPackage]:
    """Those that were installed in `prefix`, or that a toolkit there was arranged from."""
    if listed := sorted(prefix.glob("conda-meta/*.json")):
        records = (json.loads(path.read_bytes()) for path in listed)
        return [
            CondaPackage(r, r["files"], prefix, _info(r["name"], r["version"], r["build"])) for r in records
        ]
    packages = []
    for name, version_and_build in sorted(installed_from(prefix).items()):
        info = _info(name, *version_and_build.split())
        if (info / "paths.json").exists():
            paths = json.loads((info / "paths.json").read_bytes())["paths"]
            about = json.loads((info / "index.json").read_bytes())
            packages.append(CondaPackage(about, [path["_path"] for path in paths], prefix, info))
    return packages


def installed_from(root: Path) -> Facts:
    """What the provider of a toolchain noted when it filled `root`."""
    stamp = read_stamp(root / STAMP)
    return stamp.facts if stamp else {}


def _info(*name_version_build: str) -> Path:
    name, packages = "-".join(name_version_build), home() / "conda/packages"

    def source() -> Path | None:
        # Other providers' facts come here on every run, and checking conda's cache takes a second.
        return _checked(packages) / name / "info" if (packages / name).exists() else None

    return cached_licences(name, source, _copy_info)


@functools.cache
def _checked(packages: Path) -> Path:
    with tool_cache(packages, by_entry=True):
        return packages


def _copy_info(info: Path, target: Path) -> None:
    if (info / "licenses").is_dir():
        shutil.copytree(info / "licenses", target / "licenses")
    for name in ("index.json", "paths.json"):
        if (info / name).exists():
            shutil.copyfile(info / name, target / name)


def texts_of_package(sha256: str) -> Texts:
    return texts_in(cached_licences(sha256, lambda: cached(sha256), _copy_texts))


def _copy_texts(package: Path, target: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run(["dpkg-deb", "--extract", package, scratch])
        for name, text in texts_in(*sorted(Path(scratch).glob("usr/share/doc/*"))).items():
            (target / name).write_bytes(text)


def installed_owner(file: Path) -> Component | None:
    """The system's package that holds `file`."""
    if not shutil.which("dpkg-query"):
        return None
    # Where /lib is a link to /usr/lib, dpkg may know the file by either name.
    for spelling in dict.fromkeys([str(file), str(file).removeprefix("/usr")]):
        try:
            owner = run(["dpkg-query", "--search", spelling]).splitlines()[-1].partition(": ")[0]
            name, version = run(["dpkg-query", "--show", "--showformat=${Package} ${Version}", owner]).split()
        except CommandFailed:
            continue
        texts = texts_in(Path("/usr/share/doc", name))
        return Component(
            name, version, "the system's package", texts, purl=f"pkg:generic/{name}@{quote(version)}"
        )
    return None


def package_with_file(venv: Path, name: str) -> Component | None:
    """Windows' layout only: on Linux, libraries come from conda packages."""
    for package in distributions(path=[str(venv / "Lib/site-packages")]):
        if any(file.name.lower() == name.lower() for file in package.files or ()):
            return _component(package)
    return None


def _component(package: Distribution) -> Component:
    listed = (Path(str(file.locate())) for file in package.files or ())
    info = next(path.parent for path in listed if path.name == "METADATA")
    return Component(
        package.name,
        package.version,
        origin="a Python package of the build venv",
        texts=texts_in(info, info / "licenses"),
        licence=next(iter(package.metadata.get_all("License") or ()), "").partition("\n")[0] or None,
        purl=f"pkg:pypi/{package.name.lower()}@{quote(package.version)}",
    )
