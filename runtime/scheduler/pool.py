"""One back end's cores, the models that have run on them, and what those have loaded."""

import gc
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from axfuse.runtime.backends.base import Backend, Device, Instance
from axfuse.runtime.scheduler.allocation import Request, allocate
from axfuse.runtime.scheduler.claims import Claim, Owner
from axfuse.runtime.scheduler.cores import Core, Seat


@dataclass(eq=False)
class Tenant:
    owner: weakref.ref[Owner]
    request: Request
    seats: Sequence[Seat] = ()
    instances: dict[tuple[Hashable, Seat], Instance] = field(default_factory=dict)


class Pool:
    """Its owner holds a lock around every use. `on_loss` is called when a model is collected."""

    def __init__(
        self, backend: Backend, devices: Sequence[Device], on_loss: Callable[[object], None]
    ) -> None:
        self._cores = [Core(backend, x, index) for x in devices for index in range(x.cores)]
        self._on_loss = on_loss
        self._tenants: dict[int, Tenant] = {}
        self._departed: list[tuple[Seat, Instance]] = []
        self._inherited: list[Instance] = []

    def tenant(self, claim: Claim) -> Tenant:
        """Where copies of a model differ in their allocation, that of the latest call holds."""
        tenant = self._tenants.get(id(claim.owner))
        if tenant and tenant.owner() and tenant.request.allocation == claim.allocation:
            return tenant
        try:
            return self._admit(claim)
        except ValueError:
            gc.collect()  # Models that only a cycle keeps alive must not be in the way.
        return self._admit(claim)

    def _admit(self, claim: Claim) -> Tenant:
        self.forget_collected()
        key, request = id(claim.owner), _request(claim)
        requests = {other: x.request for other, x in self._tenants.items()} | {key: request}
        seats = allocate(list(requests.values()), self._cores)
        newcomer = Tenant(weakref.ref(claim.owner, self._on_loss), request)
        self._tenants.setdefault(key, newcomer).request = request
        self._assign(seats)
        return self._tenants[key]

    def forget_collected(self) -> None:
        """Give their cores to the others."""
        if gone := [key for key, tenant in self._tenants.items() if tenant.owner() is None]:
            for key in gone:
                self._depart(self._tenants.pop(key))
            self._assign(allocate([x.request for x in self._tenants.values()], self._cores))

    def _depart(self, tenant: Tenant) -> None:
        self._departed += [(seat, instance) for (_, seat), instance in tenant.instances.items()]
        tenant.instances = {}

    def _assign(self, seats: dict[Request, list[Seat]]) -> None:
        for tenant in self._tenants.values():
            tenant.seats = seats[tenant.request]

    def unload_departed(self, busy: set[Core]) -> bool:
        """Whether all are gone. A back end gets one call at a time about a core, so some wait."""
        for seat, instance in list(self._departed):
            if busy.isdisjoint(seat):
                self._departed.remove((seat, instance))
                instance.close()
        return not self._departed

    def disown_instances(self) -> None:
        """A forked child must neither run nor close its parent's, but may share their weights."""
        for tenant in self._tenants.values():
            self._depart(tenant)
        self._inherited += [instance for _, instance in self._departed]
        self._departed = []

    def close(self) -> None:
        """One failure does not keep the rest from being restored and unloaded."""
        for tenant in self._tenants.values():
            self._depart(tenant)
        with ExitStack() as steps:
            for _, instance in self._departed:
                steps.callback(instance.close)
            for core in self._cores:
                steps.callback(core.restore)


def _request(claim: Claim) -> Request:
    model = claim.owner.model
    name = repr(model.name) if model.name else "a model"
    return Request(name, claim.allocation, model.compilation.get("aipu_cores_used", 1))
