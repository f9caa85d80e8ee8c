"""The pinned versions, put to a real resolver for each system that the README names."""

import re

import pytest

import installing
from installing import pins

PYTHONS = ["3.11.2", "3.12", "3.13", "3.14"]
PLATFORMS = ["x86_64-manylinux_2_28", "aarch64-manylinux_2_28", "aarch64-apple-darwin"]


def resolve(python, platform, *files):
    target = "--python-version", python, "--python-platform", platform
    return pins(installing.uv("pip", "compile", *target, *files, cwd=installing.ROOT))


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("python", PYTHONS)
def test_the_pins_have_wheels_and_leave_nothing_unpinned(python, platform):
    project = "pyproject.toml", "--extra", "book", "--extra", "test"
    resolved = resolve(python, platform, "requirements.txt", *project, "--only-binary", ":all:")
    assert resolved == pins((installing.ROOT / "requirements.txt").read_text()) | (
        {"appnope": resolved.get("appnope")} if "darwin" in platform else {}
    )


def test_the_gpu_check_installs_one_cuda_for_jax_and_pytorch():
    files = "benchmarks/gpu-requirements.txt", "--constraint", "requirements.txt"
    resolved = resolve("3.11.2", PLATFORMS[0], *files)
    (cudnn,) = (name for name in resolved if re.fullmatch(r"nvidia_cudnn_cu\d+", name))
    assert {"torch", f"jax_cuda{cudnn[-2:]}_plugin"} <= resolved.keys()


def test_the_cuda_compiler_is_that_of_the_pinned_jax():
    jax = pins((installing.ROOT / "requirements.txt").read_text())["jax"]
    cuda = pins((installing.ROOT / "tests" / "cuda" / "requirements.txt").read_text())
    assert {version for name, version in cuda.items() if name.startswith("jax")} == {jax}
