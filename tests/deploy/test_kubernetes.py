"""The manifests, before a real API server. It has no nodes, so no pod ever starts."""

import os
import re
import secrets
import shutil

import kserve.models
import kubernetes.client
import pytest
import yaml
from deploying import background, check_digit, free_port, shell
from harness import DIGITS, ROOT, Server, wait_for

MANIFESTS = ROOT / "docker" / "kubernetes"
PLAIN_TYPES = {"str": str, "int": int, "bool": bool, "object": object}


@pytest.fixture(scope="module")
def submit(tmp_path_factory):
    """submit(objects) has them checked, in a namespace that allows only restricted pods."""
    folder, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex(16)
    shell("openssl", "genrsa", "-out", folder / "accounts.key", 2048)
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    store, peer, port = f"http://127.0.0.1:{free_port()}", free_port(), free_port()
    etcd = f"""etcd --data-dir=etcd --listen-client-urls={store} --advertise-client-urls={store}
        --listen-peer-urls=http://127.0.0.1:{peer}"""
    api = f"""kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --secure-port={port}
        --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=certs
        --token-auth-file=tokens.csv --authorization-mode=RBAC
        --service-cluster-ip-range=10.96.0.0/24 --service-account-issuer=https://localhost
        --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key"""
    client = f"""kubectl --kubeconfig={os.devnull} --server=https://127.0.0.1:{port} --token={token}
        --certificate-authority=certs/apiserver.crt --cache-dir=cache --namespace=strict"""

    def kubectl(words, **options):
        return shell(*client.split(), *words.split(), cwd=folder, **options)

    with (
        background(folder / "etcd.log", *etcd.split(), cwd=folder),
        background(folder / "api.log", *api.split(), cwd=folder),
    ):
        wait_for(lambda: kubectl("get --raw /readyz", status=None) == "ok", "the API server")
        kubectl("create namespace strict")
        kubectl("label namespace strict pod-security.kubernetes.io/warn=restricted")
        kubectl("create serviceaccount default")
        yield lambda objects, status=0: kubectl(
            "apply --dry-run=server --validate=strict --warnings-as-errors --filename=-",
            input=yaml.safe_dump_all(objects),
            status=status,
        )


def render(folder):
    return {
        each["kind"]: each for each in yaml.safe_load_all(shell("kubectl", "kustomize", folder))
    }


def container_of(objects):
    if "ServingRuntime" in objects:
        return objects["ServingRuntime"]["spec"]["containers"][0]
    return objects["Deployment"]["spec"]["template"]["spec"]["containers"][0]


def documented(kind):
    """The example of that kind in the manual."""
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "deployment.md").read_text(), re.S)
    (block,) = (each for each in blocks if re.search(f"^kind: {kind}$", each, re.M))
    return block


def check_schema(value, type_name):
    """Follows the classes that KServe and Kubernetes generate from their OpenAPI schemas."""
    if type_name in PLAIN_TYPES:
        assert isinstance(value, PLAIN_TYPES[type_name]), (value, type_name)
    elif found := re.fullmatch(r"(list|dict)[\[(](?:str, )?(.*)[\])]", type_name, re.I):
        is_list = found[1].lower() == "list"
        assert isinstance(value, list if is_list else dict), (value, type_name)
        for item in value if is_list else value.values():
            check_schema(item, found[2])
    else:
        model = getattr(kserve.models, type_name, None) or getattr(kubernetes.client, type_name)
        members = {key: name for name, key in model.attribute_map.items()}
        assert set(value) <= set(members), f"unknown in {type_name}: {set(value) - set(members)}"
        for key, item in value.items():
            check_schema(item, model.openapi_types[members[key]])
        model(**{members[key]: item for key, item in value.items()})  # checks what is required


def test_the_base_is_accepted(submit):
    objects = render(MANIFESTS / "base")
    assert submit(objects.values()).count("created") == 4
    labels = objects["Deployment"]["spec"]["template"]["metadata"]["labels"]
    assert objects["Service"]["spec"]["selector"] == labels
    assert objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    container = container_of(objects)
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert {port["targetPort"] for port in objects["Service"]["spec"]["ports"]} == set(ports)
    assert {"name": "INFERD_GRPC_PORT", "value": str(ports["grpc"])} in container["env"]


def test_the_gpu_overlay_is_accepted(submit):
    objects = render(MANIFESTS / "gpu")
    assert submit(objects.values()).count("created") == 3
    container = container_of(objects)
    assert container["image"] == "inferd:cuda"
    assert container["resources"]["limits"]["nvidia.com/gpu"] == 1
    env = {each["name"]: each["value"] for each in container["env"]}
    assert (env["INFERD_DEFAULT_DEVICES"], env["INFERD_STRICT_READINESS"]) == ("gpu", "true")


def test_the_overlay_in_the_manual_is_accepted(submit, tmp_path):
    shutil.copytree(MANIFESTS, tmp_path, dirs_exist_ok=True)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "kustomization.yaml").write_text(documented("Kustomization"))
    objects = render(tmp_path / "mine")
    submit(objects.values())
    assert container_of(objects)["volumeMounts"][0]["mountPath"] == "/models"


def test_the_api_server_refuses_mistakes(submit):
    objects = render(MANIFESTS / "base")
    container_of(objects)["livenesProbe"] = {}
    assert "livenesProbe" in submit(objects.values(), status=1)
    del container_of(objects)["livenesProbe"], container_of(objects)["securityContext"]
    assert "restricted" in submit(objects.values(), status=1)


def test_kserves_schema_accepts_the_runtime_and_refuses_mistakes():
    runtime = render(MANIFESTS / "kserve")["ServingRuntime"]
    check_schema(runtime, "V1alpha1ServingRuntime")
    check_schema(yaml.safe_load(documented("InferenceService")), "V1beta1InferenceService")
    for mistake in ({"protocolVersion": ["v2"]}, {"protocolVersions": "v2"}, {"containers": None}):
        with pytest.raises(AssertionError):
            check_schema(runtime["spec"] | mistake, "V1alpha1ServingRuntimeSpec")


def test_the_runtimes_container_makes_a_restricted_pod(submit):
    spec = {"containers": [container_of(render(MANIFESTS / "kserve"))]}
    submit([{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec}])


@pytest.mark.parametrize("name", ["base", "kserve"])
def test_inferd_takes_the_settings_and_passes_the_probes(name):
    container = container_of(render(MANIFESTS / name))
    env = {each["name"]: each["value"] for each in container.get("env", [])}
    with Server(DIGITS, *container["args"][2:], "--port=0", "--grpc-port=0", env=env) as server:
        check_digit(server)
        paths = [value["httpGet"]["path"] for key, value in container.items() if "Probe" in key]
        assert {server.get(path).status for path in paths} == {200}


@pytest.mark.parametrize("name", ["base", "gpu", "kserve"])
def test_a_pod_that_lacks_a_model_is_not_ready(name, tmp_path):
    container = container_of(render(MANIFESTS / name))
    env = {each["name"]: each["value"] for each in container.get("env", [])}
    shutil.copytree(DIGITS, tmp_path / "digits")
    (tmp_path / "broken.onnx").touch()
    flags = [*container["args"][2:], "--port=0", "--grpc-port=0", "--drain-delay-ms=0"]
    flags.append("--default-devices=cpu")
    with Server(tmp_path, *flags, env=env) as server:
        assert server.get(container["readinessProbe"]["httpGet"]["path"]).status == 503
