"""python -m race LIBRARY PROBLEM FOLDER LAUNCHED SECONDS, as `time_to_accuracy.py` calls it."""

import sys
from importlib import import_module
from pathlib import Path

from race.log import Log

library, problem, folder, launched, seconds = sys.argv[1:]
runner = import_module(f"race.with_{library}")
runner.warm_up()
runner.run(problem, Log(Path(folder), float(launched), float(seconds)))
