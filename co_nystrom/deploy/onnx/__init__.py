"""One step of a model as an ONNX graph. The ONNX packages are imported only when it is used."""
