from .never import Never as Never
from .protocol import Decision as Decision
from .protocol import Scheduler as Scheduler
