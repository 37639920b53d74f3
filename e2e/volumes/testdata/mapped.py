"""What programs expect of a mapped file, run in a directory of a volume."""

import mmap
import os
import signal
import sqlite3
import unittest

PAGE = mmap.PAGESIZE


class Mapped(unittest.TestCase):
    def setUp(self):
        self.fd = os.open(self.id(), os.O_RDWR | os.O_CREAT)
        self.addCleanup(os.close, self.fd)
        os.write(self.fd, b"a" * (3 * PAGE + 10))

    def test_reads_writes_and_mappings_agree(self):
        with mmap.mmap(self.fd, 0) as pages:
            pages[PAGE - 1 : PAGE + 1] = b"bc"
            self.assertEqual(os.pread(self.fd, 4, PAGE - 2), b"abca")
            os.pwrite(self.fd, b"de", PAGE)
            self.assertEqual(pages[PAGE - 2 : PAGE + 3], b"abdea")
            pages.flush()
            pages[PAGE] = ord("f")
        with open(self.id(), "rb") as again:
            self.assertEqual(again.read(), b"a" * (PAGE - 1) + b"bfe" + b"a" * (2 * PAGE + 8))

    def test_a_private_mapping_changes_nothing(self):
        with mmap.mmap(self.fd, 0, flags=mmap.MAP_PRIVATE) as pages:
            pages[0] = ord("b")
        self.assertEqual(os.pread(self.fd, 1, 0), b"a")

    def test_a_file_is_read_into_its_own_mapping(self):
        os.pwrite(self.fd, b"start", 0)
        with mmap.mmap(self.fd, 0) as pages, memoryview(pages) as view:
            os.preadv(self.fd, [view[2 * PAGE : 2 * PAGE + 5]], 0)
        self.assertEqual(os.pread(self.fd, 5, 2 * PAGE), b"start")

    def test_truncation_takes_pages_away(self):
        with mmap.mmap(self.fd, 0) as pages:
            pages[2 * PAGE] = ord("b")
            os.ftruncate(self.fd, 5)
            child = os.fork()
            if child == 0:
                os._exit(pages[2 * PAGE])
            self.assertEqual(os.WTERMSIG(os.waitpid(child, 0)[1]), signal.SIGBUS)
            os.ftruncate(self.fd, 3 * PAGE)
            self.assertEqual((pages[4:6], pages[2 * PAGE]), (b"a\0", 0))

    def test_two_processes_share_a_database_in_wal_mode(self):
        with sqlite3.connect("wal.db") as db:
            self.assertEqual(db.execute("pragma journal_mode = wal").fetchone(), ("wal",))
            db.execute("create table rows (n)")
        db.close()
        child = os.fork()
        db = sqlite3.connect("wal.db", timeout=120, isolation_level=None)
        for n in range(20):
            db.execute("insert into rows values (?)", (n,))
        if child == 0:
            db.close()
            os._exit(0)
        self.assertEqual(os.waitpid(child, 0)[1], 0)
        self.assertEqual(db.execute("pragma integrity_check").fetchone(), ("ok",))
        db.close()


unittest.main()
