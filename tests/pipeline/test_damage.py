"""Damage to any file of the cache folder is repaired. DAMAGE_CASES and DAMAGE_SEED give a longer run."""

import json
import os
import random
import re
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

from torchkiln.fetching.cache import Missing, accessing, add_to_cache, cached, store
from torchkiln.fetching.debian import source_files
from torchkiln.toolchains.python import provide_python
from torchkiln.util.errors import Unavailable
from torchkiln.util.files import file_sha256
from torchkiln.util.locations import home
from torchkiln.util.stamps import ensure_cached, tool_cache

FIRST_SEED = int(os.environ.get("DAMAGE_SEED", 0))
KINDS = ("truncated", "emptied", "altered", "deleted")


def damage(file, kind, chance=random):
    """The file keeps its date, and other links to it are spared."""
    content, before = bytearray(file.read_bytes()), file.stat()
    file.unlink()
    if kind == "deleted":
        return
    if kind == "altered":
        content[chance.randrange(len(content))] ^= 1
    file.write_bytes({"truncated": content[: len(content) // 2], "emptied": b""}.get(kind, content))
    file.chmod(before.st_mode)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("kind", KINDS)
def test_a_download_is_checked_when_it_is_used(empty_home, tmp_path, kind):
    (tmp_path / "a.tar").write_bytes(b"the pinned source")
    sha256 = add_to_cache(tmp_path / "a.tar").parent.name
    damage(cached(sha256), kind)
    with accessing(offline=True), pytest.raises(Missing):
        store("a.tar", sha256, pytest.fail)
    again = store("a.tar", sha256, lambda partial: partial.write_bytes(b"the pinned source"))
    assert again.read_bytes() == b"the pinned source"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["bin/tool", ".torchkiln-stamp.json", ".torchkiln-seal"])
def test_a_toolchain_is_checked_when_it_is_used_and_survives_being_copied(empty_home, name, kind):
    def fill(folder):
        (folder / "bin").mkdir()
        (folder / "bin/tool").write_text("a compiler")
        return {"version": "9.5.0"}

    folder = empty_home / "toolchains/tool"
    stamp = ensure_cached(folder, "specs", fill)
    damage(folder / name, kind, random.Random(0))
    assert ensure_cached(folder, "specs", fill) == stamp
    copy = shutil.copytree(folder, folder.with_name("copied"))
    assert ensure_cached(copy, "specs", pytest.fail) == stamp
    assert (copy / "bin/tool").read_text() == "a compiler"


@pytest.mark.real_tools
def test_a_python_that_has_lost_its_programs_is_installed_again(toolchain, tmp_path, monkeypatch):
    (tmp_path / "conda").symlink_to(home() / "conda")
    monkeypatch.setenv("TORCHKILN_HOME", str(tmp_path))
    shutil.rmtree(provide_python("3.8").parent)
    assert subprocess.check_output([provide_python("3.8"), "--version"]).startswith(b"Python 3.8")


@pytest.mark.real_tools
def test_apts_lists_are_fetched_again_when_they_are_damaged_along_with_their_seal(empty_home):
    sound = source_files("zlib", "trixie")
    (empty_home / "apt/trixie-deb-src/.torchkiln-seal").unlink()
    for file in empty_home.glob("apt/*/lists/*Sources*"):
        damage(file, "truncated")
    assert source_files("zlib", "trixie") == sound


def test_a_tools_cache_outlasts_its_failure_but_not_the_loss_of_its_seal(empty_home):
    with pytest.raises(Unavailable), tool_cache(empty_home / "index") as folder:
        (folder / "list").write_text("whole")
        raise Unavailable("no such package")
    for is_kept in (True, False):
        with tool_cache(folder):
            assert (folder / "list").exists() == is_kept
        (folder / ".torchkiln-seal").unlink()


def area_of(file, home):
    """Most files are a toolchain's headers, so each kind of place gets an equal chance."""
    parts = file.relative_to(home).parts
    if parts[0] != "builds":
        return "/".join(parts[:2]) if parts[0] in ("toolchains", "conda") else parts[0]
    if parts[2] == "stamps":
        return f"stamps{file.suffix}"
    is_apart = len(parts) > 4 and (parts[2].startswith("py") or parts[3] == "build")
    return "/".join(parts[2 : 4 if is_apart else 3])


# A finished build reads few of its files. These stamps are taken away, so that the damaged one is used.
READERS = {
    "downloads": "clone-*",
    "obtained": "clone-*",
    "sources": "patch-*",
    "licences": "repair-*",
    "py3.8/unrepaired": "repair-*",
    "py3.8/repaired": "verify-*",
    "stamps.json": "none",
    "stamps.seal": "none",
    "logs": "none",
}


@pytest.fixture(scope="module")
def sound(kiln, tmp_path_factory):
    kiln.set_recipe()
    built = kiln.writing_to(tmp_path_factory.mktemp("sound"))
    built.invoke("build")
    return built.contents()


@pytest.mark.real_tools
@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + int(os.environ.get("DAMAGE_CASES", 4))))
def test_a_build_after_damage_to_one_file_gives_the_same_wheels(kiln, sound, tmp_path, seed):
    chance, areas = random.Random(seed), defaultdict(list)
    for folder, _, names in os.walk(kiln.home):  # links lead to the toolchains that other tests share
        for file in (Path(folder, name) for name in names):
            if not file.is_symlink() and file.stat().st_size:
                areas[area_of(file, kiln.home)].append(file)
    area = chance.choice(sorted(areas))
    file, kind = chance.choice(sorted(areas[area])), chance.choice(KINDS)
    print(f"{kind}: {file.relative_to(kiln.home)}")
    damage(file, kind, chance)
    for stamp in kiln.home.glob(f"builds/*/stamps/{READERS.get(area, 'wheel-*')}.json"):
        stamp.unlink()
    if area == "sccache":
        for tree in kiln.home.glob("builds/*/torch*/build"):
            shutil.rmtree(tree)

    again = kiln.writing_to(tmp_path)
    again.invoke("build")
    assert again.contents() == sound
    for wheel in map(again.wheel, ("torch", "torchvision")):
        assert json.loads(Path(f"{wheel}.json").read_bytes())["sha256"] == file_sha256(wheel)
        wheel.unlink()


@pytest.mark.real_tools
def test_a_cut_wheel_an_empty_file_list_and_a_spoilt_object_are_all_made_again(kiln, sound, tmp_path):
    for pattern, kind in {
        "py*/repaired/torch/*.whl": "truncated",
        "stamps/files-torchvision.json": "emptied",
        "torch/build/**/numbers.c.o": "altered",
        "stamps/wheel-torch-*.json": "deleted",
    }.items():
        for file in kiln.home.glob(f"builds/*/{pattern}"):
            damage(file, kind, random.Random(0))
    again = kiln.writing_to(tmp_path)
    again.invoke("build")
    assert again.contents() == sound
    assert re.findall(r"Building \w+ object \S+/(\S+)\.o", kiln.last_log()) == ["numbers.c"]
