from __future__ import annotations

import hashlib
import io
import os
import tarfile
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import PurePath

from fixture import Case
from isolate_sandbox import DeniedError, NotFoundError


class FileTest(Case):
    def test_text_and_bytes(self) -> None:
        sandbox, name = self.sandbox(), "a folder/é?&=#%+.txt"
        sandbox.write_file(name, "é\r\n")
        self.assertEqual((sandbox.read_file(name), (self.workspace / name).read_bytes()), ("é\r\n", b"\xc3\xa9\r\n"))
        for content in b"", bytes(range(256)):
            sandbox.write_file(PurePath("/tmp/bytes"), content)
            self.assertEqual(sandbox.read_bytes("/tmp/bytes"), content)
        self.assertRaises(UnicodeDecodeError, sandbox.read_file, "/tmp/bytes")
        self.assertRaises(NotFoundError, sandbox.read_file, "missing")
        self.assertRaises(FileNotFoundError, sandbox.read_file, "missing")

    def test_ranges(self) -> None:
        sandbox = self.sandbox()
        sandbox.write_file("digits", "0123456789")
        for offset, length, wanted in (2, 3, b"234"), (7, None, b"789"), (8, 5, b"89"), (0, 0, b""), (10, 1, b""):
            self.assertEqual(sandbox.read_bytes("digits", offset=offset, length=length), wanted)

    def test_a_large_file_is_streamed_both_ways(self) -> None:
        sandbox, content, digest = self.sandbox(), os.urandom(1 << 20) * 12, hashlib.sha256()
        sandbox.write_file("large", io.BytesIO(content))
        for chunk in sandbox.read_chunks("large"):
            self.assertLess(len(chunk), 1 << 20)
            digest.update(chunk)
        self.assertEqual(digest.digest(), hashlib.sha256(content).digest())
        # A download that is left halfway must not be taken for the next call's answer.
        next(sandbox.read_chunks("large"))
        self.assertEqual(sandbox.stat("large").size, len(content))

    def test_a_source_that_fails_leaves_the_file_as_it_was(self) -> None:
        def pieces() -> Iterator[bytes]:
            yield b"half"
            raise ConnectionResetError("the source's own")

        sandbox = self.sandbox()
        sandbox.write_file("file", "whole")
        self.assertRaisesRegex(ConnectionResetError, "source's own", sandbox.write_file, "file", pieces())
        sandbox.close()
        self.assertEqual((self.workspace / "file").read_text(), "whole")

    def test_content_of_the_wrong_type_leaves_the_file_as_it_was(self) -> None:
        sandbox = self.sandbox()
        sandbox.write_file("file", "whole")
        for content in None, 1, PurePath("file"), io.StringIO("text"), {"key": "value"}:
            self.assertRaises(TypeError, sandbox.write_file, "file", content)
        self.assertEqual(sandbox.read_file("file"), "whole")

    def test_names(self) -> None:
        sandbox = self.sandbox()
        sandbox.make_dir("a/b")
        sandbox.run("printf 123 >a/f; chmod 640 a/f; touch -d @86400 a/f; ln -s f a/link", check=True)
        kinds = [(entry.name, entry.type) for entry in sandbox.list_dir("a")]
        self.assertEqual(kinds, [("b", "dir"), ("f", "file"), ("link", "symlink")])
        info = sandbox.stat("a/f")
        self.assertEqual((info.size, info.mode, info.modified), (3, 0o640, datetime(1970, 1, 2, tzinfo=timezone.utc)))
        self.assertEqual((info.target, sandbox.stat("a/link").target), (None, "f"))
        sandbox.rename("a/f", "moved")
        self.assertEqual((sandbox.exists("a/f"), sandbox.exists("moved")), (False, True))
        sandbox.remove("moved")
        sandbox.remove("a", recursive=True)
        self.assertEqual(os.listdir(self.workspace), [])

    def test_tar(self) -> None:
        sandbox = self.sandbox()
        sandbox.write_file("from/sub/file", "content")
        with tarfile.open(fileobj=io.BytesIO(b"".join(sandbox.read_tar("from")))) as archive:
            self.assertIn("sub/file", archive.getnames())
        sandbox.write_tar("to", sandbox.read_tar("from"))
        self.assertEqual((self.workspace / "to/sub/file").read_text(), "content")

    def test_what_a_tar_leaves_out_is_logged(self) -> None:
        (self.workspace / "unreadable").write_text("not for commands")
        sandbox = self.sandbox({"files": [{"pattern": "unreadable", "permission": "view"}]})
        with self.assertLogs("isolate_sandbox") as logs:
            self.assertNotIn(b"not for commands", b"".join(sandbox.read_tar()))
        self.assertIn("leaves out 1 ", logs.output[-1])

    def test_a_write_returns_what_the_checks_find(self) -> None:
        sandbox = self.sandbox()
        sandbox.run("git init -q new", check=True)
        self.assertEqual(sandbox.write_file("new/file", ""), ())
        found = sandbox.write_file("new/.git/config", "[core]\nfsmonitor = true.sh\n")
        self.assertEqual(found[0].kind, "protected_file")

    def test_denials_are_typed_even_for_a_large_upload(self) -> None:
        (self.workspace / "locked").write_text("kept")
        sandbox = self.sandbox({"files": [{"pattern": "locked", "permission": "read"}]})
        sandbox.write_file("open", "")
        contents: list[bytes | io.BytesIO] = [b"small", bytes(20 << 20), io.BytesIO(bytes(20 << 20))]
        for content in contents:
            with self.assertRaisesRegex(DeniedError, "locked") as caught:
                sandbox.write_file("locked", content)
            self.assertTrue(caught.exception.hint)
            self.assertEqual(caught.exception.violations[0].kind, "path")
        self.assertRaises(DeniedError, sandbox.remove, "locked")
        self.assertEqual(sandbox.read_file("locked"), "kept")
