"""The types of what `turnwell.Client` returns. Their fields are the API's, and their names are public.

`base.py` has `Record`, from which they all derive. This package imports nothing else of Turnwell's.
"""

from turnwell.records.access import *
from turnwell.records.base import Record as Record
from turnwell.records.catalog import *
from turnwell.records.events import *
from turnwell.records.experiments import *
from turnwell.records.logs import *
from turnwell.records.organisation import *
from turnwell.records.pool_tests import *
from turnwell.records.previews import *
from turnwell.records.search import *
from turnwell.records.storage import *
from turnwell.records.usage import *
from turnwell.records.waste import *
from turnwell.records.what_ifs import *
from turnwell.records.workloads import *
