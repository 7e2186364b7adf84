"""What the manifests must agree on with the server."""

from pathlib import Path

import yaml

from tercet.server.settings import Settings

DOCKER = Path(__file__).parents[2] / "docker"
SERVICES = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]
POD = next(yaml.safe_load_all((DOCKER / "kubernetes.yaml").read_text()))["spec"]["template"]["spec"]
POD_ENVIRONMENT = {variable["name"]: variable.get("value") for variable in POD["containers"][0]["env"]}


def test_compose_publishes_ports_on_loopback_only():
    assert {port.split(":")[0] for service in SERVICES.values() for port in service["ports"]} == {"127.0.0.1"}


def test_the_grace_periods_outlast_the_drain():
    assert int(SERVICES["tercet"]["stop_grace_period"].removesuffix("s")) > Settings().drain_timeout
    pause = POD["containers"][0]["lifecycle"]["preStop"]["exec"]["command"][-1]
    assert POD["terminationGracePeriodSeconds"] > int(pause) + int(POD_ENVIRONMENT["TERCET_DRAIN_TIMEOUT"])


def test_every_variable_is_a_setting():
    names = [name for name in [*SERVICES["tercet"]["environment"], *POD_ENVIRONMENT] if name.startswith("TERCET_")]
    assert {name.removeprefix("TERCET_").lower() for name in names} <= set(Settings.model_fields)
