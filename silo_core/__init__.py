"""Basics that every package uses: errors, options, seeds, metrics, files and the running process."""

import os

from silo_core.own_names import refuse_other_modules
from silo_core.runtime.environment import NO_TELEMETRY, limit_spinning

# This must happen before those libraries are imported, because they read the variables once. Workers inherit them.
os.environ.update(NO_TELEMETRY)
limit_spinning()
refuse_other_modules()
