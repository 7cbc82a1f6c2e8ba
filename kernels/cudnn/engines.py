"""The engines that support a graph, each with an execution plan."""

from contextlib import suppress
from ctypes import addressof, c_void_p

import cupy

from .backend import Descriptor, RejectedError, call_library, get_handle
from .constants import HEURISTIC_MODES, Attribute, Kind, Note

_MAX_NOTES = 32


class Plan:
    """Called as an instance's function."""

    def __init__(self, graph, config, notes):
        self._notes, self._graph = notes, graph
        self._descriptor = Descriptor(Kind.PLAN, plan_handle=get_handle(), plan_config=config)
        (self._workspace_bytes,) = self._descriptor.read_values(Attribute.PLAN_WORKSPACE_SIZE)

    def __call__(self, problem, t, device):
        graph = self._graph
        if Note.REDUCED_PRECISION_REDUCTION in self._notes:
            device.skip_tolerance("the engine declares a reduction in reduced precision")
        pointers = {tensor_id: getattr(t, name).data.ptr for name, tensor_id in graph.tensor_ids.items()}
        pointers |= {tensor_id: addressof(scalar) for tensor_id, scalar in graph.scalars.items()}
        pack = Descriptor(
            Kind.VARIANT_PACK,
            pack_ids=list(pointers),
            pack_pointers=list(pointers.values()),
            pack_workspace=device.scratch(self._workspace_bytes).data.ptr if self._workspace_bytes else None,
        )
        call_library("cudnnSetStream", get_handle(), c_void_p(cupy.cuda.get_current_stream().ptr))
        call_library("cudnnBackendExecute", get_handle(), self._descriptor, pack)


def create_plans(graph, excluded_notes):
    """Yields each engine's index and the plan of its first configuration that cuDNN accepts, best engine first."""
    finished = set()
    for config in _list_configs(graph.descriptor, finished):
        (engine,) = config.read_descriptors(Attribute.CONFIG_ENGINE, Kind.ENGINE, 1)
        (index,) = engine.read_values(Attribute.ENGINE_INDEX)
        numbers = engine.read_values(Attribute.ENGINE_NUMERICAL_NOTES, _MAX_NOTES)
        notes = {note for note in Note if note in numbers}
        if index in finished or notes & excluded_notes:
            continue
        try:
            plan = Plan(graph, config, notes)
        except RejectedError:
            continue
        finished.add(index)
        yield index, plan


def _list_configs(graph, finished):
    """Those that the heuristics suggest, then the default of each engine whose index is not in `finished`."""
    for mode in HEURISTIC_MODES:
        with suppress(RejectedError):
            heuristic = Descriptor(Kind.HEURISTIC, heuristic_graph=graph, heuristic_mode=mode)
            yield from heuristic.read_descriptors(Attribute.HEURISTIC_RESULTS, Kind.ENGINE_CONFIG)
    for index in range(*graph.read_values(Attribute.GRAPH_ENGINE_COUNT)):
        if index not in finished:
            with suppress(RejectedError):
                engine = Descriptor(Kind.ENGINE, engine_graph=graph, engine_index=index)
                yield Descriptor(Kind.ENGINE_CONFIG, config_engine=engine)
