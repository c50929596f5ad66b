"""Unity groups: which sources are merged, and real builds of them through CMake, gcc, nvcc and sccache."""

import os
import random
import re
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from pipeline.conftest import CHECKOUT, ONE_SCREEN

from torchkiln.model.plan import Unity, UnityLimits
from torchkiln.model.workspace import Workspace
from torchkiln.platforms.environment import CMAKE_COMMON, CMAKE_INCLUDE, inherited_environment
from torchkiln.platforms.linux_launchers import launcher
from torchkiln.sccache.session import compiler_cache
from torchkiln.sccache.unity import group_text, members_of
from torchkiln.stages.support.unity_groups import group_sources
from torchkiln.util.reporting import logging_to

LIMITS = UnityLimits(files=4, kilobytes=500)
UNITY = Unity(
    targets=("torch_cpu",),
    limits={".cpp": LIMITS, ".cu": LIMITS},
    exclude=(r"heavy\.cpp",),
    unguarded=("lib/known.h",),
)


def written(folder, sources):
    for name, text in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return [folder / name for name in sources]


def groups_of(paths, unity=UNITY):
    return sorted([member.path.name for member in group] for group in group_sources(paths, unity))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("static int scale(int) { return 1; }", "static int scale(double) { return 2; }"),
        ("namespace at { namespace { int scale(int) { return 1; } } }", "int f() { return at::scale(1); }"),
        ("namespace at::native { constexpr int limit = 1; }", "int f() { return limit; }"),
        ("static const std::map<int, int> table{{1, 2}};", "int f() { return table.size(); }"),
        ("static int a = 1, b = 2;", "int f() { return b; }"),
        ("static int (*hook)(int);", "int f() { return hook(1); }"),
        ("enum { small, large = 4 };", "int f() { return large; }"),
        ("struct Shape final : Base { int x; };", "Shape* f();"),
        ("template <typename T = int> T twice(T x) { return x; }", "int f() { return twice(1); }"),
        ("using index_t = int;", "index_t f();"),
        ("using index_t = int;", "using index_t = long;"),
        ("using fast::exp;", "float f() { return exp(1.f); }"),
        ("typedef struct { int x; } point;", "point f();"),
        ("#define DEFINE(n) static int n() { return 1; }\nDEFINE(one)", "int f() { return one(); }"),
        ("#define BLOCK 4", "#ifdef BLOCK\nint f();\n#endif"),
        ("using namespace fast;", "using namespace exact;"),
        ("static bool operator==(A, B) { return true; }", "int f();"),
        ("template <> struct hash<Shape> {};", "int f();"),
        ("#undef NDEBUG", "int f();"),
        ("#define MODE 1\n#include <kernels.h>", "int f();"),
        ("#ifndef M_PI\n#define M_PI 3\n#endif", "int f();"),
        ('#pragma GCC optimize("fast-math")', "int f();"),
        ("namespace inner {\n#include <kernels.h>\n}", "int f();"),
        ('#include "other.cpp"', "int f();"),
        ("#if A\nvoid g() {\n#else\nvoid g(int) {\n#endif\n}", "int f();"),
    ],
)
def test_sources_that_could_change_each_other_stay_apart(tmp_path, first, second):
    assert groups_of(written(tmp_path, {"a.cpp": first, "b.cpp": second})) == []
    assert groups_of(written(tmp_path, {"a.cpp": second, "b.cpp": first})) == []


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("int f() { int size = 1; return size; }", "int g() { int size = 2; return size; }"),
        ("static int size() { return 1; }", 'int g(T t) { return t.size() + *"size{"; } // size'),
        ("int Shape::size() { return 1'000; }", "int g() { return size('}'); }"),
        ("using at::Tensor; Tensor f();", "using at::Tensor; Tensor g();"),
        ("#define BLOCK 4\nint f() { return BLOCK; }", "#define BLOCK 8\nint g() { return BLOCK; }"),
        ("int f();", "using namespace fast; int g();"),
        ("template struct Kernel<avx2>;", "template class Pool<float>;"),
        ("#define TORCH_ASSERT_NO_OPERATORS\n#define _USE_MATH_DEFINES\n#include <cmath>", "int g();"),
        ("TORCH_LIBRARY_IMPL(aten, CPU, m) { }", "TORCH_LIBRARY_IMPL(aten, CPU, m) { }"),
    ],
)
def test_harmless_neighbours_are_merged(tmp_path, first, second):
    assert groups_of(written(tmp_path, {"a.cpp": first, "b.cpp": second})) == [["a.cpp", "b.cpp"]]


def test_groups_keep_their_limits_and_do_not_move_for_order_exclusions_or_other_folders(tmp_path):
    names = [f"{folder}/{folder}{number}.cpp" for folder in "ab" for number in range(9)]
    paths = written(tmp_path, {name: f"int f{index}();" for index, name in enumerate(names)})
    before = groups_of(paths)
    assert [len(group) for group in before] == [4] * 4
    assert groups_of(random.Random(0).sample(paths, len(paths))) == before
    assert groups_of(paths, UNITY.model_copy(update={"exclude": (r"a0\.cpp",)})) == [
        before[0][1:],
        *before[1:],
    ]
    assert groups_of([*paths, *written(tmp_path, {"a/a00.cpp": ""})])[-2:] == before[2:]
    paths[0].write_text(" " * LIMITS.kilobytes * 1000)
    assert "a0.cpp" not in str(groups_of(paths))


PROJECT = """cmake_minimum_required(VERSION 3.20)
project(Torch CXX {languages})
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
file(GLOB sources src/*.cpp src/*.cu)
add_library(torch_cpu SHARED ${{sources}})
target_include_directories(torch_cpu PRIVATE src)
file(GLOB flagged src/flagged*.cpp)
set_property(SOURCE ${{flagged}} PROPERTY COMPILE_DEFINITIONS FLAG=7)
foreach(name first second)
  if(EXISTS ${{CMAKE_SOURCE_DIR}}/src/${{name}})
    add_subdirectory(src/${{name}})
    target_link_libraries(torch_cpu PRIVATE ${{name}})
  endif()
endforeach()
"""


def function(name, value, before=""):
    return f'{before}\nextern "C" int {name}() {{ return {value}; }}\n'


@pytest.fixture
def project(kepler_plan, toolchain, cmake4, empty_home):
    @contextmanager
    def configured(sources, name="tree", hook=f"CMAKE_PROJECT_INCLUDE={CMAKE_INCLUDE}"):
        space = Workspace(kepler_plan, empty_home / name)
        has_cuda = any(source.endswith(".cu") for source in sources)
        written(space.root / "src", sources)
        (space.root / "CMakeLists.txt").write_text(PROJECT.format(languages="CUDA" * has_cuda))
        with logging_to(space.root / "log"), compiler_cache(space) as cache:
            env = inherited_environment(space) | cache
            env |= {
                "PATH": os.pathsep.join(map(str, [*cmake4, toolchain.gcc / "bin", os.defpath])),
                "CUDACXX": str(toolchain.cuda / "bin/nvcc"),
                "CUDAARCHS": "35",
                "TORCHKILN_GCC_MAJOR": "9",
                "TORCHKILN_UNITY": UNITY.model_dump_json(),
                "TORCHKILN_UNITY_TARGETS": "torch_cpu;first;second;absent",
                **{
                    f"CMAKE_{language}_COMPILER_LAUNCHER": str(launcher(space))
                    for language in ("CXX", "CUDA")
                },
            }

            def start(*command):
                return subprocess.Popen(command, cwd=space.root, env=env, **ONE_SCREEN)

            def run(*command, fails=False):
                process = start(*command)
                printed = process.communicate()[0]
                assert bool(process.returncode) == fails, printed
                return printed

            def values(*names):
                calls = f"import ctypes; print([ctypes.CDLL('build/libtorch_cpu.so')[n]() for n in {names}])"
                return run(sys.executable, "-c", calls).strip()

            run("cmake", "-GNinja", "-S.", "-Bbuild", f"-D{hook}")
            groups = [
                [Path(member).name for member in members_of(str(group))]
                for group in sorted(space.root.glob("build/unity/**/*.unity.*"))
            ]
            yield SimpleNamespace(root=space.root, groups=groups, run=run, start=start, values=values)

    return configured


COMPARE = (sys.executable, CHECKOUT / "scripts/compare_unity.py", "build")


@pytest.mark.real_tools
def test_a_merged_build_computes_what_a_separate_one_does_and_is_found_from_another_folder(project):
    sources = {
        "a.cpp": function("a", "STEP", "#define STEP 1"),
        "b.cpp": function("b", "stepped()", '#include "stepped.h"'),
        "stepped.h": "#ifdef STEP\n#error leaked\n#endif\ninline int stepped() { return 2; }",
        "configures.cpp": function("c", "stepped()", '#define MODE 1\n#include "stepped.h"'),
        "flagged1.cpp": function("d", "FLAG"),
        "flagged2.cpp": function("e", "FLAG + 1"),
        "heavy.cpp": function("f", 9),
        "one.cu": "__global__ void one(int* x) { *x = 1; }",
        "two.cu": "namespace { __global__ void two(int* x) { *x = 2; } } void launch() { two<<<1, 1>>>(0); }",
    }
    with project(sources) as built:
        assert built.groups == [["a.cpp", "b.cpp"], ["flagged1.cpp", "flagged2.cpp"], ["one.cu", "two.cu"]]
        assert "splitting" not in built.run("ninja", "-Cbuild")
        assert built.values(*"abcdef") == "[1, 2, 2, 7, 8, 9]"
        compared = built.run(*COMPARE) + built.run(*COMPARE, "--text")
        assert (compared.count("same: "), compared.count(" 2 kernels")) == (6, 1)
        built.run("cmake", "build")
        assert "no work to do" in built.run("ninja", "-Cbuild")
    with project(sources, "another-tree") as built:
        built.run("ninja", "-Cbuild")
    assert re.search(r"^Cache misses +0$", (built.root / "log").read_text(), re.MULTILINE)


@pytest.mark.real_tools
def test_no_source_is_initialised_before_a_custom_class_that_came_first(project):
    registrar = """namespace torch { template <class> int class_() { return 7; } }
    int registered = torch::class_<int>();"""
    sources = {
        "a.cpp": function("a", 1),
        "registers.cpp": registrar,
        "found.h": "extern int registered;\ninline int found() { return registered; }",
        "uses.cpp": function("uses", "seen", '#include "found.h"\nstatic int seen = found();'),
    }
    with project(sources) as built:
        assert built.groups == [["a.cpp", "uses.cpp"]]
        built.run("ninja", "-Cbuild")
        assert built.values("uses") == "[7]"


@pytest.mark.real_tools
def test_a_source_of_two_static_libraries_is_linked_once(project):
    declared = 'extern "C" int first_a(), second_b(), shared();'
    sources = {
        "both/shared.cpp": function("shared", 4),
        "main.cpp": function("all", "first_a() + second_b() + shared()", declared),
    }
    for name in ("first", "second"):
        sources[f"{name}/CMakeLists.txt"] = f"add_library({name} STATIC a.cpp b.cpp ../both/shared.cpp)"
        sources |= {f"{name}/{stem}.cpp": function(f"{name}_{stem}", 2) for stem in "ab"}
    with project(sources) as built:
        built.run("ninja", "-Cbuild")
        assert (built.groups, built.values("all")) == ([["a.cpp", "b.cpp"]] * 2, "[8]")


@pytest.mark.real_tools
def test_the_toolchain_file_that_torchaudio_gets_merges_too(project):
    sources = {"a.cpp": function("a", 1), "b.cpp": function("b", 2)}
    with project(sources, hook=f"CMAKE_TOOLCHAIN_FILE={CMAKE_COMMON}") as built:
        built.run("ninja", "-Cbuild")
        assert (built.groups, built.values(*"ab")) == ([["a.cpp", "b.cpp"]], "[1, 2]")


@pytest.mark.real_tools
def test_the_comparison_sees_an_overload_and_a_macro_that_were_merged_by_force(project):
    with project({"a.cpp": function("a", 1), "b.cpp": function("b", 2)}) as built:
        first = function("a", "pick(1)", "#define FAST\nstatic int pick(int) { return 1; }")
        second = function(
            "b", "pick(1)", "#ifdef FAST\nint x;\n#endif\nstatic int pick(double) { return 2; }"
        )
        paths = written(built.root / "src", {"a.cpp": first, "b.cpp": second})
        next(built.root.glob("build/unity/**/*.unity.cpp")).write_text(
            group_text({str(p): [] for p in paths})
        )
        assert "only merged (of 1): b uses pick(int)" in built.run(*COMPARE, fails=True)
        assert "preprocessed sources, only merged" in built.run(*COMPARE, "--text", fails=True)


@pytest.mark.real_tools
@pytest.mark.parametrize("suffix", ["cpp", "cu"])
def test_a_group_that_does_not_compile_is_split_and_only_a_sources_own_error_is_shown(project, suffix):
    clashing = {f"{name}.{suffix}": function(name, "value", '#include "unguarded.h"') for name in "ab"}
    sources = clashing | {f"c.{suffix}": function("c", 3), "unguarded.h": "static const int value = 1;"}
    with project(sources) as built:
        printed = built.run("ninja", "-Cbuild")
        assert ("splitting the unity group" in printed, "error" in printed) == (True, False)
        assert built.values(*"abc") == "[1, 1, 3]"
        assert "no work to do" in built.run("ninja", "-Cbuild")
        written(built.root / "src", {"unguarded.h": "static const int value = 5;"})
        assert "splitting" not in built.run("ninja", "-Cbuild")
        assert built.values(*"abc") == "[5, 5, 3]"
        written(built.root / "src", {f"c.{suffix}": function("c", "oops")})
        errors = [line for line in built.run("ninja", "-Cbuild", fails=True).splitlines() if "error:" in line]
        assert len(errors) == 1 and f"src/c.{suffix}" in errors[0] and "oops" in errors[0]


@pytest.mark.real_tools
def test_a_group_is_split_under_the_command_of_torchs_extension_builder(project, toolchain):
    sources = {f"{name}.cu": function(name, "value", '#include "unguarded.h"') for name in "ab"}
    with project(sources | {"unguarded.h": "static const int value = 1;"}) as built:
        depfile = ["--generate-dependencies-with-compile", "--dependency-output", "g.o.d"]
        files = ["-c", "-c", next(built.root.glob("build/unity/**/a.unity.cu")), "-o", "g.o"]
        built.run(built.root / "launchers/compile", toolchain.cuda / "bin/nvcc", *depfile, *files)
        assert re.findall(r" T ([ab])$", built.run("nm", "g.o"), re.MULTILINE) == ["a", "b"]
        assert set(re.findall(r"src/(\w+\.cu)", (built.root / "g.o.d").read_text())) == {"a.cu", "b.cu"}


@pytest.mark.real_tools
def test_a_header_that_is_known_to_have_no_guard_splits_no_group(project):
    names = ("a.cpp", "b.cpp", "c.cu", "d.cu")
    sources = {name: function(name[0], "value", "#include <lib/known.h>") for name in names}
    with project(sources | {"lib/known.h": "static const int value = 6;"}) as built:
        assert (len(built.groups), "splitting" in built.run("ninja", "-Cbuild")) == (2, False)
        assert built.values(*"abcd") == "[6, 6, 6, 6]"


@pytest.mark.real_tools
def test_a_group_whose_compiler_is_killed_is_split(project):
    slow = "".join(f"int pad{{0}}{number}(int x) {{{{ return x * {number}; }}}}\n" for number in range(1000))
    with project({f"{name}.cpp": function(name, 4, slow.format(name)) for name in "ab"}) as built:
        ninja = built.start("ninja", "-Cbuild")
        while ninja.poll() is None:
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    words = " ".join(process.cmdline())
                    if process.name() == "cc1plus" and "a.unity.cpp " in words and " -E " not in words:
                        process.kill()
            time.sleep(0.02)
        printed = ninja.communicate()[0]
        assert (ninja.returncode, "splitting the unity group" in printed) == (0, True), printed
        assert built.values(*"ab") == "[4, 4]"
