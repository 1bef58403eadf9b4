# ruff: noqa: F821 (lit defines `config` and `lit_config`)
"""A test that needs an optional tool names it: `// REQUIRES: mlir-opt, jax`."""

import importlib.util
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import lit.formats

root = Path(__file__).resolve().parent.parent
config.name = "nanpass"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["Inputs"]
config.test_source_root = str(root / "filecheck")
config.test_exec_root = str(root / "build" / "lit")

llvm_folders = [folder for folder in ["/usr/lib/llvm-22/bin"] if os.path.isdir(folder)]
path = os.pathsep.join([sysconfig.get_path("scripts"), *llvm_folders, os.environ.get("PATH", "")])
config.environment.update(PATH=path, OPENBLAS_NUM_THREADS="1")
config.substitutions += [("%python", sys.executable), ("%root", str(root))]

programs = ("mlir-opt", "mlir-runner", "mlir-translate", "opt")
packages = {"jax": "jax", "iree": "iree", "torch-mlir": "torch_mlir", "scipy": "scipy"}
found = {name: shutil.which(name, path=path) for name in programs}
found |= {feature: importlib.util.find_spec(package) for feature, package in packages.items()}
if found["mlir-runner"]:
    libraries = Path(found["mlir-runner"]).resolve().parent.parent / "lib"
    utilities = [
        str(file)
        for name in ("", "c_")
        for file in sorted(libraries.glob(f"libmlir_{name}runner_utils.*"))[:1]
    ]
    config.substitutions += [("%mlir_lib", str(libraries)), ("%runner_libraries", ",".join(utilities))]

# What nanpass itself can read with.
found["stablehlo-reader"] = found["jax"] or found["iree"]
found["mlir-reader"] = found["iree"] or found["torch-mlir"] or found["mlir-opt"]

config.available_features.update(feature for feature, where in found.items() if where)
missing = sorted(feature for feature, where in found.items() if not where)
if missing and os.environ.get("NANPASS_REQUIRE_TOOLS"):
    lit_config.fatal(f"NANPASS_REQUIRE_TOOLS is set, but these are not installed: {', '.join(missing)}")
