"""No container engine runs these. They meet their schemas, and their commands work outside one."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import distribution

import jsonschema
import kubernetes_validate
import pytest
import yaml

from tests.deploy.sandbox import DEPLOY, assert_optimal, require, sandbox, until, write_store

JOB, *RESOURCES = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
CLUSTER = JOB["spec"]["cluster"]["spec"]
PODS = [CLUSTER["scheduler"]["spec"], CLUSTER["worker"]["spec"], JOB["spec"]["job"]["spec"]]
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())


def packaged(package, name):
    (file,) = (it for it in distribution(package).files if it.as_posix().endswith(name))
    return file.read_text()


def closed(schema):
    """Kubernetes drops unknown fields without a word; here a misspelt one is an error."""
    if isinstance(schema, list):
        return [closed(it) for it in schema]
    if not isinstance(schema, dict):
        return schema
    strict = {"additionalProperties": False} if schema.get("type") == "object" else {}
    return {**strict, **{key: closed(value) for key, value in schema.items()}}


@pytest.mark.slow
def test_the_dask_job_meets_the_operators_schema():
    definition = yaml.safe_load(packaged("dask-kubernetes", "crds/daskjob.yaml"))["spec"]
    (version,) = definition["versions"]
    assert JOB["apiVersion"] == f"{definition['group']}/{version['name']}"
    assert JOB["kind"] == definition["names"]["kind"]
    schema = closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    jsonschema.Draft4Validator(schema).validate(JOB["spec"])
    misspelt = json.loads(json.dumps(JOB["spec"]).replace("runAsNonRoot", "runAsNotRoot"))
    assert not jsonschema.Draft4Validator(schema).is_valid(misspelt)


@pytest.mark.slow
def test_the_other_resources_meet_the_schemas_of_kubernetes():
    for resource in RESOURCES:
        kubernetes_validate.validate(resource, kubernetes_validate.utils.latest_version(), True)


def test_the_compose_file_meets_the_compose_specification():
    schema = json.loads(packaged("check-jsonschema", "vendor/compose-spec.json"))
    jsonschema.validate(COMPOSE, schema)


def test_every_container_is_limited_and_unprivileged_and_no_port_is_public():
    for pod in PODS:
        assert pod["securityContext"]["runAsNonRoot"]
        assert all(it["resources"]["limits"]["memory"] for it in pod["containers"])
    assert CLUSTER["scheduler"]["service"]["type"] == "ClusterIP"
    for service in COMPOSE["services"].values():
        assert service["mem_limit"]
        assert f"\nUSER {service['user']}\n" in (DEPLOY / "Dockerfile").read_text()
        assert set(service.get("ports", ())) <= {"127.0.0.1:8787:8787"}


@pytest.mark.slow
def test_the_files_that_the_dockerfile_copies_build_a_whole_package(tmp_path):
    for line in re.findall(r"^COPY (.*)", (DEPLOY / "Dockerfile").read_text(), re.M):
        *sources, target = line.split()
        for source in (DEPLOY.parent / name for name in sources):
            (shutil.copytree if source.is_dir() else shutil.copy)(source, tmp_path / target)
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-twheel"], cwd=tmp_path, check=True
    )
    (wheel,) = tmp_path.glob("dist/*.whl")
    files = (it for it in (tmp_path / "dsvm").rglob("*") if it.suffix in (".py", ".html", ".css"))
    packed = set(zipfile.ZipFile(wheel).namelist())
    assert {it.relative_to(tmp_path).as_posix() for it in files} <= packed


@pytest.mark.slow
def test_after_the_images_script_a_usual_fit_compiles_nothing():
    script = f"""
import runpy, numpy, dsvm
runpy.run_path({str(DEPLOY / "compile.py")!r}, run_name="__main__")
from dsvm.kernels import tiles
from dsvm.solver import bundles, descent, group, smo
from dsvm.solver.primal import ramps
modules = tiles, bundles, descent, group, smo, ramps
loops = [it for module in modules for it in vars(module).values()]
before = [[*getattr(it, "signatures", ())] for it in loops]
X = numpy.random.default_rng(1).normal(size=(7000, 12)).astype("f")
for model in dsvm.SVR(scale="standard"), dsvm.SVR(kernel="linear"), dsvm.SVR(gamma=5):
    model.fit(X, X[:, 0] * X[:, 1])
assert before == [[*getattr(it, "signatures", ())] for it in loops]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def of_compose():
    scheduler, worker, train = (COMPOSE["services"][it] for it in ("scheduler", "worker", "train"))
    ready = scheduler["healthcheck"]["test"][1:]
    return scheduler["command"], worker["command"], ready, train["command"]


def of_kubernetes():
    scheduler, worker, train = (pod["containers"][0]["args"] for pod in PODS)
    return scheduler, worker, PODS[2]["initContainers"][0]["args"], train


@pytest.mark.slow
@pytest.mark.parametrize("commands", [of_compose, of_kubernetes])
def test_the_containers_commands_train_a_model_outside_containers(commands, tmp_path):
    require()
    service = f"{JOB['metadata']['name']}-scheduler"
    variables = {"DASK_SCHEDULER_ADDRESS": f"tcp://{service}:8786", "DASK_WORKER_NAME": "worker"}

    def here(word):  # volumes become folders, and the operator's variables are filled in
        word = re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], word)
        return f"{tmp_path}{word}" if word.startswith("/") else word

    scheduler, worker, ready, train = ([here(word) for word in it] for it in commands())
    for volume in ("data", "results", "checkpoints"):
        (tmp_path / volume).mkdir()
    objective = write_store(tmp_path / "data/train.zarr", 3000)
    with sandbox(tmp_path, ["scheduler", service]) as box:
        box.start(*scheduler, log="scheduler.log")
        box.start(*worker, log="worker.log")
        until(lambda: box.start(*ready, log="ready.log").wait(60) == 0)
        box.run(*train)
    assert_optimal(train[3], objective)
    assert list(tmp_path.glob("checkpoints/fits/fit-*"))


def test_the_network_policy_lets_the_operator_reach_the_scheduler():
    (policy,) = (it["spec"] for it in RESOURCES if it["kind"] == "NetworkPolicy")
    chart = yaml.safe_load(packaged("dask-kubernetes", "dask-kubernetes-operator/Chart.yaml"))
    (operator,) = (rule := policy["ingress"][-1])["from"]
    assert operator["podSelector"]["matchLabels"] == {"app.kubernetes.io/name": chart["name"]}
    assert operator["namespaceSelector"]["matchLabels"]
    served = CLUSTER["scheduler"]["spec"]["containers"][0]["ports"]
    assert [it["port"] for it in rule["ports"]] == [it["name"] for it in served]
