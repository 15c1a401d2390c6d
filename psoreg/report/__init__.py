"""Tables, plots and HTML pages, for runs, comparisons and `monitor`."""

import logging

# Without a home directory Matplotlib uses a temporary one, and would log that warning in every cron job.
logging.getLogger("matplotlib").addHandler(logging.NullHandler())
