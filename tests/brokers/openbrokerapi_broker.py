"""A broker on the library openbrokerapi. Arguments: a port, and a PEM certificate with its key.

Every operation is asynchronous, and ends at its second poll.
"""

import logging
import sys
from collections import Counter
from typing import Any

from flask import Flask
from openbrokerapi import api
from openbrokerapi import service_broker as osb
from openbrokerapi.auth import BrokerCredentials
from openbrokerapi.catalog import ServicePlan


class Queues(osb.ServiceBroker):
    def __init__(self) -> None:
        self.instances: dict[str, dict[str, Any]] = {}
        self.bindings: set[str] = set()
        self.polls: Counter[str | None] = Counter()

    def catalog(self) -> osb.Service:
        plans = [ServicePlan(f"plan-{name}", name, "A queue") for name in ("small", "large")]
        return osb.Service(
            "queue-1", "queue", "Queues", True, plans, plan_updateable=True, bindings_retrievable=True
        )

    def provision(
        self, instance_id: str, details: osb.ProvisionDetails, async_allowed: bool, **kwargs: Any
    ) -> osb.ProvisionedServiceSpec:
        self.instances[instance_id] = {
            **(details.parameters or {}),
            "plan": details.plan_id,
            "namespace": (details.context or {})["namespace"],
        }
        return osb.ProvisionedServiceSpec(osb.ProvisionState.IS_ASYNC, operation="provision 1/2&")

    def update(
        self, instance_id: str, details: osb.UpdateDetails, async_allowed: bool, **kwargs: Any
    ) -> osb.UpdateServiceSpec:
        self.instances[instance_id]["plan"] = details.plan_id
        return osb.UpdateServiceSpec(True, "update")

    def deprovision(
        self, instance_id: str, details: osb.DeprovisionDetails, async_allowed: bool, **kwargs: Any
    ) -> osb.DeprovisionServiceSpec:
        del self.instances[instance_id]
        print(f"instances: {len(self.instances)}, bindings: {len(self.bindings)}", flush=True)
        return osb.DeprovisionServiceSpec(True, "deprovision")

    def bind(self, instance_id: str, binding_id: str, *args: Any, **kwargs: Any) -> osb.Binding:
        self.bindings.add(binding_id)
        return osb.Binding(osb.BindState.IS_ASYNC, operation="bind")

    def get_binding(self, instance_id: str, binding_id: str, **kwargs: Any) -> osb.GetBindingSpec:
        return osb.GetBindingSpec(credentials=self.instances[instance_id])

    def unbind(self, instance_id: str, binding_id: str, *args: Any, **kwargs: Any) -> osb.UnbindSpec:
        self.bindings.remove(binding_id)
        return osb.UnbindSpec(True, "unbind")

    def last_operation(
        self, instance_id: str, operation_data: str | None, *args: Any, **kwargs: Any
    ) -> osb.LastOperation:
        assert operation_data in ("provision 1/2&", "update", "deprovision", "bind", "unbind")
        self.polls[operation_data] += 1
        is_done = self.polls[operation_data] > 1
        return osb.LastOperation(osb.OperationState.SUCCEEDED if is_done else osb.OperationState.IN_PROGRESS)

    def last_binding_operation(
        self, instance_id: str, binding_id: str, operation_data: str | None, *args: Any, **kwargs: Any
    ) -> osb.LastOperation:
        return self.last_operation(instance_id, operation_data)


def main(port: str, pem: str) -> None:
    app = Flask(__name__)
    login = BrokerCredentials("catalog", "hush-3")
    app.register_blueprint(api.get_blueprint(Queues(), login, logging.getLogger("broker")))
    app.run("127.0.0.1", int(port), ssl_context=(pem, pem))


if __name__ == "__main__":
    main(*sys.argv[1:])
