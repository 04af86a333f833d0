"""The progress bar of long runs."""

import threading

from tqdm import tqdm


class ProgressBar(tqdm):
    """A ``tqdm`` without its named semaphore, which is reported as leaked after an early exit."""

    _lock = threading.RLock()
