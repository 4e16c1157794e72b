from tegula._onnxruntime import get_version_string
from tegula._onnxruntime import package_name as package_name

__version__ = get_version_string()
