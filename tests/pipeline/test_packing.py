import email
import os
import random
import subprocess
import sys
import zipfile

import pytest

from torchkiln.wheels.packing import add_dependencies, pack

NAME = "demo-1.0-cp38-cp38-manylinux_2_31_x86_64.whl"


def make_tree(folder, description=""):
    (folder / "demo-1.0.dist-info").mkdir(parents=True)
    (folder / "demo-1.0.dist-info/WHEEL").write_text("Wheel-Version: 1.0\nTag: cp38-cp38-linux_x86_64\n\n")
    (folder / "demo-1.0.dist-info/METADATA").write_text(f"Name: demo\nVersion: 1.0\n{description}")
    (folder / "demo").mkdir()
    (folder / "demo/a, b.py").write_text("x = 1\n")
    (folder / "demo/tool").touch(0o775)
    return folder


def test_the_wheel_tool_accepts_the_record_and_the_tag_is_the_names(tmp_path):
    pack(make_tree(tmp_path / "tree"), tmp_path / NAME)
    subprocess.run([sys.executable, "-m", "wheel", "unpack", NAME], cwd=tmp_path, check=True)
    wheel = email.message_from_string((tmp_path / "demo-1.0/demo-1.0.dist-info/WHEEL").read_text())
    assert wheel.get_all("Tag") == ["cp38-cp38-manylinux_2_31_x86_64"]
    assert zipfile.ZipFile(tmp_path / NAME).getinfo("demo/tool").external_attr >> 16 == 0o100755


def test_dates_do_not_change_the_bytes(tmp_path):
    for name, date in (("one", 1e9), ("two", 2e9)):
        tree = make_tree(tmp_path / name / "tree")
        os.utime(tree / "demo/tool", (date, date))
        pack(tree, tmp_path / name / NAME)
    assert (tmp_path / "one" / NAME).read_bytes() == (tmp_path / "two" / NAME).read_bytes()


@pytest.mark.parametrize("description", ["", "\nIt does things.\n\nMany.\n"])
def test_dependencies_go_into_the_headers(tmp_path, description):
    add_dependencies(make_tree(tmp_path, description), ["soundfile"])
    metadata = email.message_from_string((tmp_path / "demo-1.0.dist-info/METADATA").read_text())
    assert (metadata.get_all("Requires-Dist"), metadata.get_payload()) == (["soundfile"], description[1:])


def test_a_large_file_is_whole_and_the_same_on_any_number_of_cores(tmp_path, monkeypatch):
    content = random.Random(1).randbytes(1 << 16) * 150
    for cores in (1, 3):
        monkeypatch.setattr("torchkiln.wheels.packing.usable_cores", lambda cores=cores: cores)
        tree = make_tree(tmp_path / str(cores) / "tree")
        (tree / "demo/large.so").write_bytes(content)
        pack(tree, tree.parent / NAME)
    assert zipfile.ZipFile(tmp_path / "3" / NAME).read("demo/large.so") == content
    assert (tmp_path / "1" / NAME).read_bytes() == (tmp_path / "3" / NAME).read_bytes()


def test_sizes_and_offsets_past_the_zip_limit_are_written_as_zip64(tmp_path, monkeypatch):
    tree, content = make_tree(tmp_path / "tree"), random.Random(1).randbytes(9000)
    (tree / "demo/large.so").write_bytes(content)
    with monkeypatch.context() as lowered:
        lowered.setattr(zipfile, "ZIP64_LIMIT", 5000)
        lowered.setattr("torchkiln.wheels.packing._ZIP64_FROM", 4000)
        pack(tree, tmp_path / NAME)
    with zipfile.ZipFile(tmp_path / NAME) as archive:
        assert archive.getinfo("demo/large.so").extract_version == zipfile.ZIP64_VERSION
        assert archive.getinfo("demo/tool").extract_version == zipfile.ZIP64_VERSION
        assert archive.testzip() is None
        assert archive.read("demo/large.so") == content
