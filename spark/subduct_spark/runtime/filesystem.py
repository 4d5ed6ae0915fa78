"""Reads and writes files through Hadoop's API, so that any path that Spark can read will do."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from py4j.protocol import Py4JJavaError  # type: ignore[import-untyped]
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from subduct_spark.errors import AnalysisError
from subduct_spark.runtime.spark_errors import describe_error

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:/")


class Entry(NamedTuple):
    name: str
    is_folder: bool
    size_bytes: int
    modified_ms: int


def display_path(uri: str) -> str:
    """A local file's URI as a plain path, and any other as it is."""
    return re.sub(r"^file:/+", "/", uri)


class HadoopPath:
    """A file or a folder, which need not exist. Every method raises AnalysisError on failure."""

    def __init__(self, spark: SparkSession, path: str) -> None:
        self.spark = spark
        jvm: Any = spark.sparkContext._jvm
        self._hadoop = jvm.org.apache.hadoop
        self.uri = path
        with self._as_analysis_error("open"):
            # Hadoop would take the start of `run:1` for a scheme.
            given = self._hadoop.fs.Path(
                path if _URI.match(path) or path[:1] == "/" else f"./{path}"
            )
            self._filesystem = given.getFileSystem(spark.sparkContext._jsc.hadoopConfiguration())
            if not given.isAbsolute() and self._filesystem.getUri().getScheme() == "file":
                # The JVM keeps the folder in which it started, and a notebook may have left that.
                given = self._hadoop.fs.Path(str(Path.cwd() / path))
            self._path = self._filesystem.makeQualified(given)
            self.uri = self._path.toString()
            if self.uri.startswith("file:"):
                # Hadoop's default local file system would leave a checksum file beside each file.
                self._filesystem = self._filesystem.getRawFileSystem()

    def __str__(self) -> str:
        return display_path(self.uri)

    def __truediv__(self, name: str) -> "HadoopPath":
        return HadoopPath(self.spark, f"{self.uri.rstrip('/')}/{name}")

    def exists(self) -> bool:
        with self._as_analysis_error("read"):
            return bool(self._filesystem.exists(self._path))

    def is_folder(self) -> bool:
        with self._as_analysis_error("read"):
            return bool(self._filesystem.isDirectory(self._path))

    def entries(self) -> list[Entry]:
        with self._as_analysis_error("list"):
            return sorted(
                Entry(s.getPath().getName(), s.isDirectory(), s.getLen(), s.getModificationTime())
                for s in self._filesystem.listStatus(self._path)
            )

    def read(self) -> bytes:
        with self._as_analysis_error("read"), closing(self._filesystem.open(self._path)) as stream:
            return bytes(self._hadoop.io.IOUtils.readFullyToByteArray(stream))

    def parquet_metadata(self, key: str) -> str | None:
        jvm: Any = self.spark.sparkContext._jvm
        parquet = jvm.org.apache.parquet.hadoop
        with self._as_analysis_error("read"):
            file = parquet.util.HadoopInputFile.fromPath(self._path, self._filesystem.getConf())
            with closing(parquet.ParquetFileReader.open(file)) as reader:
                value: str | None = reader.getFileMetaData().getKeyValueMetaData().get(key)
        return value

    def write(self, content: bytes) -> None:
        if self.uri.startswith("file:"):
            # Without its native library, Hadoop starts a process to set each local file's mode.
            try:
                Path(os.fsdecode(str(self).encode())).write_bytes(content)
            except OSError as error:
                raise AnalysisError(f"cannot write {self}: {error.strerror}") from error
            return
        with self._as_analysis_error("write"), closing(self._filesystem.create(self._path)) as file:
            file.write(content)

    def make_folder(self) -> None:
        with self._as_analysis_error("make"):
            if not self._filesystem.mkdirs(self._path):
                raise AnalysisError(f"cannot make {self}")

    def remove(self) -> None:
        with self._as_analysis_error("remove"):
            if not self._filesystem.delete(self._path, True) and self.exists():
                raise AnalysisError(f"cannot remove {self}")

    def replace(self, target: "HadoopPath") -> None:
        target.remove()
        with self._as_analysis_error("rename"):
            if not self._filesystem.rename(self._path, target._path):
                raise AnalysisError(f"cannot rename {self} to {target}")

    @contextmanager
    def _as_analysis_error(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (Py4JJavaError, PySparkException) as error:
            raise AnalysisError(f"cannot {verb} {self}: {describe_error(error)}") from error
