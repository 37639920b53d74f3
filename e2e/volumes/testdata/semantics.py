"""What programs expect of a file system. Runs as `user`, in an empty volume."""

import errno
import hashlib
import os
import shutil
import sqlite3
import subprocess
import tempfile
import unittest
from pathlib import Path


class Semantics(unittest.TestCase):
    def setUp(self):
        self.dir = Path(tempfile.mkdtemp(dir="."))
        self.addCleanup(shutil.rmtree, self.dir)
        self.file = self.dir / "file"

    def assertFails(self, number, call, *args):
        with self.assertRaises(OSError) as caught:
            call(*args)
        self.assertEqual(caught.exception.errno, number)

    def test_content(self):
        data = os.urandom(3 << 20)
        self.file.write_bytes(data)
        self.assertEqual(hashlib.sha256(self.file.read_bytes()).digest(), hashlib.sha256(data).digest())
        self.file.write_text("abc")
        with self.file.open("a") as f:
            f.write("def")
        with self.file.open("r+") as f:
            f.seek(8)
            f.write("!")
        self.assertEqual(self.file.read_text(), "abcdef\0\0!")
        os.truncate(self.file, 2)
        self.assertEqual(self.file.read_text(), "ab")

    def test_attributes(self):
        self.file.touch(0o600)
        os.utime(self.file, ns=(1, 1234567890123456789))
        self.file.chmod(0o440)
        stat = self.file.stat()
        self.assertEqual((stat.st_mode, stat.st_uid, stat.st_mtime_ns), (0o100440, os.getuid(), 1234567890123456789))
        self.assertFails(errno.EACCES, open, self.file, "w")
        self.assertFails(errno.EPERM, os.chown, self.file, 0, 0)

    def test_names(self):
        odd = os.fsdecode(b"\xff \n\\")
        (self.dir / "a/b").mkdir(parents=True)
        with (self.dir / "a/b" / odd).open("w") as f:
            (self.dir / "a").rename(self.dir / "moved")
            f.write("followed")
        (self.dir / "link").symlink_to("moved/b")
        self.assertEqual(os.listdir(self.dir / "link"), [odd])
        self.assertEqual((self.dir / "link" / odd).read_text(), "followed")
        self.assertFails(errno.ENOTEMPTY, os.rmdir, self.dir / "moved")
        self.assertFails(errno.EEXIST, open, self.dir / "link" / odd, "x")
        self.assertFails(errno.EPERM, os.link, self.dir / "link" / odd, self.file)

    def test_open_file_outlives_its_name(self):
        other = self.dir / "other"
        for displace in (lambda: other.replace(self.file), self.file.unlink):
            other.write_text("new")
            with self.file.open("w+") as f:
                f.write("old")
                f.flush()
                displace()
                f.write("er")
                f.seek(0)
                self.assertEqual(f.read(), "older")
        self.assertEqual(os.listdir(self.dir), ["other"])

    def test_sqlite(self):
        db = sqlite3.connect(self.file)
        db.executescript("create table t (n); insert into t values (1), (2)")
        self.assertEqual(db.execute("select sum(n) from t").fetchone(), (3,))
        db.close()

    def test_script(self):
        self.file.write_text("#!/bin/sh\necho ran")
        self.file.chmod(0o755)
        self.assertEqual(subprocess.check_output(self.file), b"ran\n")


unittest.main()
