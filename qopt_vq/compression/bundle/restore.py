"""``write_data``: decoding an archive into a file."""

from qopt_vq._utils.atomic_write import FilePath
from qopt_vq.compression.formats.base import BatchWrapper
from qopt_vq.compression.formats.output import write_file

from .array_archive import Archive
from .reader import Bundle, find_bundle


def write_data(
    archive: Archive | Bundle, path: FilePath, wrap_batches: BatchWrapper = iter
) -> None:
    """Decode an archive into a file. A warning names anything that the format cannot store.

    Args:
        archive: the archive or bundle to decode.
        path: the output file. Its suffix selects the format: .h5, .nc, .npz, .npy, .csv, .tsv, .txt
            or .dat.
        wrap_batches: a function that is applied to each iterator of decoded batches, for example to
            show progress.
    """
    array = archive if isinstance(archive, Archive) else None
    write_file(path, array=array, bundle=find_bundle(archive), wrap_batches=wrap_batches)
