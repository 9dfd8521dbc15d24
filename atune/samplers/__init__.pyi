from .protocol import Proposal as Proposal
from .protocol import Request as Request
from .protocol import Sampler as Sampler
from .random import Random as Random
from .random import draw_at_random as draw_at_random
