"""Past each limit, the refusal comes in a process that has little memory and time."""

import json
import shutil
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib

import numpy as np
import pytest
import tifffile
from samples import noise

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps memory in Linux's way")

# Runs each command with 500 MB and 10 s of processor time more than starting up took.
CAPPED = """
import json, re, resource, sys, time
import fewlabel.fit
from fewlabel.cli import main

used = 1024 * int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1])
resource.setrlimit(resource.RLIMIT_DATA, (used + 500 * 10**6, -1))
for arguments in json.loads(sys.argv[1]):
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 10, -1))
    try:
        main(arguments)
    except SystemExit as stop:
        print(json.dumps(stop.code))
"""


def huge_png(path, depth):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, depth, 2, 0, 0, 0)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(b"0")))
    return path


def huge_tiff(path, shape):
    tile = zlib.compress(bytes(1024 * 1024 * 2))
    tiles = (tile for _ in range(np.prod(shape) // 2**20))
    tifffile.imwrite(path, tiles, shape=shape, dtype="u2", tile=(1024, 1024), compression="zlib")
    return path


def huge_zip(path):
    with zipfile.ZipFile(path, "w") as zipped:
        for name in ("images.npy", "a.png", "b.png"):
            zipped.writestr(name, b"0")
            zipped.getinfo(name).file_size = 2 * 10**9
    return path


def huge_tar(path):
    member = tarfile.TarInfo("a.png")
    member.size = 5 * 10**9
    path.write_bytes(member.tobuf())
    return path


def test_each_limit(model, data, tmp_path):
    def changed(name, part, **values):
        folder = shutil.copytree(model, tmp_path / name)
        description = json.loads((folder / "model.json").read_text())
        (description["branches"][0] | description)[part].update(values)
        (folder / "model.json").write_text(json.dumps(description))
        return ["evaluate", folder, data]

    def predict(images):
        return ["predict", model, images, "--out", tmp_path / "out.csv"]

    np.savez(tmp_path / "classes.npz", images=noise(2001, 8, 8), labels=np.arange(2001))
    cases = [
        ("170 million pixels", predict(huge_png(tmp_path / "8.png", 8))),
        ("170 million pixels", predict(huge_png(tmp_path / "16.png", 16))),
        ("170 million pixels", predict(huge_tiff(tmp_path / "wide.tif", (2**15, 2**15)))),
        ("and 2 GB", predict(huge_tiff(tmp_path / "deep.tif", (16, 2**13, 2**13)))),
        *(("over 4 GB", predict(huge_zip(tmp_path / f"a.{x}"))) for x in ("zip", "npz", "xlsx")),
        ("over 4 GB", predict(huge_tar(tmp_path / "a.tar"))),
        ("limit is 2,000", ["fit", tmp_path / "classes.npz", "--out", tmp_path / "m"]),
        ("200,000,000 weights", changed("a", "network", notation="FC16000-FC16000", size=8)),
        ("500 layers", changed("b", "network", notation="BN-" * 10**5 + "FC2")),
        ("16,384 maps", changed("c", "network", notation="FC999999")),
        ("for each pixel", changed("d", "network", notation="C1(S1P0)@16000")),
        ("from 8 to 1,024", changed("e", "network", size=10**6)),
        ("from 8 to 1,024", changed("f", "preprocessing", size=10**6)),
        ("10,000,000 bytes", changed("g", "settings", padding="x" * 10**7)),
    ]
    commands = json.dumps([arguments for _, arguments in cases], default=str)
    process = subprocess.run(
        [sys.executable, "-c", CAPPED, commands], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    for (expected, _), message in zip(cases, process.stdout.splitlines(), strict=True):
        assert expected in message
