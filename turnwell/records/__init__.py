"""The types of what `turnwell.Client` returns. Their fields are the API's."""

from turnwell.records.access import *
from turnwell.records.catalog import *
from turnwell.records.events import *
from turnwell.records.experiments import *
from turnwell.records.organisation import *
from turnwell.records.previews import *
from turnwell.records.usage import *
from turnwell.records.workloads import *
from turnwell.sdk.record import Record as Record
