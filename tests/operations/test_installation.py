"""An installed copy does the main job without the checkout: migrations and all are inside it."""

import csv
import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.harness.programs import ROOT, clean_environment
from tests.harness.server import Server


def run(*command, cwd, env=None):
    ended = subprocess.run(
        command, cwd=cwd, env=env or clean_environment(), capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


@pytest.fixture(
    scope="session", params=["wheel", pytest.param("git", marks=pytest.mark.one_engine)]
)
def programs(request, tmp_path_factory):
    """The bin folder of a new environment. "git" installs the last commit, not the work tree."""
    folder = tmp_path_factory.mktemp(request.param)
    venv.create(folder, symlinks=True)
    python = folder / "bin/python"
    # Borrow our dependencies, to stay off the network. The editable install does not come along,
    # since Python reads no .pth files from a folder that one added.
    packages = sysconfig.get_path("purelib", "venv", vars={"base": folder})
    Path(packages, "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    if request.param == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT, cwd=folder)
        [source], [sdist] = folder.glob("*.whl"), folder.glob("*.tar.gz")
        assert sdist.stat().st_size < 5_000_000, "The source package has taken in build output."
    else:
        source = f"git+{ROOT.as_uri()}"
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *offline, source, cwd=folder)

    where = (
        "import neotoma, neotoma_server; print(neotoma.__file__); print(neotoma_server.__file__)"
    )
    for file in run(python, "-c", where, cwd=folder).splitlines():
        assert Path(file).is_relative_to(folder)
    return folder / "bin"


@pytest.mark.slow
def test_import_conflicting_reports(programs, database_url, tmp_path):
    with (tmp_path / "reports.csv").open("w", newline="") as file:
        reports = csv.writer(file)
        reports.writerow(["site", "flight", "gate", "departs"])
        for number in range(10):
            reports.writerow(["airline", f"F{number}", "A1", "09:00"])
            reports.writerow(["tracker", f"F{number}", "B2" if number < 4 else "A1", ""])

    with Server(tmp_path, database_url, programs=programs) as server:

        def neotoma(*arguments):
            return run(programs / "neotoma", *arguments, cwd=tmp_path, env=server.env)

        columns = ["--key-column", "flight", "--source-column", "site"]
        neotoma("import", "reports.csv", "--type", "flight", *columns)
        flights = [json.loads(line) for line in neotoma("list", "flight", "--json").splitlines()]
        shown = neotoma("conflicts")

    assert len(flights) == 10
    conflicts = [
        {name: {claim["source"]: claim["value"] for claim in claims}}
        for flight in flights
        for name, claims in flight["conflicts"].items()
    ]
    assert conflicts == 4 * [{"gate": {"airline": "A1", "tracker": "B2"}}]
    assert all(text in shown for text in ("gate", "airline", "A1", "tracker", "B2"))


def test_the_inspector_s_files_are_installed(programs):
    source = ROOT / "clients/python/neotoma/_web/inspector"
    [installed] = programs.parent.glob("lib/*/site-packages/neotoma/_web/inspector")
    assets = [*source.glob("static/*"), *source.glob("templates/*")]
    assert assets
    assert [file for file in assets if not (installed / file.relative_to(source)).exists()] == []
