from .code_search import CodeSearch as CodeSearch
from .cover.application import SetCoverVQ as SetCoverVQ
from .ppnn.application import PPNN as PPNN
