"""The systemd unit and the compose file, as their own tools read them. No service or container is started."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UNITS = ROOT / "deployments/units"


def run(program, *args, **env):
    if not (path := shutil.which(program)):
        pytest.skip(f"needs {program} on PATH")
    return subprocess.run([path, *args], env={"PATH": os.environ["PATH"], **env}, capture_output=True, text=True)


def test_systemd_accepts_the_unit_and_finds_its_command(tmp_path):
    def verify():
        folders = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
        done = run("systemd-analyze", "--user", "verify", UNITS / "nightforge.service", **folders)
        return done.returncode, [line for line in done.stderr.splitlines() if "nightforge" in line]

    assert "not executable" in verify()[1][0]
    command = tmp_path / "nightforge/.venv/bin/nightforge"
    command.parent.mkdir(parents=True)
    command.touch(0o755)
    assert verify() == (0, [])  # an unknown key would be only a warning


def test_compose_mounts_the_project_gives_its_owner_a_home_and_publishes_on_loopback(tmp_path):
    project, command = tmp_path / "my agents", ["-f", UNITS / "compose.yaml", "config", "--format", "json"]
    done = run("docker-compose", *command, PROJECT=str(project), USER_ID="1234", HOME=str(tmp_path))
    assert (done.returncode, done.stderr) == (0, "")
    service = json.loads(done.stdout)["services"]["nightforge"]
    (volume,) = service["volumes"]
    assert volume["source"] == volume["target"] == service["working_dir"] == str(project)
    assert all(Path(service["environment"][name]).is_relative_to(project) for name in ("HOME", "PREFECT_HOME"))
    assert [(port["host_ip"], port["target"]) for port in service["ports"]] == [
        ("127.0.0.1", 4200),
        ("127.0.0.1", 4300),
    ]
    assert Path(service["build"]["context"], service["build"]["dockerfile"]).samefile(UNITS / "Dockerfile")
    assert "set USER_ID" in run("docker-compose", *command, PROJECT=str(project), HOME=str(tmp_path)).stderr
