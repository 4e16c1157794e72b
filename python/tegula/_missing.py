"""The parts of ONNX Runtime that Tegula lacks. They can be imported and named in annotations, but refuse any use."""

from typing import Any, NoReturn

from ._errors import unsupported


class _Refusing(type):
    def __call__(cls, *arguments: Any, **options: Any) -> NoReturn:
        raise unsupported(f"{cls.__name__} is not supported: {cls.__doc__}")

    def __getattr__(cls, name: str) -> Any:
        """Static factory methods raise the same error."""
        if name.startswith("_"):
            raise AttributeError(name)
        return cls


def missing(name: str, reason: str) -> Any:
    return _Refusing(name, (), {"__doc__": reason})


_LORA = "feed an adapter's weights as inputs"
_COMPILED = "Tegula compiles a model as it loads it"
_PLUGIN = "Tegula's providers are built in"

AdapterFormat = missing("AdapterFormat", _LORA)
LoraAdapter = missing("LoraAdapter", _LORA)
ModelCompiler = missing("ModelCompiler", _COMPILED)
ModelPackage = missing("ModelPackage", "load the package's ONNX file")
OrtSyncStream = missing("OrtSyncStream", "a run returns when its outputs are there")
SparseTensor = missing("SparseTensor", "inputs and outputs are dense")
register_execution_provider_library = missing("register_execution_provider_library", _PLUGIN)
unregister_execution_provider_library = missing("unregister_execution_provider_library", _PLUGIN)
