"""`InferenceSession`."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..api.model import Model
from ..core.cpus import MAX_THREADS
from ..core.errors import ArmnnError, InvalidArgumentError
from ..reports.profile_formats import ProfiledRun, chrome_trace, profiled
from ..runtime.stopping import Stopped
from . import errors
from .binding import IOBinding, SessionIOBinding
from .devices import HOST_MEMORY, OrtDevice, OrtEpDevice, OrtMemoryInfo
from .engine import Engine
from .options import RunOptions, SessionOptions
from .providers import CPU, chosen_options, default_load_options, global_options
from .values import ModelMetadata, NodeArg, OrtValue, OrtValueVector, type_string


class InferenceSession:
    """A loaded model. Any number of threads may run it."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str] | Model,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        # Libraries read these three, although they are private in ONNX Runtime too.
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._sess_options = sess_options or SessionOptions()
        self._model = path_or_bytes if isinstance(path_or_bytes, Model) else None
        if self._model_path is None and self._model_bytes is None and self._model is None:
            raise TypeError(f"a model is a path or bytes, not a {type(path_or_bytes).__name__}")
        if self._model_path is not None and not os.path.exists(self._model_path):
            raise errors.NoSuchFile(f"the model {self._model_path} does not exist")
        if self._sess_options._cancelled:
            raise errors.ModelLoadCanceled("the session's options say to cancel its load")
        self._profile_start = time.time_ns() if self._sess_options.enable_profiling else 0
        self._profile: list[ProfiledRun] | None = [] if self._sess_options.enable_profiling else None
        self._load_options: dict[str, Any] | None = None
        self.set_providers(
            providers or self._sess_options._providers, provider_options if providers else None
        )
        if self._sess_options.optimized_model_filepath:
            self._engine.save(self._sess_options)

    @property
    def _sess(self) -> Self:
        """ONNX Runtime's native session, which programs hand to `SessionIOBinding`."""
        return self

    def set_providers(
        self,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Loads the model again if the options differ."""
        chosen = chosen_options(providers, provider_options)
        own_pool = self._sess_options.use_per_session_threads
        threads = self._sess_options.intra_op_num_threads if own_pool else global_options.get("threads", 0)
        options = global_options | {"threads": min(max(threads, 0), MAX_THREADS) or None}
        options |= default_load_options | chosen
        if options != self._load_options:
            source = (
                self._model_bytes or b"" if self._model_path is None else os.path.abspath(self._model_path)
            )
            self._engine = Engine(self._model or source, self._sess_options, options)
        self._load_options, self._provider_options = options, chosen

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        return {CPU: dict(self._provider_options)}

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg(x.name, x.type, list(x.shape)) for x in self._engine.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg(y.name, y.type, list(y.shape)) for y in self._engine.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        defaults = self._engine.description.defaults
        return [NodeArg(name, type_string(dtype), list(shape)) for name, (dtype, shape) in defaults.items()]

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [HOST_MEMORY] * len(self._engine.inputs)

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [HOST_MEMORY] * len(self._engine.outputs)

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        return [OrtEpDevice() for _ in self._engine.inputs]

    create_ortvalue_from_shape_and_type = OrtValue.ortvalue_from_shape_and_type

    def get_modelmeta(self) -> ModelMetadata:
        description: Any = self._engine.description
        return ModelMetadata(dict(description.metadata), **description.header)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[np.ndarray]:
        """Gives the named outputs, or all of them."""
        if run_options is not None:
            for adapter in run_options._adapters:
                input_feed = {**input_feed, **adapter._arrays}
            try:
                return run_options._stop.run(lambda: self.run(output_names, input_feed))
            except Stopped:
                raise errors.Fail("Exiting due to terminate flag being set to true.") from None
        if self._profile is None:
            results = self._results(input_feed)
        else:
            results, events = profiled(lambda: self._results(input_feed))
            self._profile.append(events)
        if not output_names:
            return list(results.values())
        try:
            return [results[name] for name in output_names]
        except KeyError as error:
            raise errors.InvalidArgument(f"Invalid output name: {error}; there are {list(results)}") from None

    def _results(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Feeds are looked into only once the model has refused them, so a usual run pays nothing."""
        try:
            try:
                return self._engine.run(feed)
            except InvalidArgumentError:
                self._check_names(feed)
                raise
        except Stopped:
            raise
        except ArmnnError as error:
            kind = errors.InvalidArgument if isinstance(error, InvalidArgumentError) else errors.Fail
            raise kind(str(error)) from None

    def _check_names(self, feed: Mapping[str, Any]) -> None:
        if not isinstance(feed, Mapping):
            raise TypeError(f"the input feed must be a dict of name to array, not a {type(feed).__name__}")
        names = [x.name for x in self._engine.inputs]
        if missing := [name for name in names if name not in feed]:
            raise ValueError(f"Required inputs ({missing}) are missing from input feed ({list(feed)}).")
        for name in feed.keys() - names - self._engine.description.defaults.keys():
            raise InvalidArgumentError(f"Invalid input name: {name}; the inputs are {names}")

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_with_ortvaluevector(
        self,
        run_options: RunOptions | None,
        feed_names: Sequence[str],
        feeds: OrtValueVector,
        fetch_names: Sequence[str],
        fetches: OrtValueVector,
        fetch_devices: Sequence[OrtDevice],
    ) -> None:
        results = self.run_with_ort_values(
            fetch_names, dict(zip(feed_names, feeds, strict=True)), run_options
        )
        for target, result in zip(fetches, results, strict=False):
            target.update_inplace(result)
        fetches.extend(results[len(fetches) :])

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[np.ndarray], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback(results, user_data, error)`. The error is empty if all went well."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                results, message = self.run(output_names, feed, run_options), ""
            except (ArmnnError, ValueError) as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding | SessionIOBinding, run_options: RunOptions | None = None
    ) -> None:
        try:
            iobinding._run(lambda names, feed: self.run(names, feed, run_options))
        except (ArmnnError, ValueError) as error:
            raise RuntimeError(f"Error in execution: {error}") from None

    def end_profiling(self) -> str:
        """Writes the runs so far as a list of Chrome trace events, and gives the file's name."""
        runs, self._profile = self._profile, None
        if runs is None:
            return ""
        path = f"{self._sess_options.profile_file_prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json"
        events = chrome_trace(runs)["traceEvents"] if runs else []
        Path(path).write_text("[\n" + ",\n".join(map(json.dumps, events)) + "\n]\n")  # an event a line
        return path

    def get_profiling_start_time_ns(self) -> int:
        return self._profile_start

    def get_tuning_results(self) -> list[Any]:
        """ONNX Runtime's CPU provider has none either."""
        return []

    def set_tuning_results(self, results: Sequence[Any], *, error_on_invalid: bool = False) -> None:
        if results and error_on_invalid:
            raise RuntimeError("the CPU provider takes no tuning results")

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """These are hints for other providers."""

    def enable_fallback(self) -> None:
        """There is no other provider to fall back to."""

    def disable_fallback(self) -> None:
        """There is no other provider to fall back to."""
