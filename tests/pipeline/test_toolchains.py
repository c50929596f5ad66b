"""The providers of CUDA and cuDNN."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from loopback import file_server

from torchkiln.model.options import Options
from torchkiln.planning.resolver import resolve
from torchkiln.toolchains import conda_channel, cuda_view, nvidia
from torchkiln.toolchains.cuda import provide_cuda
from torchkiln.toolchains.cudnn import cudnn_providers, provide_cudnn
from torchkiln.toolchains.python import provide_python
from torchkiln.util.errors import Failed
from torchkiln.util.files import link_or_copy


def plan_with(providers, **flags):
    plan = resolve(Options(platform="linux-x86_64", **flags))
    toolchain = plan.toolchain.model_copy(update={"cuda_providers": providers, "cudnn_providers": providers})
    return plan.model_copy(update={"toolchain": toolchain})


@pytest.mark.real_tools
def test_an_installed_toolkit_is_used_only_for_its_own_version(toolchain, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(toolchain.cuda))
    assert provide_cuda(plan_with(["installed"], cuda="11.2", torch="1.13.1")).root == toolchain.cuda
    with pytest.raises(Failed, match=r"is CUDA 11\.2\.152"):
        provide_cuda(plan_with(["installed"], cuda="11.5", torch="1.13.1"))
    with pytest.raises(Failed, match=r"not known to be the update 11\.2\.1"):
        provide_cuda(plan_with(["installed"], cuda="11.2.1", torch="1.13.1"))


@pytest.mark.real_tools
def test_an_installed_cudnn_gets_the_standard_layout(cudnn, empty_home, monkeypatch):
    monkeypatch.setenv("CUDNN_ROOT", str(cudnn))
    tool = provide_cudnn(plan_with(["installed"], recipe="kepler-1.13", cudnn="8.7.0"))
    assert tool.version == "8.7.0, from installed"
    assert (tool.root / "lib/libcudnn_ops_infer.so.8").samefile(cudnn / "lib/libcudnn_ops_infer.so.8")


@pytest.mark.real_tools
def test_condas_cudnn_comes_without_its_toolkit():
    # Unlike 8.2.1, it is not packed with bzip2.
    tool = provide_cudnn(plan_with(["conda"], cuda="11.8", arch="6.1", cudnn="8.9.7"))
    assert tool.version == "8.9.7, from conda"
    assert (tool.root / "lib/libcudnn.so").exists()
    assert not list(tool.root.glob("lib/libcudart*"))


@pytest.mark.real_tools
def test_a_toolkit_with_cudnn_copied_in_and_cublas_elsewhere(
    toolchain, cudnn, empty_home, tmp_path, monkeypatch
):
    root, usr = tmp_path / "cuda", tmp_path / "usr"
    shutil.copytree(toolchain.cuda, root, symlinks=True, copy_function=link_or_copy_named)
    for file in [*root.glob("include/cublas*"), *root.glob("lib64/libcublas*")]:
        (usr / file.parent.name).mkdir(parents=True, exist_ok=True)
        file.rename(usr / file.parent.name / file.name)
    (root / "include/cudnn_version.h").write_text("#define CUDNN_MINOR 6\n")
    (tmp_path / "use.cu").write_text(
        "#include <cublas_v2.h>\n#include <cudnn_version.h>\n"
        'static_assert(CUDNN_MINOR == 7, "another cuDNN");\n'
        "__global__ void kernel() {}\nint main() { return cublasDestroy(nullptr); }\n"
    )

    def build(cuda, *flags):
        nvcc = [cuda / "bin/nvcc", "-ccbin", toolchain.gcc / "bin/g++", "-isystem", cudnn / "include"]
        return subprocess.run([*nvcc, *flags, "use.cu"], cwd=tmp_path, capture_output=True, text=True)

    assert "another cuDNN" in build(root, "-c", f"-I{usr}/include").stderr
    monkeypatch.setenv("CUDA_HOME", str(root))
    monkeypatch.setattr(cuda_view, "CUBLAS_PLACES", [usr])
    view = provide_cuda(plan_with(["installed"], cuda="11.2", torch="1.13.1")).root
    done = build(view, "-lcublas", "-lcublasLt")
    assert done.returncode == 0, done.stderr
    assert (root / "include/cudnn_version.h").exists()


def link_or_copy_named(source, target):
    link_or_copy(Path(source), Path(target))
    shutil.copymode(source, target)


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        ({"cuda": "10.1", "cudnn": "7.6.5", "torch": "1.7"}, "10.1"),
        ({"cuda": "11.2", "cudnn": "8.2.1"}, "11"),
    ],
)
def test_an_old_cudnn_is_the_build_for_the_minor_cuda(flags, wanted):
    plan = plan_with(["conda"], arch="3.5", **flags)
    assert f"cudatoolkit={wanted}" in cudnn_providers(plan).providers["conda"](plan).download.args[0]


@pytest.fixture
def mirror(tmp_path, empty_home, monkeypatch):
    (tmp_path / "mirror/cuda/redist").mkdir(parents=True)
    with file_server(tmp_path / "mirror") as url:
        monkeypatch.setenv("TORCHKILN_NVIDIA_MIRROR", url)
        yield tmp_path / "mirror"


def test_the_headline_holds_nvidias_manifest_to_the_pinned_checksums(mirror):
    entry = {"linux-x86_64": {"relative_path": "x.tar.xz", "sha256": "0" * 64, "size": "1"}}
    manifest = dict.fromkeys(nvidia.components("11.4.4"), entry)
    (mirror / "cuda/redist/redistrib_11.4.4.json").write_text(json.dumps(manifest))
    with pytest.raises(Failed, match="other checksums than the pinned ones") as failure:
        provide_cuda(plan_with(["nvidia"], cuda="11.4"))
    assert all(name in failure.value.message for name in manifest)


def test_cudnn_8_2_4_is_asked_for_at_nvidias_path_and_checked(mirror, tmp_path):
    folder = mirror / "redist/cudnn/v8.2.4"
    folder.mkdir(parents=True)
    shutil.copy(__file__, folder / "cudnn-11.4-linux-x64-v8.2.4.15.tgz")
    with pytest.raises(Failed, match=r"its SHA256 is \w+, not 0e5d2df890b9"):
        provide_cudnn(plan_with(["nvidia"], cuda="11.4", cudnn="8.2.4"))


def test_each_provider_says_why_it_has_no_toolkit(mirror):
    with pytest.raises(Failed) as failure:
        provide_cuda(plan_with(["nvidia", "conda", "debian"], cuda="11.4"))
    for reason in ("answered 404", "only from CUDA 12 on", "only CUDA 11.2.2 and 11.8.0"):
        assert reason in failure.value.message


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("", "conda-forge"),
        ("channel_alias: https://mirror.example/conda/", "https://mirror.example/conda/conda-forge"),
        ("custom_channels: {conda-forge: 'https://mirror.example'}", "https://mirror.example/conda-forge"),
        ("channels: [defaults, 'https://mirror.example/conda-forge/']", "https://mirror.example/conda-forge"),
        ("mirrored_channels: {conda-forge: ['https://mirror.example/cf']}", "https://mirror.example/cf"),
    ],
)
def test_the_conda_mirror_is_the_machines(tmp_path, monkeypatch, settings, expected):
    (tmp_path / "condarc").write_text(settings)
    monkeypatch.setattr(conda_channel, "_SETTINGS_FILES", ())
    monkeypatch.setenv("CONDARC", str(tmp_path / "condarc"))
    monkeypatch.delenv("CONDA_CHANNEL_ALIAS", raising=False)
    assert conda_channel.channel() == expected


@pytest.mark.real_tools
@pytest.mark.parametrize("version", ["3.6", "3.8"])
def test_python_h_compiles_from_its_own_folder_alone(toolchain, version):
    (header,) = provide_python(version).parents[1].glob("include/python3*/Python.h")
    subprocess.run(
        [toolchain.gcc / "bin/g++", "-fsyntax-only", "-xc++", f"-I{header.parent}", header], check=True
    )
