"""One back end's cores, and each model's allocation of them."""

import gc
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from axfuse.runtime.backends.base import Backend, Device, Instance
from axfuse.runtime.scheduler.allocation import Assignment, Request, allocate
from axfuse.runtime.scheduler.cores import Core, CoreGroup
from axfuse.runtime.scheduler.leases import Binding, Lease


@dataclass(eq=False)
class Allocation:
    """The cores that a lease may run on, and the segments that it has loaded there."""

    lease: weakref.ref[Lease]
    request: Request
    groups: Sequence[CoreGroup] = ()
    instances: dict[tuple[Hashable, CoreGroup], Instance] = field(default_factory=dict)


class Pool:
    """The scheduler's lock guards it. `on_expiry` is called when a lease is garbage collected."""

    def __init__(
        self, backend: Backend, devices: Sequence[Device], on_expiry: Callable[[object], None]
    ) -> None:
        self._cores = [Core(backend, x, index) for x in devices for index in range(x.cores)]
        self._on_expiry = on_expiry
        self._allocations: dict[int, Allocation] = {}
        self._retired: list[tuple[CoreGroup, Instance]] = []
        self._inherited: list[Instance] = []

    def allocation(self, binding: Binding) -> Allocation:
        """Where copies of a model differ in their allocation, that of the latest call holds."""
        allocation = self._allocations.get(id(binding.lease))
        if (
            allocation
            and allocation.lease()
            and allocation.request.core_allocation == binding.core_allocation
        ):
            return allocation
        try:
            return self._admit(binding)
        except ValueError:
            gc.collect()  # A deleted model in a reference cycle may still hold cores.
        return self._admit(binding)

    def _admit(self, binding: Binding) -> Allocation:
        self.drop_expired()
        key, request = id(binding.lease), _request(binding)
        requests = {other: x.request for other, x in self._allocations.items()} | {key: request}
        assignment = allocate(list(requests.values()), self._cores)
        new = Allocation(weakref.ref(binding.lease, self._on_expiry), request)
        self._allocations.setdefault(key, new).request = request
        self._assign(assignment)
        return self._allocations[key]

    def drop_expired(self) -> None:
        """Give the cores of expired leases to the other models."""
        if expired := [key for key, x in self._allocations.items() if x.lease() is None]:
            for key in expired:
                self._retire(self._allocations.pop(key))
            self._assign(allocate([x.request for x in self._allocations.values()], self._cores))

    def _retire(self, allocation: Allocation) -> None:
        self._retired += [(group, x) for (_, group), x in allocation.instances.items()]
        allocation.instances = {}

    def _assign(self, assignment: Assignment) -> None:
        for allocation in self._allocations.values():
            allocation.groups = assignment[allocation.request]

    def unload_retired(self, busy: set[Core]) -> bool:
        """Close retired instances, except on busy cores. Says whether all are closed."""
        for group, instance in list(self._retired):
            if busy.isdisjoint(group):
                self._retired.remove((group, instance))
                instance.close()
        return not self._retired

    def abandon_instances(self) -> None:
        """After a fork: keep the parent's instances alive for their weights, but never use them."""
        for allocation in self._allocations.values():
            self._retire(allocation)
        self._inherited += [instance for _, instance in self._retired]
        self._retired = []

    def close(self) -> None:
        """One failure does not keep the rest from being restored and unloaded."""
        for allocation in self._allocations.values():
            self._retire(allocation)
        with ExitStack() as steps:
            for _, instance in self._retired:
                steps.callback(instance.close)
            for core in self._cores:
                steps.callback(core.restore)


def _request(binding: Binding) -> Request:
    model = binding.lease.model
    name = repr(model.name) if model.name else "a model"
    return Request(name, binding.core_allocation, model.compilation.get("aipu_cores_used", 1))
