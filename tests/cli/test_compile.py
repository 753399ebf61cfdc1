import subprocess
import sys

from tests.helpers import ROOT


def test_compile_reaches_every_kernel():
    code = """if True:
        import importlib, pkgutil
        from numba.core.dispatcher import Dispatcher
        import flowkit
        from flowkit_cli.app import main

        assert main(["compile"]) == 0
        found = pkgutil.walk_packages(flowkit.__path__, "flowkit.")
        values = [v for one in found for v in vars(importlib.import_module(one.name)).values()]
        compiled = {value for value in values if isinstance(value, Dispatcher)}
        # What another kernel calls is part of that kernel's machine code.
        inner = {name for one in compiled for name in one.py_func.__code__.co_names}
        kernels = {one for one in compiled if not one.targetoptions.get("forceinline")}
        assert len(kernels) > 40
        print(sorted({one.py_func.__name__ for one in kernels if not one.signatures} - inner))
    """
    finished = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True
    )
    assert finished.stdout.splitlines()[-1:] == ["[]"], finished.stdout + finished.stderr


def test_the_second_process_compiles_only_what_a_first_run_needs():
    code = """if True:
        import gc
        from numba.core.registry import CPUDispatcher
        from skimage.data import astronaut
        import flowkit
        from flowkit.classical.flow.warm_up import warm_up

        def loaded():
            kernels = [one for one in gc.get_objects() if type(one) is CPUDispatcher]
            kernels = [one for one in kernels if one.targetoptions.get("nogil")]
            kernels = [one for one in kernels if not one.targetoptions.get("forceinline")]
            return sum(len(one.signatures) for one in kernels)

        photo = astronaut()
        first, second = photo[:128, :160].copy(), photo[2:130, 3:163]
        first[40:60, 40:60] = 255  # An object to search for.
        flowkit.FilterFlow(threads=1).estimate(first, second)
        before = loaded()
        warm_up()
        assert loaded() == before > 20
    """
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
