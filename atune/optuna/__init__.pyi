from .importing import Imported as Imported
from .importing import import_studies as import_studies
from .storage import Storage as Storage
