"""A fuzzing target for the .flo and PFM parsers.

    pip install atheris
    python tests/io/fuzz_fields.py -max_total_time=60

Any bytes must give an `InputError`, or a field that survives being written and read again.
"""

import io
import struct
import sys
import warnings

import numpy as np

from flowkit import InputError
from flowkit.io.fields import decode_field, field_parts
from flowkit.io.formats import flo, pfm, samples

SEEDS = [
    b"PIEH" + struct.pack("<ii4f", 2, 1, 1.5, -2, 1e10, 0),
    b"Pf\n1 2\n-1.0\n" + struct.pack("<2f", 3, np.inf),
    b"PF\r\n1 1\r\n1\r\n" + struct.pack(">3f", 3, -4, 0),
]


def parses(content):
    """Whether either parser accepts the bytes."""
    accepted = False
    for name in ("a.flo", "a.pfm"):
        with warnings.catch_warnings(action="error"):
            try:
                field = decode_field(name, io.BytesIO(content))
            except InputError:
                continue
            again = decode_field(name, io.BytesIO(b"".join(field_parts(name, field))))
        assert field.dtype == np.float32
        assert 0 < field.nbytes < len(content)
        assert not np.isinf(field).any()
        assert np.array_equal(field, again, equal_nan=True)
        accepted = True
    return accepted


if __name__ == "__main__":
    import tempfile
    from pathlib import Path

    import atheris

    for function in (flo.decode, pfm.decode, samples.read_rest, samples.check_size):
        atheris.instrument_func(function)
    corpus = Path(tempfile.mkdtemp(prefix="flowkit-corpus-"))
    for number, seed in enumerate(SEEDS):
        (corpus / str(number)).write_bytes(seed)
    atheris.Setup([*sys.argv, str(corpus)], parses)
    atheris.Fuzz()
