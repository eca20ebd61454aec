from batchyard_scheduler.framework.plugin import Binding, BuiltIn


class DirectBinder(BuiltIn):
    """Creates the pod with its node set, in one write."""

    name = "direct-binder"

    async def bind(self, binding: Binding) -> bool:
        await binding.create()
        return True
