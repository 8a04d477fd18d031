"""The CPU image. Chroot isolation tests its contents, but not port mapping or limits."""

import json
import os
from contextlib import closing
from pathlib import Path

import pytest
from deploying import (
    ContainedServer,
    check_digit,
    check_openblas,
    save_model_that_needs_openblas,
    shell,
)
from harness import ROOT, make_certificate
from mock_hub import Hub
from peers import factor, metrics_url, save, scrape
from tiny_models import write_model


@pytest.fixture(scope="module")
def container(buildah):
    buildah("commit", "--quiet", "--rm", buildah.bare_container(), "localhost/bare")
    flags = ["--isolation=chroot", "--pull-never", "--format=docker", "--tag=localhost/inferd"]
    arguments = ["--build-arg=BASE=localhost/bare"]
    if "CFLAGS" in os.environ:
        arguments.append(f"--build-arg=CFLAGS={os.environ['CFLAGS']}")
    buildah("build", *flags, *arguments, "--file", ROOT / "docker" / "Dockerfile", ROOT)
    return buildah("from", "--pull-never", "localhost/inferd")


@pytest.fixture(scope="module")
def config(buildah, container):
    return json.loads(buildah("inspect", "--type=image", "localhost/inferd"))["Docker"]["config"]


@pytest.fixture
def runner(buildah, container, tmp_path):
    """runner(VOLUME...). As under an engine, all commands in the container share its /dev/shm.

    Unless it is given other variables, a server takes a free port, on the loopback interface alone.
    """
    (tmp_path / "shm").mkdir()
    (tmp_path / "shm").chmod(0o1777)
    # buildah gives the container this machine's /dev, whatever volumes it is told of.
    own_shm = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /dev/shm && exec "$@"']
    local = ["INFERD_HOST=127.0.0.1", "INFERD_PORT=0"]
    return lambda *volumes, env=local: [
        *own_shm,
        tmp_path / "shm",
        *buildah.runner(
            container, *(f"--volume={each}" for each in volumes), *(f"--env={each}" for each in env)
        ),
    ]


def start(config, wrapper, *words):
    """Runs the image as an engine does with these words."""
    program, *first = config["Entrypoint"]
    assert not config["Cmd"]
    return ContainedServer(None, *first, *words, wrapper=wrapper, program=program)


def check_health(config, wrapper, status=0):
    kind, *command = config["Healthcheck"]["Test"]
    assert kind == "CMD"
    return shell(*wrapper, *command, status=status)


def test_it_is_small_and_has_one_program(buildah, container, capsys):
    root = Path(buildah("mount", container))
    files = [path for path in root.rglob("*") if path.is_file() and not path.is_symlink()]
    size_bytes = sum(path.stat().st_size for path in files)
    with capsys.disabled():
        print(f"\nThe image holds {size_bytes / 1e6:.1f} MB.")
    assert size_bytes < 100e6
    assert [path.name for path in files if path.parent.name in ("bin", "sbin")] == ["inferd"]


def test_it_serves_the_bundled_model_and_is_not_root(config, runner, tmp_path):
    assert "INFERD_HOST=0.0.0.0" in config["Env"] and "8501/tcp" in config["ExposedPorts"]
    check_health(config, runner(), status=1)
    with start(config, runner()) as server:
        check_digit(server)
        assert "one to each physical core" in server.log or "quota" in server.log
        assert (tmp_path / "shm" / "inferd.url").stat().st_uid == 65532
        assert "ready" in check_health(config, runner())
    assert "cannot connect" in check_health(config, runner(), status=1)


def test_it_serves_a_mounted_model_that_needs_openblas(config, runner, tmp_path):
    models = save_model_that_needs_openblas(tmp_path / "models")
    with start(config, runner(f"{models}:/models:ro")) as server:
        check_openblas(server)


@pytest.mark.parametrize("words", [[], ["--rest_api_timeout_in_ms=5000"]])
def test_it_stands_for_tensorflow_servings_image(config, runner, tmp_path, words):
    """It needs that server's ports."""
    folder = save(tmp_path, "export", "", versions=(3,))
    env = ["INFERD_HOST=127.0.0.1", "MODEL_NAME=net"]
    with start(config, runner(f"{folder}:/models/net:ro", env=env), *words) as server:
        assert (server.port, server.grpc_port) == (8501, 8500) and factor(server, "net") == 3
        assert "ready" in check_health(config, runner())


def test_it_stands_for_tritons_image(config, runner, tmp_path):
    """It needs that server's ports."""
    models = save(tmp_path / "models", "net", "", versions=(3,)).parent
    wrapper = runner(f"{models}:/models:ro", env=["INFERD_HOST=127.0.0.1"])
    with start(config, wrapper, "tritonserver", "--model-repository=/models") as server:
        assert (server.port, server.grpc_port) == (8000, 8001) and factor(server, "net") == 3
        assert metrics_url(server).endswith(":8002")
        assert scrape(metrics_url(server) + "/metrics")("nv_inference_exec_count") == 1
        assert "ready" in check_health(config, runner())


@pytest.mark.parametrize(
    ("program", "flag"),
    [
        ("tritonserver", "--model-repository"),
        ("/opt/tritonserver/bin/tritonserver", "--model-repository"),
        ("tensorflow_model_server", "--model_base_path"),
        ("/usr/bin/tf_serving_entrypoint.sh", "--model_base_path"),
    ],
)
def test_a_pods_command_may_name_either_server(runner, program, flag):
    assert flag in shell(*runner(), program, "--help")


def test_it_downloads_over_tls_into_its_cache(config, runner, tmp_path):
    secrets = tmp_path / "secrets"
    secrets.mkdir()
    with closing(Hub(make_certificate(secrets))) as hub:
        commit = hub.publish("org/tiny", write_model(tmp_path / "tiny"))
        trusted = f"{secrets}/cert.pem:/etc/ssl/certs/ca-certificates.crt:ro"
        wrapper = runner(trusted, env=[f"HF_ENDPOINT={hub.front.url}"])
        folder = shell(*wrapper, *config["Entrypoint"], "pull", "hf://org/tiny").strip()
    assert folder == f"/cache/hub/models--org--tiny/snapshots/{commit}"


def test_the_health_check_works_with_tls_and_a_key(config, runner, tmp_path):
    secrets = tmp_path / "secrets"
    secrets.mkdir()
    make_certificate(secrets)[1].chmod(0o644)
    (secrets / "key").write_text("sesame")
    flags = ["--tls-cert-file=/s/cert.pem", "--tls-key-file=/s/key.pem", "--api-key-file=/s/key"]
    with start(config, runner(f"{secrets}:/s:ro"), "serve", "/models", *flags) as server:
        assert server.url.startswith("https:")
        assert "ready" in check_health(config, runner())
