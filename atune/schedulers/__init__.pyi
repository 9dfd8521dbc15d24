from .never import Never as Never
from .protocol import Assignment as Assignment
from .protocol import Decision as Decision
from .protocol import PausingScheduler as PausingScheduler
from .protocol import Scheduler as Scheduler
from .protocol import Vacancy as Vacancy
