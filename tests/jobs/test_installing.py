"""An installed Empress works away from the checkout. Building fetches setuptools, as pip does."""

import shutil
import sys

import pytest

from tests.jobs.launch import ROOT, launch, output_of, script

PIP = sys.executable, "-m", "pip", "--disable-pip-version-check"


@pytest.fixture
def source(tmp_path):
    """A copy of the project, so that building leaves nothing in the checkout."""
    skipped = shutil.ignore_patterns(".*", "*.egg-info", "*.empress", "__pycache__", "build")
    copy = tmp_path / "source"
    for folder in ("empress", "io_patterns"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=skipped)
    for file in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, copy)
    return copy


def check_install(requirement, folder):
    site = folder / "site"
    output_of(launch(*PIP, "install", "--no-deps", "--target", site, requirement, cwd=folder))
    env = {"PYTHONPATH": str(site)}
    job = f"""
        import sys
        import empress

        with empress.create("out.empress") as run, run.step(0):
            empress.write("x", [1.0, 42.5])
        ours = [module for name, module in sys.modules.items() if name.startswith("empress")]
        assert all(module.__file__.startswith({str(site)!r}) for module in ours)
    """
    output_of(script(job, cwd=folder, env=env))
    query = site / "bin/empress", "query", "out.empress", "chunks where max > 9"
    assert "42.5" in output_of(launch(*query, cwd=folder, env=env))
    assert (site / "empress/py.typed").exists()


def test_a_built_wheel_works(source, tmp_path):
    output_of(launch(*PIP, "wheel", "--no-deps", source, cwd=tmp_path))
    (wheel,) = tmp_path.glob("empress_hpc-*-py3-none-any.whl")
    check_install(wheel, tmp_path)


def test_an_install_from_a_git_url_works(source, tmp_path):
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        output_of(launch(*git, *command, cwd=source))
    check_install(f"git+{source.as_uri()}", tmp_path)
