import errno
import io
import multiprocessing
import os
import signal
import struct
import tracemalloc
import zipfile

import pytest

from axfuse.runtime import FormatError, op
from axfuse.runtime.formats import archive, limits, manifest
from support.files import AXE, AXM, members_of, zipped

MEMBERS = {"manifest.toml": b"a = 1\n", "mod\u00e8le \u6a21\u578b.axm": bytes(range(256)) * 4}
DIRECTORY_ENTRY = b"PK\x01\x02"
FLAGS, METHOD, SIZE, OFFSET = 8, 10, 24, 42
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals, links or permissions")


def unpack(content):
    return archive.unpack(io.BytesIO(content))


def patched(content, field, layout, value):
    """With one field of the last member's directory entry overwritten."""
    content = bytearray(content)
    struct.pack_into(layout, content, content.rindex(DIRECTORY_ENTRY) + field, value)
    return bytes(content)


def link(name):
    entry = zipfile.ZipInfo(name)
    entry.external_attr = 0o120777 << 16
    return entry


@pytest.mark.parametrize("prefix", ["", "./", "folder/", "./folder/", "folder\\"])
def test_an_ordinary_tool_may_zip_the_members_again(prefix):
    clutter = [f"{prefix}.DS_Store", "__MACOSX/", "__MACOSX/folder/._manifest.toml", prefix or "a/"]
    entries = [(name, b"") for name in clutter] + [(prefix + k, v) for k, v in MEMBERS.items()]
    assert unpack(zipped(entries, zipfile.ZIP_DEFLATED)) == MEMBERS


def test_a_name_may_be_utf8_without_saying_so():
    assert unpack(zipped([("xx.axm", b"1")]).replace(b"xx", "\u00e8".encode())) == {
        "\u00e8.axm": b"1"
    }


@pytest.mark.parametrize(
    ("name", "message"),
    [
        *((x, "leaves the archive") for x in ("../x", "a/../../x", "/x", "..\\x", "C:\\x", "../")),
        *((x, "repeated") for x in ("manifest.toml", "./manifest.toml", ".\\manifest.toml")),
        (link("x"), "link or a special file"),
    ],
)
def test_a_bad_member_is_named(name, message):
    with pytest.raises(FormatError, match=message):
        unpack(zipped([*MEMBERS.items(), (name, b"")]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ((FLAGS, "<H", 1), "encrypted"),
        ((METHOD, "<H", zipfile.ZIP_LZMA), "compression method"),
        ((OFFSET, "<I", 0), "overlaps"),
        ((SIZE, "<I", 2**31), "ZIP bomb"),
        ((SIZE, "<I", 2000), "cut short"),
        ((SIZE, "<I", 0), "CRC"),
    ],
)
def test_a_directory_that_lies_is_refused(change, message):
    with pytest.raises(FormatError, match=message):
        unpack(patched(zipped(MEMBERS.items()), *change))


@pytest.mark.parametrize("path", [AXM, AXE], ids=["axm", "axe"])
def test_every_truncation_is_refused(path):
    """A package that lost its end must not pass for the model inside it."""
    content = path.read_bytes()
    for size in range(len(content)):
        with pytest.raises(FormatError, match="cut short"):
            unpack(content[:size])


def test_bombs_are_refused_before_they_are_unpacked():
    bomb = zipped([("zeros", bytes(limits.FREELY_UNPACKED + 1))], zipfile.ZIP_DEFLATED)
    half = zipped([("zeros", bytes(limits.FREELY_UNPACKED // 2))], zipfile.ZIP_DEFLATED)
    cases = [
        ("ZIP bomb", bomb),
        ("ZIP bomb", zipped([("a.axm", half), ("b.axm", half)])),
        ("CRC", patched(bomb, SIZE, "<I", 10)),
        ("bytes of manifest", zipped([("pipeline.toml", bytes(5 * limits.MIB))], 8)),
        ("bytes of ZIP directory", zipped((f"{i:060000}", b"") for i in range(80))),
    ]
    for message, content in cases:
        tracemalloc.start()
        with pytest.raises(FormatError, match=message):
            unpack(content)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < limits.MIB


def test_what_could_not_be_read_is_not_packed():
    with pytest.raises(FormatError, match="10,001 members, and the limit is 10,000"):
        archive.pack({str(number): b"" for number in range(10_001)})
    with pytest.raises(FormatError, match=r"cannot hold a member called '\._x\.axm'"):
        archive.pack(MEMBERS | {"._x.axm": b""})


@posix
@pytest.mark.parametrize("make", [lambda x: os.mkfifo(x), lambda x: x.symlink_to(AXM)])
def test_a_folder_holds_only_plain_files(tmp_path, make):
    archive.write_folder(tmp_path / "model", members_of(AXM))
    (weights := tmp_path / "model" / "step1.bin").unlink()
    make(weights)
    with pytest.raises(FormatError, match=r"step1\.bin' is a link or a special file"):
        op.load(tmp_path / "model")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_manifest_may_come_from_any_editor(encoding):
    text = f'name = "\u6a21{".a" * 200}"\r\n# {"." * 200}\r\nsizes = [{"0.5, " * 200}]\r\n'
    entries = manifest.parse_toml(text.encode(encoding), "m")
    assert entries == {"name": "\u6a21" + ".a" * 200, "sizes": [0.5] * 200}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"a = " + b"[" * 100_000, "nesting"),
        (b"a = " + b"[" * 101 + b"]" * 101, "nesting"),
        (b"a." * 1_000_000 + b"a = 1", "nesting"),
        (b'"a".' * 500_000 + b"a = 1", "nesting"),
        (b'\\"' * 1_000_000, "not valid TOML"),
        (b"a = 0x" + b"f" * 10_000, "64 bits"),
        (b"a = '\xe8'", "save it as UTF-8"),
    ],
    ids=lambda x: x[:10],
)
def test_a_manifest_cannot_exhaust_the_parser(text, message):
    with pytest.raises(FormatError, match=message):
        manifest.parse_toml(text, "m")


@posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("folder", [False, True], ids=["file", "folder"])
@pytest.mark.parametrize("fault", ["kill", "full disk"])
def test_an_interrupted_write_leaves_the_old_content_whole(tmp_path, fault, folder):
    import resource

    def write():
        if fault == "kill":
            os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        else:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        try:
            archive.write_folder(path, {"a": new}) if folder else archive.write_file(path, new)
        except OSError as error:
            os._exit(error.errno)

    path, new = tmp_path / "out", bytes(5000)
    archive.write_file(old := path / "a" if folder else path, b"old")
    child = multiprocessing.get_context("fork").Process(target=write)
    child.start()
    child.join(60)
    assert old.read_bytes() == b"old"
    assert child.exitcode == (-signal.SIGKILL if fault == "kill" else errno.EFBIG)
    if fault == "full disk":
        assert list(tmp_path.iterdir()) == [path]


@posix
def test_a_replaced_file_keeps_its_permissions(tmp_path):
    archive.write_file(path := tmp_path / "private.axm", b"old")
    path.chmod(0o640)
    archive.write_file(path, b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o640)
