"""One step of a model as an ONNX graph. The ONNX packages are imported only when it is used."""

from co_nystrom.deploy.onnx.export import export_onnx
from co_nystrom.deploy.onnx.stream import OnnxStream
from co_nystrom.deploy.step import ExportError

__all__ = ["ExportError", "OnnxStream", "export_onnx"]
