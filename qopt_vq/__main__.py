"""``python -m qopt_vq`` is the ``qopt-vq`` command."""

from qopt_vq.cli import main

raise SystemExit(main())
