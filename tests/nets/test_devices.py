from tests.helpers import run_python

FLAGS = """
import torch
from flowkit.nets.devices import computing_in

backends, cudnn = torch.backends, torch.backends.cudnn

def flags():
    # As they read now, and as they follow each global setting.
    seen, usual = [], backends.fp32_precision
    for backends.fp32_precision in ("ieee", "tf32", usual):
        seen += [cudnn.fp32_precision, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision]
    return seen

for flag, value in [(cudnn, "none"), (backends, "tf32"), (backends, "ieee"), (cudnn.conv, "tf32")]:
    flag.fp32_precision = value
    before = flags()
    with computing_in("float32", torch.device("cpu")):
        assert cudnn.conv.fp32_precision == "ieee"
    assert flags() == before, (flag, value)
"""


def test_cudnn_flags_are_left_as_they_were():
    finished = run_python(FLAGS)
    assert finished.returncode == 0, finished.stderr
