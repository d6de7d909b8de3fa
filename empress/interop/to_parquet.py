"""The catalog as a folder with a Parquet file for each table."""

from pathlib import Path

import pyarrow.parquet as pq

from empress.interop import batches
from empress.query.reader import Reader
from empress.query.sql_tables import TABLES


def write(reader: Reader, run: str | None, path: Path) -> None:
    path.mkdir()
    for table in TABLES:
        schema = batches.schema(reader, run, table)
        with (
            open(path / f"{table}.parquet", "wb") as file,
            pq.ParquetWriter(file, schema, compression="zstd") as writer,
        ):
            for batch in batches.batches(reader, run, table, schema):
                writer.write_batch(batch)
