"""A measurement as named (rows, columns) arrays, and those as CSV, VTK, HDF5 or NPZ."""

import io
import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

import flowkit
from flowkit.io.files import decoding, opened
from flowkit.measurement.result import FLAGS, Measurement
from flowkit.measurement.settings import MeasureSettings

SCHEMA = "flowkit.measurement/1"
Table = dict[str, np.ndarray]
_COLUMNS = {
    "length": "x y",
    "flow": "u v sigma_u sigma_v",
    "gradient": "du_dx du_dy dv_dx dv_dy vorticity divergence",
    "1": "exx eyy exy e1 e2",
    "resolution": "resolution_x resolution_y",
    "flag": "flag",
}
"""In the files' order, by their kind of unit."""


def table_of(found: Measurement) -> Table:
    rows, columns = found.flag.shape
    strain = found.strain[..., [0, 1, 0], [0, 1, 1]]
    parts = (
        *np.meshgrid(found.x, found.y),
        *(found.flow, found.sigma, found.gradient, found.vorticity, found.divergence),
        *(strain, found.principal_strain, found.resolution, found.flag),
    )
    planes = [one for part in parts for one in part.reshape(rows, columns, -1).transpose(2, 0, 1)]
    return dict(zip(" ".join(_COLUMNS.values()).split(), planes, strict=True))


def record_of(settings: MeasureSettings, step: int) -> dict[str, Any]:
    """What a reader must know of the numbers."""
    units = settings.units | {"resolution": settings.units["length"]}
    return {
        "schema": SCHEMA,
        "flowkit": flowkit.__version__,
        "u_and_v": "velocity" if settings.dt else "displacement",
        "strain": settings.strain,
        "y_axis": "up" if settings.y_up else "down",
        "origin": f"the centre of the {'bottom' if settings.y_up else 'top'} left pixel",
        "pixel_size_m": settings.pixel_size,
        "dt_s": settings.dt,
        "incompressible": settings.incompressible,
        "step_px": step,
        "units": {
            name: units.get(kind, "1") for kind, names in _COLUMNS.items() for name in names.split()
        },
        "flag": FLAGS,
    }


def encoded(table: Table, record: dict[str, Any], suffix: str) -> bytes:
    """The file's content. All formats but CSV hold the record's facts too."""
    stream = io.BytesIO()
    if suffix == ".csv":
        rows = np.stack([one.ravel() for one in table.values()], 1)
        formats = ["%.10g" if name in "xy" else "%.7g" for name in table]
        np.savetxt(stream, rows, formats, ",", header=",".join(table), comments="")
    elif suffix == ".npz":
        np.savez(stream, record=json.dumps(record), allow_pickle=False, **table)
    elif suffix == ".h5":
        import h5py

        with h5py.File(stream, "w") as file:
            file.attrs.update({key: record[key] for key in ("schema", "strain", "y_axis")})
            file.attrs["record"] = json.dumps(record)
            for name, values in table.items():
                file.create_dataset(name, data=values).attrs["units"] = record["units"].get(
                    name, "1"
                )
    else:
        stream.writelines(_vtk(table, record))
    return stream.getvalue()


def read_columns(path: Path, names: Collection[str]) -> Table:
    """Some columns of a file that `encoded` made, flat, with the image's top row first."""
    with opened(path) as stream, decoding("measurement"):
        if path.suffix == ".csv":
            header = stream.readline().decode().strip().split(",")
            values = np.loadtxt(
                stream, delimiter=",", usecols=list(map(header.index, names)), ndmin=2
            )
            return dict(zip(names, values.T, strict=True))
        if path.suffix == ".vtk":
            content = stream.read()
            columns, rows = map(int, re.findall(rb"DIMENSIONS (\d+) (\d+)", content[:512])[0])
            heads = {name: f"\n{name} 1 {rows * columns} float\n".encode() for name in names}
            way = -1 if b"y up" in content[:256] else 1
            return {
                name: np.frombuffer(content, ">f4", rows * columns, content.index(head) + len(head))
                .reshape(rows, columns)[::way]
                .ravel()
                for name, head in heads.items()
            }
        import h5py

        with h5py.File(stream) if path.suffix == ".h5" else np.load(stream) as file:
            return {name: file[name][:].ravel() for name in names}


def _vtk(table: Table, record: dict[str, Any]) -> list[bytes]:
    """Legacy binary structured points, whose rows run toward greater y."""
    way, units = -1 if record["y_axis"] == "up" else 1, record["units"]
    (rows, columns), spacing = table["x"].shape, record["step_px"] * (record["pixel_size_m"] or 1)
    arrays = {name: values[::way] for name, values in table.items() if name not in "xy"}
    vectors = np.dstack([arrays["u"], arrays["v"], np.zeros((rows, columns))])
    head = (
        f"# vtk DataFile Version 3.0\n{SCHEMA}; x and y in {units['x']}, y {record['y_axis']}; "
        f"u and v in {units['u']}; gradients in {units['vorticity']}; {record['strain']} strain\n"
        f"BINARY\nDATASET STRUCTURED_POINTS\nDIMENSIONS {columns} {rows} 1\n"
        f"ORIGIN 0 {table['y'].min():.10g} 0\nSPACING{3 * f' {spacing:.10g}'}\n"
        f"POINT_DATA {rows * columns}\nVECTORS {record['u_and_v']} float\n"
    )
    parts = [head.encode(), vectors.astype(">f4").tobytes(), b"\nFIELD fields %d" % len(arrays)]
    for name, values in arrays.items():
        parts += [f"\n{name} 1 {values.size} float\n".encode(), values.astype(">f4").tobytes()]
    return [*parts, b"\n"]
