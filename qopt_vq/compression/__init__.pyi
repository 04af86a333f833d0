from .bundle.restore import write_data as write_data
from .bundle.verification import verify as verify
from .codebook.recipe import PAPER as PAPER
from .codebook.recipe import Recipe as Recipe
from .formats.input import open_data as open_data
from .interop import read_table as read_table
from .statistics.estimate import Estimate as Estimate
from .synthetic import make_correlators as make_correlators
