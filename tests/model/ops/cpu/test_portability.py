"""The kernels are written once, for vectors of any width. Here they are built for machines other than this one."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite.binding import get_host_cpu_features

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="cross-compiles from x86-64")

AVX2 = "+avx,+avx2,+f16c,+fma,+sse2"
AVX512 = f"{AVX2},+avx512f,+avx512bw"
ARM = "+neon,+dotprod"
OP_TESTS = [str(Path(__file__).with_name(name)) for name in ("test_backend.py", "test_integers.py")]

# Stops at IR, which knows no processor, and hands that to another target's optimizer and code generator.
CROSS_COMPILE = """
import sys
import llvmlite.binding as llvm
from numba.core import config

triple, cpu, features = sys.argv[1:]
own_features, config.CPU_FEATURES = config.CPU_FEATURES, features
from tercet.model.ops.cpu import linking, simd
config.CPU_FEATURES = own_features
from tercet.model.ops.cpu import team

entry = linking.kernel(team._work)
entry.compile(team.WORK_SIGNATURE)
module = llvm.parse_assembly(entry.inspect_llvm(entry.signatures[0]))
module.triple = triple
llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
machine = llvm.Target.from_triple(triple).create_target_machine(cpu=cpu, opt=3)
module.data_layout = str(machine.target_data)
passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(3))
passes.getModulePassManager().run(module, passes)
print(simd.LANES, machine.emit_assembly(module))
"""


def python(*arguments, **variables):
    environment = os.environ | variables
    result = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize(
    ("cpu", "features"), [("haswell", AVX2), pytest.param("x86-64", "+sse2", marks=pytest.mark.full)]
)
def test_every_op_is_right_when_built_for(cpu, features):
    if not all(get_host_cpu_features()[feature[1:]] for feature in features.split(",")):
        pytest.skip("this machine cannot run that code")
    if features == AVX2 and not get_host_cpu_features()["avx512f"]:
        pytest.skip("the other tests run that build here")
    assert " passed" in python("-m", "pytest", "-q", *OP_TESTS, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features)


@pytest.mark.full
@pytest.mark.parametrize("features", [f"{AVX512},+avx512vnni", AVX512, ARM])
def test_every_op_is_right_with_the_emulated_instructions_of(features):
    plugin = "-p", "tests.model.ops.cpu.emulation"
    report = python("-m", "pytest", "-q", *plugin, *OP_TESTS, EMULATED_FEATURES=features)
    assert " passed" in report and "skipped" not in report


@pytest.mark.full
@pytest.mark.parametrize(
    ("triple", "cpu", "features", "lanes", "instructions"),
    [
        ("x86_64-unknown-linux-gnu", "znver4", f"{AVX512},+avx512vnni", 32, ["zmm", "vpdpbusd"]),
        ("x86_64-unknown-linux-gnu", "skylake-avx512", AVX512, 32, ["zmm", "vpmaddubsw"]),
        ("x86_64-unknown-linux-gnu", "alderlake", f"{AVX2},+avxvnni", 16, ["ymm", "vpdpbusd"]),
        ("aarch64-unknown-linux-gnu", "neoverse-n1", ARM, 16, ["fmla", "sdot"]),
    ],
)
def test_the_kernels_compile_to_vector_code_for(triple, cpu, features, lanes, instructions):
    assembly = python("-c", CROSS_COMPILE, triple, cpu, features)
    assert assembly.startswith(f"{lanes} ") and all(assembly.count(one) > 500 for one in instructions)
